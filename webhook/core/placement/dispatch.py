"""The dispatcher: from the state of the cluster and the time, to what is to be done. `life.py` has its rules."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from webhook.core.inventory.bookings import Held
from webhook.core.inventory.roster import Gang
from webhook.core.inventory.snapshot import Snapshot
from webhook.core.placement import asking, life, signals
from webhook.core.placement.assign import Booked, Waiting
from webhook.core.placement.life import LIFE, Signal, State, Step
from webhook.core.placement.line import Line, Served
from webhook.core.placement.orders import Orders, Waiter
from webhook.core.placement.steps import Steps
from webhook.core.reasons import Why, because
from webhook.core.render import words

ATTENDED_AT_ONCE = 8


def dispatch(snapshot: Snapshot, now: float, thorough: bool = True, worded: bool = True) -> Orders:
    """A pass that is not `thorough` only books and sends, and its cost does not grow with the length of the line.

    A booking that is not `worded` has no decision line, which is quicker.
    """
    return _Dispatch(snapshot, now, thorough).run(worded)


def attend(snapshot: Snapshot, now: float, waiters: Iterable[Waiter]) -> Orders:
    """Carry on a thorough pass. The cluster may have changed meanwhile, so nothing is booked."""
    return _Dispatch(snapshot, now, thorough=True).attend(waiters)


class _Dispatch:
    def __init__(self, snapshot: Snapshot, now: float, thorough: bool) -> None:
        assert snapshot.inventory
        self._snapshot = snapshot
        self._inventory = snapshot.inventory
        self._now = now
        self._thorough = thorough
        self._steps = Steps(snapshot, now)
        self._lines: dict[tuple[int, int | None], str] = {}  # Gangs that want the same are told the same.

    def run(self, worded: bool) -> Orders:
        inventory, roster = self._inventory, self._inventory.roster
        for held in inventory.bookings.held.values():
            self._booked(roster.gangs.get(held.booking.gang), held)
        line = Line(self._snapshot, self._now)
        served = {each.gang.id: each for each in line.serve(self._thorough, worded)}
        self._steps.orders.wake_at, self._steps.orders.has_more = line.wake_at, line.has_more
        for outsider, borrowers in line.owed:
            self._steps.reclaim(borrowers, outsider.first.who.subject)
        booked = {gang for gang, each in served.items() if isinstance(each.outcome, Booked)}
        for each in (served[gang] for gang in served if gang in booked):
            state = life.state_of(each.gang, inventory, self._now)
            self._take(state, Signal.ROOM, {Step.BOOK: partial(self._steps.book, each, worded)})
        for gang in roster.short.values():
            if gang.id not in booked and gang.id not in inventory.bookings.held:
                self._short(gang, served.get(gang.id))
        if self._thorough:
            self._running()
            waiters = list(self._waiters(served, booked))
            self.attend(waiters[:ATTENDED_AT_ONCE])
            self._steps.orders.unattended = waiters[ATTENDED_AT_ONCE:]
        return self._steps.orders

    def attend(self, waiters: Iterable[Waiter]) -> Orders:
        for waiter in waiters:
            gang = self._inventory.roster.gangs.get(waiter.gang)
            if gang and gang.queued and not gang.first.is_lone:
                self._waiting(gang, waiter.served, waiter.ahead)
        return self._steps.orders

    def _waiters(self, served: dict[str, Served], booked: set[str]) -> Iterator[Waiter]:
        for queue in self._inventory.roster.line.values():
            nearest = None
            for ahead, (_, _, gang) in enumerate(queue):
                if gang not in booked:
                    nearest = served.get(gang, nearest)
                    yield Waiter(gang, nearest, ahead)

    def _take(self, state: State, signal: Signal | None, steps: dict[Step, Callable[[], None]]) -> None:
        if signal:
            step, _ = LIFE[state, signal]
            steps[step]()

    def _booked(self, gang: Gang | None, held: Held) -> None:
        steps, booking = self._steps, held.booking
        signal, failure = signals.of_booked(gang, held, self._snapshot, self._now)
        if gang and gang.members and not gang.first.is_lone and signal is not Signal.FAILED:
            steps.tell(gang, "Booked", booking.words)
        self._take(
            State.BOOKED,
            signal,
            {
                Step.SEAT: lambda: steps.seat(gang, held) if gang else None,
                Step.RECLAIM: lambda: steps.reclaim(
                    {pod.gang for pod in self._inventory.bookings.in_the_way(held) if not pod.leaving}, booking.subject
                ),
                Step.CLOSE: lambda: steps.started(gang, held) if gang and signal is Signal.BOUND else steps.close(held),
                Step.GIVE_UP: lambda: steps.give_up(gang, held, failure) if failure else None,
            },
        )

    def _short(self, gang: Gang, served: Served | None) -> None:
        steps = self._steps
        if gang.unbound and served is None:
            return
        let_through = [member for member in gang.members.values() if not member.gated]
        self._take(
            State.SHORT,
            signals.of_short(gang, self._snapshot, self._now),
            {
                Step.RECALL: lambda: steps.recall(gang, let_through, because(Why.PLACE_LOST)),
                Step.ADOPT: lambda: steps.adopt(gang),
            },
        )

    def _running(self) -> None:
        for key, note in self._inventory.bookings.notes.items():
            gang = self._inventory.roster.gangs.get(key)
            if gang and note.incomplete and life.state_of(gang, self._inventory, self._now) is State.RUNNING:
                self._recall_strays(gang, State.RUNNING, note.failed if not signals.is_complete(gang) else None)

    def _recall_strays(self, gang: Gang, state: State, booking: float | None) -> bool:
        """Those let through by that booking, or with 0 by any."""
        sent = (each for each in gang.members.values() if each.seat.booking and booking in (0, each.seat.booking))
        strays = [each for each in sent if each.chips or not (each.node and each.wish.size)]
        self._take(state, Signal.STRAYS if strays else None, {Step.RECALL: lambda: self._steps.recall(gang, strays)})
        return bool(strays)

    def _waiting(self, gang: Gang, served: Served | None, ahead: int) -> None:
        inventory, now, steps = self._inventory, self._now, self._steps
        state = life.state_of(gang, inventory, now)
        if state is State.BOOKED or life.is_unsettled(gang, inventory, now) or self._recall_strays(gang, state, 0):
            return
        if state is State.GATHERING:
            reason = life.why_gathering(gang, inventory, now)
            steps.tell(gang, "Waiting", words.waiting_line(gang.first.wish, None, words.say(reason) if reason else ""))
        if state is State.GATHERING or served is None or not isinstance(served.outcome, Waiting):
            return
        turn = asking.current_turn(gang, life.note_of(gang, inventory, now), now)
        signal = self._autoscaler_signal(gang, state, turn, served.could_fit)
        key = (id(served), turn if signal else None)
        if key not in self._lines:
            self._lines[key] = words.waiting_line(gang.first.wish, served.outcome, turn=key[1])
        line = self._lines[key]
        self._take(
            state,
            signal,
            {Step.ASK: lambda: steps.ask(gang, turn, line), Step.ASK_NEXT: lambda: steps.ask_next(gang, turn)},
        )
        steps.tell(gang, "Waiting", line, ahead)

    def _autoscaler_signal(self, gang: Gang, state: State, turn: int, could_fit: bool) -> Signal | None:
        if not life.is_movable(gang, self._snapshot):
            # Letting these through cannot be undone, so it is done only where new nodes may come, or must.
            is_due = self._now - gang.touched > asking.ASK_AFTER_SECONDS
            may_come = self._snapshot.autoscaled and not life.may_be_deleted(gang, self._snapshot)  # Else it soon can.
            return Signal.NO_ROOM if is_due and (may_come or not could_fit) else None
        if state is State.ASKING:
            return Signal.DECLINED if asking.is_declined(gang, turn, self._inventory, self._now) else Signal.NO_ROOM
        waited = self._now - gang.touched
        return (
            Signal.NO_ROOM
            if turn or waited > (asking.ASK_AFTER_SECONDS if could_fit else life.SETTLE_SECONDS)
            else None
        )
