"""Under full load, stop this process's threads from interrupting one another.

Granian hands each request between its I/O thread and the Python thread four times. On one core,
Linux switches at every hand-over; under SCHED_BATCH each thread finishes its queue first, which
halves Granian's cost. It is wrong for a quiet server: beside a busy neighbour, every call then
waits out that neighbour's time slice (4 ms instead of 0.1 ms).
"""

import os
import sys
import time
from contextlib import suppress

# Of one core. A single caller that sends back to back uses about 0.65.
_BUSY = 0.8


class Pacer:
    def __init__(self) -> None:
        self._busy = False
        self._wall, self._cpu = time.monotonic(), time.process_time()

    def adjust(self) -> None:
        """Choose by the load since the last call."""
        wall, cpu = time.monotonic(), time.process_time()
        busy = cpu - self._cpu > _BUSY * (wall - self._wall)
        if busy != self._busy and sys.platform == "linux":
            for thread in os.listdir("/proc/self/task"):
                with suppress(OSError):  # The thread has ended, or the container runtime refuses.
                    os.sched_setscheduler(int(thread), os.SCHED_BATCH if busy else os.SCHED_OTHER, os.sched_param(0))
        self._busy, self._wall, self._cpu = busy, wall, cpu
