"""`affectmap train`, `evaluate` and `study`."""

import inspect
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import affectmap
from affectmap.cli import options
from affectmap.errors import InputError
from affectmap.output.destination import (
    IMAGE_FORMATS,
    REPORT_FORMATS,
    ROW_FORMATS,
    check_output,
    choose_format,
)
from affectmap.study.presets import PRESETS
from affectmap.training.options import HEADS, OBJECTIVES, Training

_START_HELP = "Improve this model: bundled, open, emotale, or a model's directory."

logger = logging.getLogger("affectmap")


def _make_option(help_text: str, metavar: str = "NAME") -> Any:
    return typer.Option(metavar=metavar, help=help_text)


_Layers = Annotated[str | None, _make_option("The encoder's layers to use.", "4,5,6")]
_Folds = Annotated[int, _make_option("The number of speaker folds.", "N")]
_Epochs = Annotated[int, _make_option("A network's maximum epoch count.", "N")]
_Device = Annotated[str, _make_option("Where networks train: cpu or cuda.")]


def _parse_training_options(
    targets: Annotated[
        str | None,
        _make_option(
            "Learn from ratings, words or both. Default: ratings, if there are any.",
            "ratings,words",
        ),
    ] = None,
    neutral: Annotated[
        list[str] | None, _make_option("Plain speech to learn from as well (repeatable).", "AUDIO")
    ] = None,
    lexicon: options.LexiconFile = None,
    layers: _Layers = None,
    head: Annotated[str, _make_option(f"{', '.join(HEADS)}.")] = "ridge",
    scale: options.RatingScale = None,
    seed: options.Seed = 0,
    objective: Annotated[
        str, _make_option(f"A network's: {', '.join(OBJECTIVES)}.")
    ] = Training.objective,
    loss: Annotated[str, _make_option("A regressor's: mse or ccc.")] = Training.loss,
    loss_weights: Annotated[
        str | None, _make_option("A regressor's weight by dimension.", "valence=2,...")
    ] = None,
    soft_labels: Annotated[
        bool,
        typer.Option("--soft-labels", help="A classifier learns the fractions of raters' votes."),
    ] = False,
    unbalanced: Annotated[
        bool,
        typer.Option("--unbalanced", help="A classifier weights clips equally, instead of words."),
    ] = False,
    augment: Annotated[
        bool,
        typer.Option(
            "--augment", help="A network also learns from copies in other rooms and noise."
        ),
    ] = False,
    fine_tune: Annotated[
        bool,
        typer.Option("--fine-tune", help="A network also trains the top block of the encoder."),
    ] = False,
    epochs: _Epochs = Training.epochs,
    device: _Device = Training.device,
    cluster: options.Cluster = None,
) -> dict[str, Any]:
    """Declare the options that `train` and `evaluate` share, and return their Python arguments."""
    weights = _parse_loss_weights(loss_weights)
    return {
        "targets": targets,
        "neutral": neutral or (),
        "lexicon": lexicon,
        "layers": _parse_layers(layers),
        "head": head,
        "scale": scale,
        "seed": seed,
        "training": Training(
            objective, loss, weights, soft_labels, unbalanced, augment, fine_tune, epochs, device
        ),
        "cluster": cluster,
    }


