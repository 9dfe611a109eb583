// The queue's progress, its failures, and the button that retries them.

import { $, html, setText, updateChildren } from "../dom.js";
import { formatCount, formatInteger } from "../format.js";
import { renderOn, state } from "../state.js";
import { retryFailedRecordings } from "./queue.js";
import { hasFailed, isTimelineFinished } from "./store.js";

function getProgress(recordings) {
  const resultCount = recordings.filter(({ result }) => result).length;
  if (resultCount < recordings.length) return ["Analyzing", resultCount];
  return ["Preparing timelines", recordings.filter(isTimelineFinished).length];
}

function createFailureItem({ name, phase, message, result }) {
  return html(
    "li",
    {},
    html("strong", {}, name),
    " ",
    phase === "failed" ? message : result.message,
  );
}

function render() {
  const recordings = state.recordings.filter(({ phase }) => phase !== "recording");
  const failedRecordings = recordings.filter(hasFailed);
  const [stage, finishedCount] = getProgress(recordings);
  const isBusy = state.isAddingFiles || finishedCount < recordings.length;
  // Explore shows the progress of its own recording.
  const isRedundant = state.view === "explore" && recordings.length === 1;
  $("#queue").hidden = isRedundant || !(isBusy || failedRecordings.length);

  $("#queue-progress").hidden = !isBusy;
  const counts = `${formatInteger(finishedCount)} of ${formatInteger(recordings.length)}`;
  setText("#queue-progress span", state.isAddingFiles ? "Reading files…" : `${stage}: ${counts}`);
  $("#queue progress").value = finishedCount / (recordings.length || 1);

  $("#failures").hidden = !failedRecordings.length;
  setText("#failures summary", `${formatCount(failedRecordings.length, "recording")} failed`);
  updateChildren($("#failures ul"), failedRecordings.map(createFailureItem));
}

export function initProgress() {
  $("#retry-all").onclick = retryFailedRecordings;
  renderOn(["recordings", "view"], render);
}
