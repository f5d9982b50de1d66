"""The TPU slices and GPU nodes that a history is replayed on, all of them idle and healthy."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import names
from webhook.core.inventory.nodes import PLENTY, SUPPLY, Node
from webhook.core.providers import capacity, models, tpu
from webhook.core.providers.gke import hardware
from webhook.core.providers.gke import labels as gke
from webhook.core.providers.table import GKE, TPU_MODELS, Provider, model_of, pool_of
from webhook.tools.pools import capacity_of
from webhook.tools.simulate.history import Slices

V6E = hardware.FAMILIES[TPU_MODELS.spellings["v6e"]]

Build = tuple[str, str, int]  # An accelerator, a shape, and the chips of a host. For GPUs, a name and no shape.
Host = tuple[str, str, int]  # A resource, a model, and its chips.
_ONE_PLACE = {capacity.label_of(GKE): capacity.ORDINARY, names.ZONE: "zone", gke.BLOCK: "block"}


class Slice(Struct, frozen=True):
    """A TPU slice, or one GPU node."""

    build: Build
    nodes: tuple[Node, ...]


class Fleet(Struct, frozen=True):
    slices: tuple[Slice, ...]

    @property
    def chips(self) -> int:
        return sum(node.chips for each in self.slices for node in each.nodes)

    def counts(self) -> Counter[Build]:
        return Counter(each.build for each in self.slices)

    def hosts(self) -> Counter[Host]:
        """The chips on each kind of host."""
        found: Counter[Host] = Counter()
        for each in self.slices:
            node = each.nodes[0]
            found[node.resource, model_of(node.labels), node.chips] += node.chips * len(each.nodes)
        return found

    def only(self, resources: Collection[str]) -> Fleet:
        return Fleet(tuple(each for each in self.slices if each.nodes[0].resource in resources))

    def smaller(self, needed: Counter[Build]) -> list[Fleet]:
        """Each has a slice less than the one before, and about the same mix. `needed` are never taken away."""
        counts, seen = self.counts(), Counter[Build]()
        shares = []
        for each in self.slices:
            seen[each.build] += 1
            is_needed = seen[each.build] <= max(1, needed[each.build])
            shares.append((0.0 if is_needed else (seen[each.build] - 0.5) / counts[each.build], each))
        ordered = tuple(each for _, each in sorted(shares, key=lambda pair: pair[0]))
        least = sum(not share for share, _ in shares)
        step = max(1, (len(ordered) - least) // 256)
        return [Fleet(ordered[:count]) for count in range(len(ordered) - step, least - 1, -step)]


def build_of(part: Slices) -> Build:
    return part.accelerator, part.shape or "", part.chips_per_host


def chips_of(parts: Iterable[Slices]) -> int:
    return sum(part.count * (hardware.chips_in(part.shape) if part.shape else part.chips) for part in parts)


def fleet_of_v6e(counts: dict[str, int]) -> Fleet:
    """On-demand pools in one block, which can be divided. One-host slices share a pool, as they do on GKE."""
    return fleet_of(node for shape, count in counts.items() for number in range(count) for node in _v6e(shape, number))


def fleet_of(nodes: Iterable[Node], provider: Provider = GKE) -> Fleet:
    """The whole TPU slices and the GPU nodes among these."""
    found = []
    keyed = ((_key(node, provider), node) for node in nodes)
    usable = [(key, node) for key, node in keyed if key[0][1] or node.resource != tpu.RESOURCE]
    for (build, _), alike in groupby(sorted(usable, key=itemgetter(0)), itemgetter(0)):
        hosts = [_idle(node) for _, node in alike]
        size = hardware.hosts_in(build[1], build[2]) if build[1] else 1
        found += [Slice(build, tuple(hosts[first : first + size])) for first in range(0, len(hosts) - size + 1, size)]
    return Fleet(tuple(found))


def _idle(node: Node) -> Node:
    """Chips are chips, whether they are offered as a resource or through DRA."""
    labels = {key: value for key, value in node.labels.items() if key != SUPPLY}
    return replace(node, labels=labels, usable=True, taints=())


def _key(node: Node, provider: Provider) -> tuple[Build, str]:
    model, pool = model_of(node.labels), pool_of(node.labels)
    if node.resource == tpu.RESOURCE:
        return (model, hardware.clean_shape(node.labels.get(tpu.TOPOLOGY)) or "", node.chips), pool
    name = f"{models.short_name(model) or node.resource}:{node.chips} {capacity_of(node, provider)}"
    return (name.strip(), "", node.chips), pool


def _v6e(shape: str, number: int) -> Iterator[Node]:
    chips = hardware.host_sizes(V6E)[shape][0]
    hosts = hardware.hosts_in(shape, chips)
    pool = f"{shape}-{number}" if hosts > 1 else shape
    for host in range(hosts):
        labels = {tpu.MODEL: V6E.accelerator, tpu.TOPOLOGY: shape, gke.NODE_POOL: pool, **_ONE_PLACE}
        # Each of these is two of the one before, so runs of hosts nest.
        for part in V6E.multi_host:
            if hardware.chips_in(part) < hardware.chips_in(shape):
                labels[tpu.sub_slice_label(part)] = f"{pool}-{part}-{host // hardware.hosts_in(part, chips)}"
        name = f"{shape}-{number}-{host}"
        yield Node(name, labels | {names.HOSTNAME: name}, tpu.RESOURCE, chips, True, (), PLENTY, PLENTY)
