import numpy as np
import pytest

from affectmap.audio.vad import SileroVad, predict_speech, split_frames


def test_predict_speech_matches_published_graph(speech):
    # The output of silero_vad_16k_sequence.onnx as Silero VAD publishes it.
    expected = [0.79464, 0.93114, 0.87129, 0.96022, 0.97679, 0.98547, 0.99894, 0.99925]
    assert predict_speech(speech)[:8] == pytest.approx(expected, abs=1e-4)


def test_silero_vad_is_independent_of_batch_size(speech):
    frames, vad = split_frames(speech)[:40], SileroVad()
    parts = [vad.predict(part) for part in np.split(frames, [1, 2, 5, 22])]
    assert np.concatenate(parts) == pytest.approx(SileroVad().predict(frames), abs=1e-5)
