"""Write the parts of the chart that follow from the Python tables: the CRD, and which requests reach the webhook."""

from pathlib import Path
from typing import Any

import msgspec
import yaml

from webhook.core import names
from webhook.core.policy import spec as policy
from webhook.core.tree import Json
from webhook.core.workloads.kinds import KINDS, Kind

DIRECTORY = Path(__file__).parent / "chart" / "generated"
_HEADER = "# Written by `make manifests`. Do not edit.\n"


def custom_resource_definition() -> Json:
    schema = msgspec.json.schema(policy.PolicySpec)
    spec = _structural({"$ref": schema["$ref"]}, schema["$defs"])
    spec["description"] = f"Defaults and rules for each namespace whose label {names.POLICY_LABEL} names this policy."
    spec["default"] = {}
    spec["properties"]["action"]["default"] = policy.PolicySpec().action
    for field, pattern in policy.LIST_PATTERNS.items():
        spec["properties"]["defaults"]["properties"][field]["pattern"] = pattern
    spec["properties"]["rules"]["properties"]["requiredNodeLabels"]["x-kubernetes-validations"] = [
        {
            "rule": "self.all(key, !format.qualifiedName().validate(key).hasValue())",
            "message": "each key must be a label key",
        }
    ]
    group, version = policy.API_VERSION.split("/")
    columns = [
        ("Action", "string", ".spec.action"),
        ("Topology", "string", ".spec.defaults.topology"),
        ("Max chips", "integer", ".spec.rules.maxChips"),
        ("Age", "date", ".metadata.creationTimestamp"),
    ]
    root = {
        "description": "How toporoute routes and checks the workloads of the namespaces that opt in.",
        "type": "object",
        "properties": {"spec": spec},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{policy.RESOURCE}.{group}"},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": policy.KIND, "plural": policy.RESOURCE, "singular": policy.KIND.lower()},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": True,
                    "schema": {"openAPIV3Schema": root},
                    "additionalPrinterColumns": [
                        {"name": name, "type": kind, "jsonPath": path} for name, kind, path in columns
                    ],
                }
            ],
        },
    }


def _structural(schema: Json, definitions: Json) -> Json:
    """JSON Schema as a CRD takes it: no references, no null branches, and a type on everything."""
    result = dict(schema)
    if reference := result.pop("$ref", None):
        result = definitions[reference.rpartition("/")[2]] | result
    for branch in result.pop("anyOf", ()):
        if branch.get("type") != "null":
            result |= branch
    for dropped in ("title", "default", "required"):
        result.pop(dropped, None)
    if "enum" in result:
        result["type"] = "string"
    if "properties" in result:
        del result["additionalProperties"]
        result["properties"] = {key: _structural(value, definitions) for key, value in result["properties"].items()}
    for nested in ("items", "additionalProperties"):
        if nested in result:
            result[nested] = _structural(result[nested], definitions)
    return result


