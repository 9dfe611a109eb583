// Draws the words, the waveform and the three curves on a canvas. Each has a labeled lane of its
// own, so nothing is distinguished by color alone.

import { capitalize, formatTime } from "../format.js";
import { formatLabel, getCanvasColors, getMarkerPath } from "../words/styles.js";

const LANE_GAP_PX = 10;
const LANE_HEIGHTS_PX = { words: 30, waveform: 84, curve: 68, axis: 18 };
const MAX_SPEAKER_LANES = 6;
const SPEAKER_DASHES = [[], [6, 4], [2, 3], [10, 3, 2, 3]];
const MAX_JOINED_GAP_SECONDS = 2;
const OFFSCREEN_MARGIN_SECONDS = 20;
const TICK_STEPS_SECONDS = [0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];
const SCALE_LABELS = {
  arousal: ["calm", "active"],
  valence: ["negative", "positive"],
  dominance: ["weak", "strong"],
};

/** The RMS of `count` peaks. Their maximum would make a long recording one solid bar. */
function computeRms(peaks, firstIndex, count) {
  const endIndex = Math.min(firstIndex + count, peaks.length);
  let sum = 0;
  for (let index = firstIndex; index < endIndex; index++) sum += peaks[index] ** 2;
  return Math.sqrt(sum / (endIndex - firstIndex));
}

/** One row for each time bin, with the mean of `dimension` over the rows that start in it. */
function averageRows(rows, dimension, binSeconds) {
  const bins = Map.groupBy(rows, (row) => Math.floor(row.start / binSeconds));
  return [...bins.values()].map((group) => ({
    start: group[0].start,
    end: group.at(-1).end,
    [dimension]: group.reduce((sum, row) => sum + row[dimension], 0) / group.length,
  }));
}

/** The position of each lane. A narrow chart has no left margin, and has names above the lanes. */
export function computeLayout(width, rows, dimensions) {
  const speakers = [...new Set(rows.map((row) => row.speaker))].sort();
  const hasSpeakerLanes = speakers.length > 1 && speakers.length <= MAX_SPEAKER_LANES;
  const left = width > 520 ? 88 : 0;
  let top = 0;
  const addLane = (kind, name, fields) => {
    top += left || !name ? 0 : 16;
    const lane = { kind, name, top, height: LANE_HEIGHTS_PX[kind], ...fields };
    top += lane.height + LANE_GAP_PX;
    return lane;
  };
  const lanes = [
    ...(hasSpeakerLanes
      ? speakers.map((speaker) => addLane("words", speaker ?? "Unnamed", { speakers: [speaker] }))
      : [addLane("words", "Word", { speakers })]),
    addLane("waveform", "Sound"),
    ...dimensions.map((dimension) => addLane("curve", capitalize(dimension), { dimension })),
    addLane("axis", ""),
  ];
  return { width, left, speakers, hasSpeakerLanes, lanes, height: top - LANE_GAP_PX };
}

class ChartRenderer {
  constructor(context, layout, recording, viewport) {
    Object.assign(this, layout, { context, recording, viewport, colors: getCanvasColors() });
    this.fontFamily = getComputedStyle(document.body).fontFamily;
    const isNearViewport = ({ start, end }) =>
      end > viewport.start - OFFSCREEN_MARGIN_SECONDS &&
      start < viewport.start + viewport.seconds + OFFSCREEN_MARGIN_SECONDS;
    // The curves need no word, so they show while the server has not yet labeled a row.
    this.rows = recording.rows.filter((row) => row.impression && isNearViewport(row));
    this.secondsPerPixel = viewport.seconds / (this.width - this.left);
    this.isDense = this.rows.length * 7 > this.width;
  }

  getX(seconds) {
    return this.left + (seconds - this.viewport.start) / this.secondsPerPixel;
  }

  getWordColor(wordName) {
    return this.colors.words.get(wordName) ?? this.colors.border;
  }

  areJoined(previousRow, nextRow) {
    const maxGapSeconds = Math.max(MAX_JOINED_GAP_SECONDS, 2 * this.secondsPerPixel);
    return nextRow?.start - previousRow?.end < maxGapSeconds;
  }

  drawText(text, x, y, color, font = "11px", textAlign = "left") {
    Object.assign(this.context, {
      font: `${font} ${this.fontFamily}`,
      fillStyle: color,
      textAlign,
      textBaseline: "middle",
    });
    this.context.fillText(text, x, y);
  }

