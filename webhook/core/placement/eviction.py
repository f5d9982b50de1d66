"""A place whose occupants are all of lower priority. The evicting itself stays the scheduler's."""

from itertools import islice

from msgspec.structs import replace

from webhook.core.inventory.trial import Trial
from webhook.core.placement import rank
from webhook.core.placement.alternatives import in_turn
from webhook.core.placement.assign import Booked, Waiting, assign
from webhook.core.placement.fit import fit_of
from webhook.core.placement.keeps import Keeps
from webhook.core.placement.wants import Want

_MAX_NODES = 8192
_MAX_COMPARED = 8


def by_eviction(want: Want, priority: int, waiting: Waiting, trial: Trial, keeps: Keeps) -> Booked | Waiting:
    """Of all its choices, the one that hits the fewest gangs. The earlier choice wins a tie."""
    room, occupants = trial.room, trial.inventory.occupants
    if not occupants.is_below(priority):
        return waiting
    profiles = {
        profile
        for demand in want.demands
        for role, _ in demand.crew
        for profile in fit_of(want.needs[role], want.pod, trial).within(demand.choices.lists).profiles(room)
    }
    suitable = (
        node for node in occupants.nodes_below(priority) if node in room.hosts and room.hosts[node].profile in profiles
    )
    point = trial.point()
    for node in dict.fromkeys(islice(suitable, _MAX_NODES)):
        for pod in occupants.on(node):
            if pod.priority < priority and not want.pod.succeeds(pod):
                trial.lend(node, pod.load, pod.gang)
    found = []
    if trial.point() != point:
        options = (each for each in in_turn(want.demands[0].choices) if each.topology in (None, *room.profiles))
        pinned = [{key: values[0] for key, values in each.pins.items()} for each in islice(options, _MAX_COMPARED)]
        for pins in (*pinned, {}):
            # It takes a spare slice sooner than stop anybody.
            outcome = assign(replace(want, stuck_with=pins | want.stuck_with, spares=False), trial, keeps)
            # One that yields would be reclaimed by the very job that it had evicted.
            if isinstance(outcome, Booked) and not (want.yields and any(each.borrows for _, each in outcome.chosen)):
                hit = rank.gangs_hit(outcome.nodes, trial.lent)
                found.append(replace(outcome, victims=len(hit), misses=waiting.misses))
    trial.roll_back(point)
    return min(found, key=lambda booked: booked.victims) if found else waiting
