"""The pooling, heads and readouts of the `model` package, in ONNX. Vectors have no batch axis."""

import numpy as np
from onnx import TensorProto

from affectmap.audio.signal import SAMPLE_RATE
from affectmap.deployment.builder import CompositeBuilder
from affectmap.encoders.encoder import load_graph
from affectmap.model.head import FrameProjection
from affectmap.model.linear import MASS_EPSILON, RATING_EXPONENT, LinearHead, MixtureHead
from affectmap.model.model import Model
from affectmap.model.network import NetworkHead, OnnxNetwork
from affectmap.model.readout import MEAN_CORRECTION_ITERATIONS, CellReadout, PointReadout, Readout


def add_posterior(graph: CompositeBuilder, model: Model, window: str) -> str:
    """Add `Model.predict_window`, and return the probability of each cell."""
    head, settings = model.head, model.encoder.settings
    frames = graph.op("Squeeze", graph.add_model(load_graph(settings), {"samples": window}), [0])
    pooled = _add_pooling(graph, frames, with_deviations=settings.name != "whisper")
    if isinstance(head, LinearHead):
        return _add_linear_head(graph, head, pooled)
    if isinstance(head, MixtureHead):
        length = graph.op("Cast", graph.op("Shape", window), to=TensorProto.FLOAT)
        return _add_mixture_head(graph, head, pooled, graph.op("Div", length, float(SAMPLE_RATE)))
    assert isinstance(head, NetworkHead) and isinstance(head.outputs, OnnxNetwork)
    inputs = {"pooled": pooled}
    if model.frame_projection:
        inputs["steps"] = _add_frame_projection(graph, model.frame_projection, frames)
    batch = {name: graph.op("Unsqueeze", value, [0]) for name, value in inputs.items()}
    outputs = graph.op("Squeeze", graph.add_model(head.outputs.graph, batch), [0])
    return _add_readout(graph, head.readout, outputs)


def add_normalization(graph: CompositeBuilder, masses: str) -> str:
    """Scale `masses` to a sum of one."""
    return graph.op("Div", masses, graph.op("ReduceSum", masses))


def _add_pooling(graph: CompositeBuilder, frames: str, *, with_deviations: bool) -> str:
    op = graph.op
    frame_count = op("Cast", op("Shape", frames, end=1), to=TensorProto.FLOAT)
    mean = op("Div", op("ReduceSum", frames, [0], keepdims=0), frame_count)
    if not with_deviations:
        return mean
    centered = op("Sub", frames, mean)
    variance = op(
        "Div", op("ReduceSum", op("Mul", centered, centered), [0], keepdims=0), frame_count
    )
    return op("Concat", mean, op("Sqrt", variance), axis=0)


def _add_frame_projection(graph: CompositeBuilder, projection: FrameProjection, frames: str) -> str:
    op, stride = graph.op, len(projection.gains)
    padding = op("Mod", op("Neg", op("Shape", frames, end=1)), stride)
    padded = op("Pad", frames, op("Concat", [0, 0], padding, [0], axis=0), mode="edge")
    selected = op("Gather", padded, projection.columns, axis=1)
    terms = op("Mul", op("Reshape", selected, [-1, *projection.gains.shape]), projection.gains)
    steps = op("Cast", op("ReduceSum", terms, [1, 2], keepdims=0), to=TensorProto.FLOAT16)
    return op("Cast", steps, to=TensorProto.FLOAT)


def _add_linear_head(graph: CompositeBuilder, head: LinearHead, pooled: str) -> str:
    scores = graph.linear(pooled, head.projection, head.offset)
    return graph.op("Softmax", graph.linear(scores, head.weights.T, head.bias))


def _add_mixture_head(graph: CompositeBuilder, head: MixtureHead, pooled: str, seconds: str) -> str:
    op = graph.op

    def add_masses(posterior: str) -> str:
        return op("Add", op("MatMul", posterior, head.regions.T), MASS_EPSILON)

    rating_posterior = _add_linear_head(graph, head.rating_head, pooled)
    rating_logits = op("Mul", op("Log", add_masses(rating_posterior)), head.rating_weight)
    logits = op("Add", graph.linear(pooled, head.projection, head.offset), rating_logits)
    scale = op("Pow", op("Min", op("Div", seconds, head.full_seconds), 1.0), head.duration_exponent)
    weights = op("Softmax", op("Mul", logits, scale))
    sharpened = op("Pow", rating_posterior, RATING_EXPONENT)
    envelope = op("MatMul", op("Div", weights, add_masses(sharpened)), head.regions)
    return add_normalization(graph, op("Mul", sharpened, envelope))


def _add_readout(graph: CompositeBuilder, readout: Readout, outputs: str) -> str:
    op = graph.op
    if isinstance(readout, PointReadout):
        return _add_point_readout(graph, readout, outputs)
    if isinstance(readout, CellReadout):
        return op("Softmax", op("Add", op("MatMul", outputs, readout.basis), readout.bias))
    return op("MatMul", op("Softmax", outputs), readout.regions)


def _add_point_readout(graph: CompositeBuilder, readout: PointReadout, outputs: str) -> str:
    op = graph.op
    point = center = op("Clip", outputs, 0.0, 1.0)
    weights = readout.cells @ readout.precision
    bias = -0.5 * np.sum(weights * readout.cells, axis=1)
    for _ in range(MEAN_CORRECTION_ITERATIONS):
        masses = op("Softmax", op("Add", op("MatMul", center, weights.T), bias))
        center = op("Sub", op("Add", center, point), op("MatMul", masses, readout.cells))
    return masses
