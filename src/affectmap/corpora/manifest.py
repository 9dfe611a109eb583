"""Reads users' tables as corpora: one row per clip, or one per clip and rater."""

import filecmp
import logging
import os
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from affectmap.avd.scale import DIMENSIONS, Scale
from affectmap.corpora.columns import (
    NO_AGREEMENT,
    RowErrorFactory,
    Text,
    compute_plurality,
    make_segment_ids,
    map_distinct,
    normalize_ratings,
    parse_split,
    parse_word,
)
from affectmap.corpora.corpus import CLIP_COLUMNS, Corpus
from affectmap.errors import InputError
from affectmap.inputs.manifest import Manifest, read_manifest
from affectmap.inputs.schema import NameRegistry, normalize_name
from affectmap.inputs.tables import TextTable

_SUMMARY_LABELS = {"total", "totals", "sum", "mean", "average"}
_FIELDS_KEPT_AS_TEXT = {"text", "duration", "channel"}

_LOCATION_COLUMNS = ("audio", "start", "end", "channel")

logger = logging.getLogger("affectmap")


def read_manifest_corpus(path: Path, scale: Scale | None) -> Corpus:
    """Read a manifest of clips."""
    return _make_corpus(_read_nonempty(path), scale)


def read_rated_items(path: Path, scale: Scale | None) -> Corpus:
    """Read any table of words and ratings. A row is an item, unless rows are raters of clips."""
    manifest = _read_nonempty(path)
    manifest.require("word")
    if "file" in manifest and "rater" in manifest:
        return _make_corpus(manifest, scale)
    items, scale = _read_labels(manifest, scale)
    items["id"] = [f"row {manifest.table.get_row_number(index)}" for index in range(len(manifest))]
    return Corpus.from_tables(path.stem, "table", items, scale=scale)


def _read_nonempty(path: Path) -> Manifest:
    manifest = read_manifest(path)
    if not len(manifest):
        raise InputError(f"{path} has a header but no rows.")
    return manifest


def _make_corpus(manifest: Manifest, scale: Scale | None) -> Corpus:
    locations = _read_locations(manifest)
    labels, scale = _read_labels(manifest, scale)
    metadata = _read_metadata(manifest, has_channels="channel" in locations)
    rows = pd.concat([locations, labels, metadata], axis=1)
    if "rater" in manifest:
        clips, ratings = _aggregate_ratings(rows, manifest.table.make_error)
    else:
        _reject_duplicates(manifest.table, rows["id"])
        clips, ratings = rows, None
    return Corpus.from_tables(manifest.table.path.stem, "manifest", clips, ratings, scale)


def _read_locations(manifest: Manifest) -> pd.DataFrame:
    """Return each row's audio file, span and channel, and an id made from them."""
    files = map_distinct(
        manifest.read_files(), lambda file: posixpath.normpath(file.replace("\\", "/"))
    )
    if files.iloc[-1].lower().rstrip(":") in _SUMMARY_LABELS:
        raise manifest.table.make_error(
            len(manifest) - 1, f"{files.iloc[-1]} is a summary, not a clip. Delete it."
        )
    audio = pd.Series(manifest.resolve_paths(), dtype="str")
    files = files.groupby(audio).transform("first")  # Two spellings of a path are one recording.
    start, end = np.array(manifest.read_spans(allow_empty=False), np.float64).T
    ids = make_segment_ids(files, start, end) if manifest.schema.time_titles else files
    locations = pd.DataFrame({"id": ids, "audio": audio, "start": start, "end": end})
    if any(channels := manifest.read_channels()):
        locations["id"] += [f"#{channel}" if channel else "" for channel in channels]
        locations["channel"] = np.array(channels, np.float64)
    return locations


def _read_labels(manifest: Manifest, scale: Scale | None) -> tuple[pd.DataFrame, Scale | None]:
    """Return the words and the ratings on 0–1, and the scale that they were on."""
    table, titles = manifest.table, manifest.schema.columns
    raw_ratings = {
        name: table.parse_numbers(titles[name]) for name in DIMENSIONS if name in manifest
    }
    if not raw_ratings and "word" not in manifest:
        raise InputError(
            f"{table.path} has no labels. It needs a column named {', '.join(DIMENSIONS)} or "
            f"word, and has {', '.join(table.names)}."
        )
    scale = scale or _infer_unit_scale(table, pd.DataFrame(raw_ratings))
    labels = pd.DataFrame(index=range(len(table)))
    if scale:
        for name, ratings in raw_ratings.items():
            labels[name] = normalize_ratings(ratings, name, scale, table.make_error)
    cells = pd.Series(manifest.get_text("word"), dtype="str")
    labels["word"] = map_distinct(cells, parse_word)
    labels["no_agreement"] = cells.str.lower().isin(NO_AGREEMENT)
    return labels, scale


