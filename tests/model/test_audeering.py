"""A mock graph with the signature of audEERING's model, whose outputs are known."""

import json
import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import affectmap
from affectmap import InputError, ModelError

AROUSAL, DOMINANCE, VALENCE = 0.75, 0.6, 0.2


def write_mock_model(directory, outputs=(AROUSAL, DOMINANCE, VALENCE)):
    constants = {"zero": 0, "point": [outputs], "state": np.zeros((1, 1024))}
    graph = helper.make_graph(
        [
            helper.make_node("ReduceMean", ["signal"], ["mean"], axes=[1]),
            helper.make_node("Mul", ["mean", "zero"], ["nothing"]),
            helper.make_node("Add", ["nothing", "state"], ["hidden_states"]),
            helper.make_node("Add", ["nothing", "point"], ["logits"]),
        ],
        "mock",
        [helper.make_tensor_value_info("signal", TensorProto.FLOAT, [1, "time"])],
        [
            helper.make_tensor_value_info("hidden_states", TensorProto.FLOAT, [1, 1024]),
            helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, len(outputs)]),
        ],
        [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 12)], ir_version=7)
    directory.mkdir()
    onnx.save(model, directory / "model.onnx")
    (directory / "model.yaml").write_text("$audonnx.core.model.Model==0.4.0:\n  path: model.onnx\n")
    return directory


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_mock_model(tmp_path_factory.mktemp("audeering") / "model")


def test_audeering_outputs_are_reordered_and_classified(directory, speech, caplog):
    analyzer = affectmap.load(directory)
    [result] = analyzer.analyze(speech, sample_rate=16_000)
    point = (result.arousal, result.valence, result.dominance)
    assert point == pytest.approx((AROUSAL, VALENCE, DOMINANCE), abs=0.002)
    assert result.word == "angry"
    assert "CC BY-NC-SA 4.0" in caplog.text
    assert [terms.commercial_use for terms in analyzer.model.provenance.terms] == [False]
    copy = pickle.loads(pickle.dumps(analyzer.model))
    np.testing.assert_array_equal(
        copy.predict_window(speech).probabilities,
        analyzer.model.predict_window(speech).probabilities,
    )


def test_commands_accept_audeering_model(directory, rated_manifest, run):
    clip = rated_manifest.with_name("clip0.wav")
    process = run("timeline", clip, "--model", directory, "--format", "jsonl")
    assert json.loads(process.stdout.splitlines()[0])["valence"] == pytest.approx(
        VALENCE, abs=0.002
    )
    assert "CC BY-NC-SA" in process.stderr
    assert "angry" in run("words", "--model", directory).stdout
    predictions = affectmap.evaluate(rated_manifest, model=directory).predictions
    np.testing.assert_allclose(predictions["dominance"], DOMINANCE, atol=0.002)


def test_audeering_rejects_other_graphs_and_training(directory, rated_manifest, tmp_path):
    with pytest.raises(InputError, match="not audEERING's model"):
        affectmap.load(write_mock_model(tmp_path / "age", outputs=(0.3,)))
    (tmp_path / "age/model.onnx").write_bytes((directory / "model.onnx").read_bytes()[:300])
    with pytest.raises(ModelError, match="damaged"):
        affectmap.load(tmp_path / "age")
    with pytest.raises(InputError, match="ridge model"):
        affectmap.train(rated_manifest, tmp_path / "new", start=directory)
