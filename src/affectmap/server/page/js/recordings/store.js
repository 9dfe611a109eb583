// The list of recordings, and its copy in IndexedDB.
//
// A recording's `name` is unique, and `hash` identifies its content. `result` is its row from
// /analyze, and `rows` is its timeline from /hear. The timeline's `phase` runs from "waiting"
// through "reading" and "scoring" to "ready" or "failed"; the microphone's is "recording".

import { emit, state } from "../state.js";
import { recordingStore, settings } from "../storage.js";
import { hashFile, makePlaceholderHash } from "./hash.js";

export const PEAKS_PER_SECOND = 50;

const STORED_FIELDS = [
  ...["name", "added", "file", "bytes", "hash", "segments", "tier"],
  ...["seconds", "channels", "tiers", "notice", "peaks", "peaksPerSecond"],
  ...["model", "result", "rows", "phase", "message"],
];

function serializeRecording(recording) {
  const entries = STORED_FIELDS.map((field) => [field, recording[field]]);
  return { ...Object.fromEntries(entries), apart: recording.splitChannels };
}

async function deserializeRecording({ apart, ...fields }) {
  const recording = { ...fields, splitChannels: Boolean(apart) };
  if (!recording.hash) {
    recording.hash = await hashFile(recording.file).catch(() => makePlaceholderHash(fields.name));
    await recordingStore.putAll([serializeRecording(recording)]);
  }
  return recording;
}

export const findRecording = (name) =>
  state.recordings.find((recording) => recording.name === name);

export const hasFailed = ({ phase, result }) => phase === "failed" || result?.status === "error";

export const isTimelineFinished = ({ phase }) => phase === "ready" || phase === "failed";

/** The 1-based channel that a timeline row was scored on, or null for the mix. */
export function getRowChannel({ splitChannels }, { channel, speaker }) {
  if (channel !== undefined) return channel;
  // A stored row may lack the field, and name its channel only as its speaker.
  const match = splitChannels && /^channel (\d+)$/.exec(speaker);
  return match ? Number(match[1]) : null;
}

export function createRecording(name, fields) {
  const recording = {
    name,
    added: Math.max(Date.now(), (state.recordings.at(-1)?.added ?? 0) + 1),
    phase: "waiting",
    seconds: 0,
    peaks: [],
    peaksPerSecond: PEAKS_PER_SECOND,
    rows: [],
    model: state.about.model,
    ...fields,
  };
  state.recordings.push(recording);
  return recording;
}

/** Store the recordings, except any that have been removed meanwhile. */
export function saveRecordings(recordings) {
  const listed = recordings.filter((recording) => state.recordings.includes(recording));
  return recordingStore.putAll(listed.map(serializeRecording));
}

export function selectRecording(recording) {
  state.currentRecording = recording ?? null;
  state.playheadSeconds = recording?.rows[0]?.start ?? 0;
  settings.set("current", recording?.name ?? null);
  emit("current", "recordings");
}

export async function removeRecordings(recordings) {
  state.recordings = state.recordings.filter((recording) => !recordings.includes(recording));
  if (recordings.includes(state.currentRecording)) selectRecording(state.recordings.at(-1));
  emit("recordings");
  await recordingStore.deleteAll(recordings.map(({ name }) => name));
}

/** List the stored recordings that this tab lacks, such as those added in another tab. */
export async function loadStoredRecordings() {
  const newNames = (await recordingStore.getAllKeys()).filter((name) => !findRecording(name));
  for (const stored of await Promise.all(newNames.map(recordingStore.get))) {
    const recording = stored && (await deserializeRecording(stored));
    if (!recording || findRecording(recording.name)) continue;
    if (!isTimelineFinished(recording)) Object.assign(recording, { phase: "waiting", rows: [] });
    state.recordings.push(recording);
  }
  state.recordings.sort((a, b) => a.added - b.added);
}

export async function restoreRecordings() {
  await loadStoredRecordings();
  selectRecording(findRecording(settings.get("current")) ?? state.recordings[0]);
}
