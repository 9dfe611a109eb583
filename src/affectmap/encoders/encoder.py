"""Running an encoder, whose graph is built on first use and then cached."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from affectmap.audio.signal import Samples
from affectmap.encoders.batcher import BATCH_SIZE, Batcher
from affectmap.encoders.batcher import Frames as Frames
from affectmap.encoders.settings import EncoderSettings
from affectmap.utils.cache import get_cache_path, read_entry, translate_write_errors, write_entry
from affectmap.utils.onnx_session import Session, open_session, require_device

# Increment it when the graphs' output changes, to invalidate cached graphs and features.
GRAPH_VERSION = 2

# A larger graph takes too much memory for a copy per core, and runs long enough without the GIL.
_MAX_REPLICATED_GRAPH_BYTES = 64 << 20


class Encoder:
    """Turns a window of speech into frames × features. Threads may share one.

    Attributes:
        concurrency: How many threads should call it at once, or None for enough for all cores.
        is_replicable: Whether each worker process may open a copy. It is false until `load`.
    """

    def __init__(
        self, settings: EncoderSettings, device: str = "cpu", graph: bytes | None = None
    ) -> None:
        self.settings, self.device, self._graph = settings, device, graph
        self._is_batched = device == "cuda" and settings.name == "whisper"
        # Enough for several batches to queue up, so that sorting by length saves padding.
        self.concurrency = 4 * BATCH_SIZE if self._is_batched else None
        self.is_replicable = False
        self._session: Session | None = None
        self._batcher: Batcher | None = None
        self._load_lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # Each process keeps one instance. A local graph is sent along, since its path may not
        # exist on another machine.
        graph = self._load_graph() if self.settings.local_path else None
        return _get_shared_encoder, (self.settings, self.device, graph)

    def load(self) -> Session:
        """Return the session, opening it once. An uncached graph is downloaded and built."""
        with self._load_lock:
            if self._session is None:
                self._session = self._open()
            return self._session

    def frames(self, samples: Samples) -> Frames:
        """Return time × features, with the chosen layers concatenated."""
        [[frames]] = self.load().run(None, {"samples": samples})
        return self._batcher(frames) if self._batcher else np.asarray(frames)

    def pooled(self, samples: Samples) -> NDArray[np.float32]:
        """Return the features of a window, pooled over time."""
        return self.pool(self.frames(samples))

    def pool(self, frames: Frames) -> NDArray[np.float32]:
        """Return the means over time and, except for Whisper, the standard deviations."""
        mean = np.asarray(frames.mean(axis=0))
        if self.settings.name == "whisper":
            return mean
        return np.concatenate([mean, frames.std(axis=0)])

    def _load_graph(self) -> bytes:
        return self._graph or load_graph(self.settings)

    def _open(self) -> Session:
        require_device(self.device)
        graph = self._load_graph()
        self.is_replicable = self.device == "cpu" and len(graph) <= _MAX_REPLICATED_GRAPH_BYTES
        if self._is_batched:
            from affectmap.encoders.batch_graphs import build_batch_graphs

            graph, layers = build_batch_graphs(graph)
            self._batcher = Batcher(open_session(layers, self.device))
        return open_session(graph, self.device)


@cache
def _get_shared_encoder(settings: EncoderSettings, device: str, graph: bytes | None) -> Encoder:
    return Encoder(settings, device, graph)


def load_graph(settings: EncoderSettings, *, keep_weights: bool = False) -> bytes:
    """Return the serialized graph from `samples` to `frames`, building it if it is not cached."""
    if settings.local_path and settings.local_path.is_file():
        return settings.local_path.read_bytes()
    path = _get_graph_path(settings)
    if graph := read_entry(path):
        return graph

    from filelock import FileLock

    from affectmap.encoders.build import build_graph

    # One lock for all graphs, since two of them can share downloads. The system releases it if
    # the owning process exits, and a waiting process then finds the graph cached.
    with translate_write_errors(path.parent):
        lock = FileLock(path.with_name("build.lock")).acquire()
    with lock:
        if not (graph := read_entry(path)):
            graph = build_graph(settings, keep_weights=keep_weights)
            write_entry(path, graph)
    return graph


def cache_graphs(variants: Sequence[EncoderSettings]) -> None:
    """Build the uncached graphs among `variants` of one checkpoint, from one download."""
    missing = [settings for settings in variants if not read_entry(_get_graph_path(settings))]
    for settings in missing:
        load_graph(settings, keep_weights=settings != missing[-1])


def _get_graph_path(settings: EncoderSettings) -> Path:
    return get_cache_path("encoders", GRAPH_VERSION, settings.to_dict())
