// The arousal–valence map: the words and their regions, a dot for each row, and the current point.

import { getVisibleClips, playClip } from "../collection/clips.js";
import { $, html, preserveFocus, svg, updateChildren } from "../dom.js";
import { clamp, formatPercent } from "../format.js";
import { getPlayheadRow, getTimelineRows, renderOn, state } from "../state.js";
import { editWord, findWord, selectWord } from "./lexicon.js";
import { createMarker, formatLabel, getColorClass, getMarkerPath } from "./styles.js";

const MAP_SIZE = 400;
const HALF_MASS_RADIUS = Math.sqrt(2 * Math.LN2); // Of a two-dimensional standard Gaussian.
const TRAIL_ROW_COUNT = 4;
const MAX_DOTS = 1000;
const MAX_CLICK_DISTANCE = 12;
const ARROW_DIRECTIONS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, 1],
  ArrowDown: [0, -1],
};

// A handle must outlive rendering, or a drag would end at its first step.
const handlesByName = new Map();
let hasDragged = false;

const getValenceArousal = (item) => [item.valence ?? 0.5, item.arousal ?? 0.5];

function getMapPosition(item) {
  const [valence, arousal] = getValenceArousal(item);
  return [MAP_SIZE * valence, MAP_SIZE * (1 - arousal)];
}

function getPointerPosition({ clientX, clientY }) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(
    $("#map").getScreenCTM().inverse(),
  );
  return [x, y];
}

/** The rows that the map shows: the collection's filtered clips, or else the open timeline. */
export function getMapRows() {
  if (state.view !== "collection") return getTimelineRows();
  return getVisibleClips().flatMap(({ result }) => result ?? []);
}

function createRegion(word) {
  const [x, y] = getMapPosition(word);
  const phaseShift = Math.acos(word.arousal_valence_correlation);
  const scale = MAP_SIZE * HALF_MASS_RADIUS;
  const points = Array.from({ length: 64 }, (_, step) => {
    const angle = (step * Math.PI) / 32;
    const dx = word.valence_spread * Math.cos(angle);
    const dy = word.arousal_spread * Math.cos(angle - phaseShift);
    return `${x + scale * dx} ${y - scale * dy}`;
  });
  const coverageClass = state.uncoveredWordNames.includes(word.word) ? " uncovered" : "";
  return svg("path", {
    class: getColorClass(word.word) + coverageClass,
    d: `M${points.join("L")}Z`,
  });
}

function moveWord(name, valence, arousal) {
  const normalize = (value) => Number(clamp(value, 0, 1).toFixed(3));
  editWord(name, { valence: normalize(valence), arousal: normalize(arousal) });
}

function startDrag(name, handle, downEvent) {
  const [startX, startY] = getPointerPosition(downEvent);
  const [valence, arousal] = getValenceArousal(findWord(name));
  handle.setPointerCapture(downEvent.pointerId);
  handle.onpointermove = (event) => {
    const [x, y] = getPointerPosition(event);
    hasDragged ||= Math.hypot(x - startX, y - startY) > 1;
    if (hasDragged)
      moveWord(name, valence + (x - startX) / MAP_SIZE, arousal - (y - startY) / MAP_SIZE);
  };
  handle.onlostpointercapture = () => (handle.onpointermove = null);
  selectWord(name);
}

function handleWordKey(name, event) {
  const direction = ARROW_DIRECTIONS[event.key];
  if (!direction && event.key !== "Enter" && event.key !== " ") return;
  event.preventDefault();
  selectWord(name);
  if (!direction) return;
  const step = event.shiftKey ? 0.1 : 0.02;
  const [valence, arousal] = getValenceArousal(findWord(name));
  moveWord(name, valence + step * direction[0], arousal + step * direction[1]);
}

function createHandle(name) {
  const handle = svg(
    "g",
    { tabindex: 0, role: "button", "data-key": name },
    svg("circle", { r: 16 }),
    svg("path"),
    svg("text", {}, name),
  );
  handle.onpointerdown = (event) => startDrag(name, handle, event);
  handle.onkeydown = (event) => handleWordKey(name, event);
  return handle;
}

