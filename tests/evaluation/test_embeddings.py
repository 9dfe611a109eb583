from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

import affectmap
from affectmap import InputError
from affectmap.cli import app
from affectmap.corpora import read_corpus
from affectmap.training.feature_store import FeatureStore

MEL_MODEL = Path(__file__).parents[1] / "saved" / "ridge-1"


def run_analyze(*arguments):
    arguments = ["analyze", "--model", MEL_MODEL, *arguments]
    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_embedding_output_matches_embeddings_from_python(rated_manifest, tmp_path, suffix):
    manifest, output = tmp_path / "labels.csv", tmp_path / f"embeddings.{suffix}"
    table = pd.read_csv(rated_manifest)[:32]
    table["file"] = [str(rated_manifest.with_name(file)) for file in table["file"]]
    table.to_csv(manifest, index=False)
    run_analyze(*table["file"][::-1], "--embedding", "-o", output)
    results = affectmap.load(MEL_MODEL).analyze_each(table["file"], embedding=True)
    embeddings = {result.file: result.embedding for result in results if result.word}
    actual, expected = (
        affectmap.evaluate(manifest, features=features, head=Ridge(), folds=3).predictions
        for features in (output, embeddings)
    )
    assert len(actual) >= 30
    pd.testing.assert_frame_equal(actual, expected)


def test_embeddings_are_matched_by_path_and_time(speech, tmp_path):
    for name, samples in (("a", speech), ("b", speech[::-1])):
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "talk.wav", samples[:48_000], 16_000)
    rows = ["a/talk.wav,0,1.5", "a/talk.wav,1.5,3.2", "b/talk.wav,0,1.5", "missing.wav,0,1"]
    manifest, output = tmp_path / "clips.csv", tmp_path / "embeddings.parquet"
    manifest.write_text("\n".join(["file,start,end", *rows]))
    run_analyze(manifest, "--embedding", "-o", output)
    stored = np.stack(pd.read_parquet(output)["embedding"][:3])

    rows = [rows[2], rows[1], rows[0], "a/talk.wav,0,2", "a/talk.wav,,"]
    manifest.write_text("\n".join(["file,start,end,word", *(f"{row},sad" for row in rows)]))
    *matches, other_span, whole_file = FeatureStore(output).look_up(read_corpus(manifest).clips)
    actual = np.concatenate([arrays["pooled"] for arrays in matches])
    expected = (stored - np.median(stored, axis=0)) / np.ptp(stored, axis=0).clip(1e-30)
    np.testing.assert_allclose(actual, expected[::-1], atol=1e-3)
    assert "is not in" in str(other_span) and "is not in" in str(whole_file)


def test_output_without_embeddings_names_the_option(rated_manifest, tmp_path):
    run_analyze(rated_manifest.with_name("clip0.wav"), "-o", tmp_path / "rows.csv")
    with pytest.raises(InputError, match="with `analyze --embedding`"):
        affectmap.evaluate(rated_manifest, features=tmp_path / "rows.csv")
