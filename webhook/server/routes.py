"""From an HTTP request to its answer.

Granian calls all of this on one thread, so nothing here may wait: bodies arrive by callback,
and a review that must call the API server moves to a pool.
"""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter

from flask import Flask, Response
from granian.rsgi import HTTPProtocol, Scope
from werkzeug.test import create_environ

from webhook.server.admission import Admission, BadReview, NotSynced, Phase, WouldBlock
from webhook.server.metrics import Recorder
from webhook.server.shadow import Shadow

# A review holds up to two objects of 3 MiB.
MAX_BODY = 7 * 1024 * 1024
# A sender that is cut off mid-body sees a reset instead of our 413, so up to this much is read and discarded.
_MAX_DISCARD = 4 * MAX_BODY
_BOOKING_THREADS = 64
_PHASES: dict[str, Phase] = {"/mutate": "mutate", "/validate": "validate"}
_JSON = [("content-type", "application/json")]
_CLOSE = [("connection", "close")]

_log = logging.getLogger(__name__)


class Routes:
    def __init__(
        self, admission: Admission | Shadow, app: Flask, recorder: Recorder, log: Callable[[bytes], None]
    ) -> None:
        self._admission = admission
        self._app = app
        self._recorder = recorder
        self._log = log
        self._bookings = ThreadPoolExecutor(_BOOKING_THREADS, thread_name_prefix="book")
        self._headers = _JSON
        # Each request whose body is still arriving, with the way to cancel the read.
        self._reading: dict[HTTPProtocol, tuple[Phase, Callable[[], None] | None]] = {}
        self._seen_reading: set[HTTPProtocol] = set()

    def keep_alive(self, keep: bool) -> None:
        """Closing a connection with an answer is the only way that cannot race with the caller's next request."""
        self._headers = _JSON if keep else _JSON + _CLOSE

    def on_request(self, request: HTTPProtocol, scope: Scope) -> None:
        phase = _PHASES.get(scope.path)
        if phase is None or scope.method != "POST":
            self._to_flask(request, scope, wrong_method=phase is not None)
            return
        started = perf_counter()
        length = scope.headers.get("content-length")
        if length is not None and int(length) <= MAX_BODY:
            on_body = partial(self._answer, request, phase, started)
            self._reading[request] = phase, request.read(on_body, partial(self._cut_short, request, phase))
        elif length is not None and int(length) > _MAX_DISCARD:
            self._too_large(request, phase)
        else:
            self._read_in_pieces(request, phase, started)

    def drop_stalled(self) -> None:
        """Give up on the bodies that were already arriving at the previous call."""
        for request in self._seen_reading:
            if reading := self._reading.get(request):
                phase, cancel = reading
                self._refuse(request, phase, 408, "the body took too long to arrive")
                if cancel:
                    cancel()
        self._seen_reading = set(self._reading)

    def _answer(self, request: HTTPProtocol, phase: Phase, started: float, body: bytes, blocking: bool = False) -> None:
        self._reading.pop(request, None)
        try:
            answer = self._admission.answer(phase, body, blocking)
        except WouldBlock:
            self._bookings.submit(self._answer, request, phase, started, body, True)
        except BadReview as error:
            self._refuse(request, phase, 400, str(error))
        except NotSynced:
            self._refuse(request, phase, 503, "toporoute is still reading the cluster's state; try again")
        except Exception:
            _log.exception("cannot answer a review on /%s", phase)
            self._refuse(request, phase, 500, "toporoute failed on this review; its log has the cause")
        else:
            self._recorder.answered(phase, answer, perf_counter() - started)
            request.write_bytes(200, self._headers, answer.body)
            if answer.log is not None:
                self._log(answer.log)

    def _read_in_pieces(self, request: HTTPProtocol, phase: Phase, started: float) -> None:
        _Pieces(
            request,
            on_read=lambda cancel: self._reading.update({request: (phase, cancel)}),
            on_body=partial(self._answer, request, phase, started),
            on_too_large=partial(self._too_large, request, phase),
            on_error=partial(self._cut_short, request, phase),
        ).read()

    def _cut_short(self, request: HTTPProtocol, phase: Phase) -> None:
        self._refuse(request, phase, 400, "the body ended early")

    def _too_large(self, request: HTTPProtocol, phase: Phase) -> None:
        self._refuse(request, phase, 413, f"the body is over the limit of {MAX_BODY >> 20} MiB")

    def _refuse(self, request: HTTPProtocol, phase: Phase, status: int, message: str) -> None:
        self._reading.pop(request, None)
        self._recorder.count("requests", phase, str(status))
        headers = [("content-type", "text/plain; charset=utf-8"), *_CLOSE]
        request.write_bytes(status, headers, message.encode(errors="replace") + b"\n")

    def _to_flask(self, request: HTTPProtocol, scope: Scope, wrong_method: bool) -> None:
        if wrong_method:
            request.write_str(405, [("allow", "POST"), *_CLOSE], "POST an AdmissionReview here\n")
            return
        environ = create_environ(method=scope.method) | {"PATH_INFO": scope.path.encode().decode("latin-1")}
        response = Response.from_app(self._app, environ, buffered=True)
        request.write_bytes(response.status_code, [*response.headers, *self._headers[1:]], response.get_data())


class _Pieces:
    """Reads a body whose length is unknown or too great, and never holds more than the limit."""

    def __init__(
        self,
        request: HTTPProtocol,
        on_read: Callable[[Callable[[], None]], None],
        on_body: Callable[[bytes], None],
        on_too_large: Callable[[], None],
        on_error: Callable[[], None],
    ) -> None:
        self._reader = request.reader()
        self._on_read = on_read
        self._on_body = on_body
        self._on_too_large = on_too_large
        self._on_error = on_error
        self._body = bytearray()
        self._size = 0

    def read(self) -> None:
        self._on_read(self._reader.read(self._on_piece, self._on_error))

    def _on_piece(self, piece: bytes, last: bool) -> None:
        self._size += len(piece)
        if self._size <= MAX_BODY:
            self._body += piece
        if not last and self._size <= _MAX_DISCARD:
            self.read()
        elif self._size > MAX_BODY:
            self._on_too_large()
        else:
            self._on_body(bytes(self._body))
