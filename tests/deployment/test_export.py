import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from typer.testing import CliRunner

import affectmap
from affectmap.cli import app
from affectmap.model.model import compute_model_id
from affectmap.model.serialization import load_model

SAVED = Path(__file__).parents[1] / "saved"
SMALL_MODEL = SAVED / "ridge-1"


def open_export(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def predict(session, samples):
    *point, probabilities = session.run(None, {"samples": samples.astype(np.float32)})
    words = json.loads(session.get_modelmeta().custom_metadata_map["words"])
    names = [output.name for output in session.get_outputs()[:-1]] + [f"p_{w}" for w in words]
    return dict(zip(names, map(float, [*point, *probabilities]), strict=True))


def assert_matches_analyze(session, analyzer, samples, tolerance, **options):
    [result] = analyzer.analyze(samples.astype(np.float32), sample_rate=16_000, **options)
    actual = predict(session, samples)
    expected = {name: result.to_dict()[name] for name in actual}
    assert actual == pytest.approx(expected, abs=tolerance)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    affectmap.export(path)
    assert list(path.parent.iterdir()) == [path]
    return open_export(path)


def add_noise_floor(speech):
    padded = np.pad(speech, 12_000)
    return padded + np.random.default_rng(0).normal(0, 1e-4, len(padded))


VARIANTS = {
    "unchanged": lambda speech: speech,
    "quiet": lambda speech: speech * 0.003,
    "dc_offset": lambda speech: speech / 2 + 0.1,
    "zero_padded": lambda speech: np.pad(speech, (20_001, 150_000)),
    "noise_floor": add_noise_floor,
    "short": lambda speech: speech[8000:20_000],
    "several_windows": lambda speech: np.concatenate([speech, speech / 2, speech, speech / 3]),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_export_matches_analyze(variant, session, analyzer, speech):
    assert_matches_analyze(session, analyzer, VARIANTS[variant](speech), 0.02)


@pytest.mark.parametrize("name", sorted(path.parent.name for path in SAVED.glob("*/model.json")))
def test_export_matches_analyze_for_each_head(name, speech, tmp_path):
    path = tmp_path / "model.onnx"
    affectmap.export(path, model=SAVED / name)
    onnx.checker.check_model(path)
    assert_matches_analyze(open_export(path), affectmap.load(SAVED / name), speech, 0.002)


def test_export_gives_nan_for_silence_and_short_sound(session, speech):
    for samples in (np.zeros(16_000), np.full(16_000, 0.1), speech[8000:10_000], np.ones(1)):
        assert np.isnan(list(predict(session, samples).values())).all()


def test_export_skips_silent_windows(session, speech):
    samples = np.concatenate([speech, np.zeros(20 * 16_000), speech])
    assert predict(session, samples) == pytest.approx(predict(session, speech), abs=0.05)


def test_export_stores_metadata(session, analyzer):
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["name"], metadata["model_id"]) == ("bundled", compute_model_id(analyzer.model))
    assert json.loads(metadata["words"]) == ["angry", "happy", "neutral", "sad"]
    assert "EmoTale" in [terms["source"] for terms in json.loads(metadata["terms"])]
    assert metadata["commercial_use"] == "false"


def test_export_command_uses_words_and_lexicon(speech, tmp_path):
    path, lexicon = tmp_path / "model.onnx", SAVED / "lexicon-1.csv"
    arguments = ["-o", path, "--model", SMALL_MODEL, "--words", "sad,heated", "--lexicon", lexicon]
    CliRunner().invoke(app, ["export", *map(str, arguments)], catch_exceptions=False)
    session, analyzer = open_export(path), affectmap.load(SMALL_MODEL)
    assert list(predict(session, speech))[3:] == ["p_sad", "p_heated"]
    assert_matches_analyze(session, analyzer, speech, 0.002, words="sad,heated", lexicon=lexicon)


def test_export_replaces_another_file_only_with_overwrite(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"another model")
    with pytest.raises(affectmap.InputError, match="overwrite"):
        affectmap.export(path, model=SMALL_MODEL)
    assert path.read_bytes() == b"another model"
    affectmap.export(path, model=SMALL_MODEL, overwrite=True)
    affectmap.export(path, model=SMALL_MODEL, words="sad,happy")
    assert open_export(path).get_outputs()[-1].shape == [2]


def test_export_never_replaces_a_file_of_the_model(tmp_path):
    directory = shutil.copytree(SAVED / "mlp-1", tmp_path / "model")
    with pytest.raises(affectmap.InputError, match="is an input"):
        affectmap.export(directory / "network.onnx", model=directory, overwrite=True)


def test_export_refuses_a_head_without_a_graph(tmp_path, monkeypatch):
    model = load_model(SAVED / "mlp-1")
    foreign = replace(model, head=replace(model.head, outputs=lambda pooled, steps: pooled))
    monkeypatch.setattr("affectmap.deployment.export.load_model", lambda name: foreign)
    with pytest.raises(affectmap.InputError, match="cannot be exported"):
        affectmap.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
