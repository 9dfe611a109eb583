// Detects a stopped server, and reloads its description when it is back.

import { ConnectionError, getJson } from "./api.js";
import { sleep } from "./async.js";
import { $, showNotice } from "./dom.js";
import { emit, state } from "./state.js";

export const RETRY_INTERVAL_MS = 1000;

let pendingPoll = null;

function showDisconnected(error) {
  const cause = error instanceof ConnectionError ? "The server does not answer." : error.message;
  $("#disconnected").hidden = false;
  $("#disconnected").textContent =
    `${cause} Your work is kept. Analysis, words and exports wait until “affectmap serve” runs again.`;
  state.isConnected = false;
}

async function pollServer() {
  let about;
  while (!(about = await getJson("about").catch(showDisconnected))) await sleep(RETRY_INTERVAL_MS);

  const wasDisconnected = !state.isConnected;
  const hasChanged = JSON.stringify(about) !== JSON.stringify(state.about);
  Object.assign(state, { about, isConnected: true });
  $("#disconnected").hidden = true;
  if (wasDisconnected) showNotice("");
  if (hasChanged) emit("about");
  if (wasDisconnected) emit("reconnected");
  return wasDisconnected;
}

/** Resolve when the server answers, to whether it had been unreachable. */
export function waitForServer() {
  pendingPoll ??= pollServer().finally(() => (pendingPoll = null));
  return pendingPoll;
}
