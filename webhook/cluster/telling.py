"""Events, and decision lines kept true. One thread does it, in order, so that it never holds up a gang's start."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from webhook.cluster.acting import MERGE, pod_path
from webhook.cluster.api import Api, ApiError
from webhook.core import names
from webhook.core.placement.orders import Tell
from webhook.core.tree import Json
from webhook.core.workloads.kinds import BY_NAME, JOB

# Why a gang waits changes with every pod that comes and goes, so that is said only so often, and less often the
# further back it stands.
_LINE_SECONDS = 2.0
_FAR_LINE_SECONDS = 300.0
_EVENT_SECONDS = 10.0
_MAX_PODS = 64  # At a time. The rest follow.
_FORGET_SECONDS = 3600.0
_REST = 4  # After each write, this many times its own work. Requests share the interpreter with it.
_WARNINGS = ("BookingEnded", "Moved", "Reclaimed", "NotRouted")

_log = logging.getLogger(__name__)


class Teller:
    def __init__(self, api: Api) -> None:
        self.on_moved: Callable[[str], None] = lambda cause: None
        self._api = api
        self._lock = threading.Lock()
        self._queue: dict[tuple[str, str], Tell] = {}
        self._work = threading.Event()
        self._told: dict[str, tuple[str, str, float]] = {}  # By gang: the last reason, its words, and when.
        self._events: dict[object, tuple[str, str, float]] = {}

    def submit(self, tell: Tell) -> None:
        reason, words, at = self._told.get(tell.gang, ("", "", 0.0))
        is_due = time.monotonic() - at > min(_LINE_SECONDS + tell.ahead**2, _FAR_LINE_SECONDS)
        is_new = tell.reason != reason or (tell.words != words and (is_due or reason != "Waiting"))
        if is_new or (is_due and (tell.jobs or tell.members or self._is_owed_an_event(tell))):
            self._told[tell.gang] = (tell.reason, tell.words, time.monotonic())
            with self._lock:
                self._queue.pop((tell.gang, tell.reason), None)
                self._queue[tell.gang, tell.reason] = tell
            self._work.set()

    def tidy(self) -> None:
        for said in (self._told, self._events):
            for key, (_, _, at) in list(said.items()):
                if time.monotonic() - at > _FORGET_SECONDS:
                    said.pop(key, None)  # type: ignore[call-overload]

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            with self._lock:
                tell = self._queue.pop(next(iter(self._queue))) if self._queue else None
                if tell is None:
                    self._work.clear()
            if tell:
                self._say(tell)
            else:
                self._work.wait(1.0)

    def _say(self, tell: Tell) -> None:
        subject, kind = tell.subject, BY_NAME.get(tell.subject.kind)
        if self._is_owed_an_event(tell):
            self._events[_topic(tell)] = (tell.reason, tell.words, time.monotonic())
            if tell.cause:
                self.on_moved(tell.cause)
            self._call("POST", f"/api/v1/namespaces/{subject.namespace}/events", _event(tell))
            _log.info("%s %s/%s: %s: %s", subject.kind, subject.namespace, subject.name, tell.reason, tell.words)
        if tell.is_line and kind and kind.tells and kind is not JOB:
            self._write_line(kind.path_of(subject.namespace, subject.name), {"uid": subject.uid}, tell)
        for job in tell.jobs:
            self._write_line(JOB.path_of(subject.namespace, job.name), {"uid": job.uid}, tell)
        for member, version in tell.members[:_MAX_PODS]:
            # If it has been sent on meanwhile, it has newer words.
            self._write_line(pod_path(member), {"resourceVersion": version}, tell)

    def _is_owed_an_event(self, tell: Tell) -> bool:
        reason, words, at = self._events.get(_topic(tell), ("", "", 0.0))
        is_due = reason != "Waiting" or time.monotonic() - at > _EVENT_SECONDS
        return tell.is_news and (tell.reason != reason or (tell.words != words and is_due))

    def _write_line(self, path: str, precondition: Json, tell: Tell) -> None:
        self._call("PATCH", path, {"metadata": {**precondition, "annotations": {names.DECISION: tell.words}}})

    def _call(self, method: str, path: str, body: Json) -> None:
        worked = time.thread_time()
        try:
            self._api.call(method, path, body, content_type=MERGE if method == "PATCH" else "application/json")
        except ApiError as error:
            if error.status not in (404, 409):
                _log.warning("could not write to %s: %s", path, error)
        time.sleep(_REST * (time.thread_time() - worked))


def _topic(tell: Tell) -> object:
    """The replicas of a Deployment are gangs of their own, and one Event speaks for them all."""
    return tell.subject if tell.reason == "Waiting" and not tell.is_line else tell.gang


def _event(tell: Tell) -> Json:
    subject, stamp = tell.subject, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "metadata": {"name": f"{subject.name[:200].rstrip('.-')}.{time.time_ns():x}"},
        "involvedObject": {
            "apiVersion": subject.api_version,
            **{field: getattr(subject, field) for field in ("kind", "namespace", "name", "uid")},
        },
        "type": "Warning" if tell.reason in _WARNINGS else "Normal",
        "reason": tell.reason,
        "message": tell.words,
        "source": {"component": "toporoute"},
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
        "count": 1,
    }
