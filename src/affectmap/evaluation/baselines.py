"""Baselines: linear classifiers trained on the word labels, and dummies."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression, RidgeClassifier

from affectmap.avd.scale import Indices
from affectmap.evaluation.scoring import DIRECT_LOGISTIC, DIRECT_RIDGE
from affectmap.metrics.scores import ClassCounts
from affectmap.metrics.splits import SplitPlan
from affectmap.training.whitening import floor_deviations

_MAX_COMPONENTS = 2048
_MAX_PCA_ROWS = 4096
_CHUNK_ROWS = 8192

# Each dummy's unnormalized probability of each word, from the words' training counts.
_DUMMY_WEIGHTS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "random": lambda counts: counts > 0,
    "weighted-random": lambda counts: counts,
    "majority": lambda counts: np.arange(len(counts)) == counts.argmax(),
}


def predict_linear_baselines(
    train_features: NDArray[Any], train_words: NDArray[Any], test_features: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """Return the test predictions of class-balanced logistic and ridge classifiers, by route.

    The result is empty if there are fewer than two words, or if the features are constant.
    """
    if len(set(train_words)) < 2:
        return {}
    sample = train_features[:: len(train_features) // _MAX_PCA_ROWS + 1].astype(np.float32)
    mean, std = sample.mean(axis=0), floor_deviations(sample.std(axis=0))
    # The weights lie in the span of the training rows, which can have far fewer dimensions.
    sample = (sample - mean) / std
    is_wide = len(sample) < len(mean)
    eigenvalues, eigenvectors = np.linalg.eigh(sample @ sample.T if is_wide else sample.T @ sample)
    components = np.flatnonzero(eigenvalues > 1e-5 * eigenvalues[-1])[-_MAX_COMPONENTS:]
    if not len(components):
        return {}
    basis = eigenvectors[:, components]
    if is_wide:
        basis = sample.T @ (basis / np.sqrt(eigenvalues[components]))

    def project(features: NDArray[Any]) -> NDArray[Any]:
        chunks = np.split(features, range(_CHUNK_ROWS, len(features), _CHUNK_ROWS))
        return np.concatenate([(chunk - mean) / std @ basis for chunk in chunks])

    width, train, test = len(mean), project(train_features), project(test_features)
    classifiers = {
        DIRECT_LOGISTIC: LogisticRegression(C=20 / width, class_weight="balanced", max_iter=1000),
        DIRECT_RIDGE: RidgeClassifier(alpha=width / 2, class_weight="balanced"),
    }
    return {
        route: classifier.fit(train, train_words).predict(test)
        for route, classifier in classifiers.items()
    }


def iter_dummy_counts(
    plan: SplitPlan, words: Sequence[str]
) -> Iterator[tuple[str, str, ClassCounts]]:
    """Yield each test set and dummy with its expected counts. A single draw would be noisy."""

    def count_words(indices: Indices) -> NDArray[Any]:
        counts = plan.corpus.clips["word"].iloc[indices].value_counts()
        return counts.reindex(list(words), fill_value=0).to_numpy(float)

    for test_set in plan.test_sets:
        fold_counts = [
            (train_counts, count_words(fold.test_indices))
            for fold in plan.folds
            if fold.test_set == test_set and (train_counts := count_words(fold.train_indices)).any()
        ]
        if not fold_counts:
            continue
        for dummy, get_weights in _DUMMY_WEIGHTS.items():
            confusion = np.zeros((len(words), len(words)))
            for train_counts, test_counts in fold_counts:
                weights = get_weights(train_counts)
                confusion += np.outer(test_counts, weights / weights.sum())
            counts = ClassCounts(confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0))
            yield test_set, dummy, counts
