"""Export of a trained network to ONNX, so that inference needs no torch."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from affectmap.avd.scale import Floats
from affectmap.training.networks.architectures import Batch, Network

_OPSET_VERSION = 18
_EXAMPLE_STEP_COUNT = 7

# Tracing takes seconds, and cross-validation exports each architecture many times.
_graphs_by_architecture: dict[str, bytes] = {}


class _SingleWindowNetwork(nn.Module):
    """Adapts a network to the inputs of a saved model: one window, without padding."""

    gain: Tensor
    shift: Tensor

    def __init__(self, network: Network, gain: float, shift: Floats) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("gain", torch.tensor([gain]))
        self.register_buffer("shift", torch.tensor(shift, dtype=torch.float32))

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        pooled = inputs.get("pooled", torch.empty(1, 0))
        steps = inputs.get("steps", torch.empty(1, 0, 0))
        mask = torch.ones(1, steps.shape[1], 1, dtype=torch.bool)
        outputs: Tensor = self.network(Batch(pooled, steps, mask))
        return outputs * self.gain + self.shift


def export_network(network: Network, gain: float, shift: Floats) -> bytes:
    """Serialize `network` as an ONNX model, after moving it to the CPU and to evaluation mode.

    Args:
        network: The trained network.
        gain: The factor for its outputs.
        shift: The offset for each output, which is added after `gain` is applied.

    Returns:
        A model from `pooled` (1 × features), `steps` (1 × time × width) or both to `outputs`.
    """
    module = _SingleWindowNetwork(network, gain, shift).cpu().eval()
    architecture = f"{network!r} {network.input_widths}"
    if architecture not in _graphs_by_architecture:
        _graphs_by_architecture[architecture] = _trace_graph(module)
    model = onnx.load_from_string(_graphs_by_architecture[architecture])
    model.graph.initializer.extend(
        numpy_helper.from_array(tensor.numpy(), name)
        for name, tensor in module.state_dict().items()
    )
    return bytes(model.SerializeToString())


def _trace_graph(module: _SingleWindowNetwork) -> bytes:
    """Return the graph of `module` without its weights, which keep their `state_dict` names."""
    inputs = {
        name: torch.zeros((1, _EXAMPLE_STEP_COUNT, width) if name == "steps" else (1, width))
        for name, width in module.network.input_widths.items()
    }
    dynamic_shapes = {name: {1: "time"} if name == "steps" else None for name in inputs}
    with _suppress_exporter_warnings():
        program = torch.onnx.export(
            module,
            kwargs={"inputs": inputs},
            input_names=list(inputs),
            output_names=["outputs"],
            dynamic_shapes={"inputs": dynamic_shapes},
            opset_version=_OPSET_VERSION,
            dynamo=True,
            optimize=False,  # Constant folding would merge and rename weights.
            verbose=False,
        )
    assert program is not None
    for name in module.state_dict():
        del program.model.graph.initializers[name]
    model = program.model_proto
    # The metadata holds stack traces, with paths of the machine that trains.
    for proto in (model.graph, *model.graph.node):
        proto.ClearField("metadata_props")
    return bytes(model.SerializeToString())


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    """Hide torch's notices about its own deprecations and about torchvision being absent."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)
