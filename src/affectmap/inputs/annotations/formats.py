"""Reads an annotation file by its suffix: RTTM, subtitles, Whisper's JSON or a table."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from affectmap.audio.signal import Segment
from affectmap.errors import InputError
from affectmap.inputs.annotations.segments import Annotation
from affectmap.inputs.annotations.textgrid import read_textgrid
from affectmap.inputs.manifest import Manifest, read_manifest
from affectmap.inputs.spreadsheets import RowError
from affectmap.inputs.tables import TABLE_SUFFIXES
from affectmap.utils.files import StrPath, read_text

ANNOTATION_SUFFIXES = (".textgrid", ".rttm", ".vtt", ".srt", *TABLE_SUFFIXES)
"""In order of preference, for a directory that holds several formats for one recording."""

_RTTM_COMMENT = (";", "#")
_RTTM_MISSING = "<NA>"
_RTTM_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
# An integer is part of a name, as in "Speaker 1".
_RTTM_TRAILING_FIELD = re.compile(r"<NA>|\d*\.\d+")
_RTTM_START_INDEX = 3

_WHISPERX_PREFIX = re.compile(r"\[(?P<speaker>[^\[\]]{1,80})\]:(?: (?P<text>.*))?")
_ZOOM_PREFIX = re.compile(r"(?P<speaker>[^:!?\[]{1,80}):(?: (?P<text>.*))?")

_WHISPER_COLUMNS = frozenset({"start", "end", "text"})


def read_annotations(
    path: StrPath, tier_names: Sequence[str] = (), *, check_filesystem: bool = True
) -> dict[str | None, Annotation]:
    """Read an annotation file.

    Args:
        path: A file with one of `ANNOTATION_SUFFIXES`.
        tier_names: The tiers to read, if it is a TextGrid.
        check_filesystem: Whether to look for the recordings that a table lists.

    Returns:
        An annotation for each recording that the file names, or one under None if it names none.

    Raises:
        InputError: The file cannot be read in its format.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in ANNOTATION_SUFFIXES:
        raise InputError(
            f"{path} has no known suffix. Use one of {', '.join(ANNOTATION_SUFFIXES)}."
        )
    if suffix == ".textgrid":
        return {None: read_textgrid(path, tier_names)}
    if tier_names:
        raise InputError(f"The tier {tier_names[0]!r} is given, but {path} is not a TextGrid.")
    if suffix == ".rttm":
        return _read_rttm(path)
    if suffix in {".vtt", ".srt"}:
        return _read_subtitles(path)
    if suffix == ".json" and (transcript := _read_whisper_json(path)):
        return transcript
    return _read_segment_table(path, check_filesystem=check_filesystem)


def _read_rttm(path: Path) -> dict[str | None, Annotation]:
    """Read the speaker turns, by file id. A file id or a speaker name may contain spaces."""
    turns: dict[str | None, list[Segment]] = {}
    lines = read_text(path).split("\n")
    for line_number, line in enumerate(lines, 1):
        fields = line.split()
        # Not an equality: concatenated files have a byte order mark before each first record.
        if (
            not fields
            or not fields[0].upper().endswith("SPEAKER")
            or line.startswith(_RTTM_COMMENT)
        ):
            continue
        try:
            file_id, turn = _parse_rttm_turn(fields)
        except (ValueError, IndexError):
            raise RowError(
                path,
                line_number,
                "expected SPEAKER FILE CHANNEL START DURATION <NA> <NA> NAME <NA> <NA>, "
                "with times in seconds, such as 3.5.",
            ) from None
        if not turn.is_valid:
            raise RowError(path, line_number, "the start and the duration must be 0 or more.")
        turns.setdefault(file_id, []).append(turn)
    if not turns and any(line.strip() and not line.startswith(_RTTM_COMMENT) for line in lines):
        raise InputError(f"{path} has no line that begins with SPEAKER, so it is no RTTM file.")
    if not turns:
        return {None: Annotation(path=path)}
    return {file_id: Annotation(segments, path) for file_id, segments in turns.items()}