def _infer_unit_scale(table: TextTable, raw_ratings: pd.DataFrame) -> Scale | None:
    """Return 0:1 if the ratings are clearly on it. No other scale is ever assumed."""
    values = raw_ratings.to_numpy(np.float64)
    is_rated = ~np.isnan(values)
    if not is_rated.any():
        return None
    is_outside = (values < 0) | (values > 1)
    # Only 0s and 1s could also be the low end of a longer scale.
    if not is_outside.any() and ((values > 0) & (values < 1)).any():
        return Scale(0, 1)
    row, column = np.argwhere(is_outside if is_outside.any() else is_rated)[0]
    raise table.make_error(
        int(row),
        f"{raw_ratings.columns[column]} is {values[row, column]:g}, but the scale is unknown. The "
        f"ratings run from {np.nanmin(values):g} to {np.nanmax(values):g}. State the ends of the "
        "scale that raters saw as `scale` (LOW:HIGH), or for this file alone as "
        f"{table.path.name}@LOW:HIGH.",
    )


def _read_metadata(manifest: Manifest, *, has_channels: bool) -> pd.DataFrame:
    """Return the speaker, split and rater, and the user's other columns as text."""
    metadata = pd.DataFrame(index=range(len(manifest)))
    for field in ("speaker", "rater"):
        if field in manifest:
            metadata[field] = pd.Series(manifest.get_names(field), dtype="str")
    if "split" in manifest:
        metadata["split"] = map_distinct(manifest.get_text("split"), parse_split)

    text_fields = _FIELDS_KEPT_AS_TEXT - {"channel"} if has_channels else _FIELDS_KEPT_AS_TEXT
    titles = manifest.schema.columns
    consumed_names = {titles[field] for field in titles.keys() - text_fields}
    for name in manifest.table.names:
        if name not in consumed_names:
            cells = pd.Series(manifest.table.get_text(name), dtype="str")
            is_reserved = name in CLIP_COLUMNS or name == "channel"
            metadata[f"manifest_{name}" if is_reserved else name] = cells.mask(cells == "")
    return metadata


def _reject_duplicates(table: TextTable, ids: Text) -> None:
    if (is_duplicate := ids.duplicated()).any():
        index = int(is_duplicate.argmax())
        first_index = int((ids == ids[index]).argmax())
        raise table.make_error(
            index,
            f"{ids[index]} is also in row {table.get_row_number(first_index)}. Delete one "
            "of them, or tell them apart with a rater column, with start and end, or with channel.",
        )


