"""The ceiling: scores of the oracle, which predicts words from the true ratings."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from affectmap.avd.scale import DIMENSIONS
from affectmap.corpora import OTHER, Corpus
from affectmap.errors import InputError
from affectmap.evaluation.baselines import iter_dummy_counts
from affectmap.evaluation.mappers import DUMMIES, MAPPERS, PointClassifier
from affectmap.evaluation.scoring import Scorer, get_word_column, make_prediction_table
from affectmap.evaluation.vocabulary import Vocabulary
from affectmap.metrics.splits import SplitPlan, check_leaks, plan_folds
from affectmap.rating_analysis.report import Ceiling

_FOLD_COUNT = 5
# UAR weights all words equally, so a word with very few clips would dominate its variance.
_MIN_WORD_FRACTION = 0.01
# The only mapper with equal priors, and so the only one that maximizes UAR.
_RANKING_MAPPER = "gaussian"
_RECALL_COLUMNS = ["unweighted_recall", "weighted_recall"]


def measure_ceiling(
    corpus: Corpus, *, protocol: str | None, words: Sequence[str] | None, seed: int
) -> Ceiling:
    """Score every mapper on every subset of the rated dimensions, and the dummies.

    Raises:
        InputError: The corpus lacks the required ratings, word labels or split.
    """
    labeled = corpus.clips.dropna(subset="word")
    dimensions = [name for name in DIMENSIONS if labeled[name].notna().any()]
    if not dimensions:
        raise InputError(f"No clip of {corpus.name} has both a category and a rating.")
    plan, split_notes = _plan_split(corpus, protocol, seed)
    plan, words, clip_notes = _select_clips(plan, dimensions, words or plan.words)

    sizes = range(1, len(dimensions) + 1)
    subsets = [subset for size in sizes for subset in combinations(dimensions, size)]
    predictions, routes = make_prediction_table(plan.corpus, plan.folds), {}
    with threadpool_limits(1):  # The matrices are too small to gain from threads.
        for subset, mapper in product(subsets, MAPPERS):
            route = routes["+".join(subset), mapper] = f"{mapper} {subset}"
            classifier = PointClassifier(plan, Vocabulary(words), mapper, seed)
            predictions[get_word_column(route)] = classifier.predict_oracle(predictions, subset)

    scorers = {
        test: Scorer(predictions[predictions["set"] == test], words, seed)
        for test in plan.test_sets
    }
    rows = []
    for ((name, mapper), route), test in product(routes.items(), scorers):
        recalls = scorers[test].compute_recalls(route)
        rows.append((test, name, mapper, recalls["uar"][0], recalls["weighted_recall"][0]))
    scores = pd.DataFrame(rows, columns=["test", "dimensions", "mapper", *_RECALL_COLUMNS])
    dummy_rows = [
        (test, dummy, counts.uar, counts.accuracy)
        for test, dummy, counts in iter_dummy_counts(plan, words)
    ]
    dummy_rows.sort(key=lambda row: DUMMIES.index(row[1]))
    rankings = [
        _rank_dimensions(scores, test, dimensions, 1 / scorer.labeled["true_word"].nunique())
        for test, scorer in scorers.items()
    ]
    return Ceiling(
        protocol=plan.description,
        words=words,
        test_clips={test: len(scorer.labeled) for test, scorer in scorers.items()},
        scores=scores,
        dummies=pd.DataFrame(dummy_rows, columns=["test", "dummy", *_RECALL_COLUMNS]),
        ranking=pd.concat(rankings, ignore_index=True),
        notes=(*split_notes, *clip_notes),
    )


def _plan_split(corpus: Corpus, protocol: str | None, seed: int) -> tuple[SplitPlan, list[str]]:
    """Return the plan and its notes. Without speakers, the folds are random and stratified."""
    if corpus.clips["speaker"].nunique() > 1 or protocol == "speakers":
        plan = plan_folds(corpus, protocol=protocol, folds=_FOLD_COUNT)
        return plan, check_leaks(plan)

    # Each word's clips are shuffled and assigned in turn to one pseudo-speaker for each fold.
    shuffled = corpus.clips.sample(frac=1, random_state=seed).sort_values("word", kind="stable")
    speakers = pd.Series(np.arange(len(shuffled)) % _FOLD_COUNT, shuffled.index).astype("str")
    corpus = replace(corpus, clips=corpus.clips.assign(speaker=speakers))
    plan = plan_folds(corpus, protocol=protocol, folds=_FOLD_COUNT)
    if plan.protocol == "speakers":
        description = f"Cross-validation over clips, in {len(plan.folds)} stratified random folds"
        plan = replace(plan, description=description)
    return plan, [
        "These scores are not speaker-independent, and may be optimistic: "
        f"{corpus.name} has no distinct speaker labels, so training and test can share speakers."
    ]


def _select_clips(
    plan: SplitPlan, dimensions: list[str], requested_words: Sequence[str] | None
) -> tuple[SplitPlan, tuple[str, ...], list[str]]:
    """Restrict `plan` to fully rated clips of the scored words. Return it, the words and notes."""
    clips, notes = plan.corpus.clips, []
    is_rated = clips[dimensions].notna().all(axis=1)
    counts = clips["word"][is_rated].value_counts()
    if requested_words is None:
        min_count = max(_FOLD_COUNT, _MIN_WORD_FRACTION * counts.sum())
        is_frequent = counts.drop(OTHER, errors="ignore") >= min_count
        requested_words = sorted(is_frequent.index[is_frequent])
        if not is_frequent.all():
            notes.append(
                f"Words with under {_MIN_WORD_FRACTION:.0%} of the clips, or under {_FOLD_COUNT} "
                "clips, are not scored unless they are listed in `words`."
            )
    if absent := [word for word in requested_words if word not in counts]:
        notes.append(f"Not scored, for lack of rated clips: {', '.join(absent)}.")
    words = tuple(word for word in requested_words if word in counts)
    if len(words) < 2:
        raise InputError(
            f"Classification needs at least two words, and {plan.corpus.name} has enough rated "
            f"clips for {f'only {words[0]}' if words else 'none'}. List others in `words`."
        )

    is_labeled = clips["word"].isin(words)
    if incomplete_count := (is_labeled & ~is_rated).sum():
        notes.append(f"Clips that lack a dimension are not scored: {incomplete_count:,} of them.")
    is_usable = (is_labeled & is_rated).to_numpy()
    plan = plan.restrict(is_usable, is_usable)
    if not plan.folds or not all(len(fold.train_indices) for fold in plan.folds):
        raise InputError(
            f"The protocol {plan.protocol} leaves no rated clips of {', '.join(words)} for "
            "training or none for testing. Choose another `protocol`."
        )
    return plan, words, notes


def _rank_dimensions(
    scores: pd.DataFrame, test: str, dimensions: Sequence[str], chance: float
) -> pd.DataFrame:
    """Rank by Shapley value: a dimension's mean gain over every order of adding the dimensions.

    Single-dimension scores would overrate a redundant one, as dominance often is given arousal.
    """
    rows = scores[(scores["test"] == test) & (scores["mapper"] == _RANKING_MAPPER)]
    uar = {frozenset[str](): chance} | {
        frozenset(subset.split("+")): score
        for subset, score in zip(rows["dimensions"], rows["unweighted_recall"], strict=True)
    }
    full_set, count = frozenset(dimensions), len(dimensions)

    def compute_shapley_value(name: str) -> float:
        return sum(
            (uar[subset | {name}] - uar[subset]) / (count * math.comb(count - 1, len(subset)))
            for subset in uar
            if name not in subset
        )

    ranking = pd.DataFrame(
        {
            "test": test,
            "dimension": name,
            "alone": uar[frozenset([name])],
            "loss": uar[full_set] - uar[full_set - {name}],
            "contribution": compute_shapley_value(name),
        }
        for name in dimensions
    )
    return ranking.sort_values("contribution", ascending=False, kind="stable")
