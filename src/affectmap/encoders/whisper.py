"""The first layers of Whisper's encoder, on the real frames only instead of 30 s of padding.

A layer's features are the activations inside its feed-forward block. They generalize to new
voices better than the layer's output, and lose nothing when the frame rate is halved.

The compact graph halves the frame rate in the stem and prunes every layer. The other graph, which
models of format 1 use, halves it after the first layer and leaves the chosen layers unpruned.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from affectmap.encoders.adapter import add_pooling, load_adapter, merge_adapter
from affectmap.encoders.graph import END, GraphBuilder, Tensors, get_affine
from affectmap.encoders.mel import add_log_mel
from affectmap.encoders.settings import EncoderSettings

# The prefixes of the tensors ahead of the layers, and of the layers.
STEM = ("encoder.conv", "encoder.embed_positions.")
LAYERS = "encoder.layers."

# Relative to the 90th percentile of a layer's unit norms. Few of whisper-small's units lie between
# this and 0.5.
PRUNE_THRESHOLD = 0.15

POSITIONS = "encoder.embed_positions.weight"


def add_layer_features(
    graph: GraphBuilder,
    samples: str,
    config: Mapping[str, Any],
    tensors: Tensors,
    settings: EncoderSettings,
) -> list[str]:
    """Add the layers, and return the chosen ones' features at 25 Hz. Layer 0 is the stem.

    With an adapter, the result is one frame for the whole window.
    """
    tensors = prune_tensors(tensors, settings)
    adapter = load_adapter(settings.adapter) if settings.adapter else {}
    tensors = merge_adapter(tensors, adapter)
    mel = add_log_mel(graph, samples, config["num_mel_bins"])
    if settings.compact:
        frames = _add_compact_stem(graph, mel, tensors)
        features = [frames]
    else:
        frames = _add_stem(graph, mel, tensors)
        features = [_add_average_pool(graph, frames)]
    for index in range(max(settings.layers)):
        name = f"{LAYERS}{index}"
        frames = _add_attention(graph, frames, tensors, name, config["encoder_attention_heads"])
        frames, activations = _add_feed_forward(graph, frames, tensors, name)
        if index == 0 and not settings.compact:
            frames = _add_average_pool(graph, frames)
            activations = _add_average_pool(graph, activations)
        features.append(activations)
    if adapter:
        return [add_pooling(graph, features[-1], adapter)]
    return [features[layer] for layer in settings.layers]


def prune_tensors(tensors: Tensors, settings: EncoderSettings) -> Tensors:
    """Return `tensors` without the feed-forward units that the graph of `settings` omits."""
    pruned = dict(tensors)
    for index in range(max(settings.layers)):
        if settings.compact or index + 1 not in settings.layers:
            name = f"{LAYERS}{index}"
            units = _find_unpruned_units(tensors, name)
            pruned[f"{name}.fc1.weight"] = tensors[f"{name}.fc1.weight"][units]
            pruned[f"{name}.fc1.bias"] = tensors[f"{name}.fc1.bias"][units]
            pruned[f"{name}.fc2.weight"] = tensors[f"{name}.fc2.weight"][:, units]
    return pruned


def _find_unpruned_units(tensors: Tensors, layer: str) -> NDArray[np.intp]:
    """Return the feed-forward units whose weights did not decay to near zero in pretraining."""
    incoming = tensors[f"{layer}.fc1.weight"] * tensors[f"{layer}.final_layer_norm.weight"]
    outgoing = tensors[f"{layer}.fc2.weight"]
    norms = np.linalg.norm(incoming, axis=1) * np.linalg.norm(outgoing, axis=0)
    return np.flatnonzero(norms >= PRUNE_THRESHOLD * np.quantile(norms, 0.9))


def _add_average_pool(graph: GraphBuilder, frames: str, gap: int = 1, stride: int = 2) -> str:
    """Average every `stride`-th frame with the frame `gap` after it."""
    first = graph.op("Slice", frames, [0], [-gap], [1], [stride])
    second = graph.op("Slice", frames, [gap], [END], [1], [stride])
    return graph.op("Mul", graph.op("Add", first, second), 0.5)


def _add_stem(graph: GraphBuilder, mel: str, tensors: Tensors) -> str:
    first = graph.op(
        "Conv", graph.transpose(mel), *get_affine(tensors, "encoder.conv1"), pads=[1, 1]
    )
    padded = graph.pad_time(graph.gelu(graph.transpose(first)))
    frames = graph.gelu(graph.convolution(padded, *get_affine(tensors, "encoder.conv2"), stride=2))
    return _add_positions(graph, frames, tensors[POSITIONS])


def _add_compact_stem(graph: GraphBuilder, mel: str, tensors: Tensors) -> str:
    """Add the stem, with pairs of frames averaged ahead of the second convolution's activation.

    The convolution is linear, so averaging its inputs instead halves its cost.
    """
    first = graph.convolution(graph.pad_time(mel), *get_affine(tensors, "encoder.conv1"), stride=1)
    padded = graph.pad_time(graph.gelu(first))
    pooled = _add_average_pool(graph, padded, gap=2, stride=1)
    frames = graph.gelu(graph.convolution(pooled, *get_affine(tensors, "encoder.conv2"), stride=4))
    positions = tensors[POSITIONS]
    return _add_positions(graph, frames, (positions[:-1:2] + positions[1::2]) / 2)


def _add_positions(graph: GraphBuilder, frames: str, positions: NDArray[Any]) -> str:
    length = graph.op("Shape", frames, start=1, end=2)
    return graph.op("Add", frames, graph.op("Slice", positions, [0], length, [0]))


def _add_attention(
    graph: GraphBuilder, frames: str, tensors: Tensors, name: str, head_count: int
) -> str:
    normalized = graph.layer_norm(frames, *get_affine(tensors, f"{name}.self_attn_layer_norm"))
    attended = graph.attention(normalized, tensors, f"{name}.self_attn", head_count)
    return graph.op("Add", frames, attended)


def _add_feed_forward(
    graph: GraphBuilder, frames: str, tensors: Tensors, name: str
) -> tuple[str, str]:
    """Return the frames after the block, and the activations inside it."""
    normalized = graph.layer_norm(frames, *get_affine(tensors, f"{name}.final_layer_norm"))
    activations = graph.gelu(graph.linear(normalized, *get_affine(tensors, f"{name}.fc1")))
    output = graph.linear(activations, *get_affine(tensors, f"{name}.fc2"))
    return graph.op("Add", frames, output), activations