  drawBox(left, top, width, height, color, alpha = 1) {
    Object.assign(this.context, { fillStyle: color, globalAlpha: alpha });
    this.context.beginPath();
    this.context.roundRect(left, top, width, height, width > 12 ? 5 : 0);
    this.context.fill();
    this.context.globalAlpha = 1;
  }

  drawMarker(wordName, x, y, size) {
    this.context.fillStyle = this.getWordColor(wordName);
    this.context.fill(new Path2D(getMarkerPath(wordName, x, y, size)));
  }

  setSpeakerDash(speaker) {
    const index = this.hasSpeakerLanes ? this.speakers.indexOf(speaker) : 0;
    this.context.setLineDash(SPEAKER_DASHES[index % SPEAKER_DASHES.length]);
  }

  /** A speaker's lane also shows the dash of that speaker's curves, as a legend. */
  drawLaneName(lane) {
    const name = lane.name.length > 11 && this.left ? `${lane.name.slice(0, 10)}…` : lane.name;
    const hasLegend = this.hasSpeakerLanes && lane.kind === "words";
    const y = this.left ? lane.top + lane.height / 2 - (hasLegend ? 4 : 0) : lane.top - 9;
    this.drawText(name, 0, y, this.colors.text, "600 12px");
    if (lane.dimension) this.drawScaleLabels(lane);
    if (!hasLegend) return;
    const [legendX, legendY] = this.left
      ? [0, y + 12]
      : [this.context.measureText(name).width + 8, y];
    Object.assign(this.context, { strokeStyle: this.colors.muted, lineWidth: 1.5 });
    this.setSpeakerDash(lane.speakers[0]);
    this.context.stroke(new Path2D(`M${legendX} ${legendY}h30`));
  }

  drawScaleLabels({ top, height, dimension }) {
    const [low, high] = SCALE_LABELS[dimension];
    const drawLabel = (text, x, y) => this.drawText(text, x, y, this.colors.muted, "10px", "right");
    if (!this.left) return drawLabel(`${low} ↓ ↑ ${high}`, this.width, top - 9);
    drawLabel(high, this.left - 7, top + 8);
    drawLabel(low, this.left - 7, top + height - 7);
  }

  /** Merge adjacent rows that have the same label. */
  mergeRuns(speakers) {
    const runs = [];
    for (const row of this.rows.filter((row) => row.word && speakers.includes(row.speaker))) {
      const lastRun = runs.at(-1);
      const continuesRun = lastRun && formatLabel(lastRun) === formatLabel(row);
      if (continuesRun && this.areJoined(lastRun, row)) lastRun.end = row.end;
      else runs.push({ ...row });
    }
    return runs;
  }

  drawWords(lane) {
    for (const run of this.mergeRuns(lane.speakers)) {
      const left = Math.max(this.getX(run.start), this.left);
      const width = Math.min(this.getX(run.end), this.width) - left;
      if (width <= 0) continue;
      if (this.isDense) this.drawDenseRun(run, left, width, lane);
      else this.drawLabeledRun(run, left, width, lane);
    }
  }

  /** There is no room for markers, so the height encodes the word, in the order of the list. */
  drawDenseRun(run, left, width, { top, height }) {
    const lineHeight = height / this.colors.words.size;
    const y = top + lineHeight * Math.max(0, [...this.colors.words.keys()].indexOf(run.word));
    const alpha = run.doubt ? 0.45 : 1;
    this.drawBox(left, y, Math.max(width, 0.7), lineHeight, this.getWordColor(run.word), alpha);
  }

  drawLabeledRun(run, left, width, { top, height }) {
    const { context } = this;
    const color = this.getWordColor(run.word);
    const label = formatLabel(run);
    const centerY = top + height / 2;
    this.drawBox(left + 0.5, top + 1, width - 1, height - 2, color, run.doubt ? 0.08 : 0.22);
    Object.assign(context, {
      strokeStyle: color,
      lineWidth: 1,
      font: `600 12px ${this.fontFamily}`,
    });
    context.setLineDash([3, 3]);
    if (run.doubt) context.stroke();

    const freeWidth = width - context.measureText(label).width;
    const markerSize = Math.min(4.5, width / 3);
    if (freeWidth <= 5) return this.drawMarker(run.word, left + width / 2, centerY, markerSize);
    const hasMarker = freeWidth > 26;
    const textX = left + freeWidth / 2;
    if (hasMarker) this.drawMarker(run.word, textX - 2, centerY, markerSize);
    this.drawText(label, textX + (hasMarker ? 7 : 0), centerY + 0.5, this.colors.text, "600 12px");
  }

