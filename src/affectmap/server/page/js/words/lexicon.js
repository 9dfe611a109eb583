// The chosen words. They are stored under "words:" and the server's default words as JSON, so the
// user's edits are the difference between a value and its key.

import { getJson, postForm, postJson, readJson } from "../api.js";
import { appendNotice, downloadBlob, showNotice } from "../dom.js";
import { formatNames } from "../format.js";
import { emit, state, subscribe } from "../state.js";
import { onSettingChanged, settings } from "../storage.js";

const KEY_PREFIX = "words:";

const getStorageKey = () => KEY_PREFIX + JSON.stringify(state.about.words);
const getNames = (words) => words.map(({ word }) => word);
const isEqual = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/** Stored words may carry `look`, a style index that the server now assigns. */
const removeStyle = ({ look, ...definition }) => definition;

const loadWords = () => settings.get(getStorageKey())?.map(removeStyle) ?? state.about.words;

const findEditedWords = (words, defaultWords) =>
  words.filter((word) => !defaultWords.some((defaultWord) => isEqual(word, defaultWord)));

export const findWord = (name) => state.words.find(({ word }) => word === name);

export const usesDefaultWords = () => isEqual(state.words, state.about.words);

function reloadWords() {
  state.words = loadWords();
  emit("words");
}

/** Apply `update` to the stored words rather than to this tab's, which another tab may be ahead of. */
function updateWords(update) {
  const oldWords = loadWords();
  const newWords = update(oldWords);
  const maxCount = state.about.limits.words;
  if (newWords.length > Math.max(maxCount, oldWords.length)) {
    throw new Error(
      `The map holds up to ${maxCount} words, not ${newWords.length}. Remove some first.`,
    );
  }
  settings.set(getStorageKey(), newWords);
  reloadWords();
}

/** Add `editedWord` in place of a default word. Another edit of that name keeps its place. */
function mergeEditedWord(words, editedWord) {
  const existing = words.find(({ word }) => word === editedWord.word);
  if (!existing) return [...words, editedWord];
  if (isEqual(existing, editedWord) || !findEditedWords([existing], state.about.words).length) {
    return words.map((word) => (word === existing ? editedWord : word));
  }
  return mergeEditedWord(words, { ...editedWord, word: `${editedWord.word} 2` });
}

/** Carry over the edits that were made while the server had other default words. */
function migrateEdits() {
  for (const [key, storedWords] of settings.getEntries(KEY_PREFIX)) {
    if (key === getStorageKey()) continue;
    const oldDefaults = JSON.parse(key.slice(KEY_PREFIX.length));
    const editedWords = findEditedWords(storedWords.map(removeStyle), oldDefaults);
    let words = loadWords();
    if (isEqual(getNames(oldDefaults), getNames(state.about.words))) {
      const isRemoved = ({ word }) =>
        getNames(oldDefaults).includes(word) && !getNames(storedWords).includes(word);
      const editedHere = findEditedWords(words, state.about.words);
      words = words.filter((word) => !isRemoved(word) || editedHere.includes(word));
    }
    words = editedWords.reduce(mergeEditedWord, words);
    if (words.length) settings.set(getStorageKey(), words);
    settings.delete(key);
    if (editedWords.length) {
      appendNotice(
        `The server starts with other words now. Yours are kept: ${formatNames(getNames(editedWords))}. “Reset words” drops them.`,
      );
    }
  }
  reloadWords();
}

export function selectWord(name) {
  state.selectedWordName = name;
  emit("words");
}

export function editWord(name, values) {
  const edit = (word) => ({ ...word, ...values, source: "placed on the map" });
  updateWords((words) => words.map((word) => (word.word === name ? edit(word) : word)));
}

export async function addWord(name) {
  const definition = await getJson(`word?${new URLSearchParams({ name })}`);
  state.selectedWordName = definition.word;
  updateWords((words) =>
    getNames(words).includes(definition.word) ? words : [...words, definition],
  );
}

export const removeWord = (name) =>
  updateWords((words) => words.filter(({ word }) => word !== name));

/** Replace all words. The user confirms first if that loses any that they added or edited. */
function replaceWords(newWords) {
  const discardedWords = findEditedWords(findEditedWords(loadWords(), state.about.words), newWords);
  const question = `This drops your changes to ${formatNames(getNames(discardedWords))}. To keep them, cancel and use “Save lexicon” first. Continue?`;
  if (discardedWords.length && !confirm(question)) return;
  state.selectedWordName = null;
  updateWords(() => newWords);
}

export const resetWords = () => replaceWords(state.about.words);

export async function openLexicon(file) {
  replaceWords(await readJson(await postForm("lexicon/read", { file })));
}

export async function saveLexicon() {
  downloadBlob(await (await postJson("lexicon/write", state.words)).blob(), "lexicon.csv");
  showNotice("To use these words on the command line, add: --lexicon lexicon.csv");
}

export function initLexicon() {
  migrateEdits();
  subscribe(["about"], migrateEdits);
  onSettingChanged(KEY_PREFIX, reloadWords);
}
