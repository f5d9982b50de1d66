"""What has happened to a gang: the signals of `life.py`, for the states where more than room matters."""

from collections import Counter

from webhook.core import names
from webhook.core.inventory.bookings import Held
from webhook.core.inventory.pods import Member
from webhook.core.inventory.room import Room
from webhook.core.inventory.roster import Gang
from webhook.core.inventory.snapshot import RESCUE_AFTER, Inventory, Snapshot
from webhook.core.placement import life
from webhook.core.placement.alternatives import Option, own_in, slice_key
from webhook.core.placement.booking import misled
from webhook.core.placement.life import Signal
from webhook.core.placement.wants import SHARED_KEYS
from webhook.core.providers import tpu
from webhook.core.providers.table import POOL
from webhook.core.reasons import Reason, Why, because

# Each counts from the last sign of progress.
_REFUSED_SECONDS = 5.0
_RETRIED_SECONDS = 11.0  # After room has been made for a pod. The scheduler may back off for 10 s.
_ABSENT_SECONDS = 12.0
_VACANT_SECONDS = 5.0  # For a single pod's successor.
# These count from the booking.
_MAKING_WAY_SECONDS = 600.0  # For pods that are shutting down on its hosts.
_LONGEST_SECONDS = 120.0
_LATE_SECONDS = 600.0  # For pods that come once others are ready.
_SECONDS_PER_POD = 0.2


def of_booked(gang: Gang | None, held: Held, snapshot: Snapshot, now: float) -> tuple[Signal | None, Reason | None]:
    assert snapshot.inventory
    booking = held.booking
    if gang is None or not gang.members:
        return _of_empty(gang, held, snapshot.inventory, now)
    if (
        booking.whole
        and booking.spots
        and snapshot.rescue_after
        and misled(gang, booking.spots[0].place, booking.spots[0].own)
    ):
        return Signal.UNSEATED if now - booking.made < _LONGEST_SECONDS else Signal.DESERTED, None
    # Pods that asked the autoscaler may have been bound elsewhere. If that has split them, `of_short` will see it.
    if not gang.unbound and (not held.open or ((booking.whole or gang.askers) and is_complete(gang))):
        # A new leader's booking finds the old group still complete.
        return (
            (Signal.BOUND, None) if held.came or gang.askers or now - booking.made > _VACANT_SECONDS else (None, None)
        )
    failure = _failure(gang, held, snapshot, now)
    if failure or snapshot.inventory.bookings.in_the_way(held):
        # Nobody is stopped for a gang whose other pods a quota may be refusing.
        has_come = len(gang.members) >= life.size_of(gang) or life.comes_in_steps(gang)
        return Signal.FAILED if failure else Signal.BORROWED if has_come else None, failure
    if booking.late and not gang.unbound and now - booking.made > _LATE_SECONDS:
        return Signal.DESERTED, None  # Those that come after all are found room then.
    to_send = any(each.gated and (each.slice in held.spots or not each.chips) for each in gang.unbound.values())
    return Signal.UNSEATED if held.open or to_send else Signal.BOUND, None


def of_short(gang: Gang, snapshot: Snapshot, now: float) -> Signal | None:
    """For a gang that has started, and has not been given room for the rest."""
    inventory = snapshot.inventory
    assert inventory
    quiet = now - gang.touched
    split = gang.askers and is_split(gang, inventory.room)
    if not gang.unbound and not split:
        return Signal.BOUND if is_complete(gang) or quiet > _ABSENT_SECONDS else None
    if gang.first.held or (is_complete(gang) and not split):
        return None  # A gang that runs whole is never stopped, even if more pods have come.
    note = life.note_of(gang, inventory, now)
    failed = note and note.failed and any(each.seat.booking == note.failed for each in gang.unbound.values())
    # The autoscaler's nodes come one by one. But gangs that each have some of them would only wait for each other.
    is_alone = not any(each.askers and each is not gang for each in inventory.roster.short.values())
    awaits_nodes = is_alone and any(each.seat.asked for each in gang.unbound.values())
    patience = min(snapshot.rescue_after, _ABSENT_SECONDS) if awaits_nodes else life.SETTLE_SECONDS
    return Signal.NO_ROOM if split or failed or quiet > patience else None


def is_complete(gang: Gang) -> bool:
    """Whether as many pods are bound as it needs."""
    wish = gang.first.wish
    if wish.size:
        return len(gang.members) - len(gang.unbound) >= min(wish.size, life.size_of(gang))
    if gang.bound < min(wish.pods, life.expected_pods(gang)):
        return False
    bound = Counter(member.slice for member in gang.members.values() if member.node and member.chips)
    return all(bound[number] >= _needed(gang, number) for number in range(wish.slices))


