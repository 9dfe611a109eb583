"""HTTP latency and throughput, and live streams in real time, against a server on loopback.

    python -m benchmarks.serve [--streams 10] [--seconds 30] [--requests 100] [--minutes 10]

It starts its own server, and exits with 1 if a live row is late or missing. The clients run on
the same cores as the server.
"""

import argparse
import asyncio
import io
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
import soundfile
from numpy.typing import NDArray
from websockets.asyncio.client import connect

import affectmap
from affectmap.audio.signal import SAMPLE_RATE
from benchmarks.process import AFFECTMAP

BLOCK_SAMPLES = SAMPLE_RATE // 20
MAX_DELAY_SECONDS = 0.5
FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=affectmap-benchmark"}
FORM_START = (
    b'--affectmap-benchmark\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
)
FORM_END = b"\r\n--affectmap-benchmark--\r\n"
TIMEOUT_SECONDS = 300

Pcm = NDArray[np.int16]

EXAMPLE = soundfile.read(Path(affectmap.__file__).with_name("example.flac"), dtype="int16")[0]


def make_speech(seconds: float, shift: int = 0) -> Pcm:
    """Return repetitions of the example, with short pauses."""
    return np.resize(
        np.roll(np.pad(EXAMPLE, (0, SAMPLE_RATE // 4)), shift), round(seconds * SAMPLE_RATE)
    )


def encode_wav(samples: Pcm) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, samples, SAMPLE_RATE, format="WAV")
    return file.getvalue()


def format_latencies(seconds: list[float]) -> str:
    median, percentile_95, maximum = 1000 * np.percentile(seconds, [50, 95, 100])
    return f"median {median:,.0f} ms, 95% {percentile_95:,.0f} ms, max {maximum:,.0f} ms"


@contextmanager
def run_server(*options: str) -> Iterator[str]:
    """Start a server on a free loopback port, and yield its address."""
    command = [*AFFECTMAP, "serve", "--no-browser", "--port", "0", *options]
    environment = {name: value for name, value in os.environ.items() if name != "AFFECTMAP_TOKEN"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            matches = (re.match(r"Serving http://(\S+)/", line) for line in process.stderr or ())
            yield next(filter(None, matches))[1]
        finally:
            process.terminate()


def open_client(address: str) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        base_url=f"http://{address}", timeout=TIMEOUT_SECONDS, trust_env=False
    )


def post_files(
    address: str, route: str, contents: Sequence[bytes], client_count: int
) -> list[float]:
    """Upload each of `contents` in its own request, and return the latencies in seconds.

    The clients share the server's cores. They use `http.client`, since httpx would take a tenth
    as much CPU time as the server does for a short clip.
    """
    pending, latencies = iter(contents), []

    def run_client(_: int) -> None:
        with closing(HTTPConnection(address, timeout=TIMEOUT_SECONDS)) as connection:
            for content in pending:
                start_time = time.perf_counter()
                connection.request("POST", route, FORM_START + content + FORM_END, FORM_HEADERS)
                response = connection.getresponse()
                body = response.read()
                if response.status != 200:
                    raise RuntimeError(f"{route} gave the status {response.status}: {body!r}")
                latencies.append(time.perf_counter() - start_time)

    with ThreadPoolExecutor(client_count) as pool:
        list(pool.map(run_client, range(client_count)))
    return latencies


def measure_uploads(
    address: str, route: str, audio: Pcm, request_count: int, client_count: int
) -> None:
    content, seconds = encode_wav(audio), len(audio) / SAMPLE_RATE
    start_time = time.perf_counter()
    latencies = post_files(address, route, [content] * request_count, client_count)
    rate = request_count / (time.perf_counter() - start_time)
    print(
        f"{route}, {seconds:,.1f} s ({len(content) / 1e6:.1f} MB), {request_count} requests, "
        f"{client_count} at once: {format_latencies(latencies)}; {rate:.1f} a second, "
        f"{rate * seconds:,.0f}× real time"
    )


async def measure_relabeling(http: httpx2.AsyncClient, address: str) -> None:
    """Time the relabeling of an hour of speech after a word's definition changes."""
    response = await http.post("/hear", files={"file": encode_wav(make_speech(60))})
    impressions = [json.loads(line)["impression"] for line in response.text.splitlines()[1:-1]]
    words, latencies = (await http.get("/about")).json()["words"], []
    async with connect(f"ws://{address}/relabel", proxy=None) as socket:
        for _ in range(60):
            await socket.send(json.dumps({"impressions": impressions}))
        for step in range(31):
            words[0]["valence"] = step / 30
            start_time = time.perf_counter()
            await socket.send(json.dumps({"words": words}))
            labels = json.loads(await socket.recv())["labels"]
            latencies.append(time.perf_counter() - start_time)
    print(f"/relabel, an hour of speech ({len(labels):,} rows): {format_latencies(latencies[1:])}")


async def send_audio(socket: Any, audio: Pcm, start_time: float) -> None:
    """Send the blocks in real time."""
    for offset in range(0, len(audio), BLOCK_SAMPLES):
        await asyncio.sleep(
            start_time + (offset + BLOCK_SAMPLES) / SAMPLE_RATE - time.perf_counter()
        )
        await socket.send(audio[offset : offset + BLOCK_SAMPLES].tobytes())


async def measure_stream_delays(url: str, audio: Pcm) -> list[float]:
    """Return the seconds from the sending of each row's last sample to the row's arrival."""
    async with connect(url, proxy=None) as socket:
        await socket.recv()
        start_time, delays = time.perf_counter(), []

        async def receive_rows() -> None:
            while (row := json.loads(await socket.recv()))["type"] == "row":
                delays.append(time.perf_counter() - start_time - row["end"])

        receiver = asyncio.create_task(receive_rows())
        await send_audio(socket, audio, start_time)
        await socket.send("end")
        await receiver
    return delays


async def run_faulty_client(url: str, seconds: float, *, drops: bool) -> None:
    """Send for a third of `seconds` without reading, then disconnect if `drops`, or stall."""
    socket = await connect(url, proxy=None, ping_interval=None)
    socket.transport.pause_reading()
    await send_audio(socket, make_speech(seconds / 3), time.perf_counter())
    await asyncio.sleep(0 if drops else 2 * seconds / 3)
    socket.transport.abort()


async def measure_streams(
    http: httpx2.AsyncClient, address: str, stream_count: int, seconds: float
) -> bool:
    url = f"ws://{address}/live"
    signals = [
        make_speech(seconds, index * len(EXAMPLE) // stream_count) for index in range(stream_count)
    ]
    *delays, _, _ = await asyncio.gather(
        *(measure_stream_delays(url, signal) for signal in signals),
        run_faulty_client(url, seconds, drops=True),
        run_faulty_client(url, seconds, drops=False),
    )
    responses = [
        await http.post("/timeline", files={"file": encode_wav(signal)}) for signal in signals
    ]
    expected = sum(len(response.json()["rows"]) for response in responses)
    rows = [delay for stream in delays for delay in stream or ()]
    print(
        f"/live, {stream_count} streams of {seconds:g} s while one more stalls and one drops: "
        f"{len(rows)} of {expected} rows, after the row's end by {format_latencies(rows)} "
        f"(target {1000 * MAX_DELAY_SECONDS:.0f} ms)"
    )
    return len(rows) == expected and max(rows) <= MAX_DELAY_SECONDS


async def measure_server(address: str, options: argparse.Namespace) -> bool:
    async with open_client(address) as http:
        (
            await http.post("/analyze", files={"file": encode_wav(EXAMPLE)})
        ).raise_for_status()  # Warm up.
        for client_count in (1, 8):
            measure_uploads(address, "/analyze", EXAMPLE, options.requests, client_count)
        for route in ("/analyze", "/timeline"):
            measure_uploads(address, route, make_speech(60 * options.minutes), 3, 1)
        await measure_relabeling(http, address)
        return await measure_streams(http, address, options.streams, options.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=30, help="of each live stream")
    parser.add_argument("--requests", type=int, default=100, help="with a short clip")
    parser.add_argument("--minutes", type=float, default=10, help="of the long upload")
    options = parser.parse_args()
    with run_server("--max-streams", str(options.streams + 2)) as address:
        is_met = asyncio.run(
            asyncio.wait_for(measure_server(address, options), TIMEOUT_SECONDS + options.seconds)
        )
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
