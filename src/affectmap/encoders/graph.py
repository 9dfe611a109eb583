"""Writing ONNX graphs layer by layer, with int8 matrix products."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from affectmap.errors import InputError

Weights = NDArray[np.float32]
Tensors = Mapping[str, Weights]

# x86 without VNNI adds pairs of uint8 × int8 products in 16 bits, saturating: 2 × 255 × 63 fits.
WEIGHT_LIMIT = 63

END = np.iinfo(np.int64).max
"""The end index of a slice that includes the last element."""

_MAX_GRAPH_BYTES = 2_100_000_000  # Protobuf's limit is 2 GiB, nodes included.
_CONTRIB = "com.microsoft"
_CONTRIB_OPS = {"DynamicQuantizeMatMul", "FastGelu", "MultiHeadAttention"}


class GraphBuilder:
    """A graph under construction. Values are referred to by name; frames are 1 × time × width."""

    def __init__(self, *, int8: bool = True) -> None:
        self._int8 = int8
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._byte_count = 0

    def op(self, op_type: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a constant."""
        return self.ops(op_type, 1, *inputs, **attributes)[0]

    def ops(
        self, op_type: str, output_count: int, *inputs: str | ArrayLike, **attributes: Any
    ) -> list[str]:
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        outputs = [f"{op_type}_{len(self._nodes)}_{index}" for index in range(output_count)]
        domain = _CONTRIB if op_type in _CONTRIB_OPS else ""
        self._nodes.append(helper.make_node(op_type, names, outputs, domain=domain, **attributes))
        return outputs

    def linear(self, frames: str, weight: Weights, bias: Weights) -> str:
        """Add a dense layer; `weight` is outputs × inputs, as checkpoints store it."""
        if not self._int8:
            return self.op("Add", self.op("MatMul", frames, weight.T), bias)
        scale = np.maximum(np.abs(weight).max(axis=1), 1e-12) / WEIGHT_LIMIT
        quantized = np.rint(weight.T / scale).astype(np.int8)
        return self.op("DynamicQuantizeMatMul", frames, quantized, scale, "", bias)

    def convolution(self, frames: str, weight: Weights, bias: Weights, stride: int) -> str:
        """Add an unpadded convolution over time, as a dense layer on stacked frames."""
        width = weight.shape[2]
        ends = [*range(1 - width, 0), END]
        taps = [self.op("Slice", frames, [tap], [ends[tap]], [1], [stride]) for tap in range(width)]
        stacked = self.op("Concat", *taps, axis=2)
        return self.linear(stacked, weight.transpose(0, 2, 1).reshape(len(weight), -1), bias)

    def pad_time(self, frames: str) -> str:
        """Add a frame of zeros at each end."""
        return self.op("Pad", frames, [0, 1, 0, 0, 1, 0])

    def layer_norm(self, frames: str, weight: Weights, bias: Weights, epsilon: float = 1e-5) -> str:
        return self.op("LayerNormalization", frames, weight, bias, axis=-1, epsilon=epsilon)

    def transpose(self, frames: str) -> str:
        """Swap the time and width axes. `Conv` takes width × time."""
        return self.op("Transpose", frames, perm=[0, 2, 1])

    def gelu(self, frames: str) -> str:
        return self.op("FastGelu", frames)

    def attention(
        self, frames: str, tensors: Tensors, name: str, head_count: int, bias: str = ""
    ) -> str:
        """Add self-attention with its four projections. `bias` is added to the scores."""
        parts = zip(*(get_affine(tensors, f"{name}.{part}_proj") for part in "qkv"), strict=True)
        fused = self.linear(frames, *map(np.concatenate, parts))
        query, key, value = self.ops("Split", 3, fused, axis=2)
        attended = self.op(
            "MultiHeadAttention", query, key, value, "", "", bias, num_heads=head_count
        )
        return self.linear(attended, *get_affine(tensors, f"{name}.out_proj"))

    def serialize(
        self, inputs: Mapping[str, Sequence[int | str]], outputs: Mapping[str, str]
    ) -> bytes:
        """Return the serialized graph, given each input's shape and each output's value."""
        renames = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        required_names, nodes = set(outputs), []
        for node in reversed(self._nodes + renames):  # The runtime would run unused nodes too.
            if required_names.intersection(node.output):
                required_names.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(
            nodes[::-1],
            "affectmap",
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in inputs.items()],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            [constant for constant in self._constants if constant.name in required_names],
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
        )

    def _add_constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(np.float32)
        self._byte_count += array.nbytes
        if self._byte_count > _MAX_GRAPH_BYTES:
            raise InputError("These layers need over 2 GB, the limit of ONNX. Choose earlier ones.")
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name


def get_affine(tensors: Tensors, name: str) -> tuple[Weights, Weights]:
    """Return a layer's weight and bias. The bias is zero if the checkpoint has none."""
    weight = tensors[f"{name}.weight"]
    return weight, tensors.get(f"{name}.bias", np.zeros(len(weight), np.float32))
