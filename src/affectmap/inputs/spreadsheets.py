"""Rows of cells from delimited text or a workbook, starting at the header."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from affectmap.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 100
_MAX_CELL_CHARACTERS = 1 << 24  # An embedding exceeds the csv module's default limit.
_UNMATCHED_QUOTE = 'a quotation mark is unmatched. Close it, or write a literal one as "".'

NumberedRow = tuple[int, list[str]]
"""A row's number in the user's editor, and its cells."""


class RowError(InputError):
    """An error in one row of a file, counted from 1."""

    def __init__(self, path: Path, row_number: int, reason: str) -> None:
        super().__init__(path, row_number, reason)
        self.path, self.row_number, self.reason = path, row_number, reason

    def __str__(self) -> str:
        return f"{self.path}, row {self.row_number}: {self.reason}"


def normalize_column_name(title: str) -> str:
    """Return a column title trimmed and in lower case, with `_` for spaces and hyphens."""
    name = re.sub(r"[\s-]+", "_", title.strip().lower())
    return "arousal" if name == "activation" else name


@dataclass(frozen=True)
class HeaderSpec:
    """How to recognize the header of a table.

    Attributes:
        expected: The header is the first row with the most of these names.
        aliases: Other names for columns. One applies only if the proper name is absent.
        get_field: Maps a normalized name to the item of `expected` that it counts as.
    """

    expected: tuple[str, ...]
    aliases: Mapping[str, str] = field(default_factory=dict)
    get_field: Callable[[str], str | None] = str

    def normalize_names(self, titles: Iterable[str]) -> list[str]:
        names = [normalize_column_name(title) for title in titles]
        usable = {alias: name for alias, name in self.aliases.items() if name not in names}
        return [usable.get(name, name) for name in names]

    def count_matches(self, titles: Iterable[str]) -> int:
        return len(set(map(self.get_field, self.normalize_names(titles))) & set(self.expected))

    def find_best_rows(self, path: Path, rows: Sequence[Iterable[str]]) -> list[int]:
        """Return the indices of the rows that have the most expected names."""
        match_counts = [self.count_matches(row) for row in rows]
        if not (max_count := max(match_counts, default=0)):
            raise InputError(
                f"{path} has no header row. Add a row of column names, such as "
                f"{','.join(self.expected[:4])}."
            )
        return [index for index, count in enumerate(match_counts) if count == max_count]


def read_rows(path: Path, spec: HeaderSpec) -> tuple[list[str], Iterator[NumberedRow]]:
    """Return the column titles, and an iterator over the data rows that are not blank.

    Raises:
        InputError: There is no header, or two columns have one name. The iterator raises
            `RowError` at an unmatched quote.
        OSError: The file cannot be read.
        UnicodeDecodeError: The file is not UTF-8. The iterator may raise it too.
    """
    iter_rows = _iter_workbook_rows if path.suffix.lower() in WORKBOOK_SUFFIXES else _iter_text_rows
    rows = iter_rows(path, spec)
    header_number, titles = next(rows)
    for name, count in Counter(spec.normalize_names(titles)).items():
        if name and count > 1:
            raise RowError(path, header_number, f"two columns mean {name}. Rename or remove one.")
    data_rows = (row for row in rows if row[1] != titles and "".join(row[1]).strip())
    return [title.strip() for title in titles], data_rows


def count_named_columns(titles: Sequence[str]) -> int:
    """Return the number of columns up to the last one that has a title."""
    return max((index + 1 for index, title in enumerate(titles) if title.strip()), default=0)


def make_width_error(path: Path, row: NumberedRow, titles: Sequence[str]) -> RowError:
    """Make the error for a row whose cells do not line up with the header."""
    row_number, cells = row
    return RowError(
        path,
        row_number,
        f"the header has {len(titles)} cells, but this row has {len(cells)}. Keep the separator "
        "of an empty cell, and put quotes around a cell that contains one.",
    )


def _iter_text_rows(path: Path, spec: HeaderSpec) -> Iterator[NumberedRow]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    with path.open(encoding="utf-8-sig", newline="") as file:
        first_lines = list(islice(file, _HEADER_SEARCH_ROWS))
        if titles := _infer_ljspeech_titles(first_lines, spec):
            yield 0, titles
            for row_number, line in enumerate(chain(first_lines, file), 1):
                yield row_number, _split_literally(line, "|")
            return

        # A title row may be in any form, so each line is tried with each delimiter.
        candidates = [
            next(csv.reader([line[: 1 << 20]], delimiter=delimiter, skipinitialspace=True))
            for line in first_lines
            for delimiter in _DELIMITERS
        ]
        best_index = spec.find_best_rows(path, candidates)[0]
        header_index, delimiter_index = divmod(best_index, len(_DELIMITERS))
        titles, delimiter = candidates[best_index], _DELIMITERS[delimiter_index]
        yield header_index + 1, titles

        lines = chain(first_lines[header_index + 1 :], file)
        if delimiter in ",;":
            yield from _iter_csv_rows(path, lines, delimiter, header_index + 2)
        else:
            is_common_voice = {"path", "sentence"} <= set(titles)
            keep_quotes = is_common_voice and '"' not in first_lines[header_index]
            parser = _OptionalQuoteParser(path, lines, delimiter, len(titles), keep_quotes)
            yield from parser.iter_rows(header_index + 2)


def _infer_ljspeech_titles(lines: Sequence[str], spec: HeaderSpec) -> list[str] | None:
    """Return titles for a headerless `file|text` list, or None for any other table."""
    rows = [_split_literally(line, "|") for line in lines if line.strip()]
    if "file" not in spec.expected or not rows or not all(rows[0]):
        return None
    width = len(rows[0])
    if width not in (2, 3) or 2 * sum(len(row) == width for row in rows) <= len(rows):
        return None
    if spec.count_matches(rows[0]):
        return None
    if width == 2:
        return ["file", "text"]
    # Multi-speaker lists have an identifier where LJSpeech has the raw transcript.
    full_rows = (row for row in rows if len(row) == width)
    if all(re.fullmatch(r"[\w-]+", row[1]) and row[1] != row[2] for row in full_rows):
        return ["file", "speaker", "text"]
    return ["file", "text", "normalized_text"]


def _split_literally(line: str, delimiter: str) -> list[str]:
    return line.rstrip("\r\n").split(delimiter)


def _iter_csv_rows(
    path: Path, lines: Iterable[str], delimiter: str, first_number: int
) -> Iterator[NumberedRow]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    row_number = first_number
    try:
        for cells in reader:
            yield row_number, cells
            row_number = first_number + reader.line_num
    except csv.Error:
        raise RowError(path, row_number, _UNMATCHED_QUOTE) from None


@dataclass(eq=False)
class _OptionalQuoteParser:
    """Parses tab- or bar-separated lines, where a quotation mark may be literal.

    Spreadsheets and pandas quote such cells as in CSV, while Common Voice never does. A line with
    `width` cells is taken literally unless it is valid CSV that consumes no other such line.

    Attributes:
        keep_quotes: Whether quotes that escape nothing, as in `"Yes."`, are part of the text.
    """

    path: Path
    lines: Iterator[str]
    delimiter: str
    width: int
    keep_quotes: bool
    _lookahead: deque[str] = field(default_factory=deque)

    def iter_rows(self, row_number: int) -> Iterator[NumberedRow]:
        while line := self._read_line():
            cells, line_count = _split_literally(line, self.delimiter), 1
            if '"' in line:
                cells, line_count = self._parse_quoted(line, row_number)
            yield row_number, cells
            row_number += line_count

    def _read_line(self) -> str:
        return self._lookahead.popleft() if self._lookahead else next(self.lines, "")

    def _is_full_row(self, line: str) -> bool:
        return line.count(self.delimiter) + 1 == self.width

    def _parse_quoted(self, line: str, row_number: int) -> tuple[list[str], int]:
        """Return the cells of the row that starts at `line`, and its number of lines."""
        continuation: list[str] = []
        is_full_row = self._is_full_row(line)

        def iter_lines() -> Iterator[str]:
            yield line
            while next_line := self._read_line():
                continuation.append(next_line)
                if is_full_row and self._is_full_row(next_line):
                    return
                yield next_line

        reader = csv.reader(
            iter_lines(), delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        try:
            cells = next(reader)
        except csv.Error:
            if not is_full_row:
                raise RowError(self.path, row_number, _UNMATCHED_QUOTE) from None
            cells = []
        escapes_nothing = not continuation and '""' not in line
        if is_full_row and (len(cells) != self.width or (self.keep_quotes and escapes_nothing)):
            self._lookahead.extendleft(reversed(continuation))
            return _split_literally(line, self.delimiter), 1
        return cells, 1 + len(continuation)


def _iter_workbook_rows(path: Path, spec: HeaderSpec) -> Iterator[NumberedRow]:
    """Yield the header and every row below it, from the sheet that has the best header."""
    sheets = _read_sheets(path)
    positions = [
        (title, index)
        for title, rows in sheets.items()
        for index in range(min(len(rows), _HEADER_SEARCH_ROWS))
    ]
    candidates = [sheets[title][index] for title, index in positions]
    best_positions = [positions[index] for index in spec.find_best_rows(path, candidates)]
    header_indices: dict[str, int] = {}
    for title, index in best_positions:
        header_indices.setdefault(title, index)
    filled_titles = [
        title
        for title, index in header_indices.items()
        if any("".join(row).strip() for row in sheets[title][index + 1 :])
    ]
    if len(filled_titles) > 1:
        raise InputError(
            f"{path} has a table on each of the sheets {', '.join(filled_titles)}. Put the rows "
            "that are meant on one sheet, and save it as a file of its own."
        )
    title = next(iter(filled_titles or header_indices))
    header_index = header_indices[title]
    rows = sheets[title][header_index:]
    width = max(map(len, rows))
    for row_number, cells in enumerate(rows, header_index + 1):
        yield row_number, cells + [""] * (width - len(cells))


def _read_sheets(path: Path) -> dict[str, list[list[str]]]:
    from zipfile import BadZipFile

    from openpyxl import load_workbook

    sheets = {}
    try:
        with path.open("rb") as file:
            for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs store a wrong size, which would hide rows.
                sheets[sheet.title] = [
                    ["" if value is None else str(value) for value in row] for row in sheet.values
                ]
    except (BadZipFile, KeyError, SyntaxError, ValueError):
        raise InputError(
            f"{path} is not a workbook. Save it again as .xlsx or CSV UTF-8."
        ) from None
    return sheets
