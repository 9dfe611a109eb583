"""Streams the rows of a table in any supported format, in constant memory.

pyarrow is imported only for Parquet, whose rows may embed audio.
"""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from affectmap.errors import InputError
from affectmap.inputs.spreadsheets import (
    HeaderSpec,
    RowError,
    count_named_columns,
    make_width_error,
    read_rows,
)
from affectmap.utils.files import StrPath

if TYPE_CHECKING:
    import pyarrow as pa

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
DELIMITED_SUFFIXES = (".csv", ".tsv")

Record = Mapping[str, Any]
Records = Iterator[tuple[int, Record | RowError]]
"""Each row's number, with its cells. An error is yielded, so that later rows are still read."""

PARQUET_SUFFIXES = (".parquet", ".pq")

_BATCH_ROWS = 16
_AUDIO_NAME = re.compile("audio|speech|sound|wav|flac|mp3|ogg|opus|^(bytes|content|data)$", re.I)
_IMAGE_NAME = re.compile("image|img|picture|jpg|png", re.I)


def iter_records(path: Path, spec: HeaderSpec) -> Records:
    """Return the rows of a table, keyed by column titles as they are spelled in the file.

    Raises:
        InputError: During iteration, if the file as a whole is not a table.
        OSError: During iteration, if the file cannot be read.
    """
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return _iter_parquet_records(path)
    if path.suffix.lower() in JSON_SUFFIXES:
        return _iter_json_records(path)
    return _iter_spreadsheet_records(path, spec)


def format_cell(value: object) -> str:
    """Return a record's value as the text that a CSV cell would hold."""
    if isinstance(value, Mapping) and "path" in value:  # A Hugging Face audio value.
        value = value["path"]
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return "" if value is None or isinstance(value, bytes) else str(value)


def make_encoding_error(path: Path) -> InputError:
    return InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8 or as .xlsx.")


def parse_json_object(text: bytes) -> dict[str, Any] | None:
    """Parse a JSON object. Return None for invalid JSON or any other value."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _iter_spreadsheet_records(path: Path, spec: HeaderSpec) -> Records:
    try:
        titles, rows = read_rows(path, spec)
    except UnicodeDecodeError:
        raise make_encoding_error(path) from None
    min_width, row_number = count_named_columns(titles), 1
    try:
        for row_number, cells in rows:
            if len(cells) < min_width or "".join(cells[len(titles) :]).strip():
                yield row_number, make_width_error(path, (row_number, cells), titles)
            else:
                pairs = zip(titles, cells, strict=False)
                yield row_number, {title: cell or None for title, cell in pairs if title}
    except RowError as error:
        reason = f"{error.reason} The rest of the file was not read."
        yield error.row_number, RowError(path, error.row_number, reason)
    except UnicodeDecodeError:
        reason = "the rest of the file is not UTF-8 text. Save it as CSV UTF-8."
        yield row_number + 1, RowError(path, row_number + 1, reason)


def _iter_json_records(path: Path) -> Records:
    with path.open("rb") as file:
        for row_number, line in enumerate(file, 1):
            if row_number == 1 and line.strip().removeprefix(b"\xef\xbb\xbf")[:1] == b"[":
                raise InputError(f"{path} is a JSON array. Write one object on each line.")
            if not line.strip():
                continue
            if (record := parse_json_object(line)) is None:
                yield row_number, RowError(path, row_number, "it is not a complete JSON object.")
            else:
                yield row_number, record


class ParquetSummary(NamedTuple):
    row_count: int
    has_audio: bool


def _iter_parquet_records(path: Path) -> Iterator[tuple[int, dict[str, Any] | RowError]]:
    """Yield each row with its number, and an error for each corrupt row group.

    Binary columns other than the audio, such as images, are not read.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    # An open file, so that no name is interpreted as a URL.
    with path.open("rb") as file:
        try:
            table = pq.ParquetFile(
                file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
        except (pa.ArrowException, OSError, ValueError):
            reason = "the file is truncated or not Parquet. Copy or download it again."
            yield 1, RowError(path, 1, reason)
            return
        audio_column = _find_audio_column(table.schema_arrow)
        names = [
            field.name
            for field in table.schema_arrow
            if field.name == audio_column or not _is_media_type(field.type)
        ]
        last_number = 0
        for group in range(table.num_row_groups):
            row_number = last_number
            last_number += table.metadata.row_group(group).num_rows
            try:
                for batch in table.iter_batches(_BATCH_ROWS, [group], names, use_threads=False):
                    for record in _to_records(batch):
                        row_number += 1
                        yield row_number, record
            except (pa.ArrowException, OSError, ValueError):
                pass  # Reported below, like corruption that only drops rows.
            if row_number < last_number:
                reason = f"the file is corrupt up to row {last_number}. Copy or download it again."
                yield row_number + 1, RowError(path, row_number + 1, reason)


def _to_records(batch: "pa.RecordBatch") -> list[dict[str, Any]]:
    """Convert the rows. A stored distribution becomes an array, which is far faster than a list."""
    import pyarrow as pa

    names = batch.schema.names
    columns = [
        column.to_numpy(zero_copy_only=False)
        if name == "distribution" and column.type == pa.list_(pa.float64())
        else column.to_pylist()
        for name, column in zip(names, batch.columns, strict=True)
    ]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def read_parquet_summary(path: StrPath) -> ParquetSummary | None:
    """Return what the file's metadata says, or None if it cannot be read."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with open(path, "rb") as file:
            table = pq.ParquetFile(file)
            has_audio = _find_audio_column(table.schema_arrow) is not None
            return ParquetSummary(table.metadata.num_rows, has_audio)
    except (pa.ArrowException, OSError, ValueError):
        return None


def _find_audio_column(schema: "pa.Schema") -> str | None:
    """Choose by name, because a binary column can also hold an image or a hash."""
    import pyarrow as pa

    fields = [field for field in schema if _is_media_type(field.type)]
    named = (field for field in fields if _AUDIO_NAME.search(field.name))
    structs = (f for f in fields if pa.types.is_struct(f.type) and not _IMAGE_NAME.search(f.name))
    return next((field.name for field in chain(named, structs)), None)


def _is_media_type(data_type: "pa.DataType") -> bool:
    """Whether it is binary, or Hugging Face's `{bytes, path}` or `{array, sampling_rate}`."""
    import pyarrow as pa

    if pa.types.is_struct(data_type):
        names = {field.name for field in data_type}
        return "bytes" in names or {"array", "sampling_rate"} <= names
    return bool(pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type))
