"""Whether a finished object keeps a policy's rules.

It reads only what the scheduler will read, term by term, and never an annotation that says it was routed.
A label that some term leaves open could take any value, so it breaks a rule that bounds that label.
"""

from collections.abc import Iterator

from webhook.core import names, selectors
from webhook.core.decision import Violation
from webhook.core.inventory.nodes import UNREADABLE
from webhook.core.policy.spec import Policy, Rules
from webhook.core.providers.gke import hardware
from webhook.core.providers.gke.hardware import chips_in, clean_shape
from webhook.core.selectors import ANY_VALUE, Bounds, possible_values
from webhook.core.text import piped, quoted, shown
from webhook.core.tree import Json, get
from webhook.core.workloads.ask import parse_ask
from webhook.core.workloads.kinds import JOB, POD, Role
from webhook.core.workloads.templates import Template, Workload, read_templates

Routes = list[dict[str, Bounds]]
Breach = tuple[str, str]  # The rule, and what breaks it.


def judge(workload: Workload, document: Json, policy: Policy) -> list[Violation]:
    """On UPDATE only what the update itself breaks counts, so a tightened policy never traps an object."""
    if workload.old is not None and workload.is_sent_by("kueue") and get(document, ("spec", "suspend")):
        return []  # An eviction withdraws the flavor's selector, which bares whatever list was there.
    templates = read_templates(workload.kind, document)
    breaches = list(_breaches(workload, document, templates, policy))
    total, most = _total_chips(templates), policy.rules.max_chips
    if workload.old is not None:
        before = read_templates(workload.kind, workload.old)
        known = set(_breaches(workload, workload.old, before, policy)) if breaches else set()
        breaches = [breach for breach in breaches if breach not in known]
        most = None if total <= _total_chips(before) else most
    if most is not None and total > most:
        breaches.append(("maxChips", f"the workload takes {total} chips, and the most allowed is {most}"))
    return [Violation(rule, _message(workload, policy, rule, what)) for rule, what in breaches]


def _message(workload: Workload, policy: Policy, rule: str, what: str) -> str:
    if rule == "exists":
        return what
    has_parent = workload.user and get(workload.object, ("metadata", "ownerReferences"))
    if rule in ("requireQueue", "maxOversize") and has_parent and not _is_vouched_for(workload, policy.rules):
        what += f". It is judged alone, because its sender {quoted(workload.user)} is not in trustedControllers"
    return f"policy {shown(policy.name)}, rule {rule}: {what}"


def _total_chips(templates: list[Template]) -> int:
    return sum(max(0, each.chips) * (1 if each.pods is None else each.pods) * each.copies for each in templates)


def _breaches(workload: Workload, document: Json, templates: list[Template], policy: Policy) -> Iterator[Breach]:
    rules = policy.rules
    accelerated = [each for each in templates if each.resource]
    if policy.problem:
        if accelerated:
            yield "exists", policy.problem
        return
    vouched = _is_vouched_for(workload, rules)
    if vouched and workload.kind.role is Role.DEFERRED and workload.owner:
        return  # It only passes its parent's templates on, and its pods are narrowed and judged.
    if rules.require_queue and not vouched and _lacks_queue(workload, document, accelerated):
        yield "requireQueue", f"the workload names no queue; add the label {names.QUEUE}"
    if not rules.allow_resize and not vouched:
        levels = [document, *(level for each in templates for level in (each.root, each.pod))]
        if any(parse_ask(get(level, ("metadata", "annotations"))).resize for level in levels):
            yield "allowResize", f"{names.ASK_RESIZE} is true, and allowResize is false; remove the annotation"
    for template in templates:
        for rule, what in _template_breaches(workload, document, template, rules, vouched):
            yield rule, f"{template.name} {what}"


def _lacks_queue(workload: Workload, document: Json, accelerated: list[Template]) -> bool:
    if workload.kind.role is Role.FORWARDED:  # It shows no containers, and exists only to use accelerators.
        return not get(document, ("metadata", "labels", names.QUEUE))
    return any(not template.has_label(names.QUEUE, document) for template in accelerated)


def _is_vouched_for(workload: Workload, rules: Rules) -> bool:
    """Whether its parent answers for it. Anyone can write an owner reference, so ask who sent it."""
    if workload.user in rules.trusted_controllers:
        return True
    owner = workload.owner
    if workload.old is not None and workload.is_sent_by("kueue"):
        return bool(get(workload.object, ("metadata", "ownerReferences")))
    if owner is None or owner.controller is None:
        return False
    return workload.user in (None, "system:kube-controller-manager") or workload.is_sent_by(owner.controller)


