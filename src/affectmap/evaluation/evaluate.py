"""`affectmap.evaluate`: speaker-independent scores of a training configuration or a model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import pandas as pd
from threadpoolctl import threadpool_limits

from affectmap.audio.augment import ROBUSTNESS_CHECKS
from affectmap.avd.results import Status
from affectmap.avd.scale import DIMENSIONS
from affectmap.corpora import read_corpus, require_audio
from affectmap.corpora.reading import list_paths
from affectmap.errors import InputError
from affectmap.evaluation.cross_validation import CrossValidator
from affectmap.evaluation.mappers import MapperChoice, PointClassifier, make_mapper
from affectmap.evaluation.report import Evaluation
from affectmap.evaluation.scoring import (
    DIRECT_ROUTES,
    DISTRIBUTION,
    ORACLE,
    POINT,
    Scorer,
    Scores,
    get_word_column,
    has_route,
)
from affectmap.evaluation.vocabulary import Vocabulary
from affectmap.inference.adaptation import read_baseline_recordings
from affectmap.metrics.splits import (
    POOLED_TEST_SET,
    check_leaks,
    plan_folds,
    plan_test,
    require_speakers,
)
from affectmap.model.model import LexiconSource, Model, Words
from affectmap.model.serialization import load_model
from affectmap.training.config import Estimator, Targets, TrainingConfig
from affectmap.training.feature_store import FeatureSource, FeatureStore
from affectmap.training.features import Features, extract_features
from affectmap.training.options import RIDGE, Training
from affectmap.training.workspace import open_workspace
from affectmap.utils.cache import get_cache_path
from affectmap.utils.files import StrPath
from affectmap.utils.parallel import parallel_map
from affectmap.utils.progress import report_progress


def evaluate(
    corpus: StrPath | Sequence[StrPath],
    *,
    model: StrPath | None = None,
    targets: Targets | None = None,
    neutral: StrPath | Iterable[StrPath] = (),
    features: FeatureSource | None = None,
    layers: Sequence[int] | None = None,
    head: str | Estimator = RIDGE,
    start: StrPath | None = None,
    words: Words | None = None,
    lexicon: LexiconSource | None = None,
    mapper: MapperChoice | None = None,
    baseline: Iterable[StrPath] = (),
    protocol: str | None = None,
    folds: int = 5,
    by: Sequence[str] = (),
    robustness: bool = False,
    scale: str | None = None,
    seed: int = 0,
    training: Training | None = None,
    reject: float = 0,
    cluster: str | None = None,
) -> Evaluation:
    """Score a trained `model`, or else cross-validate `features`, `layers`, `head` and `start`.

    Args:
        corpus: One or several corpus directories or manifests, with speakers.
        model: A model's name or directory.
        targets: The labels to learn from, as in `train`.
        neutral: Plain speech to learn from, as in `train`.
        features: An encoder's name, or precomputed features: a file, or arrays by clip id.
        layers: The encoder's layers to use.
        head: A name, or a scikit-learn-style regressor or classifier of pooled features.
        start: A model that training starts from in each fold.
        words: The classes. The default is the protocol's words, or else the corpus's.
        lexicon: Their definitions. The default is to measure them on each fold's training clips,
            or to take those of `model`.
        mapper: The point route's classifier: a name or a scikit-learn-style estimator. The default
            is `gaussian`.
        baseline: Calm clips, or a table of them by speaker. They are not scored.
        protocol: How to split the corpus. The default is its own, or else speaker folds.
        folds: The number of speaker folds.
        by: Columns of the corpus, such as `sex`, for whose values the scores are repeated.
        robustness: Also measure how much distortions change each prediction.
        scale: `LOW:HIGH` of ratings whose layout does not fix it.
        seed: The seed of training, mappers and resampling.
        training: The options of a network.
        reject: Also count a clip as `unsure` if its confidence is below this.
        cluster: The address of a Dask scheduler, whose workers encode the audio.

    Returns:
        The scores of each test set, and the prediction for each test clip.

    Raises:
        InputError: An argument is invalid, or a speaker or audio is on both sides of a split.
        ModelError: A model or an encoder cannot be loaded.
    """
    has_training_options = (
        features is not None or layers or start or targets or neutral or head != RIDGE
    )
    if model and (has_training_options or (training and training.get_changed_options())):
        raise InputError(
            "`model` is scored without training. Omit `targets`, `neutral`, `features`, `layers`, "
            "`head`, `start` and the network options."
        )
    if not 0 <= reject <= 1:
        raise InputError(f"`reject` must be a confidence from 0 to 1, not {reject}.")
    if mapper is not None:
        make_mapper(mapper, seed)  # Validates it before any audio is encoded.
    subject: Model | TrainingConfig
    if model:
        subject = load_model(model)
    else:
        subject = TrainingConfig.from_options(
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
    if isinstance(subject, TrainingConfig) and (baseline or robustness):
        subject.require_encoder("`baseline`" if baseline else "`robustness`")
    data = read_corpus(corpus, scale=scale)
    if unknown := [column for column in by if column not in data.clips]:
        raise InputError(
            f"{data.name} has no column {unknown[0]!r}. It has {', '.join(data.clips.columns)}."
        )
    require_speakers(data)
    if not isinstance(subject.encoder, FeatureStore):
        data = require_audio(data)
    plan = (plan_test if model else plan_folds)(data, protocol=protocol, folds=folds)
    check_leaks(plan)
    vocabulary = Vocabulary.resolve(plan, subject, words, lexicon)
    if mapper is None and vocabulary.is_measured:
        mapper = "gaussian"
    recordings = read_baseline_recordings(
        [baseline] if isinstance(baseline, str | os.PathLike) else baseline
    )

    needs_directory = subject.frame_projection if isinstance(subject, Model) else subject.is_network
    run_key = (os.getcwd(), str(corpus), str(model or subject), protocol, folds, seed)
    with open_workspace(
        get_cache_path("runs", run_key) if needs_directory else None, cluster
    ) as workspace:
        validator = CrossValidator.prepare(plan, subject, recordings, workspace)
        clips, projection = plan.corpus.clips, validator.features.frame_projection
        distorted = {
            name: extract_features(clips, subject.encoder, (name, seed), projection, workspace)
            for name in (ROBUSTNESS_CHECKS if robustness else ())
        }
        predictions, definitions = _predict_folds(validator, vocabulary, distorted)
        classifier = PointClassifier(validator.plan, vocabulary, mapper, seed)
        notes = (*vocabulary.notes, *validator.notes)
        del validator, distorted  # Windows cannot remove memory-mapped files.
    definitions |= _add_point_routes(predictions, classifier)
    predictions.loc[predictions["confidence"] < reject, "status"] = Status.UNSURE.value

    def score_groups(*columns: str) -> dict[str, Scores]:
        keys = [clips[column].reindex(predictions.index) for column in columns]
        scores = {}
        for values, rows in predictions.groupby([predictions["set"], *keys]):
            scorer = Scorer(rows, vocabulary.words, seed)
            scores[_format_group(columns, values)] = scorer.summarize(definitions)
        return scores

    model_name = subject.name if isinstance(subject, Model) else None
    return Evaluation(
        corpus=data.name,
        subject=f"the model {model_name}" if model_name else f"a {subject}",
        model=model_name,
        learned_from=predictions.attrs.pop("learned_from"),
        protocol=plan.description,
        seed=seed,
        scores=score_groups(),
        breakdown={name: part for column in by for name, part in score_groups(column).items()},
        predictions=predictions.reset_index(drop=True),
        notes=notes,
        input_paths=list_paths(corpus, model, start, lexicon, features, baseline),
    )


def _predict_folds(
    validator: CrossValidator, vocabulary: Vocabulary, distorted: Mapping[str, Features]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the prediction table, and the source of each complete route's word definitions."""
    plan, tables, sources = validator.plan, [], []
    groups, workers = list(plan.group_folds()), validator.count_parallel_fits()
    predict = partial(
        validator.predict,
        vocabulary=vocabulary,
        linear_baselines=True,
        distorted_features=distorted,
    )
    with (
        report_progress("Scoring folds", len(plan.folds)) as advance,
        # The limit is global, so a fit that ends must not lift it for the others.
        threadpool_limits(1 if workers > 1 else None),
    ):
        for folds, table in zip(
            groups, parallel_map(predict, groups, workers=workers), strict=True
        ):
            tables.append(table)
            sources.append(vocabulary.make_lexicon(plan.corpus, folds[0].train_indices).sources)
            advance(len(folds))
    predictions = pd.concat(tables).sort_index()
    predictions.attrs = tables[0].attrs
    definitions = {DISTRIBUTION: " or ".join(dict.fromkeys(sources))}
    for route in DIRECT_ROUTES:
        if has_route(predictions, route):
            definitions[route] = f"categories in {plan.corpus.name}, training folds"
    return predictions, definitions


def _add_point_routes(predictions: pd.DataFrame, classifier: PointClassifier) -> dict[str, str]:
    """Add the point route, and the oracle if all labeled clips are rated. Return their sources."""
    dimensions = [name for name in DIMENSIONS if predictions[name].notna().all()]
    with threadpool_limits(1):
        points = classifier.predict(predictions)
        oracle = classifier.predict_oracle(predictions, dimensions)
    routes = {POINT: points["word"]}
    is_labeled = predictions["true_word"].isin(classifier.vocabulary.words)
    if oracle.notna().any() and oracle[is_labeled].notna().all():
        routes[ORACLE] = oracle
    for route, words in routes.items():
        predictions[get_word_column(route)] = words
    return dict.fromkeys(routes, " or ".join(points["source"].unique()))


def _format_group(columns: Sequence[str], values: Sequence[object]) -> str:
    test_set, *column_values = values
    parts = [f"{column}={value}" for column, value in zip(columns, column_values, strict=True)]
    return ", ".join(parts if parts and test_set == POOLED_TEST_SET else [*parts, str(test_set)])
