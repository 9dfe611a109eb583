// Tables that are described by columns: `{title, createCell(item), isNumeric}`.

import { html, updateChildren } from "./dom.js";
import { capitalize } from "./format.js";

/** A column of numbers with two decimals, one for each of the model's dimensions. */
export const makeDimensionColumn = (dimension, getValue) => ({
  title: capitalize(dimension),
  isNumeric: true,
  getValue,
  createCell: (item) => html("td", { class: "number" }, getValue(item)?.toFixed(2) ?? ""),
});

export const createHeaderCell = ({ title, isNumeric }) =>
  html("th", { scope: "col", class: isNumeric ? "number" : "" }, title);

export function renderTable(
  table,
  columns,
  items,
  { createHeader = createHeaderCell, isCurrent } = {},
) {
  const createRow = (item) =>
    html(
      "tr",
      { "aria-current": Boolean(isCurrent?.(item)) },
      ...columns.map((column) => column.createCell(item)),
    );
  updateChildren(table.tHead, [html("tr", {}, ...columns.map(createHeader))]);
  updateChildren(table.tBodies[0], items.map(createRow));
}
