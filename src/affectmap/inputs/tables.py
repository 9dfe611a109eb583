"""Reads a whole table in any supported format into columns of text.

`analyze` reads its lexicon through this module, so it does not import pandas.
"""

import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from affectmap.avd.scale import Floats
from affectmap.errors import InputError
from affectmap.inputs.records import (
    DELIMITED_SUFFIXES,
    JSON_SUFFIXES,
    PARQUET_SUFFIXES,
    Record,
    format_cell,
    iter_records,
    make_encoding_error,
)
from affectmap.inputs.spreadsheets import (
    WORKBOOK_SUFFIXES,
    HeaderSpec,
    RowError,
    count_named_columns,
    make_width_error,
    read_rows,
)

TABLE_SUFFIXES = (*DELIMITED_SUFFIXES, *WORKBOOK_SUFFIXES, *JSON_SUFFIXES, *PARQUET_SUFFIXES)

MISSING_MARKERS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null"})
"""What spreadsheets, R and pandas write for a missing value, in lower case."""

NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE](?:-\d+|\+?\d\d?))?")
"""A finite number with a decimal point or comma."""

_MAYBE_THOUSANDS = re.compile(r"[+−-]?[1-9]\d{0,2}[.,]\d{3}")

_Cell = TypeVar("_Cell")
_Value = TypeVar("_Value")


@dataclass(frozen=True, eq=False, repr=False)
class TextTable:
    """Named columns of text, with the row number of each value for error messages."""

    path: Path
    _columns: Mapping[str, list[str]]
    _row_numbers: Sequence[int]

    def __len__(self) -> int:
        return len(self._row_numbers)

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    @property
    def names(self) -> tuple[str, ...]:
        """The normalized column names, from left to right."""
        return tuple(self._columns)

    def require(self, *names: str) -> None:
        """Raise `InputError` unless the table has all of these columns."""
        if missing := [name for name in names if name not in self]:
            raise InputError(
                f"{self.path} has no column named {' or '.join(missing)}. Its columns are "
                f"{', '.join(self.names)}. Add or rename what is missing."
            )

    def get_text(self, name: str) -> list[str]:
        """Return a column's cells, trimmed. An empty cell is ""."""
        self.require(name)
        return list(map(str.strip, self._columns[name]))

    def parse_numbers(self, name: str) -> Floats:
        """Return a column as numbers, NaN where missing. A comma is a decimal mark."""
        numbers = self.parse_distinct(self.get_text(name), partial(_parse_number, name))
        self.check_decimal_marks(name)
        return np.array(numbers, np.float64)

    def parse_distinct(self, cells: list[_Cell], parse: Callable[[_Cell], _Value]) -> list[_Value]:
        """Parse each distinct one of `cells` once. A `ValueError` becomes the error of its row."""
        parsed = {}
        for cell in dict.fromkeys(cells):
            try:
                parsed[cell] = parse(cell)
            except ValueError as error:
                raise self.make_error(cells.index(cell), str(error)) from None
        return [parsed[cell] for cell in cells]

    def check_decimal_marks(self, name: str) -> None:
        """Raise `InputError` for a value such as 1,234 in a column with points and commas."""
        cells = self.get_text(name)
        if not has_mixed_decimal_marks(cells):
            return
        for index, cell in enumerate(cells):
            if may_be_thousands(cell):
                raise self.make_error(index, describe_mixed_decimal_marks(name, cell))

    def get_row_number(self, index: int) -> int:
        """Return the number that the user's editor shows for the data row `index`."""
        return self._row_numbers[index]

    def make_error(self, index: int, message: str) -> InputError:
        """Make an error about the data row `index`, for the caller to raise."""
        return RowError(self.path, self.get_row_number(index), message)


