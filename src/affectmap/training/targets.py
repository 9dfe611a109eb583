"""The labels that a head learns from: ratings, word labels and listeners' votes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from affectmap.avd.grid import Grid, softmax
from affectmap.avd.lexicon import Lexicon, measure_lexicon
from affectmap.avd.scale import DIMENSIONS, Floats
from affectmap.corpora import OTHER, Corpus
from affectmap.errors import InputError
from affectmap.model.readout import PointReadout, WordReadout
from affectmap.training.features import Indices

MIN_CLIPS = 10
MIN_CLIPS_PER_WORD = 3

# Votes say how a clip sounds, but listeners answer "neutral" when in doubt, so they are blended
# with the clip's label.
_VOTE_WEIGHT = 0.3
_VALIDATION_FRACTION = 0.2
_MAX_VALIDATION_CLIPS = 5_000

logger = logging.getLogger("affectmap")


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The input of one fit of a network or an estimator.

    Attributes:
        targets: For every clip of the corpus, ratings on the grid's dimensions or word fractions.
        words: A classifier's words. Empty for the other objectives.
        train_indices: The clips to learn from.
        validation_indices: Clips of other speakers, for early stopping and calibration.
    """

    grid: Grid
    targets: Floats
    words: Lexicon
    train_indices: Indices
    validation_indices: Indices

    def make_point_readout(self, validation_points: Floats) -> PointReadout:
        errors = validation_points - self.targets[self.validation_indices]
        counts = np.count_nonzero(~np.isnan(errors), axis=0).clip(1)
        errors = np.nan_to_num(errors) / np.sqrt(counts)
        return PointReadout.from_covariance(self.grid, errors.T @ errors)

    def make_word_readout(self) -> WordReadout:
        return WordReadout(softmax(compute_log_densities(self.grid, self.words)))


def compute_log_densities(grid: Grid, words: Lexicon) -> Floats:
    """Return each word's log density at each cell, words × cells."""
    return np.array(
        [word.widen_for_grid().compute_log_density(grid.cells) for word in words.values()]
    )


def get_ratings(corpus: Corpus) -> Floats:
    return corpus.clips[list(DIMENSIONS)].to_numpy(float)


def select_rated(corpus: Corpus, indices: Indices) -> Indices:
    """Return the clips among `indices` that are rated in at least one dimension."""
    return indices[~np.isnan(get_ratings(corpus)[indices]).all(axis=1)]


def make_rated_grid(ratings: Floats) -> Grid:
    """Return the grid over each dimension that at least `MIN_CLIPS` clips are rated in."""
    counts = np.count_nonzero(~np.isnan(ratings), axis=0)
    if counts.max() < MIN_CLIPS:
        raise InputError(
            f"Training needs at least {MIN_CLIPS} clips with audio and a rating of "
            f"{', '.join(DIMENSIONS[:2])} or {DIMENSIONS[2]}, but has {counts.max()}."
        )
    return Grid(tuple(np.array(DIMENSIONS)[counts >= MIN_CLIPS].tolist()))


def measure_corpus_words(
    corpus: Corpus, indices: Indices | None = None, min_clips: int = 1
) -> Lexicon:
    """Define each word that at least `min_clips` of these clips have by their ratings."""
    clips = corpus.clips if indices is None else corpus.clips.iloc[indices]
    clips = clips[clips["word"].notna() & (clips["word"] != OTHER)]
    clips = clips[clips.groupby("word")["word"].transform("size") >= min_clips]
    points = clips[list(DIMENSIONS)].to_numpy(float)
    name = corpus.name
    if corpus.layout == "merged":
        name = "+".join(clips["corpus"][~np.isnan(points).all(axis=1)].unique())
    return measure_lexicon(clips["word"].tolist(), points, f"ratings in {name}")


def define_label_words(corpus: Corpus, indices: Indices, vocabulary: Lexicon) -> Lexicon:
    """Return the definition of each word that enough of these clips are labeled with.

    Raises:
        InputError: `vocabulary` lacks one of the words, or there are too few words or clips.
    """
    counts = corpus.clips["word"].iloc[indices].value_counts().drop(OTHER, errors="ignore")
    if undefined := sorted(set(counts.index) - set(vocabulary)):
        raise InputError(
            f"{corpus.name} has words that no lexicon defines: {', '.join(map(repr, undefined))}. "
            "Define them in a CSV file with the header word,arousal,valence,dominance and values "
            f"from 0 to 1, such as `{undefined[0]},0.6,0.3,0.5`, and pass it as `lexicon`. "
            "`affectmap words` lists the defined words."
        )
    counts = counts[counts >= MIN_CLIPS_PER_WORD]
    if len(counts) < 2 or counts.sum() < MIN_CLIPS:
        raise InputError(
            f"Training on words needs {MIN_CLIPS} clips with audio, of at least two words with "
            f"{MIN_CLIPS_PER_WORD} clips each, but {corpus.name} has {counts.sum()} of "
            f"{len(counts)}. Give it a word column, or ratings."
        )
    return vocabulary.select(sorted(counts.index))


def make_word_targets(
    corpus: Corpus, words: Sequence[str], vote_weight: float = _VOTE_WEIGHT
) -> Floats:
    """Return clips × words: each clip's label, blended with its listeners' votes.

    A clip that has only one of the two gets that one, and a clip with neither gets zeros.
    """
    labels = corpus.clips["word"].to_numpy(object)
    one_hot = np.asarray(labels[:, None] == np.array(words, object), float)
    if not vote_weight:
        return one_hot
    votes = count_votes(corpus, words)
    votes[corpus.clips["word"].notna().to_numpy() & ~one_hot.any(axis=1)] = 0
    votes /= votes.sum(axis=1, keepdims=True).clip(1)
    blend = vote_weight * votes + (1 - vote_weight) * one_hot
    totals = blend.sum(axis=1, keepdims=True)
    return np.where(totals > 0, blend / totals.clip(1e-9), one_hot)


def count_votes(corpus: Corpus, words: Sequence[str]) -> Floats:
    """Return how many listeners chose each word for each clip, clips × words."""
    clip_indices = pd.Index(corpus.clips["id"]).get_indexer(pd.Index(corpus.ratings["id"]))
    word_indices = pd.Index(words).get_indexer(pd.Index(corpus.ratings["word"]))
    is_counted = (clip_indices >= 0) & (word_indices >= 0)
    votes = np.zeros((len(corpus.clips), len(words)))
    np.add.at(votes, (clip_indices[is_counted], word_indices[is_counted]), 1)
    return votes


def split_validation(
    corpus: Corpus, indices: Indices, dev_indices: Indices, seed: int
) -> tuple[Indices, Indices]:
    """Return the training and validation clips: `dev_indices`, or else a fifth of the speakers."""
    is_held_out = np.isin(indices, dev_indices)
    if is_held_out.all() or not is_held_out.any():
        speakers = corpus.clips["speaker"].iloc[indices]
        rng, names = np.random.default_rng(seed), sorted(speakers.dropna().unique())
        if len(names) > 1:
            count = max(round(_VALIDATION_FRACTION * len(names)), 1)
            is_held_out = speakers.isin(rng.permutation(names)[:count]).to_numpy()
        else:
            logger.warning("With fewer than two known speakers, clips are held out, not voices.")
            is_held_out = rng.permutation(len(indices)) < _VALIDATION_FRACTION * len(indices)
    stride = is_held_out.sum() // _MAX_VALIDATION_CLIPS + 1
    return indices[~is_held_out], indices[is_held_out][::stride]
