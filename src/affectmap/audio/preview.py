"""A recording's waveform, duration check and playable copy, none of which needs a model."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import soundfile

from affectmap.audio.decoder_pool import DecoderPool
from affectmap.audio.signal import SAMPLE_RATE, Block, Samples, Span
from affectmap.audio.source import Recording, read_plain_wav
from affectmap.errors import AudioError
from affectmap.utils.files import StrPath

PEAKS_PER_SECOND = 50

_PEAK_STEP_SAMPLES = SAMPLE_RATE // PEAKS_PER_SECOND
_PROBE_SECONDS = 0.01


@dataclass(frozen=True, eq=False)
class Waveform:
    """The peak envelope of a recording.

    Attributes:
        seconds: Its duration.
        channels: Its number of channels.
        peaks: The largest magnitude of the downmix in each step of time.
    """

    seconds: float
    channels: int
    peaks: Samples

    @classmethod
    def from_file(cls, path: StrPath, decoders: DecoderPool) -> Self:
        """Compute the waveform of a file, or raise `AudioError`."""
        sample_count, peaks, remainder = 0, [], np.empty(0, np.float32)
        for block in decoders.read_mono(Recording(os.fspath(path))):
            sample_count += len(block.samples)
            magnitudes = np.concatenate((remainder, np.abs(block.samples[:, 0])))
            step_count = len(magnitudes) // _PEAK_STEP_SAMPLES
            complete, remainder = np.split(magnitudes, [step_count * _PEAK_STEP_SAMPLES])
            peaks.append(complete.reshape(-1, _PEAK_STEP_SAMPLES).max(axis=1))
        if not sample_count:
            raise AudioError("it holds no sound")
        channel_count = _probe(path, 0, decoders)[0].samples.shape[1]
        return cls(sample_count / SAMPLE_RATE, channel_count, np.concatenate(peaks))


def is_longer_than(source: StrPath | bytes, seconds: float, decoders: DecoderPool) -> bool:
    """Return whether a file or its bytes have audio after `seconds`. It seeks, so it is quick."""
    if block := read_plain_wav(os.fspath(source)):
        return len(block.samples) > round(seconds * block.sample_rate)
    return any(len(block.samples) for block in _probe(source, seconds, decoders))


def write_playable(
    path: StrPath, destination: StrPath, decoders: DecoderPool, channel: int | None = None
) -> None:
    """Write the model's input as FLAC, which every browser plays and seeks in exactly.

    Args:
        channel: The only channel to write, counted from 1. None writes the downmix.

    Raises:
        AudioError: The file cannot be decoded, or it lacks the channel.
    """
    with soundfile.SoundFile(destination, "w", SAMPLE_RATE, 1, "PCM_16", format="FLAC") as flac:
        for block in decoders.read_mono(Recording(os.fspath(path), Span(channel=channel))):
            flac.write(block.samples)


def _probe(source: StrPath | bytes, start: float, decoders: DecoderPool) -> list[Block]:
    """Return the blocks of a very short span, as far as they can be decoded."""
    span, blocks = Span(start, start + _PROBE_SECONDS), []
    if isinstance(source, bytes):
        recording = Recording(None, span, content=source)
    else:
        recording = Recording(os.fspath(source), span)
    # Reading the file from its start reports any error that matters.
    with suppress(AudioError):
        for block in decoders.read_channels(recording):
            blocks.append(block)
    return blocks
