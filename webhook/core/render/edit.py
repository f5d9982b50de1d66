"""One template's changes, as data that can be applied, undone and stored.

The stored form, in the annotation toporoute.dev/applied, is how a child learns what its parent asked for,
how a second pass comes to the same result, and how an UPDATE keeps what CREATE added. It is a released
format: add fields with defaults, and change none.
"""

from functools import cache
from typing import Literal

import msgspec
from msgspec import Struct

from webhook.core import names
from webhook.core.render.affinity import NO_ADDITIONS, Additions, with_additions, without_additions
from webhook.core.tree import EMPTY, Json, Path, get, put, updated
from webhook.core.workloads.templates import POD_OF_JOB, UnreadableError

Changes = dict[str, tuple[str | int | bool | None, str | int | None]]  # What each key was, and what it became.
ANNOTATIONS = ("metadata", "annotations")
LABELS = ("metadata", "labels")
_MAX_STORED_CHARS = 65_536


class Group(Struct, frozen=True, array_like=True):
    """What a whole LeaderWorkerSet or Ray group needs, which none of its pods can tell alone."""

    resource: str
    chips: int
    pods: int


class Edit(Struct, omit_defaults=True, rename="camel"):
    v: Literal[1]
    selector: Changes = {}
    pod_annotations: Changes = {}
    annotations: Changes = {}  # On the Job template, else the pod template.
    counts: Changes = {}
    affinity: Additions = NO_ADDITIONS
    gang: str = ""
    tier: str = ""
    tolerations: list[Json] = []
    place: str = ""  # Only in what 0.1.0 wrote, which pinned templates.
    # Not changes, but what the children must know.
    queued: bool = False
    dynamic: bool = False
    settled: dict[str, str] = {}  # Selector values that Kueue or a resize has decided.
    group: Group | None = None
    dropped: tuple[str, ...] = ()  # The topologies in which Kueue could not run it.
    exclusive: tuple[str, ...] = ()  # Exclusive placement that was taken off an editable object, for dynamic slicing.
    defaults: tuple[str, ...] | None = None  # The fields of `Ask` that had a default when a JobSet or group was routed.
    confined: bool = False  # Kueue is asked to keep each slice whole.

    def maps(self, job: bool) -> list[tuple[Path, Changes]]:
        pod = POD_OF_JOB if job else ()
        return [
            (selector_path(job), self.selector),
            ((*pod, *ANNOTATIONS), self.pod_annotations),
            (ANNOTATIONS, self.annotations),
            (("spec",), self.counts),
        ]


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Edit).decode


def changes_to(current: Json, wanted: dict[str, str | None] | dict[str, int]) -> Changes:
    if not wanted:
        return {}
    return {key: (current.get(key), value) for key, value in wanted.items() if current.get(key) != value}


@cache
def marks(job: bool) -> list[tuple[Path, tuple[str, ...]]]:
    """The keys that only toporoute writes, apart from the decision."""
    pod = POD_OF_JOB if job else ()
    return [
        (ANNOTATIONS, (names.APPLIED,)),
        (LABELS, (names.GANG_LABEL, names.ROUTED_LABEL)),
        ((*pod, *ANNOTATIONS), (names.PLACE, names.WISH)),
        ((*pod, *LABELS), (names.GANG_LABEL, names.TIER_LABEL, names.ROUTED_LABEL)),
    ]


def without_marks(root: Json, job: bool) -> Json:
    for path, keys in marks(job):
        if (present := get(root, path)) and not present.keys().isdisjoint(keys):
            root = updated(root, path, dict.fromkeys(keys))
    return root


def selector_path(job: bool) -> Path:
    return (*POD_OF_JOB, "spec", "nodeSelector") if job else ("spec", "nodeSelector")


def affinity_path(job: bool) -> Path:
    return (*POD_OF_JOB, "spec", "affinity") if job else ("spec", "affinity")


def tolerations_path(job: bool) -> Path:
    return (*affinity_path(job)[:-1], "tolerations")


def with_tolerations(present: list[Json] | None, ours: list[Json]) -> list[Json]:
    return [*(present or ()), *(each for each in ours if each not in (present or ()))]


