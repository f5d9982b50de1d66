"""Shadow mode: every request is admitted as it came, and what would have been done is counted and logged."""

import logging
import time

from webhook.cluster.live import LiveCluster
from webhook.core.decision import Decision
from webhook.core.evaluate import evaluate
from webhook.core.inventory.snapshot import Snapshot
from webhook.core.policy.spec import Policy
from webhook.core.tree import EMPTY, Json
from webhook.core.workloads.kinds import KINDS, Kind, find_kind
from webhook.core.workloads.request import Workload, controller_of, read_workload
from webhook.server import review
from webhook.server.admission import UNTOUCHED, Answer, Phase, log_head, log_tail, name_in
from webhook.server.review import Request

# Such a parent has been judged whole. Nothing was written to it, so its children would each be judged afresh.
_WHOLES = {"ReplicaSet", *(kind.name for kind in KINDS if kind.slots and not (kind.makes and kind.slots[0].job))}

_log = logging.getLogger(__name__)


class Shadow:
    def __init__(self, cluster: LiveCluster | None, one_topology: bool) -> None:
        self._cluster = cluster
        self._offline = Snapshot(warden=one_topology)

    def answer(self, phase: Phase, body: bytes) -> Answer:
        request, _ = review.decode(body)
        kind = find_kind(request.kind.group, request.kind.kind)
        outcome = "unchanged" if phase == "mutate" else "allowed"
        answer = Answer(review.reply(request.uid, UNTOUCHED), kind.name if kind else "other", outcome)
        try:
            if kind and request.object and _is_judged(phase, request, request.object):
                self._judge(kind, request, request.object, answer)
        except Exception:  # Whatever goes wrong, the request is admitted.
            _log.exception("cannot say what would be done with a %s", answer.kind)
        return answer

    def _judge(self, kind: Kind, request: Request[Json], document: Json, answer: Answer) -> None:
        namespace = request.namespace or ""
        if request.operation == "CREATE":
            workload = read_workload(kind, document, namespace=namespace, purpose="explain", now=time.time())
        else:
            old = request.old_object or EMPTY
            workload = read_workload(kind, document, old, namespace=namespace, purpose="validate", user=request.user)
        decision, policy = self._decide(workload)
        would = _would(decision)
        if policy:
            answer.violations = tuple((policy.name, each.rule, policy.action) for each in decision.violations)
        if would or decision.violations:
            answer.would = "" if request.dry_run else would
            tail = log_tail({"outcome": "shadow", "would": would}, decision, with_violations=True)
            answer.log = log_head(request, name_in(request)) + tail

    def _decide(self, workload: Workload) -> tuple[Decision, Policy | None]:
        if self._cluster is None:
            return evaluate(workload, None, self._offline), None
        if not self._cluster.synced.is_set():
            return Decision(), None
        return self._cluster.preview(workload), self._cluster.view(workload.namespace)[0]


def _is_judged(phase: Phase, request: Request[Json], document: Json) -> bool:
    """A create is judged as it would have been patched, so only once. An update can only be denied."""
    if request.sub_resource or (phase, request.operation) not in (("mutate", "CREATE"), ("validate", "UPDATE")):
        return False
    return (controller_of(document.get("metadata") or EMPTY) or EMPTY).get("kind") not in _WHOLES


def _would(decision: Decision) -> str:
    if decision.faults or not decision.patch:
        return "deny" if decision.faults else ""
    by_template: dict[str, list[str]] = {}
    for verdict in (each for each in decision.verdicts if each.status in ("chosen", "no room")):
        by_template.setdefault(verdict.template, []).append(verdict.status)
    if any("chosen" not in statuses for statuses in by_template.values()):
        return "wait"
    if any(statuses[0] != "chosen" for statuses in by_template.values()):
        return "fall_back"
    return "first_choice" if by_template else "patch"
