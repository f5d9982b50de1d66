"""Forming gangs: which of a workload's pod sets start together, written as the wish that each of them carries."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from webhook.core.placement.lists import lifted
from webhook.core.placement.options import Options, is_scattered
from webhook.core.providers import capacity, tpu
from webhook.core.providers.gke import warden
from webhook.core.providers.table import POOL
from webhook.core.render.affinity import lift
from webhook.core.text import digest
from webhook.core.tree import EMPTY, Json, Path, get
from webhook.core.workloads.ask import Values
from webhook.core.workloads.kinds import JOB, JOBSET, JOBSET_LABELS, POD
from webhook.core.workloads.needs import Needs, read_needs
from webhook.core.workloads.podsets import PodSet
from webhook.core.workloads.templates import MAX_AFFINITY_BYTES, Template, field_at, group_kind, select_other_models
from webhook.core.workloads.wish import ALONE, MAX_WISH_CHARS, NAMED_GROUP, Crew, Part, Wish, wish_text

_encode = msgspec.json.Encoder().encode


class Offer(Struct, frozen=True):
    """A pod set with all its options, before Warden or a resize has cut them down."""

    pods: PodSet
    options: Options


def own_wish(offer: Offer, under_warden: bool) -> Wish | None:
    """For a pod set taken by itself. None if there is nothing to choose and nobody to wait for."""
    pods = offer.pods
    if pods.inherited:
        return pods.inherited
    by = _known_by(offer)
    if by == ALONE and pods.workload.kind is POD and not get(pods.workload.object, ("metadata", "ownerReferences")):
        # A bare Pod cannot be made again, so it keeps its list if Warden lets it.
        is_booked = under_warden and warden.has_choice(offer.options.choices)
        return (
            _on_their_terms([offer], Wish(1, by, (needs_of(offer),), (_part(offer, by),), queued=pods.queued))
            if is_booked
            else None
        )
    needs, part = needs_of(offer), _part(offer, by)
    wish = _on_their_terms([offer], Wish(1, by, (needs,), (part,), queued=pods.queued))
    if by == NAMED_GROUP:
        return replace(wish, name=pods.ask.group or "", size=pods.ask.group_size or 0)
    if not pods.template.chips:
        # A leader without chips, whose template does not say what its workers need. They are taken to be like it.
        workers = replace(needs, resource=pods.need.resource, load=replace(needs.load, chips=pods.need.chips))
        wish = replace(wish, needs=(needs, workers), parts=(replace(part, crew=((1, part.crew[0][1]),)),))
    if by == JOBSET.name:
        wish = replace(wish, name=_template_name(pods), by_slice=pods.ask.together == "slice")
    elif by not in (ALONE, JOB.name):
        wish = replace(wish, by_slice=True)
    return wish if wish.pods > 1 or (wish.pods and part.choices.count > 1) else None


def joint_wishes(offers: list[Offer], document: Json) -> dict[Path, Wish] | None:
    """For the pod sets that start together with others, or that know more than their pods will. None if too large."""
    offers = [each for each in offers if not each.pods.queued and each.pods.ask.together in (None, "", "workload")]
    offers = [each for each in offers if not each.pods.ask.group]
    if not offers:
        return {}
    if offers[0].pods.template.slot.after:
        found = _by_stage([each for each in offers if each.pods.template.chips and _count(each)], document)
    else:
        found = _of_group(offers, document) if offers[0].pods.workload.kind.slots[0].leads else {}
    sizes = {
        id(wish.parts): len(wish_text(wish)) for wish in {id(each.parts): each for each in found.values()}.values()
    }
    total = sum(sizes[id(wish.parts)] for wish in found.values())
    return found if max(sizes.values(), default=0) <= MAX_WISH_CHARS and total <= MAX_AFFINITY_BYTES else None


def needs_of(offer: Offer) -> Needs:
    pods, options = offer.pods, offer.options
    template, lists = pods.template, options.choices.lists
    ours = (*options.choices.chosen_keys, *options.cleared)
    needs = read_needs(template.spec, pods.workload.namespace, template.resource, template.chips, ours)
    needs = with_capacity_tolerations(needs, lists)
    if not (pods.terms or options.required or options.barred):
        return needs
    return replace(
        needs,
        terms=lift(pods.terms, lifted(pods, lists, options.cleared)),
        required=options.required,
        barred=options.barred,
    )


def with_capacity_tolerations(needs: Needs, lists: dict[str, Values]) -> Needs:
    """To list a kind of capacity is to accept its taints."""
    missing = [each for each in capacity.tolerations_for(lists, by_label=True) if each not in needs.tolerations]
    return replace(needs, tolerations=[*needs.tolerations, *missing]) if missing else needs


def copies_of(pods: PodSet) -> int:
    """The Jobs that a JobSet makes from this template. 1 for any other kind."""
    return pods.template.copies if pods.workload.kind is JOBSET else _sibling_count(pods)


def runs_beside(one: Template, other: Template, document: Json) -> bool:
    waits = _dependencies(one, document)
    return _must_complete(waits, _name_of(one, document)) == _must_complete(waits, _name_of(other, document))


def is_waited_for(template: Template, document: Json) -> bool:
    """Whether other Jobs of a JobSet may be made only once this one is ready."""
    if not template.slot.after:
        return False
    return _starts_in_order(template, document) or any(_dependencies(template, document).values())


def _on_their_terms(offers: list[Offer], wish: Wish) -> Wish:
    """A gang is stopped whole, so all of it must have agreed to that."""
    patience, reclaimable = offers[0].options.patience, all(each.options.reclaimable for each in offers)
    return replace(wish, patience=patience, reclaimable=reclaimable) if patience or reclaimable else wish


def _known_by(offer: Offer) -> str:
    pods, options = offer.pods, offer.options
    ask, workload = pods.ask, pods.workload
    if ask.group:
        return NAMED_GROUP
    if ask.together == "pod":
        return ALONE
    if not pods.template.slot.job:
        return (group_kind(pods.template.pod) or workload.kind).name if pods.grouped else ALONE
    if JOBSET in (workload.kind, workload.owner):
        return JOBSET.name
    spec = pods.template.root.get("spec") or EMPTY
    all_at_once = pods.indexed and spec.get("parallelism", 1) == spec.get("completions") and ask.wants_routing
    has_one_pod = (
        spec.get("parallelism", 1) == 1 and spec.get("completions", 1 if "parallelism" not in spec else 0) == 1
    )
    is_gang = ask.together or options.hosts > 1 or options.choices.domains or all_at_once or has_one_pod
    return JOB.name if is_gang or ask.resize else ALONE


def _count(offer: Offer) -> int:
    """The pods of one slice."""
    pods, hosts = offer.pods, offer.options.hosts
    if hosts > 1 or offer.options.choices.resize:
        return hosts
    return pods.ask.group_size or (1 if pods.template.slot.job and pods.template.pods is None else pods.need.pods)


def _part(offer: Offer, by: str) -> Part:
    pods, options = offer.pods, offer.options
    choices, alone_in = options.choices, pods.exclusive_key(options.dynamic)
    shares = alone_in == POOL and _can_share_its_pool(offer)
    if by == ALONE:
        return Part(((0, 1),), replace(choices, own=None, wider=()) if is_scattered(pods, options) else choices)
    count, slices = _count(offer), 1
    if by == NAMED_GROUP:
        slices = max(1, (pods.ask.group_size or 0) // count)
    elif by == JOBSET.name and pods.ask.together != "slice":
        slices = copies_of(pods)
    return Part(((0, count),), choices, slices, "" if shares else alone_in, shares_pool=shares)


def _can_share_its_pool(offer: Offer) -> bool:
    """Where no pool can be pinned, exclusive placement is all that keeps a slice in one."""
    pods, options = offer.pods, offer.options
    may_borrow = options.choices.wider or any(shape != options.choices.own for shape in options.shapes)
    return (
        pods.need.resource == tpu.RESOURCE
        and POOL in pods.workload.cloud.pools
        and bool(options.hosts > 1 or may_borrow)
    )


def _label(pods: PodSet, key: str | None) -> str:
    return str(get(pods.template.pod, ("metadata", "labels", key or "")) or "")


def _sibling_count(pods: PodSet) -> int:
    """For the Job of a JobSet that carries no wish: one made by 0.1.0, or with no cluster state."""
    text = _label(pods, JOBSET_LABELS.slices)
    return max(1, int(text)) if text.isdecimal() and len(text) < 10 else 1


def _template_name(pods: PodSet) -> str:
    return digest(_label(pods, JOBSET_LABELS.template) or pods.template.name)


def _by_stage(offers: list[Offer], document: Json) -> dict[Path, Wish]:
    """Jobs run at once if they wait for the same others to complete."""
    stages: dict[frozenset[str], list[Offer]] = {}
    waits = _dependencies(offers[0].pods.template, document) if offers else {}
    for offer in offers:
        if offer.pods.template.copies:
            stage = _must_complete(waits, _name_of(offer.pods.template, document)) if waits else frozenset()
            stages.setdefault(stage, []).append(offer)
    found: dict[Path, Wish] = {}
    for stage, members in stages.items():
        if len(members) > 1:
            staged = bool(waits) and any(waits.get(_name_of(each.pods.template, document)) for each in members)
            late = staged or _starts_in_order(members[0].pods.template, document)
            found |= _joined(members, digest(sorted(stage)), late)
    return found


def _joined(offers: list[Offer], name: str, late: bool) -> dict[Path, Wish]:
    """Templates that are alike make one part, so a wish grows with their variety and not their number."""
    needs: list[Needs] = []
    parts: list[Part] = []
    slices: list[int] = []
    places = {}
    roles: dict[bytes, int] = {}
    indexes: dict[bytes, int] = {}
    for offer in offers:
        own, part = needs_of(offer), _part(offer, JOBSET.name)
        role = roles.setdefault(_encode(own), len(needs))
        needs += [own] * (role == len(needs))
        alike = replace(part, crew=((role, part.crew[0][1]),), slices=1, late=late)
        index = indexes.setdefault(_encode(alike), len(parts))
        if index == len(parts):
            parts.append(alike)
            slices.append(0)
        places[offer.pods.template.path] = (role, index, slices[index])
        slices[index] += part.slices
    whole = tuple(replace(part, slices=min(count, 2**31)) for part, count in zip(parts, slices, strict=True))
    wish = _on_their_terms(offers, Wish(1, JOBSET.name, tuple(needs), whole, name))
    return {
        path: replace(wish, me=role, first=min(sum(slices[:index]) + before, 2**31))
        for path, (role, index, before) in places.items()
    }


def _of_group(offers: list[Offer], document: Json) -> dict[Path, Wish]:
    """A leader and its workers, who may make several slices. The leader is in the first, unless it is unlike them."""
    worker, leader = offers[-1], offers[0] if len(offers) > 1 else None
    template, kind = worker.pods.template, worker.pods.workload.kind
    if template.slot.leads or not template.chips or not template.pods:
        return {}
    has_own_leader = field_at(document, kind.slots[0].path, 0) is not None
    count, each, beside_leader = _subgroups(template, template.pods + has_own_leader, document)
    part = replace(_part(worker, kind.name), crew=((0, each),), late=_starts_in_order(template, document))
    needs, first = [needs_of(worker)], 0
    crew: Crew = ((0, beside_leader + (not has_own_leader)),)
    apart = []
    if leader and (leader.pods.template.chips or leader.pods.grouped):
        needs.append(needs_of(leader))
        joins = leader.pods.template.per_slice == template.per_slice and leader.pods.grouped
        if joins or (_is_same_hardware(*needs) and worker.options.hosts == 1):
            crew += ((1, 1),)
        else:
            apart, first = [Part(((1, 1),), leader.options.choices)], count
    slices = [replace(part, crew=crew), replace(part, slices=count - 1)][: 1 + (count > 1)]
    if len(needs) == count == 1 and not part.late:
        return {}
    wish = _on_their_terms([worker, *offers[: len(needs) - 1]], Wish(1, kind.name, tuple(needs), (*slices, *apart)))
    led = {leader.pods.template.path: replace(wish, me=1, first=first)} if leader and len(needs) > 1 else {}
    return {template.path: wish} | led


def _subgroups(workers: Template, size: int, document: Json) -> tuple[int, int, int]:
    """How many there are, the pods of each, and the workers in the first, as LeaderWorkerSet numbers them."""
    each = field_at(document, workers.slot.part or "", 0)
    each = each if type(each) is int and 0 < each <= size else size
    leader_is_extra = (size - 1) % each == 0 and size % each != 0
    return size // each, each, each if leader_is_extra else each - 1


def _is_same_hardware(worker: Needs, leader: Needs) -> bool:
    is_alike = worker.resource == leader.resource != tpu.RESOURCE
    return is_alike and not select_other_models(worker.selector, leader.selector)


def _starts_in_order(template: Template, document: Json) -> bool:
    policy = field_at(document, template.slot.order, template.index) if template.slot.order else None
    return policy in ("LeaderReady", {"startupPolicyOrder": "InOrder"})


def _name_of(template: Template, document: Json) -> str:
    return str(field_at(document, template.slot.name or "", template.index))


def _dependencies(template: Template, document: Json) -> dict[str, list[Json]]:
    """Of the templates that have any."""
    name, after = ((path or "").rpartition(".")[2] for path in (template.slot.name, template.slot.after))
    return {str(each.get(name)): each[after] for each in get(document, template.path[:-2]) or () if each.get(after)}


def _must_complete(waits: dict[str, list[Json]], name: str) -> frozenset[str]:
    found: set[str] = set()
    seen, left = {name}, [name]
    while left:
        for dependency in waits.get(left.pop(), ()):
            other = str(dependency.get("name"))
            found.update([other] if dependency.get("status") == "Complete" else ())
            left += [] if other in seen else [other]
            seen.add(other)
    return frozenset(found)
