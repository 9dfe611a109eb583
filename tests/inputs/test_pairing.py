from pathlib import Path

import pytest

from affectmap import InputError
from affectmap.inputs.annotations.pairing import find_named_recordings, pair_segments

RTTM = "SPEAKER {} 1 0 2 <NA> <NA> {} <NA> <NA>\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(name, content=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content, "utf-8")
    return name


def get_paired_speakers(files, source, speakers=None):
    """Return the first speaker of each recording, or None if it gets an error."""
    annotations = pair_segments(files, source, None, speakers)
    return [None if a.error_message else a.resolve_segments(float)[0].speaker for a in annotations]


MATCH_CASES = [
    (["ann/take", "bo/take"], {"t/ann/take.wav": "ann/take", "t/bo/take.wav": "bo/take"}),
    (["ann/take"], {"t/ann/take.wav": "ann/take", "t/bo/take.wav": None}),
    (["ann/s1/take"], {"t/ann/s1/take.wav": "ann/s1/take", "t/bo/s1/take.wav": None}),
    (["take"], {"t/ann/take.wav": None, "t/bo/take.wav": None}),
    (["take"], {"t/take.wav": "take", "t/bo/take.wav": None}),
    (["ann/take", "bo/take"], {"t/take.wav": None, "t/other.wav": None}),
    (["day1/a", "b"], {"t/a.wav": "day1/a", "t/x/B.flac": "b"}),
    (["ep.01", "ep.02"], {"t/ep.01.wav": "ep.01", "t/ep.wav": None}),
    (["a.wav", "a.mp3"], {"t/a.wav": "a.wav", "t/a.mp3": "a.mp3"}),
    (["a.wav", "b"], {"t/a.wav": "a.wav", "t/a.mp3": None}),
    (["a", "b"], {"t/a.wav": "a", "t/a.mp4": "a"}),
    (["my_talk", "A\u030asa"], {"t/my talk.wav": "my_talk", "t/\u00c5sa.wav": "A\u030asa"}),
]


@pytest.mark.parametrize("source", ["grids", "tables/all.csv"])
@pytest.mark.parametrize(("names", "expected"), MATCH_CASES)
def test_pair_segments_requires_an_unambiguous_match(source, names, expected):
    for name in names:
        write_file(f"grids/{name}.csv", f"start,end,speaker\n0,1,{name}\n")
    rows = "".join(f"{name},0,1,{name}\n" for name in names)
    write_file("tables/all.csv", "file,start,end,speaker\n" + rows)
    assert get_paired_speakers(list(expected), source) == list(expected.values())


def test_pair_segments_rejects_the_annotation_of_a_recording_that_is_no_input():
    write_file("grids/ann/take.csv", "start,end,speaker\n0,1,ann\n")
    write_file("takes/ann/take.wav")
    assert get_paired_speakers([write_file("takes/bo/take.wav")], "grids") == [None]


def test_pair_segments_gives_an_existing_file_its_own_rows_only():
    write_file("x/all.csv", "file,start,end,speaker\na.wav,0,1,ann\n")
    assert get_paired_speakers([write_file("x/a.wav")], "x/all.csv") == ["ann"]
    assert get_paired_speakers([write_file("y/a.wav")], "x/all.csv") == [None]
    assert get_paired_speakers([write_file("x/b.wav")], "x/all.csv") == [None]
    assert get_paired_speakers([None], "x/all.csv") == ["ann"]


def test_pair_segments_rejects_one_unnamed_annotation_for_several_recordings():
    with pytest.raises(InputError, match="for one recording"):
        pair_segments(["a.wav", "b.wav"], write_file("a.csv", "start,end\n0,1\n"), None)


def test_pair_segments_isolates_an_invalid_file():
    write_file("grids/a.rttm", RTTM.format("waveform", "ann"))
    write_file("grids/a.csv", "start,end,speaker\n0,1,bo\n")
    write_file("grids/b.TextGrid", "broken")
    valid, invalid, missing = pair_segments(["a.wav", "b.wav", "c.wav"], "grids", None)
    assert valid.segments[0].speaker == "ann"
    assert "b.TextGrid" in invalid.error_message
    assert "no segments for c" in missing.error_message


def test_pair_segments_takes_transcripts_and_speakers_from_one_directory():
    for stem in "ab":
        write_file(f"out/{stem}.json", '{"segments": [{"start": 1, "end": 3, "text": " Hi"}]}')
    write_file("out/a.rttm", RTTM.format("a", "ann"))
    first, second = pair_segments(["a.wav", "b.wav"], "out", None, "out")
    assert first.resolve_segments(float)[0][:4] == (1, 3, "ann", "Hi")
    assert "no segments for b" in second.error_message


def test_pair_segments_scores_turns_without_segments():
    write_file("all.rttm", RTTM.format("a", "ann") + RTTM.format("b", "bo"))
    assert get_paired_speakers(["b.wav", "a.wav"], None, "all.rttm") == ["bo", "ann"]
    with pytest.raises(InputError, match=r"speakers must be an \.rttm"):
        pair_segments(["a.wav"], None, None, "a.srt")


def test_find_named_recordings_is_false_for_an_unrelated_file():
    files = ["a.wav", "b.wav"]
    assert find_named_recordings(files, write_file("x.rttm", RTTM.format("b", "bo"))) == [
        False,
        True,
    ]
    assert not any(find_named_recordings(files, write_file("x.csv", "start,end\n0,1\n")))
