"""Running the encoder over a corpus's clips, through the feature cache."""

import hashlib
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors.numpy import load, save

from affectmap.audio.augment import ROBUSTNESS_CHECKS, apply_random_augmentation, cut_random_excerpt
from affectmap.audio.decoder_pool import DecoderPool
from affectmap.audio.signal import Block, Samples, Span
from affectmap.audio.source import Recording
from affectmap.audio.windowing import MIN_WINDOW_SAMPLES, WINDOWING_VERSION, iter_chunks
from affectmap.encoders.encoder import GRAPH_VERSION, Encoder
from affectmap.encoders.settings import EncoderSettings
from affectmap.errors import AudioError
from affectmap.inference.predict import WindowExecutor, open_window_executor
from affectmap.inference.recordings import is_offloadable
from affectmap.model.head import FrameProjection
from affectmap.model.model import encode_samples
from affectmap.utils.cache import get_cache_path, read_entry, write_entry
from affectmap.utils.offload import Offloader
from affectmap.utils.parallel import iter_batches, parallel_map
from affectmap.utils.progress import report_progress

Arrays = dict[str, NDArray[Any]]
"""A clip's `pooled` and `seconds` by window, and its `detected`, `samples` and `digest`.

With a frame projection, also the frames of all windows (`steps`) and their counts (`lengths`).
"""

DistortionKey = tuple[str, int]
"""A distortion's name, and a seed."""

AUGMENTATION, EXCERPT = "set-up", "excerpt"  # These values are part of the cache keys.

_DISTORTIONS = {
    AUGMENTATION: apply_random_augmentation,
    EXCERPT: cut_random_excerpt,
    **ROBUSTNESS_CHECKS,
}
_CLIPS_PER_TASK = 16


@dataclass(frozen=True, eq=False)
class Extraction:
    """The encoder, distortion and frame projection that determine each clip's arrays."""

    encoder: Encoder
    distortion: DistortionKey | None = None
    frame_projection: FrameProjection | None = None

    @property
    def key(self) -> tuple[object, ...]:
        key = (*get_cache_key(self.encoder.settings), self.distortion)
        if self.frame_projection:
            return (*key, zlib.crc32(save(vars(self.frame_projection))))
        return key

    def __str__(self) -> str:
        name = self.encoder.settings.name
        if self.distortion:
            kind = "augmentation" if self.distortion[0] == AUGMENTATION else self.distortion[0]
            return f"distorted copies ({name}, {kind})"
        return f"clips ({name})"

    def run(self, clips: pd.DataFrame, cluster: str | None) -> Iterator[Arrays | AudioError]:
        """Yield each clip's arrays in order, or the error that prevented them."""
        recordings = _list_recordings(clips)
        outcomes: Iterator[Arrays | AudioError]
        if cluster and recordings:
            tasks = iter_batches(recordings, _CLIPS_PER_TASK, lambda _: 1)
            outcomes = chain.from_iterable(parallel_map(self._run_task, tasks, cluster=cluster))
        else:
            outcomes = self._extract_each(recordings)
        with report_progress(f"Encoding {self}", len(clips)) as advance:
            for outcome in outcomes:
                advance(1)
                yield outcome

    def _run_task(self, recordings: list[tuple[str, Span]]) -> list[Arrays | AudioError]:
        return list(self._extract_each(recordings, workers=1))

    def _extract_each(
        self, recordings: list[tuple[str, Span]], workers: int | None = None
    ) -> Iterator[Arrays | AudioError]:
        with (
            open_window_executor(self.encoder.concurrency or workers) as executor,
            DecoderPool() as pool,
        ):
            offloader = Offloader(pool, partial(_encode_clip, self, WindowExecutor()))
            yield from executor.map_recordings(_Extractor(self, executor, offloader), recordings)


def get_cache_key(settings: EncoderSettings) -> tuple[object, ...]:
    """Return the settings that determine the features of a clip, apart from its audio."""
    return GRAPH_VERSION, WINDOWING_VERSION, settings.to_dict()


