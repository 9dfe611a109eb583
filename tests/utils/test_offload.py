import os
import sys
import time
from dataclasses import dataclass

import pytest

from affectmap import InputError
from affectmap.utils import offload
from affectmap.utils.offload import MIN_CALL_COUNT, Offloader
from affectmap.utils.process_pool import ProcessPool

COMMAND = (sys.executable, "-c", "from affectmap.utils.process_pool import *; serve_tasks()")


@dataclass
class CallCounter:
    """Its count restarts if it is pickled again."""

    call_count: int = 0

    def __call__(self, action):
        if action == "crash":
            os._exit(139)
        if action == "raise":
            raise InputError("The item is invalid.")
        self.call_count += 1
        return os.getpid(), self.call_count


@pytest.fixture
def pool():
    with ProcessPool(COMMAND) as pool:
        yield pool


def make_offloader(pool, monkeypatch, core_count):
    monkeypatch.setattr(offload, "count_usable_cores", lambda: core_count)
    return Offloader(pool, CallCounter())


@pytest.fixture
def warm_offloader(pool, monkeypatch):
    pool.min_offload_cores = 1
    offloader, deadline = make_offloader(pool, monkeypatch, 1), time.monotonic() + 60
    assert not any(offloader.try_call("count") for _ in range(MIN_CALL_COUNT))
    while not offloader.try_call("count"):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return offloader


def test_offloader_keeps_its_function_between_other_tasks(warm_offloader, pool):
    pid, call_count = warm_offloader.try_call("count")
    assert list(pool.iter_replies(range, 3)) == [0, 1, 2]
    assert warm_offloader.try_call("count") == (pid, call_count + 1)
    assert pid != os.getpid()


@pytest.mark.parametrize(("action", "is_same_process"), [("raise", True), ("crash", False)])
def test_offloader_returns_none_for_a_failed_call(warm_offloader, action, is_same_process):
    pid, _ = warm_offloader.try_call("count")
    assert warm_offloader.try_call(action) is None
    assert (warm_offloader.try_call("count")[0] == pid) == is_same_process


@pytest.mark.parametrize(
    ("core_count", "call_count", "expected"),
    [(3, 100, 0), (16, MIN_CALL_COUNT - 1, 0), (16, 100, 16), (128, 100, 32)],
)
def test_offloader_process_count(pool, monkeypatch, core_count, call_count, expected):
    offloader, warm_ups = make_offloader(pool, monkeypatch, core_count), []
    monkeypatch.setattr(offload.threading.Thread, "start", lambda thread: warm_ups.append(thread))
    for _ in range(call_count):
        offloader.try_call("count")
    assert len(warm_ups) == expected
