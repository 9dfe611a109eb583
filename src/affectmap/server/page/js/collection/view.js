// The Collection view: its filters, and the actions on the selected clips.

import { postForm, toJsonBlob } from "../api.js";
import { $, downloadBlob, html, setText, updateChildren } from "../dom.js";
import { formatCount } from "../format.js";
import { isPlaying } from "../player.js";
import { setSpeakerName } from "../recordings/speakers.js";
import { findRecording, removeRecordings } from "../recordings/store.js";
import { emit, renderOn, state, subscribe } from "../state.js";
import {
  getAllClips,
  getClipRow,
  getClipSpeaker,
  getFilterCategory,
  selectedNames,
  setFilter,
  STATUS_FILTERS,
} from "./clips.js";
import { initGroups } from "./groups.js";
import { getSortedClips, initClipTable, renderClipTable } from "./table.js";

/** The selected clips, also those that the filter hides. The visible ones lead, in table order. */
function getSelectedClips() {
  const clips = new Set([...getSortedClips(), ...getAllClips()]);
  return [...clips].filter(({ name }) => selectedNames.has(name));
}

const getClipsToExport = () => (selectedNames.size ? getSelectedClips() : getSortedClips());

async function exportClips(format) {
  const collection = toJsonBlob({ words: state.words, rows: getClipsToExport().map(getClipRow) });
  const response = await postForm("collection/export", { format, collection });
  downloadBlob(await response.blob(), `affect.${format}`);
}

function nameSelectedSpeaker() {
  const clips = getSelectedClips();
  const name = prompt(
    `Who speaks in ${formatCount(clips.length, "clip")}?`,
    getClipSpeaker(clips[0]),
  );
  if (name === null) return;
  for (const { hash } of clips) setSpeakerName({ hash }, name);
  selectedNames.clear();
  emit("recordings");
}

function removeSelectedClips() {
  const clips = getSelectedClips();
  const question = `Remove ${formatCount(clips.length, "recording")} from this page? Their ratings are kept.`;
  if (confirm(question)) removeRecordings(clips);
}

function renderCategoryOptions() {
  const [all, ...statuses] = Object.entries(STATUS_FILTERS).map(([value, { title }]) => [
    value,
    title,
  ]);
  const options = [all, ...state.words.map(({ word }) => [`word:${word}`, word]), ...statuses];
  updateChildren(
    $("#category-filter"),
    options.map(([value, title]) => html("option", { value }, title)),
  );
  $("#category-filter").value = getFilterCategory();
  if (!$("#category-filter").value) setFilter({ category: "all" }); // Its word was removed.
}

function renderActions() {
  const clips = getClipsToExport();
  const isComplete = clips.length > 0 && clips.every(({ result }) => result);
  const count = formatCount(clips.length, selectedNames.size ? "selected clip" : "clip");
  setText("#export-label", `Export ${count}`);
  $("#selection-actions").hidden = !selectedNames.size;
  $("#export-csv").disabled = $("#export-xlsx").disabled = !isComplete;
}

function render() {
  if (state.view !== "collection") return;
  $("#collection-view").classList.toggle("empty", !getAllClips().length);
  renderCategoryOptions();
  renderClipTable();
  renderActions();
}

function deselectRemovedClips() {
  for (const name of selectedNames) if (!findRecording(name)) selectedNames.delete(name);
}

export function initCollectionView() {
  $("#text-filter").oninput = ({ target }) => setFilter({ text: target.value });
  $("#category-filter").onchange = ({ target }) => setFilter({ category: target.value });
  $("#export-csv").onclick = () => exportClips("csv");
  $("#export-xlsx").onclick = () => exportClips("xlsx");
  $("#set-speaker").onclick = nameSelectedSpeaker;
  $("#remove-selected").onclick = removeSelectedClips;
  $("#clear-selection").onclick = () => {
    selectedNames.clear();
    emit("collection");
  };
  initClipTable();
  initGroups();
  subscribe(["recordings"], deselectRemovedClips);
  renderOn(["time"], () => $("#clips").classList.toggle("playing", isPlaying()));
  renderOn(["collection", "filter", "recordings", "labels", "view"], render);
}
