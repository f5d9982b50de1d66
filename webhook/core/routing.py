"""Routing each template of a workload: undo what was done before, expand, narrow, place, apply."""

from webhook.core import expansion, groups, names, narrowing, placement, slicing
from webhook.core.decision import Decision
from webhook.core.inventory.store import Snapshot
from webhook.core.plan import Plan
from webhook.core.policy.spec import Policy
from webhook.core.render import edit as edits
from webhook.core.render.affinity import NO_ADDITIONS
from webhook.core.render.edit import ANNOTATIONS, Edit
from webhook.core.tree import EMPTY, Json, Path, get, put, updated
from webhook.core.workloads.ask import NO_ASK, Ask, annotation_text, parse_ask
from webhook.core.workloads.kinds import JOB, POD, Role
from webhook.core.workloads.templates import (
    POD_OF_JOB,
    Template,
    UnreadableError,
    Workload,
    read_templates,
    template_paths,
    with_affinity_size,
)

_MAX_SUMMARY = 1000
_MAX_FAULTS = 64  # Nobody reads further.


def narrow_only(workload: Workload, policy: Policy, snapshot: Snapshot, decision: Decision) -> Json:
    """For a pod of a routed Job. It needs a change only if the policy has been tightened since."""
    (template,) = read_templates(POD, workload.object)
    plan = _plan(workload, snapshot, decision, template, [template], NO_ASK, None)
    narrowing.narrow(plan, policy)
    return edits.apply(plan.edit(), template.root, job=False) if plan.required or plan.barred else workload.object


def route(workload: Workload, policy: Policy | None, snapshot: Snapshot, decision: Decision) -> Json:
    """The object as it should be admitted, apart from the decision line on the object itself."""
    document, earlier, theirs = as_written(workload)
    annotations = get(document, ANNOTATIONS) or EMPTY
    outer = parse_ask(annotations)
    decision.faults += [f"{workload.kind.name}: {fault}" for fault in outer.faults]
    templates = read_templates(workload.kind, document)
    if outer.wants_routing and not templates:
        decision.warnings.append(f"this {workload.kind.name} has no pod template, so its annotations do nothing")
    addressed = [each for each in templates if outer is not NO_ASK and _is_addressed(each)] or templates
    addressed_paths = {each.path for each in addressed}
    summaries: dict[str, list[str]] = {}
    dynamic, size = False, 0
    for template in templates:
        if len(decision.faults) > _MAX_FAULTS:
            break
        ask = outer if template.path in addressed_paths else NO_ASK
        inner = [template.root, template.pod] if template.slot.job else [template.pod]
        for level in inner if template.path else inner[1:]:
            own = parse_ask(get(level, ANNOTATIONS))
            decision.faults += [f"{template.name}: {fault}" for fault in own.faults]
            ask = own.over(ask)
        if workload.old is not None and not ask.wants_routing and template.path in earlier:
            document, template = _with_filled_selector(workload, document, template, earlier[template.path])
        if policy is None and not ask.wants_routing:
            continue
        try:
            plan = _plan(workload, snapshot, decision, template, templates, ask, earlier.get(template.path))
            plan.settled = theirs.get(template.path, {})
            if ask.wants_routing and template.path in addressed_paths and template.path:
                plan.annotations = _copied_down(annotations, template)
            root = _route_template(plan, policy)
        except UnreadableError as error:
            decision.faults.append(f"{template.name}: {error}")
            continue
        if root is not None:
            size = with_affinity_size(size, get(root, edits.affinity_path(template.slot.job)))
            document = put(document, template.path, root)
            summaries.setdefault(plan.summary, []).append(template.name.removeprefix("template "))
            decision.wins.append(plan.win)
            dynamic |= plan.dynamic
    decision.summary = _joined(summaries)
    return without_pool_exclusivity(document, decision) if dynamic else document


def as_written(workload: Workload) -> tuple[Json, dict[Path, Edit], dict[Path, dict[str, str]]]:
    """The object without our earlier edits; those edits; and the selector values settled since."""
    document, earlier, settled = workload.object, {}, {}
    for slot, path, _ in template_paths(workload.kind, document):
        root = get(document, path)
        if edit := edits.stored_edit(root):
            selector_path = edits.selector_path(slot.job)
            selector = get(root, selector_path) or EMPTY
            found = {key: value for key, value in edit.settled.items() if selector.get(key) == value}
            if edit.queued:
                # Kueue has filled in a label that we left open. It stays, but is no baseline.
                for key in (*edit.affinity.ranked, *(key for key, (_, now) in edit.selector.items() if now is None)):
                    if key in selector:
                        found[key] = str(selector[key])
                        root = updated(root, selector_path, {key: None})
            earlier[path], settled[path] = edit, found
            document = put(document, path, edits.undo(edit, root, slot.job, keep_asks=not path))
    return document, earlier, settled


