from itertools import pairwise

import numpy as np
import pytest
import soundfile
import soxr

from affectmap import InputError
from affectmap.audio.segmentation import LOOK_AHEAD_SAMPLES
from affectmap.avd.grid import Grid
from affectmap.inference.results import Prediction
from affectmap.inference.segment_prediction import Smoother
from affectmap.inference.timeline import Stream
from affectmap.model.posterior import Posterior
from benchmarks.joined import join_clips, read_clips, sum_word_seconds

RATE = 16_000


def times(rows):
    return [(row.start, row.end) for row in rows]


def test_timeline_rows_cover_speech_only(analyzer, talk, speech):
    rows, length = analyzer.timeline(talk, sample_rate=RATE), len(speech) / RATE
    assert all(row.word and row.end - row.start < 5 for row in rows)
    assert all(first.end <= second.start for first, second in pairwise(rows))
    assert sum_word_seconds(None, rows, 1, 1 + length) > 0.75 * length
    assert sum_word_seconds(None, rows, 0, 0.85) == 0
    assert sum_word_seconds(None, rows, 1.2 + length, 2.35 + length) == 0


def test_timeline_is_independent_of_gain(analyzer, talk):
    loud, quiet = (analyzer.timeline(talk / scale, sample_rate=RATE) for scale in (2e4, 2e6))
    assert np.array(times(quiet)) == pytest.approx(np.array(times(loud)), abs=0.1)
    assert [r.arousal for r in quiet] == pytest.approx([r.arousal for r in loud], abs=0.03)


@pytest.mark.parametrize(
    ("rate", "stereo", "options"),
    [
        (16_000, False, {}),
        (8_000, False, {"hop": 1.3}),
        (44_100, True, {}),
        (22_050, True, {"channels": True}),
    ],
)
def test_stream_matches_timeline(analyzer, talk, rate, stereo, options):
    samples = soxr.resample(talk, RATE, rate)
    if stereo:
        samples = np.stack([samples, np.roll(samples, 3 * rate)], axis=1)
    cuts = np.sort(np.random.default_rng(rate).integers(len(samples), size=150))
    stream = Stream(analyzer, rate, **options)
    rows = [row for block in np.split(samples, [1, 1, *cuts]) for row in stream.feed(block)]
    assert len(rows) > 2
    assert rows + stream.close() == list(analyzer.timeline(samples, sample_rate=rate, **options))


@pytest.mark.parametrize("hop", [None, 1.0])
def test_stream_latency_is_within_look_ahead(analyzer, talk, hop):
    stream, waits = Stream(analyzer, RATE, hop=hop), []
    for at in range(0, len(talk), 256):
        waits += [at + 256 - row.end * RATE for row in stream.feed(talk[at : at + 256])]
    assert len(waits) > 2
    assert max(waits) <= LOOK_AHEAD_SAMPLES + 1e-6


def test_prediction_can_be_labeled_with_other_words(analyzer, talk):
    classifier = analyzer.model.make_classifier(analyzer.words("bored,happy"))
    rows = analyzer.timeline(talk, sample_rate=RATE)
    relabeled = [Prediction(posterior=row.posterior).to_result(classifier) for row in rows]
    expected = analyzer.timeline(talk, sample_rate=RATE, words="bored,happy")
    assert [row.probabilities for row in relabeled] == [row.probabilities for row in expected]


def test_timeline_hop_gives_regular_rows(analyzer, talk):
    rows = analyzer.timeline(talk, sample_rate=RATE, hop=0.5)
    assert [row.start for row in rows] == np.arange(0, len(talk) / RATE, 0.5).tolist()
    assert rows[-1].end == len(talk) / RATE
    assert [row.status for row in rows[:2]] == ["no_speech"] * 2
    assert sum(row.word is not None for row in rows) > len(rows) / 2


def test_timeline_channels_exclude_bleed(analyzer, speech):
    first = np.concatenate([speech, np.zeros(len(speech) + RATE, np.float32)])
    second = np.roll(first, len(speech) + RATE)
    both = np.stack([first + 0.1 * second, 0.5 * second + 0.05 * first], axis=1)
    rows = analyzer.timeline(both, sample_rate=RATE, channels=True)
    turns = {(row.speaker, row.start > len(speech) / RATE) for row in rows}
    assert turns == {("channel 1", False), ("channel 2", True)}


