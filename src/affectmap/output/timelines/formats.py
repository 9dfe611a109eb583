"""One recording's timeline as a file: a table, a figure, or annotations for other programs."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import TYPE_CHECKING

from affectmap.avd.results import Result, get_column_types
from affectmap.errors import InputError
from affectmap.output.destination import DATA_FORMATS, FIGURE_FORMATS, TIMELINE_SUFFIXES
from affectmap.output.rows import make_metadata, write_rows
from affectmap.output.timelines.data import FigureOptions, ScoredSegment, TimelineData
from affectmap.utils.text import escape_control_characters

if TYPE_CHECKING:
    from praatio.textgrid import Textgrid

_Interval = tuple[float, float, str]

_MATPLOTLIB_LOCK = Lock()  # Matplotlib's style is global.
# The types in ELAN's MediaDescriptor class, which are not all IANA's. Other audio is `audio/*`.
_ELAN_MIME_TYPES = {
    **dict.fromkeys((".wav", ".wave"), "audio/x-wav"),
    **dict.fromkeys((".mp4", ".m4v"), "video/mp4"),
    **dict.fromkeys((".mpg", ".mpeg"), "video/mpeg"),
    **dict.fromkeys((".mov", ".qt"), "video/quicktime"),
    **dict.fromkeys((".avi", ".mkv", ".webm", ".wmv"), "video/*"),
}


def render(
    format_name: str,
    rows: Sequence[Result],
    seconds: float,
    *,
    words: Iterable[str] | None = None,
    textgrid: "Textgrid | None" = None,
    model_name: str | None = None,
    model_id: str | None = None,
    figure: FigureOptions | None = None,
) -> bytes:
    """Render one recording's rows as the content of a file.

    Args:
        format_name: Any format of `affectmap timeline` except `table`.
        rows: The recording's timeline.
        seconds: The recording's duration.
        words: The words that were chosen from. The default is those that the rows name.
        textgrid: The user's TextGrid, which the format `textgrid` copies and adds tiers to.
        model_name: The model to name in HTML and in Parquet metadata.
        model_id: The model's hash, for Parquet metadata.
        figure: Options for the formats in `FIGURE_FORMATS`.

    Returns:
        The file's bytes.

    Raises:
        InputError: If `format_name` is unknown.
    """
    if format_name not in TIMELINE_SUFFIXES:
        choices = ", ".join(TIMELINE_SUFFIXES)
        raise InputError(f"There is no format {format_name!r}. Use one of {choices}.")
    if words is None:
        words = (word for row in rows for word in row.probabilities)
    timeline = TimelineData(rows, seconds, tuple(dict.fromkeys(words)), textgrid, model_name)
    if format_name in FIGURE_FORMATS:
        with _MATPLOTLIB_LOCK:
            return _render_figure(timeline, format_name, figure or FigureOptions())
    with TemporaryDirectory() as directory:  # Several of the libraries write only to a path.
        path = Path(directory, "timeline")
        if format_name in DATA_FORMATS:
            cells = (row.to_dict(timeline.words) for row in rows)
            columns, metadata = (
                get_column_types(timeline.words),
                make_metadata(model_name, model_id),
            )
            write_rows(cells, columns, format_name, path, metadata=metadata)
        else:
            _ANNOTATION_WRITERS[format_name](timeline, path)
        return path.read_bytes()


def _render_figure(timeline: TimelineData, format_name: str, options: FigureOptions) -> bytes:
    from affectmap.output.figures import encode_figure
    from affectmap.output.timelines.plot import plot_timeline
    from affectmap.output.timelines.report import render_report

    if format_name == "html":
        return render_report(timeline, options).encode(errors="replace")
    return encode_figure(plot_timeline(timeline, options), format_name, exact_size=True)


def _write_textgrid(timeline: TimelineData, path: Path) -> None:
    """Write a copy of the user's TextGrid with tiers added, or a new TextGrid."""
    from praatio.textgrid import IntervalTier, Textgrid

    grid = timeline.textgrid.new() if timeline.textgrid else Textgrid(0, timeline.end)
    user_tiers = dict(zip(grid.tierNames, grid.tiers, strict=True))
    for speaker, name, intervals in _iter_tiers(
        timeline, user_tiers, with_text=not timeline.textgrid
    ):
        if speaker in user_tiers:
            intervals += _find_unlabeled(user_tiers[speaker].entries, intervals)
        tier = IntervalTier(name, intervals, grid.minTimestamp, grid.maxTimestamp)
        grid.addTier(tier, reportingMode="silence")
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True, reportingMode="silence")


