import random
from collections import Counter
from statistics import mean

import pytest

from affectmap.avd.scale import Scale
from affectmap.corpora import read_corpus, read_rated_words
from affectmap.errors import InputError
from tests.corpora.fixtures import list_cells, write_file

FIVE = Scale(1, 5)


@pytest.fixture
def read(tmp_path):
    return lambda text, scale=None: read_corpus(write_file(tmp_path / "m.csv", text), scale=scale)


def test_read_corpus_reads_a_spreadsheet_manifest(read, tmp_path):
    corpus = read(
        "Pilot study;;;;;;;\n"
        "File name;Speaker;Activation;Valence;Emotion;Split;Room;ID\n"
        ".\\wav\\a.wav;007;4,5;1;Anger;Training;hall;x\n"
        "wav/b.wav;Unknown;;3;xxx;VALIDATION;;y\n"
        "wav/c.wav;8;1;5;;;hall;z\n",
        FIVE,
    )
    assert (corpus.name, corpus.layout, corpus.scale) == ("m", "manifest", FIVE)
    assert corpus.ratings.empty
    assert {name: list_cells(column) for name, column in corpus.clips.items()} == {
        "id": ["wav/a.wav", "wav/b.wav", "wav/c.wav"],
        "audio": [str(tmp_path / "wav" / f"{stem}.wav") for stem in "abc"],
        "start": [None] * 3,
        "end": [None] * 3,
        "speaker": ["007", None, "8"],
        "split": ["train", "dev", None],
        "word": ["angry", None, None],
        "no_agreement": [False, True, False],
        "arousal": [0.875, None, 0],
        "valence": [0, 0.5, 1],
        "dominance": [None] * 3,
        "room": ["hall", None, "hall"],
        "manifest_id": ["x", "y", "z"],
    }


def test_read_corpus_accepts_words_without_scale_or_speaker(read):
    corpus = read("file,word\na.wav,Sadness\n")
    assert (list_cells(corpus.clips["word"]), list_cells(corpus.clips["speaker"])) == (
        ["sad"],
        [None],
    )
    assert corpus.scale is None


def test_read_corpus_splits_a_file_by_start_and_end(read):
    clips = read("file,start,end,arousal\na.wav,,2.5,.1\na.wav,2.5,,.2\na.wav,0,,.3\n").clips
    assert list_cells(clips["id"]) == ["a.wav[0-2.5]", "a.wav[2.5-]", "a.wav"]
    assert list_cells(clips["end"]) == [2.5, None, None]
    assert clips["audio"].nunique() == 1


@pytest.mark.parametrize("seed", range(5))
def test_read_corpus_aggregates_raters_to_mean_and_plurality(read, seed):
    rng = random.Random(seed)
    rows = [
        (f"{clip}.wav", f"r{rater}", rng.choice(["sad", "calm", ""]), rng.choice([1, 2, 5, ""]))
        for clip in range(30)
        for rater in range(rng.randint(1, 5))
    ]
    rng.shuffle(rows)
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    corpus = read("file,rater,word,valence\n" + text, FIVE)

    assert list_cells(corpus.ratings["rater"]) == [row[1] for row in rows]
    assert len(corpus.clips) == 30
    for clip in corpus.clips.itertuples():
        values = [(row[3] - 1) / 4 for row in rows if row[0] == clip.id and row[3]]
        votes = Counter(row[2] for row in rows if row[0] == clip.id and row[2])
        leaders = [word for word in votes if votes[word] == max(votes.values())]
        assert list_cells([clip.valence]) == [pytest.approx(mean(values)) if values else None]
        assert list_cells([clip.word]) == (leaders if len(leaders) == 1 else [None])
        assert clip.no_agreement == (len(leaders) > 1)


def test_read_corpus_keeps_extra_columns_that_are_constant_per_clip(read):
    corpus = read("file,rater,speaker,word,room,ms\na.wav,x,,sad,hall,40\na.wav,y,s,sad,hall,50\n")
    assert corpus.clips[["speaker", "room"]].to_numpy().tolist() == [["s", "hall"]]
    assert "ms" not in corpus.clips
    assert list_cells(corpus.ratings["ms"]) == ["40", "50"]


def test_read_corpus_merges_spellings_of_a_speaker(read, caplog):
    corpus = read("file,speaker,word\na,Bo,sad\nb,BO,sad\nc,Al,sad\nd,07,sad\ne,7.0,sad\n")
    assert list_cells(corpus.clips["speaker"]) == ["Bo", "Bo", "Al", "07", "07"]
    assert "BO is Bo, 7.0 is 07." in caplog.text


def test_read_corpus_infers_the_unit_scale(read):
    corpus = read("file,arousal\na.wav,0\nb.wav,0.25\nc.wav,1\n")
    assert (corpus.scale, list_cells(corpus.clips["arousal"])) == (Scale(0, 1), [0, 0.25, 1])


@pytest.mark.parametrize(
    ("text", "scale", "message"),
    [
        ("file,arousal\na,0.5\nb,4\n", None, "row 3: arousal is 4.*as `scale`"),
        ("file,valence\na,-0.5\n", None, "row 2: valence is -0.5.*`scale`"),
        ("file,arousal\na,1\nb,1\n", None, "row 2: .*`scale`"),
        (
            "file,arousal\na,5\n\nb,6\nc,0\n",
            FIVE,
            "row 4: arousal 6 is outside the scale 1:5.*1 more",
        ),
        ("file,word\na,sad\n,sad\n", None, "row 3: file is empty"),
        ("file,word\nw/a,sad\nw\\a,sad\n", None, "row 3: w/a is also in row 2"),
        ("file,word,start,end\na,sad,2,2\n", None, "row 2: start and end"),
        ("file,word,start\na,sad,-1\n", None, "row 2: start is -1 s"),
        ("file,rater,speaker,word\na,x,s,sad\na,y,t,sad\n", None, "row 3: a has the speaker t"),
        ("file,arousal\na,2\nb,4\nAverage,3\n", FIVE, "row 4: Average is a summary"),
        ("clip,word\na,sad\n", None, "no column named file"),
        ("file,speaker,energy\na,s,3\n", None, "no labels"),
        ("file,arousal\n", None, "no rows"),
    ],
)
def test_read_corpus_error_names_file_and_row(read, text, scale, message):
    with pytest.raises(InputError, match=rf"m\.csv.*{message}"):
        read(text, scale)


def test_read_rated_words_takes_each_row_as_an_item(tmp_path):
    path = write_file(
        tmp_path / "norms.csv", "Word,Arousal,ArousalSD\nanger,9,2\nangry,5,1\nnone,1,1\n"
    )
    items = read_rated_words(path, scale=Scale(1, 9)).clips
    assert list_cells(items["word"]) == ["angry", "angry", "none"]
    assert list_cells(items["arousal"]) == [1, 0.5, 0]
    assert items["id"].is_unique


def test_read_rated_words_aggregates_raters(tmp_path):
    path = write_file(tmp_path / "m.csv", "file,rater,word,arousal\na,x,sad,.25\na,y,sad,.75\n")
    assert list_cells(read_rated_words(path).clips["arousal"]) == [0.5]


def test_read_rated_words_requires_ratings(tmp_path):
    with pytest.raises(InputError, match="both a word and a rating"):
        read_rated_words(write_file(tmp_path / "m.csv", "word,arousal\nsad,\n,0.5\n"))
