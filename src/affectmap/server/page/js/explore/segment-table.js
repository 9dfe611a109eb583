// The timeline as a paginated table, which is also the chart's text equivalent.

import { $, html } from "../dom.js";
import { capitalize, formatInteger, formatSpan } from "../format.js";
import { play, seek } from "../player.js";
import { getRowChannel } from "../recordings/store.js";
import { getPlayheadRow, getTimelineRows, renderOn, state } from "../state.js";
import { makeDimensionColumn, renderTable } from "../table.js";
import { createLabelNodes } from "../words/styles.js";

const PAGE_SIZE = 6;

let highlightedRow;

function createWordCell(row) {
  if (row.word) return html("td", { title: row.doubt ?? "" }, ...createLabelNodes(row));
  return html("td", { class: "hint" }, row.impression ? "…" : row.message);
}

function createTimeCell(row) {
  const { start, end } = row;
  const channel = getRowChannel(state.currentRecording, row);
  const onclick = () => {
    seek(start);
    play(state.currentRecording, { start, end, channel });
  };
  const attributes = {
    class: "link",
    "data-key": `${start} ${end} ${channel} ${row.speaker}`,
    "aria-label": `Listen to ${formatSpan(row)}`,
    onclick,
  };
  return html("td", {}, html("button", attributes, formatSpan(row)));
}

function getColumns(rows) {
  const makeOptionalColumns = (field) => {
    const createCell = (row) => html("td", { class: field }, row[field] ?? "");
    return rows.some((row) => row[field]) ? [{ title: capitalize(field), createCell }] : [];
  };
  return [
    { title: "Time", createCell: createTimeCell },
    ...makeOptionalColumns("speaker"),
    { title: "Word", createCell: createWordCell },
    ...state.about.dimensions.map((dimension) =>
      makeDimensionColumn(dimension, (row) => row[dimension]),
    ),
    ...makeOptionalColumns("text"),
  ];
}

function linkPageButton(selector, firstRow) {
  $(selector).ariaDisabled = !firstRow;
  $(selector).onclick = () => firstRow && seek(firstRow.start);
}

function render() {
  const rows = getTimelineRows().toSorted((a, b) => a.start - b.start);
  highlightedRow = getPlayheadRow();
  const highlightedIndex = Math.max(0, rows.indexOf(highlightedRow));
  const offset = highlightedIndex - (highlightedIndex % PAGE_SIZE);
  const pageRows = rows.slice(offset, offset + PAGE_SIZE);
  $("#segment-table").hidden = !rows.length;
  renderTable($("#segment-table table"), getColumns(rows), pageRows, {
    isCurrent: (row) => row === highlightedRow,
  });
  $("#segment-range").textContent =
    `${offset + 1}–${offset + pageRows.length} of ${formatInteger(rows.length)}`;
  linkPageButton("#previous-segments", rows[offset - PAGE_SIZE]);
  linkPageButton("#next-segments", rows[offset + PAGE_SIZE]);
}

export function initSegmentTable() {
  renderOn(["current", "rows", "labels"], render);
  renderOn(["time"], () => getPlayheadRow() !== highlightedRow && render());
}
