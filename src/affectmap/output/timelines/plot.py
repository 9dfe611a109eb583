"""A timeline as a figure: lanes of words above curves of arousal, valence and dominance."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import cycle
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator, MultipleLocator
from matplotlib.transforms import ScaledTranslation

from affectmap.avd.results import Status
from affectmap.output.figures import (
    AXIS_COLOR,
    GRID_COLOR,
    SERIES_MARKERS,
    TEXT_COLOR,
    use_figure_style,
)
from affectmap.output.palette import assign_word_colors
from affectmap.output.timelines.data import FigureOptions, ScoredSegment, TimelineData, format_clock
from affectmap.utils.text import escape_control_characters

_POLES = {
    "arousal": ("calm", "active"),
    "valence": ("negative", "positive"),
    "dominance": ("weak", "strong"),
}
# In a speaker's panel color is reserved for words, so shape and dash tell dimensions apart.
_DIMENSION_STYLES: dict[str, dict[str, Any]] = {
    "arousal": {"marker": "o", "linestyle": "-", "markerfacecolor": TEXT_COLOR},
    "valence": {"marker": "s", "linestyle": "--", "markerfacecolor": "white"},
    "dominance": {"marker": "^", "linestyle": ":", "markerfacecolor": AXIS_COLOR},
}
_DEFAULT_WIDTH_INCHES = 10.0
_LANE_INCHES = 0.36
_CURVE_INCHES = 1.25
_MARGIN_INCHES = 1.2
_COMPACT_INCHES = 4
_MAX_NAME_LENGTH = 24
_TICK_SPACING_INCHES = 0.8
_TITLE_CHARACTERS_PER_INCH = 11
_SCREEN_DPI = 150
_PRINT_DPI = 300
_LABEL_POINTS = 8
_LABEL_PADDING_POINTS = 2
_MAX_LEGEND_COLUMNS = 8
_MAX_MARKER_COUNT = 300
_MAX_JOINED_GAP_SECONDS = 1.0  # A longer pause breaks the curve.
_MAX_DECIMAL_AXIS_SECONDS = 100
_CLOCK_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400)
_OPACITY = {Status.OK: 0.9, Status.UNSURE: 0.35}
_NO_EDGES: dict[str, Any] = {"linewidths": 0, "antialiaseds": False}
_BREAK = (math.nan, math.nan)  # Matplotlib interrupts a line at this point.

_Point = tuple[float, float]
_Lanes = Mapping[str | None, Sequence[ScoredSegment]]


def plot_timeline(timeline: TimelineData, options: FigureOptions) -> Figure:
    """Draw the timeline, with a panel for each dimension or, by option, for each speaker."""
    start, end = options.time_range or (0.0, math.inf)
    if math.isinf(end):
        end = timeline.end if timeline.end > start else start + 1
    lanes = {
        speaker: [segment for segment in segments if segment.end > start and segment.start < end]
        for speaker, segments in timeline.segments_by_speaker.items()
    }
    if options.time_range:
        lanes = {name: segments for name, segments in lanes.items() if segments} or {None: []}
    colors = assign_word_colors([*timeline.words, *(segment.word for segment in timeline.segments)])
    is_compact = options.size_inches is not None and options.size_inches[1] < _COMPACT_INCHES
    # In a low figure the curves shrink more than the lanes, which must still hold a line of text.
    curve_height = _CURVE_INCHES * (0.75 if is_compact else 1)
    if options.speaker_panels:
        heights = [_LANE_INCHES, curve_height] * len(lanes)
    else:
        heights = [_LANE_INCHES * len(lanes), *[curve_height] * len(timeline.dimensions)]

    with use_figure_style():
        size = options.size_inches or (_DEFAULT_WIDTH_INCHES, sum(heights) + _MARGIN_INCHES)
        figure = Figure(figsize=size, dpi=_PRINT_DPI if options.size_inches else _SCREEN_DPI)
        panels = list(figure.subplots(len(heights), sharex=True, height_ratios=heights))
        panels[0].set_xlim(start, end)
        draw_panels = _draw_speaker_panels if options.speaker_panels else _draw_dimension_panels
        lane_panels, legend = draw_panels(panels, lanes, timeline.dimensions, colors)
        _add_title(figure, timeline.title if options.title is None else options.title)
        _format_time_axis(panels[-1], size[0])
        _add_legend(figure, [*_make_word_legend(lanes, colors), *legend])
        figure.draw_without_rendering()  # The layout decides which labels fit.
        for axes, panel_lanes in lane_panels:
            _label_words(axes, panel_lanes)
    return figure


def _draw_dimension_panels(
    panels: list[Axes], lanes: _Lanes, dimensions: list[str], colors: dict[str, str]
) -> tuple[list[tuple[Axes, _Lanes]], list[Artist]]:
    """Return each axes of lanes with its lanes, and the legend's entries."""
    lane_axes, *curve_axes = panels
    _draw_lanes(lane_axes, lanes, colors)
    names = [_truncate_name(escape_control_characters(speaker or "word")) for speaker in lanes]
    lane_axes.set_yticks(range(len(lanes)), names)
    markers = dict(zip(lanes, cycle(SERIES_MARKERS if len(lanes) > 1 else "o")))
    if len(lanes) > 1:
        lane_axes.tick_params(axis="y", pad=14)
        offset = ScaledTranslation(-0.1, 0, lane_axes.figure.dpi_scale_trans)  # Inches.
        transform = lane_axes.get_yaxis_transform() + offset
        for index, marker in enumerate(markers.values()):
            lane_axes.plot(
                0, index, marker, color=TEXT_COLOR, ms=4, transform=transform, clip_on=False
            )

    is_sparse = sum(map(len, lanes.values())) <= _MAX_MARKER_COUNT
    for axes, dimension in zip(curve_axes, dimensions, strict=True):
        for speaker, segments in lanes.items():
            boxes = [_make_box(segment, *segment.row.intervals[dimension]) for segment in segments]
            axes.add_collection(
                PolyCollection(boxes, facecolors=GRID_COLOR, **_NO_EDGES), autolim=False
            )
            lines = _connect_points(segments, dimension)
            line_width = 1 if is_sparse else 0.2
            axes.add_collection(
                LineCollection(lines, colors=TEXT_COLOR, linewidths=line_width, zorder=2),
                autolim=False,
            )
            axes.scatter(
                [segment.midpoint for segment in segments],
                [segment.get_value(dimension) for segment in segments],
                s=20 if is_sparse else 4,
                facecolors=[colors[segment.word] for segment in segments],
                marker=markers[speaker],
                linewidths=0,
                zorder=3,
            )
        low, high = _POLES[dimension]
        _format_value_axis(axes, (f"{low} 0", "0.5", f"{high} 1"))
        # Above a low panel, the title would take most of its height.
        if axes.figure.bbox.height / axes.figure.dpi < _COMPACT_INCHES:
            axes.text(
                0.02, 1.05, dimension.capitalize(), size=7, va="top", transform=axes.transAxes
            )
        else:
            axes.set_title(dimension.capitalize(), loc="left", pad=3, size=9)
    return [(lane_axes, lanes)], [Patch(color=GRID_COLOR, label="80% range")]