@pytest.mark.parametrize("segments", [None, [(0, 1), (2, 3)]])
def test_timeline_applies_baseline_to_its_own_channel(analyzer, speech, tmp_path, segments):
    first = np.pad(speech[:RATE], (0, 2 * RATE))
    soundfile.write(tmp_path / "call.wav", np.stack([first, np.roll(first, 2 * RATE)], 1), RATE)
    (tmp_path / "calm.csv").write_text("speaker,file,channel\nann,call.wav,2\n")
    options = {"segments": segments, "channels": True}
    plain = analyzer.timeline(tmp_path / "call.wav", **options)
    rows = analyzer.timeline(tmp_path / "call.wav", baseline=tmp_path / "calm.csv", **options)
    assert [(row.speaker, row.channel, row.adapted) for row in rows] == [
        ("channel 1", 1, False),
        ("channel 2", 2, True),
    ]
    assert rows[0].arousal == plain[0].arousal
    assert rows[1].arousal != plain[1].arousal


def test_timeline_names_segments_from_speaker_turns(analyzer, speech, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", speech[:RATE], RATE)
    (tmp_path / "a.tsv").write_text("start\tend\ttext\n0\t900\tHello\n")
    (tmp_path / "a.rttm").write_text("SPEAKER a 1 0 1 <NA> <NA> ann <NA> <NA>\n")
    [row] = analyzer.timeline("a.wav", segments="a.tsv", speakers="a.rttm")
    assert (row.end, row.speaker, row.text) == (0.9, "ann", "Hello")
    assert row.base_directory == str(tmp_path)


def test_timeline_handles_inverted_channel(analyzer, talk):
    mono = analyzer.timeline(talk, sample_rate=RATE)
    assert list(analyzer.timeline(np.stack([talk, -talk]), sample_rate=RATE)) == list(mono)


def test_timeline_gives_each_recording_a_row(analyzer, tmp_path, talk):
    hum = np.sin(np.arange(3 * RATE) * 2 * np.pi * 120 / RATE) / 4
    noise = np.random.default_rng(0).normal(0, 0.1, 3 * RATE)
    for name, samples in {"a": 0 * hum, "b": hum, "c": noise, "d": hum[:800], "f": talk}.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, RATE)
    (tmp_path / "e.wav").write_text("not audio")
    rows = analyzer.timeline(tmp_path)
    assert [row.status for row in rows[:5]] == ["no_speech"] * 3 + ["too_short", "error"]
    assert times(rows[:1]) == [(0, 3)]
    assert list(rows[5:]) == list(analyzer.timeline(tmp_path / "f.wav"))


def test_timeline_and_stream_reject_invalid_arguments(analyzer, talk):
    for options in ({"hop": 0}, {"hop": np.nan}, {"tier": "a"}, {"segments": [(2, 1)]}):
        with pytest.raises(InputError):
            analyzer.timeline(talk, sample_rate=RATE, **options)
    with pytest.raises(InputError, match="sample rate"):
        Stream(analyzer, 16)
    stream = Stream(analyzer, RATE)
    assert [row.status for row in stream.close()] == ["too_short"]
    assert stream.close() == []
    with pytest.raises(InputError, match="closed"):
        stream.feed(talk)


def smooth_arousals(arousals, is_continuation=True):
    grid = Grid()
    smoother, means = Smoother(grid), []
    for index, arousal in enumerate(arousals):
        posterior = Posterior(grid.make_soft_labels(np.array([[arousal, 0.5, 0.5]]))[0], 0)
        prediction = Prediction(
            start=2 * index, end=2 * index + 2, posterior=posterior, is_continuation=is_continuation
        )
        blend = smoother.smooth(prediction).posterior
        means.append(grid.compute_mean(blend.probabilities)[0])
    return np.array(means)


def test_smoother_reduces_jitter_and_keeps_steps():
    jitter = [0.35, 0.45] * 5
    assert np.abs(np.diff(smooth_arousals(jitter)))[1:].max() < 0.05
    assert smooth_arousals(jitter, is_continuation=False) == pytest.approx(jitter, abs=0.005)
    assert smooth_arousals([0.3, 0.3, 0.8, 0.3]) == pytest.approx([0.3, 0.3, 0.8, 0.3], abs=0.005)


@pytest.mark.parametrize(("pause", "hop"), [(0, None), (0.7, None), (0, 1.0)])
def test_timeline_locates_short_outburst(emotale_analyzer, corpora, pause, hop):
    clips = read_clips(corpora / "emodb", speaker="11")
    calm = [clip for clip in clips if clip.word == "neutral"]
    anger = min((c for c in clips if c.word == "angry"), key=lambda clip: abs(clip.seconds - 3))
    joined = join_clips([*calm, anger, *calm], pause)
    rows = emotale_analyzer.timeline(joined.samples, sample_rate=RATE, hop=hop)
    start, end = joined.starts[len(calm) :][:2]
    assert sum_word_seconds("angry", rows, start, end) > 2
    peak = max((row for row in rows if row.word), key=lambda row: row.arousal)
    assert start < (peak.start + peak.end) / 2 < end
    elsewhere = [row for row in rows if row.word and (row.end < start or row.start > end + 1)]
    assert max(row.arousal for row in elsewhere) < peak.arousal - 0.15
