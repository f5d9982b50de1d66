"""A gang's life.

Its state is never stored. It is read off its pods and the ledger each time, so any replica can carry on where another
stopped. The dispatcher looks for one signal in each state, and takes the step that this table gives. Every step is safe
to repeat, and the state in the last column is what the pods will show once it has worked.

A move is two rows: the pods that are bound are stopped, and their successors wait in line, at the gang's old age.
"""

from enum import Enum, auto

from webhook.core.inventory.bookings import Held
from webhook.core.inventory.ledger import Note
from webhook.core.inventory.pods import Member
from webhook.core.inventory.roster import Gang
from webhook.core.inventory.snapshot import Inventory, Snapshot
from webhook.core.placement.wants import is_multi_host
from webhook.core.reasons import Reason, Why, because
from webhook.core.workloads.wish import NAMED_GROUP

# Longer than one watch is ever likely to be behind another.
SETTLE_SECONDS = 2.0
_REGATHER_SECONDS = 60.0


class State(Enum):
    GATHERING = auto()  # Its pods wait at the gate, and it is not yet in line.
    WAITING = auto()  # In line, behind the gate.
    ASKING = auto()  # In line. Its pods are let through where only a new node could take them.
    BOOKED = auto()  # Room is held for it, and its pods are coming or being bound.
    RUNNING = auto()
    SHORT = auto()  # Some of its pods are bound, and others wait.


class Signal(Enum):
    COMPLETE = auto()  # All its pods are there, and no other gate holds them.
    ROOM = auto()  # It is its turn, and there is room for all that it lacks.
    NO_ROOM = auto()  # There is not, and it has been given time.
    STRAYS = auto()  # Some pods were let through by a booking that has failed.
    DECLINED = auto()  # The autoscaler will not, or did not in time.
    UNSEATED = auto()  # Some pods have not been sent to their place.
    BORROWED = auto()  # Reclaimable borrowers are still on its hosts.
    BOUND = auto()  # All its pods are bound.
    DESERTED = auto()  # The workload was deleted or suspended.
    FAILED = auto()  # The scheduler refuses a pod, or some pods do not come.


class Step(Enum):
    NONE = auto()
    BOOK = auto()  # Write a booking.
    SEAT = auto()  # Pin each pod and lift its gate. One that was made for another choice is made again.
    RECLAIM = auto()  # Recall the borrowers. Its own pods wait at the gate until those have gone.
    CLOSE = auto()  # Drop the booking.
    GIVE_UP = auto()  # Drop the booking, and note what to avoid and for how long.
    RECALL = auto()  # Have the pods that were let through made again, so that they wait at the gate.
    ASK = auto()  # Let the pods through for one choice, kept off every node that exists.
    ASK_NEXT = auto()  # Note that the next choice is to be asked for.
    ADOPT = auto()  # Say where the pods have landed.


LIFE: dict[tuple[State, Signal], tuple[Step, State]] = {
    (State.GATHERING, Signal.COMPLETE): (Step.NONE, State.WAITING),
    (State.GATHERING, Signal.STRAYS): (Step.RECALL, State.GATHERING),
    (State.WAITING, Signal.ROOM): (Step.BOOK, State.BOOKED),
    (State.WAITING, Signal.NO_ROOM): (Step.ASK, State.ASKING),
    (State.WAITING, Signal.STRAYS): (Step.RECALL, State.WAITING),
    (State.ASKING, Signal.ROOM): (Step.BOOK, State.BOOKED),
    (State.ASKING, Signal.NO_ROOM): (Step.ASK, State.ASKING),
    (State.ASKING, Signal.STRAYS): (Step.RECALL, State.ASKING),
    (State.ASKING, Signal.DECLINED): (Step.ASK_NEXT, State.ASKING),
    (State.BOOKED, Signal.BORROWED): (Step.RECLAIM, State.BOOKED),
    (State.BOOKED, Signal.UNSEATED): (Step.SEAT, State.BOOKED),
    (State.BOOKED, Signal.BOUND): (Step.CLOSE, State.RUNNING),
    (State.BOOKED, Signal.DESERTED): (Step.CLOSE, State.GATHERING),
    (State.BOOKED, Signal.FAILED): (Step.GIVE_UP, State.WAITING),
    (State.RUNNING, Signal.STRAYS): (Step.RECALL, State.GATHERING),  # Only some of its pods ever came.
    (State.SHORT, Signal.ROOM): (Step.BOOK, State.BOOKED),
    (State.SHORT, Signal.NO_ROOM): (Step.RECALL, State.WAITING),
    (State.SHORT, Signal.BOUND): (Step.ADOPT, State.RUNNING),  # The autoscaler's new nodes took them.
}


