"""A request to the evaluator."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from webhook.core.tree import EMPTY, Json
from webhook.core.workloads.kinds import Kind, kind_of
from webhook.core.workloads.schema import WorkloadFields

_ACCOUNT = "system:serviceaccount:"


class Workload(Struct, frozen=True):
    kind: Kind
    object: Json  # Converted to WorkloadFields.
    namespace: str = ""
    old: Json | None = None  # Set on UPDATE.
    purpose: Literal["mutate", "validate", "explain"] = "mutate"  # "explain" gives every choice a verdict.
    user: str | None = None  # None offline, where owner references are taken at their word.
    now: float = 0.0  # When it came, in seconds since 1970.
    unreadable: str = ""  # Why `object` could not be converted; it is then the document as it came.

    @property
    def owner(self) -> Kind | None:
        """The kind of workload that controls this one."""
        reference = controller_of(self.object.get("metadata") or EMPTY)
        return kind_of(reference) if reference else None

    def is_sent_by(self, controller: str) -> bool:
        """Whether a ServiceAccount with that in its name sent this. One in this namespace could be anybody's."""
        namespace, _, account = (self.user or "").removeprefix(_ACCOUNT).partition(":")
        return (self.user or "").startswith(_ACCOUNT) and namespace != self.namespace and controller in account


def read_workload(kind: Kind, document: Json, old: Json | None = None, **request: Any) -> Workload:
    """From whole documents. The server skips this: it decodes straight to WorkloadFields."""
    try:
        fields, old_fields = (msgspec.convert(each, WorkloadFields | None) for each in (document, old))
    except msgspec.ValidationError as error:
        return Workload(kind, document, old=old, unreadable=str(error).replace("$.", ""), **request)
    return Workload(kind, fields, old=old_fields, **request)


def controller_of(metadata: Json) -> Json | None:
    references: list[Json] = metadata.get("ownerReferences") or []
    for reference in references:
        if reference.get("controller"):
            return reference
    return None
