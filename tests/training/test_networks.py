import logging
import shutil
import subprocess
import sys
from collections import namedtuple
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import affectmap
from affectmap import InputError, ModelError
from affectmap.avd.grid import Grid
from affectmap.avd.lexicon import Lexicon
from affectmap.cli import app
from affectmap.encoders.encoder import Encoder
from affectmap.encoders.settings import choose_encoder
from affectmap.metrics.scores import concordance_cc
from affectmap.model.head import EncodedWindow
from affectmap.model.network import OnnxNetwork
from affectmap.model.readout import PointReadout
from affectmap.model.serialization import load_model
from affectmap.training.config import TrainingConfig
from affectmap.training.networks import fitting
from affectmap.training.networks.architectures import Batch, Network, TrainableTopBlock
from affectmap.training.networks.export import export_network
from affectmap.training.networks.objectives import create_objective
from affectmap.training.options import NETWORKS, OBJECTIVES, Training
from affectmap.training.sketch import WIDTH, make_frame_projection
from affectmap.training.targets import TrainingData, get_ratings, split_validation
from affectmap.training.top_block import TopBlock, expose_top_block_input
from affectmap.training.trainer import Trainer
from tests.encoders.conftest import small_checkpoint  # noqa: F401

TRAIN_INDICES, TEST_INDICES = np.arange(60), np.arange(60, 72)


