"""The available models: what they were trained on, their terms of use, and their download."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from affectmap.encoders.encoder import cache_graphs
from affectmap.model.model import Model, compute_model_id
from affectmap.model.provenance import SourceTerms, TrainingSet
from affectmap.model.serialization import (
    DEFAULT_MODEL,
    find_bundled_model,
    load_bundled_models,
    load_model,
)
from affectmap.output.document import Section, Table, render_text
from affectmap.utils.cache import get_cache_path
from affectmap.utils.files import StrPath

_COMMERCIAL_USE_LABELS = {True: "yes", False: "no", None: "unknown"}


@dataclass(frozen=True)
class ModelInfo:
    """The description of a model.

    Attributes:
        name: A bundled model's name, or that of the model's directory.
        model_id: The identifier that stored distributions and reports carry.
        encoder: The encoder's family, checkpoint and layers.
        dimensions: The dimensions that the model predicts.
        commercial_use: Whether every source allows it. None if no recorded source forbids it, but
            the model is not a bundled one: the terms of users' corpora are not recorded.
        training_sets: The corpora that the model learned from.
        terms: The credit and license of each recorded source.
    """

    name: str
    model_id: str
    encoder: str
    dimensions: tuple[str, ...]
    commercial_use: bool | None
    training_sets: tuple[TrainingSet, ...]
    terms: tuple[SourceTerms, ...]


def list_models(*models: StrPath) -> list[ModelInfo]:
    """Describe models, without loading their encoders.

    Args:
        *models: Directories or names. The default is every bundled model, the default one first.

    Returns:
        A description of each model.

    Raises:
        InputError: One of `models` is not a model.
        ModelError: A model is damaged.
    """
    loaded = map(load_model, models) if models else load_bundled_models()
    return [describe_model(model) for model in loaded]


def describe_model(model: Model) -> ModelInfo:
    model_id, provenance = compute_model_id(model), model.provenance
    is_allowed = all(terms.commercial_use for terms in provenance.terms)
    is_unknown = is_allowed and find_bundled_model(model_id) is None
    return ModelInfo(
        name=model.name,
        model_id=model_id,
        encoder=str(model.encoder.settings),
        dimensions=model.grid.dimensions,
        commercial_use=None if is_unknown else is_allowed,
        training_sets=provenance.training_sets,
        terms=provenance.terms,
    )


def render_models(models: Sequence[ModelInfo]) -> str:
    """Return a text report: each model's training data, then each source's terms once."""
    sections = [
        Section(model.name, [_describe_use(model), _make_training_table(model)]) for model in models
    ]
    sources = dict.fromkeys(terms for model in models for terms in model.terms)
    sections.append(Section("Terms and credits", [_describe_terms(terms) for terms in sources]))
    verdicts = (f"{model.name} {_COMMERCIAL_USE_LABELS[model.commercial_use]}" for model in models)
    return render_text(
        f"Choose a model with --model NAME. The default is {DEFAULT_MODEL}.",
        f"Commercial use: {', '.join(verdicts)}.",
        sections,
    )


def _describe_use(model: ModelInfo) -> str:
    if model.commercial_use is None:
        verdict = "Commercial use depends on the terms of its training data and encoder."
    elif model.commercial_use:
        verdict = "Commercial use is allowed, under the terms below."
    else:
        restricted = [terms.source for terms in model.terms if not terms.commercial_use]
        verdict = f"Commercial use is not allowed, because of {', '.join(restricted)}."
    sources = ", ".join(terms.source for terms in model.terms)
    return f"{verdict} Sources: {sources}." if sources else verdict


def _make_training_table(model: ModelInfo) -> Table:
    rows = [
        [
            training_set.corpus,
            training_set.labels,
            _format_count(training_set.clip_count),
            _format_count(training_set.speaker_count),
            _format_count(training_set.minutes),
        ]
        for training_set in model.training_sets
    ]
    columns = ["corpus", "labels", "clips", "speakers", "minutes"]
    return Table(f"Training data of {model.model_id}", columns, rows, text_column_count=2)


def _format_count(count: float) -> str:
    """Format zero, which stands for an unknown count, as a dash."""
    return f"{count:,.0f}" if count else "-"


def _describe_terms(terms: SourceTerms) -> str:
    return f"{terms.source}: {terms.license}. Credit: {terms.credit}"


def download(model: StrPath | None = None) -> Path:
    """Put encoders in the cache, and check that they open. A cached one needs no network.

    Args:
        model: A model's directory or name. The default is every bundled model.

    Returns:
        The cache directory. Copy it to an offline machine, and set `AFFECTMAP_CACHE` to the copy.

    Raises:
        InputError: `model` is not a model.
        ModelError: An encoder cannot be downloaded.
        AffectmapError: The cache cannot be written.
    """
    models = load_bundled_models() if model is None else [load_model(model)]
    encoders = {loaded.encoder.settings: loaded.encoder for loaded in models}
    if model is None:  # The bundled models' graphs are built from the same weights.
        cache_graphs(list(encoders))
    for encoder in encoders.values():
        encoder.load()
    return get_cache_path("encoders").parents[1].absolute()
