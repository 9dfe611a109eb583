"""A model's prediction before any words are chosen, and its adaptation to a voice."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from affectmap.avd.grid import softmax
from affectmap.avd.scale import Floats

# A few clips give a noisy estimate of a voice's offset, so only this fraction is removed.
_ADAPTATION_STRENGTH = 0.6
_MIN_PROBABILITY = 1e-30


@dataclass(frozen=True, eq=False)
class Posterior:
    """A distribution over AVD for some speech.

    Attributes:
        probabilities: The probability of each cell of the model's grid.
        ood_score: The out-of-distribution score, above 1 for audio unlike the training data.
    """

    probabilities: Floats
    ood_score: float

    def apply_logit_bias(self, logit_bias: Floats | None) -> Self:
        if logit_bias is None:
            return self
        return replace(self, probabilities=apply_logit_bias(self.probabilities, logit_bias))


def average_posteriors(windows: Iterable[tuple[float, Posterior]]) -> Posterior | None:
    """Return the mean, weighted by each window's seconds, or None if there are no windows."""
    total_seconds, ood_score, probabilities = 0.0, 0.0, np.zeros(1)
    for seconds, posterior in windows:
        total_seconds += seconds
        probabilities = probabilities + seconds * posterior.probabilities
        ood_score += seconds * posterior.ood_score
    if not total_seconds:
        return None
    return Posterior(probabilities / total_seconds, ood_score / total_seconds)


def compute_log_probabilities(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, _MIN_PROBABILITY))


def estimate_logit_bias(baseline_probabilities: Floats, neutral_log_posterior: Floats) -> Floats:
    """Return the bias that moves a voice's calm clips toward the model's typical neutral clip.

    It depends on those clips alone, and assumes nothing about the mix of emotions to be scored.
    """
    observed = compute_log_probabilities(baseline_probabilities).mean(axis=0)
    return np.asarray(_ADAPTATION_STRENGTH * (neutral_log_posterior - observed))


def apply_logit_bias(probabilities: Floats, logit_bias: Floats) -> Floats:
    return softmax(compute_log_probabilities(probabilities) + logit_bias)
