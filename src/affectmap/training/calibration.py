"""Measuring from held-out predictions how far a head can be trusted."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from affectmap.avd.grid import Grid, softmax
from affectmap.avd.lexicon import Word
from affectmap.avd.scale import DIMENSIONS, Floats
from affectmap.model.calibration import INTERVAL, CalibrationStats
from affectmap.model.model import Model
from affectmap.model.posterior import compute_log_probabilities
from affectmap.training.whitening import floor_deviations

# Audio is out of distribution at this multiple of this percentile of the training distances.
_OOD_MULTIPLE, _OOD_PERCENTILE = 2.0, 95
# The threshold of `ok` is the lowest at which this fraction of held-out `ok` clips is right, but it
# leaves at least this fraction of them `ok`. Fits on few corpora reach that accuracy only rarely.
_TARGET_ACCURACY, _MIN_OK_FRACTION = 0.75, 0.45
_CONFIDENCE_THRESHOLDS = [percent / 100 for percent in range(50, 81)]


def calibrate(
    grid: Grid, held_out: Floats, ratings: Floats, pooled: NDArray[Any], neutral: Word
) -> CalibrationStats:
    """Return the statistics of a head.

    Args:
        held_out: Each clip's posterior from a fit without its speaker.
        ratings: Those clips' ratings, NaN where missing.
        pooled: A sample of the training features.
        neutral: The definition of the neutral clips.
    """
    cdf_values = grid.evaluate_cdf(held_out, ratings)
    quantiles = np.tile([[(1 - INTERVAL) / 2], [(1 + INTERVAL) / 2]], len(DIMENSIONS))
    for axis in grid.axes:
        if len(known := cdf_values[~np.isnan(cdf_values[:, axis]), axis]):
            quantiles[:, axis] = np.quantile(known, quantiles[:, axis])

    points = np.where(np.isnan(ratings), grid.compute_mean(held_out), ratings)
    neutral_weights = softmax(neutral.compute_log_density(points))
    pooled = pooled.astype(np.float32)
    mean, deviations = pooled.mean(axis=0), floor_deviations(pooled.std(axis=0))
    distance = np.percentile((np.abs(pooled - mean) / deviations).mean(axis=1), _OOD_PERCENTILE)
    return CalibrationStats(
        rating_density=grid.make_soft_labels(points).mean(axis=0),
        mean_posterior=held_out.mean(axis=0),
        neutral_log_posterior=neutral_weights @ compute_log_probabilities(held_out),
        interval_quantiles=quantiles,
        feature_mean=mean,
        feature_scale=deviations * np.float32(_OOD_MULTIPLE * max(distance, 1e-6)),
    )


def merge_calibration(stats: CalibrationStats, clip_count: int, start: Model) -> CalibrationStats:
    """Add the data of `start` to `stats`: its audio is still familiar, and its regions covered."""
    start_count = sum(training_set.clip_count for training_set in start.provenance.training_sets)
    fraction, earlier = start_count / (start_count + clip_count), start.calibration

    def blend(old: Floats, new: Floats) -> Floats:
        return fraction * old + (1 - fraction) * new

    displacement = np.abs(stats.feature_mean - earlier.feature_mean)
    return replace(
        stats,
        rating_density=blend(earlier.rating_density, stats.rating_density),
        mean_posterior=blend(earlier.mean_posterior, stats.mean_posterior),
        neutral_log_posterior=blend(earlier.neutral_log_posterior, stats.neutral_log_posterior),
        feature_mean=(stats.feature_mean + earlier.feature_mean) / 2,
        feature_scale=np.maximum(stats.feature_scale, earlier.feature_scale) + displacement / 2,
    )


def choose_min_confidence(probabilities: Floats, targets: Floats) -> float:
    """Return the threshold of `ok` from held-out word `probabilities` and weighted `targets`."""
    confidences = probabilities.max(axis=1)
    is_correct = probabilities.argmax(axis=1) == targets.argmax(axis=1)
    weights = targets.sum(axis=1) / targets.sum()
    for threshold, next_threshold in pairwise(_CONFIDENCE_THRESHOLDS):
        is_accurate = weights @ ((confidences >= threshold) * (is_correct - _TARGET_ACCURACY)) >= 0
        if is_accurate or weights @ (confidences >= next_threshold) < _MIN_OK_FRACTION:
            return threshold
    return _CONFIDENCE_THRESHOLDS[-1]
