"""Fitting and prediction in the folds of a split plan."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from affectmap.audio.source import Recording
from affectmap.avd.grid import softmax
from affectmap.avd.lexicon import Lexicon
from affectmap.avd.results import Results
from affectmap.avd.scale import DIMENSIONS, Floats, Indices, Mask
from affectmap.errors import InputError
from affectmap.evaluation.baselines import predict_linear_baselines
from affectmap.evaluation.scoring import (
    DIRECT_HEAD,
    SHIFT_PREFIX,
    get_confidence_column,
    get_word_column,
    make_prediction_table,
)
from affectmap.evaluation.vocabulary import Vocabulary
from affectmap.inference.adaptation import Baseline
from affectmap.metrics.splits import (
    Fold,
    SplitPlan,
    check_leaks,
    find_overlapping_segments,
    join_names,
)
from affectmap.model.model import Model, Predictor
from affectmap.model.network import NetworkHead
from affectmap.training.config import TrainingConfig
from affectmap.training.features import Features, extract_features
from affectmap.training.fingerprints import make_audio_keys, make_name_keys, make_speaker_keys
from affectmap.training.trainer import Trainer
from affectmap.training.workspace import (
    IN_MEMORY,
    MIN_CLIPS_FOR_BLAS_THREADS,
    Workspace,
    limit_blas_threads,
)
from affectmap.utils.parallel import count_usable_cores

Columns = dict[str, NDArray[Any]]

_SOURCE_COLUMNS = ["file", "base_directory", "start", "end", "channel", "speech_seconds"]
# In these layouts, equal speaker names in two corpora need not be the same person.
_GENERIC_LAYOUTS = {"manifest", "audformat"}
# Official splits contain a few duplicate recordings.
_MAX_OFFICIAL_DUPLICATE_FRACTION = 0.05
# Corpora with one naming scheme, such as RAVDESS and BanglaSER, match in a few clips by chance. A
# converted copy of the training data matches in at least this fraction of a speaker's clips.
_MIN_NAME_MATCH_FRACTION = 0.25
_MAX_PARALLEL_FITS = 5  # Each holds copies of the features.


@dataclass(frozen=True, eq=False)
class CrossValidator:
    """Fills the prediction table for a trained model, or for one that it trains in each fold.

    Attributes:
        plan: The folds, restricted to clips with usable audio.
        baseline_recordings: Calm clips for adaptation. They are not tested.
    """

    plan: SplitPlan
    model_or_trainer: Model | Trainer
    features: Features
    baseline_recordings: Sequence[Recording]
    notes: tuple[str, ...]

    @classmethod
    def prepare(
        cls,
        plan: SplitPlan,
        subject: Model | TrainingConfig,
        baseline_recordings: Sequence[Recording] = (),
        workspace: Workspace = IN_MEMORY,
        features: Features | None = None,
    ) -> Self:
        """Encode the audio, unless `features` is given, and check it for leaks.

        Raises:
            InputError: There is a leak, or no test clip is usable.
        """
        corpus = plan.corpus
        source: Model | Trainer
        if isinstance(subject, Model):
            source, projection = subject, subject.frame_projection
            features = extract_features(corpus.clips, subject.encoder, None, projection, workspace)
        else:
            train_indices = _merge_indices(fold.train_indices for fold in plan.folds)
            source = Trainer.prepare(corpus, train_indices, subject, workspace, features)
            features = source.features
        planned_indices = _merge_indices(fold.test_indices for fold in plan.folds)
        is_baseline = _find_baseline_clips(corpus.clips, baseline_recordings)
        plan = plan.restrict(features.usable, features.usable & ~is_baseline)
        if not plan.folds:
            raise InputError(f"No test clip of {corpus.name} is left to score.")

        test_indices = _merge_indices(fold.test_indices for fold in plan.folds)
        model = subject if isinstance(subject, Model) else subject.start
        notes = _check_training_overlap(model, plan, features, test_indices) if model else []
        notes += check_leaks(plan, features.digests)
        if count := np.count_nonzero(~features.usable[planned_indices]):
            notes.append(
                f"Not scored, because the audio is broken, silent or too short: {count:,}."
            )
        if count := np.count_nonzero(~features.detected[test_indices]):
            notes.append(f"Scored, though `analyze` would find no speech in them: {count:,}.")
        return cls(plan, source, features, baseline_recordings, tuple(notes))

    def count_parallel_fits(self) -> int:
        """Return how many threads may call `predict` at once.

        A large corpus uses the cores within one fit, and a network seeds a global generator.
        """
        source = self.model_or_trainer
        is_linear = isinstance(source, Model) or source.linear_trainer is not None
        is_small = len(self.plan.corpus.clips) < MIN_CLIPS_FOR_BLAS_THREADS
        return min(count_usable_cores(), _MAX_PARALLEL_FITS) if is_linear and is_small else 1

    def predict(
        self,
        folds: Sequence[Fold],
        vocabulary: Vocabulary,
        *,
        linear_baselines: bool = False,
        train_mask: Mask | None = None,
        distorted_features: Mapping[str, Features] | None = None,
    ) -> pd.DataFrame:
        """Fit one model and return the prediction table of its test clips.

        Args:
            folds: One element of `plan.group_folds()`.
            linear_baselines: Also fit linear classifiers on the word labels.
            train_mask: The clips that may be trained on. All clips' ratings still define words.
            distorted_features: The features of distorted copies, by distortion.

        Returns:
            The table. `attrs["learned_from"]` describes the model's training data.
        """
        corpus, train, dev = self.plan.corpus, folds[0].train_indices, folds[0].dev_indices
        lexicon = vocabulary.make_lexicon(corpus, train)
        if train_mask is not None:
            train, dev = train[train_mask[train]], dev[train_mask[dev]]
        source = self.model_or_trainer
        model = source if isinstance(source, Model) else source.fit(train, dev, vocabulary.words)
        table = make_prediction_table(corpus, folds)
        test = table.index.to_numpy()
        table = table.join(self._predict_distribution(model, lexicon, test)).assign(
            **(self._predict_linear(train, test, vocabulary.words) if linear_baselines else {}),
            **self._predict_head_classes(model, vocabulary.words, test),
            **self._measure_shifts(model, distorted_features or {}, test),
        )
        suffix = "" if model is source else ", training folds"
        table.attrs["learned_from"] = model.provenance.describe_training_data() + suffix
        return table

    def _predict_distribution(
        self, model: Predictor, lexicon: Lexicon, test: Indices
    ) -> pd.DataFrame:
        """Return the columns that `analyze` gives."""
        classifier = model.make_classifier(lexicon, warn=False)
        baseline = Baseline({}, {})
        if isinstance(model, Model):
            baseline = Baseline.measure(model, self.baseline_recordings)
        clips = self.plan.corpus.clips.iloc[test].reindex(columns=["speaker", "channel"])
        results = []
        for index, speaker, channel in clips.itertuples():
            bias = baseline.get_logit_bias(
                None if pd.isna(speaker) else speaker, None if pd.isna(channel) else int(channel)
            )
            posterior = self.features.predict(model, index).apply_logit_bias(bias)
            results.append(classifier.make_result(posterior, file=None, adapted=bias is not None))
        table = Results(results, lexicon).to_dataframe()
        return table.drop(columns=[*_SOURCE_COLUMNS, "speaker", "text"]).set_index(test)

    def _predict_linear(self, train: Indices, test: Indices, words: Sequence[str]) -> Columns:
        labels, pooled = self.plan.corpus.clips["word"], self.features.pooled
        train = train[labels.iloc[train].isin(words)]
        train_words = np.array(labels.iloc[train].tolist())
        with limit_blas_threads(len(train)):
            by_route = predict_linear_baselines(pooled[train], train_words, pooled[test])
        return {get_word_column(route): column for route, column in by_route.items()}

    def _predict_head_classes(
        self, model: Predictor, words: Sequence[str], test: Indices
    ) -> Columns:
        """Return the output of a classifier head itself, without the AVD grid."""
        head = model.head
        if not isinstance(head, NetworkHead) or set(head.words).isdisjoint(words):
            return {}
        is_scored = np.isin(head.words, words)

        def predict_clip(index: int) -> Floats:
            windows = self.features.get_windows(index)
            logits = np.array([head.outputs(pooled, frames) for _, pooled, frames in windows])
            weights = [window.seconds for window in windows]
            return np.asarray(np.average(softmax(logits[:, is_scored]), axis=0, weights=weights))

        probabilities = np.array([predict_clip(index) for index in test])
        classes = np.array(head.words)[is_scored]
        return {
            get_word_column(DIRECT_HEAD): classes[probabilities.argmax(axis=1)],
            get_confidence_column(DIRECT_HEAD): probabilities.max(axis=1),
        }

    def _measure_shifts(
        self, model: Predictor, distorted_features: Mapping[str, Features], test: Indices
    ) -> Columns:
        """Return each distortion's largest change over the dimensions. NaN for an unusable copy."""

        def predict_points(features: Features) -> Floats:
            points = np.full((len(test), len(DIMENSIONS)), np.nan)
            for row in np.flatnonzero(features.usable[test]):
                points[row] = model.grid.compute_mean(
                    features.predict(model, test[row]).probabilities
                )
            return points[:, model.grid.axes]

        if not distorted_features:
            return {}
        original = predict_points(self.features)
        return {
            SHIFT_PREFIX + name: np.abs(predict_points(features) - original).max(axis=1)
            for name, features in distorted_features.items()
        }


