"""The clips of a batch, read one at a time from shards, manifests and stored outputs."""

import json
import logging
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from affectmap.audio.signal import Span
from affectmap.audio.source import Recording
from affectmap.avd.results import Status, extract_note, get_column_types
from affectmap.errors import InputError
from affectmap.inference.results import Prediction
from affectmap.inputs.paths import (
    TAR_SUFFIXES,
    PathResolver,
    get_archive_suffix,
    get_base_directory,
)
from affectmap.inputs.records import Record, format_cell, iter_records
from affectmap.inputs.schema import (
    MANIFEST_HEADER,
    Schema,
    TimeRange,
    get_schema,
    parse_channel,
    parse_name,
    require_duration,
)
from affectmap.inputs.spreadsheets import RowError, normalize_column_name
from affectmap.inputs.tables import (
    describe_mixed_decimal_marks,
    has_mixed_decimal_marks,
    may_be_thousands,
)
from affectmap.model.posterior import Posterior
from affectmap.utils.text import unescape_formula

CORRUPT_MESSAGE = "its stored distribution is damaged"

_INPUT_PREFIX = "input_"
# Full precision, so that new words give exactly what a fresh run would.
_STORED_COLUMNS: dict[str, type] = {
    "strangeness": float,
    "model_id": str,
    "distribution": np.float64,
}
_OUTPUT_COLUMNS = (*get_column_types([".*"]), *_STORED_COLUMNS, "embedding")
# An input's `text` fills the output column of that name.
_OUTPUT_COLUMN_PATTERN = re.compile(
    "|".join(name for name in _OUTPUT_COLUMNS if name != "text"), re.IGNORECASE
)

logger = logging.getLogger("affectmap")

# Outputs without an `adapted` column hold these names only as columns carried from their input.
_NEWER_OUTPUT_COLUMNS = ("channel", "base_directory", "speech_seconds")


@dataclass(frozen=True, eq=False)
class Clip:
    """A recording to score, or a row whose prediction is known.

    Attributes:
        file: The name to report, which may differ from the recording's path.
        columns: The columns to carry to the output.
        prediction: The stored prediction or the error, if no audio is to be scored.
        model_id: The model that made a stored `prediction`.
        base_directory: The absolute directory that a relative `file` is relative to.
    """

    file: str | None
    recording: Recording
    columns: Mapping[str, Any] = field(default_factory=dict)
    prediction: Prediction | None = None
    model_id: str | None = None
    base_directory: str | None = None

    @classmethod
    def from_error(cls, file: str, message: str, columns: Mapping[str, Any] | None = None) -> Self:
        """Make a placeholder for an unreadable part of an archive, which gets an `error` row."""
        return cls(file, Recording(None), columns or {}, Prediction().with_error(message))


@lru_cache(maxsize=1024)
def _is_output_column(name: str) -> bool:
    """Whether affectmap writes a column of this name, with any choice of words and options."""
    return bool(_OUTPUT_COLUMN_PATTERN.fullmatch(name))