def _draw_speaker_panels(
    panels: list[Axes], lanes: _Lanes, dimensions: list[str], colors: dict[str, str]
) -> tuple[list[tuple[Axes, _Lanes]], list[Artist]]:
    """Return each axes of lanes with its lane, and the legend's entries."""
    lane_panels: list[tuple[Axes, _Lanes]] = []
    styles: dict[str, dict[str, Any]] = {
        name: {"color": TEXT_COLOR, "linewidth": 1, "markersize": 4, **_DIMENSION_STYLES[name]}
        for name in dimensions
    }
    for speaker, lane_axes, axes in zip(lanes, panels[::2], panels[1::2], strict=True):
        segments = lanes[speaker]
        lane_panels.append((lane_axes, {speaker: segments}))
        _draw_lanes(lane_axes, {speaker: segments}, colors)
        lane_axes.set_yticks([])
        lane_axes.set_title(
            escape_control_characters(speaker or ""), loc="left", pad=2, size=9, weight="bold"
        )
        density_style: dict[str, Any] = (
            {"marker": "", "linewidth": 0.4} if len(segments) > _MAX_MARKER_COUNT else {}
        )
        for dimension in dimensions:
            points = [
                point for line in _connect_points(segments, dimension) for point in (*line, _BREAK)
            ]
            times, values = zip(*points, strict=True) if points else ((), ())
            axes.plot(times, values, **styles[dimension] | density_style)
        _format_value_axis(axes, ("0", "0.5", "1"))
    return lane_panels, [Line2D([], [], label=name, **style) for name, style in styles.items()]


def _draw_lanes(axes: Axes, lanes: _Lanes, colors: dict[str, str]) -> None:
    for index, segments in enumerate(lanes.values()):
        boxes = [_make_box(segment, index - 0.42, index + 0.42) for segment in segments]
        fills = [to_rgba(colors[each.word], _OPACITY[each.row.status]) for each in segments]
        axes.add_collection(PolyCollection(boxes, facecolors=fills, **_NO_EDGES), autolim=False)
    axes.set_ylim(len(lanes) - 0.5, -0.5)
    axes.tick_params(length=0, axis="both")
    axes.spines[:].set_visible(False)
    if not any(lanes.values()):
        axes.text(0.5, 0.5, "No speech", ha="center", va="center", transform=axes.transAxes)


