"""The options stage: from what was asked for to the values that each node label may have, best first.

What the workload itself asks for must fit, or it is denied. What a default adds is skipped if it does not.
"""

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import names
from webhook.core.inventory.snapshot import Facts
from webhook.core.placement.domains import domains_of
from webhook.core.placement.listing import listing_of
from webhook.core.placement.lists import implied_for, listed_for, without_excluded
from webhook.core.placement.shapes import shapes_of
from webhook.core.placement.ties import ties_of
from webhook.core.providers import tpu
from webhook.core.providers.gke import hardware, warden
from webhook.core.reasons import Remarks, Why
from webhook.core.workloads.amounts import UNREADABLE
from webhook.core.workloads.ask import ANY_LARGER, Ask, Values
from webhook.core.workloads.kinds import POD
from webhook.core.workloads.podsets import PodSet
from webhook.core.workloads.templates import field_at
from webhook.core.workloads.wish import Choices


class Options(Struct, frozen=True):
    choices: Choices = Choices()
    hosts: int = 1  # In the job's own shape.
    family: hardware.Family | None = None
    dynamic: bool = False
    open_pools: tuple[str, ...] = ()  # Where the pool is left open: every topology that would do.
    counts: dict[str, int] = {}  # A Job's pod counts, where we set them.
    patience: int = 0
    reclaimable: bool = False
    cleared: tuple[str, ...] = ()  # As in `Listed`.
    has_variables: bool = False
    dropped: tuple[str, ...] = ()  # The topologies in which Kueue could not run it.
    required: dict[str, Values] = {}  # By a policy.
    barred: dict[str, tuple[str, ...]] = {}

    @property
    def shapes(self) -> tuple[str, ...]:
        return tuple(filter(None, self.choices.lists.get(tpu.TOPOLOGY, ())))

    @property
    def is_carved(self) -> bool:
        """Whether its slice is formed on demand, so that there is no pool to choose."""
        return self.dynamic and self.family is not None and self.family.partitions

    def with_lists(self, lists: dict[str, Values]) -> Options:
        return replace(self, choices=replace(self.choices, lists=lists))

    def with_open_pools(self) -> Options:
        return self.with_lists({tpu.TOPOLOGY: self.open_pools, **self.choices.lists}) if self.open_pools else self


NO_OPTIONS = Options()


def options_of(pods: PodSet, defaults: Ask, facts: Facts, remarks: Remarks) -> Options:
    ask = pods.ask
    if pods.need.chips == UNREADABLE:
        if ask.wants_routing:
            remarks.deny(Why.CHIPS_NOT_WHOLE, resource=pods.need.resource)
        return NO_OPTIONS
    if ask.topologies and pods.need.resource not in ("", tpu.RESOURCE):
        remarks.warn(Why.TOPOLOGY_WITHOUT_TPUS, resource=pods.need.resource)
        ask = replace(ask, topologies=(), resize=False)
        pods = replace(pods, ask=ask)
    listed = listed_for(pods, defaults, remarks)
    lists = listed.lists | implied_for(pods, listed.lists, facts)
    own_topologies = (
        tuple(filter(None, map(hardware.clean_shape, lists.pop(tpu.TOPOLOGY)))) if tpu.TOPOLOGY in lists else ()
    )
    accelerators = lists.get(tpu.MODEL) or (pods.baseline(tpu.MODEL),)
    family = hardware.FAMILIES.get(accelerators[0] or "") if len(accelerators) == 1 else None
    dynamic = _is_dynamic(pods, family, defaults.dynamic, facts.dynamic_slicing)
    if ask.resize and not pods.may_resize:
        owner = pods.workload.owner
        remarks.deny(Why.SIZE_IS_FIXED if pods.template.slot.job else Why.RESIZE_WITHOUT_JOB, kind=owner and owner.name)
        return Options(Choices(lists, domains=domains_of(pods, lists, remarks)))
    quiet = ask.topologies is None and pods.need.resource == tpu.RESOURCE
    fixed = not pods.template.selector.keys().isdisjoint((*hardware.OWN_FALLBACK, *hardware.SHAPE_PARTICULARS))
    topologies = own_topologies or ((None if fixed else defaults.topologies) if quiet else ask.topologies)
    by_model = listed.model_key == tpu.MODEL
    if dynamic and by_model and not (topologies or ask.resize):
        topologies = (ANY_LARGER,)  # The pool cannot be left open, since each model has shapes of its own.
    listing = listing_of(pods, topologies or (), quiet, accelerators, dynamic, by_model)
    shapes, said = shapes_of(listing)
    remarks += said
    kept = shapes.topologies and without_excluded(
        pods, tpu.TOPOLOGY, shapes.topologies, remarks, None if quiet else names.ASK_TOPOLOGY
    )
    if kept:
        lists = ({tpu.MODEL: accelerators} if by_model else {}) | {tpu.TOPOLOGY: kept} | lists
    hosts, domains = listing.hosts_in(shapes.own), domains_of(pods, lists, remarks)
    if ask.group or ask.group_size:
        _check_group(pods, remarks)
    if ask.together == "pod" and hosts > 1:
        remarks.deny(Why.SLICE_CANNOT_PART, own=shapes.own, hosts=hosts)
    choices = Choices(
        *(lists, shapes.own, shapes.owns, shapes.pairs, shapes.wider, bool(ask.resize), domains, shapes.named),
        ties_of(pods, lists, shapes.own) if ask.wants_routing and not dynamic else (),
    )
    patience = defaults.patience if ask.patience is None else ask.patience
    reclaimable = defaults.reclaimable if ask.reclaimable is None else ask.reclaimable
    return Options(
        *(choices, hosts, family, dynamic and not shapes.unfit, shapes.open_pools, shapes.counts),
        *(patience or 0, bool(reclaimable), listed.cleared, bool(listed.model_key or ask.resize)),
    )


