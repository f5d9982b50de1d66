"""The life of one worker process: sync, serve, hand over, drain."""

import gc
import logging
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from functools import partial
from wsgiref.types import WSGIApplication

from prometheus_client.multiprocess import MultiProcessCollector

from webhook.cluster.certificates import Pair
from webhook.cluster.live import LiveCluster
from webhook.core.seating import rank_label
from webhook.server.admission import Admission
from webhook.server.app import create_app
from webhook.server.board import Board
from webhook.server.bodies import Bodies
from webhook.server.logs import DecisionLog
from webhook.server.metrics import Page, Recorder
from webhook.server.routes import Routes
from webhook.server.settings import Settings
from webhook.server.shadow import Shadow

_TICK_SECONDS = 0.1
# How long a retiring worker's connections get to finish a handshake and be closed with an answer.
_HANDOVER_SECONDS = 2.0
# How long it waits for a successor to appear. Granian replaces one that has died only after this worker has gone.
_SUCCESSOR_SECONDS = 30.0
# A booking takes up to 2 s.
_DRAIN_SECONDS = 5.0

_log = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: Settings, board: Board) -> None:
        # Granian sends SIGTERM whether or not a successor has synced, so it is held back, and passed on
        # as SIGINT when the time has come. Every thread inherits this.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        board.mark(os.getpid(), "started")
        self._settings = settings
        self._board = board
        self._recorder = recorder = Recorder()
        dropped = partial(recorder.count, "log_lines_dropped")
        self._decisions = DecisionLog(sys.stdout.buffer, board.log_turn.open("ab"), dropped)
        api = settings.api()
        live = partial(LiveCluster, one_topology=settings.one_topology, rescue_after=settings.rescue_after)
        self._cluster = cluster = live(api, shadow=settings.shadow) if api else None
        if cluster:
            cluster.dispatcher.on_booked = lambda rank: recorder.count("choices", rank_label(rank))
            cluster.dispatcher.on_started = recorder.started
            cluster.dispatcher.teller.on_moved = partial(recorder.count, "moves")
        counted = MultiProcessCollector(None)  # type: ignore[no-untyped-call]
        app = create_app(self._why_not_ready, Page(recorder, cluster.gauges if cluster else lambda: None, counted))
        admission = (Shadow if settings.shadow else Admission)(cluster, settings.one_topology)
        self._routes = Routes(app, admission, Bodies(), recorder, self._decisions.add)
        self._synced = threading.Event()
        self._retire_at = math.inf
        self._relieved = False

    def start(self) -> WSGIApplication:
        """Granian listens once this returns."""
        if self._cluster:
            self._cluster.start()
        threading.Thread(target=self._run, name="worker").start()
        # The first workers answer probes while they sync. A later one is in a pod that is already Ready.
        if self._board.has("ready"):
            self._synced.wait()
        self._recorder.certificate_expiry(Pair(self._board.pem.read_bytes(), b"").expiry.timestamp())
        self._board.mark(os.getpid(), "listening")
        return self._routes

    def _why_not_ready(self) -> str | None:
        if self._board.has("leaving"):
            return "shutting down"
        return None if self._board.has("ready") else "still reading the cluster's state"

    def _run(self) -> None:
        serving, parent = threading.main_thread(), multiprocessing.parent_process()
        assert serving.ident and parent
        try:
            while serving.is_alive() and parent.is_alive() and not self._is_dismissed():
                self._note_sync()
                self._recorder.flush()
                if self._board.has("leaving"):
                    self._routes.close_connections()
                time.sleep(_TICK_SECONDS)
            if serving.is_alive():
                signal.pthread_kill(serving.ident, signal.SIGINT)
            serving.join(_DRAIN_SECONDS)
            if self._cluster:
                self._cluster.stop()
            self._recorder.flush()
            self._decisions.flush()
        except Exception:
            _log.exception("the worker failed")
        finally:
            os._exit(0)  # Granian would wait for a stalled request without end.

    def _note_sync(self) -> None:
        if not self._synced.is_set() and (self._cluster is None or self._cluster.synced.is_set()):
            gc.freeze()  # A full collection would walk the whole snapshot while requests wait.
            self._board.mark(os.getpid(), "synced")
            self._synced.set()
        if self._synced.is_set() and self._cluster:
            self._recorder.snapshot_age(self._cluster.age())

    def _is_dismissed(self) -> bool:
        board, now = self._board, time.monotonic()
        if signal.SIGTERM not in signal.sigpending():
            return False
        if board.has("stopping") or os.getpid() not in board.workers("retiring"):
            return True
        if not self._relieved:
            listening = board.workers("listening")
            if len(listening) > self._settings.workers:
                self._routes.close_connections()
                self._relieved, self._retire_at = True, now + _HANDOVER_SECONDS
            elif self._retire_at == math.inf or board.workers("started") - listening:
                self._retire_at = now + _SUCCESSOR_SECONDS
        return now > self._retire_at
