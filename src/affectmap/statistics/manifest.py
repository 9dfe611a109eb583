"""The manifest that `select` writes: absolute paths, style tags and NeMo's field names."""

import hashlib
import io
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from affectmap.audio.source import Recording
from affectmap.avd.scale import DIMENSIONS
from affectmap.errors import InputError
from affectmap.inference.clips import read_clips
from affectmap.inputs.paths import PathResolver, is_audio_name
from affectmap.inputs.records import format_cell
from affectmap.output.destination import check_output, guard_output, protect_inputs
from affectmap.output.rows import write_rows
from affectmap.statistics.batches import SHARD_PATTERN, get_durations
from affectmap.statistics.source import SourceInfo, make_parquet_metadata
from affectmap.utils.files import StrPath, atomic_write

BIN_EDGES = (0.4, 0.6)
"""Fixed edges, not quantiles, so that a tag does not depend on the other rows."""

_BIN_NAMES = ("low", "medium", "high")
_ORIGIN_COLUMN = "\0origin"
_LEADING_COLUMNS = ("file", "start", "end", "speaker", "text", *DIMENSIONS, "word", "confidence")
_DROPPED_COLUMNS = {
    _ORIGIN_COLUMN,
    *("message", "base_directory", "adapted", "strangeness", "offset", "duration"),
    "audio_filepath",
    *(f"{dimension}_{end}" for dimension in DIMENSIONS for end in ("low", "high")),
}
_CELL_TYPES = {pa.float64(): float, pa.float32(): float, pa.bool_(): bool, pa.string(): str}
_WRITE_BATCH_ROWS = 2_000
_MAX_STEM_LENGTH = 50

_ClipKey = tuple[str, str]
"""The `id` of a clip in a shard, and its tar `member` or an empty string."""

logger = logging.getLogger("affectmap")


class AudioLocator:
    """Makes the rows' paths absolute. It opens no audio other than the shards it extracts from.

    Args:
        audio_root: The directory that relative paths start from, instead of `base_directory`.
        extraction_directory: Where to copy the clips that are inside shards, which have no path.

    Raises:
        InputError: `audio_root` is not a directory.
    """

    def __init__(
        self, audio_root: StrPath | None, extraction_directory: Path | None = None
    ) -> None:
        if audio_root is not None and not os.path.isdir(audio_root):
            raise InputError(f"The audio root {audio_root} is not a directory.")
        self._audio_root = audio_root and os.path.abspath(audio_root)
        self._extraction_directory = extraction_directory
        self._resolvers: dict[str, PathResolver] = {}
        self._missing_count, self._first_missing, self._embedded_count = 0, "", 0

    @staticmethod
    def add_origin(table: pa.Table, stored_path: str | None) -> pa.Table:
        """Record which stored output the rows are from, since their paths may be relative to it."""
        origin = os.path.abspath(stored_path or "rows")
        return table.append_column(_ORIGIN_COLUMN, pa.repeat(origin, len(table)))

    def locate_files(self, table: pa.Table) -> pa.Array:
        """Return the path of each row's audio."""
        has_base = "base_directory" in table.column_names
        base_directories = table["base_directory"].to_pylist() if has_base else [None] * len(table)
        files, origins = table["file"].to_pylist(), table[_ORIGIN_COLUMN].to_pylist()
        paths = list(map(self._locate_file, files, base_directories, origins))
        is_embedded = pc.match_substring_regex(table["file"], SHARD_PATTERN).fill_null(True)
        if len(indices := np.flatnonzero(is_embedded.to_numpy())):
            shards = [paths[index] for index in indices]
            copies = self._extract_rows(table.take(indices), shards)
            self._embedded_count += copies.count(None)
            for index, copy in zip(indices, copies, strict=True):
                paths[index] = copy or paths[index]
        return pa.array(paths, pa.string())

    def _extract_rows(self, table: pa.Table, shards: list[str | None]) -> list[str | None]:
        """Return the path of each row's extracted audio, or None. Each shard is read once."""
        if self._extraction_directory is None:
            return [None] * len(table)
        key_names = [name for name in ("id", "member") if name in table.column_names]
        keys = list(map(_get_clip_key, table.select(["file", *key_names]).to_pylist()))
        keys_by_shard = defaultdict(set)
        for shard, key in zip(shards, keys, strict=True):
            keys_by_shard[shard].add(key)
        copies = {
            (shard, key): path
            for shard, shard_keys in keys_by_shard.items()
            if shard
            for key, path in _extract_clips(shard, shard_keys, self._extraction_directory).items()
        }
        return [copies.get((shard or "", key)) for shard, key in zip(shards, keys, strict=True)]

    def _locate_file(self, file: str | None, base_directory: str | None, origin: str) -> str | None:
        if file is None or os.path.isabs(file):
            return file
        base_directory = self._audio_root or base_directory
        if origin not in self._resolvers:
            self._resolvers[origin] = PathResolver(origin)
        path = self._resolvers[origin].resolve(file, base_directory).path
        if os.path.isfile(path):
            return os.path.abspath(path)
        self._missing_count += 1
        self._first_missing = self._first_missing or file
        return os.path.join(base_directory, file) if base_directory else file

    def log_warnings(self) -> None:
        """Report the rows so far whose audio is missing or has no path."""
        if self._missing_count:
            logger.warning(
                "The audio of %d selected rows was not found, such as %s. If it has moved, give "
                "its directory with audio_root (--audio-root).",
                self._missing_count,
                self._first_missing,
            )
        if self._embedded_count:
            logger.warning(
                "%d selected rows have no audio file, and are listed by id. A clip is extracted "
                "from its shard only if the manifest is a file and the id is unique in the shard.",
                self._embedded_count,
            )


