"""What is free in each pool, for people to read."""

from collections import Counter

from msgspec import Struct

from webhook.core.inventory.nodes import SUPPLY
from webhook.core.inventory.room import Room
from webhook.core.inventory.shelves import Domain, Host
from webhook.core.providers import models, tpu
from webhook.core.providers.cloud import DEFAULT_CLOUD, Cloud
from webhook.core.providers.gke import hardware
from webhook.core.providers.table import model_of
from webhook.tools.pools import Division, capacity_of, division_of

_DOMAINS = ("subblock", "nvlink")


class HostState(Struct, rename="camel"):
    name: str
    chips: int
    free_chips: int
    usable: bool
    part: str  # Its smallest sub-slice, or its subblock; "" if it has neither.
    nvlink: str  # Its NVLink domain, or "".


class Domains(Struct):
    label: str
    count: int
    free: int  # Those in which every chip is free.


class Pool(Struct, rename="camel"):
    name: str
    accelerator: str
    topology: str | None
    chips: int
    free_chips: int
    room: dict[str, int]  # How many of each shape, or whole subblocks, are free. They overlap.
    hosts: list[HostState]
    model: str  # The short name of `accelerator`.
    capacity: list[str]  # The kinds that its nodes are of. An autoscaler's pool may have several.
    dra: bool
    nvlink: Domains | None
    division: Division | None  # Of a multi-host TPU pool.


def pools(room: Room, cloud: Cloud = DEFAULT_CLOUD) -> list[Pool]:
    grouped: dict[tuple[str, str, str], list[Host]] = {}
    for host in room.hosts.values():
        node = host.node
        model = model_of(node.labels) or node.resource
        grouped.setdefault((model, node.labels.get(tpu.TOPOLOGY, ""), host.domains[0].value), []).append(host)
    return [_pool(*key, grouped[key], cloud) for key in sorted(grouped, key=_order)]


def _order(key: tuple[str, str, str]) -> tuple[str, int, str]:
    shape = hardware.clean_shape(key[1])
    return key[0], hardware.chips_in(shape) if shape else 0, key[2]


def _pool(accelerator: str, topology: str, name: str, hosts: list[Host], cloud: Cloud) -> Pool:
    nodes, shape = [host.node for host in hosts], hardware.clean_shape(topology)
    subblock, nvlink = ("" if nodes[0].resource == tpu.RESOURCE else cloud.domains.get(each, "") for each in _DOMAINS)
    states = [_state(host, subblock, nvlink) for host in hosts]
    states.sort(key=lambda state: (state.nvlink, state.part, len(state.name), state.name))
    idle = [host for host in hosts if host.free == host.node.chips and not host.domains[0].exclusive]
    free = _free_shapes(shape, idle) if shape else Counter(subblock=_whole(_domains(idle, subblock)))
    racks = _domains(hosts, nvlink)
    return Pool(
        name=name,
        accelerator=accelerator,
        topology=topology or None,
        chips=sum(state.chips for state in states),
        free_chips=sum(state.free_chips for state in states),
        room=dict(+free),
        hosts=states,
        model=models.short_name(accelerator),
        capacity=sorted({capacity_of(node, cloud.provider) for node in nodes} - {""}),
        dra=any(SUPPLY in node.labels for node in nodes),
        nvlink=Domains(nvlink, len(racks), _whole(_domains(idle, nvlink))) if racks else None,
        division=division_of(nodes),
    )


def _free_shapes(shape: str, idle: list[Host]) -> Counter[str]:
    chips = idle[0].node.chips if idle else 1
    free = Counter({shape: len(idle) // hardware.hosts_in(shape, chips)})
    for domain, count in Counter(domain for host in idle for domain in host.domains if domain.pool).items():
        part = hardware.clean_shape(domain.level.key.split("-")[-2])
        if part and part != shape and count == hardware.hosts_in(part, chips):
            free[part] += 1
    return free


def _domains(hosts: list[Host], key: str) -> set[Domain]:
    return {domain for host in hosts for domain in host.domains if domain.level.key == key}


def _whole(domains: set[Domain]) -> int:
    return sum(all(host.free == host.node.chips for host in each.hosts.values()) for each in domains)


def _state(host: Host, subblock: str, nvlink: str) -> HostState:
    node = host.node
    smallest = min((each for each in host.domains if each.pool), key=lambda each: len(each.hosts), default=None)
    part = smallest.value.rpartition("=")[2] if smallest else node.labels.get(subblock, "")
    return HostState(node.name, node.chips, host.free, node.usable, part, node.labels.get(nvlink, ""))
