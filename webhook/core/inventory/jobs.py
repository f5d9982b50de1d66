"""Jobs as the watch brings them, reduced to what their gang needs."""

import re
from sys import intern
from typing import Any

from msgspec import Struct

from webhook.core import names
from webhook.core.inventory.pods import METADATA, POD_METADATA, created_at
from webhook.core.sharing import shared
from webhook.core.tree import EMPTY, Json, get
from webhook.core.workloads.membership import Membership, membership
from webhook.core.workloads.schema import typed
from webhook.core.workloads.templates import UnreadableError
from webhook.core.workloads.wish import ALONE, NAMED_GROUP, read_wish

JobFields = typed(
    "JobFields",
    {
        "metadata": {**METADATA, "annotations": {names.DECISION: str}},
        "spec": {
            **dict.fromkeys(("parallelism", "completions"), int),
            "completionMode": str,
            "suspend": bool,
            "template": {"metadata": POD_METADATA},
        },
        "status": {
            **dict.fromkeys(("succeeded", "ready"), int),
            "failedIndexes": str,
            "conditions[]": {"type": str, "status": Any},
        },
    },
)
_ENDINGS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
_INDEXES = re.compile(r"(\d{1,10})(?:-(\d{1,10}))?")


class Job(Struct, frozen=True, gc=False):
    name: str
    uid: str
    who: Membership  # Of its pods.
    created: float
    parallelism: int
    remaining: int  # The pods that it will still run at once. 0 if it is finished.
    paused: bool  # Suspended, or being deleted.
    resizable: bool
    decision: str


def read_job(fields: Json, now: float) -> Job | None:
    metadata, spec, status = (fields.get(part) or EMPTY for part in ("metadata", "spec", "status"))
    template = get(spec, ("template", "metadata")) or EMPTY
    try:
        wish = read_wish(get(template, ("annotations", names.WISH)))
    except UnreadableError:
        return None
    if wish.by in (ALONE, NAMED_GROUP) or wish.aside:
        return None  # Such a Job is no slice of a gang.
    name, uid = metadata.get("name") or "", metadata.get("uid") or ""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": True}
    who = membership(metadata.get("namespace") or "", {**template, "ownerReferences": [owner]}, wish)
    conditions = status.get("conditions") or ()
    ended = any(each.get("type") in _ENDINGS and str(each.get("status")) == "True" for each in conditions)
    parallelism, succeeded = spec.get("parallelism", 1) or 0, status.get("succeeded") or 0
    completions = parallelism if spec.get("completions") is None else spec["completions"]
    return Job(
        name=name,
        uid=uid,
        who=shared(who),
        created=created_at(metadata, now),
        parallelism=parallelism,
        remaining=0
        if ended
        else max(0, min(parallelism, completions - succeeded - _count(status.get("failedIndexes")))),
        paused=bool(spec.get("suspend") or metadata.get("deletionTimestamp")),
        resizable=spec.get("completionMode") == "Indexed" and not succeeded,
        decision=intern(get(metadata, ("annotations", names.DECISION)) or ""),
    )


def _count(indexes: str | None) -> int:
    """Of a list such as 1,3-5."""
    return sum(int(last or first) - int(first) + 1 for first, last in _INDEXES.findall(indexes or ""))
