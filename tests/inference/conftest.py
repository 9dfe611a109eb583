import csv
import io
import json
import tarfile

import pyarrow.parquet as pq
import pytest
import soundfile
from typer.testing import CliRunner

import affectmap
from affectmap.cli import app


@pytest.fixture(scope="session")
def emotale_analyzer():
    """The bundled model that is never retrained, for tests that depend on a model's values."""
    return affectmap.load("emotale")


@pytest.fixture(scope="session")
def clips(speech):
    """Six different WAV files of a second each, as bytes."""
    encoded = []
    for start in range(4_000, 28_000, 4_000):
        file = io.BytesIO()
        soundfile.write(file, speech[start : start + 16_000], 16_000, format="WAV")
        encoded.append(file.getvalue())
    return encoded


@pytest.fixture(scope="session")
def expected(analyzer, clips, tmp_path_factory):
    """Each clip's arousal as an ordinary file on its own."""
    path = tmp_path_factory.mktemp("expected") / "clip.wav"
    values = []
    for clip in clips:
        path.write_bytes(clip)
        values.append(analyzer.analyze(path)[0].arousal)
    assert len(set(values)) == len(clips)
    return values


@pytest.fixture
def working_directory(tmp_path, clips, monkeypatch):
    """The working directory, which holds audio/0.wav to audio/5.wav."""
    (tmp_path / "audio").mkdir()
    for number, clip in enumerate(clips):
        (tmp_path / f"audio/{number}.wav").write_bytes(clip)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def analyze(monkeypatch):
    """Run the command in this process, and give its exit status and standard output."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")

    def analyze(*arguments, **options):
        command = ["analyze", *map(str, arguments)]
        done = CliRunner().invoke(app, command, catch_exceptions=False, **options)
        return done.exit_code, done.stdout

    return analyze


@pytest.fixture(scope="session")
def pack():
    def pack(path, members):
        with tarfile.open(path, "w:gz" if str(path).endswith("gz") else "w") as tar:
            for name, content in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))

    return pack


@pytest.fixture(scope="session")
def read():
    def read(path):
        if str(path).endswith("parquet"):
            return pq.read_table(path).to_pylist()
        with open(path, encoding="utf-8", newline="") as file:
            return list(
                csv.DictReader(file) if str(path).endswith("csv") else map(json.loads, file)
            )

    return read
