"""A workload's templates, through the stages from read to render. `evaluate.py` lists them."""

from msgspec.structs import replace

from webhook.core import names, sizing, telling
from webhook.core.decision import Decision, Verdict
from webhook.core.foresight import foresee
from webhook.core.inventory.snapshot import Facts
from webhook.core.placement import queues
from webhook.core.placement.defaults import defaults_for, to_record
from webhook.core.placement.modes import Mode, Placer, Queue, mode_of
from webhook.core.placement.options import (
    NO_OPTIONS,
    Options,
    in_its_own_shape,
    is_scattered,
    is_unnamed_replica,
    options_of,
)
from webhook.core.placement.orders import Tell
from webhook.core.placement.wishes import Offer, joint_wishes, own_wish
from webhook.core.policy.narrow import narrow
from webhook.core.policy.spec import Policy
from webhook.core.providers.gke import adjacency, slicing
from webhook.core.reasons import Remarks, Why
from webhook.core.render import edit as edits
from webhook.core.render import variables, words
from webhook.core.render.affinity import NO_ADDITIONS
from webhook.core.render.edit import ANNOTATIONS
from webhook.core.render.templates import Rendered, Routed, edit_of, rendered
from webhook.core.tree import Json, Path, get, put, updated
from webhook.core.workloads import podsets
from webhook.core.workloads.ask import NO_ASK
from webhook.core.workloads.kinds import JOB, JOBSET, POD, Role
from webhook.core.workloads.membership import subject_of
from webhook.core.workloads.podsets import Asked, PodSet, Written
from webhook.core.workloads.request import Workload
from webhook.core.workloads.templates import POD_OF_JOB, UnreadableError, with_affinity_size
from webhook.core.workloads.wish import ALONE, MAX_WISH_CHARS, Wish, wish_text

_MAX_FAULTS = 64  # Nobody reads further.
_SHARED_SLICES = "removed exclusive-topology on the node pool: dynamic slices share and span pools"


def route(workload: Workload, policy: Policy | None, facts: Facts, decision: Decision) -> Json:
    """The object as it should be admitted, apart from the decision line on the object itself."""
    written = podsets.read(workload)
    for where, fault in written.faults[:_MAX_FAULTS]:
        decision.faults.append(f"{where}: {fault}")
    if written.asks and not written.templates:
        decision.warnings.append(f"this {workload.kind.name} has no pod template, so its annotations do nothing")
    if policy and policy.defaults.accelerators:
        written = telling.with_fixed_model(workload, written)
    every = _with_options(workload, written, policy, facts, decision)
    readers = telling.readers_among(written, every, decision)
    if decision.faults:
        return workload.object
    every, wishes = _as_gangs(every, written.document, facts)
    wishes = telling.with_late_workers(wishes, readers, written.document)
    document, size = written.document, 0
    summaries: dict[str, list[str]] = {}
    for routed in every:
        template = routed.pods.template
        try:
            root, outcome = _edited(routed, wishes.get(template.path), policy, facts, decision)
            size = with_affinity_size(size, get(root, edits.affinity_path(template.slot.job)))
        except UnreadableError as error:
            decision.faults.append(f"{template.name}: {error}")
            break
        document = document if root is None else put(document, template.path, root)
        if root is not None and (outcome.summary or routed.mode):
            summaries.setdefault(outcome.summary, []).append(template.name.removeprefix("template "))
            decision.wins.append(outcome.win)
    document = slicing.with_peers_alike(document, [each.template for each in written.templates])
    # A child's variables are its parent's doing, even where the child alone shows no reason for them.
    if workload.owner is None and (written.earlier or document is not written.document):
        document = telling.without_stale_variables(document, written, every, readers)
    document = telling.with_readers(document, readers, every, wishes, decision)
    decision.summary = _joined(summaries)
    if workload.kind is JOB and decision.summary:
        # This spares its pods the call, unless they carry a wish.
        document = updated(document, (*POD_OF_JOB, *ANNOTATIONS), {names.DECISION: decision.summary})
    _look_ahead(workload, every, wishes, facts, decision)
    dynamic = {each.pods.template.path for each in every if each.options.dynamic}
    return _sharing_pools(document, written, dynamic, decision) if dynamic else document


