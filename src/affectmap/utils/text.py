"""Escaping users' text for spreadsheets and terminals."""

import re
from typing import TypeVar

T = TypeVar("T")

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def escape_formula(cell: T, prefix: str = "'") -> T | str:
    """Return a CSV cell that a spreadsheet will not evaluate as a formula."""
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and cell != "-":
        return prefix + cell
    return cell


def unescape_formula(cell: str) -> str:
    """Undo `escape_formula`."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell


def escape_control_characters(text: str) -> str:
    """Return `text` on one line, without terminal control sequences."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
