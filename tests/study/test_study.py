import json
import os
from itertools import count

import numpy as np
import pandas as pd
import pytest
import soundfile
from distributed import LocalCluster
from sklearn.metrics import balanced_accuracy_score, precision_score, recall_score
from typer.testing import CliRunner

from affectmap import InputError, ModelError, evaluate
from affectmap.cli import app
from affectmap.output.document import Table, render_latex
from affectmap.study import run as study_run
from affectmap.study import runner
from affectmap.study.run import run_study
from affectmap.training.trainer import Trainer
from tests.corpora import fixtures
from tests.encoders.conftest import small_checkpoint  # noqa: F401
from tests.metrics.reference import compute_reference_ccc

SMALL = {"features": "mel", "folds": 2, "epochs": 3, "workers": 1}


def find_row(table, **where):
    [actual] = table[(table[list(where)] == pd.Series(where)).all(axis=1)].to_dict("records")
    return actual


@pytest.fixture(scope="module")
def full_study(rated_manifest, tmp_path_factory):
    """The full preset with two heads on mel features, with WavLM's weights unavailable."""
    directory, open_features = tmp_path_factory.mktemp("study"), study_run.open_features

    def open_offline(source, layers):
        if source == "wavlm":
            raise ModelError("WavLM <cannot> be downloaded.")
        return open_features(source, layers)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study_run, "open_features", open_offline)
        options = SMALL | {"features": ["mel", "wavlm"], "heads": ["ridge", "cnn"]}
        options["mappers"] = ["gaussian", "knn"]
        return run_study(rated_manifest, directory, **options), directory


@pytest.fixture
def write_audio(speech):
    numbers = count()

    def write(path):
        start = 211 * next(numbers)
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, speech[start : start + 12_000], 16_000)

    return write


def test_grid_is_complete_with_reasons_for_failures(full_study):
    study, directory = full_study
    scores = pd.read_csv(directory / "scores.csv")
    grid = scores[scores["experiment"] == "grid"].set_index(["features", "head", "route"])
    grid = grid.sort_index()
    assert set(grid.index) == {
        (features, head, route)
        for features in ("mel", "wavlm")
        for head in ("ridge", "cnn")
        for route in ("direct", "gaussian", "knn", "distribution")
    }
    assert grid.loc["mel", "uar"].notna().all() and grid.loc["mel", "reason"].isna().all()
    assert set(grid.loc["wavlm", "reason"]) == {"WavLM <cannot> be downloaded."}
    assert grid.loc["wavlm"].filter(regex="uar|recall|ccc|share").isna().all(axis=None)
    assert find_row(study.scores, experiment="dummy", route="random")["uar"] == pytest.approx(0.25)
    assert find_row(study.scores, experiment="ceiling", route="gaussian")["uar"] > 0.95

    variants = study.scores[study.scores["experiment"] == "future work"].set_index("variant")
    assert variants.loc[["augmentation", "weighted loss", "CCC loss"], "gain"].notna().all()
    assert "no raters' votes" in variants.loc["soft labels", "reason"]
    assert "no layer to fine-tune" in variants.loc["fine-tuning", "reason"]


def test_scores_match_written_predictions(full_study):
    study, directory = full_study
    read = {
        objective: pd.read_csv(directory / f"predictions/grid-mel-cnn-{objective}.csv")
        for objective in ("regressor", "classifier")
    }
    clips, direct = read["regressor"], read["classifier"]
    assert len(clips) == 72 and (clips.groupby("speaker")["fold"].nunique() == 1).all()
    cell = {"experiment": "grid", "features": "mel", "head": "cnn", "route": "gaussian"}
    actual = find_row(study.scores, **cell)
    uar = balanced_accuracy_score(clips["true_word"], clips["gaussian_word"])
    assert actual["uar_low"] <= actual["uar"] == pytest.approx(uar) and uar <= actual["uar_high"]
    share = uar / balanced_accuracy_score(direct["true_word"], direct["direct_word"])
    assert actual["share"] == pytest.approx(share)
    ccc = compute_reference_ccc(clips["true_valence"], clips["valence"])
    assert actual["ccc_valence"] == pytest.approx(ccc, abs=1e-3)

    is_correct = clips["true_word"] == clips["gaussian_word"]
    sad = find_row(study.confusions, **cell, true_word="sad", word="sad")
    assert sad["clips"] == (is_correct & (clips["true_word"] == "sad")).sum()
    half = find_row(study.rejection, **cell, coverage=0.5)
    exact = study.predictions["grid mel cnn regressor"]["gaussian_confidence"]
    assert half["accuracy"] == pytest.approx(is_correct[exact >= half["threshold"]].mean())

    clips = study.predictions["unseen word mel ridge distribution sad"]
    actual = find_row(study.unseen, variant="sad", head="ridge", route="gaussian")
    true, predicted = clips["true_word"] == "sad", clips["gaussian_word"] == "sad"
    assert actual["recall"] == pytest.approx(recall_score(true, predicted))
    expected = precision_score(true, predicted, zero_division=np.nan)
    assert actual["precision"] == pytest.approx(expected, nan_ok=True)


