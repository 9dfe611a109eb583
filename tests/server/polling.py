"""Waiting for another thread or process."""

import time

TIMEOUT_SECONDS = 90


def wait_until(get_value):
    """Poll until `get_value()` is true, and return that value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := get_value()):
        assert time.monotonic() < deadline, f"still false after {TIMEOUT_SECONDS} s"
        time.sleep(0.03)
    return value
