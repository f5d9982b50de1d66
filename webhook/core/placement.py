"""Narrowing a template's lists to what it gets now: the list, one value, or one place."""

from webhook.core import choosing, names, search, slicing, waiting
from webhook.core.choosing import Choice, choose
from webhook.core.decision import Verdict
from webhook.core.gangs import Claim, Gangs
from webhook.core.groups import digest, gang_id, named_gang_id
from webhook.core.inventory.room import Room
from webhook.core.plan import Plan, lists_text
from webhook.core.providers.gke import hardware
from webhook.core.render.edit import Group, format_place, parse_place
from webhook.core.search import Spot
from webhook.core.selectors import ANY_VALUE
from webhook.core.text import is_label_key, is_label_value
from webhook.core.tree import get
from webhook.core.workloads.ask import Values
from webhook.core.workloads.kinds import JOB, Role

_ONE_VALUE_UNDER_WARDEN = (names.TOPOLOGY, names.TPU_ACCELERATOR)


def resize(plan: Plan) -> None:
    """Settle the job's size: its first topology with room for every slice."""
    workload, template, room = plan.workload, plan.template, plan.snapshot.room
    if workload.kind.role is Role.DEFERRED or not plan.shapes or plan.need.resource != names.TPU:
        return
    shape = plan.settled.get(names.TOPOLOGY)
    if shape not in plan.shapes:
        choice = (
            choose(plan, room, max(1, template.copies)) if room else Choice({}, [], [plan.snapshot.no_room_because])
        )
        shape = choice.pins.get(names.TOPOLOGY) or plan.shapes[0]
        plan.summary = "; ".join([f"sized to {shape}", *choice.misses])
        plan.win = _rank_label(choice.rank) if choice.spots else "waiting"
        name = get(workload.object, ("metadata", "name"))
        if room and name and workload.kind.role is Role.LISTED and not (plan.queued or _is_suspended(plan)):
            # Claimed in its Jobs' names, or JobSets sized at the same moment would all count on this room.
            prefix = f"{name}-{get(workload.object, (*template.path[:-1], 'name'))}"
            for index, spot in enumerate(each for each in choice.spots if each.domain):
                job = named_gang_id(workload.namespace, JOB, f"{prefix}-{index}")
                plan.decision.claims.append(_claim(plan, room, job, choice, spot))
    assert shape is not None
    plan.own = shape
    plan.counts = dict.fromkeys(("parallelism", "completions"), plan.hosts)
    plan.need = Group(plan.need.resource, plan.need.chips, plan.hosts)
    if plan.dynamic and plan.family and plan.family.partitions:
        del plan.lists[names.TOPOLOGY]
    else:
        plan.lists[names.TOPOLOGY] = (shape,)
        plan.settled[names.TOPOLOGY] = shape


