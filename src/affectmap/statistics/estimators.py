"""Weighted statistics of many groups at once, with 95% intervals from a cluster jackknife.

The jackknife needs only each cluster's totals, so its cost is linear in the number of rows,
however many groups there are. With a t quantile it also suits few speakers, where a percentile
bootstrap is too narrow. An undefined value or bound is NaN.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from affectmap.avd.scale import Floats, Indices

Statistic = Callable[..., Any]
"""A function of totals, applied elementwise."""

_UPPER_TAIL = 0.975
_CHUNK_CELL_COUNT = 50_000  # Bounds the temporary arrays of a statistic.
_MAX_SD = 0.5  # For values from 0 to 1.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Spreads group indices over 64 bits.
_INITIAL_CELL_COUNT = 1024  # pandas would size its hash table for one cell a row.
_MIN_VARIANCE = 1e-12  # A variance below this is rounding error.


class Estimates(NamedTuple):
    """A statistic and its interval, with one element for each group."""

    value: Floats
    low: Floats
    high: Floats


class ClusterJackknife:
    """Leave-one-cluster-out intervals, separately within each group.

    Args:
        group_indices: Each row's group, from 0.
        group_count: The number of groups.
        cluster_ids: Each row's cluster. Clusters are independent; rows within one need not be.
        weights: Each row's weight. A cluster without weight is not counted.

    Attributes:
        cluster_counts: The number of clusters in each group.
        critical_values: Each group's t quantile.
    """

    def __init__(
        self, group_indices: Indices, group_count: int, cluster_ids: Any, weights: Floats
    ) -> None:
        self._group_count, self._weights = group_count, weights
        self._cell_indices, self._cell_groups = index_cells(group_indices, cluster_ids)
        self._has_weight = self._sum_cells(1) > 0
        self.cluster_counts = self._sum_groups(self._has_weight)
        self.critical_values = compute_critical_values(self.cluster_counts)

    def estimate(
        self, statistic: Statistic, *terms: Any, bounds: tuple[float, float] = (-np.inf, np.inf)
    ) -> Estimates:
        """Apply `statistic` to the weighted totals of the per-row `terms`."""
        values, variances = self._compute_variances(statistic, list(map(self._sum_cells, terms)))
        margins = self.critical_values * np.sqrt(variances)
        return Estimates(values, *np.clip([values - margins, values + margins], *bounds))

    def estimate_on_log_scale(self, statistic: Statistic, *terms: Any) -> Estimates:
        """Estimate a positive statistic with a skewed distribution, such as a spread."""
        cell_totals = list(map(self._sum_cells, terms))
        logs, variances = self._compute_variances(lambda *t: np.log(statistic(*t)), cell_totals)
        margins = self.critical_values * np.sqrt(variances)
        with np.errstate(over="ignore"):
            return Estimates(*np.exp([logs, logs - margins, logs + margins]))

    def estimate_sd(self, values: Floats) -> Estimates:
        """Estimate the standard deviation of values from 0 to 1."""
        estimates = self.estimate_on_log_scale(compute_sd, *get_moment_terms(values))
        return Estimates(*np.minimum(estimates, _MAX_SD))

    def estimate_share(self, is_member: Any) -> Estimates:
        """Estimate a proportion, with Wilson's interval at the effective sample size.

        Unlike a symmetric interval, that stays within 0 to 1 and has a width at both ends.
        """
        shares, sizes = self._compute_effective_sizes(is_member, True)
        ratio = self.critical_values**2 / sizes
        center = (shares + ratio / 2) / (1 + ratio)
        margins = np.sqrt(ratio * shares * (1 - shares) + ratio**2 / 4) / (1 + ratio)
        return Estimates(shares, *np.clip([center - margins, center + margins], 0, 1))

    def estimate_quantile(
        self, quantiles: "WeightedQuantiles", values: Floats, level: float
    ) -> Estimates:
        """Estimate a quantile of values from 0 to 1, with Woodruff's interval.

        That is an interval around `level`, mapped to values. Where it reaches past the sample,
        the bound is the end of the scale.
        """
        quantile = quantiles.get_values(level)
        is_below = values <= quantile[self._cell_groups][self._cell_indices]
        _, sizes = self._compute_effective_sizes(is_below, ~np.isnan(values))
        margins = self.critical_values * np.sqrt(level * (1 - level) / sizes)
        low = np.where(margins > level, 0, quantiles.get_values(level - margins))
        high = np.where(margins > 1 - level, 1, quantiles.get_values(level + margins))
        return Estimates(quantile, low, high)

    def _compute_effective_sizes(self, is_member: Any, is_counted: Any) -> tuple[Floats, Floats]:
        """Return the shares, and how many independent rows would give their variances."""
        cell_weights = self._sum_cells(is_counted)
        cell_totals = [cell_weights, self._sum_cells(is_member)]
        shares, variances = self._compute_variances(compute_mean, cell_totals)
        squared_weights = self._sum_groups(self._sum_cells(self._weights * is_counted))
        with np.errstate(invalid="ignore", divide="ignore"):
            independent_sizes = self._sum_groups(cell_weights) ** 2 / squared_weights
            sizes = np.minimum(shares * (1 - shares) / variances, independent_sizes)
        # A share of 0 or 1 shows no correlation, so each cluster counts as one observation.
        is_extreme = shares * (1 - shares) < _MIN_VARIANCE
        return shares, np.where(is_extreme, self._sum_groups(cell_weights > 0), sizes)

    def _compute_variances(
        self, statistic: Statistic, cell_totals: list[Floats]
    ) -> tuple[Floats, Floats]:
        totals = [self._sum_groups(cell_total) for cell_total in cell_totals]
        replicates = np.zeros(len(self._cell_groups))
        counts = self.cluster_counts
        with np.errstate(invalid="ignore", divide="ignore"):
            for start in range(0, len(replicates), _CHUNK_CELL_COUNT):
                chunk = slice(start, start + _CHUNK_CELL_COUNT)
                remainders = [
                    total[self._cell_groups[chunk]] - cell_total[chunk]
                    for total, cell_total in zip(totals, cell_totals, strict=True)
                ]
                replicates[chunk] = np.where(self._has_weight[chunk], statistic(*remainders), 0)
            deviations = replicates - (self._sum_groups(replicates) / counts)[self._cell_groups]
            variances = (counts - 1) / counts * self._sum_groups(self._has_weight * deviations**2)
            return statistic(*totals), variances

    def _sum_cells(self, term: Any) -> Any:
        return np.bincount(self._cell_indices, self._weights * term, len(self._cell_groups))

    def _sum_groups(self, cell_values: Any) -> Any:
        return np.bincount(self._cell_groups, cell_values, self._group_count)


def index_cells(group_indices: Indices, cluster_ids: Any) -> tuple[Any, Any]:
    """Number the distinct pairs of a group and a cluster id, which is a 64-bit hash.

    Returns:
        Each row's cell index, and each cell's group index.
    """
    cell_ids = group_indices.astype(np.uint64) * _HASH_MULTIPLIER + cluster_ids
    cell_indices, cells = pd.factorize(cell_ids, size_hint=_INITIAL_CELL_COUNT)
    cell_groups = np.empty(len(cells), np.intp)
    cell_groups[cell_indices] = group_indices
    return cell_indices, cell_groups


def compute_critical_values(cluster_counts: Any) -> Any:
    """Return Student's two-sided 95% quantile, or NaN for fewer than two clusters."""
    distinct_counts, indices = np.unique(cluster_counts, return_inverse=True)
    return stdtrit(distinct_counts - 1.0, _UPPER_TAIL)[indices]


