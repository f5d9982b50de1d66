"""One Granian HTTP server, with one certificate, on a socket that someone else owns.

This drives the worker class beneath `granian.Granian`, and is the only module that does. That gives:
- callbacks on one Python thread, so a slow body costs no thread and a request costs no coroutine;
- a second server in the same process, so a new certificate costs no second copy of the cluster's state;
- one accept queue for all of them, where Granian's queue for each worker is reset when that worker stops.
"""

import os
import socket
import tempfile
import threading
from collections.abc import Callable
from typing import Any

from granian import _granian
from granian.http import HTTP1Settings
from granian.rsgi import HTTPProtocol, Scope

from webhook.cluster.certificates import Pair

_BACKLOG = 4096
# This also times idle connections. The API server drops its own after 90 s, and does not
# repeat a POST that meets a connection as we close it.
IDLE_SECONDS = 120
# Granian answers 503 once this many callbacks have been waiting for this many milliseconds.
_BACKPRESSURE = (8192, 5000, 503)
# Granian's type stubs lag behind these constructors.
_native: Any = _granian


def bind(host: str, port: int) -> socket.socket:
    family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    bound = socket.socket(family, kind, protocol)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    bound.bind(address)
    bound.listen(_BACKLOG)
    return bound


class Listener:
    def __init__(self, bound: socket.socket, pair: Pair, on_request: Callable[[HTTPProtocol, Scope], None]) -> None:
        self.pair = pair
        self.stopped = threading.Event()
        self._descriptor = os.dup(bound.fileno())  # Granian closes it.
        self._signal = _native.WorkerSignal()
        self._signal.add_cb(self.stopped.set)
        # Granian reads files. A private copy cannot be swapped between our check and its read.
        with tempfile.NamedTemporaryFile() as certificate, tempfile.NamedTemporaryFile() as key:
            os.write(certificate.fileno(), pair.certificate)
            os.write(key.fileno(), pair.key)
            worker = _native.RSGIWorker(
                worker_id=1,
                sock=(None, _native.SocketHolder(self._descriptor, False, _BACKLOG)),
                ipc=None,
                threads=1,
                blocking_threads=1,
                py_threads=1,
                py_threads_idle_timeout=0,
                py_loopback_thread=False,
                backpressure=_BACKPRESSURE,
                http_mode="1",
                http1_opts=HTTP1Settings(header_read_timeout=IDLE_SECONDS * 1000),
                websockets_enabled=False,
                ssl_enabled=True,
                ssl_cert=certificate.name,
                ssl_key=key.name,
                ssl_protocol_min="tls1.3",
            )
            worker.serve_str(_native.App(on_request, on_request), None, self._signal)

    def stop_accepting(self) -> None:
        """Leave new connections to other listeners. Unlike `stop`, this lets handshakes finish."""
        # Granian has no call for this, so its descriptor is pointed at a socket that nobody dials.
        with socket.create_server(("127.0.0.1", 0)) as unused:
            unused.setblocking(False)
            os.dup2(unused.fileno(), self._descriptor, inheritable=False)

    def stop(self) -> None:
        """Close idle connections, and set `stopped` once the requests under way are answered."""
        self._signal.set()