def is_scattered(pods: PodSet, options: Options) -> bool:
    """Whether its shape has several hosts, and nothing says which pods make up one slice."""
    return options.hosts > 1 and not (pods.template.slot.job or pods.grouped)


def is_unnamed_replica(pods: PodSet, options: Options) -> bool:
    """Whether it is a pod of a multi-host group, whose operator does not say which pods are in one replica."""
    owner = pods.workload.owner
    return (
        is_scattered(pods, options)
        and pods.workload.kind is POD
        and bool(owner and owner.ganging and owner.ganging.replica)
    )


def in_its_own_shape(options: Options) -> Options:
    """Pods that are routed one by one must all come to the same."""
    choices = options.choices
    first = warden.first_choice(choices, {tpu.TOPOLOGY: choices.own or ""})
    return replace(options, choices=replace(choices.narrowed(first), wider=()))


def _check_group(pods: PodSet, remarks: Remarks) -> None:
    slot, document = pods.template.slot, pods.workload.object
    if not (pods.ask.group and pods.ask.group_size):
        remarks.deny(Why.HALF_A_GROUP)
    elif pods.ask.group_size > 1 and pods.template.copies > 1:
        if slot.made_at_once and field_at(document, slot.made_at_once[0], 0) != slot.made_at_once[1]:
            remarks.deny(Why.MADE_ONE_BY_ONE, field=slot.made_at_once[0], value=slot.made_at_once[1])
        if slot.replaced_at_once and field_at(document, slot.replaced_at_once[0], 0) != slot.replaced_at_once[1]:
            remarks.warn(Why.REPLACED_ONE_BY_ONE, field=slot.replaced_at_once[0], value=slot.replaced_at_once[1])


def _is_dynamic(pods: PodSet, family: hardware.Family | None, default: str | None, can_slice: bool) -> bool:
    if pods.ask.dynamic == "true":
        return True
    if pods.earlier and pods.is_child:
        return pods.earlier.dynamic  # Whatever the default is now: its parent may have given up exclusive placement.
    mode = pods.ask.dynamic or default
    if mode == "false" or family is None or pods.need.resource != tpu.RESOURCE:
        return False
    as_default = mode == "true" and (family.sub_slices or (family.partitions and pods.queued))
    if as_default or not family.partitions:
        return as_default  # A default counts only where it can work.
    declared, selected = tpu.OWN_SHAPE in pods.template.annotations, pods.baseline(tpu.TOPOLOGY) is not None
    if declared and not (selected and pods.queued):
        return not selected  # It is written for dynamic slicing already, or runs in a Slice made by hand.
    return can_slice and bool(mode or pods.ask.wants_routing)