def state_of(gang: Gang, inventory: Inventory, now: float) -> State:
    if gang.id in inventory.bookings.held:
        return State.BOOKED
    if gang.bound:
        return State.SHORT if gang.unbound or gang.askers else State.RUNNING
    if not gang.members or why_gathering(gang, inventory, now) or is_unsettled(gang, inventory, now):
        return State.GATHERING
    return State.ASKING if gang.askers else State.WAITING


def why_gathering(gang: Gang, inventory: Inventory, now: float) -> Reason | None:
    first, wish = gang.first, gang.first.wish
    if first.held:
        return because(Why.OTHER_GATE)
    note = note_of(gang, inventory, now)
    # Where the rest come only once the first are bound, waiting for all of them would be for ever.
    stepwise = note and (first.who.leads or any(part.late or part.alone_in for part in wish.parts))
    awaits_all = must_gather(gang) or (note and note.incomplete and (now < note.until or not stepwise))
    if not awaits_all:
        return None
    size = wish.size or expected_pods(gang)
    # Some of a group that has run may have finished for good, and nothing says which.
    gave_up = wish.size and gang.ran and size_of(gang) < size and now - gang.touched > _REGATHER_SECONDS
    is_short = len(gang.members) < size and not gave_up
    return because(Why.INCOMPLETE, came=len(gang.members), pods=size) if is_short else None


def is_unsettled(gang: Gang, inventory: Inventory, now: float) -> bool:
    """Whether its pods were just let through by a booking that this replica has yet to hear of."""
    if now - gang.touched > SETTLE_SECONDS:
        return False
    note = note_of(gang, inventory, now)
    return any(member.seat.booking not in (0, note and note.failed) for member in gang.unbound.values())


def comes_in_steps(gang: Gang) -> bool:
    """Whether some of its pods may be created only once others are bound."""
    return any(part.late or part.alone_in or part.shares_pool for part in gang.first.wish.parts)


def must_gather(gang: Gang) -> bool:
    """Pods that cannot be made again are not let through until all are there."""
    return gang.first.wish.by == NAMED_GROUP or not gang.first.who.owner


def is_sent_whole(gang: Gang, held: Held, snapshot: Snapshot) -> bool:
    """Whether none of its pods may go to the booked place until all of them can.

    Under Warden, one that was created at the same moment may name another choice, and have to stay so. A leader's
    workers come after it, and name the same.
    """
    is_fresh = held.booking.whole and not (held.came or gang.leader or gang.first.who.leads)
    return is_fresh and snapshot.warden and not is_movable(gang, snapshot)


def awaits_first_pods(gang: Gang, held: Held) -> bool:
    """Whether any is yet to come of the pods that are created before the first is bound."""
    parts = ((gang.first.wish.part_of(spot.slice), spot.pods) for spot in held.booking.spots)
    first = sum(1 if part.alone_in or part.shares_pool else pods for part, pods in parts if not part.late)
    return not must_gather(gang) and sum(member.chips > 0 for member in gang.members.values()) < first


def is_movable(gang: Gang, snapshot: Snapshot) -> bool:
    """Whether its waiting pods could be made again for another choice."""
    unseen = snapshot.unseen_from and any(is_unseen(member, snapshot) for member in gang.unbound.values())
    return may_be_deleted(gang, snapshot) and not unseen


def is_unseen(member: Member, snapshot: Snapshot) -> bool:
    """A controller that never saw a pod of its own come waits five minutes for it, and makes no other meanwhile."""
    return snapshot.unseen_from is not None and not member.node and member.created >= snapshot.unseen_from


def may_be_deleted(gang: Gang, snapshot: Snapshot) -> bool:
    if gang.first.wish.by == NAMED_GROUP and not all(member.who.owner for member in gang.members.values()):
        return False
    return bool(snapshot.rescue_after and gang.first.who.owner)


def size_of(gang: Gang) -> int:
    """How many pods are to be waited for."""
    wish = gang.first.wish
    if not wish.size:
        return expected_pods(gang)
    return len(gang.members) if gang.ran and not is_multi_host(wish.parts[0].choices, wish.needs[0]) else wish.size


def expected_pods(gang: Gang) -> int:
    """How many pods with chips it should have at once."""
    wish = gang.first.wish
    return wish.pods + sum(job.remaining - wish.pods_in(wish.part_of(number)) for number, job in gang.jobs.items())


def note_of(gang: Gang, inventory: Inventory, now: float) -> Note | None:
    note = inventory.bookings.notes.get(gang.note_key)
    return note if note and now < note.expires else None
