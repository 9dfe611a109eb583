"""Matches the clips of two inputs by a key."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from affectmap.avd.scale import DIMENSIONS
from affectmap.errors import InputError
from affectmap.statistics.batches import (
    PROBABILITY_PREFIX,
    get_path_tails,
    get_words,
)
from affectmap.statistics.observations import release_memory

SIDES = ("a", "b")

_MAX_DIRECTORY_COUNT = 8


@dataclass(frozen=True, eq=False)
class Matching:
    """The outcome of pairing.

    Attributes:
        keys: Each pair's key.
        clips: For each side, observations with one row for each pair.
        unpaired: The `side`, `key`, `file` and `reason` of every other clip.
        has_merged_rows: Whether any key has several rows on a side.
    """

    keys: "pd.Series[str]"
    clips: Sequence[pd.DataFrame]
    unpaired: pd.DataFrame
    has_merged_rows: bool


NO_MATCHING = Matching(
    pd.Series(dtype=str), (), pd.DataFrame(columns=["side", "key", "file", "reason"]), False
)


def match_clips(
    observations: Sequence[pd.DataFrame], key_columns: Sequence[pd.DataFrame], keys: Sequence[str]
) -> Matching:
    """Pair the clips that have the same key and a word on both sides.

    Args:
        observations: Each side's rows. If there are pairs, their columns move to the result, so
            that none is held twice.
        key_columns: Each side's columns for `keys` other than `stem`.
        keys: The names that make up the key. The default is `stem`.

    Raises:
        InputError: `keys` is given, but no row of one side has it.
    """
    indices_by_side, key_names = _index_keys(_get_key_parts(observations, key_columns, keys))
    release_memory()
    for side_name, indices in zip(SIDES, indices_by_side, strict=True):
        if keys and (indices < 0).all():
            raise InputError(f"The key {','.join(keys)} is empty in every row of {side_name}.")
    if not len(key_names):
        return NO_MATCHING
    sides = [
        _KeyedRows(rows, indices, len(key_names))
        for rows, indices in zip(observations, indices_by_side, strict=True)
    ]
    is_paired = np.logical_and(*(side.has_word for side in sides))
    unpaired = pd.concat(
        [_list_unpaired(sides, index, is_paired, key_names) for index in (0, 1)], ignore_index=True
    )
    if not is_paired.any():
        return replace(NO_MATCHING, unpaired=unpaired)
    has_merged_rows = any(side.has_repeated_keys for side in sides)
    clips = [side.merge_rows(is_paired) for side in sides]
    return Matching(key_names.filter(is_paired).to_pandas(), clips, unpaired, has_merged_rows)


class _KeyedRows:
    """One side's observations, by key index.

    Attributes:
        first_rows: Each key's first row, -1 if this side lacks the key.
        has_word: Whether each key has a row with speech time.
    """

    def __init__(self, observations: pd.DataFrame, key_indices: Any, key_count: int) -> None:
        self.observations, self.has_key = observations, key_indices >= 0
        self._indices, self._key_count = key_indices.clip(0), key_count
        distinct, positions = np.unique(key_indices, return_index=True)
        self.first_rows = np.full(key_count, -1, np.int32)
        self.first_rows[distinct[distinct >= 0]] = positions[distinct >= 0]
        self.has_repeated_keys = self.has_key.sum() > np.count_nonzero(distinct >= 0)
        self.has_word = self._sum_by_key(observations["seconds"].to_numpy()) > 0

    def merge_rows(self, is_kept: Any) -> pd.DataFrame:
        """Reduce the rows of each kept key to one clip, weighting by speech time."""
        rows = self.observations
        weights = rows.pop("seconds").to_numpy()
        clips: dict[str, Any] = {"seconds": self._sum_by_key(weights)[is_kept]}
        for name in [*DIMENSIONS, *(PROBABILITY_PREFIX + word for word in get_words(rows.columns))]:
            values = rows.pop(name).to_numpy()
            totals = self._sum_by_key(weights * np.nan_to_num(values))
            with np.errstate(invalid="ignore"):
                totals /= self._sum_by_key(weights * ~np.isnan(values))
            clips[name] = totals[is_kept].astype(values.dtype, copy=False)
        for name in ("file", "speaker", "recording", "block"):
            clips[name] = rows.pop(name).array.take(self.first_rows[is_kept])

        # The word with the most speech time. For a single row that is the row's own word.
        words = rows["word"].cat
        best_codes, best_seconds = np.full(self._key_count, -1, np.int32), np.zeros(self._key_count)
        for code in range(len(words.categories)):
            seconds = self._sum_by_key(weights * (words.codes.to_numpy() == code))
            best_codes[seconds > best_seconds] = code
            np.maximum(seconds, best_seconds, out=best_seconds)
        clips["word"] = pd.Categorical.from_codes(best_codes[is_kept], words.categories)
        release_memory()
        return pd.DataFrame(clips, copy=False)

    def _sum_by_key(self, values: Any) -> Any:
        return np.bincount(self._indices, values * self.has_key, self._key_count)


def _get_key_parts(
    observations: Sequence[pd.DataFrame], key_columns: Sequence[pd.DataFrame], keys: Sequence[str]
) -> list[list[pa.Array]]:
    names = [_to_arrow(side["file"]) for side in observations]
    if not keys and all(pc.min(side) == pc.max(side) for side in names):
        has_one_clip = (side.null_count == 0 or len(side) == 1 for side in names)
        if all(has_one_clip):
            stem = pa.scalar(get_path_tails(names[0][:1], 0)[0].as_py() or "clip", names[0].type)
            return [[pa.chunked_array([pa.repeat(stem, len(side))])] for side in names]
    keys = keys or ["stem"]
    stems = _make_stem_keys(names) if "stem" in map(str.lower, keys) else names
    return [
        [side_stems if key.lower() == "stem" else _to_arrow(columns[key]) for key in keys]
        for side_stems, columns in zip(stems, key_columns, strict=True)
    ]


def _list_unpaired(
    sides: Sequence[_KeyedRows], side_index: int, is_paired: Any, key_names: pa.Array
) -> pd.DataFrame:
    own, other = sides[side_index], sides[1 - side_index]
    other_name = SIDES[1 - side_index].upper()
    indices = np.flatnonzero((own.first_rows >= 0) & ~is_paired)
    rows = own.observations[["file", "status"]].iloc[own.first_rows[indices]]
    is_absent = other.first_rows[indices] < 0
    reasons = pa.array([f"no word in {other_name}", f"not in {other_name}"]).take(1 * is_absent)
    statuses = pa.array(rows["status"]).cast(pa.string())
    keyed = {
        "key": key_names.take(indices).to_pandas(),
        "file": rows["file"].reset_index(drop=True),
        "reason": pc.if_else(own.has_word[indices], reasons, statuses).to_pandas(),
    }
    keyless = own.observations.loc[~own.has_key, ["file"]].assign(reason="empty key")
    listed = pd.concat([pd.DataFrame(keyed), keyless])
    return listed.assign(side=SIDES[side_index].upper())[NO_MATCHING.unpaired.columns]


def _to_arrow(column: "pd.Series[Any]") -> pa.Array:
    return pa.table({"text": column})["text"].cast(pa.large_string())


def _make_stem_keys(names_by_side: Sequence[pa.Array]) -> list[pa.Array]:
    """Return each clip's stem, with as many directories as make it unambiguous on both sides.

    A name that stays ambiguous, such as `x.wav` beside `x.mp3`, is its own key.
    """
    keys = [get_path_tails(names, 0) for names in names_by_side]
    release_memory()
    for directory_count in range(1, _MAX_DIRECTORY_COUNT + 2):
        ambiguous = pa.concat_arrays(list(map(_find_ambiguous_keys, names_by_side, keys)))
        if not len(ambiguous):
            break
        for side, names in enumerate(names_by_side):
            is_last = directory_count > _MAX_DIRECTORY_COUNT
            longer = names if is_last else get_path_tails(names, directory_count)
            keys[side] = pc.if_else(pc.is_in(keys[side], ambiguous), longer, keys[side])
    return keys


def _find_ambiguous_keys(names: pa.Array, keys: pa.Array) -> pa.Array:
    """Return the keys that stand for more than one name."""
    if pc.count_distinct(keys, "all").as_py() == len(keys):
        return pa.array([], keys.type)
    order = pc.sort_indices(keys)
    names, keys = names.take(order), keys.take(order)
    is_ambiguous = pc.and_(pc.equal(keys[1:], keys[:-1]), pc.not_equal(names[1:], names[:-1]))
    return keys[1:].filter(is_ambiguous).unique()


def _index_keys(columns_by_side: Sequence[Sequence[Any]]) -> tuple[list[Any], pa.Array]:
    """Number the keys of both sides together.

    Args:
        columns_by_side: For each side, the text columns that make up its key.

    Returns:
        For each side, each row's key index, -1 if a cell is empty; and the keys as text.
    """
    separator = pa.scalar(" / ", pa.large_string())
    keys_a, keys_b = (
        pc.binary_join_element_wise(*columns, separator) if len(columns) > 1 else columns[0]
        for columns in columns_by_side
    )
    release_memory()
    encoded = pa.chunked_array([*keys_a.chunks, *keys_b.chunks]).dictionary_encode()
    indices = np.concatenate([chunk.indices.fill_null(-1).to_numpy() for chunk in encoded.chunks])
    return np.split(indices, [len(keys_a)]), encoded.chunks[-1].dictionary
