"""The options stage: from what was asked for to the values that each node label may have, best first.

What the workload itself asks for must fit, or it is denied. What a default adds is skipped if it does not.
"""

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import names, selectors
from webhook.core.placement.shapes import Listing, hosts_of, shapes_of, without_excluded
from webhook.core.providers.gke import hardware
from webhook.core.reasons import Remarks, Why, because
from webhook.core.render.affinity import lift
from webhook.core.tree import EMPTY
from webhook.core.workloads.amounts import UNREADABLE
from webhook.core.workloads.ask import Ask, Values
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
    required: dict[str, Values] = {}  # By a policy.
    barred: dict[str, tuple[str, ...]] = {}

    @property
    def shapes(self) -> tuple[str, ...]:
        return tuple(filter(None, self.choices.lists.get(names.TOPOLOGY, ())))

    @property
    def is_carved(self) -> bool:
        """Whether its slice is formed on demand, so that there is no pool to choose."""
        return self.dynamic and self.family is not None and self.family.partitions

    def with_lists(self, lists: dict[str, Values]) -> "Options":
        return replace(self, choices=replace(self.choices, lists=lists))

    def with_open_pools(self) -> "Options":
        return self.with_lists({names.TOPOLOGY: self.open_pools, **self.choices.lists}) if self.open_pools else self


NO_OPTIONS = Options()


def options_of(pods: PodSet, defaults: Ask, can_slice: bool, remarks: Remarks) -> Options:
    """`can_slice` is whether the cluster forms slices on demand."""
    ask = pods.ask
    if pods.need.chips == UNREADABLE:
        if ask.wants_routing:
            remarks.deny(Why.CHIPS_NOT_WHOLE, resource=pods.need.resource)
        return NO_OPTIONS
    lists = _constraints(pods, defaults, remarks)
    accelerators = lists.get(names.TPU_ACCELERATOR) or (pods.baseline(names.TPU_ACCELERATOR),)
    family = hardware.FAMILIES.get(accelerators[0] or "") if len(accelerators) == 1 else None
    dynamic = _is_dynamic(pods, family, defaults.dynamic, can_slice)
    if ask.resize and not pods.template.slot.job:
        remarks.deny(Why.RESIZE_WITHOUT_JOB)
        return Options(Choices(lists, domains=_domains(pods, lists, remarks)))
    quiet = ask.topologies is None and pods.need.resource == names.TPU
    # A compute class has a fallback of its own, and a placement policy fits one topology.
    fixed = names.COMPUTE_CLASS in pods.template.selector or names.PLACEMENT_POLICY in pods.template.selector
    listed = (None if fixed else defaults.topologies) if quiet else ask.topologies
    shapes = shapes_of(Listing(pods, listed or (), quiet, accelerators, dynamic), remarks)
    if shapes.topologies:
        lists = {names.TOPOLOGY: shapes.topologies, **lists}
    hosts, domains = hosts_of(pods, shapes.own), _domains(pods, lists, remarks)
    if ask.group or ask.group_size:
        _check_group(pods, remarks)
    if ask.together == "pod" and hosts > 1:
        remarks.deny(Why.SLICE_CANNOT_PART, own=shapes.own, hosts=hosts)
    choices = Choices(
        lists, shapes.own, shapes.owns, shapes.pairs, shapes.wider, bool(ask.resize), domains, shapes.named
    )
    patience = defaults.patience if ask.patience is None else ask.patience
    reclaimable = defaults.reclaimable if ask.reclaimable is None else ask.reclaimable
    return Options(
        *(choices, hosts, family, dynamic and not shapes.unfit, shapes.open_pools, shapes.counts),
        *(patience or 0, bool(reclaimable)),
    )


def is_scattered(pods: PodSet, options: Options) -> bool:
    """Whether its shape has several hosts, and nothing says which pods make up one slice."""
    return options.hosts > 1 and not (pods.template.slot.job or pods.grouped)


def lifted(pods: PodSet, lists: dict[str, Values], cleared: tuple[str, ...] = ()) -> dict[str, str]:
    """The baselines in the user's affinity that stand in the way of these lists, or of labels that are left open."""
    if not pods.terms:
        return EMPTY
    found = {key: selectors.one_value_in(key, pods.terms) for key in (*lists, *cleared)}
    return {key: value for key, value in found.items() if value is not None and lists.get(key) != (value,)}


def own_routes(pods: PodSet, lists: dict[str, Values]) -> list[dict[str, selectors.Bounds]]:
    """What the user's selector and affinity allow, apart from the labels that we choose."""
    selector = {key: value for key, value in pods.template.selector.items() if key not in lists}
    return selectors.routes(selector, lift(pods.terms, lifted(pods, lists)))


