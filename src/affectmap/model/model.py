"""A trained model: an encoder, a head, and statistics of its training data."""

import hashlib
import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from affectmap.audio.signal import SAMPLE_RATE, Samples
from affectmap.avd.grid import Grid
from affectmap.avd.lexicon import DEFAULT_WORDS, Lexicon
from affectmap.encoders.encoder import Encoder
from affectmap.inputs.lexicon import load_norms, read_lexicon
from affectmap.model.calibration import CalibrationStats
from affectmap.model.classifier import WordClassifier
from affectmap.model.head import EncodedWindow, FrameProjection, Head
from affectmap.model.posterior import Posterior
from affectmap.model.provenance import Provenance
from affectmap.utils.files import StrPath

Words = str | Iterable[str]
"""Names of words, or `a,b,c`."""

LexiconSource = StrPath | Lexicon

# A word is covered if its region holds this fraction of the training clips, or this many.
_MIN_COVERAGE, _MIN_COVERING_CLIPS = 0.03, 200
_MAX_LISTED_WORDS = 10

logger = logging.getLogger("affectmap")


@dataclass(frozen=True, eq=False)
class Predictor:
    """Predicts a posterior over AVD from the features of a window. Threads may share one.

    Attributes:
        lexicon: The model's own definitions of the words of its training data.
        frame_projection: What makes the input of a head that reads a sequence of frames.
    """

    head: Head
    grid: Grid
    calibration: CalibrationStats
    lexicon: Lexicon
    provenance: Provenance
    frame_projection: FrameProjection | None = None

    def predict_encoded(self, window: EncodedWindow) -> Posterior:
        ood_score = float(self.calibration.compute_ood_score(window.pooled))
        return Posterior(self.head.predict_proba(window), ood_score)

    @property
    def vocabulary(self) -> Lexicon:
        """The built-in words, overridden by the model's own."""
        return load_norms() | self.lexicon

    def resolve_lexicon(self, words: Words | None, lexicon: LexiconSource | None) -> Lexicon:
        """Return `words` as `lexicon` or else the vocabulary defines them, or all of `lexicon`."""
        if lexicon is None:
            return self.vocabulary.select(DEFAULT_WORDS if words is None else words)
        given = lexicon if isinstance(lexicon, Lexicon) else read_lexicon(lexicon)
        return given if words is None else (self.vocabulary | given).select(words)

    def find_uncovered_words(self, words: Lexicon) -> list[str]:
        """Return the words whose regions hold too little of the training data."""
        clip_count = sum(training_set.clip_count for training_set in self.provenance.training_sets)
        min_coverage = min(_MIN_COVERAGE, _MIN_COVERING_CLIPS / max(clip_count, 1))
        return [
            name
            for name, word in words.items()
            if self.calibration.compute_coverage(self.grid, word) < min_coverage
        ]

    def make_classifier(self, words: Lexicon, *, warn: bool = True) -> WordClassifier:
        """Return a classifier of `words`. With `warn`, log those that are not covered."""
        uncovered = self.find_uncovered_words(words)
        classifier = WordClassifier(self.grid, self.calibration, words, uncovered)
        if uncovered and warn:
            listed = ", ".join(uncovered[:_MAX_LISTED_WORDS])
            if len(uncovered) > _MAX_LISTED_WORDS:
                listed += f" and {len(uncovered) - _MAX_LISTED_WORDS:,} more"
            logger.warning(
                "The model's training data hardly covers %s, so rows with %s are unsure.",
                listed,
                "these words" if len(uncovered) > 1 else "this word",
            )
        return classifier


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(Predictor):
    """A predictor with the encoder that computes its features from speech.

    Attributes:
        name: What reports call the model: a bundled model's name, or that of its directory.
    """

    encoder: Encoder
    name: str = ""

    def predict_window(self, samples: Samples) -> Posterior:
        return self.predict_encoded(self.encode_window(samples))

    def encode_window(self, samples: Samples) -> EncodedWindow:
        return encode_samples(self.encoder, self.frame_projection, samples)


def encode_samples(
    encoder: Encoder, frame_projection: FrameProjection | None, samples: Samples
) -> EncodedWindow:
    """Encode one window of speech."""
    seconds = len(samples) / SAMPLE_RATE
    if frame_projection is None:
        return EncodedWindow(seconds, encoder.pooled(samples))
    frames = encoder.frames(samples)
    return EncodedWindow(seconds, encoder.pool(frames), frame_projection(frames))


def compute_model_id(model: Model) -> str:
    """Return a short hash of a model. Any change to training changes its calibration."""
    digest = hashlib.sha256(json.dumps(model.encoder.settings.to_dict(), sort_keys=True).encode())
    for array in model.calibration.to_arrays().values():
        digest.update(np.ascontiguousarray(array).data)
    return f"m{digest.hexdigest()[:12]}"  # The letter keeps spreadsheets from parsing a number.