def _write_eaf(timeline: TimelineData, path: Path) -> None:
    from pympi import Elan

    document = Elan.Eaf(author="affectmap")
    # pympi's own date gives the offset's remainder in seconds, as in +05:1800.
    document.adocument["DATE"] = datetime.now().astimezone().isoformat(timespec="seconds")
    document.remove_tier("default")
    if timeline.file and (media := Path(timeline.file)).is_file():
        mime_type = _ELAN_MIME_TYPES.get(media.suffix.lower(), "audio/*")
        document.add_linked_file(
            media.resolve().as_uri(), f"./{escape_control_characters(media.name)}", mime_type
        )
    for _, name, intervals in _iter_tiers(timeline, (), with_text=True):
        document.add_tier(name)
        for start, end, label in intervals:
            if (start_ms := round(start * 1000)) < (end_ms := round(end * 1000)):
                document.add_annotation(name, start_ms, end_ms, label)
    document.to_file(path)


def _write_vtt(timeline: TimelineData, path: Path) -> None:
    import webvtt

    def make_cue(segment: ScoredSegment) -> webvtt.Caption:
        speaker = webvtt.escape(escape_control_characters(segment.row.speaker or ""))
        text = webvtt.escape(escape_control_characters(segment.row.text or ""))
        word = webvtt.escape(segment.label)
        line = f"[{word}] {text}" if text else word
        return webvtt.Caption(
            segment.start, segment.end, f"<v {speaker}>{line}" if speaker else line
        )

    path.write_bytes(
        webvtt.WebVTT(
            captions=[make_cue(segment) for segment in timeline.segments]
        ).content.encode()
    )


def _write_audacity_labels(timeline: TimelineData, path: Path) -> None:
    def format_line(segment: ScoredSegment) -> str:
        label = (
            f"{escape_control_characters(segment.row.speaker)}: {segment.label}"
            if segment.row.speaker
            else segment.label
        )
        return f"{segment.start:.6f}\t{segment.end:.6f}\t{label}\n"

    path.write_bytes("".join(map(format_line, timeline.segments)).encode())


def _iter_tiers(
    timeline: TimelineData, used_names: Collection[str], *, with_text: bool
) -> Iterator[tuple[str | None, str, list[_Interval]]]:
    """Yield each speaker's tiers: one of words, one for each dimension, and one of any text."""
    names = set(used_names)
    for speaker, segments in timeline.segments_by_speaker.items():
        for layer in _split_overlaps(segments):
            labels = {"emotion": [segment.label for segment in layer]}
            for dimension in timeline.dimensions:
                labels[dimension] = [f"{segment.get_value(dimension):.3f}" for segment in layer]
            if with_text and any(segment.row.text for segment in layer):
                labels["text"] = [
                    escape_control_characters(segment.row.text or "") for segment in layer
                ]
            for kind, texts in labels.items():
                name = _make_unique_name(
                    escape_control_characters(f"{speaker}-{kind}") if speaker else kind, names
                )
                names.add(name)
                pairs = zip(layer, texts, strict=True)
                yield speaker, name, [(segment.start, segment.end, text) for segment, text in pairs]


def _find_unlabeled(given: Iterable[_Interval], labeled: list[_Interval]) -> list[_Interval]:
    """Return the given intervals without a word, so that a new tier keeps their boundaries."""
    starts = [start for start, _, _ in labeled]
    return [
        (start, end, "")
        for start, end, _ in given
        if bisect_left(starts, start) == bisect_left(starts, end)
    ]


def _split_overlaps(segments: list[ScoredSegment]) -> list[list[ScoredSegment]]:
    """Distribute segments over layers without overlaps, which a tier cannot hold."""
    layers: list[list[ScoredSegment]] = [[]]
    for segment in segments:
        for layer in layers:
            if not layer or layer[-1].end <= segment.start:
                layer.append(segment)
                break
        else:
            layers.append([segment])
    return layers


def _make_unique_name(name: str, used_names: Collection[str]) -> str:
    numbered = (f"{name}-{number}" for number in range(2, len(used_names) + 3))
    return next(each for each in (name, *numbered) if each not in used_names)


_ANNOTATION_WRITERS: dict[str, Callable[[TimelineData, Path], None]] = {
    "textgrid": _write_textgrid,
    "eaf": _write_eaf,
    "vtt": _write_vtt,
    "audacity": _write_audacity_labels,
}
