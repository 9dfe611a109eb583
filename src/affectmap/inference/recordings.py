"""Predicting many recordings in order: in threads, in worker processes, or on a cluster."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain

import numpy as np

from affectmap.audio.decoder_pool import DecoderPool
from affectmap.audio.signal import WHOLE
from affectmap.audio.source import Recording
from affectmap.avd.results import Status
from affectmap.encoders.encoder import Encoder
from affectmap.inference.predict import WindowExecutor, open_window_executor, predict_recording
from affectmap.inference.results import Prediction
from affectmap.model.model import Model
from affectmap.utils.offload import Offloader
from affectmap.utils.parallel import iter_batches, parallel_map
from affectmap.utils.progress import ProgressCallback, ignore_progress, make_fraction_callback

_CLIPS_PER_TASK = 16  # Enough to hide the scheduler's cost for each task.
_TYPICAL_CLIP_BYTES = 1 << 18  # A longer clip counts as several.
_BYTES_PER_QUEUE_SLOT = 1 << 22
# A longer recording stays in this process, where its chunks can use all cores.
_MAX_OFFLOADED_BYTES, _MAX_OFFLOADED_SECONDS = 1 << 22, 120


class RecordingPredictor:
    """Predicts recordings on this machine's cores. Threads may share one.

    Args:
        decoders: The processes to decode in, which also take over the short recordings of a long
            job. None does all work in this process.
    """

    def __init__(self, model: Model, decoders: DecoderPool | None) -> None:
        self._model, self._decoders = model, decoders
        self._offloader = decoders and Offloader(decoders, partial(_predict_offloaded, model))

    def predict_each(
        self,
        recordings: Iterable[Recording | None],
        advance: ProgressCallback,
        *,
        embedding: bool,
        workers: int | None = None,
    ) -> Iterator[Prediction | None]:
        """Yield each recording's prediction, or None in place of a None."""

        def predict(recording: Recording | None) -> Prediction | None:
            on_read = make_fraction_callback(advance)
            prediction = None
            if recording:
                prediction = self._try_offload(recording, embedding) or predict_recording(
                    self._model, executor, recording, self._decoders, on_read, embedding=embedding
                )
            on_read(1)
            return prediction

        def count_queue_slots(recording: Recording | None) -> int:
            return 1 + _count_buffered_bytes(recording) // _BYTES_PER_QUEUE_SLOT

        remaining = iter(recordings)
        with open_window_executor(self._model.encoder.concurrency or workers) as executor:
            for recording in remaining:
                if recording:
                    queued = chain([recording], remaining)
                    yield from executor.map_recordings(predict, queued, count_queue_slots)
                    return
                yield predict(None)  # Leading stored rows skip the threads, which only slow them.

    def _try_offload(self, recording: Recording, embedding: bool) -> Prediction | None:
        if not (self._offloader and is_offloadable(self._model.encoder, recording)):
            return None
        prediction = self._offloader.try_call((recording.with_absolute_path(), embedding))
        # A path such as /dev/fd/5 is valid only in this process.
        return prediction if prediction and prediction.status != Status.ERROR else None


def predict_on_cluster(
    model: Model,
    recordings: Iterable[Recording | None],
    advance: ProgressCallback,
    *,
    embedding: bool,
    cluster: str,
) -> Iterator[Prediction | None]:
    """Like `RecordingPredictor.predict_each`, on the workers of the Dask scheduler `cluster`."""
    recordings = (recording and recording.with_absolute_path() for recording in recordings)
    tasks = iter_batches(recordings, _CLIPS_PER_TASK, _estimate_cost)
    predict = partial(_predict_on_cluster_worker, model, embedding)
    for predictions in parallel_map(predict, tasks, cluster=cluster):
        advance(len(predictions))
        yield from predictions


def _predict_offloaded(model: Model, task: tuple[Recording, bool]) -> Prediction:
    recording, embedding = task
    model.encoder.load()  # The recording of the warm-up may hold no speech.
    return predict_recording(model, WindowExecutor(), recording, None, embedding=embedding)


def _predict_on_cluster_worker(
    model: Model, embedding: bool, recordings: list[Recording | None]
) -> list[Prediction | None]:
    predictor = RecordingPredictor(model, _get_worker_decoders())
    # Dask already runs a task on each core.
    return list(predictor.predict_each(recordings, ignore_progress, embedding=embedding, workers=1))


@cache
def _get_worker_decoders() -> DecoderPool:
    """Return the decoders that a cluster worker keeps until its process ends."""
    return DecoderPool()


def is_offloadable(encoder: Encoder, recording: Recording) -> bool:
    """Return whether a worker process with its own copy of `encoder` should take `recording`."""
    if not encoder.is_replicable:
        return False
    if recording.array and not isinstance(recording.array[0], np.ndarray):
        return False  # Unpickling a tensor would import its library in every process.
    if recording.span == WHOLE or recording.array or recording.content:
        return _count_bytes(recording) <= _MAX_OFFLOADED_BYTES
    return recording.span.end - recording.span.start <= _MAX_OFFLOADED_SECONDS


def _count_buffered_bytes(recording: Recording | None) -> int:
    """Return the size of the audio that a queued recording holds in memory."""
    if recording and recording.array:
        return int(getattr(recording.array[0], "nbytes", 0))
    return len(recording.content or b"") if recording else 0


def _count_bytes(recording: Recording | None) -> int:
    """Return the size of the audio in memory, or else that of a file that is scored whole."""
    size = _count_buffered_bytes(recording)
    if not size and recording and recording.file and recording.span == WHOLE:
        with suppress(OSError, ValueError):
            return os.path.getsize(recording.file)
    return size


def _estimate_cost(recording: Recording | None) -> int:
    return 1 + _count_bytes(recording) // _TYPICAL_CLIP_BYTES
