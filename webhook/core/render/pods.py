"""What goes on a pod: its place or its gate, when it is created and when it is sent on."""

from webhook.core import names
from webhook.core.inventory.ledger import Place, place_text, read_place
from webhook.core.inventory.pods import Member, seat_text
from webhook.core.placement.orders import Pin
from webhook.core.placement.wishes import SPOT_TOLERATION
from webhook.core.providers.gke import warden
from webhook.core.render.affinity import and_each, expression
from webhook.core.render.edit import ANNOTATIONS, LABELS
from webhook.core.selectors import NODE_TERMS, PREFERRED, REQUIRED, is_empty
from webhook.core.tree import EMPTY, Json, get, put, put_or_prune, updated
from webhook.core.workloads.wish import wish_text

_SELECTOR = ("spec", "nodeSelector")
_AFFINITY = ("spec", "affinity")
_GATES = ("spec", "schedulingGates")
_GATE = {"name": names.GATE}
# The labels by which JobSet and LeaderWorkerSet write exclusive placement as pod affinity.
_EXCLUSIVE_LABELS = ("/job-key", "/group-key", "/subgroup-key")


def with_pin(pod: Json, member: Member, pin: Pin, gang: str) -> Json:
    """For a pod that is being created."""
    place = pin.place
    if pin.gated or member.is_lone:
        # Only what it already selects is settled now. The rest can still be added, or is left to the scheduler.
        selector = get(pod, _SELECTOR) or EMPTY
        place = {key: values for key, values in place.items() if key in selector and key in warden.ONE_VALUE_KEYS}
    selected, expressions = _pins(place)
    pod = updated(pod, _SELECTOR, selected)
    if expressions:
        pod = put(pod, (*_AFFINITY, *NODE_TERMS), and_each(get(pod, (*_AFFINITY, *NODE_TERMS)) or [], expressions))
    if member.is_lone:
        pod = _preferring(pod, {key: values for key, values in pin.place.items() if _is_part_of_pool(key)})
    if pin.gated:
        pod = put(pod, _GATES, [*(get(pod, _GATES) or ()), _GATE])
    tolerations = get(pod, ("spec", "tolerations")) or []
    if SPOT_TOLERATION in member.wish.needs[member.wish.me].tolerations and SPOT_TOLERATION not in tolerations:
        pod = put(pod, ("spec", "tolerations"), [*tolerations, SPOT_TOLERATION])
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
    selected, expressions = _pins({key: values for key, values in place.items() if key not in warden.ONE_VALUE_KEYS})
    pod = updated(pod, _SELECTOR, dict.fromkeys(selected))
    if expressions:
        terms = [_without(term, expressions) for term in get(pod, (*_AFFINITY, *NODE_TERMS)) or ()]
        pod = put_or_prune(pod, (*_AFFINITY, *NODE_TERMS), [] if any(map(is_empty, terms)) else terms)
    pod = put_or_prune(pod, _GATES, [gate for gate in get(pod, _GATES) or () if gate != _GATE])
    return updated(pod, ANNOTATIONS, {names.PLACE: None, names.SEAT: None})


def without_pool_exclusivity(pod: Json) -> Json:
    """Its booking gives it a slice to itself. JobSet's rule would close the rest of a larger pool too."""
    keys = [key for key in names.EXCLUSIVE_KEYS if get(pod, (*ANNOTATIONS, key)) == names.NODE_POOL]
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
    selected, expressions = _pins({key: values for key, values in pin.place.items() if key not in member.selector})
    patch["spec"] = {"schedulingGates": [{"$patch": "delete", **_GATE}], "nodeSelector": selected}
    if expressions or pin.steering:
        patch = put(patch, (*_AFFINITY, *NODE_TERMS), and_each(member.terms, expressions + pin.steering))
    return patch


def _annotations(member: Member, pin: Pin, present: frozenset[str]) -> dict[str, str]:
    found = {names.SEAT: seat_text(pin.seat), names.DECISION: pin.words}
    if pin.seat.booking and pin.place:
        found[names.PLACE] = place_text(pin.place)
    topology = pin.place.get(names.TOPOLOGY)
    if pin.own and topology and (topology != (pin.own,) or names.SLICE_TOPOLOGY in present):
        found[names.SLICE_TOPOLOGY] = pin.own
    if pin.rank > 1 and member.who.subject.kind == "ReplicaSet" and names.DELETION_COST not in present:
        found[names.DELETION_COST] = str(1 - pin.rank)  # A scale-down then drops the fallback replicas first.
    return found


def _pins(place: Place) -> tuple[dict[str, str], list[Json]]:
    """A selector where one will do: node auto-provisioning and the KubeRay TPU webhook read nothing else."""
    selected = {key: values[0] for key, values in place.items() if len(values) == 1 and values[0] is not None}
    return selected, [expression(key, values) for key, values in place.items() if key not in selected]


def _preferring(pod: Json, place: Place) -> Json:
    """The scheduler would spread one-host pods over idle slices, and so spoil them for gangs."""
    path = (*_AFFINITY, "nodeAffinity", PREFERRED)
    theirs = get(pod, path) or []
    ours = [{"weight": 100, "preference": {"matchExpressions": [expression(*item)]}} for item in place.items()]
    result: Json = put(pod, path, [*theirs, *(each for each in ours if each not in theirs)]) if ours else pod
    return result


def _is_part_of_pool(key: str) -> bool:
    return key == names.NODE_POOL or names.is_sub_slice_label(key)


def _without(term: Json, expressions: list[Json]) -> Json:
    kept = list(reversed(term.get("matchExpressions") or ()))
    for each in expressions:
        if each in kept:
            kept.remove(each)
    return put_or_prune(term, ("matchExpressions",), kept[::-1])


def _is_exclusivity(term: Json) -> bool:
    selector = str(term.get("labelSelector"))
    return term.get("topologyKey") == names.NODE_POOL and any(label in selector for label in _EXCLUSIVE_LABELS)
