"""Running a job on part of a pool: the sub-slice annotation, dynamic slicing, and Kueue's topology requests."""

from collections.abc import Iterable
from itertools import permutations

from msgspec import Struct

from webhook.core import names
from webhook.core.inventory.snapshot import Facts
from webhook.core.placement.options import Options
from webhook.core.providers import tpu
from webhook.core.providers.gke import adjacency, hardware
from webhook.core.providers.gke import labels as gke
from webhook.core.providers.gke.adjacency import Texts
from webhook.core.providers.gke.hardware import CUBE, CUBE_CHIPS, chips_in
from webhook.core.reasons import Remarks, Why
from webhook.core.render import edit as edits
from webhook.core.render.edit import ANNOTATIONS
from webhook.core.tree import EMPTY, Json, get, put, updated
from webhook.core.workloads.kinds import JOBSET, Role
from webhook.core.workloads.podsets import PodSet
from webhook.core.workloads.templates import Template


class Slicing(Struct, frozen=True):
    """What a template must carry to run on part of a pool."""

    pod_annotations: Texts = {}
    annotations: Texts = {}
    cleared: tuple[str, ...] = ()  # Labels that it must not select.
    exclusive: tuple[str, ...] = ()  # As in `Edit`.
    confined: bool = False  # Kueue is asked to keep each slice whole.


_WHOLE_POOL = Slicing()


def slicing_of(pods: PodSet, options: Options, facts: Facts, remarks: Remarks) -> Slicing:
    own, shapes = options.choices.own, options.shapes
    if own is None:
        return _WHOLE_POOL
    if options.dynamic:
        return _by_annotations(pods, options, own, facts, remarks)
    declared: Texts = {tpu.OWN_SHAPE: own}
    may_borrow = hardware.any_larger(shapes, own)
    is_needed = tpu.OWN_SHAPE in pods.template.annotations if pods.ask.resize else may_borrow
    if not is_needed or pods.template.slot.selects_own_shape:
        declared = {}
    request = None
    if pods.queued and options.hosts > 1 and pods.is_child:
        request = _inherited_request(pods)
    elif pods.queued and options.hosts > 1 and adjacency.kueue_picks_hosts(pods, options, facts):
        request = adjacency.slice_request(pods, options, facts)
    confined = pods.earlier.confined if pods.earlier and pods.is_child else request is not None
    return Slicing(declared | (request or {}), confined=confined) if declared or confined else _WHOLE_POOL


def exclusive_on_pool(holder: Json) -> tuple[str, ...]:
    return tuple(key for key in names.EXCLUSIVE_KEYS if get(holder, (*ANNOTATIONS, key)) == gke.NODE_POOL)


def with_pool_exclusivity(document: Json, keys: Iterable[str]) -> Json:
    written = get(document, ANNOTATIONS) or EMPTY
    return updated(document, ANNOTATIONS, {key: gke.NODE_POOL for key in keys if key not in written})


def without_pool_exclusivity(document: Json, keepers: Iterable[Template]) -> Json:
    """Off the object. It may be all that keeps a slice of the `keepers` in one pool, so they get it for their own."""
    written = get(document, ANNOTATIONS) or EMPTY
    ours = exclusive_on_pool(document)
    handed = {key: written[key] for key in (names.EXCLUSIVE, names.EXCLUSIVE_BY_SELECTOR) if key in written}
    for template in keepers if names.EXCLUSIVE in ours else ():
        if template.slot.job and not get(template.root, (*ANNOTATIONS, names.EXCLUSIVE)):
            document = updated(document, (*template.path, *ANNOTATIONS), handed)
    return updated(document, ANNOTATIONS, dict.fromkeys(ours))


def with_peers_alike(document: Json, templates: list[Template]) -> Json:
    """Kueue refuses a group whose two pod sets make different requests, and we may have changed one."""
    grouped = [each for each in templates if names.KUEUE_GROUP in each.annotations]
    for one, peer in permutations(grouped, 2):
        now = get(document, (*one.pod_path, *ANNOTATIONS))
        is_peer = peer.annotations[names.KUEUE_GROUP] == now[names.KUEUE_GROUP]
        if is_peer and any(now.get(key) != one.annotations.get(key) for key in adjacency.MAIN_REQUESTS):
            root = get(document, peer.path)
            wanted = edits.changes_to(peer.annotations, {key: now.get(key) for key in adjacency.MAIN_REQUESTS})
            document = put(document, peer.path, edits.also(wanted, root, peer.slot.job))
    return document


