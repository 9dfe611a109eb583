"""Result rows as validated Arrow tables, the common form of every input."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from affectmap.avd.results import Status, get_column_types
from affectmap.avd.scale import DIMENSIONS
from affectmap.errors import InputError
from affectmap.inputs.spreadsheets import normalize_column_name
from affectmap.inputs.tables import TextTable

ColumnFilter = Callable[[str], bool]
"""Tells whether to read a column, given its canonical name."""

STATUSES = [status.value for status in Status]
SCORED_STATUSES = [Status.OK.value, Status.UNSURE.value]
PROBABILITY_PREFIX = "p_"
SHARD_PATTERN = r"(?i)\.(tar|tgz|tar\.[a-z0-9]+|parquet|pq)$"

_COLUMN_TYPES = get_column_types([])
_VECTOR_COLUMNS = {"distribution", "embedding"}
_CORE_COLUMNS = ("file", "start", "end", "speaker", *DIMENSIONS, "word", "confidence", "status")
_ALWAYS_READ = {*_CORE_COLUMNS, "id", "speech_seconds", "model_id"}
_ALIASES = {"audio_filepath": "file"}  # The JSON Lines manifest of `select` has NeMo's name.


def _get_canonical_name(name: str) -> str:
    """Return a result column's name in lower case. Any other column keeps its spelling."""
    name, normalized = name.strip(), normalize_column_name(name)
    if name.lower().startswith(PROBABILITY_PREFIX):
        return name.lower()
    is_result_column = normalized in _ALWAYS_READ or normalized in _COLUMN_TYPES
    return normalized if is_result_column else _ALIASES.get(normalized, name)


def is_numeric_column(name: str) -> bool:
    return name.startswith(PROBABILITY_PREFIX) or _COLUMN_TYPES.get(name) is float


def has_result_columns(names: Iterable[str]) -> bool:
    """Return whether a table with these columns is an output of `analyze` or `timeline`."""
    canonical = set(map(_get_canonical_name, names))
    return {"status", "word"} <= canonical and not canonical.isdisjoint(DIMENSIONS)


def filter_columns(names: Iterable[str], is_needed: ColumnFilter) -> list[str]:
    """Return the names to read: the core columns and the needed ones, but no vectors."""
    return [
        name
        for name in names
        if (canonical := _get_canonical_name(name)) not in _VECTOR_COLUMNS
        and (canonical in _ALWAYS_READ or is_needed(canonical))
    ]


def get_words(names: Iterable[str]) -> list[str]:
    """Return the words that have a probability column."""
    prefix = PROBABILITY_PREFIX
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def batch_records(
    records: Iterator[tuple[int, Mapping[str, Any]]],
    is_needed: ColumnFilter,
    origin: str,
    row_count: int,
) -> Iterator[pa.Table]:
    """Convert numbered records to validated tables of at most `row_count` rows."""
    while chunk := list(islice(records, row_count)):
        row_numbers, rows = zip(*chunk, strict=True)
        names = filter_columns(dict.fromkeys(chain.from_iterable(rows)), is_needed)
        table = pa.table({name: to_array([row.get(name) for row in rows]) for name in names})
        yield normalize_table(table, origin, row_numbers)


def to_array(values: "list[Any] | pd.Series[Any]") -> pa.Array:
    """Convert cells to an array. Mixed types become text, and lists and objects JSON text."""
    try:
        array = pa.array(values, from_pandas=True)
        if not pa.types.is_nested(array.type):
            return array
    except (pa.ArrowException, OverflowError, UnicodeEncodeError):
        pass
    return pa.array(map(_to_text, values), pa.string())


def _to_text(cell: Any) -> str | None:
    if isinstance(cell, list | dict):
        return json.dumps(cell, default=str)
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return None
    return str(cell).encode(errors="backslashreplace").decode()


def normalize_table(table: pa.Table, origin: str, row_numbers: Sequence[int]) -> pa.Table:
    """Give a table canonical names and types and every core column, and validate its rows.

    Args:
        table: Result rows.
        origin: The file or parameter that errors name.
        row_numbers: The number that errors give for each row.

    Raises:
        InputError: A row has an unknown status, or a missing or impossible value.
    """
    arrays = {}
    for given_name, array in zip(table.column_names, table.columns, strict=True):
        name = _get_canonical_name(given_name)
        if name in arrays or (name != given_name and name in table.column_names):
            name = given_name  # A carried column, such as `Text` beside `text`.
        if is_numeric_column(name):
            arrays[name] = _parse_numbers(array, name, origin, row_numbers)
        elif name in _COLUMN_TYPES or not _is_plain_scalar(array.type):
            arrays[name] = _cast_to_text(array)
        else:
            arrays[name] = array
    for name in _CORE_COLUMNS:
        arrays.setdefault(
            name, pa.nulls(len(table), "float64" if is_numeric_column(name) else "str")
        )
    for name in ("status", "word", "speaker"):
        trimmed = pc.utf8_trim_whitespace(_normalize_unicode(arrays[name]))
        arrays[name] = pc.if_else(pc.equal(trimmed, ""), None, trimmed)
    for name in ("status", "word"):
        arrays[name] = pc.utf8_lower(arrays[name])
    normalized = pa.table(arrays)
    _validate_rows(normalized, origin, row_numbers)
    return normalized


