"""The render stage for one template: what it is left with in its mode, as an edit and a decision line."""

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import names
from webhook.core.inventory.snapshot import Facts
from webhook.core.placement import queues
from webhook.core.placement.lists import lifted
from webhook.core.placement.modes import Keep, Mode, Placer
from webhook.core.placement.options import Options, is_scattered, is_unnamed_replica
from webhook.core.providers import capacity, tpu
from webhook.core.providers.gke import warden
from webhook.core.providers.gke.adjacency import has_request
from webhook.core.providers.gke.hardware import SHAPE_PARTICULARS
from webhook.core.providers.gke.slicing import Slicing
from webhook.core.providers.table import MODEL_LABELS
from webhook.core.reasons import Remarks, Why, because
from webhook.core.render import loose, words
from webhook.core.render.affinity import NO_ADDITIONS, Additions, pins
from webhook.core.render.edit import Edit, Group, changes_to
from webhook.core.text import shown
from webhook.core.tree import EMPTY, get
from webhook.core.workloads.ask import Values
from webhook.core.workloads.kinds import Role
from webhook.core.workloads.podsets import PodSet
from webhook.core.workloads.wish import Wish

Lists = dict[str, Values]


class Routed(Struct, frozen=True):
    """A pod set that has been through the options and mode stages."""

    pods: PodSet
    options: Options
    remarks: Remarks
    mode: Mode | None = None  # None if only a policy's rules touch it.
    slicing: Slicing = Slicing()
    settled: dict[str, str] = {}  # Selector values that are decided: by Kueue, or by a resize.
    sized: str = ""  # What was said of its size, if that was decided just now.
    defaults: tuple[str, ...] | None = None  # As in `Edit`.


class Rendered(Struct, frozen=True):
    lists: Lists
    summary: str = ""
    hold: loose.Hold = loose.NO_HOLD
    win: str = "list"
    silenced: dict[str, str | None] = {}  # As in `Additions`.


def rendered(routed: Routed, has_wish: bool, facts: Facts) -> Rendered:
    outcome, pods, mode = _in_its_mode(routed, has_wish, facts), routed.pods, routed.mode
    if not (facts.warden and mode):
        return outcome
    if facts.has_state and pods.template.resource == tpu.RESOURCE and not pods.is_child:
        _check_for_warden(routed)
    affinity = pods.template.spec.get("affinity")
    if not affinity or mode.keep is Keep.LIST:
        return outcome
    # A booking holds pods to what their own terms say. Without one, only the terms that suit this choice may stay.
    is_open = has_wish or mode.placer is Placer.CHILDREN or (pods.queued and pods.is_child)
    values = {
        key: outcome.lists.get(key, (pods.baseline(key),))[0]
        for key in warden.refused_in(affinity, warden.keys_for(pods.template.resource))
    }
    return replace(outcome, silenced={key: None if is_open else value for key, value in values.items() if value})


def _check_for_warden(routed: Routed) -> None:
    """Warden does not look at a JobSet. Its Jobs would be refused later, where nobody sees it."""
    pods, options = routed.pods, routed.options
    if (
        pods.queued
        or options.dynamic
        or warden.is_exempt(pods.template.selector | options.choices.lists, pods.template.annotations)
    ):
        return
    for key, annotation in ((tpu.MODEL, names.ASK_ACCELERATOR), (tpu.TOPOLOGY, names.ASK_TOPOLOGY)):
        is_left_open = key == tpu.TOPOLOGY and options.open_pools
        if not (key in options.choices.lists or pods.baseline(key) or is_left_open):
            routed.remarks.deny(Why.WARDEN_NEEDS, key=key, annotation=annotation)


def _in_its_mode(routed: Routed, has_wish: bool, facts: Facts) -> Rendered:
    pods, options, mode = routed.pods, routed.options, routed.mode
    if mode is None:
        return Rendered(options.choices.lists)
    if not (has_wish or (mode.books and mode.placer is Placer.CHILDREN)):
        _name_ties(routed)
    if is_unnamed_replica(pods, options):
        routed.remarks.warn(Why.REPLICA_UNNAMED, own=options.choices.own)
    elif is_scattered(pods, options):
        whose = "this Pod with its peers" if pods.workload.kind.role is Role.PLACED else "its pods in one slice"
        routed.remarks.warn(Why.SCATTERED, own=options.choices.own, hosts=options.hosts, pods=whose)
    if mode.placer is Placer.CHILDREN:
        return _for_children(routed, mode, has_wish, facts)
    if options.is_carved:
        return Rendered(options.choices.lists, f"a {options.choices.own} slice, which Kueue has formed on demand")
    if not has_wish:
        return _for_others(routed, mode, facts)
    how = _kueue_picks(routed, facts) if pods.queued else "its pods get their place as they are created"
    return Rendered(_kept(routed, options, mode), f"listed {_wishes(options)}; {how}")


