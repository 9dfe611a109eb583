"""A serialized Whisper graph, rewritten for a GPU: float operators only, and layers that batch.

The CUDA provider has no int8 product like the CPU's. Plain float is unsuitable: heads are
fitted to quantized features, so each product quantizes its input as the CPU does, per window.
"""

from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from affectmap.encoders.graph import GraphBuilder, Weights

_MAX_UINT8 = 255.0


def build_batch_graphs(serialized: bytes) -> tuple[bytes, bytes]:
    """Return a graph from `samples` to `stem`, and one from a batch of stems to `frames`.

    `mask` and `frame_mask` are windows × time × 1, with 0 at the padding of `stem` and `frames`.
    """
    source, graph = onnx.load_from_string(serialized).graph, GraphBuilder()
    values: dict[str, Any] = {each.name: numpy_helper.to_array(each) for each in source.initializer}
    values |= {"": "", "samples": "samples"}
    # The layers begin with a norm. With layer 0 alone the stem is the whole graph.
    norms = (node.input[0] for node in source.node if node.op_type == "LayerNormalization")
    stem_output = next(norms, "frames")
    masks: dict[str, str] = {}
    for node in source.node:
        input_masks = sorted({masks[name] for name in node.input if name in masks})
        mask = (
            reduce(lambda left, right: graph.op("Mul", left, right), input_masks)
            if input_masks
            else ""
        )
        inputs = [values[name] for name in node.input]
        values.update(zip(node.output, _rewrite_node(graph, node, inputs, mask), strict=True))
        if mask and node.op_type == "Slice":  # The layers slice only over time.
            mask = graph.op("Slice", mask, *inputs[1:])
        if mask and node.op_type == "ReduceSum":  # They sum only over time, too.
            mask = graph.op("ReduceMax", mask, axes=[1])
        if mask:
            masks.update(dict.fromkeys(node.output, mask))
        if stem_output in node.output:
            stem = graph.serialize({"samples": ["count"]}, {"stem": values[stem_output]})
            values[stem_output], masks[stem_output] = "stem", "mask"
    return stem, graph.serialize(
        {"stem": ["windows", "time", "width"], "mask": ["windows", "time", 1]},
        {"frames": values["frames"], "frame_mask": masks["frames"]},
    )


def _rewrite_node(
    graph: GraphBuilder, node: onnx.NodeProto, inputs: list[Any], mask: str
) -> list[str]:
    if node.op_type == "DynamicQuantizeMatMul":
        frames, weight, scale, _, bias = inputs
        # The range always includes zero, so padding that is zero cannot widen it.
        frames = graph.op("Mul", frames, mask) if mask else frames
        return [graph.op("Add", _add_quantized_matmul(graph, frames, weight, scale), bias)]
    if node.op_type == "ReduceSum":
        inputs = [graph.op("Mul", inputs[0], mask), *inputs[1:]]
    if node.op_type == "MultiHeadAttention":
        keys = graph.op("Cast", graph.op("Squeeze", mask, [2]), to=TensorProto.INT32)
        inputs = [*inputs[:3], "", keys]
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return graph.ops(node.op_type, len(node.output), *inputs, **attributes)


def _add_quantized_matmul(graph: GraphBuilder, frames: str, weight: Weights, scale: Weights) -> str:
    """ONNX's DynamicQuantizeLinear and an integer product, with a range for each window."""
    low = graph.op("Min", graph.op("ReduceMin", frames, axes=[1, 2]), 0.0)
    high = graph.op("Max", graph.op("ReduceMax", frames, axes=[1, 2]), 0.0)
    step = graph.op("Max", graph.op("Div", graph.op("Sub", high, low), _MAX_UINT8), 1e-30)
    min_level = graph.op("Round", graph.op("Div", low, step))
    levels = graph.op("Round", graph.op("Div", frames, step))
    levels = graph.op("Min", levels, graph.op("Add", min_level, _MAX_UINT8))
    product = graph.op("MatMul", levels, weight.astype(np.float32))
    return graph.op("Mul", product, graph.op("Mul", step, scale))
