"""Signal energy: short-time power, silence trimming and RMS normalization."""

import math

import numpy as np
from numpy.typing import NDArray

from affectmap.audio.signal import SAMPLE_RATE, Samples

BLOCK_SAMPLES = SAMPLE_RATE // 25
QUIET_POWER_RATIO = 10 ** (-35 / 10)

POWER_WINDOW_SAMPLES = SAMPLE_RATE // 50
REFERENCE_WINDOW_COUNT = 5  # The reference level must last this long, which excludes clicks.
SILENT_POWER_RATIO = 10 ** (-55 / 10)
ROUNDING_POWER_RATIO = 1e-10  # Relative to the peak: the residue of removing a DC offset.
_STATIONARY_POWER_RATIO = 10 ** (4 / 10)
TARGET_RMS = 0.05
_ROUNDING_MARGIN = 1.001  # Covers the difference between two ways of computing a variance.

_MIN_POWER_RATIO = 10 ** (6 / 10)
_MIN_ENVELOPE_CORRELATION = 0.8


def compute_sliding_power(
    samples: NDArray[np.floating], width: int = POWER_WINDOW_SAMPLES
) -> NDArray[np.float64]:
    """Return the variance of the `width` samples that start at each index."""
    # Updates are in place: allocating temporary arrays would cost more than the arithmetic.
    cumulative = np.zeros(len(samples) + 1)
    np.cumsum(samples, dtype=np.float64, out=cumulative[1:])
    mean = cumulative[width:] - cumulative[:-width]
    mean /= width
    np.cumsum(np.square(samples, dtype=np.float64), out=cumulative[1:])
    power = cumulative[width:] - cumulative[:-width]
    power /= width
    power -= np.square(mean, out=mean)
    return power


def find_nonzero_slice(samples: Samples) -> slice:
    """Return the slice without leading and trailing zeros, which is empty if all are zero."""
    nonzero = samples != 0
    if not nonzero.any():
        return slice(0, 0)
    return slice(int(nonzero.argmax()), len(samples) - int(nonzero[::-1].argmax()))


def find_nonsilent_slice(samples: Samples) -> slice:
    """Return the slice without the quiet start and end, which is empty for silence.

    The 20 ms next to the first and last loud sample are kept unless they are silent, because the
    encoder responds to a step from silence. Padding with silence thus selects the same samples.
    """
    nonzero = find_nonzero_slice(samples)
    signal = samples[nonzero]
    if not len(signal):
        return nonzero
    powers = _WindowPowers(signal)
    reference = powers.find_reference()
    floor = ROUNDING_POWER_RATIO * float(max(signal.max(), -signal.min())) ** 2
    loud, audible = powers.find_windows_above(
        max(QUIET_POWER_RATIO * reference, floor), max(SILENT_POWER_RATIO * reference, floor)
    )
    if not len(loud):
        return slice(0, 0)
    # Window `i` ends with sample `i`.
    start = max(loud[0] - (POWER_WINDOW_SAMPLES - 1), audible[0])
    stop = min(loud[-1], audible[-1] - (POWER_WINDOW_SAMPLES - 1)) + 1
    if start >= stop:
        return slice(0, 0)
    return slice(nonzero.start + int(start), nonzero.start + int(stop))


