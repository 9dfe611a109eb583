"""Inter-rater agreement. Any rater may rate any clips, and an undefined statistic is NaN.

Ratings are in long form: equally long arrays with one entry per rating, in which `clips` and
`raters` are indices from 0. Votes for words are counts of shape `(clips, words)`.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from affectmap.avd.scale import Floats, Indices
from affectmap.metrics.scores import concordance_cc, divide_or_nan


def compute_fleiss_kappa(votes: ArrayLike) -> float:
    """Compute `(observed - chance) / (1 - chance)` for any number of votes per clip.

    Observed agreement and the words' frequencies are computed per clip and then averaged, so all
    clips have equal weight, and equal vote counts give Fleiss' formula. Clips with fewer than two
    votes are excluded. NaN if none remains, or if only one word is used.
    """
    counts = np.asarray(votes, dtype=np.float64)
    if counts.ndim != 2 or (counts < 0).any():
        raise ValueError("`votes` must be counts, with a row per clip and a column per word.")
    counts = counts[counts.sum(axis=1) >= 2]
    if np.count_nonzero(counts.sum(axis=0)) < 2:
        return math.nan
    totals = counts.sum(axis=1)
    observed = np.mean((counts * (counts - 1)).sum(axis=1) / (totals * (totals - 1)))
    chance = np.sum(np.mean(counts / totals[:, None], axis=0) ** 2)
    return float((observed - chance) / (1 - chance))


def compute_interval_alpha(clips: Indices, values: Floats) -> float:
    """Compute Krippendorff's alpha for interval data, in linear time and memory.

    With squared differences, the disagreement within a clip reduces to its variance. NaN values
    and clips with one value are excluded. NaN if nothing remains, or if all values are equal.
    """
    is_paired = ~np.isnan(compute_leave_one_out_means(clips, values))
    clips, values = clips[is_paired], values[is_paired]
    if not len(values) or np.ptp(values) == 0:
        return math.nan
    sizes = np.bincount(clips)[clips]
    offsets = values - np.bincount(clips, values)[clips] / sizes
    return float(1 - np.mean(offsets**2 * sizes / (sizes - 1)) / values.var(ddof=1))


def compute_leave_one_out_means(clips: Indices, values: Floats) -> Floats:
    """Compute, for each rating, the mean of its clip's other ratings. NaN for a NaN rating."""
    is_valid = ~np.isnan(values)
    sums = np.bincount(clips, np.where(is_valid, values, 0))[clips]
    return np.asarray(divide_or_nan(sums - values, np.bincount(clips, is_valid)[clips] - 1.0))


def compute_vote_agreement(clips: Indices, words: Indices, votes: Indices) -> Floats:
    """Compute, for each vote, the fraction of its clip's other votes that match it."""
    return np.asarray(divide_or_nan(votes[clips, words] - 1.0, votes.sum(axis=1)[clips] - 1.0))


def compute_mean_by_rater(raters: Indices, values: Floats, rater_count: int) -> Floats:
    """Compute each rater's mean of the `values` that are not NaN."""
    is_valid = ~np.isnan(values)
    sums = np.bincount(raters[is_valid], values[is_valid], rater_count)
    return np.asarray(divide_or_nan(sums, np.bincount(raters[is_valid], minlength=rater_count)))


def compute_ccc_by_rater(
    raters: Indices, reference: Floats, values: Floats, rater_count: int
) -> Floats:
    """Compute each rater's CCC between `reference` and `values`, ignoring NaN."""

    def sum_by_rater(terms: Floats) -> Floats:
        return np.column_stack([np.bincount(raters, term, rater_count) for term in terms.T])

    return np.asarray(concordance_cc(reference, values, ignore_nan=True, sum_rows=sum_by_rater))
