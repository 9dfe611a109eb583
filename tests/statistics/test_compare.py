import io
import json

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy import stats
from scipy.spatial.distance import cdist

from affectmap import InputError, compare, load

DIMENSIONS = ["arousal", "valence", "dominance"]


@pytest.fixture
def reference(rows):
    return rows.dropna(subset="word").groupby("speaker").head(30).reset_index(drop=True)


@pytest.fixture
def dub(reference):
    """The reference, flatter and with noise, under other paths."""
    dub = reference.assign(
        file=reference["file"].str.replace(r"/audio/s./(.*)wav", r"\1mp3", regex=True)
    )
    noise = np.random.default_rng(1).normal(0, 0.03, (len(dub), 3))
    dub[DIMENSIONS] = 0.2 + 0.5 * dub[DIMENSIONS] + noise
    dub.loc[:29, "word"] = "neutral"
    dub[["p_angry", "p_sad"]] = dub[["p_sad", "p_angry"]].to_numpy()
    return dub


def test_paired_statistics_match_scipy(reference, dub):
    comparison = compare(reference, dub.sample(frac=1, random_state=0))
    distances = cdist(reference[DIMENSIONS], dub[DIMENSIONS])
    assert comparison.pair_count == 180 and comparison.unpaired.empty
    assert comparison.distance.value == pytest.approx(distances.diagonal().mean())
    assert comparison.chance_distance == pytest.approx(distances.mean(), rel=0.01)
    assert comparison.word_agreement.value == pytest.approx(
        np.mean(reference["word"] == dub["word"])
    )
    overlaps = np.sqrt(reference.filter(regex="^p_") * dub.filter(regex="^p_")).sum(axis=1)
    assert comparison.word_distance.value == pytest.approx(np.sqrt(1 - overlaps).mean(), abs=2e-3)
    assert comparison.pairs.at[0, "file_b"] == dub.at[distances.diagonal().argmax(), "file"]

    a, b, actual = reference["arousal"], dub["arousal"], comparison.dimensions.loc["arousal"]
    shift = stats.ttest_1samp((b - a).groupby(reference["speaker"]).mean(), 0)
    expected = {
        "shift": (b - a).mean(),
        "shift_low": shift.confidence_interval().low,
        "correlation": stats.pearsonr(a, b).statistic,
        "sd_ratio": b.std() / a.std(),
    }
    assert actual[list(expected)].to_dict() == pytest.approx(expected)
    assert actual["sd_ratio_low"] < actual["sd_ratio"] < actual["sd_ratio_high"] < 1


def test_identical_inputs_match_perfectly(rows):
    comparison = compare(rows, rows)
    assert (comparison.distance.value, comparison.distance.high) == (0, 0)
    assert comparison.word_agreement.value == 1
    assert comparison.dimensions["correlation"].tolist() == pytest.approx([1, 1, 1])


def test_unpaired_clips_are_listed_with_reason(reference, dub):
    dub.loc[1, ["status", "word"]] = "error", None
    dub.loc[0, "file"] = "extra.wav"
    unpaired = compare(reference, dub).unpaired
    assert sorted(unpaired[["side", "key", "reason"]].to_numpy().tolist()) == [
        ["A", "clip0", "not in B"],
        ["A", "clip1", "no word in B"],
        ["B", "clip1", "error"],
        ["B", "extra", "not in A"],
    ]


def test_repeated_stems_pair_by_directory(reference):
    a = reference[:3].assign(file=["ref/ann/1.wav", "ref/bo/1.wav", "ref/bo/2.wav"])
    b = reference[1:3].assign(file=["out\\bo\\1.flac", "2.flac"])
    comparison = compare(a, b)
    assert comparison.pairs[["key", "distance"]].to_numpy().tolist() == [["bo/1", 0], ["2", 0]]
    assert comparison.unpaired["key"].tolist() == ["ann/1"]


def test_stems_pair_across_unicode_forms(reference):
    a, b = (reference[:2].assign(file=[name, "x.wav"]) for name in ("\u00e9.wav", "e\u0301.wav"))
    assert compare(a, b).pair_count == 2


