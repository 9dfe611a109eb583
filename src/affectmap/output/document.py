"""A report's parts, all of plain text, and their rendering as text, HTML, JSON or LaTeX."""

import io
import json
import math
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable

from affectmap import __version__
from affectmap.utils.text import escape_control_characters

LINE_WIDTH = 80

_COLUMN_GAP = 2
_MAX_LABEL_WIDTH = 40
_MIN_WRAPPED_LABEL_WIDTH = 20

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


@dataclass(frozen=True)
class Table:
    """Formatted cells. The first column labels the row.

    Attributes:
        text_column_count: How many leading columns are text, aligned left. The rest are numbers.
    """

    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_column_count: int = 1


@dataclass(frozen=True)
class Picture:
    """An SVG image, whose caption is also its alternative text."""

    caption: str
    svg: bytes


@dataclass(frozen=True)
class Section:
    """A heading over paragraphs, tables and pictures."""

    title: str
    blocks: Sequence[str | Table | Picture]


def render_text(title: str, lead: str, sections: Sequence[Section]) -> str:
    """Render the paragraphs and tables, identically for a terminal and a file."""
    text = io.StringIO()
    console = Console(
        file=text,
        width=LINE_WIDTH,
        color_system=None,
        force_jupyter=False,
        legacy_windows=False,
        markup=False,
        emoji=False,
    )
    console.print(escape_control_characters(title), escape_control_characters(lead), sep="\n")
    for section in sections:
        if section.blocks:
            underline = "=" * min(cell_len(section.title), LINE_WIDTH)
            console.print(f"\n\n{escape_control_characters(section.title)}\n{underline}")
        for block in section.blocks:
            if isinstance(block, Table):
                console.print(f"\n{escape_control_characters(block.caption)}")
                for part in _split_table(block):
                    console.print()
                    console.print(part)
            elif isinstance(block, str):
                console.print(f"\n{escape_control_characters(' '.join(block.split()))}")
    return "".join(line.rstrip() + "\n" for line in text.getvalue().splitlines())


def _split_table(table: Table) -> Iterator[RichTable]:
    """Yield tables that fit `LINE_WIDTH` without cutting a number.

    Headers wrap first, then the row labels. If that is not enough, the columns continue in
    further tables, each of which repeats the labels.
    """
    columns = [
        list(map(escape_control_characters, cells))
        for cells in zip(table.columns, *table.rows, strict=True)
    ]
    widths = [max(map(cell_len, cells)) for cells in columns]
    if _get_total_width(widths) > LINE_WIDTH:
        widths = [max(map(cell_len, ["", *header.split(), *cells])) for header, *cells in columns]
    widths = [min(width, _MAX_LABEL_WIDTH) for width in widths]
    free_width = LINE_WIDTH - _get_total_width([0, *widths[1:]])
    if free_width >= _MIN_WRAPPED_LABEL_WIDTH:
        widths[0] = min(widths[0], free_width)
    parts = [[0]]
    for index in range(1, len(columns)):
        is_full = _get_total_width([widths[i] for i in [*parts[-1], index]]) > LINE_WIDTH
        if is_full and len(parts[-1]) > 1:
            parts.append([0])
        parts[-1].append(index)
    for indices in parts:
        part = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
        for index in indices:
            is_text = index < table.text_column_count
            part.add_column(
                columns[index][0],
                justify="left" if is_text else "right",
                width=max(widths[index], 1),
                overflow="fold",
            )
        for row in zip(*(columns[index][1:] for index in indices), strict=True):
            part.add_row(*row)
        yield part


def _get_total_width(column_widths: Sequence[int]) -> int:
    return sum(column_widths) + _COLUMN_GAP * (len(column_widths) - 1)


def render_page(title: str, lead: str, sections: Sequence[Section]) -> str:
    """Render self-contained HTML, with `sections` under `title` and the paragraph `lead`."""
    environment = Environment(
        loader=PackageLoader("affectmap.output"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    environment.tests["table"] = lambda block: isinstance(block, Table)
    environment.tests["picture"] = lambda block: isinstance(block, Picture)
    return environment.get_template("page.html").render(
        title=title, lead=lead, sections=sections, version=__version__
    )


def render_json(content: Any) -> str:
    """Render strict JSON, with null for an undefined value."""
    value = _to_json_value(content)
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def _to_json_value(value: Any) -> Any:
    """Convert DataFrames to lists of rows, dataclasses to objects, and NaN to None."""
    import pandas as pd  # A timeline's report needs no pandas.

    if isinstance(value, pd.DataFrame):
        return [_to_json_value(row) for row in value.to_dict("records")]
    if is_dataclass(value):
        return _to_json_value(vars(value))
    if isinstance(value, Mapping):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def render_latex(table: Table) -> str:
    """Render `table` as a `table*` environment for booktabs, with its text escaped."""
    lines = [
        r"\begin{table*}",
        r"\centering\scriptsize",
        rf"\caption{{{_escape_latex(table.caption)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}",
        r"\toprule",
        _format_latex_row(table.columns),
        r"\midrule",
        *map(_format_latex_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _format_latex_row(cells: Sequence[str]) -> str:
    first, *rest = map(_escape_latex, cells)
    # Unbraced, a leading [ or * would be read as an option of the line break before it.
    return " & ".join([f"{{{first}}}", *rest]) + r" \\"


def _escape_latex(text: str) -> str:
    return escape_control_characters(text).translate(_LATEX_ESCAPES)
