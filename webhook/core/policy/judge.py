"""Whether a finished object keeps a policy's rules.

It reads only what the scheduler will read, term by term, and never an annotation that says it was routed.
A label that some term leaves open could take any value, so it breaks a rule that bounds that label.
"""

from collections.abc import Iterator

from webhook.core import names, selectors
from webhook.core.decision import Violation
from webhook.core.policy.rules import LabelRule, is_oversize, is_too_many, label_rules
from webhook.core.policy.spec import Policy, Rules
from webhook.core.providers import tpu
from webhook.core.providers.gke.hardware import chips_in, clean_shape
from webhook.core.providers.table import NVIDIA_GPU
from webhook.core.selectors import ANY_VALUE, Bounds, possible_values
from webhook.core.text import piped, quoted, shown
from webhook.core.tree import Json, get
from webhook.core.workloads.amounts import UNREADABLE, other_chips
from webhook.core.workloads.ask import parse_ask
from webhook.core.workloads.kinds import JOB, POD, Role
from webhook.core.workloads.request import Workload
from webhook.core.workloads.templates import Template

Routes = list[dict[str, Bounds]]
Breach = tuple[str, str]  # The rule, and what breaks it.


def judge(workload: Workload, document: Json, policy: Policy) -> list[Violation]:
    """On UPDATE only what the update itself breaks counts, so a tightened policy never traps an object."""
    if workload.old is not None and workload.is_sent_by("kueue") and get(document, ("spec", "suspend")):
        return []  # An eviction withdraws the flavor's selector, which bares whatever list was there.
    templates = workload.templates(document)
    breaches = list(_breaches(workload, document, templates, policy))
    total, grew = total_chips(templates), True
    if workload.old is not None:
        before = workload.templates(workload.old)
        known = set(_breaches(workload, workload.old, before, policy)) if breaches else set()
        breaches = [breach for breach in breaches if breach not in known]
        grew = total > total_chips(before)
    if grew and is_too_many(policy.rules, total):
        most = policy.rules.max_chips
        breaches.append(("maxChips", f"the workload takes {total} chips, and the most allowed is {most}"))
    return [Violation(rule, _message(workload, policy, rule, what)) for rule, what in breaches]


def _message(workload: Workload, policy: Policy, rule: str, what: str) -> str:
    if rule == "exists":
        return what
    has_parent = workload.user and get(workload.object, ("metadata", "ownerReferences"))
    if rule in ("requireQueue", "maxOversize") and has_parent and not _is_vouched_for(workload, policy.rules):
        what += f". It is judged alone, because its sender {quoted(workload.user)} is not in trustedControllers"
    return f"policy {shown(policy.name)}, rule {rule}: {what}"


def total_chips(templates: list[Template]) -> int:
    """A part of a GPU counts as one."""
    return sum(
        (max(0, each.chips) + _parts_of(each)) * (1 if each.pods is None else each.pods) * each.copies
        for each in templates
    )


def _parts_of(template: Template) -> int:
    return other_chips(template.spec)[1] + template.claimed.parts


def _resource_of(template: Template) -> str:
    return template.resource or (other_chips(template.spec)[0] or NVIDIA_GPU if _parts_of(template) else "")


def _uncounted(workload: Workload, template: Template, rules: Rules) -> Iterator[Breach]:
    if template.chips == UNREADABLE and rules.max_chips is not None:
        yield "maxChips", f"has a {template.resource} limit that is not a whole number"
    in_force = {
        "maxChips": rules.max_chips is not None,
        "allowedAccelerators": rules.allowed_accelerators,
        "requireQueue": rules.require_queue,
    }
    # Whatever is later created under that name would get round the rule.
    for rule in [name for name in in_force if in_force[name]][:1] if template.claimed.unknown and workload.user else ():
        yield rule, f"claims {shown(template.claimed.unknown)}, which does not exist; create that first"


def _breaches(workload: Workload, document: Json, templates: list[Template], policy: Policy) -> Iterator[Breach]:
    rules = policy.rules
    accelerated = [each for each in templates if _resource_of(each)]
    if policy.problem:
        if accelerated:
            yield "exists", policy.problem
        return
    vouched = _is_vouched_for(workload, rules)
    if vouched and workload.kind.role is Role.DEFERRED and workload.owner:
        return  # It only passes its parent's templates on, and its pods are narrowed and judged.
    if rules.require_queue and not vouched and _lacks_queue(workload, document, accelerated):
        yield "requireQueue", f"the workload names no queue; add the label {names.QUEUE}"
    elif (
        rules.require_queue
        and accelerated
        and (how := _round_the_queue(workload, document, accelerated, rules, vouched))
    ):
        yield "requireQueue", how
    if not rules.allow_resize and not vouched:
        levels = [document, *(level for each in templates for level in (each.root, each.pod))]
        if any(parse_ask(get(level, ("metadata", "annotations"))).resize for level in levels):
            yield "allowResize", f"{names.ASK_RESIZE} is true, and allowResize is false; remove the annotation"
    for template in templates:
        for rule, what in (
            *_uncounted(workload, template, rules),
            *_template_breaches(workload, document, template, rules, vouched),
        ):
            yield rule, f"{template.name} {what}"


