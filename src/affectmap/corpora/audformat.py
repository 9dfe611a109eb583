"""audformat databases, as `audb` downloads them. A pickle is never opened: it could run code."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from affectmap.avd.scale import DIMENSIONS, Floats, Scale
from affectmap.corpora.audformat_header import (
    LABEL_FIELDS,
    Column,
    TableHeader,
    get_family,
    is_gold_standard,
    read_header,
    select_tables,
)
from affectmap.corpora.columns import (
    MAX_VOTE_COUNT,
    NO_AGREEMENT,
    RowErrorFactory,
    Text,
    compute_plurality,
    make_corruption_error,
    make_row_error_factory,
    make_segment_ids,
    map_distinct,
    normalize_ratings,
    parse_numbers,
    parse_word,
    read_csv,
    reject_first_invalid,
)
from affectmap.corpora.corpus import Corpus
from affectmap.corpora.files import find_paths, locate_audio
from affectmap.errors import InputError
from affectmap.inputs.schema import parse_name

_LABELS = list(LABEL_FIELDS)
_COLUMN_TYPES = {"speaker": "str", "split": "str", "word": "str"} | dict.fromkeys(
    DIMENSIONS, "float64"
)

logger = logging.getLogger("affectmap")


def find_label_files(root: Path) -> list[Path]:
    """Return the header and the tables."""
    has_header = find_paths(root, r"db\.yaml")
    return find_paths(root, r"db\.(yaml|.+\.(csv|parquet|pkl))") if has_header else []


def read_audformat(
    root: Path, scale: Scale | None = None, selected_file: Path | None = None
) -> Corpus:
    """Read every labeled file or segment.

    Args:
        root: The directory with `db.yaml`.
        scale: The range of the schemes that state none.
        selected_file: A table whose labels are to be used, with those of its other splits. The
            default is the perceived emotion of the voice.

    Raises:
        InputError: A table is malformed, or several tables give a clip different labels.
    """
    selected_id = selected_file.stem.removeprefix("db.") if selected_file else None
    header = find_paths(root, r"db\.yaml")[0]
    tables = select_tables(read_header(header), selected_id)
    columns = [column for table in tables for column in table.columns]
    if not any(column.field in _LABELS for column in columns):
        raise InputError(
            f"{header} has no table with the scheme arousal, valence, dominance or emotion."
        )
    entries = pd.concat([part for table in tables for part in _read_entries(root, table, scale)])
    entries = entries.reindex(
        columns=["id", "file", "start", "end", "rater", "table", "votes", *_COLUMN_TYPES]
    )
    entries = entries.astype(_COLUMN_TYPES | {"rater": "str"})

    entries = entries.reset_index(drop=True)
    vote_counts = entries[entries["votes"].notna()].drop_duplicates(["id", "word"])
    entries = entries[entries["votes"].isna()]
    _require_consistent_labels(entries, header)

    ratings = entries.groupby(["id", "rater"], sort=False)[_LABELS].first()
    ratings = ratings.dropna(how="all").reset_index()
    if ratings["word"].isna().all() and len(vote_counts):
        votes = vote_counts.loc[vote_counts.index.repeat(vote_counts["votes"].astype(int))]
        ratings = pd.concat([ratings, votes[ratings.columns]], ignore_index=True)
    ratings["word"] = map_distinct(ratings["word"], parse_word)
    clips = _inherit_file_labels(_build_clips(entries, ratings, header))
    clips["audio"] = locate_audio(root, clips.pop("file").tolist())
    scales = {column.scale or scale for column in columns if column.field in DIMENSIONS}
    scale = scales.pop() if len(scales) == 1 else None
    return Corpus.from_tables(root.name, "audformat", clips, ratings, scale).drop_orphan_ratings()


def _read_entries(root: Path, table: TableHeader, scale: Scale | None) -> list[pd.DataFrame]:
    """Return one frame with the table's index and split, then one for each column."""
    index = ["file", "start", "end"] if table.is_segmented else ["file"]
    path, rows = _read_table(root, table.id, [*index, *(column.id for column in table.columns)])
    error = make_row_error_factory(path, rows)
    reject_first_invalid(rows["file"] == "", rows["file"], error, "is not a file")
    files = rows["file"].str.replace("\\", "/")
    index_frame = pd.DataFrame({"id": files, "file": files, "split": table.split})
    if table.is_segmented:
        start, end = _parse_seconds(rows["start"], error), _parse_seconds(rows["end"], error)
        index_frame = index_frame.assign(
            id=make_segment_ids(files, start, end), start=start, end=end
        )

    entries = [index_frame]
    for column in table.columns:
        cells = rows[column.id]
        frame = pd.DataFrame({"id": index_frame["id"], "rater": column.rater, "table": table.id})
        if column.field == "votes":
            entries.append(frame.assign(word=column.id, votes=_parse_vote_counts(cells, error)))
            continue
        values: Text | Floats
        if column.field in DIMENSIONS:
            if not (column_scale := column.scale or scale):
                raise InputError(
                    f"{path}: the scheme of the column {column.id} has no minimum and maximum. "
                    f"Give its scale, as in {root}@1:7."
                )
            values = normalize_ratings(
                parse_numbers(cells, error), column.field, column_scale, error
            )
        else:
            values = _parse_text(cells, column)
        entries.append(frame.assign(**{column.field: values}))
    return entries


