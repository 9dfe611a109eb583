import io
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from affectmap import AffectmapError, AudioError
from affectmap.audio import decoder_pool
from affectmap.audio.source import Recording
from affectmap.utils import process_pool

_FAULTY = """
import os, time
from affectmap.audio import source as recording
from affectmap.utils import process_pool

real = recording.Recording.decode_mono

def blocks(self, on_read):
    if self.file.endswith("crash.wav"):
        os._exit(139)
    if self.file.endswith("hang.wav"):
        time.sleep(600)
    for number, block in enumerate(real(self, on_read)):
        if number == 2 and not os.path.exists("died"):
            open("died", "w").close()
            os._exit(137)
        yield block

recording.Recording.decode_mono = blocks
process_pool._FLUSH_INTERVAL_SECONDS = 0
process_pool.serve_tasks()
"""


@pytest.fixture
def faulty(monkeypatch):
    monkeypatch.setattr(decoder_pool, "_COMMAND", (sys.executable, "-c", _FAULTY))


def test_decoder_crash_fails_one_row(analyze, read, expected, working_directory, faulty):
    status, _ = analyze("audio/0.wav", "crash.wav", "audio", "-o", "out.jsonl")
    first, crashed, *rest = read("out.jsonl")
    assert (status, crashed["status"]) == (1, "error")
    assert "crashes" in crashed["message"]
    assert [row["arousal"] for row in [first, *rest]] == [
        round(value, 4) for value in [expected[0], *expected]
    ]


def test_hung_decoder_is_stopped_and_replaced(working_directory, faulty, monkeypatch):
    with decoder_pool.DecoderPool() as pool:
        with monkeypatch.context() as patch:
            patch.setattr(process_pool, "REPLY_TIMEOUT_SECONDS", 1)
            with pytest.raises(AudioError, match="hung"):
                list(pool.read_mono(Recording("hang.wav")))
        blocks = pool.read_mono(Recording("audio/0.wav"))
        assert sum(len(block.samples) for block in blocks) == 16_000


def test_decoder_killed_midway_is_retried(speech, working_directory, faulty):
    soundfile.write("long.wav", np.resize(speech, 1_000_000), 16_000)
    with decoder_pool.DecoderPool() as pool:
        samples = np.concatenate(
            [block.samples[:, 0] for block in pool.read_mono(Recording("long.wav"))]
        )
    assert (working_directory / "died").exists()
    np.testing.assert_array_equal(samples, soundfile.read("long.wav", dtype="float32")[0])


def test_decoder_startup_failure_raises(analyze, working_directory, monkeypatch):
    monkeypatch.setattr(decoder_pool, "_COMMAND", (sys.executable, "-c", "pass"))
    with pytest.raises(AffectmapError, match="cannot start"):
        analyze("--example")


def test_analyze_each_needs_no_main_guard(working_directory, speech):
    soundfile.write("a.flac", speech, 16_000)
    script = "import affectmap\nprint(next(affectmap.load().analyze_each('a.flac')).word is None)"
    (working_directory / "script.py").write_text(script)
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "False\n"


def test_read_plain_wav_matches_decoder():
    def outcome(blocks):
        try:
            return np.concatenate([block.samples for block in blocks]).tobytes()
        except AudioError:
            return None

    random, compared = np.random.default_rng(0), 0
    for trial in range(600):
        file, noise = io.BytesIO(), random.uniform(-1, 1, (900, random.integers(1, 4)))
        soundfile.write(file, noise, random.choice([8_000, 16_000, 44_100]), format="WAV")
        content = bytearray(file.getvalue())
        if trial % 4 == 1:
            del content[random.integers(len(content)) :]
        elif trial % 4:
            content[random.integers(44)] = random.integers(256)
        recording = Recording(None, content=bytes(content))
        if quick := recording.read_without_decoder():
            compared += 1
            assert outcome(quick) == outcome(recording.decode_mono()), bytes(content[:44])
    assert compared > 150
