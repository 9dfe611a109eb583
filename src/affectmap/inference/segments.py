"""The two sources of a timeline's segments: speech detection, and the times of an annotation.

Both take one recording block by block, and return segments with their samples.
"""

from collections.abc import Sequence

import numpy as np

from affectmap.audio.energy import is_bleed
from affectmap.audio.resample import StreamResampler
from affectmap.audio.segmentation import HopSegmenter, PauseSegmenter, Segmenter
from affectmap.audio.signal import SAMPLE_RATE, Samples, Segment, Span
from affectmap.errors import AudioError

_MAX_LOOKBACK_SECONDS = 6.0  # No segment starts further back when it is cut, apart from its hop.
_MIN_INTERJECTION_POWER_RATIO = 10 ** (-20 / 10)


def format_channel_name(channel: int) -> str:
    """Return the speaker name of a channel, which is counted from 1."""
    return f"channel {channel}"


class SegmentDetector:
    """Detects the speech in one recording. Segments come in order of end time.

    Args:
        hop: Seconds from segment to segment, or None to cut at pauses.
        channels: Whether each channel is segmented separately, instead of their mix.
    """

    def __init__(self, hop: float | None, channels: bool) -> None:
        self._hop, self.needs_channels = hop, channels
        self._resampler = StreamResampler(keep_channels=channels)
        self._segmenters: list[Segmenter] = []
        self._history: Samples = np.empty((0, 1), np.float32)
        self._history_samples = _to_index(_MAX_LOOKBACK_SECONDS + (hop or 0))
        self.sample_count = 0

    def feed(self, samples: Samples, sample_rate: int) -> list[Segment]:
        """Return the segments that these frames × channels complete."""
        return self._segment(self._resampler.feed(samples, sample_rate), is_last=False)

    def close(self) -> list[Segment]:
        """Return the remaining segments."""
        return self._segment(self._resampler.flush(), is_last=True)

    def _segment(self, samples: Samples, *, is_last: bool) -> list[Segment]:
        channel_count = samples.shape[1]
        if not self._segmenters:
            self._segmenters = [
                PauseSegmenter() if self._hop is None else HopSegmenter(self._hop)
                for _ in range(channel_count)
            ]
            self._history = samples[:0]
        if channel_count > 1:
            self._history = np.concatenate((self._history[-self._history_samples :], samples))
        self.sample_count += len(samples)

        segments = []
        for index, segmenter in enumerate(self._segmenters):
            completed = segmenter.feed(samples[:, index]) + (segmenter.close() if is_last else [])
            for segment in completed:
                if len(self._segmenters) == 1:
                    segments.append(segment)
                elif not self._is_bleed(segment, index):
                    segments.append(segment._replace(channel=index + 1))
                elif self._hop is not None:
                    segments.append(Segment(segment.start, segment.end, channel=index + 1))
        return sorted(segments, key=lambda segment: segment.end)

    def _is_bleed(self, segment: Segment, channel_index: int) -> bool:
        if segment.samples is None:
            return False
        end = _to_index(segment.end) - (self.sample_count - len(self._history))
        length = max(len(segment.samples), _to_index(segment.end - segment.start))
        return is_bleed(self._history[max(end - length, 0) : end], channel_index)


