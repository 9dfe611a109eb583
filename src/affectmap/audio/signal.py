"""The types and limits of audio. Everything downstream expects mono float32 at 16 kHz."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from affectmap.errors import AudioError, InputError

SAMPLE_RATE = 16_000
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 4_000, 768_000
MAX_CHANNELS = 64
BLOCK_FRAMES = 1 << 18
MAX_OVERSHOOT_SECONDS = 1.0
"""How far a given time may lie past the end of its recording and still be clamped to it."""

_MIN_PLAUSIBLE_MILLISECONDS = 100

Samples = NDArray[np.float32]


class Block(NamedTuple):
    """Consecutive frames of a recording.

    Attributes:
        samples: Frames × channels. There may be no frames, in a block that only brings a note.
        sample_rate: In Hz.
        note: What the recording's rows must say about it, as far as is known by this block.
    """

    samples: Samples
    sample_rate: int
    note: str | None = None


class Segment(NamedTuple):
    """A part of a recording that gets one timeline row, from an annotation or a segmenter.

    Attributes:
        start: In seconds.
        end: In seconds. Infinity stands for the end of the recording.
        channel: The channel to score, counted from 1. None leaves the choice open.
        samples: The 16 kHz mono audio to score, which may include context from before `start`.
            None until the audio has been read, and if there is no speech.
        is_continuation: Whether it follows the previous segment closely enough for smoothing.
        error: Why its audio could not be extracted.
    """

    start: float
    end: float
    speaker: str | None = None
    text: str | None = None
    channel: int | None = None
    samples: Samples | None = None
    is_continuation: bool = False
    error: str | None = None

    @property
    def is_valid(self) -> bool:
        """Whether both times are finite, non-negative and in order."""
        return 0 <= self.start <= self.end < math.inf


@dataclass(frozen=True)
class Span:
    """A part of a recording.

    Attributes:
        start: Seconds from the start of the recording.
        end: Seconds from the start of the recording.
        channel: The only channel to decode, counted from 1. None selects all of them.
    """

    start: float = 0.0
    end: float = math.inf
    channel: int | None = None

    def check_within(self, duration: float) -> None:
        """Raise `AudioError` if the span exceeds `duration` seconds by more than can be clamped."""
        name, time = ("end", self.end) if math.isfinite(self.end) else ("start", self.start)
        limit = duration + MAX_OVERSHOOT_SECONDS
        if round(time - limit, 6) <= 0:
            return
        could_be_milliseconds = max(2 * limit, _MIN_PLAUSIBLE_MILLISECONDS) < time <= 1000 * limit
        remedy = (
            "if the times are in milliseconds, convert them to seconds"
            if could_be_milliseconds
            else "check that the times belong to this recording"
        )
        raise AudioError(
            f"the {name} time {time:.10g} s is past the end of the recording, "
            f"which lasts {duration:.2f} s; {remedy}"
        )

    def to_slice(self, sample_rate: int, frame_count: int) -> slice:
        """Return the indices of the span, clamped to a recording of `frame_count` frames.

        Raises:
            AudioError: The span lies too far past the end to be clamped.
        """
        self.check_within(frame_count / sample_rate)
        times = (self.start, self.end)
        return slice(*(round(min(time * sample_rate, frame_count)) for time in times))


WHOLE = Span()


def to_float32(samples: NDArray[np.generic]) -> Samples:
    """Scale integer samples to ±1, centering unsigned ones. Floats keep their values."""
    floats = samples.astype(np.float32, copy=False)
    if samples.dtype.kind == "f":
        return floats
    floats /= np.float32(2.0 ** (8 * samples.dtype.itemsize - 1))
    if samples.dtype.kind == "u":
        floats -= 1
    return floats


def select_channel(samples: Samples, channel: int | None) -> Samples:
    """Return the 1-based `channel` of frames × channels as one column, or all for None.

    Raises:
        AudioError: There is no such channel.
    """
    if channel is None:
        return samples
    if not 1 <= channel <= samples.shape[1]:
        raise AudioError(f"it has no channel {channel}: its channel count is {samples.shape[1]}")
    return samples[:, channel - 1 : channel]


def check_file_rate(sample_rate: int) -> None:
    """Raise `AudioError` if a recording's sample rate is not supported."""
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise AudioError(
            f"its sample rate of {sample_rate} Hz is outside {MIN_SAMPLE_RATE}–{MAX_SAMPLE_RATE} Hz"
        )


def check_given_rate(sample_rate: int) -> None:
    """Raise `InputError` if a sample rate that the caller gave is not supported."""
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise InputError(
            f"The sample rate must be {MIN_SAMPLE_RATE}–{MAX_SAMPLE_RATE} Hz, not {sample_rate}."
        )
