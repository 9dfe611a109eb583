// Turns `{file, path}` entries into recordings, without ever replacing one with other audio.

import { appendNotice, showNotice } from "../dom.js";
import { compareNames, formatCount, formatInteger, formatNames, removeSuffix } from "../format.js";
import { emit, state } from "../state.js";
import { matchAnnotations } from "./annotations.js";
import { hashFile, isPlaceholderHash } from "./hash.js";
import { requeueRecordings, requeueResultsOfOtherModels } from "./queue.js";
import {
  createRecording,
  findRecording,
  hasFailed,
  loadStoredRecordings,
  saveRecordings,
  selectRecording,
} from "./store.js";
import { guardUnload } from "./unload-guard.js";

export const MAX_RECORDINGS = 1000;

const MIN_RECORDINGS_FOR_COLLECTION_VIEW = 6;

let previousImport = Promise.resolve();

const hasSuffix = ({ path }, suffixes) =>
  suffixes.some((suffix) => path.toLowerCase().endsWith(suffix));

/** A file that is given directly may have any name. In a directory, the suffix decides. */
function classifyEntry(entry) {
  if (entry.path.includes("/.")) return "hidden";
  if (hasSuffix(entry, state.about.segment_suffixes)) return "annotation";
  if (!entry.path.includes("/") || hasSuffix(entry, state.about.audio_suffixes)) return "audio";
  return "other";
}

function hasSameAudio(recording, { file, hash }) {
  if (!recording.hash) return false;
  return isPlaceholderHash(recording.hash)
    ? recording.bytes === file.size
    : recording.hash === hash;
}

/** The entry's path, or else "take (2).wav" and so on, if other audio already has that name. */
function chooseName(entry) {
  const stem = removeSuffix(entry.path);
  let name = entry.path;
  for (let number = 2; findRecording(name) && !hasSameAudio(findRecording(name), entry); number++) {
    name = `${stem} (${number})${entry.path.slice(stem.length)}`;
  }
  return name;
}

function checkRecordingCount(audioEntries) {
  const newCount = audioEntries.filter(({ path }) => !findRecording(path)).length;
  const totalCount = state.recordings.length + newCount;
  if (newCount && totalCount > MAX_RECORDINGS) {
    throw new Error(
      `Nothing was added: that would make ${formatInteger(totalCount)} recordings, and the page holds up to ${formatInteger(MAX_RECORDINGS)}. Add fewer, or run “affectmap analyze”.`,
    );
  }
}

async function hashEntries(entries) {
  const hashedEntries = [];
  const unreadablePaths = [];
  for (const entry of entries) {
    try {
      hashedEntries.push({ ...entry, hash: await hashFile(entry.file) });
    } catch {
      unreadablePaths.push(entry.path);
    }
  }
  if (unreadablePaths.length)
    appendNotice(`The browser cannot read ${formatNames(unreadablePaths)}.`);
  return hashedEntries;
}

/** Create or update each entry's recording. Returns `{path, recording}` for each. */
function registerEntries(entries) {
  const renames = [];
  const imported = entries.map((entry) => {
    const { file, hash, path } = entry;
    const name = chooseName(entry);
    if (name !== path) renames.push(`${path} is listed as ${name}`);
    const recording = findRecording(name) ?? createRecording(name);
    Object.assign(recording, { file, hash, bytes: file.size });
    return { path, recording };
  });
  if (renames.length) {
    appendNotice(
      `Different audio already has the same name, so ${formatNames(renames)}. Exported tables use the listed name.`,
    );
  }
  return imported;
}

async function importEntries(entries) {
  showNotice("");
  const sortedEntries = entries.toSorted((a, b) => compareNames(a.path, b.path));
  const { audio = [], annotation = [], other = [] } = Object.groupBy(sortedEntries, classifyEntry);
  if (other.length) {
    const paths = formatNames(other.map(({ path }) => path));
    appendNotice(`Skipped ${formatCount(other.length, "file")} without an audio suffix: ${paths}.`);
  }
  if (!audio.length && !annotation.length) throw new Error("No audio or video file was found.");

  await loadStoredRecordings();
  requeueResultsOfOtherModels();
  checkRecordingCount(audio);
  const imported = registerEntries(await hashEntries(audio));
  const recordings = imported.map(({ recording }) => recording);
  const writes = [saveRecordings(recordings), requeueRecordings(recordings.filter(hasFailed))];

  for (const [segments, owners] of await matchAnnotations(annotation, imported)) {
    writes.push(requeueRecordings(owners, { segments, tier: "" }));
    if (!recordings.length) recordings.push(...owners);
  }
  if (recordings.length && state.currentRecording?.phase !== "recording") {
    selectRecording(recordings[0]);
    const isCollection = recordings.length >= MIN_RECORDINGS_FOR_COLLECTION_VIEW;
    if (isCollection && state.view === "explore") location.hash = "collection";
  }
  await Promise.all(writes);
}

function setAddingFiles(isAddingFiles) {
  state.isAddingFiles = isAddingFiles;
  emit("recordings");
}

/** Add recordings and their annotations. Imports run one at a time, so names stay unique. */
export function importFiles(entries) {
  const runImport = () => {
    setAddingFiles(true);
    return guardUnload(() => importEntries(entries)).finally(() => setAddingFiles(false));
  };
  previousImport = previousImport.then(runImport, runImport);
  return previousImport;
}
