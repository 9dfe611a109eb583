// The sortable, paginated table of clips.

import { $, html } from "../dom.js";
import {
  clamp,
  compareNames,
  formatInteger,
  formatPercent,
  formatTime,
  getBaseName,
} from "../format.js";
import { findRecording, selectRecording } from "../recordings/store.js";
import { emit, state, subscribe } from "../state.js";
import { createHeaderCell, makeDimensionColumn, renderTable } from "../table.js";
import { createMarker, formatLabel } from "../words/styles.js";
import { getAllClips, getClipSpeaker, getVisibleClips, playClip, selectedNames } from "./clips.js";

const PAGE_SIZE = 25;

const sorting = { title: "File", isDescending: false };
let pageIndex = 0;

function setSelected(names, isSelected) {
  for (const name of names) {
    if (isSelected) selectedNames.add(name);
    else selectedNames.delete(name);
  }
  emit("collection");
}

function createCheckbox(label, isChecked, getNames) {
  const onchange = ({ target }) => setSelected(getNames(), target.checked);
  const attributes = { type: "checkbox", "aria-label": label, "data-key": label, onchange };
  return html("input", { ...attributes, checked: isChecked });
}

function createFileCell({ name }) {
  const attributes = {
    class: "link",
    title: `Listen to ${name}`,
    "data-key": `play ${name}`,
    onclick: () => playClip(name),
  };
  const baseName = getBaseName(name);
  const directory = html("span", { class: "directory" }, name.slice(0, -baseName.length));
  return html(
    "td",
    { class: "file" },
    html("button", attributes, html("span", {}, directory, baseName)),
  );
}

function createWordCell({ result }) {
  if (!result?.word) {
    const text = { error: "failed", no_speech: "no speech", too_short: "too short" }[
      result?.status
    ];
    return html("td", { class: "hint", title: result?.message ?? "" }, text ?? "…");
  }
  const title = [result.doubt, result.note].filter(Boolean).join("; ");
  const noteIcon = result.note
    ? [" ", html("span", { class: "warning", "aria-label": result.note }, "⚠")]
    : [];
  return html("td", { title }, createMarker(result.word), formatLabel(result), ...noteIcon);
}

function createOpenCell({ name }) {
  const attributes = {
    href: "#explore",
    "aria-label": `Timeline of ${name}`,
    onclick: () => selectRecording(findRecording(name)),
  };
  return html("td", {}, html("a", attributes, "Timeline"));
}

const makeNumericColumn = (title, getValue, format) => ({
  title,
  getValue,
  isNumeric: true,
  createCell: (clip) =>
    html("td", { class: "number" }, getValue(clip) ? format(getValue(clip)) : ""),
});

/** Columns with `getValue` are sortable. */
function getColumns() {
  const getVisibleNames = () => getVisibleClips().map(({ name }) => name);
  const areAllSelected =
    selectedNames.size > 0 && getVisibleNames().every((name) => selectedNames.has(name));
  const speakerColumn = {
    title: "Speaker",
    getValue: (clip) => getClipSpeaker(clip) || null,
    createCell: (clip) => html("td", { class: "speaker" }, getClipSpeaker(clip)),
  };
  return [
    {
      title: createCheckbox("Select all that match", areAllSelected, getVisibleNames),
      createCell: ({ name }) =>
        html(
          "td",
          {},
          createCheckbox(`Select ${name}`, selectedNames.has(name), () => [name]),
        ),
    },
    { title: "File", getValue: ({ name }) => name, createCell: createFileCell },
    ...(getAllClips().some(getClipSpeaker) ? [speakerColumn] : []),
    { title: "Word", getValue: ({ result }) => result?.word, createCell: createWordCell },
    makeNumericColumn("Confidence", ({ result }) => result?.confidence, formatPercent),
    ...state.about.dimensions.map((dimension) =>
      makeDimensionColumn(dimension, ({ result }) => result?.[dimension]),
    ),
    makeNumericColumn(
      "Length",
      ({ seconds }) => seconds || null,
      (seconds) => formatTime(seconds, 1),
    ),
    { title: html("span", { class: "visually-hidden" }, "Open"), createCell: createOpenCell },
  ];
}

/** The visible clips in the table's order: empty cells last, and ties by descending confidence. */
export function getSortedClips() {
  const columns = getColumns();
  const { getValue, isNumeric } =
    columns.find(({ title }) => title === sorting.title) ?? columns[1];
  const direction = sorting.isDescending ? -1 : 1;
  const compareValues = isNumeric ? (a, b) => a - b : compareNames;
  const getConfidence = ({ result }) => result?.confidence ?? 0;
  const entries = getVisibleClips().map((clip) => ({ clip, value: getValue(clip) ?? null }));
  const { filled = [], empty = [] } = Object.groupBy(entries, ({ value }) =>
    value === null ? "empty" : "filled",
  );
  filled.sort(
    (a, b) =>
      direction * compareValues(a.value, b.value) || getConfidence(b.clip) - getConfidence(a.clip),
  );
  return [...filled, ...empty].map(({ clip }) => clip);
}

function sortBy({ title, isNumeric }) {
  sorting.isDescending = title === sorting.title ? !sorting.isDescending : Boolean(isNumeric);
  sorting.title = title;
  setPage(0);
}

function createHeader(column) {
  if (!column.getValue) return createHeaderCell(column);
  const button = html(
    "button",
    { "data-key": column.title, onclick: () => sortBy(column) },
    column.title,
  );
  const header = createHeaderCell({ ...column, title: button });
  if (column.title === sorting.title)
    header.ariaSort = sorting.isDescending ? "descending" : "ascending";
  return header;
}

function setPage(index) {
  pageIndex = index;
  emit("collection");
}

export function renderClipTable() {
  const clips = getSortedClips();
  const lastPageIndex = Math.max(0, Math.ceil(clips.length / PAGE_SIZE) - 1);
  pageIndex = clamp(pageIndex, 0, lastPageIndex);
  const offset = pageIndex * PAGE_SIZE;
  const pageClips = clips.slice(offset, offset + PAGE_SIZE);
  const isCurrent = (clip) => clip === state.currentRecording;
  renderTable($("#clips table"), getColumns(), pageClips, { createHeader, isCurrent });
  $("#clip-range").textContent = clips.length
    ? `${offset + 1}–${offset + pageClips.length} of ${formatInteger(clips.length)}`
    : "No clip matches the filter.";
  $("#previous-clips").ariaDisabled = pageIndex === 0;
  $("#next-clips").ariaDisabled = pageIndex === lastPageIndex;
}

function showCurrentClip() {
  const index = getSortedClips().indexOf(state.currentRecording);
  if (index >= 0) setPage(Math.floor(index / PAGE_SIZE));
}

export function initClipTable() {
  $("#previous-clips").onclick = () => setPage(pageIndex - 1);
  $("#next-clips").onclick = () => setPage(pageIndex + 1);
  subscribe(["filter"], () => setPage(0));
  subscribe(["current"], showCurrentClip);
}
