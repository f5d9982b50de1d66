"""Which reclaimable borrowers are to give way to a job of their pool's own shape.

Stopping a job costs its work, so none is stopped unless that frees a whole slice, and a waiter that does not then start
soon loses the right to stop more.
"""

from itertools import islice

from msgspec.structs import replace

from webhook.core.inventory.ledger import Change, Note
from webhook.core.inventory.pods import Occupant
from webhook.core.inventory.roster import Gang
from webhook.core.inventory.shelves import Domain
from webhook.core.inventory.snapshot import Inventory, Snapshot
from webhook.core.inventory.trial import Trial
from webhook.core.placement import life, rank
from webhook.core.placement.alternatives import own_in
from webhook.core.placement.assign import Booked, assign
from webhook.core.placement.fit import Fit, Pod, fit_of
from webhook.core.placement.keeps import Keeps
from webhook.core.placement.wants import Want
from webhook.core.workloads.kinds import KINDS

_MAX_NODES = 8192
_TRIES = 2
_IN_VAIN_SECONDS = 6 * 3600.0  # How long tries that came to nothing are counted.
# A borrower got in while an unrouted pod waited, so that pod may be one that never starts. The borrower runs for this
# many times the pod's wait before it is stopped.
_REPRIEVE = 10
_WORKLOAD_LABELS = tuple(f"{kind.ganging.labels[0]}=" for kind in KINDS if kind.ganging)


def for_gang(gang: Gang, want: Want, trial: Trial, keeps: Keeps, snapshot: Snapshot, now: float) -> Booked | None:
    inventory = trial.inventory
    yielding = inventory.occupants.yielding
    shapes = [shape for shape in yielding if any(own_in(each.choices, shape) == shape for each in want.demands)]
    if not shapes or is_barred(gang.id, inventory, now):
        return None
    point = trial.point()
    for node in islice((node for shape in shapes for node in yielding[shape]), _MAX_NODES):
        for pod in inventory.occupants.on(node):
            if _may_stop(pod, snapshot) and not want.pod.succeeds(pod):
                trial.lend(node, pod.load, pod.gang)
    outcome = assign(want, trial, keeps)
    hit = rank.gangs_hit(outcome.nodes, trial.lent) if isinstance(outcome, Booked) else ()
    trial.roll_back(point)
    return replace(outcome, reclaims=tuple(sorted(hit))) if isinstance(outcome, Booked) else None


def for_outsiders(waiting: list[Gang], spoken_for: list[str], snapshot: Snapshot, now: float) -> set[str]:
    """For unrouted pods that are alike. Nothing says which make up a job, so pools are freed until all have a host.

    `spoken_for` are the hosts that others like them are about to take.
    """
    first, inventory = waiting[0].first, snapshot.inventory
    assert inventory
    # Until then, the scheduler may simply not have come to it.
    waiting = [each for each in waiting if now - each.since > life.SETTLE_SECONDS]
    families = {name for each in waiting for name in _families(each.first.who.subject.uid, each.first.labels)}
    fit = fit_of(first.wish.needs[0], Pod(first.who.subject.namespace), Trial(inventory, idle=True))
    hosts = map(inventory.room.hosts.get, islice(inventory.occupants.yielding[first.wish.name], _MAX_NODES))
    offers = []
    for pool in dict.fromkeys(host.domains[0] for host in hosts if host):
        staying = [pod for node in pool.hosts for pod in inventory.occupants.on(node) if not pod.leaving]
        others = [pod for pod in staying if pod.borrowed or families.isdisjoint(_families(pod.gang, pod.labels))]
        if all(_may_stop(pod, snapshot) for pod in others):
            gangs = {pod.gang for pod in others}
            # First one that is being vacated anyway, and then one where the rest of such a job is bound.
            offers.append((bool(gangs), len(staying) == len(others), len(gangs), pool.value, gangs, pool))
    found: set[str] = set()
    seated = 0
    for *_, gangs, pool in sorted(offers, key=lambda offer: offer[:4]):
        members = (member for gang in gangs for member in inventory.roster.gangs[gang].members.values())
        booked = max((member.seat.booking for member in members), default=0.0)
        owed = sum(now - booked >= _REPRIEVE * (booked - each.since) for each in waiting)
        if owed > seated and (seats := _seats_to_be(pool, fit, spoken_for, inventory)):
            found, seated = found | gangs, seated + seats
    return found


def is_barred(gang: str, inventory: Inventory, now: float) -> bool:
    """Whether borrowers have been stopped for it too often in vain."""
    return bool(inventory.bookings.notes) and _tries_in_vain(gang, inventory, now) >= _TRIES


def note_in_vain(gang: str, inventory: Inventory, now: float) -> Change:
    """For a gang that did not start where borrowers were stopped for it."""
    return Change(_key(gang), note=Note(now + _IN_VAIN_SECONDS, now, tries=_tries_in_vain(gang, inventory, now) + 1))


def _tries_in_vain(gang: str, inventory: Inventory, now: float) -> int:
    note = inventory.bookings.notes.get(_key(gang))
    return note.tries if note and now < note.expires else 0


def _key(gang: str) -> str:
    return f"{gang}/reclaims"


def _may_stop(pod: Occupant, snapshot: Snapshot) -> bool:
    """A gang is stopped whole, and a named group may have members that never agreed to that."""
    assert snapshot.inventory
    if pod.leaving or not pod.yields:
        return pod.yields
    gang = snapshot.inventory.roster.gangs.get(pod.gang)
    return gang is not None and not gang.unwilling and life.may_be_deleted(gang, snapshot)


def _families(controller: str, labels: str) -> list[str]:
    """What an unrouted pod shares with the other pods of its workload."""
    return [controller, *(line for line in labels.split("\n") if line.startswith(_WORKLOAD_LABELS))]


def _seats_to_be(pool: Domain, fit: Fit, spoken_for: list[str], inventory: Inventory) -> int:
    """The hosts that the pods could have once the borrowers are gone. None, if any host is no good for them."""
    if any(fit.refusal(host) or not (host.node.usable and host.node.holds(fit.load)) for host in pool.hosts.values()):
        return 0
    seats = 0
    for node in pool.hosts:
        going = sum(pod.load.chips for pod in inventory.occupants.on(node) if pod.yields or pod.leaving)
        seats += inventory.room.taken(node).chips <= going and node not in spoken_for
    return seats
