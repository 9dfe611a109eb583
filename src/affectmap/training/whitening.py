"""A linear transform that suppresses speaker and channel variation before ridge regression."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from affectmap.avd.scale import Floats

Matrix = NDArray[np.float32]

_MAX_FEATURES = 4096
_MAX_SPEAKERS = 500
_CHUNK_CLIPS = 4096
# Added to the fractions of a feature's variance due to emotion, speaker and augmentation.
_EMOTION_FLOOR, _SPEAKER_FLOOR, _AUGMENTATION_FLOOR = 0.01, 0.05, 0.05
# The pseudo-count of clips with a zero offset, which shrinks each speaker's estimate.
_SPEAKER_PRIOR_CLIPS = 5


class Whitener:
    """Weights features by their signal-to-nuisance ratio, and shrinks nuisance directions.

    Attributes:
        alpha_: The ridge penalty for the transformed features.
    """

    def __init__(self, penalty: float) -> None:
        self._penalty = penalty

    def fit(
        self,
        features: NDArray[Any],
        targets: Floats,
        speaker_ids: NDArray[Any],
        deltas: Matrix | None = None,
    ) -> Self:
        count, width = features.shape
        self._mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        squares = sum(
            np.einsum("nf,nf->f", chunk, chunk) for _, chunk in self._iter_centered(features)
        )
        deviations = floor_deviations(np.sqrt(squares / count))

        basis = np.linalg.qr(targets)[0].astype(np.float32)
        loadings = self._multiply_centered(basis.T, features) / deviations
        offsets = self._measure_speaker_offsets(features, speaker_ids, basis, loadings, deviations)
        scaled_deltas = np.zeros((0, width), np.float32) if deltas is None else deltas / deviations
        weight = (np.square(loadings).sum(axis=0) / count + _EMOTION_FLOOR) / (
            (_compute_mean_square(offsets) + _SPEAKER_FLOOR)
            * (_compute_mean_square(scaled_deltas) + _AUGMENTATION_FLOOR)
        )
        self._columns = np.sort(np.argsort(-weight, kind="stable")[:_MAX_FEATURES])
        gain = np.sqrt(weight[self._columns] / weight[self._columns].mean()).astype(np.float32)
        self._scale = gain / deviations[self._columns]
        self.alpha_ = self._penalty * len(self._columns)

        delta_scale = np.float32(np.sqrt(count / max(len(scaled_deltas), 1)))
        self._fit_shrinkage(scaled_deltas[:, self._columns] * gain * delta_scale)
        return self

    def transform(self, features: NDArray[Any]) -> Matrix:
        whitened = np.empty((len(features), len(self._columns)), np.float32)
        for rows, chunk in self._iter_centered(features):
            whitened[rows] = self._apply_shrinkage(chunk[:, self._columns] * self._scale)
        return whitened

    def to_feature_weights(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the projection and offset that equal `transform` followed by `weights`."""
        projection = np.zeros((len(weights), len(self._mean)))
        projection[:, self._columns] = self._apply_shrinkage(weights) * self._scale
        return projection, -projection @ self._mean

    def _fit_shrinkage(self, nuisance: Matrix) -> None:
        """Fit a transform after which ridge regression also penalizes `nuisance @ weights`."""
        eigenvalues, eigenvectors = np.linalg.eigh(nuisance @ nuisance.T)
        root = np.sqrt(1 + eigenvalues.clip(0) / np.float32(self.alpha_))
        self._directions = eigenvectors.T @ nuisance
        self._shrinkage = 1 / (np.float32(self.alpha_) * root * (1 + root))

    def _apply_shrinkage(self, rows: NDArray[Any]) -> NDArray[Any]:
        coefficients = rows @ self._directions.T * self._shrinkage
        return np.asarray(rows - coefficients @ self._directions)

    def _measure_speaker_offsets(
        self,
        features: NDArray[Any],
        speaker_ids: NDArray[Any],
        basis: Matrix,
        loadings: Matrix,
        deviations: Matrix,
    ) -> Matrix:
        """Return each speaker's mean residual after regression on the targets."""
        known = np.flatnonzero(speaker_ids >= 0)
        _, speakers, counts = np.unique(speaker_ids[known], return_inverse=True, return_counts=True)
        entries = (1 / (counts + _SPEAKER_PRIOR_CLIPS)).astype(np.float32)[speakers]
        averaging = csr_array((entries, (speakers, known)), (len(counts), len(speaker_ids)))
        averaging = averaging[np.argsort(-counts, kind="stable")[:_MAX_SPEAKERS]]
        means = self._multiply_centered(averaging, features) / deviations
        return np.asarray(means - averaging @ basis @ loadings)

    def _multiply_centered(self, left: Any, features: NDArray[Any]) -> Matrix:
        products = (left[:, rows] @ chunk for rows, chunk in self._iter_centered(features))
        return np.asarray(sum(products))

    def _iter_centered(self, features: NDArray[Any]) -> Iterator[tuple[slice, Matrix]]:
        """Yield centered float32 chunks, since a large corpus fits in memory only as float16."""
        for start in range(0, len(features), _CHUNK_CLIPS):
            rows = slice(start, start + _CHUNK_CLIPS)
            yield rows, features[rows].astype(np.float32) - self._mean


def floor_deviations(deviations: NDArray[Any]) -> NDArray[Any]:
    """Bound standard deviations from below, so that scaling does not amplify constant features."""
    return np.asarray(np.maximum(deviations, max(0.1 * float(np.median(deviations)), 1e-6)))


def _compute_mean_square(rows: Matrix) -> Matrix:
    return np.asarray(np.einsum("nf,nf->f", rows, rows) / max(len(rows), 1))