def without_pool_exclusivity(document: Json, decision: Decision) -> Json:
    for key in names.EXCLUSIVE_KEYS:
        if get(document, (*ANNOTATIONS, key)) == names.NODE_POOL:
            document = updated(document, ANNOTATIONS, {key: None})
            decision.warnings.append("removed exclusive-topology on the node pool: dynamic slices share and span pools")
    return document


def _with_filled_selector(workload: Workload, document: Json, template: Template, edit: Edit) -> tuple[Json, Template]:
    """When the annotation goes, a selector that we filled in stays: its owner may just have written the same."""
    path = (*template.path, *edits.selector_path(template.slot.job))
    current = get(workload.object, path) or EMPTY
    document = updated(
        document, path, {key: current.get(key) for key, (was, _) in edit.selector.items() if was is None}
    )
    return document, next(each for each in read_templates(workload.kind, document) if each.path == template.path)


def _is_addressed(template: Template) -> bool:
    """Whether the object's annotations are meant for this template, and not for a CPU head beside it."""
    if template.resource or names.TOPOLOGY in template.selector or names.SLICE_TOPOLOGY in template.annotations:
        return True
    return any(
        each["key"] == names.TOPOLOGY for term in template.terms() for each in term.get("matchExpressions") or ()
    )


def _copied_down(annotations: Json, template: Template) -> dict[str, str | None]:
    """An object's own annotations do not reach its children, but its templates' do."""
    present = get(template.root, ANNOTATIONS) or EMPTY
    return {key: annotation_text(annotations[key]) for key in names.ASKS if key in annotations and key not in present}


def _plan(
    workload: Workload,
    snapshot: Snapshot,
    decision: Decision,
    template: Template,
    templates: list[Template],
    ask: Ask,
    earlier: Edit | None,
) -> Plan:
    need = groups.need_of(workload, template, templates[-1], earlier)
    grouped = groups.is_grouped(workload, template.per_slice, earlier)
    queued = (
        bool(earlier and earlier.queued and workload.owner)
        or template.has_label(names.QUEUE, workload.object)
        or template.has_label(names.KUEUE_POD_SET, workload.object)
    )
    return Plan(workload, snapshot, decision, template, template.terms(), ask, earlier, queued, need, grouped)


def _route_template(plan: Plan, policy: Policy | None) -> Json | None:
    """The new root, or None if there is nothing to change."""
    template, kind = plan.template, plan.workload.kind
    defaults = policy.defaults if policy and _takes_defaults(plan) else NO_ASK
    routed = plan.ask.wants_routing or defaults.wants_routing
    if routed:
        expansion.expand(plan, defaults)
        if plan.is_scattered and not plan.ask.wants_routing:
            # Its own selector may be all that keeps its pods together.
            plan = _plan(plan.workload, plan.snapshot, plan.decision, template, [template], NO_ASK, None)
        routed = plan.ask.wants_routing or bool(plan.lists) or (plan.dynamic and plan.own is not None)
    if policy and policy.action == "Enforce":
        narrowing.narrow(plan, policy)
    if plan.decision.faults:
        return None
    if routed:
        if plan.ask.resize:
            placement.resize(plan)
        slicing.annotate(plan)
        placement.place(plan)
    edit = plan.edit()
    changes = (edit.selector, edit.pod_annotations, edit.annotations, edit.counts, edit.gang)
    # A routed parent is always marked: that is how its children know that they may be routed too.
    if not (any(changes) or edit.affinity is not NO_ADDITIONS or (routed and plan.summary and kind is not POD)):
        return None
    if policy and (plan.required or plan.barred) and not plan.summary:
        plan.summary = f"kept to the nodes that policy {policy.name} allows"
    root = edits.apply(edit, template.root, template.slot.job)
    if kind.role is Role.LISTED and not template.annotations.keys().isdisjoint(names.ASKS):
        # Its pods will carry the annotation, and should be spared the call even if their Job never reaches us.
        root = updated(root, (*POD_OF_JOB, *ANNOTATIONS), {names.DECISION: plan.summary})
    return root


def _takes_defaults(plan: Plan) -> bool:
    """Defaults are for accelerator workloads, and never for the children of one that was admitted without them."""
    if not plan.need.chips or plan.template.spec.get("nodeName"):
        return False
    if plan.earlier:
        return True
    admitted = plan.template.has_label(names.KUEUE_POD_SET, EMPTY)
    in_group = plan.workload.kind is POD and (plan.workload.owner is JOB or groups.group_kind(plan.template.pod))
    return not (admitted or in_group)


def _joined(summaries: dict[str, list[str]]) -> str:
    if len(summaries) == 1:
        line = next(iter(summaries))
    else:
        line = " / ".join(f"{', '.join(templates)}: {summary}" for summary, templates in summaries.items())
    return line if len(line) <= _MAX_SUMMARY else line[:_MAX_SUMMARY] + "..."