def _lacks_queue(workload: Workload, document: Json, accelerated: list[Template]) -> bool:
    if workload.kind.role is Role.FORWARDED:  # It shows no containers, and exists only to use accelerators.
        return not get(document, ("metadata", "labels", names.QUEUE))
    return any(not template.has_label(names.QUEUE, document) for template in accelerated)


def _round_the_queue(
    workload: Workload, document: Json, accelerated: list[Template], rules: Rules, vouched: bool
) -> str:
    """A queue's label does nothing on a kind that Kueue does not manage. Only a pod shows whether Kueue has seen it."""
    if workload.user is None or workload.user in rules.trusted_controllers or workload.is_sent_by("kueue"):
        return ""
    is_admitted = any(each.has_label(names.KUEUE_POD_SET, document) for each in accelerated)
    if workload.kind is not POD:
        forged = is_admitted and not vouched
        return f"only Kueue may write the label {names.KUEUE_POD_SET}; remove it" if forged else ""
    if _is_gated(accelerated[0]) or (is_admitted and vouched):
        return ""
    return "Kueue does not manage this pod or what made it; turn on its integration for that kind, or use a Job"


def _is_gated(template: Template) -> bool:
    return any(str(gate.get("name")).startswith(names.KUEUE) for gate in template.spec.get("schedulingGates") or ())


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
    routes = selectors.routes(template.selector, template.terms())
    in_force = list(label_rules(rules, _resource_of(template), workload.cloud, routes[0] if routes else ()))
    sized = template.resource == tpu.RESOURCE and rules.max_oversize is not None
    if not (in_force or sized):
        return
    first_rule = in_force[0].name if in_force else "maxOversize"
    if node := template.spec.get("nodeName"):
        yield first_rule, f"sets nodeName to {shown(node)}, which bypasses the rule; use a nodeSelector"
    if not routes:
        yield first_rule, "is left with no node that both its own affinity and the policy allow"

    may_be_open = is_filled_in_later(workload, document, template)
    declared = clean_shape(template.annotations.get(tpu.OWN_SHAPE))
    shapes = possible_values(tpu.TOPOLOGY, routes)
    if shapes is None and (may_be_open or (declared and workload.kind.role is not Role.PLACED)):
        shapes = frozenset(filter(None, [declared]))
    for rule in in_force:
        possible = shapes if rule.on_hardware and rule.key == tpu.TOPOLOGY else possible_values(rule.key, routes)
        if rule.excludes:
            yield from _reached(rule, routes)
        elif possible is not None or not (rule.on_hardware and may_be_open):
            yield from _outside(rule, possible)
    if sized:
        yield from _oversize(workload, template, shapes, rules, vouched)


def _oversize(
    workload: Workload, template: Template, shapes: frozenset[str | None] | None, rules: Rules, vouched: bool
) -> Iterator[Breach]:
    declared = clean_shape(template.annotations.get(tpu.OWN_SHAPE))
    if shapes is None or None in shapes:
        yield (
            "maxOversize",
            f"leaves {tpu.TOPOLOGY} open, and the most allowed is {rules.max_oversize:g}x; select one",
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
        if is_oversize(rules, shape, own):
            times = f"{chips_in(shape) / own:g}x the job's {own}"
            yield (
                "maxOversize",
                f"can run in {shape}, whose chips are {times}, and the most allowed is {rules.max_oversize:g}x",
            )


def is_filled_in_later(workload: Workload, document: Json, template: Template) -> bool:
    """Whether Kueue will add selectors before any pod can run. That update is judged in its turn."""
    held = _is_gated(template) or (workload.kind is not POD and bool(get(document, ("spec", "suspend"))))
    if template.has_label(names.QUEUE, document):
        # Offline, Kueue's webhook has not held it yet.
        return held or workload.user is None or workload.kind.role is not Role.PLACED
    return held and workload.owner is not None


def _reached(rule: LabelRule, routes: Routes) -> Iterator[Breach]:
    allowed = [route.get(rule.key, ANY_VALUE) for route in routes]
    if reached := [value for value in rule.values if any(bounds.admits(value) for bounds in allowed)]:
        yield rule.name, f"can run in {piped(reached)}, and {piped(rule.values)} is excluded"


def _outside(rule: LabelRule, possible: frozenset[str | None] | None) -> Iterator[Breach]:
    if possible is None:
        yield rule.name, f"leaves {rule.key} open, and only {piped(rule.values)} is allowed; select it in every term"
    elif extra := sorted("~" if value is None else shown(value) for value in possible if rule.forbids(value)):
        yield rule.name, f"asks for {rule.key}={piped(extra)}, and only {piped(rule.values)} is allowed"
