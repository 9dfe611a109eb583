"""A model as one ONNX file, from the samples of an utterance to its dimensions and words.

The graph repeats the trimming, normalization and splitting of `audio.energy` and `audio.windowing`.
Unless they are called scalars, its indices and lengths are int64 tensors of one element.
"""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, compose, helper
from onnx.helper import make_tensor_value_info

from affectmap import __version__
from affectmap.audio.energy import (
    POWER_WINDOW_SAMPLES,
    QUIET_POWER_RATIO,
    REFERENCE_WINDOW_COUNT,
    ROUNDING_POWER_RATIO,
    SILENT_POWER_RATIO,
    TARGET_RMS,
)
from affectmap.audio.signal import SAMPLE_RATE
from affectmap.audio.windowing import MAX_PAUSE_SAMPLES, MAX_WINDOW_SAMPLES, MIN_WINDOW_SAMPLES
from affectmap.avd.lexicon import Lexicon
from affectmap.deployment.builder import CompositeBuilder, get_opset_version
from affectmap.deployment.catalog import describe_model
from affectmap.deployment.heads import add_normalization, add_posterior
from affectmap.encoders.graph import END
from affectmap.errors import InputError
from affectmap.model.classifier import WordClassifier
from affectmap.model.linear import LinearHead, MixtureHead
from affectmap.model.model import LexiconSource, Model, Words
from affectmap.model.network import NetworkHead, OnnxNetwork
from affectmap.model.serialization import load_model
from affectmap.output.destination import guard_output, protect_inputs
from affectmap.utils.files import StrPath, atomic_write

_ENCODER_OPSET_VERSION = 17
_IR_VERSION = 8


def export(
    output: StrPath,
    *,
    model: StrPath | None = None,
    words: Words | None = None,
    lexicon: LexiconSource | None = None,
    overwrite: bool = False,
) -> None:
    """Write a model, its encoder and some words as one file that needs only ONNX Runtime.

    The input `samples` is one utterance: mono, float32, at 16 kHz. The outputs are a scalar for
    each of the model's dimensions, and the words' `probabilities`. Like `analyze`, the graph trims
    quiet ends, normalizes the level, and averages windows of about 8 s or less. Unlike it, the
    graph does not detect speech or remove tones. Silence, or sound under 0.25 s, gives NaN.

    The metadata holds `name` and `model_id` as text, and `words`, `terms`, `commercial_use` and
    `sample_rate` as JSON.

    Args:
        output: The file to write.
        model: A model's directory or name. The default is the bundled model.
        words: The words to choose from. The default is angry, happy, neutral and sad.
        lexicon: Definitions of words. Without `words`, all of them are chosen.
        overwrite: Whether to replace a file that is not an unedited affectmap result.

    Raises:
        InputError: An argument cannot be used, or `output` may not be replaced.
        ModelError: The model or its encoder cannot be loaded.
    """
    protect_inputs(Path(output), [model, None if isinstance(lexicon, Lexicon) else lexicon])
    with guard_output(output, overwrite=overwrite):
        loaded = load_model(model)
        classifier = loaded.make_classifier(loaded.resolve_lexicon(words, lexicon))
        opset_version = _choose_opset_version(loaded)
        exported = helper.make_model(
            _build_graph(loaded, classifier, opset_version),
            opset_imports=[
                helper.make_opsetid("", opset_version),
                helper.make_opsetid("com.microsoft", 1),
            ],
            ir_version=_IR_VERSION,
            producer_name="affectmap",
            producer_version=__version__,
        )
        helper.set_model_props(exported, _make_metadata(loaded, classifier))
        with atomic_write(output) as temporary:
            temporary.write_bytes(exported.SerializeToString())


def _choose_opset_version(model: Model) -> int:
    """Return the operator set version that the head needs, or raise `InputError`."""
    head = model.head
    if isinstance(head, LinearHead | MixtureHead):
        return _ENCODER_OPSET_VERSION
    if isinstance(head, NetworkHead) and isinstance(head.outputs, OnnxNetwork):
        return get_opset_version(onnx.load_from_string(head.outputs.graph))
    raise InputError(
        f"The model {model.name} cannot be exported, because affectmap did not train it. "
        "Set `model` to a bundled model or to a directory from `affectmap train`."
    )


