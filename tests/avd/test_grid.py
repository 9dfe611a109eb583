import numpy as np
import pytest
from scipy.stats import norm

from affectmap.avd.grid import Grid

POINTS = np.random.default_rng(0).uniform(0.1, 0.9, (50, 3))


def test_soft_labels_preserve_the_mean():
    probabilities = Grid().make_soft_labels(POINTS)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert Grid().compute_mean(probabilities) == pytest.approx(POINTS, abs=0.005)


def test_compute_mean_is_nan_in_a_missing_dimension():
    grid = Grid(("arousal", "dominance"))
    actual = grid.compute_mean(grid.make_soft_labels(POINTS))
    assert np.isnan(actual[:, 1]).all()
    assert actual[:, [0, 2]] == pytest.approx(POINTS[:, [0, 2]], abs=0.005)


def test_quantiles_follow_the_normal_distribution():
    center, levels = np.array([[0.4, 0.5, 0.62]]), np.tile([[0.1], [0.5], [0.9]], 3)
    actual = Grid().compute_quantiles(Grid().make_soft_labels(center, 0.15), levels)[0]
    assert actual == pytest.approx(norm.ppf(levels, center, 0.15), abs=0.015)


def test_evaluate_cdf_inverts_compute_quantiles():
    probabilities = Grid().make_soft_labels(POINTS.clip(0.3, 0.7), 0.1)
    points = Grid().compute_quantiles(probabilities, np.array([[0.2, 0.5, 0.7]]))[:, 0]
    assert Grid().evaluate_cdf(probabilities, points) == pytest.approx(
        np.tile([0.2, 0.5, 0.7], (50, 1))
    )
