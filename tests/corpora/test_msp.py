import pandas as pd
import pytest

from affectmap.corpora import read_corpus
from affectmap.errors import InputError
from tests.corpora import fixtures
from tests.corpora.fixtures import list_cells, write_file

DIMENSIONS = ["arousal", "valence", "dominance"]


def replace_in_file(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


@pytest.mark.parametrize(
    ("form", "labels"),
    [("packed", "labels"), ("wide", "Labels/Labels"), ("blocks", "label"), ("wide", ".")],
)
def test_read_msp_podcast_round_trips_generated_corpus(tmp_path, form, labels):
    expected = fixtures.write_msp_podcast(tmp_path, form=form, labels=labels)
    corpus = read_corpus(tmp_path)
    for name in ("id", "audio", "speaker", "split", "word"):
        assert list_cells(corpus.clips[name]) == list_cells(expected[name])
    assert list_cells(corpus.clips["no_agreement"]) == list_cells(expected["word"].isna())
    for unit in (corpus.clips[DIMENSIONS], corpus.ratings.groupby("id")[DIMENSIONS].mean()):
        assert 1 + 6 * unit.to_numpy() == pytest.approx(expected[DIMENSIONS].to_numpy())


def test_read_msp_podcast_agrees_across_rating_formats(tmp_path):
    for form in ("packed", "wide", "blocks"):
        fixtures.write_msp_podcast(tmp_path / form, form=form)
    wide = read_corpus(tmp_path / "wide").ratings
    assert list_cells(wide["secondary"]) == list_cells(wide["word"] + ",concerned")
    pd.testing.assert_frame_equal(read_corpus(tmp_path / "packed").ratings, wide)
    pd.testing.assert_frame_equal(read_corpus(tmp_path / "blocks").ratings, wide)


def test_read_msp_podcast_handles_early_release(tmp_path, caplog):
    write_file(
        tmp_path / "label/labels_concensus.csv",
        "FileName,EmoClass,EmoAct,EmoVal,EmoDom,SpkrID,Gender\nx.1.wav,O,1,4,7,Unknown,Unknown\n",
    )
    write_file(tmp_path / "Partition.txt", "Validation; x.1.wav\nTest3; y.wav\n")
    (tmp_path / "label/labels_detailed.csv").write_bytes(
        b"FileName,EmoDetail\n"
        b'x.1.wav,"W1; Other-A:1; V:2, blas\xe9; Sad,Other-flat; A:7.0; V:1.0; D:4.0;"\n'
        b"x.1.wav,W2; Fear; ; A:1; V:0; D:NaN\n"
        b"withdrawn.wav,W2; Fear; ; A:1; V:1; D:1;\n"
    )
    corpus = read_corpus(tmp_path)
    clip = corpus.clips.iloc[0][["id", "speaker", "sex", "split", "word", "no_agreement"]]
    assert list_cells(clip) == ["x.1", None, None, "dev", "other", False]
    assert [list_cells(row) for row in corpus.ratings.drop(columns="id").to_numpy()] == [
        ["W1", "other", 1, 0, 0.5, "other,sad"],
        ["W2", "fearful", 0, -1 / 6, None, None],
    ]
    assert "keeping 1 ratings outside the scale 1:7" in caplog.text


def test_read_msp_podcast_finds_wide_columns_by_name(tmp_path):
    fixtures.write_msp_podcast(tmp_path, form="wide")
    expected = read_corpus(tmp_path).ratings
    path = tmp_path / "Labels/labels_detailed.csv"
    pd.read_csv(path).rename(columns={"WorkerID": "Workers"}).iloc[:, ::-1].to_csv(
        path, index=False
    )
    pd.testing.assert_frame_equal(read_corpus(tmp_path).ratings, expected)


@pytest.mark.parametrize(
    ("form", "file", "old", "new", "message"),
    [
        ("packed", "consensus", ",H,", ",Q,", "row 3: 'Q' is none of the categories"),
        ("packed", "consensus", "8000_0001", "8000_0000", "row 3: .* duplicate clip name"),
        ("packed", "consensus", "EmoVal", "Val", "no column named emoval"),
        ("packed", "detailed", "; A:", "; B:", "row 2: .* has no ratings"),
        ("packed", "detailed", "; V:", "; W:", "row 2: .* does not end in"),
        ("packed", "detailed", "; V:", "; V:x", "row 2: .* is not a number"),
        ("wide", "detailed", "EmoDom", "Dom", "neither EmoDetail nor emodom"),
        ("wide", "detailed", ",Angry,", ",", "not as published.*Expected 7 columns"),
    ],
)
def test_read_msp_podcast_names_malformed_row(tmp_path, form, file, old, new, message):
    fixtures.write_msp_podcast(tmp_path, clips=4, form=form)
    replace_in_file(tmp_path / f"Labels/labels_{file}.csv", old, new)
    with pytest.raises(InputError, match=rf"labels_{file}\.csv.*{message}"):
        read_corpus(tmp_path)


IMPROV = """UTD-IMPROV-S91H-M03-S-MF01.avi; A; A:1.500000; V:2.000000; D:NaN ; N:NaN;
w_1-p1; Angry; Annoyed; A:1.000000; V:2.000000; D:NaN; N:NaN;
w_1-p1; Other; Other(sour; tense); A:2.000000; V:2.000000; D:5.000000; N:3.000000;

UTD-IMPROV-S92S-F04-T-FM02.avi; X; A:5.000000; V:1.000000; D:3.000000 ; N:4.000000;
w2; Sad; ; A:5.000000; V:1.000000; D:3.000000; N:4.000000;
"""


@pytest.mark.parametrize(("labels", "audio"), [("Evalution.txt", "."), ("Evaluation.txt", "Audio")])
def test_read_msp_improv_reverses_arousal_and_renames_clips(tmp_path, labels, audio):
    write_file(tmp_path / labels, IMPROV)
    first = write_file(tmp_path / audio / "session3/S91H/S/MSP-IMPROV-S91H-M03-S-MF01.wav")
    corpus = read_corpus(tmp_path)
    assert corpus.clips["audio"][0] == str(first)
    columns = ["speaker", "session", "word", "intended", "no_agreement", *DIMENSIONS]
    assert [list_cells(row) for row in corpus.clips[columns].to_numpy()] == [
        ["M03", "3", "angry", "happy", False, 0.875, 0.25, None],
        ["F04", "4", None, "sad", True, 0, 0, 0.5],
    ]
    assert list_cells(corpus.ratings["id"]) == list_cells(corpus.clips["id"][[0, 0, 1]])
    assert list_cells(corpus.ratings["arousal"]) == [1, 0.75, 0]
    assert list_cells(corpus.ratings["secondary"]) == ["annoyed", "other", None]


def test_read_msp_improv_rejects_invalid_clip_name(tmp_path):
    write_file(tmp_path / "Evalution.txt", IMPROV.replace("F04", "Q04"))
    with pytest.raises(InputError, match=r"Evalution\.txt, row 5: .*Q04"):
        read_corpus(tmp_path)
