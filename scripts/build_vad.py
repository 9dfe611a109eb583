"""Rebuild the bundled VAD graph: `python -m scripts.build_vad silero_vad_16k_sequence.onnx`.

The argument is the file that Silero VAD publishes. ONNX Runtime runs its convolutions one frame at
a time. This graph has the same weights, and one matrix product per layer for all frames.
"""

import argparse
from pathlib import Path

import onnx
from onnx.numpy_helper import to_array

from affectmap.audio.vad import CONTEXT_SAMPLES, FRAME_SAMPLES, GRAPH_PATH, STATE_SHAPE
from affectmap.encoders.graph import GraphBuilder, Tensors, get_affine

_HOP_SAMPLES, _SPECTRUM_COUNT = 128, 4  # Each spectrum of a frame covers two hops.
_STRIDES = (1, 2, 2, 1)
_LSTM_TENSORS = ("onnx::LSTM_209", "onnx::LSTM_210", "onnx::LSTM_211")


def build_vad_graph(tensors: Tensors) -> bytes:
    """Return a graph from frames and the LSTM's state to speech probabilities and the new state."""
    graph = GraphBuilder(int8=False)
    features = _add_magnitudes(graph, "input", tensors)
    for index, stride in enumerate(_STRIDES):
        weight, bias = get_affine(tensors, f"encoder.{index}")
        features = graph.convolution(graph.pad_time(features), weight, bias, stride)
        features = graph.op("Relu", features)
    lstm_inputs = (features, *(tensors[name] for name in _LSTM_TENSORS), "", "h", "c")
    outputs, hidden, cell = graph.ops("LSTM", 3, *lstm_inputs, hidden_size=STATE_SHAPE[-1])
    weight, bias = get_affine(tensors, "output")
    logits = graph.linear(graph.op("Relu", outputs), weight[:, :, 0], bias)
    return graph.serialize(
        {"input": ["frames", CONTEXT_SAMPLES + FRAME_SAMPLES], "h": STATE_SHAPE, "c": STATE_SHAPE},
        {"speech_probs": graph.op("Sigmoid", logits), "hn": hidden, "cn": cell},
    )


def _add_magnitudes(graph: GraphBuilder, frames: str, tensors: Tensors) -> str:
    """Add the magnitudes of the STFT, frames × spectra × bins."""
    padded = graph.op("Pad", frames, [0, 0, 0, CONTEXT_SAMPLES], mode="reflect")
    hops = graph.op("Reshape", padded, [0, _SPECTRUM_COUNT + 1, _HOP_SAMPLES])
    halves = (graph.op("Slice", hops, [start], [start + _SPECTRUM_COUNT], [1]) for start in (0, 1))
    basis = tensors["stft.forward_basis_buffer"][:, 0]
    parts = graph.op("MatMul", graph.op("Concat", *halves, axis=2), basis.T)
    squares = graph.ops("Split", 2, graph.op("Mul", parts, parts), axis=2)
    return graph.op("Sqrt", graph.op("Add", *squares))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    initializers = onnx.load(parser.parse_args().source).graph.initializer
    GRAPH_PATH.write_bytes(build_vad_graph({item.name: to_array(item) for item in initializers}))


if __name__ == "__main__":
    main()
