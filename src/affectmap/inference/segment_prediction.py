"""From a timeline's segments to its rows: the speaker, the prediction, and smoothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from affectmap.audio.signal import SAMPLE_RATE, Segment
from affectmap.avd.grid import Grid
from affectmap.errors import InputError
from affectmap.inference.adaptation import Baseline
from affectmap.inference.predict import WindowExecutor, predict_speech
from affectmap.inference.results import Prediction
from affectmap.inference.segments import format_channel_name
from affectmap.model.model import Model
from affectmap.model.posterior import Posterior, average_posteriors

_MIN_HOP_SECONDS, _MAX_HOP_SECONDS = 0.04, 60.0
_MAX_HISTORY_SECONDS = 3.0
# A step of this length in AVD space is more likely a real change than noise.
_CHANGE_DISTANCE = 0.12


@dataclass(frozen=True, eq=False)
class TimelineOptions:
    """The options that all recordings of a timeline share.

    Attributes:
        hop: Seconds from row to row, or None for a row per segment of speech.
        channels: Whether each channel is a speaker.
    """

    model: Model
    baseline: Baseline
    hop: float | None
    channels: bool

    def __post_init__(self) -> None:
        if self.hop is not None and not _MIN_HOP_SECONDS <= self.hop <= _MAX_HOP_SECONDS:
            raise InputError(
                f"`hop` must be from {_MIN_HOP_SECONDS:g} to {_MAX_HOP_SECONDS:g} seconds, "
                f"not {self.hop}."
            )


class SegmentPredictor:
    """Predicts the segments of one recording. Threads may share one.

    Args:
        row: The fields that all of the recording's rows share.
        given_segments: The segments of its annotation. Without any, speech is detected.
    """

    def __init__(
        self, options: TimelineOptions, row: Prediction, given_segments: Sequence[Segment] = ()
    ) -> None:
        self._options, self._row = options, row
        self._needs_vad = bool(given_segments) and options.hop is None
        # A single name, such as that of a tier of utterances, stands for the recording's speaker.
        names = {segment.speaker for segment in given_segments}
        self._has_one_name, self._has_speaker_names = len(names) <= 1, len(names - {None}) > 1

    def predict(self, segment: Segment, note: str | None = None) -> Prediction:
        """Return a segment's row before smoothing. `note` is the decoder's, so far."""
        baseline, channel = self._options.baseline, segment.channel
        baseline_speaker = None
        if self._has_one_name or (channel and not segment.speaker):
            baseline_speaker = baseline.find_speaker(self._row.file, channel)
        speaker = segment.speaker or baseline_speaker
        keeps_name = segment.error or (segment.speaker and self._has_speaker_names)
        if self._options.channels and not keeps_name:
            speaker = format_channel_name(channel or 1)
        row = replace(
            self._row,
            start=segment.start,
            end=segment.end,
            speaker=speaker,
            text=segment.text,
            channel=channel,
            note=note,
            is_continuation=segment.is_continuation,
        )
        if segment.error:
            return row.with_error(segment.error)
        if segment.samples is None:
            return row.without_speech()

        model, blocks = self._options.model, [segment.samples]
        row = predict_speech(model, WindowExecutor(), blocks, row, detect=self._needs_vad)
        if row.speech_seconds is None:
            return row.without_speech(len(segment.samples))
        # Context from before the segment belongs to the previous row.
        row = replace(row, speech_seconds=min(row.speech_seconds, segment.end - segment.start))
        names = filter(baseline.has_speaker, (segment.speaker, baseline_speaker, speaker))
        return row.apply_logit_bias(baseline.get_logit_bias(next(names, None), channel))

    def make_empty_row(self, sample_count: int, note: str | None = None) -> Prediction:
        """Return the one row of a recording in which no segment was detected."""
        baseline, seconds = self._options.baseline, sample_count / SAMPLE_RATE
        speaker = None if self._options.channels else baseline.find_speaker(self._row.file)
        row = replace(self._row, start=0.0, end=seconds, speaker=speaker, note=note)
        return row.without_speech(sample_count)


class Smoother:
    """Averages each posterior with the speaker's last seconds, weighted by their AVD distance.

    Noise is thus averaged out, while a real change shows without delay.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._histories: dict[tuple[str | None, int | None], tuple[float, Posterior]] = {}

    def smooth(self, row: Prediction) -> Prediction:
        """Return the next row with its posterior smoothed."""
        posterior, key = row.posterior, (row.speaker, row.channel)
        if posterior is None or row.start is None or row.end is None:
            self._histories.pop(key, None)
            return row
        weight = row.end - row.start
        if row.is_continuation and key in self._histories:
            history_weight, history = self._histories[key]
            step = self._grid.compute_mean(posterior.probabilities - history.probabilities)
            history_weight *= math.exp(-np.nansum(np.square(step)) / (2 * _CHANGE_DISTANCE**2))
            posterior = (
                average_posteriors([(history_weight, history), (weight, posterior)]) or posterior
            )
            weight += history_weight
        self._histories[key] = (min(weight, _MAX_HISTORY_SECONDS), posterior)
        return replace(row, posterior=posterior)
