"""The HTTP layer on real sockets, over an Admission that the test controls."""

import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from sandbox.waiting import wait_for
from tests.integration.serving import Caller
from webhook.cluster.certificates import LOOPBACK, Pair, renewed
from webhook.server.admission import Answer, NotSynced, WouldBlock
from webhook.server.app import create_app
from webhook.server.cells import Table
from webhook.server.listener import Listener, bind
from webhook.server.metrics import Recorder, Totals
from webhook.server.routes import MAX_BODY, Routes

HALF_A_BODY = b"POST /mutate HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n\r\n{"
HALF_A_CHUNK = b"POST /mutate HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n64\r\n{"


class Measuring:
    """Answers with the length of the body, unless the body asks for something else."""

    def __init__(self):
        self.claims, self.release = [], threading.Event()

    def answer(self, phase, body, blocking=True):
        if body == b"claim":
            if not blocking:
                raise WouldBlock
            self.claims.append(body)
            self.release.wait(60)
        if body == b"unsynced":
            raise NotSynced
        if body == b"bug":
            raise ZeroDivisionError
        text = f"{phase} {len(body)}".encode()
        return Answer(text, "Pod", "patched")


@pytest.fixture
def served():
    made, table, admission = renewed({}, LOOPBACK, datetime.now(UTC)), Table(), Measuring()
    routes = Routes(admission, create_app(lambda: None, Totals([table])), Recorder(table), print)
    with bind("127.0.0.1", 0) as bound:
        listener = Listener(bound, Pair(made["tls.crt"], made["tls.key"]), routes.on_request)
        caller = Caller(bound.getsockname()[1], made["ca.crt"])
        yield SimpleNamespace(caller=caller, routes=routes, admission=admission)
        admission.release.set()
        listener.stop()
        assert listener.stopped.wait(30)


def in_chunks(body):
    return (body[start : start + 65536] for start in range(0, len(body), 65536))


@pytest.mark.parametrize("framed", [bytes, in_chunks])
def test_a_body_of_seven_mib_is_read_and_one_byte_more_gets_413(served, framed):
    assert served.caller.mutate(framed(b"x" * MAX_BODY)).data == b"mutate 7340032"
    refusal = served.caller.mutate(framed(b"x" * (MAX_BODY + 1)))
    assert (refusal.status, refusal.data) == (413, b"the body is over the limit of 7 MiB\n")


def test_a_huge_declared_length_gets_413_before_any_body_is_sent(served):
    with served.caller.raw(b"POST /mutate HTTP/1.1\r\nHost: a\r\nContent-Length: 99999999999\r\n\r\n") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_small_content_length_does_not_excuse_a_large_chunked_body(served):
    head = b"POST /mutate HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n"
    with served.caller.raw(head + b"%x\r\n%s\r\n0\r\n\r\n" % (MAX_BODY + 1, b"x" * (MAX_BODY + 1))) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "/validate", b"{}", 200),
        ("POST", "/mutate", b"unsynced", 503),
        ("POST", "/mutate", b"bug", 500),
        ("GET", "/mutate", None, 405),
        ("POST", "/metrics", b"{}", 405),
        ("GET", "/%ff%00/..", None, 404),
        ("GET", "/healthz", None, 200),
    ],
)
def test_each_kind_of_request_gets_its_status(served, method, path, body, status):
    assert served.caller.call(method, path, body).status == status


def test_calls_blocked_in_a_claim_hold_up_nobody_else(served):
    with ThreadPoolExecutor(100) as pool:
        blocked = [pool.submit(served.caller.mutate, b"claim") for _ in range(100)]
        wait_for(lambda: len(served.admission.claims) >= 64, "every claim thread to be taken")
        assert served.caller.mutate(b"{}").status == 200
        assert served.caller.ready()
        assert not any(call.done() for call in blocked)
        served.admission.release.set()
        assert {call.result().data for call in blocked} == {b"mutate 5"}


def test_silent_slow_and_dropped_connections_hold_up_nobody_else(served):
    held = [socket.create_connection(("127.0.0.1", served.caller.port)) for _ in range(150)]
    held += [served.caller.raw(sent) for sent in (b"POST /mut", HALF_A_BODY, HALF_A_CHUNK) for _ in range(50)]
    assert served.caller.mutate(b"{}").status == 200
    for connection in held:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()
    assert served.caller.mutate(b"{}").status == 200
    wait_for(lambda: served.caller.metric("toporoute_requests_total", code="400") == 100, "the bodies to be given up")


@pytest.mark.parametrize("sent", [HALF_A_BODY, HALF_A_CHUNK])
def test_a_stalled_body_gets_408_at_the_second_sweep(served, sent):
    with served.caller.raw(sent) as connection:
        served.routes.drop_stalled()
        assert served.caller.metric("toporoute_requests_total", code="408") == 0

        def swept():
            served.routes.drop_stalled()
            return served.caller.metric("toporoute_requests_total", code="408")

        wait_for(swept, "the body to be given up")
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 408")
