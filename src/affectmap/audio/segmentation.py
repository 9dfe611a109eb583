"""Causal segmentation of one channel into the segments that become a timeline's rows.

Each boundary is decided frame by frame, at most `LOOK_AHEAD_SAMPLES` samples after the segment's
end. The segments therefore do not depend on how the samples are divided into blocks.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from affectmap.audio.energy import compute_block_powers, is_stationary
from affectmap.audio.signal import SAMPLE_RATE, Samples, Segment
from affectmap.audio.tones import HISTORY_SAMPLES, Tonality, find_tones
from affectmap.audio.vad import (
    ACTIVITY_THRESHOLD,
    CONFIDENT_THRESHOLD,
    CONTEXT_SAMPLES,
    FRAME_SAMPLES,
    SPEECH_THRESHOLD,
    ScreamVad,
    SileroVad,
    contains_scream,
    contains_speech,
)
from affectmap.audio.windowing import MIN_WINDOW_SAMPLES

_HISTORY_FRAMES = 64  # The range of the peak and noise floor estimates.
_PEAK_DECAY_DB = 0.3 * np.arange(_HISTORY_FRAMES)[::-1]  # By age, so that the gain recovers.
_TARGET_PEAK_DB = -20.0
_SILENT_DB = -100.0
_MAX_BELOW_PEAK_DB, _MIN_ABOVE_FLOOR_DB = 35.0, 3.0
_TONE_ATTACK_FRAMES, _TONE_RELEASE_FRAMES = 6, 2  # Part of a tone, but not detected as tonal.

LOOK_AHEAD_SAMPLES = 7 * FRAME_SAMPLES

_START_PAD_SAMPLES, _END_PAD_SAMPLES = 3 * FRAME_SAMPLES, 4 * FRAME_SAMPLES
_MAX_ONSET_SAMPLES = 12 * FRAME_SAMPLES  # Silero lags onsets: loud frames before it are included.
_MIN_UNCERTAIN_FRAMES = 8
_MAX_GAP_SAMPLES = round(0.4 * SAMPLE_RATE)  # A longer gap between segments resets smoothing.

# Predictions on shorter segments have a high variance. No cut produces one on its left, and one
# on its right is scored on the last `_CONTEXT_SAMPLES` of its region.
_MIN_SEGMENT_SAMPLES = round(1.2 * SAMPLE_RATE)
_CONTEXT_SAMPLES = 3 * SAMPLE_RATE
# The cut threshold falls linearly to zero between these segment lengths.
_DECAY_START_SAMPLES, _MAX_SEGMENT_SAMPLES = 2 * SAMPLE_RATE, round(4.5 * SAMPLE_RATE)
_CUT_THRESHOLD_DB, _NONSPEECH_WEIGHT_DB, _RISE_WEIGHT = 75.0, 40.0, 4.0
_CUT_RADIUS_FRAMES = 4  # The level is averaged over more than a plosive's closure.
_MAX_DEPTH_DB = 50.0  # Otherwise any instant of digital silence would exceed the threshold.
_MIN_RESUME_SAMPLES = 3 * FRAME_SAMPLES
_HOP_WINDOW_SAMPLES = 2 * SAMPLE_RATE


class _VadFrame(NamedTuple):
    """The analysis of `FRAME_SAMPLES` samples.

    Attributes:
        speech_probability: Silero's output.
        level_db: The power, relative to full scale.
        is_loud: Whether the level is above the noise floor and near the recent peak. False for
            a pure tone.
        is_scream: Whether `ScreamVad` accepts the frame.
    """

    speech_probability: float
    level_db: float
    is_loud: bool
    is_scream: bool


class _StreamingVad:
    """Analyzes one channel frame by frame, with automatic gain control."""

    def __init__(self) -> None:
        self._buffer: Samples = np.zeros(HISTORY_SAMPLES, np.float32)
        self._levels = np.full(_HISTORY_FRAMES - 1, _SILENT_DB)
        self._is_tone = np.zeros(_HISTORY_FRAMES - 1, bool)
        self._speech_vad, self._scream_vad = SileroVad(), ScreamVad()

    def feed(self, samples: Samples) -> list[_VadFrame]:
        """Return the frames that `samples` complete."""
        buffer = np.concatenate((self._buffer, samples))
        frame_count = (len(buffer) - HISTORY_SAMPLES) // FRAME_SAMPLES
        self._buffer = buffer[frame_count * FRAME_SAMPLES :]
        if not frame_count:
            return []
        buffer = buffer[: HISTORY_SAMPLES + frame_count * FRAME_SAMPLES]
        frames = sliding_window_view(
            buffer[HISTORY_SAMPLES - CONTEXT_SAMPLES :], CONTEXT_SAMPLES + FRAME_SAMPLES
        )[::FRAME_SAMPLES]
        frames = frames - frames.mean(axis=1, keepdims=True)
        powers = np.square(frames[:, CONTEXT_SAMPLES:], dtype=np.float64).mean(axis=1)
        levels = 10 * np.log10(np.maximum(powers, 10 ** (_SILENT_DB / 10)))
        # There are two spectral frames for each VAD frame.
        is_pure = Tonality(buffer).is_pure[-2 * frame_count :]
        is_tone = is_pure[::2] | is_pure[1::2]

        peaks, floors = self._update_levels(levels, is_tone)
        thresholds = np.maximum(peaks - _MAX_BELOW_PEAK_DB, floors + _MIN_ABOVE_FLOOR_DB)
        is_loud = (levels > thresholds) & ~is_tone
        frames *= (10 ** ((_TARGET_PEAK_DB - peaks) / 20)).astype(np.float32)[:, None]
        probabilities = self._speech_vad.predict(frames)
        is_scream = self._scream_vad.predict(frames, is_loud & (probabilities <= SPEECH_THRESHOLD))
        columns = (probabilities, levels, is_loud, is_scream)
        return list(map(_VadFrame, *(column.tolist() for column in columns)))

    def _update_levels(
        self, levels: NDArray[np.float64], is_tone: NDArray[np.bool_]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Append frames to the history, and return the recent peak and noise floor at each.

        Tones do not count toward the peak, where a loud beep would mask the speech after it.
        """
        all_levels = np.concatenate((self._levels, levels))
        all_tones = np.concatenate((self._is_tone, is_tone))
        self._levels, self._is_tone = all_levels[len(levels) :], all_tones[len(levels) :]
        recent_levels = sliding_window_view(all_levels, _HISTORY_FRAMES)
        decayed = recent_levels - _PEAK_DECAY_DB
        if all_tones.any():
            recent_tones = sliding_window_view(all_tones, _HISTORY_FRAMES)
            padded = np.pad(recent_tones, ((0, 0), (_TONE_RELEASE_FRAMES, _TONE_ATTACK_FRAMES)))
            is_near_tone = sliding_window_view(padded, _HISTORY_FRAMES, axis=1).any(axis=1)
            decayed[is_near_tone] = _SILENT_DB
        return np.maximum(decayed.max(axis=1), levels), recent_levels.min(axis=1)


