import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import affectmap
from affectmap import InputError
from affectmap.audio.windowing import extract_speech_windows
from affectmap.inference import analyzer as analyzer_module
from affectmap.model.model import compute_model_id
from affectmap.model.serialization import load_model

WORDS = ("--words", "bored,excited,angry")
SAVED = Path(__file__).parents[1] / "saved"
EMOTALE = Path(affectmap.__file__).with_name("model") / "bundled" / "emotale"
EMOTALE_ID = json.loads((SAVED / "model-ids.json").read_text())["emotale"]


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_new_words_without_audio_equal_a_fresh_run(analyze, read, speech, working_directory, form):
    soundfile.write("audio/long.wav", np.tile(speech, 3), 16_000)
    soundfile.write("audio/silent.wav", np.zeros(16_000), 16_000)
    rows = ["audio/long.wav,0.3,-1", "audio/silent.wav,,b", "audio/no.wav,,", "audio/0.wav,,d"]
    (working_directory / "m.csv").write_text("\n".join(["file,start,word", *rows]))
    adapted = ("m.csv", "--baseline", "audio/1.wav")
    analyze(*adapted, "--embedding", "-o", f"kept.{form}")
    analyze(*adapted, *WORDS, "-o", f"fresh.{form}")
    shutil.rmtree("audio")
    analyze(f"kept.{form}", *WORDS, "-o", f"again.{form}")
    assert read(f"again.{form}") == read(f"fresh.{form}")
    assert read(f"again.{form}")[0]["word"] in WORDS[1].split(",")


def test_stored_distributions_refuse_another_model_or_baseline(analyze, working_directory):
    analyze("audio/0.wav", "--distribution", "-o", "kept.jsonl")
    with pytest.raises(InputError, match="Leave out `baseline`"):
        analyze("kept.jsonl", "--baseline", "audio/1.wav")
    kept = working_directory / "kept.jsonl"
    kept.write_text(kept.read_text().replace('"model_id": "m', '"model_id": "x'))
    with pytest.raises(InputError, match="come from the model x"):
        analyze("kept.jsonl")


def test_corrupt_distribution_gets_an_error_row(analyze, working_directory):
    analyze("audio/0.wav", "--distribution", "-o", "kept.jsonl")
    kept = working_directory / "kept.jsonl"
    whole = kept.read_text()
    for extra in ("0.5", "0"):
        kept.write_text(whole.replace('"distribution": [', f'"distribution": [{extra}, '))
        status, text = analyze("kept.jsonl")
        assert status == 1
        assert "stored distribution is damaged" in text


def test_embedding_equals_the_pooled_features(analyze, analyzer, read, working_directory):
    analyze("audio/0.wav", "--embedding", "-o", "out.parquet")
    [window] = extract_speech_windows(soundfile.read("audio/0.wav", dtype="float32")[0])
    pooled = analyzer.model.encoder.pooled(window)
    np.testing.assert_allclose(read("out.parquet")[0]["embedding"], pooled, rtol=1e-6)


@pytest.fixture
def other_default_model(monkeypatch):
    """Make the default model one whose calibration and words differ from those of emotale."""
    model = replace(load_model(SAVED / "ridge-1"), name="other")
    monkeypatch.setattr(
        analyzer_module, "load_model", lambda name: load_model(name) if name else model
    )
    return model


@pytest.mark.usefixtures("other_default_model")
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_stored_rows_keep_their_bundled_model_if_none_is_named(suffix):
    path, words = SAVED / f"distribution-1.{suffix}", ["bored", "happy", "angry"]
    [expected] = affectmap.load(EMOTALE).analyze(path, words=words)
    [result] = affectmap.load().analyze(path, words=iter(words))
    assert result == expected
    assert result.model_id == EMOTALE_ID
    with pytest.raises(InputError, match=f"come from the model {EMOTALE_ID}"):
        affectmap.load(SAVED / "ridge-1").analyze(path)


def test_analyze_command_writes_each_rows_own_model(
    analyze, read, working_directory, other_default_model
):
    stored = SAVED / "distribution-1.csv"
    analyze(stored, "--distribution", "-o", "stored.parquet")
    analyze(stored, "--distribution", "-o", "expected.parquet", "--model", EMOTALE)
    assert read("stored.parquet") == read("expected.parquet")
    assert pq.read_schema("stored.parquet").metadata[b"affectmap.model"] == b"emotale"

    analyze(stored, "audio/0.wav", "--distribution", "-o", "mixed.parquet")
    model_ids = [row["model_id"] for row in read("mixed.parquet")]
    assert model_ids == [EMOTALE_ID, compute_model_id(other_default_model)]
    assert pq.read_schema("mixed.parquet").metadata[b"affectmap.model"] == b"emotale and other"


@pytest.mark.usefixtures("other_default_model")
@pytest.mark.parametrize("words", [None, "bored,happy,sad"])
def test_statistics_read_stored_rows_with_their_bundled_model(words):
    path = SAVED / "distribution-1.csv"
    [expected] = affectmap.load(EMOTALE).analyze(path, words=words)
    [row] = affectmap.select(path, words=words).to_dataframe().to_dict("records")
    assert row["word"] == expected.word
    assert row["confidence"] == pytest.approx(expected.confidence, abs=1e-4)
    assert affectmap.summarize(path, words=words).source.model_ids == [EMOTALE_ID]
    assert affectmap.compare(path, path, words=words).sources[1].model_ids == [EMOTALE_ID]
    with pytest.raises(InputError):
        affectmap.summarize(path, words=words, model=SAVED / "ridge-1")


def test_relabel_equals_a_fresh_run_with_those_words(analyzer, clips):
    audio, words = [clips[0], b"not audio", clips[1]], "bored,fearful,happy"
    results, expected = analyzer.analyze(audio), analyzer.analyze(audio, words=words)
    assert list(analyzer.relabel(results, words)) == list(expected)
    assert analyzer.compute_labels(results, words) == [
        (result.word, pytest.approx(result.confidence), result.message) for result in expected[::2]
    ]


def test_relabel_rejects_results_of_another_model(analyzer, clips):
    results = affectmap.load("emotale").analyze(clips[0])
    with pytest.raises(InputError, match="Use the model that made them"):
        analyzer.relabel(results)
