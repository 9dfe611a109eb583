import numpy as np
import pytest
import soundfile

from affectmap.audio.decoder_pool import DecoderPool
from affectmap.audio.preview import is_longer_than


@pytest.mark.parametrize("container", ["WAV", "FLAC"])
def test_is_longer_than_compares_duration_of_file_without_suffix(tmp_path, container):
    path = tmp_path / "upload"
    soundfile.write(path, np.full(16_000, 0.1), 8_000, format=container)
    with DecoderPool() as decoders:
        assert is_longer_than(path, 1.99, decoders)
        assert not is_longer_than(path, 2, decoders)
        assert not is_longer_than(path, 60, decoders)
