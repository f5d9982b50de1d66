"""The scheduler's rules for node selectors, required node affinity and taints."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from msgspec import Struct

from webhook.core.tree import Json

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NODE_TERMS = ("nodeAffinity", REQUIRED, "nodeSelectorTerms")

UNREADY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")

Taint = tuple[str, str, str]  # Key, value, effect.


class _Named(TypedDict):
    key: str
    operator: str


class _Expression(_Named, total=False):
    values: list[str] | None


class Term(TypedDict, total=False):
    matchExpressions: list[_Expression] | None
    matchFields: list[_Expression] | None


class _Terms(TypedDict, total=False):
    nodeSelectorTerms: list[Term] | None


class _Preference(TypedDict, total=False):
    preference: Term | None


class _NodeAffinity(TypedDict, total=False):
    requiredDuringSchedulingIgnoredDuringExecution: _Terms | None
    preferredDuringSchedulingIgnoredDuringExecution: list[_Preference] | None


class _PodAffinity(TypedDict, total=False):
    requiredDuringSchedulingIgnoredDuringExecution: list[Json] | None
    preferredDuringSchedulingIgnoredDuringExecution: list[Json] | None


class Affinity(TypedDict, total=False):
    """What an affinity must convert to before anything here reads it."""

    nodeAffinity: _NodeAffinity | None
    podAffinity: _PodAffinity | None
    podAntiAffinity: _PodAffinity | None


class Bounds(Struct, frozen=True):
    """The values that one label may have. None as a value means that the label is absent."""

    only: frozenset[Any] | None = None  # None: any value, except those below.
    never: frozenset[Any] = frozenset()

    def admits(self, value: str | None) -> bool:
        return value not in self.never and (self.only is None or value in self.only)

    def narrowed(self, operator: str, values: Iterable[Any]) -> Bounds:
        if operator in ("In", "DoesNotExist"):
            listed = frozenset(values if operator == "In" else (None,))
            return Bounds(listed - self.never if self.only is None else listed & self.only)
        barred = frozenset(values if operator == "NotIn" else (None,))
        return Bounds(None, self.never | barred) if self.only is None else Bounds(self.only - barred)


ANY_VALUE = Bounds()


def is_empty(term: Json) -> bool:
    """An empty term matches no node, so adding to it would make it start to match."""
    return not (term.get("matchExpressions") or term.get("matchFields"))


def routes(selector: Mapping[str, Any], terms: list[Json]) -> list[dict[str, Bounds]]:
    """The bounds on each label, once for each ORed term that some node could satisfy."""
    base = {key: Bounds(frozenset((str(value),))) for key, value in selector.items()}
    if not terms:
        return [base]
    found = []
    for term in terms:
        route = dict(base)
        for expression in term.get("matchExpressions") or ():
            key = expression["key"]
            route[key] = route.get(key, ANY_VALUE).narrowed(expression["operator"], expression.get("values") or ())
        if not is_empty(term) and all(bounds.only != frozenset() for bounds in route.values()):
            found.append(route)
    return found


def possible_values(key: str, among: list[dict[str, Bounds]]) -> frozenset[Any] | None:
    """Every value that a matching node may have for a label, or None if it is left open."""
    values: frozenset[Any] = frozenset()
    for route in among:
        only = route.get(key, ANY_VALUE).only
        if only is None:
            return None
        values |= only
    return values


def one_value_in(key: str, terms: list[Json]) -> str | None:
    """The value that every term requires with a one-value `In`, which is a node selector spelt at length."""
    value = None
    for term in terms:
        if is_empty(term):
            continue
        own = [expression for expression in term.get("matchExpressions") or () if expression["key"] == key]
        values: list[str] = own[0].get("values") or [] if len(own) == 1 and own[0]["operator"] == "In" else []
        if len(values) != 1 or value not in (None, values[0]):
            return None
        value = values[0]
    return value


def passes(terms: list[Json], name: str, labels: Mapping[str, str]) -> bool:
    return not terms or any(
        not is_empty(term)
        and all(_holds(each, labels.get(each["key"])) for each in term.get("matchExpressions") or ())
        and all(_holds(each, name) for each in term.get("matchFields") or ())
        for term in terms
    )


def _holds(expression: Json, value: str | None) -> bool:
    operator, values = expression["operator"], expression.get("values") or []
    if operator in ("Gt", "Lt"):
        try:
            excess = int(value or "") - int(values[0])
        except ValueError, IndexError:
            return False
        return excess > 0 if operator == "Gt" else excess < 0
    return ANY_VALUE.narrowed(operator, values).admits(value)


def tolerates(tolerations: Iterable[Json], taint: Taint) -> bool:
    key, value, effect = taint
    return any(
        (each.get("effect") or effect) == effect
        and (each.get("key") or key) == key
        and (each.get("operator") == "Exists" or (each.get("value") or "") == value)
        for each in tolerations
    )
