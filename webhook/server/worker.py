"""The life of one worker process: sync, serve, follow the certificate, drain."""

import gc
import logging
import math
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import FrameType
from typing import IO

from webhook.cluster.api import Api
from webhook.cluster.certificates import Pair
from webhook.cluster.certificates_secret import SecretCertificate
from webhook.cluster.live import LiveCluster
from webhook.core.seating import rank_label
from webhook.server.admission import Admission
from webhook.server.app import create_app
from webhook.server.cells import Table
from webhook.server.listener import Listener
from webhook.server.logs import DecisionLog
from webhook.server.metrics import Recorder, Totals, has_synced
from webhook.server.pacing import Pacer
from webhook.server.routes import Routes
from webhook.server.shadow import Shadow
from webhook.server.tls import CertificateSource, DirectoryCertificate

_TICK_SECONDS = 0.1
# How long the old certificate's connections get to finish a handshake and be closed with an answer.
_HANDOVER_SECONDS = 2.0
# The longest that the API server waits for a webhook. A body is dropped after one to two of these.
_STALL_SECONDS = 30.0
# A booking takes up to 2 s.
DRAIN_SECONDS = 5.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    use_cluster: bool
    kubeconfig: str | None
    cert_dir: Path
    cert_secret: str | None
    one_topology: bool
    rescue_after: float
    shutdown_delay: float
    shadow: bool = False

    def api(self) -> Api | None:
        return Api(self.kubeconfig) if self.use_cluster else None

    def certificate(self, api: Api | None) -> CertificateSource:
        if api and self.cert_secret:
            return SecretCertificate(api, self.cert_secret)
        return DirectoryCertificate(self.cert_dir)


class Worker:
    def __init__(
        self, settings: Settings, bound: socket.socket, tables: Sequence[Table], index: int, log_turn: IO[bytes]
    ) -> None:
        self._settings = settings
        self._bound = bound
        self._tables = tables
        self._recorder = Recorder(tables[index])
        self._replaces_another = has_synced(tables[index])
        self._decisions = DecisionLog(sys.stdout.buffer, log_turn, partial(self._recorder.count, "log_lines_dropped"))
        api = settings.api()
        self._source = settings.certificate(api)
        live = partial(LiveCluster, one_topology=settings.one_topology, rescue_after=settings.rescue_after)
        self._cluster = cluster = live(api, shadow=settings.shadow) if api else None
        if cluster:
            cluster.dispatcher.on_booked = lambda rank: self._recorder.count("choices", rank_label(rank))
            cluster.dispatcher.on_started = self._recorder.started
            cluster.dispatcher.teller.on_moved = partial(self._recorder.count, "moves")
        app = create_app(self._why_not_ready, Totals(tables, cluster.gauges if cluster else lambda: None))
        admission = (Shadow if settings.shadow else Admission)(cluster, settings.one_topology)
        self._routes = Routes(admission, app, self._recorder, self._decisions.add)
        self._synced = False
        self._pair: Pair | None = None
        self._listener: Listener | None = None
        self._retiring: Listener | None = None
        self._retire_at = 0.0
        self._stop_at = math.inf

    def run(self, supervisor: int, first_pair: Pair) -> None:
        """Serve until told to stop, or until the process `supervisor` is gone."""
        signal.signal(signal.SIGTERM, self._on_signal)
        signal.signal(signal.SIGINT, self._on_signal)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        if self._replaces_another:
            self._recorder.count("worker_restarts")
        threading.Thread(target=self._follow_certificate, args=(first_pair,), name="certificate", daemon=True).start()
        if self._cluster:
            self._cluster.start()
        sweep_at = 0.0
        pacer = Pacer()
        while (now := time.monotonic()) < self._stop_at and os.getppid() == supervisor:
            self._note_sync()
            # The first workers answer probes while they sync. A replacement is in a pod that is
            # already Ready, so it leaves connections to the other workers, or in the queue.
            if self._synced or not self._replaces_another:
                self._listen(now)
            self._routes.keep_alive(self._stop_at == math.inf and self._retiring is None)
            if now > sweep_at:
                self._routes.drop_stalled()
                sweep_at = now + _STALL_SECONDS
            time.sleep(_TICK_SECONDS)
            pacer.adjust()
        self._drain()

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        delay = self._settings.shutdown_delay if number == signal.SIGTERM else 0.0
        self._stop_at = min(self._stop_at, time.monotonic() + delay)

    def _why_not_ready(self) -> str | None:
        if self._stop_at != math.inf:
            return "shutting down"
        return None if all(map(has_synced, self._tables)) else "still reading the cluster's state"

    def _note_sync(self) -> None:
        if not self._synced and (self._cluster is None or self._cluster.synced.is_set()):
            gc.freeze()  # A full collection would walk the whole snapshot while requests wait.
            self._synced = True
            self._recorder.synced()
        if self._synced and self._cluster:
            self._recorder.snapshot_age(self._cluster.age())

    def _listen(self, now: float) -> None:
        pair = self._pair
        if self._retiring:
            if now > self._retire_at:
                self._retiring.stop()
                self._retiring = None
        elif pair and (self._listener is None or self._listener.pair != pair):
            self._recorder.certificate_expiry(pair.expiry.timestamp())
            self._retiring, self._listener = self._listener, Listener(self._bound, pair, self._routes.on_request)
            if self._retiring:
                self._retiring.stop_accepting()
                self._retire_at = now + _HANDOVER_SECONDS
                _log.info("serving a new certificate, valid until %s", f"{pair.expiry:%Y-%m-%d}")

    def _follow_certificate(self, first_pair: Pair) -> None:
        reported = None
        while True:
            try:
                self._pair, reported = self._source.load(), None
            except Exception as error:  # If this thread ended, the certificate would expire unnoticed.
                self._pair = self._pair or first_pair
                self._recorder.count("certificate_errors")
                if str(error) != reported:
                    reported = str(error)
                    _log.warning("keeping the last good certificate: %s", error)
            time.sleep(self._source.poll_seconds)

    def _drain(self) -> None:
        listeners = [each for each in (self._listener, self._retiring) if each]
        for listener in listeners:
            listener.stop()
        deadline = time.monotonic() + DRAIN_SECONDS
        for listener in listeners:
            listener.stopped.wait(deadline - time.monotonic())
        if self._cluster:
            self._cluster.stop()
        self._decisions.flush()
