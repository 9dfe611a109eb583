// The current rater's position in the sample, and the actions that answer and navigate.

import { DIMENSIONS } from "../format.js";
import { pause, play } from "../player.js";
import { emit } from "../state.js";
import { getRater } from "./raters.js";
import { updateSample } from "./sample.js";
import { findRating, isComplete, pickClipFields, saveRating } from "./store.js";

/** Emitted as "session". */
export const session = {
  sample: null,
  clip: null, // The clip being rated, or null when there is none left.
  dimensionIndex: 0, // The dimension that a digit answers.
  isPlaybackNeeded: false, // An answer was refused because the clip had not been played.
};

let visitedKeys = [];
let playedKey = null;
let ignoresFailures = false;

export const getOwnRating = (clip) => findRating(getRater(), clip);

export const isClipDone = (clip) =>
  Boolean(getOwnRating(clip)?.skipped) || isComplete(getOwnRating(clip));

const findClip = (key) => session.sample.clips.find((clip) => clip.key === key);

const findUnansweredIndex = (clip) =>
  DIMENSIONS.findIndex((dimension) => !getOwnRating(clip)?.[dimension]);

export function playCurrentClip() {
  const { clip } = session;
  if (!clip) return pause();
  playedKey = clip.key;
  session.isPlaybackNeeded = false;
  play(clip.recording, clip).catch((error) => {
    playedKey = null;
    throw error;
  });
  emit("session");
}

function setClip(clip) {
  const dimensionIndex = clip ? Math.max(0, findUnansweredIndex(clip)) : 0;
  Object.assign(session, { clip: clip ?? null, dimensionIndex, isPlaybackNeeded: false });
  emit("session");
}

/** Open and play a clip, and remember the current one for `openPreviousClip`. */
export function openClip(key) {
  if (session.clip) visitedKeys.push(session.clip.key);
  setClip(findClip(key));
  playCurrentClip();
}

function openNextClip() {
  const { clips } = session.sample;
  const index = clips.indexOf(session.clip);
  const otherClips = [...clips.slice(index + 1), ...clips.slice(0, index)];
  openClip(otherClips.find((clip) => !isClipDone(clip))?.key);
}

function amendRating(values) {
  const { clip } = session;
  const fields = { ...pickClipFields(clip), file: clip.recording.name, rater: getRater() };
  saveRating({ ...fields, ...getOwnRating(clip), ...values });
  emit("ratings");
}

export function answerDimension(dimensionIndex, score) {
  const { clip } = session;
  if (!clip) return;
  if (playedKey !== clip.key && !getOwnRating(clip)) {
    playCurrentClip();
    session.isPlaybackNeeded = true;
    return;
  }
  const wasComplete = isComplete(getOwnRating(clip));
  amendRating({ [DIMENSIONS[dimensionIndex]]: score, skipped: false });
  const unansweredIndex = findUnansweredIndex(clip);
  if (unansweredIndex < 0 && (!wasComplete || dimensionIndex === DIMENSIONS.length - 1))
    return openNextClip();
  session.dimensionIndex = unansweredIndex < 0 ? dimensionIndex + 1 : unansweredIndex;
  emit("session");
}

export function skipClip() {
  if (!session.clip) return;
  if (!isClipDone(session.clip)) amendRating({ skipped: true });
  openNextClip();
}

function popPreviousClip() {
  while (visitedKeys.length) {
    const clip = findClip(visitedKeys.pop());
    if (clip) return clip;
  }
  const { clips } = session.sample;
  return session.clip ? clips[clips.indexOf(session.clip) - 1] : clips.at(-1);
}

/** Return to the previous question, which may be the last one of the clip that was open before. */
export function openPreviousClip() {
  if (session.dimensionIndex > 0) {
    session.dimensionIndex--;
    return emit("session");
  }
  const clip = popPreviousClip();
  if (!clip) return;
  setClip(clip);
  if (isComplete(getOwnRating(clip))) session.dimensionIndex = DIMENSIONS.length - 1;
  playCurrentClip();
}

const findFirstOpenClip = () => session.sample.clips.find((clip) => !isClipDone(clip));

/** Update the sample. The current clip stays open if it is still in it. */
export function refreshSession({ redraws = false } = {}) {
  session.sample = updateSample({ ignoresFailures, redraws });
  const clip = findClip(session.clip?.key);
  if (clip) session.clip = clip;
  else setClip(findFirstOpenClip());
  emit("session");
}

export function continueWithoutFailures() {
  ignoresFailures = true;
  refreshSession();
  playCurrentClip();
}

/** Start at the current rater's first open clip. */
export function restartSession() {
  visitedKeys = [];
  playedKey = null;
  pause();
  setClip(findFirstOpenClip());
}
