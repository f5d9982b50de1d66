"""Stands in for an API server too large to run here: it lists a fleet, streams pod events and keeps Leases.

It serves one watcher of each resource. `POST /churn` streams pod events, and answers when they are sent.
"""

import argparse
import contextlib
import itertools
import json
import queue
import ssl
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from bench.fleet import Fleet
from bench.workloads import V6E, compact
from sandbox.client import Object
from webhook.core import names

POLICY_NAMESPACE = "research"
_NAMESPACE = {"metadata": {"name": POLICY_NAMESPACE, "labels": {names.POLICY_LABEL: "research"}}}
_RULES = {"allowedAccelerators": [V6E], "maxChips": 128, "maxOversize": 32, "allowResize": False}
_POLICY = {"metadata": {"name": "research"}, "spec": {"action": "Enforce", "rules": _RULES}}


class StandIn(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, port: int, fleet: Fleet) -> None:
        # Made beforehand, so that listing is timed at the reader's pace.
        self.lists = {
            "nodes": list(fleet.nodes()),
            "pods": list(fleet.pods()),
            "namespaces": [compact(_NAMESPACE)],
            "routingpolicies": [compact(_POLICY)],
            "validatingwebhookconfigurations": [],
            "persistentvolumeclaims": [
                compact({"metadata": {"name": name, "namespace": "default"}}) for name in ("data", "checkpoints")
            ],
            **{name: [] for name in ("jobs", "persistentvolumes", "runtimeclasses", "events", "configmaps")},
        }
        self.events: dict[str, queue.Queue[bytes]] = defaultdict(queue.Queue)
        self.leases: dict[str, Object] = {}
        self.lock = threading.Lock()
        self.versions = itertools.count(2)
        self._pod_events = self._replace_trainers(fleet)
        super().__init__(("127.0.0.1", port), _Handler)

    def churn(self, rate: float, seconds: float) -> float:
        """Returns the rate at which the watcher took the events."""
        began, count = time.monotonic(), int(rate * seconds) // 4 * 4
        for number in range(count):
            time.sleep(max(0, began + number / rate - time.monotonic()))
            self.events["pods"].put(next(self._pod_events))
        self.events["pods"].join()
        return count / (time.monotonic() - began)

    def _replace_trainers(self, fleet: Fleet) -> Iterator[bytes]:
        # A prime stride spreads the events over the fleet.
        for turn in itertools.count(step=7919):
            for change, bound in (("DELETED", True), ("ADDED", False), ("MODIFIED", True), ("MODIFIED", True)):
                yield _event(change, fleet.trainer(turn % len(fleet.busy), bound=bound, version=next(self.versions)))


def _event(change: str, obj: bytes) -> bytes:
    return b'{"type":"%s","object":%s}\n' % (change.encode(), obj)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: StandIn

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        last, query = url.path.rstrip("/").rpartition("/")[2], dict(parse_qsl(url.query))
        with self.server.lock:
            items = [*map(compact, self.server.leases.values())] if last == "leases" else self.server.lists.get(last)
        if last == "version":
            self._send(200, compact({"gitVersion": "v1.34.3"}))
        elif lease := self.server.leases.get(last):
            self._send(200, compact(lease))
        elif items is None:
            self._send(404, compact({"message": "not found"}))
        elif "watch" in query:
            self._stream(self.server.events[last], float(query["timeoutSeconds"]))
        else:
            start = int(query.get("continue", 0))
            end = start + int(query.get("limit", len(items)))
            metadata = compact({"resourceVersion": "1", "continue": str(end) if end < len(items) else ""})
            self._send(200, b'{"metadata":%s,"items":[%s]}' % (metadata, b",".join(items[start:end])))

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/churn":
            self._send(200, compact(self.server.churn(body["rate"], body["seconds"])))
        elif self.path.endswith("/events"):
            self._send(201, b"{}")
        elif self.command == "DELETE":
            self._swap(self.path.rpartition("/")[2], body["preconditions"]["resourceVersion"], None)
        else:
            self._swap(body["metadata"]["name"], body["metadata"].get("resourceVersion"), body)

    do_PUT = do_DELETE = do_POST

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _swap(self, name: str, version: str | None, lease: Object | None) -> None:
        with self.server.lock:
            old = self.server.leases.get(name)
            if version != (old and old["metadata"]["resourceVersion"]):
                self._send(409, compact({"message": "the Lease has changed"}))
                return
            written = lease or self.server.leases.pop(name)
            written["metadata"]["resourceVersion"] = str(next(self.server.versions))
            if lease:
                self.server.leases[name] = lease
            self.server.events["leases"].put(_event("MODIFIED" if lease else "DELETED", compact(written)))
        self._send(200, compact(written))

    def _stream(self, events: queue.Queue[bytes], seconds: float) -> None:
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            with contextlib.suppress(queue.Empty):
                line = events.get(timeout=left)
                self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
                events.task_done()
        self.wfile.write(b"0\r\n\r\n")

    def _send(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--nodes", type=int, required=True)
    parser.add_argument("--cert-dir", type=Path, required=True)
    arguments = parser.parse_args()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(arguments.cert_dir / "tls.crt", arguments.cert_dir / "tls.key")
    standin = StandIn(arguments.port, Fleet(arguments.nodes))
    standin.socket = tls.wrap_socket(standin.socket, server_side=True, do_handshake_on_connect=False)
    standin.serve_forever()