def _normalize_unicode(text: Any) -> Any:
    """Compose accents, which file names from macOS hold as separate characters."""
    return text if pc.all(pc.string_is_ascii(text)).as_py() else pc.utf8_normalize(text, "NFC")


def _is_plain_scalar(data_type: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return any(check(data_type) for check in checks)


def _cast_to_text(array: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return array.cast(pa.string())
    except pa.ArrowException:
        return pa.array(map(_to_text, array.to_pylist()), pa.string())


def _parse_numbers(
    array: pa.ChunkedArray, name: str, origin: str, row_numbers: Sequence[int]
) -> pa.Array:
    try:
        values = array.cast(pa.float64()).to_numpy()
    except pa.ArrowException:  # Decimal commas, NA, or text that is not a number.
        cells = [cell or "" for cell in _cast_to_text(array).to_pylist()]
        values = TextTable(Path(origin), {name: cells}, row_numbers).parse_numbers(name)
    return pa.array(values, from_pandas=True)


def _validate_rows(table: pa.Table, origin: str, row_numbers: Sequence[int]) -> None:
    def reject(is_invalid: Any, name: str, expected: str) -> None:
        if len(indices := np.flatnonzero(is_invalid)):
            value = table[name][indices[0]].as_py()
            raise InputError(
                f"{origin}, row {row_numbers[indices[0]]}: {name} is "
                f"{'empty' if value is None else repr(value)}, but must be {expected}. "
                "Correct or remove the row."
            )

    is_known = pc.is_in(table["status"], pa.array(STATUSES)).to_numpy()
    reject(~is_known, "status", f"one of {', '.join(STATUSES)}")
    is_scored = find_scored_rows(table)
    reject(is_scored & table["word"].is_null().to_numpy(), "word", "given in a scored row")
    for name in table.column_names:
        if name in (*DIMENSIONS, "confidence") or name.startswith(PROBABILITY_PREFIX):
            values = table[name].to_numpy()
            reject(np.abs(values - 0.5) > 0.5 + 1e-6, name, "from 0 to 1")
    for name in ("start", "end"):
        values = table[name].to_numpy()
        reject((values < 0) | np.isinf(values), name, "a time in seconds, 0 or more")
    seconds = get_speech_seconds(table)
    is_invalid = is_scored & ~((seconds >= 0) & np.isfinite(seconds))
    if "speech_seconds" in table.column_names:
        reject(is_invalid, "speech_seconds", "0 or more")
    reject(is_invalid, "end", "a time in seconds after start")


def find_scored_rows(table: pa.Table) -> Any:
    """Return a mask of the rows that have a word and values."""
    return pc.is_in(table["status"], pa.array(SCORED_STATUSES)).to_numpy()


def get_durations(table: pa.Table) -> Any:
    """Return each row's `end - start`, in seconds."""
    return table["end"].to_numpy() - table["start"].to_numpy()


def get_speech_seconds(table: pa.Table) -> Any:
    """Return each row's `speech_seconds`, or its duration where that is missing."""
    if "speech_seconds" not in table.column_names:
        return get_durations(table)
    seconds = table["speech_seconds"].to_numpy()
    return np.where(np.isnan(seconds), get_durations(table), seconds)


def get_key_column(table: pa.Table, name: str) -> pa.ChunkedArray | None:
    """Return a column as text, in any letter case, or None if the table lacks it.

    `directory` and `stem` are derived from `file` unless the table has such a column.
    """
    matches = [given for given in table.column_names if given.lower() == name.lower()]
    if matches:
        return table[name if name in matches else matches[0]].cast(pa.string())
    if name.lower() == "directory":
        directories = pc.replace_substring_regex(table["file"], r"[/\\]?[^/\\]*$", "")
        return pc.if_else(pc.equal(directories, ""), ".", directories)
    return get_path_tails(table["file"], 0) if name.lower() == "stem" else None


def get_path_tails(paths: Any, directory_count: int) -> Any:
    """Return each path's stem, after at most `directory_count` of its directories."""
    paths = pc.replace_substring(_normalize_unicode(paths), "\\", "/")
    paths = pc.replace_substring_regex(paths, r"\.\d?[A-Za-z][A-Za-z0-9]{0,3}$", "")
    if directory_count == 0:  # A pattern without a capture group is several times faster.
        return pc.replace_substring_regex(paths, "^.*/", "")
    return pc.replace_substring_regex(paths, rf"^.*/((?:[^/]*/){{{directory_count}}}[^/]*)$", r"\1")


def split_names(names: str | Iterable[str] | None) -> list[str]:
    """Return distinct names, given as an iterable or as `a,b,c`."""
    items = [names] if isinstance(names, str) else names or []
    parts = (part.strip() for item in items for part in item.split(","))
    return list(dict.fromkeys(filter(None, parts)))
