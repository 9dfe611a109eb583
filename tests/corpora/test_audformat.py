import pandas as pd
import pytest
import yaml

from affectmap.avd.scale import Scale
from affectmap.corpora import read_corpus
from affectmap.errors import InputError
from tests.corpora.fixtures import list_cells, write_file

HEADER = """
raters: {gold: {type: vote}, ann: {type: human}, bob: {type: human}, net: {type: machine}}
schemes:
  activation: {dtype: float, minimum: 0, maximum: 10}
  valence.confidence: {dtype: float}
  emotion: {dtype: int, labels: {0: Anger, 1: sadness, 2: no_agreement}}
  speaker: {dtype: int}
splits: {fit: {type: train}, held: {type: test}}
tables:
  files: {type: filewise, columns: {who: {scheme_id: speaker}, e: {scheme_id: emotion}}}
  a.fit:
    type: filewise
    split_id: fit
    columns:
      one: {scheme_id: activation, rater_id: ann}
      two: {scheme_id: activation, rater_id: bob}
      guess: {scheme_id: activation, rater_id: net}
  a.held.gold_standard:
    type: segmented
    split_id: held
    columns:
      valence: {scheme_id: valence.confidence}
      x: {scheme_id: activation, rater_id: gold}
"""


def write_database(root, file_format="csv", header=HEADER):
    write_file(root / "db.yaml", header)
    tables = {
        "files": {
            "file": ["a.wav", "b.wav", "long.wav", "unrated.wav"],
            "who": pd.array([1, None, 3, 1], "Int64"),
            "e": pd.Categorical([0, 2, 1, None]),
        },
        "a.fit": {"file": ["a.wav", "b.wav"], "one": [2, 10], "two": [3, None], "guess": [9, 9]},
        "a.held.gold_standard": {
            "file": ["long.wav", "long.wav"],
            "start": pd.to_timedelta([0, 61.5], unit="s"),
            "end": pd.to_timedelta([2, None], unit="s"),
            "valence": [0.9, 0.8],
            "x": [0.0, 5.0],
        },
    }
    for name, columns in tables.items():
        getattr(pd.DataFrame(columns), f"to_{file_format}")(
            root / f"db.{name}.{file_format}", index=False
        )
    return root


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_read_audformat_combines_files_segments_and_raters(tmp_path, file_format):
    write_file(tmp_path / "db.files.pkl", "not to be opened")
    corpus = read_corpus(write_database(tmp_path, file_format))
    columns = [
        "id",
        "start",
        "end",
        "speaker",
        "split",
        "word",
        "no_agreement",
        "arousal",
        "valence",
    ]
    assert [list_cells(row) for row in corpus.clips.sort_values("id")[columns].to_numpy()] == [
        ["a.wav", None, None, "1", "train", "angry", False, 0.25, None],
        ["b.wav", None, None, None, "train", None, True, 1, None],
        ["long.wav[0-2]", 0, 2, "3", "test", "sad", False, 0, None],
        ["long.wav[61.5-]", 61.5, None, "3", "test", "sad", False, 0.5, None],
    ]
    assert sorted(corpus.ratings[["id", "rater", "arousal"]].to_numpy().tolist()) == [
        ["a.wav", "ann", 0.2],
        ["a.wav", "bob", 0.3],
        ["b.wav", "ann", 1],
    ]


def test_read_audformat_accepts_categories_alone(tmp_path):
    corpus = read_corpus(write_database(tmp_path, header=HEADER[: HEADER.index("  a.fit")]))
    assert list_cells(corpus.clips["word"]) == ["angry", None, "sad"]
    assert corpus.ratings.empty


def test_read_audformat_requires_scale_for_unbounded_scheme(tmp_path):
    write_database(tmp_path, header=HEADER.replace(", minimum: 0, maximum: 10", ""))
    with pytest.raises(InputError, match=r"no minimum and maximum.*@1:7"):
        read_corpus(tmp_path)
    assert read_corpus(tmp_path, scale=Scale(0, 20)).clips["arousal"].max() == 0.5


def test_read_audformat_drops_conflicting_split(tmp_path, caplog):
    write_database(tmp_path, header=HEADER + "  more: {type: filewise, split_id: held}\n")
    write_file(tmp_path / "db.more.csv", "file\na.wav\n")
    splits = read_corpus(tmp_path).clips.set_index("id")["split"]
    assert list_cells(splits[["a.wav", "b.wav"]]) == [None, "train"]
    assert "disagree on the split of 1 clips, such as a.wav" in caplog.text


