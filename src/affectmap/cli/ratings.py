"""`affectmap ratings`."""

import logging
from typing import Annotated

import typer

import affectmap
from affectmap.cli import options
from affectmap.output.destination import REPORT_FORMATS, check_output, choose_format

logger = logging.getLogger("affectmap")


def ratings(
    corpus: Annotated[
        list[str],
        typer.Argument(
            metavar="CORPUS...",
            help="A corpus directory or manifest, and optionally a second one to compare. Ratings "
            "files about the same clips are joined into one corpus.",
            show_default=False,
        ),
    ],
    protocol: options.ProtocolName = None,
    words: options.WordNames = None,
    scale: options.RatingScale = None,
    seed: options.Seed = 0,
    output: options.Output = None,
    output_format: Annotated[str | None, options.make_format_option(*REPORT_FORMATS)] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Show how far raters agree and where each word lies. Needs no audio."""
    from affectmap.corpora import protect_corpora

    choose_format(output_format, output, REPORT_FORMATS)
    protect_corpora(output, corpus)
    check_output(output, overwrite=overwrite)

    report = affectmap.ratings(corpus, protocol=protocol, words=words, scale=scale, seed=seed)
    report.write(output, output_format=output_format, overwrite=overwrite)
    if output:
        logger.info("Wrote %s", output)
