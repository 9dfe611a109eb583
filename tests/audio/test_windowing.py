import numpy as np
import pytest
import soxr
from scipy.signal import lfilter, welch

from affectmap.audio import augment
from affectmap.audio.energy import compute_sliding_power, find_nonsilent_slice, trim_silence
from affectmap.audio.segmentation import PauseSegmenter
from affectmap.audio.tones import find_tones
from affectmap.audio.windowing import MAX_WINDOW_SAMPLES, extract_speech_windows, iter_chunks

RATE = 16_000


def get_windows(samples, block_size=50_000):
    blocks = np.split(samples.astype(np.float32), range(block_size, len(samples), block_size))
    return [window for chunk in iter_chunks(blocks) for window in extract_speech_windows(chunk)]


def get_segments(samples, block_size=50_000):
    segmenter = PauseSegmenter()
    blocks = np.split(samples.astype(np.float32), range(block_size, len(samples), block_size))
    return [segment for block in blocks for segment in segmenter.feed(block)] + segmenter.close()


def make_noise(seconds, rms, seed=0):
    return rms * np.random.default_rng(seed).standard_normal(int(seconds * RATE), np.float32)


def make_silence(seconds):
    return np.zeros(int(seconds * RATE))


def make_tone(seconds, *frequencies):
    time = np.arange(int(seconds * RATE)) / RATE
    return sum(np.sin(2 * np.pi * frequency * time) for frequency in frequencies)


def make_melody(note_seconds, intervals):
    notes = [
        make_tone(note_seconds, *(hertz * ratio * k for ratio in intervals for k in (1, 2, 3)))
        for hertz in (262, 349, 466, 311, 415, 277)
    ]
    return np.concatenate([note * np.exp(-np.linspace(0, 1.5, len(note))) for note in notes])


def make_scream(speech):
    """Return `speech` at about three times its pitch, with its duration restored by overlap-add."""
    high = np.pad(soxr.resample(speech, 2.8 * RATE, RATE), (0, 1024))
    output, window, position = np.zeros(len(speech) + 1024), np.hanning(512), 0
    for start in range(0, len(speech), 256):
        target = int(start / 2.8)
        similarity = np.correlate(high[target : target + 384], high[position : position + 256])
        position = target + int(similarity.argmax())
        output[start : start + 512] += window * high[position : position + 512]
        position += 256
    return output


TONES = {
    "beep": make_tone(0.5, 1000),
    "pip": make_tone(0.1, 2000),
    "dtmf": np.tile(np.pad(make_tone(0.1, 697, 1209), (0, 1000)), 4),
    "ringback": make_tone(2, 440, 480),
    "siren": np.sin(2 * np.pi * np.cumsum(800 + 250 * make_tone(2, 1.5)) / RATE),
    "melody": make_melody(0.3, [1]),
    "chords": make_melody(0.5, [1, 1.26, 1.5]),
}


def test_compute_sliding_power_equals_each_windows_variance():
    samples = make_noise(0.1, 1) + 0.3
    expected = [samples[start : start + 100].var() for start in range(len(samples) - 99)]
    assert compute_sliding_power(samples, 100) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("seconds", [0.013, 1, 28.5, 29.9, 100])
def test_windows_do_not_depend_on_zero_padding(speech, seconds):
    [expected], [padded] = get_windows(speech), get_windows(np.pad(speech, int(seconds * RATE)))
    assert np.array_equal(padded, expected)


