"""The first choice that has room, with a reason for each one passed over."""

from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import names, search
from webhook.core.inventory.room import Room
from webhook.core.plan import Plan, choice_text, domain_name
from webhook.core.providers.gke import hardware
from webhook.core.render.affinity import lift
from webhook.core.search import Demand, Spot
from webhook.core.selectors import ANY_VALUE, Bounds, possible_values
from webhook.core.text import brief
from webhook.core.tree import get
from webhook.core.workloads.ask import Values

# `*` can stand for hundreds of shapes. In a longer list, those that no pool has go unremarked.
_MAX_REMARKED = 8
_NONE_SUITS = "no node suits the pod's selectors, tolerations and chips"


class Choice(Struct):
    pins: dict[str, str | None]  # A value for each list, unless only several together have room.
    spots: list[Spot]  # One for each slice. Empty if nothing has room.
    misses: list[str]
    rank: int = 1  # Of the value chosen from the first list that had a choice.


def exclusive_key(plan: Plan) -> str | None:
    levels = (plan.template.root, plan.workload.object)
    found = (get(level, ("metadata", "annotations", key)) for level in levels for key in names.EXCLUSIVE_KEYS)
    key = next(filter(None, found), None)
    return None if key is None or (plan.dynamic and key == names.NODE_POOL) else str(key)


def slice_key(plan: Plan, shape: str | None) -> str:
    """The node label that marks one slice for this job, in a pool of that topology."""
    if names.DYNAMIC_SLICE in plan.template.selector or exclusive_key(plan) == names.DYNAMIC_SLICE:
        return names.DYNAMIC_SLICE
    if shape is None or plan.own is None or shape == plan.own or plan.ask.resize:
        return names.NODE_POOL
    return names.sub_slice_label(plan.own)


def demand_of(plan: Plan) -> Demand:
    routes = plan.own_routes()
    bounds = {}
    for key in routes[0] if routes else ():
        only = possible_values(key, routes)
        if only is not None:
            bounds[key] = Bounds(only)
    for key, values in (*plan.lists.items(), *plan.required.items()):
        bounds[key] = bounds.get(key, ANY_VALUE).narrowed("In", values)
    for key, barred in plan.barred.items():
        bounds[key] = bounds.get(key, ANY_VALUE).narrowed("NotIn", barred)
    return Demand(
        plan.need.resource,
        plan.need.chips,
        plan.hosts if plan.hosts > 1 else max(1, plan.need.pods),
        bounds,
        lift(plan.terms, plan.lifted()),
        plan.template.spec.get("tolerations") or [],
        exclusive_key(plan),
    )


def narrowed(plan: Plan, demand: Demand, key: str, value: str | None) -> Demand:
    bounds = {**demand.bounds, key: demand.bounds.get(key, ANY_VALUE).narrowed("In", (value,))}
    if key == names.TOPOLOGY and value and plan.ask.resize:
        return replace(demand, bounds=bounds, pods=hardware.hosts_in(value, demand.chips))
    return replace(demand, bounds=bounds)


def domain_keys(plan: Plan, demand: Demand) -> tuple[str, ...]:
    """The labels, best first, in one domain of which the pods must all run. None if they may scatter."""
    shapes = demand.bounds.get(names.TOPOLOGY, ANY_VALUE).only
    if plan.hosts > 1 or (plan.ask.resize and demand.pods > 1):
        return (slice_key(plan, next(iter(shapes)) if shapes and len(shapes) == 1 else None),)
    if demand.pods > 1 and plan.domains:
        return plan.domains
    return (demand.alone_in,) if demand.alone_in else ()


