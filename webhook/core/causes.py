"""The classify stage: why a request has come. Nothing else decides which stages it goes through."""

from enum import Enum, auto

from webhook.core import names
from webhook.core.render.edit import ANNOTATIONS
from webhook.core.tree import EMPTY, get
from webhook.core.workloads.kinds import JOB, JOBSET, POD, Role
from webhook.core.workloads.request import Workload, controller_of


class Cause(Enum):
    CREATED = auto()  # A workload, or a pod whose template was left as written.
    CHILD = auto()  # A pod whose Job has been routed.
    REINVOKED = auto()  # A pod that has been here before, or a copy of one.
    FORWARDED = auto()  # A kind that is routed through the JobSet that it creates.
    UPDATED = auto()  # A file was applied again, or edited.
    LIFECYCLE = auto()  # An update by Kueue or a controller. No file is being applied, so nothing is to be put back.
    PASSED_ON = auto()  # It only hands its parent's templates down.
    VALIDATED = auto()  # The final object, after every other webhook.


def classify(workload: Workload) -> Cause:
    kind, owner = workload.kind, workload.owner
    if workload.purpose == "validate":
        return Cause.VALIDATED
    if workload.old is not None and (owner is JOBSET or _is_controlled_pod(workload) or workload.is_sent_by("kueue")):
        return Cause.LIFECYCLE
    if kind.role is Role.DEFERRED and owner is not None:
        return Cause.PASSED_ON
    if kind.role is Role.FORWARDED:
        return Cause.FORWARDED
    if workload.old is not None:
        return Cause.UPDATED
    return _of_pod(workload) if kind is POD else Cause.CREATED


def _is_controlled_pod(workload: Workload) -> bool:
    return workload.kind is POD and controller_of(workload.object.get("metadata") or EMPTY) is not None


def _of_pod(workload: Workload) -> Cause:
    annotations = get(workload.object, ANNOTATIONS) or EMPTY
    if names.SEAT in annotations and names.WISH in annotations:
        return Cause.REINVOKED
    has_own_record = names.APPLIED in annotations and workload.owner is not JOB
    is_routed = names.DECISION in annotations or names.WISH in annotations
    return Cause.CHILD if is_routed and not has_own_record else Cause.CREATED
