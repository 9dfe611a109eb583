import numpy as np
import pytest
import soundfile


@pytest.fixture(scope="session")
def talk(speech):
    """16-bit samples: a second of silence, an utterance, 1.5 s of silence, and two in a row."""
    silence = np.zeros(8000, np.float32)
    joined = np.concatenate([silence, silence, speech, *[silence] * 3, speech, speech, silence])
    return (joined / np.abs(joined).max() * 20_000).astype(np.int16)


@pytest.fixture
def talk_file(tmp_path, talk):
    soundfile.write(tmp_path / "talk.wav", talk, 16_000)
    return tmp_path / "talk.wav"
