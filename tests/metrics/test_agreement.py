import math
from itertools import combinations

import krippendorff
import numpy as np
import pytest
from statsmodels.stats import inter_rater

from affectmap.metrics.agreement import (
    compute_ccc_by_rater,
    compute_fleiss_kappa,
    compute_interval_alpha,
    compute_leave_one_out_means,
    compute_mean_by_rater,
    compute_vote_agreement,
)
from tests.metrics.reference import compute_reference_ccc

pytestmark = pytest.mark.filterwarnings("error")
seeds = pytest.mark.parametrize("seed", range(5))
NAN = math.nan


def make_rating_table(seed, raters=6, clips=40):
    """Raters by clips, on a 1–7 scale, with half of the cells empty."""
    rng = np.random.default_rng(seed)
    table = np.rint(rng.uniform(2, 6, clips) + rng.normal(0, 1, (raters, clips))).clip(1, 7)
    return np.where(rng.random(table.shape) < 0.5, NAN, table)


def to_long_form(table):
    raters, clips = np.indices(table.shape)
    return raters.ravel(), clips.ravel(), table.ravel()


@seeds
def test_kappa_matches_statsmodels(seed):
    rng = np.random.default_rng(seed)
    votes = rng.multinomial(5, rng.dirichlet([1, 2, 0.5, 1], 60))
    assert compute_fleiss_kappa(votes) == pytest.approx(inter_rater.fleiss_kappa(votes))


@seeds
def test_kappa_with_varying_vote_counts_matches_pair_counts(seed):
    rng = np.random.default_rng(seed)
    clips = [list(rng.choice(3, rng.integers(8), p=rng.dirichlet([1, 1, 2]))) for _ in range(50)]
    usable = [clip for clip in clips if len(clip) > 1]
    observed = np.mean([np.mean([a == b for a, b in combinations(clip, 2)]) for clip in usable])
    chance = np.mean([np.mean(np.equal.outer(one, two)) for one in usable for two in usable])
    votes = [[clip.count(word) for word in range(3)] for clip in clips]
    assert compute_fleiss_kappa(votes) == pytest.approx((observed - chance) / (1 - chance))


@pytest.mark.parametrize(
    ("votes", "kappa"),
    [
        (np.zeros((0, 0)), NAN),
        ([[1, 0], [0, 1]], NAN),
        ([[3, 0], [2, 0]], NAN),
        ([[3, 0], [0, 2]], 1),
        ([[1, 1], [1, 1], [1, 0]], -1),
    ],
)
def test_kappa_of_degenerate_votes(votes, kappa):
    assert compute_fleiss_kappa(votes) == pytest.approx(kappa, nan_ok=True)


@pytest.mark.parametrize("votes", [[1, 2], [[-1, 3]]])
def test_kappa_rejects_malformed_votes(votes):
    with pytest.raises(ValueError, match="row per clip"):
        compute_fleiss_kappa(votes)


@seeds
def test_alpha_matches_krippendorff_on_any_scale(seed):
    table = make_rating_table(seed)
    _, clips, values = to_long_form(table)
    expected = krippendorff.alpha(table, level_of_measurement="interval")
    assert compute_interval_alpha(clips, values) == pytest.approx(expected)
    assert compute_interval_alpha(clips, (values - 1) / 6) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("clips", "values", "alpha"),
    [
        ([], [], NAN),
        ([0, 1], [1, 2], NAN),
        ([0, 0], [NAN, NAN], NAN),
        ([0, 0, 0, 1], [0.1, 0.1, 0.1, 0.9], NAN),
        ([0, 0, 1, 1], [1, 1, 2, 2], 1),
    ],
)
def test_alpha_of_degenerate_ratings(clips, values, alpha):
    result = compute_interval_alpha(np.array(clips, dtype=int), np.array(values, dtype=float))
    assert result == pytest.approx(alpha, nan_ok=True)


@seeds
def test_rater_statistics_match_loop_over_raters(seed):
    table = make_rating_table(seed)
    raters, clips, values = to_long_form(table)
    others = compute_leave_one_out_means(clips, values)
    bias = compute_mean_by_rater(raters, values - others, len(table))
    concordance = compute_ccc_by_rater(raters, others, values, len(table))
    for rater, own in enumerate(table):
        rest = np.ma.masked_invalid(np.delete(table, rater, axis=0)).mean(axis=0).filled(NAN)
        assert bias[rater] == pytest.approx(np.nanmean(own - rest))
        is_paired = ~np.isnan(own - rest)
        assert concordance[rater] == pytest.approx(
            compute_reference_ccc(rest[is_paired], own[is_paired])
        )


def test_rater_ccc_is_nan_for_degenerate_input():
    raters = np.array([0, 2, 2, 2])
    others, own = np.array([0.5, 0.1, 0.1, 0.1]), np.array([0.9, 0.1, 0.1, 0.1])
    assert np.isnan(compute_ccc_by_rater(raters, others, own, 3)).all()


def test_vote_agreement_excludes_own_vote():
    clips, words = np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])
    shares = compute_vote_agreement(clips, words, np.array([[2, 1], [0, 1]]))
    np.testing.assert_array_equal(shares, [0.5, 0.5, 0, NAN])
