"""Waiting for a condition instead of sleeping."""

import time


def wait_until(condition, timeout=30):
    """Call `condition` until it returns something truthy, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            name = getattr(condition, "__qualname__", condition)
            raise TimeoutError(f"{name} still gave {value!r} after {timeout} seconds.")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