def _parse_vote_counts(cells: Text, error: RowErrorFactory) -> Floats:
    counts = np.nan_to_num(parse_numbers(cells, error))
    is_invalid = pd.Series(~np.isin(counts, range(MAX_VOTE_COUNT)))
    reject_first_invalid(is_invalid, cells, error, "is not a vote count")
    return counts


def _require_consistent_labels(entries: pd.DataFrame, header: Path) -> None:
    """Raise `InputError` if tables of equal rank and different families disagree on a label."""
    for field in _LABELS:
        labels = entries[entries["rater"].isna()].dropna(subset=field)
        if labels["table"].nunique() < 2:
            continue
        labels = labels.assign(
            is_gold=labels["table"].map(is_gold_standard),
            family=labels["table"].map(get_family),
            value=map_distinct(labels[field], parse_word)
            if field == "word"
            else labels[field].round(6),
        )
        labels = labels[labels["is_gold"] == labels.groupby("id")["is_gold"].transform("max")]
        is_conflict = (labels.groupby("id")[["value", "family"]].nunique() > 1).all(axis=1)
        if is_conflict.any():
            clip_id = is_conflict.idxmax()
            table_ids = labels["table"][labels["id"] == clip_id].unique()
            example = _find_table_file(header.parent, table_ids[0])
            raise InputError(
                f"{header}: the tables {', '.join(table_ids)} disagree on the {field} of "
                f"{is_conflict.sum():,} clips, such as {clip_id}. Name the file of the table to "
                f"use in place of the directory, such as {example}."
            )


def _parse_text(cells: Text, column: Column) -> Text:
    if column.field == "speaker":
        return map_distinct(cells, parse_name)
    return map_distinct(cells, lambda cell: column.words.get(cell, cell).lower() or None)


def _read_table(root: Path, table_id: str, columns: list[str]) -> tuple[Path, pd.DataFrame]:
    """Return a table's file and these columns of it as text, indexed by row number."""
    path = _find_table_file(root, table_id)
    rows = _read_parquet(path, columns) if path.suffix == ".parquet" else read_csv(path)
    if missing := [name for name in columns if name not in rows]:
        raise make_corruption_error(path, f"it lacks the column {missing[0]}")
    return path, rows


def _find_table_file(root: Path, table_id: str) -> Path:
    parquet, csv = root / f"db.{table_id}.parquet", root / f"db.{table_id}.csv"
    if parquet.is_file():
        return parquet
    if csv.is_file():
        return csv
    raise InputError(
        f"{root} has neither {parquet.name} nor {csv.name}. A .pkl table is never read, since "
        "loading one can run code. Save the database as Parquet or CSV."
    )


def _read_parquet(path: Path, columns: list[str]) -> pd.DataFrame:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            table = file.read(columns)
        cells = {
            name: column.to_pandas().astype("str")
            if pa.types.is_duration(column.type)
            else column.cast(pa.string()).to_pandas()
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
    except (OSError, pa.ArrowException) as error:
        raise make_corruption_error(path, str(error).rstrip(".")) from None
    return pd.DataFrame(cells).fillna("").set_axis(pd.RangeIndex(1, len(table) + 1))


def _parse_seconds(cells: Text, error: RowErrorFactory) -> Floats:
    times = pd.to_timedelta(cells, errors="coerce")
    # pandas would take a bare number for nanoseconds.
    is_invalid = (times.isna() | ~cells.str.contains(":")) & ~cells.isin(["", "NaT"])
    reject_first_invalid(is_invalid, cells, error, "is not a time like 0 days 00:00:02.5")
    return np.asarray(times.dt.total_seconds(), np.float64)


def _build_clips(entries: pd.DataFrame, ratings: pd.DataFrame, header: Path) -> pd.DataFrame:
    """Return one row per id, with the stored labels, or else those of its raters."""
    stored = entries[entries["rater"].isna()].groupby("id", sort=False)
    clips = stored[["file", "start", "end", *_COLUMN_TYPES]].first()
    for name, conflicts in (stored[list(_COLUMN_TYPES)].nunique() > 1).items():
        if conflicts.any():
            becomes_unknown = name in {"speaker", "split"}
            logger.warning(
                "%s: its tables disagree on the %s of %d clips, such as %s. Taking %s.",
                *(header, name, conflicts.sum(), conflicts.idxmax()),
                "it as unknown"
                if becomes_unknown
                else "the gold standard, or else the first table",
            )
            clips[name] = clips[name].mask(conflicts & becomes_unknown)

    clips = clips.fillna(ratings.groupby("id")[list(DIMENSIONS)].mean()).reset_index()
    votes = compute_plurality(clips["id"], ratings)
    return clips.assign(
        word=map_distinct(clips["word"].fillna(votes["word"]), parse_word),
        no_agreement=clips["word"].isin(NO_AGREEMENT)
        | clips["word"].isna() & votes["no_agreement"],
    )


def _inherit_file_labels(clips: pd.DataFrame) -> pd.DataFrame:
    """Keep the labeled clips. Segments inherit missing values from their file, and replace it."""
    is_labeled = clips[_LABELS].notna().any(axis=1) | clips["no_agreement"]
    is_whole_file = clips["id"] == clips["file"]
    file_labels = clips[is_whole_file].set_index("file")[list(_COLUMN_TYPES)].reindex(clips["file"])
    has_segments = clips["file"].isin(clips["file"][is_labeled & ~is_whole_file].unique())
    inherited = file_labels.set_axis(clips.index)
    inherited["word"] = inherited["word"].mask(clips["no_agreement"])
    return clips.fillna(inherited)[is_labeled & ~(is_whole_file & has_segments)]