def narrow_only(workload: Workload, policy: Policy | None, facts: Facts, decision: Decision) -> Json:
    """For a pod of a routed Job. It needs a change only if the policy has been tightened since."""
    if policy is None or policy.action != "Enforce":
        return workload.object
    asked = Asked(workload.templates(workload.object)[0], NO_ASK, {})
    written, remarks = Written(workload.object, [asked], {}, False, []), Remarks()
    pods = podsets.pod_set(workload, written, asked)
    options = narrow(pods, written, NO_OPTIONS, policy, facts.warden, remarks)
    if not (options.required or options.barred):
        return workload.object
    return edits.apply(edit_of(Routed(pods, options, remarks), Rendered({})), workload.object, job=False)


def _sharing_pools(document: Json, written: Written, dynamic: set[Path], decision: Decision) -> Json:
    templates = (each.template for each in written.templates)
    shared = slicing.without_pool_exclusivity(
        document, (each for each in templates if each.chips and each.path not in dynamic)
    )
    if shared is not document:
        decision.warnings.append(_SHARED_SLICES)
    return shared


def _with_options(
    workload: Workload, written: Written, policy: Policy | None, facts: Facts, decision: Decision
) -> list[Routed]:
    # Where a workload's templates start together, one that is annotated brings in the others that take chips.
    spans = facts.has_state and workload.kind.ganging and (workload.kind is JOBSET or workload.kind.slots[0].leads)
    enlists = spans and any(each.ask.wants_routing and each.template.chips for each in written.templates)
    every = []
    for asked in written.templates:
        earlier = written.earlier.get(asked.template.path)
        follows_parent = earlier and workload.owner and (earlier.wish or earlier.edit.dynamic)
        enlisted = bool((enlists and asked.template.chips > 0) or follows_parent)
        if len(decision.faults) > _MAX_FAULTS or not (policy or asked.ask.wants_routing or enlisted or asked.copied):
            continue
        try:
            routed = _routed(podsets.pod_set(workload, written, asked), written, enlisted, policy, facts)
        except UnreadableError as error:
            decision.faults.append(f"{asked.template.name}: {error}")
            continue
        _report(routed, decision)
        every.append(routed)
    return every


def _routed(pods: PodSet, written: Written, enlisted: bool, policy: Policy | None, facts: Facts) -> Routed:
    remarks, options, asks = Remarks(), NO_OPTIONS, pods.ask.wants_routing
    defaults = defaults_for(pods, policy)
    if asks or enlisted or defaults.wants_routing:
        options = options_of(pods, defaults, facts, remarks)
        options = adjacency.within_reach(pods, options, facts, remarks)
    if is_scattered(pods, options):
        if not asks:  # Its own selector may be all that keeps its pods together.
            pods, options = replace(pods, earlier=None, settled={}), NO_OPTIONS
        elif is_unnamed_replica(pods, options):
            options = in_its_own_shape(options)
    is_routed = asks or enlisted or options.choices.lists or (options.dynamic and options.choices.own)
    if policy and policy.action == "Enforce":
        options = narrow(pods, written, options, policy, facts.warden, remarks)
    if asks and pods.template.claimed.unknown and not pods.need.chips and facts.has_state and not pods.is_child:
        remarks.warn(Why.CLAIM_UNKNOWN, name=pods.template.claimed.unknown)
    if pods.ask.together == "workload" and pods.workload.kind.role is Role.DEFERRED and not pods.template.slot.job:
        remarks.warn(Why.REPLICAS_START_ALONE, kind=pods.workload.kind.name)
    if (
        pods.ask.reclaimable
        and pods.workload.kind is POD
        and not get(pods.template.pod, ("metadata", "ownerReferences"))
    ):
        remarks.warn(Why.NOT_RECLAIMABLE)
    mode = _mode(pods, options, facts) if is_routed else None
    return Routed(pods, options, remarks, mode, settled=pods.settled, defaults=to_record(pods, defaults))


