"""A request to the evaluator."""

from typing import Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import force_setattr, replace

from webhook.core.providers.cloud import DEFAULT_CLOUD, Cloud
from webhook.core.tree import EMPTY, Json, Path, get
from webhook.core.workloads.kinds import Kind, kind_of
from webhook.core.workloads.occasion import Occasion, take_occasion
from webhook.core.workloads.schema import WorkloadFields
from webhook.core.workloads.templates import Template, read_templates

_ACCOUNT = "system:serviceaccount:"


class Workload(Struct, frozen=True):
    kind: Kind
    object: Json  # Converted to WorkloadFields, and without its names.
    namespace: str = ""
    old: Json | None = None  # Set on UPDATE.
    purpose: Literal["mutate", "validate", "explain"] = "mutate"  # "explain" gives every choice a verdict.
    user: str | None = None  # None offline, where owner references are taken at their word.
    unreadable: str = ""  # Why `object` could not be converted; it is then the document as it came.
    occasion: Occasion = field(default_factory=Occasion)
    cloud: Cloud = DEFAULT_CLOUD  # The evaluator fills this in from its snapshot.
    owner: Kind | None = None  # The kind of workload that controls this one. It is read from the object.

    def __post_init__(self) -> None:
        metadata = None if self.unreadable else self.object.get("metadata")
        if reference := metadata and "ownerReferences" in metadata and controller_of(metadata):
            force_setattr(self, "owner", kind_of(reference))

    def at(self, now: float) -> Workload:
        return replace(self, occasion=self.occasion.at(now))

    def templates(self, document: Json) -> list[Template]:
        return read_templates(self.kind, document, self.occasion.devices, self.namespace)

    def arguments(self, pod_path: Path) -> list[str]:
        """All the text in which one template's containers could use a variable."""
        spec = get(self.occasion.whole(), (*pod_path, "spec")) or EMPTY
        found = []
        for container in (each for part in ("initContainers", "containers") for each in spec.get(part) or ()):
            found += [each.get("value") for each in container.get("env") or ()]
            for words in (container.get("command"), container.get("args")):
                found += words if isinstance(words, list) else ()
        return [each for each in found if isinstance(each, str)]

    def is_sent_by(self, controller: str) -> bool:
        """Whether a ServiceAccount with that in its name sent this. One in this namespace could be anybody's."""
        namespace, _, account = (self.user or "").removeprefix(_ACCOUNT).partition(":")
        return (self.user or "").startswith(_ACCOUNT) and namespace != self.namespace and controller in account


def read_workload(kind: Kind, document: Json, old: Json | None = None, now: float = 0.0, **request: Any) -> Workload:
    """From whole documents. The server skips this: it decodes straight to WorkloadFields."""
    try:
        fields, old_fields = (msgspec.convert(each, WorkloadFields | None) for each in (document, old))
    except msgspec.ValidationError as error:
        return Workload(kind, document, old=old, unreadable=str(error).replace("$.", ""), **request)
    take_occasion(old_fields)
    return Workload(kind, fields, old=old_fields, occasion=take_occasion(fields, lambda: document, now), **request)


def controller_of(metadata: Json) -> Json | None:
    references: list[Json] = metadata.get("ownerReferences") or []
    for reference in references:
        if reference.get("controller"):
            return reference
    return None
