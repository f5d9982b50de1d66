"""The parent process: it holds the socket and the counters, and replaces workers that die.

It has no threads, so it can fork: workers share its imports' memory and start in milliseconds.
"""

import gc
import logging
import math
import os
import resource
import signal
import socket
import tempfile
import time
from contextlib import suppress
from types import FrameType
from typing import NoReturn

from webhook.cluster.certificates import Pair
from webhook.server.cells import Table
from webhook.server.worker import DRAIN_SECONDS, Settings, Worker

_TICK_SECONDS = 0.05
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# After this many deaths in a row, each this soon after the start, the fault is for the kubelet to show.
_QUICK_DEATHS = 5
_QUICK_SECONDS = 5.0
# The usual soft limit of 1,024 would let that many silent connections lock everyone out.
_OPEN_FILES = 65_536

_log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, settings: Settings, bound: socket.socket, pair: Pair, workers: int) -> None:
        self._settings = settings
        self._bound = bound
        self._pair = pair
        self._tables = [Table() for _ in range(workers)]
        self._log_turn = tempfile.TemporaryFile()  # noqa: SIM115 - open for as long as the process lives
        self._workers: dict[int, tuple[int, float]] = {}  # By pid: its table, and when it started.
        self._quick_deaths = [0] * workers
        self._kill_at = math.inf

    def run(self) -> int:
        """Serve until a signal comes, and return the exit status."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
        for number in _STOP_SIGNALS:
            signal.signal(number, self._stop)
        gc.freeze()  # A collection in a worker would write to, and so copy, every shared page.
        for index in range(len(self._tables)):
            self._start(index)
        while self._workers:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid in self._workers:
                self._replace(pid, os.waitstatus_to_exitcode(status))
            elif time.monotonic() > self._kill_at:
                self._stop(signal.SIGKILL, None)
            time.sleep(_TICK_SECONDS)
        return int(max(self._quick_deaths) >= _QUICK_DEATHS)

    def _stop(self, number: int, _: FrameType | None) -> None:
        delay = self._settings.shutdown_delay if number == signal.SIGTERM else 0.0
        self._kill_at = min(self._kill_at, time.monotonic() + delay + DRAIN_SECONDS + 1)
        for pid in self._workers:
            with suppress(ProcessLookupError):  # The signal came between its reaping and its removal.
                os.kill(pid, number)

    def _replace(self, pid: int, status: int) -> None:
        index, started = self._workers.pop(pid)
        if self._kill_at != math.inf:
            return
        quick = time.monotonic() - started < _QUICK_SECONDS
        self._quick_deaths[index] = self._quick_deaths[index] + 1 if quick else 0
        if self._quick_deaths[index] >= _QUICK_DEATHS:
            _log.error("giving up: %d workers in a row died as they started", _QUICK_DEATHS)
            self._stop(signal.SIGINT, None)
        else:
            _log.error("worker %d ended with status %d; starting another", pid, status)
            self._start(index)

    def _start(self, index: int) -> None:
        # Held back until the child has handlers of its own and we know its pid.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        if self._kill_at == math.inf:
            supervisor = os.getpid()
            pid = os.fork() or self._work(index, supervisor)
            self._workers[pid] = index, time.monotonic()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)

    def _work(self, index: int, supervisor: int) -> NoReturn:
        try:
            Worker(self._settings, self._bound, self._tables, index, self._log_turn).run(supervisor, self._pair)
        except BaseException:
            _log.exception("the worker failed")
            os._exit(1)
        os._exit(0)
