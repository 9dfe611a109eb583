// Records the microphone, with rows arriving while the user speaks.

import { ConnectionError, openSocket } from "../api.js";
import { sleep } from "../async.js";
import { appendNotice } from "../dom.js";
import { emit, state } from "../state.js";
import { microphoneBlockStore } from "../storage.js";
import { hashFile } from "./hash.js";
import { parseTimelineRow, requeueRecordings } from "./queue.js";
import {
  createRecording,
  findRecording,
  loadStoredRecordings,
  PEAKS_PER_SECOND,
  saveRecordings,
  selectRecording,
} from "./store.js";
import { guardUnload } from "./unload-guard.js";
import { createWavFile } from "./wav.js";

const START_TIMEOUT_MS = 10_000;
// Processing meant for calls changes how a voice sounds.
const AUDIO_CONSTRAINTS = {
  channelCount: 1,
  echoCancellation: false,
  noiseSuppression: false,
  autoGainControl: false,
};

let stopCapture = null;
let isStarting = false;

export const isRecording = () => stopCapture !== null;

function makeRecordingName() {
  const localTime = new Date(Date.now() - new Date().getTimezoneOffset() * 60_000).toISOString();
  let stem = `microphone-${localTime.slice(0, 19).replace("T", "-").replaceAll(":", "")}`;
  while (findRecording(`${stem}.wav`)) stem += "b";
  return `${stem}.wav`;
}

function computePeaks(block, sampleRate) {
  const samplesPerPeak = sampleRate / PEAKS_PER_SECOND;
  return Array.from({ length: Math.round(block.length / samplesPerPeak) }, (_, index) => {
    const samples = block.subarray(index * samplesPerPeak, (index + 1) * samplesPerPeak);
    return samples.reduce((peak, sample) => Math.max(peak, Math.abs(sample)), 0) / 32768;
  });
}

async function openMicrophone() {
  if (!navigator.mediaDevices) {
    throw new Error("A browser offers the microphone only on localhost or over HTTPS.");
  }
  const stream = await navigator.mediaDevices
    .getUserMedia({ audio: AUDIO_CONSTRAINTS })
    .catch((error) => {
      throw new Error(
        `The microphone cannot be used (${error.message}). Check that there is one, and that this page may use it.`,
      );
    });
  const context = new AudioContext();
  await context.audioWorklet.addModule(new URL("capture-worklet.js", import.meta.url));
  const node = new AudioWorkletNode(context, "capture", {
    channelCount: 1,
    channelCountMode: "explicit",
  });
  context.createMediaStreamSource(stream).connect(node).connect(context.destination);
  const [track] = stream.getTracks();
  const close = () => {
    track.stop();
    context.close();
  };
  // Firefox leaves the context suspended, without an error, if there is no output device.
  await Promise.race([context.resume(), sleep(START_TIMEOUT_MS)]);
  if (context.state !== "running") {
    close();
    throw new Error("The browser cannot start its audio. Check that a sound output is connected.");
  }
  return { sampleRate: context.sampleRate, port: node.port, track, close };
}

/** Start the storage worker. Returns the port to feed it, and a promise of its last write. */
async function startStorageWorker(name, sampleRate) {
  const worker = new Worker(new URL("storage-worker.js", import.meta.url), { type: "module" });
  await new Promise((resolve, reject) => {
    worker.onmessage = resolve;
    worker.onerror = () => reject(new ConnectionError());
  });
  const { port1, port2 } = new MessageChannel();
  worker.postMessage({ name, rate: sampleRate, port: port2 }, [port2]);
  const finished = new Promise((resolve) => {
    worker.onmessage = ({ data }) => (data.error ? appendNotice(data.error) : resolve());
  });
  return { port: port1, finished: finished.then(() => worker.terminate()) };
}

/** Append the rows that the server sends. Resolves to whether it sent all of them. */
function receiveRows(socket, recording, onError) {
  return new Promise((resolve) => {
    socket.onclose = () => resolve(false);
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if (message.type === "row") recording.rows.push(parseTimelineRow(message));
      if (message.type === "error") onError(message.detail);
      if (message.type === "end") resolve(true);
      emit("rows");
    };
  });
}

