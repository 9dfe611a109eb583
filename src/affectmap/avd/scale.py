"""The three dimensions, and rating scales.

Inside the package every value runs from 0 to 1, with 0.5 the middle of the rating scale, and
arrays hold the dimensions in the order of `DIMENSIONS`. NaN marks a missing value.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

from numpy import bool_, float64, intp
from numpy.typing import NDArray

from affectmap.errors import InputError

DIMENSIONS = ("arousal", "valence", "dominance")

Floats = NDArray[float64]
Indices = NDArray[intp]
Mask = NDArray[bool_]


@dataclass(frozen=True)
class Scale:
    """The two ends of a rating scale, such as 1 and 5."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not (math.isfinite(self.high - self.low) and self.low < self.high):
            raise InputError(f"The scale {self} must run from low to high, as 1:5 does.")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `LOW:HIGH`."""
        try:
            low, high = map(float, text.split(":"))
        except ValueError:
            raise InputError(f"The scale {text!r} is not LOW:HIGH, such as 1:5.") from None
        return cls(low, high)

    def to_unit(self, ratings: Any) -> Any:
        """Map a number, array or column on this scale to 0–1. Nothing is clipped."""
        return (ratings - self.low) / (self.high - self.low)

    def __str__(self) -> str:
        return f"{self.low:g}:{self.high:g}"