def _parse_rttm_turn(fields: list[str]) -> tuple[str, Segment]:
    start_index = _find_start_index(fields)
    start, duration = float(fields[start_index]), float(fields[start_index + 1])
    file_id = " ".join(fields[1 : start_index - 1])
    speaker = _parse_rttm_speaker(fields[start_index + 4 :])
    return file_id, Segment(start, round(start + duration, 9), speaker)


def _find_start_index(fields: list[str]) -> int:
    """Locate the start time: it and the duration precede the first two `<NA>` fields."""
    for index in range(_RTTM_START_INDEX, len(fields) - 3):
        if fields[index + 2 : index + 4] == [_RTTM_MISSING, _RTTM_MISSING]:
            return index
    if _RTTM_NUMBER.fullmatch(fields[_RTTM_START_INDEX + 2]):
        raise ValueError("The fields are shifted, and no <NA> marks the times.")
    return _RTTM_START_INDEX


def _parse_rttm_speaker(fields: list[str]) -> str | None:
    """Return the name that precedes the optional confidence and lookahead fields."""
    first_word, *other_words = fields
    for _ in range(2):
        if other_words and _RTTM_TRAILING_FIELD.fullmatch(other_words[-1]):
            other_words.pop()
    if _RTTM_MISSING in other_words:
        raise ValueError("The record has too many fields.")
    return None if first_word == _RTTM_MISSING else " ".join([first_word, *other_words])


def _read_subtitles(path: Path) -> dict[str | None, Annotation]:
    """Read a segment for each cue of WebVTT or SRT, with WhisperX's or Zoom's speaker labels."""
    import webvtt

    format_name = path.suffix[1:].lower()
    text = read_text(path)
    if not text.strip():
        return {None: Annotation(path=path)}
    try:
        subtitles = webvtt.WebVTT.from_string(text, format=format_name)
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError) as error:
        raise InputError(
            f"{path} cannot be read as {format_name.upper()} subtitles: {error}."
        ) from None
    for issue in subtitles.parse_issues:
        has_times = any("->" in line for line in issue.lines)
        if has_times and not issue.message.startswith("Cue without text"):
            raise InputError(f"{path}, line {issue.line}: {issue.message}. Correct or remove it.")

    segments = []
    for cue in subtitles.captions:
        start, end = cue.start_in_milliseconds / 1000, cue.end_in_milliseconds / 1000
        cue_text = " ".join(cue.text.split())
        if not cue_text and end <= start:
            continue
        if end < start:
            raise InputError(f"{path}: the cue at {cue.start} ends before it starts. Correct it.")
        segments.append(Segment(start, end, cue.voice, cue_text or None))
    if not any(segment.speaker for segment in segments):
        segments = _extract_speakers(segments)
    return {None: Annotation(segments, path)}


def _extract_speakers(segments: list[Segment]) -> list[Segment]:
    """Move a `[Name]:` or `Name:` prefix from each text to its speaker."""
    prefixes = [_WHISPERX_PREFIX.fullmatch(segment.text or "") for segment in segments]
    if not any(prefixes):
        prefixes = _match_zoom_prefixes(segments)
    return [
        segment._replace(speaker=prefix["speaker"].strip(), text=prefix["text"])
        if prefix
        else segment
        for segment, prefix in zip(segments, prefixes, strict=True)
    ]


def _match_zoom_prefixes(segments: list[Segment]) -> list[re.Match[str] | None]:
    """Match `Name:` prefixes if most cues have one. Otherwise a colon is only punctuation."""
    prefixes = [_ZOOM_PREFIX.fullmatch(segment.text or "") for segment in segments]
    cue_counts = Counter(prefix["speaker"] for prefix in prefixes if prefix)
    names = {name for name, count in cue_counts.items() if count > 1 or _is_name_like(name)}
    named_cue_count = sum(cue_counts[name] for name in names)
    if 2 * named_cue_count <= sum(1 for segment in segments if segment.text):
        names = set()
    return [prefix if prefix and prefix["speaker"] in names else None for prefix in prefixes]


