"""The steps of `life.py`: each turns one gang's state into changes to the ledger and actions on its pods."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from webhook.core.inventory.bookings import Held
from webhook.core.inventory.jobs import Job
from webhook.core.inventory.ledger import Change, Note, Place, Spot
from webhook.core.inventory.pods import Member, Seat
from webhook.core.inventory.roster import Gang
from webhook.core.inventory.snapshot import Snapshot
from webhook.core.placement import asking, life, reclaiming
from webhook.core.placement.alternatives import own_in
from webhook.core.placement.assign import Booked
from webhook.core.placement.booking import changes_for, choice_of, misled, pin_for
from webhook.core.placement.line import Served
from webhook.core.placement.orders import Action, Orders, Pin, Remake, Resize, Send, Tell
from webhook.core.providers import tpu
from webhook.core.providers.table import MODEL_LABELS
from webhook.core.reasons import Reason, Why, because
from webhook.core.render import words
from webhook.core.tree import Json
from webhook.core.workloads.membership import UNSEATED, Subject

_FIRST_BACKOFF_SECONDS = 15.0
_LAST_BACKOFF_SECONDS = 120.0
_FAILURE_SECONDS = 600.0  # How long tries are counted.
_TURN_NOTE_SECONDS = 90.0  # By then the new pods carry the turn themselves.
_BINDING_SECONDS = 1.0
_MAX_AVOIDED = 64


class Steps:
    def __init__(self, snapshot: Snapshot, now: float) -> None:
        assert snapshot.inventory
        self.orders = Orders()
        self._snapshot = snapshot
        self._inventory = snapshot.inventory
        self._now = now
        self._steering: dict[str, list[Json]] = {}

    def book(self, served: Served, worded: bool) -> None:
        assert isinstance(served.outcome, Booked)
        self.orders.changes += changes_for(served, served.outcome, self._now, worded=worded)

    def seat(self, gang: Gang, held: Held) -> None:
        booking = held.booking
        if resizes := [
            Resize(job, spot.pods)
            for spot in (booking.spots if booking.whole else ())
            if gang.first.wish.part_of(spot.slice).choices.resize
            and (job := gang.jobs.get(spot.slice))
            and job.resizable
            and job.parallelism != spot.pods
        ]:
            self._do(gang, resizes)
            return
        if booking.whole and life.must_gather(gang) and life.why_gathering(gang, self._inventory, self._now):
            return
        astray = [each for each in gang.members.values() if each.node and each.seat.asked] if booking.whole else []
        if astray and self._now - gang.touched < _BINDING_SECONDS:
            return  # New nodes are taking the pods that asked for them, and may take them all.
        if booking.whole and booking.spots:
            astray += [
                each for each in misled(gang, booking.spots[0].place, booking.spots[0].own) if each not in astray
            ]
        sends, is_lacking = [], False
        for member, spot in _seating(gang, held):
            pin = pin_for(member, booking, self._spot_to_tell(gang, held) if member.wish.aside else spot)
            if can_take(member, pin.place):
                sends.append(Send(member, pin))
            else:
                astray.append(member)
                # One that asks the autoscaler is kept off the place, unless it can never be made again.
                is_kept_off = _selects_other(member, pin.place) or life.is_unseen(member, self._snapshot)
                is_lacking |= member.chips > 0 and is_kept_off
        if life.is_sent_whole(gang, held, self._snapshot) and (is_lacking or life.awaits_first_pods(gang, held)):
            sends = []
        self._send_or_remake(gang, sends, astray, has_room=True)

    def close(self, held: Held) -> None:
        self.orders.changes.append(Change(held.booking.gang, after=held.booking.made))

    def started(self, gang: Gang, held: Held) -> None:
        self.close(held)
        if held.booking.whole and gang.bound:
            self.orders.waited[gang.id] = max(0.0, self._now - gang.idle_since)

    def reclaim(self, borrowers: Iterable[str], waiter: Subject) -> None:
        line = words.reclaimed_line(because(Why.RECLAIMED, waiter=waiter))
        for gang in filter(None, map(self._inventory.roster.gangs.get, sorted(borrowers))):
            self._stop(
                gang, [each for each in gang.members.values() if not each.gated], "Reclaimed", line, Why.RECLAIMED
            )

    def give_up(self, gang: Gang | None, held: Held, failure: Reason) -> None:
        booking, now = held.booking, self._now
        self.close(held)
        if booking.reclaims and all(pod.leaving for pod in self._inventory.bookings.in_the_way(held)):
            self.orders.changes.append(reclaiming.note_in_vain(booking.gang, self._inventory, now))
        absent = failure.why is Why.ABSENT
        if (absent and not booking.whole) or (gang and gang.first.is_lone):
            return
        key = booking.heir or booking.gang
        before = self._inventory.bookings.notes.get(key)
        before = before if before and now < before.expires else Note(0.0, gang.since if gang else booking.made)
        failed = () if absent else tuple(held.spots[number].place for number in held.open)
        note = replace(
            before,
            expires=now + _FAILURE_SECONDS,
            tries=before.tries + 1,
            until=now + min(_FIRST_BACKOFF_SECONDS * 2 ** min(before.tries, 8), _LAST_BACKOFF_SECONDS),
            avoid=((before.avoid if now < before.until else ()) + failed)[-_MAX_AVOIDED:],
            failed=booking.made,
            incomplete=absent,
        )
        self.orders.changes.append(Change(key, note=note))
        tell = Tell(booking.gang, booking.subject, "BookingEnded", words.ended_line(failure), self._jobs(booking.gang))
        self.orders.actions.append(("", replace(tell, cause=failure.why.name.lower())))

    def recall(self, gang: Gang, members: list[Member], reason: Reason | None = None) -> None:
        if reason:
            self._stop(gang, members, "Moved", words.moved_line(reason), reason.why)
        else:
            self._remake(gang, members)

    def ask(self, gang: Gang, turn: int, line: str) -> None:
        wish, sends, astray = gang.first.wish, [], []
        # Pods that can never be made again must stay free to use whatever comes.
        may_steer = life.may_be_deleted(gang, self._snapshot) and self._snapshot.cloud.provider.selectable is None
        for member in gang.unbound.values():
            needs = member.wish.needs[member.wish.me if member.chips else member.wish.parts[0].crew[0][0]]
            # A group's launcher would start at once, and wait for the rest.
            if (member.seat.asked and member.seat.turn == turn) or not needs.load.chips:
                continue
            choices = member.wish.part_of(member.slice).choices
            option = asking.option_in_turn(choices, turn)
            seat = Seat(asked=self._now, turn=turn, since=member.seat.since)
            place = option.pins
            seat = replace(seat, told=choice_of(place, option.own)) if member.wish.aside else seat
            if member.seat.asked and asking.option_in_turn(choices, member.seat.turn) == option:
                sends.append(Send(member, Pin(seat, line)))
            elif member.gated and can_take(member, place):
                key = str((gang.queued and gang.queued[0], member.wish.me, option))
                if key not in self._steering:
                    self._steering[key] = asking.steering(needs, choices, option, wish.pods, self._inventory)
                steering = self._steering[key] if may_steer else []
                sends.append(Send(member, Pin(seat, line, place, option.own, steering=steering)))
            else:
                astray.append(member)
        if sends or astray:
            option = asking.option_in_turn(wish.parts[0].choices, turn)
            astray += misled(gang, option.pins, option.own)
        self._send_or_remake(gang, sends, astray)
        if astray:
            self._note_turn(gang, turn)

    def ask_next(self, gang: Gang, turn: int) -> None:
        self._note_turn(gang, turn + 1)

    def adopt(self, gang: Gang) -> None:
        line = words.adopted_line(gang, self._inventory.room)
        askers = (member for member in gang.members.values() if member.seat.asked)
        self._do(
            gang, [Send(member, Pin(Seat(slice=member.seat.slice, told=member.seat.told), line)) for member in askers]
        )
        self.tell(gang, "Booked", line)

    def tell(self, gang: Gang, reason: str, line: str, ahead: int = 0) -> None:
        waiting = gang.unbound.values() if reason == "Waiting" else ()
        outdated = tuple((each, self._inventory.roster.version(each)) for each in waiting if each.decision != line)
        jobs = tuple(job for job in gang.jobs.values() if job.decision != line)
        # Every replica of a Deployment is booked, and that is no news.
        is_news = not (gang.is_single and reason == "Booked")
        if is_news or jobs:
            subject, is_line = gang.first.who.subject, not gang.is_single
            self._do(gang, [Tell(gang.id, subject, reason, line, jobs, outdated, is_news, is_line, ahead=ahead)])

    def _spot_to_tell(self, gang: Gang, held: Held) -> Spot | None:
        """For a pod that stands aside: where the others are to run, or where they do."""
        running = next((each for each in gang.members.values() if each.node and each.chips), None)
        if held.booking.whole or running is None:
            return next(iter(held.booking.spots), None)
        choices, room = running.wish.part_of(running.slice).choices, self._inventory.room
        place: Place = {key: (room.label(running.node, key),) for key in MODEL_LABELS if key in choices.lists}
        return Spot(0, place, own_in(choices, room.label(running.node, tpu.TOPOLOGY)), ())

    def _note_turn(self, gang: Gang, turn: int) -> None:
        before = life.note_of(gang, self._inventory, self._now) or Note(0.0, gang.since)
        if turn > before.turn or before.expires < self._now + life.SETTLE_SECONDS:
            expires = max(before.expires, self._now + _TURN_NOTE_SECONDS)
            self.orders.changes.append(Change(gang.note_key, note=replace(before, turn=turn, expires=expires)))

    def _send_or_remake(self, gang: Gang, sends: list[Send], astray: list[Member], has_room: bool = False) -> None:
        if not (gang.has_lost_leader or _goes_with_leader(gang, astray)):
            self._do(gang, sends)
        self._remake(gang, astray, has_room)

    def _stop(self, gang: Gang, members: list[Member], event: str, line: str, why: Why) -> None:
        if self._remake(gang, members):
            self._do(gang, [Tell(gang.id, gang.first.who.subject, event, line, is_line=False, cause=why.name.lower())])

    def _remake(self, gang: Gang, members: list[Member], has_room: bool = False) -> bool:
        if not members or gang.has_lost_leader or not life.may_be_deleted(gang, self._snapshot):
            return False
        doomed = [gang.leader] if gang.leader and _goes_with_leader(gang, members) else members
        seen = [member for member in doomed if not life.is_unseen(member, self._snapshot)]
        jobs, roster = {job.uid: job for job in gang.jobs.values() if has_room}, self._inventory.roster
        self._do(gang, [Remake(member, roster.version(member), jobs.get(member.who.owner)) for member in seen])
        return bool(seen)

    def _jobs(self, gang: str) -> tuple[Job, ...]:
        return tuple(self._inventory.roster.jobs_of(gang).values())

    def _do(self, gang: Gang, actions: Iterable[Action]) -> None:
        self.orders.actions += [(gang.id, action) for action in actions]


def _goes_with_leader(gang: Gang, members: list[Member]) -> bool:
    """A worker that is deleted by itself is made again for the old leader, and starts only to be stopped."""
    return bool(members and gang.leader and (gang.leader in members or not gang.leader.node))


def _seating(gang: Gang, held: Held) -> list[tuple[Member, Spot | None]]:
    """The pods that are yet to be sent. Those whose labels name no slice fill them in the order of their names."""
    made = held.booking.made
    unsent = [each for each in gang.unbound.values() if each.seat.booking != made and not each.held]
    seated = [(each, held.spots.get(each.slice)) for each in unsent if each.slice != UNSEATED or not each.chips]
    seated = [(member, spot) for member, spot in seated if spot or not member.chips]
    free = sorted(
        (each for each in unsent if each.slice == UNSEATED and each.chips), key=lambda each: _natural(each.name)
    )
    if free:
        sent = Counter(each.slice for each in gang.members.values() if each.seat.booking == made)
        vacant = (spot for spot in held.booking.spots for _ in range(spot.pods - sent[spot.slice]))
        seated += zip(free, vacant, strict=False)
    return seated


def _natural(name: str) -> tuple[int, str]:
    return len(name), name


def can_take(member: Member, place: Place) -> bool:
    """A gated pod's selector can only be added to, and any other pod's not even that."""
    if member.wish.aside:
        return member.gated
    if member.gated:
        return not _selects_other(member, place)
    already = all(values == (member.selector.get(key),) for key, values in place.items())
    return already and not member.seat.asked


def _selects_other(member: Member, place: Place) -> bool:
    return any(member.selector[key] not in values for key, values in place.items() if key in member.selector)
