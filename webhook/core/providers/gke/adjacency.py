"""Keeping each multi-host slice on adjacent hosts where Kueue picks them, and dropping the pools where nothing can."""

from functools import lru_cache

from msgspec.structs import replace

from webhook.core import names
from webhook.core.inventory.snapshot import Facts, Flavor
from webhook.core.placement import queues
from webhook.core.placement.alternatives import own_in
from webhook.core.placement.options import Options
from webhook.core.providers import tpu
from webhook.core.providers.cloud import Cloud, Sort
from webhook.core.providers.gke import labels as gke
from webhook.core.reasons import Reason, Remarks, Why, because
from webhook.core.workloads.ask import ANY_LARGER
from webhook.core.workloads.podsets import PodSet
from webhook.core.workloads.templates import template_paths

MAIN_REQUESTS = (names.KUEUE_REQUIRED, names.KUEUE_PREFERRED, names.KUEUE_UNCONSTRAINED)
REQUESTS = (*MAIN_REQUESTS, names.KUEUE_SLICE_LEVEL, names.KUEUE_SLICE_LEVELS)

Texts = dict[str, str | None]  # None removes a key.


def has_request(pods: PodSet) -> bool:
    """Whether its owner wrote one."""
    return any(pods.template.annotations.get(key) for key in REQUESTS)


def borrowed(options: Options) -> list[str]:
    """The listed topologies that are larger than the job."""
    return [shape for shape in options.shapes if shape != own_in(options.choices, shape)]


def kueue_picks_hosts(pods: PodSet, options: Options, facts: Facts) -> bool:
    """With no request, Kueue passes over the flavors that have a Topology, unless the queue has no others."""
    flavors = queues.flavors_of(pods, facts)
    if options.dynamic or has_request(pods) or (flavors and all(flavor.levels for flavor in flavors)):
        return True
    return options.hosts > 1 and bool(borrowed(options)) and _can_ask_for_part(pods, options, facts)


def slice_request(pods: PodSet, options: Options, facts: Facts) -> Texts | None:
    """What to ask of Kueue so that each slice is whole. Empty if it is asked already, and None if it cannot be."""
    part = tpu.sub_slice_label(options.choices.own or "")
    for level in (part,) if borrowed(options) else (gke.NODE_POOL, part):
        request = request_for(pods, options.hosts, level) if _flavors_have(pods, options, level, facts) else None
        if request is not None:
            return {} if _has_tighter_request(pods, level, facts) else request
    return None


def request_for(pods: PodSet, hosts: int, level: str) -> Texts | None:
    """In a form that Kueue accepts beside what its owner wrote."""
    written = pods.template.annotations
    if has_separate_leader(pods):
        return None
    if names.KUEUE_SLICE_LEVELS in written:
        return {} if level in str(written[names.KUEUE_SLICE_LEVELS]) else None
    if not (_has_several_slices(pods) or names.KUEUE_SLICE_LEVEL in written):
        return dict.fromkeys(MAIN_REQUESTS) | {names.KUEUE_REQUIRED: level}
    if names.KUEUE_GROUP in written or str(written.get(names.KUEUE_SLICE_SIZE, hosts)) != str(hosts):
        return None
    return {names.KUEUE_SLICE_LEVEL: level, names.KUEUE_SLICE_SIZE: str(hosts)}


def pod_set_spans_replicas(pods: PodSet) -> bool:
    """Kueue counts all replicas of a Job or Ray group as one pod set, but admits groups with a leader one by one."""
    slot = pods.template.slot
    return slot.job or (slot.size is not None and not any(each.leads for each in pods.workload.kind.slots))


def has_separate_leader(pods: PodSet) -> bool:
    """Then leader and workers are two pod sets, and a request on each could be met in two different slices."""
    present = any(slot.leads for slot, _, _ in template_paths(pods.workload.kind, pods.workload.object))
    return present and names.KUEUE_GROUP not in pods.template.annotations


