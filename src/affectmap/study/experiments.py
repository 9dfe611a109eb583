"""The experiments of a study, and what Shamsi and Tahon (arXiv 2210.07642) report for them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from affectmap.avd.scale import Mask
from affectmap.evaluation.scoring import DISTRIBUTION
from affectmap.evaluation.vocabulary import Vocabulary
from affectmap.metrics.scores import INTERVAL_SUFFIXES
from affectmap.metrics.splits import SplitPlan
from affectmap.model.readout import CLASSIFIER, REGRESSOR
from affectmap.study.presets import Preset
from affectmap.training.config import Estimator
from affectmap.training.estimators import is_classifier
from affectmap.training.options import NETWORKS, RIDGE, Training

DUMMY, CEILING, GRID, FUTURE_WORK = "dummy", "ceiling", "grid", "future work"
UNSEEN, PAPER_UNSEEN = "unseen word", "paper's unseen word"
"""The values of the column `experiment`."""

DIRECT = "direct"
"""The other routes are `distribution`, and a regressor's point under each mapper's name."""

# The paper finds that valence is most predictive of the word, then arousal, then dominance.
_LOSS_WEIGHTS = {"arousal": 1.0, "valence": 2.0, "dominance": 0.5}

BEST_FEATURES = "wav2vec2"
TRAINING_WORDS, UNSEEN_WORD = ("angry", "happy", "neutral", "sad"), "frustrated"

_BEST_MODEL = {"features": BEST_FEATURES, "head": "mlp"}
# Each IEMOCAP result's row in our tables, and its published values.
_PUBLISHED_RESULTS = {
    "direct": (
        _BEST_MODEL | {"experiment": GRID, "route": DIRECT},
        {"uar": 0.6316, "weighted_recall": 0.6181},
    ),
    "via regression": (
        _BEST_MODEL | {"experiment": GRID, "route": "gaussian"},
        {"uar": 0.5144, "weighted_recall": 0.53}
        | {"ccc_arousal": 0.44, "ccc_valence": 0.72, "ccc_dominance": 0.57},
    ),
    "ceiling": ({"experiment": CEILING, "route": "perceptron"}, {"weighted_recall": 0.727}),
    "unseen frustration": (
        _BEST_MODEL | {"experiment": PAPER_UNSEEN, "route": "gaussian"},
        {"precision": 0.4185, "recall": 0.3338},
    ),
}

PAPER_ASSUMPTIONS = (
    "Networks: the text gives no layer sizes. Ours have two hidden layers of 128 units (MLP); or "
    "64 channels, two residual convolutions, an optional Transformer layer with four heads, and "
    "mean and standard deviation over time (CNN, CNN-Transformer).",
    "Features: the text names no checkpoints, layers or number of mel bands. Ours are under "
    "Settings, with 80 mel bands. The MLP reads their mean and standard deviation over time; the "
    "other networks read steps of 80 ms, sketched to 640 values.",
    "Training: AdamW, batches of 32, dropout of 0.1, and early stopping on the development set, or "
    "else on a fifth of the training speakers. Classes are not reweighted.",
    "Audio is trimmed, set to one loudness and cut into windows of at most 8 s.",
    "IEMOCAP: we hold out one session at a time, and merge excited into happy. The protocol "
    "iemocap4-unmerged leaves excited out instead.",
    "Regressors learn from every rated training clip, including those without an agreed word.",
    "Mappers are fitted on the true ratings of the training clips. The Gaussian one has a full "
    "covariance for each word and equal priors; the perceptron's 5*5 is two hidden layers of five.",
    "An unseen word is defined by the ratings of its training clips, whose audio is never used, "
    "and named by the Gaussian mapper.",
    "The ceiling of 72.7% is read as weighted recall.",
)


@dataclass(frozen=True, eq=False)
class ExperimentConfig:
    """One model configuration, which is trained in every fold. Reports call it a cell.

    Attributes:
        features: A key of the study's features.
        head: A key of the study's heads.
        variant: The option under test, or the word that is excluded from training.
    """

    experiment: str
    features: str
    head: str
    training: Training
    variant: str = ""

    @property
    def name(self) -> str:
        parts = (self.experiment, self.features, self.head, self.training.objective, self.variant)
        return " ".join(filter(None, parts))

    @property
    def has_unseen_word(self) -> bool:
        return self.experiment in (UNSEEN, PAPER_UNSEEN)

    def make_train_mask(self, plan: SplitPlan) -> Mask | None:
        """Return which clips may be trained on, or None for all."""
        words = plan.corpus.clips["word"]
        if self.experiment == PAPER_UNSEEN:
            return words.isin(TRAINING_WORDS).to_numpy()
        return ~words.isin([self.variant]).to_numpy() if self.has_unseen_word else None

    def get_vocabulary(self, default: Vocabulary) -> Vocabulary:
        if self.experiment == PAPER_UNSEEN:
            return replace(default, words=(*TRAINING_WORDS, UNSEEN_WORD))
        return default

    def list_routes(self, mapper_routes: list[str]) -> list[str]:
        """Return the routes that this model supports."""
        if self.head == RIDGE:
            return [*([] if self.has_unseen_word else [DIRECT]), *mapper_routes, DISTRIBUTION]
        by_objective = {CLASSIFIER: [DIRECT], REGRESSOR: mapper_routes}
        return by_objective.get(self.training.objective, [DISTRIBUTION])


def make_experiments(
    preset: Preset,
    features: Sequence[str],
    heads: Mapping[str, str | Estimator],
    plan: SplitPlan,
    words: Sequence[str],
    defaults: Training,
) -> list[ExperimentConfig]:
    """Return the grid of `features` × `heads`, then the further experiments of `preset`."""
    grid = [
        ExperimentConfig(GRID, source, name, training)
        for source in features
        for name, head in heads.items()
        for training in _list_training_options(preset, head, defaults)
    ]
    main_features = preset.main_features if preset.main_features in features else features[0]
    network = next((name for name in heads if name in NETWORKS), None)
    configs = list(grid)
    for config in grid:
        if preset.future_work and (config.features, config.head) == (main_features, network):
            configs += _iter_future_work(config)
    if not preset.unseen_words:
        return configs

    labels = set(plan.corpus.clips["word"].dropna())
    bases = [
        config
        for config in grid
        if config.training.objective != CLASSIFIER
        and (config.head in (RIDGE, network) or config.head != heads[config.head])
    ]
    variants = [(UNSEEN, word, main_features) for word in words]
    if plan.corpus.layout == "iemocap":
        source = BEST_FEATURES if BEST_FEATURES in features else main_features
        variants.append((PAPER_UNSEEN, UNSEEN_WORD, source))
    return configs + [
        replace(config, experiment=experiment, variant=word)
        for experiment, word, source in variants
        for config in bases
        if config.features == source and word in labels
    ]


def _list_training_options(
    preset: Preset, head: str | Estimator, defaults: Training
) -> list[Training]:
    if not isinstance(head, str):
        return [Training(CLASSIFIER if is_classifier(head) else REGRESSOR)]
    if head == RIDGE:
        return [Training()]  # One fit supports every route.
    return [
        replace(defaults, objective=name, unbalanced=preset.unbalanced and name == CLASSIFIER)
        for name in preset.objectives
    ]


def _iter_future_work(base: ExperimentConfig) -> Iterator[ExperimentConfig]:
    variants = {"augmentation": replace(base.training, augment=True)}
    if base.training.objective == REGRESSOR:
        variants["weighted loss"] = replace(base.training, loss_weights=_LOSS_WEIGHTS)
        variants["CCC loss"] = replace(base.training, loss="ccc")
        variants["fine-tuning"] = replace(base.training, fine_tune=True)
    if base.training.objective == CLASSIFIER:
        variants["soft labels"] = replace(base.training, soft_labels=True)
    for name, training in variants.items():
        yield replace(base, experiment=FUTURE_WORK, training=training, variant=name)


def compare_with_paper(results: pd.DataFrame) -> pd.DataFrame:
    """Return each published value with ours, from the rows of `Study.scores` and `Study.unseen`."""
    rows = []
    for name, (key, published) in _PUBLISHED_RESULTS.items():
        matches = results[(results[list(key)] == pd.Series(key)).all(axis=1)]
        ours = matches.to_dict("records")[0] if len(matches) else {}
        rows += [
            {"result": name, "measure": measure, "paper": value}
            | {f"ours{suffix}": ours.get(measure + suffix, np.nan) for suffix in INTERVAL_SUFFIXES}
            for measure, value in published.items()
        ]
    return pd.DataFrame(rows)
