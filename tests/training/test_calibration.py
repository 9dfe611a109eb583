"""The threshold of `ok`, and the prior that a mixture's words are divided by."""

import numpy as np
import pytest

from affectmap.avd.lexicon import Lexicon
from affectmap.model.serialization import load_model
from affectmap.training.calibration import choose_min_confidence


def choose_threshold(compute_accuracy):
    """Return the threshold for confidences that are uniform from 0.5 to 0.9."""
    confidences = np.linspace(0.5, 0.9, 20_000)
    is_correct = np.random.default_rng(0).random(len(confidences)) < compute_accuracy(confidences)
    probabilities = np.column_stack([confidences, 1 - confidences])
    return choose_min_confidence(probabilities, np.column_stack([is_correct, ~is_correct]) * 1.0)


@pytest.mark.parametrize(
    ("compute_accuracy", "expected"),
    [
        (lambda confidences: 0.9, 0.5),
        (lambda confidences: confidences, 0.6),  # The mean of 0.6 to 0.9 is 0.75.
        (lambda confidences: 0.3, 0.72),  # 45% of the confidences are above it.
    ],
    ids=["accurate", "calibrated", "inaccurate"],
)
def test_min_confidence_balances_accuracy_and_coverage(compute_accuracy, expected):
    assert choose_threshold(compute_accuracy) == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("name", ["bundled", "open"])
def test_average_posterior_favors_no_word(name):
    """A word without a component has the same chance as a trained one."""
    model = load_model(name)
    words = Lexicon(model.vocabulary[word] for word in ("angry", "neutral", "proud", "worried"))
    assert not {"proud", "worried"} & set(model.head.words)
    classifier = model.make_classifier(words, warn=False)
    assert classifier.predict_proba(model.calibration.mean_posterior) == pytest.approx([0.25] * 4)