function updateHandle(word) {
  const name = word.word;
  if (!handlesByName.has(name)) handlesByName.set(name, createHandle(name));
  const handle = handlesByName.get(name);
  const [, marker, text] = handle.children;
  const [x, y] = getMapPosition(word);
  const [valence, arousal] = getValenceArousal(word).map((value) => value.toFixed(2));
  handle.setAttribute("class", `handle ${getColorClass(name)}`);
  handle.setAttribute("transform", `translate(${x} ${y})`);
  handle.setAttribute("aria-pressed", name === state.selectedWordName);
  handle.setAttribute("aria-label", `${name}: valence ${valence}, arousal ${arousal}`);
  marker.setAttribute("d", getMarkerPath(name, 0, 0, 9));
  const isTextOnLeft = x + 22 + 9 * name.length > MAP_SIZE;
  text.setAttribute("text-anchor", isTextOnLeft ? "end" : "start");
  text.setAttribute("transform", `translate(${isTextOnLeft ? -18 : 18} 5)`);
  return handle;
}

function renderWords() {
  $("#regions").replaceChildren(...state.words.map(createRegion));
  const handles = state.words.map(updateHandle);
  const parent = $("#handles");
  const isUnchanged =
    handles.length === parent.children.length &&
    handles.every((handle, index) => handle === parent.children[index]);
  if (!isUnchanged) preserveFocus(parent, () => parent.replaceChildren(...handles));
}

function renderDots() {
  const scoredRows = getMapRows().filter((row) => row.impression);
  const stride = Math.ceil(scoredRows.length / MAX_DOTS);
  const rows = scoredRows.filter((_, index) => index % stride === 0);
  const size = rows.length > 200 ? 2.4 : 4;
  const paths = [...Map.groupBy(rows, (row) => row.word)].map(([name, wordRows]) => {
    const markers = wordRows.map((row) => getMarkerPath(name, ...getMapPosition(row), size));
    return svg("path", { class: getColorClass(name), d: markers.join("") });
  });
  updateChildren($("#dots"), paths);
}

function getTrailRows(lastRow) {
  const rows = getTimelineRows();
  const recentRows = rows.slice(0, rows.indexOf(lastRow) + 1).slice(-TRAIL_ROW_COUNT);
  return recentRows.filter((row) => row.word && row.speaker === lastRow.speaker);
}

function renderCurrentPoint() {
  const row = state.view === "collection" ? state.currentRecording?.result : getPlayheadRow();
  const hasWord = Boolean(row?.word);
  $("#point").toggleAttribute("hidden", !hasWord);
  $("#trail").setAttribute("points", getTrailRows(row).map(getMapPosition).join(" "));
  if (!hasWord) return $("#current-word").replaceChildren();
  const [x, y] = getMapPosition(row);
  $("#point").style.transform = `translate(${x}px, ${y}px)`;
  $("#current-word").title = row.doubt ?? "";
  $("#current-word").replaceChildren(
    createMarker(row.word),
    html("strong", {}, formatLabel(row)),
    html("span", { class: "hint" }, `${formatPercent(row.confidence)} likely`),
  );
}

function findClipAtPointer(event) {
  if (state.view !== "collection") return null;
  const [pointerX, pointerY] = getPointerPosition(event);
  let nearestClip = null;
  let minDistance = MAX_CLICK_DISTANCE;
  for (const clip of getVisibleClips().filter(({ result }) => result?.impression)) {
    const [x, y] = getMapPosition(clip.result);
    const distance = Math.hypot(x - pointerX, y - pointerY);
    if (distance < minDistance) [nearestClip, minDistance] = [clip, distance];
  }
  return nearestClip;
}

export function initMap() {
  $("#map").onpointerdown = () => (hasDragged = false);
  $("#map").onpointermove = (event) =>
    $("#map").classList.toggle("over-dot", !event.buttons && Boolean(findClipAtPointer(event)));
  $("#map").onclick = (event) => {
    const clip = !hasDragged && findClipAtPointer(event);
    if (clip) playClip(clip.name);
  };
  const rowTopics = ["labels", "current", "view", "filter", "recordings"];
  renderOn(["words", "labels"], renderWords);
  renderOn(rowTopics, renderDots);
  renderOn([...rowTopics, "time"], renderCurrentPoint);
}
