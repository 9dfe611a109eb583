"""Detection and removal of tonal sounds next to speech: beeps, ring tones and music.

Spectral features nominate spans cheaply. A pure tone needs no further evidence, and any other
span is a tone only if the VAD rejects it. Sound that overlaps speech is not separated from it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from affectmap.audio.energy import QUIET_POWER_RATIO, find_nonzero_slice, normalize_rms
from affectmap.audio.signal import Samples
from affectmap.audio.vad import (
    FRAME_SAMPLES,
    SPEECH_THRESHOLD,
    ScreamVad,
    SileroVad,
    group_indices,
    predict_speech,
    split_frames,
)

Mask = NDArray[np.bool_]

HOP_SAMPLES = FRAME_SAMPLES // 2
_FFT_SAMPLES = 480
# Aliasing maps a sinusoid to a sinusoid, so decimation needs no filter.
_DECIMATION = 3
_FFT_WINDOW = np.hanning(_FFT_SAMPLES // _DECIMATION).astype(np.float32)
_FIRST_BIN = 3  # 100 Hz: excludes DC and rumble.
_EPSILON = 1e-12

_PREDICTION_FRAMES = 2
_SMOOTHING_FRAMES = 4
_FLUX_FRAMES = 2 * _SMOOTHING_FRAMES - 1
# The samples before a frame's last hop on which its features depend.
HISTORY_SAMPLES = _FFT_SAMPLES + (_FLUX_FRAMES - 1) * HOP_SAMPLES

# Natural speech does not reach the limits for pure tones. It reaches the others briefly.
_PURE_ERROR, _BEEP_ERROR, _MUSIC_ERROR = 10 ** (-42 / 10), 10 ** (-28 / 10), 10 ** (-12 / 10)
_PURE_FLUX, _MUSIC_FLUX = 10 ** (-32 / 10), 10 ** (-13 / 10)
_PARTIAL_POWER_RATIO, _NARROWBAND_POWER_RATIO = 10 ** (-20 / 10), 10 ** (-35 / 10)
_MAX_NARROWBAND_BINS = 7
_MUSIC_VOTE_FRAMES = 19
# Rumble and reverberation have musical features too, but are both short and quiet.
_LONG_MUSIC_FRAMES, _LOUD_MUSIC_POWER_RATIO = 40, 10 ** (-15 / 10)
_MAX_PURE_GAP_FRAMES, _MAX_MUSIC_GAP_FRAMES = 8, 20

_FLOOR_PERCENTILE, _FLOOR_TO_MEAN_RATIO = 10, 20.0
_VAD_WARMUP_SAMPLES = 8 * FRAME_SAMPLES
_VAD_RMS = 0.1
_MIN_GAP_FRAMES, _MAX_EXTENSION_FRAMES = 6, 128  # In VAD frames.
# A gap is `_MIN_GAP_FRAMES` quiet frames or one silent frame, relative to the tone.
_GAP_POWER_RATIO, _SILENT_POWER_RATIO = 10 ** (-20 / 10), 10 ** (-50 / 10)
_ONSET_POWER_RATIO = 10 ** (6 / 10)


class Tonality:
    """Spectral features of frames that are `HOP_SAMPLES` apart. Each uses only earlier frames.

    Attributes:
        power: The power spectrogram, frames × bins.
        prediction_error: The relative error of extrapolating the partials' phases from the two
            previous frames, as in MPEG-1's psychoacoustic model 2. Zero for steady sinusoids.
        flux: The squared distance between successive smoothed, normalized magnitude spectra.
            Near zero also for beating and warbling tones.
        is_narrowband: Whether few bins hold the power, as in a sweep or a siren.
    """

    def __init__(self, samples: Samples) -> None:
        frames = sliding_window_view(samples, _FFT_SAMPLES)[::HOP_SAMPLES, ::_DECIMATION]
        spectra = np.ascontiguousarray(np.fft.rfft(frames * _FFT_WINDOW)[:, _FIRST_BIN:])
        self.power: Samples = np.square(spectra.real) + np.square(spectra.imag)
        peaks = self.power.max(axis=1, keepdims=True)
        bin_counts = (self.power >= _NARROWBAND_POWER_RATIO * peaks).sum(axis=1)
        self.is_narrowband: Mask = bin_counts <= _MAX_NARROWBAND_BINS
        is_partial = self.power > _PARTIAL_POWER_RATIO * peaks
        self.prediction_error = _compute_prediction_error(spectra, self.power, is_partial)
        self.flux = _compute_flux(self.power)

    @property
    def is_pure(self) -> Mask:
        """Whether each frame is steadier than a voice can be."""
        return (self.prediction_error < _PURE_ERROR) | (self.flux < _PURE_FLUX)

    @property
    def is_musical(self) -> Mask:
        """Whether each frame is tonal, which is also true of some vowels."""
        is_steady = (self.prediction_error < _MUSIC_ERROR) | (self.flux < _MUSIC_FLUX)
        return is_steady | self.is_narrowband


def _compute_prediction_error(
    spectra: NDArray[np.complexfloating], power: Samples, is_partial: Mask
) -> NDArray[np.float64]:
    bin_count = spectra.shape[1]
    is_partial[:_PREDICTION_FRAMES] = False
    indices = np.flatnonzero(is_partial)
    current, previous, earlier = (spectra.take(indices - lag * bin_count) for lag in range(3))
    rotation = previous * earlier.conj()
    predicted = previous * (rotation * (1 / (np.abs(rotation) + 1e-30)))
    frame_indices = indices // bin_count
    errors = np.bincount(frame_indices, np.square(np.abs(current - predicted)), len(power))
    totals = np.bincount(frame_indices, power.take(indices), len(power))
    return np.divide(errors, totals, out=np.ones(len(power)), where=totals > 0)


def _compute_flux(power: Samples) -> Samples:
    flux = np.ones(len(power), np.float32)
    pairs = power[1:] + power[:-1]
    smoothed = pairs[2:] + pairs[:-2]
    norms = np.sqrt(smoothed.sum(axis=1))
    magnitudes = np.sqrt(smoothed, out=smoothed)
    products = np.einsum(
        "fb,fb->f", magnitudes[_SMOOTHING_FRAMES:], magnitudes[:-_SMOOTHING_FRAMES]
    )
    scales = norms[_SMOOTHING_FRAMES:] * norms[:-_SMOOTHING_FRAMES]
    flux[_FLUX_FRAMES:] = 2 - 2 * products / (scales + 1e-30)
    return flux


def remove_tones(samples: Samples) -> Samples:
    """Return `samples` with the tones cut out. Without tones, it is the same array."""
    is_tone = find_tones(samples)
    return samples[~is_tone] if is_tone.any() else samples


def find_tones(samples: Samples) -> Mask:
    """Return whether each sample belongs to a beep, a ring tone or music."""
    is_tone = np.zeros(len(samples), bool)
    nonzero = find_nonzero_slice(samples)
    if nonzero.stop - nonzero.start <= HISTORY_SAMPLES:
        return is_tone
    signal = samples[nonzero]
    signal = signal / max(signal.max(), -signal.min())
    tonality = Tonality(signal)
    is_pure = tonality.is_pure
    votes = np.convolve(tonality.is_musical, np.ones(_MUSIC_VOTE_FRAMES), "full")
    is_music = votes[_MUSIC_VOTE_FRAMES // 2 :][: len(is_pure)] > _MUSIC_VOTE_FRAMES / 2
    is_beep = tonality.prediction_error < _BEEP_ERROR
    is_music |= is_beep
    if not (is_pure.any() or is_music.any()):
        return is_tone

    other_frames = tonality.power[~(is_pure | is_music)]
    candidates = [(frames, True) for frames in group_indices(is_pure, _MAX_PURE_GAP_FRAMES)]
    candidates += [(frames, False) for frames in group_indices(is_music, _MAX_MUSIC_GAP_FRAMES)]
    for frames, is_certain in candidates:
        start = max(frames.start - _PREDICTION_FRAMES, 0) * HOP_SAMPLES
        end = (frames.stop - 1) * HOP_SAMPLES + _FFT_SAMPLES
        if is_tone[nonzero][start:end].all():
            continue
        is_long = frames.stop - frames.start >= _LONG_MUSIC_FRAMES
        is_clear = is_certain or is_long or is_beep[frames].any()
        min_power_ratio = QUIET_POWER_RATIO if is_clear else _LOUD_MUSIC_POWER_RATIO
        if _is_background(tonality.power[frames], other_frames, min_power_ratio):
            continue
        if is_certain or not _is_voice(signal, start, end):
            start, end = _extend_span(signal, start, end)
            is_tone[nonzero][start:end] = True
    return is_tone


def _is_background(frames: Samples, other_frames: Samples, min_power_ratio: float) -> bool:
    """Return whether the sound in `frames` is quiet, or continues under `other_frames` as a hum."""
    powers = other_frames.sum(axis=1)
    if not powers.any():
        return False
    # np.percentile would import numpy.ma, which slows a command's start.
    ranks = np.arange(len(frames))
    upper_quartile = np.interp(0.75 * ranks[-1], ranks, np.sort(frames.sum(axis=1)))
    if upper_quartile < min_power_ratio * powers.max():
        return True
    spectrum = frames.mean(axis=0)
    nonsilent = other_frames[powers > 0]
    rank = len(nonsilent) * _FLOOR_PERCENTILE // 100
    floor = _FLOOR_TO_MEAN_RATIO * np.partition(nonsilent, rank, axis=0)[rank]
    return bool(np.minimum(spectrum, floor).sum() > spectrum.sum() / 2)


def _is_voice(signal: Samples, start: int, end: int) -> bool:
    """Return whether either VAD accepts most frames of `signal[start:end]`."""
    warmup_frames = min(start, _VAD_WARMUP_SAMPLES) // FRAME_SAMPLES
    context = normalize_rms(signal[start - warmup_frames * FRAME_SAMPLES : end])
    is_voice = predict_speech(context) > SPEECH_THRESHOLD
    if is_voice[warmup_frames:].mean() < 0.5:
        is_voice |= ScreamVad().predict(split_frames(context), ~is_voice)
    return bool(is_voice[warmup_frames:].mean() >= 0.5)


def _extend_span(signal: Samples, start: int, end: int) -> tuple[int, int]:
    """Extend a tone over its attack, decay and percussion, up to a gap or to speech."""
    reach = _MAX_EXTENSION_FRAMES * FRAME_SAMPLES
    tone_power = float(signal[start:end].var())
    # Padding makes each end of the signal a gap.
    padding = _MIN_GAP_FRAMES * FRAME_SAMPLES
    before = np.pad(signal[max(start - reach, 0) : start], (padding + -start % FRAME_SAMPLES, 0))
    after = np.pad(signal[end : end + reach], (0, padding))
    start -= _count_tone_frames(split_frames(before), tone_power, direction=-1) * FRAME_SAMPLES
    end += _count_tone_frames(split_frames(after), tone_power, direction=1) * FRAME_SAMPLES
    return max(start, 0), end


def _count_tone_frames(frames: Samples, tone_power: float, direction: int) -> int:
    """Return the number of `frames` that continue a tone, counted away from it in `direction`."""
    powers = frames[:, -FRAME_SAMPLES:].var(axis=1) + _EPSILON
    # A local gain lets the VAD find speech that is far quieter than the tone.
    local_peaks = sliding_window_view(np.pad(powers, 3), 7).max(axis=1)
    probabilities = SileroVad().predict(frames * (_VAD_RMS / np.sqrt(local_peaks))[:, None])
    powers, probabilities = powers[::direction], probabilities[::direction]

    speech_start = _find_run(probabilities > SPEECH_THRESHOLD)
    is_silent = np.append(powers < _SILENT_POWER_RATIO * tone_power, True)
    gap_start = min(_find_run(powers < _GAP_POWER_RATIO * tone_power), int(is_silent.argmax()))
    if gap_start < speech_start:
        # The decay continues into the gap, which lasts until the next onset.
        tail = powers[gap_start:]
        is_onset = np.append(tail > _ONSET_POWER_RATIO * np.minimum.accumulate(tail), True)
        first, last = gap_start, min(gap_start + int(is_onset.argmax()), speech_start + 1)
    else:
        first, last = max(speech_start - _MIN_GAP_FRAMES, 0), max(speech_start, 2) + 1
    # The boundary is the first frame within 3 dB of the minimum.
    return first + int(np.argmax(powers[first:last] <= 2 * powers[first:last].min()))


def _find_run(mask: Mask) -> int:
    """Return the index of the first run of `_MIN_GAP_FRAMES` true values, or the mask's length."""
    is_run = sliding_window_view(mask, _MIN_GAP_FRAMES).all(axis=1)
    return int(is_run.argmax()) if is_run.any() else len(mask)
