// Each word's color and marker. The server assigns the index, as it does for exported figures.
// Markers repeat the colors for color-blind readers.

import { html, svg } from "../dom.js";
import { formatPercent } from "../format.js";
import { state } from "../state.js";

const COLOR_COUNT = 8;
const UNASSIGNED_STYLE_INDEX = 2; // Gray.

/** The vertices of a polygon whose radius cycles through `radii`, rotated by `turns`. */
const makePolygon = (vertexCount, radii, turns = 0) =>
  Array.from({ length: vertexCount }, (_, index) => {
    const angle = 2 * Math.PI * (index / vertexCount + turns);
    const radius = radii[index % radii.length];
    return [radius * Math.sin(angle), -radius * Math.cos(angle)];
  });

// Seven markers against eight colors give 56 different pairs.
const MARKERS = [
  makePolygon(3, [1.25]),
  makePolygon(14, [0.95]),
  makePolygon(4, [1.2], 1 / 8),
  makePolygon(4, [1.2]),
  makePolygon(3, [1.25], 1 / 2),
  makePolygon(10, [1.3, 0.6]),
  makePolygon(8, [1.35, 0.5], 1 / 8),
];

const getStyleIndex = (wordName) => state.styleIndices.get(wordName) ?? UNASSIGNED_STYLE_INDEX;

export const getColorClass = (wordName) => `color-${getStyleIndex(wordName) % COLOR_COUNT}`;

export function getMarkerPath(wordName, x, y, size) {
  const points = MARKERS[getStyleIndex(wordName) % MARKERS.length].map(
    ([dx, dy]) => `${(x + dx * size).toFixed(1)} ${(y + dy * size).toFixed(1)}`,
  );
  return `M${points.join("L")}Z`;
}

export const createMarker = (wordName) =>
  svg(
    "svg",
    { class: `marker ${getColorClass(wordName)}`, viewBox: "-13 -13 26 26", "aria-hidden": true },
    svg("path", { d: getMarkerPath(wordName, 0, 0, 10) }),
  );

/** A row's word, with a question mark if it is unsure. */
export const formatLabel = (row) => row.word + (row.doubt ? "?" : "");

/** The marker, word and confidence of a labeled row. */
export const createLabelNodes = (row) => [
  createMarker(row.word),
  formatLabel(row),
  " ",
  html("span", { class: "hint" }, formatPercent(row.confidence)),
];

/** The theme's colors resolved for a canvas. `words` maps each word to its color. */
export function getCanvasColors() {
  const probe = document.body.appendChild(document.createElement("i"));
  const resolveColor = (variable, className = "") => {
    probe.className = className;
    probe.style.color = `var(--${variable})`;
    return getComputedStyle(probe).color;
  };
  const variables = ["text", "muted", "grid", "border", "surface"];
  const colors = Object.fromEntries(variables.map((name) => [name, resolveColor(name)]));
  const wordNames = [...state.styleIndices.keys()];
  colors.words = new Map(
    wordNames.map((name) => [name, resolveColor("word", getColorClass(name))]),
  );
  probe.remove();
  return colors;
}
