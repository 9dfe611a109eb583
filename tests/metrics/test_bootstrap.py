import math

import numpy as np
from sklearn.metrics import balanced_accuracy_score

from affectmap.metrics.scores import ClassCounts, SpeakerBootstrap, summarize_resamples
from tests.metrics.reference import compute_reference_ccc

WORDS = ["a", "b", "c"]


def test_bootstrap_matches_literal_resampling():
    rng = np.random.default_rng(0)
    speakers = np.repeat(np.arange(12), 30)
    true_words = rng.choice(WORDS, 360, p=[0.6, 0.3, 0.1])
    words = np.where(rng.random(360) < rng.random(12)[speakers], true_words, "a")
    ratings = rng.random(360)
    points = ratings + rng.normal(0, 0.2, 12)[speakers]
    ratings[::17] = np.nan
    bootstrap = SpeakerBootstrap(speakers.astype(str))
    counts = ClassCounts.from_labels(true_words, words, WORDS, bootstrap.sum_rows)

    def compute_expected(rows):
        rated = rows[~np.isnan(ratings[rows])]
        return (
            balanced_accuracy_score(true_words[rows], words[rows]),
            np.mean(true_words[rows] == words[rows]),
            compute_reference_ccc(ratings[rated], points[rated]),
        )

    draws = [(rng.integers(12, size=(12, 1)) * 30 + np.arange(30)).ravel() for _ in range(400)]
    expected_bounds = np.percentile(list(map(compute_expected, draws)), [2.5, 97.5], axis=0).T
    scores = counts.uar, counts.accuracy, bootstrap.compute_ccc(ratings, points)
    values, *bounds = np.transpose(
        [list(vars(summarize_resamples(score)).values()) for score in scores]
    )
    np.testing.assert_allclose(values, compute_expected(np.arange(360)))
    np.testing.assert_allclose(np.transpose(bounds), expected_bounds, atol=0.025)


def test_bootstrap_of_one_speaker_has_no_interval():
    bootstrap = SpeakerBootstrap(["x", "x"])
    score = summarize_resamples(
        ClassCounts.from_labels(["a", "b"], ["a", None], WORDS, bootstrap.sum_rows).uar
    )
    assert score.value == 0.5
    assert math.isnan(score.low)
