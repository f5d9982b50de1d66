"""Carrying out the dispatcher's actions on pods and Jobs. One that fails is tried again later, and stops no other."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from webhook.cluster.api import Api, ApiError
from webhook.core import names
from webhook.core.inventory.jobs import Job
from webhook.core.inventory.pods import Member
from webhook.core.placement.orders import Deed, Remake, Resize, Send
from webhook.core.render.pods import send_patch
from webhook.core.workloads.kinds import JOB, POD

STRATEGIC = "application/strategic-merge-patch+json"
MERGE = "application/merge-patch+json"
_JSON_PATCH = "application/json-patch+json"
_THREADS = 16
_SEEN_SECONDS = 3.0  # By then the watch has shown that it was done.
_CONFLICT_SECONDS = 0.05
_FIRST_RETRY_SECONDS = 0.5
_LAST_RETRY_SECONDS = 30.0
_FORGET_SECONDS = 120.0
_NO_DEADLINE = 2**31 - 1  # 68 years. The chart's fence lets toporoute set no other.

_log = logging.getLogger(__name__)


class Actor:
    def __init__(self, api: Api, on_conflict: Callable[[], None]) -> None:
        self._api = api
        self._on_conflict = on_conflict
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="act")
        self._tried: dict[object, tuple[float, int]] = {}  # Not again before when, and how often it has failed.
        self._undeleted: dict[str, set[str]] = {}  # By Job to be woken: the pods that are to go first.

    def submit(self, action: Deed) -> None:
        """The dispatcher asks again on every pass, until it sees the result."""
        key = _key(action)
        not_before, failures = self._tried.get(key, (0.0, 0))
        if time.monotonic() < not_before:
            return
        self._tried[key] = (float("inf"), failures)
        if isinstance(action, Remake) and action.wakes:
            self._undeleted.setdefault(action.wakes.uid, set()).add(action.member.uid)
        self._pool.submit(self._try, key, action, failures)

    def tidy(self) -> None:
        now = time.monotonic()
        for key, (not_before, _) in list(self._tried.items()):
            if now - not_before > _FORGET_SECONDS:
                del self._tried[key]

    def stop(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _try(self, key: object, action: Deed, failures: int) -> None:
        pause, status = _SEEN_SECONDS, 0
        try:
            self._act(action)
        except Exception as error:
            status = error.status if isinstance(error, ApiError) else 0
            if status == 409:
                pause = _CONFLICT_SECONDS
            elif status != 404:
                pause, failures = min(_FIRST_RETRY_SECONDS * 2 ** min(failures, 8), _LAST_RETRY_SECONDS), failures + 1
                _log.warning("could not %s: %s", _described(action), error, exc_info=not isinstance(error, ApiError))
        self._tried[key] = (time.monotonic() + pause, failures)
        if status == 409:
            time.sleep(pause)
            self._on_conflict()

    def _act(self, action: Deed) -> None:
        if isinstance(action, Send):
            patch = send_patch(action.member, action.pin)
            self._api.call("PATCH", pod_path(action.member), patch, content_type=STRATEGIC)
        elif isinstance(action, Remake):
            self._remake(action)
        else:
            job, counts = action.job, dict.fromkeys(("parallelism", "completions"), action.pods)
            body = {"metadata": {"uid": job.uid}, "spec": counts}
            self._api.call("PATCH", JOB.path_of(job.who.subject.namespace, job.name), body, content_type=MERGE)

    def _remake(self, action: Remake) -> None:
        member = action.member
        try:
            remake(self._api, member, action.version)
        finally:
            left = self._undeleted.get(member.who.owner, set())
            left.discard(member.uid)
            was_last = not left and self._undeleted.pop(member.who.owner, None) is not None
        if action.wakes and was_last:
            _wake(self._api, action.wakes)


def remake(api: Api, member: Member, version: str) -> None:
    """Delete a pod so that its controller makes another.

    A Job counts a deleted pod as failed only while the pod has the Job's finalizer. So that goes first, as it does when
    the Job controller itself stops a pod.
    """
    path, preconditions = pod_path(member), {"uid": member.uid, "resourceVersion": version}
    if member.counted:
        # A pod that stayed without it would never be counted as finished.
        api.call("DELETE", path, {"preconditions": preconditions, "dryRun": ["All"]})
        patch = {"metadata": {**preconditions, "$deleteFromPrimitiveList/finalizers": [names.JOB_FINALIZER]}}
        api.call("PATCH", path, patch, content_type=STRATEGIC)
        preconditions = {"uid": member.uid}
    # A leader outlasts its workers, so that its successor does not find them there.
    policy = "Foreground" if member.who.leads else "Background"
    api.call("DELETE", path, {"preconditions": preconditions, "propagationPolicy": policy})


def _wake(api: Api, job: Job) -> None:
    """Only a change to a Job's spec is attended to at once. So one is made that means nothing, and taken back."""
    path, field = JOB.path_of(job.who.subject.namespace, job.name), "/spec/activeDeadlineSeconds"

    def change(expected: int | None, **operation: object) -> None:
        tests = [
            {"op": "test", "path": at, "value": value} for at, value in (("/metadata/uid", job.uid), (field, expected))
        ]
        api.call("PATCH", path, [*tests, {"path": field, **operation}], content_type=_JSON_PATCH)

    # It is refused if the Job has a deadline of its own, or a policy forbids it. The pods then come a second later.
    with suppress(ApiError):
        change(None, op="add", value=_NO_DEADLINE)
    # Even so, since a call that failed may have taken effect, and an earlier one may have been left.
    for pause in (_FIRST_RETRY_SECONDS, 4 * _FIRST_RETRY_SECONDS, 0.0):
        try:
            return change(_NO_DEADLINE, op="remove")
        except ApiError as error:
            if error.status in (404, 422):  # There is nothing to take back.
                return None
            _log.warning("could not take its 68-year deadline off %s: %s", path, error)
            time.sleep(pause)
    return None


def pod_path(member: Member) -> str:
    return POD.path_of(member.who.subject.namespace, member.name)


def _key(action: Deed) -> object:
    if isinstance(action, Resize):
        return action.job.uid, action.pods
    seat = action.pin.seat if isinstance(action, Send) else None
    return action.member.uid, seat and (seat.booking, bool(seat.asked), seat.turn)


def _described(action: Deed) -> str:
    if isinstance(action, Resize):
        return f"resize Job {action.job.who.subject.namespace}/{action.job.name}"
    verb = "send on" if isinstance(action, Send) else "delete"
    return f"{verb} pod {action.member.who.subject.namespace}/{action.member.name}"
