"""Under an enforced policy: dropping the choices that its rules forbid, and adding what they require.

Where nothing would be left, the template stays as it is, so that the judge can say what is wrong with it.
"""

from webhook.core import names
from webhook.core.plan import Plan, choice_text
from webhook.core.policy.judge import is_filled_in_later
from webhook.core.policy.spec import Policy, Rules
from webhook.core.providers.gke import hardware
from webhook.core.providers.gke.hardware import chips_in
from webhook.core.selectors import ANY_VALUE, Bounds, possible_values
from webhook.core.text import piped, shown


def narrow(plan: Plan, policy: Policy) -> None:
    rules = policy.rules
    for key, values in plan.lists.items():
        forbidden = {value: rule for value in values if (rule := _forbidding_rule(plan, rules, key, value))}
        if len(forbidden) < len(values):
            plan.lists[key] = tuple(value for value in values if value not in forbidden)
            _report(plan, policy, key, forbidden)
    plan.open_pools = tuple(
        shape for shape in plan.open_pools if not _forbidding_rule(plan, rules, names.TOPOLOGY, shape)
    )

    if not (rules.required_node_labels or rules.exclude_node_pools or plan.queued):
        return
    routes = [
        route | {key: Bounds(frozenset(values)) for key, values in plan.lists.items()} for route in plan.own_routes()
    ]
    required = dict(rules.required_node_labels)
    left_to_kueue = (
        plan.need.chips and plan.queued and is_filled_in_later(plan.workload, plan.workload.object, plan.template)
    )
    if left_to_kueue and not (plan.snapshot.warden or plan.dynamic or plan.is_child):
        # What is left to Kueue is bounded too, so that it does not pick a flavor that will be refused.
        left_open = {hardware.RESOURCES[plan.need.resource]: rules.allowed_accelerators}
        # A declared shape may be a dynamic slice, whose idle nodes have no topology to bound.
        if plan.need.resource == names.TPU and names.SLICE_TOPOLOGY not in plan.template.annotations:
            left_open[names.TOPOLOGY] = rules.allowed_topologies
        required |= {
            key: values for key, values in left_open.items() if values and possible_values(key, routes) is None
        }
    elif plan.earlier and plan.earlier.queued:
        required |= {key: tuple(filter(None, values)) for key, values in plan.earlier.affinity.required.items()}
    for key, allowed in required.items():
        possible = possible_values(key, routes)
        if possible is None or (possible & set(allowed) and possible - set(allowed)):
            plan.required[key] = allowed
    if excluded := rules.exclude_node_pools:
        pools = [route.get(names.NODE_POOL, ANY_VALUE) for route in routes]
        reaches_one = any(bounds.admits(pool) for bounds in pools for pool in excluded)
        if reaches_one and any(bounds.narrowed("NotIn", excluded).only != frozenset() for bounds in pools):
            plan.barred[names.NODE_POOL] = excluded


def _forbidding_rule(plan: Plan, rules: Rules, key: str, value: str | None) -> str:
    if key in rules.required_node_labels and value not in rules.required_node_labels[key]:
        return "requiredNodeLabels"
    if key == names.NODE_POOL and value in rules.exclude_node_pools:
        return "excludeNodePools"
    if key == hardware.RESOURCES.get(plan.need.resource) and value not in (rules.allowed_accelerators or (value,)):
        return "allowedAccelerators"
    if key != names.TOPOLOGY or value is None or plan.need.resource != names.TPU:
        return ""
    if value not in (rules.allowed_topologies or (value,)):
        return "allowedTopologies"
    if plan.ask.resize:
        too_many = rules.max_chips is not None and chips_in(value) * plan.template.copies > rules.max_chips
        return "maxChips" if too_many else ""
    if rules.max_oversize and plan.own and chips_in(value) > rules.max_oversize * chips_in(plan.own):
        return "maxOversize"
    return ""


def _report(plan: Plan, policy: Policy, key: str, forbidden: dict[str | None, str]) -> None:
    """Warn of what the user named. What `*` or a default added goes quietly."""
    said = plan.ask.topologies if key == names.TOPOLOGY else (plan.ask.constraints or {}).get(key)
    named = {plan.baseline(key) or "", *(said or ())}
    for value, rule in forbidden.items():
        reason = f"policy {shown(policy.name)} forbids it by {rule}"
        plan.note(key, value, "dropped", reason)
        if value in named:
            plan.warn(f"dropped {choice_text(key, (value,))}, leaving {piped(plan.lists[key])}: {reason}")
