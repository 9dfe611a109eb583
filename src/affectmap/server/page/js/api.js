// HTTP and WebSocket requests to the server.

/** The server did not answer, or the connection closed before the response was complete. */
export class ConnectionError extends Error {
  constructor() {
    super("The server is busy or does not answer. Check that “affectmap serve” still runs.");
  }
}

/** The server cannot use the input. */
export class InputError extends Error {}

function throwConnectionError(error) {
  throw error.name === "AbortError" ? error : new ConnectionError();
}

/** Fetch `path`. An error status rejects with the server's `detail` as the message. */
export async function sendRequest(path, options) {
  const response = await fetch(path, options).catch(throwConnectionError);
  if (response.ok) return response;
  if (response.status === 503) throw new ConnectionError();
  const { detail } = await response.json().catch(() => ({}));
  if (response.status === 422) throw new InputError(detail);
  throw new Error(detail ?? `The server failed with status ${response.status}.`);
}

export const readJson = (response) => response.json().catch(throwConnectionError);

export const getJson = async (path) => readJson(await sendRequest(path));

/** A File may be only a reference to the disk, and fetch reports its loss as a network error. */
async function checkReadable(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new Error(`${file.name} has been moved or changed. Add it again.`);
  }
}

/** Post a multipart form without its empty `fields`. `uploads` are `{file, name}` for "file". */
export async function postForm(path, fields, { signal, uploads = [] } = {}) {
  const body = new FormData();
  for (const { file, name } of uploads) {
    await checkReadable(file);
    body.append("file", file, name);
  }
  for (const [name, value] of Object.entries(fields)) {
    if (value instanceof File) await checkReadable(value);
    if (value) body.append(name, value);
  }
  return sendRequest(path, { method: "POST", body, signal });
}

export function postJson(path, value) {
  const headers = { "Content-Type": "application/json" };
  return sendRequest(path, { method: "POST", headers, body: JSON.stringify(value) });
}

export const toJsonBlob = (value) => new Blob([JSON.stringify(value)]);

/** Yield each value of a JSON Lines response as soon as it arrives. */
export async function* readJsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let remainder = "";
  while (true) {
    const { done, value } = await reader.read().catch(throwConnectionError);
    if (done) return;
    const lines = (remainder + value).split("\n");
    remainder = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

export function openSocket(path) {
  const socket = new WebSocket(new URL(path, location.href.replace(/^http/, "ws")));
  return new Promise((resolve, reject) => {
    socket.onopen = () => resolve(socket);
    socket.onerror = () => reject(new ConnectionError());
  });
}