def get_moment_terms(values: Floats) -> tuple[Any, Floats, Floats]:
    """Return the terms of `compute_sd`, of which `compute_mean` takes two. NaN is left out."""
    is_known = ~np.isnan(values)
    known_values = np.where(is_known, values, 0)
    return is_known, known_values, known_values**2


def compute_mean(weight: Any, total: Any) -> Any:
    return total / weight


def compute_sd(weight: Any, total: Any, squares: Any) -> Any:
    """Return the root of the weighted mean squared deviation."""
    variance = squares / weight - (total / weight) ** 2
    return np.sqrt(np.where(variance < _MIN_VARIANCE, 0, variance))


def compute_correlation(
    weight: Any, total_a: Any, squares_a: Any, total_b: Any, squares_b: Any, products: Any
) -> Any:
    """Return Pearson's r, or NaN if a side is constant."""
    scale = compute_sd(weight, total_a, squares_a) * compute_sd(weight, total_b, squares_b)
    covariance = products / weight - total_a * total_b / weight**2
    return np.clip(covariance / np.where(scale > 0, scale, np.nan), -1, 1)


class WeightedQuantiles:
    """The inverse of each group's weighted empirical distribution function."""

    def __init__(
        self, group_indices: Indices, group_count: int, values: Floats, weights: Floats
    ) -> None:
        is_used = (weights > 0) & ~np.isnan(values)
        # Values lie within 0 to 1, so one key sorts by group and then by value.
        order = np.argsort(np.where(is_used, 2 * group_indices + values, np.inf))[: is_used.sum()]
        self._values = np.append(values[order], np.nan)
        self._cumulative = np.append(0, np.cumsum(weights[order]))
        row_counts = np.bincount(group_indices[is_used], minlength=group_count)
        self._ends = np.cumsum(row_counts)
        self._starts = self._ends - row_counts

    def get_values(self, levels: Any) -> Floats:
        """Return the smallest value at or below which lies the share `levels` of the weight."""
        before, after = self._cumulative[self._starts], self._cumulative[self._ends]
        # The tolerance keeps a level that falls exactly on a step from depending on rounding.
        targets = before + (levels - 1e-9) * (after - before)
        indices = np.clip(
            np.searchsorted(self._cumulative, targets) - 1, self._starts, self._ends - 1
        )
        is_defined = (self._starts < self._ends) & ~np.isnan(levels)
        return np.where(is_defined, self._values[indices], np.nan)
