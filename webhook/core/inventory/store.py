"""The store that a cluster's objects are fed into, live or from a file, and that snapshots are made from."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from webhook.core.inventory import jobs, nodes, pods
from webhook.core.inventory.counts import tally
from webhook.core.inventory.ledger import Booking
from webhook.core.inventory.nodes import Node
from webhook.core.inventory.snapshot import RESCUE_AFTER, Flavor, Inventory, Snapshot
from webhook.core.inventory.sources import (
    CLAIMS,
    CLUSTER_QUEUES,
    DECLINES,
    DEVICE_CLAIMS,
    DEVICE_CLASSES,
    DEVICE_SLICES,
    DEVICE_TEMPLATES,
    JOBS,
    NODES,
    PODS,
    RUNTIME_CLASSES,
    RUNTIMES,
    SOURCES,
    VOLUMES,
    Source,
    quota_in,
)
from webhook.core.inventory.supply import Supply
from webhook.core.policy import spec as policy
from webhook.core.policy.spec import Policy
from webhook.core.providers.cloud import Sort, cloud_of, sort_of
from webhook.core.providers.gke import division
from webhook.core.providers.table import pool_of
from webhook.core.tree import EMPTY, Json, get
from webhook.core.workloads.devices import LARGEST_HOST, NOTHING_CLAIMED, Claimed, Devices, claim_names


class Store:
    """Not thread-safe: a live cluster guards it with a lock."""

    def __init__(
        self, *, warden: bool = False, rescue_after: float = RESCUE_AFTER, provider: str | None = None
    ) -> None:
        """`provider` is assumed where no node tells."""
        self.inventory = inventory = Inventory()
        self.devices = devices = Devices()
        self.controllers_saw = 0.0  # The controllers' watch on pods is known to have worked at some time since this.
        self._supply = Supply(devices.host_sizes)
        self._claimants: dict[str, dict[str, Json]] = {}  # The pods that read each claim or template.
        self._claims_read: dict[str, set[str]] = {}  # The same, by pod.
        self._divisions: dict[str, dict[str, str]] = {}  # Of the pools that have only GCE's labels for that.
        self._sorts: dict[Sort, int] = {}
        self._provider = provider
        self._warden = warden
        self._rescue_after = rescue_after
        self._unseen_from: float | None = None
        self._facts: dict[str, dict[str, Any]] = {source.kind: {} for source in SOURCES}
        # These change often, and no answer that is worth keeping depends on them.
        self._inventory_facts: dict[str, dict[str, Any]] = {
            CLAIMS.kind: inventory.claims,
            VOLUMES.kind: inventory.volumes,
            RUNTIME_CLASSES.kind: inventory.runtime_classes,
            DECLINES.kind: {},
            DEVICE_CLASSES.kind: devices.classes,
            DEVICE_CLAIMS.kind: devices.claims,
            DEVICE_TEMPLATES.kind: devices.templates,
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
            return self._set_job(key, fields, now)
        if source is NODES:
            return self._set_node(key, nodes.read_node(fields) if fields else None, now)
        if source is DEVICE_SLICES:
            return self._set_supply(key, fields, now)
        if source is CLUSTER_QUEUES:
            self._set_quota_used(key, fields)
        changed = self._set_fact(source, key, source.fact(fields) if fields and source.fact else None)
        if changed and fields and source in (DEVICE_CLASSES, DEVICE_CLAIMS, DEVICE_TEMPLATES):
            # A pod may be seen before what it claims.
            readers = self._claimants.values() if source is DEVICE_CLASSES else [self._claimants.get(key, {})]
            for pod, pod_fields in [item for each in readers for item in each.items()]:
                self._set_pod(pod, pod_fields, now)
        return changed

    def add_node(self, node: Node) -> None:
        """One that has been read already, or made up."""
        self._set_node(node.name, node, 0.0)

    def set_booking(self, gang: str, booking: Booking | None) -> None:
        known = self.inventory.roster.gangs.get(gang)
        self.inventory.bookings.set(gang, booking, known.members.values() if known else ())

    def keys(self, source: Source) -> Iterable[str]:
        inventory = self.inventory
        if source is PODS:
            return [*inventory.occupants.keys(), *inventory.roster.pod_keys()]
        if source is JOBS:
            return list(inventory.roster.job_keys())
        if source is NODES:
            return [*inventory.room.hosts, *inventory.room.others]
        return list(self._supply.keys() if source is DEVICE_SLICES else self._facts[source.kind])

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
                dynamic_slicing=bool(facts["AdmissionCheck"]) and any(sort.formed_on_demand for sort in self._sorts),
                cloud=cloud_of(self._sorts, self._provider),
                devices=self.devices,
                kueue_levels=tuple(facts["Topology"].values()),
                queues=self._queues(),
                runtimes={key: job for source in RUNTIMES for key, job in facts[source.kind].items()},
                inventory=self.inventory,
                unseen_from=self._unseen_from,
            )
        return self._snapshot

    def _queues(self) -> dict[str, tuple[Flavor, ...]]:
        facts = self._facts
        flavors = {
            name: (labels, facts["Topology"].get(topology, ()))
            for name, (labels, topology) in facts["ResourceFlavor"].items()
        }
        shared = {
            queue: tuple(
                Flavor(name, queue, *flavors[name], quota, has_cohort) for name, quota in listed if name in flavors
            )
            for queue, (listed, has_cohort) in facts[CLUSTER_QUEUES.kind].items()
        }
        return {key: shared.get(queue, ()) for key, queue in facts["LocalQueue"].items()}

    def _set_quota_used(self, queue: str, fields: Json | None) -> None:
        """It changes with each admission, so it is no part of a snapshot."""
        self.inventory.quota_used.pop(queue, None)
        for flavor in get(fields, ("status", "flavorsReservation")) or ():
            used = self.inventory.quota_used.setdefault(queue, {})
            used |= {(flavor.get("name"), resource): total for resource, total in quota_in(flavor, "total").items()}

    def _set_job(self, key: str, fields: Json | None, now: float) -> bool:
        # Unlike `active`, which includes those that it has only just created, this counts pods that it has seen.
        if fields and get(fields, ("status", "ready")):
            self.controllers_saw = max(self.controllers_saw, pods.created_at(fields.get("metadata") or EMPTY, now))
        return self.inventory.roster.set_job(key, jobs.read_job(fields, now) if fields else None)

    def _set_node(self, name: str, bare: Node | None, now: float) -> bool:
        room, known = self.inventory.room, len(self._sorts)
        before, node = room.node(name), self._supply.supplied(name, bare)
        if node and (ways := self._divisions.get(pool_of(node.labels))):
            node = division.with_parts(node, ways)
        if before == node:
            return False  # Most node events are heartbeats.
        for each, sign in ((node, 1), (before, -1)):
            if each:
                tally(self._sorts, sort_of(name, each.labels, each.resource, each.chips), sign)
                self._snapshot = self._snapshot if len(self._sorts) == known else None
        changed = room.set_node(name, node, now)
        self.inventory.layout += changed
        for pool in {pool_of(each.labels) for each in (before, node) if each and each.resource}:
            self._divide(pool, now)
        return changed

    def _divide(self, name: str, now: float) -> None:
        """A pool's parts are worked out once all its nodes are there, and stand for as long as it does."""
        pool = self.inventory.room.pools.get(name)
        if pool is None:
            self._divisions.pop(name, None)
        elif name not in self._divisions and division.needs_parts(
            next(iter(pool.hosts.values())).node, len(pool.hosts)
        ):
            members = [host.node for host in pool.hosts.values()]
            if ways := division.ways_to_divide(members):
                self._divisions[name] = ways
                for member in members:
                    self._set_node(member.name, self._supply.bare(member.name) or member, now)

    def _set_supply(self, key: str, fields: Json | None, now: float) -> bool:
        supplied = self._supply.set(key, fields)
        self.inventory.has_devices = bool(self._supply)
        known = [(name, self._supply.bare(name) or self.inventory.room.node(name)) for name in supplied]
        return sum(self._set_node(name, node, now) for name, node in known) > 0

    def _claimed_by(self, key: str, fields: Json | None) -> Claimed:
        for name in self._claims_read.pop(key, ()):
            del self._claimants[name][key]
            if not self._claimants[name]:
                del self._claimants[name]
        if not (fields and (fields.get("spec") or EMPTY).get("resourceClaims")):
            return NOTHING_CLAIMED
        namespace = key.partition("/")[0]
        for name in self._claims_read.setdefault(key, claim_names(namespace, fields)):
            self._claimants.setdefault(name, {})[key] = fields
        node = get(fields, ("spec", "nodeName"))
        host = self.inventory.room.hosts.get(node)
        # Until its node is known, it is safer to count too many.
        return self.devices.claimed(namespace, fields, False, host.node.chips if host else LARGEST_HOST if node else 0)

    def _set_pod(self, key: str, fields: Json | None, now: float) -> bool:
        inventory, claimed = self.inventory, self._claimed_by(key, fields)
        occupant, member = pods.read_pod(fields, now, claimed) if fields else (None, None)
        before = inventory.roster.member(key)
        if member and before and member.uid == before.uid:
            member = replace(member, created=before.created)
        namespace, _, name = key.rpartition("/")
        moved = inventory.occupants.set(namespace, name, occupant, now)
        if not (member or before):
            return moved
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
        if source is DECLINES:
            for uid, sign in ((before, -1), (fact, 1)):
                tally(self.inventory.declined, str(uid), sign if uid else 0)
        elif source.kind in self._inventory_facts:
            self.inventory.layout += source not in (DEVICE_CLAIMS, DEVICE_TEMPLATES)
            self.inventory.knows_claims |= source is CLAIMS
        else:
            self._snapshot = None
        return True
