"""Scores any number of clips in order, on this machine's cores or on a cluster."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from affectmap.audio.source import Recording
from affectmap.avd.lexicon import Lexicon
from affectmap.errors import InputError
from affectmap.inference.adaptation import Baseline
from affectmap.inference.clips import CORRUPT_MESSAGE, Clip
from affectmap.inference.recordings import RecordingPredictor, predict_on_cluster
from affectmap.inference.results import ClipResult, Prediction
from affectmap.inputs.lexicon import read_lexicon
from affectmap.model.classifier import WordClassifier
from affectmap.model.model import LexiconSource, Model, Words
from affectmap.model.serialization import find_bundled_model
from affectmap.utils.progress import ProgressCallback

_NOT_ADAPTED = "not adapted: it does not match exactly one speaker of the baseline"

logger = logging.getLogger("affectmap")

_last_classifiers = WeakKeyDictionary[Model, WordClassifier]()


class ClassifierRegistry:
    """The classifier of the chosen words for each model that a run's posteriors may come from.

    Args:
        model: The model that scores audio.
        model_id: The id of `model`.
        words: As in `Analyzer.analyze`.
        lexicon: As in `Analyzer.analyze`.
        allow_bundled: Whether stored distributions may come from any bundled model.

    Attributes:
        lexicon: The chosen words, as `model` defines them. Their names are the same for any model.
    """

    def __init__(
        self,
        model: Model,
        model_id: str,
        words: Words | None,
        lexicon: LexiconSource | None,
        *,
        allow_bundled: bool,
    ) -> None:
        # Both may be needed for a second model, and an iterator or a pipe can be read only once.
        self._words = words if words is None or isinstance(words, str) else list(words)
        self._given_lexicon = (
            lexicon if isinstance(lexicon, Lexicon | None) else read_lexicon(lexicon)
        )
        self.lexicon = model.resolve_lexicon(self._words, self._given_lexicon)
        self.model_id, self._allow_bundled = model_id, allow_bundled
        self._models = {self.model_id: model}
        self._classifiers: dict[str, WordClassifier] = {}
        if not allow_bundled:  # Otherwise its warnings might concern a model that labels no row.
            self.get_classifier(self.model_id)

    def get_model(self, model_id: str) -> Model:
        """Return the model with this id, or raise `InputError` if the run may not use it."""
        if model_id not in self._models:
            model = find_bundled_model(model_id) if self._allow_bundled else None
            if model is None:
                raise InputError(
                    f"The stored distributions come from the model {model_id}, not from this one "
                    f"({self.model_id}). Use the model that made them."
                )
            logger.info(
                "Stored distributions keep the bundled model that made them: %s.", model.name
            )
            self._models[model_id] = model
        return self._models[model_id]

    def get_classifier(self, model_id: str) -> WordClassifier:
        """Return the classifier with that model's own calibration and word definitions."""
        if model_id not in self._classifiers:
            model = self.get_model(model_id)
            lexicon = model.resolve_lexicon(self._words, self._given_lexicon)
            self._classifiers[model_id] = _get_cached_classifier(model, lexicon)
        return self._classifiers[model_id]


def _get_cached_classifier(model: Model, lexicon: Lexicon) -> WordClassifier:
    """Return the model's last classifier if its words are the same, and otherwise a new one.

    Making one takes milliseconds, which matters to a caller that scores one clip at a time.
    """
    classifier = _last_classifiers.get(model)
    if classifier is None or list(classifier.words.values()) != list(lexicon.values()):
        classifier = model.make_classifier(lexicon)
        if not model.find_uncovered_words(lexicon):  # Otherwise each run must log its warning.
            _last_classifiers[model] = classifier
    return classifier


@dataclass(frozen=True, eq=False)
class BatchScorer:
    """Scores clips with one model and one choice of words.

    Attributes:
        embedding: Whether results keep the encoder's features.
        cluster: The address of a Dask scheduler, whose workers then decode and encode.
    """

    model: Model
    classifiers: ClassifierRegistry
    baseline: Baseline
    predictor: RecordingPredictor
    embedding: bool = False
    cluster: str | None = None

    def score_clips(self, clips: Iterable[Clip], advance: ProgressCallback) -> Iterator[ClipResult]:
        """Yield each result as soon as it is ready, reading a few clips per core ahead."""
        pending = deque[Clip]()
        unadapted_count = 0

        def iter_recordings() -> Iterator[Recording | None]:
            for clip in clips:
                clip = self._validate_stored(clip, clip.model_id) if clip.model_id else clip
                if not clip.prediction and not self.cluster:
                    self.model.encoder.load()  # Here, so that Ctrl-C can stop a first download.
                pending.append(clip)
                yield None if clip.prediction else clip.recording

        for prediction in self._iter_predictions(iter_recordings(), advance):
            clip = pending.popleft()
            prediction = prediction or clip.prediction
            assert prediction
            result = self._make_result(clip, prediction)
            if self.baseline.logit_biases and result.word and not result.adapted:
                unadapted_count += 1
                result = result.with_note(_NOT_ADAPTED)
            yield result
        if unadapted_count:
            logger.warning(
                "Rows that match no speaker of the baseline and are not adapted: %d.",
                unadapted_count,
            )

    def _validate_stored(self, clip: Clip, model_id: str) -> Clip:
        """Return a clip with a stored distribution, if that is valid for this run."""
        model = self.classifiers.get_model(model_id)
        if self.baseline.logit_biases:
            raise InputError(
                "Stored distributions keep the baseline that they were made with. "
                "Leave out `baseline`, or analyze the audio again."
            )
        posterior = clip.prediction and clip.prediction.posterior
        if posterior and len(posterior.probabilities) != len(model.grid.cells):
            return Clip.from_error(clip.file or "", CORRUPT_MESSAGE, clip.columns)
        return clip

    def _iter_predictions(
        self, recordings: Iterable[Recording | None], advance: ProgressCallback
    ) -> Iterator[Prediction | None]:
        if self.cluster:
            return predict_on_cluster(
                self.model, recordings, advance, embedding=self.embedding, cluster=self.cluster
            )
        return self.predictor.predict_each(recordings, advance, embedding=self.embedding)

    def _make_result(self, clip: Clip, prediction: Prediction) -> ClipResult:
        path = clip.recording.file or clip.columns.get("member")
        speaker = clip.recording.speaker or self.baseline.find_speaker(path, prediction.channel)
        columns = dict(clip.columns)
        text = columns.pop("text", None)
        prediction = replace(
            prediction.apply_logit_bias(self.baseline.get_logit_bias(speaker, prediction.channel)),
            file=clip.file,
            base_directory=clip.base_directory,
            speaker=speaker,
            text=None if text is None else str(text),
        )
        model_id = clip.model_id or self.classifiers.model_id
        return prediction.to_result(self.classifiers.get_classifier(model_id), model_id, columns)