def _build_graph(model: Model, classifier: WordClassifier, opset_version: int) -> onnx.GraphProto:
    graph, grid = CompositeBuilder(opset_version), model.grid
    signal = graph.op("Slice", "samples", *_add_nonsilent_bounds(graph, "samples"))
    window_count, cuts = _add_window_cuts(graph, signal)
    body, zeros = _build_loop_body(model, opset_version), np.zeros(len(grid.cells))
    *_, total = graph.ops("Loop", 3, window_count, True, signal, cuts, zeros, body=body)
    posterior = add_normalization(graph, total)

    outputs = [
        (graph.op("MatMul", posterior, grid.cells[:, axis]), _declare_floats(dimension, []))
        for dimension, axis in zip(grid.dimensions, grid.axes, strict=True)
    ]
    scores = graph.op("MatMul", posterior, classifier.cell_weights.T)
    probabilities = add_normalization(graph, graph.op("Pow", scores, classifier.sharpness))
    outputs.append((probabilities, _declare_floats("probabilities", [len(classifier.words)])))
    return graph.make_graph("affectmap", [_declare_floats("samples", ["count"])], outputs)


def _build_loop_body(model: Model, opset_version: int) -> onnx.GraphProto:
    """Return the graph that adds the weighted posterior of one window to `total`."""
    graph = CompositeBuilder(opset_version)
    window, weight = _add_window(graph, "signal", "cuts", "index")
    total = graph.op("Add", "total", graph.op("Mul", add_posterior(graph, model, window), weight))
    carried = [
        make_tensor_value_info("condition", TensorProto.BOOL, []),
        _declare_floats("signal", [None]),
        make_tensor_value_info("cuts", TensorProto.INT64, [None]),
        _declare_floats("total", [len(model.grid.cells)]),
    ]
    body = graph.make_graph(
        "window",
        [make_tensor_value_info("index", TensorProto.INT64, []), *carried],
        [
            (value, helper.make_value_info(f"next_{info.name}", info.type))
            for value, info in zip(["condition", "signal", "cuts", total], carried, strict=True)
        ],
    )
    return compose.add_prefix_graph(body, "window/")  # Names must differ from the outer graph's.


def _declare_floats(name: str, shape: list[int | str | None]) -> onnx.ValueInfoProto:
    return make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _make_metadata(model: Model, classifier: WordClassifier) -> dict[str, str]:
    info = describe_model(model)
    return {
        "name": info.name,
        "model_id": info.model_id,
        "words": json.dumps(list(classifier.words)),
        "terms": json.dumps([asdict(terms) for terms in info.terms]),
        "commercial_use": json.dumps(info.commercial_use),
        "sample_rate": json.dumps(SAMPLE_RATE),
    }


def _add_nonsilent_bounds(graph: CompositeBuilder, samples: str) -> tuple[str, str]:
    """Add `find_nonsilent_slice`. Return its start and its stop, which are equal for silence."""
    op, padding = graph.op, POWER_WINDOW_SAMPLES - 1
    first, zero_count = _add_margins(graph, op("Not", op("Equal", samples, 0.0)))
    last = op("Sub", op("Shape", samples), zero_count)
    signal = op("Cast", op("Slice", samples, first, last), to=TensorProto.DOUBLE)
    padded = op("Pad", op("Sub", signal, op("ReduceMean", signal)), [padding, padding])
    power = _add_sliding_power(graph, padded, POWER_WINDOW_SAMPLES)

    rank = op("Min", op("Shape", power), REFERENCE_WINDOW_COUNT * POWER_WINDOW_SAMPLES)
    reference = op("ReduceMin", graph.ops("TopK", 2, power, rank)[0])
    peak_power = op("ReduceMax", op("Mul", signal, signal))
    floor = op("Mul", peak_power, graph.add_double(ROUNDING_POWER_RATIO))
    loud_threshold, audible_threshold = (
        op("Max", op("Mul", reference, graph.add_double(ratio)), floor)
        for ratio in (QUIET_POWER_RATIO, SILENT_POWER_RATIO)
    )
    leading, trailing = (
        op("Max", op("Sub", loud_margin, padding), audible_margin)
        for loud_margin, audible_margin in zip(
            _add_margins(graph, op("Greater", power, loud_threshold)),
            _add_margins(graph, op("Greater", power, audible_threshold)),
            strict=True,
        )
    )
    start = op("Add", first, leading)
    stop = op("Max", op("Sub", last, trailing), start)
    has_sound = op("Greater", op("ReduceMax", power), loud_threshold)
    return start, op("Where", has_sound, stop, start)