def _check_group(pods: PodSet, remarks: Remarks) -> None:
    slot, document = pods.template.slot, pods.workload.object
    if not (pods.ask.group and pods.ask.group_size):
        remarks.deny(Why.HALF_A_GROUP)
    elif pods.ask.group_size > 1 and pods.template.copies > 1:
        if slot.made_at_once and field_at(document, slot.made_at_once[0], 0) != slot.made_at_once[1]:
            remarks.deny(Why.MADE_ONE_BY_ONE, field=slot.made_at_once[0], value=slot.made_at_once[1])
        if slot.replaced_at_once and field_at(document, slot.replaced_at_once[0], 0) != slot.replaced_at_once[1]:
            remarks.warn(Why.REPLACED_ONE_BY_ONE, field=slot.replaced_at_once[0], value=slot.replaced_at_once[1])


def _constraints(pods: PodSet, defaults: Ask, remarks: Remarks) -> dict[str, Values]:
    if pods.ask.constraints is None:
        if not defaults.constraints:
            return {}
        said = {each["key"] for term in pods.terms for each in term.get("matchExpressions") or ()}
        said.update(pods.template.selector)
        return {key: values for key, values in defaults.constraints.items() if key not in said}
    lists = {
        key: kept
        for key, values in pods.ask.constraints.items()
        if values and (kept := _merged(pods, key, values, remarks))
    }
    # Each list may suit some term of the pod's affinity, and still no one term suit them all.
    if pods.terms and lists and not any(_allows(route, lists) for route in own_routes(pods, lists)):
        remarks.deny(Why.NO_TERM_ALLOWS)
    return lists


def _allows(route: dict[str, selectors.Bounds], lists: dict[str, Values]) -> bool:
    return all(any(map(route.get(key, selectors.ANY_VALUE).admits, values)) for key, values in lists.items())


def _merged(pods: PodSet, key: str, values: Values, remarks: Remarks) -> Values:
    baseline = pods.baseline(key)
    if baseline is not None:
        if len(values) == 1 and values[0] != baseline:
            remarks.deny(Why.SELECTOR_DIFFERS, key=key, values=values, selected=baseline)
            return ()
        values = tuple(dict.fromkeys((baseline, *values)))
    return without_excluded(pods, key, values, remarks, names.ASK_CONSTRAINTS)


def _is_dynamic(pods: PodSet, family: hardware.Family | None, default: str | None, can_slice: bool) -> bool:
    mode = pods.ask.dynamic or default
    if pods.ask.dynamic == "true" or mode == "false":
        return mode == "true"
    if family is None or pods.need.resource != names.TPU:
        return False
    as_default = mode == "true" and (family.sub_slices or (family.partitions and pods.queued))
    if as_default or not family.partitions:
        return as_default  # A default counts only where it can work.
    if pods.earlier and pods.is_child:
        return pods.earlier.dynamic
    declared, selected = names.SLICE_TOPOLOGY in pods.template.annotations, pods.baseline(names.TOPOLOGY) is not None
    if declared and not (selected and pods.queued):
        return not selected  # It is written for dynamic slicing already, or runs in a Slice made by hand.
    return can_slice and bool(mode or pods.ask.wants_routing)


def _domains(pods: PodSet, lists: dict[str, Values], remarks: Remarks) -> tuple[str, ...]:
    domains, need = pods.ask.domains, pods.need
    if not domains:
        return ()
    if not (pods.template.slot.job or pods.grouped):
        if pods.earlier is None and not pods.template.slot.leads:
            remarks.warn(Why.DOMAIN_WITHOUT_GANG)
        return ()
    models = lists.get(names.GPU_ACCELERATOR) or (pods.baseline(names.GPU_ACCELERATOR),)
    nvlink = hardware.NVLINK_DOMAINS.get(models[0] or "") if len(models) == 1 else None
    if nvlink is None or not need.chips or names.SUBBLOCK not in domains:
        return domains
    nodes = -(-need.pods // max(1, nvlink.gpus_per_node // need.chips))
    if nodes <= nvlink.nodes:
        return domains
    reason = because(Why.OVER_NVLINK, nodes=nodes, model=models[0], most=nvlink.nodes)
    wider = tuple(key for key in domains if key not in (names.SUBBLOCK, names.HOST))
    remarks.note("domain", "subblock", "dropped" if wider else "refused", reason)
    if not wider:
        remarks.deny(Why.IN_DOMAIN_LIST, reason=reason)
    return wider
