import math
import os
import shutil

import av
import numpy as np
import pytest
import soundfile
import soxr

from affectmap import AudioError, InputError
from affectmap.audio.decode import decode_array
from affectmap.audio.resample import resample_blocks
from affectmap.audio.signal import Span
from tests.audio.recordings import CONTAINERS, decode, encode, find_match, get_note, write_tracks


def read_array(samples, *span):
    blocks = resample_blocks(decode_array(samples, 16_000, Span(*span)))
    return np.concatenate([block.samples[:, 0] for block in blocks])


@pytest.mark.parametrize(
    ("subtype", "rate"),
    [
        ("PCM_U8", 11_025),
        ("PCM_16", 16_000),
        ("PCM_24", 44_100),
        ("PCM_32", 96_000),
        ("FLOAT", 48_000),
        ("DOUBLE", 22_050),
        ("ULAW", 8_000),
        ("ALAW", 8_000),
        ("IMA_ADPCM", 16_000),
        ("GSM610", 8_000),
    ],
)
def test_read_file_decodes_wav_subtypes(tmp_path, speech, subtype, rate):
    soundfile.write(tmp_path / "a.wav", soxr.resample(speech / 2, 16_000, rate), rate, subtype)
    samples = decode(tmp_path / "a.wav")
    assert len(samples) == pytest.approx(len(speech), abs=1300)
    assert find_match(samples, speech) == (0, pytest.approx(1, abs=0.1))
    assert samples.std() == pytest.approx(speech.std() / 2, rel=0.1)


@pytest.mark.parametrize("name", CONTAINERS)
def test_read_file_recognizes_format_by_content(tmp_path, speech, name):
    path = encode(tmp_path / name, speech)
    for wrong_name in ("b.wav", "b.raw", "b"):
        path = path.rename(tmp_path / wrong_name)
        samples = decode(path)
        assert find_match(samples, speech) == pytest.approx((0, 1), abs=0.05)
        assert samples.std() == pytest.approx(speech.std() / 2, rel=0.1)
        assert get_note(path) is None


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.m4a", "a.opus", "a.webm", "a.aac"])
def test_read_file_span_matches_whole_file(tmp_path, speech, name):
    path = encode(tmp_path / name, np.concatenate([-speech[::-1], speech[::-1], speech]))
    whole = decode(path)
    duration, part = len(whole) / 16_000, decode(path, 6.0, 8.5)
    assert len(part) == pytest.approx(40_000, abs=2)
    assert find_match(whole, part)[0] == pytest.approx(6.0, abs=0.002)
    assert find_match(whole, part)[1] > 0.95

    clamped = decode(path, 9, duration + 0.9)
    assert find_match(whole, clamped)[0] == pytest.approx(9, abs=0.002)
    assert len(clamped) == pytest.approx(len(whole) - 9 * 16_000, abs=32)
    assert not len(decode(path, duration + 0.2, duration + 0.9))
    for span in [(9, duration + 1.1), (60, 61), (60, math.inf)]:
        with pytest.raises(AudioError, match=r"past the end .* lasts 10.4"):
            decode(path, *span)


@pytest.mark.parametrize(
    ("end", "mentions_milliseconds"), [(3400, True), (12, False), (3_400_000, False)]
)
def test_span_error_suggests_milliseconds_if_plausible(end, mentions_milliseconds):
    with pytest.raises(AudioError, match=f"end time {end} s .* 8.50 s") as error:
        Span(0, end).check_within(8.5)
    assert ("milliseconds" in str(error.value)) == mentions_milliseconds


def test_span_selects_channel(tmp_path, speech):
    channels = np.stack([speech, speech[::-1]], axis=1)
    soundfile.write(tmp_path / "a.wav", channels, 16_000, "FLOAT")
    for index in (0, 1):
        expected = channels[16_000:32_000, index]
        assert np.array_equal(decode(tmp_path / "a.wav", 1, 2, index + 1), expected)
        assert np.array_equal(read_array(channels, 1, 2, index + 1), expected)
    with pytest.raises(AudioError, match="no channel 3"):
        decode(tmp_path / "a.wav", 1, 2, 3)


