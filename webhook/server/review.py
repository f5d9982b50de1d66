"""The AdmissionReview v1 codec."""

from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from webhook.core.decision import Decision
from webhook.core.policy.spec import Policy
from webhook.core.tree import Json
from webhook.core.workloads.schema import WorkloadFields

# The API server cuts a longer warning, and may drop those past 4,096 characters in all.
_MAX_WARNING = 256
_MAX_WARNINGS = 12
_MAX_FAULTS = 32
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_encode = msgspec.json.Encoder().encode


class BadReview(Exception):
    """The body is not an AdmissionReview."""


class _Kind(Struct, gc=False):
    kind: str = ""
    group: str = ""


class _Resource(Struct, gc=False):
    resource: str = ""


class _User(Struct, gc=False):
    username: str = ""


class Request[Object](Struct, rename="camel", gc=False):
    uid: str
    kind: _Kind
    operation: str
    resource: _Resource | None = None
    sub_resource: str | None = None
    name: str | None = None
    namespace: str | None = None
    user_info: _User | None = None
    dry_run: bool | None = None
    object: Object | None = None
    old_object: Object | None = None

    @property
    def user(self) -> str:
        return self.user_info.username if self.user_info else ""


class _Review[Object](Struct, rename="camel", gc=False):
    api_version: Literal["admission.k8s.io/v1"]
    kind: Literal["AdmissionReview"]
    request: Request[Object]


_review: Any = _Review
_decode_fields = msgspec.json.Decoder(_review[WorkloadFields]).decode
_decode_whole = msgspec.json.Decoder(_review[Json]).decode


def decode(body: bytes) -> tuple[Request[Json], bool]:
    """The request, and whether its objects could be read as workloads. If not, they are left whole."""
    try:
        try:
            return _decode_fields(body).request, True
        except msgspec.ValidationError:
            return _decode_whole(body).request, False
    except _UNDECODABLE as error:
        raise _bad(error) from error


def whole_object(body: bytes) -> Callable[[], Json]:
    """Gives the request's object with all its fields, which are decoded only if they are asked for."""
    found: list[Json] = []

    def whole() -> Json:
        try:
            found[:] = found or [_decode_whole(body).request.object]
        except _UNDECODABLE as error:  # In a field that `decode` skipped.
            raise _bad(error) from error
        return found[0]

    return whole


def _bad(error: Exception) -> BadReview:
    if isinstance(error, RecursionError):
        return BadReview("the body is nested too deeply to be an AdmissionReview")
    return BadReview(f"the body is not an admission.k8s.io/v1 AdmissionReview: {str(error)[:200]!r}")


def encode_response(decision: Decision, policy: Policy | None) -> bytes:
    """All of the response that follows its uid. `policy` is the one whose violations are to be reported."""
    response: Json = {"allowed": decision.allowed}
    warnings = decision.warnings
    if decision.faults:
        more = len(decision.faults) - _MAX_FAULTS
        faults = [*decision.faults[:_MAX_FAULTS], *([f"and {more} more"] if more > 0 else [])]
        response["status"] = {"code": 403, "reason": "Forbidden", "message": "\n".join(faults)}
    elif decision.patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = _encode(decision.patch)  # Bytes are written as base64.
    if policy and decision.violations:
        messages = [violation.message for violation in decision.violations[:_MAX_FAULTS]]
        response["auditAnnotations"] = {"violations": "; ".join(messages)}
        if policy.action == "Warn":
            warnings = [*warnings, *messages]
    if warnings:
        response["warnings"] = [warning[:_MAX_WARNING] for warning in list(dict.fromkeys(warnings))[:_MAX_WARNINGS]]
    return b"," + _encode(response)[1:] + b"}"


def reply(uid: str, response: bytes) -> bytes:
    return b'{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":' + _encode(uid) + response
