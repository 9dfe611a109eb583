"""Packaged adapters: low-rank updates of a checkpoint's weights, and a learned pooling.

`scripts.train_adapter` trains them. Saved models refer to one by name, so a released adapter never
changes.
"""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from affectmap.encoders.graph import GraphBuilder, Tensors
from affectmap.errors import InputError

ADAPTER_DIRECTORY = Path(__file__).with_name("adapters")

# The update of the tensor NAME is the product of the tensors NAME + UP and NAME + DOWN.
UP, DOWN = ".up", ".down"
GATE, PROJECTION = "gate", "projection"
FEATURE_MEAN, FEATURE_SCALE = "feature_mean", "feature_scale"
MIN_FRAME_WEIGHT = 1e-3


def load_adapter(name: str) -> Tensors:
    """Return the tensors of the packaged adapter `name`.

    Raises:
        InputError: This version of affectmap has no such adapter.
    """
    paths = {path.stem: path for path in ADAPTER_DIRECTORY.glob("*.safetensors")}
    if name not in paths:
        raise InputError(f"The model needs the encoder adapter {name!r}. Upgrade affectmap.")
    return {key: tensor.astype(np.float32) for key, tensor in load_file(paths[name]).items()}


def merge_adapter(tensors: Tensors, adapter: Tensors) -> Tensors:
    """Return `tensors` with the updates of `adapter` added."""
    merged = dict(tensors)
    for name in tensors:
        if name + UP in adapter:
            update = adapter[name + UP] @ adapter[name + DOWN]
            merged[name] = tensors[name] + update.reshape(tensors[name].shape)
    return merged


def add_pooling(graph: GraphBuilder, frames: str, adapter: Tensors) -> str:
    """Add the gated mean of `frames` and its projection, as a single frame."""
    gates = graph.op("Sigmoid", graph.op("MatMul", frames, adapter[GATE][:, None]))
    weights = graph.op("Add", gates, MIN_FRAME_WEIGHT)
    total = graph.op("ReduceSum", graph.op("Mul", frames, weights), [1])
    pooled = graph.op("Div", total, graph.op("ReduceSum", weights, [1]))
    centered = graph.op("Sub", pooled, adapter[FEATURE_MEAN])
    standardized = graph.op("Div", centered, adapter[FEATURE_SCALE])
    projection = adapter[PROJECTION]
    return graph.linear(standardized, projection, np.zeros(len(projection), np.float32))
