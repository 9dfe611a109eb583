"""Each family's graph against transformers."""

from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import save_file

from affectmap.encoders.adapter import load_adapter
from affectmap.encoders.build import build_graph
from affectmap.encoders.encoder import Encoder
from affectmap.encoders.settings import choose_encoder, load_pins
from affectmap.encoders.whisper import PRUNE_THRESHOLD, prune_tensors
from affectmap.model.serialization import load_model
from affectmap.utils.onnx_session import open_session
from scripts.adapter_network import AdapterNetwork

# From the shortest window up, with odd and even numbers of frames at each rate.
LENGTHS = (4000, 4161, 4480, 4799, 24_000)
FLOAT_TOLERANCE = 0.005  # The graphs use GELU's tanh approximation.


torch.set_num_threads(1)  # For short windows, further threads would only busy-wait.


def compute_relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def cut_windows(speech):
    return [speech[3000 : 3000 + length].copy() for length in LENGTHS]


def compute_log_mel(samples, bands=80):
    extractor = transformers.WhisperFeatureExtractor(feature_size=bands)
    return extractor(
        samples, sampling_rate=16_000, padding=False, return_tensors="pt"
    ).input_features


def halve_frame_rate(frames):
    return torch.nn.functional.avg_pool1d(frames.mT, 2).mT


@torch.no_grad()
def compute_whisper_frames(model, samples, settings, *, prune):
    """Return the activations in the feed-forward blocks. `prune` zeroes the pruned units."""
    layers, compact = settings.layers, settings.compact
    encoder, gelu = model.encoder, torch.nn.functional.gelu
    frames = encoder.conv2(
        gelu(encoder.conv1(compute_log_mel(samples, model.config.num_mel_bins)))
    ).mT
    positions = encoder.embed_positions.weight[None, : frames.shape[1]]
    if compact:
        frames, positions = halve_frame_rate(frames), halve_frame_rate(positions)
    frames = gelu(frames) + positions
    features = [frames]
    for index, layer in enumerate(encoder.layers[: max(layers)], 1):
        is_retained = find_retained_units(layer) | (not compact and index in layers)

        def record_activations(_, inputs, is_retained=is_retained):
            features.append(inputs[0][..., is_retained])
            return inputs[0] * is_retained if prune else None

        with layer.fc2.register_forward_pre_hook(record_activations):
            frames = layer(frames, None)
        if index == 1 and not compact:
            frames = halve_frame_rate(frames)
            features[:] = map(halve_frame_rate, features)
    return torch.cat([features[layer][0] for layer in layers], 1).numpy()


def find_retained_units(layer):
    incoming = layer.fc1.weight * layer.final_layer_norm.weight
    norms = incoming.norm(dim=1) * layer.fc2.weight.norm(dim=0)
    return norms >= PRUNE_THRESHOLD * norms.quantile(0.9)


@torch.no_grad()
def compute_waveform_frames(model, samples, layers, normalize=True):
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize)
    values = extractor(samples, sampling_rate=16_000, return_tensors="pt").input_values
    output = model(values, output_hidden_states=True)
    states = [*output.hidden_states[:-1], output.last_hidden_state]
    return torch.cat([states[layer][0] for layer in layers], 1).numpy()


@cache
def load_pretrained(name):
    patterns = ["config.json", "preprocessor_config.json", "model.safetensors"]
    directory = snapshot_download(
        name, revision=load_pins()[name]["revision"], allow_patterns=patterns
    )
    return transformers.AutoModel.from_pretrained(directory).eval(), Path(directory)


def measure_whisper_errors(model, settings, speech):
    """Return the largest relative errors of float frames, int8 frames and pooled int8 frames.

    The int8 errors include that of pruning.
    """
    float_session, encoder = open_session(build_graph(settings, int8=False)), Encoder(settings)
    errors = []
    for samples in cut_windows(speech):
        pruned = compute_whisper_frames(model, samples, settings, prune=True)
        expected = compute_whisper_frames(model, samples, settings, prune=False)
        [[float_frames]] = float_session.run(None, {"samples": samples})
        errors.append(
            [
                compute_relative_error(float_frames, pruned),
                compute_relative_error(encoder.frames(samples), expected),
                compute_relative_error(encoder.pooled(samples), expected.mean(axis=0)),
            ]
        )
    return np.max(errors, axis=0)


def check_waveform(model, directory, layers, speech, normalize=True):
    encoder = Encoder(choose_encoder(f"{model.config.model_type}:{directory}", layers))
    for samples in cut_windows(speech):
        expected = compute_waveform_frames(model, samples, layers, normalize)
        assert compute_relative_error(encoder.frames(samples), expected) < FLOAT_TOLERANCE
        assert (
            compute_relative_error(
                encoder.pooled(samples), np.r_[expected.mean(0), expected.std(0)]
            )
            < FLOAT_TOLERANCE
        )


def test_mel_matches_transformers(speech):
    encoder = Encoder(choose_encoder("mel"))
    for samples in cut_windows(speech):
        expected = compute_log_mel(samples)[0].T.numpy()
        assert encoder.frames(samples) == pytest.approx(expected, abs=1e-3)
        assert encoder.pooled(samples) == pytest.approx(
            np.r_[expected.mean(0), expected.std(0)], abs=1e-3
        )


