"""The commands that describe or package a model: `words`, `models`, `download` and `export`."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import affectmap
from affectmap.cli import options
from affectmap.errors import InputError
from affectmap.output.destination import WORD_FORMATS, choose_format, protect_inputs

logger = logging.getLogger("affectmap")


def words(
    ratings: Annotated[
        list[str] | None,
        Option("--from", metavar="TABLE", help="Measure words from rated items or a corpus."),
    ] = None,
    model: options.ModelName = None,
    names: options.WordNames = None,
    lexicon: options.LexiconFile = None,
    scale: options.RatingScale = None,
    output: options.Output = None,
    output_format: Annotated[str | None, options.make_format_option(*WORD_FORMATS)] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """List or plot words, or measure them from ratings.

    A word is not `covered` if the model's training data hardly reaches its region, so that the
    model cannot be trusted to find it.
    """
    if ratings and lexicon:
        raise InputError("Use --from or --lexicon, not both.")
    if scale and not ratings:
        raise InputError("--scale goes with --from. A lexicon is always on the scale 0:1.")
    protect_inputs(output, [lexicon])
    if ratings:
        from affectmap.corpora import protect_corpora

        protect_corpora(output, ratings)

    analyzer = affectmap.load(model)
    if ratings:
        selected = affectmap.measure_words(ratings, words=names, scale=scale)
    else:
        selected = analyzer.words(names, lexicon)
    analyzer.words_to_file(selected, output, output_format=output_format, overwrite=overwrite)


def models(
    names: Annotated[
        list[str] | None,
        Argument(metavar="[MODEL]...", help="Names or directories. Default: the bundled models."),
    ] = None,
    output_format: Annotated[
        str, Option("--format", metavar="NAME", help="table or json.")
    ] = "table",
) -> None:
    """List the models, with their training data, terms and credits."""
    output_format = choose_format(output_format, None, ("table", "json"))

    from affectmap.deployment.catalog import render_models
    from affectmap.output.document import render_json

    render = render_json if output_format == "json" else render_models
    sys.stdout.write(render(affectmap.list_models(*names or ())))


def download(
    model: Annotated[
        str | None,
        Option("--model", metavar="NAME", help="A name or directory. Default: all bundled models."),
    ] = None,
) -> None:
    """Fill the cache for an offline machine, and print its directory.

    Copy that directory to the other machine, and set AFFECTMAP_CACHE to the copy. An encoder that
    is already cached is only checked, without the network.
    """
    print(affectmap.download(model))


def export(
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The file, such as model.onnx.")
    ],
    model: options.ModelName = None,
    words: options.WordNames = None,
    lexicon: options.LexiconFile = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a model as one file that needs only ONNX Runtime.

    Its input `samples` is one utterance: mono, float32, 16 kHz. Its outputs are `arousal`,
    `valence`, `dominance` and the words' `probabilities`. It does not detect speech.
    """
    affectmap.export(output, model=model, words=words, lexicon=lexicon, overwrite=overwrite)
    logger.info("Wrote %s", output)
