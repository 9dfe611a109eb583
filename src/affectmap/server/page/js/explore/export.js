// Exports the open timeline, labeled with the words on the map.

import { postForm, toJsonBlob } from "../api.js";
import { $, downloadBlob, html } from "../dom.js";
import { getBaseName, removeSuffix } from "../format.js";
import { state } from "../state.js";

const FORMAT_TITLES = {
  csv: "Table for spreadsheets",
  jsonl: "JSON Lines",
  parquet: "Parquet",
  textgrid: "Praat",
  eaf: "ELAN",
  vtt: "Subtitles",
  audacity: "Audacity labels",
  png: "Picture",
  svg: "Vector picture",
  pdf: "Figure for print",
  html: "Web page",
};

async function exportTimeline(format, suffix) {
  $("#formats").hidePopover();
  const { name, seconds, rows, segments } = state.currentRecording;
  const timeline = toJsonBlob({ file: name, seconds, words: state.words, rows });
  const response = await postForm("export", { format, heard: timeline, segments });
  // Not the bare stem, which is the name of the user's own TextGrid.
  downloadBlob(await response.blob(), `${removeSuffix(getBaseName(name))}-affect${suffix}`);
}

export function initTimelineExport() {
  for (const [format, suffix] of Object.entries(state.about.formats)) {
    const onclick = () => exportTimeline(format, suffix);
    const title = FORMAT_TITLES[format] ?? format;
    $("#formats").append(
      html("button", { onclick }, title, " ", html("span", { class: "hint" }, suffix)),
    );
  }
}
