"""A uniform view of the templates inside a workload."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from webhook.core import selectors
from webhook.core.providers import tpu
from webhook.core.providers.table import MODEL_LABELS
from webhook.core.text import shown
from webhook.core.tree import EMPTY, Json, Path, get
from webhook.core.workloads.amounts import pod_chips
from webhook.core.workloads.devices import NO_DEVICES, NOTHING_CLAIMED, Claimed, Devices
from webhook.core.workloads.kinds import KINDS, Kind, Slot

MAX_TEMPLATES = 256
MAX_TERMS = 64
MAX_SELECTOR_KEYS = 128
# Of all a workload's affinities together, as they come and as they are left. Each term repeats every list.
MAX_AFFINITY_BYTES = 512 << 10

POD_OF_JOB = ("spec", "template")
_GROUP_KINDS = [kind for kind in KINDS if kind.group_labels]


class UnreadableError(Exception):
    """A field that the evaluator needs has the wrong form, or is past a limit."""


class Template(Struct):
    """One pod template, with the Job template around it if there is one."""

    name: str
    path: Path
    slot: Slot
    root: Json  # The Job template, else the pod template.
    pod: Json
    annotations: Json  # The pod's.
    selector: Json
    resource: str
    chips: int  # In each pod.
    pods: int | None  # In one Job or group. None if a Job does not say.
    copies: int
    per_slice: int | None = None  # Pods with chips that share a place, for a group.
    index: int = 0  # In its slot's list.
    claimed: Claimed = NOTHING_CLAIMED  # Through DRA.

    @property
    def pod_path(self) -> Path:
        return (*self.path, *POD_OF_JOB) if self.slot.job else self.path

    @property
    def spec(self) -> Json:
        return self.pod.get("spec") or EMPTY

    def terms(self) -> list[Json]:
        affinity = (self.pod.get("spec") or EMPTY).get("affinity")
        return required_terms(affinity) if affinity else []

    def has_label(self, key: str, outer: Json, or_else: str = "") -> bool:
        for level in (outer, self.root, self.pod):
            labels = (metadata := level.get("metadata")) and metadata.get("labels")
            if labels and (labels.get(key) or labels.get(or_else)):
                return True
        return False


def required_terms(affinity: Json | None) -> list[Json]:
    if not affinity:
        return []
    try:
        msgspec.convert(affinity, selectors.Affinity)
    except msgspec.ValidationError as error:
        raise UnreadableError(str(error).replace("$", "affinity")) from error
    terms: list[Json] = get(affinity, selectors.NODE_TERMS) or []
    if len(terms) > MAX_TERMS:
        raise UnreadableError(f"its node affinity has over {MAX_TERMS} terms; use fewer")
    return terms


def check_limits(kind: Kind, document: Json) -> bool:
    """Also says whether any template has resource claims."""
    paths = template_paths(kind, document)
    if len(paths) > MAX_TEMPLATES:
        raise UnreadableError(f"it has over {MAX_TEMPLATES} templates; split it")
    size, has_claims = 0, False
    for slot, path, _ in paths:
        spec = get(document, (*path, *POD_OF_JOB, "spec") if slot.job else (*path, "spec")) or EMPTY
        if len(spec.get("nodeSelector") or EMPTY) > MAX_SELECTOR_KEYS:
            raise UnreadableError(f"a nodeSelector has over {MAX_SELECTOR_KEYS} keys; use fewer")
        size = with_affinity_size(size, spec["affinity"]) if "affinity" in spec else size
        has_claims = has_claims or bool(spec.get("resourceClaims"))
    return has_claims


def with_affinity_size(size: int, affinity: Json | None) -> int:
    """A running total, which may not pass the limit."""
    size += len(msgspec.json.encode(affinity)) if affinity else 0
    if size > MAX_AFFINITY_BYTES:
        raise UnreadableError(
            f"its affinities come to over {MAX_AFFINITY_BYTES >> 10} KiB; use fewer terms or shorter lists"
        )
    return size


def template_paths(kind: Kind, document: Json) -> list[tuple[Slot, Path, int]]:
    """Each template that is present: its slot, its path, and its index in the slot's list."""
    found: list[tuple[Slot, Path, int]] = []
    for slot in kind.slots:
        head, tail = _split(slot.path)
        reached = get(document, head) if head else document
        if tail is not None:
            for index, item in enumerate(reached or ()):
                if get(item, tail) is not None:
                    found.append((slot, (*head, index, *tail), index))
        elif reached is not None:
            found.append((slot, head, 0))
    return found


