// Sends recordings to the server: the open timeline first, then each clip's result, then the
// other timelines. A job that a stopped server interrupts runs again when the server is back.

import { ConnectionError, InputError, postForm, readJson, readJsonLines } from "../api.js";
import { sleep, throttle } from "../async.js";
import { RETRY_INTERVAL_MS, waitForServer } from "../connection.js";
import { appendNotice } from "../dom.js";
import { emit, state, subscribe } from "../state.js";
import { usesDefaultWords } from "../words/lexicon.js";
import { hasFailed, saveRecordings } from "./store.js";

const MAX_CONCURRENT_JOBS = 3;
const MAX_ATTEMPTS = 3;
// A request costs the browser as much as a short clip costs the server, so such clips share one.
const MAX_BATCH_CLIPS = 12;
const MAX_BATCHED_CLIP_BYTES = 1 << 20;
const PROGRESS_INTERVAL_MS = 300; // Rendering after every row would take CPU from the encoder.

const TIMELINE_FIELDS = [
  ...["start", "end", "speaker", "text", "arousal", "valence", "dominance"],
  ...["status", "message", "note", "impression", "speech_seconds", "channel", "adapted"],
];

const abortControllers = new Map(); // By each recording of a running job.
const unbatchedRecordings = new WeakSet(); // Those of a batch that failed as a whole.

const emitProgress = throttle(() => emit("recordings", "rows"), PROGRESS_INTERVAL_MS);

/** The server labels a row with its default words, which are valid unless the user changed them. */
function getInitialLabel({ word, confidence, doubt }) {
  return usesDefaultWords() ? { word, confidence, doubt } : { word: null, confidence: null };
}

/** A timeline row from a `row` message of /hear or /live. */
export function parseTimelineRow(message) {
  const entries = TIMELINE_FIELDS.map((field) => [field, message[field]]);
  return { ...Object.fromEntries(entries), ...getInitialLabel(message) };
}

function uploadRecordings(path, recordings, fields, signal) {
  const { megabytes } = state.about.limits;
  if (recordings.some(({ file }) => file.size > megabytes * 1e6)) {
    throw new Error(
      `The file is over ${megabytes} MB, the limit of this server. Use the command line, or serve with a larger --max-megabytes.`,
    );
  }
  return postForm(path, fields, { signal, uploads: recordings });
}

const resultJob = {
  async run(recordings, signal) {
    const response = await uploadRecordings("analyze", recordings, { impressions: true }, signal);
    const { rows } = await readJson(response);
    signal.throwIfAborted();
    rows.forEach((row, index) => {
      recordings[index].result = { ...row, ...getInitialLabel(row) };
      recordings[index].seconds ||= row.end ?? 0;
    });
  },
  /** The recordings of a batch are sent again one by one, so that only the cause fails. */
  fail(recordings, message) {
    if (recordings.length === 1) recordings[0].result = { status: "error", message };
    else for (const recording of recordings) unbatchedRecordings.add(recording);
  },
};

/** An annotation that the server rejects is detached, with a notice, and costs no recording. */
async function requestTimeline(recording, signal) {
  const { segments, tier, splitChannels: channels } = recording;
  try {
    return await uploadRecordings("hear", [recording], { segments, tier, channels }, signal);
  } catch (error) {
    if (!segments || !(error instanceof InputError)) throw error;
    const response = await uploadRecordings("hear", [recording], { channels }, signal);
    const notice = `${segments.name} was not used: ${error.message}`;
    Object.assign(recording, { segments: null, tier: "", notice });
    appendNotice("A file of segments could not be used. Its recording says why under Explore.");
    return response;
  }
}

const timelineJob = {
  async run([recording], signal) {
    Object.assign(recording, { phase: "reading", rows: [], notice: null });
    emitProgress();
    const response = await requestTimeline(recording, signal);
    for await (const message of readJsonLines(response)) {
      signal.throwIfAborted();
      if (message.type === "end") {
        recording.phase = "ready";
        return;
      }
      if (message.type === "waveform") setWaveform(recording, message);
      else appendRow(recording, message);
      emitProgress();
    }
    throw new ConnectionError();
  },
  fail([recording], message) {
    Object.assign(recording, { phase: "failed", message });
  },
};

