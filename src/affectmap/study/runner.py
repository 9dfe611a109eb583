"""Runs a study's experiments in every fold, in processes or on a cluster, and caches each fit."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from affectmap import __version__
from affectmap.avd.scale import DIMENSIONS
from affectmap.encoders.encoder import Encoder
from affectmap.errors import AffectmapError
from affectmap.evaluation.cross_validation import CrossValidator
from affectmap.evaluation.vocabulary import Vocabulary
from affectmap.inputs.lexicon import format_lexicon
from affectmap.metrics.splits import Fold, SplitPlan
from affectmap.study.experiments import GRID, ExperimentConfig
from affectmap.training.config import Estimator, TrainingConfig
from affectmap.training.extraction import get_cache_key, hash_audio_files
from affectmap.training.feature_store import FeatureStore
from affectmap.training.features import extract_features
from affectmap.training.options import RIDGE
from affectmap.training.workspace import Workspace, make_file_name
from affectmap.utils.files import atomic_write
from affectmap.utils.parallel import parallel_map
from affectmap.utils.progress import report_progress

logger = logging.getLogger("affectmap")


@dataclass(frozen=True, eq=False)
class _FitJob:
    """One experiment on one element of `SplitPlan.group_folds()`."""

    validator: CrossValidator
    config: ExperimentConfig
    folds: Sequence[Fold]
    vocabulary: Vocabulary

    def run(self) -> pd.DataFrame | AffectmapError:
        """Return the prediction table, or the error: raising it would cancel the other jobs."""
        config = self.config
        try:
            table = self.validator.predict(
                self.folds,
                config.get_vocabulary(self.vocabulary),
                linear_baselines=config.head == RIDGE and config.experiment == GRID,
                train_mask=config.make_train_mask(self.validator.plan),
            )
        except AffectmapError as error:
            return error.with_traceback(None)  # The traceback would keep the features in memory.
        table.attrs["notes"] = list(self.validator.notes)
        return table


@dataclass(frozen=True, eq=False)
class ExperimentRunner:
    """Collects the prediction table or the error of each experiment.

    Attributes:
        cache_directory: Holds each fit's predictions, keyed by everything that determines them.
    """

    plan: SplitPlan
    vocabulary: Vocabulary
    heads: Mapping[str, str | Estimator]
    seed: int
    cache_directory: Path
    worker_count: int
    predictions: dict[ExperimentConfig, pd.DataFrame] = field(default_factory=dict)
    errors: dict[ExperimentConfig, AffectmapError] = field(default_factory=dict)

    def run(
        self,
        configs: Sequence[ExperimentConfig],
        encoder: Encoder | FeatureStore,
        workspace: Workspace,
    ) -> None:
        """Run `configs`, which all use `encoder`, and add them to `predictions` or `errors`."""
        groups = self.plan.group_folds()
        group_indices = {fold.name: index for index, folds in enumerate(groups) for fold in folds}
        fingerprint = self._compute_fingerprint(encoder)
        tables: dict[ExperimentConfig, dict[int, pd.DataFrame]] = {config: {} for config in configs}
        for config in configs:
            for index in range(len(groups)):
                if path := self._get_cache_path(fingerprint, config, index):
                    with suppress(OSError, ValueError):  # A missing or corrupt file is recomputed.
                        tables[config][index] = pd.read_parquet(path)

        pending = [config for config in configs if len(tables[config]) < len(groups)]
        jobs = [
            _FitJob(validator, config, folds, self.vocabulary)
            for config, validator in self._prepare_validators(pending, encoder, workspace).items()
            for folds in validator.plan.group_folds()
            if group_indices[folds[0].name] not in tables[config]
        ]
        name, cached_count = configs[0].features, sum(map(len, tables.values()))
        logger.info("%s: %d fits to run, %d cached.", name, len(jobs), cached_count)
        # Processes, since training steps hold the GIL.
        cluster = workspace.cluster if jobs else None
        results = parallel_map(
            _FitJob.run, jobs, workers=self.worker_count, processes=True, cluster=cluster
        )
        with report_progress(f"Fitting on {name}", len(jobs)) as advance:
            for job, result in zip(jobs, results, strict=True):
                index = group_indices[job.folds[0].name]
                if isinstance(result, AffectmapError):
                    self.errors.setdefault(job.config, result)
                else:
                    tables[job.config][index] = result
                    if path := self._get_cache_path(fingerprint, job.config, index):
                        with atomic_write(path) as temporary_path:
                            result.to_parquet(temporary_path)
                advance(1)
        for config in configs:
            if config not in self.errors:
                self.predictions[config] = pd.concat(tables[config].values()).sort_index()

    def _prepare_validators(
        self,
        configs: Sequence[ExperimentConfig],
        encoder: Encoder | FeatureStore,
        workspace: Workspace,
    ) -> dict[ExperimentConfig, CrossValidator]:
        """Return a validator for each valid config, extracting each kind of features once."""
        training_configs, validators = {}, dict[ExperimentConfig, CrossValidator]()
        for config in configs:
            with self._record_error([config]):
                head = self.heads[config.head]
                training_configs[config] = TrainingConfig.from_encoder(
                    encoder, head, self.seed, config.training
                )
        groups = defaultdict(list)
        for config, training_config in training_configs.items():
            groups[training_config.encoder.settings].append(config)
        for group in groups.values():
            with self._record_error(group):
                # Frame-level features include the pooled ones, so they serve the whole group.
                widest = max(map(training_configs.__getitem__, group), key=lambda x: x.reads_frames)
                clips, projection = self.plan.corpus.clips, widest.make_frame_projection()
                features = extract_features(clips, widest.encoder, None, projection, workspace)
                # Configs that differ only in the unseen word share their augmented copies.
                shared: dict[tuple[str, str], CrossValidator] = {}
                for config in group:
                    if (key := (config.head, repr(config.training))) not in shared:
                        shared[key] = CrossValidator.prepare(
                            self.plan, training_configs[config], (), workspace, features
                        )
                    validators[config] = shared[key]
        return {config: validators[config] for config in validators if config not in self.errors}

    @contextmanager
    def _record_error(self, configs: Sequence[ExperimentConfig]) -> Iterator[None]:
        try:
            yield
        except AffectmapError as error:
            self.errors.update(dict.fromkeys(configs, error.with_traceback(None)))

    def _compute_fingerprint(self, encoder: Encoder | FeatureStore) -> str:
        corpus, vocabulary = self.plan.corpus, self.vocabulary
        labels = (
            corpus.clips[["id", "speaker", "word", *DIMENSIONS]],
            corpus.ratings[["id", "word"]],
        )
        arrays = [pd.util.hash_pandas_object(table).to_numpy() for table in labels]
        for fold in self.plan.folds:
            arrays += [fold.train_indices, fold.dev_indices, fold.test_indices]
        return make_file_name(
            (
                __version__,
                self.seed,
                get_cache_key(encoder.settings),
                hash_audio_files(corpus.clips),
            ),
            (vocabulary.words, vocabulary.is_measured, format_lexicon(vocabulary.base_lexicon)),
            [zlib.crc32(array.tobytes()) for array in arrays],
        )

    def _get_cache_path(
        self, fingerprint: str, config: ExperimentConfig, index: int
    ) -> Path | None:
        """Return None for a user's estimator, whose code may have changed since the last run."""
        if not isinstance(self.heads[config.head], str):
            return None
        options = replace(config.training, device="cpu").get_changed_options()
        key = make_file_name(
            fingerprint, config.experiment, config.head, config.variant, options, index
        )
        return self.cache_directory / f"{key}.parquet"
