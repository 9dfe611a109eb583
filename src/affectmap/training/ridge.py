"""The ridge distribution head.

Ridge regression maps features to a few smooth functions of a clip's ratings. Its predictions for
held-out speakers then train a softmax over the grid, which weighs each by its reliability.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import cho_factor, cho_solve

from affectmap.avd.grid import Grid
from affectmap.avd.scale import DIMENSIONS, Floats
from affectmap.model.linear import LinearHead
from affectmap.training.cell_softmax import (
    estimate_rating_prior,
    fit_cell_softmax,
    make_sample_slice,
)
from affectmap.training.targets import MIN_CLIPS, make_rated_grid
from affectmap.training.whitening import Whitener

_LABEL_COMPONENTS, _SOFT_LABEL_WIDTH = 10, 0.1
_INNER_FOLDS, _SOFTMAX_FOLDS = 12, 3
_MIN_COMPLETE_CLIPS = 5 * MIN_CLIPS


class RidgeHead:
    """Maps pooled features to a posterior over AVD. It is fitted on ratings alone.

    Args:
        penalty: The ridge penalty for each feature.
        start: A fitted head and its grid, for a warm start.

    Attributes:
        grid_: The grid over the dimensions that were rated.
        linear_: The fitted head, as a model stores it.
        held_out_: Posteriors of training clips, from fits without their speakers.
        held_out_indices_: The indices of those clips: all, or a sample of a large corpus.
    """

    def __init__(self, penalty: float = 1.0, start: tuple[LinearHead, Grid] | None = None) -> None:
        self.penalty = penalty
        self.start = start

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        speakers: ArrayLike | None = None,
        deltas: NDArray[np.float32] | None = None,
    ) -> Self:
        """Learn from clips × features and clips × 3 ratings, NaN where missing.

        `speakers` (a number for each clip, negative if unknown) and `deltas` (differences of
        features that carry no emotion) are the nuisance variation to discount.
        """
        features, ratings = np.asarray(X), np.asarray(y, float)
        if ratings.shape != (len(features), len(DIMENSIONS)):
            raise ValueError(f"{len(features)} clips need ratings of shape ({len(features)}, 3).")
        self.grid_ = grid = self.start[1] if self.start else make_rated_grid(ratings)
        speaker_ids = np.full(len(features), -1) if speakers is None else np.asarray(speakers)
        imputed = self._impute_ratings(features, ratings)
        targets = _make_regression_targets(grid, imputed)
        whitener = Whitener(self.penalty).fit(features, targets, speaker_ids, deltas)
        ridge = _Ridge(whitener.transform(features), whitener.alpha_)
        folds = assign_speaker_folds(speaker_ids, _INNER_FOLDS)
        scores = ridge.predict_held_out(targets, folds)
        projection, offset = whitener.to_feature_weights(ridge.solve_weights(targets).T)
        bias = np.log(estimate_rating_prior(grid, imputed))
        start_weights: Floats = np.zeros((0, len(bias)))
        if self.start:
            start_head, _ = self.start
            scores = np.column_stack([start_head.compute_scores(features), scores])
            projection = np.concatenate([start_head.projection, projection])
            offset = np.concatenate([start_head.offset, offset])
            start_weights, bias = start_head.weights.astype(float), start_head.bias.astype(float)
        # Imputed ratings have no rater noise, so they would make the softmax overconfident.
        is_complete = ~np.isnan(ratings[:, grid.axes]).any(axis=1)
        has_enough = is_complete.sum() >= _MIN_COMPLETE_CLIPS
        train_mask = is_complete if has_enough else np.ones_like(is_complete)

        def fit_head(mask: NDArray[np.bool_]) -> LinearHead:
            softmax_layer = fit_cell_softmax(grid, scores[mask], imputed[mask], start_weights, bias)
            arrays = (projection, offset, *softmax_layer)
            return LinearHead(*(np.ascontiguousarray(array, np.float32) for array in arrays))

        self.linear_ = fit_head(train_mask)
        self.held_out_indices_ = indices = np.arange(len(scores))[make_sample_slice(len(scores))]
        self.held_out_ = np.empty((len(indices), len(grid.cells)))
        for fold in range(_SOFTMAX_FOLDS):
            is_held_out = folds % _SOFTMAX_FOLDS == fold
            fold_mask = train_mask & ~is_held_out
            head = fit_head(fold_mask if fold_mask.any() else ~is_held_out)
            in_fold = is_held_out[indices]
            self.held_out_[in_fold] = head.compute_posterior(scores[indices[in_fold]])
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the posteriors, clips × cells of `grid_`."""
        return self.linear_.predict_pooled(np.asarray(X))

    def predict(self, X: ArrayLike) -> Floats:
        """Return the posterior means, clips × 3, NaN in a dimension that was not rated."""
        probabilities = self.predict_proba(X)
        return self.grid_.compute_mean(probabilities)

    def _impute_ratings(self, features: NDArray[Any], ratings: Floats) -> Floats:
        """Estimate missing ratings from the clips that have them, so that every clip is used."""
        if self.start:
            estimates = self.grid_.compute_mean(self.start[0].predict_pooled(features))
            return np.where(np.isnan(ratings), estimates, ratings)
        imputed = ratings.copy()
        for axis in self.grid_.axes:
            if (missing := np.isnan(ratings[:, axis])).any():
                known = ratings[~missing, axis, None]
                centered, rated = known - known.mean(), features[~missing]
                whitener = Whitener(self.penalty).fit(rated, centered, np.full(len(known), -1))
                weights = _Ridge(whitener.transform(rated), whitener.alpha_).solve_weights(centered)
                estimates = whitener.transform(features[missing]) @ weights + known.mean()
                imputed[missing, axis] = estimates[:, 0]
        return imputed


