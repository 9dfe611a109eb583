import os
import socket
import threading
import time
from itertools import count, islice

import numpy as np
import pytest
from distributed import LocalCluster

from affectmap import AffectmapError, InputError
from affectmap.utils import parallel
from affectmap.utils.parallel import parallel_map

_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.mark.parametrize("processes", [False, True])
def test_parallel_map_keeps_the_order_and_raises_a_tasks_error(processes):
    def invert(number):
        time.sleep(number / 100)
        return 1 / number, os.getpid()

    results = parallel_map(invert, [8, 1, 2, 0, 4], workers=2, processes=processes)
    values, process_ids = zip(*islice(results, 3), strict=True)
    assert values == (0.125, 1, 0.5)
    assert (os.getpid() not in process_ids) == processes
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize(("workers", "max_read_count"), [(1, 1), (2, 9)])
def test_parallel_map_reads_a_bounded_number_of_items_ahead(workers, max_read_count):
    numbers = count()
    next(parallel_map(lambda _: time.sleep(0.02), numbers, workers=workers))
    assert next(numbers) <= max_read_count


def test_parallel_map_on_a_cluster_waits_for_a_worker_and_reports_a_lost_scheduler(
    caplog, monkeypatch
):
    monkeypatch.setattr(parallel, "_CONNECT_TIMEOUT_SECONDS", 2)
    with LocalCluster(n_workers=0, processes=False, protocol="tcp", **_LOOPBACK) as workers:
        threading.Timer(1, workers.scale, [1]).start()
        results = parallel_map(len, [(abs, -1)] * 10_000, cluster=workers.scheduler_address)
        assert next(results) == 2
        assert "no workers yet" in caplog.text
    with pytest.raises(AffectmapError, match="stopped answering"):
        list(results)


def test_parallel_map_on_a_cluster_keeps_arrays_aligned():
    items = [("x" * shift, np.ones(100_000, np.float32)) for shift in range(4)]
    with LocalCluster(n_workers=1, processes=False, protocol="tcp", **_LOOPBACK) as workers:
        replies = parallel_map(
            lambda item: (item[1].flags.aligned, *item), items, cluster=workers.scheduler_address
        )
        assert [(is_aligned, array.flags.aligned) for is_aligned, _, array in replies] == [
            (True, True)
        ] * 4


def test_parallel_map_on_a_cluster_reports_an_unreachable_scheduler(monkeypatch):
    monkeypatch.setattr(parallel, "_CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            list(
                parallel_map(abs, [1], cluster=f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}")
            )


@pytest.mark.parametrize(
    ("content", "expected"), [("max 100000\n", 64), ("250000 100000\n", 3), (None, 64)]
)
def test_count_usable_cores_follows_the_container_quota(tmp_path, monkeypatch, content, expected):
    if content:
        (tmp_path / "cpu.max").write_text(content)
    monkeypatch.setattr(parallel, "_CPU_QUOTA_PATH", tmp_path / "cpu.max")
    monkeypatch.setattr(parallel, "_read_cpu_quota", parallel._read_cpu_quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert parallel.count_usable_cores() == expected
