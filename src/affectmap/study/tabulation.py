"""Computes a study's result tables from the prediction tables of its experiments."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from affectmap.avd.scale import DIMENSIONS, Floats
from affectmap.errors import AffectmapError
from affectmap.evaluation.baselines import iter_dummy_counts
from affectmap.evaluation.mappers import MapperChoice, PointClassifier
from affectmap.evaluation.scoring import (
    DIRECT_HEAD,
    DIRECT_LOGISTIC,
    Scorer,
    get_confidence_column,
    get_word_column,
    has_route,
    make_prediction_table,
)
from affectmap.evaluation.vocabulary import Vocabulary
from affectmap.metrics.scores import (
    INTERVAL_SUFFIXES,
    accuracy_at_coverage,
    divide_or_nan,
    summarize_resamples,
)
from affectmap.metrics.splits import SplitPlan
from affectmap.study.experiments import (
    CEILING,
    DIRECT,
    DUMMY,
    FUTURE_WORK,
    GRID,
    PAPER_UNSEEN,
    UNSEEN,
    ExperimentConfig,
)
from affectmap.training.options import RIDGE

Row = dict[str, Any]

_LEXICON_ROUTE = "definition"
_COVERAGES = np.arange(20, 1, -1) / 20


class _RowKey(NamedTuple):
    test: str
    experiment: str
    features: str = ""
    head: str = ""
    variant: str = ""
    route: str = ""


class Tabulator:
    """Scores each route of each added experiment on each test set.

    Attributes:
        predictions: By experiment name, the prediction table with the columns of every route.
    """

    def __init__(
        self,
        plan: SplitPlan,
        vocabulary: Vocabulary,
        mappers: Mapping[str, MapperChoice],
        seed: int,
    ) -> None:
        self._plan, self._vocabulary, self._mappers, self._seed = plan, vocabulary, mappers, seed
        self._classifiers: dict[tuple[tuple[str, ...], str], PointClassifier] = {}
        self._keys: list[_RowKey] = []
        self._scorers: dict[_RowKey, Scorer] = {}
        self._reasons: dict[_RowKey, str] = {}
        self.predictions: dict[str, pd.DataFrame] = {}

    def add_ceiling(self, dimensions: Sequence[str]) -> None:
        """Add each mapper's oracle, on the test clips that have ratings of all `dimensions`."""
        table = make_prediction_table(self._plan.corpus, self._plan.folds)
        table = table.dropna(subset=[f"true_{name}" for name in dimensions])
        for route in self._mappers:
            classifier = self._get_classifier(self._vocabulary, route)
            table[get_word_column(route)] = classifier.predict_oracle(table, dimensions)
        self._add_routes(_RowKey("", CEILING), list(self._mappers), table, self._vocabulary)

    def add_experiment(
        self, config: ExperimentConfig, result: pd.DataFrame | AffectmapError
    ) -> None:
        """Add an experiment's prediction table, or the error that stopped it."""
        mappers = list(self._mappers)[: None if config.experiment == GRID else 1]
        if config.has_unseen_word and not self._vocabulary.is_measured:
            mappers = [_LEXICON_ROUTE]  # A fitted mapper would learn the word from the corpus.
        routes, vocabulary = config.list_routes(mappers), config.get_vocabulary(self._vocabulary)
        if isinstance(result, pd.DataFrame):
            direct = DIRECT_LOGISTIC if config.head == RIDGE else DIRECT_HEAD
            getters = (get_word_column, get_confidence_column)
            result = result.rename(columns={get(direct): get(DIRECT) for get in getters})
            for route in mappers:
                if route in routes:
                    points = self._get_classifier(vocabulary, route).predict(result)
                    result[get_word_column(route)] = points["word"]
                    result[get_confidence_column(route)] = points["confidence"]
            self.predictions[config.name] = result.reset_index(drop=True)
        key = _RowKey("", config.experiment, config.features, config.head, config.variant)
        self._add_routes(key, routes, result, vocabulary)

    def make_score_table(self) -> pd.DataFrame:
        """Return `Study.scores`."""
        rows = [
            _RowKey(test, DUMMY, route=dummy)._asdict()
            | {"clips": round(counts.true.sum()), "reason": ""}
            | {"uar": counts.uar, "weighted_recall": counts.accuracy}
            for test, dummy, counts in iter_dummy_counts(self._plan, self._vocabulary.words)
        ]
        for key, scorer in self._iter_rows(CEILING, GRID, FUTURE_WORK):
            clip_count = len(scorer.labeled) if scorer else 0
            rows.append(self._make_row(key, clip_count, self._compute_scores(key)))
        measures = ["uar", "weighted_recall", "share", *(f"ccc_{name}" for name in DIMENSIONS)]
        return _make_table(rows, [*measures, "gain", *(f"gain_{name}" for name in DIMENSIONS)])

    def make_unseen_table(self) -> pd.DataFrame:
        """Return `Study.unseen`."""
        rows = []
        for key, scorer in self._iter_rows(UNSEEN, PAPER_UNSEEN):
            if scorer is None:
                rows.append(self._make_row(key, 0, {}))
                continue
            scores = scorer.compute_class_scores(key.route)[key.variant]
            control = self._scorers.get(key._replace(experiment=GRID, variant=""))
            if control and key.experiment == UNSEEN:
                control_scores = control.compute_class_scores(key.route)[key.variant]
                scores |= {f"seen_{name}": values for name, values in control_scores.items()}
            clip_count = (scorer.labeled["true_word"] == key.variant).sum()
            rows.append(self._make_row(key, clip_count, scores))
        return _make_table(rows, ["precision", "recall", "seen_precision", "seen_recall"])

    def make_confusion_table(self) -> pd.DataFrame:
        """Return `Study.confusions`."""
        rows = []
        for key, scorer in self._iter_rows(CEILING, GRID, FUTURE_WORK, UNSEEN, PAPER_UNSEEN):
            if scorer:
                counts: Any = scorer.compute_confusion(key.route).stack().sort_index()
                rows += [(*key, *words, count) for words, count in counts.items() if count]
        return pd.DataFrame(rows, columns=[*_RowKey._fields, "true_word", "word", "clips"])

    def make_rejection_table(self) -> pd.DataFrame:
        """Return `Study.rejection`."""
        rows = []
        for key, scorer in self._iter_rows(GRID):
            if scorer is None:
                continue
            is_correct, confidences = scorer.get_confidences(key.route)
            for coverage in _COVERAGES if len(confidences) else ():
                accuracy = accuracy_at_coverage(is_correct, confidences, coverage)
                threshold = np.quantile(confidences, 1 - coverage, method="higher")
                rows.append((*key, coverage, accuracy, threshold))
        return pd.DataFrame(rows, columns=[*_RowKey._fields, "coverage", "accuracy", "threshold"])

    def _get_classifier(self, vocabulary: Vocabulary, route: str) -> PointClassifier:
        """Return a classifier that all experiments share, so that each mapper is fitted once."""
        classifier = PointClassifier(self._plan, vocabulary, self._mappers.get(route), self._seed)
        return self._classifiers.setdefault((vocabulary.words, route), classifier)

    def _add_routes(
        self,
        base_key: _RowKey,
        routes: Sequence[str],
        result: pd.DataFrame | AffectmapError,
        vocabulary: Vocabulary,
    ) -> None:
        for test in self._plan.test_sets:
            keys = [base_key._replace(test=test, route=route) for route in routes]
            self._keys += keys
            if isinstance(result, AffectmapError):
                self._reasons |= dict.fromkeys(keys, str(result))
                continue
            scorer = Scorer(result[result["set"] == test], vocabulary.words, self._seed)
            for key in keys:
                if scorer.predictions.empty:
                    self._reasons[key] = f"No clip of {test} can be scored."
                elif not has_route(scorer.predictions, key.route):
                    self._reasons[key] = "A fold has training clips of fewer than two of the words."
                else:
                    self._scorers[key] = scorer

    def _iter_rows(self, *experiments: str) -> Iterator[tuple[_RowKey, Scorer | None]]:
        """Yield the rows of `experiments` by test set. The scorer of a failed row is None."""
        for test in self._plan.test_sets:
            for key in self._keys:
                if key.test == test and key.experiment in experiments:
                    yield key, self._scorers.get(key)

    def _compute_scores(self, key: _RowKey) -> dict[str, Floats]:
        if (scorer := self._scorers.get(key)) is None:
            return {}
        recalls = scorer.compute_recalls(key.route)
        cccs = {} if key.route == DIRECT else scorer.ccc
        scores = recalls | {f"ccc_{name}": ccc for name, ccc in cccs.items()}
        # Experiments on the same features test the same clips, so their resamples are paired.
        direct = self._scorers.get(key._replace(route=DIRECT))
        if key.experiment == GRID and key.route != DIRECT and direct and recalls:
            scores["share"] = divide_or_nan(recalls["uar"], direct.compute_recalls(DIRECT)["uar"])
        control = self._scorers.get(key._replace(experiment=GRID, variant=""))
        if key.experiment == FUTURE_WORK and control:
            if recalls:
                scores["gain"] = recalls["uar"] - control.compute_recalls(key.route)["uar"]
            scores |= {f"gain_{name}": ccc - control.ccc[name] for name, ccc in cccs.items()}
        return scores

    def _make_row(self, key: _RowKey, clip_count: int, scores: Mapping[str, Floats]) -> Row:
        row = key._asdict() | {"clips": clip_count, "reason": self._reasons.get(key, "")}
        for name, resampled in scores.items():
            row |= summarize_resamples(resampled).to_columns(name)
        return row


def _make_table(rows: Sequence[Row], measures: Sequence[str]) -> pd.DataFrame:
    score_columns = [name + suffix for name in measures for suffix in INTERVAL_SUFFIXES]
    table = pd.DataFrame(rows, columns=[*_RowKey._fields, "clips", *score_columns, "reason"])
    return table.astype({"clips": int, **dict.fromkeys(score_columns, float)})
