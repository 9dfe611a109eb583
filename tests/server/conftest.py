from contextlib import ExitStack

import numpy as np
import pytest
import soundfile
import soxr
from fastapi.testclient import TestClient

from affectmap.encoders.encoder import Encoder
from affectmap.server.app import create_app
from tests.server.server_thread import ServerThread


@pytest.fixture(scope="session")
def speech_path(tmp_path_factory, speech):
    """The example three times, at different speeds, with pauses between."""
    versions = [soxr.resample(speech, 16_000 * speed, 16_000) for speed in (1, 1.5, 1.25)]
    path = tmp_path_factory.mktemp("talk") / "talk.wav"
    soundfile.write(
        path, np.concatenate([np.pad(version, (0, 12_000)) for version in versions]), 16_000
    )
    return path


@pytest.fixture(scope="session")
def textgrid_path(speech_path):
    """A short TextGrid for `speech_path`, with two speakers and a text that looks like markup."""
    path = speech_path.with_suffix(".TextGrid")
    path.write_text(
        'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n11\n<exists>\n2\n'
        '"IntervalTier"\n"anna"\n0\n11\n2\n0\n3.7\n"<b>grüß</b>"\n3.7\n11\n""\n'
        '"IntervalTier"\n"ben"\n0\n11\n3\n0\n4.5\n""\n4.5\n7\n"hello"\n7\n11\n""\n',
        encoding="utf-16",
    )
    return path


@pytest.fixture(scope="session")
def create_client(analyzer):
    """Return a factory of clients that call an app without a socket."""
    return lambda **options: TestClient(create_app(analyzer, **options), "http://localhost:8765")


@pytest.fixture(scope="session")
def client(create_client):
    with create_client() as client:
        yield client


@pytest.fixture(scope="session")
def start_server(analyzer):
    """Return a function that starts a real server on a free loopback port and returns its URL."""
    with ExitStack() as exit_stack:

        def start_server(**options):
            server = ServerThread(create_app(analyzer, **options))
            exit_stack.callback(server.stop)
            return server.url

        yield start_server


@pytest.fixture
def disable_encoder(monkeypatch):
    """Return a function after which any use of the encoder fails."""

    def disable_encoder():
        monkeypatch.delattr(Encoder, "pooled")
        monkeypatch.delattr(Encoder, "frames")

    return disable_encoder
