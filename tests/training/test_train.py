import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from typer.testing import CliRunner

import affectmap
from affectmap import InputError, ModelError
from affectmap.cli import app
from affectmap.encoders.encoder import Encoder
from affectmap.training.trainer import Trainer

DIMENSIONS = ["arousal", "valence", "dominance"]


@pytest.fixture(scope="module")
def trained(rated_manifest, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained") / "model"
    affectmap.train(rated_manifest, directory, features="mel")
    return directory


@pytest.fixture
def manifest(rated_manifest, tmp_path):
    """A copy of the corpus to change."""
    return shutil.copytree(rated_manifest.parent, tmp_path / "copy") / "rated.csv"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_train_learns_ratings_and_measures_words(trained, rated_manifest):
    truth = pd.read_csv(rated_manifest)[:24]
    analyzer = affectmap.load(trained)
    actual = analyzer.analyze(
        [rated_manifest.parent / file for file in truth["file"]]
    ).to_dataframe()
    assert actual[DIMENSIONS].corrwith(truth[DIMENSIONS]).min() > 0.8
    assert analyzer.words()["happy"].source.startswith("ratings in rated")


def test_train_is_deterministic_and_uses_cached_features(trained, manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(Encoder, "load", lambda _: pytest.fail("the audio was encoded again"))
    affectmap.train(manifest, tmp_path / "again", features="mel")
    again, first = read_files(tmp_path / "again"), read_files(trained)
    assert again["head.safetensors"] == first["head.safetensors"]
    assert again["reference.safetensors"] == first["reference.safetensors"]


def test_train_encodes_changed_audio_again(trained, manifest, tmp_path, speech):
    soundfile.write(manifest.with_name("clip0.wav"), speech, 16_000)
    affectmap.train(manifest, tmp_path / "changed", features="mel")
    assert (
        read_files(tmp_path / "changed")["head.safetensors"]
        != read_files(trained)["head.safetensors"]
    )


def test_train_on_ratings_ignores_file_names_and_missing_words(trained, manifest, tmp_path):
    table = pd.read_csv(manifest).drop(columns="word")
    for file in table["file"]:
        manifest.with_name(file).rename(manifest.with_name(f"x{file[::-1]}"))
    table.assign(file="x" + table["file"].str[::-1]).to_csv(manifest, index=False)
    affectmap.train(manifest, tmp_path / "blind", features="mel")
    assert (
        read_files(tmp_path / "blind")["head.safetensors"]
        == read_files(trained)["head.safetensors"]
    )


def test_train_accepts_missing_ratings_and_skips_broken_and_test_clips(
    manifest, tmp_path, speech, caplog
):
    table = pd.read_csv(manifest).drop(columns=["dominance", "speaker"])
    table.loc[:20, "valence"], table["split"] = np.nan, ["train"] * 60 + ["test"] * 12
    table.to_csv(manifest, index=False)
    manifest.with_name("clip3.wav").write_text("broken")
    analyzer = affectmap.train(manifest, tmp_path / "model", features="mel")
    [result] = analyzer.analyze(speech, sample_rate=16_000)
    assert result.dominance is None
    assert result.word
    assert "clip3.wav" in caplog.text
    assert json.loads((tmp_path / "model/model.json").read_text())["trained_on"][0]["clips"] == 59


@pytest.mark.parametrize("start", ["bundled", "open", "emotale"])
def test_train_on_ratings_improves_a_bundled_model(rated_manifest, tmp_path, start):
    arguments = ["train", str(rated_manifest), "--start-from", start, "-o", str(tmp_path / "model")]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    original, improved = affectmap.load(start), affectmap.load(tmp_path / "model")
    truth = pd.read_csv(rated_manifest)[:12]
    files = list(map(rated_manifest.with_name, truth["file"]))
    before, after = (
        (item.analyze(files).to_dataframe()[DIMENSIONS] - truth[DIMENSIONS]).abs().mean(axis=None)
        for item in (original, improved)
    )
    assert after < 0.7 * before

    *inherited, added = improved.model.provenance.training_sets
    assert tuple(inherited) == original.model.provenance.training_sets
    assert (added.clip_count, added.labels) == (72, "ratings")
    assert improved.model.provenance.terms == original.model.provenance.terms != ()


def test_train_keeps_other_files_in_a_model_directory(trained, rated_manifest, tmp_path):
    directory = shutil.copytree(trained, tmp_path / "model")
    (directory / "notes.txt").write_text("mine")
    affectmap.train(rated_manifest, directory, features="mel")
    assert read_files(directory) == read_files(trained) | {"notes.txt": b"mine"}
    assert list(tmp_path.iterdir()) == [directory]


@pytest.mark.parametrize("name", ["model.json", "head.safetensors", "reference.safetensors"])
def test_load_rejects_a_damaged_model(trained, tmp_path, name):
    directory = shutil.copytree(trained, tmp_path / "model")
    original = (directory / name).read_bytes()
    for content in (
        b"",
        b"[]",
        original[: len(original) // 2],
        original[:-2] + b"\xff" + original[-1:],
    ):
        (directory / name).write_bytes(content)
        with pytest.raises(ModelError, match="damaged"):
            affectmap.load(directory)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("copy", "exists and is not a model"),
        ("copy/rated.csv", "exists and is not a model"),
        ("copy/rated.csv/model", "cannot be written"),
    ],
)
def test_train_rejects_unusable_output_first(manifest, tmp_path, monkeypatch, output, message):
    monkeypatch.setattr(Trainer, "prepare", lambda *_: pytest.fail("training started"))
    before = read_files(manifest.parent)
    with pytest.raises(InputError, match=message):
        affectmap.train(manifest, tmp_path / output, features="mel")
    assert read_files(manifest.parent) == before


def test_train_writes_to_the_working_directory(trained, manifest, monkeypatch):
    monkeypatch.chdir(manifest.parent)
    before = read_files(Path())
    for _ in range(2):
        affectmap.train("rated.csv", ".", features="mel")
        assert read_files(Path()) == before | read_files(trained)
