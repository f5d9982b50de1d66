"""The fields of a workload that the evaluator reads, as a type for msgspec.

Decoding to it skips everything else, which is most of a large object, and checks the nesting, so the
evaluator can trust it. Leaves stay untyped: a custom resource reaches a webhook before its schema is checked.
"""

from typing import Any, TypedDict, cast

from webhook.core.tree import Json
from webhook.core.workloads.kinds import KINDS

_TYPES: dict[str, Any] = {}
_MAP = dict[str, Any]
_RESOURCES = {"limits": _MAP, "requests": _MAP}
_CONTAINER = {"restartPolicy": Any, "resources": _RESOURCES}
_METADATA = {"annotations": _MAP, "labels": _MAP}
OWNER = dict.fromkeys(("apiVersion", "kind", "name", "uid", "controller"), Any)
POD_SPEC = {
    "nodeName": str,
    **dict.fromkeys(("priority", "priorityClassName", "preemptionPolicy", "runtimeClassName"), Any),
    "containers[]": _CONTAINER,
    "initContainers[]": _CONTAINER,
    "resources": _RESOURCES,
    "overhead": _MAP,
    "affinity": _MAP,  # Whole, because its lists may be rewritten.
    "nodeSelector": _MAP,
    "schedulingGates[]": {"name": Any},
    "tolerations[]": dict.fromkeys(("key", "operator", "value", "effect", "tolerationSeconds"), Any),
    "resourceClaims[]": dict.fromkeys(("name", "resourceClaimName", "resourceClaimTemplateName"), str),
    "volumes[]": {"persistentVolumeClaim": {"claimName": Any}},
}
# Enough of a variable to tell ours from others.
_WITH_ENV = {**_CONTAINER, "env[]": {"name": str, "valueFrom": {"fieldRef": {"fieldPath": Any}}}}
_POD = {"metadata": _METADATA, "spec": {**POD_SPEC, "containers[]": _WITH_ENV, "initContainers[]": _WITH_ENV}}
JOB_TEMPLATE = {
    "metadata": _METADATA,
    "spec": {**dict.fromkeys(("parallelism", "completions", "completionMode", "suspend"), Any), "template": _POD},
}
_OBJECT = {
    "metadata": {
        **_METADATA,
        **dict.fromkeys(("name", "generateName"), Any),
        "ownerReferences[]": OWNER,
    },
    "spec": {"suspend": Any},
}


def _merge(into: Json, path: str | None, fields: Any) -> None:
    if path is None:
        return
    for step in reversed(path.split(".") if path else ()):
        fields = {step: fields}
    for key, value in fields.items():
        if isinstance(value, dict):
            _merge(into.setdefault(key, {}), "", value)
        else:
            into[key] = value


def typed(name: str, fields: Json) -> Any:
    """A TypedDict for a tree of fields. Each may be absent or null; a key ending in `[]` is a list."""
    if known := _TYPES.get(text := repr(fields)):
        return known
    types = {}
    for key, value in fields.items():
        item = typed(key, value) if isinstance(value, dict) else value
        types[key.removesuffix("[]")] = list[item] | None if key.endswith("[]") else item | None  # type: ignore[valid-type]
    return _TYPES.setdefault(text, cast(Any, TypedDict)(name, types, total=False))


def _workload_fields() -> Json:
    """One tree for all kinds, so that a review is decoded in one pass, before its kind is known."""
    fields: Json = {}
    _merge(fields, "", _OBJECT)
    for kind in KINDS:
        if kind.forward_to:
            _merge(fields, kind.forward_to, list[_MAP])
            _merge(fields, "spec", {"runtimeRef": _MAP, "trainer": {"numNodes": Any, "resourcesPerNode": _RESOURCES}})
        for slot in kind.slots:
            _merge(fields, slot.path, JOB_TEMPLATE if slot.job else _POD)
            for path in (slot.name, slot.copies, slot.min_copies, slot.size, slot.part, slot.order):
                _merge(fields, path, Any)
            for path, _ in filter(None, (slot.made_at_once, slot.replaced_at_once)):
                _merge(fields, path, Any)
            _merge(fields, slot.after, list[_MAP])
    return fields


WorkloadFields = typed("WorkloadFields", _workload_fields())
