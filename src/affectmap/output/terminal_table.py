"""Rows as an aligned text table that fits a terminal, written as they arrive."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from affectmap.utils.text import escape_control_characters

DEFAULT_WIDTH = 80

_SEPARATOR = "  "
_INDENT = "    "
_ELLIPSIS = "…"
_HEADERS = {"confidence": "conf."}
_MEASURED_ROW_COUNT = 1000
_MAX_WORD_WIDTH = 16
_TIME_WIDTH = len("9999.99")

_Row = Mapping[str, Any]


@dataclass(frozen=True)
class TableLayout:
    """Where each column of a table is shown. Columns that are not named are left out.

    Attributes:
        widths: The aligned columns, in order.
        label_columns: Joined at the end of the line, or below it if they do not fit.
        detail_columns: Long text, wrapped below the line.
        heading_column: Shown above the rows, whenever its value changes.
    """

    widths: Mapping[str, int]
    label_columns: Sequence[str] = ()
    detail_columns: Sequence[str] = ()
    heading_column: str | None = None


def make_result_layout(
    words: Iterable[str], *, is_timeline: bool, has_baseline: bool
) -> TableLayout:
    """Return the layout of `analyze` or `timeline`. It is fixed before the first row is known."""
    word_width = min(max(map(_measure_width, ["word", *words])), _MAX_WORD_WIDTH)
    widths = {name: len(name) for name in ("arousal", "valence", "dominance")}
    widths |= {"word": word_width, "confidence": len("conf."), "status": len("unsure")}
    details = ["text", "message", "adapted"] if has_baseline else ["text", "message"]
    if is_timeline:
        time_widths = {"start": _TIME_WIDTH, "end": _TIME_WIDTH}
        return TableLayout(time_widths | widths, ["speaker"], details, "file")
    return TableLayout(widths, ["file", "id"], details)


def format_table(
    rows: Iterable[_Row],
    columns: Mapping[str, type],
    layout: TableLayout | None = None,
    line_width: int = DEFAULT_WIDTH,
) -> Iterator[str]:
    """Yield the table's lines. Without `layout`, all columns are shown, sized by the first rows."""
    rows = iter(rows)
    # The header waits for a row, so that a first run's download is not reported below it.
    first_rows = list(islice(rows, 1 if layout else _MEASURED_ROW_COUNT))
    if not first_rows:
        return
    layout = layout or _measure_layout(first_rows, columns)
    header = _align({name: _HEADERS.get(name, name) for name in layout.widths}, columns, layout)
    label_names = [name for name in layout.label_columns if first_rows[0].get(name)]
    header_with_label = _SEPARATOR.join([header, *label_names[:1]])
    yield (header_with_label if len(header_with_label) <= line_width else header).rstrip()

    previous_heading = None
    for row in chain(first_rows, rows):
        if layout.heading_column and (heading := row[layout.heading_column]) != previous_heading:
            previous_heading = heading
            yield from _wrap(f"{_shorten_path(heading, line_width - 1)}:", line_width, "")
        yield from _format_row(row, columns, layout, line_width)


def _measure_layout(rows: Sequence[_Row], columns: Mapping[str, type]) -> TableLayout:
    label_columns = [name for name in list(columns)[1:] if columns[name] is str][-1:]
    names = [name for name in columns if name not in label_columns]
    widths = {
        name: max(_measure_width(text) for text in [name, *(_format(row[name]) for row in rows)])
        for name in names
    }
    return TableLayout(widths, label_columns)


def _format_row(
    row: _Row, columns: Mapping[str, type], layout: TableLayout, line_width: int
) -> Iterator[str]:
    line = _align({name: _format(row[name]) for name in layout.widths}, columns, layout)
    labels = {name: _format(row.get(name)) for name in layout.label_columns}
    label = ": ".join(filter(None, labels.values()))
    label_width = line_width - _measure_width(line + _SEPARATOR)
    if labels.get("file"):
        short_path = _shorten_path(labels["file"], label_width - len(label) + len(labels["file"]))
        label = short_path + label.removeprefix(labels["file"])
    if _measure_width(label) <= label_width:
        yield (line + _SEPARATOR + label).rstrip()
    else:
        yield line.rstrip()
        yield from _wrap(label, line_width, _INDENT)
    for name in layout.detail_columns:
        yield from _wrap(_format_detail(row, name), line_width, _INDENT)


def _format_detail(row: _Row, name: str) -> str:
    if name == "adapted":
        return "not adapted to the baseline" if row["word"] and not row[name] else ""
    text = " ".join(str(row[name] or "").split())
    return f"“{text}”" if text and name == "text" else text


def _align(cells: Mapping[str, str], columns: Mapping[str, type], layout: TableLayout) -> str:
    """Pad the cells to their widths. A longer cell first takes the blank space on its left."""
    line, column_end = "", 0
    for name, width in layout.widths.items():
        text, column_start = cells[name], column_end + len(_SEPARATOR) * bool(column_end)
        column_end = column_start + width
        start = column_end - _measure_width(text)
        if columns[name] not in (float, int):
            start = min(start, column_start)
        if text:
            line += " " * max(start - _measure_width(line), bool(line)) + text
    return line + " " * (column_end - _measure_width(line))


def _shorten_path(path: str, max_width: int) -> str:
    """Drop as few leading directories as makes `path` fit, and never a part of the file name."""
    if _measure_width(path) <= max_width:
        return path
    starts = [index for index, character in enumerate(path) if character in "/\\"]
    candidates = [_ELLIPSIS + path[start:] for start in starts] or [path]
    return next((text for text in candidates if _measure_width(text) <= max_width), candidates[-1])


def _wrap(text: str, line_width: int, indent: str) -> Iterator[str]:
    text_width = line_width - len(indent)
    for line in textwrap.wrap(escape_control_characters(text), text_width, break_on_hyphens=False):
        if _measure_width(line) <= text_width:
            yield indent + line
        else:  # `textwrap` counts characters, and CJK characters take two columns each.
            yield from (indent + part for part in textwrap.wrap(line, text_width // 2))


def _measure_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _format(cell: Any) -> str:
    if cell is None:
        return ""
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    return f"{cell:.2f}" if isinstance(cell, float) else escape_control_characters(str(cell))
