"""Moving the calls of a long job from threads to processes, without waiting for them to start.

About a quarter of the work on a short clip holds the GIL, so threads alone cannot use many cores.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Generic, TypeVar

from affectmap.errors import AffectmapError
from affectmap.utils.parallel import count_usable_cores
from affectmap.utils.process_pool import ProcessExitedError, ProcessPool

T = TypeVar("T")
R = TypeVar("R")

_MAX_PROCESS_COUNT = 32  # Further ones would wait for the parent, which writes all results.
MIN_CALL_COUNT = 32  # A shorter job ends before the processes could start.


class Offloader(Generic[T, R]):
    """Runs a function in a process for each core, once they have warmed up. Threads may share one.

    Args:
        function: It must pickle, and be safe to repeat: the warm-up repeats one of its calls.
    """

    def __init__(self, pool: ProcessPool, function: Callable[[T], R]) -> None:
        self._pool, self._function = pool, partial(_iter_result, function)
        self._call_counter, self._is_warm = count(1), False
        self._process_count = min(count_usable_cores(), _MAX_PROCESS_COUNT)
        self._process_slots = threading.Semaphore(self._process_count)

    def try_call(self, item: T) -> R | None:
        """Return `function(item)`, or None if the caller has to compute it.

        It is None on few cores, before the warm-up has ended, and if the call or process fails.
        """
        if self._is_warm:
            return self._call(item)
        has_enough_cores = self._process_count >= self._pool.min_offload_cores
        if has_enough_cores and next(self._call_counter) == MIN_CALL_COUNT:
            for _ in range(self._process_count):
                threading.Thread(target=self._warm_up, args=[item], daemon=True).start()
        return None

    def _warm_up(self, item: T) -> None:
        with suppress(AffectmapError):  # The job has ended, and has closed the pool.
            self._call(item)

    def _call(self, item: T) -> R | None:
        # An OSError means that the system refuses a further process.
        with self._process_slots, suppress(ProcessExitedError, OSError):
            [(result,)] = self._pool.iter_replies(self._function, item, keep_function=True)
            self._is_warm = True
            return result
        return None


def _iter_result(function: Callable[[T], R], item: T) -> Iterator[tuple[R | None]]:
    try:
        yield (function(item),)
    except AffectmapError:  # The caller raises it again, and this process stays usable.
        yield (None,)
