"""Deleting a JobSet's Job that cannot start while a listed choice has room, so that it is routed afresh."""

import logging
import math
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from msgspec import Struct

from webhook.cluster.api import Api, ApiError
from webhook.core import names
from webhook.core.decision import Decision
from webhook.core.inventory.nodes import JOB_UID
from webhook.core.inventory.store import Source, Store
from webhook.core.render.edit import stored_edit
from webhook.core.selectors import passes
from webhook.core.tree import Json, get
from webhook.core.workloads.kinds import JOB, JOBSET, kind_of
from webhook.core.workloads.templates import UnreadableError, Workload, read_templates, read_workload

JOBS = Source("Job", "batch", ("v1",), "jobs", Json)
ROUTED_JOBS = {"labelSelector": f"{names.GANG_LABEL},jobset.sigs.k8s.io/jobset-name"}
# Of the wait before a rescue. Of 30 s it leaves 12, and the scheduler retries a pod within 10.
_SCHEDULER_SHARE = 0.4

_log = logging.getLogger(__name__)


class _Waiting(Struct):
    workload: Workload
    metadata: Json  # Only what the delete and the Event need.
    place: str
    since: float
    room_since: float = math.inf  # Since when the scheduler could have started it as it is.


class Rescue:
    """`observe_job`, `observe_pod` and `jobs` are called with the lock held."""

    def __init__(self, api: Api, lock: threading.Lock, after: float, store: Store) -> None:
        self._store = store
        self._api = api
        self._lock = lock
        self._after = after
        self._uids: dict[str, str] = {}
        self._waiting: dict[str, _Waiting] = {}  # By Job uid.
        self._started: dict[str, float] = {}  # Jobs seen with a bound pod: uid, and when.

    def jobs(self) -> list[str]:
        return list(self._uids)

    def observe_job(self, key: str, job: Json | None) -> None:
        uid = job["metadata"]["uid"] if job else None
        before = self._uids.pop(key, "")
        earlier = self._waiting.pop(before, None)
        if before != uid:
            self._started.pop(before, None)
            earlier = None
        if job is None or uid is None:
            return
        self._uids[key] = uid
        if any(get(job, ("status", field)) for field in ("ready", "succeeded", "failed")):
            self._started[uid] = time.monotonic()
        if uid not in self._started and (place := _rescuable_place(job)) is not None:
            metadata = job["metadata"]
            workload = read_workload(JOB, job, namespace=metadata["namespace"], purpose="rescue")
            kept = {
                field: metadata[field] for field in ("name", "namespace", "uid", "resourceVersion", "ownerReferences")
            }
            self._waiting[uid] = _Waiting(workload, kept, place, earlier.since if earlier else time.monotonic())

    def observe_pod(self, pod: Json) -> None:
        labels = get(pod, ("metadata", "labels")) or {}
        if names.GANG_LABEL in labels and JOB_UID in labels and get(pod, ("spec", "nodeName")):
            self._started[labels[JOB_UID]] = time.monotonic()
            self._waiting.pop(labels[JOB_UID], None)

    def run_once(self, preview: Callable[[Workload], Decision], decide: Callable[[Workload], Decision]) -> None:
        """`preview` only evaluates. `decide` also secures the room, which the Job's successor will find."""
        now = time.monotonic()
        with self._lock:
            due = sorted(
                (each for each in self._waiting.values() if now - each.since >= self._after),
                key=lambda each: each.since,
            )
            # A pod may be seen just before its Job. One whose Job never shows is not ours to rescue.
            known = set(self._uids.values())
            self._started = {uid: at for uid, at in self._started.items() if uid in known or now - at < 60}
        for job in due:
            decision = preview(job.workload)
            if not _moves(decision, job):
                job.room_since = math.inf
                continue
            if self._reaches(job, decision):
                # The scheduler may be about to bind it there, and deleting it now would kill a job as it starts.
                job.room_since = min(job.room_since, now)
                if now - job.room_since < self._after * _SCHEDULER_SHARE:
                    continue
            if not self._has_bound_pod(job) and _moves(decision := decide(job.workload), job):
                self._delete(job, decision)

    def _reaches(self, job: _Waiting, decision: Decision) -> bool:
        """Whether the Job's selector and affinity, as they are, admit the room that was found for it."""
        (template,) = read_templates(JOB, job.workload.object)
        with self._lock:
            hosts = self._store.room.hosts
            nodes = [
                hosts[name].node
                for claim in decision.claims
                for name in self._store.gangs.nodes_of(claim)
                if name in hosts
            ]
        return any(
            template.selector.items() <= node.labels.items() and passes(template.terms(), node.name, node.labels)
            for node in nodes
        )

    def _has_bound_pod(self, job: _Waiting) -> bool:
        """Asks the API server, because the watch may be a moment behind the scheduler."""
        query = {"labelSelector": f"{JOB_UID}={job.metadata['uid']}", "fieldSelector": "spec.nodeName!=", "limit": "1"}
        return bool(self._api.call("GET", f"/api/v1/namespaces/{job.metadata['namespace']}/pods", query=query)["items"])

    def _delete(self, job: _Waiting, decision: Decision) -> None:
        name, namespace, uid = (job.metadata[field] for field in ("name", "namespace", "uid"))
        with self._lock:
            current = self._waiting.get(uid)
        if current is None:
            return
        # Of two replicas only one passes the preconditions. Foreground: the pods go before the successor comes.
        options = {
            "preconditions": {"uid": uid, "resourceVersion": current.metadata["resourceVersion"]},
            "propagationPolicy": "Foreground",
        }
        try:
            self._api.call("DELETE", f"/apis/batch/v1/namespaces/{namespace}/jobs/{name}", options)
        except ApiError as error:
            if error.status in (404, 409):
                return
            raise
        with self._lock:
            self._waiting.pop(uid, None)
        waited = time.monotonic() - job.since
        message = f"Job {name} had no pod bound for {waited:.0f}s and is routed again: {decision.summary}"
        _log.info("rescued %s/%s: %s", namespace, name, decision.summary)
        # On the JobSet, which outlives the Job and is what its owner describes.
        (owner,) = (each for each in job.metadata["ownerReferences"] if each.get("controller"))
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"generateName": f"{name}-"},
            "involvedObject": {
                "namespace": namespace,
                **{key: owner[key] for key in ("apiVersion", "kind", "name", "uid")},
            },
            "type": "Normal",
            "reason": "Rescued",
            "message": message,
            "source": {"component": "toporoute"},
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
            "count": 1,
        }
        self._api.call("POST", f"/api/v1/namespaces/{namespace}/events", event)


def _moves(decision: Decision, job: _Waiting) -> bool:
    """A Job that would be sent to the same place again is waiting for something else."""
    return any(claim.place != job.place for claim in decision.claims)


def _rescuable_place(job: Json) -> str | None:
    """Where the Job was sent ("" if nowhere), or None if it must be left alone."""
    metadata = job["metadata"]
    owners = [kind_of(each) for each in metadata.get("ownerReferences") or () if each.get("controller")]
    finished = any(each.get("type") in ("Complete", "Failed") for each in get(job, ("status", "conditions")) or ())
    if owners != [JOBSET] or finished or metadata.get("deletionTimestamp") or get(job, ("spec", "suspend")):
        return None
    try:
        edit = stored_edit(job)
    except UnreadableError:
        return None
    admitted_by_kueue = get(job, ("spec", "template", "metadata", "labels", names.KUEUE_POD_SET))
    return None if edit is None or edit.queued or admitted_by_kueue else edit.place
