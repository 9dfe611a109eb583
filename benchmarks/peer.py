"""The peer: audEERING's architecture with random weights, on ONNX Runtime.

It is wav2vec2-large truncated to 12 layers, in float32, with mean pooling and a small head.
"""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from affectmap.audio.signal import SAMPLE_RATE
from affectmap.utils.cache import get_cache_path
from affectmap.utils.files import atomic_write
from affectmap.utils.onnx_session import Session, make_session_options
from affectmap.utils.parallel import count_usable_cores


class Peer:
    """Uses all cores in the faster of two ways: threads within a run, or one run per core."""

    def __init__(self, clips: Sequence[np.ndarray]) -> None:
        # Longest first, so that no core is idle for long at the end.
        self._clips = sorted(clips, key=len, reverse=True)
        core_count = count_usable_cores()
        configs = [(_open_session(core_count), 1), (_open_session(1), core_count)]
        self._config = max(configs, key=lambda config: max(self._run(*config) for _ in range(2)))

    def measure_speed(self) -> float:
        """Return the multiple of real time on decoded clips, without loading or warm-up."""
        return self._run(*self._config)

    def _run(self, session: Session, worker_count: int) -> float:
        start_time = time.perf_counter()
        with ThreadPoolExecutor(worker_count) as pool:
            list(pool.map(lambda clip: session.run(None, {"signal": clip[None]}), self._clips))
        return sum(map(len, self._clips)) / SAMPLE_RATE / (time.perf_counter() - start_time)


def prepare_peer_graph() -> Path:
    """Return the path of the cached graph, exporting it on first use."""
    path = get_cache_path("benchmarks", "peer")
    if not path.exists():
        with atomic_write(path) as temporary_path:
            _export_graph(temporary_path)
    return path


def _open_session(thread_count: int) -> Session:
    options = make_session_options()
    options.intra_op_num_threads = thread_count
    options.enable_mem_pattern = True  # The runtime's default.
    return Session(prepare_peer_graph(), options)


def _export_graph(path: Path) -> None:
    import torch
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    config = Wav2Vec2Config(
        hidden_size=1024,
        num_hidden_layers=12,
        num_attention_heads=16,
        intermediate_size=4096,
        feat_extract_norm="layer",
        do_stable_layer_norm=True,
        conv_bias=True,
        attn_implementation="eager",
    )

    class PeerModel(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = Wav2Vec2Model(config)
            self.head = torch.nn.Sequential(
                torch.nn.Linear(1024, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 3)
            )

        def forward(self, signal: torch.Tensor) -> torch.Tensor:
            return self.head(self.encoder(signal).last_hidden_state.mean(dim=1))

    torch.onnx.export(
        PeerModel().eval(),
        (torch.zeros(1, SAMPLE_RATE),),
        path,
        input_names=["signal"],
        output_names=["logits"],
        dynamic_axes={"signal": {1: "samples"}},
        dynamo=False,
    )