def hooks() -> Json:
    """Rules and CEL conditions for the chart's three hooks."""
    routed = f"{_has(names.DECISION)} && !{_has(names.APPLIED)} && !{_has(names.WISH)} && !{_has(names.ENV_SLICES)}"
    routed += f" && !object.metadata.?labels[?'{names.KUEUE_POD_SET}'].hasValue()"  # It is told what Kueue chose.
    not_routed = {"name": "not-a-pod-that-needs-no-place", "expression": f"!(request.kind.kind == 'Pod' && {routed})"}
    annotated = " :\n".join(f"request.kind.kind == '{kind.name}' ? ({_is_annotated(kind)})" for kind in KINDS)
    # Finalizers and labels must come and go while the webhook is down.
    annotations = "{}.metadata.?annotations.orValue({{}})"
    is_ours = f"key.startsWith('{names.PREFIX}') && key != '{names.DECISION}'"
    # Dynamic slicing takes exclusive placement off, so a file that is applied again may differ in that alone.
    ours = annotations + f".filter(key, {is_ours} || key.endsWith('exclusive-topology'))"
    new, old = (annotations.format(name) for name in ("object", "oldObject"))
    same_asks = " && ".join(
        f"{ours.format(name)}.all(key, {new}[?key] == {old}[?key])" for name in ("object", "oldObject")
    )
    queue = f"{{}}.metadata.?labels[?'{names.QUEUE}']"
    same_queue = f"{queue.format('object')} == {queue.format('oldObject')}"
    scheduling = " || ".join(
        f"object.spec.?{field} != oldObject.spec.?{field}" for field in ("nodeSelector", "affinity", "schedulingGates")
    )
    changed, changed_or_reapplied = (
        {
            "name": "may-change-scheduling",
            "expression": "request.operation == 'CREATE' ||\n"
            f"(request.kind.kind == 'Pod' ? ({of_pod}) :\n"
            f"object.?spec != oldObject.?spec || !({same_queue}) || !({same_asks}))",
        }
        for of_pod in (scheduling, _is_reapplied_pod())
    )
    # These updates need nothing put back, and Kueue must be able to start and stop jobs through an outage.
    same_templates = " && ".join(
        f"object.spec.?{field} == oldObject.spec.?{field}" for field in ("template", "parallelism", "replicatedJobs")
    )
    not_lifecycle = {
        "name": "not-a-job-being-started-or-stopped",
        "expression": "request.operation == 'CREATE' || !(request.kind.kind in ['Job', 'JobSet']) || !(\n"
        "request.userInfo.username.matches('^system:serviceaccount:.*:.*kueue') ||\n"
        "object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'JobSet') ||\n"
        f"({same_templates} && {same_asks}))",
    }
    replicas = "{}.?spec.?replicas.orValue(0)"
    grows = {
        "name": "not-being-scaled-down",
        "expression": f"request.kind.kind != 'Scale' || {replicas.format('object')} > {replicas.format('oldObject')}",
    }
    mutating = _rules(validating=False)
    is_annotated = {"name": "annotated", "expression": annotated + " : false"}
    return {
        "annotated": {
            "rules": mutating,
            "matchConditions": [is_annotated, not_routed, changed_or_reapplied, not_lifecycle],
        },
        "policy": {"rules": mutating, "matchConditions": [changed_or_reapplied, not_lifecycle]},
        "validate": {"rules": _rules(validating=True), "matchConditions": [changed, grows]},
    }


def _is_reapplied_pod() -> str:
    """Kubernetes refuses every such update but to a gated pod, so an outage costs little. Lifting a gate is not one."""
    new, old = "object.spec.?", "oldObject.spec.?"
    return (
        f"{_has(names.APPLIED)} && {new}schedulingGates == {old}schedulingGates &&\n"
        "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) &&\n"
        f"({new}nodeSelector != {old}nodeSelector || {new}affinity != {old}affinity ||\n"
        f"{old}tolerations.orValue([]).exists(each,\n"
        f"!has(each.tolerationSeconds) && !(each in {new}tolerations.orValue([]))))"
    )


def _rules(*, validating: bool) -> list[Json]:
    resources: dict[str, list[str]] = {}
    for kind in KINDS:
        resources.setdefault(kind.api_version, []).extend(
            [kind.resource, *[f"{kind.resource}/scale"] * (validating and kind.scales)]
        )
    return [
        {
            "apiGroups": [api_version.rpartition("/")[0]],
            "apiVersions": [api_version.rpartition("/")[2]],
            "operations": ["CREATE", "UPDATE"],
            "resources": plural,
            "scope": "Namespaced",
        }
        for api_version, plural in resources.items()
    ]


def _has(key: str) -> str:
    return f"object.metadata.?annotations[?'{key}'].hasValue()"


def _is_annotated(kind: Kind) -> str:
    paths = dict.fromkeys([""])
    for slot in kind.slots:
        paths |= dict.fromkeys([slot.path, f"{slot.path}.spec.template".lstrip(".")] if slot.job else [slot.path])
    return " || ".join(_has_our_annotation("object", path) for path in paths)


def _has_our_annotation(start: str, path: str) -> str:
    head, brackets, tail = path.partition("[]")
    reached = start + "".join(f".?{step}" for step in head.split(".") if step)
    if brackets:
        return f"{reached}.orValue([]).exists(item, {_has_our_annotation('item', tail)})"
    return f"{reached}.?metadata.?annotations.orValue({{}}).exists(key, key.startsWith('{names.PREFIX}'))"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def files() -> dict[Path, str]:
    documents = {"crd.yaml": custom_resource_definition(), "hooks.yaml": hooks()}
    return {
        DIRECTORY / name: _HEADER + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=120)
        for name, document in documents.items()
    }


if __name__ == "__main__":
    DIRECTORY.mkdir(exist_ok=True)
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