def _is_name_like(prefix: str) -> bool:
    """Tell "Ann van Dijk (she/her)" from "He said"."""
    words = prefix.partition("(")[0].split()
    return len(words) <= 1 or not (words[0].islower() or words[-1].islower())


def _read_whisper_json(path: Path) -> dict[str | None, Annotation] | None:
    """Read `{"segments": [...]}` or that list alone. Return None for another structure."""
    try:
        document = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError):
        return None
    records = document.get("segments") if isinstance(document, dict) else document
    if not isinstance(records, list):
        return None

    parsed = [_parse_whisper_segment(record) for record in records]
    segments = [segment for segment in parsed if segment]
    if records and not segments:
        raise InputError(
            f'{path} has no segment with a "start" and an "end" in seconds. '
            "Use the JSON output of Whisper or WhisperX."
        )
    notice = None
    if skipped_count := len(records) - len(segments):
        notice = (
            f"Segments without a valid start and end are skipped: {skipped_count}, "
            f"first at index {parsed.index(None)}."
        )
    return {None: Annotation(segments, path, notice=notice)}


def _parse_whisper_segment(record: Any) -> Segment | None:
    try:
        segment = Segment(
            float(record["start"]),
            float(record["end"]),
            _format_value(record.get("speaker")),
            _format_value(record.get("text")),
        )
    except (TypeError, ValueError, LookupError, OverflowError):
        return None
    return segment if segment.is_valid else None


def _format_value(value: object) -> str | None:
    return None if value is None else " ".join(str(value).split()) or None


def _read_segment_table(path: Path, *, check_filesystem: bool) -> dict[str | None, Annotation]:
    """Read a segment for each row. With `check_filesystem`, a file that exists is keyed by path."""
    manifest = read_manifest(path)
    manifest.require("start")
    if "duration" not in manifest:
        manifest.require("end")
    texts = manifest.get_text("text")
    if "text" not in manifest and "label" in manifest.table:
        texts = manifest.table.get_text("label")

    segments: dict[str | None, list[Segment]] = {}
    for recording, (start, end), speaker, text, channel in zip(
        _read_recording_names(manifest, check_filesystem),
        manifest.read_spans(),
        manifest.get_names("speaker"),
        texts,
        manifest.read_channels(),
        strict=True,
    ):
        span = (start or 0.0, math.inf if end is None else end)
        segment = Segment(*span, speaker, text or None, channel)
        segments.setdefault(recording, []).append(segment)
    may_be_milliseconds = _has_whisper_layout(manifest)
    return {
        recording: Annotation(rows, path, may_be_milliseconds=may_be_milliseconds)
        for recording, rows in (segments or {None: []}).items()
    }


def _read_recording_names(manifest: Manifest, check_filesystem: bool) -> list[str | None]:
    if "file" not in manifest:
        return [None] * len(manifest)
    listed_names = manifest.read_files()
    if not check_filesystem:
        return list(listed_names)
    paths = manifest.resolve_paths()
    existing_paths = {path for path in set(paths) if path and os.path.isfile(path)}
    return [
        path if path in existing_paths else name
        for name, path in zip(listed_names, paths, strict=True)
    ]


def _has_whisper_layout(manifest: Manifest) -> bool:
    """Whether it is a TSV with exactly `start`, `end` and `text`, and times are whole numbers."""
    table = manifest.table
    return (
        table.path.suffix.lower() == ".tsv"
        and set(table.names) == _WHISPER_COLUMNS
        and all(map(_is_whole_number, table.get_text("start") + table.get_text("end")))
    )


def _is_whole_number(cell: str) -> bool:
    try:
        return float(cell).is_integer()
    except ValueError:  # A clock time, or a number with a unit.
        return False
