// Stored ratings. A clip is `{hash, channel, start, end, file, speaker}`, identified by its first
// four fields. A rating is a clip with a `rater`, a score from 1 to 7 for each dimension,
// `skipped`, and `isReplaced`, which is true once other audio has taken its `file` name.

import { DIMENSIONS } from "../format.js";
import { getSpeakerName, setSpeakerName } from "../recordings/speakers.js";
import { emit, state } from "../state.js";
import { onSettingChanged, settings } from "../storage.js";

export const MAX_SCORE = 7;
export const DEFAULT_RATER = "me";
export const RATING_KEY_PREFIX = "rating:";

let cachedRatings = null; // A Map by storage key.

export const pickClipFields = ({ hash, channel, start, end, file, speaker }) => ({
  ...{ hash, channel, start, end, file, speaker },
});

export const getClipKey = ({ hash, channel, start, end }) =>
  JSON.stringify([hash, channel, start, end]);

// Each rating has its own key, so that two tabs cannot overwrite each other's work.
const getRatingKey = (rater, { hash, channel, start, end }) =>
  RATING_KEY_PREFIX + JSON.stringify([rater, hash, channel, start, end]);

function getRatingsByKey() {
  cachedRatings ??= new Map(
    settings.getEntries(RATING_KEY_PREFIX).filter(([, { rater }]) => rater),
  );
  return cachedRatings;
}

export const getAllRatings = () => [...getRatingsByKey().values()];

export const findRating = (rater, clip) => getRatingsByKey().get(getRatingKey(rater, clip));

export const isComplete = (rating) => DIMENSIONS.every((dimension) => rating?.[dimension]);

export function saveRating(rating) {
  const key = getRatingKey(rating.rater, rating);
  settings.set(key, rating);
  getRatingsByKey().set(key, rating);
}

export function deleteRating(rating) {
  const key = getRatingKey(rating.rater, rating);
  settings.delete(key);
  getRatingsByKey().delete(key);
}

/** Give a rating another rater or other audio, unless that would overwrite a rating. */
export function moveRating(rating, changes) {
  const movedRating = { ...rating, ...changes };
  if (findRating(movedRating.rater, movedRating)) return;
  saveRating(movedRating);
  deleteRating(rating);
}

/** Record that the audio of `ratings` is that of `recording`. */
export function attachRatings(ratings, { name, hash }) {
  for (const rating of ratings) {
    const voice = { hash, speaker: rating.speaker };
    setSpeakerName(voice, getSpeakerName(voice) || getSpeakerName(rating));
    moveRating(rating, { hash, file: name, isReplaced: false });
  }
}

/** Keep each rating's `file` the name of its own audio, or mark that other audio took the name. */
export function updateRatingFiles() {
  const recordingsByHash = Map.groupBy(state.recordings, ({ hash }) => hash);
  const names = new Set(state.recordings.map(({ name }) => name));
  for (const rating of getAllRatings()) {
    const recordingNames = recordingsByHash.get(rating.hash)?.map(({ name }) => name) ?? [];
    const file = recordingNames.includes(rating.file) ? rating.file : (recordingNames[0] ?? rating.file);
    const isReplaced = !recordingNames.length && Boolean(rating.isReplaced || names.has(file));
    if (file !== rating.file || isReplaced !== Boolean(rating.isReplaced)) {
      saveRating({ ...rating, file, isReplaced });
    }
  }
}

onSettingChanged(RATING_KEY_PREFIX, () => {
  cachedRatings = null;
  emit("ratings");
});
