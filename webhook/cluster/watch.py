"""List-and-watch of one kind of object, decoding only the fields that are used."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from webhook.cluster.api import Api, ApiError, Query
from webhook.core.inventory.sources import Source, key_of
from webhook.core.tree import Json

_PAGE = 500
# The server ends each watch after this long, so silence for longer means that the connection is dead.
_WATCH_SECONDS = 20
_SILENCE_SECONDS = _WATCH_SECONDS + 5
_FIRST_RETRY_SECONDS = 0.1
_LAST_RETRY_SECONDS = 2.0
# How soon a CRD that is installed later is noticed.
_ABSENT_SECONDS = 3.0
# Events that come in a stream are cheaper taken a few at a time. The first after a lull does not wait.
_GATHER_SECONDS = 0.004
# With events waiting for longer than this, what has been seen may be too old to act on.
_BEHIND_SECONDS = 2.0

_log = logging.getLogger(__name__)
# One function takes an object, or None for its deletion. The other gives the keys of those that it has.
Receiver = tuple[Callable[[str, Json | None], None], Callable[[], Iterable[str]]]


class _ListMeta(Struct, rename={"next_page": "continue", "version": "resourceVersion"}):
    version: str = ""
    next_page: str = ""


class _Page[Fields](Struct):
    metadata: _ListMeta
    items: list[Fields] | None = None


class _Event[Fields](Struct):
    type: str
    object: Fields


class _Status(Struct):
    code: int = 500
    message: str = ""


_decode_raw = msgspec.json.Decoder(_Event[msgspec.Raw]).decode


def collection_paths(source: Source, namespace: str | None = None) -> list[str]:
    scope = f"namespaces/{namespace}/" if namespace else ""
    root = f"/apis/{source.group}" if source.group else "/api"
    return [f"{root}/{version}/{scope}{source.resource}" for version in source.versions]


def pages(api: Api, source: Source, paths: list[str], query: Query) -> Iterator[tuple[str, str, list[Json]]]:
    """Each page's path, resource version and objects. Nothing at all if no version of the kind is served."""
    page_type: Any = _Page
    decode = msgspec.json.Decoder(page_type[source.fields]).decode
    for path in paths:
        position: Query = {}
        try:
            while True:
                page = decode(api.read(path, {**query, **position, "limit": _PAGE}))
                yield path, page.metadata.version, page.items or []
                if not page.metadata.next_page:
                    return
                position = {"continue": page.metadata.next_page}
        except ApiError as error:
            if error.status != 404:
                raise


class Watch:
    """Keeps a receiver current. It is called with the lock held."""

    def __init__(
        self,
        api: Api,
        source: Source,
        lock: threading.Lock,
        receiver: Receiver,
        namespace: str | None = None,
    ) -> None:
        self.synced = threading.Event()
        self._api = api
        self.source = source
        self._lock = lock
        self._receive, self._known = receiver
        self._paths = collection_paths(source, namespace)
        self._query = source.query
        event_type: Any = _Event
        self._decode = msgspec.json.Decoder(event_type[source.fields]).decode
        self._path = self._version = ""
        self._heard_at = time.monotonic()
        self._healthy = False
        self._behind_since: float | None = None  # Since when there have always been more events waiting.
        self.refused_at: float | None = None  # When the API server was last out of reach.

    def age(self) -> float:
        """Seconds since the receiver was known to be current."""
        now = time.monotonic()
        behind = now - (self._behind_since or now)
        return max(behind if behind > _BEHIND_SECONDS else 0.0, 0.0 if self._healthy else now - self._heard_at)

    def position(self) -> int:
        """The resource version up to which the receiver has had every change."""
        return int(self._version or 0)

    def run(self, stop: threading.Event) -> None:
        delay = _FIRST_RETRY_SECONDS
        reported = ""
        while not stop.is_set():
            try:
                if not self._version:
                    self._list()
                if self._version:
                    self._watch(stop)
                    time.sleep(_FIRST_RETRY_SECONDS)  # A server that is shutting down ends each watch at once.
                else:
                    stop.wait(_ABSENT_SECONDS)
                delay, reported = _FIRST_RETRY_SECONDS, ""
            except Exception as error:  # Whatever went wrong, a dead watch would be worse.
                self._healthy = False
                if self.source.is_optional:
                    self.synced.set()
                if isinstance(error, ApiError) and error.status in (0, 503):
                    self.refused_at = time.time()
                # Only an outage leaves the position good. Anything else, such as 410 Gone, needs a new list.
                if not (isinstance(error, ApiError) and error.status in (0, 401, 403, 429, 503)):
                    self._version = ""
                if str(error) != reported:
                    reported = str(error)
                    _log.warning(
                        "watching %s: %s", self.source.resource, error, exc_info=not isinstance(error, ApiError)
                    )
                stop.wait(delay)
                delay = min(2 * delay, _LAST_RETRY_SECONDS)

    def _list(self) -> None:
        with self._lock:
            gone = set(self._known())
        version = ""
        for path, version, objects in pages(self._api, self.source, self._paths, self._query):  # noqa: B007
            self._path = path
            for fields in objects:
                key = key_of(fields)
                gone.discard(key)
                with self._lock:  # For each object, so that no request waits for a whole page.
                    self._receive(key, fields)
            if objects and not self.synced.is_set():
                gc.freeze()  # Or the collector would walk all that has been read every few pages, and find nothing.
        for key in gone:
            with self._lock:
                self._receive(key, None)
        self._version, self._behind_since = version, None
        self._heard_at, self._healthy = time.monotonic(), True
        self.synced.set()

    def _watch(self, stop: threading.Event) -> None:
        query: Query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": _WATCH_SECONDS,
        }
        for lines in self._api.lines(self._path, query, _SILENCE_SECONDS):
            if lines:
                self._take(lines)
            else:
                self._behind_since = None
            self._heard_at, self._healthy = time.monotonic(), True
            if stop.is_set():
                return
            if not lines:
                time.sleep(_GATHER_SECONDS)
        self._heard_at = time.monotonic()

    def _take(self, lines: list[bytes]) -> None:
        """All in one turn at the lock. With a turn for each, a queue of requests would leave the watch far behind."""
        self._behind_since = self._behind_since or time.monotonic()
        events = [self._read(line) for line in lines]
        with self._lock:
            for event in events:
                if event.type != "BOOKMARK":
                    self._receive(key_of(event.object), None if event.type == "DELETED" else event.object)
                self._version = event.object["metadata"]["resourceVersion"]

    def _read(self, line: bytes) -> _Event[Json]:
        try:
            event: _Event[Json] = self._decode(line)
        except msgspec.ValidationError:
            _raise_if_error(line)
            raise
        if event.type == "ERROR":
            _raise_if_error(line)
        return event


def _raise_if_error(line: bytes) -> None:
    """Its object is then a Status, which may or may not pass for one of the kind that is watched."""
    event = _decode_raw(line)
    if event.type == "ERROR":
        status = msgspec.json.decode(event.object, type=_Status)
        raise ApiError(status.code, status.message)