def _needed(gang: Gang, number: int) -> int:
    """Pods that its owner has added since are welcome, but it runs without them."""
    wish, job = gang.first.wish, gang.jobs.get(number)
    part = wish.part_of(number)
    if job is None:
        return wish.pods_in(part)
    return job.remaining if part.choices.resize else min(job.remaining, wish.pods_in(part))


def is_split(gang: Gang, room: Room) -> bool:
    """Whether pods that the scheduler placed by itself lie where they cannot work together."""
    seen: dict[object, str | None] = {}
    for member in gang.members.values():
        for scope, key in _keys_to_share(member, room) if member.node and member.chips else ():
            value = room.label(member.node, key)
            if seen.setdefault((scope, key), value) != value or (value is None and tpu.is_sub_slice_label(key)):
                return True
    return False


def _keys_to_share(member: Member, room: Room) -> list[tuple[object, str]]:
    part = member.wish.part_of(member.slice)
    choices, topology = part.choices, room.label(member.node, tpu.TOPOLOGY)
    option = Option({tpu.TOPOLOGY: (topology,)}, own_in(choices, topology))
    is_tpu = member.wish.needs[member.wish.me].resource == tpu.RESOURCE
    key = slice_key(option, member.chips, part.alone_in == tpu.FORMED_SLICE) if is_tpu else None
    in_slice = {key, POOL} if tpu.is_sub_slice_label(key or "") else {key or None, *choices.domains[-1:]}
    in_part = [each for each in SHARED_KEYS if each != names.ZONE or each in choices.lists]
    return [(member.slice, each) for each in in_slice if each] + [(str(part.crew), each) for each in in_part]


def _of_empty(gang: Gang | None, held: Held, inventory: Inventory, now: float) -> tuple[Signal | None, Reason | None]:
    booking = held.booking
    jobs = inventory.roster.jobs_of(booking.gang).values()
    quiet = now - max(booking.made, gang.touched if gang else 0)
    paused = jobs and quiet > life.SETTLE_SECONDS and all(job.paused or not job.remaining for job in jobs)
    is_single = booking.heir or booking.subject.kind == "Pod"
    if held.came or paused or (is_single and quiet > _VACANT_SECONDS):
        return Signal.DESERTED, None
    if quiet > _ABSENT_SECONDS:
        return Signal.FAILED, because(Why.ABSENT, came=0, pods=sum(spot.pods for spot in booking.spots))
    return None, None


def _failure(gang: Gang, held: Held, snapshot: Snapshot, now: float) -> Reason | None:
    inventory, booking = snapshot.inventory, held.booking
    assert inventory
    age, limit = now - booking.made, snapshot.rescue_after or RESCUE_AFTER
    overdue = age > _LONGEST_SECONDS + _SECONDS_PER_POD * len(gang.members)
    if now - max(booking.made, gang.touched) < min(_REFUSED_SECONDS, limit) and not overdue:
        return None
    nodes = [node for node, _, _ in held.open_seats()]
    making_way = any(member.nominated for member in gang.unbound.values()) or any(
        pod.leaving for node in nodes for pod in inventory.occupants.on(node)
    )
    if (making_way and age < _MAKING_WAY_SECONDS) or (booking.late and not gang.unbound):
        return None
    freed = max((host.freed for host in map(inventory.room.hosts.get, nodes) if host), default=0.0)
    quiet = now - max(booking.made, gang.touched, freed) if age < _MAKING_WAY_SECONDS else age
    sent = [each for each in gang.unbound.values() if each.seat.booking == booking.made]
    if refusal := next((each.refusal for each in sent if each.refusal), None):
        waited = _RETRIED_SECONDS if freed > booking.made else min(_REFUSED_SECONDS, limit)
        return because(Why.REFUSED, message=refusal) if quiet > waited else None
    expected = life.size_of(gang)
    if len(gang.members) < expected or not gang.unbound:
        return because(Why.ABSENT, came=len(gang.members), pods=expected) if quiet > _ABSENT_SECONDS else None
    # A booking whose pods cannot even be sent to it must not hold its room for long either.
    unsent = len(sent) < len(gang.unbound)
    return because(Why.UNBOUND) if quiet > (_ABSENT_SECONDS if unsent else limit) or (overdue and unsent) else None