def test_shard_rows_pair_by_id(reference):
    shard = reference.assign(file="0.tar", id=reference["file"].str.extract(r"(clip\d+)")[0])
    comparison = compare(reference, shard)
    assert (comparison.pair_count, comparison.distance.value) == (180, 0)


def test_key_column_pairs_clips_and_lists_empty_keys(reference):
    a = reference.assign(line=[None, *range(1, 180)])
    comparison = compare(a, a.assign(file="other.wav")[::-1], key="line")
    assert (comparison.pair_count, comparison.distance.value) == (179, 0)
    assert comparison.unpaired["reason"].tolist() == ["empty key"] * 2
    with pytest.raises(InputError, match="line is empty in every row of b"):
        compare(a, a.assign(line=None), key="line")


def test_two_timelines_are_one_weighted_pair(reference, dub):
    comparison = compare(reference.assign(file="film.wav"), dub.assign(file="dubbed.wav"))
    expected = np.average(dub["valence"], weights=dub["speech_seconds"])
    assert comparison.pairs["valence_b"].tolist() == pytest.approx([expected])
    assert np.isnan(comparison.distance.low) and "too few clips" in str(comparison)


def test_disjoint_keys_compare_distributions(reference, dub):
    dub = dub.assign(file="x" + dub["file"], speaker=None)[:100]
    comparison = compare(reference, dub)
    actual, weights = comparison.dimensions.loc["valence"], reference["speech_seconds"]
    a, b = reference["valence"], dub["valence"]
    expected = stats.wasserstein_distance(a, b, weights, weights[:100])
    assert comparison.distance is None and comparison.interval_unit == "speaker and recording"
    assert actual["wasserstein"] == pytest.approx(expected, abs=1e-3)
    expected = np.average(b, weights=weights[:100]) - np.average(a, weights=weights)
    assert actual["shift"] == pytest.approx(expected)
    assert actual["shift_low"] < expected < actual["shift_high"]


def test_different_models_and_words_are_reported(reference):
    other = reference.rename(columns={"p_sad": "p_bored"}).replace({"word": {"sad": "bored"}})
    comparison = compare(reference.assign(model_id="m1"), other.assign(model_id="m2"))
    assert comparison.word_distance is None
    assert "different models" in comparison.notes[0] and "different words" in comparison.notes[1]


@pytest.mark.parametrize("order", [1, -1])
def test_compare_scores_audio_with_the_stored_sides_model(speech, tmp_path, order):
    soundfile.write(clip := tmp_path / "clip.wav", speech, 16_000)
    load("emotale").analyze_to_file(clip, stored := tmp_path / "stored.parquet")
    comparison = compare(*[stored, clip][::order])
    assert [source.models for source in comparison.sources] == [["emotale"], ["emotale"]]
    assert comparison.distance.value < 1e-3
    assert "different models" in compare(stored, clip, model="open").notes[0]


def test_comparison_write_replaces_only_its_own_output(reference, dub, tmp_path):
    comparison, path = compare(reference, dub, worst_count=2), tmp_path / "report.txt"
    path.write_text("my notes")
    with pytest.raises(InputError, match="overwrite=True"):
        comparison.write(path)
    comparison.write(path, overwrite=True)
    assert path.read_text(encoding="utf-8") == str(comparison)
    comparison.write(path, output_format="json")
    assert len(json.loads(path.read_bytes())["worst_pairs"]) == 2


def test_compare_command_writes_each_format(reference, dub, invoke, tmp_path):
    reference.to_csv(a := tmp_path / "a.csv")
    dub[1:].to_parquet(b := tmp_path / "b.parquet")
    text = invoke("compare", a, b)
    assert "179 pairs; 1 unpaired." in text and max(map(len, text.splitlines())) <= 80
    clips = pd.read_csv(io.StringIO(invoke("compare", a, b, "--format", "csv")))
    assert len(clips) == 180 and clips["unpaired"].iloc[-1] == "not in B"
    report = json.loads(invoke("compare", a, b, "--format", "json", "--worst", 2))
    assert [pair["key"] for pair in report["worst_pairs"]] == clips["key"][:2].tolist()
    assert "<img" in invoke("compare", a, b, "--format", "html")
    invoke("compare", a, b, "--unpaired", "-o", tmp_path / "figure.svg")
    assert "The two distributions" in (tmp_path / "figure.svg").read_text()
