// The collection's filter and selection. A clip is a whole recording with its `result` row.

import { isPlaying, pause, play } from "../player.js";
import { getSpeakerName } from "../recordings/speakers.js";
import { findRecording, hasFailed, selectRecording } from "../recordings/store.js";
import { emit, state } from "../state.js";

/** Filters by status. Any other value of `filter.category` is "word:" and a word. */
export const STATUS_FILTERS = {
  all: { title: "All words", matches: () => true },
  unsure: { title: "Unsure", matches: ({ result }) => Boolean(result?.doubt) },
  wordless: {
    title: "No speech or too short",
    matches: ({ result }) => ["no_speech", "too_short"].includes(result?.status),
  },
  failed: { title: "Failed", matches: hasFailed },
};

const filter = { text: "", category: "all" };

export const selectedNames = new Set();

export function setFilter(changes) {
  Object.assign(filter, changes);
  emit("filter");
}

export const getFilterCategory = () => filter.category;

export const getClipSpeaker = ({ hash }) => getSpeakerName({ hash });

function matchesCategory(clip) {
  const statusFilter = STATUS_FILTERS[filter.category];
  return statusFilter
    ? statusFilter.matches(clip)
    : filter.category === `word:${clip.result?.word}`;
}

function matchesText(clip) {
  const normalize = (text) => text.normalize().toLowerCase();
  const query = normalize(filter.text.trim());
  return !query || normalize(`${clip.name}\n${getClipSpeaker(clip)}`).includes(query);
}

export const getAllClips = () => state.recordings.filter(({ phase }) => phase !== "recording");

export const getVisibleClips = () => getAllClips().filter(matchesCategory).filter(matchesText);

export function playClip(name) {
  const clip = findRecording(name);
  if (clip === state.currentRecording && isPlaying()) return pause();
  selectRecording(clip);
  play(clip);
}

/** The clip's row of `analyze`, under its listed name and with the user's name for its speaker. */
export const getClipRow = (clip) => ({
  ...clip.result,
  file: clip.name,
  speaker: getClipSpeaker(clip) || null,
});
