"""Heads that consist of a network or an estimator, and a readout of its outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from affectmap.avd.scale import Floats
from affectmap.model.head import EncodedWindow, FrameSequence
from affectmap.model.readout import Readout
from affectmap.utils.onnx_session import open_session

OutputFunction = Callable[[NDArray[Any], FrameSequence | None], Floats]
"""Maps a window's pooled features and frames to a point, word logits or basis coefficients."""


class OnnxNetwork:
    """A trained network with the ONNX inputs `pooled`, `steps` or both. It is thread-safe."""

    def __init__(self, graph: bytes) -> None:
        self.graph = graph
        self._session = open_session(graph)
        self._input_names = [node.name for node in self._session.get_inputs()]

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxNetwork, (self.graph,)

    def __call__(self, pooled: NDArray[Any], frames: FrameSequence | None) -> Floats:
        inputs = {"pooled": pooled, "steps": frames}
        feed = {name: np.asarray(inputs[name], np.float32)[None] for name in self._input_names}
        [outputs] = self._session.run(None, feed)
        return np.asarray(outputs[0], float)


@dataclass(frozen=True, eq=False)
class NetworkHead:
    """A function of the features, whose outputs a readout converts to a posterior.

    Attributes:
        name: The value of `head`, or an estimator's class name.
        words: A classifier's words, in the order of its outputs.
    """

    name: str
    outputs: OutputFunction
    readout: Readout
    words: tuple[str, ...] = ()

    def predict_proba(self, window: EncodedWindow) -> Floats:
        return self.readout.predict_proba(self.outputs(window.pooled, window.frames))