def _mode(pods: PodSet, options: Options, facts: Facts) -> Mode:
    has_chips = pods.need.chips > 0 or pods.ask.group or pods.inherited
    is_placed = pods.template.spec.get("nodeName") or pods.template.claimed.is_shared
    counted = facts.has_state and has_chips and not (options.is_carved or is_placed)
    queue = Queue.NONE
    if pods.queued and pods.is_child:
        queue = Queue.FLAVOR if pods.inherited else Queue.HOSTS
    elif pods.queued:
        picks_hosts = adjacency.kueue_picks_hosts(pods, options, facts)
        queue = Queue.FLAVOR if pods.template.slot.job and not picks_hosts else Queue.HOSTS
    return mode_of(pods.workload.kind.role, bool(counted), queue, facts.warden)


def _as_gangs(every: list[Routed], document: Json, facts: Facts) -> tuple[list[Routed], dict[Path, Wish]]:
    """Settle what must be settled now, and give each pod set that we are to book its wish."""
    booked = [each for each in every if each.mode and each.mode.books]
    if booked:
        every = [_with_open_pools(each) for each in every]
    wishes = _wishes(every, document, facts) if booked else {}
    if any(sizing.is_open(each) for each in every):
        every = sizing.settle(every, wishes, facts)
        wishes = _wishes(every, document, facts) if booked else {}
    return [_with_slicing(sizing.cut_to_size(each), facts) for each in every], wishes


def _with_slicing(routed: Routed, facts: Facts) -> Routed:
    if routed.mode is None:
        return routed
    return replace(routed, slicing=slicing.slicing_of(routed.pods, routed.options, facts, routed.remarks))


def _with_open_pools(routed: Routed) -> Routed:
    if not routed.options.open_pools:
        return routed
    placed_here = routed.mode and routed.mode.books and routed.pods.workload.kind.role is not Role.DEFERRED
    needs_pool = routed.options.hosts > 1 and not routed.pods.queued
    return replace(routed, options=routed.options.with_open_pools()) if placed_here and needs_pool else routed


def _wishes(every: list[Routed], document: Json, facts: Facts) -> dict[Path, Wish]:
    offers = [Offer(each.pods, each.options) for each in every if each.mode and each.mode.books]
    workload = offers[0].pods.workload
    found = joint_wishes(offers, document) if workload.kind.role is not Role.PLACED else {}
    if found is None:
        every[0].remarks.warn(Why.TOO_MANY_PARTS)
        found = {}
    for offer in offers if workload.kind.role is not Role.DEFERRED else ():
        if offer.pods.template.path not in found and (wish := own_wish(offer, facts.warden)):
            found[offer.pods.template.path] = wish
    return found


def _edited(
    routed: Routed, wish: Wish | None, policy: Policy | None, facts: Facts, decision: Decision
) -> tuple[Json | None, Rendered]:
    """The template's new root, or None if there is nothing to change."""
    pods, options, mode = routed.pods, routed.options, routed.mode
    template, kind = pods.template, pods.workload.kind
    outcome = rendered(routed, wish is not None, facts)
    told = telling.told_by_template(routed, outcome.lists) if options.has_variables else None
    if (
        told
        and mode
        and wish is None
        and mode.placer is not Placer.CHILDREN
        and not (pods.queued and template.slot.job)
    ):
        telling.warn_if_never_told(routed, told)
    _report(routed, decision)
    if mode and not routed.sized and pods.workload.user is None:  # The server shows none.
        lists = options.choices.lists.items()
        decision.verdicts += [
            Verdict(template.name, words.choice_text(key, (each,)), "listed")
            for key, values in lists
            for each in values
        ]
    edit = edit_of(routed, outcome, wish)
    changes = (edit.selector, edit.pod_annotations, edit.annotations, edit.counts, edit.gang, wish, told)
    # A routed parent is always marked: that is how its children know that they may be routed too.
    if not (any(changes) or edit.affinity is not NO_ADDITIONS or (mode and outcome.summary and kind is not POD)):
        return None, outcome
    if policy and (options.required or options.barred) and not outcome.summary:
        outcome = replace(outcome, summary=f"kept to the nodes that policy {policy.name} allows")
    carried = {names.WISH: _text_of(wish)} if wish else {}
    if kind.role is Role.LISTED and outcome.summary and not template.annotations.keys().isdisjoint(names.ASKS):
        # Its pods will carry the annotation, and must not be routed anew even if their Job never reaches us.
        carried[names.DECISION] = outcome.summary
    # A manifest that was copied from a running pod may have marks and no record.
    root = template.root if pods.workload.owner else edits.without_marks(template.root, template.slot.job)
    root = edits.apply(edit, root, template.slot.job, carried)
    if told:
        path = template.pod_path[len(template.path) :]
        root = put(root, path, variables.with_variables(get(root, path), told))
    return root, outcome


