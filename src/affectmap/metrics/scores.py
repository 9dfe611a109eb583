"""Regression, classification and calibration scores, and their speaker-bootstrap intervals.

Arguments come in the order truth, prediction. Recalls are fractions. An undefined score is NaN.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

RowSum = Callable[[NDArray[Any]], NDArray[Any]]
"""Sums an array of shape `(clips, terms)` to `(..., terms)`: in total, by group or by resample."""

_sum_all_rows: RowSum = partial(np.sum, axis=0)

_CALIBRATION_BIN_COUNT = 10
_RELATIVE_ROUNDING_ERROR = 1e-12

RESAMPLE_COUNT = 2_000
INTERVAL_SUFFIXES = ("", "_low", "_high")


def concordance_cc(
    truth: ArrayLike,
    prediction: ArrayLike,
    *,
    ignore_nan: bool = False,
    sum_rows: RowSum = _sum_all_rows,
) -> Any:
    """Compute Lin's CCC, `2 cov(t, p) / (var(t) + var(p) + (mean(t) - mean(p))²)`.

    Args:
        ignore_nan: Drop pairs that contain NaN, which otherwise make the result NaN.
        sum_rows: Gives one CCC for each group or resample that it sums over.

    Returns:
        A value from -1 to 1. NaN for fewer than two pairs, or if both sides are the same constant.

    Raises:
        ValueError: `truth` and `prediction` are not one-dimensional and equally long.

    >>> print(concordance_cc([0, 1, 2], [0, 1, 1]).round(3))
    0.667
    """
    true, predicted = _to_paired_arrays(truth, prediction, float)
    is_valid = ~np.isnan(true - predicted)
    # CCC is invariant to a common offset. Removing one avoids cancellation in the raw moments.
    offset = true[is_valid.argmax()] if is_valid.any() else 0
    true, predicted = true - offset, predicted - offset
    terms = np.column_stack(
        [np.ones(len(true)), true, predicted, true * predicted, (true - predicted) ** 2]
    )
    if ignore_nan:
        terms[~is_valid] = 0
    count, *sums = np.moveaxis(sum_rows(terms), -1, 0)
    true_mean, predicted_mean, product_mean, squared_error = divide_or_nan(sums, count)
    numerator = 2 * (product_mean - true_mean * predicted_mean)
    denominator = numerator + squared_error
    is_defined = (count >= 2) & (denominator > _RELATIVE_ROUNDING_ERROR * np.abs(product_mean))
    return divide_or_nan(numerator, np.where(is_defined, denominator, 0))


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """Clip counts of shape `(..., words)`, from which all classification scores follow."""

    correct: NDArray[Any]
    true: NDArray[Any]
    predicted: NDArray[Any]

    @classmethod
    def from_labels(
        cls,
        truth: ArrayLike,
        prediction: ArrayLike,
        words: Sequence[str],
        sum_rows: RowSum = _sum_all_rows,
    ) -> Self:
        """Count the clips of each of `words`. A prediction outside `words` is incorrect.

        Raises:
            ValueError: `truth` and `prediction` are not one-dimensional and equally long.
        """
        true, predicted = (
            labels[:, None] == np.array(words, object)
            for labels in _to_paired_arrays(truth, prediction, object)
        )
        return cls(sum_rows(true & predicted), sum_rows(true), sum_rows(predicted))

    @property
    def recall(self) -> Any:
        return divide_or_nan(self.correct, self.true)

    @property
    def precision(self) -> Any:
        return divide_or_nan(self.correct, self.predicted)

    @property
    def f1(self) -> Any:
        return divide_or_nan(2 * self.correct, self.true + self.predicted)

    @property
    def uar(self) -> Any:
        """Unweighted average recall, over the words that have true clips."""
        return divide_or_nan(np.nansum(self.recall, axis=-1), np.count_nonzero(self.true, axis=-1))

    @property
    def accuracy(self) -> Any:
        """The fraction of correct clips, which reports call weighted recall."""
        return divide_or_nan(self.correct.sum(axis=-1), self.true.sum(axis=-1))


def expected_calibration_error(is_correct: ArrayLike, confidence: ArrayLike) -> float:
    """Compute the mean gap between confidence and accuracy, over ten bins of equal width."""
    confidences = np.asarray(confidence, float)
    bins = (confidences * _CALIBRATION_BIN_COUNT).astype(int).clip(max=_CALIBRATION_BIN_COUNT - 1)
    gaps = np.bincount(bins, confidences - np.asarray(is_correct))
    return float(divide_or_nan(np.abs(gaps).sum(), len(confidences)))


def accuracy_at_coverage(is_correct: ArrayLike, confidence: ArrayLike, coverage: float) -> float:
    """Compute the accuracy on the most confident fraction `coverage` of the clips."""
    order = np.argsort(-np.asarray(confidence, float), kind="stable")
    selected = np.asarray(is_correct, float)[order[: math.ceil(coverage * len(order) - 1e-9)]]
    return float(divide_or_nan(selected.sum(), len(selected)))


def divide_or_nan(numerator: ArrayLike, denominator: ArrayLike) -> Any:
    """Divide elementwise, giving NaN where `denominator` is not positive."""
    return np.divide(numerator, np.where(np.greater(denominator, 0), denominator, np.nan))


def _to_paired_arrays(
    truth: ArrayLike, prediction: ArrayLike, dtype: type
) -> tuple[NDArray[Any], NDArray[Any]]:
    true: NDArray[Any] = np.asarray(truth, dtype=dtype)
    predicted: NDArray[Any] = np.asarray(prediction, dtype=dtype)
    if true.ndim != 1 or true.shape != predicted.shape:
        raise ValueError(
            "`truth` and `prediction` must be one-dimensional and equally long, "
            f"but their shapes are {true.shape} and {predicted.shape}."
        )
    return true, predicted


@dataclass(frozen=True)
class Estimate:
    """A score and its 95% percentile interval, NaN where it is undefined."""

    value: float
    low: float = math.nan
    high: float = math.nan

    @classmethod
    def from_columns(cls, row: Mapping[Any, Any], name: str) -> Self:
        """Read the cells `name`, `<name>_low` and `<name>_high` of a table's row."""
        return cls(*(row[name + suffix] for suffix in INTERVAL_SUFFIXES))

    def to_columns(self, name: str) -> dict[str, float]:
        """Return the cells that `from_columns` reads."""
        return name_estimates(name, (self.value, self.low, self.high))

    def format(self, spec: str = ".2f", factor: float = 1) -> str:
        """Format `factor` times the score as `0.50 [0.40, 0.60]`, or without undefined bounds."""
        value, low, high = (format_number(factor * part, spec) for part in astuple(self))
        return value if "-" in (value, low) else f"{value} [{low}, {high}]"