def test_report_is_self_contained_and_escaped(full_study):
    _, directory = full_study
    page = (directory / "report.html").read_text("utf-8")
    assert "WavLM &lt;cannot&gt; be downloaded." in page and "<script" not in page
    assert page.count('src="') == page.count('src="data:') == 2
    assert json.loads((directory / "settings.json").read_text())["seed"] == 0
    assert not (directory / "work").exists()
    latex = render_latex(Table("50% of a_b", ["", "x"], [[r"[\input{y}", "1 & 2"]]))
    assert r"50\% of a\_b" in latex and r"{[\textbackslash{}input\{y\}} & 1 \& 2 \\" in latex


def test_study_resumes_without_refitting(rated_manifest, tmp_path, monkeypatch):
    options, done, fit = SMALL | {"preset": "quick", "mappers": "gaussian"}, [], runner._FitJob.run
    complete = run_study(rated_manifest, tmp_path / "complete", **options)

    def fit_or_interrupt(job):
        done.append(job.config.name)
        if len(done) == 4:
            raise KeyboardInterrupt
        return fit(job)

    monkeypatch.setattr(runner._FitJob, "run", fit_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_study(rated_manifest, tmp_path / "resumed", **options)
    min((tmp_path / "resumed/fits").iterdir()).write_bytes(b"damaged")
    resumed = run_study(rated_manifest, tmp_path / "resumed", **options)
    assert len(done) == 8 + 2  # The interrupted fit and the damaged one come twice.
    pd.testing.assert_frame_equal(resumed.scores, complete.scores)

    run_study(rated_manifest, tmp_path / "resumed", **options | {"epochs": 2, "heads": "mlp"})
    assert len(done) == 10 + 6
    assert len(list((tmp_path / "resumed/predictions").iterdir())) == 3


def test_paper_preset_on_iemocap(small_checkpoint, write_audio, tmp_path, monkeypatch):  # noqa: F811
    fixtures.write_iemocap(
        tmp_path / "iemocap", sessions=2, clips_per_speaker=14, write_audio=write_audio
    )
    training_words, fit, open_features = [], Trainer.fit, study_run.open_features
    features = f"wav2vec2:{small_checkpoint('wav2vec2')[1]}"

    def record_fit(trainer, rows, dev, words):
        training_words.append(set(trainer.corpus.clips["word"].iloc[rows].fillna("none")))
        return fit(trainer, rows, dev, words)

    monkeypatch.setenv("AFFECTMAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Trainer, "fit", record_fit)
    monkeypatch.setattr(study_run, "open_features", lambda *_: open_features(features, None))
    options = SMALL | {"preset": "paper", "features": "wav2vec2", "heads": "mlp"}
    study = run_study(tmp_path / "iemocap", tmp_path / "out", **options)

    four = {"angry", "happy", "neutral", "sad"}
    everything = four | {"frustrated", "none"}
    reduced = [everything - {word} for word in sorted(four)]
    assert training_words[::2] == [everything, everything, *reduced, four]
    assert "distribution" not in set(study.scores["route"])
    five = study.predictions["paper's unseen word wav2vec2 mlp regressor frustrated"]
    recall = (five["gaussian_word"][five["true_word"] == "frustrated"] == "frustrated").mean()
    published = find_row(study.published, result="unseen frustration", measure="recall")
    assert (published["paper"], published["ours"]) == pytest.approx((0.3338, recall))
    page = (tmp_path / "out/report.html").read_text("utf-8")
    for text in ("63.16", "61.81", "51.44", "72.7", "41.85", "swapped", "What we had to guess"):
        assert text in page


def test_command_on_msp_podcast(write_audio, tmp_path, caplog):
    fixtures.write_msp_podcast(tmp_path / "msp", clips=112, write_audio=write_audio)
    options = ("--preset", "quick", "--features", "mel", "--head", "ridge", "--workers", 1)
    arguments = ["study", tmp_path / "msp", "-o", tmp_path / "out", *options, "--mapper", "knn"]
    with caplog.at_level("INFO", "affectmap"):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    assert "Results: test1" in result.stdout and "Results: test2" in result.stdout
    assert "1 fits to run" in caplog.text  # Both test sets share each model.
    scores = pd.read_csv(tmp_path / "out/scores.csv")
    assert scores["uar"].notna().all() and set(scores["clips"]) == {20}


def test_cluster_matches_local_run(rated_manifest, tmp_path, monkeypatch):
    options = SMALL | {"preset": "quick", "heads": "ridge", "mappers": "gaussian"}
    local = run_study(rated_manifest, tmp_path / "local", **options)
    monkeypatch.chdir(tmp_path)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    environment = {"AFFECTMAP_CACHE": os.fspath(tmp_path / "theirs")}
    with LocalCluster(n_workers=1, env=environment, **loopback) as cluster:
        address = cluster.scheduler_address
        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "fit", lambda *_: pytest.fail("the client ran a fit"))
            remote = run_study(rated_manifest, "remote", cluster=address, **options)
        shared = evaluate(rated_manifest, features="mel", folds=2, cluster=address)
    assert len(list((tmp_path / "theirs/features").iterdir())) >= 72
    pd.testing.assert_frame_equal(remote.scores, local.scores)
    expected = local.predictions["grid mel ridge distribution"]
    np.testing.assert_allclose(shared.predictions["arousal"], expected["arousal"], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "slow"}, "no preset 'slow'"),
        ({"features": "mfcc"}, "no features named 'mfcc'"),
        ({"heads": "lstm"}, "no head 'lstm'"),
        ({"mappers": [object()]}, "needs the methods"),
    ],
)
def test_invalid_arguments_write_nothing(rated_manifest, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_study(rated_manifest, tmp_path / "out", **SMALL | options)
    assert not (tmp_path / "out").exists()


def test_command_exits_1_if_a_cell_fails(rated_manifest, tmp_path):
    table = pd.read_csv(rated_manifest, index_col="file")[["arousal", "valence"]]
    table.add_prefix("noiseless_").to_csv(tmp_path / "pooled.csv")
    arguments = ["study", rated_manifest, "-o", tmp_path / "out", "--preset", "quick"]
    arguments += ["--features", tmp_path / "pooled.csv", "--mapper", "gaussian", "--folds", 2]
    arguments = list(map(str, [*arguments, "--workers", 1, "--head", "ridge"]))
    assert CliRunner().invoke(app, arguments).exit_code == 0
    result = CliRunner().invoke(app, [*arguments, "--head", "cnn"], catch_exceptions=False)
    assert result.exit_code == 1
    assert "Not run" in result.stdout and "pooled.csv, ridge" in result.stdout
    assert "needs features over time" in (tmp_path / "out/report.html").read_text("utf-8")


def test_study_keeps_other_files_unless_overwrite(rated_manifest, tmp_path):
    options = SMALL | {"preset": "quick", "heads": "ridge", "mappers": "gaussian"}
    (tmp_path / "fits").mkdir()
    scores = tmp_path / "scores.csv"
    scores.write_bytes(rated_manifest.read_bytes())
    with pytest.raises(InputError, match="is not a study"):
        run_study(rated_manifest, tmp_path, **options)
    with pytest.raises(InputError, match="would replace its input"):
        run_study(f"{scores}@0:1", tmp_path, overwrite=True, **options)
    assert scores.read_bytes() == rated_manifest.read_bytes()
    run_study(rated_manifest, tmp_path, overwrite=True, **options)
    assert "uar" in pd.read_csv(scores)