def _make_carried_columns(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return a record's values as JSON types, under names that no output column has."""
    values = to_json_values(record)
    return dict(zip(_rename_reserved(tuple(values)), values.values(), strict=True))


def to_json_values(record: Mapping[str, Any]) -> dict[str, Any]:
    """Convert values to JSON types: dates and other objects to text, and NaN to None."""
    text = json.dumps(record, default=_to_json_value)
    return dict(json.loads(text, parse_constant=lambda _: None))


def _to_json_value(value: object) -> object:
    return value.tolist() if isinstance(value, np.number | np.ndarray) else str(value)


@lru_cache(maxsize=256)
def _rename_reserved(names: tuple[str, ...]) -> list[str]:
    """Prefix the names that affectmap writes itself. The cache limits the warning to once."""
    # `input_word` gets a prefix too, or it could clash with a renamed `word`.
    reserved = [
        name for name in names if _is_output_column(re.sub(f"^({_INPUT_PREFIX})*", "", name))
    ]
    if reserved:
        logger.warning(
            "These input columns are carried with %r in front: %s.",
            _INPUT_PREFIX,
            ", ".join(reserved),
        )
    return [_INPUT_PREFIX + name if name in reserved else name for name in names]


def read_clips(inputs: Iterable[str]) -> Iterator[Clip]:
    """Yield a clip for each audio file, and the clips of each shard or manifest."""
    for path in inputs:
        base_directory = get_base_directory(path)
        if (suffix := get_archive_suffix(path)) and os.path.isfile(path):
            for clip in _iter_archive_clips(path, suffix):
                is_in_archive = clip.file == path and not clip.model_id
                yield replace(clip, base_directory=base_directory) if is_in_archive else clip
        else:
            yield Clip(path, Recording(path), base_directory=base_directory)


def iter_shard_clips(path: str) -> Iterator[Clip]:
    """Yield a clip for each sample. Its audio is scored whole: metadata times are only carried."""
    from affectmap.inputs.webdataset import iter_samples  # tarfile is slow to import.

    for sample in iter_samples(path):
        metadata = dict(sample.metadata)
        speaker = _parse_speaker(metadata.pop("speaker", metadata.get("speaker_id")))
        columns: dict[str, Any] = {}
        if sample.member_name is not None:
            columns = {"id": sample.key, "member": sample.member_name}
        columns |= {
            f"input_{name}" if name in columns else name: value
            for name, value in _make_carried_columns(metadata).items()
        }
        if sample.error_message:
            yield Clip.from_error(path, sample.error_message, columns)
        else:
            yield Clip(path, Recording(None, speaker=speaker, content=sample.audio), columns)


def _iter_archive_clips(path: str, suffix: str) -> Iterator[Clip]:
    is_empty = True
    try:
        clips = iter_shard_clips(path) if suffix in TAR_SUFFIXES else _iter_manifest_clips(path)
        for clip in clips:
            is_empty = False
            yield clip
    except OSError as error:
        yield Clip.from_error(path, f"it cannot be read: {error.strerror}")
        return
    if is_empty:
        yield Clip.from_error(path, "it holds no audio")


def _iter_manifest_clips(path: str) -> Iterator[Clip]:
    """Yield a clip for each row. An unusable row yields an error clip and affects no other.

    Raises:
        InputError: The file is not a table, or has no column that names audio.
        OSError: The file cannot be read.
    """
    resolver = PathResolver(path)
    is_mixed_column = cache(partial(_is_mixed_column, Path(path)))
    for index, (row_number, record) in enumerate(iter_records(Path(path), MANIFEST_HEADER)):
        if isinstance(record, RowError):
            yield Clip.from_error(path, _format_row_message(row_number, record.reason))
        elif has_distribution(record):
            yield _read_stored_clip(path, row_number, record)
        else:
            row = _ManifestRow(path, row_number, record, is_mixed_column)
            if index == 0 and not row.audio_title:
                raise InputError(
                    f"{path} names no audio. Its columns are {', '.join(record)}. "
                    "Add one named file or audio_filepath."
                )
            yield row.make_clip(resolver)


def _is_mixed_column(path: Path, title: str) -> bool:
    """Whether a column has both points and commas. This reads the file again, unless a pipe."""
    if not path.is_file():
        return False
    records = (record for _, record in iter_records(path, MANIFEST_HEADER))
    return has_mixed_decimal_marks(
        format_cell(record.get(title)) for record in records if not isinstance(record, RowError)
    )


def make_span(time_range: TimeRange, channel: int | None) -> Span:
    start, end = time_range
    return Span(start or 0.0, math.inf if end is None else end, channel)


def is_embedded(value: object) -> bool:
    """Whether a value is the bytes of an audio file, or a Hugging Face audio value."""
    if not isinstance(value, Mapping):
        return isinstance(value, bytes | bytearray)
    has_bytes = "bytes" in value and isinstance(value["bytes"], bytes | None)
    return has_bytes or {"array", "sampling_rate"} <= value.keys()


def make_embedded_recording(audio: Any) -> Recording:
    """Convert bytes or a Hugging Face audio value. With neither bytes nor samples, use its path."""
    if not isinstance(audio, Mapping):
        return Recording(None, content=bytes(audio))
    if audio.get("array") is not None and (rate := audio.get("sampling_rate")):
        return Recording(None, array=(audio["array"], rate))
    content = audio.get("bytes")
    return Recording(audio.get("path") if content is None else None, content=content)


def _parse_speaker(value: object) -> str | None:
    """Return the speaker that a record's value names."""
    return parse_name(unescape_formula(format_cell(value)))


class _ManifestRow:
    """One record. Columns that it does not consume are carried under their own titles."""

    def __init__(
        self, path: str, row_number: int, record: Record, is_mixed_column: Callable[[str], bool]
    ) -> None:
        self._path, self._row_number, self._record = path, row_number, record
        self._is_mixed_column = is_mixed_column
        self._schema: Schema = get_schema(tuple(record))
        embedded_titles = (title for title, value in record.items() if is_embedded(value))
        self.audio_title = next(embedded_titles, None) or self._schema.columns.get("file")

    def make_clip(self, resolver: PathResolver) -> Clip:
        audio = self._record.get(self.audio_title or "")
        speaker = _parse_speaker(self._get_text("speaker"))
        if is_embedded(audio):
            recording = make_embedded_recording(audio)
            if not recording.file:
                # The audio is already cut, so times and channel only describe its source.
                name = audio.get("path") if isinstance(audio, Mapping) else None
                columns = {"id": name or str(self._row_number - 1), **self._get_carried()}
                return Clip(self._path, replace(recording, speaker=speaker), columns)
            audio = recording.file

        try:
            file = _parse_file(audio)
            span = self._parse_span()
        except ValueError as error:
            message = _format_row_message(self._row_number, str(error))
            return Clip.from_error(
                self._path, message, self._get_carried("start", "end", "channel")
            )
        is_carried_channel = span.channel is None and self._get_text("channel")
        columns = self._get_carried("start", "end", *([] if is_carried_channel else ["channel"]))
        path, base_directory = resolver.resolve(file, self._get_text("base_directory"))
        return Clip(file, Recording(path, span, speaker), columns, base_directory=base_directory)

    def _get_text(self, field: str) -> str:
        title = self._schema.columns.get(field)
        return "" if title is None else format_cell(self._record[title]).strip()

    def _parse_span(self) -> Span:
        cells = {title: format_cell(self._record[title]) for title in self._schema.time_titles}
        for title, cell in cells.items():
            is_text = isinstance(self._record[title], str)
            if is_text and may_be_thousands(cell.strip()) and self._is_mixed_column(title):
                raise ValueError(describe_mixed_decimal_marks(title, cell.strip()))
        time_range = self._schema.parse_span(cells)
        require_duration(time_range)
        return make_span(time_range, parse_channel(self._get_text("channel")))

    def _get_carried(self, *consumed_names: str) -> dict[str, Any]:
        """Return the columns for the output, in which `text` fills the column of that name."""
        consumed = {"speaker", "text", "base_directory", *consumed_names}
        columns = {
            title: value
            for title, value in self._record.items()
            if title != self.audio_title and normalize_column_name(title) not in consumed
        }
        if text_title := self._schema.columns.get("text"):
            text = self._record[text_title]
            columns["text"] = unescape_formula(text) if isinstance(text, str) else text
        return _make_carried_columns(columns)


def _parse_file(value: object) -> str:
    file = value.strip() if isinstance(value, str) else ""
    if not file or "\0" in file:
        raise ValueError("it names no audio file")
    if get_archive_suffix(file):
        raise ValueError(
            f"{file} is a shard or a table, not a recording. Analyze it directly, with "
            "distributions kept if other words are to be applied later"
        )
    return file


def _format_row_message(row_number: int, reason: str) -> str:
    return f"row {row_number}: {reason.removesuffix('.')}"


def get_stored_columns(*, distribution: bool, embedding: bool) -> dict[str, type]:
    """Return the types of the extra columns, each of which is an attribute of `ClipResult`.

    An embedding is a mean over windows, so new words need the distribution beside it.
    """
    if embedding:
        return _STORED_COLUMNS | {"embedding": np.float32}
    return _STORED_COLUMNS if distribution else {}


def has_distribution(column_names: Iterable[str]) -> bool:
    """Return whether rows with these columns hold stored distributions."""
    return _STORED_COLUMNS.keys() <= set(column_names)


def _read_stored_clip(path: str, row_number: int, record: Record) -> Clip:
    """Convert a row with a distribution to a clip, or to an error clip if the row is invalid."""
    columns = to_json_values(
        {name: value for name, value in record.items() if not _is_output_column(name)}
    )
    if "adapted" not in record:
        carried = {name: record[name] for name in _NEWER_OUTPUT_COLUMNS if name in record}
        columns |= _make_carried_columns(carried)
        record = {name: value for name, value in record.items() if name not in carried}
    try:
        channel = parse_channel(format_cell(record.get("channel")))
    except ValueError as error:
        return Clip.from_error(path, _format_row_message(row_number, str(error)), columns)
    try:
        recording = Recording(None, speaker=record["speaker"])
        prediction = _parse_prediction(record, channel)
        return Clip(
            record["file"],
            recording,
            columns,
            prediction,
            record["model_id"],
            record.get("base_directory"),
        )
    except (KeyError, TypeError, ValueError):
        return Clip.from_error(path, _format_row_message(row_number, CORRUPT_MESSAGE), columns)


def _parse_prediction(record: Record, channel: int | None) -> Prediction:
    start, end = float(record["start"] or 0), _parse_number(record["end"])
    fields: dict[str, Any] = {
        "start": start if start or end is not None else None,
        "end": end,
        "channel": channel,
    }
    status = Status(record["status"])
    if status not in (Status.OK, Status.UNSURE):
        return Prediction(**fields, status=status, message=record["message"])
    probabilities = _parse_array(record["distribution"], np.float64)
    is_distribution = probabilities.min() >= 0 and abs(probabilities.sum() - 1) < 1e-6
    if probabilities.ndim != 1 or not is_distribution:
        raise ValueError("The cell is not a probability distribution.")
    embedding = record.get("embedding")
    return Prediction(
        **fields,
        posterior=Posterior(probabilities, float(record["strangeness"])),
        note=extract_note(status, record["message"]),
        embedding=_parse_array(embedding, np.float32) if embedding else None,
        speech_seconds=_parse_number(record.get("speech_seconds")),
        adapted=format_cell(record.get("adapted")).lower() == "true",
    )


def _parse_number(cell: Any) -> float | None:
    return None if cell is None else float(cell)


def _parse_array(cell: Any, dtype: type) -> Any:
    return np.array(json.loads(cell) if isinstance(cell, str) else cell, dtype)
