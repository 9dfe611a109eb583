"""Rows written as they come: CSV, JSON Lines, Parquet, or a terminal table."""

import csv
import io
import json
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

import numpy as np

from affectmap import __version__
from affectmap.output.terminal_table import DEFAULT_WIDTH, TableLayout, format_table
from affectmap.utils.files import StrPath, atomic_write
from affectmap.utils.text import escape_control_characters, escape_formula

if TYPE_CHECKING:
    import pandas as pd

Columns = Mapping[str, type]
"""Each column's type. NumPy's float32 or float64 means that each cell is an array of them."""

_Row = Mapping[str, Any]

_DECIMALS = 4
_FRAME_BATCH_ROWS = 2_000
_ROW_GROUP_SIZE = 10_000
_ROW_GROUP_SIZE_WITH_ARRAYS = 500
_NEGATIVE_NUMBER = re.compile(r"-\d*\.?\d+([eE][-+]?\d+)?", re.ASCII)
_ACCEPTED_TYPES: dict[type, set[type]] = {str: set(), bool: {bool}, int: {int}, float: {int, float}}


def write_rows(
    rows: Iterable[Mapping[str, Any]],
    columns: Columns,
    format_name: str,
    path: StrPath | None,
    exact: Collection[str] = (),
    metadata: Mapping[str, str] | None = None,
    layout: TableLayout | None = None,
    extra_cells: bool = False,
) -> None:
    """Write rows as they arrive.

    Args:
        rows: Cells by column name. A missing cell is written as empty.
        columns: The columns to write, in order.
        format_name: `csv`, `jsonl`, `parquet` or `table`.
        path: The file to replace atomically, or None for standard output.
        exact: The columns whose floats are not rounded.
        metadata: For `parquet`, the file's key-value metadata.
        layout: For `table`, which columns are shown and where. The default is all.
        extra_cells: For `jsonl` and `table`, whether a row keeps the cells that `columns` lacks.
    """

    def normalize_row(row: _Row) -> _Row:
        names = {**columns, **row} if extra_cells else columns
        return {
            name: _normalize_cell(row.get(name), name in exact or name not in columns)
            for name in names
        }

    rows = map(normalize_row, rows)
    if format_name == "table":
        _write_table(rows, columns, path, layout)
    elif format_name == "parquet":
        _write_parquet(rows, columns, path, metadata)
    elif format_name == "jsonl":
        _write_jsonl(rows, path)
    elif format_name == "csv":
        _write_csv(rows, columns, path)
    else:
        raise ValueError(f"format_name is {format_name!r}, not csv, jsonl, parquet or table.")


def make_metadata(model_name: str | None, model_id: str | None) -> dict[str, str]:
    """Return the Parquet metadata that says which model and version gave a table's rows."""
    values = {"model": model_name, "model_id": model_id, "version": __version__}
    return {
        f"affectmap.{key}": escape_control_characters(value)
        for key, value in values.items()
        if value
    }


def infer_column_types(rows: Iterable[Mapping[str, Any]]) -> dict[str, type]:
    """Infer each column's type: the first that holds all its values, or else `str`."""
    cell_types: dict[str, set[type]] = {}
    for row in rows:
        for name, cell in row.items():
            exceeds_int64 = isinstance(cell, int) and cell.bit_length() > 63
            cell_types.setdefault(name, set()).add(str if exceeds_int64 else type(cell))
    return {name: _find_column_type(kinds) for name, kinds in cell_types.items()}


def _find_column_type(cell_types: set[type]) -> type:
    for column_type, accepted_types in _ACCEPTED_TYPES.items():
        if cell_types <= {*accepted_types, type(None)}:
            return column_type
    return str


