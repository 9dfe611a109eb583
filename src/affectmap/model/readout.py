"""Conversion of a network's outputs to a posterior over the grid, for each objective."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from affectmap.avd.grid import RATING_WIDTH, Grid, softmax
from affectmap.avd.scale import Floats

REGRESSOR, DISTRIBUTION, CLASSIFIER = "regressor", "distribution", "classifier"

MEAN_CORRECTION_ITERATIONS = 6


@dataclass(frozen=True, eq=False)
class PointReadout:
    """A Gaussian around a regressor's point, with the covariance of its held-out errors.

    Attributes:
        cells: Cells × the grid's dimensions.
        precision: The inverse of the errors' covariance.
    """

    objective: ClassVar[str] = REGRESSOR
    cells: Floats
    precision: Floats

    @classmethod
    def from_covariance(cls, grid: Grid, covariance: Floats) -> Self:
        # A minimum variance, since the grid cannot represent a Gaussian narrower than a cell.
        floor = RATING_WIDTH**2 * np.eye(len(grid.axes))
        return cls(grid.cells[:, grid.axes], np.linalg.inv(covariance + floor).astype(float))

    def predict_proba(self, outputs: Floats) -> Floats:
        point = center = outputs.clip(0, 1)
        linear_terms = np.einsum("cd,de->ce", self.cells, self.precision)
        quadratic_terms = 0.5 * np.einsum("ce,ce->c", linear_terms, self.cells)
        # Truncation at 0 and 1 biases the mean, so `center` is shifted until the mean is `point`.
        for _ in range(MEAN_CORRECTION_ITERATIONS):
            probabilities = softmax(
                np.einsum("...d,cd->...c", center, linear_terms) - quadratic_terms
            )
            center = center + point - np.einsum("...c,cd->...d", probabilities, self.cells)
        return probabilities


@dataclass(frozen=True, eq=False)
class CellReadout:
    """A softmax over the cells, whose logits are a linear combination of smooth basis functions.

    Attributes:
        basis: Outputs × cells.
        bias: Added to each cell's logit.
    """

    objective: ClassVar[str] = DISTRIBUTION
    basis: Floats
    bias: Floats

    def predict_proba(self, outputs: Floats) -> Floats:
        return softmax(np.einsum("...k,kc->...c", outputs, self.basis) + self.bias)


@dataclass(frozen=True, eq=False)
class WordReadout:
    """A mixture of the words' regions, weighted by a classifier's probabilities.

    Attributes:
        regions: Words × cells.
    """

    objective: ClassVar[str] = CLASSIFIER
    regions: Floats

    def predict_proba(self, outputs: Floats) -> Floats:
        return np.asarray(np.einsum("...w,wc->...c", softmax(outputs), self.regions))


Readout = PointReadout | CellReadout | WordReadout

READOUTS: dict[str, type[Readout]] = {
    DISTRIBUTION: CellReadout,
    REGRESSOR: PointReadout,
    CLASSIFIER: WordReadout,
}
