"""The room that bookings hold. A seat is held until one of the booking's own pods is bound in its stead."""

from collections.abc import Iterable, Iterator

from webhook.core.inventory.counts import tally
from webhook.core.inventory.ledger import Booking, Note
from webhook.core.inventory.occupants import Occupants
from webhook.core.inventory.pods import Member, Occupant
from webhook.core.inventory.room import Room
from webhook.core.workloads.amounts import Load

_Seat = tuple[str, int]  # A node, and which of the booking's loads.


class Held:
    def __init__(self, booking: Booking) -> None:
        self.booking = booking
        self.spots = {spot.slice: spot for spot in booking.spots}
        self.open: dict[int, dict[_Seat, int]] = {}  # By slice. One with no open seat is absent.
        self.filled: dict[str, tuple[int, _Seat]] = {}  # By pod name.
        self.came = False  # Whether a pod that it let through has been seen.

    def open_seats(self) -> Iterator[tuple[str, Load, int]]:
        for seats in self.open.values():
            for (node, role), count in seats.items():
                yield node, self.booking.loads[role], count


class Bookings:
    def __init__(self, room: Room, occupants: Occupants) -> None:
        self._room = room
        self._occupants = occupants
        self.held: dict[str, Held] = {}
        self.notes: dict[str, Note] = {}
        self.marks: dict[str, int] = {}
        self.by_heir: dict[str, dict[str, Held]] = {}
        self._on_node: dict[str, dict[tuple[Held, int], int]] = {}  # Open seats, by booking and slice.

    def set(self, gang: str, booking: Booking | None, members: Iterable[Member] = ()) -> None:
        """Hold a booking's room, or with None give it back."""
        before = self.held.get(gang)
        if (before and before.booking.made) == (booking and booking.made):
            return
        if before:
            self._release(before)
        if booking is None:
            return
        held = self.held[gang] = Held(booking)
        for spot in booking.spots:
            for node, role, count in spot.seats:
                self._open(held, spot.slice, (node, role), count)
        for mark in booking.marks:
            tally(self.marks, mark, 1)
        if booking.heir:
            self.by_heir.setdefault(booking.heir, {})[gang] = held
        for member in members:
            self.follow(None, member)

    def follow(self, before: Member | None, member: Member | None) -> None:
        """Take note of a change to one pod."""
        if before and (held := self.held.get(before.who.gang)) and (was := held.filled.pop(before.name, None)):
            self._open(held, *was, 1)
        held = self.held.get(member.who.gang) if member else None
        if held and member and member.seat.booking == held.booking.made:
            held.came = True
            if member.node:
                self._fill(held, member)

    def fits(self, gang: str) -> bool:
        """Whether a booking that is held has its room to itself, apart from the pods that are to make way for it."""
        held = self.held[gang]
        for node, _, _ in held.open_seats():
            host = self._room.hosts.get(node)
            if host is None or not host.node.usable:
                return False
            load = self._room.taken(node)
            for pod in self._occupants.on(node):
                replaced = pod.lineage == held.booking.lineage and (pod.leaving or held.booking.replaces)
                preempted = held.booking.over is not None and pod.priority < held.booking.over
                if replaced or preempted or pod.gang in held.booking.reclaims:
                    load = load.plus(pod.load, -1)
            if not host.node.holds(load):
                return False
        return True

    def in_the_way(self, held: Held) -> list[Occupant]:
        """The pods of the borrowers that a booking reclaims, as long as they are on its hosts."""
        reclaims = held.booking.reclaims
        nodes = (node for node, _, _ in held.open_seats()) if reclaims else ()
        return [pod for node in nodes for pod in self._occupants.on(node) if pod.gang in reclaims]

    def _release(self, held: Held) -> None:
        booking = held.booking
        del self.held[booking.gang]
        for number, seats in list(held.open.items()):
            for seat, count in list(seats.items()):
                self._open(held, number, seat, -count)
        for mark in booking.marks:
            tally(self.marks, mark, -1)
        if booking.heir:
            del self.by_heir[booking.heir][booking.gang]
            if not self.by_heir[booking.heir]:
                del self.by_heir[booking.heir]

    def _fill(self, held: Held, member: Member) -> None:
        node, number = member.node, member.slice
        seats = held.open.get(number, {})
        roles = [role for role, load in enumerate(held.booking.loads) if load.chips == member.chips]
        exact = next(((node, role) for role in roles if (node, role) in seats), None)
        seat = exact or next((each for each in seats if each[1] in roles), None)
        if seat is None:
            return
        self._open(held, number, seat, -1)
        held.filled[member.name] = (number, (node, seat[1]))
        if not exact:
            self._swap(held, node, seat)

    def _swap(self, held: Held, node: str, freed: _Seat) -> None:
        """The scheduler chose a host that was counted for another pod. That one gets the host that is left over."""
        host = self._room.hosts.get(node)
        if host is None or host.node.holds(self._room.taken(node)):
            return
        chips, left_over = held.booking.loads[freed[1]].chips, self._room.hosts.get(freed[0])
        for other, slice_ in self._on_node.get(node, ()):
            seats = (each for each in other.open[slice_] if each[0] == node)
            seat = next((each for each in seats if other.booking.loads[each[1]].chips == chips), None)
            if seat and left_over and left_over.node.is_in(other.spots[slice_].place):
                self._open(other, slice_, seat, -1)
                self._open(other, slice_, (freed[0], seat[1]), 1)
                return

    def _open(self, held: Held, number: int, seat: _Seat, count: int) -> None:
        node, role = seat
        self._room.take(node, held.booking.loads[role], count)
        tally(held.open.setdefault(number, {}), seat, count)
        tally(self._on_node.setdefault(node, {}), (held, number), count)
        if not held.open[number]:
            del held.open[number]
        if not self._on_node[node]:
            del self._on_node[node]
