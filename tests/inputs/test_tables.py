import csv
import datetime
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from affectmap.errors import InputError
from affectmap.inputs.spreadsheets import HeaderSpec
from affectmap.inputs.tables import read_table

EXPECTED_NAMES = ("word", "arousal", "valence")


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, HeaderSpec(EXPECTED_NAMES, **options))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "word,arousal\ncalm,1.5\nödé,\n",
        "\ufeffword,arousal\r\ncalm,1.5\r\nödé,NA",
        "word,arousal\rcalm,1.5\rödé,NaN\r",
        "Word;Activation\ncalm;1,5\nödé;#N/A\n",
        " WORD \t Arousal\n calm \t 1.5 \nödé\t\n",
        "word|arousal\ncalm|15e-1\nödé|\n",
        'word, arousal\n"calm", "1,5"\nödé, ""\n',
        "sep=;\nword;arousal\ncalm;1,5\nödé;\n",
        'My "ratings, 2024\nword\n\n,\nword,arousal\n\ncalm,1.5\n , \nödé,\n\n',
        ",word,arousal,,\n0,calm,1.5,,\n1,ödé,,,a note\n",
        "word,arousal\ncalm,1.5,\nödé,,\n",
        "word,arousal,\ncalm,1.5\nödé,\n",
        "word,arousal\ncalm,1.5\nword,arousal\nödé,\n",
    ],
)
def test_read_table_accepts_encodings_and_delimiters(read, text):
    table = read(text)
    assert (table.names, len(table)) == (("word", "arousal"), 2)
    assert table.get_text("word") == ["calm", "ödé"]
    np.testing.assert_array_equal(table.parse_numbers("arousal"), [1.5, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row.*word,arousal,valence"),
        ("calm,1\nsad,2\n", "no header row"),
        ("word,Arousal,activation\n", "row 1: two columns mean arousal"),
        ("word,arousal,valence\ncalm,1,2\nsad,1,5,2\n", "row 3: .*this row has 4"),
        ("word,arousal,valence\ncalm,1,5,2,5\nsad,1,5,2,5\n", "row 2: .*this row has 5"),
        ("word,arousal,valence\ncalm,1,5,\nsad,1,2\n", "row 2: .*this row has 4"),
        ("word,arousal,valence\ncalm,1,2\nsad,1,5,\n", "row 3: .*this row has 4"),
        ("word,arousal,valence\ncalm,2\nsad,1,2\n", "row 2: .*this row has 2"),
        ('word,arousal\ncalm,1\n"sad,2\nglad,3\n', "row 3: a quotation mark"),
        ("word\nödé\n".encode("cp1252"), "not UTF-8.*Save it"),
        ("word\ncalm\n".encode("utf-16"), "not UTF-8.*Save it"),
    ],
)
def test_read_table_rejects_ambiguous_files(read, text, message):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        read(text)


@pytest.mark.parametrize(
    "cell", ["high", "inf", "1e999", "1_0", "3.5.1", "1.234,5", "50%", "1,234"]
)
def test_parse_numbers_error_names_the_row(read, cell):
    table = read(f'Title\n\nword;arousal\n"two\nlines";0.5\n\nsad;{cell}\n')
    with pytest.raises(InputError, match=rf"t\.csv, row 7: arousal is '{cell}'"):
        table.parse_numbers("arousal")


def test_parse_numbers_accepts_typed_forms(read):
    table = read("word;arousal\na;−0,5\nb;+2\nc;,25\nd;3,667\ne;1E-3\n")
    assert table.parse_numbers("arousal").tolist() == [-0.5, 2, 0.25, 3.667, 0.001]


def test_read_table_prefers_a_name_to_its_alias(read):
    aliases = {"emotion_name": "word"}
    assert read("Emotion name,valence\n", aliases=aliases).names == ("word", "valence")
    assert read("Emotion-Name,word\n", aliases=aliases).names == ("emotion_name", "word")


def test_require_names_the_missing_and_the_found(read):
    table = read("word,mood\n")
    assert "mood" in table
    assert table.get_text("word") == []
    with pytest.raises(InputError, match=r"no column named arousal or valence.*are word, mood"):
        table.require(*EXPECTED_NAMES)


def test_read_table_rejects_unreadable_files(read, tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_table(tmp_path / "absent.csv", HeaderSpec(EXPECTED_NAMES))
    with pytest.raises(InputError, match="not a workbook"):
        read("word\ncalm\n", name="t.xlsx")


def test_read_table_finds_the_sheet_with_the_header(tmp_path):
    book = Workbook()
    book.active.append(["About this study"])
    sheet = book.create_sheet("Ratings")
    for row in [["Pilot"], [], ["Word", "Arousal", "Valence"], [7, 1.5], [], ["sad", "2,5"]]:
        sheet.append(row)
    sheet["C6"] = datetime.date(2024, 5, 3)  # What a German Excel makes of 3.5.
    book.create_sheet("Old").append(EXPECTED_NAMES)
    book.save(tmp_path / "t.xlsx")

    table = read_table(tmp_path / "t.xlsx", HeaderSpec(EXPECTED_NAMES))
    assert table.get_text("word") == ["7", "sad"]
    assert table.parse_numbers("arousal").tolist() == [1.5, 2.5]
    with pytest.raises(InputError, match="row 6: valence is '2024-05-03"):
        table.parse_numbers("valence")

    book["Old"].append(["calm", 1, 2])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="each of the sheets Ratings, Old"):
        read_table(tmp_path / "t.xlsx", HeaderSpec(EXPECTED_NAMES))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.text('aé ,;|\t"') | st.text('aé ,;"\n'), st.floats(-1e9, 1e9))),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
)
def test_read_table_round_trips_the_csv_module(tmp_path_factory, rows, separator, mark):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        typed = [(word, repr(number).replace(".", mark)) for word, number in rows]
        csv.writer(file, delimiter=separator).writerows([("word", "arousal"), *typed])
    table = read_table(path, HeaderSpec(EXPECTED_NAMES))
    assert table.get_text("word") == [word.strip() for word, _ in rows]
    assert table.parse_numbers("arousal").tolist() == [number for _, number in rows]


def test_read_table_imports_no_table_library():
    modules = "affectmap.inputs.tables, affectmap.avd.lexicon, affectmap.inputs.manifest"
    code = f"import sys, {modules}; print({{'pandas', 'openpyxl'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("quoting", [None, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_read_table_keeps_quotes_in_common_voice_sentences(tmp_path, quoting):
    sentences = ['"Come in, she said.', "Third.", 'Stay out."', '"No," he said.', '"Yes."', '"Go']
    rows = [("path", "sentence", "age"), *(("a.mp3", sentence, "") for sentence in sentences)]
    with (tmp_path / "t.tsv").open("w", newline="") as file:
        if quoting is None:
            file.writelines("\t".join(row) + "\n" for row in rows)
        else:
            csv.writer(file, delimiter="\t", quoting=quoting).writerows(rows)
    assert read_table(tmp_path / "t.tsv", HeaderSpec(("path",))).get_text("sentence") == sentences


def test_read_table_keeps_quoted_line_breaks_in_tsv(read):
    table = read('arousal\tword\n1\t"two\nlines"\n2\tsad\n', name="t.tsv")
    assert table.get_text("word") == ["two\nlines", "sad"]
    assert table.get_row_number(1) == 4
