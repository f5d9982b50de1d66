"""Bursts, callers that stall, and a long run."""

import contextlib
import socket
import ssl
import struct
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import yaml

from bench import workloads
from bench.equivalence import Unsound
from bench.report import Row, Table, at_most, duration
from bench.rig import Load, Rig, Server
from sandbox.webhook import INSTALL
from webhook.core import names
from webhook.core.inventory.ledger import read_ledger

_STALLED = 200  # Of each of three kinds, which stays under the usual limit of 1,024 open files.
_HEAD = b"POST /mutate HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: 5000\r\n\r\n"


def burst(rig: Rig) -> Table:
    """500 creates at once, each on a fresh TLS connection."""
    callers = rig.size(500, 100)
    hooks = [hook for obj in yaml.safe_load_all(INSTALL.read_text()) for hook in obj.get("webhooks", [])]
    timeout = min(hook["timeoutSeconds"] for hook in hooks)
    creates = {
        "Pods": workloads.pod(),
        "JobSets": workloads.head_and_workers(),
    }
    rows = []
    nodes = 60 * callers  # A hundred nodes have room for two gangs.
    with rig.standin(nodes) as standin, rig.toporoute(standin) as server:
        stored = rig.admit(server, workloads.numbered(workloads.gang("2x4|4x4|4x8", 2), 1))
        creates["first pods of gangs, each booking a slice"] = workloads.first_pod(stored)
        for name, workload in creates.items():
            flags = {"connections": callers, "count": callers, "fresh": True, "timeout": f"{timeout}s"}
            run = rig.load(server, [workloads.review(workload)], timeout, expect='"patch"', may_fail=True, **flags)
            failed = callers - run.requests
            figure = f"slowest {duration(run.slowest)}, {failed} failed"
            met = not failed and run.slowest < timeout / 5
            rows.append(Row(f"{callers} {name}", figure, f"{timeout} s", run.slowest / timeout, "under 0.2x", met))
        leases = rig.http.request("GET", f"{standin.url}/apis/coordination.k8s.io/v1/leases").json()["items"]
    texts = (lease["metadata"].get("annotations", {}).get(names.LEDGER, "") for lease in leases)
    placed = sum(len(read_ledger(text).bookings) for text in texts)
    rows.append(Row("those gangs with a booking in the ledger", f"{placed}", "", None, "all", placed == callers))
    note = (
        f"One burst each, handshakes included, against a server that has just started on {nodes:,} nodes. "
        "The ledger goes to the stand-in for the API server, which shares the load generator's core."
    )
    return Table("A burst on fresh connections", "Timeout", rows, note)


def slow_callers(rig: Rig) -> Table:
    """Other callers' latency beside slow, half-open and dropped connections."""
    rounds, seconds = rig.size((5, 2.0), (1, 1.0))
    bodies = [workloads.review(workloads.pod())]
    alone: list[Load] = []
    beside: list[Load] = []
    with rig.toporoute() as server:
        for _ in range(rounds):
            alone.append(rig.load(server, bodies, seconds, rate=1000, warm_up="200ms"))
            with _stalling(rig, server):
                beside.append(rig.load(server, bodies, seconds, rate=1000, warm_up="200ms"))
    rows = [
        at_most("Admission p99", median(run.p99 for run in beside), median(run.p99 for run in alone), 2),
        at_most("Admission p50", median(run.p50 for run in beside), median(run.p50 for run in alone), None),
    ]
    note = (
        f"1,000 Pods a second, none of which failed, beside {_STALLED} connections that never shake hands, {_STALLED} "
        f"that stop within their headers, {_STALLED} that send a byte of body about every second, and one a second "
        f"that is reset within its body. Medians of {rounds} interleaved runs of {seconds:g} s."
    )
    return Table("Beside slow and half-open connections", "Alone", rows, note)


def memory(rig: Rig) -> Table:
    """Memory over a million requests."""
    step = rig.size(100_000, 5_000)
    bodies = [
        *[workloads.review(workloads.pod())] * 40,
        *[workloads.review(workloads.head_and_workers())] * 5,
        *(workloads.review(workloads.pod(variant)) for variant in range(4)),
        workloads.review(workloads.gang("2x4|4x4|4x8", 2), dry_run=True),
    ]
    samples = []
    with rig.toporoute() as server:
        for _ in range(10):
            if (sent := rig.load(server, bodies, 60, count=step).requests) < step:
                raise Unsound(f"only {sent:,} of {step:,} requests were answered in a minute")
            samples.append(server.megabytes())
    early, last = samples[0], samples[-1]
    row = Row(
        f"After {10 * step:,}", f"{last:.0f} MB", f"{early:.0f} MB", last / early, "at most 1.1x", last <= 1.1 * early
    )
    note = (
        f"PSS in MB after each {step:,}: {', '.join(f'{each:.0f}' for each in samples)}. Every uid and name is new. "
        "Of the requests, 8% have annotations and selectors that never repeat, and 2% are a gang's dry run."
    )
    return Table("Memory over a long run", f"After {step:,}", [row], note)


@contextlib.contextmanager
def _stalling(rig: Rig, server: Server) -> Iterator[None]:
    tls = ssl.create_default_context(cafile=rig.authority)
    done = threading.Event()

    def connect(start: bytes) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", server.port), timeout=10)
        if start:
            connection = tls.wrap_socket(connection, server_hostname="127.0.0.1")
            connection.sendall(start)
        return held.enter_context(connection)

    def trickle(slow: list[socket.socket]) -> None:
        while not done.is_set():
            for connection in slow:
                connection.sendall(b" ")
                done.wait(1 / len(slow))
            with connect(_HEAD + b"{") as dropped:
                dropped.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    with contextlib.ExitStack() as held, ThreadPoolExecutor(1) as aside:
        *_, slow = ([connect(start) for _ in range(_STALLED)] for start in (b"", _HEAD[:40], _HEAD + b"{"))
        trickling = aside.submit(trickle, slow)
        try:
            yield
        finally:
            done.set()
        trickling.result()
