"""The prediction table that `evaluate`, `ratings` and `run_study` fill, and its scores.

It has one row for each test clip, indexed as in `Corpus.clips`. The columns are `id`, `speaker`,
`set`, `fold`, `true_word` and `true_<dimension>`, then any predicted dimensions, then each route's
word and confidence. A route is a method of predicting a word.

Recalls and accuracies are fractions. The fields of the score classes are JSON keys.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from affectmap.avd.results import Status
from affectmap.avd.scale import DIMENSIONS, Floats
from affectmap.corpora import Corpus
from affectmap.metrics.scores import (
    ClassCounts,
    Estimate,
    SpeakerBootstrap,
    accuracy_at_coverage,
    expected_calibration_error,
    summarize_resamples,
)
from affectmap.metrics.splits import Fold

DISTRIBUTION, POINT, ORACLE = "distribution", "point", "true_ratings"
DIRECT_LOGISTIC, DIRECT_RIDGE, DIRECT_HEAD = "direct_logistic", "direct_ridge", "direct_head"
DIRECT_ROUTES = (DIRECT_LOGISTIC, DIRECT_RIDGE, DIRECT_HEAD)

SHIFT_PREFIX = "moved_by_"
"""Starts the name of each column that holds the change in prediction under one distortion."""

REPORTED_COVERAGES = (1.0, 0.9, 0.75, 0.5, 0.25)

_MAX_STABLE_SHIFT = 0.05
_MAX_UNDEFINED_FRACTION = 0.025


def make_prediction_table(corpus: Corpus, folds: Sequence[Fold]) -> pd.DataFrame:
    """Return the table for the test clips of `folds`, without predictions."""
    clips = corpus.clips
    labels = clips[["word", *DIMENSIONS]].add_prefix("true_")
    return pd.concat(
        clips[["id", "speaker"]]
        .iloc[fold.test_indices]
        .assign(set=fold.test_set, fold=fold.name)
        .join(labels)
        for fold in folds
    )


def get_word_column(route: str) -> str:
    return "word" if route == DISTRIBUTION else f"{route}_word"


def get_confidence_column(route: str) -> str:
    return "confidence" if route == DISTRIBUTION else f"{route}_confidence"


def has_route(predictions: pd.DataFrame, route: str) -> bool:
    """Return whether `route` predicts a word in every row."""
    column = get_word_column(route)
    return column in predictions and bool(predictions[column].notna().all())


@dataclass(frozen=True)
class RouteScore:
    """The scores of one method of predicting a word.

    Attributes:
        definitions: The source of its word definitions.
        uar: Unweighted average recall.
        weighted_recall: The fraction of correct clips.
        lead: The distribution route's UAR minus this route's, on the same resamples.
    """

    definitions: str
    uar: Estimate
    weighted_recall: Estimate
    lead: Estimate | None


@dataclass(frozen=True)
class ClassScores:
    """The distribution route's scores for one word, which `clips` clips are labeled with."""

    clips: int
    precision: Estimate
    recall: Estimate
    f1: Estimate


@dataclass(frozen=True, eq=False)
class WordScores:
    """Classification scores of the clips labeled with a scored word, `unsure` clips included.

    Attributes:
        chance: The UAR of random guessing.
        majority: The weighted recall of always predicting the most frequent word.
        best_direct: The key in `routes` of the best direct classifier, if there is one.
        by_word: Each word's precision, recall and F1.
        confusion: True words in rows, the distribution route's in columns.
        accuracy_when_sure: The accuracy on the clips that are not `unsure`.
        accuracy_by_coverage: The accuracy on each most confident fraction of the clips.
    """

    clips: int
    unsure: int
    chance: float
    majority: float
    routes: Mapping[str, RouteScore]
    best_direct: str | None
    by_word: Mapping[str, ClassScores]
    confusion: pd.DataFrame
    calibration_error: float
    accuracy_when_sure: float
    accuracy_by_coverage: Mapping[float, float]


@dataclass(frozen=True, eq=False)
class Scores:
    """The scores of one set of test clips.

    Attributes:
        ccc: By dimension.
        interval_coverage: The fraction of ratings inside their 80% interval, by dimension.
        words: None if no clip is labeled with a scored word.
        robustness: By distortion, the fraction of clips whose prediction changes by at most 0.05.
    """

    clips: int
    speakers: int
    ccc: Mapping[str, Estimate]
    interval_coverage: Mapping[str, float]
    words: WordScores | None
    robustness: Mapping[str, float]


