"""The feed-forward block of an encoder's top layer, extracted from its ONNX graph.

The block is position-wise, so its input can be cached, and fine-tuning needs no forward pass
through the lower layers.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from affectmap.encoders.encoder import GRAPH_VERSION, Encoder, load_graph
from affectmap.encoders.settings import PRETRAINED
from affectmap.errors import InputError
from affectmap.utils.cache import get_cache_path
from affectmap.utils.files import atomic_write

_QUANTIZED_OP_TYPE = "DynamicQuantizeMatMul"


@dataclass(frozen=True)
class Operation:
    """A graph node, whose `op_type` is `MatMul`, `Add`, `FastGelu` or `LayerNormalization`."""

    op_type: str
    inputs: tuple[str, ...]
    output: str
    epsilon: float = 0


@dataclass(frozen=True, eq=False)
class TopBlock:
    """A subgraph with one input.

    Attributes:
        input_name: The name of that input.
        operations: The nodes, in topological order.
        weights: Their initializers, dequantized to float32.
    """

    input_name: str
    operations: tuple[Operation, ...]
    weights: dict[str, NDArray[Any]]

    @classmethod
    def from_encoder(cls, encoder: Encoder) -> Self:
        """Extract the block from an encoder that `expose_top_block_input` returned."""
        import onnx

        return cls.from_graph(onnx.load_from_string(load_graph(encoder.settings)), tapped=True)

    @classmethod
    def from_graph(cls, model: Any, *, tapped: bool) -> Self:
        """Trace back from the top layer's output, past one activation, to a single tensor."""
        from onnx.numpy_helper import to_array

        initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        required_names = {_find_concat_node(model).input[-2 if tapped else -1]}
        nodes: list[Any] = []
        for node in reversed(model.graph.node):
            if node.output[0] not in required_names:
                continue
            nodes.insert(0, node)
            required_names = (
                required_names - {node.output[0]} | set(node.input) - {""} - initializers.keys()
            )
            has_activation = any(later.op_type == "FastGelu" for later in nodes)
            if (
                has_activation
                and len(required_names) == 1
                and node.op_type not in ("FastGelu", "Add")
            ):
                break
        weight_names = [name for node in nodes for name in node.input if name in initializers]
        weights = {name: to_array(initializers[name]) for name in weight_names}
        operations = []
        for node in nodes:
            if node.op_type == _QUANTIZED_OP_TYPE:
                frames, matrix, scale, _, bias = node.input
                weights[matrix] = weights[matrix] * weights.pop(scale)
                product = f"{node.output[0]}_product"
                operations.append(Operation("MatMul", (frames, matrix), product))
                operations.append(Operation("Add", (product, bias), node.output[0]))
            else:
                epsilon = next((item.f for item in node.attribute if item.name == "epsilon"), 0)
                operations.append(
                    Operation(node.op_type, tuple(node.input), node.output[0], epsilon)
                )
        floats = {name: array.astype(np.float32) for name, array in weights.items()}
        return cls(required_names.pop(), tuple(operations), floats)

    @property
    def input_width(self) -> int:
        """The number of features in each input frame."""
        return len(self.weights[self.operations[0].inputs[1]])


def expose_top_block_input(encoder: Encoder) -> Encoder:
    """Return `encoder` with its top block's input appended to each frame's features.

    Raises:
        InputError: The encoder has no Transformer layer to fine-tune.
    """
    import onnx

    settings = encoder.settings
    if settings.name not in PRETRAINED or not max(settings.layers):
        raise InputError(
            f"{settings} has no layer to fine-tune. Use {', '.join(PRETRAINED)}, above layer 0."
        )
    path = get_cache_path("encoders", "tapped", GRAPH_VERSION, settings.to_dict()).with_suffix(
        ".onnx"
    )
    if not path.exists():
        model = onnx.load_from_string(load_graph(settings))
        _find_concat_node(model).input.append(TopBlock.from_graph(model, tapped=False).input_name)
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(model.SerializeToString())
    return Encoder(
        replace(settings, revision=f"{settings.revision}+tapped", local_path=path.resolve())
    )


def _find_concat_node(model: Any) -> Any:
    """Return the node that concatenates the selected layers' outputs."""
    producers = {node.output[0]: node for node in model.graph.node}
    node = producers["frames"]
    while node.op_type != "Concat":
        node = producers[node.input[0]]
    return node