def _template_breaches(
    workload: Workload, document: Json, template: Template, rules: Rules, vouched: bool
) -> Iterator[Breach]:
    is_tpu = template.resource == names.TPU
    in_force = {
        "excludeNodePools": rules.exclude_node_pools,
        "requiredNodeLabels": rules.required_node_labels,
        "allowedAccelerators": template.resource and rules.allowed_accelerators,
        "allowedTopologies": is_tpu and rules.allowed_topologies,
        "maxOversize": is_tpu and rules.max_oversize,
    }
    if template.chips == UNREADABLE and rules.max_chips is not None:
        yield "maxChips", f"has a {template.resource} limit that is not a whole number"
    first_rule = next((rule for rule, value in in_force.items() if value), None)
    if first_rule is None:
        return
    if node := template.spec.get("nodeName"):
        yield first_rule, f"sets nodeName to {shown(node)}, which bypasses the rule; use a nodeSelector"
    routes = selectors.routes(template.selector, template.terms())
    if not routes:
        yield first_rule, "is left with no node that both its own affinity and the policy allow"

    pools = [route.get(names.NODE_POOL, ANY_VALUE) for route in routes]
    if reached := [pool for pool in rules.exclude_node_pools if any(bounds.admits(pool) for bounds in pools)]:
        yield "excludeNodePools", f"can run in {piped(reached)}, and {piped(rules.exclude_node_pools)} is excluded"
    for key, allowed in rules.required_node_labels.items():
        yield from _outside("requiredNodeLabels", key, possible_values(key, routes), allowed)

    may_be_open = is_filled_in_later(workload, document, template)
    if in_force["allowedAccelerators"]:
        key = hardware.RESOURCES[template.resource]
        models = possible_values(key, routes)
        if models is not None or not may_be_open:
            yield from _outside("allowedAccelerators", key, models, rules.allowed_accelerators)
    if is_tpu:
        yield from _topology_breaches(workload, template, routes, rules, may_be_open, vouched)


def _topology_breaches(
    workload: Workload, template: Template, routes: Routes, rules: Rules, may_be_open: bool, vouched: bool
) -> Iterator[Breach]:
    declared = clean_shape(template.annotations.get(names.SLICE_TOPOLOGY))
    shapes = possible_values(names.TOPOLOGY, routes)
    if shapes is None and (may_be_open or (declared and workload.kind.role is not Role.PLACED)):
        shapes = frozenset(filter(None, [declared]))
    if rules.allowed_topologies:
        yield from _outside("allowedTopologies", names.TOPOLOGY, shapes, rules.allowed_topologies)
    if not rules.max_oversize:
        return
    if shapes is None or None in shapes:
        yield (
            "maxOversize",
            f"leaves {names.TOPOLOGY} open, and the most allowed is {rules.max_oversize:g}x; select one",
        )
        return
    # The declared shape can lower the job's size, but only its parent's word can raise it above its own pods.
    own = template.chips * (template.per_slice or template.pods or 1)
    if workload.kind.name == "StatefulSet":
        own *= template.copies
    if vouched and workload.kind is not JOB:
        own = chips_in(declared) if declared else 0
    elif declared:
        own = min(own, chips_in(declared))
    for shape in sorted(filter(None, map(clean_shape, shapes))) if own > 0 else ():
        if chips_in(shape) > rules.max_oversize * own:
            times = f"{chips_in(shape) / own:g}x the job's {own}"
            yield (
                "maxOversize",
                f"can run in {shape}, whose chips are {times}, and the most allowed is {rules.max_oversize:g}x",
            )


def is_filled_in_later(workload: Workload, document: Json, template: Template) -> bool:
    """Whether Kueue will add selectors before any pod can run. That update is judged in its turn."""
    gates = template.spec.get("schedulingGates") or ()
    held = any(str(gate.get("name")).startswith("kueue.x-k8s.io/") for gate in gates)
    held = held or (workload.kind is not POD and bool(get(document, ("spec", "suspend"))))
    if template.has_label(names.QUEUE, document):
        # Offline, Kueue's webhook has not held it yet.
        return held or workload.user is None or workload.kind.role is not Role.PLACED
    return held and workload.owner is not None


def _outside(rule: str, key: str, possible: frozenset[str | None] | None, allowed: tuple[str, ...]) -> Iterator[Breach]:
    if possible is None:
        yield rule, f"leaves {key} open, and only {piped(allowed)} is allowed; select it in every term"
    elif extra := sorted("~" if value is None else shown(value) for value in possible - set(allowed)):
        yield rule, f"asks for {key}={piped(extra)}, and only {piped(allowed)} is allowed"
