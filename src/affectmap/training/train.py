"""`affectmap.train` and `affectmap.measure_words`."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from affectmap.avd.lexicon import Lexicon
from affectmap.avd.scale import DIMENSIONS, Scale
from affectmap.corpora import Corpus, read_corpus, read_rated_words, require_audio
from affectmap.errors import InputError
from affectmap.inference.analyzer import Analyzer
from affectmap.model.directory import check_output_directory
from affectmap.model.model import LexiconSource, Model, Words
from affectmap.model.serialization import load_model, save_model
from affectmap.training.config import Targets, TrainingConfig
from affectmap.training.feature_store import is_precomputed
from affectmap.training.options import Training
from affectmap.training.targets import measure_corpus_words
from affectmap.training.trainer import Trainer
from affectmap.training.workspace import open_workspace
from affectmap.utils.files import StrPath

logger = logging.getLogger("affectmap")


def train(
    corpus: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    targets: Targets | None = None,
    neutral: StrPath | Iterable[StrPath] = (),
    lexicon: LexiconSource | None = None,
    features: str | None = None,
    layers: Sequence[int] | None = None,
    head: str = "ridge",
    start: StrPath | None = None,
    scale: str | None = None,
    seed: int = 0,
    training: Training | None = None,
    cluster: str | None = None,
) -> Analyzer:
    """Train a model on every labeled clip outside the corpus's test sets, and save it.

    Args:
        corpus: One or several corpus directories or manifests.
        output: The directory to write. An edited `lexicon.csv` in it is kept.
        targets: The labels to learn from: `ratings`, `words` or `ratings,words`. The default is
            ratings if the corpus has any, and otherwise words.
        neutral: Plain speech, assumed to be mostly neutral: audio, directories or manifests.
        lexicon: Definitions of words, which override the measured and built-in ones.
        features: `NAME[:CHECKPOINT]`. The default is `whisper`.
        layers: The encoder's layers to use.
        head: `ridge`, `mlp`, `cnn` or `cnn-transformer`.
        start: The directory or name of a model to improve on. Its terms pass to the new one.
        scale: `LOW:HIGH` of ratings whose layout does not fix it.
        seed: The seed of every random choice.
        training: The options of a network. After a kill, the same call resumes its training.
        cluster: The address of a Dask scheduler, whose workers encode the audio.

    Returns:
        An analyzer with the saved model.

    Raises:
        InputError: An argument is invalid, `output` is unusable, the labels are too few, or a
            word has no definition.
        ModelError: The encoder or `start` cannot be loaded.
    """
    check_output_directory(output)
    if not isinstance(head, str) or (features is not None and is_precomputed(features)):
        raise InputError(
            "Only a named head on an encoder's features can be saved as a model. Use `evaluate` "
            "or `study` for precomputed features and for estimators."
        )
    config = TrainingConfig.from_options(
        features,
        layers,
        head,
        start,
        seed,
        training,
        targets=targets,
        neutral=neutral,
        lexicon=lexicon,
    )
    data = _drop_test_clips(read_corpus(corpus, scale=Scale.parse(scale) if scale else None))
    config = config.resolve_targets(data, np.arange(len(data.clips)))
    data = require_audio(_drop_unlabeled_clips(data, config))
    indices, dev_indices = np.arange(len(data.clips)), np.flatnonzero(data.clips["split"] == "dev")
    work_directory = Path(f"{Path(output).resolve()}.work") if config.is_network else None
    with open_workspace(work_directory, cluster) as workspace:
        model = Trainer.prepare(data, indices, config, workspace).fit(indices, dev_indices)
        assert isinstance(model, Model)
        save_model(model, output)

    inherited_count = len(config.start.provenance.training_sets) if config.start else 0
    for item in model.provenance.training_sets[inherited_count:]:
        logger.info(
            "Trained on %d clips (%g minutes, %d known speakers): %s in %s.",
            *(item.clip_count, item.minutes, item.speaker_count, item.labels, item.corpus),
        )
    logger.info("Saved a model of %s in %s.", ", ".join(model.grid.dimensions), output)
    return Analyzer(load_model(Path(output).absolute()))


def measure_words(
    ratings: StrPath | Sequence[StrPath], *, words: Words | None = None, scale: str | None = None
) -> Lexicon:
    """Define words from a corpus, or from a table with a row for each rated item.

    Args:
        ratings: One or several corpora or tables. No audio is needed.
        words: The words to keep. The default is all.
        scale: `LOW:HIGH` of ratings whose layout does not fix it.

    Returns:
        Each word's mean rating, with a covariance that all words share.

    Raises:
        InputError: No item has both a word and a rating, or one of `words` is missing.
    """
    corpus = read_rated_words(ratings, scale=Scale.parse(scale) if scale else None)
    if not (lexicon := measure_corpus_words(corpus)):
        raise InputError(f"{corpus.name} has no rated item with a word.")
    return lexicon if words is None else lexicon.select(words)


def _drop_test_clips(corpus: Corpus) -> Corpus:
    is_test = corpus.clips["split"].str.startswith("test", na=False)
    if is_test.any():
        logger.info("Holding out the %d clips that the corpus marks as test.", is_test.sum())
    return corpus.select_clips(~is_test)


def _drop_unlabeled_clips(corpus: Corpus, config: TrainingConfig) -> Corpus:
    clips = corpus.clips
    has_rating = clips[list(DIMENSIONS)].notna().any(axis=1)
    has_word = clips["word"].notna() | clips["no_agreement"]
    return corpus.select_clips((has_rating & config.uses_ratings) | (has_word & config.uses_words))
