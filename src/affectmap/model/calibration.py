"""The statistics of a model's training data that tell where its predictions can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from affectmap.avd.grid import Grid
from affectmap.avd.lexicon import Word
from affectmap.avd.scale import Floats

INTERVAL = 0.8

_CORE_SQUARED_DISTANCE = 2.0**2


@dataclass(frozen=True)
class WordCalibration:
    """How a posterior becomes the probabilities of words. The defaults suit heads from ratings.

    Attributes:
        sharpness: The exponent of the words' scores. Rater noise widens both a posterior from
            ratings and a word's region, and the default compensates for counting it twice.
        min_confidence: A word with a lower probability is `unsure`.
        membership_exponent: The higher, the more a cell counts for its nearest word alone.
        distance_decay: The higher, the less a cell counts that is far from all chosen words.
        prior_exponent: The power of a word's prior that its score is divided by. A head expects
            what was common in training, so without this a word in a sparse region never wins.
    """

    sharpness: float = 1.3
    min_confidence: float = 0.5
    membership_exponent: float = 1.0
    distance_decay: float = 0.0
    prior_exponent: float = 2 / 3


@dataclass(frozen=True, eq=False)
class CalibrationStats:
    """What training measured on held-out predictions and on the features.

    Attributes:
        rating_density: The fraction of the training targets on each cell.
        mean_posterior: The mean of the posteriors that the head predicts.
        neutral_log_posterior: The mean logarithm of the posteriors of neutral clips.
        interval_quantiles: The quantiles between which `INTERVAL` of held-out ratings fell, 2 × 3.
        feature_mean: The mean of the pooled features.
        feature_scale: The absolute deviation of each feature at which `compute_ood_score` is 1.
        words: The settings of the word classifier.
    """

    rating_density: Floats
    mean_posterior: Floats
    neutral_log_posterior: Floats
    interval_quantiles: Floats
    feature_mean: NDArray[np.float32]
    feature_scale: NDArray[np.float32]
    words: WordCalibration = WordCalibration()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Build the statistics from the output of `to_arrays`."""
        return cls(
            rating_density=arrays["ratings"],
            mean_posterior=arrays["expected"],
            neutral_log_posterior=arrays["calm"],
            interval_quantiles=arrays["tails"],
            feature_mean=arrays["feature_mean"],
            feature_scale=arrays["feature_reach"],
            words=WordCalibration(*map(float, arrays.get("word_calibration", ()))),
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays by stored key. Saved models fix the keys, and `model_id` the order."""
        arrays: dict[str, NDArray[Any]] = {
            "ratings": self.rating_density,
            "expected": self.mean_posterior,
            "calm": self.neutral_log_posterior,
            "tails": self.interval_quantiles,
            "feature_mean": self.feature_mean,
            "feature_reach": self.feature_scale,
        }
        if (words := self.words) != WordCalibration():
            arrays["word_calibration"] = np.array(
                [
                    words.sharpness,
                    words.min_confidence,
                    words.membership_exponent,
                    words.distance_decay,
                    words.prior_exponent,
                ]
            )
        return arrays

    def compute_ood_score(self, pooled: NDArray[Any]) -> Floats:
        """Return the out-of-distribution score, above 1 for audio unlike the training data."""
        return np.asarray((np.abs(pooled - self.feature_mean) / self.feature_scale).mean(axis=-1))

    def compute_coverage(self, grid: Grid, word: Word) -> float:
        """Return the fraction of training targets within two standard deviations of `word`."""
        squared_distances, _ = word.widen_for_grid().compute_mahalanobis(grid.cells)
        return float(self.rating_density[squared_distances < _CORE_SQUARED_DISTANCE].sum())