def within_reach(pods: PodSet, options: Options, facts: Facts, remarks: Remarks) -> Options:
    """Kueue would admit a job to a pool where it cannot run, so there such a pool is dropped. Elsewhere it is named."""
    if pods.is_child:
        return _without(options, pods.earlier.dropped if pods.earlier else ())
    provider = pods.workload.cloud.provider
    if provider.selectable is not None and options.hosts > 1 and pods.template.slot.job and not pods.exclusive_key():
        remarks.warn(Why.CANNOT_PIN, provider=provider.name)
    larger = borrowed(options) if options.hosts > 1 and facts.has_state and not options.dynamic else []
    if not larger or (not pods.queued and _all_divide(pods.workload.cloud, options.choices.own, tuple(larger))):
        return options
    useless = {shape: reason for shape in larger if (reason := _why_useless(pods, options, shape, facts))}
    left = [shape for shape in options.shapes if shape not in useless]
    said = pods.ask.topologies or ()
    for shape, reason in useless.items():
        if pods.queued and left:
            remarks.note(tpu.TOPOLOGY, shape, "dropped", reason)
        if shape in said:
            remarks.warn(Why.DROPPED if pods.queued and left else Why.OF_NO_USE, choice=shape, left=left, reason=reason)
    if useless and ANY_LARGER in said and not any(pools_of(pods, options, each) for each in larger if each in left):
        remarks.warn(Why.STAR_ADDS_NOTHING, reason=next(iter(useless.values())))
    return _without(options, tuple(useless)) if pods.queued and left else options


@lru_cache(maxsize=256)
def _all_divide(cloud: Cloud, own: str | None, shapes: tuple[str, ...]) -> bool:
    """The usual case, told quickly."""
    sorts = (sort for shape in shapes for sort in cloud.by_topology.get(shape, ()))
    return cloud.provider.selectable is None and all(tpu.sub_slice_label(own or "") in sort.parts for sort in sorts)


def _without(options: Options, dropped: tuple[str, ...]) -> Options:
    kept = tuple(shape for shape in options.shapes if shape not in dropped)
    if not (dropped and kept):
        return options
    return replace(options.with_lists(options.choices.lists | {tpu.TOPOLOGY: kept}), dropped=dropped)


def _why_useless(pods: PodSet, options: Options, shape: str, facts: Facts) -> Reason | None:
    own = own_in(options.choices, shape) or ""
    part, pools = tpu.sub_slice_label(own), pools_of(pods, options, shape)
    if pods.workload.cloud.provider.selectable is not None:
        return because(Why.CANNOT_SELECT_PART, provider=pods.workload.cloud.provider.name)
    if pools and not any(part in sort.parts for sort in pools):
        return because(Why.POOLS_UNDIVIDED, shape=shape, key=part)
    if not pods.queued:
        return None
    if kueue_picks_hosts(pods, options, facts):
        return None if slice_request(pods, options, facts) is not None else because(Why.KUEUE_CANNOT_DIVIDE, key=part)
    # Where Kueue holds its pods, a pod affinity must do. That shuts out every node which lacks the label.
    if not pods.template.slot.job and not all(
        part in sort.parts and sort.has_own_parts for sort in (*pools, *pools_of(pods, options, own))
    ):
        return because(Why.HELD_AND_UNLABELLED, key=part)
    return None


def pools_of(pods: PodSet, options: Options, shape: str) -> list[Sort]:
    models = options.choices.lists.get(tpu.MODEL) or (pods.baseline(tpu.MODEL),)
    sorts = pods.workload.cloud.by_topology.get(shape, ())
    return [sort for sort in sorts if sort.chips == pods.need.chips and (None in models or sort.model in models)]


def _can_ask_for_part(pods: PodSet, options: Options, facts: Facts) -> bool:
    return bool(_candidates(pods, options, facts)) and slice_request(pods, options, facts) is not None


def _candidates(pods: PodSet, options: Options, facts: Facts) -> list[Flavor]:
    flavors = queues.matching(pods, options.choices.lists, facts)
    return [each for each in flavors if tpu.TOPOLOGY in each.labels] or [each for each in flavors if each.levels]


def _flavors_have(pods: PodSet, options: Options, level: str, facts: Facts) -> bool:
    """A topology request skips each flavor that cannot meet it, which must not cost the job a choice."""
    flavors = _candidates(pods, options, facts)
    if has_request(pods):  # Those with no Topology are skipped anyway.
        flavors = [flavor for flavor in flavors if flavor.levels]
    if flavors:
        return all(level in flavor.levels for flavor in flavors)
    known = facts.kueue_levels
    return has_request(pods) and (not (known or facts.queues) or any(level in levels for levels in known or ()))


def _has_tighter_request(pods: PodSet, level: str, facts: Facts) -> bool:
    written = {pods.template.annotations.get(key) for key in (names.KUEUE_REQUIRED, names.KUEUE_SLICE_LEVEL)}
    below = (
        each for levels in facts.kueue_levels or () if level in levels for each in levels[levels.index(level) + 1 :]
    )
    return not written.isdisjoint(below)


def _has_several_slices(pods: PodSet) -> bool:
    template = pods.template
    has_subgroups = template.per_slice is not None and (template.pods or 0) > template.per_slice
    return (template.copies > 1 and pod_set_spans_replicas(pods)) or has_subgroups