@pytest.mark.parametrize("compact", [True, False])
@pytest.mark.parametrize("bands", [80, 128])
def test_random_whisper_matches_transformers(small_checkpoint, speech, bands, compact):
    model, directory = small_checkpoint("whisper", num_mel_bins=bands)
    settings = replace(choose_encoder(f"whisper:{directory}", (0, 1, 2, 3)), compact=compact)
    errors = measure_whisper_errors(model, settings, speech)
    np.testing.assert_array_less(errors, [FLOAT_TOLERANCE, 0.05, 0.05])


@pytest.mark.parametrize("compact", [True, False])
def test_default_encoder_matches_whisper_small(speech, compact):
    settings = choose_encoder() if compact else load_model("emotale").encoder.settings
    assert (settings.layers, settings.compact) == ((4, 5, 6), compact)
    model, _ = load_pretrained(settings.checkpoint)
    errors = measure_whisper_errors(model, settings, speech)
    np.testing.assert_array_less(errors, [2 * FLOAT_TOLERANCE, 0.14, 0.11])


@torch.no_grad()
def merge_updates(model, adapter):
    """Return a copy of `model` with the adapter's updates, and its pruned units set to zero."""
    model = deepcopy(model)
    for index, layer in enumerate(model.encoder.layers[:4]):
        is_retained = find_retained_units(layer)
        layer.fc1.weight[~is_retained] = layer.fc2.weight[:, ~is_retained] = 0
        for block, selection in (("fc1", is_retained), ("fc2", (slice(None), is_retained))):
            name = f"encoder.layers.{index}.{block}.weight"
            if f"{name}.up" in adapter:
                update = adapter.pop(f"{name}.up") @ adapter.pop(f"{name}.down")
                model.get_parameter(name)[selection] += update
    for name, weight in model.named_parameters():
        if f"{name}.up" in adapter:
            weight += (adapter[f"{name}.up"] @ adapter[f"{name}.down"]).view_as(weight)
    return model


def test_robust_encoder_matches_transformers_and_the_training_network(speech):
    settings = load_model().encoder.settings
    assert settings == choose_encoder("whisper-robust")
    adapter = {name: torch.tensor(array) for name, array in load_adapter(settings.adapter).items()}
    model, _ = load_pretrained(settings.checkpoint)
    tensors = {name: weight.numpy() for name, weight in model.state_dict().items()}
    network = AdapterNetwork(prune_tensors(tensors, settings), 4, 1, torch.float32)
    network.adapter = adapter
    model = merge_updates(model, dict(adapter))
    float_session, encoder = open_session(build_graph(settings, int8=False)), Encoder(settings)
    for samples in cut_windows(speech):
        frames = torch.tensor(compute_whisper_frames(model, samples, settings, prune=True))
        weights = torch.sigmoid(frames @ adapter["gate"]) + 0.001
        pooled = weights @ frames / weights.sum()
        [trained] = network([compute_log_mel(samples)[0].T])
        assert compute_relative_error(trained.numpy(), pooled.numpy()) < FLOAT_TOLERANCE

        standardized = (pooled - adapter["feature_mean"]) / adapter["feature_scale"]
        expected = (adapter["projection"] @ standardized).numpy()
        [[[float_features]]] = float_session.run(None, {"samples": samples})
        # These features are centered, so the same absolute error is a larger relative one.
        assert compute_relative_error(float_features, expected) < 6 * FLOAT_TOLERANCE
        assert compute_relative_error(encoder.pooled(samples), expected) < 0.14


def test_wav2vec2_base_matches_transformers(speech):
    check_waveform(*load_pretrained("facebook/wav2vec2-base-960h"), (0, 2), speech)


LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}


@pytest.mark.parametrize("family", ["wav2vec2", "wavlm"])
@pytest.mark.parametrize(
    "overrides",
    [{}, LARGE, {"num_conv_pos_embeddings": 15, "layer_norm_eps": 0.1}],
    ids=["base", "large", "unusual"],
)
def test_random_waveform_model_matches_transformers(small_checkpoint, speech, family, overrides):
    checkpoint = small_checkpoint(family, **overrides)
    check_waveform(*checkpoint, (0, 1, 2, 3), speech)
    check_waveform(*checkpoint, (2,), speech)


def test_encoder_honors_do_normalize(small_checkpoint, speech):
    model, directory = small_checkpoint("wavlm", **LARGE)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(directory)
    check_waveform(model, directory, (1,), speech, normalize=False)


@pytest.mark.parametrize("key_names", ["weight_g weight_v", "{0}0 {0}1"])
@pytest.mark.parametrize(
    ("save", "file"), [(save_file, "model.safetensors"), (torch.save, "pytorch_model.bin")]
)
def test_encoder_reads_each_weight_format(small_checkpoint, speech, key_names, save, file):
    model, directory = small_checkpoint("wavlm")
    (directory / "model.safetensors").unlink()
    stored = {f"wavlm.{name}": weights for name, weights in model.state_dict().items()}
    conv, modern = "wavlm.encoder.pos_conv_embed.conv", "parametrizations.weight.original"
    for index, name in enumerate(key_names.format(modern).split()):
        stored[f"{conv}.{name}"] = stored.pop(f"{conv}.{modern}{index}")
    save(stored, directory / file)
    check_waveform(model, directory, (1,), speech)
