"""A pool of subprocesses in which a task that crashes or hangs costs no other task.

They are plain subprocesses: `multiprocessing` would run a caller's script again, and cannot start
from a Dask worker. This module imports nothing heavy, so that they can start before all else.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count
from typing import Any, BinaryIO, Self, TypeVar

from affectmap.errors import AffectmapError

T = TypeVar("T")
R = TypeVar("R")

REPLY_TIMEOUT_SECONDS = 30
MIN_OFFLOAD_CORES = 4  # On fewer, threads score a batch as fast and take half the memory.

_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # By default glibc returns each block's arrays to the system. Faulting their pages in again
    # costs as much as decoding (see `man mallopt`).
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
_PIPE_BYTES = 1 << 19  # 8 s of 16 kHz mono samples.
# A short task's replies are sent together, so that the parent wakes up once.
_FLUSH_INTERVAL_SECONDS = 0.05


class ProcessExitedError(Exception):
    """A process exited before it finished a task.

    Attributes:
        has_started: False if it exited before it accepted any task.
        has_timed_out: Whether the pool killed it after `REPLY_TIMEOUT_SECONDS` without a reply.
    """

    def __init__(self, *, has_started: bool, has_timed_out: bool) -> None:
        self.has_started, self.has_timed_out = has_started, has_timed_out


class _Worker:
    """One subprocess, which runs one task at a time.

    Attributes:
        wait_seconds: Counts the seconds for which a reply has been awaited. None if none is.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self._has_started, self.has_timed_out = False, False
        self._kept_function: object = None
        self.wait_seconds: Iterator[int] | None = None
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )

    def iter_replies(
        self, function: Callable[[T], Iterable[R]], item: T, keep_function: bool
    ) -> Iterator[R]:
        assert self.process.stdin and self.process.stdout
        is_kept = function is self._kept_function
        task = pickle.dumps((None if is_kept else function, item, keep_function))
        if keep_function:
            self._kept_function = function
        try:
            self._has_started = self._has_started or pickle.load(self.process.stdout)
            self.wait_seconds = count()
            self.process.stdin.write(task)
            self.process.stdin.flush()
            while (reply := pickle.load(self.process.stdout)) is not None:
                self.wait_seconds = None
                yield reply
                self.wait_seconds = count()
        except (OSError, EOFError, pickle.UnpicklingError):
            raise ProcessExitedError(
                has_started=self._has_started, has_timed_out=self.has_timed_out
            ) from None
        self.wait_seconds = None

    def close(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:  # That closes the pipes and reaps it.
            pass


class ProcessPool:
    """A pool with one process for each thread that is running a task. Threads may share it.

    Processes start on demand, and end with `close` or the `with` block.

    Args:
        command: Starts a process that calls `serve_tasks`.
        started: How many processes to start at once.
        min_offload_cores: The core count from which an `Offloader` uses this pool.
    """

    def __init__(
        self, command: Sequence[str], started: int = 0, min_offload_cores: int = MIN_OFFLOAD_CORES
    ) -> None:
        self._command, self.min_offload_cores = command, min_offload_cores
        self._idle = [_Worker(command) for _ in range(started)]
        self._busy: set[_Worker] = set()
        self._lock, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._enforce_timeouts, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End all processes."""
        with self._lock:
            self._closed.set()
            for worker in self._busy:
                worker.process.kill()
            while self._idle:
                self._idle.pop().close()

    def iter_replies(
        self, function: Callable[[T], Iterable[R]], item: T, *, keep_function: bool = False
    ) -> Iterator[R]:
        """Yield the values of `function(item)` from a process. None is not a valid value.

        Args:
            keep_function: Whether the process keeps `function`, instead of the one that it kept
                before. A function that holds a model is then pickled once for each process.

        Raises:
            ProcessExitedError: The process crashed or hung, or `function` raised an exception.
            AffectmapError: The pool is closed.
        """
        worker, is_reusable = self._acquire(), False
        try:
            yield from worker.iter_replies(function, item, keep_function)
            is_reusable = True
        finally:
            self._release(worker, is_reusable)

    def _acquire(self) -> _Worker:
        with self._lock:
            if self._closed.is_set():
                raise AffectmapError("The run has been stopped.")
            while self._idle and self._idle[-1].process.poll() is not None:
                self._idle.pop().close()
            worker = self._idle.pop() if self._idle else _Worker(self._command)
            self._busy.add(worker)
            return worker

    def _release(self, worker: _Worker, is_reusable: bool) -> None:
        with self._lock:
            self._busy.remove(worker)
            if is_reusable and not self._closed.is_set():
                self._idle.append(worker)
                return
        worker.close()

    def _enforce_timeouts(self) -> None:
        # Counting ticks instead of reading a clock, so that a suspended run does not time out.
        while not self._closed.wait(1):
            with self._lock:
                for worker in self._busy:
                    wait_seconds = worker.wait_seconds
                    if wait_seconds is not None and next(wait_seconds) >= REPLY_TIMEOUT_SECONDS:
                        worker.has_timed_out = True
                        worker.process.kill()


def serve_tasks() -> None:
    """Be a process of the pool: run the tasks from stdin, and write their replies to stdout."""
    from affectmap.utils.parallel import exit_with_parent

    replies = open(os.dup(1), "wb", _PIPE_BYTES)  # noqa: SIM115
    _enlarge_pipe(replies)
    os.dup2(2, 1)  # What a library prints must not corrupt the replies.
    exit_with_parent(os.getppid())  # A hung process never sees its input end.
    pickle.dump(True, replies)
    replies.flush()
    kept_function: Any = None
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, item, keep_function = pickle.load(sys.stdin.buffer)
        function = function or kept_function
        if keep_function:
            kept_function = function
        flush_time = time.monotonic() + _FLUSH_INTERVAL_SECONDS
        for reply in chain(function(item), [None]):
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            if reply is None or time.monotonic() > flush_time:
                replies.flush()
                flush_time = time.monotonic() + _FLUSH_INTERVAL_SECONDS


def _enlarge_pipe(pipe: BinaryIO) -> None:
    """Linux's default of 64 KiB would suspend a decoder for every second of audio."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # The user's quota for pipes may be exhausted.
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
