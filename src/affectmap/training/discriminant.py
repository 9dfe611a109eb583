"""Linear discriminant analysis of word labels that discounts speakers, corpora and microphones."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve, qr
from scipy.sparse import csr_array

from affectmap.avd.scale import Floats
from affectmap.training.whitening import Matrix, floor_deviations

_MAX_COMPONENTS = 2_000
_MAX_BASIS_CLIPS = 7_000
_CHUNK_CLIPS = 4_096

# The weights of the covariance's terms, beside the within-word covariance with a weight of one.
_SPEAKER_WEIGHT = 3.0
_PLAIN_WEIGHT = 0.7
_AUGMENTATION_WEIGHT = 0.3
_SHRINKAGE_PER_FEATURE = 8e-4
# A speaker's offset is shrunk as if this many more of their clips had none.
_SPEAKER_PRIOR_CLIPS = 3
# Corpus effects are identified only up to a constant, which this penalty assigns to the words.
_CORPUS_PENALTY = 1e-4


@dataclass(frozen=True, eq=False)
class FeatureBasis:
    """The leading principal subspace of standardized features.

    Attributes:
        mean: The mean of the features.
        directions: Features × components, including the standardization.
    """

    mean: Matrix
    directions: Matrix

    @classmethod
    def fit(cls, pooled: NDArray[Any], weights: Floats, seed: int) -> Self:
        """Find the subspace of a sample of `pooled`, whose rows are drawn by their `weights`."""
        rng = np.random.default_rng(seed)
        size = min(len(pooled), _MAX_BASIS_CLIPS)
        indices = rng.choice(len(pooled), size, replace=False, p=weights / weights.sum())
        sample = pooled[indices].astype(np.float32)
        mean, deviations = sample.mean(axis=0), floor_deviations(sample.std(axis=0))
        sample = (sample - mean) / deviations
        spanning = sample[:_MAX_COMPONENTS].T
        if size > _MAX_COMPONENTS:
            spanning = sample.T @ (sample @ spanning)  # One power iteration.
        return cls(mean, qr(spanning, mode="economic")[0] / deviations[:, None])

    def transform(self, pooled: NDArray[Any]) -> Matrix:
        components = np.empty((len(pooled), self.directions.shape[1]), np.float32)
        for start in range(0, len(pooled), _CHUNK_CLIPS):
            chunk = slice(start, start + _CHUNK_CLIPS)
            components[chunk] = (pooled[chunk] - self.mean) @ self.directions
        return components


@dataclass(frozen=True, eq=False)
class WordDiscriminant:
    """The data of a discriminant, in the components of `basis`, to fit on any subset of clips.

    Attributes:
        components: Clips × components.
        targets: Clips × words, each row with a sum of one.
        weights: The weight of each clip.
        corpus_ids: The corpus of each clip, numbered from 0.
        speaker_ids: The speaker of each clip, negative if unknown.
        augmentation_covariance: The second moment of the changes that augmentation causes.
        neutral_index: The column of `neutral` in `targets`, if it has one.
    """

    basis: FeatureBasis
    components: Matrix
    targets: Floats
    weights: Floats
    corpus_ids: NDArray[np.intp]
    speaker_ids: NDArray[np.intp]
    augmentation_covariance: Matrix
    neutral_index: int | None

    def fit(self, mask: NDArray[np.bool_], plain_components: Matrix) -> Floats:
        """Return each word's coefficients and then its intercept, for the clips in `mask`.

        Plain speech is not a class, which would absorb mild emotion. Its scatter around the neutral
        mean only joins the covariance. A word that none of the clips has gets zero coefficients.
        """
        components, targets = self.components[mask], self.targets[mask].astype(np.float32)
        weights = (self.weights[mask] / self.weights[mask].sum()).astype(np.float32)
        corpora = np.eye(self.corpus_ids.max() + 1, dtype=np.float32)[self.corpus_ids[mask]]

        # Fitted jointly, so that a word from one corpus does not stand for its microphones.
        design, word_count = np.hstack([targets, corpora]), targets.shape[1]
        weighted = design.T * weights
        penalty = np.diag([1e-9] * word_count + [_CORPUS_PENALTY] * corpora.shape[1])
        effects = np.linalg.solve(weighted @ design + penalty, weighted @ components)
        means = effects[:word_count].astype(np.float32)

        residuals = components - targets @ means
        offsets = _measure_speaker_offsets(
            residuals - corpora @ effects[word_count:].astype(np.float32),
            self.speaker_ids[mask],
            weights,
        )
        residuals *= np.sqrt(weights)[:, None]
        covariance = residuals.T @ residuals + _SPEAKER_WEIGHT * (offsets.T @ offsets)
        covariance += _AUGMENTATION_WEIGHT * self.augmentation_covariance
        if len(plain_components):
            has_neutral = self.neutral_index is not None and targets[:, self.neutral_index].any()
            center = means[self.neutral_index] if has_neutral else plain_components.mean(axis=0)
            covariance += _PLAIN_WEIGHT * compute_second_moment(plain_components - center)
        shrinkage = _SHRINKAGE_PER_FEATURE * len(self.basis.mean)
        covariance[np.diag_indices_from(covariance)] += shrinkage

        coefficients = cho_solve(cho_factor(covariance, check_finite=False), means.T)
        intercepts = -0.5 * np.einsum("wk,kw->w", means, coefficients)
        return np.column_stack([coefficients.T, intercepts])


def compute_second_moment(rows: Matrix) -> Matrix:
    return np.asarray(rows.T @ rows / max(len(rows), 1))


def _measure_speaker_offsets(
    residuals: Matrix, speaker_ids: NDArray[np.intp], weights: Matrix
) -> Matrix:
    """Return each speaker's mean residual, times the square root of their total weight."""
    known = np.flatnonzero(speaker_ids >= 0)
    _, speakers, counts = np.unique(speaker_ids[known], return_inverse=True, return_counts=True)
    scales = np.sqrt(np.bincount(speakers, weights[known])) / (counts + _SPEAKER_PRIOR_CLIPS)
    entries = scales[speakers].astype(np.float32)
    averaging = csr_array((entries, (speakers, known)), (len(counts), len(residuals)))
    return np.asarray(averaging @ residuals)
