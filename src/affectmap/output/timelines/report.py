"""A timeline as one HTML page: the figure, the share of each word, and every row."""

import math
from collections import defaultdict
from dataclasses import replace

from affectmap.avd.results import Result, Status
from affectmap.output.document import Picture, Section, Table, render_page
from affectmap.output.figures import to_svg
from affectmap.output.timelines.data import FigureOptions, TimelineData, format_clock
from affectmap.output.timelines.plot import plot_timeline

_MIN_PART_SECONDS = 120
_MAX_PART_COUNT = 12


def render_report(timeline: TimelineData, options: FigureOptions) -> str:
    """Return the page. `options` apply to its main figure, and give its title."""
    speech_seconds = sum(segment.end - segment.start for segment in timeline.segments)
    lead = (
        f"{format_clock(speech_seconds)} of speech in {format_clock(timeline.seconds)}. "
        "This page shows how the voice sounds to listeners, not what anyone feels."
    )
    if timeline.model_name:
        lead += f" Model: {timeline.model_name}."
    caption = "Words, and arousal, valence and dominance on a scale from 0 to 1."
    errors = [row for row in timeline.rows if row.status == Status.ERROR and row.start is None]
    notes = [f"The recording could not be read to its end: {row.message}." for row in errors]
    sections = [Section("Timeline", [*notes, _make_picture(timeline, options, caption)])]
    if timeline.segments:
        sections.append(Section("Words", [_make_share_table(timeline)]))
    if not options.time_range and (parts := _make_part_pictures(timeline, options)):
        sections.append(Section("Part by part", parts))
    return render_page(
        options.title or timeline.title,
        lead,
        [*sections, Section("Rows", [_make_row_table(timeline)])],
    )


def _make_picture(timeline: TimelineData, options: FigureOptions, caption: str) -> Picture:
    return Picture(caption, to_svg(plot_timeline(timeline, replace(options, title=""))))


def _make_part_pictures(timeline: TimelineData, options: FigureOptions) -> list[Picture]:
    """Return detail figures of a recording that is too long to read in one."""
    part_seconds = max(_MIN_PART_SECONDS, 60 * math.ceil(timeline.end / _MAX_PART_COUNT / 60))
    starts = (
        range(0, math.ceil(timeline.end), part_seconds) if timeline.end > 1.5 * part_seconds else ()
    )
    return [
        _make_picture(
            timeline,
            replace(options, time_range=(start, start + part_seconds)),
            f"From {format_clock(start)} to {format_clock(start + part_seconds)}.",
        )
        for start in starts
    ]


def _make_share_table(timeline: TimelineData) -> Table:
    used_words = {segment.word for segment in timeline.segments}
    words = [word for word in timeline.words if word in used_words]
    rows = []
    for speaker, segments in timeline.segments_by_speaker.items():
        seconds: dict[str, float] = defaultdict(float)
        for segment in segments:
            seconds[segment.word] += segment.end - segment.start
        if total := sum(seconds.values()):
            shares = [f"{seconds[word] / total:.0%}" for word in words]
            rows.append([speaker or "All speech", format_clock(total), *shares])
    return Table("Each word's share of the speech time.", ["Speaker", "Speech", *words], rows)


def _make_row_table(timeline: TimelineData) -> Table:
    names = [
        "start",
        "end",
        "speaker",
        "word",
        "confidence",
        *timeline.dimensions,
        "status",
        "text",
    ]
    for optional_name in ("speaker", "text"):
        if not any(getattr(row, optional_name) for row in timeline.rows):
            names.remove(optional_name)
    rows = [[_format_cell(row, name) for name in names] for row in timeline.rows]
    return Table("Times are in minutes and seconds.", [name.capitalize() for name in names], rows)


def _format_cell(row: Result, name: str) -> str:
    value = getattr(row, name)
    if isinstance(value, float):
        return format_clock(value, 2) if name in ("start", "end") else f"{value:.2f}"
    return "" if value is None else str(value)
