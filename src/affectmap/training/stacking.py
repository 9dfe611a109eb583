"""Weighing several sources of word logits by their predictions for held-out clips."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar

from affectmap.avd.grid import softmax
from affectmap.avd.scale import Floats
from affectmap.model.posterior import compute_log_probabilities

# The precisions of the Gaussian priors, in clips.
_WEIGHT_PRECISION, _BIAS_PRECISION = 10.0, 10.0
_EXCLUDED_LOGIT = -1e3


def fit_source_weights(
    logits: Floats,
    targets: Floats,
    is_candidate: NDArray[np.bool_],
    prior_weights: Floats,
    *,
    fit_bias: bool,
) -> tuple[Floats, Floats]:
    """Return a weight for each source and a bias for each word, by penalized cross-entropy.

    Args:
        logits: Sources × clips × words.
        targets: Clips × words. A row's sum is the clip's weight, in clips.
        is_candidate: Clips × words: the words that each clip could have been labeled with.
        prior_weights: The weights that the penalty pulls toward.
        fit_bias: Whether to fit the bias. Otherwise it is zero.
    """
    source_count, _, word_count = logits.shape
    prior = np.r_[prior_weights, np.zeros(word_count)]
    precision = np.repeat([_WEIGHT_PRECISION, _BIAS_PRECISION], [source_count, word_count])
    exclusion, targets = np.where(is_candidate, 0, _EXCLUDED_LOGIT), targets * is_candidate

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        weights, bias = np.split(parameters, [source_count])
        probabilities = softmax(np.einsum("s,snw->nw", weights, logits) + bias + exclusion)
        errors = probabilities * targets.sum(axis=1, keepdims=True) - targets
        gradient = np.r_[np.einsum("nw,snw->s", errors, logits), errors.sum(axis=0)]
        pull = precision * (parameters - prior)
        loss = _compute_cross_entropy(probabilities, targets) + pull @ (parameters - prior) / 2
        return loss, gradient + pull

    bounds = [(0, None)] * source_count + [(None, None) if fit_bias else (0, 0)] * word_count
    solution = minimize(compute_loss, prior, jac=True, method="L-BFGS-B", bounds=bounds).x
    return solution[:source_count], solution[source_count:]


def fit_logit_scale(logits: Floats, targets: Floats, prior_scale: float) -> float:
    """Return the factor of `logits` that minimizes the cross-entropy with weighted `targets`."""
    is_candidate = np.ones(targets.shape, bool)
    [scale], _ = fit_source_weights(
        logits[None], targets, is_candidate, np.array([prior_scale]), fit_bias=False
    )
    return max(float(scale), 0.1)


def fit_duration_exponent(logits: Floats, targets: Floats, duration_ratios: Floats) -> float:
    """Return the power of `duration_ratios` by which the logits of short clips should shrink."""

    def compute_loss(exponent: float) -> float:
        scales = np.minimum(duration_ratios, 1)[:, None] ** exponent
        return _compute_cross_entropy(softmax(logits * scales), targets)

    return float(minimize_scalar(compute_loss, bounds=(0, 2), method="bounded").x)


def _compute_cross_entropy(probabilities: Floats, targets: Floats) -> float:
    return float(-(targets * compute_log_probabilities(probabilities)).sum())