function setWaveform(recording, message) {
  Object.assign(recording, {
    phase: "scoring",
    seconds: message.seconds,
    channels: message.channels,
    tiers: message.tiers,
    notice: recording.notice ?? message.notice,
    peaks: new Float32Array(message.peaks),
    peaksPerSecond: message.peaks_per_second,
  });
}

function appendRow(recording, message) {
  if (message.start === null) throw new Error(`The recording cannot be read: ${message.message}.`);
  recording.rows.push(parseTimelineRow(message));
  if (recording === state.currentRecording) state.playheadSeconds ||= message.start;
}

async function runWithRetries(job, recordings, signal) {
  let attemptCount = 0;
  while (!signal.aborted) {
    try {
      return await job.run(recordings, signal);
    } catch (error) {
      if (signal.aborted) return;
      const isRetryable = error instanceof ConnectionError && ++attemptCount < MAX_ATTEMPTS;
      if (!isRetryable) return job.fail(recordings, error.message);
      if (await waitForServer()) attemptCount = 0;
      else await sleep(RETRY_INTERVAL_MS);
    }
  }
}

async function runJob(job, recordings) {
  const controller = new AbortController();
  for (const recording of recordings) abortControllers.set(recording, controller);
  await runWithRetries(job, recordings, controller.signal);
  for (const recording of recordings) abortControllers.delete(recording);
  startJobs();
  emitProgress();
  await saveRecordings(recordings);
}

function selectBatch(recordings) {
  const isBatchable = (recording) =>
    recording.file?.size <= MAX_BATCHED_CLIP_BYTES && !unbatchedRecordings.has(recording);
  return isBatchable(recordings[0])
    ? recordings.filter(isBatchable).slice(0, MAX_BATCH_CLIPS)
    : recordings.slice(0, 1);
}

function findNextJob() {
  const idleRecordings = state.recordings.filter(
    (recording) => recording.phase !== "recording" && !abortControllers.has(recording),
  );
  const waitingRecordings = idleRecordings.filter(({ phase }) => phase === "waiting");
  if (state.view === "explore" && waitingRecordings.includes(state.currentRecording)) {
    return [timelineJob, [state.currentRecording]];
  }
  const withoutResult = idleRecordings.filter(({ result }) => !result);
  if (withoutResult.length) return [resultJob, selectBatch(withoutResult)];
  return waitingRecordings.length ? [timelineJob, waitingRecordings.slice(0, 1)] : null;
}

function startJobs() {
  const maxJobCount = Math.min(MAX_CONCURRENT_JOBS, state.about.limits.queue);
  while (new Set(abortControllers.values()).size < maxJobCount) {
    const nextJob = findNextJob();
    if (!nextJob) return;
    runJob(...nextJob);
  }
}

/** Apply `changes` to the recordings, and compute their timelines and any failed result again. */
export function requeueRecordings(recordings, changes = {}) {
  for (const recording of recordings) {
    abortControllers.get(recording)?.abort();
    if (recording.result?.status === "error" || recording.model !== state.about.model) {
      recording.result = null;
    }
    Object.assign(recording, changes, { phase: "waiting", rows: [], model: state.about.model });
  }
  emit("recordings", "rows");
  return saveRecordings(recordings);
}

export const retryFailedRecordings = () => requeueRecordings(state.recordings.filter(hasFailed));

export function requeueResultsOfOtherModels() {
  const staleRecordings = state.recordings.filter(
    ({ model, phase }) => model !== state.about.model && phase !== "recording",
  );
  if (!staleRecordings.length) return;
  appendNotice("The server runs another model now, so your recordings are analyzed again.");
  requeueRecordings(staleRecordings);
}

function abortJobsOfRemovedRecordings() {
  for (const [recording, controller] of abortControllers) {
    if (!state.recordings.includes(recording)) controller.abort();
  }
}

export function startQueue() {
  requeueResultsOfOtherModels();
  subscribe(["about"], requeueResultsOfOtherModels);
  subscribe(["recordings"], abortJobsOfRemovedRecordings);
  subscribe(["recordings", "view"], () => queueMicrotask(startJobs));
}
