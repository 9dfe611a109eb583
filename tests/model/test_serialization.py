import pickle
import shutil
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from affectmap.model import directory as directory_module
from affectmap.model.model import compute_model_id
from affectmap.model.serialization import load_model, save_model

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture(scope="module")
def old_model():
    return load_model(SAVED / "cnn-classifier-1")


@pytest.fixture(scope="module")
def new_model():
    """A model with other files than `old_model`."""
    return load_model("open")


def describe_model(model):
    return compute_model_id(model), type(model.head), tuple(model.lexicon)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


def save_until_line(model, output, line_count, snapshot):
    """Interrupt a save after `line_count` lines, and copy to `snapshot` what a kill would leave.

    Returns:
        Whether the save finished first.
    """
    line_indices = count()

    def trace(frame, event, _):
        if frame.f_code.co_filename != directory_module.__file__:
            return None
        if event == "line" and next(line_indices) == line_count:
            shutil.copytree(output, snapshot)
            raise KeyboardInterrupt
        return trace

    previous_trace = sys.gettrace()
    sys.settrace(trace)
    try:
        save_model(model, output)
    except KeyboardInterrupt:
        return False
    finally:
        sys.settrace(previous_trace)
    return True


def test_interrupted_save_leaves_the_old_or_the_new_model(old_model, new_model, tmp_path):
    output, snapshot = tmp_path / "model", tmp_path / "snapshot"
    save_model(new_model, tmp_path / "expected")
    expected_files, outcomes = read_files(tmp_path / "expected"), set()
    for line_count in count():
        save_model(old_model, output)
        if save_until_line(new_model, output, line_count, snapshot):
            break
        for directory in (output, snapshot):
            outcomes.add(describe_model(load_model(directory)))
            save_model(new_model, directory)
            assert read_files(directory) == expected_files
            shutil.rmtree(directory)
    assert outcomes == {describe_model(old_model), describe_model(new_model)}


def test_save_keeps_an_edited_lexicon(old_model, new_model, tmp_path, caplog):
    save_model(old_model, tmp_path)
    edited = "word,arousal,valence,dominance\nwistful,0.2,0.3,0.2\n"
    (tmp_path / "lexicon.csv").write_text(edited)
    for _ in range(2):
        save_model(new_model, tmp_path)
        assert (tmp_path / "lexicon.csv").read_text() == edited
    assert "may have been edited" in caplog.text
    assert compute_model_id(load_model(tmp_path)) == compute_model_id(new_model)


def test_save_keeps_the_lexicon_of_format_1(new_model, tmp_path):
    output = shutil.copytree(SAVED / "ridge-1", tmp_path / "model")
    save_model(new_model, output)
    assert read_files(output)["lexicon.csv"] == read_files(SAVED / "ridge-1")["lexicon.csv"]


def test_mixture_model_round_trips(analyzer, speech, tmp_path):
    save_model(analyzer.model, tmp_path)
    original, copy = analyzer.model, load_model(tmp_path)
    window = original.encode_window(speech[:16_000])
    assert np.array_equal(copy.head.predict_proba(window), original.head.predict_proba(window))
    assert copy.calibration.words == original.calibration.words
    assert copy.provenance.terms == original.provenance.terms


def test_pickled_model_includes_its_own_encoder(speech, tmp_path):
    model = load_model(shutil.copytree(SAVED / "own-encoder-1", tmp_path / "model"))
    expected, pickled = model.predict_window(speech).probabilities, pickle.dumps(model)
    shutil.rmtree(tmp_path / "model")
    assert np.array_equal(pickle.loads(pickled).predict_window(speech).probabilities, expected)
