import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from affectmap import InputError
from affectmap.metrics.scores import concordance_cc
from affectmap.training.ridge import RidgeHead, _Ridge
from affectmap.training.whitening import Whitener

MIXING = np.random.default_rng(0).normal(size=(3, 60))


def sample_clips(count, seed, noise=0.5):
    rng = np.random.default_rng(seed)
    ratings = rng.uniform(0.1, 0.9, (count, 3))
    return (ratings @ MIXING + rng.normal(0, noise, (count, 60))).astype(np.float32), ratings


def compute_ccc(head, features, ratings):
    return np.array(list(map(concordance_cc, ratings.T, head.predict(features).T)))


@pytest.mark.parametrize("count", [40, 200])
def test_primal_and_dual_ridge_match_scikit_learn(count):
    features, ratings = sample_clips(count, 1)
    ridge, oracle = _Ridge(features, 30), Ridge(30, fit_intercept=False)
    expected = oracle.fit(features, ratings).coef_.T
    assert ridge.solve_weights(ratings) == pytest.approx(expected, abs=1e-4)
    folds = np.arange(count) % 4
    expected = cross_val_predict(oracle, features, ratings, cv=PredefinedSplit(folds))
    assert ridge.predict_held_out(ratings, folds) == pytest.approx(expected, abs=1e-3)


def test_whitener_feature_weights_match_transform():
    features, ratings = sample_clips(80, 1)
    whitener = Whitener(1).fit(features, ratings, np.arange(80) % 5, sample_clips(30, 2)[0])
    projection, offset = whitener.to_feature_weights(MIXING)
    expected = whitener.transform(features) @ MIXING.T
    assert features @ projection.T + offset == pytest.approx(expected, abs=1e-3)


def test_ridge_head_predicts_normalized_accurate_posteriors():
    head = RidgeHead().fit(*sample_clips(300, 1))
    probabilities = head.predict_proba(sample_clips(50, 2)[0])
    assert probabilities.min() >= 0
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert compute_ccc(head, *sample_clips(200, 2)).min() > 0.9


def test_ridge_head_predicts_the_prior_for_unrelated_ratings():
    features, ratings = sample_clips(200, 1)
    head = RidgeHead().fit(features, ratings[::-1])
    assert head.grid_.compute_mean(head.held_out_).std(axis=0).max() < ratings.std() / 2


def test_ridge_head_keeps_a_bimodal_prior():
    rng = np.random.default_rng(0)
    ratings = np.full((200, 3), 0.5)
    ratings[:, 1] = rng.choice([0.125, 0.875], 200)
    head = RidgeHead().fit(rng.normal(size=(200, 20)), ratings)
    probabilities = head.predict_proba(np.zeros((1, 20)))[0]
    assert probabilities[np.abs(head.grid_.cells[:, 1] - 0.5) < 0.2].sum() < 0.1


def test_ridge_head_is_invariant_to_augmentation_deltas():
    features, ratings = sample_clips(300, 1)
    shift = MIXING[0].astype(np.float32) * (np.arange(60) < 30)
    deltas = np.random.default_rng(0).normal(size=(100, 1)).astype(np.float32) * shift
    baseline_error, error = (
        np.abs(head.predict(features + shift / 2) - head.predict(features)).mean()
        for head in (RidgeHead().fit(features, ratings, deltas=seen) for seen in (None, deltas))
    )
    assert error < baseline_error / 5


def test_ridge_head_accepts_missing_ratings_and_dimensions():
    features, ratings = sample_clips(300, 1)
    ratings[:, 2] = ratings[:150, 0] = ratings[150:, 1] = np.nan
    head = RidgeHead().fit(features, ratings)
    assert head.grid_.dimensions == ("arousal", "valence")
    ccc = compute_ccc(head, *sample_clips(200, 2))
    assert ccc[:2].min() > 0.85
    assert np.isnan(ccc[2])


def test_ridge_head_improves_a_starting_head_with_few_clips():
    earlier = RidgeHead().fit(*sample_clips(400, 1, noise=1))
    (few, rated), (tested, truth) = sample_clips(30, 2, noise=1), sample_clips(300, 3, noise=1)
    offset = 0.3 * MIXING.sum(axis=0).astype(np.float32)
    improved = RidgeHead(start=(earlier.linear_, earlier.grid_)).fit(few + offset, rated)
    fresh = RidgeHead().fit(few + offset, rated)
    old, new, alone = (
        compute_ccc(h, tested + offset, truth).mean() for h in (earlier, improved, fresh)
    )
    assert new > max(old + 0.05, alone)


def test_ridge_head_rejects_too_few_ratings():
    with pytest.raises(InputError, match="at least 10 clips"):
        RidgeHead().fit(*sample_clips(9, 1))
