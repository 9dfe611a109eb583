// Plays a span of a recording, or of one of its channels.

import { postForm } from "./api.js";
import { $ } from "./dom.js";
import { emit, state, subscribe } from "./state.js";

const MAX_DURATION_ERROR_SECONDS = 0.5;

const audio = new Audio();
const convertedByFile = new WeakMap(); // File → Map from channel to a FLAC Blob.
let source = null; // {file, channel, loading}: what the audio element holds.
let playback = null; // {recording, end} of the latest call to `play`, until it ends.

/** Load `blob` into the audio element. Resolves to its duration, or NaN if it is unsupported. */
function loadBlob(blob) {
  URL.revokeObjectURL(audio.src);
  audio.src = URL.createObjectURL(blob);
  return new Promise((resolve) => {
    audio.onloadedmetadata = () => resolve(audio.duration);
    audio.onerror = () => resolve(NaN);
  });
}

async function convertOnServer(file, channel) {
  $("#converting").hidden = false;
  try {
    const blob = await (await postForm("playable", { file, channel })).blob();
    convertedByFile.set(file, (convertedByFile.get(file) ?? new Map()).set(channel, blob));
    return blob;
  } finally {
    $("#converting").hidden = true;
  }
}

/** The server extracts a channel, and converts what the browser cannot play or seek in exactly. */
async function loadSource({ file, seconds }, channel) {
  let blob = convertedByFile.get(file)?.get(channel);
  if (!blob && !channel) {
    const duration = await loadBlob(file);
    if (Math.abs(duration - seconds) < MAX_DURATION_ERROR_SECONDS) return;
  }
  blob ??= await convertOnServer(file, channel);
  if (source?.file === file && source.channel === channel) await loadBlob(blob);
}

export const isPlaying = () => playback !== null;

export function pause() {
  playback = null;
  audio.pause();
  emit("time");
}

function updatePlayhead() {
  if (!playback?.hasStarted) return;
  if (playback.recording === state.currentRecording) {
    state.playheadSeconds = Math.min(audio.currentTime, playback.end - 0.002);
  }
  if (audio.paused || audio.currentTime >= playback.end) pause();
  else emit("time");
}

function trackPlayback(trackedPlayback) {
  if (playback !== trackedPlayback) return;
  updatePlayhead();
  requestAnimationFrame(() => trackPlayback(trackedPlayback));
}

/** Play from `start` to `end` seconds. `channel` counts from 1; null plays all channels. */
export async function play(recording, { start = 0, end = Infinity, channel = null } = {}) {
  if (!recording.file || !recording.seconds) return;
  const ownPlayback = { recording, end, hasStarted: false };
  playback = ownPlayback;
  if (source?.file !== recording.file || source.channel !== channel) {
    audio.pause();
    source = { file: recording.file, channel };
    source.loading = loadSource(recording, channel);
  }
  const ownSource = source;
  try {
    await ownSource.loading;
    if (playback !== ownPlayback) return;
    audio.currentTime = start;
    await audio.play();
    ownPlayback.hasStarted = true;
    trackPlayback(ownPlayback);
  } catch (error) {
    if (source === ownSource && error.name !== "AbortError") source = null;
    if (playback !== ownPlayback) return; // A pause or another call to `play` came first.
    pause();
    throw error;
  }
}

export function seek(seconds) {
  state.playheadSeconds = seconds;
  if (isPlaying()) play(state.currentRecording, { start: seconds });
  emit("time");
}

export function togglePlayback() {
  if (isPlaying()) return pause();
  const isAtEnd = state.playheadSeconds >= state.currentRecording.seconds - 0.1;
  play(state.currentRecording, { start: isAtEnd ? 0 : state.playheadSeconds });
}

audio.ontimeupdate = updatePlayhead; // A hidden tab gets no animation frames.
subscribe(["current", "view"], pause);
