"""Progress reporting on standard error. Short runs print nothing and do not import Rich."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

ProgressCallback = Callable[[float], None]
"""A callback that takes the amount of newly completed work."""

ProgressTotal = float | Callable[[], float | None]
"""The amount of work, or a function that counts it and returns None if it is unknown."""

_BAR_DELAY_SECONDS, _BAR_INTERVAL_SECONDS = 1.0, 0.25
_LOG_DELAY_SECONDS, _LOG_INTERVAL_SECONDS = 2.0, 10.0
_COUNT_TIMEOUT_SECONDS = 0.05


class StderrLogHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a progress bar replaces while it is displayed."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


class _ProgressReporter:
    """Updates a Rich progress bar on a terminal, and otherwise prints a line at intervals."""

    def __init__(self, label: str, total: ProgressTotal) -> None:
        self._label, self._completed = label, 0.0
        self._count_total = total if callable(total) else None
        self._total = None if callable(total) else total
        self._is_terminal = sys.stderr.isatty()
        delay = _BAR_DELAY_SECONDS if self._is_terminal else _LOG_DELAY_SECONDS
        self._next_update_time = time.monotonic() + delay
        self._bar: Progress | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def advance(self, amount: float) -> None:
        with self._lock:
            self._completed += amount
            if self._is_closed or time.monotonic() < self._next_update_time:
                return
            self._start_counting()
            amount_text = f"{self._completed:,.0f} done"
            if self._total:
                amount_text = f"{self._completed / self._total:.0%}"
            self._display(f"{self._label}: {amount_text}")
            interval = _BAR_INTERVAL_SECONDS if self._is_terminal else _LOG_INTERVAL_SECONDS
            self._next_update_time = time.monotonic() + interval

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._bar:
                self._bar.stop()

    def _start_counting(self) -> None:
        """Count the total once, in a thread, so that a slow count does not block the work."""
        count_total, self._count_total = self._count_total, None
        if count_total is None:
            return

        def store_total() -> None:
            self._total = count_total()

        thread = threading.Thread(target=store_total, daemon=True)
        thread.start()
        thread.join(_COUNT_TIMEOUT_SECONDS)

    def _display(self, description: str) -> None:
        if not self._is_terminal:
            print(description, file=sys.stderr, flush=True)
            return
        if self._bar is None:
            self._bar = _create_bar()
            self._bar.add_task(description)
        [task_id] = self._bar.task_ids
        self._bar.update(
            task_id, description=description, completed=self._completed, total=self._total
        )
        self._bar.start()


def make_fraction_callback(advance: ProgressCallback) -> Callable[[float], None]:
    """Return a callback for the completed fraction of one item, which reports each increase."""
    reported_fraction = 0.0

    def report_fraction(fraction: float) -> None:
        nonlocal reported_fraction
        if fraction > reported_fraction:  # A file can be decoded twice.
            advance(fraction - reported_fraction)
            reported_fraction = fraction

    return report_fraction


def ignore_progress(_amount: float) -> None:
    """A `ProgressCallback` that reports nothing."""


def _create_bar() -> "Progress":
    """Return a bar above which Rich prints what is written to `sys.stdout` or `sys.stderr`."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeRemainingColumn(),
        refresh_per_second=1 / _BAR_INTERVAL_SECONDS,
        console=Console(stderr=True, soft_wrap=True),  # Table rows must not be word-wrapped.
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )


@contextmanager
def report_progress(label: str, total: ProgressTotal) -> Iterator[ProgressCallback]:
    """Report the progress of a task once it has run for a second or two.

    Args:
        label: The name of the task.
        total: The amount of work. A function is called only if progress is displayed.

    Yields:
        A thread-safe callback for each completed amount.
    """
    reporter = _ProgressReporter(label, total)
    try:
        yield reporter.advance
    finally:
        reporter.close()