def name_estimates(name: str, estimates: Iterable[Any]) -> dict[str, Any]:
    """Return a value and its bounds under `name`, `<name>_low` and `<name>_high`."""
    return dict(zip((name + suffix for suffix in INTERVAL_SUFFIXES), estimates, strict=True))


def format_number(value: float, spec: str = ".2f") -> str:
    """Format NaN as a dash, and a value that rounds to zero without a minus sign."""
    return "-" if math.isnan(value) else format(value, spec.replace(".", "z."))


class SpeakerBootstrap:
    """A fixed set of resamples of speakers, so that differences between scores are paired.

    The first axis of each result holds the original sample, then each resample.
    """

    def __init__(self, speakers: Sequence[str], seed: int = 0) -> None:
        names, self._speaker_indices = np.unique(speakers, return_inverse=True)
        count = len(names)
        draws = np.random.default_rng(seed).multinomial(count, [1 / count] * count, RESAMPLE_COUNT)
        # One speaker gives no interval, rather than one of zero width.
        self._weights = np.vstack([np.ones(count), draws[: RESAMPLE_COUNT if count > 1 else 0]])

    def sum_rows(self, by_clip: ArrayLike) -> NDArray[np.float64]:
        """Sum over the clips, which are on the first axis of `by_clip`."""
        values = np.asarray(by_clip, float)
        by_speaker = np.zeros((self._weights.shape[1], *values.shape[1:]))
        np.add.at(by_speaker, self._speaker_indices, values)
        return np.tensordot(self._weights, by_speaker, axes=1)

    def compute_ccc(self, truth: ArrayLike, prediction: ArrayLike) -> NDArray[np.float64]:
        """Compute the CCC over the clips where neither value is NaN."""
        return np.asarray(
            concordance_cc(truth, prediction, ignore_nan=True, sum_rows=self.sum_rows)
        )


def summarize_resamples(scores: NDArray[np.float64]) -> Estimate:
    """Summarize a score on the original sample and its resamples, or a difference of two."""
    resampled = scores[1:][np.isfinite(scores[1:])]
    bounds = np.percentile(resampled, [2.5, 97.5]).tolist() if len(resampled) else []
    return Estimate(float(scores[0]), *bounds)
