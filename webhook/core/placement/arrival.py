"""A pod of a gang is being created: it reads its gang's booking, makes one, or waits at the gate."""

from msgspec import Struct
from msgspec.structs import replace

from webhook.core.inventory.bookings import Held
from webhook.core.inventory.ledger import Booking, Change, Place, Spot
from webhook.core.inventory.pods import Member, Seat
from webhook.core.inventory.roster import Gang
from webhook.core.inventory.snapshot import Inventory, Snapshot
from webhook.core.placement import asking, life
from webhook.core.placement.assign import Booked, Waiting
from webhook.core.placement.booking import changes_for, pin_for
from webhook.core.placement.line import Line, Served, vacancies
from webhook.core.placement.orders import Pin
from webhook.core.providers.gke import warden
from webhook.core.render import words
from webhook.core.text import digest
from webhook.core.workloads.membership import UNSEATED


class Arrival(Struct, frozen=True):
    pin: Pin  # If it is gated, the place says which topology it is to name meanwhile.
    gang: str = ""
    changes: tuple[Change, ...] = ()
    outcome: Booked | Waiting | None = None  # If it looked for room.
    is_early: bool = False  # Its gang has a booking that this replica has yet to hear of.


def arrive(member: Member, snapshot: Snapshot, now: float, every_choice: bool = False) -> Arrival:
    inventory = snapshot.inventory
    assert inventory
    if member.is_lone:
        member = replace(member, who=replace(member.who, gang=_unused_id(inventory, member.who.lineage)))
    known, held = inventory.roster.gangs.get(member.who.gang), inventory.bookings.held.get(member.who.gang)
    gang = _with_member(inventory, known, member, now)
    if held:
        reads = _reads(member, gang, held, snapshot)
        # The booking may have ended, but its choice is still the likeliest.
        return replace(reads, pin=replace(reads.pin, seat=Seat(), gated=True)) if snapshot.unsure else reads
    note = life.note_of(gang, inventory, now)
    if note:
        gang.since = min(gang.since, note.since)
    waiting = _waits(member, gang, snapshot, now)
    if known and known.unbound:
        return replace(waiting, is_early=life.is_unsettled(known, inventory, now))
    if snapshot.unsure or member.held or (note and note.incomplete):
        return waiting
    if gang.is_single and not member.is_lone:
        return _single(member, gang, snapshot, now, waiting, every_choice)
    if life.must_gather(gang) and not (every_choice or _must_choose_now(member, snapshot)):
        return waiting
    return _books(member, Line(snapshot, now, gang, every_choice).answer(), snapshot, now, waiting)


def _books(member: Member, served: Served, snapshot: Snapshot, now: float, waiting: Arrival) -> Arrival:
    outcome = served.outcome
    if isinstance(outcome, Waiting):
        line = words.waiting_line(member.wish, outcome)
        return replace(waiting, pin=replace(waiting.pin, words=line), outcome=outcome)
    changes = changes_for(served, outcome, now)
    assert changes[-1].booking
    reads = _reads(member, served.gang, Held(changes[-1].booking), snapshot)
    return replace(reads, changes=tuple(changes), outcome=outcome)


def _reads(member: Member, gang: Gang, held: Held, snapshot: Snapshot) -> Arrival:
    booking = held.booking
    spot = next(iter(booking.spots), None) if member.slice == UNSEATED else held.spots.get(member.slice)
    gathers = (life.must_gather(gang) or life.is_sent_whole(gang, held, snapshot)) and not member.is_lone
    is_vacant = held.came or not booking.reclaims
    if spot and is_vacant and not gathers and not member.held and _has_its_size(member, gang, spot):
        return Arrival(pin_for(member, booking, spot), booking.gang)
    # The dispatcher sends it on, once the rest have come, the borrowers have gone, or its Job has been resized.
    place = spot.place if spot and _has_its_size(member, gang, spot) else {}
    return Arrival(Pin(Seat(), booking.words, place, spot.own if spot and place else None, gated=True), booking.gang)