def choose(plan: Plan, room: Room, slices: int = 1) -> Choice:
    """Go through the lists in order. Each keeps its first value that leaves room, given those before it."""
    plan.decision.used_room = True
    demand = demand_of(plan)
    choice = Choice({}, [], [])
    for key, values in plan.lists.items():
        if len(values) > 1 or key == names.TOPOLOGY:
            chosen = _first_value(plan, room, demand, key, values, slices, choice)
            if chosen is not None:
                demand = chosen
            elif key == names.TOPOLOGY or not _find(plan, room, demand, slices):
                return Choice({}, [], choice.misses)
    choice.spots = choice.spots or _find(plan, room, demand, slices)
    found = choice.spots[0].domain if choice.spots else None
    for key in plan.domains if plan.hosts == 1 and demand.pods > 1 else ():
        name = domain_name(key)
        if found and found.level.key == key:
            plan.note("domain", name, "chosen", f"room in {found.value}")
            break
        reason = _why_not(room, demand, (key,), slices)
        plan.note("domain", name, "no room", reason)
        choice.misses.append(f"{brief(name)}: {reason}")
    if not choice.spots and not choice.misses:
        choice.misses.append(_why_not(room, demand, domain_keys(plan, demand), slices))
    return choice


def where(room: Room, spot: Spot) -> str:
    """The name by which people know a spot."""
    if spot.domain:
        return (spot.domain.pool or spot.domain).value
    pools = list(dict.fromkeys(room.hosts[name].domains[0].value or name for name in spot.pods_on))
    return pools[0] if len(pools) == 1 else f"{len(pools)} pools"


def _first_value(
    plan: Plan, room: Room, demand: Demand, key: str, values: Values, slices: int, choice: Choice
) -> Demand | None:
    chosen = None
    for rank, value in enumerate(values, 1):
        if key == names.TOPOLOGY and rank > _MAX_REMARKED and value not in room.profiles:
            continue
        if chosen and plan.workload.purpose != "explain":
            plan.note(key, value, "listed", "a better choice has room")
            continue
        attempt = narrowed(plan, demand, key, value)
        spots = _find(plan, room, attempt, slices)
        if not spots:
            reason = _why_not(room, attempt, domain_keys(plan, attempt), slices)
            if reason == _NONE_SUITS and key != names.TOPOLOGY and search.nearest_miss(room, demand, names.NODE_POOL):
                reason = "no suitable node has it"
            plan.note(key, value, "no room", reason)
            if not chosen:
                choice.misses.append(f"{choice_text(key, (value,))}: {reason}")
            continue
        plan.note(key, value, "has room" if chosen else "chosen", f"room in {where(room, spots[0])}")
        if not chosen:
            chosen = attempt
            choice.rank = choice.rank if choice.rank > 1 else rank
            choice.pins[key], choice.spots = value, spots
    return chosen


def _find(plan: Plan, room: Room, demand: Demand, slices: int) -> list[Spot]:
    keys = domain_keys(plan, demand)
    if not keys:
        spot = search.anywhere(room, replace(demand, pods=demand.pods * slices))
        return [spot] if spot else []
    for key in keys:
        spots = list(islice(search.spots(room, demand, key), slices))
        if len(spots) == slices:
            return spots
    return []


def _why_not(room: Room, demand: Demand, keys: tuple[str, ...], slices: int) -> str:
    key = keys[-1] if keys else names.NODE_POOL
    miss = search.nearest_miss(room, demand, key)
    if miss is None:
        if key != names.NODE_POOL and search.nearest_miss(room, demand, names.NODE_POOL):
            return f"its nodes lack the label {brief(key)}"
        shapes = demand.bounds.get(names.TOPOLOGY, ANY_VALUE).only
        if shapes and not any(shape in room.profiles for shape in shapes):
            return "no pool has it"
        return _NONE_SUITS
    domain, fit = miss
    pool = (domain.pool or domain).value
    if fit >= demand.pods:
        return f"room for fewer than {slices} slices" if pool else f"its nodes lack the label {brief(key)}"
    unit = "hosts free" if demand.resource == names.TPU else "pods fit"
    place = f"a sub-slice of {pool}" if domain.pool else pool or "nodes with no pool"
    return f"{fit} of {demand.pods} {unit} in {place}" + (
        ", which it may not share" if demand.alone_in and domain.free else ""
    )
