import io
import json
import math
import sys

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from affectmap.audio.signal import WHOLE, Span
from affectmap.cli import app
from affectmap.inference.clip_sources import expand_standard_input
from affectmap.inference.clips import read_clips
from tests.corpora.fixtures import write_file


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_manifest_clips(path, text):
    return list(read_clips([str(write_file(path, text))]))


@pytest.mark.parametrize(
    ("line", "speaker", "columns"),
    [
        (
            'c1|"Dr. A, end, start|"Doctor A',
            None,
            {"text": '"Dr. A, end, start', "normalized_text": '"Doctor A'},
        ),
        ("wavs/c1.wav|Hello there.", None, {"text": "Hello there."}),
        ("c1|p225|Hello there.", "p225", {"text": "Hello there."}),
    ],
)
def test_read_clips_accepts_ljspeech_lists(tmp_path, line, speaker, columns):
    audio = write_file(tmp_path / "lj/wavs/c1.wav")
    first, _ = read_manifest_clips(tmp_path / "lj/metadata.csv", f"{line}\n{line}\n")
    assert (first.file, first.recording.file) == (line.partition("|")[0], str(audio))
    assert (first.recording.speaker, first.columns) == (speaker, columns)


def test_read_clips_accepts_common_voice_tables(tmp_path):
    audio = write_file(tmp_path / "en/clips/a.mp3")
    text = 'client_id\tpath\tsentence\tsegment\nf00\ta.mp3\t"Hi\t\n'
    [clip] = read_manifest_clips(tmp_path / "en/test.tsv", text)
    assert (clip.recording.file, clip.recording.speaker) == (str(audio), "f00")
    assert clip.columns["text"] == clip.columns["sentence"] == '"Hi'


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"audio_file": "a.wav", "duration": 3.4}, WHOLE),
        ({"audio_filename": "a.wav", "offset": 1, "duration": 0}, Span(1, math.inf)),
        ({"audio_filepath": "a.wav", "offset": 1, "duration": None}, Span(1, math.inf)),
        ({"file": "a.wav", "end": 3, "duration": 1}, Span(2, 3)),
        ({"file": "a.wav", "start_date": "2024-05-03", "f0_end": 120, "dc_offset": 0.1}, WHOLE),
        ({"file": "a.wav", "channel": 2.0}, Span(channel=2)),
        ({"file": "a.wav", "channel": "Radio 4"}, WHOLE),
    ],
)
def test_read_clips_parses_spans(tmp_path, record, expected):
    [clip] = read_manifest_clips(tmp_path / "m.jsonl", json.dumps(record))
    assert (clip.prediction, clip.recording.span) == (None, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,channel\na.wav,0\n", "counted from 1"),
        ("file,from,to\na.wav,1,2\n", "looks like a time"),
        ("file,time,duration\na.wav,1,2\n", "looks like a time"),
        ("file,startSample\na.wav,16000\n", "looks like a time"),
        ("file,start,duration\na.wav,1,0\n", "both 1 s"),
        ("file,member\nshard.tar,a.wav\n", "is a shard or a table"),
    ],
)
def test_read_clips_gives_an_error_instead_of_the_whole_file(tmp_path, text, message):
    [clip] = read_manifest_clips(tmp_path / "m.csv", text)
    assert message in clip.prediction.message


def test_analyze_scores_only_the_listed_channel(analyzer, speech, tmp_path):
    channels = [speech[8_000:24_000], speech[24_000:40_000]]
    soundfile.write("call.wav", np.stack(channels, axis=1), 16_000, "FLOAT")
    results = analyzer.analyze(
        write_file(tmp_path / "m.csv", "file,channel\ncall.wav,1\ncall.wav,2\n")
    )
    expected = analyzer.analyze(channels, sample_rate=16_000)
    assert [result.channel for result in results] == [1, 2]
    assert [result.arousal for result in results] == [result.arousal for result in expected]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_own_output_is_a_manifest_from_any_directory(analyzer, tmp_path, monkeypatch, suffix):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    for name, seconds in {"a.wav": 1, "lists/b.wav": 2, "out/a.wav": 3, "out/b.wav": 3}.items():
        soundfile.write(write_file(tmp_path / name), np.zeros(16_000 * seconds), 16_000)
    write_file(tmp_path / "lists/m.csv", "file,start,speaker\nb.wav,0.5,=ann\n")
    command = ["analyze", "a.wav", "lists/m.csv", "-o", f"out/r.{suffix}"]
    CliRunner().invoke(app, command, catch_exceptions=False)

    monkeypatch.chdir(tmp_path / "out")
    first, second = read_clips([f"r.{suffix}"])
    assert (first.file, first.recording.file) == ("a.wav", str(tmp_path / "a.wav"))
    assert (second.file, second.recording.file) == ("b.wav", str(tmp_path / "lists/b.wav"))
    assert (second.recording.span, second.recording.speaker) == (Span(0.5, 2), "=ann")


def test_error_row_keeps_its_span(analyzer, tmp_path):
    [result] = analyzer.analyze(write_file(tmp_path / "m.csv", "file,start,end\nabsent.wav,1,2\n"))
    assert (result.status, result.start, result.end) == ("error", 1, 2)


def test_sliced_results_keep_their_ids(analyzer):
    results = analyzer.analyze({name: np.zeros(8_000) for name in "abc"}, sample_rate=16_000)
    assert list(results[1:].to_dataframe()["id"]) == ["b", "c"]


def test_with_standard_input_accepts_any_bytes(monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO("é.wav\r\n".encode() + b"\x82.wav"))
    )
    assert list(expand_standard_input(["-"])) == ["é.wav", "\udc82.wav"]