def _text_of(wish: Wish) -> str:
    text = wish_text(wish)
    if len(text) > MAX_WISH_CHARS:
        raise UnreadableError(f"its lists, affinity and tolerations come to over {MAX_WISH_CHARS} characters")
    return text


def _look_ahead(
    workload: Workload, every: list[Routed], wishes: dict[Path, Wish], facts: Facts, decision: Decision
) -> None:
    """Say what a gang would get now. The server does so only for a bare Job, whose line the dispatcher keeps true."""
    lines: dict[str, list[str]] = {}
    gangs = set()
    for routed in every if workload.kind is JOB or workload.user is None else ():
        pods = routed.pods
        if pods.queued and routed.mode and workload.user is None and not pods.is_child:
            decision.verdicts += queues.verdicts(pods, routed.options.choices.lists, facts)
        if not (routed.mode and routed.mode.books) or workload.kind is POD or pods.is_child or pods.suspended:
            continue
        wish = wishes.get(pods.template.path)
        if wish is None and workload.purpose == "explain" and routed.mode.placer is Placer.CHILDREN:
            wish = own_wish(Offer(pods, routed.options), facts.warden)
        is_told = workload.kind is JOB and wish and wish.by == JOB.name
        if wish is None or pods.queued or facts.unsure or not (is_told or workload.user is None):
            continue
        decision.verdicts = [
            each for each in decision.verdicts if (each.template, each.status) != (pods.template.name, "listed")
        ]
        if id(wish.parts) in gangs:
            continue
        gangs.add(id(wish.parts))
        foreseen = foresee(pods, wish, facts, may_resize=True)
        decision.verdicts += words.verdicts(pods.template.name, foreseen.outcome)
        if workload.kind.role is not Role.DEFERRED and wish.by != ALONE:
            decision.foreseen += foreseen.changes
            lines.setdefault(foreseen.words, []).append(pods.template.name.removeprefix("template "))
    decision.summary = _joined(lines) if lines else decision.summary


def _report(routed: Routed, decision: Decision) -> None:
    for remark in routed.remarks:
        name = routed.pods.template.name
        text = words.say(remark.reason)
        if remark.reason.why is Why.REPLICA_UNNAMED:  # Nobody sees a warning to an operator.
            workload = routed.pods.workload
            subject = subject_of(workload.namespace, workload.occasion.named(workload.object)["metadata"])
            decision.events.append(Tell(subject.uid, subject, "NotRouted", text, is_line=False))
        if remark.kind == "deny" or remark.kind == "warn":
            (decision.faults if remark.kind == "deny" else decision.warnings).append(f"{name}: {text}")
        else:
            decision.verdicts.append(Verdict(name, words.choice_text(remark.key, (remark.value,)), remark.kind, text))
    routed.remarks.clear()


def _joined(summaries: dict[str, list[str]]) -> str:
    if len(summaries) == 1:
        return words.line(*summaries)
    return words.line(" / ".join(f"{', '.join(templates)}: {summary}" for summary, templates in summaries.items()))
