"""`affectmap timeline`."""

import logging
import math
import os
import re
import signal
import sys
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

import affectmap
from affectmap.cli import options
from affectmap.errors import InputError
from affectmap.output.destination import TIMELINE_FORMATS

if TYPE_CHECKING:
    from affectmap.audio.pcm import PcmFormat
    from affectmap.audio.signal import Block

_UNITS_PER_INCH = {"in": 1.0, "cm": 2.54, "mm": 25.4}

logger = logging.getLogger("affectmap")


def timeline(
    audio: Annotated[
        list[str],
        typer.Argument(
            metavar="AUDIO...", help="Files, directories or wildcards, or - for standard input."
        ),
    ],
    hop: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Give a row at this regular interval.")
    ] = None,
    segments: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE|DIR",
            help="Score these: TextGrid, RTTM, WebVTT, SRT, a table, Whisper's JSON or TSV, "
            "or a directory paired by name.",
        ),
    ] = None,
    speakers: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE|DIR", help="RTTM: give each segment the speaker who overlaps it most."
        ),
    ] = None,
    tier: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A TextGrid tier to score (repeatable). "
            "Default: all that do not subdivide another.",
        ),
    ] = None,
    channels: Annotated[
        bool, typer.Option("--channels", help="Treat each channel as a speaker.")
    ] = False,
    sample_rate: Annotated[
        int | None,
        typer.Option(
            "--sample-rate",
            "--rate",
            metavar="HZ",
            help="Standard input is raw PCM at this rate. Default: it is WAV, Ogg or the like.",
        ),
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Of raw PCM: s16le (default), s16be, s32le, f32le, u8."),
    ] = None,
    input_channels: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=64, help="Of raw PCM. Default: 1.")
    ] = None,
    model: options.ModelName = None,
    words: options.WordNames = None,
    lexicon: options.LexiconFile = None,
    baseline: options.BaselineAudio = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE|DIR",
            help="Write here. A directory gets a file for each recording, and one table of all.",
        ),
    ] = None,
    output_format: Annotated[str | None, options.make_format_option(*TIMELINE_FORMATS)] = None,
    overwrite: options.Overwrite = False,
    title: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A figure's title. Default: the file name.")
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="WxH", help="A figure's size, such as 7x4 (inches) or 17x10cm."),
    ] = None,
    time_range: Annotated[
        str | None,
        typer.Option(metavar="START-END", help="The times that a figure shows: 5-20 or 1:30-2:00."),
    ] = None,
    speaker_panels: Annotated[
        bool, typer.Option("--speaker-panels", help="Give each speaker a panel of the figure.")
    ] = False,
    cluster: options.Cluster = None,
    device: options.Device = "cpu",
) -> None:
    """Score recordings or live speech over time, with a row for each speech segment."""
    is_live = "-" in audio
    if is_live and (len(audio) > 1 or cluster):
        raise InputError("Standard input cannot be combined with files or --cluster.")
    pcm = _parse_pcm_options(sample_rate, encoding, input_channels, is_live)
    remedy = "To add an RTTM's speakers to sentences, pass it as --speakers."
    segment_source = _get_single_value(segments, "--segments", remedy)
    remedy = "Name one RTTM file, or a directory of them."
    speaker_source = _get_single_value(speakers, "--speakers", remedy)
    figure = affectmap.FigureOptions(
        title, _parse_size(size), _parse_time_range(time_range), speaker_panels
    )

    with affectmap.DecoderPool(started=0 if is_live or cluster else 1) as decoders:
        summary = affectmap.load(model, device, decoders=decoders).timeline_to_file(
            affectmap.LiveAudio(partial(_read_standard_input, pcm)) if is_live else audio,
            output,
            output_format=output_format,
            figure=None if figure == affectmap.FigureOptions() else figure,
            overwrite=overwrite,
            words=words,
            lexicon=lexicon,
            baseline=baseline,
            hop=hop,
            segments=segment_source,
            tier=tier,
            speakers=speaker_source,
            channels=channels,
            cluster=cluster,
        )
    if output or summary.has_errors:
        logger.info("Rows: %s.", summary.format_counts())
    raise typer.Exit(1 if summary.has_errors else 0)


def _get_single_value(values: list[str] | None, option: str, remedy: str) -> str | None:
    """Return the value of an option that must not be repeated."""
    if values and len(values) > 1:
        raise InputError(
            f"{option} is given {len(values)} times ({', '.join(values)}), but takes one value. "
            f"{remedy}"
        )
    return values[0] if values else None


def _parse_size(text: str | None) -> tuple[float, float] | None:
    """Return the width and height in inches."""
    if text is None:
        return None
    match = re.fullmatch(r"(\d*\.?\d+)[x×,](\d*\.?\d+)(in|cm|mm)?", text.lower().replace(" ", ""))
    if not match:
        raise InputError(f"--size is {text!r}. Use WIDTHxHEIGHT, such as 7x4 (inches) or 17x10cm.")
    units_per_inch = _UNITS_PER_INCH[match[3] or "in"]
    return float(match[1]) / units_per_inch, float(match[2]) / units_per_inch


def _parse_time_range(text: str | None) -> tuple[float, float] | None:
    """Return the start and end in seconds. Either may be left out, as in `90-`."""
    if text is None:
        return None
    from affectmap.inputs.schema import parse_time

    try:
        start_text, end_text = re.split("[-–]", text)
        start, end = parse_time(start_text), parse_time(end_text)
    except ValueError:
        raise InputError(
            f"--time-range is {text!r}. Use START-END, such as 5-20 or 1:30-2:00."
        ) from None
    return start or 0.0, math.inf if end is None else end


def _parse_pcm_options(
    rate: int | None, encoding: str | None, channels: int | None, is_live: bool
) -> "PcmFormat | None":
    from affectmap.audio.pcm import PcmFormat

    if rate is None and encoding is None and channels is None:
        return None
    if not is_live:
        raise InputError("Raw PCM is read from standard input only. Name - as the audio.")
    if rate is None:
        raise InputError("Raw PCM needs its rate. Add it, as in --sample-rate 16000.")
    return PcmFormat(rate, encoding or "s16le", channels or 1)


def _read_standard_input(pcm: "PcmFormat | None") -> "Iterator[Block]":
    """Yield blocks until the input ends. Ctrl-C ends it too, so the outputs are still written."""
    from affectmap.audio.pcm import decode_pipe

    def end_input(*_: object) -> None:
        signal.signal(signal.SIGINT, previous_handler)
        os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())

    if sys.stdin.isatty():
        raise InputError("No audio is piped in. Try: sox -d -t wav - | affectmap timeline -")
    previous_handler = signal.signal(signal.SIGINT, end_input)
    try:
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as pipe:
            yield from decode_pipe(pipe, pcm)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
