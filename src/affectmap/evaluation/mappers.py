"""Classification of AVD points: the paper's route on predictions, and the oracle on ratings.

The mappers and dummies are scikit-learn estimators of points of shape `(clips, dimensions)`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from affectmap.avd.lexicon import Lexicon
from affectmap.avd.scale import DIMENSIONS, Floats, Indices, Mask
from affectmap.errors import InputError
from affectmap.evaluation.vocabulary import Vocabulary
from affectmap.metrics.splits import Fold, SplitPlan
from affectmap.training.config import Estimator, get_head_name

MapperChoice = str | Estimator
"""A mapper's name, or any classifier of points."""

# Keeps a covariance invertible when all ratings of a word are equal.
VARIANCE_FLOOR = 0.01**2
# The perceptron's training points are merged within cells this many standard deviations wide.
MERGE_CELL_WIDTH = 0.25


class Mapper(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Input validation and label encoding. A subclass implements `_fit` and `_predict_proba`.

    Attributes:
        classes_: The words, sorted, in the order of the columns of `predict_proba`.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit on the points `X` and their words `y`."""
        points, words = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(words)
        self.classes_, labels = np.unique(words, return_inverse=True)
        self._fit(points, labels)
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the probability of each word at each point, of shape `(clips, words)`."""
        check_is_fitted(self)
        points = validate_data(self, X, dtype=np.float64, reset=False)
        if len(self.classes_) == 1:
            return np.ones((len(points), 1))
        return self._predict_proba(points)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the most probable word at each point."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _fit(self, points: Floats, labels: Indices) -> None:
        raise NotImplementedError

    def _predict_proba(self, points: Floats) -> Floats:
        raise NotImplementedError


class GaussianMapper(Mapper):
    """One full-covariance Gaussian per word, with equal priors.

    Each covariance is shrunk toward the pooled one, which has the weight of one clip.

    Attributes:
        means_: Shape `(words, dimensions)`.
        covariances_: Shape `(words, dimensions, dimensions)`.
    """

    def _fit(self, points: Floats, labels: Indices) -> None:
        groups = [points[labels == label] for label in range(len(self.classes_))]
        self.means_ = np.array([group.mean(axis=0) for group in groups])
        offsets = [group - mean for group, mean in zip(groups, self.means_, strict=True)]
        scatters = np.array([offset.T @ offset for offset in offsets])
        pooled = scatters.sum(axis=0) / len(points)
        sizes = np.bincount(labels)[:, None, None]
        self.covariances_ = (scatters + pooled) / sizes + VARIANCE_FLOOR * np.eye(points.shape[1])

    def _predict_proba(self, points: Floats) -> Floats:
        log_densities = [
            multivariate_normal(mean, covariance).logpdf(points)
            for mean, covariance in zip(self.means_, self.covariances_, strict=True)
        ]
        return np.asarray(softmax(np.column_stack(log_densities), axis=1))


class NaiveBayesMapper(Mapper):
    """Gaussian naive Bayes, with the words' frequencies as priors."""

    def _fit(self, points: Floats, labels: Indices) -> None:
        self.bayes_ = GaussianNB().fit(points, labels)
        self.bayes_.var_ += VARIANCE_FLOOR

    def _predict_proba(self, points: Floats) -> Floats:
        return np.asarray(self.bayes_.predict_proba(points))


class NeighborsMapper(Mapper):
    """A vote of the `n_neighbors` nearest clips, or of all clips if there are fewer."""

    def __init__(self, n_neighbors: int = 50, random_state: int | None = 0) -> None:
        self.n_neighbors = n_neighbors
        self.random_state = random_state

    def _fit(self, points: Floats, labels: Indices) -> None:
        # Distances tie often. Shuffling keeps the row order from breaking the ties.
        order = check_random_state(self.random_state).permutation(len(points))
        self.neighbors_ = KNeighborsClassifier(min(self.n_neighbors, len(points)))
        self.neighbors_.fit(points[order], labels[order])

    def _predict_proba(self, points: Floats) -> Floats:
        # A search visits every tied clip, so each distinct point is looked up only once.
        distinct, inverse = np.unique(points, axis=0, return_inverse=True)
        return np.asarray(self.neighbors_.predict_proba(distinct)[inverse.ravel()])


class PerceptronMapper(Mapper):
    """Two hidden layers of five tanh units, fitted to convergence by L-BFGS.

    Inputs are standardized and the weights have a standard normal prior. Near-equal clips of one
    word count as one weighted point, so the cost is nearly independent of the clip count.
    """

    def __init__(self, random_state: int | None = 0) -> None:
        self.random_state = random_state

    def _fit(self, points: Floats, labels: Indices) -> None:
        self.scaler_ = StandardScaler().fit(points)
        centers, words, sizes = _merge_close_points(self.scaler_.transform(points), labels)
        self.network_ = MLPClassifier(
            (5, 5),
            activation="tanh",
            solver="lbfgs",
            alpha=1.0,
            tol=1e-3,
            max_iter=5000,
            random_state=self.random_state,
        ).fit(centers, words, sample_weight=sizes)

    def _predict_proba(self, points: Floats) -> Floats:
        return np.asarray(self.network_.predict_proba(self.scaler_.transform(points)))


def _merge_close_points(points: Floats, labels: Indices) -> tuple[Floats, Indices, Indices]:
    """Return the mean, label and size of each group of points that share a cell and a label."""
    keys = np.column_stack([labels, np.rint(points / MERGE_CELL_WIDTH).astype(np.intp)])
    cells, inverse, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    sums = np.column_stack([np.bincount(inverse.ravel(), column) for column in points.T])
    return sums / sizes[:, None], cells[:, 0], sizes


_MAPPERS: dict[str, Callable[[int], Any]] = {
    "gaussian": lambda _: GaussianMapper(),
    "knn": lambda seed: NeighborsMapper(random_state=seed),
    "perceptron": lambda seed: PerceptronMapper(random_state=seed),
    "naive-bayes": lambda _: NaiveBayesMapper(),
}
_DUMMY_STRATEGIES = {
    "random": "uniform",
    "weighted-random": "stratified",
    "majority": "most_frequent",
}

MAPPERS = tuple(_MAPPERS)
DUMMIES = tuple(_DUMMY_STRATEGIES)


def make_mapper(mapper: MapperChoice, seed: int = 0) -> Any:
    """Return an unfitted estimator for a name in `MAPPERS` or `DUMMIES`, or an estimator's clone.

    Raises:
        InputError: `mapper` is neither.
    """
    if isinstance(mapper, Estimator):
        return clone(mapper, safe=False)
    if not isinstance(mapper, str):
        raise InputError(f"The mapper {mapper!r} needs the methods fit and predict.")
    if mapper in _MAPPERS:
        return _MAPPERS[mapper](seed)
    if mapper in _DUMMY_STRATEGIES:
        return DummyClassifier(strategy=_DUMMY_STRATEGIES[mapper], random_state=seed)
    raise InputError(f"There is no mapper {mapper!r}. Choose from {', '.join(MAPPERS + DUMMIES)}.")


@dataclass(frozen=True, eq=False)
class _FittedMapper:
    """One fold's estimator or lexicon, the dimensions that it requires, and its word source."""

    model: Any
    dimension_mask: Mask
    source: str

    def predict(self, points: Floats) -> NDArray[Any]:
        if isinstance(self.model, Lexicon):
            indices = self.model.compute_membership(points).argmax(axis=1)
            return np.asarray(np.take(list(self.model), indices))
        return np.asarray(self.model.predict(points[:, self.dimension_mask]))

    def predict_confidence(self, points: Floats) -> Any:
        if isinstance(self.model, Lexicon):
            return self.model.compute_membership(points).max(axis=1)
        if not hasattr(self.model, "predict_proba"):
            return np.nan
        return np.max(self.model.predict_proba(points[:, self.dimension_mask]), axis=1)


@dataclass(frozen=True, eq=False)
class PointClassifier:
    """Fits `mapper` on the training ratings of each fold, once for each set of dimensions.

    If `mapper` is None or a fold has no rated words, the vocabulary's regions classify the points.
    """

    plan: SplitPlan
    vocabulary: Vocabulary
    mapper: MapperChoice | None
    seed: int
    _cache: dict[tuple[bytes, bytes], _FittedMapper] = field(default_factory=dict)

    def predict(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Return the `word`, `confidence` and definition `source` for each predicted point."""
        tables = []
        for fold, rows in self._iter_folds(predictions):
            points = rows[list(DIMENSIONS)].to_numpy(float)
            mapper = self._fit(fold, np.isfinite(points).all(axis=0))
            words, confidences = mapper.predict(points), mapper.predict_confidence(points)
            columns = {"word": words, "confidence": confidences, "source": mapper.source}
            tables.append(pd.DataFrame(columns, rows.index))
        return pd.concat(tables)

    def predict_oracle(
        self, predictions: pd.DataFrame, dimensions: Sequence[str]
    ) -> "pd.Series[str]":
        """Return the word for each row's true `dimensions`, or NaN if it lacks a rating."""
        words = pd.Series(index=predictions.index, dtype="str")
        for fold, rows in self._iter_folds(predictions):
            mapper = self._fit(fold, np.isin(DIMENSIONS, dimensions))
            ratings = rows[[f"true_{name}" for name in DIMENSIONS]].to_numpy(float)
            is_rated = np.isfinite(ratings[:, mapper.dimension_mask]).all(axis=1)
            if is_rated.any():
                words.loc[rows.index[is_rated]] = mapper.predict(ratings[is_rated])
        return words

    def _iter_folds(self, predictions: pd.DataFrame) -> Iterator[tuple[Fold, pd.DataFrame]]:
        for fold in self.plan.folds:
            if len(rows := predictions[predictions["fold"] == fold.name]):
                yield fold, rows

    def _fit(self, fold: Fold, dimension_mask: Mask) -> _FittedMapper:
        key = fold.train_indices.tobytes(), dimension_mask.tobytes()
        if key in self._cache:
            return self._cache[key]
        corpus = self.plan.corpus
        clips = corpus.clips[["word", *DIMENSIONS]].iloc[fold.train_indices]
        rated_mask = dimension_mask & clips[list(DIMENSIONS)].notna().any().to_numpy()
        columns = np.compress(rated_mask, DIMENSIONS).tolist()
        clips = clips[clips["word"].isin(self.vocabulary.words)].dropna(subset=columns)
        if self.mapper is None or not columns or clips.empty:
            lexicon = self.vocabulary.make_lexicon(corpus, fold.train_indices)
            self._cache[key] = _FittedMapper(lexicon, dimension_mask, lexicon.sources)
        else:
            estimator = make_mapper(self.mapper, self.seed)
            estimator.fit(clips[columns].to_numpy(float), np.array(clips["word"].tolist()))
            name = get_head_name(self.mapper)
            source = f"{name} mapper on ratings in {corpus.name}, training folds"
            self._cache[key] = _FittedMapper(estimator, rated_mask, source)
        return self._cache[key]