def place(plan: Plan) -> None:
    role = plan.workload.kind.role
    if plan.is_scattered:
        pods = "this Pod with its peers" if role is Role.PLACED else "its pods in one slice"
        plan.warn(f"{plan.own} has {plan.hosts} hosts, and nothing keeps {pods}; use a JobSet or a LeaderWorkerSet")
    if role is not Role.PLACED:
        _leave_to_children(plan, role)
        return
    if plan.dynamic and plan.family and plan.family.partitions:
        plan.summary = f"a {plan.own} slice, which Kueue has formed on demand"
        return
    grouped = plan.grouped
    in_tpu_slice = plan.hosts > 1 and (grouped or plan.workload.kind is JOB)
    scatters = not (plan.domains or ((grouped or plan.indexed) and plan.own is None and plan.lists))
    is_gang = in_tpu_slice or (plan.need.pods > 1 and not scatters)
    one_value = plan.snapshot.warden and plan.template.resource == names.TPU
    if plan.is_scattered:
        plan.own = None
    if plan.open_pools and (one_value or (is_gang and not plan.queued)):
        plan.lists = {names.TOPOLOGY: plan.open_pools, **plan.lists}
    if plan.template.resource == names.TPU and any(hardware.chips_in(shape) > plan.need.chips for shape in plan.shapes):
        plan.tier = _tier(plan)  # So that a gang can keep it out of its slice.

    has_choice = one_value and any(len(plan.lists.get(key, ())) > 1 for key in _ONE_VALUE_UNDER_WARDEN)
    if plan.template.spec.get("nodeName") or not (is_gang or has_choice):
        _keep_list(plan, one_value)
        return
    plan.gang = gang_id(plan.workload, grouped, plan.earlier.gang if plan.earlier else "")
    plan.tier = plan.tier or (_tier(plan) if in_tpu_slice and plan.template.chips else "")
    plan.decision.used_room = True
    room, gangs = plan.snapshot.room, plan.snapshot.gangs
    if plan.queued or _is_suspended(plan):
        # It may not start for hours, so it claims nothing.
        if has_choice and room and plan.queued and not plan.is_child:
            pins = choose(plan, room).pins
            plan.lists.update({key: (pins[key],) for key in _ONE_VALUE_UNDER_WARDEN if key in pins})
        reasons = ["Kueue admits it" if plan.queued else "it is suspended"]
    elif room is None or gangs is None:
        reasons = [plan.snapshot.no_room_because]
        if plan.workload.user is not None:
            plan.warn(f"placed without knowing what is free: {reasons[0]}")
    elif not plan.need.chips:
        reasons = ["only room for accelerators is counted"]
    elif (missed := _take_room(plan, room, gangs, grouped)) is None:
        return
    else:
        reasons = missed
    # Kueue may give a child any listed topology later, when its affinity can no longer change.
    if one_value and not (plan.queued and plan.is_child):
        _keep_one_value(plan)
    if is_gang and not (plan.queued and slicing.has_topology_request(plan)):
        waiting.keep_together(plan)
    if one_value:
        _keep_one_value(plan)
    plan.win = "list" if plan.queued else "waiting"
    kept = "kept together in" if plan.together else "waiting for"
    plan.summary = "; ".join([f"{kept} {plan.wishes}", *reasons])


def _leave_to_children(plan: Plan, role: Role) -> None:
    _note_list(plan)
    listed = plan.wishes
    child = "Job" if plan.template.slot.job else "pod"
    how = "Kueue picks the flavor" if plan.queued else f"each {child} is placed as it is created"
    if role is Role.DEFERRED and (plan.snapshot.warden or not plan.queued):
        # Kueue admits a Deployment's pods, and a CronJob's Jobs, one by one: those do fall back.
        if plan.queued and len(plan.shapes) > 1 and not plan.template.slot.job and plan.workload.kind.controller:
            how = f"Warden allows its template one topology, so Kueue sees only {plan.shapes[0]}"
            plan.warn(f"{how}; use a JobSet to fall back, or leave the queue")
        # A template that stays as written passes Warden, and neither drifts nor rolls out anew.
        if plan.open_pools and plan.snapshot.warden:
            plan.lists[names.TOPOLOGY] = plan.open_pools
        plan.lists = {
            key: values[:1]
            for key, values in plan.lists.items()
            if key in _ONE_VALUE_UNDER_WARDEN or plan.baseline(key) is not None
        }
    plan.summary = plan.summary or f"listed {listed}; {how}"


def _keep_list(plan: Plan, one_value: bool) -> None:
    _note_list(plan)
    if one_value:
        _keep_one_value(plan)
    how = "Kueue picks the flavor" if plan.queued else "the scheduler takes the first with room"
    plan.summary = plan.summary or (f"listed {lists_text(plan.lists)}; {how}" if plan.lists else "")


def _note_list(plan: Plan) -> None:
    if plan.ask.resize and plan.summary:
        return  # Sizing has given its verdicts.
    if plan.workload.purpose == "explain" and plan.snapshot.room and plan.need.chips:
        choose(plan, plan.snapshot.room)
        return
    name = plan.template.name
    plan.decision.verdicts += [
        Verdict(name, key, value, "listed") for key, values in plan.lists.items() for value in values
    ]


def _keep_one_value(plan: Plan) -> None:
    for key in _ONE_VALUE_UNDER_WARDEN:
        if key in plan.lists:
            plan.lists[key] = (plan.settled.get(key) or plan.lists[key][0],)


