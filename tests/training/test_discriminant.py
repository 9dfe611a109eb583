import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from affectmap.training.discriminant import FeatureBasis, WordDiscriminant
from affectmap.training.stacking import fit_duration_exponent, fit_logit_scale

CLIP_COUNT, FEATURE_COUNT = 600, 6
LABELS = np.arange(CLIP_COUNT) % 3


def sample_features():
    rng = np.random.default_rng(0)
    mixing = np.eye(FEATURE_COUNT) + rng.normal(0, 0.2, (FEATURE_COUNT, FEATURE_COUNT))
    noise = rng.normal(size=(CLIP_COUNT, FEATURE_COUNT))
    return (1.5 * np.eye(FEATURE_COUNT)[LABELS] + noise @ mixing + 4).astype(np.float32)


def fit_discriminant(features, speaker_ids=-1, mask=True):
    """Return a function from features to word probabilities."""
    weights = np.ones(CLIP_COUNT)
    basis = FeatureBasis.fit(features, weights, seed=0)
    discriminant = WordDiscriminant(
        basis,
        basis.transform(features),
        np.eye(3)[LABELS],
        weights,
        corpus_ids=np.zeros(CLIP_COUNT, int),
        speaker_ids=np.full(CLIP_COUNT, speaker_ids),
        augmentation_covariance=np.zeros((FEATURE_COUNT, FEATURE_COUNT), np.float32),
        neutral_index=None,
    )
    layer = discriminant.fit(np.full(CLIP_COUNT, mask), np.empty((0, FEATURE_COUNT)))
    return lambda inputs: softmax(basis.transform(inputs) @ layer[:, :-1].T + layer[:, -1], axis=1)


@pytest.mark.parametrize("train_count", [CLIP_COUNT, 150])
def test_discriminant_matches_scikit_learn(train_count):
    features, mask = sample_features(), np.arange(CLIP_COUNT) < train_count
    oracle = LinearDiscriminantAnalysis(solver="lsqr").fit(features[mask], LABELS[mask])
    actual = fit_discriminant(features, mask=mask)(features)
    np.testing.assert_allclose(actual, oracle.predict_proba(features), atol=0.02)


def test_discriminant_discounts_a_feature_that_varies_by_speaker():
    features, speaker_ids = sample_features(), np.arange(CLIP_COUNT) // 30
    features[:, 0] += np.random.default_rng(1).normal(size=20)[speaker_ids]
    shifted = features + np.eye(FEATURE_COUNT)[0]
    anonymous_change, change = (
        np.abs(predict(shifted) - predict(features)).mean()
        for predict in (fit_discriminant(features), fit_discriminant(features, speaker_ids))
    )
    assert change < 0.8 * anonymous_change


def test_calibration_recovers_logit_scale_and_duration_exponent():
    rng = np.random.default_rng(0)
    logits, ratios = rng.normal(0, 2, (3000, 4)), rng.uniform(0.1, 2, 3000)
    scale = fit_logit_scale(logits, softmax(0.4 * logits, axis=1), prior_scale=1)
    assert scale == pytest.approx(0.4, abs=0.01)
    targets = softmax(logits * ratios.clip(max=1)[:, None] ** 0.7, axis=1)
    assert fit_duration_exponent(logits, targets, ratios) == pytest.approx(0.7, abs=0.01)