class _WindowPowers:
    """The variance of every 20 ms window that overlaps a signal, which is centered and zero-padded.

    The windows are grouped by the block in which they start. Cheap bounds for each group spare
    computing most of them.
    """

    def __init__(self, signal: Samples) -> None:
        width = POWER_WINDOW_SAMPLES
        self._window_count = len(signal) + width - 1
        self._blocks = np.zeros((math.ceil(self._window_count / width) + 1, width))
        centered = self._blocks.reshape(-1)[width - 1 : self._window_count]
        centered[:] = signal
        centered -= centered.mean()
        mean_squares = np.vecdot(self._blocks, self._blocks) / width
        self._upper_bounds = mean_squares[:-1] + mean_squares[1:]
        means = np.vecdot(self._blocks, np.full(width, 1 / width))  # `@` could start BLAS threads.
        self._first_powers = (mean_squares - np.square(means))[:-1]

    def find_reference(self) -> float:
        """Return the power that is reached for a total of `REFERENCE_WINDOW_COUNT` windows."""
        rank = min(REFERENCE_WINDOW_COUNT * POWER_WINDOW_SAMPLES, self._window_count)

        def find_ranked_power(min_upper_bound: float) -> float:
            powers = self._compute_powers(self._upper_bounds >= min_upper_bound)
            return float(np.partition(powers, -rank, axis=None)[-rank])

        guess = np.sort(self._first_powers)[-2 * REFERENCE_WINDOW_COUNT :][0]
        lower_bound = find_ranked_power(guess)
        # From the guess upward, the groups that were left out cannot change the result.
        return lower_bound if lower_bound >= guess else find_ranked_power(lower_bound)

    def find_windows_above(self, *thresholds: float) -> list[NDArray[np.intp]]:
        """Return indices of windows above each threshold, among them the first and the last."""
        is_selected = np.zeros(len(self._upper_bounds), bool)
        for threshold in thresholds:
            is_possible = self._upper_bounds > threshold
            if len(certain := np.flatnonzero(self._first_powers > _ROUNDING_MARGIN * threshold)):
                is_possible[certain[0] + 1 : certain[-1]] = False
            is_selected |= is_possible
        powers = self._compute_powers(is_selected)
        starts = np.flatnonzero(is_selected) * POWER_WINDOW_SAMPLES
        indices = starts[:, None] + np.arange(POWER_WINDOW_SAMPLES)
        return [indices[powers > threshold] for threshold in thresholds]

    def _compute_powers(self, is_selected: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Return the selected groups × their windows."""
        is_needed = np.append(is_selected, False)
        is_needed[1:] |= is_selected  # A window extends into the next block.
        powers = compute_sliding_power(self._blocks[is_needed].reshape(-1))
        groups = powers[:-1].reshape(-1, POWER_WINDOW_SAMPLES)
        return groups[is_selected[np.flatnonzero(is_needed)[:-1]]]


def trim_silence(samples: Samples) -> Samples:
    """Return a view of `samples` without the quiet start and end."""
    return samples[find_nonsilent_slice(samples)]


def normalize_rms(samples: Samples) -> Samples:
    """Remove the DC offset and scale to the RMS that the models are trained on."""
    centered = samples - samples.mean(dtype=np.float64).astype(np.float32)
    rms = np.sqrt(np.mean(np.square(centered, dtype=np.float64)))
    centered *= np.float32(TARGET_RMS / max(rms, 1e-30))
    return np.asarray(centered)


def compute_block_powers(samples: Samples) -> Samples:
    """Return the variance of each complete block of `BLOCK_SAMPLES`."""
    blocks = samples[: len(samples) // BLOCK_SAMPLES * BLOCK_SAMPLES].reshape(-1, BLOCK_SAMPLES)
    return np.asarray(blocks.var(axis=1))


def is_stationary(powers: Samples) -> bool:
    """Return whether `powers` lacks syllabic modulation. Silero can classify a hum as a vowel."""
    return not len(powers) or bool(powers.max() < _STATIONARY_POWER_RATIO * powers.min())


def is_bleed(samples: Samples, channel_index: int) -> bool:
    """Return whether another of frames × channels is much louder and has a similar envelope."""
    powers = [compute_block_powers(np.ascontiguousarray(channel)) for channel in samples.T]
    own_power = powers[channel_index]
    return any(
        _compute_correlation(np.sqrt(own_power), np.sqrt(power)) > _MIN_ENVELOPE_CORRELATION
        for power in powers
        if power.sum() > _MIN_POWER_RATIO * own_power.sum()
    )


def _compute_correlation(first: Samples, second: Samples) -> float:
    scale = first.std() * second.std()
    return float(np.mean((first - first.mean()) * second) / scale) if scale else 0.0
