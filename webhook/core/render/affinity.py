"""Adding our constraints to a pod's affinity, and taking them out again.

Invariant: a node passes the result exactly when it passes the user's own terms and all of ours.
"""

from collections.abc import Collection
from functools import lru_cache

from msgspec import Struct

from webhook.core import names
from webhook.core.providers import capacity
from webhook.core.selectors import NODE_TERMS, PREFERRED, REQUIRED, is_empty, passes
from webhook.core.tree import EMPTY, Json, get, put_or_prune, without_blanks
from webhook.core.workloads.ask import Values
from webhook.core.workloads.templates import MAX_TERMS, UnreadableError, required_terms

_TOP_WEIGHT = 100
# Later choices stay allowed, but share the lowest rank: weights are whole numbers, and `*` lists hundreds.
_MAX_RANKED = 16
_ANY_NODE: Json = {}  # Told by identity from a user's empty term, which matches no node.


class Additions(Struct, frozen=True, omit_defaults=True):
    lifted: dict[str, str] = {}  # The user's one-value `In`s, which a list has taken the place of.
    ranked: dict[str, Values] = {}  # Required, and preferred in this order.
    required: dict[str, Values] = {}
    barred: dict[str, tuple[str, ...]] = {}
    preferred: dict[str, str] = {}
    # Node labels for pod affinity: the gang must share one value, should share one, and keeps it to itself.
    together: tuple[str, ...] = ()
    near: tuple[str, ...] = ()
    apart: tuple[str, ...] = ()
    by_job: bool = False  # Jobs with a generated name share a gang label, so their uid tells them apart.
    # Labels that the user's affinity may not speak of, each with the value that it is taken to have, if any.
    silenced: dict[str, str | None] = {}
    written: Json | None = None  # That affinity, as it was.


NO_ADDITIONS = Additions()


def with_additions(additions: Additions, affinity: Json | None, gang: str, tier: str) -> Json:
    if additions.silenced:
        affinity = _silent_on(additions.silenced, affinity)
    terms = lift(get(affinity, NODE_TERMS) or [], additions.lifted) if affinity else []
    for options in _expressions(additions):
        # `value|~` needs an OR, which only separate terms can say.
        before, terms = terms or [_ANY_NODE], []
        for term in before:
            terms += _and(term, options)
        if len(terms) > MAX_TERMS:
            raise UnreadableError(f"each '~' doubles its affinity terms, which come to over {MAX_TERMS}; use fewer")
    result = put_or_prune(affinity, NODE_TERMS, _distinct(terms))
    for (group, field), ours in _appended(additions, gang, tier):
        lists = result.get(group) or EMPTY
        result[group] = {**lists, field: [*(lists.get(field) or ()), *ours]}
    return result


def without_additions(additions: Additions, affinity: Json | None, gang: str, tier: str) -> Json:
    written = additions.written
    if written and without_blanks(with_additions(additions, written, gang, tier)) == without_blanks(affinity):
        return written
    ours = _expressions(additions)
    lifted = [expression(key, (value,)) for key, value in additions.lifted.items()]
    terms = []
    for term in required_terms(affinity) or [_ANY_NODE]:
        if term is not _ANY_NODE and is_empty(term):
            terms.append(term)
            continue
        kept = list(term.get("matchExpressions") or ())
        for options in ours:
            # From the end, where ours were added: the user may have written the very same expression.
            ends = ((_last_index(kept, option), option) for option in options if all(each in kept for each in option))
            for each in max(ends, key=lambda end: end[0], default=(0, []))[1]:
                del kept[_last_index(kept, [each])]
        keys = {each["key"] for each in kept}
        term = put_or_prune(term, ("matchExpressions",), kept + [each for each in lifted if each["key"] not in keys])
        if is_empty(term):
            terms = []
            break
        terms.append(term)
    result = put_or_prune(affinity, NODE_TERMS, _distinct(terms))
    for path, added in _appended(additions, gang, tier):
        theirs = list(reversed(get(result, path) or ()))
        for each in added:
            if each in theirs:
                theirs.remove(each)
        result = put_or_prune(result, path, theirs[::-1])
    return result


def _silent_on(labels: dict[str, str | None], affinity: Json | None) -> Json:
    def allows(term: Json) -> bool:
        said = [each for each in term.get("matchExpressions") or () if labels.get(each["key"])]
        return not said or passes([{"matchExpressions": said}], "", {key: value or "" for key, value in labels.items()})

    terms = required_terms(affinity)
    result = put_or_prune(affinity, NODE_TERMS, _distinct(lift([*filter(allows, terms)] or terms, labels)))
    preferences = get(affinity, ("nodeAffinity", PREFERRED)) or ()
    kept = [
        each for each in preferences if lift([each.get("preference") or {}], labels) == [each.get("preference") or {}]
    ]
    return put_or_prune(result, ("nodeAffinity", PREFERRED), kept)


def _last_index(expressions: list[Json], among: list[Json]) -> int:
    return max(index for index, each in enumerate(expressions) if each in among)


