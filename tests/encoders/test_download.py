import hashlib
import json
import socket
import subprocess
import sys
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors.numpy import load
from safetensors.torch import load_file

from affectmap.encoders.encoder import Encoder
from affectmap.encoders.hub import open_checkpoint
from affectmap.encoders.settings import choose_encoder, load_pins
from affectmap.errors import InputError, ModelError
from tests.encoders.fake_hub import NAME, REVISION, FakeHub

FEATURES, WEIGHTS = f"whisper:{NAME}", "model.safetensors"
REQUIRED_PREFIXES = [
    ("encoder.conv", "encoder.embed_positions"),
    "encoder.layers.0.",
    "encoder.layers.1.",
]
SAMPLES = np.random.default_rng(0).normal(0, 0.1, 8000).astype(np.float32)


def encode(features=FEATURES, layers=(2,)):
    return Encoder(choose_encoder(features, layers)).pooled(SAMPLES)


def set_hub_endpoint(monkeypatch, url):
    """The client reads the variable once, on import, and derives both constants from it."""
    monkeypatch.setenv("HF_ENDPOINT", url)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    files = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)


@pytest.fixture(scope="module")
def directory(small_checkpoint):
    return small_checkpoint("whisper", vocab_size=8, pad_token_id=0)[1]


@pytest.fixture(scope="module")
def expected(directory):
    return encode(f"whisper:{directory}")


