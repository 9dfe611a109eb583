"""Precomputed features, keyed by clip: a user's own, or the output of `analyze --embedding`."""

import hashlib
import json
import math
import os
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from affectmap.audio.signal import MAX_OVERSHOOT_SECONDS
from affectmap.encoders.settings import EncoderSettings
from affectmap.errors import AudioError, InputError
from affectmap.inputs.paths import PathResolver, is_audio_name
from affectmap.inputs.records import iter_records
from affectmap.inputs.schema import MANIFEST_HEADER
from affectmap.inputs.spreadsheets import HeaderSpec, RowError
from affectmap.inputs.tables import read_table
from affectmap.training.extraction import Arrays
from affectmap.utils.files import StrPath

FeatureSource = StrPath | Mapping[str, ArrayLike] | pd.DataFrame
"""`NAME[:CHECKPOINT]`, a file of features, arrays by clip, or a table indexed by clip."""

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".npz", ".jsonl", ".ndjson", ".pq")
_KEY_COLUMNS = ("id", "file")
_NON_FEATURE_COLUMNS = (*_KEY_COLUMNS, "start", "end")
_LABEL_COLUMNS = ("arousal", "valence", "dominance", "word", "speaker")

_TIME_TOLERANCE_SECONDS = 0.001


def is_precomputed(source: FeatureSource) -> bool:
    return not isinstance(source, str) or source.lower().endswith(_SUFFIXES)


class _StoredSpan(NamedTuple):
    """The audio of one row of embeddings. `channel` is 0 for the mix of all channels."""

    path: str
    start: float
    end: float
    channel: int

    def __str__(self) -> str:
        channel = f", channel {self.channel}" if self.channel else ""
        return f"{self.path} ({self.start}–{self.end} s{channel})"


class FeatureStore:
    """Features that are looked up by clip instead of computed from audio.

    Attributes:
        settings: The name and a hash of the features.
        has_frames: Whether each clip has a time × features matrix, rather than one vector.
    """

    def __init__(self, source: FeatureSource) -> None:
        name = Path(source).name if isinstance(source, str | os.PathLike) else "precomputed"
        self._spans: dict[str, list[_StoredSpan]] = {}
        if isinstance(source, str | os.PathLike) and _has_embeddings(Path(source)):
            items = []
            for span, embedding in _read_embeddings(Path(source)):
                self._spans.setdefault(span.path, []).append(span)
                items.append((str(span), embedding))
        else:
            items = _read_items(source)
        arrays = _validate_arrays(name, items)
        self.has_frames = next(iter(arrays.values())).ndim == 2
        self._arrays = _to_float16(arrays)
        content = hashlib.sha256()
        for key, array in self._arrays.items():
            content.update(ascii(key).encode() + array.tobytes())
        self.settings = EncoderSettings(name, revision=content.hexdigest())

    def __getstate__(self) -> dict[str, Any]:
        # A worker process receives the features after the lookup, and does not need the arrays.
        return vars(self) | {"_arrays": {}, "_spans": {}}

    def look_up(self, clips: pd.DataFrame) -> Iterator[Arrays | AudioError]:
        """Yield each clip's arrays, or the error if it has none."""
        keys = self._match_spans(clips) if self._spans else self._match_names(clips)
        if not any(keys):
            raise InputError(
                f"No key of {self.settings} is a clip of the corpus. It has "
                f"{next(iter(self._arrays))!r}, and the corpus has {clips['id'].iloc[0]!r}."
            )
        for key in keys:
            yield self._make_arrays(key) if key else AudioError(f"it is not in {self.settings}")

    def _match_names(self, clips: pd.DataFrame) -> list[str | None]:
        """Match by id, or else by a file stem that is unique."""
        by_id = {_remove_audio_suffix(key): key for key in self._arrays}
        by_audio = _match_unique_stems(list(clips["audio"]), self._arrays)
        return [
            by_id.get(_remove_audio_suffix(clip_id), by_audio.get(audio))
            for clip_id, audio in zip(clips["id"], clips["audio"], strict=True)
        ]

    def _match_spans(self, clips: pd.DataFrame) -> list[str | None]:
        """Match by path or else by a unique file stem, and then by time and channel."""
        by_audio = _match_unique_stems(list(clips["audio"].unique()), self._spans)
        keys = []
        locations = clips.reindex(columns=["audio", "start", "end", "channel"])
        for audio, start, end, channel in locations.itertuples(index=False):
            candidates = self._spans.get(os.path.realpath(audio))
            candidates = candidates or self._spans.get(by_audio.get(audio, ""), [])
            span = _find_span(candidates, start, end, channel)
            keys.append(str(span) if span else None)
        return keys

    def _make_arrays(self, key: str) -> Arrays:
        array, steps = self._arrays[key], {}
        pooled = array
        if self.has_frames:
            steps = {"steps": array, "lengths": np.array([len(array)])}
            pooled = np.concatenate(
                [array.mean(axis=0, dtype=float), array.std(axis=0, dtype=float)]
            )
        return {
            "pooled": pooled[None].astype(np.float16),
            "seconds": np.ones(1),
            "detected": np.array([True]),
            "samples": np.zeros(1, int),
            "digest": np.zeros(0, np.uint8),
            **steps,
        }


