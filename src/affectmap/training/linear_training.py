"""Fitting the default head: ridge regression on ratings, and around it a mixture over words."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from affectmap.avd.grid import Grid, softmax
from affectmap.avd.lexicon import Lexicon
from affectmap.avd.scale import Floats
from affectmap.corpora import Corpus
from affectmap.inputs.lexicon import load_norms
from affectmap.model.calibration import CalibrationStats
from affectmap.model.linear import LinearHead, MixtureHead
from affectmap.model.model import Predictor
from affectmap.model.provenance import Provenance
from affectmap.training.calibration import calibrate, merge_calibration
from affectmap.training.cell_softmax import make_sample_slice
from affectmap.training.config import TrainingConfig
from affectmap.training.extraction import AUGMENTATION, EXCERPT
from affectmap.training.feature_store import FeatureStore
from affectmap.training.features import NO_INDICES, DistortedCopies, Features, Indices, PooledClips
from affectmap.training.fingerprints import extend_provenance, get_origins
from affectmap.training.mixture import calibrate_mixture, make_regions
from affectmap.training.plain_speech import PlainSpeech
from affectmap.training.ridge import RidgeHead
from affectmap.training.targets import (
    define_label_words,
    get_ratings,
    make_word_targets,
    select_rated,
)
from affectmap.training.word_training import ClipSet, WordLabels, fit_mixture, weigh_by_corpus
from affectmap.training.workspace import Workspace

_MAX_AUGMENTED_CLIPS, _MAX_EXCERPTS, _MAX_PLAIN_DELTAS = 1_500, 1_000, 600
# On EmoTale, about this many distorted copies give ridge regression the same CCC as twice as many.
_SUFFICIENT_RIDGE_COPIES = 300
# The weight of a plain clip's distance from the neutral clips, beside a change by augmentation.
_PLAIN_DELTA_SCALE = 0.4


class _RatingFit(NamedTuple):
    """A head from ratings, and its `posteriors` for the clips in `indices`, by held-out speaker."""

    head: LinearHead
    grid: Grid
    indices: Indices
    posteriors: Floats


@dataclass(frozen=True, eq=False)
class LinearTrainer:
    """A corpus with its features, and the other audio that the default head learns from.

    Attributes:
        config: A configuration whose targets are resolved.
        augmented: Copies of some clips in another room, microphone, noise or line.
        excerpts: Short parts of some clips, to measure how fast accuracy falls with duration.
        neutral_fraction: How much of held-out plain speech must be classified as neutral.
    """

    corpus: Corpus
    config: TrainingConfig
    features: Features
    augmented: DistortedCopies
    excerpts: DistortedCopies
    plain: PlainSpeech | None
    neutral_fraction: float = 0.9

    @classmethod
    def prepare(
        cls,
        corpus: Corpus,
        indices: Indices,
        config: TrainingConfig,
        features: Features,
        workspace: Workspace,
    ) -> Self:
        """Encode the other audio for fits on the clips in `indices`."""
        indices, encoder = indices[features.usable[indices]], config.encoder
        rated = select_rated(corpus, indices) if config.uses_ratings else NO_INDICES
        stride = len(rated) // _MAX_AUGMENTED_CLIPS + 1
        if not config.uses_words and len(rated) >= 2 * _SUFFICIENT_RIDGE_COPIES:
            stride = max(stride, 2)
        to_augment, to_cut = rated[::stride], NO_INDICES
        if config.uses_words:
            unrated = np.setdiff1d(indices, rated)
            to_augment = np.r_[to_augment, _sample(corpus, unrated, _MAX_AUGMENTED_CLIPS)]
            if not config.start_mixture:
                to_cut = _sample(corpus, indices, _MAX_EXCERPTS)
        if isinstance(encoder, FeatureStore):
            to_augment = to_cut = NO_INDICES
        augmented, excerpts = (
            DistortedCopies.encode(
                corpus, features, chosen, encoder, (name, config.seed), workspace
            )
            for name, chosen in ((AUGMENTATION, to_augment), (EXCERPT, to_cut))
        )
        plain = None
        if config.neutral:
            plain = PlainSpeech.encode(
                config.neutral, config.require_encoder("`neutral`"), features, workspace
            )
        return cls(corpus, config, features, augmented, excerpts, plain)

    def fit(self, indices: Indices) -> Predictor:
        """Fit a model on these usable clips."""
        corpus, config, start = self.corpus, self.config, self.config.start
        lexicon = config.make_lexicon(corpus, indices)
        rated = select_rated(corpus, indices) if config.uses_ratings else NO_INDICES
        learned = {"ratings": rated}
        plain_indices = self.plain.select(corpus, indices) if self.plain else NO_INDICES
        plain_features = self.plain.features if self.plain else self.features
        plain = plain_features.select(plain_indices)
        rating_fit = self._fit_ratings(rated, indices, plain.pooled, load_norms() | lexicon)

        head: LinearHead | MixtureHead
        if config.uses_words or config.start_mixture:
            labeled, labels, learned["words"] = self._make_word_labels(indices, rated, lexicon)
            lexicon |= labels.words
            head, stats = self._fit_mixture(labeled, labels, rating_fit, plain)
        else:
            head = rating_fit.head
            stats = self._calibrate(rating_fit, rating_fit.posteriors, rating_fit.indices, lexicon)

        provenance = start.provenance if start else Provenance()
        provenance = extend_provenance(provenance, corpus, self.features, learned)
        if self.plain:
            plain_labels = {"plain speech": plain_indices}
            provenance = extend_provenance(
                provenance, self.plain.corpus, plain_features, plain_labels
            )
        return Predictor(head, rating_fit.grid, stats, lexicon, provenance)

    def _fit_ratings(
        self, rated: Indices, indices: Indices, plain: NDArray[Any], vocabulary: Lexicon
    ) -> _RatingFit:
        """Fit ridge regression on `rated`. If it is empty, use the starting or a uniform head."""
        start, base = self.config.start, self.config.start_rating_head
        if not len(rated):
            grid = start.grid if start else Grid()
            head = base or _make_uniform_head(grid, self.features.pooled.shape[1])
            return _RatingFit(head, grid, rated, np.empty((0, len(grid.cells))))

        pooled, ratings = self.features.pooled[rated], get_ratings(self.corpus)[rated]
        deltas = self.augmented.compute_deltas(self.features, indices)
        if len(plain):
            neutral = vocabulary["neutral"]
            points = np.where(np.isnan(ratings), np.nan_to_num(neutral.center, nan=0.5), ratings)
            neutral_mean = softmax(neutral.compute_log_density(points)).astype(np.float32) @ pooled
            sample = plain[:: len(plain) // _MAX_PLAIN_DELTAS + 1]
            deltas = np.concatenate([deltas, _PLAIN_DELTA_SCALE * (sample - neutral_mean)])
        ridge = RidgeHead(start=(base, start.grid) if base and start else None)
        ridge.fit(pooled, ratings, self._get_speaker_ids(rated), deltas)
        return _RatingFit(
            ridge.linear_, ridge.grid_, rated[ridge.held_out_indices_], ridge.held_out_
        )

    def _make_word_labels(
        self, indices: Indices, rated: Indices, lexicon: Lexicon
    ) -> tuple[Indices, WordLabels, Indices]:
        """Return the clips that have a target, their labels, and the clips whose word was used."""
        corpus, vocabulary, start = self.corpus, load_norms() | lexicon, self.config.start_mixture
        words = vocabulary.select(start.words) if start else Lexicon()
        label_words = Lexicon()
        if self.config.uses_words:
            label_words = define_label_words(corpus, indices, vocabulary)
        words |= label_words
        targets = np.zeros((len(corpus.clips), len(words)))
        if label_words:
            columns = list(map(list(words).index, label_words))
            targets[:, columns] = make_word_targets(corpus, list(label_words))
        with_word = indices[targets[indices].any(axis=1)]
        # A rating without a word counts for the words whose regions it lies in.
        without_word = np.setdiff1d(rated, with_word)
        points = np.nan_to_num(get_ratings(corpus)[without_word], nan=0.5)
        targets[without_word] = words.compute_membership(points)

        labeled = np.union1d(with_word, without_word)
        corpus_ids, _ = pd.factorize(get_origins(corpus)["corpus"].iloc[labeled])
        pooled, speaker_ids = self.features.pooled[labeled], self._get_speaker_ids(labeled)
        return (
            labeled,
            WordLabels(words, pooled, targets[labeled], corpus_ids, speaker_ids),
            with_word,
        )

    def _fit_mixture(
        self, labeled: Indices, labels: WordLabels, rating_fit: _RatingFit, plain: PooledClips
    ) -> tuple[MixtureHead, CalibrationStats]:
        def make_clip_set(clips: PooledClips, indices: Indices | None) -> ClipSet:
            sources = None if indices is None else np.searchsorted(labeled, indices)
            return ClipSet(*clips, rating_fit.head.predict_pooled(clips.pooled), sources)

        sample = labeled[make_sample_slice(len(labeled))]
        clips = make_clip_set(self.features.select(sample), sample)
        _, rows, held_out_rows = np.intersect1d(sample, rating_fit.indices, return_indices=True)
        clips.rating_posterior[rows] = rating_fit.posteriors[held_out_rows]
        grid = rating_fit.grid
        head, predictions = fit_mixture(
            grid,
            labels,
            rating_fit.head,
            (clips, make_clip_set(plain, None), make_clip_set(*self.excerpts.select(labeled))),
            self.augmented.compute_deltas(self.features, labeled),
            self.config.start_mixture,
            learns_words=self.config.uses_words,
            seed=self.config.seed,
        )
        regions = make_regions(grid, labels.words, has_ratings=False)
        density = np.average(labels.targets, axis=0, weights=labels.weights) @ regions
        posteriors = predictions[0].compute_posterior(head)
        stats = self._calibrate(rating_fit, posteriors, sample, labels.words, density)
        return calibrate_mixture(
            head, grid, labels.words, stats, *predictions, neutral_fraction=self.neutral_fraction
        )

    def _calibrate(
        self,
        rating_fit: _RatingFit,
        posteriors: Floats,
        indices: Indices,
        lexicon: Lexicon,
        density: Floats | None = None,
    ) -> CalibrationStats:
        """Return the statistics for the held-out `posteriors` of the clips in `indices`."""
        ratings = get_ratings(self.corpus)[indices]
        if not self.config.uses_ratings:
            ratings = np.full_like(ratings, np.nan)
        neutral = (load_norms() | lexicon)["neutral"]
        stats = calibrate(
            rating_fit.grid, posteriors, ratings, self.features.pooled[indices], neutral
        )
        if density is not None:
            stats = replace(stats, rating_density=density)
        start = self.config.start
        return merge_calibration(stats, len(indices), start) if start else stats

    def _get_speaker_ids(self, indices: Indices) -> Indices:
        return pd.factorize(self.corpus.clips["speaker"].iloc[indices], sort=True)[0]


def _make_uniform_head(grid: Grid, feature_count: int) -> LinearHead:
    shapes = [(0, feature_count), (0,), (0, len(grid.cells)), (len(grid.cells),)]
    return LinearHead(*(np.zeros(shape, np.float32) for shape in shapes))


def _sample(corpus: Corpus, indices: Indices, max_count: int) -> Indices:
    """Return at most `max_count` evenly spaced clips, of each corpus by its weight."""
    if len(indices) <= max_count:
        return indices
    weights = weigh_by_corpus(pd.factorize(get_origins(corpus)["corpus"].iloc[indices])[0])
    positions = (np.arange(max_count) + 0.5) * weights.sum() / max_count
    return np.unique(indices[np.searchsorted(weights.cumsum(), positions)])