def test_read_audformat_never_loads_pickle(tmp_path):
    (write_database(tmp_path) / "db.files.csv").rename(tmp_path / "db.files.pkl")
    with pytest.raises(InputError, match="pkl table is never read"):
        read_corpus(tmp_path)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("db.yaml", "tables: [", "not as published"),
        ("db.yaml", "name: !!python/name:os.getcwd", "not as published"),
        ("db.yaml", "tables: {t: {split_id: absent}}", "are inconsistent"),
        ("db.yaml", "tables: {}", "no table with the scheme"),
        ("db.files.parquet", "truncated", "not as published"),
        ("db.files.csv", "", "not as published"),
        ("db.files.csv", "file,who\na.wav,1\n", "lacks the column e"),
        ("db.a.fit.csv", "file,one,two\na.wav,1,1\nb.wav,1,11\n", "row 3: arousal 11 is outside"),
        (
            "db.a.held.gold_standard.csv",
            "file,start,end,x\na.wav,2,,1\n",
            "row 2: '2' is not a time",
        ),
    ],
)
def test_read_audformat_names_malformed_file(tmp_path, file, text, message):
    write_file(write_database(tmp_path) / file, text)
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        read_corpus(tmp_path)


def write_tables(root, tables):
    """Write filewise tables from CSV text. A column is a vote count unless it names an emotion."""
    header = {"schemes": {"emotion": {"dtype": "str"}}, "tables": {}}
    for table_id, content in tables.items():
        write_file(root / f"db.{table_id}.csv", content)
        names = content.partition("\n")[0].split(",")[1:]
        columns = {n: {"scheme_id": "emotion" if "emotion" in n else "votes"} for n in names}
        header["tables"][table_id] = {"type": "filewise", "columns": columns}
    write_file(root / "db.yaml", yaml.safe_dump(header))
    return root


MODALITY_TABLES = {
    "emotion.categories.desired.test": "file,emotion\na.wav,anger\n",
    "emotion.categories.face.test.gold_standard": "file,emotion\na.wav,happiness\n",
    "emotion.categories.face.test.votes": "file,happiness\na.wav,1\n",
    "emotion.categories.multimodal.test.gold_standard": "file,emotion\na.wav,fear\n",
    "emotion.categories.test": "file,emotion.0,emotion.1\na.wav,neutral,\n",
    "emotion.categories.test.gold_standard": "file,emotion\na.wav,neutral\n",
    "emotion.categories.test.votes": "file,anger,neutral,sadness\na.wav,1,2,0\n",
    "laryngo.emotion": "file,emotion\nlaryngo/a.wav,sadness\n",
}


@pytest.mark.parametrize(
    ("selected", "word", "votes"),
    [
        (".", "neutral", ["angry", "neutral", "neutral"]),
        ("db.yaml", "neutral", ["angry", "neutral", "neutral"]),
        ("db.emotion.categories.test.csv", "neutral", ["angry", "neutral", "neutral"]),
        ("db.emotion.categories.desired.test.csv", "angry", []),
        ("db.emotion.categories.face.test.gold_standard.csv", "happy", ["happy"]),
        ("db.laryngo.emotion.csv", "sad", []),
    ],
)
def test_read_audformat_defaults_to_voice_ratings(tmp_path, selected, word, votes):
    corpus = read_corpus(write_tables(tmp_path, MODALITY_TABLES) / selected)
    assert list_cells(corpus.clips["word"]) == [word]
    assert list_cells(corpus.ratings["word"]) == votes


def test_read_audformat_uses_intended_labels_without_ratings(tmp_path):
    write_tables(tmp_path, {"emotion.categories.desired": "file,emotion\na.wav,anger\n"})
    assert list_cells(read_corpus(tmp_path).clips["word"]) == ["angry"]


def test_read_audformat_asks_which_of_conflicting_tables(tmp_path):
    tables = {
        "emotion.experts.train": "file,emotion\na.wav,anger\n",
        "emotion.experts.test": "file,emotion\nb.wav,fear\n",
        "emotion.crowd.train": "file,emotion\na.wav,sadness\n",
    }
    with pytest.raises(
        InputError, match=r"emotion\.crowd\.train, emotion\.experts\.train disagree"
    ):
        read_corpus(write_tables(tmp_path, tables))
    clips = read_corpus(tmp_path / "db.emotion.experts.train.csv").clips
    assert sorted(clips["word"]) == ["angry", "fearful"]
