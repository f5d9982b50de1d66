"""From what was asked for to a list of choices for each node label.

What the workload itself asks for must fit, or it is denied. What a default adds is skipped if it does not.
"""

from webhook.core import names, slicing, topologies
from webhook.core.inventory.nodes import UNREADABLE
from webhook.core.plan import Plan
from webhook.core.providers.gke import hardware
from webhook.core.selectors import ANY_VALUE
from webhook.core.text import piped, quoted
from webhook.core.workloads.ask import Ask, Values


def expand(plan: Plan, defaults: Ask) -> None:
    ask = plan.ask
    if plan.need.chips == UNREADABLE:
        if ask.wants_routing:
            plan.deny(f"its {plan.need.resource} limit is not a whole number; write the chips for each pod, such as 4")
        return
    if ask.constraints is not None:
        for key, values in ask.constraints.items():
            _constrain(plan, key, values)
        if plan.terms and plan.lists:
            _check_together(plan)
    elif defaults.constraints:
        said = {
            *plan.template.selector,
            *(each["key"] for term in plan.terms for each in term.get("matchExpressions") or ()),
        }
        plan.lists.update({key: values for key, values in defaults.constraints.items() if key not in said})

    accelerator = _only_value(plan, names.TPU_ACCELERATOR)
    plan.family = hardware.FAMILIES.get(accelerator or "")
    plan.dynamic = slicing.is_on(plan, defaults.dynamic)
    if ask.resize and not plan.template.slot.job:
        plan.deny(f"{names.ASK_RESIZE} sets a Job's pod count, and this has none; remove it, or use a Job or JobSet")
    elif ask.topologies is None and plan.need.resource == names.TPU:
        plan.quiet = True
        # A compute class has a fallback of its own, and a placement policy fits one topology.
        fixed = names.COMPUTE_CLASS in plan.template.selector or names.PLACEMENT_POLICY in plan.template.selector
        topologies.expand(plan, () if fixed else defaults.topologies or ())
    else:
        topologies.expand(plan, ask.topologies or ())
    if ask.domains:
        _choose_domains(plan, ask.domains)


def _constrain(plan: Plan, key: str, values: Values) -> None:
    if not values:
        return  # Its fault has been reported.
    baseline = plan.baseline(key)
    if baseline is not None:
        if len(values) == 1 and values[0] != baseline:
            plan.deny(
                f"{names.ASK_CONSTRAINTS} asks for {key}={piped(values)}, but the pod itself selects "
                f"{quoted(baseline)}; remove one, or list both with '|'"
            )
            return
        values = tuple(dict.fromkeys((baseline, *values)))
    if kept := topologies.without_excluded(plan, key, values, names.ASK_CONSTRAINTS):
        plan.lists[key] = kept


def _check_together(plan: Plan) -> None:
    """Each list may suit some term of the pod's affinity, and still no one term suit them all."""
    for route in plan.own_routes():
        if all(any(map(route.get(key, ANY_VALUE).admits, values)) for key, values in plan.lists.items()):
            return
    plan.deny(
        f"{names.ASK_CONSTRAINTS}: no term of the pod's own affinity allows them all; remove a term or a constraint"
    )


def _only_value(plan: Plan, key: str) -> str | None:
    values = plan.lists.get(key)
    if values is None:
        return plan.baseline(key)
    return values[0] if len(values) == 1 else None


def _choose_domains(plan: Plan, domains: tuple[str, ...]) -> None:
    if not (plan.template.slot.job or plan.grouped):
        if plan.earlier is None and not plan.template.slot.leads:
            plan.warn(f"{names.ASK_DOMAIN} keeps a Job or group together; it does nothing for pods that are in neither")
        return
    model = _only_value(plan, names.GPU_ACCELERATOR)
    nvlink = hardware.NVLINK_DOMAINS.get(model or "")
    plan.domains = domains
    if nvlink is None or not plan.need.chips or names.SUBBLOCK not in domains:
        return
    nodes = -(-plan.need.pods // max(1, nvlink.gpus_per_node // plan.need.chips))
    if nodes > nvlink.nodes:
        reason = f"the gang needs {nodes} nodes, and an NVLink domain of {model} has {nvlink.nodes}"
        plan.domains = tuple(key for key in domains if key not in (names.SUBBLOCK, names.HOST))
        plan.note("domain", "subblock", "dropped" if plan.domains else "refused", reason)
        if not plan.domains:
            plan.deny(f"{names.ASK_DOMAIN} 'subblock': {reason}; write 'subblock|block', or use smaller Jobs")
