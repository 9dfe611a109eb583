"""How a model is to be trained, apart from the labeled corpus."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any, Protocol, Self, runtime_checkable

from affectmap.avd.lexicon import Lexicon
from affectmap.corpora import Corpus
from affectmap.encoders.encoder import Encoder
from affectmap.encoders.settings import choose_encoder
from affectmap.errors import InputError
from affectmap.inputs.lexicon import load_norms, read_lexicon
from affectmap.model.head import FrameProjection
from affectmap.model.linear import LinearHead, MixtureHead
from affectmap.model.model import LexiconSource, Model
from affectmap.model.serialization import load_model
from affectmap.training.feature_store import FeatureSource, FeatureStore, is_precomputed
from affectmap.training.features import Indices
from affectmap.training.options import HEADS, NETWORKS, RIDGE, TARGETS, Training
from affectmap.training.sketch import make_frame_projection
from affectmap.training.targets import (
    MIN_CLIPS_PER_WORD,
    define_label_words,
    get_ratings,
    make_rated_grid,
    measure_corpus_words,
    select_rated,
)
from affectmap.training.top_block import TopBlock, expose_top_block_input
from affectmap.utils.files import StrPath

Targets = str | Iterable[str]
"""`ratings`, `words` or both, as `ratings,words` or as a sequence."""


@runtime_checkable
class Estimator(Protocol):
    """Anything that follows scikit-learn's conventions."""

    def fit(self, X: Any, y: Any, /) -> Any: ...
    def predict(self, X: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class TrainingConfig:
    """The options of `train`, validated.

    Attributes:
        start: The model to improve on.
        targets: The kinds of label to learn from. Empty until `resolve_targets` sets the default.
        neutral: The paths of plain speech.
        lexicon: The user's definitions of words.
    """

    encoder: Encoder | FeatureStore
    head: str | Estimator = RIDGE
    start: Model | None = None
    seed: int = 0
    training: Training = field(default_factory=Training)
    targets: frozenset[str] = frozenset()
    neutral: tuple[StrPath, ...] = ()
    lexicon: Lexicon = field(default_factory=Lexicon)

    @classmethod
    def from_options(
        cls,
        features: FeatureSource | None = None,
        layers: Sequence[int] | None = None,
        head: str | Estimator = RIDGE,
        start: StrPath | None = None,
        seed: int = 0,
        training: Training | None = None,
        *,
        targets: Targets | None = None,
        neutral: StrPath | Iterable[StrPath] = (),
        lexicon: LexiconSource | None = None,
    ) -> Self:
        """Validate the arguments of `train` or `evaluate`, or raise `InputError`."""
        training = training or Training()
        check_head(head)
        if seed < 0:
            raise InputError(f"`seed` is {seed}. Use 0 or more.")
        if head not in NETWORKS and (changed := training.get_changed_options()):
            raise InputError(
                f"`{next(iter(changed))}` is for a network. Set `head` to {' or '.join(NETWORKS)}."
            )
        target_set = _parse_targets(targets)
        neutral_paths = (neutral,) if isinstance(neutral, str | os.PathLike) else tuple(neutral)
        if head != RIDGE and ("words" in target_set or neutral_paths):
            raise InputError(
                "Only the default head learns from `targets` words and from `neutral`. "
                "For a network on words, use the objective `classifier`."
            )
        if start is None:
            config = cls.from_encoder(open_features(features, layers), head, seed, training)
        elif features is not None or layers:
            raise InputError(
                "The model in `start` sets the features. Omit `features` and `layers`."
            )
        else:
            model = load_model(start)
            if head != RIDGE or not isinstance(model.head, LinearHead | MixtureHead):
                raise InputError(
                    "Only a ridge head can start from a model, and from a ridge model."
                )
            config = cls(model.encoder, head, model, seed)
        if neutral_paths:
            config.require_encoder("`neutral`")
        if not isinstance(lexicon, Lexicon):
            lexicon = Lexicon() if lexicon is None else read_lexicon(lexicon)
        return replace(config, targets=target_set, neutral=neutral_paths, lexicon=lexicon)

    @classmethod
    def from_encoder(
        cls, encoder: Encoder | FeatureStore, head: str | Estimator, seed: int, training: Training
    ) -> Self:
        """Raise `InputError` for what cannot run here, before any audio is encoded."""
        if head in NETWORKS:
            _require_torch(training.device)
        config = cls(encoder, head, None, seed, training)
        if isinstance(encoder, Encoder) and encoder.settings.adapter and config.reads_frames:
            raise InputError(
                f"{encoder.settings} gives one vector for each window, but a sequence network and "
                "`fine_tune` need features over time. Set `features` to whisper."
            )
        if training.fine_tune:
            exposed = expose_top_block_input(config.require_encoder("`fine_tune`"))
            config = replace(config, encoder=exposed)
        if training.augment:
            config.require_encoder("`augment`")
        if isinstance(encoder, FeatureStore) and config.reads_frames and not encoder.has_frames:
            raise InputError(
                f"A {head} needs features over time, but {encoder.settings} has one vector for "
                "each clip. Use another head, or give time × features for each clip."
            )
        return config

    def require_encoder(self, purpose: str) -> Encoder:
        """Return the encoder, or raise `InputError` if the features are precomputed."""
        if isinstance(self.encoder, FeatureStore):
            raise InputError(
                f"{purpose} needs an encoder to run on audio, but the features are precomputed. "
                "Omit it, or name an encoder in `features`."
            )
        return self.encoder

    def resolve_targets(self, corpus: Corpus, indices: Indices) -> Self:
        """Apply the default of `targets`, and raise `InputError` if the clips lack those labels."""
        has_words = corpus.clips["word"].iloc[indices].notna().any()
        is_words_only = self.head == RIDGE and has_words and not len(select_rated(corpus, indices))
        default = frozenset({"words" if is_words_only else "ratings"})
        config = replace(self, targets=self.targets or default)
        if config.uses_ratings:
            make_rated_grid(get_ratings(corpus)[indices])
        if config.uses_words:
            define_label_words(corpus, indices, load_norms() | self.make_lexicon(corpus, indices))
        return config

    def make_lexicon(self, corpus: Corpus, indices: Indices) -> Lexicon:
        """Return the starting model's words, overridden by measured ones and then by the user's."""
        measured = measure_corpus_words(corpus, select_rated(corpus, indices), MIN_CLIPS_PER_WORD)
        return (self.start.lexicon if self.start else Lexicon()) | measured | self.lexicon

    @property
    def uses_ratings(self) -> bool:
        return "ratings" in self.targets

    @property
    def uses_words(self) -> bool:
        return "words" in self.targets

    @property
    def start_mixture(self) -> MixtureHead | None:
        """The starting model's head, if it is a mixture."""
        head = self.start.head if self.start else None
        return head if isinstance(head, MixtureHead) else None

    @property
    def start_rating_head(self) -> LinearHead | None:
        """The starting model's head from ratings, which a mixture contains."""
        if self.start_mixture:
            return self.start_mixture.rating_head
        head = self.start.head if self.start else None
        return head if isinstance(head, LinearHead) else None

    @property
    def is_network(self) -> bool:
        return self.head in NETWORKS

    @property
    def reads_frames(self) -> bool:
        return self.is_network and (self.head != "mlp" or self.training.fine_tune)

    def make_frame_projection(self) -> FrameProjection | None:
        if not self.reads_frames or isinstance(self.encoder, FeatureStore):
            return None
        top_block = self.load_top_block()
        return make_frame_projection(self.encoder, top_block.input_width if top_block else 0)

    def load_top_block(self) -> TopBlock | None:
        """Return the part of the encoder that is fine-tuned, if any."""
        if not self.training.fine_tune:
            return None
        return TopBlock.from_encoder(self.require_encoder("`fine_tune`"))

    def __str__(self) -> str:
        flags = " ".join(
            "--" + name.replace("_", "-") + ("" if value is True else f" {value}")
            for name, value in self.training.get_changed_options().items()
        )
        options = f" ({flags})" if flags else ""
        origin = ", from an earlier model" if self.start else ""
        return f"{get_head_name(self.head)} head{options} on {self.encoder.settings}{origin}"


def open_features(
    features: FeatureSource | None, layers: Sequence[int] | None
) -> Encoder | FeatureStore:
    if features is None or not is_precomputed(features):
        return Encoder(choose_encoder(str(features or "whisper"), layers))
    if layers:
        raise InputError("Precomputed features have no layers. Omit `layers`.")
    return FeatureStore(features)


def check_head(head: str | Estimator) -> None:
    if head not in HEADS and not isinstance(head, Estimator):
        raise InputError(f"There is no head {head!r}. Use {', '.join(HEADS)}.")


def get_head_name(head: str | Estimator) -> str:
    return head if isinstance(head, str) else type(head).__name__


def _parse_targets(targets: Targets | None) -> frozenset[str]:
    names = targets.split(",") if isinstance(targets, str) else targets or ()
    parsed = frozenset(name.strip().lower() for name in names)
    if not parsed <= set(TARGETS):
        raise InputError(f"`targets` is {targets!r}. Use ratings, words or ratings,words.")
    return parsed


def _require_torch(device: str) -> None:
    if not find_spec("torch"):
        raise InputError('Training a network needs the `train` extra: pip install ".[train]"')
    if device == "cuda":
        import torch

        if not torch.cuda.is_available():
            raise InputError("torch finds no CUDA device. Set `device` to cpu.")