@pytest.fixture(scope="module")
def trainer(rated_corpus):
    return Trainer.prepare(
        rated_corpus, TRAIN_INDICES, TrainingConfig.from_options("mel", None, "cnn", None, 0)
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_export_network_matches_torch_with_and_without_padding(name):
    rng = np.random.default_rng(0)
    windows = [
        EncodedWindow(1, *(rng.normal(size=shape).astype(np.float16) for shape in (8, (n, 6))))
        for n in (1, 2, 7, 40)
    ]
    batch = Batch.from_windows(windows, "cpu")
    corrupted = replace(batch, steps=torch.where(batch.mask, batch.steps, 50.0))
    for gain in (2.0, 0.3):  # The second export reuses the traced graph, with other weights.
        network = Network(name, batch, 3, None).eval().requires_grad_(False)
        shift = rng.normal(size=3)
        exported = OnnxNetwork(export_network(network, gain, shift))
        for window, padded in zip(windows, network(corrupted), strict=True):
            expected = network(Batch.from_windows([window], "cpu"))[0].numpy()
            np.testing.assert_allclose(padded, expected, atol=1e-5)
            actual = exported(window.pooled, window.frames)
            np.testing.assert_allclose(actual, gain * expected + shift, atol=1e-4)
    input_names = [value.name for value in onnx.load_from_string(exported.graph).graph.input]
    assert input_names == (["pooled"] if name == "mlp" else ["steps"])
    assert b".py" not in exported.graph


# Exporting takes seconds for each architecture, so the tests cover each head and objective once.
@pytest.mark.parametrize(
    ("head", "objective"),
    [("mlp", "distribution"), ("cnn", "classifier"), ("cnn-transformer", "regressor")],
)
def test_fit_network_learns_each_dimension(trainer, head, objective):
    config = replace(trainer.config, head=head, training=Training(objective, epochs=20))
    model = replace(trainer, config=config).fit(TRAIN_INDICES)
    posteriors = np.array(
        [trainer.features.predict(model, row).probabilities for row in TEST_INDICES]
    )
    np.testing.assert_allclose(posteriors.sum(axis=1), 1)
    truth, points = get_ratings(trainer.corpus)[TEST_INDICES], model.grid.compute_mean(posteriors)
    for axis in range(3):
        assert concordance_cc(truth[:, axis], points[:, axis]) > 0.5


def test_saved_network_predicts_without_torch(rated_manifest, tmp_path, caplog):
    model_directory, clip = tmp_path / "model", rated_manifest.with_name("clip1.wav")
    options = ("--head", "cnn-transformer", "--objective", "regressor", "--loss", "ccc")
    weights = ("--loss-weights", "valence=2", "--epochs", 15, "--features", "mel")
    arguments = ["train", rated_manifest, "-o", model_directory, *options, *weights]
    with caplog.at_level(logging.INFO, "affectmap"):
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert "need about" in caplog.text and "held-out error" in caplog.text
    assert [path.name for path in tmp_path.iterdir()] == ["model"]

    analyzer = affectmap.load(model_directory)
    [result] = analyzer.analyze(clip)
    assert result.word == "happy"
    assert result.intervals["arousal"][0] < result.arousal < result.intervals["arousal"][1]
    [adapted] = analyzer.analyze(clip, baseline=[clip])
    assert adapted.arousal < result.arousal

    script = "import sys; sys.modules['torch'] = None; import affectmap as a; "
    script += "print(a.load(sys.argv[1]).analyze(sys.argv[2])[0].arousal)"
    stdout = subprocess.check_output([sys.executable, "-c", script, model_directory, clip])
    assert float(stdout) == pytest.approx(result.arousal)

    (model_directory / "network.onnx").write_bytes(b"truncated")
    with pytest.raises(ModelError, match="damaged"):
        load_model(model_directory)


def test_resumed_training_gives_identical_weights(rated_manifest, tmp_path, monkeypatch, caplog):
    def train(name, seed=0):
        training = Training(augment=True, epochs=4)
        options = {"features": "mel", "head": "cnn", "training": training, "seed": seed}
        affectmap.train(rated_manifest, tmp_path / name, **options)
        return (tmp_path / name / "network.onnx").read_bytes()

    uninterrupted, saves, save = train("uninterrupted"), [], fitting.save_checkpoint

    def save_and_interrupt(*arguments):
        saves.append(save(*arguments))
        if len(saves) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(fitting, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(fitting, "save_checkpoint", save_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train("interrupted")
    with caplog.at_level(logging.INFO, "affectmap"):
        assert train("interrupted") == uninterrupted
    assert "Resuming in epoch 3" in caplog.text and len(saves) == 8
    assert train("other", seed=1) != uninterrupted


def test_train_works_without_a_cache_and_checks_disk_space(rated_manifest, tmp_path, monkeypatch):
    monkeypatch.setenv("AFFECTMAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("AFFECTMAP_CACHE_GB", "0")
    options = {"features": "mel", "head": "cnn", "training": Training(epochs=1)}
    trained = affectmap.train(rated_manifest, tmp_path / "model", **options)
    assert trained.model.provenance.training_sets[0].clip_count == 72
    assert not list((tmp_path / "cache/features").iterdir())

    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(InputError, match=r"need about .* are free. Free disk space"):
        affectmap.train(rated_manifest, tmp_path / "full", **options)
    assert not (tmp_path / "full.work").exists()


def test_train_rejects_a_work_directory_with_other_files(rated_manifest, tmp_path):
    (tmp_path / "model.work").mkdir()
    (tmp_path / "model.work/thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        affectmap.train(rated_manifest, tmp_path / "model", features="mel", head="mlp")
    assert (tmp_path / "model.work/thesis.txt").read_text() == "mine"


def test_validation_split_is_speaker_disjoint_or_the_development_set(rated_corpus):
    speakers, no_indices = rated_corpus.clips["speaker"], np.empty(0, int)
    for seed in range(5):
        train_indices, validation_indices = split_validation(
            rated_corpus, TRAIN_INDICES, no_indices, seed
        )
        assert (
            sorted([*train_indices, *validation_indices]) == list(TRAIN_INDICES)
            and len(validation_indices) == 12
        )
        assert not set(speakers[train_indices]) & set(speakers[validation_indices])
    assert list(split_validation(rated_corpus, TRAIN_INDICES, np.arange(24), 0)[1]) == list(
        range(24)
    )


def test_regression_losses_match_their_formulas_with_missing_ratings():
    rng, rows = np.random.default_rng(0), np.arange(20)
    ratings, points = rng.random((2, 20, 3))
    ratings[:5, 1] = np.nan
    data = TrainingData(Grid(), ratings, Lexicon(), rows[:15], rows[15:])

    def compute_loss(**options):
        objective = create_objective(data, Training("regressor", **options))
        return float(objective.compute_loss(torch.tensor(points - objective.shift), rows))

    errors = np.nanmean((points - ratings) ** 2, axis=0)
    weighted = np.average(errors, weights=[1, 4, 1]) / errors.mean()
    assert compute_loss(loss_weights={"valence": 4}) / compute_loss() == pytest.approx(weighted)
    cccs = [concordance_cc(t, p, ignore_nan=True) for t, p in zip(ratings.T, points.T, strict=True)]
    assert compute_loss(loss="ccc") == pytest.approx(1 - np.mean(cccs))


def test_soft_labels_are_the_fractions_of_the_votes(trainer):
    config = replace(trainer.config, training=Training("classifier", soft_labels=True))
    first_id = trainer.corpus.clips["id"][0]
    votes = pd.DataFrame({"id": first_id, "word": ["sad", "sad", "happy", "bored", None]})
    arguments = (TRAIN_INDICES, TEST_INDICES, ["angry", "happy", "sad"])
    with_votes = replace(trainer, config=config, corpus=replace(trainer.corpus, ratings=votes))
    targets = with_votes._make_training_data(*arguments).targets
    np.testing.assert_allclose(targets[:3], [[0, 1 / 3, 2 / 3], [0, 1, 0], [0, 0, 0]])
    with pytest.raises(InputError, match="no raters' votes"):
        replace(trainer, config=config)._make_training_data(*arguments)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_fit_network_learns_two_dimensions_with_missing_ratings(trainer, objective):
    clips = trainer.corpus.clips.assign(dominance=np.nan)
    clips.loc[::3, "valence"] = np.nan
    config = replace(trainer.config, head="mlp", training=Training(objective, epochs=60))
    model = replace(trainer, corpus=replace(trainer.corpus, clips=clips), config=config).fit(
        TRAIN_INDICES
    )
    posteriors = np.array(
        [trainer.features.predict(model, row).probabilities for row in TEST_INDICES]
    )
    truth, points = get_ratings(trainer.corpus)[TEST_INDICES], model.grid.compute_mean(posteriors)
    assert concordance_cc(truth[:, 0], points[:, 0]) > 0.5
    assert concordance_cc(truth[:, 1], points[:, 1]) > 0.5
    assert np.isnan(points[:, 2]).all()


def test_point_readout_preserves_the_mean():
    grid, points = Grid(), np.random.default_rng(0).uniform(0.1, 0.9, (50, 3))
    posteriors = PointReadout.from_covariance(grid, 0.1**2 * np.eye(3)).predict_proba(points)
    np.testing.assert_allclose(grid.compute_mean(posteriors), points, atol=0.002)


def test_frame_projection_is_lossless_or_preserves_distances(speech):
    mel = Encoder(choose_encoder("mel"))
    frames = mel.frames(speech)[:80]
    np.testing.assert_allclose(
        make_frame_projection(mel)(frames), frames.reshape(10, -1), atol=1e-3
    )

    whisper = Encoder(choose_encoder())
    frames, projection = whisper.frames(speech)[:40], make_frame_projection(whisper)
    steps = projection(frames).astype(float)
    assert steps.shape == (20, WIDTH)
    used = projection.gains[0] != 0
    assert sorted(projection.columns[used]) == list(range(frames.shape[1]))
    unprojected = frames.reshape(20, 2, -1).sum(axis=1)[:, projection.columns[used]]
    unprojected *= projection.gains[0][used]
    distances = [
        np.linalg.norm(x[:, None] - x, axis=2)[np.triu_indices(20, 1)] for x in (unprojected, steps)
    ]
    ratios = distances[1] / distances[0]
    np.testing.assert_allclose(ratios, 1, atol=0.15)


@pytest.mark.parametrize(
    ("family", "overrides", "head"),
    [
        ("whisper", {}, "mlp"),
        ("wav2vec2", {}, "cnn"),
        ("wavlm", {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}, "mlp"),
    ],
)
def test_fine_tuning_updates_and_exports_the_pretrained_top_block(
    small_checkpoint,  # noqa: F811
    rated_manifest,
    speech,
    tmp_path,
    monkeypatch,
    family,
    overrides,
    head,
):
    monkeypatch.setenv("AFFECTMAP_CACHE", str(tmp_path / "cache"))
    features = f"{family}:{small_checkpoint(family, **overrides)[1]}"
    encoder = expose_top_block_input(Encoder(choose_encoder(features, [2])))
    block, frames = TopBlock.from_encoder(encoder), encoder.frames(speech)
    top, block_input = np.hsplit(frames, [-block.input_width])
    actual = TrainableTopBlock(block)(torch.tensor(block_input)).detach()
    np.testing.assert_allclose(actual, top, atol=0.05 if family == "whisper" else 1e-4)

    options = {"features": features, "layers": [2], "head": head}
    training = Training("regressor", fine_tune=True, epochs=2)
    trained_networks = []

    def record_export(network, gain, shift):
        trained_networks.append((network, gain, shift))
        return export_network(network, gain, shift)

    monkeypatch.setattr(fitting, "export_network", record_export)
    affectmap.train(rated_manifest, tmp_path / "model", training=training, **options)
    shutil.rmtree(tmp_path / "cache")
    model = load_model(tmp_path / "model")
    assert model.predict_window(speech).probabilities.sum() == pytest.approx(1)

    network, gain, shift = trained_networks[-1]
    pooled = np.ones(network.input_widths.get("pooled", 1), np.float32)
    batch = Batch.from_windows([EncodedWindow(1, pooled, block_input)] * 2, "cpu")
    expected = gain * network(batch)[0].detach().numpy() + shift
    np.testing.assert_allclose(model.head.outputs(pooled, block_input), expected, atol=1e-4)

    saved = onnx.load_from_string(model.head.outputs.graph).graph.initializer
    before = max(block.weights.values(), key=np.size)
    candidates = [x for x in map(onnx.numpy_helper.to_array, saved) if x.shape == before.shape]
    assert 0 < min(np.abs(x - before).max() for x in candidates) < 0.01


@pytest.mark.parametrize(
    ("options", "training", "message"),
    [
        ({"head": "lstm"}, {}, "no head 'lstm'"),
        ({"head": "ridge"}, {"augment": True}, "`augment` is for a network"),
        ({}, {"loss": "ccc"}, "Set `objective` to regressor"),
        ({}, {"soft_labels": True}, "Set `objective` to classifier"),
        ({}, {"objective": "regressor", "loss_weights": {"pitch": 1}}, "pitch=1"),
        ({}, {"objective": "regressor", "loss_weights": {"valence": -1}}, "positive"),
        ({}, {"epochs": 0}, "at least 1 epoch"),
        ({}, {"fine_tune": True}, "no layer to fine-tune"),
        ({"features": "whisper-robust", "head": "cnn"}, {}, "need features over time"),
        ({"features": None, "start": "bundled"}, {}, "Only a ridge head"),
        ({"targets": "words"}, {}, "Only the default head"),
        ({"features": "mine.npz"}, {}, "Use `evaluate`"),
    ],
)
def test_train_rejects_invalid_options(rated_manifest, tmp_path, options, training, message):
    with pytest.raises(InputError, match=message):
        options = {"features": "mel", "head": "mlp", "training": Training(**training)} | options
        affectmap.train(rated_manifest, tmp_path / "model", **options)
