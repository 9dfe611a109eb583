"""WavLM: wav2vec2 whose attention has a bias by relative position, gated by each frame."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from affectmap.encoders import wav2vec2
from affectmap.encoders.graph import GraphBuilder, Tensors, get_affine
from affectmap.encoders.settings import EncoderSettings
from affectmap.encoders.wav2vec2 import Config

STEM, LAYERS = wav2vec2.STEM, wav2vec2.LAYERS


def add_layer_features(
    graph: GraphBuilder, samples: str, config: Config, tensors: Tensors, settings: EncoderSettings
) -> list[str]:
    """Add transformers' `hidden_states` at `settings.layers`, at 50 frames a second."""
    bias = partial(_add_gated_bias, graph, config, tensors)
    return wav2vec2.add_layer_features(graph, samples, config, tensors, settings, bias)


def _add_gated_bias(
    graph: GraphBuilder, config: Config, tensors: Tensors, name: str, frames: str
) -> str:
    """Add the attention bias, 1 × heads × query × key."""
    by_head = graph.op("Reshape", frames, [0, 0, config["num_attention_heads"], -1])
    by_head = graph.op("Transpose", by_head, perm=[0, 2, 1, 3])
    # Each of the two gates is the sum of four outputs, so their weights can be summed instead.
    weight, bias = get_affine(tensors, f"{name}.gru_rel_pos_linear")
    logits = graph.op("MatMul", by_head, weight.reshape(2, 4, -1).sum(axis=1).T)
    logits = graph.op("Add", logits, bias.reshape(2, 4).sum(axis=1))
    first, second = graph.ops("Split", 2, graph.op("Sigmoid", logits), axis=3)
    second = graph.op("Sub", graph.op("Mul", second, tensors[f"{name}.gru_rel_pos_const"]), 1.0)
    gate = graph.op("Add", graph.op("Mul", first, second), 2.0)
    return graph.op("Mul", gate, _add_position_bias(graph, config, tensors, frames))


def _add_position_bias(graph: GraphBuilder, config: Config, tensors: Tensors, frames: str) -> str:
    max_distance = config["max_bucket_distance"]
    times = graph.op("Range", 0, graph.op("Gather", graph.op("Shape", frames), 1), 1)
    offsets = graph.op("Sub", times, graph.op("Unsqueeze", times, [1]))
    rows = graph.op("Add", graph.op("Clip", offsets, -max_distance, max_distance), max_distance)
    by_bucket = tensors[f"{LAYERS}0.attention.rel_attn_embed.weight"]  # All layers share it.
    return graph.op(
        "Gather", by_bucket[_compute_buckets(len(by_bucket), max_distance)].T, rows, axis=1
    )


def _compute_buckets(count: int, max_distance: int) -> NDArray[np.int64]:
    """Return the bucket of each offset up to ±`max_distance`: exact if near, else logarithmic."""
    offsets, each_side, exact = np.arange(-max_distance, max_distance + 1), count // 2, count // 4
    distance = np.abs(offsets)
    log_ratio = np.log(np.maximum(distance, exact) / exact) / np.log(max_distance / exact)
    far = np.minimum(exact + log_ratio * (each_side - exact), each_side - 1).astype(np.int64)
    return np.asarray(np.where(distance < exact, distance, far) + each_side * (offsets > 0))
