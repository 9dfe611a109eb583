import json
import random
import re

import pytest

from affectmap import InputError
from affectmap.audio.signal import Segment
from affectmap.inputs.annotations.formats import read_annotations
from affectmap.inputs.annotations.segments import assign_speakers

EXPECTED = [Segment(1.0, 3.25, "Åsa", 'Say "hi" & go'), Segment(2.5, 8.0, "Bo", "<no>")]
RECORDS = [
    {"start": 1, "end": 3.25, "speaker": "Åsa", "text": ' Say "hi" & go', "words": []},
    {"start": 2.5, "end": 8.0, "speaker": "Bo", "text": " <no>"},
]
FILES = {
    "a.csv": 'Speaker;Start;End;Text\nÅsa;1;3,25;"Say ""hi"" & go"\nBo;2,5;8;<no>\n',
    "a.tsv": 'onset\tduration\tspeaker\tlabel\n1\t2.25\tÅsa\tSay "hi" & go\n2.5\t5.5\tBo\t<no>\n',
    "a.vtt": 'WEBVTT\n\n00:01.000 --> 00:03.250\n<v Åsa>Say "hi"\n&amp; go\n\n'
    "00:02.500 --> 00:08.000\n<v Bo><i>&lt;no&gt;</i>\n",
    "zoom.vtt": 'WEBVTT\n\n1\n00:00:01.000 --> 00:00:03.250\nÅsa: Say "hi" &amp; go\n\n'
    "2\n00:00:02.500 --> 00:00:08.000\nBo: &lt;no&gt;\n",
    "whisperx.srt": '1\n00:00:01,000 --> 00:00:03,250\n[Åsa]: Say "hi" & go\n\n'
    "2\n00:00:02,500 --> 00:00:08,000\n[Bo]: <no>\n",
    "whisperx.json": json.dumps({"segments": RECORDS, "language": "en"}),
    "list.json": json.dumps(RECORDS, indent=2),
}


@pytest.fixture
def read_content(tmp_path):
    def read(name, content, encoding="utf-8", newline="\n"):
        (tmp_path / name).write_text(content, encoding, newline=newline)
        return read_annotations(tmp_path / name)

    return read


def format_srt(*texts):
    cues = enumerate(texts, 1)
    return "".join(f"{n}\n00:00:0{n},000 --> 00:00:0{n},500\n{text}\n\n" for n, text in cues)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_read_annotations_agrees_across_formats(read_content, name, encoding, newline):
    assert read_content(name, FILES[name], encoding, newline)[None].segments == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.rttm", "\nSPEAKER a 1 1 -2 <NA> <NA> x", "row 2"),
        ("a.rttm", "SPEAKER a 1 one", "row 1"),
        ("a.rttm", "SPEAKER a 1 1,5 2 <NA> <NA> x", "row 1"),
        ("a.rttm", "SPEAKER my talk 1 0 2 - - x", "row 1"),
        ("a.rttm", "SPEAKER a 1 0 2 <NA> <NA> x <NA> <NA>" * 2, "row 1"),
        ("a.rttm", "start,end\n1,2", "no RTTM"),
        ("a.csv", "start,end\n1,2\n4,3", "row 3"),
        ("a.csv", "file,arousal\na.wav,2", "start"),
        ("a.vtt", "hello", "VTT"),
        ("a.vtt", "WEBVTT\n\n00:01.000 --> soon\nA\n", "line 3"),
        ("a.srt", "1\n00:00:02,000 --> 00:00:01,000\nA\n", "ends before it starts"),
        ("a.json", '{"segments": [{"text": "a"}]}', "Whisper"),
        ("a.doc", "", ".rttm"),
    ],
)
def test_read_annotations_names_the_invalid_file(read_content, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{re.escape(message)}"):
        read_content(name, content)


@pytest.mark.parametrize("file_id", ["talk", "my talk", "take 2 1", "<NA>"])
@pytest.mark.parametrize("speaker", ["ann", "Ann Lee", "Speaker 1", "7"])
@pytest.mark.parametrize("tail", [" <NA> <NA>", " <NA>", " 0.95 <NA>", ""])
def test_read_rttm_accepts_spaces_in_names(read_content, file_id, speaker, tail):
    content = ";; note\nSPKR-INFO a 1 <NA> <NA> <NA> unknown Bo <NA> <NA>\n"
    content += f"SPEAKER {file_id} 1 5.000 3.400 <NA> <NA> {speaker}{tail}\n"
    assert read_content("a.rttm", content)[file_id].segments == [Segment(5, 8.4, speaker)]


@pytest.mark.parametrize("texts", [("", "A", "B"), ("A", "", "B"), ("A", "B", "")])
def test_read_subtitles_skips_only_the_empty_cue(read_content, texts):
    segments = read_content("a.srt", format_srt(*texts))[None].segments
    assert [segment.text for segment in segments] == ["A", "B"]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (
            ["Ann van Dijk (she/her): Note: go", "iPhone: at 10:30"],
            ["Ann van Dijk (she/her)", "iPhone"],
        ),
        (["ann lee: a", "ann lee: b", "the thing is: c"], ["ann lee", "ann lee", None]),
        (["[SPEAKER_00]: a", "b", "c"], ["SPEAKER_00", None, None]),
        (["Warning: hot", "It is", "very hot"], [None, None, None]),
        (["He said: go", "At 10:30 we went"], [None, None]),
        (["[music] a", "[angry] b"], [None, None]),
    ],
)
def test_read_subtitles_tells_speakers_from_punctuation(read_content, texts, expected):
    segments = read_content("a.srt", format_srt(*texts))[None].segments
    assert [segment.speaker for segment in segments] == expected
    assert [s.text == text for s, text in zip(segments, texts, strict=True)] == [
        speaker is None for speaker in expected
    ]


