"""A gang with no place yet: the affinities under which the scheduler can only start it whole."""

from webhook.core import choosing, names, search
from webhook.core.inventory.room import Room
from webhook.core.plan import Plan
from webhook.core.search import Demand
from webhook.core.workloads.kinds import JOBSET


def keep_together(plan: Plan) -> None:
    if plan.need.chips and not plan.template.chips:
        plan.gang = ""  # A leader without chips fits anywhere, even in a full pool. Nobody should follow it.
        return
    room = plan.snapshot.room if plan.need.chips else None
    if plan.hosts > 1:
        _in_one_slice(plan, room)
    elif plan.domains:
        plan.together, plan.near = plan.domains[-1:], plan.domains[:-1]
    elif len(pools := plan.lists.get(names.NODE_POOL, ())) > 1 and None not in pools:
        plan.together = (names.NODE_POOL,)
    if room and plan.snapshot.rescue and plan.workload.owner is JOBSET and not plan.queued:
        _avoid_partly_free(plan, room)


def _in_one_slice(plan: Plan, room: Room | None) -> None:
    whole = choosing.slice_key(plan, None)
    part = next((key for shape in plan.shapes if (key := choosing.slice_key(plan, shape)) != whole), None)
    if part is None:
        # The anti-affinity stops two waiting gangs from taking half a slice each.
        plan.together = plan.apart = (whole,)
        return
    labelled = _labelled_shapes(plan, room, part) if room else {}
    # Without that label nothing tells which hosts of a larger pool are adjacent, and a term that requires it
    # shuts out a pool of the job's own shape that lacks it. One affinity cannot serve both: the better stays.
    kept = tuple(shape for shape in plan.shapes if shape == plan.own or labelled.get(shape, True))
    present = [shape for shape in kept if shape in labelled]
    if plan.own in present and not labelled[plan.own] and len(present) > 1:
        kept = tuple(shape for shape in kept if (shape == plan.own) == (present[0] == plan.own))
    if kept and kept != plan.shapes and not plan.queued:
        plan.lists[names.TOPOLOGY] = kept
        _in_one_slice(plan, room)
        return
    everywhere = bool(labelled) and all(labelled.values())
    plan.together, plan.near = ((whole, part), ()) if everywhere else ((whole,), (part,))
    plan.apart = () if room and room.level(part).is_ambiguous else (part,)


def _labelled_shapes(plan: Plan, room: Room, label: str) -> dict[str, bool]:
    """For each listed topology that some suitable node has: whether such nodes carry the label."""
    shelves = room.level(label).shelves
    found: dict[str, bool] = {}
    for profile in search.suitable_profiles(room, choosing.demand_of(plan)):
        shape = profile.labels.get(names.TOPOLOGY, "")
        found[shape] = found.get(shape, False) or profile in shelves
    return found


def _avoid_partly_free(plan: Plan, room: Room) -> None:
    """One pod bound in such a place would strand the gang. Rescue moves it there once all of it is free."""
    demand = choosing.demand_of(plan)
    attempts: list[Demand] = [
        choosing.narrowed(plan, demand, names.TOPOLOGY, shape) for shape in plan.shapes if shape in room.profiles
    ]
    for attempt in attempts if plan.shapes else [demand]:
        for key in choosing.domain_keys(plan, attempt)[-1:]:
            if not room.level(key).is_ambiguous and (values := search.partly_free(room, attempt, key)):
                plan.barred[key] = tuple(sorted({*plan.barred.get(key, ()), *values}))
