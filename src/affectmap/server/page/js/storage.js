// Browser storage. Small values go to localStorage, whose writes a reload cannot interrupt; audio
// and results go to IndexedDB. Keys, store names and field names are a stored format.

export const settings = {
  get: (key) => JSON.parse(localStorage.getItem(key)),
  set: (key, value) => localStorage.setItem(key, JSON.stringify(value)),
  delete: (key) => localStorage.removeItem(key),
  /** The `[key, value]` pairs whose key starts with `prefix`. */
  getEntries: (prefix) =>
    Object.keys(localStorage)
      .filter((key) => key.startsWith(prefix))
      .map((key) => [key, settings.get(key)]),
};

/** Call `listener` when another tab changes a setting whose key starts with `prefix`. */
export function onSettingChanged(prefix, listener) {
  addEventListener("storage", ({ key }) => key?.startsWith(prefix) && listener());
}

const databasePromise = new Promise((resolve, reject) => {
  const request = indexedDB.open("affectmap", 1);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("recordings", { keyPath: "name" });
    request.result.createObjectStore("takes", { autoIncrement: true });
  };
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

function deleteMatching(store, predicate) {
  store.openCursor().onsuccess = ({ target: { result: cursor } }) => {
    if (cursor && predicate(cursor.value)) cursor.delete();
    cursor?.continue();
  };
}

function wrapObjectStore(storeName) {
  const runTransaction = async (mode, makeRequest) => {
    const transaction = (await databasePromise).transaction(storeName, mode);
    const request = makeRequest(transaction.objectStore(storeName));
    return new Promise((resolve, reject) => {
      transaction.oncomplete = () => resolve(request?.result);
      transaction.onabort = () =>
        reject(
          new Error(`The browser cannot keep this past a reload (${transaction.error.name}).`),
        );
    });
  };
  const read = (makeRequest) => runTransaction("readonly", makeRequest);
  const write = (makeRequest) => runTransaction("readwrite", makeRequest);
  return {
    get: (key) => read((store) => store.get(key)),
    getAll: () => read((store) => store.getAll()),
    getAllKeys: () => read((store) => store.getAllKeys()),
    putAll: (values) => write((store) => values.forEach((value) => store.put(value))),
    deleteAll: (keys) => write((store) => keys.forEach((key) => store.delete(key))),
    deleteIf: (predicate) => write((store) => deleteMatching(store, predicate)),
    clear: () => write((store) => store.clear()),
  };
}

export const recordingStore = wrapObjectStore("recordings");

/** `{name, rate, block}` for each block of a microphone recording that is not yet a file. */
export const microphoneBlockStore = wrapObjectStore("takes");

export async function clearStorage() {
  localStorage.clear();
  sessionStorage.clear();
  await Promise.all([recordingStore.clear(), microphoneBlockStore.clear()]);
}