def edit_of(routed: Routed, outcome: Rendered, wish: Wish | None = None) -> Edit:
    pods, options, slicing, hold = routed.pods, routed.options, routed.slicing, outcome.hold
    template = pods.template
    lists_capacity = not capacity.LABELS.keys().isdisjoint(outcome.lists)
    cleared = slicing.cleared + (options.cleared if lists_capacity else ())
    needed = capacity.tolerations_for(outcome.lists) if lists_capacity else ()
    selector: dict[str, str | None] = dict.fromkeys(cleared)
    ranked: Lists = {}
    # A booking can change a selector, but not an affinity. So a baseline that is written as one becomes the other.
    is_booked = wish and pods.terms and routed.mode and routed.mode.placer is Placer.BOOKING
    bookable = wish.part_of(wish.first).choices.lists if wish and is_booked else EMPTY
    baselines = lifted(pods, outcome.lists | bookable, cleared)
    for key, values in outcome.lists.items():
        if key in capacity.LABELS:
            selected, rest = pins({key: values})
            is_one_label = len(values) == 1 and not rest
            selector |= selected if is_one_label else {}
            ranked |= {} if is_one_label else {key: values}
        elif len(values) > 1 or values[0] is None:
            selector[key], ranked[key] = None, values
        elif values[0] != pods.baseline(key) or key in outcome.silenced or key in baselines:
            selector[key] = values[0]  # Node auto-provisioning reads selectors, not affinity.
    selector.update(routed.settled)
    additions = Additions(
        *(baselines, ranked, options.required, options.barred, {}),
        *(hold.together, hold.near, hold.apart, hold.by_job),
        *(outcome.silenced, template.spec["affinity"] if outcome.silenced else None),
    )
    need = pods.need
    is_seen_by_kueue = pods.queued and routed.mode and routed.mode.keep is Keep.BASELINE and not template.slot.job
    return Edit(
        v=1,
        selector=changes_to(template.selector, selector),
        pod_annotations=changes_to(template.annotations, slicing.pod_annotations),
        annotations=changes_to(
            get(template.root, ("metadata", "annotations")) or EMPTY, pods.copied | slicing.annotations
        ),
        counts=changes_to(template.root["spec"], options.counts) if options.counts else {},
        affinity=NO_ADDITIONS if additions == NO_ADDITIONS else additions,
        gang=hold.gang,
        tier=hold.tier,
        tolerations=[each for each in needed if each not in (template.spec.get("tolerations") or ())],
        queued=pods.queued,
        dynamic=options.dynamic,
        settled=routed.settled | (_own_shape_kept(routed) if is_seen_by_kueue else {}),
        dropped=options.dropped,
        exclusive=slicing.exclusive,
        defaults=routed.defaults,
        confined=slicing.confined and not options.dynamic,
        group=Group(need.resource, need.chips, need.pods)
        if template.per_slice or (pods.earlier and pods.earlier.group)
        else None,
    )


def _name_ties(routed: Routed) -> None:
    """Only a booking can lift them."""
    choices = routed.options.choices
    for tie in choices.ties:
        if any(choices.lists.get(key, (value,)) != (value,) for key, value in tie.choice.items()):
            routed.remarks.warn(Why.PLACEMENT_POLICY if tie.key in SHAPE_PARTICULARS else Why.TIED, key=tie.key)


def _for_children(routed: Routed, mode: Mode, has_wish: bool, facts: Facts) -> Rendered:
    pods, options = routed.pods, routed.options
    is_job = pods.template.slot.job
    how = (
        _kueue_picks(routed, facts) if pods.queued else f"each {'Job' if is_job else 'pod'} is placed as it is created"
    )
    how = "its pods get their place as they are created" if has_wish and not pods.queued else how
    listed = _wishes(options)
    if mode.keep is Keep.BASELINE and _is_admitted_whole(pods) and warden.has_choice(options.choices, warden.TPU_KEYS):
        seen = warden.first_choice(options.choices, _own_shape_kept(routed), warden.TPU_KEYS)
        reason = because(Why.KUEUE_SEES_ONE, shape=", ".join(str(each[0]) for each in seen.values()))
        routed.remarks.warn(Why.USE_A_JOBSET, reason=reason)
        how = words.say(reason)
    if facts.warden and mode.keep is not Keep.LIST:
        options = options.with_open_pools()
    return Rendered(_kept(routed, options, mode), routed.sized or f"listed {listed}; {how}")


def _is_admitted_whole(pods: PodSet) -> bool:
    """Kueue admits a Deployment's pods, and a CronJob's Jobs, one by one."""
    return pods.queued and not pods.template.slot.job and pods.workload.kind.controller is not None


