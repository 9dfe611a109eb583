"""Precomputed features, and user-supplied heads and mappers, on a corpus without audio."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR, LinearSVC

import affectmap
from affectmap import InputError, run_study
from affectmap.training.options import Training

AVD = ["arousal", "valence", "dominance"]


@pytest.fixture(scope="module")
def labels(rated_manifest, tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "rated.csv"
    path.write_bytes(rated_manifest.read_bytes())
    return path


@pytest.fixture(scope="module")
def table(labels):
    """Noisy mixes of the ratings, some far too large for half precision. The rows are shuffled."""
    clips, rng = pd.read_csv(labels, index_col="file"), np.random.default_rng(0)
    mixed = clips[AVD] @ rng.normal(size=(3, 6)) + rng.normal(0, 0.05, (72, 6))
    return (mixed * [1, 1, 1e-7, 1, 1, 1e7]).add_prefix("f").sample(frac=1, random_state=0)


def evaluate(labels, features, **options):
    return affectmap.evaluate(labels, features=features, folds=2, **options)


def test_regressor_head_matches_scikit_learn(labels, table):
    head = make_pipeline(StandardScaler(), LinearRegression())
    evaluation = evaluate(labels, table, head=head, mapper=NearestCentroid())
    clips = pd.read_csv(labels, index_col="file")
    second = clips["speaker"].isin(["s1", "s3", "s5"]).to_numpy()
    folds = [(np.flatnonzero(~side), np.flatnonzero(side)) for side in (second, ~second)]
    expected = cross_val_predict(head, table.loc[clips.index], clips[AVD], cv=folds)
    np.testing.assert_allclose(evaluation.predictions[AVD], expected, atol=0.01)
    point = evaluation.scores["all"].words.routes["point"]
    assert point.uar.value > 0.9 and point.definitions.startswith("NearestCentroid mapper")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
def test_feature_files_match_dataframe(labels, table, tmp_path, suffix):
    path = tmp_path / f"mine.{suffix}"
    if suffix == "npz":
        np.savez(path, **{name.removesuffix(".wav"): row for name, row in table.iterrows()})
    else:
        getattr(table.rename(lambda name: f"/elsewhere/{name}"), f"to_{suffix}")(path)
    read, given = (
        evaluate(labels, source, head=LinearRegression()) for source in (str(path), table)
    )
    pd.testing.assert_frame_equal(read.predictions, given.predictions)


def test_cnn_accepts_frame_features_with_missing_clip(labels, table):
    rng = np.random.default_rng(0)
    arrays = {name: np.tile(row, (rng.integers(1, 9), 1)) for name, row in table[1:].iterrows()}
    training = Training("classifier", epochs=30)
    evaluation = evaluate(labels, arrays, head="cnn", training=training, reject=1)
    assert len(evaluation.predictions) == 71 and "Not scored" in evaluation.notes[0]
    assert evaluation.scores["all"].words.routes["direct_head"].uar.value > 0.7
    assert evaluation.scores["all"].words.unsure == 71
    assert evaluation.learned_from == "words in rated, training folds"


def test_study_accepts_estimator_heads(labels, table, tmp_path):
    heads = ["ridge", "cnn", SVR(), LogisticRegression(), LinearSVC()]
    options = {"heads": heads, "mappers": [NearestCentroid()], "folds": 2, "workers": 1}
    scores = run_study(labels, tmp_path, preset="quick", features=table, **options).scores
    grid = scores[scores["experiment"] == "grid"].set_index(["head", "route"]).sort_index()
    for cell in (
        ("SVR", "NearestCentroid"),
        ("LogisticRegression", "direct"),
        ("LinearSVC", "direct"),
    ):
        assert grid.loc[cell, "uar"] > 0.8
    assert grid.loc["cnn", "reason"].str.contains("needs features over time").all()


def test_study_without_words_gives_ccc(labels, table, tmp_path):
    pd.read_csv(labels).drop(columns="word").to_csv(tmp_path / "plain.csv", index=False)
    options = {"heads": ["ridge", "mlp"], "folds": 2, "workers": 1, "epochs": 2}
    scores = run_study(tmp_path / "plain.csv", tmp_path / "out", features=table, **options).scores
    assert scores["uar"].isna().all() and scores["ccc_arousal"].max() > 0.8
    assert (scores["reason"][scores["route"] == "direct"] != "").all()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.assign(valence=1), {}, "is a label"),
        (lambda table: table.assign(f0=np.nan), {}, "missing or not a number"),
        (lambda table: table.assign(f0="high"), {}, "missing or not a number"),
        (lambda table: pd.concat([table, table[:1]]), {}, "appears twice"),
        (lambda table: table.reset_index(drop=True), {}, "needs a column `id` or `file`"),
        (lambda table: table.rename(lambda name: f"x{name}"), {}, "No key of"),
        (lambda _: {"clip0": [1, 2], "clip1": [1]}, {}, "Use one width"),
        (lambda _: "absent.npz", {}, "cannot be read"),
        (lambda table: table, {"robustness": True}, "`robustness` needs an encoder"),
    ],
)
def test_evaluate_rejects_invalid_features(labels, table, change, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(labels, change(table), **options)
