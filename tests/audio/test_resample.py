import numpy as np
import pytest
import soxr

from affectmap.audio.resample import resample_blocks
from affectmap.audio.signal import Block


def resample(samples, sample_rate, split_indices=()):
    blocks = (Block(part, sample_rate) for part in np.split(samples, split_indices))
    return np.concatenate([block.samples[:, 0] for block in resample_blocks(blocks)])


@pytest.mark.parametrize(
    ("sample_rate", "channel_count"), [(16_000, 1), (8_000, 2), (44_100, 2), (48_000, 6)]
)
def test_resample_blocks_is_independent_of_block_sizes(sample_rate, channel_count):
    random = np.random.default_rng(sample_rate)
    samples = random.normal(0, 0.1, (3 * sample_rate + 5, channel_count)).astype(np.float32)
    whole = resample(samples, sample_rate)
    expected = soxr.resample(samples.mean(axis=1), sample_rate, 16_000)
    np.testing.assert_allclose(whole, expected, atol=1e-6)
    split_indices = [0, 1, 1, *np.sort(random.integers(1, len(samples), size=100))]
    assert np.array_equal(resample(samples, sample_rate, split_indices), whole)


def test_resample_blocks_recovers_from_late_polarity_inversion():
    noise = np.random.default_rng(0).normal(0, 0.1, 10 * 16_000).astype(np.float32)
    samples = np.stack([noise, noise], axis=1)
    samples[5 * 16_000 :, 1] *= -1
    mono = resample(samples, 16_000, range(1000, len(samples), 1000))
    assert np.array_equal(mono[: 5 * 16_000], noise[: 5 * 16_000])
    assert np.array_equal(mono[7 * 16_000 :], noise[7 * 16_000 :])
