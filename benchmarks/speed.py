"""Time the commands, the Python calls and the HTTP API, beside the peer.

Run as `python -m benchmarks.speed CORPORA [PART...]` on an idle machine. CORPORA holds emotale,
emodb and crema-d. It needs ffmpeg, and 2 GB of temporary disk space.
"""

import argparse
import compileall
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

import numpy as np

import affectmap
from affectmap.audio.signal import SAMPLE_RATE
from affectmap.utils.cache import get_cache_path
from affectmap.utils.parallel import count_usable_cores
from benchmarks.inputs import CLIP_COUNT, Inputs
from benchmarks.peer import Peer
from benchmarks.process import AFFECTMAP, Cost, measure_command
from benchmarks.products import describe_products
from benchmarks.serve import post_files, run_server

PARTS = (
    *("startup", "formats", "timeline", "http", "training"),
    *("cores", "stored", "archive", "long", "reports", "python", "products"),
)
CLIENT_COUNT = 8
STORED_COPIES = 20
PEER_CLIP_STRIDE = 40


class SpeedBenchmark:
    """Has a method `measure_PART` for each of `PARTS`."""

    def __init__(
        self, corpora: Path, inputs: Inputs, output_directory: Path, run_count: int
    ) -> None:
        self._emotale, self._inputs = corpora / "emotale", inputs
        self._output_directory, self._run_count = output_directory, run_count
        self._rows_option = ("-o", output_directory / "rows.csv", "--overwrite")
        self.missed_targets: list[str] = []

    def measure_startup(self) -> None:
        self._report_command("--help", "--help", run_count=9)
        self._report_command("words", "words", run_count=5)
        for command, seconds in (("analyze", 0.5), ("analyze", 3), ("timeline", 3)):
            path = self._inputs.prepare_recording(seconds)
            self._report_command(f"{command}, one {seconds} s WAV", command, path, run_count=9)

    def measure_formats(self) -> None:
        for extension in ("wav", "mp3", "m4a"):
            self._report_command(
                f"analyze, {CLIP_COUNT} {extension} files",
                *("analyze", self._inputs.prepare_clips(extension), *self._rows_option),
                audio_seconds=self._clip_seconds,
                run_count=self._run_count,
            )

    def measure_timeline(self) -> None:
        self._report_recording("timeline", 18, run_count=self._run_count)

    def measure_http(self) -> None:
        paths = sorted(self._inputs.prepare_clips("wav").iterdir())
        contents = [path.read_bytes() for path in paths]
        with run_server() as address:

            def post_clips(count: int = CLIP_COUNT) -> None:
                post_files(address, "/analyze", contents[:count], CLIENT_COUNT)

            post_clips(2 * CLIENT_COUNT)  # Warm-up.
            label = f"POST /analyze, {CLIP_COUNT} WAV files, {CLIENT_COUNT} clients"
            run = partial(_measure_call, post_clips)
            self._report(label, run, self._clip_seconds, self._run_count)

    def measure_training(self) -> None:
        environment = self._make_cold_environment("training")
        arguments = ("train", self._emotale, "-o", self._output_directory / "model")
        for state in ("cold", "warm"):
            self._report_command(f"train on EmoTale, {state}", *arguments, environment=environment)
        label = "evaluate on EmoTale, warm"
        self._report_command(label, "evaluate", self._emotale, environment=environment)

    def measure_cores(self) -> None:
        """Give each core the same work, so that linear scaling would keep the time constant."""
        cores, directory = sorted(os.sched_getaffinity(0)), self._inputs.prepare_clips("wav")
        counts = [2**power for power in range(count_usable_cores().bit_length())]
        seconds: dict[int, list[float]] = {count: [] for count in counts}
        for count in counts * self._run_count:
            os.sched_setaffinity(0, cores[:count])  # The command inherits it.
            command = [*AFFECTMAP, "analyze", *[directory] * count, *self._rows_option]
            seconds[count].append(measure_command(command).seconds)
        os.sched_setaffinity(0, cores)
        medians = {count: statistics.median(values) for count, values in seconds.items()}
        for count, median in medians.items():
            print(
                f"analyze, {count * CLIP_COUNT:,} WAV files on {count} cores: {median:.1f} s, "
                f"{medians[1] / median:.0%} of linear scaling"
            )

    def measure_stored(self) -> None:
        path = self._output_directory / "stored.parquet"
        clips = self._inputs.prepare_clips("wav")
        measure_command([*AFFECTMAP, "analyze", clips, "--distribution", "-o", path])
        self._report_command(
            f"analyze, other words for {STORED_COPIES * CLIP_COUNT:,} stored rows",
            *("analyze", *[path] * STORED_COPIES, "--words", "calm,angry", *self._rows_option),
            run_count=self._run_count,
        )
        for command, *arguments in (
            ("summarize", path),
            ("select", path, "--word", "happy"),
            ("compare", path, path),
        ):
            label = f"{command}, {CLIP_COUNT:,} stored rows"
            self._report_command(label, command, *arguments, run_count=self._run_count)

    def measure_archive(self) -> None:
        for file_count in (10_000, 100_000):
            self._report_command(
                f"analyze, {file_count:,} files of 0.5 s",
                *("analyze", self._inputs.prepare_archive(file_count)),
                *("-o", self._output_directory / f"{file_count}.parquet"),
                audio_seconds=file_count / 2,
            )

    def measure_long(self) -> None:
        for minutes, extension in ((18, "wav"), (18, "mp3"), (18, "m4a"), (180, "wav")):
            self._report_recording("analyze", minutes, extension)
        short_cost, _ = self._report_recording("timeline", 18)
        cost, speedup = self._report_recording("timeline", 180)
        is_memory_bounded = cost.megabytes <= min(1.15 * short_cost.megabytes, 1000)
        if not (is_memory_bounded and cost.cores > 0.8 * count_usable_cores() and speedup >= 10):
            self.missed_targets.append("a long timeline's memory, cores or speed")

    def measure_reports(self) -> None:
        output = self._output_directory / "report.html"
        self._report_command("ratings on EmoTale", "ratings", self._emotale, "-o", output)
        self._report_command(
            "study on EmoTale, quick",
            *("study", self._emotale, "-o", self._output_directory / "study", "--preset", "quick"),
            environment=self._make_cold_environment("study"),
        )

    def measure_python(self) -> None:
        analyzer, clips = affectmap.load(), self._inputs.clips
        analyzer.model.encoder.load()
        speech = np.concatenate(clips)[: 600 * SAMPLE_RATE]
        for label, function, audio, audio_seconds, run_count in (
            ("analyze, 3 s", analyzer.analyze, speech[: 3 * SAMPLE_RATE], 0, 51),
            ("analyze, arrays", analyzer.analyze, clips, self._clip_seconds, self._run_count),
            ("timeline, 10 minutes", analyzer.timeline, speech, 600, self._run_count),
        ):
            run = partial(_measure_call, partial(function, audio, sample_rate=SAMPLE_RATE))
            self._report(f"Python {label}", run, audio_seconds, run_count)

    def measure_products(self) -> None:
        print(describe_products(self._inputs.clips[::10]))

    @cached_property
    def _peer(self) -> Peer:
        return Peer(self._inputs.clips[::PEER_CLIP_STRIDE])

    @cached_property
    def _clip_seconds(self) -> float:
        return sum(map(len, self._inputs.clips)) / SAMPLE_RATE

    def _make_cold_environment(self, name: str) -> dict[str, str]:
        """Return an environment whose cache holds the encoders and no features."""
        cache = self._output_directory / f"{name}-cache"
        shutil.copytree(get_cache_path("encoders").parent, cache / "encoders")
        return {**os.environ, "AFFECTMAP_CACHE": str(cache)}

    def _report_recording(
        self, command: str, minutes: int, extension: str = "wav", run_count: int = 1
    ) -> tuple[Cost, float]:
        return self._report_command(
            f"{command}, {minutes} minutes of {extension}",
            *(command, self._inputs.prepare_recording(60 * minutes, extension)),
            *self._rows_option,
            audio_seconds=60 * minutes,
            run_count=run_count,
        )

    def _report_command(
        self,
        label: str,
        *arguments: object,
        audio_seconds: float = 0,
        run_count: int = 1,
        environment: Mapping[str, str] | None = None,
    ) -> tuple[Cost, float]:
        run = partial(measure_command, [*AFFECTMAP, *arguments], environment)
        return self._report(label, run, audio_seconds, run_count)

    def _report(
        self, label: str, run: Callable[[], Cost], audio_seconds: float, run_count: int
    ) -> tuple[Cost, float]:
        """Print and return the median cost and, with `audio_seconds`, the speedup over the peer."""
        costs, speedup = [], 0.0
        peer_speeds = [self._peer.measure_speed()] if audio_seconds else []
        for _ in range(run_count):
            costs.append(run())
            if audio_seconds:
                peer_speeds.append(self._peer.measure_speed())
        median_cost = sorted(costs, key=lambda cost: cost.seconds)[run_count // 2]
        line = f"{label}: {median_cost.seconds:.3f} s"
        if median_cost.megabytes:
            line += f", {median_cost.megabytes:.0f} MB, {median_cost.cores:.1f} cores"
        if audio_seconds:
            # A machine's speed drifts, so each run is compared with the peer's adjacent runs.
            speedups = [
                audio_seconds / cost.seconds / statistics.mean(adjacent_speeds)
                for cost, adjacent_speeds in zip(costs, pairwise(peer_speeds), strict=True)
            ]
            speedup = statistics.median(speedups)
            line += (
                f", {audio_seconds / median_cost.seconds:.0f}× real time, {speedup:.1f}× the peer"
                f" ({min(speedups):.1f}–{max(speedups):.1f};"
                f" the peer at {statistics.mean(peer_speeds):.1f}× real time)"
            )
        print(line, flush=True)
        return median_cost, speedup


def _measure_call(function: Callable[[], object]) -> Cost:
    start_time = time.perf_counter()
    function()
    return Cost(time.perf_counter() - start_time, megabytes=0, cores=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--inputs", type=Path, help="a directory that keeps the input files")
    parser.add_argument("--runs", type=int, default=3, help="of each comparison with the peer")
    arguments = parser.parse_args()
    if unknown_parts := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown_parts))}")
    # pip compiles an installed package, but a checkout may have no bytecode.
    compileall.compile_dir(Path(affectmap.__file__).parent, quiet=1)
    affectmap.load().model.encoder.load()
    with tempfile.TemporaryDirectory() as directory:
        inputs = Inputs(arguments.corpora, arguments.inputs or Path(directory, "inputs"))
        benchmark = SpeedBenchmark(arguments.corpora, inputs, Path(directory), arguments.runs)
        for part in arguments.parts:
            getattr(benchmark, f"measure_{part}")()
    if benchmark.missed_targets:
        sys.exit(f"Targets missed: {', '.join(benchmark.missed_targets)}")


if __name__ == "__main__":
    main()
