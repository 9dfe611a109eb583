import unicodedata

from hypothesis import given, settings
from hypothesis import strategies as st

from affectmap.avd.results import get_column_types
from affectmap.output.terminal_table import format_table, make_result_layout

WORDS = ["angry", "neutral"]
VALUES = {"arousal": 0.25, "valence": 0.5, "dominance": 0.75, "word": "neutral", "confidence": 0.9}


def format_results(rows, *, is_timeline=False, has_baseline=False):
    layout = make_result_layout(WORDS, is_timeline=is_timeline, has_baseline=has_baseline)
    complete_rows = [dict.fromkeys(get_column_types(WORDS)) | row for row in rows]
    return list(format_table(complete_rows, get_column_types(WORDS), layout))


def test_format_table_of_clips():
    rows = [
        {**VALUES, "status": "ok", "file": "/home/ann/recordings/2024/day1/take.wav"},
        {**VALUES, "status": "unsure", "file": "b.wav", "message": "it is short", "text": "Hi"},
        {"status": "no_speech", "file": "common_voice_en_1234567890.mp3"},
    ]
    assert format_results(rows) == [
        "arousal  valence  dominance  word     conf.  status  file",
        "   0.25     0.50       0.75  neutral   0.90  ok      …/2024/day1/take.wav",
        "   0.25     0.50       0.75  neutral   0.90  unsure  b.wav",
        "    “Hi”",
        "    it is short",
        "                                          no_speech",
        "    common_voice_en_1234567890.mp3",
    ]


def test_format_table_of_timelines_names_each_file_once():
    row = {**VALUES, "start": 0.0, "end": 3600.5, "status": "ok", "speaker": "channel 1"}
    lines = format_results([row | {"file": name} for name in "aab"], is_timeline=True)
    line = "   0.00  3600.50     0.25     0.50       0.75  neutral   0.90  ok      channel 1"
    assert lines[1:] == ["a:", line, line, "b:", line]


def test_format_table_with_baseline_marks_unadapted_rows():
    rows = [{**VALUES, "status": "ok", "file": "a", "adapted": value} for value in (True, False)]
    lines = format_results(rows, has_baseline=True)
    assert lines[1:] == [lines[1], lines[1], "    not adapted to the baseline"]


def test_format_table_without_layout_measures_columns():
    rows = [{"word": "contemptuous", "count": 7, "source": "norms"}]
    lines = format_table(rows, {"word": str, "count": int, "source": str})
    assert list(lines) == ["word          count  source", "contemptuous      7  norms"]


TEXT = st.text("ab /日\n\x1b", min_size=1, max_size=60).map(lambda text: text * 3)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(TEXT, TEXT, TEXT, st.booleans(), st.booleans())
def test_format_table_fits_80_columns(file, speaker, text, is_timeline, has_baseline):
    row = {**VALUES, "start": 0.0, "end": 1.0, "status": "unsure", "adapted": True}
    row |= {"file": file, "speaker": speaker, "text": text, "message": text}
    for line in format_results([row], is_timeline=is_timeline, has_baseline=has_baseline):
        assert line.isprintable()
        assert sum(1 + (unicodedata.east_asian_width(char) == "W") for char in line) <= 80
