"""A what-if on top of the inventory: room taken and given back, all of which can be rolled back."""

from collections.abc import Iterator
from itertools import chain, islice

from webhook.core.inventory.ledger import Place
from webhook.core.inventory.shelves import Domain, Host, Profile
from webhook.core.inventory.snapshot import Inventory
from webhook.core.workloads.amounts import NO_LOAD, Load

Point = tuple[int, int, int]


class Trial:
    def __init__(self, inventory: Inventory, *, idle: bool = False) -> None:
        """With `idle`, every pod and booking is thought away."""
        self.inventory = inventory
        self.room = inventory.room
        self.idle = idle
        self.lent: dict[str, set[str]] = {}  # Hosts with room given back, and the gangs to be evicted for it.
        self.vacant: set[str] = set()  # Those of them that no pod has to leave first.
        self._taken: dict[str, Load] = {}
        self._closed: dict[Domain, int] = {}
        self._chips: dict[Profile, int] = {}
        self._marks: dict[str, None] = {}
        self._lendings: list[tuple[str, set[str] | None]] = []
        self._reserved: list[tuple[str, Place, int]] = []
        self._log: list[tuple[str, Load, int]] = []

    def taken(self, host: Host) -> Load:
        base = NO_LOAD if self.idle else self.room.taken(host.node.name)
        more = self._taken.get(host.node.name)
        return base.plus(more) if more else base

    def has_room(self, host: Host, load: Load) -> bool:
        return host.node.usable and host.node.holds(self.taken(host).plus(load))

    def may_have(self, profile: Profile, chips: int, key: str) -> bool:
        """Whether one domain of that label may have so many chips free on such hosts. A no is certain, and cheap."""
        if self.idle or self.lent:
            return True
        if profile.free <= self._chips.get(profile, 0):
            return False
        level = self.room.level(key)
        return level is None or any(free >= chips for _, free in level.shelves.get(profile, ()))

    def is_closed(self, host: Host) -> bool:
        """Whether a job with exclusive placement has the host's pool."""
        pool = host.domains[0]
        return (0 if self.idle else pool.exclusive) + self._closed.get(pool, 0) > 0

    def is_marked(self, mark: str) -> bool:
        return mark in self._marks or (not self.idle and mark in self.inventory.bookings.marks)

    def take(self, node: str, load: Load, times: int = 1) -> None:
        self._log.append((node, load, times))
        self._add(node, load, times)

    def lend(self, node: str, load: Load, victim: str = "") -> None:
        """Count a pod's room as free. With a victim, only by evicting that gang."""
        self.take(node, load, -1)
        self._lendings.append((node, self.lent.get(node)))
        self.lent[node] = self.lent.get(node, set()) | ({victim} if victim else set())

    def hand_over(self, node: str, load: Load) -> None:
        """Count as free the room of a booking that has no pod."""
        self.lend(node, load)
        self.vacant.add(node)

    def reserve(self, node: str, load: Load, pods: int, place: Place) -> None:
        """Take room for good, for pods that must be in that place."""
        self._add(node, load, pods)
        self._reserved.append((node, place, load.chips))

    def reserved(self) -> Iterator[tuple[Host, Place, int]]:
        """A host for each slice that has room held, with that slice's place and the chips of its pods."""
        held = () if self.idle else self.inventory.bookings.held.values()
        booked = (
            (node, each.spots[number].place, each.booking.loads[role].chips)
            for each in held
            for number, seats in each.open.items()
            for node, role in islice(seats, 1)
        )
        hosts = self.room.hosts
        return ((hosts[node], place, chips) for node, place, chips in chain(self._reserved, booked) if node in hosts)

    def mark(self, mark: str) -> None:
        self._marks[mark] = None

    def point(self) -> Point:
        return len(self._log), len(self._marks), len(self._lendings)

    def marks_since(self, point: Point) -> tuple[str, ...]:
        return tuple(self._marks)[point[1] :]

    def roll_back(self, point: Point) -> None:
        while len(self._log) > point[0]:
            node, load, times = self._log.pop()
            self._add(node, load, -times)
        while len(self._lendings) > point[2]:
            node, before = self._lendings.pop()
            self.vacant.discard(node)
            self.lent.pop(node) if before is None else self.lent.update({node: before})
        while len(self._marks) > point[1]:
            self._marks.popitem()

    def _add(self, node: str, load: Load, times: int) -> None:
        host, earlier = self.room.hosts.get(node), self._taken.get(node, NO_LOAD)
        was_closed = host and load.exclusive and self.taken(host).exclusive > 0
        now = self._taken[node] = earlier.plus(load, times)
        if host is None:
            return
        gone = min(host.free, now.chips) - min(host.free, earlier.chips)
        self._chips[host.profile] = self._chips.get(host.profile, 0) + gone
        if load.exclusive:
            pool = host.domains[0]
            self._closed[pool] = self._closed.get(pool, 0) + (self.taken(host).exclusive > 0) - bool(was_closed)