def _match_unique_stems(paths: list[str], keys: Collection[str]) -> dict[str, str]:
    """Return the key of each path whose stem occurs once in `paths` and once in `keys`."""
    path_counts, key_counts = Counter(map(_get_stem, paths)), Counter(map(_get_stem, keys))
    by_stem = {_get_stem(key): key for key in keys if key_counts[_get_stem(key)] == 1}
    return {
        path: by_stem[stem]
        for path in paths
        if (stem := _get_stem(path)) in by_stem and path_counts[stem] == 1
    }


def _remove_audio_suffix(key: str) -> str:
    path = key.replace("\\", "/")
    return path.rpartition(".")[0] if is_audio_name(path) else path


def _get_stem(key: str) -> str:
    return PurePath(_remove_audio_suffix(key)).name


def _read_items(source: FeatureSource) -> list[tuple[str, Any]]:
    if isinstance(source, pd.DataFrame):
        return _split_rows("The table of features", source)
    if isinstance(source, Mapping):
        return [(str(key), array) for key, array in source.items()]
    path = Path(source)
    if path.suffix.lower() not in (".npz", ".parquet", ".pq"):
        table = read_table(path, HeaderSpec(_KEY_COLUMNS))
        _reject_labels(str(path), table.names)
        columns = {
            name: table.get_text(name)
            if name in _NON_FEATURE_COLUMNS
            else table.parse_numbers(name)
            for name in table.names
        }
        return _split_rows(str(path), pd.DataFrame(columns))
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                return list(archive.items())
        frame = pd.read_parquet(path)
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as features: {error}") from None
    return _split_rows(str(path), frame)


def _reject_labels(name: str, columns: Iterable[object]) -> None:
    if labels := [column for column in columns if str(column).lower() in _LABEL_COLUMNS]:
        raise InputError(
            f"{name} has the column {labels[0]}, which is a label. Remove it or, if this is the "
            "output of `analyze`, write it again with `analyze --embedding`."
        )


def _split_rows(name: str, table: pd.DataFrame) -> list[tuple[str, Any]]:
    _reject_labels(name, table.columns)
    key = next((column for column in _KEY_COLUMNS if column in table), None)
    if key is None and isinstance(table.index, pd.RangeIndex):
        raise InputError(f"{name} needs a column `id` or `file` that names each clip.")
    keys = table[key] if key else table.index.get_level_values(0)
    values = table.drop(columns=list(_NON_FEATURE_COLUMNS), errors="ignore").to_numpy()
    return [
        (str(clip), np.hstack(list(row)) if row.dtype == object else row)
        for clip, row in zip(keys, values, strict=True)
    ]