def read_templates(
    kind: Kind, document: Json, devices: Callable[[], Devices] = lambda: NO_DEVICES, namespace: str = ""
) -> list[Template]:
    templates = []
    for slot, path, index in template_paths(kind, document):
        root = get(document, path)
        pod = (get(root, POD_OF_JOB) or EMPTY) if slot.job else root
        spec = pod.get("spec") or EMPTY
        name = slot.name and field_at(document, slot.name, index)
        pods = _job_pods(root) if slot.job else _count(document, slot.size, index) if slot.size else 1
        copies = _count(document, slot.copies, index) if slot.copies else 1
        (resource, chips), claimed = pod_chips(spec), NOTHING_CLAIMED
        if spec.get("resourceClaims"):
            claimed = devices().claimed(namespace, pod, is_alone=pods == 1 and not (slot.leads or group_kind(pod)))
            resource, chips = resource or claimed.resource, chips if chips < 0 else chips + claimed.chips
        templates.append(
            Template(
                *(f"template {shown(name)}" if name else ".".join(map(str, path)) or kind.name, path, slot, root, pod),
                annotations=(pod.get("metadata") or EMPTY).get("annotations") or EMPTY,
                selector=spec.get("nodeSelector") or EMPTY,
                resource=resource,
                chips=chips,
                pods=pods,
                copies=max(copies, _count(document, slot.min_copies, index, 0)) if slot.min_copies else copies,
                index=index,
                claimed=claimed,
            )
        )
        if slot.size:
            _size_group(templates, document, index)
    return templates


def _size_group(templates: list[Template], document: Json, index: int) -> None:
    """Count the group of the last template. Its leader, if it has one, comes just before it."""
    worker = templates[-1]
    size = worker.per_slice = worker.pods or 1
    leader = templates[-2] if len(templates) > 1 and templates[-2].slot.leads else None
    joins = leader is not None and _leader_joins(leader, worker)
    if leader:
        worker.pods = size - 1
        worker.per_slice = size if joins and leader.chips == worker.chips else size - 1
    worker.per_slice = _count(document, worker.slot.part, index, worker.per_slice)
    if leader:
        leader.per_slice = worker.per_slice if joins else 1


def _leader_joins(leader: Template, worker: Template) -> bool:
    """Whether the leader belongs on the workers' kind of node. One on other hardware is placed by itself."""
    if worker.chips and not leader.chips:
        return tpu.TOPOLOGY in leader.selector
    is_alike = (leader.resource, leader.chips) == (worker.resource, worker.chips)
    return is_alike and not select_other_models(leader.selector, worker.selector)


def select_other_models(one: Json, other: Json) -> bool:
    return any(key in one and key in other and one[key] != other[key] for key in MODEL_LABELS)


def group_kind(pod: Json) -> Kind | None:
    """The kind of workload in one of whose groups this pod is."""
    labels = get(pod, ("metadata", "labels")) or EMPTY
    for kind in _GROUP_KINDS:
        if kind.group_labels[0] in labels and kind.group_labels[1] in labels:
            return kind
    return None


def _job_pods(job: Json) -> int | None:
    spec = job.get("spec") or EMPTY
    parallelism, completions = spec.get("parallelism"), spec.get("completions")
    if type(parallelism) is not int:
        return None
    return _clamped(min(parallelism, completions) if type(completions) is int else parallelism)


def _count(document: Json, path: str | None, index: int, default: int = 1) -> int:
    value = field_at(document, path, index) if path else None
    return _clamped(value) if type(value) is int else default


def _clamped(count: int) -> int:
    """The API server refuses a count outside this range, but only after we have seen it."""
    return min(max(0, count), 2**31 - 1)


def field_at(document: Json, path: str, index: int) -> Any:
    head, tail = _split(path)
    return get(document, head if tail is None else (*head, index, *tail))


@lru_cache(maxsize=256)
def _split(path: str) -> tuple[Path, Path | None]:
    """The steps before and after the path's `[]`."""
    head, brackets, tail = path.partition("[]")
    return tuple(filter(None, head.split("."))), tuple(filter(None, tail.split("."))) if brackets else None