class SegmentExtractor:
    """Extracts given segments from one recording, in order of start time.

    A segment that names a channel is scored on it. Any other is scored on the mix.

    Args:
        hop: Seconds from part to part of each segment, or None to keep segments whole.
        channels: Whether a segment without a channel gets its loudest one, instead of the mix.
    """

    def __init__(self, segments: Sequence[Segment], hop: float | None, channels: bool) -> None:
        self._hop, self._selects_channels = hop, channels
        self.needs_channels = channels or any(segment.channel for segment in segments)
        self._resampler = StreamResampler(keep_channels=self.needs_channels)
        self._pending = sorted(segments, key=lambda segment: segment.start)[::-1]
        self._last_segments: dict[int, Segment] = {}
        self._buffer: list[Samples] = []
        self._buffer_start = self.sample_count = 0

    def feed(self, samples: Samples, sample_rate: int) -> list[Segment]:
        """Return the segments that these frames × channels complete."""
        self._append(self._resampler.feed(samples, sample_rate))
        segments = []
        while self._pending and _to_index(self._pending[-1].end) <= self.sample_count:
            segments += self._extract(self._pending.pop())
        needed_from = _to_index(self._pending[-1].start) if self._pending else self.sample_count
        while self._buffer and self._buffer_start + len(self._buffer[0]) <= needed_from:
            self._buffer_start += len(self._buffer.pop(0))
        return segments

    def close(self) -> list[Segment]:
        """Return the remaining segments: clamped to the recording's end, or with an error."""
        self._append(self._resampler.flush())
        return [part for segment in reversed(self._pending) for part in self._extract(segment)]

    def _append(self, samples: Samples) -> None:
        self._buffer.append(samples)
        self.sample_count += len(samples)

    def _read_buffer(self, start_index: int, end_index: int) -> Samples:
        parts, offset = [], self._buffer_start
        for block in self._buffer:
            parts.append(block[max(start_index - offset, 0) : max(end_index - offset, 0)])
            offset += len(block)
        return np.concatenate(parts)

    def _extract(self, segment: Segment) -> list[Segment]:
        seconds = self.sample_count / SAMPLE_RATE
        try:
            Span(segment.start, segment.end).check_within(seconds)
            frames = self._read_buffer(_to_index(segment.start), _to_index(segment.end))
            samples, channel = self._select_samples(segment, frames)
        except AudioError as error:
            return [segment._replace(channel=None, error=str(error))]
        segment = segment._replace(channel=channel, samples=samples)
        if _to_index(segment.end) > self.sample_count:
            segment = segment._replace(end=max(segment.start, seconds))
        if self._hop is None or not len(samples):
            return [segment]

        segmenter = HopSegmenter(self._hop)
        parts = [
            segment._replace(
                start=segment.start + part.start,
                end=segment.start + part.end,
                samples=part.samples,
                is_continuation=part.is_continuation,
            )
            for part in segmenter.feed(samples) + segmenter.close()
        ]
        # Rounding must not move the given boundary.
        return [*parts[:-1], parts[-1]._replace(end=segment.end)]

    def _select_samples(self, segment: Segment, frames: Samples) -> tuple[Samples, int | None]:
        """Return the mono samples to score, and their channel if there are several."""
        channel_count = frames.shape[1]
        if not (segment.channel or self._selects_channels):
            return frames.mean(axis=1), None
        channel = segment.channel or self._find_channel_index(segment, frames) + 1
        if channel > channel_count:
            raise AudioError(
                f"the segment is on channel {channel}, but the channel count is {channel_count}"
            )
        last_segment = self._last_segments.get(channel - 1)
        if last_segment is None or segment.end > last_segment.end:
            self._last_segments[channel - 1] = segment
        return np.ascontiguousarray(frames[:, channel - 1]), channel if channel_count > 1 else None

    def _find_channel_index(self, segment: Segment, frames: Samples) -> int:
        energies = np.einsum("fc,fc->c", frames, frames)
        for index in range(len(energies)):
            if segment.speaker == format_channel_name(index + 1):
                return index
        # An interjection is often quieter than the turn that it interrupts on another channel.
        for index in np.argsort(-energies, kind="stable").tolist():
            is_audible = energies[index] >= _MIN_INTERJECTION_POWER_RATIO * energies.max()
            if is_audible and not self._is_occupied(index, segment):
                return int(index)
        return int(energies.argmax())

    def _is_occupied(self, channel_index: int, segment: Segment) -> bool:
        """Whether another speaker's segment on the channel overlaps most of `segment`."""
        other = self._last_segments.get(channel_index)
        if other is None or other.speaker == segment.speaker:
            return False
        return other.end > (segment.start + segment.end) / 2


def _to_index(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)