def _merge_indices(arrays: Iterable[Indices]) -> Indices:
    return np.unique(np.concatenate(list(arrays)))


def _find_baseline_clips(clips: pd.DataFrame, recordings: Sequence[Recording]) -> Mask:
    """Return which clips overlap a baseline recording, and so would be adapted to themselves."""
    if not recordings:
        return np.zeros(len(clips), bool)
    rows = [(item.file, item.span.start, item.span.end, item.span.channel) for item in recordings]
    segments = pd.DataFrame(rows, columns=["audio", "start", "end", "channel"])
    return find_overlapping_segments(clips, segments)


def _check_training_overlap(
    model: Model, plan: SplitPlan, features: Features, test: Indices
) -> list[str]:
    """Raise `InputError` if `model` was trained on test data. Return notes if it may have been."""
    corpus, contains = plan.corpus, model.provenance.contains
    clips = corpus.clips.iloc[test]
    remedy = "Test it on other speakers, or omit `model` and `start` to train in each fold."
    notes = []
    has_same_name = pd.Series(contains(make_name_keys(corpus, features))[test], clips.index)
    speaker_fractions = has_same_name.groupby(clips["speaker"], dropna=False).transform("mean")
    is_converted = has_same_name & (speaker_fractions >= _MIN_NAME_MATCH_FRACTION)
    is_same_clip = contains(make_audio_keys(features))[test] | is_converted.to_numpy()
    if count := np.count_nonzero(has_same_name & ~is_same_clip):
        notes.append(
            f"{count:,} test clips share a name, speaker and duration with a training clip, but "
            "not its audio. Most clips of their speakers do not, so this is taken for chance."
        )
    if is_same_clip.any():
        message = (
            f"The model was trained on {is_same_clip.sum():,} of the {len(clips):,} test clips: "
            f"{join_names(clips['id'][is_same_clip].tolist(), 5)}."
        )
        if not plan.is_official or is_same_clip.mean() > _MAX_OFFICIAL_DUPLICATE_FRACTION:
            raise InputError(f"{message} {remedy}")
        notes.append(message)
    notes += [
        f"The model was trained on {part.corpus}, whose clips and speakers cannot be checked here."
        for part in model.provenance.training_sets
        if not part.clip_count and part.layout == corpus.layout
    ]
    same_speaker = clips[contains(make_speaker_keys(corpus))[test] & clips["speaker"].notna()]
    if len(same_speaker):
        names = join_names(same_speaker["speaker"].unique().tolist(), 5)
        message = f"The model was trained on speakers with the names of test speakers: {names}."
        layouts = set(same_speaker["layout"]) if corpus.layout == "merged" else {corpus.layout}
        if not plan.is_official and layouts - _GENERIC_LAYOUTS:
            raise InputError(f"{message} {remedy}")
        notes.append(f"{message} If they are the same people, these scores are too high.")
    return notes
