"""Training objectives: the loss, validation error and readout for a network's outputs."""

from abc import ABC, abstractmethod
from itertools import product

import numpy as np
import torch
from numpy.polynomial.legendre import legvander
from torch import Tensor

from affectmap.avd.grid import Grid
from affectmap.avd.scale import DIMENSIONS, Floats
from affectmap.model.readout import CLASSIFIER, REGRESSOR, CellReadout, Readout
from affectmap.training.cell_softmax import estimate_rating_prior
from affectmap.training.features import Indices
from affectmap.training.options import Training
from affectmap.training.targets import TrainingData

_RATING_STD = 0.2  # Scales a regressor's outputs to about the range of logits.
_MAX_DEGREE = 3
# Temperature scaling corrects overconfident logits, so that early stopping responds to accuracy
# and not to calibration.
_INVERSE_TEMPERATURES = (1.0, 0.8, 0.6, 0.45, 0.3, 0.2)


class Objective(ABC):
    """The interpretation of a network's outputs during and after training.

    Attributes:
        output_size: The number of outputs.
        gains: Factors for the outputs. Training uses the first, and the model the best one.
        shift: The offset that is added to the scaled outputs.
    """

    gains: tuple[float, ...] = _INVERSE_TEMPERATURES

    def __init__(self, data: TrainingData, output_size: int) -> None:
        self._data, self.output_size = data, output_size
        self.shift: Floats = np.zeros(output_size)

    @abstractmethod
    def compute_loss(self, outputs: Tensor, indices: Indices) -> Tensor:
        """Return the mean loss of the clips in `indices`."""

    @abstractmethod
    def fit_readout(self, validation_outputs: Floats) -> Readout:
        """Return what turns the outputs into a posterior over the grid."""

    def compute_validation_error(self, outputs: Tensor, indices: Indices) -> float:
        """Return the early-stopping criterion. For ratings it is 1 − CCC: MSE favors the mean."""
        return float(self.compute_loss(outputs, indices))


def create_objective(data: TrainingData, training: Training) -> Objective:
    """Return the objective that `training.objective` names."""
    if training.objective == REGRESSOR:
        return Regression(data, training)
    if training.objective == CLASSIFIER:
        return Classification(data, training)
    return Distribution(data)


class Regression(Objective):
    """A linear output for each dimension. Missing ratings are masked."""

    gains = (_RATING_STD,)

    def __init__(self, data: TrainingData, training: Training) -> None:
        super().__init__(data, len(data.grid.dimensions))
        loss_weights = training.loss_weights or {}
        weights = np.array([loss_weights.get(name, 1.0) for name in data.grid.dimensions])
        self._weights, self._uses_ccc = weights / weights.sum(), training.loss == "ccc"
        self.shift = _compute_mean_target(data)

    def compute_loss(self, outputs: Tensor, indices: Indices) -> Tensor:
        ratings = outputs.new_tensor(self._data.targets[indices] - self.shift)
        mse, ccc_losses = _compute_errors(outputs, ratings)
        losses = ccc_losses if self._uses_ccc else mse / _RATING_STD**2
        return losses @ outputs.new_tensor(self._weights)

    def compute_validation_error(self, outputs: Tensor, indices: Indices) -> float:
        ratings = outputs.new_tensor(self._data.targets[indices] - self.shift)
        return float(_compute_errors(outputs, ratings)[1] @ outputs.new_tensor(self._weights))

    def fit_readout(self, validation_outputs: Floats) -> Readout:
        return self._data.make_point_readout(validation_outputs)


class Classification(Objective):
    """Softmax cross-entropy over words."""

    def __init__(self, data: TrainingData, training: Training) -> None:
        super().__init__(data, len(data.words))
        totals = data.targets[data.train_indices].sum(axis=0).clip(1)
        self._weights = np.ones(self.output_size) if training.unbalanced else totals.mean() / totals

    def compute_loss(self, outputs: Tensor, indices: Indices) -> Tensor:
        targets = outputs.new_tensor(self._data.targets[indices] * self._weights)
        return -(targets * outputs.log_softmax(dim=1)).sum(dim=1).mean()

    def fit_readout(self, validation_outputs: Floats) -> Readout:
        return self._data.make_word_readout()


class Distribution(Objective):
    """The likelihood of the ratings under a softmax over the cells.

    The outputs are coefficients of polynomials in the dimensions, so the distribution is smooth but
    can be bimodal. A missing rating is marginalized.
    """

    def __init__(self, data: TrainingData) -> None:
        grid, basis = data.grid, _make_polynomial_basis(data.grid)
        super().__init__(data, len(basis))
        self._ratings = np.full((len(data.targets), len(DIMENSIONS)), np.nan)
        self._ratings[:, grid.axes] = data.targets
        imputed, targets = self._ratings[data.train_indices], data.targets[data.train_indices]
        imputed[:, grid.axes] = np.where(np.isnan(targets), _compute_mean_target(data), targets)
        self._readout = CellReadout(basis, np.log(estimate_rating_prior(grid, imputed)))

    def compute_loss(self, outputs: Tensor, indices: Indices) -> Tensor:
        soft_labels = self._data.grid.make_soft_labels(self._ratings[indices])
        log_targets = outputs.new_tensor(np.log(soft_labels.clip(1e-15)))
        log_posterior = self._compute_logits(outputs).log_softmax(dim=1)
        return -torch.logsumexp(log_posterior + log_targets, dim=1).mean()

    def compute_validation_error(self, outputs: Tensor, indices: Indices) -> float:
        grid, posterior = self._data.grid, self._compute_logits(outputs).softmax(dim=1)
        points = posterior @ outputs.new_tensor(grid.cells[:, grid.axes])
        _, ccc_losses = _compute_errors(points, outputs.new_tensor(self._data.targets[indices]))
        return float(ccc_losses.mean())

    def fit_readout(self, validation_outputs: Floats) -> Readout:
        return self._readout

    def _compute_logits(self, outputs: Tensor) -> Tensor:
        basis, bias = map(outputs.new_tensor, (self._readout.basis, self._readout.bias))
        return outputs @ basis + bias


def _compute_mean_target(data: TrainingData) -> Floats:
    indices = np.r_[data.train_indices, data.validation_indices]
    return np.asarray(np.nanmean(data.targets[indices], axis=0))


def _compute_errors(points: Tensor, ratings: Tensor) -> tuple[Tensor, Tensor]:
    """Return each dimension's mean squared error and 1 − CCC, without the missing ratings."""
    is_rated = ~ratings.isnan()
    weights = is_rated / is_rated.sum(dim=0).clamp(min=1)
    ratings = ratings.nan_to_num()
    mse = (weights * (points - ratings).square()).sum(dim=0)
    mean_product = (weights * points).sum(dim=0) * (weights * ratings).sum(dim=0)
    covariance = (weights * points * ratings).sum(dim=0) - mean_product
    return mse, mse / (mse + 2 * covariance + 1e-8)


def _make_polynomial_basis(grid: Grid) -> Floats:
    """Return products of Legendre polynomials × cells, scaled down as the degree rises."""
    vandermonde = legvander(2 * grid.cells[:, grid.axes] - 1, _MAX_DEGREE)
    axes = range(len(grid.axes))
    return np.array(
        [
            vandermonde[:, axes, degrees].prod(axis=1) * 4 / sum(degrees) ** 2
            for degrees in product(range(_MAX_DEGREE + 1), repeat=len(axes))
            if 0 < sum(degrees) <= _MAX_DEGREE
        ]
    )
