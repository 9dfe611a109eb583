// The list of words with their shares of the speech, and the controls that edit them.

import { $, html, onFilesChosen, setText, updateChildren } from "../dom.js";
import { DIMENSIONS, formatPercent } from "../format.js";
import { renderOn, state } from "../state.js";
import {
  addWord,
  editWord,
  findWord,
  openLexicon,
  removeWord,
  resetWords,
  saveLexicon,
  selectWord,
} from "./lexicon.js";
import { getMapRows } from "./map.js";
import { createMarker, getColorClass } from "./styles.js";

const SPREAD_FIELDS = DIMENSIONS.map((dimension) => `${dimension}_spread`);

/** A Map from each word to its share of the labeled speech time. */
function computeShares() {
  const rows = getMapRows().filter((row) => row.word);
  const sumSeconds = (group) =>
    group.reduce((sum, row) => sum + (row.speech_seconds ?? row.end - row.start), 0);
  const totalSeconds = sumSeconds(rows);
  const groups = [...Map.groupBy(rows, (row) => row.word)];
  return new Map(groups.map(([name, group]) => [name, sumSeconds(group) / totalSeconds]));
}

function createItem(name, shares) {
  const share = shares.get(name) ?? 0;
  const nameButton = html(
    "button",
    {
      class: "link name",
      "data-key": `name ${name}`,
      "aria-pressed": name === state.selectedWordName,
      onclick: () => selectWord(name === state.selectedWordName ? null : name),
    },
    createMarker(name),
    name,
  );
  const removeButton = html(
    "button",
    {
      class: "link remove",
      "data-key": `remove ${name}`,
      "aria-label": `Remove ${name}`,
      disabled: state.words.length === 1,
      onclick: (event) => {
        if (event.detail > 1) return; // The second click of a double-click hits the next word.
        removeWord(name);
        $("#add-word button").focus();
      },
    },
    "×",
  );
  const bar = html("span", { class: "bar" });
  bar.style.width = formatPercent(share);
  const shareText = html("span", { class: "hint" }, shares.size ? formatPercent(share) : "");
  return html("li", { class: getColorClass(name) }, nameButton, bar, shareText, removeButton);
}

const getMeanSpread = (word) =>
  SPREAD_FIELDS.reduce((sum, field) => sum + word[field], 0) / SPREAD_FIELDS.length;

function renderEditor(word) {
  $("#editor").hidden = !word;
  if (!word) return;
  $("#editor legend").textContent = word.word;
  $("#any-dominance").checked = word.dominance === null;
  for (const [id, value] of Object.entries({
    dominance: word.dominance,
    width: getMeanSpread(word),
  })) {
    $(`#${id}`).value = value ?? 0.5;
    $(`output[for=${id}]`).value = value?.toFixed(2) ?? "any";
  }
}

function render() {
  const shares = computeShares();
  updateChildren(
    $("#words"),
    state.words.map(({ word }) => createItem(word, shares)),
  );
  renderEditor(findWord(state.selectedWordName));
  const uncovered = state.uncoveredWordNames.join(", ");
  setText(
    "#uncovered-words",
    uncovered &&
      `The model has heard few voices near ${uncovered} (dashed), so it is unreliable there.`,
  );
}

function setMeanSpread(word, meanSpread) {
  const factor = meanSpread / getMeanSpread(word);
  const spreads = SPREAD_FIELDS.map((field) => [field, Number((word[field] * factor).toFixed(4))]);
  editWord(word.word, Object.fromEntries(spreads));
}

export function initWordList() {
  const setDominance = (dominance) => editWord(state.selectedWordName, { dominance });
  $("#dominance").oninput = ({ target }) => setDominance(target.valueAsNumber);
  $("#any-dominance").onchange = ({ target }) => setDominance(target.checked ? null : 0.5);
  $("#width").oninput = ({ target }) =>
    setMeanSpread(findWord(state.selectedWordName), target.valueAsNumber);
  $("#add-word").onsubmit = async (event) => {
    event.preventDefault();
    await addWord(event.target.word.value);
    event.target.reset();
    requestAnimationFrame(() => $(".handle[aria-pressed=true]")?.focus());
  };
  $("#save-words").onclick = saveLexicon;
  $("#reset-words").onclick = resetWords;
  $("#open-words").onclick = () => $("#lexicon-file").click();
  onFilesChosen("#lexicon-file", ([file]) => openLexicon(file));
  renderOn(["about"], () =>
    $("#vocabulary").replaceChildren(
      ...state.about.vocabulary.map((value) => html("option", { value })),
    ),
  );
  renderOn(["words", "labels", "current", "view", "filter", "recordings"], render);
}
