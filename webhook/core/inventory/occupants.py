"""The pods that are bound, and the room that they take."""

from collections.abc import Iterable, Iterator

from webhook.core.inventory.counts import tally
from webhook.core.inventory.pods import Occupant
from webhook.core.inventory.room import Room
from webhook.core.tree import EMPTY
from webhook.core.workloads.needs import PodTerm


class Occupants:
    def __init__(self, room: Room) -> None:
        self._room = room
        self._pods: dict[str, dict[str, Occupant]] = {}  # By namespace and name.
        self.repelling: dict[PodTerm, dict[str, int]] = {}  # The nodes of the pods that have each anti-affinity.
        # Of those that take chips.
        self._on_node: dict[str, tuple[Occupant, ...]] = {}
        self._by_priority: dict[int, dict[str, int]] = {}
        self.leaving: dict[str, dict[str, int]] = {}  # The nodes of those on their way out, by lineage.
        self.yielding: dict[str, dict[str, int]] = {}  # The nodes of reclaimable borrowers, by their pool's topology.
        self.borrowed: dict[str, int] = {}  # Chips, likewise.

    def set(self, namespace: str, name: str, pod: Occupant | None, now: float) -> bool:
        """Whether anything changed."""
        before = self._pods.get(namespace, EMPTY).get(name)
        if pod == before:
            return False
        if pod:
            self._pods.setdefault(namespace, {})[name] = pod
            self._count(pod, 1)
        else:
            del self._pods[namespace][name]
            if not self._pods[namespace]:
                del self._pods[namespace]
        if before:
            self._count(before, -1)
            if not pod and (host := self._room.hosts.get(before.node)):
                host.freed = now
        return True

    def keys(self) -> Iterator[str]:
        return (f"{namespace}/{name}" for namespace, pods in self._pods.items() for name in pods)

    def on(self, node: str) -> Iterable[Occupant]:
        return self._on_node.get(node, ())

    def is_below(self, priority: int) -> bool:
        """Whether any has a lower priority."""
        return min(self._by_priority, default=priority) < priority

    def nodes_below(self, priority: int) -> Iterator[str]:
        """Those with a pod of lower priority, the lowest first. A node may come more than once."""
        for each in sorted(self._by_priority):
            if each < priority:
                yield from self._by_priority[each]

    def matching(self, term: PodTerm) -> Iterator[Occupant]:
        for namespace in term.namespaces or self._pods:
            for pod in self._pods.get(namespace, {}).values():
                if term.matches(namespace, pod.labels):
                    yield pod

    def _count(self, pod: Occupant, sign: int) -> None:
        self._room.take(pod.node, pod.load, sign)
        for term in pod.repels:
            _tally_within(self.repelling, term, pod.node, sign)
        if not pod.load.chips:
            return
        _tally_within(self._by_priority, pod.priority, pod.node, sign)
        if pod.leaving and pod.lineage:
            _tally_within(self.leaving, pod.lineage, pod.node, sign)
        if pod.borrowed:
            tally(self.borrowed, pod.borrowed, sign * pod.load.chips)
        if pod.yields:
            _tally_within(self.yielding, pod.borrowed, pod.node, sign)
        here = list(self._on_node.get(pod.node, ()))
        here.append(pod) if sign > 0 else here.remove(pod)
        if here:
            self._on_node[pod.node] = tuple(here)
        else:
            del self._on_node[pod.node]


def _tally_within[Key](index: dict[Key, dict[str, int]], key: Key, node: str, sign: int) -> None:
    tally(index.setdefault(key, {}), node, sign)
    if not index[key]:
        del index[key]
