"""The first layers of wav2vec2, in its base (group norm) and large (stable layer norm) forms."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from affectmap.encoders.graph import GraphBuilder, Tensors, Weights, get_affine
from affectmap.encoders.settings import EncoderSettings
from affectmap.errors import InputError

# Name prefixes of the tensors that precede the layers, and of the layers.
STEM = ("feature_extractor.", "feature_projection.", "encoder.pos_conv", "encoder.layer_norm.")
LAYERS = "encoder.layers."

Config = Mapping[str, Any]
AttentionBias = Callable[[str, str], str]
"""Maps an attention block's name and input to the bias that is added to its scores."""


def add_layer_features(
    graph: GraphBuilder,
    samples: str,
    config: Config,
    tensors: Tensors,
    settings: EncoderSettings,
    bias: AttentionBias | None = None,
) -> list[str]:
    """Add transformers' `hidden_states` at `settings.layers`, at 50 frames a second."""
    layers = settings.layers
    if {config["hidden_act"], config["feat_extract_activation"]} != {"gelu"}:
        raise InputError("Only checkpoints with GELU activations can be used as features.")
    if config.get("adapter_attn_dim"):
        raise InputError("Checkpoints with language adapters cannot be used. Use the base model.")

    def add_norm(name: str, frames: str) -> str:
        return graph.layer_norm(frames, *get_affine(tensors, name), config["layer_norm_eps"])

    def add_attention(name: str, frames: str) -> str:
        score_bias = bias(name, frames) if bias else ""
        return graph.attention(frames, tensors, name, config["num_attention_heads"], score_bias)

    frames = add_norm(
        "feature_projection.layer_norm", _add_convolutions(graph, samples, config, tensors)
    )
    frames = graph.linear(frames, *get_affine(tensors, "feature_projection.projection"))
    frames = graph.op("Add", frames, _add_positional_convolution(graph, frames, config, tensors))
    norm_first = config["do_stable_layer_norm"]
    features = [frames if norm_first else add_norm("encoder.layer_norm", frames)]
    for index in range(max(layers)):
        name, frames = f"{LAYERS}{index}", features[-1]
        for norm_name, block in (
            (f"{name}.layer_norm", partial(add_attention, f"{name}.attention")),
            (f"{name}.final_layer_norm", partial(_add_feed_forward, graph, tensors, name)),
        ):
            if norm_first:
                frames = graph.op("Add", frames, block(add_norm(norm_name, frames)))
            else:
                frames = add_norm(norm_name, graph.op("Add", frames, block(frames)))
        features.append(frames)
    if norm_first and max(layers) == config["num_hidden_layers"]:
        features[-1] = add_norm("encoder.layer_norm", features[-1])
    return [features[layer] for layer in layers]


def _add_convolutions(graph: GraphBuilder, samples: str, config: Config, tensors: Tensors) -> str:
    signal = graph.op("Reshape", samples, [1, 1, -1])
    if config.get("do_normalize", True):
        signal = graph.op("InstanceNormalization", signal, [1.0], [0.0], epsilon=1e-7)
    for index, stride in enumerate(config["conv_stride"]):
        name = f"feature_extractor.conv_layers.{index}"
        signal = graph.op("Conv", signal, *get_affine(tensors, f"{name}.conv"), strides=[stride])
        if config["feat_extract_norm"] == "layer":
            normalized = graph.layer_norm(
                graph.transpose(signal), *get_affine(tensors, f"{name}.layer_norm")
            )
            signal = graph.transpose(normalized)
        elif index == 0:  # A group norm with one channel in each group.
            by_channel = get_affine(tensors, f"{name}.layer_norm")
            signal = graph.op("InstanceNormalization", signal, *by_channel)
        signal = graph.gelu(signal)
    return graph.transpose(signal)


def _add_positional_convolution(
    graph: GraphBuilder, frames: str, config: Config, tensors: Tensors
) -> str:
    name, width = "encoder.pos_conv_embed.conv", config["num_conv_pos_embeddings"]
    convolved = graph.op(
        "Conv",
        graph.transpose(frames),
        _apply_weight_norm(tensors, name),
        tensors[f"{name}.bias"],
        pads=[width // 2, (width - 1) // 2],
        group=config["num_conv_pos_embedding_groups"],
    )
    return graph.gelu(graph.transpose(convolved))


def _apply_weight_norm(tensors: Tensors, name: str) -> Weights:
    if f"{name}.weight_g" in tensors:  # The tensor names before torch 2.1.
        magnitude, direction = (tensors[f"{name}.weight_{part}"] for part in "gv")
    else:
        magnitude, direction = (
            tensors[f"{name}.parametrizations.weight.original{n}"] for n in "01"
        )
    return np.asarray(magnitude * direction / np.linalg.norm(direction, axis=(0, 1)))


def _add_feed_forward(graph: GraphBuilder, tensors: Tensors, layer: str, frames: str) -> str:
    intermediate = graph.linear(
        frames, *get_affine(tensors, f"{layer}.feed_forward.intermediate_dense")
    )
    return graph.linear(
        graph.gelu(intermediate), *get_affine(tensors, f"{layer}.feed_forward.output_dense")
    )