def _take_room(plan: Plan, room: Room, gangs: Gangs, grouped: bool) -> list[str] | None:
    """Pin the template to a place, or say why there is none."""
    gang = f"{plan.workload.namespace}/{plan.gang}"
    if grouped:
        places = gangs.places_of(gang)
        if "" in places:
            return ["the rest of its group is waiting"]
        for place in places:
            if _still_exists(room, parse_place(place)):
                _pin(plan, room, place, "joined its group")
                return None
    claim = next((each for each in gangs.claims_of(gang) if grouped or _still_suits(plan, room, gangs, each)), None)
    choice = None
    if claim is None:
        choice = choose(plan, room)
        if not choice.spots:
            return choice.misses
        claim = _claim(plan, room, plan.gang, choice, choice.spots[0], shared=grouped)
        plan.win = _rank_label(choice.rank)
    plan.decision.claims.append(claim)
    _pin(plan, room, claim.place, *(choice.misses if choice else ["it had claimed this room"]))
    if plan.hosts == 1 and claim.pods == 1 and claim.whole is None and plan.tier:
        # The scheduler would spread one-host pods over idle slices, and so spoil them for gangs.
        domains = room.hosts[next(iter(claim.chips_on))].domains
        smallest = min((each for each in domains if each.pool), key=lambda each: len(each.hosts), default=domains[0])
        plan.preferred = {each.level.key: each.value for each in (domains[0], smallest) if each.value}
    return None


def _claim(plan: Plan, room: Room, gang: str, choice: Choice, spot: Spot, shared: bool = False) -> Claim:
    pins, whole, domain = dict(choice.pins), None, spot.domain
    if domain:
        if domain.pool and domain.pool.value:
            pins[names.NODE_POOL] = domain.pool.value
        pins[domain.level.key] = domain.value
        if key := choosing.exclusive_key(plan):
            whole = (key, room.hosts[next(iter(spot.pods_on))].node.labels[key])
        elif plan.need.resource == names.TPU and not domain.pool and len(domain.hosts) == len(spot.pods_on):
            whole = (domain.level.key, domain.value)  # A slice may have thousands of nodes; a Lease is small.
    chips_on = {} if whole else {name: pods * plan.need.chips for name, pods in spot.pods_on.items()}
    return Claim(
        f"{plan.workload.namespace}/{gang}", format_place(pins), sum(spot.pods_on.values()), chips_on, whole, shared
    )


def _pin(plan: Plan, room: Room, place: str, *reasons: str) -> None:
    pins = parse_place(place)
    plan.place = place
    plan.lists.update({key: (value,) for key, value in pins.items()})
    if plan.win == "list":
        plan.win = "joined"
    if plan.hosts > 1 and plan.tier:
        key = choosing.slice_key(plan, pins.get(names.TOPOLOGY))
        plan.apart = () if room.level(key).is_ambiguous else (key,)
    named: dict[str, Values] = {
        key: (value,) for key, value in pins.items() if key != names.NODE_POOL and not names.is_sub_slice_label(key)
    }
    pool = pins.get(names.NODE_POOL)
    chosen = " in ".join(filter(None, (lists_text(named), pool))) or "any pool"
    if plan.own and pins.get(names.TOPOLOGY, plan.own) != plan.own:
        chosen += f", as a {plan.own} sub-slice"
    plan.summary = "; ".join(filter(None, [f"chose {chosen}", *reasons, plan.summary]))


def _still_suits(plan: Plan, room: Room, gangs: Gangs, claim: Claim) -> bool:
    demand = choosing.demand_of(plan)
    if claim.pods != demand.pods or not gangs.fits(claim):
        return False
    pins = parse_place(claim.place)
    hosts = [room.hosts[name] for name in gangs.nodes_of(claim)]
    return (
        (names.TOPOLOGY in pins) == (names.TOPOLOGY in plan.lists)
        and all(demand.bounds.get(key, ANY_VALUE).admits(value) for key, value in pins.items())
        and sum(search.admits(demand, host) * (host.node.chips // demand.chips) for host in hosts) >= demand.pods
    )


def _still_exists(room: Room, pins: dict[str, str | None]) -> bool:
    for key, value in pins.items():
        if not is_label_key(key) or (value and not is_label_value(value)):
            return False  # Not a place that we wrote.
        level = room.indexed(key)
        if level and value and not level.uses and value not in level.domains:
            return False
    return True


def _is_suspended(plan: Plan) -> bool:
    return bool(get(plan.workload.object, ("spec", "suspend")))


def _tier(plan: Plan) -> str:
    name = str(plan.template.spec.get("priorityClassName") or "default")
    return name if is_label_value(name) else digest(name)


def _rank_label(rank: int) -> str:
    return str(rank) if rank <= 4 else "5+"
