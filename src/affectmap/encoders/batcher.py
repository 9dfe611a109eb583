"""Dynamic batching of the windows of many threads, to keep a GPU utilized."""

from concurrent.futures import Future
from queue import SimpleQueue
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from affectmap.utils.onnx_session import Session

BATCH_SIZE = 16

Frames = NDArray[np.float32]


class Batcher:
    """Runs the layers of `batch_graphs` on a window's stem output, and returns its frames.

    No thread waits for a full batch: the one that acquires the device runs all queued requests.
    """

    def __init__(self, layers: Session) -> None:
        self._layers = layers
        self._queue = SimpleQueue[tuple[Frames, Future[Frames]]]()
        self._device_lock = Lock()

    def __call__(self, stem: Frames) -> Frames:
        future = Future[Frames]()
        self._queue.put((stem, future))
        with self._device_lock:
            if not future.done():
                self._run_queued()
        return future.result()

    def _run_queued(self) -> None:
        requests = [self._queue.get() for _ in range(self._queue.qsize())]
        requests.sort(key=lambda request: len(request[0]))
        try:
            for start in range(0, len(requests), BATCH_SIZE):
                stems, futures = zip(*requests[start : start + BATCH_SIZE], strict=True)
                for future, frames in zip(futures, self._run_batch(stems), strict=True):
                    future.set_result(frames)
        except BaseException as error:  # Each caller raises it, so that none blocks.
            for _, future in requests:
                if not future.done():
                    future.set_exception(error)
            raise

    def _run_batch(self, stems: tuple[Frames, ...]) -> list[Frames]:
        padded = np.zeros((len(stems), *stems[-1].shape), np.float32)
        mask = np.zeros_like(padded[..., :1])
        for row, stem in enumerate(stems):
            padded[row, : len(stem)], mask[row, : len(stem)] = stem, 1
        frames, frame_masks = self._layers.run(
            ["frames", "frame_mask"], {"stem": padded, "mask": mask}
        )
        return [
            window[frame_mask[:, 0] > 0]
            for window, frame_mask in zip(frames, frame_masks, strict=True)
        ]