def _parse_number(name: str, cell: str) -> float:
    text = cell.replace("−", "-")
    if text.lower() in MISSING_MARKERS:
        return math.nan
    if not NUMBER.fullmatch(text):
        raise ValueError(
            f"{name} is {cell!r}, which is not a number. Write one such as 3.5, with no "
            "unit or thousands separator, or leave the cell empty."
        )
    return float(text.replace(",", "."))


def may_be_thousands(cell: str) -> bool:
    """Whether the mark in a cell such as 1,234 or 1.234 could be a thousands separator."""
    return bool(_MAYBE_THOUSANDS.fullmatch(cell))


def has_mixed_decimal_marks(cells: Iterable[str]) -> bool:
    """Whether a column has both points and commas."""
    has_point = has_comma = False
    for cell in cells:
        has_point, has_comma = has_point or "." in cell, has_comma or "," in cell
        if has_point and has_comma:
            return True
    return False


def describe_mixed_decimal_marks(name: str, cell: str) -> str:
    """Return the error message for a cell of the column `name` that may be thousands."""
    return (
        f"{name} is {cell!r}, which could be decimals or thousands, because the column "
        "has both points and commas. Use one decimal mark and no thousands separator."
    )


def read_table(path: Path, spec: HeaderSpec) -> TextTable:
    """Read delimited UTF-8 text, a workbook, JSON Lines or Parquet.

    Column names are trimmed and lower-cased, with `_` for spaces and hyphens, and `activation`
    becomes `arousal`. Blank rows, unnamed columns and anything above the header are skipped.

    Args:
        path: The file. Its suffix selects the format; the default is delimited text.
        spec: Identifies the header. Call `TextTable.require` for the columns that must be there.

    Raises:
        InputError: The file is unreadable, or has no header, a repeated column name or a row
            whose cells do not line up with the header.
    """
    try:
        if path.suffix.lower() in (*JSON_SUFFIXES, *PARQUET_SUFFIXES):
            return build_table(path, iter_records(path, spec), spec)
        return _read_spreadsheet(path, spec)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise make_encoding_error(path) from None


def build_table(
    path: Path, records: Iterable[tuple[int, Record | RowError]], spec: HeaderSpec
) -> TextTable:
    """Build a table from numbered records. A key that a record lacks is an empty cell."""
    cells_by_key: dict[str, list[str]] = {}
    row_numbers: list[int] = []
    for row_number, record in records:
        if isinstance(record, RowError):
            raise record
        for key in record:
            if key not in cells_by_key:
                cells_by_key[key] = [""] * len(row_numbers)
        for key, cells in cells_by_key.items():
            cells.append(format_cell(record.get(key)))
        row_numbers.append(row_number)
    columns: dict[str, list[str]] = {}
    for name, cells in zip(spec.normalize_names(cells_by_key), cells_by_key.values(), strict=True):
        if columns.setdefault(name, cells) is not cells:
            raise InputError(f"{path} has two columns that mean {name}. Rename or remove one.")
    return TextTable(path, columns, row_numbers)


def _read_spreadsheet(path: Path, spec: HeaderSpec) -> TextTable:
    titles, rows = read_rows(path, spec)
    # One flat list of interned strings takes a fraction of the time and memory of a list per row.
    flat_cells: list[str] = []
    row_numbers: list[int] = []
    width = 0
    for row_number, cells in rows:
        # Rows may all end in spare delimiters. When only some do, their cells may have shifted.
        if not width and len(cells) >= count_named_columns(titles):
            width = len(cells)
        if len(cells) != width or (width > len(titles) and "".join(cells[len(titles) :]).strip()):
            if len(cells) == len(titles):
                row_number, cells = row_numbers[0], flat_cells[:width]
            raise make_width_error(path, (row_number, cells), titles)
        flat_cells += map(sys.intern, cells)
        row_numbers.append(row_number)

    names = spec.normalize_names(titles)
    columns = {name: flat_cells[index :: width or 1] for index, name in enumerate(names) if name}
    return TextTable(path, columns, row_numbers)
