"""Which of a policy's defaults a pod set takes. All the pods of a Job or group must take the same."""

from webhook.core import names
from webhook.core.policy.spec import Policy
from webhook.core.tree import EMPTY
from webhook.core.workloads.ask import NO_ASK, Ask
from webhook.core.workloads.kinds import JOB, JOBSET, POD
from webhook.core.workloads.podsets import PodSet
from webhook.core.workloads.templates import group_kind


def defaults_for(pods: PodSet, policy: Policy | None) -> Ask:
    """They are for accelerator workloads, and never for the children of one that was admitted without them."""
    if policy is None or not pods.need.chips or pods.template.spec.get("nodeName"):
        return NO_ASK
    workload, earlier, defaults = pods.workload, pods.earlier, policy.defaults
    admitted = pods.template.has_label(names.KUEUE_POD_SET, EMPTY)
    in_group = workload.kind is POD and (workload.owner is JOB or group_kind(pods.template.pod))
    if earlier is None:
        return NO_ASK if admitted or in_group else defaults
    if earlier.defaults is None or pods.template.path or not (admitted or in_group or workload.owner is JOBSET):
        return defaults
    return Ask(**{name: getattr(defaults, name) for name in _in_force(defaults) if name in earlier.defaults})


def to_record(pods: PodSet, defaults: Ask) -> tuple[str, ...] | None:
    """As `Edit.defaults`. A child keeps its parent's, for a second pass."""
    if not pods.template.path:
        return pods.earlier.defaults if pods.earlier else None
    return _in_force(defaults) if pods.workload.kind is JOBSET or pods.template.per_slice else None


def _in_force(defaults: Ask) -> tuple[str, ...]:
    return () if defaults is NO_ASK else tuple(name for name in Ask.__struct_fields__ if getattr(defaults, name))
