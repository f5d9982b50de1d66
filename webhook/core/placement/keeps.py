"""The room that is kept for those ahead in line: every host that one of them is waiting for."""

from msgspec import Struct

from webhook.core.inventory.room import Room
from webhook.core.inventory.shelves import Host, Profile
from webhook.core.placement import rank
from webhook.core.placement.fit import Fit
from webhook.core.reasons import Reason, Why, because
from webhook.core.workloads.membership import Subject


class Wanted(Struct, frozen=True, eq=False):
    """The hosts that one option of a waiting gang could use, if they were free."""

    profiles: frozenset[Profile]
    own_shape: bool  # They are TPU pools of the gang's own shape.
    least: tuple[int, str]  # It can do nothing with fewer chips than these, in one domain of this label.
    may_spare: bool  # Only `*` lists them.
    # Where it is not every host of those profiles: the filter, and the chips that a domain of this label must have.
    fit: Fit | None = None
    key: str = ""
    chips: int = 0

    def has(self, room: Room, host: Host) -> bool:
        if host.profile not in self.profiles or (self.fit and self.fit.refusal(host)):
            return False
        level = room.level(self.key)
        domain = level and level.domains.get(host.node.labels.get(self.key, ""))
        return not domain or len(domain.hosts) * host.node.chips >= self.chips


class _Kept:
    def __init__(self, why: Why) -> None:
        self._why = why
        self.profiles: frozenset[Profile] = frozenset()
        self._reasons: dict[Profile, Reason] = {}
        self.parts: list[tuple[Wanted, Reason]] = []
        self.added: list[tuple[Wanted, Subject, int]] = []

    def add(self, wanted: Wanted, waiter: Subject, queue: int = 0) -> None:
        self.added.append((wanted, waiter, queue))
        if wanted.fit:
            self.parts.append((wanted, because(self._why, waiter=waiter)))
        elif new := wanted.profiles - self.profiles:
            self.profiles |= new
            self._reasons |= dict.fromkeys(new, because(self._why, waiter=waiter))

    def remove(self, queue: int) -> bool:
        """Nobody in that queue waits any longer. Returns whether it kept any room."""
        left = [each for each in self.added if each[2] != queue]
        if len(left) == len(self.added):
            return False
        self.profiles, self._reasons, self.parts, self.added = frozenset(), {}, [], []
        for each in left:
            self.add(*each)
        return True

    def of(self, room: Room, host: Host) -> Reason | None:
        found = self._reasons.get(host.profile)
        return found or next((reason for wanted, reason in self.parts if wanted.has(room, host)), None)


class Keeps:
    def __init__(self) -> None:
        self.ahead = _Kept(Why.KEPT)
        self.owned = _Kept(Why.KEPT_FROM_BORROWERS)

    def from_borrowers_only(self) -> Keeps:
        keeps = Keeps()
        keeps.owned = self.owned
        return keeps

    def without_owners(self, queue: int | None = None) -> Keeps:
        """With the pools that this queue keeps from borrowers open to them, or with None, all."""
        keeps = Keeps()
        keeps.ahead = self.ahead
        for each in self.owned.added if queue is not None else ():
            if each[2] != queue:
                keeps.owned.add(*each)
        return keeps

    def __bool__(self) -> bool:
        return bool(self.ahead.profiles or self.owned.profiles or self.ahead.parts or self.owned.parts)

    def keeps_profile(self, profile: Profile, borrows: bool) -> bool:
        return profile in self.ahead.profiles or (borrows and not rank.may_borrow(profile in self.owned.profiles))

    def of(self, room: Room, host: Host, borrows: bool) -> Reason | None:
        owner = self.owned.of(room, host) if borrows else None
        return self.ahead.of(room, host) if rank.may_borrow(owner is not None) else owner
