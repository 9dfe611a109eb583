"""`affectmap.run_study`: the paper's whole comparison."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from affectmap import __version__
from affectmap.avd.lexicon import Lexicon
from affectmap.avd.scale import DIMENSIONS
from affectmap.corpora import read_corpus, require_audio
from affectmap.corpora.reading import list_paths
from affectmap.encoders.settings import PRETRAINED
from affectmap.errors import AffectmapError, InputError
from affectmap.evaluation.mappers import MAPPERS, MapperChoice, make_mapper
from affectmap.evaluation.vocabulary import Vocabulary
from affectmap.inputs.lexicon import read_lexicon
from affectmap.metrics.splits import check_leaks, plan_folds
from affectmap.model.model import LexiconSource, Words
from affectmap.study.experiments import PAPER_ASSUMPTIONS, compare_with_paper, make_experiments
from affectmap.study.presets import PRESETS
from affectmap.study.report import Study, check_output_directory, write_study
from affectmap.study.runner import ExperimentRunner
from affectmap.study.tabulation import Tabulator
from affectmap.training.config import Estimator, check_head, get_head_name, open_features
from affectmap.training.feature_store import FeatureSource, is_precomputed
from affectmap.training.options import Training
from affectmap.training.targets import make_rated_grid
from affectmap.training.workspace import make_file_name, open_workspace
from affectmap.utils.files import StrPath
from affectmap.utils.parallel import count_usable_cores

logger = logging.getLogger("affectmap")


def run_study(
    corpus: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    preset: str = "full",
    features: FeatureSource | Sequence[FeatureSource] = (),
    layers: Sequence[int] | None = None,
    heads: str | Sequence[str | Estimator] = (),
    mappers: str | Sequence[MapperChoice] = (),
    words: Words | None = None,
    lexicon: LexiconSource | None = None,
    protocol: str | None = None,
    folds: int = 5,
    scale: str | None = None,
    seed: int = 0,
    epochs: int = Training.epochs,
    device: str = "cpu",
    workers: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
) -> Study:
    """Compare features, heads and routes to words on one corpus, and write the report.

    Args:
        corpus: One or several corpus directories or manifests, with speakers and ratings.
        output: The directory to write. Fits that an earlier run finished there are reused.
        preset: `full`, `paper` or `quick`.
        features: Instead of the preset's: encoders' names, or precomputed features.
        layers: The layers of those encoders.
        heads: Instead of the preset's: names, or scikit-learn-style regressors and classifiers.
        mappers: Instead of the paper's: names, or scikit-learn-style classifiers of points. The
            first also serves the experiments outside the grid.
        words: The classes. The default is the protocol's, or else the corpus's.
        lexicon: Their definitions. The default is to measure them inside each fold.
        protocol: How to split the corpus. The default is its own, or else speaker folds.
        folds: The number of speaker folds.
        scale: `LOW:HIGH` of ratings whose layout does not fix it.
        seed: The seed of training, mappers and resampling.
        epochs: The maximum number of epochs for each network.
        device: Where networks train, `cpu` or `cuda`.
        workers: How many fits run at once. The default is one for each core.
        cluster: The address of a Dask scheduler, whose workers can read the corpus and `output`.
        overwrite: Write to `output` even if it holds files other than a study.

    Returns:
        The tables that were written. `failures` lists the rows that could not be scored.

    Raises:
        InputError: An argument is invalid, the split has a leak, or every experiment fails.
    """
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Use {', '.join(PRESETS)}.")
    if seed < 0:
        raise InputError(f"`seed` must be 0 or more, not {seed}.")
    defaults = Training(epochs=epochs, device=device)
    sources = _index_by_name(features, PRESETS[preset].features, _get_features_name)
    named_heads = _index_by_name(heads, PRESETS[preset].heads, get_head_name)
    named_mappers = _index_by_name(mappers, MAPPERS, get_head_name)
    for head in named_heads.values():
        check_head(head)
    for mapper in named_mappers.values():
        make_mapper(mapper, seed)  # Validates it before any audio is encoded.
    directory, cache_directory = Path(output), Path(output, "fits")
    input_paths = list_paths(corpus, *sources.values(), lexicon)
    check_output_directory(directory, input_paths, overwrite=overwrite)

    data = read_corpus(corpus, scale=scale)
    dimensions = make_rated_grid(data.clips[list(DIMENSIONS)].to_numpy(float)).dimensions
    needs_audio = not all(map(is_precomputed, sources.values()))
    plan = plan_folds(require_audio(data) if needs_audio else data, protocol=protocol, folds=folds)
    check_leaks(plan)
    if not isinstance(lexicon, Lexicon | None):
        lexicon = read_lexicon(lexicon)
    vocabulary = Vocabulary.resolve(plan, None, words, lexicon)
    configs = make_experiments(
        PRESETS[preset], list(sources), named_heads, plan, vocabulary.words, defaults
    )
    runner = ExperimentRunner(
        plan, vocabulary, named_heads, seed, cache_directory, workers or count_usable_cores()
    )

    encoders = {}
    for name, source in sources.items():
        has_layers = not is_precomputed(source) and str(source).partition(":")[0] in PRETRAINED
        try:
            encoders[name] = open_features(source, layers if has_layers else None)
        except AffectmapError as error:
            # Unavailable weights fail only their own experiments. An unknown name fails the study.
            if not has_layers:
                raise
            runner.errors.update({config: error for config in configs if config.features == name})

    cache_directory.mkdir(parents=True, exist_ok=True)
    with open_workspace(directory / "work", cluster):
        for name, encoder in encoders.items():
            # Separate workspaces, so that the disk holds one encoder's features at a time.
            with open_workspace(directory / "work" / make_file_name(name), cluster) as workspace:
                group = [config for config in configs if config.features == name]
                runner.run(group, encoder, workspace)
    reasons = dict.fromkeys(map(str, runner.errors.values()))
    if not runner.predictions:
        raise InputError(f"No cell of the study can run. {' '.join(reasons)}")
    for reason in reasons:
        logger.warning("Some cells did not run: %s", reason)

    settings = {
        "affectmap": __version__,
        "corpus": data.name,
        "clips": len(plan.corpus.clips),
        "preset": preset,
        "protocol": plan.protocol,
        "folds": [fold.name for fold in plan.folds],
        "words": vocabulary.words,
        "definitions": lexicon.sources if lexicon else "measured in each fold's training clips",
        "features": dict.fromkeys(sources)
        | {name: encoder.settings.to_dict() for name, encoder in encoders.items()},
        "heads": list(map(str, named_heads.values())),
        "mappers": list(map(str, named_mappers.values())),
        "seed": seed,
        "epochs": epochs,
        "device": device,
        "cells": {config.name: config.training for config in configs},
    }
    tabulator = Tabulator(plan, vocabulary, named_mappers, seed)
    with threadpool_limits(1):  # The mappers' matrices are too small to gain from threads.
        tabulator.add_ceiling(dimensions)
        for config in configs:
            tabulator.add_experiment(
                config, runner.errors.get(config) or runner.predictions[config]
            )
    scores, unseen = tabulator.make_score_table(), tabulator.make_unseen_table()
    published = pd.DataFrame()
    if plan.corpus.layout == "iemocap":
        published = compare_with_paper(pd.concat([scores, unseen], ignore_index=True))
    notes = [note for table in runner.predictions.values() for note in table.attrs.get("notes", ())]
    study = Study(
        corpus=plan.corpus.name,
        protocol=plan.description,
        words=vocabulary.words,
        settings=settings,
        scores=scores,
        unseen=unseen,
        confusions=tabulator.make_confusion_table(),
        rejection=tabulator.make_rejection_table(),
        published=published,
        predictions=tabulator.predictions,
        notes=tuple(dict.fromkeys([*vocabulary.notes, *notes])),
        guesses=PAPER_ASSUMPTIONS if preset == "paper" else (),
    )
    write_study(study, directory)
    logger.info("Wrote the report and its tables in %s", directory)
    return study


def _index_by_name(
    argument: Any, default: Sequence[str], get_name: Callable[[Any], str]
) -> dict[str, Any]:
    """Return one value or a list of values by name, with a number after each repeated name."""
    values = argument if isinstance(argument, list | tuple) else [argument]
    by_name: dict[str, Any] = {}
    for number, value in enumerate(values or default, 1):
        name = get_name(value)
        by_name[f"{name} {number}" if name in by_name else name] = value
    return by_name


def _get_features_name(source: FeatureSource) -> str:
    if not isinstance(source, str | os.PathLike):
        return "precomputed"
    return Path(source).name if is_precomputed(source) else str(source)
