"""Live audio and relabeling."""

import json
import socket

import numpy as np
import pytest
import soundfile
from websockets.sync.client import connect

from affectmap.inputs.lexicon import load_norms, make_lexicon_rows
from affectmap.server.settings import Limits

LIVE_URL, RELABEL_URL = "ws://localhost/live", "ws://localhost/relabel"


def receive_until_end(live):
    rows = []
    while (message := live.receive_json())["type"] == "row":
        rows.append(message)
    return rows, message


@pytest.mark.parametrize(("encoding", "dtype"), [("s16le", "int16"), ("f32le", "float32")])
def test_live_sends_the_timeline_rows_before_the_end(
    client, analyzer, speech_path, encoding, dtype
):
    data = soundfile.read(speech_path, dtype=dtype)[0].tobytes()
    with client.websocket_connect(f"{LIVE_URL}?encoding={encoding}&words=sad,angry") as live:
        assert live.receive_json() == {"type": "ready", "words": ["sad", "angry"]}
        for offset in range(0, len(data), 7001):  # Odd, so that samples are cut in two.
            live.send_bytes(data[offset : offset + 7001])
        first = live.receive_json()
        live.send_text("end")
        rest, end = receive_until_end(live)
    expected = analyzer.timeline(speech_path, words="sad,angry")
    assert [first, *rest] == [row.to_dict() | {"type": "row", "file": None} for row in expected]
    assert end["seconds"] == pytest.approx(soundfile.info(speech_path).duration)


@pytest.mark.parametrize(
    ("query", "sent", "message"),
    [
        ("sample_rate=5", None, "The sample rate must be"),
        ("rate=8000", None, "rate: "),
        ("words=hapy", None, "Did you mean"),
        ("", "hello", "binary messages"),
        ("encoding=f32le", np.full(9000, np.nan, "f4").tobytes(), "NaN"),
        ("", bytes(200_000), "lasts over 0.1 minutes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_live_explains_bad_input(create_client, query, sent, message):
    with create_client(limits=Limits(max_minutes=0.1)).websocket_connect(
        f"{LIVE_URL}?{query}"
    ) as live:
        if sent:
            live.receive_json()
            live.send_text(sent) if isinstance(sent, str) else live.send_bytes(sent)
        assert message in live.receive_json()["detail"]


def test_live_is_unaffected_by_stalled_or_dropped_clients(start_server, analyzer, speech_path):
    url, data = (
        start_server().replace("http", "ws") + "live",
        soundfile.read(speech_path, dtype="int16")[0],
    )
    with (
        connect(url, proxy=None, max_queue=1, close_timeout=0) as stalled,
        connect(url, proxy=None) as dropped,
        connect(url, proxy=None) as steady,
    ):
        for each in (stalled, dropped, steady):
            each.send(data[:80_000].tobytes())
        dropped.socket.shutdown(socket.SHUT_RDWR)
        steady.send(data[80_000:].tobytes())
        steady.send("end")
        rows = [json.loads(message) for message in steady][1:-1]
    assert [row["arousal"] for row in rows] == [
        row.arousal for row in analyzer.timeline(speech_path)
    ]


def test_relabel_equals_a_new_run_without_the_encoder(
    client, analyzer, speech_path, disable_encoder
):
    lines = client.post("/hear", files={"file": speech_path.read_bytes()}).text.splitlines()[1:-1]
    random = np.random.default_rng(0)
    lexicons = [load_norms().select(random.choice(list(load_norms()), size)) for size in (1, 3, 12)]
    runs = [analyzer.timeline(speech_path, lexicon=lexicon) for lexicon in lexicons]
    disable_encoder()
    with client.websocket_connect(RELABEL_URL) as relabel:
        relabel.send_json({"impressions": [json.loads(line)["impression"] for line in lines]})
        for lexicon, run in zip(lexicons, runs, strict=True):
            relabel.send_json({"words": make_lexicon_rows(lexicon)})
            expected = [[row.word, pytest.approx(row.confidence), row.message] for row in run]
            assert relabel.receive_json()["labels"] == expected


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ("{", "Invalid JSON"),
        ('{"impressions": ["AAAA"]}', "not an impression"),
        ('{"words": []}', "has 0 words"),
        ('{"words": [{"word": "x", "arousal": 2, "valence": 0, "dominance": 0}]}', "0.arousal"),
    ],
)
def test_relabel_explains_bad_input(client, sent, message):
    with client.websocket_connect(RELABEL_URL) as relabel:
        relabel.send_text(sent)
        assert message in relabel.receive_json()["detail"]
