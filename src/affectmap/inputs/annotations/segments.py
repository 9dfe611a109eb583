"""The segments of one recording, independent of the file format that they came from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from affectmap.audio.signal import MAX_OVERSHOOT_SECONDS, Segment
from affectmap.avd.scale import Floats

if TYPE_CHECKING:
    from praatio.textgrid import Textgrid

# Whisper pads its input to 30 s, so its last timestamp can lie that far past the recording's end.
_WHISPER_WINDOW_SECONDS = 30.0
# Tells milliseconds from a table in seconds that belongs to a longer recording.
_MIN_SENTENCE_MILLISECONDS = 100


@dataclass(frozen=True, eq=False)
class Annotation:
    """The segments of one recording, as its annotation file states them.

    Attributes:
        path: The annotation file.
        textgrid: That whole file, if it is a TextGrid.
        error_message: The error message, if the recording has no usable annotation.
        notice: What the reader skipped or chose, as sentences without a path.
        tiers: The names of the TextGrid tiers that `segments` come from.
        detects_speech: Whether the file marks no spans, so that speech detection finds them.
        may_be_milliseconds: Whether the file has the layout of Whisper's TSV, which states no unit.
        speaker_turns: Diarization turns, which name the speakers of `segments`.
        speakers_path: The file that `speaker_turns` come from.
    """

    segments: Sequence[Segment] = ()
    path: Path | None = None
    textgrid: "Textgrid | None" = field(default=None, repr=False)
    error_message: str | None = None
    notice: str | None = None
    tiers: Sequence[str] = ()
    detects_speech: bool = False
    may_be_milliseconds: bool = False
    speaker_turns: Sequence[Segment] | None = None
    speakers_path: Path | None = None

    def resolve_segments(self, measure_duration: Callable[[], float]) -> list[Segment] | None:
        """Return the segments to score, with finite times in seconds and with their speakers.

        Args:
            measure_duration: Returns the recording's duration in seconds. It is called at most
                once, and only if a time depends on it.

        Returns:
            None if speech detection is to find the segments.
        """
        if self.detects_speech:
            return None
        segments = list(self.segments)
        if any(segment.end == math.inf for segment in segments):
            duration = measure_duration()
            segments = [_close_segment(segment, duration) for segment in segments]
        elif segments and self.may_be_milliseconds:
            segments = _convert_if_milliseconds(segments, measure_duration())
        if self.speaker_turns is not None:
            segments = assign_speakers(segments, self.speaker_turns)
        return segments


def assign_speakers(segments: Sequence[Segment], turns: Sequence[Segment]) -> list[Segment]:
    """Give each segment the speaker whose turns overlap it for the longest time.

    Args:
        segments: The spans to name. One that no turn overlaps gets no speaker.
        turns: Diarization turns. A tie goes to the speaker who occurs first in them.
    """
    turns_by_speaker: dict[str, list[Segment]] = {}
    for turn in turns:
        if turn.speaker is not None:
            turns_by_speaker.setdefault(turn.speaker, []).append(turn)
    spans = stack_spans(segments)
    longest_overlaps = np.zeros(len(segments))
    speakers = np.full(len(segments), None)
    for speaker, speaker_turns in turns_by_speaker.items():
        overlaps = measure_overlaps(spans, stack_spans(speaker_turns))
        speakers[overlaps > longest_overlaps] = speaker
        longest_overlaps = np.maximum(longest_overlaps, overlaps)
    return [
        segment._replace(speaker=speaker)
        for segment, speaker in zip(segments, speakers, strict=True)
    ]


def stack_spans(segments: Sequence[Segment]) -> Floats:
    """Return the start and end times as an array of shape (segment count, 2)."""
    return np.array([(segment.start, segment.end) for segment in segments], float).reshape(-1, 2)


def measure_overlaps(spans: Floats, others: Floats) -> Floats:
    """Return the seconds of each of `spans` that lie in the union of `others`, which has rows."""
    starts, ends = others[np.argsort(others[:, 0])].T
    # Make the spans disjoint, then interpolate the covered time as a function of time.
    ends = np.maximum.accumulate(ends)
    starts = np.maximum(starts, np.concatenate(([0.0], ends[:-1])))
    covered_at_ends = np.cumsum(ends - starts)
    covered_at_starts = covered_at_ends - (ends - starts)
    covered = np.interp(
        spans,
        np.column_stack((starts, ends)).ravel(),
        np.column_stack((covered_at_starts, covered_at_ends)).ravel(),
    )
    overlaps: Floats = np.round(covered[:, 1] - covered[:, 0], 6)  # So that ties are exact.
    return overlaps


def _close_segment(segment: Segment, duration: float) -> Segment:
    if segment.end < math.inf:
        return segment
    return segment._replace(end=max(segment.start, duration))


def _convert_if_milliseconds(segments: list[Segment], duration: float) -> list[Segment]:
    """Convert times to seconds if they fit `duration` only as milliseconds."""
    last_end = max(segment.end for segment in segments)
    fits_as_seconds = last_end <= duration + MAX_OVERSHOOT_SECONDS
    fits_as_milliseconds = last_end / 1000 <= duration + _WHISPER_WINDOW_SECONDS
    longest_span = max(segment.end - segment.start for segment in segments)
    if fits_as_seconds or not fits_as_milliseconds or longest_span < _MIN_SENTENCE_MILLISECONDS:
        return segments
    return [
        segment._replace(start=segment.start / 1000, end=segment.end / 1000) for segment in segments
    ]
