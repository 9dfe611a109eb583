"""The command line. Commands import what they need when they run, to keep `--help` quick."""

import atexit
import copy
import gc
import logging
import os
import re
import sys
from typing import Annotated

import typer

from affectmap import __version__
from affectmap.cli import (
    analyze,
    models,
    ratings,
    serve,
    statistics,
    timeline,
    training,
)
from affectmap.errors import AffectmapError, InputError
from affectmap.utils.progress import StderrLogHandler

# Click rewraps every paragraph that does not start with a backspace character.
_EPILOG = """\b
Scale, from 0 to 1, with 0.5 the middle:
  arousal    0 is calm, 1 is active
  valence    0 is negative, 1 is positive
  dominance  0 is weak, 1 is strong

\b
Columns of analyze and timeline:
  file, start, end     The recording, and the part of it in seconds
  word, confidence     The most probable word, and its probability
  p_<word>             Each word's probability
  *_low, *_high        Range that should hold 80% of listeners' mean ratings
  speech_seconds       How much speech was scored
  speaker, text        From a manifest or given segments
  status, message      One of the following, and its cause

\b
Statuses:
  ok         A word and values
  unsure     A word and values, but the word is doubtful
  no_speech  Silence or noise: no word and no values
  too_short  Under 0.25 s: no word and no values
  error      The file cannot be read; the exit status is then 1

Results describe how a voice sounds to listeners, not what the speaker feels.
Start with `affectmap analyze --example`. `affectmap COMMAND --help` lists a command's options.
"""

_COMMANDS_WITHOUT_ARGUMENTS = (models.words, serve.serve, models.models, models.download)

app = typer.Typer(
    epilog=_EPILOG,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    analyze.analyze,
    timeline.timeline,
    statistics.summarize,
    statistics.compare,
    statistics.select,
    models.words,
    training.train,
    training.evaluate,
    ratings.ratings,
    training.study,
    serve.serve,
    models.models,
    models.download,
    models.export,
):
    app.command(no_args_is_help=command not in _COMMANDS_WITHOUT_ARGUMENTS)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"affectmap {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Tell how a voice sounds: arousal, valence, dominance and an emotion word."""


def replace_parameter_names(message: str, command_names: list[str]) -> str:
    """Replace each Python parameter in backticks, such as `restart=True`, by its command's flag."""
    commands = typer.main.get_group(app).commands
    flags = {
        parameter.name: parameter.opts[0]
        for name in commands.keys() & command_names
        for parameter in commands[name].params
        if parameter.opts[0].startswith("-")
    }
    flags["output_format"] = "--format"
    return re.sub(r"`(\w+)(=True)?`", lambda match: flags.get(match[1], match[0]), message)


def _select_command(arguments: list[str]) -> typer.Typer:
    """Return `app` with only the invoked command, since Typer builds a parser for each one."""
    selected = copy.copy(app)
    selected.registered_commands = [
        command
        for command in app.registered_commands
        if command.callback and [command.callback.__name__] == arguments[:1]
    ]
    return selected if selected.registered_commands else app


def _tune_startup() -> None:
    """Shorten the start and end of a process that has yet to import NumPy, and only scores."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin at first.
    # Imports make many long-lived objects, so garbage collection then or at exit frees nothing.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Once it has freed a block this large, glibc reuses smaller ones instead of mapping each
    # array anew, which costs a long recording a page fault for every 4 KiB (see `man mallopt`).
    bytes(31 << 20)


def main() -> None:
    """Run the command line. The exit status is 2 for an `InputError` and 1 for other errors."""
    logger = logging.getLogger("affectmap")
    logger.handlers = [StderrLogHandler()]
    logger.setLevel(logging.INFO)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    if sys.argv[1:2] in (["analyze"], ["timeline"], ["serve"]):
        _tune_startup()
    try:
        # On Windows the parser would expand wildcards, and with them % and $ in file names.
        _select_command(sys.argv[1:])(args=sys.argv[1:], prog_name="affectmap")
    except (AffectmapError, OSError) as error:
        print(f"Error: {replace_parameter_names(str(error), sys.argv[1:2])}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
