"""The one function that decides on a request. The server and the commands all call it.

    classify  causes.py              why the request has come
    read      workloads/podsets.py   each template as its author wrote it, and what was asked of it
    options   placement/options.py   the values that each node label may have; policy/narrow.py drops some
    mode      placement/modes.py     who places it, and what its template keeps meanwhile
    gang      placement/wishes.py    which pods start together
    assign    placement/arrival.py   for a pod: its gang's booking, a new one, or the gate
    render    render/                the edit, the words and the patch
    judge     policy/judge.py        whether the result keeps the policy

`routing.py` takes templates through read to gang, and `seating.py` takes a pod through assign. What happens to a gang
after that is in `placement/life.py`.
"""

import msgspec
from msgspec.structs import replace

from webhook.core import names
from webhook.core.causes import Cause, classify
from webhook.core.decision import Decision
from webhook.core.forwarding import forward
from webhook.core.inventory.snapshot import Facts, Snapshot
from webhook.core.policy.judge import judge
from webhook.core.policy.rehearsal import would_drop
from webhook.core.policy.spec import Policy
from webhook.core.render import bare_pod, carry_over, variables, words
from webhook.core.render.edit import ANNOTATIONS, LABELS
from webhook.core.render.pods import without_pin
from webhook.core.routing import narrow_only, route
from webhook.core.seating import seat
from webhook.core.tree import Json, diff, get, pointer_step, put, updated
from webhook.core.workloads.kinds import POD, Role
from webhook.core.workloads.request import Workload
from webhook.core.workloads.templates import UnreadableError, check_limits, required_terms

NO_CLUSTER = Snapshot()
_DECISION_STEP = pointer_step(names.DECISION)


def evaluate(workload: Workload, policy: Policy | None = None, snapshot: Snapshot = NO_CLUSTER) -> Decision:
    decision = Decision()
    workload = replace(workload, cloud=snapshot.cloud, occasion=workload.occasion.among(snapshot.devices))
    try:
        if workload.unreadable:
            raise UnreadableError(workload.unreadable)
        if check_limits(workload.kind, workload.object):
            _note_claims(workload, decision)
        document = _mutated(classify(workload), workload, policy, snapshot, decision)
        if workload.kind is POD and workload.old is None and workload.purpose != "validate" and not decision.faults:
            document = variables.by_selector(document) if variables.has_variables(document) else document
            document = seat(workload, document, policy, snapshot, decision)
        document = _with_decision_line(workload, document, decision)
        decision.patch = [] if document is workload.object else diff(workload.object, document)
        if policy and not decision.faults and (workload.old is None or workload.purpose == "validate"):
            decision.violations = judge(workload, document, policy)
            if policy.action != "Enforce" and workload.old is None:
                decision.violations += would_drop(
                    replace(workload, object=document), policy, snapshot, decision.violations
                )
            if policy.action == "Enforce":
                decision.faults += [violation.message for violation in decision.violations]
    except UnreadableError as error:
        # An update is let through: it may be the very one that removes a finalizer.
        if _concerns_us(workload, policy) and (workload.old is None or _is_new_fault(workload)):
            decision.faults.append(f"{workload.kind.name}: {error}")
        decision.patch, decision.changes = [], []
    if decision.faults:
        decision.patch, decision.changes, decision.foreseen, decision.wins = [], [], [], []
        decision.faults = list(dict.fromkeys(decision.faults))
    decision.is_repeatable = not (workload.occasion.was_read or decision.events)
    return decision


def _note_claims(workload: Workload, decision: Decision) -> None:
    """What a claim asks for is in another object, which may have been created only a moment ago."""
    templates = workload.templates(workload.object) if workload.old is None else ()
    decision.is_early = any(each.claimed.unknown for each in templates)


def _mutated(cause: Cause, workload: Workload, policy: Policy | None, facts: Facts, decision: Decision) -> Json:
    if cause is Cause.CHILD or cause is Cause.REINVOKED:
        required_terms(get(workload.object, ("spec", "affinity")))  # Such a pod is edited without being read first.
    match cause:
        case Cause.CREATED:
            return route(workload, policy, facts, decision)
        case Cause.CHILD:
            return _child(workload, policy, facts, decision)
        case Cause.REINVOKED if facts.has_state:
            return without_pin(workload.object)
        case Cause.FORWARDED:
            return forward(workload, policy, facts, decision)
        case Cause.UPDATED:
            return _updated(workload, policy, facts, decision)
    return workload.object


def _child(workload: Workload, policy: Policy | None, facts: Facts, decision: Decision) -> Json:
    pod = narrow_only(workload, policy, facts, decision)
    if get(pod, (*LABELS, names.KUEUE_POD_SET)) and not get(pod, (*ANNOTATIONS, names.WISH)):
        return updated(pod, ANNOTATIONS, {names.DECISION: words.kueue_line(get(pod, ("spec", "nodeSelector")) or {})})
    return pod


def _updated(workload: Workload, policy: Policy | None, facts: Facts, decision: Decision) -> Json:
    kind, old = workload.kind, workload.old or {}
    after = (
        bare_pod.carry_over(workload.object, old) if kind is POD else carry_over.carry_over(kind, workload.object, old)
    )
    for template in workload.templates(after) if kind.role is Role.DEFERRED else ():
        if variables.has_variables(template.pod):
            whole = get(workload.occasion.whole(), template.pod_path)
            after = put(after, template.pod_path, variables.after_merge(template.pod, whole))
    if kind.role is Role.DEFERRED and carry_over.scheduling_differs(kind, after, old):
        after = route(replace(workload, object=after), policy, facts, decision)
        return after if decision.summary else updated(after, ANNOTATIONS, {names.DECISION: None})
    if carry_over.asks_differ(kind, after, old):
        decision.warnings.append(
            f"a {kind.name} is routed when it is created; recreate it for new annotations to count"
        )
    return after


def _with_decision_line(workload: Workload, document: Json, decision: Decision) -> Json:
    if not decision.summary:
        return document
    # A second pass that would change nothing but words, here or on a template, keeps the first one's.
    if get(workload.object, (*ANNOTATIONS, names.DECISION)) and all(
        each["op"] == "replace" and each["path"].endswith(_DECISION_STEP) for each in diff(workload.object, document)
    ):
        return workload.object
    return updated(document, ANNOTATIONS, {names.DECISION: decision.summary})


def _concerns_us(workload: Workload, policy: Policy | None) -> bool:
    if policy and policy.action == "Enforce":
        return True
    return workload.purpose != "validate" and f'"{names.PREFIX}'.encode() in msgspec.json.encode(workload.object)


def _is_new_fault(workload: Workload) -> bool:
    """An update that cannot be read cannot be judged, and must not be a way round the rules."""
    return (
        workload.purpose == "validate"
        and workload.old is not None
        and workload.object.get("spec") != workload.old.get("spec")
    )