/** Draw and send each block. Resolves to all of them after the last. */
function receiveBlocks({ port, sampleRate }, socket, recording) {
  const blocks = [];
  return new Promise((resolve) => {
    port.onmessage = ({ data: block }) => {
      if (socket.readyState === WebSocket.OPEN) socket.send(block ?? "end");
      if (!block) return resolve(blocks);
      blocks.push(block);
      recording.peaks.push(...computePeaks(block, sampleRate));
      recording.seconds += block.length / sampleRate;
      if (recording === state.currentRecording) state.playheadSeconds = recording.seconds;
      emit("rows", "time");
    };
  });
}

/** Store the blocks as the recording's file, and only then delete their separate copies. */
async function saveAudio(recording, blocks, sampleRate) {
  const file = createWavFile(blocks, sampleRate, recording.name);
  Object.assign(recording, { file, bytes: file.size, hash: await hashFile(file) });
  await saveRecordings([recording]);
  await deleteStoredBlocks(recording.name);
}

const deleteStoredBlocks = (name) =>
  microphoneBlockStore.deleteIf((stored) => stored.name === name);

/** Record until the user stops. The capture goes on if the server stops meanwhile. */
async function record(name, microphone) {
  const storageWorker = await startStorageWorker(name, microphone.sampleRate);
  const socket = await openSocket(`live?sample_rate=${microphone.sampleRate}&impressions=true`);
  const recording = createRecording(name, { phase: "recording" });
  const stop = () => {
    if (stopCapture === stop) stopCapture = null;
    microphone.port.postMessage("stop");
    emit("recordings");
  };
  stopCapture = microphone.track.onended = stop;
  isStarting = false;
  const rowsReceived = receiveRows(socket, recording, (detail) => {
    appendNotice(detail);
    stop();
  });
  const blocksReceived = receiveBlocks(microphone, socket, recording);
  microphone.port.postMessage(storageWorker.port, [storageWorker.port]);
  selectRecording(recording);

  const [blocks] = await Promise.all([blocksReceived, storageWorker.finished]);
  return { recording, blocks, rowsReceived };
}

async function recordAndSave(name) {
  const microphone = await openMicrophone();
  const { recording, blocks, rowsReceived } = await record(name, microphone).finally(
    microphone.close,
  );
  // Without storage the recording is still usable until a reload.
  await saveAudio(recording, blocks, microphone.sampleRate).catch((error) =>
    appendNotice(error.message),
  );
  return { recording, rowsReceived };
}

export async function toggleMicrophone() {
  if (stopCapture) return stopCapture();
  if (isStarting) return;
  isStarting = true;
  const name = makeRecordingName();
  // The lock keeps another tab from recovering a recording that is still in progress.
  const runLocked = (task) => navigator.locks?.request(name, task) ?? task();
  const { recording, rowsReceived } = await guardUnload(() =>
    runLocked(() => recordAndSave(name)),
  ).catch((error) => {
    isStarting = false;
    throw error;
  });
  if (!(await rowsReceived)) return requeueRecordings([recording]);
  recording.phase = "ready";
  emit("recordings", "rows");
  await saveRecordings([recording]);
}

async function recoverRecording(name) {
  await loadStoredRecordings();
  if (findRecording(name)) return deleteStoredBlocks(name);
  const storedBlocks = (await microphoneBlockStore.getAll()).filter(
    (stored) => stored.name === name,
  );
  if (!storedBlocks.length) return;
  const recording = createRecording(name, { phase: "recording" });
  const blocks = storedBlocks.map(({ block }) => block);
  await saveAudio(recording, blocks, storedBlocks[0].rate);
  selectRecording(recording);
  appendNotice(`${name} was recovered, up to the moment when the page was closed.`);
  await requeueRecordings([recording]);
}

/** Turn the blocks that a reload or a crash left behind into recordings. */
export async function recoverMicrophoneRecordings() {
  const names = new Set((await microphoneBlockStore.getAll()).map(({ name }) => name));
  for (const name of names) await navigator.locks.request(name, () => recoverRecording(name));
}
