"""An ordered parallel map over threads, processes or a Dask cluster, in bounded memory."""

import logging
import math
import os
import pickle
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from affectmap.errors import AffectmapError, InputError

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
R = TypeVar("R")

_CPU_QUOTA_PATH = Path("/sys/fs/cgroup/cpu.max")  # "QUOTA PERIOD", or "max PERIOD" for no quota.
_SPARE_THREAD_COUNT = 2
_PENDING_TASKS_PER_WORKER = 4
_PENDING_TASKS_PER_PROCESS = 64  # Their durations vary widely, and they are pickled only when due.
_CONNECT_TIMEOUT_SECONDS = 10
_IDLE_PROCESS_TIMEOUT_SECONDS = 300
_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

logger = logging.getLogger("affectmap")


def parallel_map(
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    workers: int | None = None,
    processes: bool = False,
    cluster: str | None = None,
) -> Iterator[R]:
    """Apply `function` to `items` in parallel, reading only a few items per worker ahead.

    Args:
        function: For processes or a cluster, it must pickle, as must the items and results.
        items: For a cluster, any paths in them must be absolute.
        workers: The number of local workers. The default keeps all cores busy. A single worker
            runs in the calling thread, and reads no item ahead.
        processes: Whether local workers are processes instead of threads.
        cluster: The address of a Dask scheduler, whose workers replace the local ones.

    Yields:
        The results, in the order of `items`.

    Raises:
        InputError: No scheduler answers at `cluster`.
        AffectmapError: The cluster fails during the run.
    """
    worker_count = workers or (count_usable_cores() if processes else count_worker_threads())
    if cluster:
        yield from _map_on_cluster(function, items, cluster)
    elif worker_count == 1:
        yield from map(function, items)
    elif processes:
        yield from _map_in_processes(function, items, worker_count)
    else:
        with open_thread_pool(worker_count) as pool:
            yield from ordered_map(pool, function, items, _PENDING_TASKS_PER_WORKER * worker_count)


def count_usable_cores() -> int:
    """Return how many cores this process may use, which a scheduler or a container can limit."""
    if hasattr(os, "sched_getaffinity"):
        return min(len(os.sched_getaffinity(0)), _read_cpu_quota())
    return os.cpu_count() or 1


@cache
def _read_cpu_quota() -> int:
    """Return the cores that `docker --cpus` allows. Importing joblib for it would take 0.1 s."""
    with suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA_PATH.read_text().split())
        return math.ceil(quota / period)
    return sys.maxsize


def count_worker_threads() -> int:
    """Return how many threads keep all cores busy, although some wait for the GIL or a pipe."""
    core_count = count_usable_cores()
    return core_count + _SPARE_THREAD_COUNT if core_count > 1 else 1


@contextmanager
def open_thread_pool(count: int) -> Iterator[Executor]:
    """Yield a thread pool that cancels queued tasks on exit, so that Ctrl-C is prompt."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def ordered_map(
    pool: Executor,
    function: Callable[[T], R],
    items: Iterable[T],
    max_pending: int | Callable[[], int],
    weight: Callable[[T], int] = lambda _: 1,
) -> Iterator[R]:
    """Like `Executor.map`, but it takes only `max_pending` items more than it has yielded.

    `max_pending` is a function if the pool can grow. With `weight`, an item counts as several.
    """
    pending: deque[tuple[Future[R], int]] = deque()
    total_weight = 0
    for item in items:
        pending.append((pool.submit(function, item), weight(item)))
        total_weight += pending[-1][1]
        max_weight = max_pending() if callable(max_pending) else max_pending
        while pending and (total_weight > max_weight or pending[0][0].done()):
            future, item_weight = pending.popleft()
            total_weight -= item_weight
            yield future.result()
    while pending:
        yield pending.popleft()[0].result()


def iter_batches(items: Iterable[T], size: int, weight: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield lists of consecutive items, each ending once its total weight reaches `size`."""
    batch, total_weight = [], 0
    for item in items:
        batch.append(item)
        if (total_weight := total_weight + weight(item)) >= size:
            yield batch
            batch, total_weight = [], 0
    if batch:
        yield batch


def _map_in_processes(
    function: Callable[[T], R], items: Iterable[T], worker_count: int
) -> Iterator[R]:
    # Unlike multiprocessing, loky needs no main guard in the caller's script.
    from joblib.externals.loky import get_reusable_executor

    thread_count = str(max(count_usable_cores() // worker_count, 1))
    pool = get_reusable_executor(
        worker_count,
        timeout=_IDLE_PROCESS_TIMEOUT_SECONDS,
        initializer=exit_with_parent,
        initargs=(os.getpid(),),
        env={name: os.environ.get(name, thread_count) for name in _THREAD_COUNT_VARIABLES},
    )
    try:
        with warnings.catch_warnings():
            # loky mistakes the import of torch for a memory leak, and restarts the worker.
            warnings.filterwarnings("ignore", "A worker stopped while")
            yield from ordered_map(pool, function, items, _PENDING_TASKS_PER_PROCESS * worker_count)
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise


def exit_with_parent(parent_pid: int) -> None:
    """Start a thread that ends this process once its parent has exited."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(1)
        os._exit(1)

    if os.name == "posix":  # Only there is an orphan process reparented.
        threading.Thread(target=poll_parent, daemon=True).start()


def _map_on_cluster(function: Callable[[T], R], items: Iterable[T], address: str) -> Iterator[R]:
    """Workers may join or leave: the scheduler reassigns the tasks of one that dies."""
    with ExitStack() as exit_stack, _connect(address) as client:
        import cloudpickle
        from distributed import KilledWorker
        from distributed.comm.core import CommClosedError
        from distributed.utils import silence_logging_cmgr

        @lru_cache(maxsize=1)
        def count_threads(_second: int) -> int:
            return sum(client.nthreads().values())

        def get_max_pending() -> int:
            return _PENDING_TASKS_PER_WORKER * max(count_threads(int(time.monotonic())), 2)

        # As bytes: Dask's own transfer can misalign arrays, and NumPy then sums in another order.
        tasks = (cloudpickle.dumps(partial(function, item)) for item in items)
        try:
            if not client.nthreads():
                logger.warning("The cluster at %s has no workers yet. Waiting for one.", address)
            replies = ordered_map(
                client.get_executor(pure=False), _run_pickled_task, tasks, get_max_pending
            )
            yield from map(pickle.loads, replies)
        except KilledWorker:
            raise AffectmapError(
                f"Several workers of the cluster at {address} died on the same task. "
                "See their logs: they may need more memory."
            ) from None
        except Exception as error:
            if client.status == "running" and not isinstance(
                error, CancelledError | CommClosedError
            ):
                raise
            # Closing a client that is trying to reconnect would log a traceback.
            exit_stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
            raise AffectmapError(
                f"The Dask scheduler at {address} stopped answering. Start it and run again."
            ) from None


def _run_pickled_task(task: bytes) -> bytes:
    return pickle.dumps(pickle.loads(task)())


def _connect(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            'A cluster needs Dask, here and on its workers: pip install ".[cluster]"'
        ) from None
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). "
            "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from None
