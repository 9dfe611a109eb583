"""`affectmap.ratings`: rater agreement, each word's distribution, and the ceiling."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from affectmap.avd.lexicon import parse_words
from affectmap.avd.scale import DIMENSIONS, Floats, Indices, Scale
from affectmap.corpora import OTHER, Corpus, read_corpora
from affectmap.corpora.reading import list_paths
from affectmap.errors import InputError
from affectmap.metrics import agreement
from affectmap.metrics.splits import join_names
from affectmap.rating_analysis.ceiling import measure_ceiling
from affectmap.rating_analysis.report import CorpusComparison, CorpusSummary, RatingsReport
from affectmap.utils.files import StrPath

DENSITY_GRID_SIZE = 100

_MIN_DENSITY_CLIPS = 20
_DENSITY_DIMENSIONS = ["arousal", "valence"]
# Mean ratings lie on a lattice, in steps of 1/30 for five raters on 1–7 and 1/12 for three on
# 1–5. A smaller bandwidth would resolve the lattice.
_MIN_BANDWIDTH = 0.04


def ratings(
    corpus: StrPath | Sequence[StrPath] | Corpus,
    other: StrPath | Corpus | None = None,
    *,
    protocol: str | None = None,
    words: str | Sequence[str] | None = None,
    scale: str | Scale | None = None,
    seed: int = 0,
) -> RatingsReport:
    """Analyze a corpus's labels. No audio is needed.

    Args:
        corpus: A corpus directory, a manifest, a corpus already read, or a list of paths. Listed
            ratings files about the same clips are joined, and a second corpus is compared.
        other: A second corpus, whose agreement and words are compared with the first's.
        protocol: How the first corpus is split for the ceiling. The default is its own.
        words: The words to score and plot, as a list or joined by commas. The default is the
            protocol's words for the ceiling, and every word with enough clips for the densities.
        scale: The scale, such as `"1:7"`, of ratings whose layout does not fix one.
        seed: The seed of the mappers and of any random folds.

    Returns:
        The statistics. An undefined one is NaN, empty or None, and `notes` gives the reason.

    Raises:
        InputError: A corpus cannot be read, or does not have `protocol` or one of `words`.
    """
    if not 0 <= seed < 2**32:
        raise InputError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.")
    scale = Scale.parse(scale) if isinstance(scale, str) else scale
    corpora: list[Corpus] = []
    for source in [corpus] if other is None else [corpus, other]:
        corpora += [source] if isinstance(source, Corpus) else read_corpora(source, scale=scale)
    if len(corpora) > 2:
        raise InputError(
            f"At most two corpora can be compared, but there are {len(corpora)}: "
            f"{', '.join(item.name for item in corpora)}. Ratings files are joined only if they "
            "have a rater column and share clips."
        )
    first, second = corpora if len(corpora) == 2 else (corpora[0], None)
    selected = None if words is None else _parse_words(words, corpora)

    summary = _summarize(first, selected)
    try:
        ceiling = measure_ceiling(first, protocol=protocol, words=selected, seed=seed)
    except InputError as error:
        if protocol:
            raise
        ceiling = None
        summary = replace(summary, notes=(*summary.notes, f"There is no ceiling. {error}"))
    comparison = _compare_corpora(summary, _summarize(second, selected)) if second else None
    return RatingsReport(
        **vars(summary),
        ceiling=ceiling,
        comparison=comparison,
        input_paths=list_paths(corpus, other),
    )


def _merge_repeated_ratings(ratings: pd.DataFrame) -> pd.DataFrame:
    """Give a named rater one rating of each clip: their mean values and their first word."""
    is_repeated = ratings["rater"].notna() & ratings.duplicated(["id", "rater"], keep=False)
    aggregations = {"word": "first"} | dict.fromkeys(DIMENSIONS, "mean")
    merged = ratings[is_repeated].groupby(["id", "rater"], as_index=False).agg(aggregations)
    return pd.concat([ratings[~is_repeated], merged], ignore_index=True)


def _parse_words(words: str | Sequence[str], corpora: Sequence[Corpus]) -> list[str]:
    selected = parse_words(words)
    known = pd.concat([corpus.clips["word"] for corpus in corpora]).value_counts().index.tolist()
    if unknown := [word for word in selected if word not in known]:
        remedy = f"Choose from {join_names(known, 20)}." if known else "No clip has a category."
        raise InputError(f"No clip is labeled {join_names(unknown)}. {remedy}")
    return selected


def _summarize(corpus: Corpus, selected: Sequence[str] | None) -> CorpusSummary:
    corpus = replace(corpus, ratings=_merge_repeated_ratings(corpus.ratings))
    clip_indices, clip_ids = pd.factorize(corpus.ratings["id"])
    word_indices, voted_words = pd.factorize(corpus.ratings["word"])
    is_vote = word_indices >= 0
    vote_indices = clip_indices[is_vote], word_indices[is_vote]
    votes = np.zeros((len(clip_ids), len(voted_words)), np.intp)
    np.add.at(votes, vote_indices, 1)
    vote_agreement = np.full(len(is_vote), np.nan)
    vote_agreement[is_vote] = agreement.compute_vote_agreement(*vote_indices, votes)

    words = _make_word_table(corpus.clips)
    plotted_words = [
        word for word in words.index if (word in selected if selected else word != OTHER)
    ]
    summary = CorpusSummary(
        name=corpus.name,
        layout=corpus.layout,
        clip_count=len(corpus.clips),
        rating_count=len(corpus.ratings),
        alpha={
            name: agreement.compute_interval_alpha(clip_indices, corpus.ratings[name].to_numpy())
            for name in DIMENSIONS
        },
        kappa=agreement.compute_fleiss_kappa(votes),
        no_agreement=_compute_no_agreement(corpus.clips, votes),
        words=words,
        raters=_make_rater_table(corpus.ratings, clip_indices, vote_agreement),
        densities=_estimate_densities(corpus.clips, plotted_words),
        notes=(),
    )
    notes = (
        *_iter_agreement_notes(corpus, summary),
        *_iter_word_notes(corpus, summary, plotted_words),
    )
    return replace(summary, notes=notes)


def _make_rater_table(
    ratings: pd.DataFrame, clip_indices: Indices, vote_agreement: Floats
) -> pd.DataFrame:
    """Return `CorpusSummary.raters`. Anonymous ratings have no row, but count as other raters'."""
    rater_indices, rater_ids = pd.factorize(ratings["rater"], sort=True)
    is_named = rater_indices >= 0
    raters, count = rater_indices[is_named], len(rater_ids)
    table = pd.DataFrame(index=pd.Index(rater_ids, name="rater", dtype="str"))
    table["ratings"] = np.bincount(raters, minlength=count)
    table["word_agreement"] = agreement.compute_mean_by_rater(
        raters, vote_agreement[is_named], count
    )
    for name in DIMENSIONS:
        values = ratings[name].to_numpy(float)
        own = values[is_named]
        others = agreement.compute_leave_one_out_means(clip_indices, values)[is_named]
        table[f"{name}_bias"] = agreement.compute_mean_by_rater(raters, own - others, count)
        table[f"{name}_ccc"] = agreement.compute_ccc_by_rater(raters, others, own, count)
    return table.sort_values("ratings", ascending=False, kind="stable")


