import math

import av
import numpy as np
import pytest

from affectmap.audio.decode import decode_file
from tests.audio.recordings import (
    copy_packets,
    decode,
    encode,
    find_match,
    get_note,
    write_tracks,
)


def make_expected_samples(runs, seconds):
    """The oracle: each run of samples at its own time."""
    expected = np.zeros(round(seconds * 16_000), np.float32)
    for start_time, samples in runs:
        expected[round(start_time * 16_000) :][: len(samples)] = samples
    return expected


def test_late_start_and_gap_become_silence(tmp_path, speech):
    runs = [(4, speech[:16_000]), (25, speech[16_000:32_000])]
    path, expected = (
        write_tracks(tmp_path / "a.mkv", [{"runs": runs}]),
        make_expected_samples(runs, 26),
    )
    assert np.array_equal(decode(path), expected)
    for start, end in [(0, 2), (2, 4.5), (4.5, 25.5), (10, 12), (20, 26), (25.5, 26)]:
        assert np.array_equal(
            decode(path, start, end), expected[int(start * 16_000) : int(end * 16_000)]
        )


@pytest.mark.parametrize(
    ("source", "suffix"),
    [("a.webm", "webm"), ("a.m4a", "m4a"), ("a.m4a", "mkv"), ("a.m4a", "ts"), ("a.m4a", "flv")],
)
def test_dropped_packets_do_not_shift_later_audio(tmp_path, speech, source, suffix):
    path = copy_packets(
        encode(tmp_path / source, speech),
        tmp_path / f"b.{suffix}",
        lambda _, seconds: not 0.5 < seconds < 1.5,
    )
    assert find_match(decode(path), speech[32_000:]) == pytest.approx((2, 1), abs=0.05)


def test_many_short_losses_do_not_accumulate(tmp_path, speech):
    path = copy_packets(
        encode(tmp_path / "a.webm", speech),
        tmp_path / "b.webm",
        lambda _, seconds: seconds > 2 or round(seconds / 0.02) % 5 != 4,
    )
    assert find_match(decode(path), speech[40_000:]) == pytest.approx((2.5, 1), abs=0.05)


def test_timestamp_jitter_changes_no_sample(tmp_path, speech):
    offsets = np.random.default_rng(0).uniform(0, 0.019, 100)
    runs = [
        (index * 0.02 + offset, speech[index * 320 :][:320]) for index, offset in enumerate(offsets)
    ]
    path = write_tracks(tmp_path / "a.mkv", [{"runs": runs}])
    assert np.array_equal(decode(path), speech[:32_000])


@pytest.mark.parametrize("clock_rate", [0.99, 1.01])
def test_clock_drift_is_followed(tmp_path, clock_rate):
    noise = np.random.default_rng(0).normal(0, 0.1, 40 * 16_000).astype(np.float32)
    runs = [(index * clock_rate, run) for index, run in enumerate(noise.reshape(40, -1))]
    samples = decode(write_tracks(tmp_path / "a.mkv", [{"runs": runs}]))
    assert find_match(samples, noise[-8000:]) == pytest.approx((39 * clock_rate + 0.5, 1), abs=0.1)


@pytest.mark.parametrize(("suffix", "codec"), [("ts", "mp2"), ("opus", "libopus")])
def test_clock_restart_loses_no_audio(tmp_path, speech, suffix, codec):
    paths = [
        write_tracks(tmp_path / f"{index}.{suffix}", [{"runs": [(0, samples)], "codec": codec}])
        for index, samples in enumerate([speech, speech[::-1].copy()])
    ]
    (tmp_path / "both").write_bytes(b"".join(path.read_bytes() for path in paths))
    samples = decode(tmp_path / "both")
    assert find_match(samples, speech) == pytest.approx((0, 1), abs=0.1)
    assert find_match(samples, speech[::-1]) == pytest.approx((len(speech) / 16_000, 1), abs=0.1)


def test_live_stream_timestamps_start_at_zero(tmp_path, speech):
    path = write_tracks(tmp_path / "a.mkv", [{"runs": [(90_000, speech)]}])
    assert np.array_equal(decode(path), speech)


def test_damaged_packet_is_replaced_and_noted(tmp_path, speech):
    path = encode(tmp_path / "a.aac", speech)
    content, offset = bytearray(path.read_bytes()), 0
    for _ in range(41):
        start = offset
        offset += int.from_bytes(content[start + 3 : start + 6], "big") >> 5 & 0x1FFF
    expected = find_match(decode(path), speech[32_000:])
    content[start + 7 : offset] = b"\x21" * (offset - start - 7)
    path.write_bytes(content)
    assert find_match(decode(path), speech[32_000:]) == pytest.approx(expected, abs=0.005)
    assert "damaged packets (1)" in get_note(path)


def test_tracks_become_channels(tmp_path, speech):
    first, second = [(0, speech[:32_000])], [(20, speech[16_000:48_000])]
    tracks = [{"runs": first, "language": "eng"}, {"runs": second, "rate": 48_000}]
    path = write_tracks(tmp_path / "a.mkv", tracks)
    channels = np.concatenate([block.samples for block in decode_file(path)])
    assert np.array_equal(channels[:, 0], make_expected_samples(first, 22))
    assert find_match(channels[:, 1], second[0][1]) == pytest.approx((20, 1), abs=0.002)
    assert decode(path) == pytest.approx(channels.mean(axis=1), abs=1e-6)
    assert np.array_equal(decode(path, 0, math.inf, 2), channels[:, 1])
    assert find_match(channels[:, 1], decode(path, 21, 22)) == pytest.approx((21, 1), abs=0.002)
    assert get_note(path) is None


def test_default_track_is_used_among_languages(tmp_path, speech):
    tracks = [
        {"runs": [(0, speech[::-1].copy())], "language": "eng"},
        {"runs": [(0, speech)], "language": "deu", "is_default": True},
    ]
    path = write_tracks(tmp_path / "a.mkv", tracks)
    assert np.array_equal(decode(path), speech)
    assert "only track 2 (deu)" in get_note(path)


@pytest.mark.parametrize("name", ["a.mp3", "a.mp4"])
def test_unprobed_file_with_cover_art_decodes_as_with_ffmpegs_defaults(tmp_path, speech, name):
    path = tmp_path / f"covered-{name}"
    with av.open(str(encode(tmp_path / name, speech))) as reader, av.open(str(path), "w") as writer:
        audio = writer.add_stream_from_template(reader.streams.audio[0])
        cover = writer.add_stream("png", width=8, height=8, pix_fmt="rgb24")
        cover.disposition = av.stream.Disposition.attached_pic
        writer.mux([*cover.encode(av.VideoFrame(8, 8, "rgb24")), *cover.encode()])
        for packet in reader.demux(audio=0):
            if packet.size:
                packet.stream = audio
                writer.mux(packet)
    with av.open(str(path)) as container:
        assert container.streams.video
        expected = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)]).T
    assert np.array_equal(np.vstack([block.samples for block in decode_file(path)]), expected)
