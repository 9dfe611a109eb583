"""Fitting models on any clips of one corpus, whose audio is encoded once."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from affectmap.avd.lexicon import Lexicon
from affectmap.corpora import Corpus
from affectmap.errors import InputError
from affectmap.inputs.lexicon import load_norms
from affectmap.model.model import Model, Predictor
from affectmap.model.provenance import Provenance
from affectmap.model.readout import CLASSIFIER
from affectmap.training.calibration import calibrate
from affectmap.training.cell_softmax import make_sample_slice
from affectmap.training.config import TrainingConfig
from affectmap.training.extraction import AUGMENTATION
from affectmap.training.feature_store import FeatureStore
from affectmap.training.features import NO_INDICES, Features, Indices, extract_features
from affectmap.training.fingerprints import extend_provenance
from affectmap.training.linear_training import LinearTrainer
from affectmap.training.options import RIDGE
from affectmap.training.targets import (
    MIN_CLIPS,
    MIN_CLIPS_PER_WORD,
    TrainingData,
    count_votes,
    get_ratings,
    make_rated_grid,
    make_word_targets,
    measure_corpus_words,
    select_rated,
    split_validation,
)
from affectmap.training.workspace import IN_MEMORY, Workspace, limit_blas_threads, make_file_name


@dataclass(frozen=True, eq=False)
class Trainer:
    """A corpus with its features, and the configuration of the models to fit on it.

    Attributes:
        linear_trainer: What fits the default head.
        augmented: The features of distorted copies, for a network with augmentation.
    """

    corpus: Corpus
    config: TrainingConfig
    features: Features
    linear_trainer: LinearTrainer | None = None
    augmented: Features | None = None
    workspace: Workspace = IN_MEMORY

    @classmethod
    def prepare(
        cls,
        corpus: Corpus,
        indices: Indices,
        config: TrainingConfig,
        workspace: Workspace = IN_MEMORY,
        features: Features | None = None,
    ) -> Self:
        """Encode the corpus, unless its `features` are given.

        Args:
            indices: All clips that any fit will learn from.

        Raises:
            InputError: The labels are insufficient, which is found before any audio is encoded.
        """
        config = config.resolve_targets(corpus, indices)
        clips, encoder, projection = corpus.clips, config.encoder, config.make_frame_projection()
        features = features or extract_features(clips, encoder, None, projection, workspace)
        linear_trainer = augmented = None
        if config.head == RIDGE:
            linear_trainer = LinearTrainer.prepare(corpus, indices, config, features, workspace)
        if config.training.augment:
            distortion = (AUGMENTATION, config.seed)
            augmented = extract_features(clips, encoder, distortion, projection, workspace)
        return cls(corpus, config, features, linear_trainer, augmented, workspace)

    def fit(
        self,
        indices: Indices,
        dev_indices: Indices = NO_INDICES,
        words: Sequence[str] | None = None,
    ) -> Predictor:
        """Learn from every clip in `indices` that has a label of the configured kinds.

        Args:
            dev_indices: Clips for a network's early stopping. The default is some of the speakers.
            words: What a classifier tells apart. The default is all the words of these clips.

        Returns:
            A `Model`, unless the features are precomputed and there is no encoder.
        """
        if not self.linear_trainer:
            indices = np.union1d(indices, dev_indices)
        indices = indices[self.features.usable[indices]]
        with limit_blas_threads(len(indices)):
            if self.linear_trainer:
                predictor = self.linear_trainer.fit(indices)
            else:
                predictor = self._fit_network(indices, dev_indices, words)
        if isinstance(self.config.encoder, FeatureStore):
            return predictor
        return Model(**vars(predictor), encoder=self.config.encoder)

    def _fit_network(
        self, indices: Indices, dev_indices: Indices, words: Sequence[str] | None
    ) -> Predictor:
        """Fit a named network or a user's estimator."""
        corpus, config, features = self.corpus, self.config, self.features
        lexicon = measure_corpus_words(corpus, indices, MIN_CLIPS_PER_WORD)
        names = list(words or lexicon)
        # torch and scikit-learn take seconds to import, and the default head needs neither.
        if isinstance(config.head, str):
            from affectmap.training.networks.fitting import fit_network

            classifies = config.training.objective == CLASSIFIER
            data = self._make_training_data(indices, dev_indices, names if classifies else None)
            checkpoint = self._get_checkpoint_path(data)
            head, held_out = fit_network(config, features, self.augmented, data, checkpoint)
        else:
            from affectmap.training.estimators import fit_estimator, is_classifier

            classifies = is_classifier(config.head)
            data = self._make_training_data(indices, dev_indices, names if classifies else None)
            head, held_out = fit_estimator(config.head, features, data)

        learned = np.r_[data.train_indices, data.validation_indices]
        learned = np.union1d(select_rated(corpus, indices), learned)
        ratings = get_ratings(corpus)[data.validation_indices]
        pooled = features.pooled[learned[make_sample_slice(len(learned))]]
        stats = calibrate(data.grid, held_out, ratings, pooled, (load_norms() | lexicon)["neutral"])
        labels = {"words" if data.words else "ratings": learned}
        provenance = extend_provenance(Provenance(), corpus, features, labels)
        projection = features.frame_projection if config.reads_frames else None
        return Predictor(head, data.grid, stats, lexicon, provenance, projection)

    def _make_training_data(
        self, indices: Indices, dev_indices: Indices, names: list[str] | None
    ) -> TrainingData:
        """Return targets over the words in `names`, or the ratings if it is None."""
        corpus = self.corpus
        grid, words = make_rated_grid(get_ratings(corpus)[indices]), Lexicon()
        if names is not None:
            defined = load_norms() | measure_corpus_words(corpus, indices)
            present = set(corpus.clips["word"].iloc[indices]) & set(defined)
            words = Lexicon(defined[name] for name in names if name in present)
            targets = make_word_targets(corpus, list(words), vote_weight=0)
            if self.config.training.soft_labels:
                votes = count_votes(corpus, list(words))
                if not votes.any():
                    raise InputError(f"{corpus.name} has no raters' votes, which soft labels need.")
                totals = votes.sum(axis=1, keepdims=True)
                targets = np.where(totals > 0, votes / totals.clip(1), targets)
            indices = indices[targets[indices].any(axis=1)]
            if len(words) < 2 or len(indices) < MIN_CLIPS:
                raise InputError(
                    f"A classifier needs {MIN_CLIPS} clips of at least two words, and "
                    f"{corpus.name} has {len(indices)} of {len(words)}. Give it a word column."
                )
        else:
            targets = get_ratings(corpus)[:, grid.axes]
            indices = indices[~np.isnan(targets[indices]).all(axis=1)]
        split = split_validation(corpus, indices, dev_indices, self.config.seed)
        return TrainingData(grid, targets, words, *split)

    def _get_checkpoint_path(self, data: TrainingData) -> Path | None:
        """Return a path that depends on every input, so that no other fit resumes from it."""
        if self.workspace.directory is None:
            return None
        arrays = (data.targets, data.train_indices, data.validation_indices)
        inputs = ["".join(self.features.digests).encode(), *(array.tobytes() for array in arrays)]
        settings = (str(self.config), self.config.encoder.settings.revision, self.config.seed)
        name = make_file_name(settings, list(map(zlib.crc32, inputs)))
        return self.workspace.directory / f"{name}.checkpoint"
