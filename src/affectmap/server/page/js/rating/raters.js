// Who is rating. Each tab has its own rater, and a new tab starts with the latest.

import { compareNames } from "../format.js";
import { emit } from "../state.js";
import { settings } from "../storage.js";
import { DEFAULT_RATER, getAllRatings, moveRating } from "./store.js";

let currentRater = sessionStorage.getItem("rater") ?? (settings.get("rater") || DEFAULT_RATER);

export const getRater = () => currentRater;

export const getKnownRaters = () =>
  [...new Set([currentRater, ...getAllRatings().map(({ rater }) => rater)])].sort(compareNames);

/** `affectmap ratings` ignores the case of names, so "ann" is the known rater "Ann". */
const findKnownRater = (name) =>
  getKnownRaters().find((rater) => rater.toLowerCase() === name.toLowerCase());

const normalizeName = (name) => name.normalize().trim().replace(/\s+/g, " ") || DEFAULT_RATER;

function storeRater(rater) {
  currentRater = rater;
  sessionStorage.setItem("rater", rater);
  settings.set("rater", rater);
  emit("rater");
}

/** Let another person rate. Earlier ratings stay with their raters. */
export const switchRater = (name) =>
  storeRater(findKnownRater(normalizeName(name)) ?? normalizeName(name));

/** Rename the current rater, in all of their ratings. */
export function renameRater(name) {
  const newName = normalizeName(name);
  const knownRater = findKnownRater(newName);
  if (knownRater && knownRater !== currentRater) {
    throw new Error(`${knownRater} has ratings here already. Choose another name.`);
  }
  for (const rating of getAllRatings().filter(({ rater }) => rater === currentRater)) {
    moveRating(rating, { rater: newName });
  }
  storeRater(newName);
}
