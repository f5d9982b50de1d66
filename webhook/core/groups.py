"""Which pods belong together, and what they need in all."""

import hashlib

from webhook.core.render.edit import Edit, Group
from webhook.core.tree import EMPTY, Json, get
from webhook.core.workloads.kinds import JOB, KINDS, POD, Kind
from webhook.core.workloads.templates import Template, Workload

_GROUP_KINDS = [kind for kind in KINDS if kind.group_labels]


def group_kind(pod: Json) -> Kind | None:
    """The kind of workload in one of whose groups this pod is."""
    labels = get(pod, ("metadata", "labels")) or EMPTY
    for kind in _GROUP_KINDS:
        if kind.group_labels[0] in labels and kind.group_labels[1] in labels:
            return kind
    return None


def is_grouped(workload: Workload, per_slice: int | None, earlier: Edit | None) -> bool:
    """Whether the pod, or each made from the template, shares its place with the rest of a group."""
    if workload.kind is not POD:
        return (per_slice or 1) > 1
    return group_kind(workload.object) is not None and not (earlier and earlier.group and earlier.group.pods <= 1)


def need_of(workload: Workload, template: Template, last: Template, earlier: Edit | None) -> Group:
    """`last` is the workload's last template: for a leader, its workers'."""
    own = (template.resource, template.chips)
    if workload.kind is not POD:
        pods = template.per_slice or template.pods or (1 if workload.kind is JOB and template.pods is None else 0)
        follows = template.slot.leads and not template.chips and pods > 1 and last.chips > 0
        return Group(*((last.resource, last.chips) if follows else own), pods)
    if earlier and earlier.group:
        group = earlier.group
        return Group(*((group.resource, group.chips) if group.chips > 0 and not template.chips else own), group.pods)
    kind = group_kind(template.pod)
    sizes = (str(template.annotations.get(key)) for key in (kind.group_size if kind else ()))
    return Group(*own, next((int(size) for size in sizes if size.isdecimal() and len(size) < 7), 1))


def gang_id(workload: Workload, grouped: bool, earlier: str = "") -> str:
    metadata = workload.object.get("metadata") or EMPTY
    if grouped and (kind := group_kind(workload.object)):
        return digest(workload.namespace, *map(metadata["labels"].get, kind.group_labels))
    if name := metadata.get("name"):
        return named_gang_id(workload.namespace, workload.kind, name)
    return earlier or digest(workload.namespace, metadata.get("generateName"), workload.nonce)


def named_gang_id(namespace: str, kind: Kind, name: object) -> str:
    return digest(namespace, kind.name, name)


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=8).hexdigest()
