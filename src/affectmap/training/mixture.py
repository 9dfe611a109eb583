"""Assembling a `MixtureHead`, and calibrating it on held-out predictions."""

from bisect import bisect_left
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from affectmap.avd.grid import Grid, softmax
from affectmap.avd.lexicon import DEFAULT_WORDS, Lexicon
from affectmap.avd.scale import Floats
from affectmap.model.calibration import CalibrationStats, WordCalibration
from affectmap.model.classifier import WordClassifier
from affectmap.model.linear import MixtureHead
from affectmap.model.posterior import compute_log_probabilities
from affectmap.training.calibration import choose_min_confidence
from affectmap.training.stacking import fit_duration_exponent, fit_logit_scale
from affectmap.training.targets import compute_log_densities

# Calibrated weights would pull the posterior's mean toward the center of the space, which lowers
# its concordance with ratings. The classifier's sharpness undoes this gain for the words.
LOGIT_GAIN = 2.0

# A component is confined to the cells that are nearer to its word than to any other.
_WORD_CALIBRATION = WordCalibration(membership_exponent=6.0, distance_decay=0.5, prior_exponent=1.0)
# The uniform part of the prior, without which a word in an empty region would win on noise.
_UNIFORM_PRIOR_FRACTION = 0.03
_NEUTRAL_BIASES = np.linspace(0, 5, 101)


class HeldOutPredictions(NamedTuple):
    """The parts of a mixture's prediction for clips that they were not fitted on.

    Attributes:
        logits: Clips × components.
        rating_posterior: Clips × cells.
        seconds: The duration of each clip's windows.
        targets: Clips × components. A row's sum is the clip's weight, in clips.
    """

    logits: Floats
    rating_posterior: Floats
    seconds: Floats
    targets: Floats

    def compute_posterior(self, head: MixtureHead, bias: Floats | float = 0) -> Floats:
        return head.compute_posterior(self.logits + bias, self.rating_posterior, self.seconds)


def make_regions(grid: Grid, words: Lexicon, *, has_ratings: bool) -> Floats:
    """Return the components of a mixture over `words`, words × cells.

    With ratings they are flat, which leaves the position inside a region to the head from ratings.
    """
    regions = Lexicon(word.widen_for_grid() for word in words.values())
    membership = regions.compute_membership(grid.cells, _WORD_CALIBRATION.membership_exponent).T
    log_densities = 0 if has_ratings else compute_log_densities(grid, words)
    return softmax(np.log(membership + 1e-300) + log_densities)


def calibrate_mixture(
    head: MixtureHead,
    grid: Grid,
    words: Lexicon,
    stats: CalibrationStats,
    labeled: HeldOutPredictions,
    plain: HeldOutPredictions,
    excerpts: HeldOutPredictions,
    *,
    neutral_fraction: float,
) -> tuple[MixtureHead, CalibrationStats]:
    """Set the bias of `neutral`, the shrinkage of short clips, the sharpness and the threshold.

    Args:
        words: The definition of each component.
        stats: The statistics to complete.
        labeled: Predictions for the training clips.
        plain: Predictions for plain speech, if there is any.
        excerpts: Predictions for short parts of training clips, if there are any.
        neutral_fraction: The logit of `neutral` is raised until this much of `plain` is neutral.
    """
    stats = replace(stats, mean_posterior=_measure_prior(head, labeled), words=_WORD_CALIBRATION)
    names = DEFAULT_WORDS if set(DEFAULT_WORDS) <= set(words) else head.words
    columns = [head.words.index(name) for name in names]
    classifier = WordClassifier(grid, stats, words.select(names))
    bias = _fit_neutral_bias(head, classifier, plain, neutral_fraction)

    def score(predictions: HeldOutPredictions) -> tuple[Floats, Floats, Floats]:
        """Return the log scores, weighted labels and durations of the clips of `names`."""
        labels = predictions.targets.argmax(axis=1)[:, None] == columns
        is_scored = labels.any(axis=1)
        scores = classifier.compute_scores(predictions.compute_posterior(head, bias)[is_scored])
        targets = labels * predictions.targets.sum(axis=1, keepdims=True)
        return compute_log_probabilities(scores), targets[is_scored], predictions.seconds[is_scored]

    log_scores, targets, _ = score(labeled)
    sharpness = fit_logit_scale(log_scores, targets, 1 / LOGIT_GAIN)
    if len(excerpts.logits):
        log_scores, targets, seconds = score(excerpts)
        ratios = seconds / head.full_seconds
        exponent = fit_duration_exponent(sharpness * log_scores, targets, ratios)
        head = replace(head, duration_exponent=exponent)
        log_scores, targets, _ = score(labeled)
        sharpness = fit_logit_scale(log_scores, targets, sharpness)
    min_confidence = choose_min_confidence(softmax(sharpness * log_scores), targets)
    word_calibration = replace(stats.words, sharpness=sharpness, min_confidence=min_confidence)
    if "neutral" in words and (weights := labeled.targets[:, head.words.index("neutral")]).any():
        log_posteriors = compute_log_probabilities(labeled.compute_posterior(head, bias))
        stats = replace(stats, neutral_log_posterior=weights @ log_posteriors / weights.sum())
    offset = (head.offset + bias).astype(np.float32)
    return replace(head, offset=offset), replace(stats, words=word_calibration)


def _measure_prior(head: MixtureHead, labeled: HeldOutPredictions) -> Floats:
    """Return the mean held-out posterior, with each word's clips counting equally.

    A region without a component gets little mass from any clip. Dividing by this prior restores
    the chances of a word that a user defines there.
    """
    weights = labeled.targets @ (1 / labeled.targets.sum(axis=0).clip(1))
    mean = np.average(labeled.compute_posterior(head), axis=0, weights=weights)
    return np.asarray((1 - _UNIFORM_PRIOR_FRACTION) * mean + _UNIFORM_PRIOR_FRACTION / len(mean))


def _fit_neutral_bias(
    head: MixtureHead, classifier: WordClassifier, plain: HeldOutPredictions, fraction: float
) -> Floats:
    """Return the smallest logit bias with which `fraction` of `plain` is classified as neutral."""
    is_neutral = np.array([word == "neutral" for word in head.words], float)
    if not len(plain.logits) or "neutral" not in classifier.words:
        return np.zeros(len(head.words))
    neutral_index = list(classifier.words).index("neutral")

    def is_sufficient(bias: float) -> bool:
        scores = classifier.compute_scores(plain.compute_posterior(head, bias * is_neutral))
        return bool(np.mean(scores.argmax(axis=1) == neutral_index) >= fraction)

    index = bisect_left(_NEUTRAL_BIASES[:-1], True, key=is_sufficient)
    return np.asarray(_NEUTRAL_BIASES[index] * is_neutral)
