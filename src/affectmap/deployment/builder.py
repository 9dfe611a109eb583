"""A graph builder that can also include finished ONNX models."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper, version_converter

from affectmap.encoders.graph import GraphBuilder


class CompositeBuilder(GraphBuilder):
    """Builds a graph of one operator set version, to which included models are converted.

    Operators that are added directly must have the same signature in versions 17 and 18, so
    only `ReduceSum` can reduce along chosen axes.
    """

    def __init__(self, opset_version: int) -> None:
        super().__init__(int8=False)
        self.opset_version = opset_version

    def add_double(self, value: float) -> str:
        """Add a float64 constant. Other floating-point constants are float32."""
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, np.float64)))

    def add_model(self, content: bytes, inputs: Mapping[str, str]) -> str:
        """Add a serialized model, given the value for each of its inputs. Return its output."""
        model = onnx.load_from_string(content)
        if get_opset_version(model) != self.opset_version:
            model = version_converter.convert_version(model, self.opset_version)
        prefix = f"model_{len(self._nodes)}/"
        graph = compose.add_prefix_graph(model.graph, prefix)
        for value in graph.input:
            source = inputs[value.name.removeprefix(prefix)]
            self._nodes.append(helper.make_node("Identity", [source], [value.name]))
        self._nodes.extend(graph.node)
        self._constants.extend(graph.initializer)
        [output] = graph.output
        return str(output.name)

    def make_graph(
        self,
        name: str,
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[tuple[str, onnx.ValueInfoProto]],
    ) -> onnx.GraphProto:
        """Return the graph. Each of `outputs` pairs a value with its declaration."""
        renames = [helper.make_node("Identity", [value], [info.name]) for value, info in outputs]
        declarations = [info for _, info in outputs]
        return helper.make_graph(self._nodes + renames, name, inputs, declarations, self._constants)


def get_opset_version(model: onnx.ModelProto) -> int:
    """Return the version of the standard operator set that `model` imports."""
    return next(int(opset.version) for opset in model.opset_import if not opset.domain)