@pytest.mark.parametrize("rates", [(48_000, 16_000), (16_000, 48_000)])
def test_read_file_follows_rate_change(tmp_path, speech, rates):
    first = encode(tmp_path / "first.aac", speech, rates[0])
    second = encode(tmp_path / "second.aac", speech[::-1], rates[1])
    (tmp_path / "both").write_bytes(first.read_bytes() + second.read_bytes())
    samples, boundary = decode(tmp_path / "both"), len(decode(first)) / 16_000
    assert find_match(samples, speech) == pytest.approx((0, 1), abs=0.07)
    assert find_match(samples, speech[::-1]) == pytest.approx((boundary, 1), abs=0.07)


def test_read_file_decodes_mp3_inside_wav(tmp_path, speech):
    path = write_tracks(tmp_path / "a.wav", [{"runs": [(0, speech)], "codec": "libmp3lame"}])
    assert find_match(decode(path), speech) == pytest.approx((0, 1), abs=0.08)
    assert get_note(path) is None


@pytest.mark.parametrize("name", CONTAINERS)
def test_read_file_survives_corruption(tmp_path, speech, name):
    whole, random = encode(tmp_path / name, speech).read_bytes(), np.random.default_rng(1)
    for limit in [100, 1000, len(whole)] * 4:
        content = np.frombuffer(whole, np.uint8).copy()
        content[random.integers(limit, size=8)] = random.integers(256, size=8)
        (tmp_path / name).write_bytes(content[: random.choice([limit, len(whole)])])
        try:
            samples = decode(tmp_path / name)
        except AudioError:
            continue
        assert np.isfinite(samples).all()
        assert len(samples) < 20 * len(speech)


def test_read_file_error_names_cause(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("not audio " * 100)
    soundfile.write(tmp_path / "nan.wav", np.full(16_000, np.nan), 16_000, "FLOAT")
    soundfile.write(tmp_path / "slow.wav", np.zeros(100), 10)
    encode(tmp_path / "mute.mp4", None)
    causes = {
        "empty": "empty",
        "text": "not a known",
        "nan.wav": "NaN",
        "slow.wav": "10 Hz",
        "mute.mp4": "no audio track",
        "absent": "No such file",
        "nul\0": "cannot be opened",
    }
    for name, cause in causes.items():
        with pytest.raises(AudioError, match=cause):
            decode(tmp_path / name)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_read_file_rejects_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "a.wav")
    with pytest.raises(AudioError, match="not a regular file"):
        decode(tmp_path / "a.wav")


def test_read_file_follows_no_url_or_playlist(tmp_path, speech, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "other.mp3", speech)
    (tmp_path / "list.mp3").write_text("ffconcat version 1.0\nfile other.mp3\n")
    with av.open("list.mp3") as followed:  # FFmpeg by itself would follow it.
        assert followed.streams.audio
    for path in ("list.mp3", "concat:other.mp3", "file:other.mp3"):
        with pytest.raises(AudioError):
            decode(path)
    shutil.copy("other.mp3", "-")
    assert find_match(decode("-"), speech)[1] > 0.95


@pytest.mark.parametrize(
    ("kind", "scale", "offset"), [("int16", 2**15, 0), ("int32", 2**31, 0), ("uint8", 128, 128)]
)
def test_decode_array_scales_integers(speech, kind, scale, offset):
    integers = np.rint(speech / 2 * scale + offset).astype(kind)
    assert read_array(integers) == pytest.approx(speech / 2, abs=0.004)


def test_decode_array_takes_channels_on_either_axis(speech):
    for pair in (np.stack([speech, speech]), np.stack([speech, -speech], axis=1)):
        assert np.array_equal(read_array(pair), speech)


@pytest.mark.parametrize("array", [np.zeros((2, 2, 2)), np.zeros((500, 16_000)), ["a"], 3.0])
def test_decode_array_rejects_non_audio(array):
    with pytest.raises(InputError):
        decode_array(array, 16_000)
