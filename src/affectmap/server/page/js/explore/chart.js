// The chart's controls: playback, stepping, zooming and following the playhead.

import { $ } from "../dom.js";
import { clamp, formatTime } from "../format.js";
import { isPlaying, play, seek, togglePlayback } from "../player.js";
import { emit, getPlayheadRow, getTimelineRows, renderOn, state, subscribe } from "../state.js";
import { formatLabel } from "../words/styles.js";
import { computeLayout, drawChart } from "./chart-renderer.js";

const MIN_VIEWPORT_SECONDS = 2;
const LIVE_VIEWPORT_SECONDS = 20;

const canvas = $("#chart");
let zoomedViewport = null; // {start, seconds}, or null for the whole recording.
let layout;

function getViewport() {
  const { seconds, phase } = state.currentRecording;
  if (phase !== "recording") return zoomedViewport ?? { start: 0, seconds };
  return { start: Math.max(0, seconds - LIVE_VIEWPORT_SECONDS), seconds: LIVE_VIEWPORT_SECONDS };
}

function setViewport(start, seconds) {
  const maxStart = state.currentRecording.seconds - seconds;
  zoomedViewport = maxStart > 0 ? { start: clamp(start, 0, maxStart), seconds } : null;
  emit("viewport");
}

function zoomBy(factor) {
  const seconds = Math.max(getViewport().seconds / factor, MIN_VIEWPORT_SECONDS);
  setViewport(state.playheadSeconds - seconds / 2, seconds);
}

function renderChart() {
  const recording = state.currentRecording;
  if (!recording?.seconds || !canvas.clientWidth) return;
  const viewport = getViewport();
  layout = computeLayout(canvas.clientWidth, recording.rows, state.about.dimensions);
  canvas.style.height = `${layout.height}px`;
  canvas.width = layout.width * devicePixelRatio;
  canvas.height = layout.height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  drawChart(context, layout, recording, viewport);
  Object.assign($("#scroll"), {
    hidden: !zoomedViewport,
    max: recording.seconds - viewport.seconds,
    step: viewport.seconds / 20,
    value: viewport.start,
  });
  $("#zoom-out").ariaDisabled = !zoomedViewport;
  renderPlayhead();
}

function renderPlayhead() {
  const { currentRecording: recording, playheadSeconds } = state;
  $("#clock").textContent = "";
  if (!recording?.seconds || !layout) return;
  const viewport = getViewport();
  const fraction = (playheadSeconds - viewport.start) / viewport.seconds;
  $("#playhead").hidden = !(fraction >= 0 && fraction <= 1);
  $("#playhead").style.left = `${layout.left + fraction * (layout.width - layout.left)}px`;
  $("#playhead").style.height = `${layout.lanes.at(-1).top}px`;
  $("#play").ariaLabel = isPlaying() ? "Pause" : "Play";
  $("#clock").textContent =
    `${formatTime(playheadSeconds, 1)} of ${formatTime(recording.seconds, 1)}`;
  if (isPlaying()) return; // A screen reader would talk over the recording.
  const row = getPlayheadRow();
  canvas.ariaValueMax = recording.seconds;
  canvas.ariaValueNow = playheadSeconds;
  canvas.ariaValueText =
    formatTime(playheadSeconds, 1) + (row?.word ? `, ${formatLabel(row)}` : "");
}

function scrollToPlayhead() {
  if (!zoomedViewport) return;
  const { start, seconds } = zoomedViewport;
  if (state.playheadSeconds < start || state.playheadSeconds > start + seconds) {
    setViewport(state.playheadSeconds - seconds / 10, seconds);
  }
}

const getRowStarts = () =>
  getTimelineRows()
    .map((row) => row.start)
    .sort((a, b) => a - b);

function seekNextRow() {
  seek(
    getRowStarts().find((start) => start > state.playheadSeconds + 0.01) ?? state.playheadSeconds,
  );
}

function seekPreviousRow() {
  const marginSeconds = isPlaying() ? 0.7 : 0.01;
  seek(getRowStarts().findLast((start) => start < state.playheadSeconds - marginSeconds) ?? 0);
}

const KEY_ACTIONS = {
  " ": togglePlayback,
  ArrowRight: seekNextRow,
  ArrowLeft: seekPreviousRow,
  Home: () => seek(0),
  End: () => seek(state.currentRecording.seconds),
  "+": () => zoomBy(2),
  "=": () => zoomBy(2),
  "-": () => zoomBy(1 / 2),
};

function playFromPointer({ offsetX }) {
  if (state.currentRecording.phase === "recording") return;
  const { start, seconds } = getViewport();
  seek(start + (seconds * Math.max(0, offsetX - layout.left)) / (layout.width - layout.left));
  if (!isPlaying()) play(state.currentRecording, { start: state.playheadSeconds });
}

export function initChart() {
  canvas.onclick = playFromPointer;
  canvas.onkeydown = (event) => {
    if (!(event.key in KEY_ACTIONS) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    KEY_ACTIONS[event.key]();
  };
  $("#play").onclick = togglePlayback;
  $("#zoom-in").onclick = KEY_ACTIONS["+"];
  $("#zoom-out").onclick = KEY_ACTIONS["-"];
  $("#scroll").oninput = ({ target }) => setViewport(target.valueAsNumber, getViewport().seconds);
  subscribe(["current"], () => (zoomedViewport = null));
  subscribe(["time"], scrollToPlayhead);
  const scheduleRender = renderOn(["current", "rows", "labels", "viewport", "theme"], renderChart);
  new ResizeObserver(scheduleRender).observe(canvas);
  renderOn(["time", "current", "rows"], renderPlayhead);
}
