// The figures of `summarize` for the visible clips, grouped by speaker or directory.

import { ConnectionError, postJson, readJson } from "../api.js";
import { coalesce, sleep } from "../async.js";
import { $, html, setText } from "../dom.js";
import {
  capitalize,
  compareNames,
  formatCount,
  formatInteger,
  formatPercent,
  formatTime,
} from "../format.js";
import { state, subscribe } from "../state.js";
import { renderTable } from "../table.js";
import { createMarker } from "../words/styles.js";
import { getClipRow, getClipSpeaker, getVisibleClips } from "./clips.js";

const UPDATE_INTERVAL_MS = 300;
const MAX_GROUPS_SHOWN = 100;
const GROUP_TITLES = { speaker: "Speaker", directory: "Folder" };
const NO_SPEAKERS_HINT =
  "No clip has a speaker yet. Select clips and use “Set speaker”, or drop in a table with the columns “file” and “speaker”.";

let lastRequestJson = null;

function getSummaryRow(clip) {
  const { file, speaker, start, end, speech_seconds, arousal, valence, dominance, word, doubt } =
    getClipRow(clip);
  const status = word ? (doubt ? "unsure" : "ok") : clip.result.status;
  return { file, speaker, start, end, speech_seconds, arousal, valence, dominance, word, status };
}

const formatValue = (value) => value?.toFixed(2) ?? "–";

function createStatisticCell(group, field, format, ...details) {
  const [value, low, high] = ["", "_low", "_high"].map((suffix) => group[field + suffix] ?? null);
  if (value === null) return html("td", { class: "number" }, "–");
  const lines = [low !== null && `${format(low)} – ${format(high)}`, ...details].filter(Boolean);
  return html(
    "td",
    { class: "number" },
    format(value),
    ...lines.map((line) => html("small", {}, line)),
  );
}

function createDimensionCell(group, dimension) {
  const [sd, p5, p95] = ["sd", "p5", "p95"].map((name) =>
    formatValue(group[`${dimension}_${name}`]),
  );
  const cell = createStatisticCell(group, `${dimension}_mean`, formatValue, `SD ${sd}`);
  cell.title = `5th to 95th percentile: ${p5} – ${p95}`;
  return cell;
}

function createCountCell(group) {
  const wordlessCount = group.no_speech_count + group.too_short_count + group.error_count;
  const details = [
    group.unsure_count && `${group.unsure_count} unsure`,
    wordlessCount && `${wordlessCount} no word`,
  ].filter(Boolean);
  const lines = details.map((text) => html("small", {}, text));
  return html("td", { class: "number" }, formatInteger(group.clip_count), ...lines);
}

function getColumns(groupBy, wordNames) {
  const makeColumn = (title, createCell) => ({ title, createCell, isNumeric: true });
  return [
    {
      title: GROUP_TITLES[groupBy],
      createCell: (group) => html("td", { class: "group" }, group[groupBy] || "(none)"),
    },
    makeColumn("Clips", createCountCell),
    makeColumn("Speech", (group) =>
      html("td", { class: "number" }, formatTime(group.speech_seconds ?? 0)),
    ),
    ...state.about.dimensions.map((dimension) =>
      makeColumn(capitalize(dimension), (group) => createDimensionCell(group, dimension)),
    ),
    ...wordNames.map((name) =>
      makeColumn(html("span", {}, createMarker(name), " ", name), (group) =>
        createStatisticCell(group, `share_${name}`, formatPercent),
      ),
    ),
  ];
}

function renderSummary(groupBy, summary, hint) {
  const groups = (summary?.groups ?? []).toSorted((a, b) =>
    compareNames(a[groupBy] ?? "", b[groupBy] ?? ""),
  );
  setText("#groups-title", summary ? formatCount(groups.length, "group") : "Groups");
  const omitted =
    groups.length > MAX_GROUPS_SHOWN && `The first ${MAX_GROUPS_SHOWN} of ${groups.length} groups.`;
  $("#groups .scrollable").hidden = $("#groups-legend").hidden = !summary;
  setText("#groups-hint", [hint, omitted].filter(Boolean).join(" "));
  if (!summary) return;
  const wordNames = state.words
    .map(({ word }) => word)
    .filter((name) => `share_${name}` in groups[0]);
  renderTable(
    $("#groups table"),
    getColumns(groupBy, wordNames),
    groups.slice(0, MAX_GROUPS_SHOWN),
  );
}

async function fetchAndRenderSummary() {
  const groupBy = $("#group-by").value;
  $("#groups").hidden = !groupBy;
  if (!groupBy || state.view !== "collection") return;
  const clips = getVisibleClips().filter(
    ({ result }) => result && (result.word || !result.impression),
  );
  const request = { by: groupBy, rows: clips.map(getSummaryRow) };
  if (JSON.stringify(request) === lastRequestJson) return;

  const hint = groupBy === "speaker" && !clips.some(getClipSpeaker) && NO_SPEAKERS_HINT;
  if (request.rows.some(({ word }) => word)) {
    renderSummary(groupBy, await readJson(await postJson("collection/summary", request)), hint);
  } else {
    renderSummary(groupBy, null, "No clip with a word matches the filter.");
  }
  lastRequestJson = JSON.stringify(request);
  await sleep(UPDATE_INTERVAL_MS);
}

const updateSummary = coalesce(() =>
  fetchAndRenderSummary().catch((error) => {
    lastRequestJson = null;
    const text = error instanceof ConnectionError ? "The figures need the server." : error.message;
    renderSummary("", null, text);
  }),
);

export function initGroups() {
  $("#group-by").onchange = updateSummary;
  subscribe(["labels", "filter", "recordings", "view", "reconnected"], updateSummary);
}
