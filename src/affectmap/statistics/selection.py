"""`select`: the rows that match a word or ranges, ranked, balanced and limited."""

import math
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from affectmap.avd.lexicon import DEFAULT_WORDS
from affectmap.avd.results import Status
from affectmap.avd.scale import DIMENSIONS
from affectmap.errors import InputError
from affectmap.inference.analyzer import Analyzer
from affectmap.model.model import LexiconSource, Words
from affectmap.output.destination import DATA_FORMATS, choose_format
from affectmap.statistics.batches import (
    PROBABILITY_PREFIX,
    find_scored_rows,
    get_durations,
    split_names,
)
from affectmap.statistics.manifest import AudioLocator, to_manifest_table, write_manifest
from affectmap.statistics.observations import hash_text
from affectmap.statistics.report import format_duration
from affectmap.statistics.source import Rows, RowSource, ScoringOptions, SourceInfo
from affectmap.utils.files import StrPath, is_stream

Range = tuple[float | None, float | None]
"""Inclusive bounds. None leaves an end open."""

_CHUNK_ROWS = 100_000


class _TableSpool:
    """Stores tables whose columns may differ, and returns any of their rows as one table."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by the finalizer)
        weakref.finalize(self, self._file.close)
        self._offsets: list[int] = []
        self._row_starts = [0]
        self._types: dict[str, pa.DataType] = {}

    def append(self, table: pa.Table) -> None:
        for name, data_type in zip(table.column_names, table.schema.types, strict=True):
            if self._types.setdefault(name, data_type) != data_type:
                self._types[name] = pa.string()
        self._offsets.append(self._file.seek(0, 2))
        with pa.ipc.new_stream(self._file, table.schema) as writer:
            writer.write_table(table)
        self._row_starts.append(self._row_starts[-1] + len(table))

    def take(self, indices: Any) -> pa.Table:
        """Return these rows in this order. A column whose type varies becomes text."""
        order = np.argsort(indices)
        sorted_indices = indices[order]
        boundaries = np.searchsorted(sorted_indices, self._row_starts)
        parts = []
        for part_index in np.flatnonzero(np.diff(boundaries)):
            self._file.seek(self._offsets[part_index])
            table = pa.ipc.open_stream(self._file).read_all()
            selected = sorted_indices[boundaries[part_index] : boundaries[part_index + 1]]
            parts.append(self._conform(table.take(selected - self._row_starts[part_index])))
        return pa.concat_tables(parts).take(np.argsort(order))

    def _conform(self, table: pa.Table) -> pa.Table:
        names = set(table.column_names)
        return pa.table(
            {
                name: table[name].cast(kind) if name in names else pa.nulls(len(table), kind)
                for name, kind in self._types.items()
            }
        )


@dataclass(frozen=True, eq=False)
class Selection:
    """The selected rows, in the order of selection. They wait in a temporary file until read.

    Attributes:
        duration_seconds: Their total duration.
        match_count: How many rows matched, before `top`, `hours` and `balance` applied.
        unsure_excluded_count: How many more would have matched, but are `unsure`.
        source: The input's models, words and status counts.
        notes: How well the limit and the balance were met.
    """

    duration_seconds: float
    match_count: int
    unsure_excluded_count: int
    source: SourceInfo = field(repr=False)
    notes: list[str]
    _spool: _TableSpool = field(repr=False)
    _indices: Any = field(repr=False)
    _audio_root: StrPath | None = field(repr=False)
    _has_tags: bool = field(repr=False)

    def __len__(self) -> int:
        return len(self._indices)

    def to_dataframe(self) -> pd.DataFrame:
        """Return the columns of the CSV manifest, with absolute paths in `file`."""
        frame: pd.DataFrame = pa.concat_tables(self._iter_tables()).to_pandas()
        return frame

    def write(
        self, path: StrPath | None, *, output_format: str | None = None, overwrite: bool = False
    ) -> None:
        """Write a manifest, which works from any directory.

        Clips inside shards are extracted to `<stem>_audio` beside it, unless `path` is None.

        Args:
            path: The file, or None for standard output.
            output_format: `csv`, `parquet`, or `jsonl`, which NeMo reads too. The default follows
                the extension of `path`.
            overwrite: Whether to replace a file that may hold manual work.

        Raises:
            InputError: The format is unknown, or `path` is an input or may hold manual work.
        """
        output_format = self.choose_format(path, output_format)
        directory = None
        if path and not is_stream(Path(path)):
            directory = Path(os.path.abspath(path)).with_name(f"{Path(path).stem}_audio")
        write_manifest(self._iter_tables(directory), path, output_format, overwrite, self.source)

    @staticmethod
    def choose_format(path: StrPath | None, output_format: str | None) -> str:
        """Return the format that `write` would use, or raise `InputError` as it would."""
        output = Path(path) if path else None
        default = {"": "csv", ".json": "jsonl"}.get(output.suffix.lower() if output else "")
        return choose_format(output_format or default, output, DATA_FORMATS)

    def __str__(self) -> str:
        duration, unsure_count = format_duration(self.duration_seconds), self.unsure_excluded_count
        text = f"{len(self):,} of {self.match_count:,} matching rows, {duration}"
        return f"{text}; {unsure_count:,} unsure left out" if unsure_count else text

    def _iter_tables(self, extraction_directory: Path | None = None) -> Iterator[pa.Table]:
        locator = AudioLocator(self._audio_root, extraction_directory)
        for start in range(0, len(self), _CHUNK_ROWS):
            table = self._spool.take(self._indices[start : start + _CHUNK_ROWS])
            yield to_manifest_table(table, locator, self._has_tags)
        locator.log_warnings()


def select(
    rows: Rows,
    *,
    word: str | Iterable[str] | None = None,
    arousal: Range | None = None,
    valence: Range | None = None,
    dominance: Range | None = None,
    duration: Range | None = None,
    min_confidence: float | None = None,
    include_unsure: bool = False,
    top: int | None = None,
    hours: float | None = None,
    balance: str | Iterable[str] | None = None,
    sort_by: str | None = None,
    ascending: bool = False,
    seed: int = 0,
    tags: bool = False,
    audio_root: StrPath | None = None,
    model: StrPath | Analyzer | None = None,
    words: Words | None = None,
    lexicon: LexiconSource | None = None,
) -> Selection:
    """Select the rows that meet every condition.

    Rows are ranked by `sort_by`; else by confidence, if `word` is given; else at random, if there
    is a limit; else they keep their order.

    Args:
        rows: Stored outputs of `analyze` or `timeline`, their results, a DataFrame, or audio.
        word: The word that a row must have, or several alternatives.
        arousal: An inclusive range such as `(0.6, None)`, within 0 to 1.
        valence: A range, as for `arousal`.
        dominance: A range, as for `arousal`.
        duration: A range of `end - start`, in seconds.
        min_confidence: The lowest probability that a row's word may have.
        include_unsure: Whether an `unsure` row may match `word`. Without `word` it always may.
        top: The largest number of rows.
        hours: The largest total duration.
        balance: Columns such as `speaker`, whose groups contribute equally: in duration with
            `hours`, else in rows. Under a limit, the others make up for a group that runs out.
            Without one, every group gives as many rows as the smallest.
        sort_by: A dimension, `confidence`, `duration` or `p_<word>`, highest first.
        ascending: Whether the lowest `sort_by` comes first.
        seed: The seed of the random ranking.
        tags: Whether to add each dimension's bin and a `style` description.
        audio_root: The directory that relative paths start from, if the rows do not record it.
        model: For audio, a model's directory or a loaded model.
        words: For audio, the words to choose from. The default is the usual ones and `word`.
        lexicon: For audio, definitions of words.

    Returns:
        The selection, to write as a manifest or to convert to a DataFrame.

    Raises:
        InputError: An argument or the input is invalid, or no row is selected.
        ModelError: The input is audio, and the model cannot be loaded.
    """
    ranges = {"arousal": arousal, "valence": valence, "dominance": dominance, "duration": duration}
    ranges["confidence"] = None if min_confidence is None else (min_confidence, None)
    criteria = _Criteria(
        [name.lower() for name in split_names(word)],
        {name: _check_range(name, bounds) for name, bounds in ranges.items() if bounds is not None},
        include_unsure,
    )
    _check_limits(top, hours, sort_by, ascending)
    AudioLocator(audio_root)  # Rejects a missing directory before any audio is scored.
    default_words = list(dict.fromkeys([*DEFAULT_WORDS, *criteria.words]))
    scoring = ScoringOptions(model, words, lexicon, default_words)
    source = RowSource(rows, "rows", scoring)
    scoring.reject_unused(source)
    keys, sort_by = split_names(balance), sort_by or ("confidence" if criteria.words else None)

    spool = _TableSpool()
    candidates, unsure_count = _collect_candidates(source, criteria, sort_by, keys, spool)
    if candidates.empty:
        raise InputError(_explain_no_match(source.info, criteria, unsure_count))
    _require_words(source.info, criteria.words)
    has_limit = top is not None or hours is not None or bool(keys)
    if sort_by:
        scores = candidates["score"].to_numpy()
        order = np.argsort(scores if ascending else -scores, kind="stable")
    elif has_limit:
        order = np.random.default_rng(seed).permutation(len(candidates))
    else:
        order = np.arange(len(candidates))
    ranked = candidates.iloc[order]
    chosen = _apply_limits(_interleave_groups(ranked, top, hours) if keys else ranked, top, hours)
    return Selection(
        float(chosen["duration"].sum()),
        len(candidates),
        unsure_count,
        source.info,
        _make_notes(candidates, chosen, keys, top, hours),
        spool,
        chosen.index.to_numpy(),
        audio_root,
        tags,
    )


@dataclass(frozen=True)
class _Criteria:
    words: Sequence[str]
    ranges: Mapping[str, tuple[float, float]]
    include_unsure: bool

    def match_rows(self, table: pa.Table) -> tuple[Any, int]:
        """Return a mask of the matching rows, and how many fail only by being `unsure`."""
        is_match = find_scored_rows(table)
        for name, (low, high) in self.ranges.items():
            values = _get_values(table, name)
            is_match = is_match & (low <= values) & (values <= high)
        if not self.words:
            return is_match, 0
        has_word = pc.is_in(table["word"], pa.array(self.words))
        is_match = is_match & has_word.to_numpy()
        if self.include_unsure:
            return is_match, 0
        is_unsure = pc.equal(table["status"], Status.UNSURE.value).to_numpy()
        return is_match & ~is_unsure, int(np.count_nonzero(is_match & is_unsure))


def _get_values(table: pa.Table, name: str) -> Any:
    if name == "duration":
        return get_durations(table).round(9)  # So that 1.1 s to 4.1 s is exactly 3 s.
    if name not in table.column_names:
        raise InputError(f"sort_by is {name!r}, but the rows have no such column.")
    return table[name].to_numpy()


def _check_range(name: str, bounds: Range) -> tuple[float, float]:
    maximum = math.inf if name == "duration" else 1
    try:
        low, high = bounds
        low, high = 0.0 if low is None else float(low), maximum if high is None else float(high)
    except (TypeError, ValueError):
        raise InputError(f"{name} is {bounds!r}, but must be a pair such as (0.6, None).") from None
    if not 0 <= low <= high <= maximum:
        raise InputError(
            f"The range of {name} is {low:g} to {high:g}, but must ascend within 0 to {maximum:g}."
        )
    return low, high


def _check_limits(
    top: int | None, hours: float | None, sort_by: str | None, ascending: bool
) -> None:
    if top is not None and not (isinstance(top, int | np.integer) and top > 0):
        raise InputError(f"top is {top!r}, but must be a positive integer.")
    if hours is not None and not hours > 0:
        raise InputError(f"hours is {hours!r}, but must be positive.")
    if ascending and not sort_by:
        raise InputError("ascending needs a column to sort by.")
    names = (*DIMENSIONS, "confidence", "duration")
    if sort_by and sort_by not in names and not sort_by.startswith(PROBABILITY_PREFIX):
        raise InputError(f"Cannot sort by {sort_by!r}. Use {', '.join(names)} or p_<word>.")


def _collect_candidates(
    source: RowSource, criteria: _Criteria, sort_by: str | None, keys: list[str], spool: _TableSpool
) -> tuple[pd.DataFrame, int]:
    """Append the matching rows to `spool`.

    Returns:
        Their `score`, `duration` and `group`, and the number of `unsure` rows that were excluded.
    """
    parts, unsure_count = [], 0
    for table, key_columns, path in source.iter_batches(lambda _: True, keys):
        is_match, excluded_count = criteria.match_rows(table)
        unsure_count += excluded_count
        table = table.filter(is_match)
        if not len(table):
            continue
        groups = np.zeros(len(table), np.uint64)
        for column in key_columns:
            groups = pd.util.hash_array(groups) ^ hash_text(column.filter(is_match))
        scores = _get_values(table, sort_by) if sort_by else np.zeros(len(table))
        durations = np.nan_to_num(get_durations(table))
        parts.append(pd.DataFrame({"score": scores, "duration": durations, "group": groups}))
        spool.append(AudioLocator.add_origin(table, path))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(), unsure_count


def _require_words(source: SourceInfo, words: Sequence[str]) -> None:
    if unknown := [word for word in words if word not in source.words]:
        raise InputError(
            f"{source.name} chose from the words {', '.join(source.words)}, so no row can be "
            f"{unknown[0]!r}. Run analyze again with that word among its words."
        )


def _explain_no_match(source: SourceInfo, criteria: _Criteria, unsure_count: int) -> str:
    _require_words(source, criteria.words)
    message = f"None of the {sum(source.status_counts.values()):,} rows of {source.name} matches."
    if unsure_count:
        return f"{message} Include unsure rows to get {unsure_count:,}."
    return f"{message} Widen the conditions; summarize shows the rows' words and ranges."


def _interleave_groups(ranked: pd.DataFrame, top: int | None, hours: float | None) -> pd.DataFrame:
    """Reorder so that the group that has contributed least gives its best remaining row next."""
    groups = ranked.groupby("group", sort=False)
    contributed = groups["duration"].cumsum() - ranked["duration"] if hours else groups.cumcount()
    interleaved = ranked.iloc[np.argsort(contributed.to_numpy(), kind="stable")]
    if top is None and hours is None:
        return interleaved.head(int(groups.size().min()) * groups.ngroups)
    return interleaved


def _apply_limits(ranked: pd.DataFrame, top: int | None, hours: float | None) -> pd.DataFrame:
    chosen = ranked.iloc[:top]
    if hours is None:
        return chosen
    within_limit = chosen[chosen["duration"].cumsum() <= hours * 3600 + 1e-6]
    if within_limit.empty:
        first_seconds = chosen["duration"].iloc[0]
        raise InputError(f"hours is {hours:g}, less than the first row's {first_seconds:g} s.")
    return within_limit


def _make_notes(
    candidates: pd.DataFrame,
    chosen: pd.DataFrame,
    keys: list[str],
    top: int | None,
    hours: float | None,
) -> list[str]:
    notes = []
    is_top_reached = len(chosen) == top
    if len(chosen) == len(candidates) and (top or hours) and not is_top_reached:
        notes.append("Every matching row was selected before the limit was reached.")
    if keys:
        group_sizes, counts = candidates["group"].value_counts(), chosen["group"].value_counts()
        name = " and ".join(keys)
        if len(group_sizes) == 1:
            notes.append(f"The matching rows do not differ in {name}, so nothing was balanced.")
        else:
            extremes = " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))
            notes.append(f"Rows per {name}: {extremes}, in {len(counts):,} groups.")
    return notes
