"""Distributions over AVD, as probabilities of the cells of a regular grid."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from affectmap.avd.scale import DIMENSIONS, Floats

LEVEL_COUNT = 9
LEVELS = np.linspace(0, 1, LEVEL_COUNT)
CELL_WIDTH = 1 / (LEVEL_COUNT - 1)
EDGES = np.linspace(-CELL_WIDTH / 2, 1 + CELL_WIDTH / 2, LEVEL_COUNT + 1)
RATING_WIDTH = CELL_WIDTH / 2


@dataclass(frozen=True)
class Grid:
    """Nine levels of each dimension that a model predicts.

    A distribution is an array whose last axis has each cell's probability, with a sum of one.
    """

    dimensions: tuple[str, ...] = DIMENSIONS

    @cached_property
    def axes(self) -> list[int]:
        """The indices of this grid's dimensions in `DIMENSIONS`."""
        return [DIMENSIONS.index(name) for name in self.dimensions]

    @cached_property
    def cells(self) -> Floats:
        """The center of each cell, cells × 3, NaN in a dimension that the grid lacks."""
        cells = np.full((LEVEL_COUNT ** len(self.axes), len(DIMENSIONS)), np.nan)
        cells[:, self.axes] = list(product(LEVELS, repeat=len(self.axes)))
        return cells

    @cached_property
    def _cdf_weights(self) -> Floats:
        """The grid's dimensions × edges × cells: 1 where the cell lies below the edge."""
        return np.ascontiguousarray(self.cells.T[self.axes, None] < EDGES[:, None], float)

    def make_soft_labels(self, points: Floats, width: float = RATING_WIDTH) -> Floats:
        """Return a Gaussian around each of n × 3 points, uniform in a dimension that is NaN."""
        joint = np.ones((len(points), 1))
        distances = np.nan_to_num(np.square(points.clip(0, 1)[..., None] - LEVELS))
        distances /= width**2
        for axis in self.axes:
            marginal = softmax(-0.5 * distances[:, axis])
            joint = (joint[:, :, None] * marginal[:, None, :]).reshape(len(points), -1)
        return joint

    def compute_mean(self, probabilities: Floats) -> Floats:
        """Return the mean AVD point of each distribution."""
        return np.asarray(np.einsum("...c,cd->...d", probabilities, self.cells))

    def compute_cdf(self, probabilities: Floats) -> Floats:
        """Return each marginal CDF at `EDGES`, n × the grid's dimensions × edges."""
        rows = probabilities.reshape(-1, len(self.cells))
        return np.asarray(np.einsum("nc,dec->nde", rows, self._cdf_weights))

    def compute_quantiles(self, probabilities: Floats, levels: Floats) -> Floats:
        """Return each distribution's marginal quantiles at `levels`, which is k × 3.

        Returns:
            n × k × 3, NaN in a dimension that the grid lacks.
        """
        cdf = self.compute_cdf(probabilities)[:, None]
        lower, upper = cdf[..., :-1], cdf[..., 1:]
        # Each cell adds the fraction of its width that lies below the quantile.
        fractions = (levels[:, self.axes, None] - lower) / np.maximum(upper - lower, 1e-300)
        quantiles = EDGES[0] + fractions.clip(0, 1).sum(axis=-1) * CELL_WIDTH
        values = np.full((len(cdf), *levels.shape), np.nan)
        values[..., self.axes] = quantiles.clip(0, 1)
        return values

    def evaluate_cdf(self, probabilities: Floats, points: Floats) -> Floats:
        """Return each distribution's marginal CDFs at its row of `points`, n × 3."""
        fractions = ((points[:, self.axes, None] - EDGES[:-1]) / CELL_WIDTH).clip(0, 1)
        values = np.full(points.shape, np.nan)
        values[:, self.axes] = (np.diff(self.compute_cdf(probabilities)) * fractions).sum(axis=-1)
        return values


def softmax(logits: Floats) -> Floats:
    """Convert logits to probabilities along the last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
