"""The columns that statistics need, in about 60 bytes a row."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from affectmap.avd.scale import DIMENSIONS, Indices
from affectmap.statistics.batches import (
    PROBABILITY_PREFIX,
    SHARD_PATTERN,
    STATUSES,
    find_scored_rows,
    get_speech_seconds,
)
from affectmap.statistics.estimators import index_cells
from affectmap.statistics.source import RowSource

BLOCK_SECONDS = 30
CLUSTER_UNITS = ("speaker", "recording", f"{BLOCK_SECONDS} s block")

_MIN_SPEAKER_COUNT, _MIN_RECORDING_COUNT = 2, 5
_UNKNOWN_SPEAKER = 0


def load_observations(
    source: RowSource, keys: Sequence[str], *, for_pairing: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read a source.

    Args:
        source: The input.
        keys: The columns to group or pair by.
        for_pairing: Whether to keep `file` and the words' probabilities too.

    Returns:
        The observations, and their `keys` as text. Observations have the dimensions, a
        categorical `status` and `word`, `seconds` of speech (0 in a row without a word), and
        hashes that identify the `speaker` and the `recording`, and the index of the time `block`.
    """
    chunks = defaultdict[str, list[Any]](list)
    key_chunks = []
    row_counts: list[int] = []
    for table, key_columns, _ in source.iter_batches(_is_probability, keys):
        columns = _extract_columns(table, sum(row_counts), source.info.words, for_pairing)
        for name in columns.keys() - chunks.keys():  # The words may differ between batches.
            chunks[name] += [np.full(row_count, np.nan, np.float32) for row_count in row_counts]
        for name, arrays in chunks.items():
            arrays.append(columns[name] if name in columns else np.full(len(table), np.nan))
        key_chunks.append(pa.table(list(map(_copy_text, key_columns)), names=list(keys)))
        row_counts.append(len(table))
    release_memory()
    # One column at a time, so that no more than one is held twice.
    observations = {name: _concatenate(chunks.pop(name)) for name in sorted(chunks)}
    for name, categories in (("status", STATUSES), ("word", source.info.words)):
        observations[name] = pd.Categorical.from_codes(observations[name], pd.Index(categories))
    release_memory()
    return pd.DataFrame(observations, copy=False), pa.concat_tables(key_chunks).to_pandas()


def release_memory() -> None:
    """Return the free pages of Arrow's pool and of the C heap, which cannot reuse each other's."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()


def _is_probability(name: str) -> bool:
    return name.startswith(PROBABILITY_PREFIX)


def _extract_columns(
    table: pa.Table, first_index: int, words: list[str], for_pairing: bool
) -> dict[str, Any]:
    is_scored = find_scored_rows(table)
    has_id = "id" in table.column_names
    ids = table["id"].cast(pa.string()) if has_id else pa.nulls(len(table), pa.string())
    names = pc.binary_join_element_wise(table["file"], ids, "/", null_handling="replace")
    # An array of samples has no name, so each of its rows counts as a recording.
    row_numbers = np.arange(first_index + 1, first_index + len(table) + 1, dtype=np.uint64)
    has_speaker = table["speaker"].is_valid().to_numpy()
    word_codes = pc.index_in(table["word"], pa.array(words, pa.string())).fill_null(-1).to_numpy()
    columns = {
        **{name: np.where(is_scored, table[name].to_numpy(), np.nan) for name in DIMENSIONS},
        "status": pc.index_in(table["status"], pa.array(STATUSES)).to_numpy().astype(np.int8),
        "word": np.where(is_scored, word_codes, -1),
        "seconds": np.where(is_scored, get_speech_seconds(table), 0),
        "speaker": np.where(has_speaker, hash_text(table["speaker"]), _UNKNOWN_SPEAKER),
        "recording": np.where(pc.equal(names, "/").to_numpy(), row_numbers, hash_text(names)),
        "block": (np.nan_to_num(table["start"].to_numpy()) // BLOCK_SECONDS).astype(np.uint32),
    }
    if for_pairing:
        # A clip in a shard is named by both columns, and one in memory by its id.
        is_in_shard = pc.and_kleene(
            ids.is_valid(), pc.match_substring_regex(table["file"], SHARD_PATTERN)
        )
        files = pc.coalesce(pc.if_else(is_in_shard, names, table["file"]), ids)
        columns["file"] = _copy_text(files)
        for name in filter(_is_probability, table.column_names):
            columns[name] = table[name].to_numpy().astype(np.float32)
    return columns


def _copy_text(column: pa.ChunkedArray) -> pa.Array:
    """Copy text, in pandas' type, to the C heap. There it pins no pages of Arrow's own pool."""
    return pa.concat_arrays(column.cast(pa.large_string()).chunks, pa.system_memory_pool())


def _concatenate(arrays: list[Any]) -> Any:
    is_text = isinstance(arrays[0], pa.Array)
    return pa.chunked_array(arrays).to_pandas() if is_text else np.concatenate(arrays)


def hash_text(column: pa.ChunkedArray) -> Any:
    """Return a 64-bit hash of each cell, which is the same in every batch."""
    encoded = column.fill_null("").combine_chunks().dictionary_encode()
    distinct = encoded.dictionary.to_numpy(zero_copy_only=False)
    return pd.util.hash_array(distinct, categorize=False)[encoded.indices.to_numpy()]


def count_distinct(group_indices: Indices, ids: Any, group_count: int) -> Indices:
    """Return the number of distinct `ids` in each group."""
    return np.bincount(index_cells(group_indices, ids)[1], minlength=group_count)


def count_speakers(observations: pd.DataFrame, group_indices: Indices, group_count: int) -> Indices:
    speakers = observations["speaker"].to_numpy()
    is_known = (speakers != _UNKNOWN_SPEAKER) & (observations["seconds"].to_numpy() > 0)
    return count_distinct(group_indices[is_known], speakers[is_known], group_count)


def assign_clusters(
    observations: pd.DataFrame, group_indices: Indices, group_count: int
) -> tuple[NDArray[np.uint64], list[str]]:
    """Choose the units that are taken to be independent within each group.

    They are speakers if the group has two or more, else recordings if it has five or more, else
    30 s blocks. Among speakers, a recording with an unknown speaker is a unit of its own.

    Returns:
        Each row's cluster id, and each group's entry of `CLUSTER_UNITS`.
    """
    speakers, recordings, blocks = (
        observations[name].to_numpy() for name in ("speaker", "recording", "block")
    )
    is_scored = observations["seconds"].to_numpy() > 0
    speaker_counts = count_speakers(observations, group_indices, group_count)
    is_counted = is_scored & (speaker_counts < _MIN_SPEAKER_COUNT)[group_indices]
    recording_counts = count_distinct(
        group_indices[is_counted], recordings[is_counted], group_count
    )
    levels = np.select(
        [speaker_counts >= _MIN_SPEAKER_COUNT, recording_counts >= _MIN_RECORDING_COUNT], [0, 1], 2
    ).astype(np.int8)
    row_levels = levels[group_indices]
    clusters = np.where((row_levels == 0) & (speakers != _UNKNOWN_SPEAKER), speakers, recordings)
    uses_blocks = row_levels == 2
    clusters[uses_blocks] ^= pd.util.hash_array(blocks[uses_blocks])
    return clusters, [CLUSTER_UNITS[level] for level in levels]
