// The rating card: the clip's three scales, the keyboard, and notices about the sample.

import { $, html, setText, updateChildren } from "../dom.js";
import { capitalize, DIMENSIONS, formatCount, formatNames } from "../format.js";
import { isRecording } from "../recordings/microphone.js";
import { renderOn, state, subscribe } from "../state.js";
import { getRater, switchRater } from "./raters.js";
import { getSampleSize, setSampleSize } from "./sample.js";
import {
  answerDimension,
  continueWithoutFailures,
  getOwnRating,
  openPreviousClip,
  isClipDone,
  openClip,
  playCurrentClip,
  refreshSession,
  restartSession,
  session,
  skipClip,
} from "./session.js";
import { MAX_SCORE, updateRatingFiles } from "./store.js";

const DOUBLE_PRESS_MS = 500;
const QUESTIONS = {
  arousal: ["How active does the voice sound?", "very calm", "very active"],
  valence: ["How pleasant does it sound?", "very negative", "very positive"],
  dominance: ["How much in control does it sound?", "very weak", "very strong"],
};

let lastAdvance = null; // {control, timeStamp} of the button press that last opened another clip.

/** A click handler that ignores a repeated press, which would fall on the clip that the first opened. */
const guardDoublePress = (control, action) => (event) => {
  const isRecent = event.detail > 1 || event.timeStamp - lastAdvance?.timeStamp < DOUBLE_PRESS_MS;
  if (lastAdvance?.control === control && isRecent) return;
  const clipKey = session.clip?.key;
  action();
  lastAdvance = session.clip?.key === clipKey ? null : { control, timeStamp: event.timeStamp };
};

function createScale(dimension, dimensionIndex) {
  const [question, low, high] = QUESTIONS[dimension];
  const createButton = (_, index) => {
    const score = index + 1;
    const attributes = {
      "data-key": dimension + score,
      "aria-pressed": getOwnRating(session.clip)?.[dimension] === score,
      onclick: guardDoublePress(dimension, () => answerDimension(dimensionIndex, score)),
    };
    return html("button", attributes, score);
  };
  return html(
    "div",
    {
      class: dimensionIndex === session.dimensionIndex ? "scale active" : "scale",
      role: "group",
      "aria-label": `${dimension}, from ${low} to ${high}`,
    },
    html("h3", {}, capitalize(dimension), " ", html("span", {}, question)),
    html("div", { class: "scores" }, ...Array.from({ length: MAX_SCORE }, createButton)),
    html("div", { class: "scale-labels hint" }, html("span", {}, low), html("span", {}, high)),
  );
}

const listNames = (recordings) => formatNames(recordings.map(({ name }) => name));

/** `[text, button title, action]` for each way in which the sample differs from the recordings. */
function listSampleNotices({
  clips,
  missingClips,
  unsampledRecordings,
  failedRecordings,
  isWaiting,
  isBlockedByFailures,
}) {
  const redraw = ["Draw the unrated clips again", () => refreshSession({ redraws: true })];
  const canDraw = !isWaiting && !isBlockedByFailures;
  const notices = [];
  if (isWaiting) {
    const subject = clips.length ? "The sample stays as it is until" : "The sample is drawn when";
    notices.push([
      `${subject} all recordings are analyzed, so that it is the same for every rater.`,
    ]);
  }
  if (failedRecordings.length && !isWaiting) {
    const text = `${listNames(failedRecordings)} failed and cannot be sampled. A rater who has all recordings gets another sample.`;
    notices.push(isBlockedByFailures ? [text, "Go on without", continueWithoutFailures] : [text]);
  }
  if (missingClips.length) {
    const files = formatNames([...new Set(missingClips.map(({ file }) => file))]);
    const text = `The sample lacks ${formatCount(missingClips.length, "clip")} of audio that was removed: ${files}. Add it again to rate it.`;
    notices.push([text, ...(canDraw ? redraw : [])]);
  }
  if (unsampledRecordings.length && canDraw) {
    notices.push([
      `The sample was fixed before you added or changed ${listNames(unsampledRecordings)}.`,
      ...redraw,
    ]);
  }
  return notices;
}

const createNotice = ([text, title, onclick]) =>
  html("li", {}, html("span", {}, text), ...(title ? [html("button", { onclick }, title)] : []));

function getTitle({ clip, sample: { clips } }) {
  if (clip) return `Clip ${clips.indexOf(clip) + 1} of ${clips.length}`;
  return clips.length ? "All done" : "Rate your own clips";
}

function render() {
  if (state.view !== "rate") return;
  const { clip, sample } = session;
  const notices = listSampleNotices(sample);
  setText("#clip-title", getTitle(session));
  setText("#sample-id", sample.clips.length ? `Sample ${sample.id}` : "");
  updateChildren($("#sample-notices"), notices.map(createNotice));
  $("#sample-size").value = getSampleSize();
  $("#rated").max = sample.clips.length || 1;
  $("#rated").value = sample.clips.filter(isClipDone).length;
  $("#no-clips").hidden = sample.clips.length > 0 || notices.length > 0;
  $("#all-rated").hidden = !sample.clips.length || Boolean(clip);
  $("#clip").hidden = !clip;
  $("#listen-first").hidden = !session.isPlaybackNeeded;
  $("#clip-controls").hidden = !sample.clips.length;
  $("#replay").ariaDisabled = $("#skip").ariaDisabled = !clip;
  if (clip) updateChildren($("#scales"), DIMENSIONS.map(createScale));
}

const KEY_ACTIONS = new Map([
  ["r", playCurrentClip],
  ["s", skipClip],
  ["backspace", openPreviousClip],
  ...Array.from({ length: MAX_SCORE }, (_, index) => [
    String(index + 1),
    () => answerDimension(session.dimensionIndex, index + 1),
  ]),
]);

function handleKey(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (state.view !== "rate" || event.target.matches("input") || hasModifier) return;
  const action = KEY_ACTIONS.get(event.key.toLowerCase());
  if (action || (event.repeat && event.key === "Enter")) event.preventDefault();
  if (action && !event.repeat) action();
}

/** Give the keyboard back to the scales, and play the clip. */
export function resumeRating(clipKey) {
  $("#rating").focus();
  if (clipKey) openClip(clipKey);
  else playCurrentClip();
}

function initRaterInput() {
  const input = $("#rater");
  input.value = getRater();
  input.onfocus = () => input.select();
  input.onchange = () => switchRater(input.value);
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    input.blur(); // Fires the change event.
    resumeRating();
  };
  subscribe(["rater"], () => {
    input.value = getRater();
    restartSession();
  });
}

function refreshIfVisible() {
  if (state.view === "rate") refreshSession();
}

export function initRatingView() {
  $("#sample-size").onchange = ({ target }) => {
    setSampleSize(target.value);
    refreshSession();
  };
  $("#replay").onclick = playCurrentClip;
  $("#back").onclick = openPreviousClip;
  $("#skip").onclick = guardDoublePress("skip", skipClip);
  document.addEventListener("keydown", handleKey);
  initRaterInput();
  updateRatingFiles();
  subscribe(["recordings"], updateRatingFiles);
  subscribe(["recordings", "view"], refreshIfVisible);
  subscribe(["view"], () => {
    // A browser allows sound only after the user has interacted with the page.
    if (state.view === "rate" && navigator.userActivation.hasBeenActive && !isRecording())
      playCurrentClip();
  });
  renderOn(["session", "ratings"], render);
}
