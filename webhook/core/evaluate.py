"""The one function that decides. The server, the commands and rescue all call it."""

import msgspec
from msgspec.structs import replace

from webhook.core import groups, names
from webhook.core.decision import Decision
from webhook.core.inventory.store import Snapshot
from webhook.core.policy.judge import judge
from webhook.core.policy.spec import Policy
from webhook.core.render import carry_over
from webhook.core.render.edit import ANNOTATIONS, stored_edit
from webhook.core.render.forwarding import forward
from webhook.core.routing import narrow_only, route
from webhook.core.tree import EMPTY, Json, diff, get, updated
from webhook.core.workloads.kinds import JOB, JOBSET, POD, Role
from webhook.core.workloads.templates import POD_OF_JOB, UnreadableError, Workload, check_limits

NO_CLUSTER = Snapshot()


def evaluate(workload: Workload, policy: Policy | None = None, snapshot: Snapshot = NO_CLUSTER) -> Decision:
    decision = Decision()
    try:
        if workload.unreadable:
            raise UnreadableError(workload.unreadable)
        check_limits(workload.kind, workload.object)
        document = workload.object
        if workload.purpose != "validate":
            document = _mutated(workload, policy, snapshot, decision)
        if policy and not decision.faults and (workload.old is None or workload.purpose == "validate"):
            decision.violations = judge(workload, document, policy)
            if policy.action == "Enforce":
                decision.faults += [violation.message for violation in decision.violations]
    except UnreadableError as error:
        # An update is let through: it may be the very one that removes a finalizer.
        if _concerns_us(workload, policy) and (workload.old is None or _is_new_fault(workload)):
            decision.faults.append(f"{workload.kind.name}: {error}")
        decision.patch = []
    if decision.faults:
        decision.patch, decision.claims, decision.wins = [], [], []
        decision.faults = list(dict.fromkeys(decision.faults))
    return decision


def _mutated(workload: Workload, policy: Policy | None, snapshot: Snapshot, decision: Decision) -> Json:
    before, kind = workload.object, workload.kind
    if _is_routed_already(workload, snapshot, decision):
        return before
    if _is_pod_of_routed_job(workload):
        enforced = policy if policy and policy.action == "Enforce" else None
        after = narrow_only(workload, enforced, snapshot, decision) if enforced else before
    elif kind.role is Role.FORWARDED:
        after = forward(workload, decision)
    elif workload.old is None:
        after = route(workload, policy, snapshot, decision)
    else:
        after = carry_over.carry_over(kind, before, workload.old)
        if kind.role is Role.DEFERRED and carry_over.scheduling_differs(kind, after, workload.old):
            after = route(replace(workload, object=after), policy, snapshot, decision)
            after = after if decision.summary else updated(after, ANNOTATIONS, {names.DECISION: None})
        elif carry_over.asks_differ(kind, after, workload.old):
            decision.warnings.append(
                f"a {kind.name} is routed when it is created; recreate it for new annotations to count"
            )
    # A second pass that changes nothing keeps the first one's words.
    if decision.summary and not (get(before, (*ANNOTATIONS, names.DECISION)) and not diff(before, after)):
        after = updated(after, ANNOTATIONS, {names.DECISION: decision.summary})
        if kind is JOB:  # This spares its pods the call.
            after = updated(after, (*POD_OF_JOB, *ANNOTATIONS), {names.DECISION: decision.summary})
    if after is not before:
        decision.patch = diff(before, after)
    return after


def _is_pod_of_routed_job(workload: Workload) -> bool:
    annotations = get(workload.object, ANNOTATIONS) or EMPTY
    routed_itself = names.APPLIED in annotations and workload.owner is not JOB
    return workload.kind is POD and names.DECISION in annotations and not routed_itself


def _is_routed_already(workload: Workload, snapshot: Snapshot, decision: Decision) -> bool:
    kind, owner = workload.kind, workload.owner
    annotations = get(workload.object, ANNOTATIONS) or EMPTY
    if workload.old is not None and (kind is POD or owner is JOBSET or workload.is_sent_by("kueue")):
        return True  # No file is being applied, so there is nothing to put back.
    if kind.role is Role.DEFERRED and owner is not None:
        return True  # It only passes its parent's templates on.
    if kind.role is not Role.PLACED or workload.old is not None or names.APPLIED not in annotations:
        return False
    # A second pass. A copy under a new name, or one whose pods are long gone, is placed afresh.
    edit = stored_edit(workload.object)
    if edit is None or not edit.place or workload.purpose == "rescue":
        return False
    decision.used_room = True
    if edit.gang != groups.gang_id(workload, groups.is_grouped(workload, None, edit), edit.gang):
        return False
    return snapshot.gangs is None or edit.place in snapshot.gangs.places_of(f"{workload.namespace}/{edit.gang}")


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
