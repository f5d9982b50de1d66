"""A watch's stream, and what the watch says of how current it is."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from webhook.cluster import watch
from webhook.cluster.api import Api
from webhook.core.inventory.sources import CLAIMS, PODS


@pytest.fixture(params=["chunked", "plain"])
def stream(request, tmp_path):
    """The batches of a stream, and a function that sends more of it, or with b"" ends it."""
    pieces, chunked = queue.Queue(), request.param == "chunked"

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(200)
            self.send_header(*(("Transfer-Encoding", "chunked") if chunked else ("Connection", "close")))
            self.end_headers()
            piece = None
            while piece != b"":
                piece = pieces.get(timeout=30)
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece) if chunked else piece)
            self.close_connection = True

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        yield Api(str(tmp_path / "config")).lines("/", {}, 30), pieces.put
        pieces.put(b"")


def test_a_line_comes_as_soon_as_it_is_whole(stream):
    batches, send = stream
    assert next(batches) == []
    send(b"one\ntw")
    assert next(batches) == [b"one"]
    send(b"o\n")
    assert (next(batches), next(batches)) == ([b"two"], [])


def test_a_backlog_comes_whole_and_in_order_up_to_the_end_of_the_stream(stream):
    batches, send = stream
    lines = [b"%05d" % number * 1000 for number in range(200)]
    text = b"\n".join([*lines, b"cut short"])
    for start in range(0, len(text), 4096):
        send(text[start : start + 4096])
    send(b"")
    assert [line for batch in batches for line in batch] == lines


def event(change, version, **more):
    metadata = {"namespace": "ns", "name": f"p{version}", "resourceVersion": str(version)}
    return json.dumps({"type": change, "object": {"metadata": metadata, **more}}).encode()


class Scripted:
    """An API server with an empty list, whose one stream is a generator. It also keeps the time."""

    def __init__(self, monkeypatch, source=PODS):
        self.now, self.lists, self.seen, self.turns = 100.0, 0, [], 0
        clock = SimpleNamespace(monotonic=lambda: self.now, time=lambda: self.now, sleep=lambda seconds: None)
        monkeypatch.setattr(watch, "time", clock)
        self.watch = watch.Watch(self, source, self, (lambda key, fields: self.seen.append((key, bool(fields))), list))
        self._stop = threading.Event()

    def __enter__(self):
        self.turns += 1

    def __exit__(self, *_):
        pass

    def play(self, batches):
        self._streams = [batches]
        self.watch.run(self._stop)

    def read(self, path, query):
        self.lists += 1
        return b'{"metadata":{"resourceVersion":"1"}}'

    def lines(self, path, query, timeout):
        if self._streams:
            return self._streams.pop()
        self._stop.set()
        return []


def test_events_that_came_together_take_one_turn_at_the_lock(monkeypatch):
    server = Scripted(monkeypatch)
    server.play([[event("ADDED", 2), event("DELETED", 3), event("BOOKMARK", 4)]])
    assert (server.seen, server.watch.position()) == ([("ns/p2", True), ("ns/p3", False)], 4)
    assert server.turns == 2  # The list took the other.


def test_a_watch_that_stays_behind_is_not_current_until_it_has_caught_up(monkeypatch):
    server, ages = Scripted(monkeypatch), []

    def batches():
        for batch in (*([event("ADDED", version)] for version in range(2, 6)), [], [event("ADDED", 6)]):
            yield batch
            server.now += 1
            ages.append(server.watch.age())

    server.play(batches())
    assert ages == [0, 0, 3, 4, 0, 0]


@pytest.mark.parametrize("source", [PODS, CLAIMS])
@pytest.mark.parametrize(("code", "lists"), [(410, 2), (429, 1)])
def test_an_error_in_the_stream_is_told_whether_or_not_it_passes_for_the_kind(monkeypatch, caplog, source, code, lists):
    server = Scripted(monkeypatch, source)
    server.play([[event("ERROR", 9, status="Failure", code=code, message="no more")]])
    assert (server.lists, server.seen, server.watch.position()) == (lists, [], 1)
    assert caplog.messages == [f"watching {source.resource}: no more"]
