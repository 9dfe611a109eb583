import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import affectmap
from affectmap.audio.signal import Span
from affectmap.audio.source import Recording
from affectmap.inference.recordings import is_offloadable

SAVED_MODELS = sorted(Path(__file__).parents[1].glob("saved/*/model.json"))


def test_offloaded_results_equal_those_of_threads(
    analyzer, speech, clips, working_directory, offloaded_results
):
    soundfile.write("a.mp3", np.column_stack([speech, speech]), 44_100)
    soundfile.write("silent.flac", np.zeros(16_000), 16_000)
    Path("damaged.wav").write_bytes(b"RIFF" + bytes(100))
    Path("parts.csv").write_text("file,start,end\na.mp3,0.1,0.8\n")
    audio = ["audio", "a.mp3", "silent.flac", "damaged.wav", "parts.csv", clips[0], speech]
    expected = analyzer.analyze(audio, sample_rate=16_000)
    assert not offloaded_results

    actual = list(analyzer.analyze_each(audio, sample_rate=16_000, embedding=True))
    assert [row.to_dict(expected.words) for row in actual] == [
        row.to_dict(expected.words) for row in expected
    ]
    assert actual[0].embedding is not None
    assert len(offloaded_results) == len(actual) and all(offloaded_results)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/fd")
def test_offloaded_file_descriptor_is_read_in_this_process(
    analyzer, expected, working_directory, offloaded_results
):
    with open("audio/0.wav", "rb") as file:
        [row] = analyzer.analyze_each(f"/dev/fd/{file.fileno()}")
    assert (offloaded_results[0].status, row.arousal) == ("error", expected[0])


def test_decoder_pool_follows_the_working_directory(analyzer, speech, tmp_path, monkeypatch):
    with affectmap.DecoderPool(started=1) as decoders:
        monkeypatch.chdir(tmp_path)
        soundfile.write("a.flac", speech, 16_000)
        assert affectmap.Analyzer(analyzer.model, decoders).analyze("a.flac")[0].word


def test_is_offloadable_rejects_long_recordings(analyzer, tmp_path):
    path, encoder = tmp_path / "long.wav", analyzer.model.encoder
    path.write_bytes(bytes(5 << 20))
    encoder.load()
    assert is_offloadable(encoder, Recording(str(path), Span(100, 110)))
    assert not is_offloadable(encoder, Recording(str(path), Span(100)))
    assert not is_offloadable(encoder, Recording(str(path)))


@pytest.mark.parametrize("path", SAVED_MODELS, ids=lambda path: path.parent.name)
def test_saved_model_pickles_for_worker_processes(path, speech):
    model = affectmap.load(path.parent).model
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(
        copy.predict_window(speech).probabilities, model.predict_window(speech).probabilities
    )
