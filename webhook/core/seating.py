"""A pod that carries a wish, through the assign and render stages."""

from msgspec.structs import replace

from webhook.core import names
from webhook.core.decision import Decision
from webhook.core.inventory.ledger import Place
from webhook.core.inventory.pods import Seat, member_of
from webhook.core.inventory.snapshot import Facts
from webhook.core.placement.arrival import arrive
from webhook.core.placement.assign import Booked
from webhook.core.placement.wishes import with_capacity_tolerations
from webhook.core.policy.narrow import allowed_choices
from webhook.core.policy.spec import Policy, Rules
from webhook.core.providers import capacity
from webhook.core.providers.cloud import Cloud
from webhook.core.render import pods, words
from webhook.core.render.edit import ANNOTATIONS, LABELS
from webhook.core.tree import EMPTY, Json, get, updated
from webhook.core.workloads.needs import read_needs
from webhook.core.workloads.podsets import exclusive_key
from webhook.core.workloads.request import Workload
from webhook.core.workloads.wish import Choices, Wish, read_wish


def seat(workload: Workload, pod: Json, policy: Policy | None, facts: Facts, decision: Decision) -> Json:
    text, spec = get(pod, (*ANNOTATIONS, names.WISH)), pod.get("spec") or EMPTY
    gates = [str(gate.get("name")) for gate in spec.get("schedulingGates") or ()]
    if not (text and facts.has_state) or spec.get("nodeName") or any(each.startswith(names.KUEUE) for each in gates):
        return pod
    wish = read_wish(text)
    exclusive = exclusive_key(get(pod, ANNOTATIONS) or EMPTY)
    if wish.part_of(wish.first).shares_pool and not wish.aside:
        pod = pods.without_pool_exclusivity(pod)
    wish = _as_created(wish, pod, workload.namespace, exclusive, facts.cloud)
    if policy and policy.action == "Enforce":
        listed, wish = wish.part_of(wish.first).choices.lists, _under(policy.rules, wish, facts.cloud)
        allowed = wish.part_of(wish.first).choices.lists
        narrowed = {key: values for key, values in allowed.items() if values != listed[key]}
        pod = pod if wish.aside else pods.within(pod, narrowed)
    occasion = workload.occasion
    was_repeatable, now = not occasion.was_read, occasion.now()
    member = replace(member_of(workload.namespace, occasion.named(pod), wish, Seat(), now), held=bool(gates))
    arrival = arrive(member, facts.on(occasion), now, every_choice=workload.purpose == "explain")

    only_reads = was_repeatable and not (arrival.changes or arrival.pin.gated or wish.resizes)
    decision.holds_with = arrival.pin.seat.booking if only_reads else 0.0
    decision.changes, decision.summary = list(arrival.changes), arrival.pin.words
    decision.relies_on, decision.is_early = arrival.gang, arrival.is_early
    if isinstance(arrival.outcome, Booked):
        decision.wins = [rank_label(arrival.outcome.rank)]
    else:
        decision.wins = ["joined" if arrival.pin.seat.booking else "waiting"]
    if arrival.outcome:
        decision.verdicts = [each for each in decision.verdicts if each.status != "listed"]
        decision.verdicts += words.verdicts(workload.kind.name, arrival.outcome)
    if member.is_lone and not arrival.changes:
        # It waits for its first choice like any other pod.
        return updated(updated(pod, ANNOTATIONS, {names.WISH: None}), LABELS, {names.ROUTED_LABEL: None})
    return pods.with_pin(pod, member, arrival.pin, arrival.gang)


def rank_label(rank: int) -> str:
    return str(rank) if rank <= 4 else "5+"


def _as_created(wish: Wish, pod: Json, namespace: str, exclusive: str, cloud: Cloud) -> Wish:
    """The API server and other webhooks have added to the template: limits, overhead, sidecars, tolerations."""
    spec, written = pod.get("spec") or EMPTY, wish.needs[wish.me]
    selector = spec.get("nodeSelector") or EMPTY
    choices = wish.part_of(wish.first).choices
    lists = choices.lists
    ours = (*choices.chosen_keys, *([exclusive] if exclusive not in written.selector else ()))
    now = with_capacity_tolerations(read_needs(spec, namespace, written.resource, written.load.chips, ours), lists)
    needs = replace(
        now,
        terms=written.terms,
        required=written.required,
        barred=written.barred,
        runtime_class="",
        near=tuple(term for term in now.near if term.key != exclusive),
        apart=tuple(term for term in now.apart if term.key != exclusive),
    )
    wish = replace(wish, needs=(*wish.needs[: wish.me], needs, *wish.needs[wish.me + 1 :]))
    # A TrainJob's JobSet does not show that it is in a queue until Kueue has admitted it.
    if wish.aside or not (wish.queued or get(pod, (*LABELS, names.KUEUE_POD_SET))):
        return wish
    flavor = _flavor_in(selector, choices, cloud)
    parts = tuple(replace(part, choices=replace(part.choices.narrowed(flavor), wider=())) for part in wish.parts)
    return replace(wish, parts=parts, queued=True)


def _flavor_in(selector: Json, choices: Choices, cloud: Cloud) -> Place:
    """The choice that Kueue has made. A selector may be the flavor's, so none is lifted unless that choice says so."""
    flavor: Place = {key: (str(selector[key]),) for key in choices.lists if key in selector}
    key = capacity.label_of(cloud.provider)
    if key in choices.lists and not capacity.keys_of(cloud.provider).isdisjoint(selector):
        kind = capacity.kind_of(cloud.provider, selector)
        flavor |= {key: (kind,)} if kind in choices.lists[key] else {}
    tied: Place = {key: (value,) for tie in choices.ties for key, value in tie.choice.items()}
    return tied | flavor


def _under(rules: Rules, wish: Wish, cloud: Cloud) -> Wish:
    """The policy may have been tightened since the template was routed."""
    parts = []
    for part in wish.parts:
        choices, _ = allowed_choices(part.choices, rules, wish.needs[part.crew[0][0]].resource, part.slices, cloud)
        parts.append(replace(part, choices=choices))
    barred = dict.fromkeys(cloud.pools, rules.exclude_node_pools) if rules.exclude_node_pools else {}
    needs = (
        replace(each, required={**each.required, **rules.required_node_labels}, barred=each.barred | barred)
        for each in wish.needs
    )
    return replace(wish, parts=tuple(parts), needs=tuple(needs))
