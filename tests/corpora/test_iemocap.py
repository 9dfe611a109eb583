import pytest

from affectmap.corpora import read_corpus
from affectmap.errors import InputError
from tests.corpora import fixtures
from tests.corpora.fixtures import list_cells, write_file

LABELS = "Session2/dialog/EmoEvaluation/Ses02M_script93_2b.txt"
BLOCK = """% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]

[8.5000 - 9.7500]\tSes02M_script93_2b_F004\toth\t[5.5000, 2.0000, 0.5000]
C-E1:\tOther;\t(smug; val 1)
C-E2:\tSurprise; Fear; Other;\t()
C-F1:\tAnger;\t()
A-E2:\tval 5; act 1; dom  1;\t()
A-E3:\tval 6; act 3; dom ;\t(dom 4)
A-F1:\tval 1; act 5; dom  5;\t()
"""


def test_read_iemocap_round_trips_generated_corpus(tmp_path):
    expected = fixtures.write_iemocap(tmp_path)
    clips = read_corpus(tmp_path).clips
    for name in ("id", "audio", "speaker", "split", "word"):
        assert list_cells(clips[name]) == list_cells(expected[name])
    for name in ("arousal", "valence", "dominance"):
        assert list_cells(1 + 4 * clips[name]) == pytest.approx(list_cells(expected[name]))
    assert list_cells(clips["no_agreement"]) == list_cells(expected["word"].isna())


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_read_iemocap_handles_outliers_and_self_ratings(tmp_path, newline):
    labels = write_file(tmp_path / LABELS, BLOCK.replace("\n", newline))
    write_file(labels.parent / "Attribute" / labels.name, BLOCK)
    labels.with_name(f"._{labels.name}").write_bytes(b"\0\5\x16\xff[")
    corpus = read_corpus(labels)

    (clip,) = corpus.clips.itertuples()
    assert (clip.speaker, clip.sex, clip.session, clip.word) == ("Ses02F", "female", "2", "other")
    assert (clip.arousal, clip.valence, clip.dominance) == (0.25, 1.125, -0.125)
    assert list_cells([clip.start, clip.end]) == [None, None]  # The times are within the dialogue.
    assert [list_cells(row) for row in corpus.ratings.drop(columns="id").to_numpy()] == [
        ["E1", "other", None, None, None, None],
        ["E2", "surprised", 0, 1, 0, "fearful,other"],
        ["E3", None, 0.5, 1.25, None, None],
    ]


@pytest.mark.parametrize(("old", "new", "row"), [("2.0000, ", "", 3), ("act 3", "act x", 8)])
def test_read_iemocap_names_malformed_line(tmp_path, old, new, row):
    write_file(tmp_path / LABELS, BLOCK.replace(old, new))
    with pytest.raises(InputError, match=rf"2b\.txt, row {row}: .* is malformed"):
        read_corpus(tmp_path)


def test_read_iemocap_rejects_empty_label_files(tmp_path):
    write_file(tmp_path / LABELS)
    with pytest.raises(InputError, match="no labeled clips"):
        read_corpus(tmp_path)
