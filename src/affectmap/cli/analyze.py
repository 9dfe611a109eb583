"""`affectmap analyze`."""

import logging
import os
from pathlib import Path
from typing import Annotated, Any

import typer

import affectmap
from affectmap.cli import options
from affectmap.errors import InputError
from affectmap.output.destination import ROW_FORMATS

EXAMPLE = Path(__file__).parent.with_name("example.flac")
_SHORT_WAV_BYTES = 1 << 19

logger = logging.getLogger("affectmap")


def analyze(
    audio: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="AUDIO...",
            help="Files, directories, wildcards, shards or manifests. - reads a list of paths.",
        ),
    ] = None,
    example: Annotated[bool, typer.Option("--example", help="Use the bundled clip.")] = False,
    model: options.ModelName = None,
    words: options.WordNames = None,
    lexicon: options.LexiconFile = None,
    baseline: options.BaselineAudio = None,
    output: options.Output = None,
    output_directory: Annotated[
        Path | None,
        typer.Option("--output-dir", metavar="DIR", help="Write one file for each shard here."),
    ] = None,
    output_format: Annotated[str | None, options.make_format_option(*ROW_FORMATS)] = None,
    distribution: Annotated[
        bool,
        typer.Option(
            "--distribution", help="Keep each distribution, to apply other words without the audio."
        ),
    ] = False,
    embedding: Annotated[
        bool, typer.Option("--embedding", help="Keep each embedding, and its distribution.")
    ] = False,
    restart: Annotated[
        bool, typer.Option("--restart", help="Discard an interrupted run instead of resuming it.")
    ] = False,
    overwrite: options.Overwrite = False,
    device: options.Device = "cpu",
    cluster: options.Cluster = None,
) -> None:
    """Give each recording's arousal, valence, dominance and word.

    If a run that writes to a file is interrupted, the same command resumes it.
    """
    paths = [*(audio or []), *([str(EXAMPLE)] if example else [])]
    if not paths:
        raise InputError("Name some recordings, or try --example.")
    if output and output_directory:
        raise InputError("Use -o for one file or --output-dir for one per shard, not both.")

    # The first decoder starts up while this process imports the rest and opens the encoder.
    needs_decoder = not cluster and not all(map(_is_short_wav, paths))
    with affectmap.DecoderPool(started=int(needs_decoder)) as decoders:
        analyzer = affectmap.load(model, device, decoders=decoders)
        arguments: dict[str, Any] = {
            "words": words,
            "lexicon": lexicon,
            "baseline": baseline,
            "cluster": cluster,
            "output_format": output_format,
            "distribution": distribution,
            "embedding": embedding,
            "restart": restart,
            "overwrite": overwrite,
        }
        if output_directory:
            summary = analyzer.analyze_shards(paths, output_directory, **arguments)
        else:
            summary = analyzer.analyze_to_file(paths, output, **arguments)

    destination = output or output_directory
    if destination and not summary.kept_outputs:
        logger.info("Wrote %s: %s.", destination, summary.format_counts())
    elif destination or summary.has_errors:
        logger.info("Rows: %s.", summary.format_counts())
    raise typer.Exit(1 if summary.has_errors else 0)


def _is_short_wav(path: str) -> bool:
    """Guess whether a file is read without a decoder. If it is not, one starts on demand."""
    is_wav = path.lower().endswith(".wav") and os.path.isfile(path)
    return is_wav and os.path.getsize(path) <= _SHORT_WAV_BYTES
