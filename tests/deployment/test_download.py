from pathlib import Path

import pytest
from huggingface_hub import constants
from typer.testing import CliRunner

import affectmap
from affectmap.cli import app
from affectmap.encoders import build
from affectmap.encoders.settings import EncoderSettings

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache on an offline machine."""
    monkeypatch.setenv("AFFECTMAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """`compact` and `keep_weights` of each build. A spectrogram stands in for the graph."""
    graph, calls = build.build_graph(EncoderSettings("mel")), []

    def build_graph(settings, keep_weights):
        calls.append((settings.compact, keep_weights))
        return graph

    monkeypatch.setattr(build, "build_graph", build_graph)
    return calls


def test_download_fills_a_movable_cache_for_all_bundled_models(builds, tmp_path, monkeypatch):
    directory = affectmap.download()
    assert builds == [(True, True), (True, True), (False, False)]
    monkeypatch.setenv("AFFECTMAP_CACHE", str(directory.rename(tmp_path / "copy")))
    for name in ("bundled", "open", "emotale"):
        affectmap.load(name).load_encoder()
    assert len(builds) == 3


def test_download_command_fetches_one_model_and_prints_the_cache(builds, cache):
    result = CliRunner().invoke(app, ["download", "--model", "emotale"], catch_exceptions=False)
    assert result.stdout == f"{cache}\n"
    assert builds == [(False, False)]


def test_missing_encoder_error_names_the_cache(cache):
    for load_encoder in (affectmap.download, affectmap.load().load_encoder):
        with pytest.raises(affectmap.ModelError) as caught:
            load_encoder()
        assert str(cache) in str(caught.value)


def test_stored_rows_need_no_encoder():
    rows = SAVED / "distribution-1.csv"
    [result] = affectmap.load().analyze(rows, words="calm,excited")
    assert result.word in ("calm", "excited")
    assert affectmap.summarize(rows).groups["clip_count"].tolist() == [1]
