"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from affectmap.metrics.protocols import PROTOCOLS

Corpora = Annotated[
    list[str],
    Argument(metavar="CORPUS...", help="Corpus directories or manifests.", show_default=False),
]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="Write here, not to standard output."),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an existing file even if it may hold manual work.")
]
ModelName = Annotated[
    str | None,
    Option(
        "--model", metavar="NAME", help="bundled (default), open, emotale, or a model's directory."
    ),
]
WordNames = Annotated[
    str | None, Option("--words", metavar="A,B,C", help="The words to tell apart.")
]
LexiconFile = Annotated[
    str | None,
    Option("--lexicon", metavar="FILE", help="Definitions of words, or `norms` for built-in ones."),
]
BaselineAudio = Annotated[
    list[str] | None,
    Option(
        "--baseline",
        metavar="AUDIO",
        help="A calm clip of the same voice (repeatable), or a table of speaker,file,start,end.",
    ),
]
RatingScale = Annotated[
    str | None, Option("--scale", metavar="LOW:HIGH", help="The scale of the ratings being read.")
]
Seed = Annotated[int, Option("--seed", min=0, metavar="N", help="Fixes every random choice.")]
ProtocolName = Annotated[
    str | None,
    Option(
        "--protocol", metavar="NAME", help=f"{', '.join(PROTOCOLS)}. Default: the corpus's own."
    ),
]
Cluster = Annotated[
    str | None, Option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
Device = Annotated[str, Option("--device", metavar="NAME", help="cpu or cuda.")]


def make_format_option(*formats: str) -> object:
    names = ", ".join(formats)
    return Option("--format", metavar="NAME", help=f"{names}. Default: from the name after -o.")
