"""How a TPU pool can be divided among smaller multi-host jobs.

The nodes of a Cluster Director reservation have a sub-slice label for each shape. Others may have only GCE's topology
labels. Google's KubeRay TPU webhook takes the hosts that share one of those for a sub-slice, if there are exactly as
many as the job needs, and so do we.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from webhook.core.inventory.nodes import Node
from webhook.core.providers import tpu
from webhook.core.providers.gke import hardware
from webhook.core.providers.gke import labels as gke
from webhook.core.workloads.ask import Values

_GCE_LABELS = (gke.HOST, gke.SUBBLOCK, gke.BLOCK)  # Tightest first.


def ways_to_divide(nodes: Sequence[Node]) -> dict[str, str]:
    """For the nodes of one pool: each smaller multi-host shape that it can hold, and the label of such a part."""
    ways = {}
    for shape in _smaller_shapes(nodes[0]) if nodes else ():
        label = tpu.sub_slice_label(shape)
        marked = next((node.labels[label] for node in nodes if label in node.labels), None)
        if key := (marked.rpartition("=")[0] or label) if marked else _gce_label(nodes, shape):
            ways[shape] = key
    return ways


def needs_parts(node: Node, hosts: int) -> bool:
    """Whether its pool, with so many nodes, is whole and has no sub-slice labels."""
    pool = hardware.clean_shape(node.labels.get(tpu.TOPOLOGY))
    is_whole = pool is not None and hosts * node.chips == hardware.chips_in(pool)
    return is_whole and not any(map(tpu.is_sub_slice_label, node.labels))


def with_parts(node: Node, ways: dict[str, str]) -> Node:
    """In the index, it gets the sub-slice labels that it lacks. Each has a GCE label and its value for a value."""
    parts = {
        tpu.sub_slice_label(shape): f"{key}={node.labels[key]}" for shape, key in ways.items() if key in node.labels
    }
    return replace(node, labels={**parts, **node.labels})


def as_selectable(place: dict[str, Values]) -> dict[str, Values]:
    """With the labels that the nodes really have, in place of those that `with_parts` gave them."""
    found: dict[str, Values] = {}
    for key, values in place.items():
        real, equals, value = (values[0] or "").partition("=")
        found |= {real: (value,)} if equals else {key: values}
    return found


def _smaller_shapes(node: Node) -> list[str]:
    family = hardware.FAMILIES.get(node.labels.get(tpu.MODEL, ""))
    pool = family and family.sub_slices and hardware.clean_shape(node.labels.get(tpu.TOPOLOGY))
    return (
        [each for each in family.multi_host if each != pool and hardware.holds(pool, each)] if family and pool else []
    )


def _gce_label(nodes: Sequence[Node], shape: str) -> str | None:
    """A pool that lacks some of its nodes could have groups of the right size by chance."""
    hosts = hardware.hosts_in(shape, hardware.MULTI_HOST_CHIPS)
    if len(nodes) * nodes[0].chips != hardware.chips_in(hardware.clean_shape(nodes[0].labels[tpu.TOPOLOGY]) or shape):
        return None
    for key in _GCE_LABELS:
        groups = Counter(node.labels.get(key) for node in nodes)
        if None not in groups and set(groups.values()) == {hosts}:
            return key
    return None
