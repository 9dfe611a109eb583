"""Parses stored labels into the columns of a corpus, the same way for every layout."""

import csv
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from affectmap.avd.lexicon import normalize_word
from affectmap.avd.scale import DIMENSIONS, Floats, Scale
from affectmap.errors import InputError
from affectmap.inputs.schema import parse_name
from affectmap.inputs.spreadsheets import RowError
from affectmap.inputs.tables import MISSING_MARKERS

Text: TypeAlias = "pd.Series[str]"
RowErrorFactory = Callable[[int, str], InputError]
"""Makes an error that names the file and the row at a position, as `TextTable.make_error` does."""

MAX_VOTE_COUNT = 1000
NO_AGREEMENT = frozenset({"xxx", "no agreement", "no_agreement", "no-agreement"})

_SPLITS = {
    "training": "train",
    "devel": "dev",
    "development": "dev",
    "val": "dev",
    "valid": "dev",
    "validation": "dev",
    "testing": "test",
}
_SEXES = {"f": "female", "m": "male"}

logger = logging.getLogger("affectmap")


def map_distinct(cells: "Iterable[str] | Text", parse: Callable[[str], str | None]) -> Text:
    """Apply `parse` once to each distinct cell. Missing cells stay missing."""
    column = pd.Series(cells, dtype="str")
    codes, distinct = column.factorize()
    # Missing cells have the code -1, which takes the last item.
    parsed = pd.Series([*(parse(str(cell)) for cell in distinct.tolist()), None], dtype="str")
    return parsed.take(codes).set_axis(column.index)


def parse_word(cell: str) -> str | None:
    """Read a category."""
    word = normalize_word(cell)
    return None if word in MISSING_MARKERS or word in NO_AGREEMENT else word


def parse_split(cell: str) -> str | None:
    """Read a split, as `train`, `dev` or `test` where it is a spelling of those."""
    split = cell.strip().lower()
    return None if split in MISSING_MARKERS else _SPLITS.get(split, split)


def parse_sex(cell: str) -> str | None:
    """Read a speaker's sex, spelling out `F` and `M`."""
    sex = parse_name(cell.lower())
    return sex and _SEXES.get(sex, sex)


def normalize_ratings(
    ratings: Floats, dimension: str, scale: Scale, error: RowErrorFactory
) -> Floats:
    """Map ratings to 0–1, refusing any outside their scale."""
    unit: Floats = scale.to_unit(ratings)
    outside = np.flatnonzero(np.abs(unit - 0.5) > 0.5 + 1e-9)
    if outside.size:
        first = int(outside[0])
        more = f", as are {outside.size - 1} more" if outside.size > 1 else ""
        raise error(
            first,
            f"{dimension} {ratings[first]:g} is outside the scale {scale}{more}. Correct the "
            "rating or the scale; a missing rating is an empty cell.",
        )
    return unit


def compute_plurality(ids: Text, ratings: pd.DataFrame) -> pd.DataFrame:
    """Return, for each of `ids`, the `word` that most raters chose, or `no_agreement` on a tie."""
    votes = ratings.groupby(["id", "word"], sort=False).size().reset_index(name="votes")
    leaders = votes[votes["votes"] == votes.groupby("id", sort=False)["votes"].transform("max")]
    tied = leaders.duplicated("id", keep=False)
    winners = leaders.assign(word=leaders["word"].mask(tied), no_agreement=tied)
    found = winners.drop_duplicates("id").set_index("id").reindex(ids).set_axis(ids.index)
    return pd.DataFrame({"word": found["word"], "no_agreement": found["no_agreement"].eq(True)})


def make_segment_ids(files: Text, start: Floats, end: Floats) -> Text:
    """Name segments of files, as in `talk.wav[2.5-4]`. A whole file is named by itself."""
    starts, ends = (
        pd.Series(seconds, files.index).astype("str").str.removesuffix(".0").fillna(open_end)
        for seconds, open_end in ((start, "0"), (end, ""))
    )
    return files + ("[" + starts + "-" + ends + "]").replace("[0-]", "")


def _read_text(path: Path) -> str:
    """Bytes that are not UTF-8 can only be in raters' free text, which is not kept."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def read_lines(path: Path) -> Text:
    """Return the lines that are not blank, trimmed and indexed by their numbers."""
    lines = pd.Series(["", *_read_text(path).split("\n")], dtype="str").str.strip()
    return lines[lines != ""]


def read_csv(path: Path) -> pd.DataFrame:
    """Return a publisher's CSV file as text, indexed by row number. An empty cell is "".

    Nobody types these files, but they can hold millions of ratings, so Arrow parses them.
    """
    text = _read_text(path)
    try:
        names = next(csv.reader([text[: text.find("\n")]]))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string())
            ),
        )
    except (pa.ArrowInvalid, csv.Error) as error:
        raise make_corruption_error(path, str(error)) from None
    frame: pd.DataFrame = table.to_pandas()
    return frame.set_axis(pd.RangeIndex(2, len(frame) + 2))


def make_corruption_error(path: Path, cause: str) -> InputError:
    """Make the error for a file that is not as its publisher made it."""
    return InputError(f"{path} is not as published: {cause}. Restore it from the download.")


def make_row_error_factory(path: Path, rows: "Text | pd.DataFrame") -> RowErrorFactory:
    """Return a factory of errors about `rows`, whose index holds their numbers in `path`."""
    return lambda index, message: RowError(path, rows.index[index], message)


def reject_first_invalid(
    is_invalid: "pd.Series[bool]", cells: Text, error: RowErrorFactory, reason: str
) -> None:
    """Raise an error that quotes the first invalid cell, if there is one."""
    if is_invalid.any():
        first = int(is_invalid.argmax())
        raise error(first, f"{cells.iloc[first]!r} {reason}. Restore the file from the download.")


def parse_numbers(cells: Text, error: RowErrorFactory) -> Floats:
    """Read a column of numbers, NaN where missing."""
    codes, distinct = cells.fillna("").factorize()
    texts = pd.Series(distinct, dtype="str").str.strip().str.lower()
    values = np.asarray(pd.to_numeric(texts, errors="coerce"), np.float64)
    is_invalid = ~texts.isin(MISSING_MARKERS) & ~np.isfinite(values)
    reject_first_invalid(is_invalid.take(codes), cells, error, "is not a number")
    return values.take(codes)


def normalize_published_ratings(table: pd.DataFrame, scale: Scale, path: Path) -> pd.DataFrame:
    """Map a publisher's ratings to 0–1. Outliers stay, since the user cannot correct them."""
    unit = scale.to_unit(table[list(DIMENSIONS)])
    if outliers := int(((unit < 0) | (unit > 1)).sum().sum()):
        logger.warning("%s: keeping %d ratings outside the scale %s.", path, outliers, scale)
    return table.assign(**unit)