def write_frame(
    frame: "pd.DataFrame",
    format_name: str,
    path: StrPath | None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a DataFrame's columns with `write_rows`, converting a batch of rows at a time."""
    kinds = {"f": float, "b": bool, "i": int}
    columns = {str(name): kinds.get(dtype.kind, str) for name, dtype in frame.dtypes.items()}

    def iter_rows() -> Iterator[_Row]:
        for start in range(0, len(frame), _FRAME_BATCH_ROWS):
            batch = frame.iloc[start : start + _FRAME_BATCH_ROWS]
            cells = batch.astype(object).where(batch.notna(), None)
            for row in cells.itertuples(index=False, name=None):
                yield dict(zip(columns, row, strict=True))

    write_rows(iter_rows(), columns, format_name, path, metadata=metadata)


@contextmanager
def open_binary_output(path: StrPath | None) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` atomically, or standard output for None."""
    if path is None:
        yield sys.stdout.buffer
        return
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        yield file


@contextmanager
def _open_text(path: StrPath | None) -> Iterator[TextIO]:
    with open_binary_output(path) as file:
        text = io.TextIOWrapper(
            file, "utf-8", "backslashreplace", newline="", line_buffering=path is None
        )
        try:
            yield text
        finally:
            text.detach()


def _normalize_cell(cell: Any, is_exact: bool) -> Any:
    if isinstance(cell, str):  # A Linux file name can hold bytes that are not UTF-8.
        return cell.encode(errors="backslashreplace").decode()
    return round(cell, _DECIMALS) if isinstance(cell, float) and not is_exact else cell


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=np.ndarray.tolist)


def _write_csv(rows: Iterable[_Row], columns: Columns, path: StrPath | None) -> None:
    with _open_text(path) as text:
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(escape_formula, columns))
        # With "./" in front, a file named like a formula is still the same path.
        prefixes = ["./" if name == "file" else "'" for name in columns]
        writer.writerows(map(_format_csv_cell, row.values(), prefixes) for row in rows)


def _format_csv_cell(cell: Any, prefix: str) -> Any:
    if isinstance(cell, str):  # A number carried over from another CSV is text, but no formula.
        return cell if _NEGATIVE_NUMBER.fullmatch(cell) else escape_formula(cell, prefix)
    return _to_json(cell) if isinstance(cell, list | dict | np.ndarray) else cell


def _write_jsonl(rows: Iterable[_Row], path: StrPath | None) -> None:
    with _open_text(path) as text:
        for row in rows:
            text.write(_to_json(row) + "\n")


def _write_parquet(
    rows: Iterable[_Row], columns: Columns, path: StrPath | None, metadata: Mapping[str, str] | None
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrays: dict[type, Any] = {
        np.float32: pa.list_(pa.float32()),
        np.float64: pa.list_(pa.float64()),
    }
    types = {str: pa.string(), float: pa.float64(), bool: pa.bool_(), int: pa.int64(), **arrays}
    schema = pa.schema([(name, types[kind]) for name, kind in columns.items()], metadata)
    size = (
        _ROW_GROUP_SIZE
        if arrays.keys().isdisjoint(columns.values())
        else _ROW_GROUP_SIZE_WITH_ARRAYS
    )
    typed_rows = (
        {name: _cast_cell(row[name], kind) for name, kind in columns.items()} for row in rows
    )
    with open_binary_output(path) as file, pq.ParquetWriter(file, schema) as writer:
        while group := list(islice(typed_rows, size)):
            writer.write_table(pa.Table.from_pylist(group, schema))


def _cast_cell(cell: Any, kind: type) -> Any:
    if cell is None or isinstance(cell, kind):
        return cell
    if kind is str:
        return _normalize_cell(_to_json(cell), is_exact=True)
    return float(cell) if kind is float else cell


def _write_table(
    rows: Iterable[_Row], columns: Columns, path: StrPath | None, layout: TableLayout | None
) -> None:
    if path is None and sys.stdout.isatty():
        line_width = max(shutil.get_terminal_size().columns, DEFAULT_WIDTH)
        for line in format_table(rows, columns, layout, line_width):
            print(line, flush=True)  # A progress bar redirects `sys.stdout`, but not its buffer.
        return
    with _open_text(path) as file:
        for line in format_table(rows, columns, layout):
            file.write(line + "\n")
