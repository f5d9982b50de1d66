"""Running a job on part of a pool: the sub-slice annotation, dynamic slicing, and Kueue's topology requests."""

from webhook.core import names
from webhook.core.plan import Plan
from webhook.core.providers.gke import hardware
from webhook.core.providers.gke.hardware import CUBE, CUBE_CHIPS, chips_in
from webhook.core.text import brief
from webhook.core.tree import get
from webhook.core.workloads.kinds import JOBSET
from webhook.core.workloads.templates import template_paths

_MAIN_REQUESTS = (names.KUEUE_REQUIRED, names.KUEUE_PREFERRED, names.KUEUE_UNCONSTRAINED)
_REQUESTS = (*_MAIN_REQUESTS, names.KUEUE_SLICE_LEVEL, names.KUEUE_SLICE_LEVELS)


def is_on(plan: Plan, default: str | None) -> bool:
    mode, family = plan.ask.dynamic or default, plan.family
    if plan.ask.dynamic == "true" or mode == "false":
        return mode == "true"
    if family is None or plan.need.resource != names.TPU:
        return False
    if mode == "true" and (family.sub_slices or (family.partitions and plan.queued)):
        return True  # A default counts only where it can work.
    if not family.partitions:
        return False
    if plan.earlier and plan.is_child:
        return plan.earlier.dynamic
    if names.SLICE_TOPOLOGY in plan.template.annotations:
        if plan.baseline(names.TOPOLOGY) is None:
            return True  # It is written for dynamic slicing already.
        if not plan.queued:
            return False  # It runs in a Slice made by hand, and needs its selector.
    return plan.snapshot.dynamic_slicing and bool(mode or plan.ask.wants_routing)


def has_topology_request(plan: Plan) -> bool:
    annotations = plan.template.annotations | plan.pod_annotations
    return any(annotations.get(key) for key in _REQUESTS)


def annotate(plan: Plan) -> None:
    own = plan.own
    if own is None:
        return
    if plan.dynamic:
        _switch_to_annotations(plan, own)
        return
    shapes = plan.shapes
    if len(shapes) > 1 and names.PLACEMENT_POLICY in plan.template.selector:
        plan.warn(
            f"a placement policy fits one topology; remove the {brief(names.PLACEMENT_POLICY)} selector to fall back"
        )
    if plan.ask.resize:
        if names.SLICE_TOPOLOGY in plan.template.annotations:
            plan.pod_annotations[names.SLICE_TOPOLOGY] = own
    elif any(shape != own and hardware.holds(shape, own) for shape in shapes):
        plan.pod_annotations[names.SLICE_TOPOLOGY] = own
        if (
            plan.queued
            and plan.hosts > 1
            and not has_topology_request(plan)
            and (plan.is_child or _flavors_know(plan, own))
        ):
            _request_sub_slice(plan, own)


def _switch_to_annotations(plan: Plan, own: str) -> None:
    template = plan.template
    plan.pod_annotations[names.SLICE_TOPOLOGY] = own
    if names.TOPOLOGY not in plan.lists:
        plan.selector[names.TOPOLOGY] = None
    if template.path:  # On the object itself, the evaluator removes it.
        for key in names.EXCLUSIVE_KEYS:
            if get(template.root, ("metadata", "annotations", key)) == names.NODE_POOL:
                plan.annotations[key] = None
    if plan.family and plan.family.partitions:
        plan.selector[names.PLACEMENT_POLICY] = None
        _request_partitions(plan, own)
    elif not has_topology_request(plan):
        _request_sub_slice(plan, own)


def _request_sub_slice(plan: Plan, own: str) -> None:
    level = names.sub_slice_label(own)
    if _inherit_request(plan) or _has_separate_leader(plan):
        return
    if plan.template.copies > 1 and _pod_set_spans_slices(plan):
        _request(plan, (level,), {names.KUEUE_SLICE_LEVEL: level, names.KUEUE_SLICE_SIZE: str(plan.hosts)})
    else:
        _request(plan, (level,), {names.KUEUE_REQUIRED: level})


def _pod_set_spans_slices(plan: Plan) -> bool:
    """Kueue counts all replicas of a Job or Ray group as one pod set, but admits groups with a leader one by one."""
    slot = plan.template.slot
    return slot.job or (slot.size is not None and not any(each.leads for each in plan.workload.kind.slots))


def _has_separate_leader(plan: Plan) -> bool:
    """Then leader and workers are two pod sets, and a request on each could be met in two different slices."""
    present = any(slot.leads for slot, _, _ in template_paths(plan.workload.kind, plan.workload.object))
    return present and names.KUEUE_GROUP not in plan.template.annotations


def _request_partitions(plan: Plan, own: str) -> None:
    """The values that GKE's slice controller writes, so that the two never disagree."""
    cubes = chips_in(own) // CUBE_CHIPS
    level = names.partition_label(CUBE if cubes else own)
    if not plan.queued:
        plan.warn(f"Kueue forms dynamic slices; add the label {names.QUEUE}, or this will not start")
    if plan.snapshot.warden and plan.workload.kind is not JOBSET and plan.workload.owner is not JOBSET:
        # Only a JobSet's Jobs can wait for Kueue to supply the topology that Warden demands.
        plan.pod_annotations[names.SKIP_WARDEN] = "true"
    request: dict[str, str | None] = {names.KUEUE_PREFERRED: None, names.KUEUE_UNCONSTRAINED: None}
    if _inherit_request(plan) or _has_separate_leader(plan):
        return
    if _pod_set_spans_slices(plan):
        size = str(plan.hosts // max(1, cubes))
        request |= {names.KUEUE_REQUIRED: names.BLOCK, names.KUEUE_SLICE_LEVEL: level, names.KUEUE_SLICE_SIZE: size}
        _request(plan, (names.BLOCK, level), request | {names.KUEUE_SLICE_LEVELS: None})
    elif cubes <= 1:
        _request(plan, (level,), request | {names.KUEUE_REQUIRED: level})


def _inherit_request(plan: Plan) -> bool:
    """A child keeps its parent's request, which was made for all the parent's replicas."""
    if not (plan.earlier and plan.is_child):
        return False
    for key, (_, value) in plan.earlier.pod_annotations.items():
        if key in (*_REQUESTS, names.KUEUE_SLICE_SIZE):
            plan.pod_annotations[key] = None if value is None else str(value)
    return True


def _request(plan: Plan, levels: tuple[str, ...], annotations: dict[str, str | None]) -> None:
    known = plan.snapshot.kueue_levels
    if known is None or any(tuple(key for key in topology if key in levels) == levels for topology in known):
        plan.pod_annotations.update(annotations)
    elif plan.queued:
        plan.warn(f"no Kueue Topology has the level {brief(levels[-1])}, so Kueue is not asked for it; add that level")


def _flavors_know(plan: Plan, own: str) -> bool:
    """A topology request skips each flavor that cannot meet it, which must not cost the job a choice."""
    name = get(plan.workload.object, ("metadata", "labels", names.QUEUE)) or get(
        plan.template.root, ("metadata", "labels", names.QUEUE)
    )
    queue = plan.snapshot.queues.get(f"{plan.workload.namespace}/{name}", ())
    flavors = [flavor for flavor in queue if flavor.topology in plan.shapes]
    flavors = flavors or [flavor for flavor in queue if flavor.topology is None and flavor.levels]
    return bool(flavors) and all(names.sub_slice_label(own) in flavor.levels for flavor in flavors)
