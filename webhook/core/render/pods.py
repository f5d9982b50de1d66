"""What goes on a pod: its place or its gate, when it is created and when it is sent on."""

from webhook.core import names
from webhook.core.inventory.ledger import Place, place_text, read_place
from webhook.core.inventory.pods import Member, seat_text
from webhook.core.placement.orders import Pin
from webhook.core.providers import capacity, tpu
from webhook.core.providers.gke import warden
from webhook.core.providers.table import POOL, POOL_LABELS
from webhook.core.render import variables
from webhook.core.render.affinity import and_each, expression, pins
from webhook.core.render.edit import ANNOTATIONS, LABELS, with_tolerations
from webhook.core.selectors import NODE_TERMS, PREFERRED, REQUIRED, is_empty
from webhook.core.tree import EMPTY, Json, get, put, put_or_prune, updated
from webhook.core.workloads.wish import wish_text

_SELECTOR = ("spec", "nodeSelector")
_AFFINITY = ("spec", "affinity")
_PREFERENCES = (*_AFFINITY, "nodeAffinity", PREFERRED)
_TOLERATIONS = ("spec", "tolerations")
_GATES = ("spec", "schedulingGates")
_GATE = {"name": names.GATE}
# The labels by which JobSet and LeaderWorkerSet write exclusive placement as pod affinity.
_EXCLUSIVE_LABELS = ("/job-key", "/group-key", "/subgroup-key")


def with_pin(pod: Json, member: Member, pin: Pin, gang: str) -> Json:
    """For a pod that is being created."""
    place, choices = {} if member.wish.aside else pin.place, member.wish.part_of(member.slice).choices
    tied = [] if member.wish.aside else [tie.key for tie in choices.ties]
    if pin.gated or member.is_lone:
        # Only what it already selects is settled now. The rest can still be added, or is left to the scheduler.
        settled = [key for key in warden.ONE_VALUE_KEYS if key in (get(pod, _SELECTOR) or EMPTY)]
        place = {key: values for key, values in place.items() if key in settled or (key in tied and member.is_lone)}
    selected, expressions = pins(place)
    pod = updated(pod, _SELECTOR, dict.fromkeys(tied) | selected)
    if expressions:
        pod = put(pod, (*_AFFINITY, *NODE_TERMS), and_each(get(pod, (*_AFFINITY, *NODE_TERMS)) or [], expressions))
    if member.is_lone:
        theirs = get(pod, _PREFERENCES) or []
        ours = [each for each in _preferences(pin.place) if each not in theirs]
        pod = put(pod, _PREFERENCES, theirs + ours) if ours else pod
    if pin.gated:
        pod = put(pod, _GATES, [*(get(pod, _GATES) or ()), _GATE])
    if needed := [] if member.wish.aside else capacity.tolerations_for(choices.lists, by_label=True):
        pod = put(pod, _TOLERATIONS, with_tolerations(get(pod, _TOLERATIONS), needed))
    annotations = _annotations(member, pin, frozenset(get(pod, ANNOTATIONS) or ()))
    pod = updated(pod, ANNOTATIONS, annotations | {names.WISH: wish_text(member.wish)})
    return updated(pod, LABELS, {names.ROUTED_LABEL: "true", names.GANG_LABEL: gang or None})


def within(pod: Json, lists: Place) -> Json:
    """For a pod whose template lists more than a policy now allows."""
    selector, path = get(pod, _SELECTOR) or EMPTY, (*_AFFINITY, *NODE_TERMS)
    needed = [expression(key, values) for key, values in lists.items() if key not in selector and None not in values]
    result: Json = put(pod, path, and_each(get(pod, path) or [], needed)) if needed else pod
    return result