def _label_words(axes: Axes, lanes: _Lanes) -> None:
    """Write each word on its boxes where all of it fits. The legend names the other boxes."""
    first, last = axes.get_xlim()
    points_per_second = axes.bbox.width * 72 / axes.figure.dpi / (last - first)
    font = FontProperties(size=_LABEL_POINTS)
    measure_text = cache(lambda text: text_to_path.get_text_width_height_descent(text, font, False))
    for index, segments in enumerate(lanes.values()):
        for run in _group_word_runs(segments):
            start, end = max(run[0].start, first), min(run[-1].end, last)
            word = escape_control_characters(run[0].word)
            if measure_text(word)[0] + _LABEL_PADDING_POINTS > (end - start) * points_per_second:
                continue
            is_opaque = all(segment.row.status == Status.OK for segment in run)
            style = {"color": "white" if is_opaque else TEXT_COLOR, "size": _LABEL_POINTS}
            axes.text(
                (start + end) / 2,
                index,
                word,
                style,
                ha="center",
                va="center_baseline",
                in_layout=False,
            )


def _truncate_name(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 1] + "…"


def _add_title(figure: Figure, title: str) -> None:
    if title:
        line_length = int(figure.get_figwidth() * _TITLE_CHARACTERS_PER_INCH)
        figure.suptitle(textwrap.fill(escape_control_characters(title), line_length), size=10)


def _make_word_legend(lanes: _Lanes, colors: dict[str, str]) -> list[Artist]:
    segments = [segment for lane in lanes.values() for segment in lane]
    shown_words = {segment.word for segment in segments}
    entries: list[Artist] = [
        Patch(color=color, alpha=_OPACITY[Status.OK], lw=0, label=escape_control_characters(word))
        for word, color in colors.items()
        if word in shown_words
    ]
    unsure_words = [segment.word for segment in segments if segment.row.status == Status.UNSURE]
    if unsure_words:
        color, opacity = colors[unsure_words[0]], _OPACITY[Status.UNSURE]
        entries.append(Patch(color=color, alpha=opacity, lw=0, label="paler if unsure"))
    return entries


def _add_legend(figure: Figure, entries: list[Artist]) -> None:
    """Add the legend below the panels, in as many columns as fit."""
    labels = [str(entry.get_label()) for entry in entries]
    for column_count in range(min(len(entries), _MAX_LEGEND_COLUMNS), 0, -1):
        legend = figure.legend(
            entries,
            labels,
            loc="outside lower center",
            ncols=column_count,
            fontsize=_LABEL_POINTS,
            columnspacing=1.2,
            handletextpad=0.5,
        )
        if column_count == 1 or legend.get_window_extent().width <= figure.bbox.width:
            return
        legend.remove()


def _format_value_axis(axes: Axes, tick_labels: tuple[str, str, str]) -> None:
    axes.axhline(0.5, color=AXIS_COLOR, linewidth=0.3)
    axes.set_ylim(0, 1)
    axes.set_yticks((0, 0.5, 1), tick_labels)


def _format_time_axis(axes: Axes, width_inches: float) -> None:
    start, end = axes.get_xlim()
    max_tick_count = max(3, int(width_inches / _TICK_SPACING_INCHES))
    if end <= _MAX_DECIMAL_AXIS_SECONDS or end - start < max_tick_count:
        axes.xaxis.set_major_locator(MaxNLocator(max_tick_count, steps=(1, 2, 5, 10)))
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.set_xlabel("Time (s)")
        return
    min_step = (end - start) / max_tick_count
    whole_hours = 3600 * math.ceil(min_step / 3600)
    step = next((step for step in _CLOCK_TICK_SECONDS if step >= min_step), whole_hours)
    axes.xaxis.set_major_locator(MultipleLocator(step))
    axes.xaxis.set_major_formatter(lambda seconds, _: format_clock(seconds))
    axes.set_xlabel("Time")


def _make_box(segment: ScoredSegment, low: float, high: float) -> list[_Point]:
    return [(segment.start, low), (segment.end, low), (segment.end, high), (segment.start, high)]


def _connect_points(segments: Sequence[ScoredSegment], dimension: str) -> list[list[_Point]]:
    """Return a polyline of the dimension's values for each run of segments without a long pause."""
    runs = _split_runs(
        segments, lambda left, right: right.start - left.end < _MAX_JOINED_GAP_SECONDS
    )
    return [[(segment.midpoint, segment.get_value(dimension)) for segment in run] for run in runs]


def _group_word_runs(segments: Sequence[ScoredSegment]) -> list[list[ScoredSegment]]:
    """Group segments that touch and have the same word, and so can share one label."""
    return _split_runs(
        segments, lambda left, right: left.word == right.word and left.end >= right.start
    )


def _split_runs(
    segments: Sequence[ScoredSegment], are_joined: Callable[[ScoredSegment, ScoredSegment], bool]
) -> list[list[ScoredSegment]]:
    runs: list[list[ScoredSegment]] = []
    for segment in segments:
        if runs and are_joined(runs[-1][-1], segment):
            runs[-1].append(segment)
        else:
            runs.append([segment])
    return runs
