"""One reader for audio, stored outputs, results and DataFrames."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, islice, repeat
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from affectmap.avd.results import Result, Results, Status
from affectmap.errors import InputError
from affectmap.inference.analyzer import Analyzer, load
from affectmap.inference.clip_sources import count_clips, find_inputs
from affectmap.inference.clips import has_distribution
from affectmap.inputs.paths import find_audio
from affectmap.model.model import compute_model_id
from affectmap.model.serialization import find_bundled_model
from affectmap.output.rows import make_metadata
from affectmap.statistics.batches import (
    STATUSES,
    ColumnFilter,
    batch_records,
    filter_columns,
    find_scored_rows,
    get_key_column,
    get_words,
    has_result_columns,
    normalize_table,
    to_array,
)
from affectmap.statistics.stored_rows import (
    is_stored_output,
    read_column_names,
    read_model_identity,
    read_stored_batches,
)
from affectmap.utils.files import StrPath
from affectmap.utils.progress import report_progress

Rows = StrPath | pd.DataFrame | Iterable[Any]
"""Paths of stored outputs, a DataFrame, results, or audio as `analyze_each` takes it."""

_FRAME_BATCH_ROWS = 50_000
_RESULT_BATCH_ROWS = 256

logger = logging.getLogger("affectmap")


@dataclass(eq=False)
class ScoringOptions:
    """How to score audio and label stored distributions. The model is loaded on first use."""

    model: StrPath | Analyzer | None = None
    words: str | Iterable[str] | None = None
    lexicon: Any = None
    default_words: Sequence[str] | None = None

    @cached_property
    def analyzer(self) -> Analyzer:
        return self.model if isinstance(self.model, Analyzer) else load(self.model)

    @property
    def has_words(self) -> bool:
        """Whether the caller chose words or a lexicon."""
        return self.words is not None or self.lexicon is not None

    def reject_unused(self, *sources: "RowSource") -> None:
        """Raise `InputError` if an option is set that no source would use."""
        names = [name for name in ("model", "words", "lexicon") if getattr(self, name) is not None]
        if names and not any(source.uses_model for source in sources):
            raise InputError(
                f"{' and '.join(names)} can only apply to audio, but the input is already scored. "
                "Only rows with stored distributions can be given other words."
            )


@dataclass(eq=False)
class SourceInfo:
    """What reading an input showed about its rows.

    Attributes:
        name: The input's path, or its parameter name.
        models: The names of the models that scored it, or their ids, where these are recorded.
        model_ids: Those models' ids.
        words: The words that the rows chose from.
        status_counts: The number of rows with each status.
        failure_count: How many recordings failed to be scored during this call.
        notes: Caveats for the report.
        stored_paths: The stored outputs that were read.
    """

    name: str
    models: list[str] = field(default_factory=list)
    model_ids: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    status_counts: dict[str, int] = field(default_factory=dict)
    failure_count: int = 0
    notes: list[str] = field(default_factory=list)
    stored_paths: list[str] = field(default_factory=list)

    def describe_models(self) -> str:
        return " and ".join(self.models or self.model_ids) or "not recorded in the input"


def make_parquet_metadata(*sources: SourceInfo) -> dict[str, str]:
    """Return the entries that name the models behind `sources`."""
    names = dict.fromkeys(name for source in sources for name in source.models)
    model_ids = dict.fromkeys(model_id for source in sources for model_id in source.model_ids)
    return make_metadata(" and ".join(names), " and ".join(model_ids))


class RowSource:
    """An input whose rows are read once, in batches.

    Args:
        rows: The input.
        parameter: Its name in messages, unless it is a single path.
        scoring: How to score it if it is audio.

    Raises:
        InputError: A path does not exist, or a DataFrame lacks the result columns.
    """

    def __init__(self, rows: Rows, parameter: str, scoring: ScoringOptions) -> None:
        self.info, self._scoring = SourceInfo(parameter), scoring
        self._audio: Any = None
        self._current_model_id: str | None = None
        self._frame: pd.DataFrame | None = None
        self._results: Iterable[Result] | None = None
        if isinstance(rows, str | os.PathLike):
            rows = [rows]
        if isinstance(rows, pd.DataFrame):
            self._frame = _check_frame(rows, parameter)
        elif isinstance(rows, Results):
            self._results = rows
        elif isinstance(rows, list | tuple) and all(isinstance(x, str | os.PathLike) for x in rows):
            self._classify_paths([os.fspath(path) for path in rows])
        elif isinstance(rows, Iterator | list | tuple):
            items = iter(rows)
            head = list(islice(items, 1))
            if all(isinstance(item, Result) for item in head):
                self._results = chain(head, items)
            elif isinstance(head[0], pd.DataFrame | Results):
                raise InputError(f"{parameter} holds several tables. Join them with pandas.concat.")
            else:
                self._audio = chain(head, items)
        else:
            self._audio = rows

    @property
    def has_audio(self) -> bool:
        return self._audio is not None

    @property
    def uses_model(self) -> bool:
        """Whether it has audio to score, or stored distributions to label with other words."""
        return self.has_audio or any(map(self._needs_relabeling, self.info.stored_paths))

    def match_model(self, other: SourceInfo) -> None:
        """Score audio with the bundled model that scored `other`, unless a model is named."""
        if not self.has_audio or self._scoring.model is not None or len(other.model_ids) != 1:
            return
        if model := find_bundled_model(other.model_ids[0]):
            self._scoring = replace(self._scoring, model=Analyzer(model, is_default=True))

    def _classify_paths(self, paths: list[str]) -> None:
        audio_paths = []
        for path in paths:
            stored_paths = _find_stored_outputs(path)
            self.info.stored_paths += stored_paths
            if not stored_paths:
                audio_paths.append(path)
        self._audio = audio_paths or None
        if len(paths) == 1:
            self.info.name = paths[0]

    def iter_batches(
        self, is_needed: ColumnFilter, keys: Sequence[str] = ()
    ) -> Iterator[tuple[pa.Table, list[pa.ChunkedArray], str | None]]:
        """Yield the rows. `info.words` grows with each batch; the rest is set after the last.

        Args:
            is_needed: Which columns to read besides the core ones and `keys`.
            keys: Columns to return as text. The first batch must have them.

        Yields:
            A table, its `keys` columns, and the stored output that it is from, if any.

        Raises:
            InputError: A key column is missing, a row is invalid, no row has a word, or the rows
                come from several models and `model_id` is not one of `keys`.
        """
        lowered_keys = {key.lower() for key in keys}
        status_counts = Counter(dict.fromkeys(STATUSES, 0))
        word_sets: dict[frozenset[str], None] = {}
        seen_names: dict[str, None] = {}
        has_estimated_time = False

        def is_read(name: str) -> bool:
            seen_names[name] = None
            return name.lower() in lowered_keys or is_needed(name)

        for index, (table, path) in enumerate(self._iter_tables(is_read)):
            table = self._check_models(table, is_key="model_id" in lowered_keys)
            key_columns = [get_key_column(table, key) for key in keys]
            for key, column in zip(keys, key_columns, strict=True):
                if column is None and index == 0:
                    others = [name for name in seen_names if not get_words([name])]
                    choices = ", ".join(["speaker", "file", "directory", "stem", "word", *others])
                    raise InputError(f"{self.info.name} has no column {key!r}. Use {choices}.")
            for entry in pc.value_counts(table["status"]).to_pylist():
                status_counts[entry["values"]] += entry["counts"]
            scored = table.filter(find_scored_rows(table))
            has_estimated_time |= len(scored) > 0 and (
                "speech_seconds" not in table.column_names
                or scored["speech_seconds"].null_count > 0
            )
            words = [
                word
                for word in get_words(table.column_names)
                if scored[f"p_{word}"].null_count < len(scored)
            ]
            if words:
                word_sets[frozenset(words)] = None
            _extend_unique(self.info.words, [*words, *scored["word"].unique().to_pylist()])
            missing = pa.chunked_array([pa.nulls(len(table), pa.string())])
            yield table, [missing if column is None else column for column in key_columns], path
        self._finish(status_counts, len(word_sets), has_estimated_time)

    def _check_models(self, table: pa.Table, *, is_key: bool) -> pa.Table:
        """Record the rows' models. For a key, add the column from the file's metadata if needed."""
        if "model_id" in table.column_names:
            _extend_unique(self.info.model_ids, table["model_id"].unique().to_pylist())
        elif is_key and self._current_model_id:
            table = table.append_column("model_id", pa.repeat(self._current_model_id, len(table)))
        if len(self.info.model_ids) > 1 and not is_key:
            raise InputError(
                f"{self.info.name} holds rows of the models {' and '.join(self.info.model_ids)}, "
                "whose scales differ. Analyze all audio with one model, give each model's rows "
                "separately, or summarize by model_id."
            )
        return table

    def _finish(self, counts: Counter[str], word_set_count: int, has_estimated_time: bool) -> None:
        info = self.info
        info.status_counts = dict(counts)
        if not info.words:
            statuses = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
            raise InputError(f"{info.name} has no row with a word ({statuses or 'no rows'}).")
        if has_estimated_time:
            info.notes.append(
                "Rows without speech_seconds count end − start as speech time, pauses included."
            )
        if word_set_count > 1:
            info.notes.append("The rows chose from different sets of words.")
        if len(info.model_ids) > 1:
            info.notes.append("Totals over all rows mix models, whose scales differ.")

    def _iter_tables(self, is_needed: ColumnFilter) -> Iterator[tuple[pa.Table, str | None]]:
        def batch_results(results: Iterable[Result]) -> Iterator[pa.Table]:
            records = enumerate(map(_to_record, results), 1)
            return batch_records(records, is_needed, self.info.name, _RESULT_BATCH_ROWS)

        for path in self.info.stored_paths:
            self._add_model(*read_model_identity(path))
            if self._needs_relabeling(path):
                tables = batch_results(self._iter_results([path]))
            else:
                tables = read_stored_batches(path, is_needed)
            yield from zip(tables, repeat(path))
        if self._frame is not None:
            tables = _split_frame(self._frame, is_needed, self.info.name)
        elif self.has_audio:
            model = self._scoring.analyzer.model
            self._add_model(model.name, compute_model_id(model))
            tables = batch_results(self._iter_results(self._audio))
        else:
            tables = batch_results(self._results or [])
        yield from zip(tables, repeat(None))

    def _add_model(self, name: str | None, model_id: str | None) -> None:
        _extend_unique(self.info.models, [name])
        _extend_unique(self.info.model_ids, [model_id])
        self._current_model_id = model_id

    def _needs_relabeling(self, path: str) -> bool:
        return self._scoring.has_words and has_distribution(read_column_names(path))

    def _iter_results(self, audio: Any) -> Iterator[Result]:
        """Score audio, or label stored distributions with the chosen words."""
        scoring, analyzer = self._scoring, self._scoring.analyzer
        words = scoring.words if scoring.has_words else scoring.default_words
        results = analyzer.analyze_each(audio, words=words, lexicon=scoring.lexicon)
        count_total = partial(count_clips, audio) if isinstance(audio, list) else lambda: None
        with report_progress("Analyzing", count_total) as advance:
            for result in results:
                _extend_unique(self.info.model_ids, [result.model_id])
                if result.status == Status.ERROR and audio is self._audio:
                    self.info.failure_count += 1
                    logger.warning("%s: %s", result.file or result.id, result.message)
                advance(1)
                yield result


def _find_stored_outputs(path: str) -> list[str]:
    """Return the stored outputs that a file, wildcard or directory without audio stands for."""
    first_input = next(find_inputs([path]))
    if not os.path.exists(first_input):
        raise InputError(f"{path} does not exist. Name audio, or an output of analyze or timeline.")
    if os.path.isdir(first_input):
        return list(filter(is_stored_output, find_audio([path], is_stored_output)))
    if not is_stored_output(first_input):
        return []
    paths = list(find_inputs([path]))
    if other := next((other for other in paths[1:] if not is_stored_output(other)), None):
        raise InputError(f"{path} matches both stored outputs and {other}. Narrow the wildcard.")
    return paths


def _check_frame(frame: pd.DataFrame, parameter: str) -> pd.DataFrame:
    index_names = [name for name in frame.index.names if name and name not in frame]
    frame = (frame.reset_index(index_names) if index_names else frame).rename(columns=str)
    if not has_result_columns(frame.columns):
        raise InputError(
            f"{parameter} must have the columns of analyze, with status, word and a dimension, "
            f"but has {', '.join(frame.columns)}."
        )
    return frame


def _split_frame(frame: pd.DataFrame, is_needed: ColumnFilter, origin: str) -> Iterator[pa.Table]:
    names = filter_columns(frame.columns, is_needed)
    for start in range(0, len(frame), _FRAME_BATCH_ROWS):
        part = frame.iloc[start : start + _FRAME_BATCH_ROWS]
        table = pa.table({name: to_array(part[name]) for name in names})
        yield normalize_table(table, origin, range(start, start + len(part)))


def _to_record(result: Result) -> dict[str, Any]:
    return {**result.to_dict(), **getattr(result, "columns", {})}


def _extend_unique(items: list[str], candidates: Iterable[str | None]) -> None:
    items += [item for item in dict.fromkeys(candidates) if item and item not in items]