def without_pin(pod: Json) -> Json:
    """For a copy of a pod that has been through this before. Its topology stays until another is chosen."""
    place = read_place(str(get(pod, (*ANNOTATIONS, names.PLACE)) or ""))
    selected, expressions = pins({key: values for key, values in place.items() if key not in warden.ONE_VALUE_KEYS})
    pod = updated(pod, _SELECTOR, dict.fromkeys(selected))
    if expressions:
        terms = [_without(term, expressions) for term in get(pod, (*_AFFINITY, *NODE_TERMS)) or ()]
        pod = put_or_prune(pod, (*_AFFINITY, *NODE_TERMS), [] if any(map(is_empty, terms)) else terms)
    if ours := _preferences(place):
        pod = put_or_prune(pod, _PREFERENCES, [each for each in get(pod, _PREFERENCES) or () if each not in ours])
    pod = put_or_prune(pod, _GATES, [gate for gate in get(pod, _GATES) or () if gate != _GATE])
    return updated(pod, ANNOTATIONS, {names.PLACE: None, names.SEAT: None})


def without_pool_exclusivity(pod: Json) -> Json:
    """Its booking gives it a slice to itself. JobSet's rule would close the rest of a larger pool too."""
    keys = [key for key in names.EXCLUSIVE_KEYS if get(pod, (*ANNOTATIONS, key)) == POOL]
    for field in ("podAffinity", "podAntiAffinity") if keys else ():
        path = (*_AFFINITY, field, REQUIRED)
        if terms := get(pod, path):
            pod = put_or_prune(pod, path, [term for term in terms if not _is_exclusivity(term)])
    return updated(pod, ANNOTATIONS, dict.fromkeys(keys))


def send_patch(member: Member, pin: Pin) -> Json:
    """A strategic merge patch for a pod that exists. The uid keeps it from a namesake."""
    patch: Json = {"metadata": {"uid": member.uid, "annotations": _annotations(member, pin, member.annotated)}}
    if not member.gated:
        return patch
    place, steering = ({}, []) if member.wish.aside else (pin.place, pin.steering)
    selected, expressions = pins({key: values for key, values in place.items() if key not in member.selector})
    selected = {key: value for key, value in selected.items() if key not in member.selector}
    patch["spec"] = {"schedulingGates": [{"$patch": "delete", **_GATE}], "nodeSelector": selected}
    if expressions or steering:
        patch = put(patch, (*_AFFINITY, *NODE_TERMS), and_each(member.terms, expressions + steering))
    return patch


def _annotations(member: Member, pin: Pin, present: frozenset[str]) -> dict[str, str]:
    found = {names.SEAT: seat_text(pin.seat), names.DECISION: pin.words}
    if names.ENV_SLICES in present and pin.place:
        wish = member.wish
        told = variables.of_place(pin.place, pin.own, wish.needs[wish.part_of(member.slice).crew[0][0]].load.chips)
        found |= {key: value for key, value in told.items() if value}
    if member.wish.aside:
        return found
    if pin.seat.booking and pin.place:
        found[names.PLACE] = place_text(pin.place)
    topology = pin.place.get(tpu.TOPOLOGY)
    if pin.own and topology and (topology != (pin.own,) or tpu.OWN_SHAPE in present):
        found[tpu.OWN_SHAPE] = pin.own
    if pin.rank > 1 and member.who.subject.kind == "ReplicaSet" and names.DELETION_COST not in present:
        found[names.DELETION_COST] = str(1 - pin.rank)  # A scale-down then drops the fallback replicas first.
    return found


def _preferences(place: Place) -> list[Json]:
    """For a bare Pod. The scheduler would spread one-host pods over idle slices, and so spoil them for gangs."""
    parts = [item for item in place.items() if item[0] in POOL_LABELS or tpu.is_sub_slice_label(item[0])]
    return [{"weight": 100, "preference": {"matchExpressions": [expression(*item)]}} for item in parts]


def _without(term: Json, expressions: list[Json]) -> Json:
    kept = list(reversed(term.get("matchExpressions") or ()))
    for each in expressions:
        if each in kept:
            kept.remove(each)
    return put_or_prune(term, ("matchExpressions",), kept[::-1])


def _is_exclusivity(term: Json) -> bool:
    selector = str(term.get("labelSelector"))
    return term.get("topologyKey") == POOL and any(label in selector for label in _EXCLUSIVE_LABELS)
