"""Nodes, reduced to what placement needs."""

from collections.abc import Mapping
from functools import lru_cache
from sys import intern
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import names
from webhook.core.providers import capacity
from webhook.core.providers.table import BY_NAME, GKE, RESOURCES, provider_of
from webhook.core.selectors import Taint
from webhook.core.sharing import shared
from webhook.core.tree import EMPTY, Json
from webhook.core.workloads.amounts import UNREADABLE, Load, quantity, thousandths
from webhook.core.workloads.ask import Values
from webhook.core.workloads.schema import typed

PLENTY = 2**62
# In the index only: on a node whose chips are offered through DRA, whether they are offered as a resource too.
SUPPLY = names.PREFIX + "supply"
CLAIMS_ONLY, CLAIMS_TOO = "claims", "both"

NodeFields = typed(
    "NodeFields",
    {
        "metadata": {"name": str, "resourceVersion": str, "deletionTimestamp": Any, "labels": dict[str, str]},
        "spec": {"unschedulable": bool, "taints[]": dict.fromkeys(("key", "value", "effect"), str)},
        "status": {
            "allocatable": dict.fromkeys((*RESOURCES, "cpu", "memory"), Any),
            "conditions[]": {"type": str, "status": Any},
        },
    },
)


class Node(Struct, gc=False):
    name: str
    labels: Mapping[str, str]
    resource: str  # Its accelerator resource, or "" if it has none.
    chips: int
    usable: bool  # Ready and schedulable.
    taints: tuple[Taint, ...]  # Those that keep pods away.
    cpu: int  # In thousandths of a core.
    memory: int  # In thousandths of a byte.

    def holds(self, load: Load) -> bool:
        return load.chips <= self.chips and load.cpu <= self.cpu and load.memory <= self.memory

    def is_in(self, place: dict[str, Values]) -> bool:
        return all(self.labels.get(key) in values for key, values in place.items())


def read_node(fields: Json) -> Node:
    """A node from a document that has been converted to NodeFields."""
    metadata, spec, status = (fields.get(part) or EMPTY for part in ("metadata", "spec", "status"))
    allocatable = status.get("allocatable") or EMPTY
    counts = {key: quantity(value) for key, value in allocatable.items() if key in RESOURCES}
    resource = next((key for key in RESOURCES if counts.get(key, 0) > 0), "")
    ready = any(
        each.get("type") == "Ready" and str(each.get("status")) == "True" for each in status.get("conditions") or ()
    )
    # Nodes repeat their neighbours' labels, and their own names. Interning every value would take a large table.
    name = shared(intern(metadata.get("name") or ""))
    labels = {intern(key): shared(value) for key, value in (metadata.get("labels") or EMPTY).items()}
    provider = provider_of(name, labels) or GKE
    labels |= _capacity_label(provider.name, tuple(map(labels.get, capacity.TELLING_LABELS)))
    return Node(
        name=name,
        labels=labels,
        resource=resource,
        chips=counts.get(resource, 0),
        usable=ready and not spec.get("unschedulable") and not metadata.get("deletionTimestamp"),
        taints=shared(
            tuple(
                (taint.get("key") or "", taint.get("value") or "", taint["effect"])
                for taint in spec.get("taints") or ()
                if taint.get("effect") in ("NoSchedule", "NoExecute")
            )
        ),
        cpu=_capacity(allocatable.get("cpu")),
        memory=_capacity(allocatable.get("memory")),
    )


def with_devices(node: Node, resource: str, chips: int) -> Node:
    """With the chips that its ResourceSlices offer."""
    if node.resource not in ("", resource):
        return node
    labels = {**node.labels, SUPPLY: CLAIMS_TOO if node.resource else CLAIMS_ONLY}
    return replace(node, labels=labels, resource=resource, chips=node.chips or chips)


def _capacity(value: object) -> int:
    """A saved node that does not say is taken to have plenty."""
    amount = thousandths(str(value))
    return PLENTY if amount == UNREADABLE else amount


@lru_cache(maxsize=256)
def _capacity_label(provider: str, telling: tuple[str | None, ...]) -> dict[str, str]:
    """From a node's value for each of the labels that tell the kinds of capacity apart."""
    labels = {key: value for key, value in zip(capacity.TELLING_LABELS, telling, strict=True) if value is not None}
    kind = capacity.kind_of(BY_NAME[provider], labels)
    return {intern(capacity.label_of(BY_NAME[provider])): kind} if kind else {}