def _compute_no_agreement(clips: pd.DataFrame, votes: Indices) -> float:
    """Use the corpus's `no_agreement` flag, since each corpus has its own consensus rule."""
    undecided = clips["no_agreement"]
    if not undecided.any() and not (votes.sum(axis=1) > 1).any():
        return math.nan  # No clip is known to have two votes.
    return float(undecided[undecided | clips["word"].notna()].mean())


def _make_word_table(clips: pd.DataFrame) -> pd.DataFrame:
    by_word = clips.groupby("word")
    table = by_word.size().to_frame("clips")
    table["share"] = table["clips"] / table["clips"].sum()
    for name in DIMENSIONS:
        table[name], table[f"{name}_sd"] = by_word[name].mean(), by_word[name].std()
    return table.sort_values("clips", ascending=False, kind="stable")


def _estimate_densities(clips: pd.DataFrame, words: Sequence[str]) -> dict[str, Floats]:
    rated = clips[["word", *_DENSITY_DIMENSIONS]].dropna()
    points, rows = rated[_DENSITY_DIMENSIONS].to_numpy(), rated.groupby("word").indices
    return {
        word: estimate_density(points[rows[word]])
        for word in words
        if len(rows.get(word, ())) >= _MIN_DENSITY_CLIPS
    }


def estimate_density(points: Floats) -> Floats:
    """Return a Gaussian kernel density of `(clips, 2)` points on a square grid, summing to 1.

    The bandwidth follows Scott's rule. Points are clipped to 0–1, and the kernel reflects there.
    """
    counts, _ = np.histogramdd(points.clip(0, 1), DENSITY_GRID_SIZE, [(0, 1), (0, 1)])
    bandwidth = np.maximum(points.std(axis=0) * len(points) ** (-1 / 6), _MIN_BANDWIDTH)
    sigma = bandwidth * DENSITY_GRID_SIZE
    return np.asarray(gaussian_filter(counts / len(points), sigma, mode="reflect"))


def _compare_corpora(first: CorpusSummary, second: CorpusSummary) -> CorpusComparison:
    shared = first.words.index.intersection(second.words.index).drop(OTHER, errors="ignore")
    means = list(DIMENSIONS)
    differences = second.words.loc[shared, means] - first.words.loc[shared, means]
    differences["overlap"] = [
        np.minimum(first.densities[word], second.densities[word]).sum()
        if word in first.densities and word in second.densities
        else math.nan
        for word in shared
    ]
    if second.name == first.name:
        second = replace(second, name=f"{second.name} (second)")
    return CorpusComparison(second, differences)


def _iter_agreement_notes(corpus: Corpus, summary: CorpusSummary) -> Iterator[str]:
    if corpus.ratings.empty:
        yield (
            "There are no individual ratings, so agreement cannot be measured. "
            "A manifest gives them as one row per clip and rater, with a rater column."
        )
        return
    if undefined := [name for name, alpha in summary.alpha.items() if math.isnan(alpha)]:
        yield (
            f"There is no alpha for {join_names(undefined)}. It needs clips with at least two "
            "ratings of that dimension, and ratings that are not all equal."
        )
    if math.isnan(summary.kappa):
        yield (
            "There is no kappa. It needs clips for which at least two raters chose a category, "
            "and more than one category in use."
        )
    if summary.raters.empty:
        yield "The ratings are anonymous, so no rater can be compared with the rest."


def _iter_word_notes(
    corpus: Corpus, summary: CorpusSummary, plotted_words: Sequence[str]
) -> Iterator[str]:
    unrated = [name for name in DIMENSIONS if corpus.clips[name].isna().all()]
    if unrated:
        yield f"No clip is rated for {join_names(unrated)}."
    if summary.words.empty:
        yield "No clip has a category, so there are no words to count or locate."
    elif set(unrated) & set(_DENSITY_DIMENSIONS):
        yield "There are no densities: they need both arousal and valence."
    elif sparse := [word for word in plotted_words if word not in summary.densities]:
        yield (
            f"There is no density for {join_names(sparse)}: "
            f"that takes {_MIN_DENSITY_CLIPS} rated clips of a word."
        )
