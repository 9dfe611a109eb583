// Exports ratings as a manifest.

import { postJson } from "../api.js";
import { downloadBlob } from "../dom.js";
import { compareNames, DIMENSIONS, removeSuffix } from "../format.js";
import { getSpeakerName } from "../recordings/speakers.js";
import { MAX_SCORE } from "./store.js";

export const getClipSpeaker = (clip) =>
  getSpeakerName(clip) || clip.speaker || removeSuffix(clip.file);

function toManifestRow(rating) {
  const { file, start, end, channel, rater } = rating;
  const values = DIMENSIONS.map((dimension) => [
    dimension,
    (rating[dimension] - 1) / (MAX_SCORE - 1),
  ]);
  return {
    file,
    start,
    end,
    channel,
    rater,
    speaker: getClipSpeaker(rating),
    ...Object.fromEntries(values),
  };
}

export const compareRatings = (a, b) =>
  compareNames(a.file, b.file) ||
  a.start - b.start ||
  a.channel - b.channel ||
  compareNames(a.rater, b.rater);

export async function exportRatings(ratings, fileName) {
  const rows = ratings.toSorted(compareRatings).map(toManifestRow);
  downloadBlob(await (await postJson("manifest", rows)).blob(), fileName);
}
