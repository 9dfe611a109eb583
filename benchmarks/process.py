"""Timing a whole process, with the peak memory of it and its children."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import Event, Thread

import psutil

AFFECTMAP = (sys.executable, "-m", "affectmap")


@dataclass(frozen=True)
class Cost:
    """The wall time, the peak resident memory, and the mean number of busy cores."""

    seconds: float
    megabytes: float
    cores: float


def measure_command(
    command: Sequence[object], environment: Mapping[str, str] | None = None
) -> Cost:
    """Run a command, which must succeed. Memory is sampled, and shared pages count per process."""
    peak_bytes, done, initial_cpu_seconds = 0, Event(), _get_child_cpu_seconds()
    with tempfile.TemporaryFile() as stderr_file:
        start_time = time.perf_counter()
        process = psutil.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=stderr_file, env=environment
        )

        def sample_memory() -> None:
            nonlocal peak_bytes
            # Sampling competes with the command for cores, so its interval grows.
            while not done.wait(min(0.1 + (time.perf_counter() - start_time) / 10, 0.5)):
                with contextlib.suppress(psutil.Error):
                    processes = [process, *process.children(recursive=True)]
                    peak_bytes = max(
                        peak_bytes, sum(member.memory_info().rss for member in processes)
                    )

        Thread(target=sample_memory, daemon=True).start()
        process.communicate()
        seconds = time.perf_counter() - start_time
        done.set()
        if process.returncode:
            stderr_file.seek(0)
            raise RuntimeError(f"{command} failed:\n{stderr_file.read().decode()}")
    return Cost(
        seconds, peak_bytes / 1e6, (_get_child_cpu_seconds() - initial_cpu_seconds) / seconds
    )


def _get_child_cpu_seconds() -> float:
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system
