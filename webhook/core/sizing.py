"""What cannot wait for the pods: a Job's size under `resize`, and the one topology that Warden lets Kueue see."""

from msgspec.structs import replace

from webhook.core.foresight import foresee
from webhook.core.inventory.snapshot import Facts
from webhook.core.placement import queues
from webhook.core.placement.alternatives import Option, in_turn
from webhook.core.placement.assign import Booked
from webhook.core.placement.modes import Keep
from webhook.core.placement.wishes import Offer, own_wish
from webhook.core.providers import tpu
from webhook.core.providers.gke import hardware, warden
from webhook.core.render.edit import Group
from webhook.core.render.templates import Routed
from webhook.core.tree import Path
from webhook.core.workloads.kinds import Role
from webhook.core.workloads.wish import Wish


def is_open(routed: Routed) -> bool:
    return _resizes(routed) or _is_cut_before_kueue(routed)


def settle(every: list[Routed], wishes: dict[Path, Wish], facts: Facts) -> list[Routed]:
    """Each takes its first choice that has room for the whole gang, or else its first."""
    foreseen: dict[int, Booked | None] = {}
    settled = []
    for routed in every:
        option = None
        if is_open(routed) and facts.has_state and tpu.TOPOLOGY not in routed.settled:
            option = _best(routed, wishes.get(routed.pods.template.path), facts, foreseen)
        if _resizes(routed):
            routed = _sized(routed, option, facts)
        elif option:
            chosen = {key: option.pins[key] for key in warden.ONE_VALUE_KEYS if key in routed.options.choices.lists}
            routed = replace(routed, options=routed.options.with_lists(routed.options.choices.lists | chosen))
        settled.append(routed)
    return settled


def _best(routed: Routed, wish: Wish | None, facts: Facts, foreseen: dict[int, Booked | None]) -> Option | None:
    """`foreseen` keeps each gang's outcome for its other templates."""
    pods, options, fallback = routed.pods, routed.options, None
    if pods.queued:
        options = replace(options, choices=queues.with_quota(pods, options.choices, facts))
        wish, fallback = None, next(iter(in_turn(options.choices)), None)
    wish = wish or own_wish(Offer(pods, options), True)
    if wish is None:
        return fallback
    if pods.queued or id(wish.parts) not in foreseen:
        outcome = foresee(pods, replace(wish, queued=False), facts, may_resize=True).outcome
        foreseen[id(wish.parts)] = outcome if isinstance(outcome, Booked) else None
    booked = foreseen[id(wish.parts)]
    spots = (each for each in (booked.spots if booked else ()) if each.slice == wish.first)
    return next((Option(spot.place, spot.own) for spot in spots), fallback)


def cut_to_size(routed: Routed) -> Routed:
    """The template names only the size that it has. Its wish keeps the others, for as long as it waits."""
    if not _resizes(routed):
        return routed
    lists, own = dict(routed.options.choices.lists), routed.options.choices.own
    assert own
    if routed.options.is_carved:
        del lists[tpu.TOPOLOGY]
        return replace(routed, options=routed.options.with_lists(lists))
    options = routed.options.with_lists(lists | {tpu.TOPOLOGY: (own,)})
    return replace(routed, options=options, settled=routed.settled | {tpu.TOPOLOGY: own})


def _sized(routed: Routed, option: Option | None, facts: Facts) -> Routed:
    pods, options = routed.pods, routed.options
    shape, sized = routed.settled.get(tpu.TOPOLOGY), ""
    if shape not in options.shapes:
        shape = (option and option.topology) or options.shapes[0]
        sized = f"sized to {shape}" + ("" if facts.has_state else "; no cluster state")
    hosts = hardware.hosts_in(shape, pods.need.chips)
    counts = dict.fromkeys(("parallelism", "completions"), hosts)
    return replace(
        routed,
        pods=replace(pods, need=Group(pods.need.resource, pods.need.chips, hosts)),
        options=replace(options, choices=replace(options.choices, own=shape), hosts=hosts, counts=counts),
        sized=sized,
    )


def _resizes(routed: Routed) -> bool:
    pods = routed.pods
    if not (pods.ask.resize and routed.mode and routed.options.shapes):
        return False
    return pods.workload.kind.role is not Role.DEFERRED and pods.need.resource == tpu.RESOURCE


def _is_cut_before_kueue(routed: Routed) -> bool:
    pods = routed.pods
    if not (pods.queued and routed.mode and routed.mode.keep is Keep.FIRST_CHOICE) or pods.is_child:
        return False
    return pods.template.resource == tpu.RESOURCE and warden.has_choice(routed.options.choices)
