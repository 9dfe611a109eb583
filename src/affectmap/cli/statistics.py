"""`affectmap summarize`, `compare` and `select`."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

import affectmap
from affectmap.cli import options
from affectmap.errors import InputError
from affectmap.output.destination import (
    DATA_FORMATS,
    IMAGE_FORMATS,
    STATISTICS_FORMATS,
    check_output,
    choose_format,
    protect_inputs,
)

_INPUT_HELP = "Outputs of analyze or timeline, or audio as analyze takes it."

logger = logging.getLogger("affectmap")


def summarize(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help=_INPUT_HELP)],
    by: Annotated[
        list[str] | None,
        typer.Option(
            "--by", metavar="A,B", help="Group by columns, such as speaker, file or directory."
        ),
    ] = None,
    model: options.ModelName = None,
    words: options.WordNames = None,
    lexicon: options.LexiconFile = None,
    output: options.Output = None,
    output_format: Annotated[str | None, options.make_format_option(*STATISTICS_FORMATS)] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Summarize the dimensions and words by speaker or any column.

    Statistics are weighted by speech time and have 95% intervals. Stored outputs need neither the
    audio nor the encoder; --words and --lexicon apply to audio and to stored distributions.
    """
    output_format = choose_format(output_format, output, STATISTICS_FORMATS)
    protect_inputs(output, [*inputs, model, lexicon])
    check_output(output, overwrite=overwrite)

    summary = affectmap.summarize(inputs, by, model=model, words=words, lexicon=lexicon)
    summary.write(output, output_format=output_format, overwrite=overwrite)
    _log_outcome(output_format, output, summary.source.notes)
    raise typer.Exit(1 if summary.source.failure_count else 0)


def _log_outcome(output_format: str, output: Path | None, notes: list[str]) -> None:
    """Log the output's path, and the report's `notes` if the format does not hold them."""
    if output_format in (*IMAGE_FORMATS, *DATA_FORMATS):
        for note in notes:
            logger.warning("%s", note)
    if output:
        logger.info("Wrote %s", output)


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help=f"The reference. {_INPUT_HELP}")],
    b: Annotated[str, typer.Argument(metavar="B", help="The dub, synthesis or other version.")],
    key: Annotated[
        list[str] | None,
        typer.Option("--key", metavar="A,B", help="Pair by these columns. Default: stem."),
    ] = None,
    unpaired: Annotated[
        bool, typer.Option("--unpaired", help="Compare the distributions even if keys match.")
    ] = False,
    worst: Annotated[
        int, typer.Option("--worst", min=0, metavar="N", help="How many worst pairs to list.")
    ] = 10,
    model: options.ModelName = None,
    words: options.WordNames = None,
    lexicon: options.LexiconFile = None,
    output: options.Output = None,
    output_format: Annotated[str | None, options.make_format_option(*STATISTICS_FORMATS)] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure how closely the clips of B sound like those of A.

    Clips are paired by file name or --key. Without pairs, the two distributions are compared.
    csv, jsonl and parquet list every pair and unpaired clip; the other formats are the report.
    """
    if output_format is None and not (output and output.suffix):
        output_format = "table"  # In a pipe too: CSV would leave out the statistics.
    output_format = choose_format(output_format, output, STATISTICS_FORMATS)
    protect_inputs(output, [a, b, model, lexicon])
    check_output(output, overwrite=overwrite)

    comparison = affectmap.compare(
        a,
        b,
        key=key,
        paired=not unpaired,
        worst_count=worst,
        model=model,
        words=words,
        lexicon=lexicon,
    )
    comparison.write(output, output_format=output_format, overwrite=overwrite)
    _log_outcome(output_format, output, comparison.notes)
    raise typer.Exit(1 if any(source.failure_count for source in comparison.sources) else 0)


def _make_range_option(name: str, help_text: str) -> Any:
    return typer.Option(f"--{name}", metavar="LOW:HIGH", help=help_text)


def select(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help=_INPUT_HELP)],
    word: Annotated[
        list[str] | None,
        typer.Option("--word", metavar="A,B", help="Rows with this word, most confident first."),
    ] = None,
    arousal: Annotated[
        str | None, _make_range_option("arousal", "A range within 0:1, such as 0.6: or :0.4.")
    ] = None,
    valence: Annotated[str | None, _make_range_option("valence", "A range within 0:1.")] = None,
    dominance: Annotated[str | None, _make_range_option("dominance", "A range within 0:1.")] = None,
    duration: Annotated[str | None, _make_range_option("duration", "A range in seconds.")] = None,
    min_confidence: Annotated[
        float | None,
        typer.Option("--min-confidence", metavar="P", help="The lowest probability of the word."),
    ] = None,
    include_unsure: Annotated[
        bool, typer.Option("--include-unsure", help="Let unsure rows match --word.")
    ] = False,
    top: Annotated[
        int | None, typer.Option("--top", metavar="N", help="At most this many rows.")
    ] = None,
    hours: Annotated[
        float | None, typer.Option("--hours", metavar="H", help="At most this much audio.")
    ] = None,
    balance: Annotated[
        list[str] | None,
        typer.Option("--balance", metavar="A,B", help="Take equally from each speaker, word, etc."),
    ] = None,
    sort_by: Annotated[
        str | None,
        typer.Option(
            "--sort-by", metavar="NAME", help="Rank by a dimension, duration or p_WORD instead."
        ),
    ] = None,
    ascending: Annotated[bool, typer.Option("--ascending", help="Lowest --sort-by first.")] = False,
    seed: options.Seed = 0,
    tags: Annotated[
        bool, typer.Option("--tags", help="Add low, medium or high for each dimension, and style.")
    ] = False,
    audio_root: Annotated[
        Path | None,
        typer.Option("--audio-root", metavar="DIR", help="Where relative paths start from."),
    ] = None,
    model: options.ModelName = None,
    words: options.WordNames = None,
    lexicon: options.LexiconFile = None,
    output: options.Output = None,
    output_format: Annotated[str | None, options.make_format_option(*DATA_FORMATS)] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Select clips by word or range, and write a manifest.

    Paths are absolute. affectmap reads every format, and NeMo reads jsonl. With a limit but
    neither --word nor --sort-by, the rows are a random sample of those that match.
    """
    protect_inputs(output, [*inputs, model, lexicon])
    check_output(output, overwrite=overwrite)

    output_format = affectmap.Selection.choose_format(output, output_format)

    selection = affectmap.select(
        inputs,
        word=word,
        arousal=_parse_range("arousal", arousal),
        valence=_parse_range("valence", valence),
        dominance=_parse_range("dominance", dominance),
        duration=_parse_range("duration", duration),
        min_confidence=min_confidence,
        include_unsure=include_unsure,
        top=top,
        hours=hours,
        balance=balance,
        sort_by=sort_by,
        ascending=ascending,
        seed=seed,
        tags=tags,
        audio_root=audio_root,
        model=model,
        words=words,
        lexicon=lexicon,
    )
    selection.write(output, output_format=output_format, overwrite=overwrite)
    logger.info("%s %s.", f"Wrote {output}:" if output else "Selected", selection)
    for note in selection.notes:
        logger.info("%s", note)
    raise typer.Exit(1 if selection.source.failure_count else 0)


def _parse_range(name: str, text: str | None) -> tuple[float | None, float | None] | None:
    if text is None:
        return None
    try:
        low, high = (float(bound) if bound.strip() else None for bound in text.split(":"))
    except ValueError:
        raise InputError(f"--{name} is {text!r}. Use LOW:HIGH, as in 0.4:0.6 or 0.6:.") from None
    return low, high