def _make_regression_targets(grid: Grid, ratings: Floats) -> Floats:
    """Return the centered ratings, and the principal components of their soft labels."""
    soft_labels = grid.make_soft_labels(ratings, _SOFT_LABEL_WIDTH).astype(np.float32)
    soft_labels -= soft_labels.mean(axis=0)
    _, directions = np.linalg.eigh(soft_labels.T @ soft_labels)
    rated = ratings[:, grid.axes]
    return np.column_stack(
        [
            rated - rated.mean(axis=0),
            soft_labels @ directions[:, max(len(directions) - _LABEL_COMPONENTS, 0) :],
        ]
    )


def assign_speaker_folds(speaker_ids: NDArray[Any], fold_count: int) -> NDArray[np.intp]:
    """Return a fold for each clip, by speaker. With too few speakers to hold out, by clip."""
    names, index = np.unique(speaker_ids, return_inverse=True)
    by_clip = (speaker_ids < 0) | (len(names) < 3)
    return np.asarray(np.where(by_clip, np.arange(len(speaker_ids)), index) % fold_count)


class _Ridge:
    """Ridge regression without intercept. All folds share the smaller Gram matrix."""

    def __init__(self, features: NDArray[np.float32], alpha: float) -> None:
        self._features, self._is_dual = features, len(features) <= features.shape[1]
        gram = features @ features.T if self._is_dual else features.T @ features
        self._gram = gram + alpha * np.eye(len(gram))

    def solve_weights(self, targets: Floats) -> Floats:
        if self._is_dual:
            return np.asarray(self._features.T @ _solve_cholesky(self._gram, targets))
        return _solve_cholesky(self._gram, self._features.T @ targets.astype(np.float32))

    def predict_held_out(self, targets: Floats, folds: NDArray[np.intp]) -> Floats:
        predictions = np.empty_like(targets)
        for is_held_out in (folds == fold for fold in np.unique(folds)):
            if self._is_dual:
                is_train = ~is_held_out
                duals = _solve_cholesky(self._gram[np.ix_(is_train, is_train)], targets[is_train])
                predictions[is_held_out] = self._gram[np.ix_(is_held_out, is_train)] @ duals
            else:
                test_features = self._features[is_held_out]
                train_targets = (targets * ~is_held_out[:, None]).astype(np.float32)
                train_gram = self._gram - test_features.T @ test_features
                weights = _solve_cholesky(train_gram, self._features.T @ train_targets)
                predictions[is_held_out] = test_features @ weights
        return predictions


def _solve_cholesky(gram: NDArray[Any], right_hand_side: NDArray[Any]) -> Floats:
    factor = cho_factor(gram, check_finite=False)
    return np.asarray(cho_solve(factor, right_hand_side, check_finite=False))