@dataclass
class _SpeechRegion:
    start: int
    end: int


def _contains_voice(frames: list[_VadFrame]) -> bool:
    """Return whether `frames` hold confident speech, sustained speech or a scream."""
    probabilities = [frame.speech_probability for frame in frames]
    is_confident = max(probabilities, default=0) > CONFIDENT_THRESHOLD
    return (
        (is_confident and contains_speech(probabilities))
        or contains_speech(probabilities, _MIN_UNCERTAIN_FRAMES)
        or contains_scream([frame.is_scream for frame in frames])
    )


class Segmenter(ABC):
    """Tracks speech regions. A subclass decides where segments end.

    Positions are sample indices from the start of the stream.
    """

    def __init__(self) -> None:
        self._vad = _StreamingVad()
        self._buffer_start = 0  # The position of `_samples[0]` and `_frames[0]`.
        self._samples: Samples = np.empty(0, np.float32)
        self._frames: list[_VadFrame] = []
        self._regions: list[_SpeechRegion] = []
        self._position = 0
        self._last_end = 0
        self._last_speech_end: int | None = None

    def feed(self, samples: Samples) -> list[Segment]:
        """Return the segments that `samples` complete."""
        self._samples = np.concatenate((self._samples, samples))
        segments = []
        for frame in self._vad.feed(samples):
            self._frames.append(frame)
            self._position += FRAME_SAMPLES
            if frame.is_scream or (frame.is_loud and frame.speech_probability > ACTIVITY_THRESHOLD):
                self._extend_region()
            segments += self._pop_completed()
        self._trim_buffer()
        return segments

    def close(self) -> list[Segment]:
        """Return the remaining segments at the end of the stream."""
        self._position = self._buffer_start + len(self._samples)
        return self._flush()

    @abstractmethod
    def _pop_completed(self) -> list[Segment]:
        """Return the segments that the latest frame completes."""

    @abstractmethod
    def _flush(self) -> list[Segment]:
        """Return the segments that the end of the stream completes."""

    @abstractmethod
    def _get_min_context_start(self) -> int:
        """Return the earliest position that a future segment can need."""

    def _extend_region(self) -> None:
        end = self._position + _END_PAD_SAMPLES
        previous_end = self._regions[-1].end if self._regions else -SAMPLE_RATE
        if self._position - previous_end <= LOOK_AHEAD_SAMPLES:
            self._regions[-1].end = end
            return
        start = self._position - FRAME_SAMPLES
        min_start = max(self._position - _MAX_ONSET_SAMPLES, previous_end, 0)
        while start > min_start and self._get_frames(start - FRAME_SAMPLES, start)[0].is_loud:
            start -= FRAME_SAMPLES
        self._regions.append(_SpeechRegion(max(start - _START_PAD_SAMPLES, previous_end, 0), end))

    def _get_frames(self, start: int, end: int) -> list[_VadFrame]:
        offset = self._buffer_start
        return self._frames[(start - offset) // FRAME_SAMPLES : (end - offset) // FRAME_SAMPLES]

    def _make_segment(self, start: int, end: int, context_start: int, context_end: int) -> Segment:
        """Return the segment between two positions, to be scored on the context range."""
        self._last_end = end
        samples = self._extract_speech(context_start, context_end)
        segment = Segment(start / SAMPLE_RATE, end / SAMPLE_RATE)
        if samples is None:
            return segment
        previous_end, self._last_speech_end = self._last_speech_end, end
        follows = previous_end is not None and start - previous_end < _MAX_GAP_SAMPLES
        return segment._replace(samples=samples, is_continuation=follows)

    def _extract_speech(self, start: int, end: int) -> Samples | None:
        """Return a copy of the range without tones, or None if it holds no speech."""
        samples = self._samples[start - self._buffer_start : end - self._buffer_start]
        is_tone = find_tones(samples)
        samples = samples[~is_tone]
        if len(samples) < MIN_WINDOW_SAMPLES or is_stationary(compute_block_powers(samples)):
            return None
        frames = zip(self._get_frames(start, end), is_tone[::FRAME_SAMPLES], strict=False)
        remaining = [frame for frame, is_removed in frames if not is_removed]
        return samples if _contains_voice(remaining) else None

    def _trim_buffer(self) -> None:
        start = min(
            self._get_min_context_start(), self._position - _MAX_ONSET_SAMPLES - LOOK_AHEAD_SAMPLES
        )
        frame_count = (start - self._buffer_start) // FRAME_SAMPLES
        if frame_count > 0:
            del self._frames[:frame_count]
            self._samples = self._samples[frame_count * FRAME_SAMPLES :]
            self._buffer_start += frame_count * FRAME_SAMPLES
            self._regions = [region for region in self._regions if region.end > self._buffer_start]


class PauseSegmenter(Segmenter):
    """Emits a segment for each speech region, and splits long regions at energy minima."""

    def _pop_completed(self) -> list[Segment]:
        if not (region := self._get_open_region()):
            return []
        cut = self._position - LOOK_AHEAD_SAMPLES
        if cut >= region.end:
            return self._emit(region, region.end)
        # Unless speech has resumed after `cut`, the minimum is only the end of the region.
        has_resumed = region.end > cut + _MIN_RESUME_SAMPLES + _END_PAD_SAMPLES
        if has_resumed and self._is_boundary(max(region.start, self._last_end), cut):
            return self._emit(region, cut)
        return []

    def _flush(self) -> list[Segment]:
        region = self._get_open_region()
        return self._emit(region, min(region.end, self._position)) if region else []

    def _get_min_context_start(self) -> int:
        if region := self._get_open_region():
            return max(region.start, self._last_end - _CONTEXT_SAMPLES)
        return self._position

    def _get_open_region(self) -> _SpeechRegion | None:
        is_open = self._regions and self._regions[-1].end > self._last_end
        return self._regions[-1] if is_open else None

    def _is_boundary(self, start: int, cut: int) -> bool:
        """Return whether to end the segment at `cut`. The threshold falls with its length."""
        if cut - start < _MIN_SEGMENT_SAMPLES:
            return False
        if cut - start >= _MAX_SEGMENT_SAMPLES:
            return True
        width = 2 * _CUT_RADIUS_FRAMES
        nearby = self._get_frames(cut - _CUT_RADIUS_FRAMES * FRAME_SAMPLES, self._position)
        peak = max(frame.level_db for frame in self._get_frames(start, cut))
        levels = [max(frame.level_db, peak - _MAX_DEPTH_DB) for frame in nearby]
        means = [sum(levels[i : i + width]) / width for i in range(len(levels) - width + 1)]
        if min(means) < means[0]:
            return False
        # A low speech probability and a rise above the peak also indicate a new utterance.
        nonspeech = 1 - min(frame.speech_probability for frame in nearby)
        rise = max(max(levels) - peak, 0)
        score = peak - means[0] + _NONSPEECH_WEIGHT_DB * nonspeech + _RISE_WEIGHT * rise
        decay_range = (_DECAY_START_SAMPLES, _MAX_SEGMENT_SAMPLES)
        return score > float(np.interp(cut - start, decay_range, (_CUT_THRESHOLD_DB, 0)))

    def _emit(self, region: _SpeechRegion, end: int) -> list[Segment]:
        start = max(region.start, self._last_end)
        is_short = end - start < _MIN_SEGMENT_SAMPLES
        context_start = max(region.start, end - _CONTEXT_SAMPLES) if is_short else start
        segment = self._make_segment(start, end, context_start, end)
        return [] if segment.samples is None else [segment]


class HopSegmenter(Segmenter):
    """Emits a segment every `hop` seconds, to be scored on the speech that precedes its end."""

    def __init__(self, hop: float) -> None:
        super().__init__()
        self._hop_samples = hop * SAMPLE_RATE
        self._segment_count = 0

    def _pop_completed(self) -> list[Segment]:
        is_due = self._position + FRAME_SAMPLES > self._get_next_end() + LOOK_AHEAD_SAMPLES
        return [self._emit_next()] if is_due else []

    def _flush(self) -> list[Segment]:
        segments = []
        while self._last_end < self._position:
            segments.append(self._emit_next())
        return segments

    def _get_min_context_start(self) -> int:
        return self._last_end - _HOP_WINDOW_SAMPLES

    def _get_next_end(self) -> int:
        return round((self._segment_count + 1) * self._hop_samples)

    def _emit_next(self) -> Segment:
        start, end = self._last_end, min(self._get_next_end(), self._position)
        self._segment_count += 1
        regions = [region for region in self._regions if region.start < end and region.end > start]
        speech_samples = sum(min(region.end, end) - max(region.start, start) for region in regions)
        if speech_samples < min((end - start) / 2, MIN_WINDOW_SAMPLES):
            return self._make_segment(start, end, end, end)
        context_end = min(regions[-1].end, self._position)
        context_start = max(regions[0].start, min(start, context_end - _HOP_WINDOW_SAMPLES))
        return self._make_segment(start, end, context_start, context_end)
