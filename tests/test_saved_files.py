"""What users saved with a release must keep working. Never regenerate the files in saved/."""

import json
from pathlib import Path

import pytest

import affectmap
from affectmap.corpora import read_corpus
from affectmap.model.model import compute_model_id

SAVED = Path(__file__).with_name("saved")
RESULTS = json.loads((SAVED / "results.json").read_text())
MODEL_IDS = json.loads((SAVED / "model-ids.json").read_text())


def load_saved(name):
    return affectmap.load(SAVED / name if name != "emotale" else name)


def assert_matches_release(result, name):
    row = result.to_dict()
    assert {key: row[key] for key in RESULTS[name]} == pytest.approx(RESULTS[name], abs=0.01)


@pytest.mark.parametrize("name", RESULTS)
def test_saved_model_gives_released_results(name, speech):
    [result] = load_saved(name).analyze(speech, sample_rate=16_000)
    assert_matches_release(result, name)


@pytest.mark.parametrize("name", MODEL_IDS)
def test_saved_model_keeps_its_model_id(name):
    assert compute_model_id(load_saved(name).model) == MODEL_IDS[name]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_stored_distribution_opens_without_naming_its_model(suffix):
    [result] = affectmap.load().analyze(SAVED / f"distribution-1.{suffix}")
    assert result.file == "speech.flac"
    assert_matches_release(result, "emotale")


def test_saved_lexicon_reads_whole():
    word = affectmap.read_lexicon(SAVED / "lexicon-1.csv")["heated"]
    assert word.center.tolist() == [0.8, 0.3, 0.75]
    assert word.covariance[0].tolist() == pytest.approx([0.01, 0, 0.5 * 0.1 * 0.3])
    assert word.source == "mine"


def test_saved_ratings_read_whole():
    corpus = read_corpus(SAVED / "ratings-1.csv")
    columns = ["start", "end", "speaker", "arousal", "valence", "dominance"]
    assert corpus.clips[columns].to_numpy().tolist() == [[1.5, 3.25, "ann", 0.5, 0.1667, 1.0]]
    assert corpus.ratings["rater"].tolist() == ["me"]
