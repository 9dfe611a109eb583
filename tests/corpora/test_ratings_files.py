import pytest

from affectmap.corpora import read_corpora, read_corpus
from affectmap.errors import InputError
from tests.corpora.fixtures import list_cells, write_file

HEADER = "file,start,end,channel,speaker,rater,arousal,word\n"


def write_ratings(path, *rows):
    return write_file(path, HEADER + "".join(f"{row}\n" for row in rows))


def test_read_corpus_counts_each_rater_once(tmp_path):
    path = write_ratings(
        tmp_path / "r.csv",
        "a.wav,0,1,,s,Ann,0.1,sad",
        "./a.wav,0.0,1.0,,S,ANN,0.1,sad",
        f"{tmp_path}/a.wav,0,1,,s,ann,0.3,sad",
        "a.wav,0,1,,s,Bo,0.8,happy",
    )
    corpus = read_corpus(path)
    assert list_cells(corpus.ratings["rater"]) == ["Ann", "Ann", "Bo"]
    assert list_cells(corpus.clips["arousal"]) == [pytest.approx(0.5)]
    assert list_cells(corpus.clips["no_agreement"]) == [True]


def test_read_corpus_keeps_equal_anonymous_votes(tmp_path):
    rows = ["a.wav,,,,s,,0.2,sad", "a.wav,,,,s,,0.2,sad", "a.wav,,,,s,,0.8,happy"]
    corpus = read_corpus(write_ratings(tmp_path / "r.csv", *rows))
    assert list_cells(corpus.clips["word"]) == ["sad"]
    assert list_cells(corpus.clips["arousal"]) == [pytest.approx(0.4)]


def test_read_corpus_separates_channels(tmp_path):
    rows = [f"a.wav,0,1,{channel},s{channel},x,0.5,sad" for channel in ("1", "2", "")]
    clips = read_corpus(write_ratings(tmp_path / "r.csv", *rows)).clips
    assert list_cells(clips["id"]) == ["a.wav[0-1]#1", "a.wav[0-1]#2", "a.wav[0-1]"]
    assert list_cells(clips["channel"]) == [1, 2, None]


def test_read_corpus_keeps_a_station_name_as_text(tmp_path):
    clips = read_corpus(write_ratings(tmp_path / "r.csv", "a.wav,,,Radio 4,s,x,0.5,sad")).clips
    assert "channel" not in clips
    assert list_cells(clips["manifest_channel"]) == ["Radio 4"]


@pytest.mark.parametrize("second_path", ["bo.csv", "elsewhere/ann.csv"])
def test_read_corpora_joins_files_about_the_same_clips(tmp_path, second_path):
    audio = write_file(tmp_path / "a.wav")
    first = write_ratings(tmp_path / "ann.csv", "a.wav,0,1,,s,Ann,0.2,sad")
    second = write_ratings(
        tmp_path / second_path,
        "a.wav,0,1,,S,Bo,0.6,sad",
        "a.wav,0,1,,S,ANN,0.2,sad",
        "b.wav,0,1,2,t,Bo,0.9,happy",
    )
    unrelated = write_ratings(tmp_path / "other.csv", "c.wav,0,1,,s,Cy,0.2,sad")
    joined, other = read_corpora([second, unrelated, first])
    assert other.name == "other"
    assert list_cells(joined.clips["id"]) == ["a.wav[0-1]", "b.wav[0-1]#2"]
    assert list_cells(joined.clips["arousal"]) == pytest.approx([0.4, 0.9])
    assert list_cells(joined.clips["speaker"]) == ["S", "t"]
    assert joined.clips["audio"][0] == str(audio)
    assert list_cells(joined.ratings["rater"]) == ["Bo", "ANN", "Bo"]


@pytest.mark.parametrize(("second_content", "corpus_count"), [("one", 1), ("two", 2)])
def test_read_corpora_compares_audio_of_the_same_name(tmp_path, second_content, corpus_count):
    write_file(tmp_path / "x/a.wav", "one")
    write_file(tmp_path / "y/a.wav", second_content)
    paths = [write_ratings(tmp_path / f"{n}/r.csv", f"a.wav,,,,s,{n},0.5,sad") for n in "xy"]
    assert len(read_corpora(paths)) == corpus_count


def test_read_corpora_rejects_contradicting_speakers(tmp_path):
    paths = [write_ratings(tmp_path / f"{n}.csv", f"a.wav,,,,s{n},{n},0.5,sad") for n in "xy"]
    with pytest.raises(InputError, match=r"y: a\.wav has the speaker sy here and sx"):
        read_corpora(paths)


@pytest.mark.parametrize("answer", ["0.9,sad", "0.2,happy", ",sad"])
def test_read_corpora_rejects_different_answers_under_one_name(tmp_path, answer):
    first = write_ratings(tmp_path / "x.csv", "a.wav,,,,s,me,0.2,sad", "b.wav,,,,s,me,0.5,sad")
    second = write_ratings(tmp_path / "y.csv", "b.wav,,,,s,me,0.5,sad", f"a.wav,,,,s,ME,{answer}")
    with pytest.raises(InputError, match=r"rater me gives a\.wav different answers in x and y"):
        read_corpora([first, second])


def test_read_corpora_counts_a_later_export_once(tmp_path):
    rows = ["a.wav,,,,s,me,0.2,sad", "a.wav,,,,s,me,0.4,sad", "b.wav,,,,s,me,0.5,"]
    first = write_ratings(tmp_path / "x.csv", rows[0], rows[2])
    [corpus] = read_corpora([first, write_ratings(tmp_path / "y.csv", *rows)])
    assert len(corpus.ratings) == 3
    assert list_cells(corpus.clips["arousal"]) == pytest.approx([0.3, 0.5])


def test_read_corpus_follows_a_link_before_a_parent_directory(tmp_path):
    audio = write_file(tmp_path / "real/a.wav")
    write_ratings(tmp_path / "real/labels/r.csv", "../a.wav,,,,s,x,0.5,sad")
    (tmp_path / "link").symlink_to(tmp_path / "real/labels")
    assert list_cells(read_corpus(tmp_path / "link/r.csv").clips["audio"]) == [str(audio)]
