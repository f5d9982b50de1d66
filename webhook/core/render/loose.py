"""A gang that we cannot book: with no cluster state, or where Kueue holds its pods.

Pod affinity is then all that keeps it in one slice. It may still start in part, or wait beside room.
"""

from msgspec import Struct
from msgspec.structs import replace

from webhook.core.inventory.snapshot import Facts
from webhook.core.placement.options import Options
from webhook.core.providers import tpu
from webhook.core.providers.gke import adjacency, hardware
from webhook.core.providers.table import MODEL_LABELS, POOL, POOL_LABELS
from webhook.core.text import digest, is_label_value
from webhook.core.tree import EMPTY, Json
from webhook.core.workloads.kinds import JOB
from webhook.core.workloads.podsets import PodSet
from webhook.core.workloads.templates import group_kind


class Hold(Struct, frozen=True):
    gang: str = ""
    tier: str = ""
    # As in `Additions`.
    together: tuple[str, ...] = ()
    near: tuple[str, ...] = ()
    apart: tuple[str, ...] = ()
    by_job: bool = False


NO_HOLD = Hold()


def is_gang(pods: PodSet, options: Options) -> bool:
    choices = options.choices
    if _is_tpu_slice(pods, options):
        return True
    knows_peers = (pods.grouped or pods.indexed or pods.ask.together) and choices.own is None and choices.lists
    return pods.need.pods > 1 and bool(choices.domains or knows_peers) and pods.ask.together != "pod"


def tier_of(pods: PodSet, options: Options) -> str:
    """For a pod that may land in a larger pool, so that a gang can keep it out of its slice."""
    is_tpu = pods.template.resource == tpu.RESOURCE
    return _tier(pods) if is_tpu and any(hardware.chips_in(each) > pods.need.chips for each in options.shapes) else ""


def hold_of(pods: PodSet, options: Options, tier: str, holds: bool, facts: Facts) -> Hold:
    metadata = pods.workload.occasion.named(pods.workload.object).get("metadata") or EMPTY
    tier = tier or (_tier(pods) if _is_tpu_slice(pods, options) and pods.template.chips else "")
    hold = Hold(_gang_label(pods, metadata), tier)
    if not holds:
        return hold
    if pods.need.chips and not pods.template.chips:
        return Hold(tier=tier)  # A leader without chips fits anywhere, even in a full pool. Nobody should follow it.
    hold = replace(hold, by_job=pods.workload.kind is JOB and not metadata.get("name") and not pods.ask.group)
    domains, lists = options.choices.domains, options.choices.lists
    if options.hosts > 1:
        return _in_one_slice(pods, options, hold, facts)
    if domains:
        return replace(hold, together=domains[-1:], near=domains[:-1])
    varying = [key for key in (*POOL_LABELS, *MODEL_LABELS) if len(lists.get(key, ())) > 1 and None not in lists[key]]
    return replace(hold, together=tuple(varying[:1]))


def _in_one_slice(pods: PodSet, options: Options, hold: Hold, facts: Facts) -> Hold:
    """The anti-affinity stops two waiting gangs from taking half a slice each."""
    choices = options.choices
    if tpu.FORMED_SLICE in (*pods.template.selector, pods.exclusive_key()):
        return replace(hold, together=(tpu.FORMED_SLICE,), apart=(tpu.FORMED_SLICE,))
    if choices.resize or all(shape == choices.owns.get(shape, choices.own) for shape in options.shapes):
        return replace(hold, together=(POOL,), apart=(POOL,))
    part = tpu.sub_slice_label(choices.own or "")
    inventory = facts.on(pods.workload.occasion).inventory
    level = inventory.room.level(part) if inventory else None
    # A required label that some nodes lack would shut those out.
    sorts = [sort for shape in options.shapes for sort in adjacency.pools_of(pods, options, shape)]
    everywhere = sorts and all(part in sort.parts and sort.has_own_parts for sort in sorts)
    together, near = ((POOL, part), ()) if everywhere else ((POOL,), (part,))
    return replace(hold, together=together, near=near, apart=() if level and level.is_ambiguous else (part,))


def _is_tpu_slice(pods: PodSet, options: Options) -> bool:
    return options.hosts > 1 and (pods.grouped or pods.workload.kind is JOB)


def _gang_label(pods: PodSet, metadata: Json) -> str:
    workload = pods.workload
    if pods.ask.group:
        return digest(workload.namespace, pods.ask.group)
    if pods.grouped and (kind := group_kind(workload.object)):
        return digest(workload.namespace, *map(metadata["labels"].get, kind.group_labels))
    if name := metadata.get("name"):
        return digest(workload.namespace, workload.kind.name, name)
    return digest(workload.namespace, metadata.get("generateName"), "")


def _tier(pods: PodSet) -> str:
    name = str(pods.template.spec.get("priorityClassName") or "default")
    return name if is_label_value(name) else digest(name)