def _validate_arrays(name: str, items: list[tuple[str, Any]]) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    for key, value in items:
        array = np.asarray(value)
        first = next(iter(arrays.values()), array)
        if key in arrays:
            problem = "appears twice. Keep one"
        elif array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            problem = "has a value that is missing or not a number. Fill it in, or drop the clip"
        elif array.ndim not in (1, 2) or not array.size:
            problem = f"has the shape {array.shape}. Give a vector, or time × features"
        elif (array.ndim, array.shape[-1]) != (first.ndim, first.shape[-1]):
            problem = f"has the shape {array.shape}, but the first has {first.shape}. Use one width"
        else:
            arrays[key] = array
            continue
        raise InputError(f"In {name}, the clip {key!r} {problem}.")
    if not arrays:
        raise InputError(f"{name} holds no features.")
    return arrays


def _to_float16(arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[np.float16]]:
    """Center and scale each feature to a unit range, so that any unit fits float16."""
    lows, highs = (
        [extreme(np.atleast_2d(array), axis=0) for array in arrays.values()]
        for extreme in (np.min, np.max)
    )
    low, high = np.min(lows, axis=0).astype(float), np.max(highs, axis=0).astype(float)
    center = np.median(np.add(lows, highs, dtype=float), axis=0) / 2
    extent = np.where(high > low, high - low, 1)
    return {key: ((array - center) / extent).astype(np.float16) for key, array in arrays.items()}


def _has_embeddings(path: Path) -> bool:
    """Return whether `path` is an output of `analyze --embedding`."""
    if path.suffix.lower() != ".npz":
        with suppress(InputError, OSError):  # The reader of other features reports these.
            for _, record in iter_records(path, MANIFEST_HEADER):
                if not isinstance(record, RowError):
                    return record.keys() >= {"file", "start", "end", "embedding", "model_id"}
    return False


def _read_embeddings(path: Path) -> Iterator[tuple[_StoredSpan, NDArray[Any]]]:
    """Yield each row's span and embedding. Rows without speech have none, and are skipped.

    Raises:
        InputError: A row is malformed, or the rows come from different models.
    """
    resolver, model_ids = PathResolver(path), set()
    for row_number, row in iter_records(path, MANIFEST_HEADER):
        if isinstance(row, RowError):
            raise row
        if not (cell := row.get("embedding")):
            continue
        try:
            file = resolver.resolve(row["file"], row.get("base_directory")).path
            start, end = float(row["start"] or 0), float(row["end"])
            span = _StoredSpan(os.path.realpath(file), start, end, int(row.get("channel") or 0))
            embedding = np.array(json.loads(cell) if isinstance(cell, str) else cell, np.float32)
            model_ids.add(row["model_id"])
        except (AttributeError, KeyError, TypeError, ValueError):
            reason = "its file, times or embedding are malformed. Run `analyze --embedding` again."
            raise RowError(path, row_number, reason) from None
        if len(model_ids) > 1:
            reason = "its model_id differs from the earlier rows'. Use one model for all clips."
            raise RowError(path, row_number, reason)
        yield span, embedding


def _find_span(
    spans: Sequence[_StoredSpan], start: float, end: float, channel: float
) -> _StoredSpan | None:
    """Return the one of a file's `spans` that is a clip. NaN means no limit, or all channels."""
    start, channel = np.nan_to_num([start, channel])
    last_end = max((span.end for span in spans), default=0)
    if math.isnan(end) or 0 < end - last_end <= MAX_OVERSHOOT_SECONDS:
        end = last_end
    for span in spans:
        offset = max(abs(span.start - start), abs(span.end - end))
        if offset <= _TIME_TOLERANCE_SECONDS and span.channel == channel:
            return span
    return None
