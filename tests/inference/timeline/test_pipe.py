import io

import numpy as np
import pytest
import soundfile

from affectmap import AudioError
from affectmap.audio.pcm import PcmFormat, decode_pipe


class SlowPipe(io.BytesIO):
    def seekable(self):
        return False

    def read(self, size):
        return super().read(min(size, 7 if self.tell() < 100 else 333))


@pytest.mark.parametrize(
    ("form", "subtype", "wait"),
    [("WAV", "PCM_16", 0.05), ("WAV", "PCM_24", 0.8), ("WAV", "FLOAT", 0.5), ("FLAC", "PCM_16", 9)],
)
def test_pipe_blocks_yields_container_samples_early(talk, form, subtype, wait):
    samples, file = np.stack([talk, talk[::-1]], axis=1) / 32768, io.BytesIO()
    soundfile.write(file, samples, 16_000, subtype, format=form)
    pipe = SlowPipe(file.getvalue())
    blocks = decode_pipe(pipe, None)
    first, rate, _ = next(blocks)
    assert pipe.tell() / len(file.getvalue()) * len(talk) / rate < wait
    assert np.array_equal(np.concatenate([first, *(block.samples for block in blocks)]), samples)


def test_pipe_blocks_needs_format_for_raw_pcm(talk):
    blocks = decode_pipe(SlowPipe(talk.astype(">i2").tobytes()), PcmFormat(16_000, "s16be"))
    assert np.array_equal(np.concatenate([block.samples for block in blocks])[:, 0], talk / 32768)
    with pytest.raises(AudioError, match="--sample-rate"):
        list(decode_pipe(SlowPipe(bytes(9000)), None))


def test_pipe_blocks_checks_declared_wav_size(talk):
    file = io.BytesIO()
    soundfile.write(file, talk, 16_000, format="WAV")
    content = file.getvalue()
    stale = content[:40] + (40_000).to_bytes(4, "little") + content[44:]
    for variant in (stale, content + b"LIST\4\0\0\0INFO"):
        blocks = list(decode_pipe(SlowPipe(variant), None))
        assert np.array_equal(np.concatenate([b.samples for b in blocks])[:, 0], talk / 32768)
        assert blocks[-1].note is None
    assert "truncated" in list(decode_pipe(SlowPipe(content[:50_000]), None))[-1].note