  drawWaveform({ top, height }) {
    const { peaks, peaksPerSecond } = this.recording;
    const maxPeak = peaks.reduce((max, peak) => Math.max(max, peak), 0.02);
    const barSeconds = 2 * this.secondsPerPixel;
    let rowIndex = 0;
    for (let x = this.left; x < this.width; x += 2) {
      const seconds = this.viewport.start + (x - this.left) * this.secondsPerPixel;
      const firstIndex = Math.floor(seconds * peaksPerSecond);
      if (firstIndex >= peaks.length) break;
      const rms = computeRms(peaks, firstIndex, Math.ceil(barSeconds * peaksPerSecond));
      const barHeight = Math.max(1, (height * rms) / maxPeak);
      while (this.rows[rowIndex]?.end < seconds) rowIndex++;
      const row = this.rows[rowIndex];
      const isInRow = row?.start <= seconds + (this.isDense ? barSeconds : 0);
      this.context.fillStyle = this.getWordColor(isInRow ? row.word : null);
      this.context.fillRect(x, top + (height - barHeight) / 2, 1.5, barHeight);
    }
  }

  /** A line through the rows; or, where they are dense, a dot for each and a line of means. */
  drawCurve({ top, height, dimension }) {
    const { context, colors, isDense } = this;
    const getCenterX = (row) => this.getX((row.start + row.end) / 2);
    const getY = (row) => top + height * (1 - row[dimension]);
    this.drawBox(this.left, top, this.width - this.left, height, colors.surface);
    this.drawBox(this.left, top + height / 2, this.width - this.left, 1, colors.grid);
    Object.assign(context, { strokeStyle: colors.muted, lineWidth: 1.7, lineJoin: "round" });
    context.fillStyle = colors.border;
    if (isDense) this.rows.forEach((row) => context.fillRect(getCenterX(row), getY(row), 1.5, 1.5));
    for (const [speaker, speakerRows] of Map.groupBy(this.rows, (row) => row.speaker)) {
      const rows = isDense
        ? averageRows(speakerRows, dimension, 6 * this.secondsPerPixel)
        : speakerRows;
      context.beginPath();
      rows.forEach((row, index) => {
        if (!this.areJoined(rows[index - 1], row)) context.moveTo(this.getX(row.start), getY(row));
        context.lineTo(getCenterX(row), getY(row));
        if (!this.areJoined(row, rows[index + 1])) context.lineTo(this.getX(row.end), getY(row));
      });
      this.setSpeakerDash(speaker);
      context.stroke();
    }
    if (isDense) return;
    for (const row of this.rows)
      if (row.word) this.drawMarker(row.word, getCenterX(row), getY(row), 4);
  }

  drawAxis({ top }) {
    const { start, seconds } = this.viewport;
    const step = TICK_STEPS_SECONDS.find((tick) => tick / this.secondsPerPixel > 64) ?? 7200;
    const decimals = seconds < 10 && step < 1 ? 1 : 0;
    for (
      let tick = Math.ceil(start / step) * step;
      this.getX(tick) < this.width - 36;
      tick += step
    ) {
      this.drawBox(this.getX(tick), top, 1, 12, this.colors.border);
      this.drawText(formatTime(tick, decimals), this.getX(tick) + 5, top + 7, this.colors.muted);
    }
  }
}

/** Draw the part of `recording` in `viewport`, which is `{start, seconds}`. */
export function drawChart(context, layout, recording, viewport) {
  const renderer = new ChartRenderer(context, layout, recording, viewport);
  for (const lane of layout.lanes) renderer.drawLaneName(lane);
  context.beginPath();
  context.rect(layout.left, 0, layout.width, layout.height);
  context.clip();
  for (const lane of layout.lanes) {
    if (lane.kind === "words") renderer.drawWords(lane);
    if (lane.kind === "waveform") renderer.drawWaveform(lane);
    if (lane.kind === "curve") renderer.drawCurve(lane);
    if (lane.kind === "axis") renderer.drawAxis(lane);
  }
}
