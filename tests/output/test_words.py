import csv

import pytest

from affectmap import InputError, read_lexicon

LEXICON = "word,arousal,valence,dominance\nflat,0.35,0.45,0.4\nodd,0.01,0.99,0.99\n"


@pytest.fixture
def lexicon_path(tmp_path):
    (path := tmp_path / "mine.csv").write_text(LEXICON)
    return path


def test_words_to_file_writes_definitions_and_coverage(analyzer, lexicon_path, tmp_path):
    for _ in range(2):  # The second run replaces its own output.
        analyzer.words_to_file(read_lexicon(lexicon_path), output := tmp_path / "out.csv")
    rows = csv.DictReader(output.read_text().splitlines())
    cells = [(row["word"], row["arousal"], row["covered"]) for row in rows]
    assert cells == [("flat", "0.35", "True"), ("odd", "0.01", "False")]


def test_words_to_file_plots_each_word(analyzer, lexicon_path, tmp_path):
    analyzer.words_to_file(read_lexicon(lexicon_path), output := tmp_path / "out.svg")
    assert all(f">{text}<" in output.read_text() for text in ("flat", "odd", "Valence"))


def test_words_to_file_keeps_a_handwritten_lexicon(analyzer, lexicon_path):
    with pytest.raises(InputError, match="overwrite"):
        analyzer.words_to_file(analyzer.words(), lexicon_path)
    assert lexicon_path.read_text() == LEXICON
