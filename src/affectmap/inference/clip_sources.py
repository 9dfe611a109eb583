"""Interpreting the `audio` argument: recordings of any kind, directories, shards and manifests."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import chain
from numbers import Number
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import ArrayLike

from affectmap.audio.source import Recording
from affectmap.errors import InputError
from affectmap.inference.clips import Clip, is_embedded, make_embedded_recording, read_clips
from affectmap.inputs.paths import TAR_SUFFIXES, find_audio, get_archive_suffix, is_audio_name
from affectmap.inputs.records import DELIMITED_SUFFIXES, PARQUET_SUFFIXES, read_parquet_summary
from affectmap.inputs.spreadsheets import WORKBOOK_SUFFIXES
from affectmap.utils.files import StrPath

STANDARD_INPUT = "-"


class AudioDecoder(Protocol):
    """TorchCodec's `AudioDecoder`, which an audio column of Hugging Face's `datasets` holds."""

    def get_all_samples(self) -> Any:
        """Return an object with `data`, a tensor of channels × frames, and `sample_rate`."""


Audio = StrPath | bytes | BinaryIO | AudioDecoder | ArrayLike | Recording
"""A file, a directory, a wildcard, a file's bytes, a file object, a decoder, or samples."""

Source = str | Recording
"""A path that has yet to be expanded, or a recording in memory."""


def iter_sources(audio: Any, sample_rate: int | None) -> Iterator[Source]:
    """Yield each recording of `audio`, which is one `Audio` or an iterable of them.

    Raises:
        InputError: An array has no `sample_rate`, or a file object is in text mode.
    """
    items = _split_items(audio)
    return (_to_source(item, sample_rate, copy=_may_reuse_buffers(items)) for item in items)


def iter_sources_with_ids(
    audio: Any, sample_rate: int | None
) -> Iterator[tuple[dict[str, Any], Source]]:
    """Like `iter_sources`, but a mapping or tuples may give ids, which come as `{"id": ...}`."""
    is_by_id = isinstance(audio, Mapping) and not is_embedded(audio)
    items = audio.items() if is_by_id else _split_items(audio)
    for item in items:
        columns = {}
        if isinstance(item, tuple) and len(item) in (2, 3) and not isinstance(item[1], Number):
            columns, item = {"id": item[0]}, item[1] if len(item) == 2 else item[1:]
        yield columns, _to_source(item, sample_rate, copy=_may_reuse_buffers(items))


def iter_recordings(audio: Any, sample_rate: int | None) -> Iterator[Recording]:
    """Yield the recordings of `audio`, with its directories and wildcards expanded."""
    for source in iter_sources(audio, sample_rate):
        yield from map(Recording, find_audio([source])) if isinstance(source, str) else [source]


def _split_items(audio: Any) -> Iterable[Any]:
    """Tell one recording from several. A list of numbers is one, and a column of paths is not."""
    if (
        isinstance(audio, str | os.PathLike)
        or is_embedded(audio)
        or _is_file_object(audio)
        or not isinstance(audio, Iterable)
    ):
        return [audio]
    if hasattr(audio, "__array__"):
        return audio if audio.__array__().dtype.kind in "OUT" else [audio]
    is_samples = isinstance(audio, Sequence) and audio and isinstance(audio[0], Number)
    return [audio] if is_samples else audio


def _may_reuse_buffers(items: Iterable[Any]) -> bool:
    """A lazy iterable may refill one array while an earlier item still waits to be scored."""
    return not isinstance(items, list | tuple)


def _is_file_object(audio: Any) -> bool:
    return callable(getattr(audio, "read", None))


def _to_source(audio: Any, sample_rate: int | None, *, copy: bool) -> Source:
    if isinstance(audio, str | os.PathLike):
        return os.fsdecode(audio)
    if isinstance(audio, Recording):
        return audio
    if _is_file_object(audio):
        return _read_file_object(audio)
    if hasattr(audio, "get_all_samples"):
        return _read_decoder(audio)
    recording = (
        make_embedded_recording(audio) if is_embedded(audio) else _wrap_array(audio, sample_rate)
    )
    if copy and recording.array:
        samples, sample_rate = recording.array
        return replace(recording, array=(np.asarray(samples).copy(), sample_rate))
    return recording


def _wrap_array(audio: Any, sample_rate: int | None) -> Recording:
    if isinstance(audio, tuple) and len(audio) == 2 and not isinstance(audio[0], Number):
        audio, sample_rate = audio
    if sample_rate is None:
        raise InputError("An array of samples needs its rate. Pass sample_rate, such as 16000.")
    return Recording(None, array=(audio, int(sample_rate)))


