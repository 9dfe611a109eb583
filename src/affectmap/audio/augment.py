"""Audio augmentations that should preserve the perceived emotion."""

from collections.abc import Callable

import numpy as np
import soxr
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft

from affectmap.audio.signal import SAMPLE_RATE, Samples

Distortion = Callable[[Samples, Generator], Samples]

_PHONE_RATE, _PHONE_BAND = 8_000, (300, 3_400)
_MU = 255


def add_noise(samples: Samples, rng: Generator, snr_db: float, slope: float = 0) -> Samples:
    """Add noise whose power falls with frequency to the power `slope`: 0 is white, 2 is brown."""
    noise = rng.standard_normal(len(samples), np.float32)
    if slope:
        noise = _apply_filter(noise, lambda hertz: np.maximum(hertz, 50) ** (-slope / 2))
    return samples + noise * np.float32(samples.std() / noise.std() * 10 ** (-snr_db / 20))


def apply_random_filter(samples: Samples, rng: Generator, spread_db: float) -> Samples:
    """Apply a random smooth frequency response, to simulate another microphone."""
    knots = np.log(np.geomspace(60, SAMPLE_RATE / 2, 8))
    gains = rng.normal(0, spread_db, len(knots))
    return _apply_filter(
        samples, lambda hertz: 10 ** (np.interp(np.log1p(hertz), knots, gains) / 20)
    )


def reverberate(samples: Samples, rng: Generator) -> Samples:
    """Convolve with a synthetic room impulse response, from a small office to a hall."""
    length = int(rng.uniform(0.15, 0.7) * SAMPLE_RATE)
    response = rng.standard_normal(length, np.float32) * np.geomspace(1, 1e-3, length)
    response[:40] = 0
    response *= 10 ** (-rng.uniform(-3, 12) / 20) / np.sqrt(np.square(response).sum())
    response[0] = 1
    size = fft.next_fast_len(len(samples) + length, real=True)
    spectrum = fft.rfft(samples, size) * fft.rfft(response.astype(np.float32), size)
    return np.asarray(fft.irfft(spectrum, size)[: len(samples)])


def simulate_telephone(samples: Samples, rng: Generator) -> Samples:
    """Band-pass to 300–3,400 Hz, and encode at 8 kHz in 8-bit µ-law."""
    low, high = _PHONE_BAND
    band = _apply_filter(
        samples, lambda hertz: ((1 + (low / (hertz + 1)) ** 8) * (1 + (hertz / high) ** 8)) ** -0.5
    )
    narrow = soxr.resample(band / max(np.abs(band).max(), 1e-9), SAMPLE_RATE, _PHONE_RATE)
    steps = np.rint(np.log1p(_MU * np.abs(narrow)) / np.log1p(_MU) * 127) / 127
    restored = np.sign(narrow) * np.expm1(steps * np.log1p(_MU)) / _MU
    return np.asarray(soxr.resample(restored, _PHONE_RATE, SAMPLE_RATE), np.float32)


def crop(samples: Samples, rng: Generator) -> Samples:
    """Remove up to 50 ms from each end."""
    start, end = rng.integers(0, SAMPLE_RATE // 20, 2)
    return samples[start : len(samples) - end]


def cut_random_excerpt(samples: Samples, rng: Generator) -> Samples:
    """Return 0.5 to 1.5 s from near the middle."""
    length = int(rng.uniform(0.5, 1.5) * SAMPLE_RATE)
    start = int(rng.uniform(0.25, 0.75) * max(len(samples) - length, 0))
    return samples[start : start + length]


def apply_random_augmentation(samples: Samples, rng: Generator) -> Samples:
    """Simulate a telephone, background noise, or another room and microphone."""
    kind = rng.random()
    if kind < 0.3:
        return simulate_telephone(samples, rng)
    if kind < 0.65:
        slope = rng.choice([0, rng.uniform(0, 2)])
        return add_noise(samples, rng, rng.uniform(12, 28), slope)
    return apply_random_filter(reverberate(samples, rng), rng, 6)


ROBUSTNESS_CHECKS: dict[str, Distortion] = {
    "crop": crop,
    "gain": lambda samples, _: samples * np.float32(10 ** (-24 / 20)),
    "mild filter": lambda samples, rng: apply_random_filter(samples, rng, 2),
    "noise at 40 dB": lambda samples, rng: add_noise(samples, rng, 40),
    "noise at 20 dB": lambda samples, rng: add_noise(samples, rng, 20),
    "phone line": simulate_telephone,
    "room": reverberate,
}
"""The distortions of the robustness evaluation, by name."""


def _apply_filter(
    samples: Samples, gain: Callable[[NDArray[np.float64]], NDArray[np.float64]]
) -> Samples:
    size = fft.next_fast_len(len(samples) + 1024, real=True)  # Padding for the filter's tails.
    gains = gain(fft.rfftfreq(size, 1 / SAMPLE_RATE)).astype(np.float32)
    return np.asarray(fft.irfft(fft.rfft(samples, size) * gains, size)[: len(samples)])
