"""The parts of the index of room, and keeping each domain on its right shelf.

Nodes that share a value of some label form a domain: a pool, a sub-slice, a subblock. Each domain sits on
a shelf, by the profile of its nodes and by how much of it is free. A search reads only the shelves whose
profile suits the pod, and whose free count is enough.
"""

from functools import lru_cache

from msgspec import Struct

from webhook.core.inventory.counts import tally
from webhook.core.inventory.nodes import Node
from webhook.core.providers.table import POOL
from webhook.core.selectors import Taint
from webhook.core.sharing import shared

Rank = tuple[bool, int]  # Whether using it breaks into something idle; its free chips.


class Profile(Struct, eq=False):
    """What a set of like nodes have in common."""

    resource: str
    chips: int
    taints: tuple[Taint, ...]
    labels: dict[str, str]
    hosts: int = 0
    free: int = 0  # Chips, on all of them.
    used: int = 0


class Host(Struct, eq=False):
    node: Node
    profile: Profile
    domains: tuple[Domain, ...] = ()
    free: int = 0
    used: int = 0
    exclusive: bool = False
    freed: float = 0.0  # When it last gained room.


class Domain(Struct, eq=False):
    level: Level
    value: str
    pool: Domain | None = None  # Set for a sub-slice.
    hosts: dict[str, Host] = {}
    open: dict[str, Host] = {}  # Those with a free chip.
    profiles: dict[Profile, int] = {}  # It may be shared, so it is replaced and never changed.
    parts: dict[Domain, None] = {}  # A pool's sub-slices.
    free: int = 0
    busy: int = 0
    exclusive: int = 0
    rank: Rank | None = None


class Level(Struct, eq=False):
    """The domains of one label."""

    key: str
    of_sub_slices: bool = False
    domains: dict[str, Domain] = {}  # By value; sub-slices by pool and value, which may repeat between pools.
    uses: dict[str, int] = {}  # For sub-slices: in how many pools each value occurs.
    shelves: dict[Profile, dict[Rank, dict[Domain, None]]] = {}

    @property
    def is_ambiguous(self) -> bool:
        return 0 < len(self.uses) < len(self.domains)


def adjust(domain: Domain, host: Host, free: int, busy: int, exclusive: int) -> None:
    was_idle, was_open = not domain.busy, not domain.exclusive
    domain.free += free
    domain.busy += busy
    domain.exclusive += exclusive
    if host.free:
        domain.open[host.node.name] = host
    else:
        domain.open.pop(host.node.name, None)
        if not domain.open:
            domain.open.clear()  # Gives its table back. In a busy cluster most domains are full.
    shelve(domain)
    if was_idle != (not domain.busy) or was_open != (not domain.exclusive):
        for part in domain.parts:
            shelve(part)


def shelve(domain: Domain) -> None:
    whole = domain.pool or domain
    closed = whole.exclusive and whole.level.key == POOL
    rank = (not whole.busy, 0 if closed else domain.free)
    if rank != domain.rank:
        unshelve(domain)
        domain.rank = rank = shared(rank)
        for profile in domain.profiles:
            domain.level.shelves.setdefault(profile, {}).setdefault(rank, {})[domain] = None


def unshelve(domain: Domain) -> None:
    rank, shelves = domain.rank, domain.level.shelves
    if rank is None:
        return
    for profile in domain.profiles:
        ranks = shelves[profile]
        shelf = ranks[rank]
        del shelf[domain]
        if not shelf:
            del ranks[rank]
            if not ranks:
                del shelves[profile]
    domain.rank = None


def count_in_domain(domain: Domain, profile: Profile, change: int) -> None:
    """For a host that has just come or gone."""
    if domain.profiles.get(profile, 0) + change == len(domain.hosts):
        domain.profiles = all_alike(profile, len(domain.hosts))
    else:
        domain.profiles = dict(domain.profiles)
        tally(domain.profiles, profile, change)


@lru_cache(maxsize=4096)
def all_alike(profile: Profile, hosts: int) -> dict[Profile, int]:
    return {profile: hosts}
