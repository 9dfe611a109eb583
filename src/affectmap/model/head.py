"""The protocol of heads, and their input."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from affectmap.avd.scale import Floats
from affectmap.encoders.encoder import Frames

FrameSequence = NDArray[np.float16]
"""Time × width."""


@dataclass(frozen=True, eq=False)
class FrameProjection:
    """A sparse linear map from each `stride` frames to one time step, independent of the corpus.

    Attributes:
        columns: Terms × width: the indices of the input features that each output sums.
        gains: Stride × terms × width: the coefficient of each term.
    """

    columns: NDArray[np.int32]
    gains: NDArray[np.float32]

    def __call__(self, frames: Frames) -> FrameSequence:
        stride = len(self.gains)
        padded = np.pad(frames, ((0, -len(frames) % stride), (0, 0)), mode="edge")
        terms = padded.take(self.columns, axis=1).reshape(-1, *self.gains.shape)
        return np.asarray(np.einsum("tfkw,fkw->tw", terms, self.gains), np.float16)


class EncodedWindow(NamedTuple):
    """The encoder's output for one window of speech.

    Attributes:
        seconds: The duration of the window.
        pooled: The features, pooled over time.
        frames: The projected frames, if the head reads a sequence.
    """

    seconds: float
    pooled: NDArray[Any]
    frames: FrameSequence | None = None


class Head(Protocol):
    """Maps an encoded window to a posterior over the AVD grid. Threads may share one."""

    def predict_proba(self, window: EncodedWindow) -> Floats:
        """Return the probability of each cell."""