def hash_audio_files(clips: pd.DataFrame) -> str:
    """Hash the paths, spans, sizes and modification times of the clips, without reading audio."""
    digest = hashlib.sha256()
    for path, span in _list_recordings(clips):
        digest.update(ascii((path, *astuple(span))).encode())
        with suppress(OSError):  # Extraction reports a missing file.
            status = os.stat(path)
            digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()


def _list_recordings(clips: pd.DataFrame) -> list[tuple[str, Span]]:
    values = clips.get("channel", [math.nan] * len(clips))
    channels = [int(value) if pd.notna(value) else None for value in values]
    spans = map(Span, clips["start"].fillna(0), clips["end"].fillna(math.inf), channels)
    return list(zip(map(os.path.abspath, clips["audio"]), spans, strict=True))


class _Extractor:
    """Returns one clip's arrays, from the cache or else from the encoder."""

    def __init__(
        self,
        extraction: Extraction,
        executor: WindowExecutor,
        offloader: Offloader[Recording, Arrays],
    ) -> None:
        self._extraction, self._key = extraction, extraction.key
        self._executor, self._offloader = executor, offloader
        self._hash_content = cache(_hash_file)  # Many clips can be parts of one long file.

    def __call__(self, clip: tuple[str, Span]) -> Arrays | AudioError:
        path, span = clip
        try:
            entry = get_cache_path("features", self._key, self._hash_content(path), astuple(span))
            if stored := read_entry(entry):
                return load(stored)
            arrays = self._encode(Recording(path, span))
        except AudioError as error:
            return error
        if not arrays:
            return AudioError("it is silent or too short")
        write_entry(entry, save(arrays))
        return arrays

    def _encode(self, recording: Recording) -> Arrays:
        can_offload = is_offloadable(self._extraction.encoder, recording)
        arrays = self._offloader.try_call(recording) if can_offload else None
        return arrays or _encode_clip(self._extraction, self._executor, recording)


def _encode_clip(extraction: Extraction, executor: WindowExecutor, recording: Recording) -> Arrays:
    """Return a clip's arrays, or none if it is silent or too short."""
    encode = partial(_encode_windows, extraction, executor, recording)
    # A labeled clip contains speech, so it is encoded even if the VAD detects none.
    return encode(detect=True) or encode(detect=False)


def _encode_windows(
    extraction: Extraction, executor: WindowExecutor, recording: Recording, *, detect: bool
) -> Arrays:
    digest, block_lengths = hashlib.sha256(), []

    def record_block(block: Block) -> Samples:
        samples = block.samples[:, 0]
        digest.update(samples.data)
        block_lengths.append(len(samples))
        return samples

    blocks: Iterator[Samples] = map(record_block, recording.read_mono())
    if distortion := extraction.distortion:
        blocks = (_distort(chunk, distortion) for chunk in iter_chunks(blocks))
    encode = partial(encode_samples, extraction.encoder, extraction.frame_projection)
    windows = list(executor.map_windows(blocks, encode, detect=detect))
    if not windows:
        return {}
    arrays = {
        "pooled": np.array([window.pooled for _, window in windows], np.float16),
        "seconds": np.array([seconds for seconds, _ in windows]),
        "detected": np.array([detect]),
        "samples": np.array([sum(block_lengths)]),
        "digest": np.frombuffer(digest.digest(), np.uint8),
    }
    if steps := [window.frames for _, window in windows if window.frames is not None]:
        arrays |= {"steps": np.concatenate(steps), "lengths": np.array(list(map(len, steps)))}
    return arrays


def _distort(samples: Samples, distortion: DistortionKey) -> Samples:
    name, seed = distortion
    # Seeded by content, so a clip's copy depends on neither its name nor the order of the clips.
    rng = np.random.default_rng([seed, zlib.crc32(samples.data)])
    return _DISTORTIONS[name](samples, rng) if len(samples) >= MIN_WINDOW_SAMPLES else samples


def _hash_file(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise AudioError(f"it cannot be opened: {error.strerror}") from None
