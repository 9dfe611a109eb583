"""One table selects the same audio as a manifest, a corpus, a baseline and segments."""

import json
import os

import numpy as np
import pandas as pd
import pytest
import soundfile

from affectmap import InputError
from affectmap.corpora import read_corpus
from affectmap.inference.adaptation import read_baseline_recordings

EXPECTED = [("talk.wav", 0.0, 0.4, "ann"), ("talk.wav", 1.5, 1.9, "bo")]


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """Holds a silent recording, which needs no encoder. The working directory is another."""
    (tmp_path / "data").mkdir()
    soundfile.write(tmp_path / "data/talk.wav", np.zeros(32_000), 16_000)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "data"


@pytest.fixture(params=["manifest", "corpus", "baseline", "segments"])
def read_rows(request, analyzer, directory):
    """Returns (file, start, end, speaker) for each row, and raises for an error row."""

    def unpack_results(results, get_file):
        for result in results:
            if result.status == "error":
                raise InputError(result.message)
        return [(get_file(one), one.start, one.end, one.speaker) for one in results]

    def read_rows(path):
        if request.param == "manifest":
            results = analyzer.analyze(path)
            rows = unpack_results(results, lambda one: os.path.join(one.base_directory, one.file))
        elif request.param == "segments":
            results = analyzer.timeline(directory / "talk.wav", segments=path)
            rows = unpack_results(results, lambda one: one.file)
        elif request.param == "corpus":
            rows = read_corpus(path).clips[["audio", "start", "end", "speaker"]].to_numpy()
        else:
            recordings = read_baseline_recordings([path])
            rows = [(one.file, one.span.start, one.span.end, one.speaker) for one in recordings]
        return [
            (os.path.relpath(file, directory), round(start, 6), round(end, 6), speaker)
            for file, start, end, speaker in rows
        ]

    return read_rows


def write_table(directory, header, first_times, second_times):
    path = directory / "table.csv"
    path.write_text(
        f"{header};word\ntalk.wav;ann;{first_times};sad\n./talk.wav;bo;{second_times};sad\n"
    )
    return path


@pytest.mark.parametrize(
    "table",
    [
        ("file;speaker;start;end", "0;0,4", "1,5;1,9"),
        ("File name;Speaker ID;StartTime;EndTime", "0:00;0:00.4", "00:00:01,500;00:00:01,900"),
        ("path;client_id;onset;offset", "0;0.4", "1.5;1.9"),
        ("audio_filename;spk;offset;duration", "0;0.4", "1.5;0.4"),
        ("filepath;speaker;Begin (ms);Length [ms]", "0;400", "1500;400"),
        ("audio;speaker;tmin;tmax", "0 days;0 days 00:00:00.400000", "1.5 s;1900 ms"),
    ],
)
def test_readers_agree_on_column_names_and_times(read_rows, directory, table):
    assert read_rows(write_table(directory, *table)) == EXPECTED


@pytest.mark.parametrize("suffix", ["tsv", "xlsx", "jsonl", "parquet"])
def test_readers_agree_on_file_formats(read_rows, directory, suffix):
    frame = pd.DataFrame(EXPECTED, columns=["file", "start", "end", "speaker"]).assign(word="sad")
    path = directory / f"table.{suffix}"
    if suffix == "jsonl":
        path.write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    elif suffix == "xlsx":
        frame.to_excel(path)
    else:
        frame = frame.assign(
            **{name: pd.to_timedelta(frame[name], "s") for name in ("start", "end")}
        )
        frame.to_parquet(path) if suffix == "parquet" else frame.to_csv(path, sep="\t")
    assert read_rows(path) == EXPECTED


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (("file;speaker;start;end", "0;soon", "1;2"), "row 2: end is 'soon'"),
        (("file;speaker;start;end", "0;1", "2;1"), "row 3: start is 2 s and end is 1 s"),
        (("file;speaker;start;end", "0;1,234", "1.5;1.9"), "row 2: end is '1,234', which could"),
        (("file;speaker;start;end", "0;0,4", "1;1.234"), "row 3: end is '1.234', which could"),
        (("file;speaker;start_frame;end_frame", "0;10", "30;40"), "start_frame looks like a time"),
        (("file;speaker;start;end (samples)", "0;6400", "1;30400"), "meaning or unit is unknown"),
        (("file;speaker;begin;onset;end", "0;0;1", "1;1.2;2"), "row 3: begin and onset .* differ"),
    ],
)
def test_readers_reject_the_same_times(read_rows, directory, table, message):
    with pytest.raises(InputError, match=message):
        read_rows(write_table(directory, *table))
