import doctest
import math

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from affectmap.metrics import scores
from affectmap.metrics.scores import (
    ClassCounts,
    accuracy_at_coverage,
    concordance_cc,
    expected_calibration_error,
)
from tests.metrics.reference import compute_reference_ccc

WORDS = ["sad", "angry", "neutral"]


@pytest.mark.parametrize("seed", range(5))
def test_ccc_matches_reference(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random(40)
    prediction = rng.normal() * truth + rng.normal(0.2, 0.1, 40)
    expected = compute_reference_ccc(truth, prediction)
    assert concordance_cc(truth, prediction) == pytest.approx(expected)
    assert concordance_cc(prediction + 1e6, truth + 1e6) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("truth", "prediction", "expected"),
    [
        ([], [], math.nan),
        ([1], [2], math.nan),
        ([0.1] * 3, [0.1] * 3, math.nan),
        ([0.1] * 3, [0.7] * 3, 0),
        ([0, 1, 2], [1, 1, 1], 0),
        ([0, 1, 2], [0, 1, 2], 1),
        ([0, 1, 2], [2, 1, 0], -1),
        ([0, 1, math.nan], [0, 1, 2], math.nan),
    ],
)
def test_ccc_of_degenerate_input(truth, prediction, expected):
    assert concordance_cc(truth, prediction) == pytest.approx(expected, nan_ok=True)


def test_ccc_drops_missing_pairs_on_request():
    assert concordance_cc([math.nan, 0, 1, 5], [9, 0, 1, math.nan], ignore_nan=True) == 1


@pytest.mark.parametrize("prediction", [[1, 2, 3], [[1], [2]]])
def test_ccc_rejects_unpaired_values(prediction):
    with pytest.raises(ValueError, match="equally long"):
        concordance_cc([1, 2], prediction)


@pytest.mark.parametrize("seed", range(5))
def test_class_counts_match_scikit_learn(seed):
    truth, prediction = np.random.default_rng(seed).choice(WORDS, (2, 60), p=[0.2, 0.2, 0.6])
    counts = ClassCounts.from_labels(truth, prediction, WORDS)
    expected = sklearn_metrics.precision_recall_fscore_support(truth, prediction, labels=WORDS)
    np.testing.assert_allclose([counts.precision, counts.recall, counts.f1, counts.true], expected)
    assert counts.uar == pytest.approx(sklearn_metrics.balanced_accuracy_score(truth, prediction))
    assert counts.accuracy == pytest.approx(np.mean(truth == prediction))


def test_class_counts_skip_absent_words_in_batches():
    true = np.array([[4, 2], [4, 0], [0, 0]])
    counts = ClassCounts(np.array([[3, 1], [3, 0], [0, 0]]), true, true)
    np.testing.assert_allclose(counts.uar, [0.625, 0.75, math.nan])
    np.testing.assert_allclose(counts.accuracy, [4 / 6, 0.75, math.nan])


def test_calibration_error_matches_worked_example():
    # One bin has accuracy 0.5 at confidence 0.9, and the other 1 at 0.6.
    assert expected_calibration_error([1, 0, 1, 1], [0.9, 0.9, 0.6, 0.6]) == pytest.approx(0.4)
    assert expected_calibration_error([1, 1, 1, 0], [0.75] * 4) == pytest.approx(0)
    assert math.isnan(expected_calibration_error([], []))


@pytest.mark.parametrize(("coverage", "expected"), [(0.25, 1), (0.5, 0.5), (1, 0.5)])
def test_accuracy_at_coverage_keeps_most_confident(coverage, expected):
    assert accuracy_at_coverage([0, 1, 1, 0], [0.1, 0.9, 0.5, 0.7], coverage) == expected


def test_docstring_example():
    assert doctest.testmod(scores) == (0, 1)