def stored_edit(root: Json) -> Edit | None:
    text = get(root, (*ANNOTATIONS, names.APPLIED))
    if text is None:
        return None
    try:
        if len(str(text)) > _MAX_STORED_CHARS:
            raise msgspec.DecodeError("it is too long")
        return _decode(str(text))
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnreadableError(f"{names.APPLIED} is not as toporoute wrote it; remove that annotation") from error


def apply(edit: Edit, root: Json, job: bool, carried: Json = EMPTY) -> Json:
    """`carried` are further annotations for the pods, which the edit does not record."""
    pod = (get(root, POD_OF_JOB) or EMPTY) if job else root
    spec = dict(pod.get("spec") or EMPTY)
    if edit.selector:
        spec["nodeSelector"] = _changed(spec.get("nodeSelector"), edit.selector)
    if edit.affinity is not NO_ADDITIONS:
        spec["affinity"] = with_additions(edit.affinity, spec.get("affinity"), edit.gang, edit.tier)
    if edit.tolerations:
        spec["tolerations"] = with_tolerations(spec.get("tolerations"), edit.tolerations)
    pod = {**pod, "spec": spec} if spec else pod

    stored = _encode(edit).decode()
    if len(stored) > _MAX_STORED_CHARS:
        raise UnreadableError(f"its lists come to over {_MAX_STORED_CHARS} characters")
    gang = {names.GANG_LABEL: edit.gang} if edit.gang else {}
    labels = gang | {names.TIER_LABEL: edit.tier} if edit.tier else gang
    if not job:
        return _marked(pod, labels, edit.pod_annotations | edit.annotations, {names.APPLIED: stored} | carried)
    job_spec = _changed(root.get("spec"), edit.counts)
    job_spec["template"] = _marked(pod, labels, edit.pod_annotations, carried)
    labels = gang | {names.ROUTED_LABEL: "true"} if names.WISH in carried else gang
    return _marked({**root, "spec": job_spec}, labels, edit.annotations, {names.APPLIED: stored})


def _changed(present: Json | None, changes: Changes) -> Json:
    result = dict(present or EMPTY)
    for key, (_, now) in changes.items():
        if now is None:
            result.pop(key, None)
        else:
            result[key] = now
    return result


def _marked(holder: Json, labels: Json, changes: Changes, annotations: Json) -> Json:
    if not (labels or changes or annotations):
        return holder
    metadata = dict(holder.get("metadata") or EMPTY)
    if labels:
        metadata["labels"] = (metadata.get("labels") or EMPTY) | labels
    if changes or annotations:
        metadata["annotations"] = _changed(metadata.get("annotations"), changes) | annotations
    return {**holder, "metadata": metadata}


def also(pod_annotations: Changes, root: Json, job: bool) -> Json:
    """One more change to a template, whether or not it has been edited."""
    edit = stored_edit(root) or Edit(1)
    edit.pod_annotations |= pod_annotations
    path = (*(POD_OF_JOB if job else ()), *ANNOTATIONS)
    root = updated(root, path, {key: now for key, (_, now) in pod_annotations.items()})
    return updated(root, ANNOTATIONS, {names.APPLIED: _encode(edit).decode()})


def undo(edit: Edit, root: Json, job: bool, keep_asks: bool) -> Json:
    """The template as its author wrote it. What someone else has changed since stays as they left it.

    `keep_asks` is for a child: the annotations that were copied down to it are now its own.
    """
    for path, changes in edit.maps(job):
        current = get(root, path) or EMPTY
        restored = {
            key: was
            for key, (was, now) in changes.items()
            if current.get(key) == now and not (keep_asks and key in names.ASKS)
        }
        root = updated(root, path, restored)
    root = without_marks(root, job)
    if edit.tolerations and (present := get(root, tolerations_path(job))):
        kept = [each for each in present if each not in edit.tolerations]
        root = updated(root, tolerations_path(job)[:-1], {"tolerations": kept or None})
    path = affinity_path(job)
    if edit.affinity != NO_ADDITIONS:
        root = put(root, path, without_additions(edit.affinity, get(root, path), edit.gang, edit.tier))
    return root
