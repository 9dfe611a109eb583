"""Voice activity detection with Silero VAD, including voices above its pitch range."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from affectmap.audio.signal import SAMPLE_RATE, Samples
from affectmap.utils.onnx_session import Session, open_session

GRAPH_PATH = Path(__file__).with_name("silero_vad_16k_sequence.onnx")  # See scripts/build_vad.py.
STATE_SHAPE = (1, 1, 128)
FRAME_SAMPLES = 512
CONTEXT_SAMPLES = 64  # The graph's input is a frame preceded by the end of the previous frame.
ACTIVITY_THRESHOLD = 0.1
SPEECH_THRESHOLD = 0.35  # Silero's default of 0.5 misses shouting.
CONFIDENT_THRESHOLD = 0.9  # The onset of a noise often exceeds `SPEECH_THRESHOLD`, but seldom this.

_MIN_SPEECH_FRAMES = 3
_MIN_SCREAM_FRAMES = 18  # A bark or a crow can also score high once its pitch is lowered.
_PITCH_RATIO = 1.7
_SCREAM_GAIN = 6.0
_MIN_SCREAM_HZ, _MAX_SCREAM_HZ = 280, 1200
_MAX_LOW_BAND_SHARE = 0.05  # Of the power, below `_MIN_SCREAM_HZ`.
_MIN_PERIODICITY = 0.4


@cache
def get_vad_session() -> Session:
    """Return the process's shared Silero session."""
    return open_session(GRAPH_PATH.read_bytes())


class SileroVad:
    """The Silero model and its recurrent state for one sequence of frames."""

    def __init__(self) -> None:
        self._hidden = self._cell = np.zeros(STATE_SHAPE, np.float32)

    def predict(self, frames: Samples) -> Samples:
        """Return the speech probability of each frame, continuing from the previous call."""
        inputs = {"input": np.ascontiguousarray(frames), "h": self._hidden, "c": self._cell}
        probabilities, self._hidden, self._cell = get_vad_session().run(None, inputs)
        return np.ravel(probabilities)


class ScreamVad:
    """Detects screams, which Silero rejects, by lowering their pitch into its range."""

    def __init__(self) -> None:
        self._vad = SileroVad()

    def predict(self, frames: Samples, is_candidate: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return which normalized `frames` hold a scream, among those where `is_candidate`."""
        is_scream = np.zeros(len(frames), bool)
        indices = np.flatnonzero(is_candidate)
        indices = indices[_is_high_pitched(frames[indices])]
        if len(indices):
            is_scream[indices] = self._vad.predict(_lower_pitch(frames[indices])) > SPEECH_THRESHOLD
        return is_scream


def _is_high_pitched(frames: Samples) -> NDArray[np.bool_]:
    length = frames.shape[1]
    power = np.square(np.abs(np.fft.rfft(frames * np.hanning(length))))
    low_band = power[:, : _MIN_SCREAM_HZ * length // SAMPLE_RATE].sum(axis=1)
    autocorrelation = np.fft.irfft(power)
    lags = slice(SAMPLE_RATE // _MAX_SCREAM_HZ, SAMPLE_RATE // _MIN_SCREAM_HZ)
    is_periodic = autocorrelation[:, lags].max(axis=1) > _MIN_PERIODICITY * autocorrelation[:, 0]
    return np.asarray(is_periodic & (low_band < _MAX_LOW_BAND_SHARE * power.sum(axis=1)))


def _lower_pitch(frames: Samples) -> Samples:
    """Stretch the end of each frame to a whole frame, which preserves the speaking rate."""
    length = frames.shape[1]
    stretched = np.fft.irfft(np.fft.rfft(frames[:, -round(length / _PITCH_RATIO) :]), length)
    return np.asarray(stretched * _SCREAM_GAIN, np.float32)


def split_frames(samples: Samples) -> Samples:
    """Return Silero's input frames. The first context and the last frame are zero-padded."""
    padded = np.zeros(CONTEXT_SAMPLES + len(samples) + -len(samples) % FRAME_SAMPLES, np.float32)
    padded[CONTEXT_SAMPLES : CONTEXT_SAMPLES + len(samples)] = samples
    return sliding_window_view(padded, CONTEXT_SAMPLES + FRAME_SAMPLES)[::FRAME_SAMPLES]


def predict_speech(samples: Samples) -> Samples:
    """Return each frame's speech probability. Normalize first: Silero misses quiet speech."""
    return SileroVad().predict(split_frames(samples))


def contains_speech(probabilities: ArrayLike, min_frames: int = _MIN_SPEECH_FRAMES) -> bool:
    """Return whether at least `min_frames` frames exceed `SPEECH_THRESHOLD`."""
    frame_count = np.count_nonzero(np.asarray(probabilities) > SPEECH_THRESHOLD)
    return bool(frame_count >= min_frames)


def contains_scream(is_scream: ArrayLike) -> bool:
    """Return whether `ScreamVad` accepted enough frames."""
    return bool(np.count_nonzero(is_scream) >= _MIN_SCREAM_FRAMES)


def group_indices(mask: NDArray[np.bool_], max_distance: int) -> list[slice]:
    """Return the runs of true values, joining those at most `max_distance` indices apart."""
    indices = np.flatnonzero(mask)
    groups = np.split(indices, np.flatnonzero(np.diff(indices) > max_distance) + 1)
    return [slice(int(group[0]), int(group[-1]) + 1) for group in groups if len(group)]
