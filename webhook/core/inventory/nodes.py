"""Nodes and the pods on them, reduced to what placement needs."""

import re
from functools import lru_cache
from sys import intern
from typing import Any

from msgspec import Struct

from webhook.core import names
from webhook.core.providers.gke import hardware
from webhook.core.selectors import Taint
from webhook.core.tree import EMPTY, Json, get
from webhook.core.workloads.schema import POD_CONTAINERS, typed

UNREADABLE = -1
_QUANTITY = re.compile(r"\+?([0-9]{1,12}(?:\.[0-9]{0,9})?)(m|k|Ki|M|Mi)?")
_SCALE = {None: 1, "m": 1e-3, "k": 10**3, "Ki": 2**10, "M": 10**6, "Mi": 2**20}

NodeFields = typed(
    "NodeFields",
    {
        "metadata": {"name": str, "resourceVersion": str, "deletionTimestamp": Any, "labels": dict[str, str]},
        "spec": {"unschedulable": bool, "taints[]": dict.fromkeys(("key", "value", "effect"), str)},
        "status": {
            "allocatable": dict.fromkeys(hardware.RESOURCES, Any),
            "conditions[]": {"type": str, "status": Any},
        },
    },
)
JOB_UID = "batch.kubernetes.io/controller-uid"
PodFields = typed(
    "PodFields",
    {
        "metadata": {
            **dict.fromkeys(("name", "namespace", "resourceVersion"), str),
            "deletionTimestamp": Any,
            "labels": {names.GANG_LABEL: str, JOB_UID: str},
            "annotations": dict.fromkeys((names.PLACE, *names.EXCLUSIVE_KEYS), str),
        },
        "spec": {"nodeName": str, **POD_CONTAINERS},
        "status": {"phase": str},
    },
)


class Node(Struct, gc=False):
    name: str
    labels: dict[str, str]
    resource: str  # Its accelerator resource, or "" if it has none.
    chips: int
    usable: bool  # Ready and schedulable.
    taints: tuple[Taint, ...]  # Those that keep pods away.


class PodUse(Struct, frozen=True, gc=False):
    """What one unfinished pod means for placement."""

    node: str  # "" until it is bound.
    chips: int
    exclusive: bool  # It keeps other jobs out of its whole node pool.
    gang: str  # Namespace and gang label; "" if it has none or is on its way out.
    place: str


def quantity(value: object) -> int:
    """A whole number of chips, however it is spelt, or UNREADABLE."""
    if type(value) is int:
        return value if 0 <= value < 2**40 else UNREADABLE
    if not (match := _QUANTITY.fullmatch(str(value))):
        return UNREADABLE
    amount = float(match[1]) * _SCALE[match[2]]
    return int(amount) if amount == int(amount) else UNREADABLE


def pod_chips(spec: Json) -> tuple[str, int]:
    """A pod's accelerator resource and count, added up as the scheduler does."""
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for field in ("initContainers", "containers"):
        for container in spec.get(field) or ():
            if not (resources := container.get("resources")):
                continue
            for resource, value in {
                **(resources.get("requests") or EMPTY),
                **(resources.get("limits") or EMPTY),
            }.items():
                if value is None or resource not in hardware.RESOURCES:
                    continue
                if (count := quantity(value)) == UNREADABLE:
                    return resource, UNREADABLE
                total = running.get(resource, 0) + count
                peak[resource] = max(peak.get(resource, 0), total)
                # An ordinary init container gives its chips back; a sidecar does not.
                if field == "containers" or container.get("restartPolicy") == "Always":
                    running[resource] = total
    if peak:
        for resource in hardware.RESOURCES:
            if peak.get(resource):
                return resource, peak[resource]
    return "", 0


def read_node(fields: Json) -> Node:
    """A node from a document that has been converted to NodeFields."""
    metadata, spec, status = (fields.get(part) or EMPTY for part in ("metadata", "spec", "status"))
    counts = {key: quantity(value) for key, value in (status.get("allocatable") or EMPTY).items()}
    resource = next((key for key in hardware.RESOURCES if counts.get(key, 0) > 0), "")
    ready = any(
        each.get("type") == "Ready" and str(each.get("status")) == "True" for each in status.get("conditions") or ()
    )
    return Node(
        name=intern(metadata.get("name") or ""),
        # Nodes repeat each other's labels. Sharing the strings halves a large snapshot.
        labels={intern(key): intern(value) for key, value in (metadata.get("labels") or EMPTY).items()},
        resource=resource,
        chips=counts.get(resource, 0),
        usable=ready and not spec.get("unschedulable") and not metadata.get("deletionTimestamp"),
        taints=_shared(
            tuple(
                (taint.get("key") or "", taint.get("value") or "", taint["effect"])
                for taint in spec.get("taints") or ()
                if taint.get("effect") in ("NoSchedule", "NoExecute")
            )
        ),
    )


@lru_cache(maxsize=256)
def _shared(taints: tuple[Taint, ...]) -> tuple[Taint, ...]:
    return taints


def read_pod(fields: Json) -> PodUse | None:
    """From a document converted to PodFields. None for a pod that neither holds chips nor belongs to a gang."""
    metadata, spec = fields.get("metadata") or EMPTY, fields.get("spec") or EMPTY
    if get(fields, ("status", "phase")) in ("Succeeded", "Failed"):
        return None
    chips = max(0, pod_chips(spec)[1])
    node = spec.get("nodeName") or ""
    gang = None if metadata.get("deletionTimestamp") else get(metadata, ("labels", names.GANG_LABEL))
    if not (gang or (chips and node)):
        return None
    annotations = metadata.get("annotations") or EMPTY
    return PodUse(
        node=intern(node),
        chips=chips,
        exclusive=any(annotations.get(key) == names.NODE_POOL for key in names.EXCLUSIVE_KEYS),
        gang=intern(f"{metadata.get('namespace')}/{gang}") if gang else "",
        place=intern(annotations.get(names.PLACE) or "") if gang else "",
    )