def _get_clip_key(columns: Mapping[str, Any]) -> _ClipKey:
    return format_cell(columns.get("id")), format_cell(columns.get("member"))


def _extract_clips(shard: str, keys: set[_ClipKey], directory: Path) -> dict[_ClipKey, str | None]:
    """Copy the clips that have `keys` to `directory`. A key of different clips maps to None.

    A file's name ends in the hash of its content, so it never replaces other audio.
    """
    paths: dict[_ClipKey, str | None] = {}
    for clip in read_clips([shard]):
        clip_id, member = _get_clip_key(clip.columns)
        key = (clip_id, member) if (clip_id, member) in keys else (clip_id, "")
        if key not in keys or not (content := _encode_audio(clip.recording)):
            continue
        name = PurePosixPath(member or clip_id)
        suffix = name.suffix if is_audio_name(name.name) else ".audio"
        stem = re.sub(r"[^\w-]+", "_", name.name.removesuffix(suffix))[:_MAX_STEM_LENGTH]
        digest = hashlib.sha256(content).hexdigest()[:16]
        path = directory / f"{stem}-{digest}{'.wav' if clip.recording.array else suffix}"
        if paths.setdefault(key, str(path)) != str(path):
            paths[key] = None
            continue
        with atomic_write(path) as temporary:
            temporary.write_bytes(content)
    return paths


def _encode_audio(recording: Recording) -> bytes | None:
    """Return an embedded file's bytes, or floating-point samples as a WAV file."""
    if recording.array is None:
        return recording.content
    from scipy.io import wavfile  # Unlike libsndfile, it writes no timestamp into a float WAV.

    samples, file = np.asarray(recording.array[0]), io.BytesIO()
    if samples.dtype.kind != "f":  # Parquet's integers do not state their full scale.
        return None
    frames = samples.T if samples.shape[0] < samples.shape[-1] else samples
    wavfile.write(file, int(recording.array[1]), frames.astype(np.float32))
    return file.getvalue()


def to_manifest_table(table: pa.Table, locator: AudioLocator, has_tags: bool) -> pa.Table:
    """Return the manifest's columns for selected rows."""
    names = dict.fromkeys([*_LEADING_COLUMNS, *table.column_names])
    columns = {
        name: table[name]
        for name in names
        if name in table.column_names and name.lower() not in _DROPPED_COLUMNS
    }
    columns["file"] = locator.locate_files(table)
    return pa.table(columns | (_make_tags(table) if has_tags else {}))


def _make_tags(table: pa.Table) -> dict[str, pa.Array]:
    """Return `<dimension>_bin`, and a `style` such as `happy, high arousal, high valence`."""
    tags, phrases = {}, [table["word"]]
    for dimension in DIMENSIONS:
        values = table[dimension].to_numpy()
        indices = pa.array(np.digitize(values, BIN_EDGES), mask=np.isnan(values))
        tags[f"{dimension}_bin"] = pa.array(_BIN_NAMES).take(indices)
        phrases.append(pa.array([f"{name} {dimension}" for name in _BIN_NAMES]).take(indices))
    return tags | {"style": pc.binary_join_element_wise(*phrases, ", ", null_handling="skip")}


def write_manifest(
    tables: Iterator[pa.Table],
    path: StrPath | None,
    output_format: str,
    overwrite: bool,
    source: SourceInfo,
) -> None:
    """Write manifest tables atomically. The arguments are those of `Selection.write`."""
    protect_inputs(Path(path) if path else None, source.stored_paths)
    check_output(path, overwrite=overwrite)  # Reading `tables` may extract audio.
    if output_format == "jsonl":
        tables = map(_add_nemo_fields, tables)
    first_table = next(tables)
    types = {field.name: _CELL_TYPES.get(field.type, int) for field in first_table.schema}

    def iter_rows() -> Iterator[dict[str, Any]]:
        for table in chain([first_table], tables):
            for batch in table.to_batches(_WRITE_BATCH_ROWS):
                yield from batch.to_pylist()

    exact_columns = types.keys() - {*_LEADING_COLUMNS, "duration", "offset", "speech_seconds"}
    exact_columns = {name for name in exact_columns if not name.startswith("p_")}
    with guard_output(path, overwrite=overwrite):
        metadata = make_parquet_metadata(source)
        write_rows(iter_rows(), types, output_format, path, exact_columns, metadata=metadata)


def _add_nemo_fields(table: pa.Table) -> pa.Table:
    """Put NeMo's fields first. Its parsers need `text` to be a string."""
    has_text = "text" in table.column_names
    fields = {
        "audio_filepath": table["file"],
        "offset": table["start"],
        "duration": pa.array(get_durations(table), from_pandas=True),
        "text": table["text"].fill_null("") if has_text else pa.repeat("", len(table)),
    }
    others = {name: table[name] for name in table.column_names if name not in ("file", "text")}
    return pa.table(fields | others)
