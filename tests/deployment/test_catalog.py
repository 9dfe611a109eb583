import json
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

import affectmap
from affectmap.cli import app
from affectmap.model.serialization import load_model, save_model

SAVED = Path(__file__).parents[1] / "saved"


def run_models(*arguments):
    return CliRunner().invoke(app, ["models", *map(str, arguments)], catch_exceptions=False).stdout


def test_list_models_allows_commercial_use_of_open_only(tmp_path, monkeypatch):
    monkeypatch.setenv("AFFECTMAP_CACHE", str(tmp_path))
    verdicts = [(model.name, model.commercial_use) for model in affectmap.list_models()]
    assert verdicts == [("bundled", False), ("open", True), ("emotale", False)]
    assert not list(tmp_path.iterdir())  # No encoder was built.


@pytest.mark.parametrize(("origin", "expected"), [("open", None), ("emotale", False)])
def test_list_models_never_clears_a_users_model_for_commercial_use(origin, expected, tmp_path):
    model = replace(load_model(SAVED / "ridge-1"), provenance=load_model(origin).provenance)
    save_model(model, tmp_path / "mine")
    [info] = affectmap.list_models(tmp_path / "mine")
    assert (info.name, info.commercial_use) == ("mine", expected)


def test_models_command_prints_all_terms_within_80_columns():
    text = run_models()
    assert max(map(len, text.splitlines())) <= 80
    unwrapped = " ".join(text.split())
    for model in affectmap.list_models():
        assert all(terms.credit in unwrapped for terms in model.terms)
        assert all(terms.license in unwrapped for terms in model.terms)
        assert all(item.corpus in unwrapped for item in model.training_sets)


def test_models_command_describes_a_directory_as_json():
    [model] = json.loads(run_models(SAVED / "two-dimensions-1", "--format", "json"))
    assert model["dimensions"] == ["arousal", "valence"]
    assert model["training_sets"][0]["clip_count"] == 72
    assert model["commercial_use"] is None