class Scorer:
    """Scores the prediction table of one test set.

    An array of scores holds the value on the original sample, then on each resample. Scorers of
    the same clips and `seed` have the same resamples, so differences between them are paired.

    Attributes:
        labeled: The rows whose true word is one of `words`. Word scores use only these.
    """

    def __init__(self, predictions: pd.DataFrame, words: Sequence[str], seed: int) -> None:
        self.predictions, self.words, self._seed = predictions, list(words), seed
        self.labeled = predictions[predictions["true_word"].isin(words)]

    @cached_property
    def ccc(self) -> dict[str, Floats]:
        """The CCC of each dimension that is both rated and predicted."""
        table, bootstrap = self.predictions, self._make_bootstrap(self.predictions)
        return {
            name: bootstrap.compute_ccc(table[f"true_{name}"], table[name])
            for name in DIMENSIONS
            if name in table and (table[f"true_{name}"] - table[name]).notna().any()
        }

    def compute_recalls(self, route: str) -> dict[str, Floats]:
        """Return `uar` and `weighted_recall`, or nothing if no clip is labeled."""
        if self.labeled.empty:
            return {}
        counts = self._count_words(route)
        return {"uar": counts.uar, "weighted_recall": counts.accuracy}

    def compute_class_scores(self, route: str) -> dict[str, dict[str, Floats]]:
        """Return the `precision`, `recall` and `f1` of each word."""
        if self.labeled.empty:
            return {word: {} for word in self.words}
        counts, scores = self._count_words(route), {}
        columns = zip(self.words, counts.precision.T, counts.recall.T, counts.f1.T, strict=True)
        for word, precision, recall, f1 in columns:
            if np.isnan(precision).mean() > _MAX_UNDEFINED_FRACTION:
                precision = precision[:1]  # The remaining resamples give too narrow an interval.
            scores[word] = {"precision": precision, "recall": recall, "f1": f1}
        return scores

    def compute_confusion(self, route: str) -> pd.DataFrame:
        """Return clip counts, with true words in rows and predicted words in columns."""
        truth, prediction = self.labeled["true_word"], self.labeled[get_word_column(route)]
        counts = confusion_matrix(truth, prediction, labels=self.words) if len(truth) else 0
        return pd.DataFrame(counts, self.words, self.words)

    def get_confidences(self, route: str) -> tuple["pd.Series[bool]", "pd.Series[float]"]:
        """Return the correctness and confidence of the labeled clips that have a confidence."""
        confidences = self.labeled.get(get_confidence_column(route), pd.Series()).dropna()
        is_correct = self.labeled["true_word"] == self.labeled[get_word_column(route)]
        return is_correct.loc[confidences.index], confidences

    def summarize(self, definitions: Mapping[str, str]) -> Scores:
        """Return all scores. `definitions` maps each route to the source of its words."""
        table, coverage = self.predictions, {}
        for name in self.ccc:
            rated = table.dropna(subset=[f"true_{name}", name])
            bounds = rated[f"{name}_low"], rated[f"{name}_high"]
            coverage[name] = float(rated[f"true_{name}"].clip(0, 1).between(*bounds).mean())
        return Scores(
            clips=len(table),
            speakers=table["speaker"].nunique(),
            ccc={name: summarize_resamples(scores) for name, scores in self.ccc.items()},
            interval_coverage=coverage,
            words=self._summarize_words(definitions) if len(self.labeled) else None,
            robustness={
                name.removeprefix(SHIFT_PREFIX): float((table[name] <= _MAX_STABLE_SHIFT).mean())
                for name in table.columns
                if name.startswith(SHIFT_PREFIX)
            },
        )

    def _summarize_words(self, definitions: Mapping[str, str]) -> WordScores:
        routes, distribution_uar = {}, self._count_words(DISTRIBUTION).uar
        for route, source in definitions.items():
            counts = self._count_words(route)
            uar, accuracy = summarize_resamples(counts.uar), summarize_resamples(counts.accuracy)
            lead = summarize_resamples(distribution_uar - counts.uar)
            routes[route] = RouteScore(
                source, uar, accuracy, None if route == DISTRIBUTION else lead
            )
        direct_routes = [route for route in DIRECT_ROUTES if route in routes]
        is_correct, confidences = self.get_confidences(DISTRIBUTION)
        is_unsure = self.labeled["status"] == Status.UNSURE
        confusion, by_word = self.compute_confusion(DISTRIBUTION), {}
        for word, scores in self.compute_class_scores(DISTRIBUTION).items():
            estimates = {name: summarize_resamples(values) for name, values in scores.items()}
            by_word[word] = ClassScores(int(confusion.sum(axis=1)[word]), **estimates)
        return WordScores(
            clips=len(self.labeled),
            unsure=int(is_unsure.sum()),
            chance=1 / len(self.words),
            majority=float(self.labeled["true_word"].value_counts(normalize=True).max()),
            routes=routes,
            best_direct=max(direct_routes, key=lambda route: routes[route].uar.value, default=None),
            by_word=by_word,
            confusion=confusion,
            calibration_error=expected_calibration_error(is_correct, confidences),
            accuracy_when_sure=float(is_correct[~is_unsure].mean()),
            accuracy_by_coverage={
                coverage: accuracy_at_coverage(is_correct, confidences, coverage)
                for coverage in REPORTED_COVERAGES
            },
        )

    def _count_words(self, route: str) -> ClassCounts:
        truth, prediction = self.labeled["true_word"], self.labeled[get_word_column(route)]
        return ClassCounts.from_labels(truth, prediction, self.words, self._word_bootstrap.sum_rows)

    @cached_property
    def _word_bootstrap(self) -> SpeakerBootstrap:
        return self._make_bootstrap(self.labeled)

    def _make_bootstrap(self, rows: pd.DataFrame) -> SpeakerBootstrap:
        # Unknown speakers are resampled as one speaker, which can only widen an interval.
        return SpeakerBootstrap(rows["speaker"].fillna("").tolist(), self._seed)
