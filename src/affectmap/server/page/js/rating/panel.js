// The study's panel: raters, the current rater's ratings, speaker names and the export.

import { $, html, setText, updateChildren } from "../dom.js";
import {
  compareNames,
  DIMENSIONS,
  formatCount,
  formatSpan,
  getBaseName,
  removeSuffix,
} from "../format.js";
import { isPlaceholderHash } from "../recordings/hash.js";
import { getSpeakerKey, setSpeakerName } from "../recordings/speakers.js";
import { findRecording } from "../recordings/store.js";
import { emit, renderOn, state } from "../state.js";
import { compareRatings, exportRatings, getClipSpeaker } from "./export.js";
import { getKnownRaters, getRater, renameRater, switchRater } from "./raters.js";
import { refreshSession, session } from "./session.js";
import {
  attachRatings,
  deleteRating,
  findRating,
  getAllRatings,
  getClipKey,
  isComplete,
} from "./store.js";
import { resumeRating } from "./view.js";

const getCompleteRatings = () => getAllRatings().filter(isComplete);

/** Under its file name, a rating of replaced audio would be taken for the new audio's. */
const getExportableRatings = () => getCompleteRatings().filter(({ isReplaced }) => !isReplaced);

function createRaterItem(rater, ratingCount) {
  const attributes = {
    "data-key": rater,
    "aria-pressed": rater === getRater(),
    onclick: () => {
      switchRater(rater);
      resumeRating();
    },
  };
  return html("li", {}, html("button", attributes, rater, " ", html("small", {}, ratingCount)));
}

function renderRaters() {
  const ratings = getCompleteRatings();
  const ratingsByRater = Map.groupBy(ratings, ({ rater }) => rater);
  const items = getKnownRaters().map((rater) =>
    createRaterItem(rater, ratingsByRater.get(rater)?.length ?? 0),
  );
  updateChildren($("#raters"), items);

  const exportable = getExportableRatings();
  const clipCount = new Set(exportable.map(getClipKey)).size;
  const raterCount = new Set(exportable.map(({ rater }) => rater)).size;
  const counts = `${formatCount(exportable.length, "rating")} of ${formatCount(clipCount, "clip")} by ${formatCount(raterCount, "rater")}`;
  setText(
    "#rating-count",
    exportable.length ? `${counts}. A reload loses nothing.` : "No clip is rated yet.",
  );
  $("#save-ratings").disabled = !exportable.length;
}

function confirmAndDelete(rater, clip) {
  const rating = findRating(rater, clip);
  if (
    !rating ||
    !confirm(`Delete the rating by ${rater} of ${rating.file}, ${formatSpan(rating)}?`)
  )
    return;
  deleteRating(rating);
  refreshSession();
  emit("ratings");
}

function createRatingItem(rating, clipNumber) {
  const key = getClipKey(rating);
  const channel = rating.channel ? `, channel ${rating.channel}` : "";
  const description = `${rating.file}${channel}, ${formatSpan(rating)}`;
  const scores = DIMENSIONS.map((dimension) => rating[dimension] ?? "–").join(" ");
  const createButton = (title, disabled, onclick) =>
    html(
      "button",
      { class: "link", "data-key": `${title} ${rating.rater} ${key}`, disabled, onclick },
      title,
    );
  // A file name may give the emotion away, so a clip of the sample goes by its number.
  return html(
    "li",
    {},
    html("span", { class: "grow" }, clipNumber ? `Clip ${clipNumber}` : description),
    html("span", { class: "scores-given" }, rating.skipped ? "skipped" : scores),
    createButton("Revisit", !clipNumber, () => resumeRating(key)),
    createButton("Delete", false, () => confirmAndDelete(rating.rater, rating)),
  );
}

function renderOwnRatings() {
  const ratings = getAllRatings().filter(({ rater }) => rater === getRater());
  setText(
    "#own-ratings summary",
    `Revisit or delete the answers of ${getRater()} (${ratings.length})`,
  );
  if (!$("#own-ratings").open) return;
  const clipNumbers = new Map(session.sample.clips.map(({ key }, index) => [key, index + 1]));
  const getNumber = (rating) => clipNumbers.get(getClipKey(rating)) ?? 0;
  ratings.sort((a, b) => getNumber(a) - getNumber(b) || compareRatings(a, b));
  updateChildren(
    $("#own-ratings ul"),
    ratings.map((rating) => createRatingItem(rating, getNumber(rating))),
  );
}

function createReplacedNotice(hash, ratings) {
  const [{ file }] = ratings;
  const getRatings = () =>
    getAllRatings().filter((rating) => rating.hash === hash && rating.isReplaced);
  const count = formatCount(ratings.length, "rating");
  const isUnverified = isPlaceholderHash(hash) && Boolean(findRecording(file));
  const text = isUnverified
    ? `Left out of ratings.csv: ${count} of ${file}, which may have been other audio than the ${file} that is here now.`
    : `Left out of ratings.csv: ${count} of an earlier ${file}, whose name other audio took. Add the earlier audio again to include it.`;
  const attach = () => {
    attachRatings(getRatings(), findRecording(file));
    refreshSession();
    emit("ratings");
  };
  const save = () =>
    exportRatings(
      getRatings().filter(isComplete),
      `ratings-earlier-${removeSuffix(getBaseName(file))}.csv`,
    );
  const attachButtons = isUnverified
    ? [html("button", { onclick: attach }, "It is the same audio")]
    : [];
  const saveButton = html("button", { onclick: save }, "Save separately");
  return html("li", { "data-hash": hash }, html("span", {}, text), ...attachButtons, saveButton);
}

function renderReplacedRatings() {
  const groups = Map.groupBy(
    getCompleteRatings().filter(({ isReplaced }) => isReplaced),
    ({ hash }) => hash,
  );
  updateChildren(
    $("#replaced-ratings"),
    [...groups].map((group) => createReplacedNotice(...group)),
  );
}

function createSpeakerField([key, clip]) {
  const oninput = ({ target }) => setSpeakerName(clip, target.value);
  const input = html("input", {
    value: getClipSpeaker(clip),
    "data-key": key,
    maxlength: 80,
    oninput,
  });
  return html("label", {}, [clip.file, clip.speaker].filter(Boolean).join(", "), input);
}

function renderSpeakers() {
  if (!$("#speakers").open || document.activeElement.matches("#speakers input")) return;
  const clips = [...session.sample.clips, ...getExportableRatings()];
  const voices = [...new Map(clips.map((clip) => [getSpeakerKey(clip), clip]))];
  voices.sort(([, a], [, b]) => compareNames(`${a.file} ${a.speaker}`, `${b.file} ${b.speaker}`));
  updateChildren($("#speaker-fields"), voices.map(createSpeakerField));
}

function render() {
  if (state.view !== "rate") return;
  renderRaters();
  renderReplacedRatings();
  renderOwnRatings();
  renderSpeakers();
}

export function initRatingPanel() {
  $("#save-ratings").onclick = () => exportRatings(getExportableRatings(), "ratings.csv");
  $("#rename-rater").onclick = () => {
    const name = prompt(`A new name for ${getRater()}, in all of their ratings:`, getRater());
    if (name) renameRater(name);
  };
  $("#own-ratings").ontoggle = $("#speakers").ontoggle = renderOn(["session", "ratings"], render);
}
