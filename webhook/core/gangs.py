"""Who has a right to which room: bound pods, and claims for pods that are yet to be bound.

A claim lapses when this process has itself seen the gang's pods bound or gone, or when none came in time.
It never lapses on another replica's word, because that replica's view of the pods may be ahead of ours.
"""

from msgspec import Struct

from webhook.core.inventory.nodes import PodUse
from webhook.core.inventory.room import Room, tally


class Claim(Struct, frozen=True, omit_defaults=True):
    """Stored in Leases, where other replicas and later releases read it."""

    gang: str  # Namespace and gang label.
    place: str
    pods: int
    chips_on: dict[str, int] = {}  # By node name.
    whole: tuple[str, str] | None = None  # Or every node with this label and value.
    shared: bool = False  # Its pods are admitted one by one, perhaps by different replicas.
    expires: float = 0.0


class _Held(Struct):
    claim: Claim
    chips_on: dict[str, int]
    expires: float
    used_on: dict[str, int] = {}  # The part of `chips_on` that its own pods have been bound to.

    def spare(self, node: str) -> int:
        return self.chips_on.get(node, 0) - self.used_on.get(node, 0)


class Gangs:
    def __init__(self, room: Room) -> None:
        self._room = room
        self._pods: dict[str, PodUse] = {}
        self._members: dict[str, dict[str, int]] = {}  # Gang, then place.
        self._bound: dict[tuple[str, str], int] = {}
        self._held: dict[str, dict[str, _Held]] = {}  # Gang, then place.
        self._lapsed: dict[tuple[str, str], float] = {}  # Until when a Lease may still list it.

    def set_pod(self, key: str, pod: PodUse | None) -> None:
        before = self._pods.get(key)
        if pod == before:
            return
        if pod:
            self._pods[key] = pod
            self._count(pod, 1)
        else:
            del self._pods[key]
        if before:
            self._count(before, -1)
        if pod and pod.node and pod.chips and not (before and before.node):
            self._follow_binding(pod)
        for each in (pod, before):
            held = self._held.get(each.gang, {}).get(each.place) if each else None
            if held and (self._is_met(held.claim) or held.claim.place not in self.places_of(held.claim.gang)):
                self.release(held.claim)

    def pod_keys(self) -> list[str]:
        return list(self._pods)

    def places_of(self, gang: str) -> list[str]:
        """Where the gang's live pods were sent. "" stands for pods that wait with no place."""
        return list(self._members.get(gang, ()))

    def claims_of(self, gang: str) -> list[Claim]:
        return [held.claim for held in self._held.get(gang, {}).values()]

    def is_contested(self) -> bool:
        """Whether some group holds two places, one of which is about to come free."""
        return any(len(places) > 1 and next(iter(places.values())).claim.shared for places in self._held.values())

    def waiting_claims(self, expiring_before: float) -> list[Claim]:
        """The claims whose pods have come, and are not all bound yet."""
        every = (held for places in self._held.values() for held in places.values())
        return [
            held.claim
            for held in every
            if held.expires < expiring_before and held.claim.place in self.places_of(held.claim.gang)
        ]

    def nodes_of(self, claim: Claim) -> dict[str, int]:
        if claim.whole is None:
            return claim.chips_on
        key, value = claim.whole
        domain = self._room.level(key).domains.get(value)
        return {name: host.node.chips for name, host in domain.hosts.items() if host.node.usable} if domain else {}

    def fits(self, claim: Claim) -> bool:
        """Whether a claim that is held still has its room to itself."""
        held = self._held.get(claim.gang, {}).get(claim.place)
        return held is not None and bool(held.chips_on) and not any(map(self._room.is_overbooked, held.chips_on))

    def has_lapsed(self, claim: Claim) -> bool:
        return claim.expires <= self._lapsed.get((claim.gang, claim.place), -1.0)

    def hold(self, claim: Claim) -> None:
        """Count a claim's room as taken. Holding it again only extends it."""
        if held := self._held.get(claim.gang, {}).get(claim.place):
            held.expires = max(held.expires, claim.expires)
            return
        held = _Held(claim, dict(self.nodes_of(claim)), claim.expires)
        self._held.setdefault(claim.gang, {})[claim.place] = held
        for name, chips in held.chips_on.items():
            self._room.take(name, chips)
        if self._is_met(claim):
            self.release(claim)

    def release(self, claim: Claim) -> None:
        held = self._held.get(claim.gang, {}).pop(claim.place, None)
        if held is None:
            return
        if not self._held[claim.gang]:
            del self._held[claim.gang]
        self._lapsed[claim.gang, claim.place] = held.expires
        for name, chips in held.chips_on.items():
            self._room.take(name, -chips)

    def expire(self, now: float) -> None:
        """Let go of claims whose pods never came."""
        for held in [held for places in self._held.values() for held in places.values()]:
            if held.expires < now and held.claim.place not in self.places_of(held.claim.gang):
                self.release(held.claim)
        self._lapsed = {key: expires for key, expires in self._lapsed.items() if expires >= now}

    def _follow_binding(self, pod: PodUse) -> None:
        """The scheduler may pick any host of the place, even one counted for another claim. If so, the two swap."""
        held = self._held.get(pod.gang, {}).get(pod.place)
        if held is None:
            return
        spare = held.spare(pod.node) >= pod.chips
        source = None if spare else next((name for name in held.chips_on if held.spare(name) >= pod.chips), None)
        others = (places.get(pod.place) for places in self._held.values()) if source else ()
        other = next((each for each in others if each and each.spare(pod.node) >= pod.chips), None)
        if source and other:
            for claim, sign in ((held, 1), (other, -1)):
                tally(claim.chips_on, pod.node, sign * pod.chips)
                tally(claim.chips_on, source, -sign * pod.chips)
        if spare or other:
            tally(held.used_on, pod.node, pod.chips)

    def _is_met(self, claim: Claim) -> bool:
        return self._bound.get((claim.gang, claim.place), 0) >= claim.pods

    def _count(self, pod: PodUse, sign: int) -> None:
        if pod.node and pod.chips:
            self._room.take(pod.node, sign * pod.chips, sign * pod.exclusive)
            if pod.gang:
                tally(self._bound, (pod.gang, pod.place), sign)
        if pod.gang:
            tally(self._members.setdefault(pod.gang, {}), pod.place, sign)
            if not self._members[pod.gang]:
                del self._members[pod.gang]