def _read_file_object(file: BinaryIO) -> Recording:
    """Read the whole file now, since the caller may close or refill it before it is scored."""
    if isinstance(getattr(file, "file", file), io.TextIOBase):  # `tempfile` wraps its files.
        raise InputError("`audio` is a file in text mode. Open it with mode 'rb'.")
    name = getattr(file, "name", None)
    recording = Recording(name if isinstance(name, str) else None)
    try:
        if not (hasattr(file, "seekable") and file.seekable()):
            return replace(recording, content=bytes(file.read()))
        position = file.tell()
        file.seek(0)
        content = bytes(file.read())
        file.seek(position)
    except (OSError, ValueError) as error:  # A closed file raises ValueError.
        return replace(recording, error=f"its file object cannot be read ({error})")
    return replace(recording, content=content)


def _read_decoder(decoder: AudioDecoder) -> Recording:
    try:
        decoded = decoder.get_all_samples()
    except RuntimeError as error:
        return Recording(None, error=f"its AudioDecoder failed ({error})")
    return Recording(None, array=(np.asarray(decoded.data), int(decoded.sample_rate)))


class ClipInputs:
    """The `audio` argument of a batch, which is read once. Audio in memory is not read ahead.

    Attributes:
        leading_paths: The paths that precede any audio in memory, each with its `id` column.
        has_only_paths: Whether those are all of the inputs.
    """

    def __init__(self, audio: Any, sample_rate: int | None) -> None:
        self._audio, self.has_only_paths = audio, True
        self.leading_paths: list[tuple[dict[str, Any], str]] = []
        self._others = iter_sources_with_ids(audio, sample_rate)
        for columns, source in self._others:
            if not isinstance(source, str):
                self._others, self.has_only_paths = chain([(columns, source)], self._others), False
                break
            self.leading_paths.append((columns, source))

    def __iter__(self) -> Iterator[tuple[dict[str, Any], Source]]:
        return chain(self.leading_paths, self._others)

    @property
    def paths(self) -> list[str]:
        """The paths of `leading_paths`."""
        return [path for _, path in self.leading_paths]

    def read_standard_input(self) -> None:
        """Replace `-` in `leading_paths` by all the paths on standard input."""
        self.leading_paths = [
            (columns, listed_path)
            for columns, path in self.leading_paths
            for listed_path in expand_standard_input([path])
        ]

    def count_clips(self) -> int | None:
        """Estimate the number of clips. Return None if that would mean reading them all."""
        if self.has_only_paths:
            return count_clips(self.paths)
        items = _split_items(self._audio)
        return len(items) if isinstance(items, Sized) else None


def iter_clips(
    sources: Iterable[tuple[dict[str, Any], Source]],
    expand: Callable[[list[str]], Iterable[str]] | None = None,
) -> Iterator[Clip]:
    """Yield the clips of each source, with its columns. `expand` replaces `find_inputs`."""
    for columns, source in sources:
        if not isinstance(source, str):
            yield Clip(source.file, source, columns)
            continue
        for clip in read_clips((expand or find_inputs)([source])):
            yield replace(clip, columns={**columns, **clip.columns}) if columns else clip


def find_inputs(paths: Iterable[StrPath]) -> Iterator[str]:
    """Yield audio files, shards and manifests. A directory search does not yield manifests."""
    return find_audio(paths, _is_search_match)


def expand_standard_input(paths: Iterable[str]) -> Iterator[str]:
    """Yield the paths, with `-` replaced by those on standard input, one per line."""
    for path in paths:
        if path != STANDARD_INPUT:
            yield path
            continue
        for line in sys.stdin.buffer:
            if b"\0" in line:
                raise InputError("Standard input must list paths, one a line, not hold audio.")
            if line.strip():
                # On Windows, os.fsdecode raises on bytes that are not UTF-8.
                text = line.decode(sys.getfilesystemencoding(), "surrogateescape")
                yield text.rstrip("\r\n").removeprefix("\ufeff")


def count_clips(paths: Iterable[str]) -> int | None:
    """Estimate the number of clips. Return None if that would mean reading them all."""
    clip_count = 0
    for path in find_inputs(paths):
        suffix = get_archive_suffix(path) if os.path.isfile(path) else None
        if path == STANDARD_INPUT or suffix in (*TAR_SUFFIXES, *WORKBOOK_SUFFIXES):
            return None
        if suffix is None:
            clip_count += 1
        elif suffix in PARQUET_SUFFIXES:
            summary = read_parquet_summary(path)
            clip_count += summary.row_count if summary else 1
        elif os.access(path, os.R_OK):
            with open(path, "rb") as file:
                clip_count += sum(1 for _ in file) - (suffix in DELIMITED_SUFFIXES)
    return clip_count


def _is_search_match(path: str) -> bool:
    """Parquet without audio is another table, and a compressed tar is most likely a download."""
    if path.lower().endswith(".parquet") and os.path.isfile(path):
        summary = read_parquet_summary(path)
        return summary is None or summary.has_audio  # A corrupt shard must get an error row.
    return is_audio_name(path) or path.lower().endswith(".tar")