@pytest.fixture
def hub(directory, expected, empty_cache, tmp_path, monkeypatch):
    with FakeHub(directory) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        set_hub_endpoint(monkeypatch, server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        yield server
        server.shutdown()


@pytest.fixture
def pinned(hub, monkeypatch):
    tensors = sorted(load(hub.files[WEIGHTS]).items())
    parts = [
        b"".join(t.tobytes() for n, t in tensors if n.startswith(part))
        for part in REQUIRED_PREFIXES
    ]
    hashes = [hashlib.sha256(part).hexdigest() for part in parts]
    monkeypatch.setitem(load_pins(), NAME, {"revision": REVISION, "sha256": hashes})


def list_required_ranges(hub):
    data = 8 + int.from_bytes(hub.files[WEIGHTS][:8], "little")
    header = json.loads(hub.files[WEIGHTS][8:data])
    offsets = [
        header[n]["data_offsets"]
        for part in REQUIRED_PREFIXES
        for n in header
        if n.startswith(part)
    ]
    return sorted([(0, 8), (8, data), *((data + start, data + end) for start, end in offsets)])


def test_download_fetches_only_required_tensors_and_deletes_them(
    hub, pinned, expected, empty_cache
):
    assert np.array_equal(encode(), expected)
    assert sorted(hub.ranges) == list_required_ranges(hub)
    assert sum(path.stat().st_size for path in (empty_cache / "downloads").iterdir()) < 5000


def test_download_resumes_after_interruption(hub, expected):
    hub.tamper = lambda file, start, content: content if len(hub.ranges) < 12 else None
    with pytest.raises(ModelError, match="goes on where it stopped"):
        encode()
    assert 12 <= len(hub.ranges) < len(list_required_ranges(hub))
    hub.tamper = lambda file, start, content: content
    assert np.array_equal(encode(), expected)
    assert sorted(hub.ranges) == list_required_ranges(hub)


def flip_bit(content):
    return bytes([content[0] ^ 1]) + content[1:]


@pytest.mark.parametrize(
    ("range_index", "damage"),
    [(-1, flip_bit), (-1, lambda b: b[:-3]), (0, lambda b: b"<html>.."), (1, flip_bit)],
    ids=["tensor", "short tensor", "header length", "header"],
)
def test_download_refetches_a_corrupted_range(hub, pinned, expected, range_index, damage):
    corrupted_range = list_required_ranges(hub)[range_index]

    def corrupt_once(file, start, content):
        hit = (file, start) == (WEIGHTS, corrupted_range[0]) and corrupted_range not in hub.ranges
        return damage(content) if hit else content

    hub.tamper = corrupt_once
    assert np.array_equal(encode(), expected)
    assert hub.ranges.count(corrupted_range) == 2


def test_download_rejects_a_persistent_pin_mismatch(hub, pinned, expected):
    last = list_required_ranges(hub)[-1][0]
    hub.tamper = lambda file, start, content: flip_bit(content) if start == last else content
    with pytest.raises(ModelError, match="damaged"):
        encode()
    hub.tamper = lambda file, start, content: content
    assert np.array_equal(encode(), expected)


def test_download_discards_a_corrupted_configuration(hub, expected):
    hub.tamper = lambda file, start, content: flip_bit(content)
    with pytest.raises(ModelError, match="damaged"):
        encode()
    hub.tamper = lambda file, start, content: content
    assert np.array_equal(encode(), expected)


def test_download_happens_once_for_concurrent_processes(hub, expected):
    script = f"""
import sys, numpy as np
from affectmap.encoders import build, encoder, settings
samples = np.frombuffer(sys.stdin.buffer.read(), np.float32)
chosen = settings.choose_encoder({FEATURES!r}, [2])
sys.stdout.buffer.write(encoder.Encoder(chosen).pooled(samples).tobytes())
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    runs = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    for run in runs:
        run.stdin.write(SAMPLES.tobytes())
        run.stdin.close()
    for run in runs:
        with run:
            assert run.stdout.read() == expected.tobytes()
    assert sorted(hub.ranges) == list_required_ranges(hub)


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b + b"0"])
def test_encoder_rebuilds_a_damaged_cache(hub, expected, empty_cache, damage):
    encode()
    for path in empty_cache.glob("*/*"):
        path.write_bytes(damage(path.read_bytes()))
    assert np.array_equal(encode(), expected)


@pytest.mark.parametrize("pin", [True, False])
def test_encoder_makes_no_requests_with_a_warm_cache(hub, expected, pin, request):
    if pin:
        request.getfixturevalue("pinned")
    encode()
    hub.requests.clear()
    assert np.array_equal(encode(), expected)
    assert not hub.requests


@pytest.mark.parametrize("features", ["whisper", FEATURES])
def test_download_fails_offline_without_retrying(empty_cache, monkeypatch, features):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(empty_cache / "hub"))
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waited to try again"))
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        set_hub_endpoint(monkeypatch, f"http://127.0.0.1:{unused_socket.getsockname()[1]}")
        with pytest.raises(ModelError, match=r"Cannot download .* the connection"):
            encode(features, None)


def test_download_error_names_an_invalid_repository(hub):
    with pytest.raises(ModelError, match=r"someone/else .* Check the name"):
        encode("whisper:someone/else")
    del hub.files[WEIGHTS]
    with pytest.raises(InputError, match=f"{NAME} is not a checkpoint"):
        encode()


def test_download_reads_torch_weights(hub, small_checkpoint, tmp_path, monkeypatch):
    directory = small_checkpoint("wavlm")[1]
    torch.save(load_file(directory / WEIGHTS), tmp_path / "weights")
    hub.files = {
        "config.json": (directory / "config.json").read_bytes(),
        "pytorch_model.bin": (tmp_path / "weights").read_bytes(),
    }
    assert np.array_equal(encode(f"wavlm:{NAME}"), encode(f"wavlm:{directory}"))
    hub.requests.clear()
    monkeypatch.setitem(sys.modules, "torch", None)
    settings = choose_encoder(f"wavlm:{NAME}", [2])
    assert (settings.checkpoint, settings.revision) == (NAME, REVISION)
    assert settings.local_path  # So a model directory embeds the graph.
    assert np.array_equal(Encoder(settings).pooled(SAMPLES), encode(f"wavlm:{directory}"))
    assert not hub.requests
    with pytest.raises(ModelError, match="train extra"):
        encode(f"wavlm:{NAME}", [1])


def write_snapshot(files):
    """Lay out `files` as the hub client caches them."""
    repository = Path(constants.HF_HUB_CACHE, "models--" + NAME.replace("/", "--"))
    for path, content in [
        ("refs/main", REVISION.encode()),
        *((f"snapshots/{REVISION}/{name}", content) for name, content in files.items()),
    ]:
        (repository / path).parent.mkdir(parents=True, exist_ok=True)
        (repository / path).write_bytes(content)


@pytest.mark.parametrize("is_pinned", [True, False])
def test_hub_cache_is_used_without_requests(hub, expected, is_pinned, request):
    if is_pinned:
        request.getfixturevalue("pinned")
    write_snapshot(hub.files)
    assert np.array_equal(encode(), expected)
    assert not hub.requests


def test_damaged_hub_cache_is_bypassed(hub, pinned, expected):
    write_snapshot(hub.files | {WEIGHTS: hub.files[WEIGHTS][:50_000]})
    assert np.array_equal(encode(), expected)
    assert sorted(hub.ranges) == list_required_ranges(hub)


def test_preprocessing_missing_from_hub_cache_is_downloaded(hub, small_checkpoint):
    directory = small_checkpoint("wav2vec2")[1]
    hub.files = {path.name: path.read_bytes() for path in directory.iterdir()}
    write_snapshot(hub.files)
    hub.files["processor_config.json"] = b'{"feature_extractor": {"do_normalize": false}}'
    assert open_checkpoint(NAME).config["do_normalize"] is False
    encode(f"wav2vec2:{NAME}")
    assert not hub.ranges


def test_mirror_that_ignores_range_is_downloaded_once(hub, pinned, expected, empty_cache):
    hub.supports_ranges = False
    assert np.array_equal(encode(), expected)
    assert hub.ranges == [(0, len(hub.files[WEIGHTS]))]
    assert sum(path.stat().st_size for path in (empty_cache / "downloads").iterdir()) < 5000


def test_private_repository_error_has_login_hint(hub):
    with pytest.raises(ModelError, match=r"authenticated.*hf auth login"):
        encode("whisper:someone/private")


def test_processor_config_matches_transformers(small_checkpoint):
    model, directory = small_checkpoint("wav2vec2", feat_extract_norm="layer", conv_bias=True)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=True).save_pretrained(directory)
    (directory / "vocab.json").write_text('{"<pad>": 0}')
    transformers.Wav2Vec2Processor(
        transformers.Wav2Vec2FeatureExtractor(do_normalize=False),
        transformers.Wav2Vec2CTCTokenizer(directory / "vocab.json"),
    ).save_pretrained(directory)
    extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(directory)
    assert not extractor.do_normalize
    inputs = extractor(SAMPLES, sampling_rate=16_000, return_tensors="pt")
    expected_frames = model(**inputs, output_hidden_states=True).hidden_states[2][0].numpy()
    frames = Encoder(choose_encoder(f"wav2vec2:{directory}", [2])).frames(SAMPLES)
    assert frames == pytest.approx(expected_frames, abs=0.02)
