"""From a posterior over AVD to a word, intervals and a status."""

from collections.abc import Collection
from typing import Any

import numpy as np

from affectmap.avd.grid import Grid
from affectmap.avd.lexicon import Lexicon
from affectmap.avd.results import Result, Status
from affectmap.avd.scale import DIMENSIONS, Floats
from affectmap.errors import InputError
from affectmap.model.calibration import CalibrationStats
from affectmap.model.posterior import Posterior

_MIN_DISTANCE_WEIGHT = 0.1
_REGION_SQUARED_DISTANCE = 7.8  # It encloses 95% of a Gaussian in three dimensions.
_MIN_REGION_MASS = 0.25


class WordClassifier:
    """Chooses among some words. It needs no audio, so words can change without the encoder.

    Attributes:
        words: The words to choose from.
        cell_weights: Words × cells. A word's score is their product with the posterior.
        sharpness: The exponent that turns scores into unnormalized probabilities.
    """

    def __init__(
        self,
        grid: Grid,
        calibration: CalibrationStats,
        words: Lexicon,
        uncovered_words: Collection[str] = (),
    ) -> None:
        for word in words.values():
            if np.isnan(word.center[grid.axes]).all():
                raise InputError(
                    f"The word {word.name!r} is not defined in {' or '.join(grid.dimensions)}, "
                    "which is all that the model knows. Give it a value there."
                )
        self.words, self.sharpness = words, calibration.words.sharpness
        self._grid, self._calibration = grid, calibration
        self._uncovered_words = frozenset(uncovered_words)

        regions = Lexicon(word.widen_for_grid() for word in words.values())
        squared_distances = [word.compute_mahalanobis(grid.cells)[0] for word in regions.values()]
        nearest = np.min(squared_distances, axis=0)
        self._is_in_region = nearest < _REGION_SQUARED_DISTANCE
        decay = np.exp(-calibration.words.distance_decay * nearest / 2)
        weights = regions.compute_membership(grid.cells, calibration.words.membership_exponent)
        weights *= (1 - (1 - _MIN_DISTANCE_WEIGHT) * (1 - decay))[:, None]
        prior = np.maximum(np.einsum("c,cw->w", calibration.mean_posterior, weights), 1e-9)
        weights /= prior**calibration.words.prior_exponent
        self.cell_weights = np.ascontiguousarray(weights.T)

    def compute_scores(self, probabilities: Floats) -> Floats:
        """Return each word's unnormalized score for the cell `probabilities` on the last axis."""
        return np.asarray(np.einsum("...c,wc->...w", probabilities, self.cell_weights))

    def predict_proba(self, probabilities: Floats) -> Floats:
        """Return each word's probability for the cell `probabilities` on the last axis."""
        scores = self.compute_scores(probabilities) ** self.sharpness
        return np.asarray(scores / scores.sum(axis=-1, keepdims=True))

    def compute_intervals(self, probabilities: Floats) -> Floats:
        """Return the low and high end of each dimension's interval, n × 2 × 3."""
        return self._grid.compute_quantiles(probabilities, self._calibration.interval_quantiles)

    def get_rejection_reason(
        self, posterior: Posterior, word: str, confidence: float
    ) -> str | None:
        """Return why the most probable `word` should not be trusted, or None."""
        if posterior.ood_score > 1:
            return "the audio is unlike what the model was trained on"
        if posterior.probabilities[self._is_in_region].sum() < _MIN_REGION_MASS:
            return "the voice fits none of the chosen words"
        if confidence < (min_confidence := self._calibration.words.min_confidence):
            return f"no word reaches a confidence of {min_confidence:.2f}"
        if word in self._uncovered_words:
            return "the model's training data hardly covers this word"
        return None

    def make_result(self, posterior: Posterior, **fields: Any) -> Result:
        """Return the result for `posterior`. `fields` are its other attributes, such as `file`."""
        word_probabilities = self.predict_proba(posterior.probabilities).tolist()
        probabilities = dict(zip(self.words, word_probabilities, strict=True))
        word = max(probabilities, key=probabilities.__getitem__)
        reason = self.get_rejection_reason(posterior, word, probabilities[word])
        point = self._grid.compute_mean(posterior.probabilities).tolist()
        low, high = self.compute_intervals(posterior.probabilities)[0].tolist()
        return Result(
            **fields,
            **{DIMENSIONS[axis]: point[axis] for axis in self._grid.axes},
            word=word,
            confidence=probabilities[word],
            probabilities=probabilities,
            status=Status.UNSURE if reason else Status.OK,
            message=reason,
            intervals={DIMENSIONS[axis]: (low[axis], high[axis]) for axis in self._grid.axes},
            distribution=posterior.probabilities,
        )
