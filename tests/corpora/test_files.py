import os
import unicodedata
from pathlib import Path

import pytest

from affectmap.corpora import read_corpus, read_rated_words, require_audio
from affectmap.errors import InputError
from tests.corpora import fixtures
from tests.corpora.fixtures import list_cells, write_file


def manifest(directory, files):
    rows = "".join(f"{file},x,sad\n" for file in files)
    return read_corpus(write_file(directory / "m.csv", "file,rater,word\n" + rows))


@pytest.mark.parametrize(
    ("named", "on_disk", "meant"),
    [
        ("a.mp3", ["a.mp3", "a.wav"], "a.mp3"),
        ("a.wav", ["a.mp3", "a.flac", "a.txt"], "a.flac"),
        ("take.2", ["take.2.wav", "take.wav"], "take.2.wav"),
        ("A.WAV", ["a.wav"], "a.wav"),
        ("é.wav", [unicodedata.normalize("NFD", "é.wav")], unicodedata.normalize("NFD", "é.wav")),
    ],
)
def test_audio_is_found_by_stem(tmp_path, named, on_disk, meant):
    for name in on_disk:
        write_file(tmp_path / name)
    assert list_cells(require_audio(manifest(tmp_path, [named])).clips["audio"]) == [
        str(tmp_path / meant)
    ]


def test_audio_keeps_an_absolute_path(tmp_path):
    audio = write_file(tmp_path / "elsewhere/a.wav")
    assert list_cells(manifest(tmp_path / "labels", [audio]).clips["audio"]) == [str(audio)]


def test_require_audio_reports_all_missing_files(tmp_path):
    write_file(tmp_path / "here.wav")
    write_file(tmp_path / "._gone.wav")
    corpus = manifest(tmp_path, ["here.wav", "gone.wav", *(f"lost/{n}.wav" for n in range(60))])
    with pytest.raises(InputError, match="61 of 62 recordings are missing") as caught:
        require_audio(corpus)
    assert str(tmp_path / "gone.wav") in str(caught.value)
    assert f"and 11 more in {tmp_path / 'lost'}" in str(caught.value)


def test_require_audio_skips_known_missing_files(tmp_path, caplog):
    files = ["MSP-PODCAST_1909_1017.wav", "here.wav"]
    write_file(tmp_path / "here.wav")
    corpus = require_audio(manifest(tmp_path, files))
    assert corpus.clips["id"].to_dict() == corpus.ratings["id"].to_dict() == {0: "here.wav"}
    assert "MSP-PODCAST_1909_1017" in caplog.text

    write_file(tmp_path / files[0])
    assert list_cells(require_audio(manifest(tmp_path, files)).clips["id"]) == files


def test_require_audio_rejects_a_table_of_words(tmp_path):
    with pytest.raises(InputError, match="names no recordings"):
        require_audio(read_rated_words(write_file(tmp_path / "t.csv", "word,arousal\nsad,0.2\n")))


def test_audio_is_found_in_a_renamed_directory(tmp_path):
    fixtures.write_msp_podcast(tmp_path, clips=3, write_audio=Path.touch)
    (tmp_path / "Audios").rename(tmp_path / "audio 16k")
    clips = require_audio(read_corpus(tmp_path)).clips
    assert list_cells(clips["audio"]) == [
        str(tmp_path / "audio 16k" / f"{n}.wav") for n in clips["id"]
    ]


def test_audio_prefers_the_layouts_directory(tmp_path):
    written = fixtures.write_msp_podcast(tmp_path, clips=3, write_audio=Path.touch)
    write_file(tmp_path / "Added noise" / Path(written["audio"][0]).name)
    assert list_cells(read_corpus(tmp_path).clips["audio"]) == list_cells(written["audio"])


def test_read_corpus_opens_no_audio(tmp_path, monkeypatch):
    fixtures.write_msp_podcast(tmp_path, clips=20, write_audio=Path.touch)
    touched, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **kw: touched.append(path) or stat(path, **kw))
    assert len(require_audio(read_corpus(tmp_path)).clips) == 20
    assert not [path for path in touched if str(path).endswith(".wav")]