def lift(terms: list[Json], lifted: Collection[str]) -> list[Json]:
    """The user's terms less their baselines. An empty list admits every node."""
    if not lifted:
        return terms
    result = []
    for term in terms:
        if not is_empty(term):
            kept = [each for each in term.get("matchExpressions") or () if each["key"] not in lifted]
            term = put_or_prune(term, ("matchExpressions",), kept)
            if is_empty(term):
                return []
        result.append(term)
    return result


def and_each(terms: list[Json], expressions: list[Json]) -> list[Json]:
    """The same number of terms, each added to: all that may be done to a pod that exists."""
    for each in expressions:
        terms = [added for term in terms or [_ANY_NODE] for added in _and(term, [[each]])]
    return terms


def _and(term: Json, options: list[list[Json]]) -> list[Json]:
    if term is not _ANY_NODE and is_empty(term):
        return [term]
    return [{**term, "matchExpressions": [*(term.get("matchExpressions") or ()), *option]} for option in options]


def _distinct(terms: list[Json]) -> list[Json]:
    return terms if len(terms) < 2 else [term for index, term in enumerate(terms) if term not in terms[:index]]


def expression(key: str, values: Values) -> Json:
    if values == (None,):
        return {"key": key, "operator": "DoesNotExist"}
    return {"key": key, "operator": "In", "values": list(values)}


def pins(place: dict[str, Values]) -> tuple[dict[str, str], list[Json]]:
    """A selector where one will do: node auto-provisioning and the KubeRay TPU webhook read nothing else."""
    selected, rest = {}, []
    for key, values in place.items():
        for each in capacity.narrowed_to(key, values) if key in capacity.LABELS else [expression(key, values)]:
            if each["operator"] == "In" and len(each["values"]) == 1:
                selected[each["key"]] = each["values"][0]
            else:
                rest.append(each)
    return selected, rest


def _any_of(key: str, values: Values) -> list[list[Json]]:
    if key in capacity.LABELS:
        return capacity.required(key, values)
    if None in values and len(values) > 1:
        return [[expression(key, tuple(value for value in values if value is not None))], [expression(key, (None,))]]
    return [[expression(key, values)]]


def _expressions(additions: Additions) -> list[list[list[Json]]]:
    """All of these must hold, each by any one of its options, and an option by all its expressions."""
    found = [_any_of(key, values) for key, values in (*additions.ranked.items(), *additions.required.items())]
    for key, barred in additions.barred.items():
        found.append([[{"key": key, "operator": "NotIn", "values": list(barred)}]])
    return found


def _appended(additions: Additions, gang: str, tier: str) -> list[tuple[tuple[str, ...], list[Json]]]:
    """What goes on the end of the affinity's other lists."""
    preferences: list[Json] = []
    top = _TOP_WEIGHT
    for key, values in additions.ranked.items():
        if len(values) > 1:
            weights, top = _weights(min(len(values), _MAX_RANKED), top)
            preferences += _preferences(key, values, weights)
    for key, value in additions.preferred.items():
        weights, top = _weights(1, top)
        preferences += _preferences(key, (value,), weights)
    lists: list[tuple[tuple[str, ...], list[Json]]] = [(("nodeAffinity", PREFERRED), preferences)]
    if gang:
        peers: Json = {"labelSelector": {"matchLabels": {names.GANG_LABEL: gang}}}
        # Only rivals of the same priority: the scheduler cannot preempt its way past an anti-affinity.
        rivals: Json = {
            "labelSelector": {
                "matchLabels": {names.TIER_LABEL: tier},
                "matchExpressions": [{"key": names.GANG_LABEL, "operator": "NotIn", "values": [gang]}],
            },
            "namespaceSelector": {},
        }
        if additions.by_job:
            peers["matchLabelKeys"] = [names.JOB_UID]
            del rivals["labelSelector"]["matchExpressions"]
            rivals["mismatchLabelKeys"] = [names.JOB_UID]
        near = [{"weight": _TOP_WEIGHT, "podAffinityTerm": {**peers, "topologyKey": key}} for key in additions.near]
        lists += [
            (("podAffinity", REQUIRED), [{**peers, "topologyKey": key} for key in additions.together]),
            (("podAffinity", PREFERRED), near),
            (("podAntiAffinity", REQUIRED), [{**rivals, "topologyKey": key} for key in additions.apart]),
        ]
    return [each for each in lists if each[1]]


@lru_cache(maxsize=256)
def _preferences(key: str, values: Values, weights: tuple[int, ...]) -> list[Json]:
    return [
        {"weight": weight, "preference": {"matchExpressions": option}}
        for weight, value in zip(weights, values, strict=False)
        for option in (capacity.any_of if key in capacity.LABELS else _any_of)(key, (value,))
    ]


@lru_cache(maxsize=2048)
def _weights(count: int, top: int) -> tuple[tuple[int, ...], int]:
    """Falling weights for one list, and the top weight for the next list, which must count for less.

    The scheduler scales scores so that the best node gets 100. Only ratios matter, so each weight is half
    the last, as far as whole numbers allow.
    """
    top = max(top, count)
    ratio = max(0.5, top ** (-1 / max(1, count - 1)))
    weights = tuple(max(count - rank, round(top * ratio**rank)) for rank in range(count))
    smallest_step = weights[-2] - weights[-1] if count > 1 else top
    return weights, max(1, smallest_step - 1)
