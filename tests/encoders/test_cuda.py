"""What `cuda` runs, on the CPU provider."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import onnx
import onnxruntime
import pytest

from affectmap.encoders.batch_graphs import build_batch_graphs
from affectmap.encoders.batcher import BATCH_SIZE, Batcher
from affectmap.encoders.build import build_graph
from affectmap.encoders.encoder import Encoder
from affectmap.encoders.settings import choose_encoder
from affectmap.errors import InputError
from affectmap.utils import onnx_session


@pytest.fixture
def mock_gpu(monkeypatch):
    monkeypatch.setitem(onnx_session.PROVIDERS, "cuda", onnx_session.PROVIDERS["cpu"])


@pytest.fixture(scope="module")
def small_features(small_checkpoint):
    return f"whisper:{small_checkpoint('whisper')[1]}"


def run_concurrently(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return [pool.submit(function, item) for item in items]


@pytest.mark.parametrize("layers", [(0,), (0, 1, 3)])
def test_batched_frames_match_the_cpu(mock_gpu, small_features, speech, layers):
    settings = choose_encoder(small_features, layers)
    windows = [speech[3000 : 7000 + 333 * step] for step in range(40)]
    cpu, gpu = Encoder(settings), Encoder(settings, "cuda")
    for samples, future in zip(windows, run_concurrently(gpu.frames, windows), strict=True):
        assert future.result() == pytest.approx(cpu.frames(samples), abs=0.05)
        assert np.abs(future.result() - cpu.frames(samples)).mean() < 0.002


def test_batched_pooling_of_the_robust_encoder_matches_the_cpu(mock_gpu, speech):
    settings = choose_encoder("whisper-robust")
    windows = [speech[3000 : 11_000 + 4000 * step] for step in range(6)]
    cpu, gpu = Encoder(settings), Encoder(settings, "cuda")
    for samples, future in zip(windows, run_concurrently(gpu.pooled, windows), strict=True):
        expected = cpu.pooled(samples)
        assert np.linalg.norm(future.result() - expected) < 0.08 * np.linalg.norm(expected)


@pytest.mark.parametrize("length", [13, 14])
def test_batch_graph_ignores_padding_and_other_windows(small_features, length):
    layers = onnx_session.open_session(
        build_batch_graphs(build_graph(choose_encoder(small_features, (1, 3))))[1]
    )
    stems = np.random.default_rng(0).normal(0, 50, (3, 31, 32)).astype(np.float32)
    stems[0, :length] /= 50
    mask = np.ones((3, 31, 1), np.float32)
    mask[0, length:] = 0
    alone, _ = layers.run(None, {"stem": stems[:1, :length], "mask": mask[:1, :length]})
    padded, kept = layers.run(None, {"stem": stems, "mask": mask})
    assert padded[0, kept[0, :, 0] > 0] == pytest.approx(alone[0], abs=1e-5)


def test_batch_graphs_have_no_cpu_only_operator(small_features):
    for graph in build_batch_graphs(build_graph(choose_encoder(small_features))):
        nodes = onnx.load_from_string(graph).graph.node
        assert {node.op_type for node in nodes if node.domain} <= {"FastGelu", "MultiHeadAttention"}


def test_bundled_model_on_cuda_matches_the_cpu(mock_gpu, analyzer, speech):
    cpu = analyzer.model
    gpu = replace(cpu, encoder=Encoder(cpu.encoder.settings, "cuda"))
    windows = [speech[start:] for start in (0, 1000, 2500, 4000)]
    for samples, future in zip(windows, run_concurrently(gpu.predict_window, windows), strict=True):
        difference = (
            future.result().probabilities - cpu.predict_window(samples).probabilities
        ) @ cpu.grid.cells
        assert np.abs(difference).max() < 0.01


def run_queued(run, stems):
    """Call a batcher from many threads, while its device is busy until all of them wait."""
    batcher = Batcher(SimpleNamespace(run=lambda _, given: run(**given)))
    with ThreadPoolExecutor(len(stems)) as pool, batcher._device_lock:
        futures = [pool.submit(batcher, stem) for stem in stems]
        while batcher._queue.qsize() < len(stems):
            time.sleep(0.001)
    return futures


def test_batcher_sorts_queued_windows_by_length():
    lengths, batches = np.random.default_rng(0).permutation(BATCH_SIZE + 4) + 1, []

    def run(stem, mask):
        batches.append(mask.sum(axis=(1, 2)).tolist())
        return stem, mask

    stems = [np.full((length, 2), length, np.float32) for length in lengths]
    for stem, future in zip(stems, run_queued(run, stems), strict=True):
        assert np.array_equal(future.result(), stem)
    assert batches == [sorted(lengths)[:BATCH_SIZE], sorted(lengths)[BATCH_SIZE:]]


def test_batcher_raises_a_failure_in_every_caller():
    def run(stem, mask):
        raise MemoryError

    futures = run_queued(run, [np.ones((3, 2), np.float32)] * (BATCH_SIZE + 4))
    assert {type(future.exception()) for future in futures} == {MemoryError}


def test_encoder_concurrency_follows_the_device_after_pickling():
    whisper, mel = choose_encoder(), choose_encoder("mel")
    assert Encoder(whisper).concurrency is Encoder(mel, "cuda").concurrency is None
    assert pickle.loads(pickle.dumps(Encoder(whisper, "cuda"))).concurrency > BATCH_SIZE


@pytest.mark.parametrize(
    ("device", "remedy"), [("cuda", "onnxruntime-gpu"), ("tpu", "cpu or cuda")]
)
def test_encoder_rejects_a_missing_device_before_building(monkeypatch, empty_cache, device, remedy):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(InputError, match=remedy):
        Encoder(choose_encoder("mel"), device).load()
    assert not empty_cache.exists()


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="GPU")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_open_session_rejects_a_fallback_to_the_cpu():
    with pytest.raises(InputError, match="CUDA did not start"):
        onnx_session.open_session(build_graph(choose_encoder("mel")), "cuda")


def test_require_device_reports_an_overwritten_gpu_build(monkeypatch, tmp_path):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    (tmp_path / "onnxruntime_gpu-1.22.0.dist-info").mkdir()
    (tmp_path / "onnxruntime_gpu-1.22.0.dist-info/METADATA").write_text("Name: onnxruntime-gpu")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"(?s)overwritten.*-y onnxruntime onnxruntime-gpu"):
        onnx_session.require_device("cuda")


def test_open_session_does_not_retry_a_failed_run_on_the_cpu(monkeypatch):
    provider_error = onnxruntime.capi.onnxruntime_pybind11_state.EPFail

    session = onnx_session.open_session(build_graph(choose_encoder("mel")))
    monkeypatch.setattr(type(session._sess), "run", Mock(side_effect=provider_error("device lost")))
    monkeypatch.setattr(session, "set_providers", lambda _: pytest.fail("it fell back"))
    with pytest.raises(provider_error):
        session.run(None, {"samples": np.zeros(8000, np.float32)})