def _by_annotations(pods: PodSet, options: Options, own: str, facts: Facts, remarks: Remarks) -> Slicing:
    template = pods.template
    declared: Texts = {tpu.OWN_SHAPE: own}
    stays = template.slot.selects_own_shape and not (pods.queued or options.is_carved)  # Only its pods lose it.
    cleared: tuple[str, ...] = () if stays or tpu.TOPOLOGY in options.choices.lists else (tpu.TOPOLOGY,)
    # On the object itself, the evaluator removes it.
    removed: Texts = dict.fromkeys(exclusive_on_pool(template.root)) if template.path else {}
    to_put_back: tuple[str, ...] = ()
    if pods.workload.kind.role is Role.DEFERRED:
        to_put_back = exclusive_on_pool(pods.workload.object) or (pods.earlier.exclusive if pods.earlier else ())
    if options.is_carved:
        cleared += (gke.PLACEMENT_POLICY,)
        declared |= _partition_request(pods, options, own, facts, remarks)
    else:
        declared |= _sub_slice_request(pods, options, own, facts, remarks)
    written = template.annotations | declared
    confined = tpu.sub_slice_label(own) in (written.get(names.KUEUE_REQUIRED), written.get(names.KUEUE_SLICE_LEVEL))
    return Slicing(declared, removed, cleared, to_put_back, confined)


def _sub_slice_request(pods: PodSet, options: Options, own: str, facts: Facts, remarks: Remarks) -> Texts:
    level = tpu.sub_slice_label(own)
    if pods.is_child:
        return _inherited_request(pods)
    request = adjacency.request_for(pods, options.hosts, level)
    return request if request and _kueue_knows(pods, (level,), facts, remarks) else {}


def _partition_request(pods: PodSet, options: Options, own: str, facts: Facts, remarks: Remarks) -> Texts:
    """The values that GKE's slice controller writes, so that the two never disagree."""
    cubes = chips_in(own) // CUBE_CHIPS
    level = gke.partition_label(CUBE if cubes else own)
    if not pods.queued:
        remarks.warn(Why.SLICE_NEEDS_QUEUE)
    found: Texts = {}
    if facts.warden and JOBSET not in (pods.workload.kind, pods.workload.owner):
        # Only a JobSet's Jobs can wait for Kueue to supply the topology that Warden demands.
        found[gke.SKIP_WARDEN] = "true"
    if pods.is_child or adjacency.has_separate_leader(pods):
        return found | _inherited_request(pods)
    request: Texts = {names.KUEUE_PREFERRED: None, names.KUEUE_UNCONSTRAINED: None}
    in_group = names.KUEUE_GROUP in pods.template.annotations  # Kueue then refuses a request for slices.
    is_several = adjacency.pod_set_spans_replicas(pods) and pods.template.copies > 1
    if adjacency.pod_set_spans_replicas(pods) and not in_group:
        size = str(options.hosts // max(1, cubes))
        request |= {names.KUEUE_REQUIRED: gke.BLOCK, names.KUEUE_SLICE_LEVEL: level, names.KUEUE_SLICE_SIZE: size}
        if _kueue_knows(pods, (gke.BLOCK, level), facts, remarks):
            found |= request | {names.KUEUE_SLICE_LEVELS: None}
    elif cubes <= 1 and not is_several and _kueue_knows(pods, (level,), facts, remarks):
        found |= request | {names.KUEUE_REQUIRED: level}
    return found


def _inherited_request(pods: PodSet) -> Texts:
    """A child keeps its parent's request, which was made for all the parent's replicas."""
    changes = pods.earlier.pod_annotations if pods.earlier and pods.is_child else {}
    return {
        key: None if value is None else str(value)
        for key, (_, value) in changes.items()
        if key in (*adjacency.REQUESTS, names.KUEUE_SLICE_SIZE)
    }


def _kueue_knows(pods: PodSet, levels: tuple[str, ...], facts: Facts, remarks: Remarks) -> bool:
    known = facts.kueue_levels
    if known is None or any(tuple(key for key in topology if key in levels) == levels for topology in known):
        return True
    if pods.queued:
        remarks.warn(Why.NO_KUEUE_LEVEL, key=levels[-1])
    return False
