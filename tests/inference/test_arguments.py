"""Audio of every kind through the Python API, as far as its rows."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from affectmap import InputError, Stream
from affectmap.audio.decoder_pool import DecoderPool
from affectmap.audio.preview import Waveform, is_longer_than, write_playable
from affectmap.avd.results import Result, Status, extract_note
from affectmap.inference.analyzer import Analyzer
from tests.audio.recordings import encode, write_tracks


@pytest.fixture(scope="module")
def clip(speech):
    return speech[:16_000]


@pytest.fixture(scope="module")
def expected(analyzer, clip):
    return analyzer.analyze(clip, sample_rate=16_000)[0]


class FakeAudioDecoder:
    """The public interface of `datasets.features._torchcodec.AudioDecoder`."""

    def __init__(self, samples):
        self._samples = samples

    def get_all_samples(self):
        if self._samples is None:
            raise RuntimeError("Invalid data found when processing input")
        return SimpleNamespace(data=self._samples[None], sample_rate=16_000)

    def __getitem__(self, key):
        raise TypeError("not subscriptable")


def test_analyze_takes_file_objects(analyzer, clip, expected, tmp_path):
    path, buffer = tmp_path / "a.wav", io.BytesIO()
    soundfile.write(buffer, clip, 16_000, format="WAV")  # That leaves the position at the end.
    path.write_bytes(buffer.getvalue())
    with path.open("rb") as file:
        [alone], listed = analyzer.analyze(file), analyzer.analyze([buffer, file])
        assert file.tell() == 0
    assert [row.arousal for row in (alone, *listed)] == [expected.arousal] * 3
    assert [row.file for row in listed] == [None, str(path)]
    assert list(analyzer.timeline(buffer)) == list(analyzer.timeline(clip, sample_rate=16_000))
    assert "closed file" in analyzer.analyze(file)[0].message
    with path.open() as text_file, pytest.raises(InputError, match="'rb'"):
        analyzer.analyze(text_file)


def test_analyze_takes_audio_decoders(analyzer, clip, expected):
    assert list(analyzer.analyze(FakeAudioDecoder(clip))) == [expected]
    results = analyzer.analyze({"bad": FakeAudioDecoder(None), "good": FakeAudioDecoder(clip)})
    assert results[0].status == "error"
    assert results[1].arousal == expected.arousal
    assert results[1:].to_dataframe()["id"].tolist() == ["good"]


@pytest.mark.parametrize("method", ["analyze", "analyze_each", "timeline"])
def test_reused_buffer_is_copied(analyzer, clip, method):
    def iter_refilled_buffer():
        buffer = clip.copy()
        yield buffer
        buffer[:] = 0
        yield buffer

    rows = list(getattr(analyzer, method)(iter_refilled_buffer(), sample_rate=16_000))
    assert [row.word is not None for row in rows] == [True, False]


def test_stream_copies_reused_buffer(analyzer, clip):
    stream, buffer, rows = Stream(analyzer, 16_000), np.empty(100, np.float32), []
    for block in clip.reshape(-1, 100):
        buffer[:] = block
        rows += stream.feed(buffer)
    assert rows + stream.close() == list(analyzer.timeline(clip, sample_rate=16_000))


def test_speech_seconds_excludes_silence(analyzer, clip):
    padded = np.pad(clip, 32_000)
    [clip_row], [timeline_row] = (
        method(padded, sample_rate=16_000) for method in (analyzer.analyze, analyzer.timeline)
    )
    assert clip_row.speech_seconds == pytest.approx(1, abs=0.2)
    assert timeline_row.speech_seconds == pytest.approx(1, abs=0.2)
    assert analyzer.analyze(0 * clip, sample_rate=16_000)[0].speech_seconds is None


@pytest.mark.parametrize("name", ["a.mp3", "a.aac"])
def test_truncation_reaches_rows(analyzer, clip, tmp_path, name):
    noise = np.random.default_rng(0).normal(0, 1e-3, 12 * 16_000).astype(np.float32)
    path = encode(tmp_path / name, np.concatenate([clip, noise]))
    path.write_bytes(path.read_bytes()[:-30] if name == "a.aac" else path.read_bytes()[:-3000])
    [row], rows = analyzer.analyze(path), analyzer.timeline(path)
    assert row.word and "truncated" in row.message
    assert rows[0].word and "truncated" in rows[-1].message


def test_extract_note_inverts_with_note():
    for status, reason in [(Status.OK, None), (Status.UNSURE, "no word fits")]:
        for note in (None, "one", "one; two"):
            result = Result(file=None, status=status, message=reason).with_note(note)
            assert extract_note(status, result.message) == note


def test_timeline_clamps_or_rejects_segment_past_end(analyzer, clip, expected):
    segments = [(0, 1.9), (0.1, 900), (1.2, 1.5)]
    clamped, too_late, empty = analyzer.timeline(clip, sample_rate=16_000, segments=segments)
    assert (clamped.end, clamped.arousal) == (1, expected.arousal)
    assert too_late.status == "error"
    assert all(part in too_late.message for part in ("900 s", "1.00 s", "milliseconds"))
    assert empty.status == "too_short"


def test_decoder_pool_matches_this_process(analyzer, clip, tmp_path):
    tracks = [{"runs": [(0, 0 * clip)]}, {"runs": [(1, clip)]}]
    path = write_tracks(tmp_path / "a.mkv", tracks)
    with DecoderPool() as decoders:
        isolated = Analyzer(analyzer.model, decoders)
        assert list(isolated.analyze(path)) == list(analyzer.analyze(path))
        for channels in (False, True):
            rows = list(isolated.timeline(path, channels=channels))
            assert rows == list(analyzer.timeline(path, channels=channels))
        assert {row.speaker for row in rows} == {"channel 2"}
        waveform = Waveform.from_file(path, decoders)
        assert (waveform.seconds, waveform.channels) == (2, 2)
        assert [is_longer_than(path, seconds, decoders) for seconds in (1.9, 2.1)] == [True, False]
        write_playable(path, tmp_path / "a.flac", decoders, channel=2)
    assert np.array_equal(soundfile.read(tmp_path / "a.flac")[0], np.pad(clip, (16_000, 0)))
