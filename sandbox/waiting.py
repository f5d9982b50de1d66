"""Polling, for a cluster that gets there eventually."""

import time
from collections.abc import Callable


def wait_for[T](condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """Return the first truthy result of `condition`, or raise TimeoutError naming `what`."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        # Most waits are short; a long one should leave the CPU to what it waits for.
        pause = min(pause * 1.5, 0.1)
    return result
