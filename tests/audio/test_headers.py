import io

import numpy as np
import pytest
import soundfile

from affectmap import AudioError
from affectmap.audio.source import Recording
from tests.audio.recordings import decode, find_match, get_note, write_tracks


def make_wav(samples, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, 16_000, **{"format": "WAV", **options})
    return bytearray(file.getvalue())


def read_content(content):
    blocks = Recording(None, content=bytes(content)).read_mono()
    return np.concatenate([block.samples[:, 0] for block in blocks])


def truncate(path, fraction=0.6):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * fraction) | 1])


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("data_size", [0, 12_000, 0x7FFF_FFFF, 0xFFFF_FFFF])
@pytest.mark.parametrize("is_riff_size_stale", [True, False])
def test_wav_with_stale_header_is_read_whole(speech, subtype, data_size, is_riff_size_stale):
    content = make_wav(speech, subtype=subtype)
    offset = content.index(b"data") + 4
    content[offset : offset + 4] = data_size.to_bytes(4, "little")
    if is_riff_size_stale:
        content[4:8] = min(offset - 4 + data_size, 0xFFFF_FFFF).to_bytes(4, "little")
    assert np.array_equal(read_content(content), speech)


def test_rf64_with_stale_header_is_read_whole(speech):
    content = make_wav(speech, format="RF64")
    content[28:44] = (12_000).to_bytes(8, "little") + (6_000).to_bytes(8, "little")
    assert np.array_equal(read_content(content), speech)


@pytest.mark.parametrize("header", [b"LIST", b"iXML", b"_PMX", b"ID3\3", b"APETAGEX"])
def test_wav_metadata_after_samples_is_not_audio(speech, header):
    trailer = header + (5000).to_bytes(4, "little") + b"x" * 5000
    assert np.array_equal(read_content(make_wav(speech) + trailer), speech)


def test_concatenated_wav_files_get_note(tmp_path, speech):
    (tmp_path / "a.wav").write_bytes(2 * make_wav(speech))
    assert "only the first" in get_note(tmp_path / "a.wav")


@pytest.mark.parametrize("fraction", [0.6, 0.99])
@pytest.mark.parametrize("suffix", ["wav", "rf64", "aiff", "flac", "m4a"])
def test_truncation_is_error(tmp_path, speech, suffix, fraction):
    path = tmp_path / f"a.{suffix}"
    if suffix == "m4a":
        write_tracks(path, [{"runs": [(0, speech)], "codec": "aac"}], {"movflags": "faststart"})
    else:
        soundfile.write(path, speech, 16_000)
    assert find_match(decode(path), speech) == pytest.approx((0, 1), abs=0.02)
    truncate(path, fraction)
    with pytest.raises(AudioError, match="truncated"):
        decode(path)


def test_truncated_flac_after_id3_tag_is_error(tmp_path, speech):
    path = tmp_path / "a.flac"
    soundfile.write(path, speech, 16_000)
    path.write_bytes(b"ID3\3\0\0\0\0\0\x10" + bytes(16) + path.read_bytes())
    assert np.array_equal(decode(path), speech)
    truncate(path)
    with pytest.raises(AudioError, match="truncated"):
        decode(path)


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        ("mp3", "libmp3lame", {}),
        ("mp3", "libmp3lame", {"write_xing": "0"}),
        ("opus", "libopus", {}),
        ("webm", "libopus", {}),
        ("webm", "libopus", {"live": "1"}),
        ("aac", "aac", {}),
        ("flv", "aac", {}),
        ("ac3", "ac3", {}),
        ("avi", "pcm_s16le", {}),
        ("asf", "pcm_s16le", {}),
        ("w64", "pcm_s16le", {}),
        ("caf", "pcm_s16le", {}),
        ("au", "pcm_s16be", {}),
        ("nist", None, {}),
    ],
)
def test_truncation_is_noted(tmp_path, speech, suffix, codec, options):
    path = tmp_path / f"a.{suffix}"
    if codec:
        write_tracks(path, [{"runs": [(0, speech)], "codec": codec, "rate": 48_000}], options)
    else:
        soundfile.write(path, speech, 16_000)
    assert get_note(path) is None
    truncate(path)
    assert get_note(path).count("truncated") == 1
    assert find_match(decode(path), speech[:12_000]) == pytest.approx((0, 1), abs=0.05)
