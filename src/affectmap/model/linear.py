"""The heads that are linear in the pooled features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from affectmap.avd.grid import softmax
from affectmap.avd.scale import Floats
from affectmap.model.head import EncodedWindow

Weights = NDArray[np.float32]

MASS_EPSILON = 1e-30
# Inside a region, the posterior from ratings is sharpened. Otherwise the region's boundary would
# pull the mean toward its center.
RATING_EXPONENT = 2.0


def apply_affine(pooled: NDArray[Any], projection: Weights, offset: Weights) -> Floats:
    # einsum avoids BLAS, whose threads would compete with the workers and reorder the sums.
    return np.asarray(np.einsum("...f,sf->...s", pooled, projection) + offset, float)


@dataclass(frozen=True, eq=False)
class LinearHead:
    """Maps features to a few scores, and those to the logits of the grid's cells.

    Attributes:
        projection: Scores × features.
        offset: Added to the scores.
        weights: Scores × cells.
        bias: Added to each cell's logit.
    """

    projection: Weights
    offset: Weights
    weights: Weights
    bias: Weights

    def compute_scores(self, pooled: NDArray[Any]) -> Floats:
        return apply_affine(pooled, self.projection, self.offset)

    def compute_posterior(self, scores: Floats) -> Floats:
        return softmax(np.einsum("...s,sc->...c", scores, self.weights) + self.bias)

    def predict_pooled(self, pooled: NDArray[Any]) -> Floats:
        """Return the posterior of each feature vector on the last axis of `pooled`."""
        return self.compute_posterior(self.compute_scores(pooled))

    def predict_proba(self, window: EncodedWindow) -> Floats:
        return self.predict_pooled(window.pooled)


@dataclass(frozen=True, eq=False)
class MixtureHead:
    """A mixture with one component in the region of each word that the head was trained on.

    A linear discriminant weighs the components. Within each, `rating_head` distributes the mass.

    Attributes:
        rating_head: Learned from ratings. It is uniform if there were none.
        words: The word of each component.
        projection: Components × features, for the components' logits.
        offset: Added to those logits.
        regions: Components × cells, each row with a sum of one.
        rating_weight: The weight, in a component's logit, of the logarithm of the mass that
            `rating_head` gives its region.
        full_seconds: The duration below which the logits shrink.
        duration_exponent: They shrink by the fraction of `full_seconds` to this power.
    """

    rating_head: LinearHead
    words: tuple[str, ...]
    projection: Weights
    offset: Weights
    regions: Floats
    rating_weight: float
    full_seconds: float
    duration_exponent: float

    def compute_logits(self, pooled: NDArray[Any]) -> Floats:
        return apply_affine(pooled, self.projection, self.offset)

    def compute_posterior(
        self, logits: Floats, rating_posterior: Floats, seconds: float | Floats
    ) -> Floats:
        """Combine the outputs of `compute_logits` and `rating_head`, for one window or several."""
        masses = compute_region_masses(rating_posterior, self.regions)
        scale = np.minimum(np.divide(seconds, self.full_seconds), 1) ** self.duration_exponent
        weights = softmax((logits + self.rating_weight * np.log(masses)) * scale[..., None])
        sharpened = rating_posterior**RATING_EXPONENT
        weights /= compute_region_masses(sharpened, self.regions)
        posterior = sharpened * np.einsum("...w,wc->...c", weights, self.regions)
        return np.asarray(posterior / posterior.sum(axis=-1, keepdims=True))

    def predict_proba(self, window: EncodedWindow) -> Floats:
        rating_posterior = self.rating_head.predict_proba(window)
        logits = self.compute_logits(window.pooled)
        return self.compute_posterior(logits, rating_posterior, window.seconds)


def compute_region_masses(posterior: Floats, regions: Floats) -> Floats:
    """Return the mean probability of the cells in each region."""
    return np.asarray(np.einsum("...c,wc->...w", posterior, regions) + MASS_EPSILON)
