"""What the evaluator knows of the cluster, and the store that objects are fed into, live or from a file."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import names
from webhook.core.gangs import Gangs
from webhook.core.inventory import nodes
from webhook.core.inventory.room import Room
from webhook.core.policy import spec as policy
from webhook.core.policy.spec import Policy
from webhook.core.tree import Json, get
from webhook.core.workloads.schema import typed


class Flavor(Struct, frozen=True):
    topology: str | None  # Its TPU topology label.
    levels: tuple[str, ...]  # Of its Kueue Topology; empty if it has none.


class Snapshot(Struct, frozen=True, eq=False):
    """A new one is made whenever a fact changes. Only `room` and `gangs` change within one."""

    warden: bool = False
    rescue: bool = False  # Whether a JobSet's waiting Job will be routed again.
    dynamic_slicing: bool = False
    kueue_levels: tuple[tuple[str, ...], ...] | None = None  # Of each Topology. None if unknown.
    queues: dict[str, tuple[Flavor, ...]] = {}  # The flavors of each LocalQueue, by namespace and name.
    room: Room | None = None
    gangs: Gangs | None = None
    no_room_because: str = "no cluster state"

    def without_room(self, because: str) -> "Snapshot":
        return replace(self, room=None, gangs=None, no_room_because=because)


class Source(Struct, frozen=True):
    """A kind of object that the snapshot is built from."""

    kind: str
    group: str
    versions: tuple[str, ...]  # Best first.
    resource: str
    fields: Any
    fact: Callable[[Json], Any] | None = None  # What is kept of it, if anything is.


def _fields(spec: Any = None, labels: Json | None = None) -> Any:
    metadata = {"name": str, "namespace": str, "resourceVersion": str, "labels": labels or {}}
    return typed("Fields", {"metadata": metadata, "spec": spec or {}})


_KUEUE = ("kueue.x-k8s.io", ("v1beta2", "v1beta1"))
NODES = Source("Node", "", ("v1",), "nodes", nodes.NodeFields)
PODS = Source("Pod", "", ("v1",), "pods", nodes.PodFields)
SOURCES = (
    NODES,
    PODS,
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

    def __init__(self, *, warden: bool = False, rescue: bool = False) -> None:
        self.room = Room()
        self.gangs = Gangs(self.room)
        self._warden = warden
        self._rescue = rescue
        self._facts: dict[str, dict[str, Any]] = {source.kind: {} for source in SOURCES}
        self._snapshot: Snapshot | None = None

    def set(self, source: Source, key: str, fields: Json | None) -> None:
        """Record an object that has been converted to `source.fields`, or with None its deletion."""
        if source is PODS:
            self.gangs.set_pod(key, nodes.read_pod(fields) if fields else None)
        elif source is NODES:
            node = nodes.read_node(fields) if fields else None
            self.room.set_node(key, node)
            on_demand = node is not None and node.labels.get(names.TOPOLOGY_MODE) == names.ON_DEMAND
            self._set_fact(source, key, on_demand or None)
        else:
            self._set_fact(source, key, source.fact(fields) if fields and source.fact else None)

    def keys(self, source: Source) -> Iterable[str]:
        if source is PODS:
            return self.gangs.pod_keys()
        return [*self._facts[source.kind], *(self.room.hosts if source is NODES else ())]

    def note_server_version(self, version: str) -> None:
        if "-gke." in version and not self._warden:
            self._warden = True
            self._snapshot = None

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
                rescue=self._rescue,
                dynamic_slicing=bool(facts[NODES.kind] and facts["AdmissionCheck"]),
                kueue_levels=tuple(facts["Topology"].values()),
                queues=self._queues(),
                room=self.room,
                gangs=self.gangs,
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

    def _set_fact(self, source: Source, key: str, fact: object) -> None:
        facts = self._facts[source.kind]
        if fact == facts.get(key):
            return
        if fact is None:
            del facts[key]
        else:
            facts[key] = fact
        self._snapshot = None