def test_find_nonsilent_slice_equals_a_search_of_every_window():
    rng = np.random.default_rng(0)
    for _ in range(60):
        step, length = rng.integers(1, 2_000), int(10 ** rng.uniform(2, 4))
        envelope = np.repeat(10 ** rng.uniform(-4, 0, length // step + 1), step)[:length]
        samples = (envelope * rng.normal(size=length) + rng.choice([0, 0.3])).astype(np.float32)
        padded = np.pad(samples - samples.mean(dtype=float), 319)
        powers = np.lib.stride_tricks.sliding_window_view(padded, 320).var(axis=1)
        reference = np.sort(powers)[-1_600:][0]
        floor = 1e-10 * np.abs(samples).max() ** 2
        loud = np.flatnonzero(powers > max(reference * 10**-3.5, floor))
        audible = np.flatnonzero(powers > max(reference * 10**-5.5, floor))
        start, last = max(loud[0] - 319, audible[0]), min(loud[-1], audible[-1] - 319)
        assert find_nonsilent_slice(samples) == slice(start, last + 1)


def test_find_nonsilent_slice_excludes_faint_noise_around_a_noisy_clip(speech):
    clip = speech + make_noise(len(speech) / RATE, speech.std() / 10)
    padded = np.pad(clip, RATE)
    actual = find_nonsilent_slice(padded + make_noise(len(padded) / RATE, 1e-5))
    expected = find_nonsilent_slice(clip)
    assert (actual.start - RATE, actual.stop - RATE) == pytest.approx(
        (expected.start, expected.stop), abs=2
    )
    assert RATE <= actual.start < actual.stop <= RATE + len(clip)


def test_windows_do_not_depend_on_block_size(speech):
    recording = np.tile(speech, 22)
    pairs = zip(get_windows(recording, 7_001), get_windows(recording, 10**7), strict=True)
    assert all(np.array_equal(first, second) for first, second in pairs)


def test_windows_cover_long_speech_with_bounded_lengths(speech):
    recording = np.tile(trim_silence(speech), 30)
    lengths = list(map(len, get_windows(recording)))
    assert 0.93 * len(recording) < sum(lengths) <= len(recording)
    assert max(lengths) <= MAX_WINDOW_SAMPLES + 2 * RATE


def test_windows_exclude_noise_between_utterances(speech):
    gap = make_silence(6)
    recording = np.concatenate([gap, speech, gap, speech, gap])
    windows = get_windows(recording + make_noise(len(recording) / RATE, speech.std() / 8))
    assert [round(len(window) / RATE) for window in windows] == [4, 4]


def test_windows_include_quiet_speech_after_a_click(speech):
    recording = np.pad(speech / 300, RATE)
    recording[100:110] = 1
    assert sum(map(len, get_windows(recording))) > 0.85 * len(speech)


def test_noise_and_hum_have_no_windows():
    time = np.arange(4 * RATE) / RATE
    hum = sum(make_tone(4, 95 * k) / k for k in range(1, 8))
    noise = make_noise(4, 1)
    fan = lfilter([1], [1, -0.9], noise) * (1 + 0.3 * make_tone(4, 14)) + hum
    bursts = noise * (make_tone(4, 3) > 0)
    for signal in (0 * time, 0 * time + 0.5, noise, fan, hum, make_tone(4, 220), bursts):
        assert get_windows(signal / 10) == []


@pytest.mark.parametrize("name", TONES)
@pytest.mark.parametrize("gain", [0.2, 50])
def test_windows_do_not_depend_on_a_tone_before_or_after_speech(speech, name, gain):
    tone, gap = gain * speech.std() * TONES[name] / TONES[name].std(), make_silence(0.4)
    [expected] = get_windows(speech)
    for parts in ([tone, gap, speech], [speech, gap, tone]):
        [actual] = get_windows(np.concatenate(parts))
        assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", TONES)
def test_windows_exclude_a_lone_tone(name):
    assert get_windows(np.pad(TONES[name], RATE) / 10) == []
    assert get_segments(np.pad(TONES[name], RATE) / 10) == []


def test_find_tones_marks_only_a_beep_inside_speech(speech):
    is_tone = find_tones(np.insert(speech, RATE, TONES["beep"]))
    assert is_tone[RATE : RATE + 8000].all()
    assert is_tone.sum() < 8000 + 0.2 * RATE


def test_find_tones_ignores_a_hum_under_speech(speech):
    padded = np.pad(speech, RATE)
    hum = speech.std() / 10 * make_tone(len(padded) / RATE + 1, 120, 240)[: len(padded)]
    assert not find_tones((padded + hum).astype(np.float32)).any()


def test_windows_include_quiet_speech_before_a_loud_beep_in_a_long_recording(speech):
    recording = np.concatenate([speech / 100, make_silence(1), TONES["beep"], make_silence(30)])
    [expected], [actual] = get_windows(speech), get_windows(recording)
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["beep", "ringback", "melody"])
def test_segments_do_not_depend_on_a_loud_tone_before_speech(speech, name):
    tone = np.pad(30 * speech.std() * TONES[name] / TONES[name].std(), (0, RATE // 2))
    expected = get_segments(np.concatenate([0 * tone, speech]))
    actual = get_segments(np.concatenate([tone, speech]), block_size=1_111)
    assert [segment.start for segment in actual] == pytest.approx(
        [segment.start for segment in expected], abs=0.1
    )


def test_segments_keep_a_short_sentence_whole_across_a_brief_pause(speech):
    words = trim_silence(speech[: round(1.6 * RATE)])
    sentence = np.concatenate([words, make_silence(0.12), words[:RATE]])
    assert len(get_segments(np.pad(sentence, RATE))) == 1


def test_segments_separate_sentences_at_a_pause_of_300_ms(speech):
    words = np.pad(trim_silence(speech[: round(1.6 * RATE)]), (0, round(0.3 * RATE)))
    starts = [segment.start * RATE for segment in get_segments(np.tile(words, 3))]
    assert starts == pytest.approx([0, len(words), 2 * len(words)], abs=0.25 * RATE)


def test_segments_give_a_short_remainder_the_preceding_context(speech):
    words = trim_silence(speech[: round(1.6 * RATE)])
    recording = np.concatenate([words, make_silence(0.25), words[: RATE // 2], make_silence(1)])
    first, remainder = get_segments(recording)
    assert remainder.start == first.end
    assert np.array_equal(
        remainder.samples, recording[round(first.start * RATE) : round(remainder.end * RATE)]
    )


def test_windows_and_segments_include_a_scream(speech):
    scream = make_scream(speech)
    assert sum(map(len, get_windows(scream))) > 0.7 * len(speech)
    assert (
        sum(segment.end - segment.start for segment in get_segments(scream))
        > 0.7 * len(speech) / RATE
    )


@pytest.mark.parametrize("slope", [0, 1, 2])
def test_add_noise_has_the_stated_level(speech, slope):
    added = augment.add_noise(speech, np.random.default_rng(0), 20, slope) - speech
    assert 10 * np.log10(speech.var() / added.var()) == pytest.approx(20, abs=0.01)


def test_simulate_telephone_passes_only_its_band():
    hertz, power = welch(
        augment.simulate_telephone(make_noise(4, 0.1), np.random.default_rng(0)), RATE
    )
    inside = power[(hertz > 500) & (hertz < 3000)]
    assert inside.max() < 3 * inside.min()
    assert power[(hertz < 70) | (hertz > 4200)].max() < inside.min() / 50
