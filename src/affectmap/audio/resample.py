"""Downmixing and resampling to 16 kHz, with the same samples however the input is divided."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr
from numpy.typing import NDArray

from affectmap.audio.signal import SAMPLE_RATE, Block, Samples, check_file_rate
from affectmap.errors import AudioError

_STEP_FRAMES = 128  # The downmix is chosen anew for each step.
_CANCELLATION_WINDOW_SECONDS = 2
# A miswired cable inverts one channel. The sum then keeps less than this share of the energy.
_CANCELED_ENERGY_RATIO = 0.05


def resample_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield the blocks as 16 kHz mono. Their rate and channel count may change midway."""
    resampler, note = StreamResampler(), None
    for samples, sample_rate, note in blocks:
        yield Block(resampler.feed(samples, sample_rate), SAMPLE_RATE, note)
    if len(tail := resampler.flush()):
        yield Block(tail, SAMPLE_RATE, note)


class StreamResampler:
    """Converts frames × channels to 16 kHz: to one channel, unless `keep_channels` is set."""

    def __init__(self, *, keep_channels: bool = False) -> None:
        self._keep_channels = keep_channels
        self._input_format: tuple[int, int] | None = None
        self._downmixer: _Downmixer | None = None
        self._resampler: soxr.ResampleStream | None = None
        self._output_channels = 1

    def feed(self, samples: Samples, sample_rate: int) -> Samples:
        """Return the output frames that these input frames complete.

        Raises:
            AudioError: A sample is not finite, the rate is not supported, or the channel count
                changes although channels are kept.
        """
        if not np.isfinite(samples).all():
            raise AudioError("it holds samples that are NaN or infinite; export it again")
        tail = None
        if (sample_rate, samples.shape[1]) != self._input_format:
            tail = self.flush() if self._input_format else None
            self._configure(sample_rate, samples.shape[1])
        output = self._resample(self._downmixer.feed(samples) if self._downmixer else samples)
        return output if tail is None else np.concatenate((tail, output))

    def flush(self) -> Samples:
        """Return the frames that are still buffered, at the end of the input."""
        if self._downmixer:
            return self._resample(self._downmixer.flush(), is_last=True)
        return self._resample(np.empty((0, self._output_channels), np.float32), is_last=True)

    def _configure(self, sample_rate: int, channel_count: int) -> None:
        check_file_rate(sample_rate)
        output_channels = channel_count if self._keep_channels else 1
        if self._input_format and output_channels != self._output_channels:
            raise AudioError("its number of channels changes midway, so they cannot be speakers")
        self._input_format, self._output_channels = (sample_rate, channel_count), output_channels
        self._downmixer = self._resampler = None
        if channel_count > output_channels:
            self._downmixer = _Downmixer(channel_count, sample_rate)
        if sample_rate != SAMPLE_RATE:
            self._resampler = soxr.ResampleStream(sample_rate, SAMPLE_RATE, output_channels)

    def _resample(self, samples: Samples, *, is_last: bool = False) -> Samples:
        samples = np.ascontiguousarray(samples)
        if self._resampler is None:
            return samples
        return np.asarray(self._resampler.resample_chunk(samples, last=is_last))


class _Downmixer:
    """Takes the mean of the channels, or the loudest one where they recently canceled out."""

    def __init__(self, channel_count: int, sample_rate: int) -> None:
        self._remainder: Samples = np.empty((channel_count, 0), np.float32)
        window_steps = _CANCELLATION_WINDOW_SECONDS * sample_rate // _STEP_FRAMES
        # For each step of the window: the cumulative energy of the sum, then of each channel.
        self._cumulative_energy = np.zeros((1 + channel_count, window_steps))

    def feed(self, samples: Samples) -> Samples:
        planes = samples.T
        if self._remainder.shape[1] or planes.strides[1] != planes.itemsize:
            shape = (len(planes), self._remainder.shape[1] + len(samples))
            planes = np.concatenate((self._remainder, planes), 1, np.empty(shape, np.float32))
        complete_frames = planes.shape[1] // _STEP_FRAMES * _STEP_FRAMES
        self._remainder = planes[:, complete_frames:].copy()
        steps = planes[:, :complete_frames].reshape(len(planes), -1, _STEP_FRAMES)
        mono = steps[0] + steps[1]
        for channel in steps[2:]:
            mono += channel

        energy = self._compute_window_energy(np.vecdot(mono, mono), np.vecdot(steps, steps))
        sum_energy, channel_energy = energy[0], energy[1:]
        canceled = np.flatnonzero(sum_energy < _CANCELED_ENERGY_RATIO * channel_energy.max(axis=0))
        mono /= np.float32(len(steps))
        if len(canceled):
            mono[canceled] = steps[channel_energy[:, canceled].argmax(axis=0), canceled]
        return np.asarray(mono.reshape(-1, 1))

    def flush(self) -> Samples:
        channel_count, frame_count = self._remainder.shape
        padding = np.zeros((_STEP_FRAMES - frame_count, channel_count), np.float32)
        return self.feed(padding)[:frame_count]

    def _compute_window_energy(self, *step_energies: Samples) -> NDArray[np.float64]:
        """Return planes × steps: the energy in the window that ends with each step."""
        history, window_steps = self._cumulative_energy, self._cumulative_energy.shape[1]
        cumulative = np.hstack((history, np.vstack(step_energies)), dtype=np.float64)
        continued = cumulative[:, window_steps - 1 :]
        np.cumsum(continued, axis=1, out=continued)
        self._cumulative_energy = cumulative[:, -window_steps:]
        return np.asarray(cumulative[:, window_steps:] - cumulative[:, :-window_steps])
