// Keeps the words of the visible rows up to date. The rows' posteriors are sent to /relabel once;
// after that a change of words costs one small message, and never the encoder.

import { ConnectionError, openSocket } from "../api.js";
import { coalesce, sleep } from "../async.js";
import { RETRY_INTERVAL_MS, waitForServer } from "../connection.js";
import { emit, getTimelineRows, state, subscribe } from "../state.js";

const ROWS_PER_MESSAGE = 50; // A message must stay under the server's limit of 1 MiB.

let session = null; // {socket, subject, rows}: the server holds the posteriors of `rows`, in order.

/** What identifies the set of rows, which only grows while this stays the same. */
const getSubject = () =>
  state.view === "collection" ? state.recordings : state.currentRecording?.rows;

function findUnsentRows() {
  const rows =
    state.view === "collection" ? state.recordings.map(({ result }) => result) : getTimelineRows();
  return rows.filter((row) => row?.impression && !session?.rows.has(row));
}

function closeSession() {
  if (!session) return;
  session.socket.onclose = null;
  session.socket.close();
  session = null;
}

function requestLabels(socket) {
  return new Promise((resolve, reject) => {
    socket.onmessage = ({ data }) => {
      const response = JSON.parse(data);
      if (response.type === "error") reject(new Error(response.detail));
      else resolve(response);
    };
    socket.onclose = () => reject(new ConnectionError());
    socket.send(JSON.stringify({ words: state.words }));
  });
}

async function relabelRows() {
  if (session?.subject !== getSubject()) closeSession();
  if (!session) {
    const socket = await openSocket("relabel");
    session = { socket, subject: getSubject(), rows: new Set() };
  }
  const { socket, rows } = session;
  if (socket.readyState !== WebSocket.OPEN) throw new ConnectionError();
  const unsentRows = findUnsentRows();
  for (let offset = 0; offset < unsentRows.length; offset += ROWS_PER_MESSAGE) {
    const batch = unsentRows.slice(offset, offset + ROWS_PER_MESSAGE);
    socket.send(JSON.stringify({ impressions: batch.map((row) => row.impression) }));
    for (const row of batch) rows.add(row);
  }
  const response = await requestLabels(socket);
  socket.onclose = updateLabels; // A server that stops is noticed while the page is idle, too.

  [...rows].forEach((row, index) => {
    [row.word, row.confidence, row.doubt] = response.labels[index];
  });
  state.uncoveredWordNames = response.thin;
  state.styleIndices = new Map(response.styles);
  emit("labels");
}

const updateLabels = coalesce(async () => {
  while (true) {
    try {
      return await relabelRows();
    } catch (error) {
      closeSession();
      if (!(error instanceof ConnectionError)) throw error;
      if (!(await waitForServer())) await sleep(RETRY_INTERVAL_MS);
    }
  }
});

export function initLabels() {
  subscribe(["words", "current", "view"], updateLabels);
  subscribe(["rows", "recordings"], () => findUnsentRows().length && updateLabels());
}
