"""Lexicons as CSV files that a person can type."""

import csv
import io
from collections.abc import Iterable
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np

from affectmap.avd.lexicon import DEFAULT_SPREAD, Lexicon, Word, normalize_word
from affectmap.avd.results import Row
from affectmap.avd.scale import DIMENSIONS, Floats
from affectmap.errors import InputError
from affectmap.inputs.spreadsheets import HeaderSpec
from affectmap.inputs.tables import TextTable, build_table, read_table
from affectmap.utils.files import StrPath
from affectmap.utils.text import escape_formula, unescape_formula

NORMS = "norms"
"""The name that stands for the built-in definitions wherever a lexicon file is expected."""

MAX_WORD_COUNT = 10_000
_MIN_SPREAD = 0.001

_SPREAD_COLUMNS = [f"{name}_spread" for name in DIMENSIONS]
_CORRELATION_COLUMNS = {
    f"{DIMENSIONS[a]}_{DIMENSIONS[b]}_correlation": (a, b) for a, b in combinations(range(3), 2)
}
COLUMNS = {
    "word": str,
    **dict.fromkeys([*DIMENSIONS, *_SPREAD_COLUMNS, *_CORRELATION_COLUMNS], float),
    "source": str,
}
_ALIASES = {"emotion": "word", "sd": "spread"} | {f"{d}_sd": f"{d}_spread" for d in DIMENSIONS}
_HEADER = HeaderSpec(("word", *DIMENSIONS), _ALIASES)


@cache
def load_norms() -> Lexicon:
    """The built-in words, as people rate them in writing."""
    return read_lexicon(Path(__file__).with_name("norms.csv"))


def read_lexicon(path: StrPath) -> Lexicon:
    """Read `word,arousal,valence,dominance` on the 0–1 scale, and any optional columns.

    Args:
        path: A table, or `norms` for the built-in words.

    Returns:
        The words, in the order of the rows.

    Raises:
        InputError: The file cannot be read, or a row is invalid.
    """
    if path == NORMS and not Path(path).is_file():
        return load_norms()
    return _parse_lexicon(read_table(Path(path), _HEADER))


def build_lexicon(rows: Iterable[Row], name: str = "The lexicon") -> Lexicon:
    """Build a lexicon from rows like those of `make_lexicon_rows`, validated as a file is.

    Args:
        rows: Keys of `COLUMNS`. None is an empty cell.
        name: Stands for the file's name, in errors and as the default source.

    Raises:
        InputError: A row is not a valid definition.
    """
    return _parse_lexicon(build_table(Path(name), enumerate(rows, 1), _HEADER))


def _parse_lexicon(table: TextTable) -> Lexicon:
    table.require("word", *DIMENSIONS)
    if not 0 < len(table) <= MAX_WORD_COUNT:
        raise InputError(
            f"{table.path} has {len(table):,} words. A lexicon needs 1 to {MAX_WORD_COUNT:,}."
        )
    centers = np.stack([_read_column(table, name, np.nan, 0, 1) for name in DIMENSIONS], axis=1)
    covariances = _read_covariances(table)
    sources = table.get_text("source") if "source" in table else [""] * len(table)
    words: dict[str, Word] = {}
    for row, cell in enumerate(table.get_text("word")):
        name = normalize_word(unescape_formula(cell))
        if not name:
            raise table.make_error(row, "the word is missing. Add it, or remove the row.")
        if name in words:
            raise table.make_error(
                row,
                f"{name!r} is defined twice. Keep one row, or average the rows with "
                "`affectmap words --from`.",
            )
        if np.isnan(centers[row]).all():
            raise table.make_error(row, f"{name!r} has no values. Give it some from 0 to 1.")
        words[name] = Word(name, centers[row], covariances[row], sources[row] or table.path.name)
    return Lexicon(words.values())


def make_lexicon_rows(lexicon: Lexicon) -> list[Row]:
    """Each word as a row of the file."""
    rows: list[Row] = []
    for word in lexicon.values():
        spreads = np.sqrt(np.diag(word.covariance))
        correlation = word.covariance / np.outer(spreads, spreads)
        values = [
            *word.center,
            *spreads,
            *(correlation[pair] for pair in _CORRELATION_COLUMNS.values()),
        ]
        numbers = [None if np.isnan(value) else round(float(value), 4) for value in values]
        rows.append(dict(zip(COLUMNS, [word.name, *numbers, word.source], strict=True)))
    return rows


def format_lexicon(lexicon: Lexicon) -> str:
    """Return the CSV text that `read_lexicon` reads."""
    rows, text = make_lexicon_rows(lexicon), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows(map(escape_formula, row.values()) for row in rows)
    return text.getvalue()


def _read_covariances(table: TextTable) -> Floats:
    common = _read_column(table, "spread", DEFAULT_SPREAD, _MIN_SPREAD, 1)
    spreads = np.stack(
        [_read_column(table, name, common, _MIN_SPREAD, 1) for name in _SPREAD_COLUMNS], axis=1
    )
    correlations = np.tile(np.eye(len(DIMENSIONS)), (len(table), 1, 1))
    for name, (a, b) in _CORRELATION_COLUMNS.items():
        correlations[:, a, b] = correlations[:, b, a] = _read_column(table, name, 0, -1, 1)
    if len(singular := np.flatnonzero(np.linalg.eigvalsh(correlations)[:, 0] < 1e-6)):
        raise table.make_error(
            int(singular[0]), "these correlations cannot hold together. Move them toward 0."
        )
    return np.asarray(correlations * spreads[:, :, None] * spreads[:, None, :])


def _read_column(
    table: TextTable, name: str, default: float | Floats, low: float, high: float
) -> Floats:
    values = table.parse_numbers(name) if name in table else np.full(len(table), np.nan)
    if len(outside := np.flatnonzero((values < low) | (values > high))):
        raise table.make_error(
            int(outside[0]),
            f"{name} is {values[outside[0]]:g}, but must lie between {low:g} and {high:g}. To "
            "convert ratings, run `affectmap words --from FILE --scale LOW:HIGH -o LEXICON.csv`.",
        )
    return np.where(np.isnan(values), default, values)
