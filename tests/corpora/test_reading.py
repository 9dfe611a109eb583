"""Finding the corpus that a path means, and reading several as one."""

import pytest

from affectmap.avd.scale import Scale
from affectmap.corpora import read_corpus
from affectmap.errors import InputError
from tests.corpora import fixtures
from tests.corpora.fixtures import list_cells, write_file


@pytest.mark.parametrize(
    "given",
    [
        "zip",
        "zip/MSP",
        "zip/MSP/Labels",
        "zip/MSP/Labels/Labels",
        "zip/MSP/Labels/Labels/labels_consensus.csv",
        "zip/MSP/Labels/Labels/labels_detailed.csv",
        "zip/MSP/Labels/..",
        ".",
    ],
)
def test_read_corpus_finds_the_root_from_a_related_path(tmp_path, monkeypatch, given):
    written = fixtures.write_msp_podcast(tmp_path / "zip/MSP", clips=4, labels="Labels/Labels")
    fixtures.write_msp_podcast(tmp_path / "zip/MSP/Previous_releases_information", clips=2)
    fixtures.write_msp_podcast(tmp_path / "zip/__MACOSX", clips=2)
    monkeypatch.chdir(tmp_path)
    corpus = read_corpus(given)
    assert (corpus.name, corpus.layout) == ("MSP", "msp-podcast")
    assert list_cells(corpus.clips["audio"]) == list_cells(written["audio"])


def test_read_corpus_reads_a_named_manifest_inside_a_corpus(tmp_path):
    fixtures.write_msp_podcast(tmp_path, clips=4)
    path = write_file(tmp_path / "annotations.csv", "file,word\na.wav,sad\n")
    assert read_corpus(path).layout == "manifest"


def test_read_corpus_rejects_paths_without_a_single_corpus(tmp_path):
    fixtures.write_iemocap(tmp_path / "all/one", sessions=2)
    fixtures.write_msp_podcast(tmp_path / "all/two", clips=4)
    write_file(tmp_path / "mine/labels.csv", "file,word\na.wav,sad\n")
    for paths, message in [
        (tmp_path / "all", "several corpora: one, two"),
        (tmp_path / "mine", r"no known layout.*labels\.csv"),
        (tmp_path / "all/one/Session1", "no known layout"),
        (tmp_path / "absent", "does not exist"),
        ([tmp_path / "all/two", tmp_path / "all/two/Labels"], "named twice"),
        (write_file(tmp_path / "take.WAV"), "is a recording"),
        ([], "at least one"),
        (f"{tmp_path}/mine/labels.csv@5:1", "low to high"),
    ]:
        with pytest.raises(InputError, match=message):
            read_corpus(paths)


def test_read_corpus_merges_different_scales(tmp_path):
    text = "file,speaker,rater,arousal\na.wav,1,x,5\n"
    five, nine = write_file(tmp_path / "a/m.csv", text), write_file(tmp_path / "b/m.csv", text)
    fixtures.write_msp_podcast(tmp_path / "msp", clips=1)
    corpus = read_corpus([five, f"{nine}@1:9", tmp_path / "msp"], scale=Scale(1, 5))

    assert (corpus.name, corpus.layout, corpus.scale) == ("m#1+m#2+msp", "merged", None)
    assert list_cells(corpus.clips["arousal"])[:2] == [1, 0.5]
    assert list_cells(corpus.clips["speaker"]) == ["m#1/1", "m#2/1", "msp/700"]
    assert list_cells(corpus.clips["corpus"]) == ["m#1", "m#2", "msp"]
    assert list_cells(corpus.ratings["rater"])[:2] == ["m#1/x", "m#2/x"]
    assert set(corpus.ratings["id"]) == set(corpus.clips["id"])
    assert corpus.clips["id"].is_unique


def test_read_corpus_keeps_a_published_scale(tmp_path, caplog):
    fixtures.write_msp_podcast(tmp_path / "msp", clips=1)
    assert read_corpus(tmp_path / "msp", scale=Scale(1, 5)).scale == Scale(1, 7)
    assert "The scale 1:5 is not used: msp is on 1:7" in caplog.text


def test_read_corpus_links_speakers_with_audio_in_one_directory(tmp_path):
    tables = {
        "train": "wav/a.wav,Ann,sad\n",
        "test": "wav/b.wav,ANN,sad\nmore/c.wav,ANN,sad\nwav/d.wav,Bo,sad\nwav/e.wav,,sad\n",
        "other": "other/a.wav,Ann,sad\n",
    }
    header = "file,speaker,word\n"
    paths = [write_file(tmp_path / f"{name}.csv", header + rows) for name, rows in tables.items()]
    speakers = list_cells(read_corpus(paths).clips["speaker"])
    assert speakers == ["train/Ann", "train/Ann", "train/Ann", "test/Bo", None, "other/Ann"]


@pytest.mark.parametrize(
    ("stem", "word", "expected_layout"),
    [
        ("clip", "sad", "manifest"),
        ("03-01-05-01-01-01-07", "sad", "manifest"),  # RAVDESS would call this name angry.
        ("03-01-05-01-01-01-07", "angry", "ravdess"),
    ],
)
def test_read_corpus_follows_the_manifest_of_a_directory(tmp_path, stem, word, expected_layout):
    write_file(tmp_path / f"voices/audio/{stem}.wav")
    write_file(tmp_path / "voices/manifest.csv", f"file,speaker,word\naudio/{stem}.wav,07,{word}\n")
    corpus = read_corpus(tmp_path / "voices")
    assert (corpus.name, corpus.layout) == ("voices", expected_layout)
    assert list_cells(corpus.clips["word"]) == [word]
    assert "channel" not in corpus.clips
    assert read_corpus(tmp_path / "voices/manifest.csv").name == "voices"


def test_read_corpus_ignores_a_manifest_without_labels_in_a_published_corpus(tmp_path):
    fixtures.write_msp_podcast(tmp_path, clips=4)
    write_file(tmp_path / "manifest.csv", "file\na.wav\n")
    assert read_corpus(tmp_path).layout == "msp-podcast"