def _for_others(routed: Routed, mode: Mode, facts: Facts) -> Rendered:
    """Kueue or the scheduler places it, and all that we can do is to ask that a gang be kept together."""
    pods, options = routed.pods, routed.options
    is_gang, keys = loose.is_gang(pods, options), _cut_keys(routed, mode)
    if tpu.TOPOLOGY in keys or (is_gang and not pods.queued):
        options = options.with_open_pools()
    hold = loose.Hold(tier=loose.tier_of(pods, options) if mode.placer is not Placer.BOOKING else "")
    has_choice = tpu.TOPOLOGY in keys and warden.has_choice(options.choices)
    lists = _kept(routed, options, mode)
    if pods.template.spec.get("nodeName") or not (is_gang or has_choice) or mode.placer is Placer.BOOKING:
        how = _kueue_picks(routed, facts) if pods.queued else "the scheduler takes the first with room"
        return Rendered(lists, routed.sized or (f"listed {words.lists_text(lists)}; {how}" if lists else ""), hold)
    # Kueue may give a child any listed topology later, when its affinity can no longer change.
    possible = options if pods.queued and pods.is_child else options.with_lists(lists)
    holds = is_gang and not (pods.queued and (routed.slicing.confined if options.hosts > 1 else has_request(pods)))
    hold = loose.hold_of(pods, possible, hold.tier, holds, facts)
    scattered = is_scattered(pods, options)
    named = possible.choices.lists if facts.has_state else lists
    wishes = words.wishes_text(replace(options.choices, lists=named), None if scattered else _carved(options))
    summary = f"{'kept together in' if hold.together else 'waiting for'} {wishes}; {_why_unplaced(routed, facts)}"
    return Rendered(lists, summary, hold, "list" if pods.queued else "waiting")


def _kueue_picks(routed: Routed, facts: Facts) -> str:
    pods = routed.pods
    flavors = [shown(each.name) for each in queues.matching(pods, routed.options.choices.lists, facts)]
    if not flavors and pods.need.chips and not pods.is_child and queues.flavors_of(pods, facts):
        routed.remarks.warn(Why.NO_FLAVOR)
    if vague := queues.of_unknown_capacity(pods, routed.options.choices.lists, facts):
        routed.remarks.warn(Why.FLAVOR_UNLABELLED, name=vague)
    if len(flavors) > 1:
        return f"Kueue picks the first flavor with quota, of {words.few(flavors)}"
    return " ".join(("Kueue picks the flavor", *flavors))


def _why_unplaced(routed: Routed, facts: Facts) -> str:
    pods = routed.pods
    if pods.queued or pods.suspended:
        return "Kueue admits it" if pods.queued else "it is suspended"
    if facts.has_state:
        return "only room for accelerators is counted"
    if pods.workload.user is not None:
        routed.remarks.warn(Why.NO_STATE)
    return "no cluster state"


def _cut_keys(routed: Routed, mode: Mode) -> tuple[str, ...]:
    return warden.keys_for(routed.pods.template.resource) if mode.keep is Keep.FIRST_CHOICE else ()


def _kept(routed: Routed, options: Options, mode: Mode) -> Lists:
    lists = options.choices.lists
    if mode.keep is Keep.BASELINE:
        selected = {key: values[:1] for key, values in lists.items() if routed.pods.baseline(key) is not None}
        if _is_admitted_whole(routed.pods):  # Kueue must see what Warden has no quarrel with.
            selected |= {key: lists[key] for key in lists if key in capacity.LABELS or key in MODEL_LABELS}
        first = selected | warden.first_choice(options.choices, _own_shape_kept(routed))
        return {key: first[key] for key in lists if key in first}
    if options.choices.resize and options.shapes and routed.pods.workload.kind.role is Role.DEFERRED:
        # A CronJob's Jobs are sized one by one. Until then its pod count suits only its own shape.
        return lists | {tpu.TOPOLOGY: (options.choices.own,)}
    keys = _cut_keys(routed, mode)
    return lists | warden.first_choice(options.choices, routed.settled, keys) if keys else lists


def _own_shape_kept(routed: Routed) -> dict[str, str]:
    """For an editable template that would be wrong with any other, whatever its pods or Jobs are then given."""
    pods, choices = routed.pods, routed.options.choices
    is_kept = choices.resize if pods.baseline(tpu.TOPOLOGY) else pods.template.slot.selects_own_shape
    return {tpu.TOPOLOGY: choices.own} if choices.own and is_kept else {}


def _carved(options: Options) -> str | None:
    return options.choices.own if options.dynamic else None


def _wishes(options: Options) -> str:
    return words.wishes_text(options.choices, _carved(options))
