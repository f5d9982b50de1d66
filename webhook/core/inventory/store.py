"""The store that a cluster's objects are fed into, live or from a file, and that snapshots are made from."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import names
from webhook.core.inventory import nodes, pods
from webhook.core.inventory.ledger import Booking
from webhook.core.inventory.room import tally
from webhook.core.inventory.snapshot import RESCUE_AFTER, Flavor, Inventory, RuntimeClass, Snapshot
from webhook.core.policy import spec as policy
from webhook.core.policy.spec import Policy
from webhook.core.selectors import Term
from webhook.core.tree import EMPTY, Json, get
from webhook.core.workloads.amounts import overhead_load
from webhook.core.workloads.schema import AMOUNTS, typed


class Source(Struct, frozen=True):
    """A kind of object that the snapshot is built from."""

    kind: str
    group: str
    versions: tuple[str, ...]  # Best first.
    resource: str
    fields: Any
    fact: Callable[[Json], Any] | None = None  # What is kept of it, if anything is.
    query: dict[str, str] = {}  # Which of them are needed.


def _fields(spec: Any = None, labels: Json | None = None, **more: Any) -> Any:
    metadata = {"name": str, "namespace": str, "resourceVersion": str, "labels": labels or {}}
    return typed("Fields", {"metadata": metadata, "spec": spec or {}, **more})


_KUEUE = ("kueue.x-k8s.io", ("v1beta2", "v1beta1"))
NODES = Source("Node", "", ("v1",), "nodes", nodes.NodeFields)
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
PODS = Source("Pod", "", ("v1",), "pods", pods.PodFields, query=_UNFINISHED)
JOBS = Source("Job", "batch", ("v1",), "jobs", pods.JobFields, query={"labelSelector": names.ROUTED_LABEL})
CLAIMS = Source(
    "PersistentVolumeClaim",
    "",
    ("v1",),
    "persistentvolumeclaims",
    _fields({"volumeName": str}),
    lambda claim: get(claim, ("spec", "volumeName")) or "",
)
_VOLUMES = Source(
    "PersistentVolume",
    "",
    ("v1",),
    "persistentvolumes",
    _fields({"nodeAffinity": {"required": {"nodeSelectorTerms": list[Term]}}}),
    lambda volume: get(volume, ("spec", "nodeAffinity", "required", "nodeSelectorTerms")) or None,
)
_RUNTIME_CLASSES = Source(
    "RuntimeClass",
    "node.k8s.io",
    ("v1",),
    "runtimeclasses",
    _fields(scheduling={"nodeSelector": dict[str, str], "tolerations": list[Json]}, overhead={"podFixed": AMOUNTS}),
    lambda runtime: RuntimeClass(
        get(runtime, ("scheduling", "nodeSelector")) or {},
        get(runtime, ("scheduling", "tolerations")) or [],
        overhead_load(get(runtime, ("overhead", "podFixed")) or EMPTY),
    ),
)
# The cluster autoscaler's way of saying that no pool will grow for a pod.
_DECLINES = Source(
    "Event",
    "",
    ("v1",),
    "events",
    _fields(reason=str, involvedObject={"uid": str}),
    lambda event: get(event, ("involvedObject", "uid")) if event.get("reason") == "NotTriggerScaleUp" else None,
    query={"fieldSelector": "reason=NotTriggerScaleUp"},
)
_AUTOSCALER = "cluster-autoscaler-status"
SOURCES = (
    *(NODES, PODS, JOBS, CLAIMS, _VOLUMES, _RUNTIME_CLASSES, _DECLINES),
    Source(
        "ConfigMap",
        "",
        ("v1",),
        "configmaps",
        _fields(),
        lambda status: key_of(status) == f"kube-system/{_AUTOSCALER}" or None,
        query={"fieldSelector": f"metadata.name={_AUTOSCALER}"},
    ),
    Source(
        "Namespace",
        "",
        ("v1",),
        "namespaces",
        _fields(labels={names.POLICY_LABEL: str}),
        lambda namespace: get(namespace, ("metadata", "labels", names.POLICY_LABEL)),
    ),
    Source(policy.KIND, "toporoute.dev", ("v1alpha1",), policy.RESOURCE, _fields(Any), policy.read_policy),
    Source(
        "ValidatingWebhookConfiguration",
        "admissionregistration.k8s.io",
        ("v1",),
        "validatingwebhookconfigurations",
        _fields(),
        lambda configuration: str(get(configuration, ("metadata", "name"))).startswith("warden-validating.") or None,
    ),
    Source(
        "Topology",
        *_KUEUE,
        "topologies",
        _fields({"levels[]": {"nodeLabel": str}}),
        lambda topology: tuple(level.get("nodeLabel") for level in get(topology, ("spec", "levels")) or ()),
    ),
    Source(
        "ResourceFlavor",
        *_KUEUE,
        "resourceflavors",
        _fields({"nodeLabels": {names.TOPOLOGY: str}, "topologyName": str}),
        lambda flavor: (get(flavor, ("spec", "nodeLabels", names.TOPOLOGY)), get(flavor, ("spec", "topologyName"))),
    ),
    Source(
        "ClusterQueue",
        *_KUEUE,
        "clusterqueues",
        _fields({"resourceGroups[]": {"flavors[]": {"name": str}}}),
        lambda queue: [
            flavor.get("name")
            for group in get(queue, ("spec", "resourceGroups")) or ()
            for flavor in group.get("flavors") or ()
        ],
    ),
    Source(
        "LocalQueue",
        *_KUEUE,
        "localqueues",
        _fields({"clusterQueue": str}),
        lambda queue: get(queue, ("spec", "clusterQueue")),
    ),
    Source(
        "AdmissionCheck",
        *_KUEUE,
        "admissionchecks",
        _fields({"controllerName": str}),
        lambda check: get(check, ("spec", "controllerName")) == names.SLICE_CONTROLLER or None,
    ),
)


def key_of(fields: Json) -> str:
    metadata = fields.get("metadata") or {}
    namespace, name = metadata.get("namespace"), metadata.get("name") or ""
    return f"{namespace}/{name}" if namespace else name


class Store:
    """Not thread-safe: a live cluster guards it with a lock."""

    def __init__(self, *, warden: bool = False, rescue_after: float = RESCUE_AFTER) -> None:
        self.inventory = inventory = Inventory()
        self._warden = warden
        self._rescue_after = rescue_after
        self._unseen_from: float | None = None
        self._facts: dict[str, dict[str, Any]] = {source.kind: {} for source in SOURCES}
        # These change often, and no answer that is worth keeping depends on them.
        self._inventory_facts: dict[str, dict[str, Any]] = {
            CLAIMS.kind: inventory.claims,
            _VOLUMES.kind: inventory.volumes,
            _RUNTIME_CLASSES.kind: inventory.runtime_classes,
            _DECLINES.kind: {},
        }
        self._facts |= self._inventory_facts
        self._snapshot: Snapshot | None = None

    def set(self, source: Source, key: str, fields: Json | None, now: float = 0.0) -> bool:
        """Record an object that has been converted to `source.fields`, or with None its deletion.

        Returns whether that may matter to a gang.
        """
        if source is PODS:
            return self._set_pod(key, fields, now)
        if source is JOBS:
            return self.inventory.roster.set_job(key, pods.read_job(fields, now) if fields else None)
        if source is not NODES:
            return self._set_fact(source, key, source.fact(fields) if fields and source.fact else None)
        node = nodes.read_node(fields) if fields else None
        on_demand = node is not None and node.labels.get(names.TOPOLOGY_MODE) == names.ON_DEMAND
        self._set_fact(source, key, on_demand or None)
        changed = self.inventory.room.set_node(key, node, now)
        self.inventory.layout += changed
        return changed

    def set_booking(self, gang: str, booking: Booking | None) -> None:
        known = self.inventory.roster.gangs.get(gang)
        self.inventory.bookings.set(gang, booking, known.members.values() if known else ())

    def keys(self, source: Source) -> Iterable[str]:
        inventory = self.inventory
        if source is PODS:
            return [*inventory.occupants.keys(), *inventory.roster.pod_keys()]
        if source is JOBS:
            return list(inventory.roster.job_keys())
        return [
            *self._facts[source.kind],
            *((*inventory.room.hosts, *inventory.room.others) if source is NODES else ()),
        ]

    def note_server_version(self, version: str) -> None:
        if "-gke." in version and not self._warden:
            self._warden = True
            self._snapshot = None

    def note_outage(self, began: float | None) -> None:
        """With None, every controller has had time to get over it."""
        if began != self._unseen_from:
            self._unseen_from, self._snapshot = began, None

    def policy_for(self, namespace: str) -> Policy | None:
        name = self._facts["Namespace"].get(namespace)
        if name is None:
            return None
        found: Policy | None = self._facts[policy.KIND].get(name)
        return found or policy.missing_policy(name)

    def snapshot(self) -> Snapshot:
        if self._snapshot is None:
            facts = self._facts
            self._snapshot = Snapshot(
                warden=self._warden or bool(facts["ValidatingWebhookConfiguration"]),
                rescue_after=self._rescue_after,
                autoscaled=bool(facts["ConfigMap"]),
                dynamic_slicing=bool(facts[NODES.kind] and facts["AdmissionCheck"]),
                kueue_levels=tuple(facts["Topology"].values()),
                queues=self._queues(),
                inventory=self.inventory,
                unseen_from=self._unseen_from,
            )
        return self._snapshot

    def _queues(self) -> dict[str, tuple[Flavor, ...]]:
        facts = self._facts
        flavors = {
            name: Flavor(topology, facts["Topology"].get(levels, ()))
            for name, (topology, levels) in facts["ResourceFlavor"].items()
        }
        shared = {
            queue: tuple(flavors[name] for name in listed if name in flavors)
            for queue, listed in facts["ClusterQueue"].items()
        }
        return {key: shared.get(queue, ()) for key, queue in facts["LocalQueue"].items()}

    def _set_pod(self, key: str, fields: Json | None, now: float) -> bool:
        inventory = self.inventory
        occupant, member = pods.read_pod(fields, now) if fields else (None, None)
        before = inventory.roster.member(key)
        if member and before and member.uid == before.uid:
            member = replace(member, created=before.created)
        namespace, _, name = key.rpartition("/")
        moved = inventory.occupants.set(namespace, name, occupant, now)
        version = get(fields, ("metadata", "resourceVersion")) or ""
        if not inventory.roster.set_member(key, member, version, now):
            return moved
        inventory.bookings.follow(before, member)
        for part in member.wish.parts if member and not before else ():
            for label in filter(None, (*part.choices.domains, part.alone_in)):
                inventory.room.index(label)
        return True

    def _set_fact(self, source: Source, key: str, fact: object) -> bool:
        facts = self._facts[source.kind]
        before = facts.get(key)
        if fact == before:
            return False
        if fact is None:
            del facts[key]
        else:
            facts[key] = fact
        if source is _DECLINES:
            for uid, sign in ((before, -1), (fact, 1)):
                tally(self.inventory.declined, str(uid), sign if uid else 0)
        elif source.kind in self._inventory_facts:
            self.inventory.layout += 1
            self.inventory.knows_claims |= source is CLAIMS
        else:
            self._snapshot = None
        return True
