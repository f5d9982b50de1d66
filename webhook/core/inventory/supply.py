"""The chips that nodes offer through DRA, as their ResourceSlices list them."""

from collections.abc import Iterable

from msgspec import Struct

from webhook.core.inventory.counts import tally
from webhook.core.inventory.nodes import Node, with_devices
from webhook.core.providers.table import DRIVERS, PARTIAL_DEVICES
from webhook.core.tree import Json, get

_ATTRIBUTES = {"attributes": {"type": {"string": str}}}
# Before v1beta2, a device's attributes were under `basic`.
SLICE_SPEC = {
    **dict.fromkeys(("nodeName", "driver"), str),
    "pool": {"generation": int},
    "devices[]": {**_ATTRIBUTES, "basic": _ATTRIBUTES},
}


class _Offer(Struct, frozen=True, gc=False):
    node: str
    resource: str
    generation: int
    chips: int


class Supply:
    def __init__(self, host_sizes: dict[tuple[str, int], int]) -> None:
        self._offers: dict[str, _Offer] = {}
        self._on_node: dict[str, dict[str, _Offer]] = {}
        self._bare: dict[str, Node] = {}  # The nodes that have offers, as they are without them.
        self._host_sizes = host_sizes

    def __bool__(self) -> bool:
        return bool(self._offers)

    def keys(self) -> Iterable[str]:
        return self._offers

    def set(self, name: str, fields: Json | None) -> list[str]:
        """Returns the nodes whose chips may have changed."""
        before, offer = self._offers.get(name), _read(fields) if fields else None
        if offer == before:
            return []
        nodes = list({each.node for each in (before, offer) if each})
        self._count(nodes, -1)
        if before:
            del self._offers[name], self._on_node[before.node][name]
            if not self._on_node[before.node]:
                del self._on_node[before.node]
        if offer:
            self._offers[name] = self._on_node.setdefault(offer.node, {})[name] = offer
        self._count(nodes, 1)
        return nodes

    def bare(self, name: str) -> Node | None:
        return self._bare.get(name)

    def supplied(self, name: str, node: Node | None) -> Node | None:
        self._bare.pop(name, None)
        if node is None or name not in self._on_node:
            return node
        self._bare[name] = node
        return with_devices(node, *self._offered(name))

    def _offered(self, node: str) -> tuple[str, int]:
        """A driver replaces its slices one by one, and only those of the latest generation count."""
        offers = self._on_node[node].values()
        latest = max((each.generation, each.resource) for each in offers)
        return latest[1], sum(each.chips for each in offers if (each.generation, each.resource) == latest)

    def _count(self, nodes: list[str], sign: int) -> None:
        for node in (each for each in nodes if each in self._on_node):
            tally(self._host_sizes, self._offered(node), sign)


def _read(fields: Json) -> _Offer | None:
    node, resource = get(fields, ("spec", "nodeName")), DRIVERS.get(get(fields, ("spec", "driver")))
    kinds = (
        get(each.get("basic") or each, ("attributes", "type", "string"))
        for each in get(fields, ("spec", "devices")) or ()
    )
    # A GPU that can be passed to a virtual machine is listed a second time for that.
    chips = sum(kind not in (*PARTIAL_DEVICES, "vfio") for kind in kinds)
    generation = get(fields, ("spec", "pool", "generation")) or 0
    return _Offer(node, resource, generation, chips) if node and resource and chips else None
