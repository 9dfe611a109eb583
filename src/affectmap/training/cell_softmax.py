"""A softmax over the grid's cells from a few scores, with logits in a smooth basis."""

from functools import cache

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from affectmap.avd.grid import Grid, softmax
from affectmap.avd.scale import Floats

_PRIOR_WIDTH, _GAUSSIAN_WEIGHT = 1 / 12, 0.3
_KERNEL_COMPONENTS, _KERNEL_WIDTH, _LINEAR_SCALE = 60, 0.2, 3.0
_PENALTY = 5.0
# A starting head was fitted on far more clips, so any change but a shift has a high penalty.
_SHIFT_PENALTY, _RESHAPE_PENALTY = 2.0, 80.0
_MAX_ITERATIONS = 50
_MAX_CLIPS = 20_000  # Ample for about 1,000 parameters.


def estimate_rating_prior(grid: Grid, ratings: Floats) -> Floats:
    """Return the ratings' kernel density, mixed with a broad Gaussian so that no cell is zero."""
    rated = ratings[:, grid.axes]
    covariance = np.atleast_2d(np.cov(rated.T)) + 0.01 * np.eye(len(grid.axes))
    offsets = grid.cells[:, grid.axes] - rated.mean(axis=0)
    gaussian = softmax(-0.5 * np.einsum("cd,de,ce->c", offsets, np.linalg.inv(covariance), offsets))
    sample = ratings[make_sample_slice(len(ratings))]
    density = grid.make_soft_labels(sample, _PRIOR_WIDTH).mean(axis=0)
    return np.asarray((1 - _GAUSSIAN_WEIGHT) * density + _GAUSSIAN_WEIGHT * gaussian + 1e-9)


def make_sample_slice(count: int) -> slice:
    """Return a slice that takes at most `_MAX_CLIPS` evenly spaced rows of `count`."""
    return slice(None, None, count // _MAX_CLIPS + 1)


def fit_cell_softmax(
    grid: Grid, scores: Floats, ratings: Floats, start_weights: Floats, bias: Floats
) -> tuple[Floats, Floats]:
    """Return weights (scores × cells) and a bias, by penalized cross-entropy.

    The L2 penalty is centered on `bias`, and on `start_weights` for the first scores.
    """
    sample = make_sample_slice(len(scores))
    scores, ratings = scores[sample], ratings[sample]
    basis = _make_smooth_basis(grid).astype(np.float32)
    center, deviations = scores.mean(axis=0), np.maximum(scores.std(axis=0), 1e-6)
    standardized = (scores - center) / deviations
    inputs = np.column_stack([standardized, np.ones(len(scores))]).astype(np.float32)
    start_logits = (scores[:, : len(start_weights)] @ start_weights + bias).astype(np.float32)
    target_moments = inputs.T @ grid.make_soft_labels(ratings) @ basis
    penalties = np.full(target_moments.shape, _RESHAPE_PENALTY if len(start_weights) else _PENALTY)
    if len(start_weights):
        penalties[-1, -len(grid.axes) :] = _SHIFT_PENALTY
    penalty = penalties.ravel()

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        coefficients = parameters.reshape(target_moments.shape)
        logits = inputs @ (coefficients.astype(np.float32) @ basis.T) + start_logits
        max_logits = logits.max(axis=1, keepdims=True)
        exponentials = np.exp(np.maximum(logits - max_logits, -60))
        total = exponentials.sum(axis=1, keepdims=True)
        log_partition = (max_logits + np.log(total)).sum(dtype=float)
        value = log_partition - (target_moments * coefficients).sum()
        gradient = ((inputs / total).T @ exponentials @ basis - target_moments).ravel()
        return value + penalty * parameters @ parameters / 2, gradient + penalty * parameters

    solution = minimize(
        compute_loss,
        np.zeros(target_moments.size),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _MAX_ITERATIONS},
    )
    cell_layer = solution.x.reshape(target_moments.shape) @ basis.T
    weights = cell_layer[:-1] / deviations[:, None]
    bias = bias + cell_layer[-1] - center @ weights
    weights[: len(start_weights)] += start_weights
    return weights, bias


@cache
def _make_smooth_basis(grid: Grid) -> Floats:
    """Return cells × functions: an RBF kernel's eigenvectors, and linear terms to extrapolate."""
    cells = grid.cells[:, grid.axes]
    kernel = np.exp(-cdist(cells, cells, "sqeuclidean") / 2 / _KERNEL_WIDTH**2)
    eigenvalues, eigenvectors = np.linalg.eigh(kernel)
    scaled = eigenvectors * np.sqrt(eigenvalues.clip(0))
    return np.column_stack([scaled[:, -_KERNEL_COMPONENTS:], _LINEAR_SCALE * (cells - 0.5)])
