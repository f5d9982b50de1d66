"""The index of free chips, kept current event by event so that a decision never scans the nodes."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from msgspec.structs import replace

from webhook.core import names
from webhook.core.inventory.counts import tally
from webhook.core.inventory.labels import Packer
from webhook.core.inventory.nodes import Node
from webhook.core.inventory.shelves import (
    Domain,
    Host,
    Level,
    Profile,
    adjust,
    all_alike,
    count_in_domain,
    shelve,
    unshelve,
)
from webhook.core.providers import tpu
from webhook.core.providers.table import DOMAIN_LABELS, MODEL_LABELS, POOL, POOL_LABELS, pool_of
from webhook.core.selectors import Taint
from webhook.core.sharing import shared
from webhook.core.workloads.amounts import NO_LOAD, Load

# A label with more values than this names places, not kinds of node, and is left out of profiles.
_MAX_PROFILE_VALUES = 32
_ALWAYS_PROFILED = frozenset((tpu.TOPOLOGY, *MODEL_LABELS, names.ZONE))
_ALWAYS_INDEXED = (POOL, tpu.FORMED_SLICE)
_INDEXED_FOR_GPUS = tuple(dict.fromkeys(key for name in ("nvlink", "subblock", "block") for key in DOMAIN_LABELS[name]))
_NEVER_PROFILED = (*POOL_LABELS, *DOMAIN_LABELS["nvlink"], *DOMAIN_LABELS["host"], names.HOSTNAME)
# Any other label is indexed once a gang names it. Users choose these, so their number is bounded.
_MAX_EXTRA_LEVELS = 8

_Likeness = tuple[str, int, tuple[Taint, ...], frozenset[tuple[str, str]]]  # The first fields of a Profile.
_NO_PARTS: dict[Domain, None] = {}  # Of every sub-slice.


class Room:
    def __init__(self) -> None:
        self.hosts: dict[str, Host] = {}
        self.profiles: dict[str | None, dict[_Likeness, Profile]] = {}  # By TPU topology.
        self.unprofiled: set[str] = set(_NEVER_PROFILED)
        self._values: dict[str, set[str]] = {}
        self._levels = {key: Level(key) for key in _ALWAYS_INDEXED}
        self.pools = self._levels[POOL].domains
        self._extra_levels: list[str] = []
        # By node name, because a pod may be seen before its node.
        self._taken: dict[str, Load] = {}
        self.others: dict[str, Node] = {}  # Nodes with no accelerator.

    def set_node(self, name: str, node: Node | None, now: float) -> bool:
        """Whether a host came, went or changed."""
        self.others.pop(name, None)
        if node and not node.resource:
            self.others[name] = node
        if host := self.hosts.get(name):
            self._remove(host)
        if node and node.resource:
            profile = self._profile_of(node)
            if node.resource != tpu.RESOURCE:
                for key in _INDEXED_FOR_GPUS:
                    if key in node.labels and key not in self._levels:
                        self._index(key)
            self._add(node, profile, now)
        return bool(host or name in self.hosts)

    def take(self, name: str, load: Load, times: int) -> None:
        """Count a load as on the node, or take it off with a negative number."""
        if load == NO_LOAD:
            return
        if (total := self.taken(name).plus(load, times)) == NO_LOAD:
            self._taken.pop(name, None)
        else:
            self._taken[name] = shared(total)
        if load.chips and (host := self.hosts.get(name)):
            self._recount(host)

    def taken(self, name: str) -> Load:
        return self._taken.get(name, NO_LOAD)

    def label(self, name: str, key: str) -> str | None:
        node = self.node(name)
        return node.labels.get(key) if node else None

    def pool(self, name: str) -> str:
        node = self.node(name)
        return pool_of(node.labels) if node else ""

    def node(self, name: str) -> Node | None:
        host = self.hosts.get(name)
        return host.node if host else self.others.get(name)

    def level(self, key: str) -> Level | None:
        """None if the label is not indexed."""
        return self._levels.get(POOL if key in POOL_LABELS else key)

    def index(self, key: str) -> None:
        if self.level(key) or not (key in self._values or key in (*_ALWAYS_PROFILED, *_NEVER_PROFILED)):
            return
        if len(self._extra_levels) == _MAX_EXTRA_LEVELS:
            dropped = self._levels.pop(self._extra_levels.pop(0))
            for host in self.hosts.values():
                host.domains = tuple(domain for domain in host.domains if domain.level is not dropped)
        self._extra_levels.append(key)
        self._index(key)

    def all_profiles(self, topologies: Iterable[str | None] | None = None) -> Iterator[Profile]:
        for topology in self.profiles if topologies is None else topologies:
            yield from self.profiles.get(topology, {}).values()

    def _index(self, key: str) -> None:
        level = self._levels[key] = Level(key)
        for host in self.hosts.values():
            if key in host.node.labels:
                self._join(host, level, host.node.labels[key])

    def _profile_of(self, node: Node) -> Profile:
        topology = node.labels.get(tpu.TOPOLOGY)
        if known := self.profiles.get(topology, {}).get(self._likeness(node)):
            return known  # Its labels then have nothing new to teach.
        self._learn(node.labels)
        return self._profile(topology, self._likeness(node))

    def _likeness(self, of: Node | Profile) -> _Likeness:
        labels = frozenset([item for item in of.labels.items() if item[0] not in self.unprofiled])
        return of.resource, of.chips, of.taints, labels

    def _profile(self, topology: str | None, likeness: _Likeness) -> Profile:
        profiles = self.profiles.setdefault(topology, {})
        return profiles.get(likeness) or profiles.setdefault(likeness, Profile(*likeness[:3], dict(likeness[3])))

    def _learn(self, labels: Mapping[str, str]) -> None:
        widened = False
        for key, value in labels.items():
            if key in self.unprofiled or key in _ALWAYS_PROFILED:
                continue
            seen = self._values.get(key)
            if seen is None:
                seen = self._values[key] = set()
                if tpu.is_sub_slice_label(key):
                    self.unprofiled.add(key)
                    self._levels.setdefault(key, Level(key, of_sub_slices=True))
            seen.add(value)
            if len(seen) > _MAX_PROFILE_VALUES:
                self.unprofiled.add(key)
                widened = True
        if widened:
            self._merge_profiles()

    def _merge_profiles(self) -> None:
        """Once a label is left out of them. That may come late, with every host there and requests waiting."""
        likenesses = {profile: self._likeness(profile) for profile in self.all_profiles()}
        domains: dict[Domain, None] = {}  # In the order in which their last hosts came.
        for host in self.hosts.values():
            before = host.profile
            self._count_in_profile(host, -1)
            host.profile = self._profile(before.labels.get(tpu.TOPOLOGY), likenesses[before])
            self._count_in_profile(host, 1)
            for domain in host.domains:
                domains[domain] = domains.pop(domain, None)
                if domain.pool and len(domain.hosts) == 1:  # It would come with that host.
                    domain.pool.parts[domain] = domain.pool.parts.pop(domain)
        for level in self._levels.values():
            level.shelves.clear()
        for domain in domains:
            profiles: dict[Profile, int] = {}
            for host in domain.hosts.values():
                tally(profiles, host.profile, 1)
            domain.profiles = profiles if len(profiles) > 1 else all_alike(*profiles.popitem())
            domain.rank = None
            shelve(domain)

    def _count_in_profile(self, host: Host, sign: int) -> None:
        profile = host.profile
        profile.hosts += sign
        profile.free += sign * host.free
        profile.used += sign * host.used
        if not profile.hosts:
            topology = profile.labels.get(tpu.TOPOLOGY)
            del self.profiles[topology][
                profile.resource, profile.chips, profile.taints, frozenset(profile.labels.items())
            ]
            if not self.profiles[topology]:
                del self.profiles[topology]

    def _add(self, node: Node, profile: Profile, now: float) -> None:
        labels = node.labels
        packed = _packer(profile, tuple(labels)).pack(labels)
        host = self.hosts[node.name] = Host(replace(node, labels=packed), profile, freed=now)
        self._count_in_profile(host, 1)
        self._recount(host)
        for label, level in self._levels.items():
            # Every host has a pool, if only the nameless one. It comes first in `domains`.
            if label == POOL:
                self._join(host, level, pool_of(labels))
            elif label in labels:
                self._join(host, level, labels[label])

    def _remove(self, host: Host) -> None:
        del self.hosts[host.node.name]
        self._set(host, 0, 0, False)
        for domain in host.domains:
            unshelve(domain)
            del domain.hosts[host.node.name]
            if domain.hosts:
                count_in_domain(domain, host.profile, -1)
                shelve(domain)
            elif domain.pool:
                del domain.level.domains[f"{domain.pool.value}/{domain.value}"], domain.pool.parts[domain]
                tally(domain.level.uses, domain.value, -1)
            else:
                del domain.level.domains[domain.value]
        self._count_in_profile(host, -1)

    def _join(self, host: Host, level: Level, value: str) -> None:
        pool = host.domains[0] if level.of_sub_slices else None
        address = f"{pool.value}/{value}" if pool else value
        if domain := level.domains.get(address):
            unshelve(domain)
        elif pool:
            domain = level.domains[address] = Domain(level, value, pool, parts=_NO_PARTS)
            pool.parts[domain] = None
            tally(level.uses, value, 1)
        else:
            domain = level.domains[address] = Domain(level, value)
        host.domains += (domain,)
        domain.hosts[host.node.name] = host
        count_in_domain(domain, host.profile, 1)
        adjust(domain, host, host.free, host.used > 0, host.exclusive)

    def _recount(self, host: Host) -> None:
        node = host.node
        taken = self.taken(node.name)
        used = max(0, min(node.chips, taken.chips))
        self._set(host, node.chips - used if node.usable else 0, used, taken.exclusive > 0)

    def _set(self, host: Host, free: int, used: int, exclusive: bool) -> None:
        change = (free - host.free, (used > 0) - (host.used > 0), exclusive - host.exclusive)
        host.profile.free += free - host.free
        host.profile.used += used - host.used
        host.free, host.used, host.exclusive = free, used, exclusive
        if any(change):
            for domain in host.domains:
                adjust(domain, host, *change)


@lru_cache(maxsize=1024)
def _packer(profile: Profile, keys: tuple[str, ...]) -> Packer:
    return Packer(keys, profile.labels)
