// A 64-bit non-cryptographic hash. crypto.subtle cannot stream, and is absent over plain HTTP.

const CHUNK_BYTES = 1 << 22;

const toHex = (value) => (value >>> 0).toString(16).padStart(8, "0");

/** Mix `bytes`, padded to whole 32-bit words, into the two 32-bit lanes of `hashState`. */
function updateHash(hashState, bytes) {
  const words = new Uint32Array(Math.ceil(bytes.length / 4) + 1);
  new Uint8Array(words.buffer).set(bytes);
  words[words.length - 1] = bytes.length;
  let [low, high] = hashState;
  for (let index = 0; index < words.length; index++) {
    low = Math.imul(low ^ words[index], 0x85ebca6b);
    low ^= low >>> 15;
    high = Math.imul(high ^ low, 0xc2b2ae35);
    high ^= high >>> 13;
  }
  return [low, high];
}

const INITIAL_STATE = [0x811c9dc5, 0x9e3779b9];
const formatHash = ([low, high]) => toHex(high) + toHex(low);

export const hashText = (text) =>
  formatHash(updateHash(INITIAL_STATE, new TextEncoder().encode(text)));

/** The hash of a file's content. Stored ratings refer to it, so it must never change. */
export async function hashFile(file) {
  let hashState = INITIAL_STATE;
  for (let offset = 0; offset < file.size; offset += CHUNK_BYTES) {
    const chunk = await file.slice(offset, offset + CHUNK_BYTES).arrayBuffer();
    hashState = updateHash(hashState, new Uint8Array(chunk));
  }
  return formatHash(hashState);
}

const PLACEHOLDER_PREFIX = "name:";

/** Stands for audio of which only the name is known. */
export const makePlaceholderHash = (name) => PLACEHOLDER_PREFIX + name;
export const isPlaceholderHash = (hash) => hash.startsWith(PLACEHOLDER_PREFIX);