def _waits(member: Member, gang: Gang, snapshot: Snapshot, now: float) -> Arrival:
    assert snapshot.inventory
    note = life.note_of(gang, snapshot.inventory, now)
    turn = asking.current_turn(gang, note, now)
    option = asking.option_in_turn(member.wish.part_of(member.slice).choices, turn)
    place: Place = option.pins
    # Pods that cannot be made again must all name the same.
    sibling = next((each for each in gang.unbound.values() if each.uid and each.chips), None)
    if sibling and not life.is_movable(gang, snapshot):
        place = {key: (sibling.selector[key],) for key in warden.ONE_VALUE_KEYS if key in sibling.selector}
    seat = Seat(turn=turn, since=note.since if note and gang.is_single else 0.0)
    line = sibling.decision if sibling else words.waiting_line(member.wish, None, snapshot.unsure)
    return Arrival(Pin(seat, line, place, option.own, gated=not member.is_lone), "" if member.is_lone else gang.id)


def _single(member: Member, gang: Gang, snapshot: Snapshot, now: float, waiting: Arrival, explain: bool) -> Arrival:
    """It has no uid yet, so the dispatcher books it once it exists. Only its topology may have to be settled now."""
    inventory = snapshot.inventory
    assert inventory
    vacant = vacancies(inventory, member.who.owner)
    if left := next((each for each in vacant if each.since < each.made), None):
        return _naming(waiting, left, left.since)  # Its forerunner was made for another choice.
    if not (explain or _must_choose_now(member, snapshot)):
        return waiting
    served = Line(snapshot, now, gang, explain).answer()
    if isinstance(served.outcome, Waiting):
        return _books(member, served, snapshot, now, waiting)
    *_, change = changes_for(served, served.outcome, now, _unused_id(inventory, member.who.owner))
    assert change.booking
    # Controllers create pods in batches that at most double. More than that are refusals being tried again.
    has_earned = len(vacant) <= len(inventory.roster.by_lineage.get(member.who.lineage, ()))
    changes = (replace(change, booking=replace(change.booking, since=now)),) if has_earned else ()
    return replace(_naming(waiting, change.booking, waiting.pin.seat.since), changes=changes, outcome=served.outcome)


def _naming(waiting: Arrival, booking: Booking, since: float) -> Arrival:
    spot, seat = booking.spots[0], replace(waiting.pin.seat, since=since)
    return replace(waiting, pin=Pin(seat, booking.words, spot.place, spot.own, gated=True))


def _must_choose_now(member: Member, snapshot: Snapshot) -> bool:
    return snapshot.warden and member.chips > 0 and warden.has_choice(member.wish.part_of(member.slice).choices)


def _has_its_size(member: Member, gang: Gang, spot: Spot) -> bool:
    part, job = member.wish.part_of(spot.slice), gang.jobs.get(spot.slice)
    if not part.choices.resize or gang.bound:
        return True
    return spot.pods in ((job.parallelism, job.remaining) if job else (member.wish.pods_in(part),))


def _with_member(inventory: Inventory, known: Gang | None, member: Member, now: float) -> Gang:
    """The gang as it will be. Its earlier pods are left out if this one is their new leader."""
    gang = inventory.roster.newcomer(member, now)
    if known and not member.who.leads and member.who.gang not in inventory.bookings.held:
        gang.turn, gang.bound, gang.ran = known.turn, known.bound, known.ran
        if known.unbound:
            # It only waits with them, and a large gang is not copied for each of its pods.
            gang.members, gang.unbound = known.members, known.unbound
            return gang
        gang.members = dict(known.members)
    gang.members[""] = gang.unbound[""] = member
    return gang


def _unused_id(inventory: Inventory, stem: str) -> str:
    ids = (digest(stem, number) for number in range(2**31))
    return next(each for each in ids if each not in inventory.bookings.held and each not in inventory.roster.gangs)