def _add_rms_normalization(graph: CompositeBuilder, samples: str) -> str:
    """Add `normalize_rms` with the same roundings, since the int8 encoder amplifies any other."""
    op = graph.op
    mean = op("ReduceMean", op("Cast", samples, to=TensorProto.DOUBLE))
    centered = op("Sub", samples, op("Cast", mean, to=TensorProto.FLOAT))
    precise = op("Cast", centered, to=TensorProto.DOUBLE)
    rms = op("Sqrt", op("ReduceMean", op("Mul", precise, precise)))
    gain = op("Div", graph.add_double(TARGET_RMS), op("Max", rms, graph.add_double(1e-30)))
    return op("Mul", centered, op("Cast", gain, to=TensorProto.FLOAT))


def _add_window_cuts(graph: CompositeBuilder, signal: str) -> tuple[str, str]:
    """Add the splitting of a trimmed `signal` at energy minima.

    Returns:
        The number of windows, a scalar that is zero if `signal` is too short, and the indices
        that delimit the windows.
    """
    op, length = graph.op, graph.op("Size", signal)
    count = op("Max", op("Div", op("Add", length, MAX_WINDOW_SAMPLES - 1), MAX_WINDOW_SAMPLES), 1)
    boundaries = op("Div", op("Mul", op("Range", 1, count, 1), length), count)
    power = _add_sliding_power(graph, op("Cast", signal, to=TensorProto.DOUBLE), MIN_WINDOW_SAMPLES)
    offsets = op("Range", -MAX_PAUSE_SAMPLES, MAX_PAUSE_SAMPLES - MIN_WINDOW_SAMPLES + 1, 1)
    candidates = op("Gather", power, op("Add", op("Unsqueeze", boundaries, [1]), offsets))
    best_offsets = op("Gather", offsets, op("ArgMin", candidates, axis=1, keepdims=0))
    inner_cuts = op("Add", op("Add", boundaries, best_offsets), MIN_WINDOW_SAMPLES // 2)
    cuts = op("Concat", [0], inner_cuts, op("Shape", signal), axis=0)
    return op("Where", op("Less", length, MIN_WINDOW_SAMPLES), 0, count), cuts


def _add_window(graph: CompositeBuilder, signal: str, cuts: str, index: str) -> tuple[str, str]:
    """Add the window at the scalar `index`.

    Returns:
        The encoder's input, and its weight: its length, or zero if it is too short to be scored.
    """
    op, indices = graph.op, graph.op("Reshape", index, [1])
    part = op(
        "Slice", signal, op("Gather", cuts, indices), op("Gather", cuts, op("Add", indices, 1))
    )
    start, stop = _add_nonsilent_bounds(graph, part)
    is_split = op("Greater", op("Shape", cuts), 2)  # A whole signal has already been trimmed.
    is_too_short = op("And", is_split, op("Less", op("Sub", stop, start), MIN_WINDOW_SAMPLES))
    is_trimmed = op("Xor", is_split, is_too_short)
    window = op(
        "Slice", part, op("Where", is_trimmed, start, 0), op("Where", is_trimmed, stop, END)
    )
    weight = op("Cast", op("Where", is_too_short, 0, op("Shape", window)), to=TensorProto.FLOAT)
    return _add_rms_normalization(graph, window), weight


def _add_margins(graph: CompositeBuilder, mask: str) -> tuple[str, str]:
    """Return the number of false elements at each end of `mask`, or zeros if all are false."""
    values = graph.op("Cast", mask, to=TensorProto.FLOAT)
    last_index = graph.op("ArgMax", values, select_last_index=1)
    trailing = graph.op("Sub", graph.op("Shape", values), graph.op("Add", last_index, 1))
    return graph.op("ArgMax", values), trailing


def _add_sliding_power(graph: CompositeBuilder, samples: str, width: int) -> str:
    """Add `compute_sliding_power` of float64 `samples`."""
    op = graph.op

    def add_sliding_mean(values: str) -> str:
        cumulative = op("CumSum", op("Pad", values, [1, 0]), 0)
        ends, starts = (
            op("Slice", cumulative, [width], [END]),
            op("Slice", cumulative, [0], [-width]),
        )
        return op("Div", op("Sub", ends, starts), graph.add_double(width))

    mean = add_sliding_mean(samples)
    return op("Sub", add_sliding_mean(op("Mul", samples, samples)), op("Mul", mean, mean))