def _aggregate_ratings(
    rows: pd.DataFrame, error: RowErrorFactory
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split one row per rating into clips and ratings.

    A clip gets the mean of its raters and their most chosen word. A row that repeats a named
    rater's answer is dropped; a different answer is kept, but the rater still counts once.

    Args:
        rows: `id`, `rater`, `word` and any other columns, with a default index.
        error: Makes the error for a row whose speaker or split contradicts an earlier one.
    """
    rows = rows.drop(columns="no_agreement", errors="ignore")
    dimensions = [name for name in DIMENSIONS if name in rows]
    rating_columns = ["rater", "word", *dimensions]
    clip_indices, _ = rows["id"].factorize()
    by_clip = rows.groupby(clip_indices)

    clips = pd.DataFrame()
    for name in rows.columns.drop(rating_columns):
        first = by_clip[name].first()
        differs = rows[name].notna() & (rows[name] != first.take(clip_indices).set_axis(rows.index))
        if not differs.any():
            clips[name] = first
        elif name in {"speaker", "split"}:
            index = int(differs.argmax())
            raise error(
                index,
                f"{rows['id'][index]} has the {name} {rows[name][index]} here and "
                f"{first[clip_indices[index]]} in an earlier row. Give each clip one {name}.",
            )
        else:
            rating_columns.append(name)

    is_named = rows["rater"].notna()
    is_duplicate = is_named & rows.duplicated(["id", "rater", "word", *dimensions])
    if is_duplicate.any():
        logger.warning(
            "Ignoring %d rows that repeat a rater's answer for a clip, such as %s.",
            is_duplicate.sum(),
            rows["id"][is_duplicate].iloc[0],
        )
    ratings = rows.loc[~is_duplicate, ["id", *rating_columns]]

    # Each anonymous row is a rater of its own.
    rater_codes = pd.Series(rows["rater"].factorize()[0]).where(is_named, -1 - rows.index)
    keys = [pd.Series(clip_indices)[~is_duplicate], rater_codes[~is_duplicate]]
    rater_means = ratings[dimensions].groupby(keys).mean()
    votes = rows[~(is_named & rows.duplicated(["id", "rater", "word"]))]
    clips = clips.join(rater_means.groupby(level=0).mean())
    return clips.join(compute_plurality(clips["id"], votes)), ratings


def join_ratings_files(corpora: Sequence[Corpus]) -> list[Corpus]:
    """Join each set of ratings tables that are about the same recordings. Keep the others."""
    groups: list[list[int]] = []
    for index, corpus in enumerate(corpora):
        related = [
            group
            for group in groups
            if any(_rate_same_recordings(corpora[other], corpus) for other in group)
        ]
        groups = [group for group in groups if group not in related]
        groups.append(sorted([index, *(other for group in related for other in group)]))
    return [_join_corpora([corpora[index] for index in group]) for group in sorted(groups)]


def _rate_same_recordings(first: Corpus, second: Corpus) -> bool:
    if any(corpus.layout != "manifest" or corpus.ratings.empty for corpus in (first, second)):
        return False
    shared = first.clips.merge(second.clips, on="id")
    path_pairs = set(zip(shared["audio_x"], shared["audio_y"], strict=True))
    existing_pairs = [
        pair for pair in path_pairs if pair[0] != pair[1] and all(map(os.path.isfile, pair))
    ]
    if not all(filecmp.cmp(*pair, shallow=False) for pair in existing_pairs):
        return False
    if existing_pairs or not set(first.clips["audio"]).isdisjoint(second.clips["audio"]):
        return True
    # Without the audio, equal ids from different raters are the only evidence.
    return bool(path_pairs) and _get_rater_keys(first) != _get_rater_keys(second)


def _get_rater_keys(corpus: Corpus) -> set[str]:
    return set(map(normalize_name, corpus.ratings["rater"].dropna().unique()))


def _join_corpora(corpora: Sequence[Corpus]) -> Corpus:
    if len(corpora) == 1:
        return corpora[0]
    tables = list(map(_expand_ratings, corpora))
    rows = pd.concat(tables, ignore_index=True)
    table_indices = np.repeat(range(len(tables)), list(map(len, tables)))
    sources = [corpora[index].name for index in table_indices]

    # One clip may have two ids, or one id may resolve to two copies of which one is missing.
    location = [rows[name] for name in _LOCATION_COLUMNS if name in rows]
    rows["id"] = rows["id"].groupby(location, dropna=False).transform("first")
    existing = map_distinct(rows["audio"], lambda path: path if os.path.isfile(path) else None)
    fallback = rows["audio"].groupby(rows["id"]).transform("first")
    rows["audio"] = existing.groupby(rows["id"]).transform("first").fillna(fallback)
    for name in ("speaker", "rater"):
        rows[name] = map_distinct(rows[name], NameRegistry().register)

    _reject_ambiguous_raters(rows, sources, table_indices)
    clips, ratings = _aggregate_ratings(
        rows, lambda index, message: InputError(f"{sources[index]}: {message}")
    )
    scales = {corpus.scale for corpus in corpora}
    name = "+".join(dict.fromkeys(corpus.name for corpus in corpora))
    return Corpus.from_tables(
        name, "manifest", clips, ratings, scales.pop() if len(scales) == 1 else None
    )


def _reject_ambiguous_raters(rows: pd.DataFrame, sources: list[str], table_indices: Any) -> None:
    """Raise `InputError` if one name has answers for a clip that no single table holds together.

    They may come from two people or be one person's revision, and the two give different means
    and agreement. Equal answers are a copy, as in a later export of the same ratings.
    """
    answers = pd.util.hash_pandas_object(rows[["word", *DIMENSIONS]].round(6), index=False)
    named = rows[["id", "rater"]].assign(answer=answers, table=table_indices).dropna()
    named["table_count"] = named.groupby(["id", "rater", "table"])["answer"].transform("nunique")
    by_clip = named.groupby(["id", "rater"])
    conflicts = named[
        by_clip["answer"].transform("nunique") > by_clip["table_count"].transform("max")
    ]
    if conflicts.empty:
        return
    clip_id, rater = conflicts.iloc[0][["id", "rater"]]
    first = conflicts[(conflicts["id"] == clip_id) & (conflicts["rater"] == rater)]
    names = " and ".join(sources[index] for index in first.drop_duplicates("table").index)
    raise InputError(
        f"The rater {rater} gives {clip_id} different answers in {names}. If these are different "
        "people or sessions, rename the rater in one file. If one file revises the other, name "
        "only the newer one."
    )


def _expand_ratings(corpus: Corpus) -> pd.DataFrame:
    """Return one row per rating, with the columns of its clip."""
    clip_columns = corpus.clips.columns.difference(corpus.ratings.columns, sort=False)
    return corpus.ratings.merge(corpus.clips[["id", *clip_columns]], on="id", how="left")
