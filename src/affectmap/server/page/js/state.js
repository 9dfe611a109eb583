// The shared state. A module that changes a field emits the topic named beside it.

export const state = {
  about: null, // "about": the server's model, default words, formats and limits.
  isConnected: true, // "reconnected"
  view: null, // "view": "explore", "collection" or "rate".
  words: [], // "words": lexicon rows.
  selectedWordName: null, // "words"
  styleIndices: new Map(), // "labels": each word's color and marker.
  uncoveredWordNames: [], // "labels": words that the training data hardly covers.
  recordings: [], // "recordings"; "rows" for their timelines; "labels" for their rows' words.
  isAddingFiles: false, // "recordings"
  currentRecording: null, // "current"
  playheadSeconds: 0, // "time"
};

const eventTarget = new EventTarget();

export function emit(...topics) {
  for (const topic of topics) eventTarget.dispatchEvent(new Event(topic));
}

export function subscribe(topics, listener) {
  for (const topic of topics) eventTarget.addEventListener(topic, () => listener());
}

/** Call `render` now and after any of `topics`, once per frame. Returns the scheduling function. */
export function renderOn(topics, render) {
  let isScheduled = false;
  const scheduleRender = () => {
    if (isScheduled) return;
    isScheduled = true;
    requestAnimationFrame(() => {
      isScheduled = false;
      render();
    });
  };
  subscribe(topics, scheduleRender);
  scheduleRender();
  return scheduleRender;
}

export const getTimelineRows = () => state.currentRecording?.rows ?? [];

/** The row that started last at or before the playhead, so that a pause keeps the previous row. */
export function getPlayheadRow() {
  let latestRow;
  for (const row of getTimelineRows()) {
    const hasStarted = row.start <= state.playheadSeconds + 0.001;
    if (hasStarted && (!latestRow || row.start >= latestRow.start)) latestRow = row;
  }
  return latestRow;
}
