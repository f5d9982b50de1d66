"""From the body of a review to its answer, its log line and what is to be counted."""

import time
from typing import Literal

import msgspec
from msgspec import Struct

from webhook.cluster.live import LiveCluster
from webhook.core.decision import Decision
from webhook.core.evaluate import evaluate
from webhook.core.inventory.snapshot import Snapshot
from webhook.core.policy.spec import Policy
from webhook.core.repeats import Repeats, key_of
from webhook.core.tree import EMPTY, Json, get
from webhook.core.workloads.kinds import KINDS, Kind, find_kind
from webhook.core.workloads.occasion import take_occasion
from webhook.core.workloads.request import Workload, read_workload
from webhook.server import review
from webhook.server.review import BadReview, Request

__all__ = ["Admission", "Answer", "BadReview", "NotSynced", "Phase"]

Phase = Literal["mutate", "validate"]

_OPERATIONS = ("CREATE", "UPDATE")
_encode = msgspec.json.Encoder().encode


class NotSynced(Exception):
    """The cluster's state, with its policies, has not been read yet."""


class Answer(Struct, gc=False):
    body: bytes
    kind: str
    outcome: str
    choices: tuple[str, ...] = ()
    violations: tuple[tuple[str, str, str], ...] = ()
    log: bytes | None = None
    would: str = ""  # In shadow mode: what would have been done.


class _Result(Struct, frozen=True):
    """The part of an answer that does not depend on who asked or what the object is called."""

    response: bytes
    outcome: str
    choices: tuple[str, ...]
    violations: tuple[tuple[str, str, str], ...]
    log_tail: bytes | None
    booking: tuple[str, float] | None  # The one that it was read from: its gang, and when it was made.


class _LogHead(Struct, omit_defaults=True, rename="camel", gc=False):
    time: float
    uid: str
    operation: str
    kind: str
    namespace: str
    name: str
    dry_run: bool = False


UNTOUCHED = review.encode_response(Decision(), None)


class Admission:
    def __init__(self, cluster: LiveCluster | None, one_topology: bool) -> None:
        self._cluster = cluster
        self._offline: tuple[Policy | None, Snapshot] = (None, Snapshot(warden=one_topology))
        self._repeats = Repeats[_Result]()

    def answer(self, phase: Phase, body: bytes) -> Answer:
        request, readable = review.decode(body)
        kind, name = find_kind(request.kind.group, request.kind.kind), name_in(request)
        is_scale = request.sub_resource == "scale" and phase == "validate"
        is_workload = request.object is not None and not request.sub_resource and request.operation in _OPERATIONS
        if is_scale and self._cluster:
            kind = _scaled_kind(request)
            result = self._of_scale(kind, request, self._cluster)
        elif kind and is_workload:
            result = self._of_workload(_workload(kind, request, phase, body if readable else None), request)
        else:
            return Answer(review.reply(request.uid, UNTOUCHED), kind.name if kind else "other", "unchanged")
        return Answer(
            review.reply(request.uid, result.response),
            kind.name if kind else "other",
            result.outcome,
            () if request.dry_run else result.choices,
            result.violations,
            result.log_tail and log_head(request, name) + result.log_tail,
        )

    def _of_workload(self, workload: Workload, request: Request[Json]) -> _Result:
        cluster, view = self._cluster, self._view(workload.namespace)
        key = key_of(workload, *view)
        result = self._repeats.get(key)
        if result and (result.booking is None or (cluster and cluster.holds(*result.booking))):
            return result
        if cluster is None:
            decision = evaluate(workload, *view)
        else:
            decision = cluster.preview(workload) if request.dry_run else cluster.decide(workload)
        result = _result(workload.purpose, decision, view[0])
        if key and (decision.is_repeatable or decision.holds_with) and view == self._view(workload.namespace):
            self._repeats.keep(key, result, len(result.response) + len(result.log_tail or b""))
        return result

    def _of_scale(self, kind: Kind | None, request: Request[Json], cluster: LiveCluster) -> _Result:
        namespace, decision = request.namespace or "", Decision()
        policy, replicas = self._view(namespace)[0], get(request.object, ("spec", "replicas"))
        if kind and policy and policy.rules.max_chips is not None and type(replicas) is int:
            decision = cluster.judge_scale(kind, namespace, request.name or "", replicas, request.user)
        return _result("validate", decision, policy)

    def _view(self, namespace: str) -> tuple[Policy | None, Snapshot]:
        if self._cluster is None:
            return self._offline
        if not self._cluster.synced.is_set():
            raise NotSynced
        return self._cluster.view(namespace)


def _scaled_kind(request: Request[Json]) -> Kind | None:
    resource = request.resource.resource if request.resource else ""
    return next((kind for kind in KINDS if kind.scales and kind.resource == resource), None)


def _workload(kind: Kind, request: Request[Json], phase: Phase, readable_body: bytes | None) -> Workload:
    document, namespace = request.object or {}, request.namespace or ""
    old = request.old_object or EMPTY if request.operation == "UPDATE" else None
    if readable_body is None:
        return read_workload(kind, document, old, namespace=namespace, purpose=phase, user=request.user)
    take_occasion(old)
    occasion = take_occasion(document, review.whole_object(readable_body))
    return Workload(kind, document, namespace, old, phase, request.user, occasion=occasion)


def _result(phase: str, decision: Decision, policy: Policy | None) -> _Result:
    # A request that is admitted reaches /validate, which reports on the final object.
    reported = policy if phase == "validate" or decision.faults else None
    violations = tuple((reported.name, each.rule, reported.action) for each in decision.violations) if reported else ()
    unchanged = "allowed" if phase == "validate" else "unchanged"
    outcome = "denied" if decision.faults else "patched" if decision.patch else unchanged
    is_news = decision.faults or decision.patch or violations
    tail = log_tail({"outcome": outcome}, decision, bool(violations)) if is_news else None
    choices = tuple(decision.wins) if decision.patch else ()
    booking = (decision.relies_on, decision.holds_with) if decision.holds_with else None
    return _Result(review.encode_response(decision, reported), outcome, choices, violations, tail, booking)


def log_tail(outcome: Json, decision: Decision, with_violations: bool) -> bytes:
    """What follows `log_head` in a line."""
    listed = decision.violations[:8] if with_violations and not decision.faults else ()
    facts = {
        **outcome,
        "decision": None if decision.faults else decision.summary,
        "faults": decision.faults[:8],
        "violations": [each.message for each in listed],
    }
    return b"," + _encode({name: value for name, value in facts.items() if value})[1:] + b"\n"


def name_in(request: Request[Json]) -> str:
    metadata = None if request.name or not request.object else request.object.get("metadata")
    return str(metadata.get("generateName") or "") if isinstance(metadata, dict) else request.name or ""


def log_head(request: Request[Json], name: str) -> bytes:
    head = _LogHead(
        time.time(),
        request.uid[:64],
        request.operation,
        request.kind.kind,
        (request.namespace or "")[:64],
        name[:253],
        bool(request.dry_run),
    )
    return _encode(head)[:-1]
