"""Finding room for some pods in the index."""

from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from webhook.core import names, selectors
from webhook.core.inventory.room import Domain, Host, Level, Profile, Rank, Room
from webhook.core.selectors import ANY_VALUE, Bounds
from webhook.core.tree import Json

# Domains without room are only examples, to explain a miss or steer round it, so that search is cut short.
_MAX_EXAMPLES = 32


class Demand(Struct, frozen=True):
    resource: str
    chips: int  # For each pod.
    pods: int
    bounds: dict[str, Bounds]  # On node labels: the selector, and the choice being tried.
    terms: list[Json]
    tolerations: list[Json]
    alone_in: str | None = None  # Exclusive placement: nobody else may be in its domain of this label.


class Spot(Struct, frozen=True):
    domain: Domain | None
    pods_on: dict[str, int]  # By node name.


def spots(room: Room, demand: Demand, key: str) -> Iterator[Spot]:
    """Each domain of the label that holds all the pods: those in partly used pools first, then the tightest."""
    for domain in _candidates(room, demand, key, demand.chips * demand.pods):
        pods_on: dict[str, int] = {}
        if domain.value and not _fill(room, demand, domain, demand.pods, pods_on):
            yield Spot(domain, pods_on)


def anywhere(room: Room, demand: Demand) -> Spot | None:
    """Room for pods that need not be near each other."""
    pods_on: dict[str, int] = {}
    missing = demand.pods
    for domain in _candidates(room, demand, names.NODE_POOL, demand.chips):
        if not (missing := _fill(room, demand, domain, missing, pods_on)):
            return Spot(None, pods_on)
    return None


def nearest_miss(room: Room, demand: Demand, key: str) -> tuple[Domain, int] | None:
    """The suitable domain that is most free, and how many of the pods it would hold."""
    best = None
    for domain in islice(_candidates(room, demand, key, 0, most_free_first=True), _MAX_EXAMPLES):
        if any(admits(demand, host) for host in domain.hosts.values()):
            fit = demand.pods - _fill(room, demand, domain, demand.pods, {})
            if best is None or fit > best[1]:
                best = (domain, fit)
            if domain.free <= fit * demand.chips:
                break
    return best


def partly_free(room: Room, demand: Demand, key: str) -> list[str]:
    """Domains where some of the pods would be bound, and the rest left waiting for ever."""
    domains = islice(_candidates(room, demand, key, demand.chips, most_free_first=True), _MAX_EXAMPLES)
    return [
        each.value for each in domains if each.value and 0 < _fill(room, demand, each, demand.pods, {}) < demand.pods
    ]


def suitable_profiles(room: Room, demand: Demand) -> Iterator[Profile]:
    shared = [(key, bounds) for key, bounds in demand.bounds.items() if key not in room.unprofiled]
    for profile in room.all_profiles(demand.bounds.get(names.TOPOLOGY, ANY_VALUE).only):
        labels = profile.labels
        if _suits(demand, profile) and all(bounds.admits(labels.get(key)) for key, bounds in shared):
            yield profile


def admits(demand: Demand, host: Host) -> bool:
    labels = host.node.labels
    for key, bounds in demand.bounds.items():
        if not bounds.admits(labels.get(key)):
            return False
    return _suits(demand, host.profile) and selectors.passes(demand.terms, host.node.name, labels)


def _suits(demand: Demand, profile: Profile) -> bool:
    if profile.resource != demand.resource or profile.chips < demand.chips:
        return False
    if demand.resource == names.TPU and profile.chips != demand.chips:
        return False  # The kubelet fails a pod that takes only some of a host's TPUs.
    # GKE adds the toleration for a resource's own taint to each pod that requests it.
    return all(
        (taint[0] == demand.resource and taint[2] == "NoSchedule") or selectors.tolerates(demand.tolerations, taint)
        for taint in profile.taints
    )


def _fill(room: Room, demand: Demand, domain: Domain, missing: int, pods_on: dict[str, int]) -> int:
    """Put pods on the domain's hosts, and return how many are left over."""
    for name, host in domain.open.items():
        if host.free >= demand.chips and not host.domains[0].exclusive and admits(demand, host):
            if demand.alone_in:
                around = room.level(demand.alone_in).domains.get(host.node.labels.get(demand.alone_in, ""))
                if around is None or around.busy:
                    continue
            pods_on[name] = min(missing, host.free // demand.chips)
            missing -= pods_on[name]
            if not missing:
                break
    return missing


def _candidates(room: Room, demand: Demand, key: str, chips: int, most_free_first: bool = False) -> Iterator[Domain]:
    level = room.level(key)
    shelves = _named_shelves(room, demand, level)
    if shelves is None:
        shelves = [
            item for profile in suitable_profiles(room, demand) for item in level.shelves.get(profile, {}).items()
        ]
    shelves.sort(key=(lambda item: (-item[0][1],)) if most_free_first else (lambda item: item[0]))
    needs_idle = (
        chips and demand.alone_in == names.NODE_POOL and (key == names.NODE_POOL or names.is_sub_slice_label(key))
    )
    seen: set[Domain] = set()
    for (idle, free), shelf in shelves:
        if free >= chips and (idle or not needs_idle):
            for domain in shelf:
                if domain not in seen:
                    seen.add(domain)
                    yield domain


def _named_shelves(room: Room, demand: Demand, level: Level) -> list[tuple[Rank, dict[Domain, None]]] | None:
    """If the pod names its pools or domains, only those, looked up directly."""
    for key, bounds in demand.bounds.items():
        named = room.indexed(key) if key in room.unprofiled else None
        if named and not named.uses and bounds.only is not None and None not in bounds.only:
            domains = [named.domains[value] for value in sorted(bounds.only) if value in named.domains]
            if named is not level:
                hosts = (host for domain in domains for host in domain.hosts.values())
                domains = list({each: None for host in hosts for each in host.domains if each.level is level})
            return [(domain.rank, {domain: None}) for domain in domains if domain.rank]
    return None
