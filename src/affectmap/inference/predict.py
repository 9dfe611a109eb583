"""The one path from samples to a prediction, for clips and for a timeline's segments alike."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from affectmap.audio.decode import FractionCallback
from affectmap.audio.decoder_pool import DecoderPool
from affectmap.audio.signal import SAMPLE_RATE, Samples
from affectmap.audio.source import Recording
from affectmap.audio.windowing import extract_speech_windows, iter_chunks
from affectmap.errors import AudioError
from affectmap.inference.results import Prediction
from affectmap.model.model import Model
from affectmap.model.posterior import Posterior, average_posteriors
from affectmap.utils.parallel import count_worker_threads, open_thread_pool, ordered_map

T = TypeVar("T")
R = TypeVar("R")

_PREFETCH_PER_WORKER = 16  # Recordings, so that one long file does not leave the workers idle.


@dataclass(frozen=True)
class WindowExecutor:
    """Processes several recordings at once, and several chunks of a long one.

    Without pools, it does all work in the calling thread.
    """

    _recording_pool: Executor | None = None
    _chunk_pool: Executor | None = None
    _worker_count: int = 1

    def map_recordings(
        self,
        function: Callable[[T], R],
        recordings: Iterable[T],
        weight: Callable[[T], int] = lambda _: 1,
    ) -> Iterator[R]:
        """Apply `function` to the recordings in parallel, and yield its results in order."""
        prefetch_count = _PREFETCH_PER_WORKER * self._worker_count
        return _map_in_pool(self._recording_pool, function, recordings, prefetch_count, weight)

    def map_windows(
        self, blocks: Iterable[Samples], encode: Callable[[Samples], R], *, detect: bool = True
    ) -> Iterator[tuple[float, R]]:
        """Yield the duration in seconds of each window of speech, and the result of `encode`."""

        def encode_chunk(chunk: Samples) -> list[tuple[float, R]]:
            windows = extract_speech_windows(chunk, detect=detect)
            return [(len(window) / SAMPLE_RATE, encode(window)) for window in windows]

        chunks, prefetch_count = iter_chunks(blocks), self._worker_count + 1
        return chain.from_iterable(
            _map_in_pool(self._chunk_pool, encode_chunk, chunks, prefetch_count)
        )


def _map_in_pool(
    pool: Executor | None,
    function: Callable[[T], R],
    items: Iterable[T],
    prefetch_count: int,
    weight: Callable[[T], int] = lambda _: 1,
) -> Iterator[R]:
    """Like `ordered_map`, but a single item is processed in this thread, which is faster."""
    remaining = iter(items)
    first_items = list(islice(remaining, 2 if pool else 0))
    if pool is None or len(first_items) < 2:
        return map(function, chain(first_items, remaining))
    return ordered_map(pool, function, chain(first_items, remaining), prefetch_count, weight)


@contextmanager
def open_window_executor(workers: int | None = None) -> Iterator[WindowExecutor]:
    """Yield a `WindowExecutor` with `workers` threads, or else enough for all cores."""
    worker_count = workers or count_worker_threads()
    with (
        open_thread_pool(worker_count) as recording_pool,
        open_thread_pool(worker_count) as chunk_pool,
    ):
        yield WindowExecutor(recording_pool, chunk_pool, worker_count)


def predict_speech(
    model: Model,
    executor: WindowExecutor,
    blocks: Iterable[Samples],
    row: Prediction,
    *,
    detect: bool = True,
    embedding: bool = False,
) -> Prediction:
    """Average the posteriors of all windows of speech, weighted by their durations.

    Args:
        blocks: 16 kHz mono samples.
        row: The fields that do not depend on the model.
        detect: False if the samples are known to be speech.
        embedding: Whether to keep the encoder's features.

    Returns:
        `row` with a posterior and its `speech_seconds`, or unchanged if there is no speech.
    """
    speech_seconds, feature_sum = 0.0, np.zeros(1)

    def predict_window(samples: Samples) -> tuple[Posterior, NDArray[np.float32]]:
        window = model.encode_window(samples)
        return model.predict_encoded(window), window.pooled

    def iter_posteriors() -> Iterator[tuple[float, Posterior]]:
        nonlocal speech_seconds, feature_sum
        windows = executor.map_windows(blocks, predict_window, detect=detect)
        for seconds, (posterior, pooled) in windows:
            speech_seconds += seconds
            if embedding:
                feature_sum = feature_sum + seconds * pooled.astype(float)
            yield seconds, posterior

    posterior = average_posteriors(iter_posteriors())
    if posterior is None:
        return row
    features = (feature_sum / speech_seconds).astype(np.float32) if embedding else None
    return replace(row, posterior=posterior, speech_seconds=speech_seconds, embedding=features)


def predict_recording(
    model: Model,
    executor: WindowExecutor,
    recording: Recording,
    decoders: DecoderPool | None,
    on_read: FractionCallback | None = None,
    *,
    embedding: bool = False,
) -> Prediction:
    """Predict a recording as a whole. One that cannot be decoded gets the status `error`.

    Args:
        decoders: The processes to decode in. None decodes in this one.
        on_read: Receives the fraction of the recording that has been read.
        embedding: Whether to keep the encoder's features.
    """
    read_mono = decoders.read_mono if decoders else Recording.read_mono
    span, sample_count, note = recording.span, 0, None

    def iter_samples() -> Iterator[Samples]:
        nonlocal sample_count, note
        for block in read_mono(recording, on_read):
            sample_count += len(block.samples)
            note = block.note
            yield block.samples[:, 0]

    row = Prediction(channel=span.channel)
    try:
        row = predict_speech(model, executor, iter_samples(), row, embedding=embedding)
    except AudioError as error:
        if span.start or span.end < math.inf:
            # Without its times, an error row would mean the whole file when read as a manifest.
            row = replace(row, start=span.start, end=span.end if span.end < math.inf else None)
        return row.with_error(str(error))
    row = replace(row, start=span.start, end=span.start + sample_count / SAMPLE_RATE, note=note)
    return row if row.posterior else row.without_speech(sample_count)
