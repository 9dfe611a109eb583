"""Requests past the limits, and clients that stall or disconnect, on a real server."""

import io
import json
import tempfile
from contextlib import suppress
from http.client import HTTPConnection, IncompleteRead
from operator import attrgetter
from urllib.parse import urlsplit

import av
import numpy as np
import pytest
import soundfile
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from affectmap.server.settings import Limits
from tests.server.polling import TIMEOUT_SECONDS, wait_until

FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=x"}
PART_HEADER = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'


def start_upload(url, size):
    """Begin an upload, and send none of it."""
    connection = HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT_SECONDS)
    connection.request("POST", "/analyze", headers=FORM_HEADERS | {"Content-Length": str(size)})
    return connection


def test_size_limit_rejects_before_the_body_is_sent(start_server):
    response = start_upload(start_server(), 5_000_000_000).getresponse()
    assert response.status == 413
    assert "over 1,000 MB" in json.load(response)["detail"]


def test_size_limit_rejects_a_chunked_upload(create_client):
    client = create_client(limits=Limits(max_megabytes=1))
    response = client.post(
        "/analyze", content=iter([PART_HEADER, bytes(2_000_000)]), headers=FORM_HEADERS
    )
    assert response.status_code == 413


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".webm"])
def test_duration_limit_rejects_before_scoring(
    create_client, speech_path, tmp_path, disable_encoder, suffix
):
    path = tmp_path / f"long{suffix}"
    if suffix == ".webm":
        with av.open(speech_path) as source, av.open(path, "w") as copy:
            stream = copy.add_stream("libopus", 16_000)
            for frame in [*source.decode(audio=0), None]:
                copy.mux(stream.encode(frame))
    else:
        soundfile.write(path, *soundfile.read(speech_path))
    disable_encoder()
    files = {"file": (path.name, path.read_bytes())}
    response = create_client(limits=Limits(max_minutes=0.1)).post("/analyze", files=files)
    assert response.status_code == 413
    assert f"{path.name} lasts over 0.1 minutes" in response.json()["detail"]
    assert (
        create_client(limits=Limits(max_minutes=0.2)).post("/playable", files=files).status_code
        == 200
    )


def test_row_and_word_limits_reject(create_client, speech_path):
    client, files = (
        create_client(limits=Limits(max_rows=20, max_words=4)),
        {"file": speech_path.read_bytes()},
    )
    assert client.post("/timeline", files=files, data={"hop": 0.1}).status_code == 413
    response = client.post("/analyze", files=files, data={"words": "sad,calm,bored,tired,proud"})
    assert "up to 4" in response.json()["detail"]


def test_request_limit_rejects_until_a_stalled_upload_times_out(start_server):
    url = start_server(limits=Limits(max_requests=1, timeout_seconds=1.5))
    connections = [start_upload(url, 100), start_upload(url, 100)]
    stalled, refused = sorted(
        (each.getresponse() for each in connections), key=attrgetter("status")
    )
    assert (stalled.status, refused.status) == (408, 503)
    assert refused.getheader("Retry-After")
    assert start_upload(url, 0).getresponse().status != 503


def test_disconnect_deletes_the_upload(start_server, speech_path, tmp_path, monkeypatch):
    samples, rate = soundfile.read(speech_path)
    soundfile.write(path := speech_path.with_name("long.wav"), np.tile(samples, 30), rate)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    connection = HTTPConnection(urlsplit(start_server()).netloc, timeout=TIMEOUT_SECONDS)
    connection.request(
        "POST", "/hear", PART_HEADER + path.read_bytes() + b"\r\n--x--\r\n", FORM_HEADERS
    )
    assert json.loads(connection.getresponse().readline())["type"] == "waveform"
    assert list(tmp_path.iterdir())
    connection.close()
    wait_until(lambda: not list(tmp_path.iterdir()))


def test_timeout_disconnects_a_client_that_stops_reading(start_server, tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(-30_000, 30_000, 8_000_000, "int16")
    soundfile.write(wav := io.BytesIO(), noise, 16_000, format="WAV")  # More than sockets buffer.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    url = start_server(limits=Limits(max_requests=1, timeout_seconds=1.5))
    connection = HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT_SECONDS)
    connection.request(
        "POST", "/playable", PART_HEADER + wav.getvalue() + b"\r\n--x--\r\n", FORM_HEADERS
    )
    unread = connection.getresponse()
    wait_until(lambda: start_upload(url, 0).getresponse().status != 503)
    assert not list(tmp_path.iterdir())
    with pytest.raises(IncompleteRead):
        unread.read()


def test_stream_limit_rejects_until_a_silent_stream_times_out(start_server):
    url = (
        start_server(limits=Limits(max_streams=1, timeout_seconds=1.5)).replace("http", "ws")
        + "live"
    )
    with connect(url, proxy=None) as silent:
        with pytest.raises(InvalidStatus, match="503"):
            connect(url, proxy=None)
        assert json.loads(silent.recv())["type"] == "ready"
        assert "No audio came" in json.loads(silent.recv())["detail"]

    def is_accepted():
        with suppress(InvalidStatus), connect(url, proxy=None):
            return True

    wait_until(is_accepted)