def _add_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the parameters of `_parse_training_options` in place of `**training_options`."""
    *own, _ = inspect.signature(command).parameters.values()
    shared = inspect.signature(_parse_training_options).parameters.values()
    command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return command


def _parse_layers(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--layers is {text!r}, but must be integers, such as 4,5,6.") from None


def _parse_loss_weights(text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    try:
        pairs = [part.split("=") for part in text.split(",")]
        return {name.strip().lower(): float(weight) for name, weight in pairs}
    except ValueError:
        raise InputError(
            f"--loss-weights is {text!r}, but must be NAME=WEIGHT pairs: valence=2,dominance=0.5."
        ) from None


@_add_training_options
def train(
    corpus: options.Corpora,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The directory to write.")
    ],
    features: Annotated[str | None, _make_option("Default: whisper.", "NAME[:CHECKPOINT]")] = None,
    start: Annotated[
        str | None, typer.Option("--start-from", "--model", metavar="DIR", help=_START_HELP)
    ] = None,
    **training_options: Any,
) -> None:
    """Train a model on ratings of arousal, valence and dominance, on word labels, or on both."""
    arguments = _parse_training_options(**training_options)
    affectmap.train(corpus, output, features=features, start=start, **arguments)


@_add_training_options
def evaluate(
    corpus: options.Corpora,
    model: options.ModelName = None,
    features: Annotated[
        str | None,
        _make_option(
            "whisper (default), whisper-robust, wav2vec2, wavlm, mel, or a file of features, "
            "such as the output of analyze --embedding.",
            "NAME[:CHECKPOINT]",
        ),
    ] = None,
    start: Annotated[
        str | None, typer.Option("--start-from", metavar="DIR", help=_START_HELP)
    ] = None,
    words: options.WordNames = None,
    mapper: Annotated[
        str | None, _make_option("For the point route: gaussian, knn, perceptron or naive-bayes.")
    ] = None,
    baseline: options.BaselineAudio = None,
    protocol: options.ProtocolName = None,
    folds: _Folds = 5,
    by: Annotated[
        list[str] | None,
        _make_option("Repeat the scores by a column, such as sex (repeatable).", "COLUMN"),
    ] = None,
    robustness: Annotated[
        bool, typer.Option("--robustness", help="Measure how far distortions move each clip.")
    ] = False,
    reject: Annotated[
        float, _make_option("Also count a confidence below this as unsure.", "P")
    ] = 0,
    predictions: Annotated[
        Path | None, _make_option("Write each clip's fold and prediction.", "FILE")
    ] = None,
    figure: Annotated[
        Path | None, _make_option("Draw the confusion matrix: PDF, PNG or SVG.", "FILE")
    ] = None,
    output: options.Output = None,
    output_format: Annotated[str | None, options.make_format_option(*REPORT_FORMATS)] = None,
    overwrite: options.Overwrite = False,
    **training_options: Any,
) -> None:
    """Cross-validate a training configuration, or score a --model, on held-out speakers."""
    from affectmap.corpora import protect_corpora

    arguments = _parse_training_options(**training_options)
    choose_format(output_format, output, REPORT_FORMATS)
    choose_format(None, predictions, ROW_FORMATS)
    if figure and figure.suffix[1:].lower() not in IMAGE_FORMATS:
        raise InputError(f"--figure is {figure}, but its name must end in .pdf, .png or .svg.")
    paths = [path for path in (output, predictions, figure) if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("-o, --predictions and --figure must name different files.")
    inputs = [*corpus, model, start, arguments["lexicon"], features, *(baseline or [])]
    for path in paths:
        protect_corpora(path, inputs)
        check_output(path, overwrite=overwrite)

    evaluation = affectmap.evaluate(
        corpus,
        model=model,
        features=features,
        start=start,
        words=words,
        mapper=mapper,
        baseline=baseline or (),
        protocol=protocol,
        folds=folds,
        by=by or (),
        robustness=robustness,
        reject=reject,
        **arguments,
    )
    evaluation.write(output, output_format=output_format, overwrite=overwrite)
    if output:
        logger.info("Wrote %s", output)
    if predictions:
        evaluation.write_predictions(predictions, overwrite=overwrite)
    if figure:
        evaluation.write_confusion(figure, overwrite=overwrite)


def study(
    corpus: options.Corpora,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", help="The directory to write, or to resume."),
    ],
    preset: Annotated[str, _make_option(f"{', '.join(PRESETS)}.")] = "full",
    features: Annotated[
        list[str] | None,
        _make_option(
            "Instead of the preset's: an encoder, or a file of features (repeatable).",
            "NAME[:CHECKPOINT]",
        ),
    ] = None,
    layers: _Layers = None,
    head: Annotated[
        list[str] | None, _make_option(f"Instead of the preset's: {', '.join(HEADS)} (repeatable).")
    ] = None,
    mapper: Annotated[
        list[str] | None, _make_option("gaussian, knn, perceptron, naive-bayes (repeatable).")
    ] = None,
    words: options.WordNames = None,
    lexicon: options.LexiconFile = None,
    protocol: options.ProtocolName = None,
    folds: _Folds = 5,
    scale: options.RatingScale = None,
    seed: options.Seed = 0,
    epochs: _Epochs = Training.epochs,
    device: _Device = Training.device,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Fits at once. Default: one per core.")
    ] = None,
    cluster: options.Cluster = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run the paper's whole comparison on a rated corpus, and write a report.

    The exit status is 1 if any cell fails. The other cells are still reported.
    """
    result = affectmap.run_study(
        corpus,
        output,
        preset=preset,
        features=features or (),
        layers=_parse_layers(layers),
        heads=head or (),
        mappers=mapper or (),
        words=words,
        lexicon=lexicon,
        protocol=protocol,
        folds=folds,
        scale=scale,
        seed=seed,
        epochs=epochs,
        device=device,
        workers=workers,
        cluster=cluster,
        overwrite=overwrite,
    )
    sys.stdout.write(str(result))
    if len(result.failures):
        raise typer.Exit(1)
