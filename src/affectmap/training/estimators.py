"""A researcher's own scikit-learn-style estimator, as a head."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.base import is_classifier as has_classifier_tag
from sklearn.base import is_regressor as has_regressor_tag
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags

from affectmap.avd.scale import Floats
from affectmap.model.head import FrameSequence
from affectmap.model.network import NetworkHead
from affectmap.model.posterior import compute_log_probabilities
from affectmap.model.readout import Readout
from affectmap.training.config import Estimator, get_head_name
from affectmap.training.features import Features, Indices
from affectmap.training.targets import TrainingData


def is_classifier(estimator: Estimator) -> bool:
    """Return what scikit-learn's tags say or, without tags, whether it has `predict_proba`."""
    if isinstance(estimator, BaseEstimator):
        return bool(has_classifier_tag(estimator))
    return hasattr(estimator, "predict_proba")


def fit_estimator(
    estimator: Estimator, features: Features, data: TrainingData
) -> tuple[NetworkHead, Floats]:
    """Return the head fitted on all clips, and the validation posteriors of a fit without them."""
    held_out_fit = _FittedEstimator(estimator, features, data, data.train_indices)
    outputs = held_out_fit.predict_outputs(features.pooled[data.validation_indices])
    readout: Readout = data.make_word_readout() if data.words else data.make_point_readout(outputs)
    all_indices = np.union1d(data.train_indices, data.validation_indices)
    final_fit = _FittedEstimator(estimator, features, data, all_indices)
    head = NetworkHead(get_head_name(estimator), final_fit, readout, tuple(data.words))
    return head, readout.predict_proba(outputs)


class _FittedEstimator:
    """A copy of `estimator`, fitted on the clips in `indices` that have every target."""

    def __init__(
        self, estimator: Estimator, features: Features, data: TrainingData, indices: Indices
    ) -> None:
        self.estimator, self.words = clone(estimator, safe=False), tuple(data.words)
        indices = indices[~np.isnan(data.targets[indices]).any(axis=1)]
        targets: NDArray[Any] = data.targets[indices]
        if self.words:
            targets = np.take(self.words, targets.argmax(axis=1))
            self._class_columns = list(map(self.words.index, np.unique(targets)))
        elif _is_single_output(estimator):
            self.estimator = MultiOutputRegressor(self.estimator)
        self.estimator.fit(features.pooled[indices].astype(np.float32), targets)

    def __call__(self, pooled: NDArray[Any], frames: FrameSequence | None) -> Floats:
        return np.asarray(self.predict_outputs(pooled[None])[0])

    def predict_outputs(self, pooled: NDArray[Any]) -> Floats:
        inputs = pooled.astype(np.float32)
        if not self.words:
            return np.asarray(self.estimator.predict(inputs), float).reshape(len(inputs), -1)
        probabilities = np.zeros((len(inputs), len(self.words)))
        if hasattr(self.estimator, "predict_proba"):
            probabilities[:, self._class_columns] = self.estimator.predict_proba(inputs)
        else:
            labels = np.asarray(self.estimator.predict(inputs))
            probabilities[:] = labels[:, None] == np.array(self.words)
        return compute_log_probabilities(probabilities)


def _is_single_output(estimator: Estimator) -> bool:
    is_regressor = isinstance(estimator, BaseEstimator) and has_regressor_tag(estimator)
    return is_regressor and not get_tags(estimator).target_tags.multi_output