def test_read_whisper_json_skips_only_the_untimed_segment(read_content):
    content = json.dumps({"segments": [RECORDS[0], {"start": None, "text": "12"}, RECORDS[1]]})
    annotation = read_content("a.json", content)[None]
    assert annotation.segments == EXPECTED
    assert "index 1" in annotation.notice


@pytest.mark.parametrize(
    ("name", "content", "duration", "expected_end"),
    [
        ("a.tsv", "start\tend\ttext\n0\t3400\tA\n", 8.5, 3.4),
        ("a.tsv", "start\tend\ttext\n0\t3400\tA\n", 3600, 3400),
        ("a.tsv", "text\tstart\tend\nA\t0.0\t3400.0\n", 8.5, 3.4),
        ("a.tsv", "start\tend\ttext\n0\t9\tA\n", 8.5, 9),
        ("a.tsv", "start\tend\ttext\n0\t20\tA\n", 8.5, 20),
        ("a.tsv", "start\tend\ttext\n0\t900000\tA\n", 8.5, 900000),
        ("a.tsv", "start\tend\ttext\n0\t3400.5\tA\n", 8.5, 3400.5),
        ("a.tsv", "start\tend\ttext\tspeaker\n0\t3400\tA\tAnn\n", 8.5, 3400),
        ("a.tsv", "start\tend\n0\t3400\n", 8.5, 3400),
        ("a.csv", "start,end,text\n0,3400,A\n", 8.5, 3400),
        ("a.csv", "start,end\n1,\n", 8.5, 8.5),
    ],
)
def test_resolve_segments_reads_only_whisper_tsv_as_milliseconds(
    read_content, name, content, duration, expected_end
):
    [segment] = read_content(name, content)[None].resolve_segments(lambda: duration)
    assert segment.end == expected_end


def test_read_segment_table_keeps_whisper_rows_with_unbalanced_quotes(read_content):
    texts = ['"Come in, she said.', "", "a, b; c", 'And stay out."']
    rows = "".join(f"{index}000\t{index}900\t{text}\n" for index, text in enumerate(texts, 1))
    segments = read_content("a.tsv", "start\tend\ttext\n" + rows)[None].segments
    assert [segment.text or "" for segment in segments] == texts


def test_read_rttm_accepts_concatenated_files_with_byte_order_marks(read_content):
    content = "".join(f"\ufeffSPEAKER {name} 1 0 2 <NA> <NA> x <NA> <NA>\n" for name in "ab")
    assert list(read_content("all.rttm", content)) == ["a", "b"]


def test_assign_speakers_matches_counting_seconds():
    generator = random.Random(0)

    def draw_segment(speaker=None):
        start = generator.randrange(40)
        return Segment(start, start + generator.randrange(8), speaker)

    for _ in range(50):
        turns = [draw_segment(generator.choice("abc")) for _ in range(10)]
        seconds_by_speaker = {turn.speaker: set() for turn in turns}
        for turn in turns:
            seconds_by_speaker[turn.speaker].update(range(turn.start, turn.end))
        for segment in assign_speakers([draw_segment("old") for _ in range(10)], turns):
            overlaps = {
                speaker: len(seconds.intersection(range(segment.start, segment.end)))
                for speaker, seconds in seconds_by_speaker.items()
            }
            expected = max(overlaps, key=overlaps.get) if any(overlaps.values()) else None
            assert segment.speaker == expected
