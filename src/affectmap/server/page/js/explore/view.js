// The Explore view: the recording tabs, and the status and settings of the open recording.

import { $, downloadBlob, html, setText, updateChildren } from "../dom.js";
import { capitalize, clamp, formatInteger, formatTime, getBaseName } from "../format.js";
import { MAX_RECORDINGS } from "../recordings/import.js";
import { isRecording } from "../recordings/microphone.js";
import { requeueRecordings } from "../recordings/queue.js";
import { findRecording, removeRecordings, selectRecording } from "../recordings/store.js";
import { renderOn, state } from "../state.js";

const MAX_TABS = 6;

function describeFinishedTimeline({ rows }) {
  if (rows.some((row) => row.impression)) return "";
  const messages = new Set(rows.map((row) => row.message ?? "no speech was found"));
  return `${capitalize([...messages].join("; ") || "no speech was found")}.`;
}

function getStatusText(recording) {
  if (recording.phase === "ready") return describeFinishedTimeline(recording);
  return {
    waiting: "Waiting for its turn…",
    reading: "Reading the file…",
    scoring: "Listening…",
    recording: recording.rows.length ? "" : "Say something. Words appear as you speak.",
    failed: recording.message,
  }[recording.phase];
}

/** What the server decided about the annotation, and its notes on the audio, such as truncation. */
function getNotes({ notice, rows }) {
  const audioNotes = new Set(rows.map((row) => row.note).filter(Boolean));
  return [notice, ...[...audioNotes].map((note) => `${capitalize(note)}.`)].filter(Boolean);
}

function renderStatus() {
  const recording = state.currentRecording;
  if (!recording) return;
  const { phase, rows, seconds } = recording;
  const text = getStatusText(recording);
  $("#phase").hidden = !text;
  $("#phase").className = phase;
  setText("#phase p", text);
  $("#phase progress").hidden = phase !== "scoring";
  if (phase === "scoring")
    $("#phase progress").value = Math.min((rows.at(-1)?.end ?? 0) / seconds, 1);
  $("#retry").hidden = phase !== "failed";
  $("#results").hidden = !seconds;
  setText("#recording-notes", getNotes(recording).join(" "));
}

function createTab(recording) {
  const { name, phase, seconds } = recording;
  const badge = { ready: formatTime(seconds), failed: "failed", recording: "live" }[phase] ?? "…";
  const attributes = {
    title: name,
    "data-key": name,
    "aria-pressed": recording === state.currentRecording,
    onclick: () => selectRecording(findRecording(name)),
  };
  return html(
    "li",
    {},
    html("button", attributes, getBaseName(name), " ", html("small", {}, badge)),
  );
}

/** The tabs around the open recording, and a link to the rest. */
function createTabs() {
  const { recordings, currentRecording } = state;
  const maxOffset = Math.max(0, recordings.length - MAX_TABS);
  const offset = clamp(recordings.indexOf(currentRecording) - MAX_TABS / 2, 0, maxOffset);
  const tabs = recordings.slice(offset, offset + MAX_TABS).map(createTab);
  const link = html("a", { href: "#collection" }, `All ${formatInteger(recordings.length)}`);
  return maxOffset ? [...tabs, html("li", {}, link)] : tabs;
}

function renderSettings(recording) {
  const { name, phase, file, seconds, segments, tiers = [], tier, channels } = recording;
  $("#title").textContent = name;
  $("#play").disabled = $("#zoom-in").disabled = $("#zoom-out").disabled = !file || !seconds;
  $("#export").disabled = phase !== "ready";
  $("#settings").hidden = !file;
  $("#segments").hidden = !segments;
  $("#segments span").textContent = segments ? `Segments from ${segments.name}` : "";
  $("#tier-field").hidden = !segments || tiers.length < 2;
  updateChildren($("#tier"), [
    html("option", { value: "" }, "automatic"),
    ...tiers.map((value) => html("option", { value }, value)),
  ]);
  $("#tier").value = tier ?? "";
  $("#channels-field").hidden = !(channels > 1);
  $("#channels").checked = Boolean(recording.splitChannels);
}

function render() {
  const isEmpty = !state.currentRecording;
  const wasEmpty = $("#explore-view").classList.contains("empty");
  const focused = document.activeElement;
  const hidesFocus =
    isEmpty !== wasEmpty && ($("#welcome").contains(focused) || focused === $("#remove"));
  $("#explore-view").classList.toggle("empty", isEmpty);
  updateChildren($("#recordings"), createTabs());
  $("#record").textContent = isRecording() ? "Stop" : "Record";
  $("#record").classList.toggle("active", isRecording());
  if (!isEmpty) renderSettings(state.currentRecording);
  if (hidesFocus)
    $(isEmpty ? "#welcome button" : isRecording() ? "#record" : "#recordings button").focus();
}

function renderLimits() {
  const { megabytes, minutes } = state.about.limits;
  $("#limits").textContent =
    `Up to ${formatInteger(MAX_RECORDINGS)} recordings, of ${formatInteger(megabytes)} MB and ${minutes} minutes each. It works offline.`;
}

export function initExploreView() {
  const requeueCurrent = (changes) => requeueRecordings([state.currentRecording], changes);
  $("#tier").onchange = ({ target }) => requeueCurrent({ tier: target.value });
  $("#channels").onchange = ({ target }) => requeueCurrent({ splitChannels: target.checked });
  $("#segments button").onclick = () => requeueCurrent({ segments: null, tier: "" });
  $("#retry").onclick = () => requeueCurrent();
  $("#save-audio").onclick = () =>
    downloadBlob(state.currentRecording.file, getBaseName(state.currentRecording.name));
  $("#remove").onclick = () =>
    confirm(`Remove ${state.currentRecording.name} from this page? Its ratings are kept.`) &&
    removeRecordings([state.currentRecording]);
  renderOn(["about"], renderLimits);
  renderOn(["recordings"], render);
  renderOn(["recordings", "rows"], renderStatus);
}
