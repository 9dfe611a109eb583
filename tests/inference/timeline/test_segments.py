import json

import numpy as np
import pytest
import soundfile


def test_timeline_scores_segments_as_clips(analyzer, talk, talk_file):
    segments = [(6, 12.5, "b"), (1, 7, "a", "hi"), (0, 0.9), (2, 2.1), (2.5, 4.5), (99, 100)]
    rows = analyzer.timeline(talk_file, segments=segments)
    assert [(row.start, row.end) for row in rows] == sorted(segment[:2] for segment in segments)
    assert (rows[1].speaker, rows[1].text, rows[-1].status) == ("a", "hi", "error")
    clips = [talk[round(row.start * 16_000) : round(row.end * 16_000)] for row in rows[:-1]]
    for row, expected in zip(rows, analyzer.analyze(clips, sample_rate=16_000), strict=False):
        assert (row.status, row.probabilities) == (expected.status, expected.probabilities)


def test_timeline_keeps_hop_rows_inside_segments(analyzer, talk_file):
    rows = analyzer.timeline(talk_file, segments=[(1.25, 3.50001, "a")], hop=1)
    assert [(row.start, row.end) for row in rows] == [(1.25, 2.25), (2.25, 3.25), (3.25, 3.50001)]


def test_timeline_adapts_segments_by_speaker(analyzer, speech, talk_file, tmp_path, caplog):
    soundfile.write(tmp_path / "calm.wav", speech, 12_000)
    (tmp_path / "calm.csv").write_text("speaker,file\nann,calm.wav\n")
    segments = [(1, 4, "ann"), (1, 4, "bo")]
    ann, bo = analyzer.timeline(talk_file, segments=segments, baseline=tmp_path / "calm.csv")
    plain, adapted = (
        analyzer.timeline(talk_file, segments=[(1, 4)], baseline=baseline)[0]
        for baseline in (None, tmp_path / "calm.wav")
    )
    assert ann.arousal == adapted.arousal != plain.arousal == bo.arousal
    assert "no such speaker: bo" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("talk.tsv", "start\tend\ttext\n1000\t2500\tOne\n6000\t7500\tTwo\n"),
        (
            "talk.json",
            json.dumps(
                {
                    "segments": [
                        {"start": 1, "end": 2.5, "text": " One"},
                        {"start": 6, "end": 7.5, "text": " Two"},
                    ]
                }
            ),
        ),
    ],
)
def test_timeline_gives_whisper_sentences_their_speakers(analyzer, talk_file, name, content):
    transcript, rttm = talk_file.with_name(name), talk_file.with_suffix(".rttm")
    transcript.write_text(content)
    rttm.write_text(
        "SPEAKER talk 1 0.5 5.7 <NA> <NA> ann <NA> <NA>\n"
        "SPEAKER talk 1 6.2 3.0 <NA> <NA> bo <NA> <NA>\n"
    )
    rows = analyzer.timeline(talk_file, segments=transcript, speakers=rttm)
    assert [(row.start, row.end, row.speaker, row.text) for row in rows] == [
        (1, 2.5, "ann", "One"),
        (6, 7.5, "bo", "Two"),
    ]
    assert all(row.arousal is not None for row in rows)


def test_timeline_scores_each_segment_on_its_channel(analyzer, talk, tmp_path):
    left = np.where(np.arange(len(talk)) < 5 * 16_000, talk, 0)
    soundfile.write(tmp_path / "call.wav", np.column_stack((left, talk - left)), 16_000)
    segments = [(1, 2.5), (6, 7.5)]
    rows = analyzer.timeline(tmp_path / "call.wav", segments=segments, channels=True)
    expected = analyzer.timeline(talk, sample_rate=16_000, segments=segments)
    assert [row.speaker for row in rows] == ["channel 1", "channel 2"]
    assert [row.arousal for row in rows] == [row.arousal for row in expected]

    (tmp_path / "call.csv").write_text("start,end,channel\n1,2.5,1\n1,2.5,2\n1,2.5,3\n")
    first, silent, missing = analyzer.timeline(
        tmp_path / "call.wav", segments=tmp_path / "call.csv"
    )
    assert first.arousal == expected[0].arousal
    assert (silent.status, missing.status) == ("no_speech", "error")


def test_timeline_detects_speech_for_a_textgrid_without_boundaries(analyzer, speech, tmp_path):
    (tmp_path / "a.TextGrid").write_text(
        '"ooTextFile" "TextGrid" 0 4 <exists> 1 "IntervalTier" "Mary" 0 4 1 0 4 ""'
    )
    rows = analyzer.timeline(speech, sample_rate=16_000, segments=tmp_path / "a.TextGrid")
    assert rows[0].arousal is not None
    assert list(rows) == list(analyzer.timeline(speech, sample_rate=16_000))
