"""The values that a pod's node labels may have, from the annotations that list them and from its own selector.

The accelerator comes first, then the kind of capacity, then the node constraints. `shapes.py` adds the topologies.
"""

from difflib import get_close_matches

from msgspec import Struct

from webhook.core import names, selectors
from webhook.core.inventory.snapshot import Facts
from webhook.core.providers import capacity, models, tpu
from webhook.core.providers.cloud import Cloud
from webhook.core.providers.gke import hardware, warden
from webhook.core.providers.table import MODEL_LABELS, POOL_LABELS, Models
from webhook.core.reasons import Remarks, Why, because
from webhook.core.render.affinity import lift
from webhook.core.tree import EMPTY
from webhook.core.workloads.ask import Ask, Values
from webhook.core.workloads.podsets import PodSet

Lists = dict[str, Values]
# A default model or kind of capacity could contradict a pod that selects one of these.
_PARTICULAR_NODES = (*POOL_LABELS, names.HOSTNAME, names.INSTANCE_TYPE, *hardware.OWN_FALLBACK)


class Listed(Struct, frozen=True):
    lists: Lists
    model_key: str = ""  # Set where the models were asked for by name.
    cleared: tuple[str, ...] = ()  # Its own selectors that the list of capacity takes the place of.


def listed_for(pods: PodSet, defaults: Ask, remarks: Remarks) -> Listed:
    ask = pods.ask
    constraints = _constraints(pods, defaults, remarks)
    if not (ask.accelerators or ask.capacity or defaults.accelerators or defaults.capacity):
        return Listed(constraints)
    accelerators = _accelerators(pods, defaults, constraints, remarks)
    kinds, cleared = _capacity(pods, defaults, constraints, remarks)
    # What the workload itself asks for by name outweighs a default constraint.
    named = {*accelerators, *(capacity.keys_of(pods.workload.cloud.provider) if kinds else ())}
    rest = {key: values for key, values in constraints.items() if key not in named or ask.constraints}
    return Listed(accelerators | kinds | rest, next(iter(accelerators), ""), cleared)


def implied_for(pods: PodSet, lists: Lists, facts: Facts) -> Lists:
    """Several values in its own affinity are alternatives too. Under Warden, an accelerator must be named as well."""
    is_tpu = pods.need.resource == tpu.RESOURCE
    if not (pods.terms or (is_tpu and facts.warden)):
        return {}
    routes, found = selectors.routes(pods.template.selector, pods.terms), {}
    written = [each for term in pods.terms for each in term.get("matchExpressions") or ()]
    for key in warden.keys_for(pods.need.resource):
        possible = selectors.possible_values(key, routes) or ()
        values = [
            value for each in written if each["key"] == key for value in each.get("values") or () if value in possible
        ]
        is_listed = key in lists or (key == tpu.TOPOLOGY and pods.ask.topologies)
        if values and not is_listed and pods.baseline(key) is None:
            found[key] = tuple(dict.fromkeys(values))
    is_open = not (tpu.MODEL in (*lists, *found) or pods.baseline(tpu.MODEL) or pods.queued)
    if is_tpu and facts.warden and is_open and not warden.is_exempt(pods.template.selector, {}):
        on_nodes = pods.workload.cloud.on_nodes.get(tpu.MODEL, ())
        allowed = tuple(
            each for each in on_nodes if any(route.get(tpu.MODEL, selectors.ANY_VALUE).admits(each) for route in routes)
        )
        found |= {tpu.MODEL: allowed} if allowed else {}
    return dict(found)


def lifted(pods: PodSet, lists: Lists, cleared: tuple[str, ...] = ()) -> dict[str, str]:
    """The baselines in the user's affinity that stand in the way of these lists, or of labels that are left open."""
    if not pods.terms:
        return EMPTY
    found = {key: selectors.one_value_in(key, pods.terms) for key in (*lists, *cleared)}
    return {key: value for key, value in found.items() if value is not None and lists.get(key) != (value,)}


def own_routes(pods: PodSet, lists: Lists, cleared: tuple[str, ...] = ()) -> list[dict[str, selectors.Bounds]]:
    """What the user's selector and affinity allow, apart from the labels that we choose."""
    selector = {key: value for key, value in pods.template.selector.items() if key not in lists and key not in cleared}
    return selectors.routes(selector, lift(pods.terms, lifted(pods, lists, cleared)))


def without_excluded(pods: PodSet, key: str, values: Values, remarks: Remarks, annotation: str | None) -> Values:
    """The values that the pod's own affinity allows. If an annotation gave them, to allow none is a contradiction."""
    if not pods.terms or selectors.one_value_in(key, pods.terms) == values[0]:
        return values
    allowed = [route.get(key, selectors.ANY_VALUE) for route in selectors.routes({}, pods.terms)]
    kept = tuple(value for value in values if any(bounds.admits(value) for bounds in allowed))
    for value in values:
        if value not in kept:
            remarks.note(key, value, "dropped", because(Why.AFFINITY_EXCLUDES))
    if annotation and not kept:
        remarks.deny(Why.AFFINITY_EXCLUDES_ALL, annotation=annotation, key=key, values=values)
    return kept


def _constraints(pods: PodSet, defaults: Ask, remarks: Remarks) -> Lists:
    if pods.ask.constraints is None:
        if not defaults.constraints:
            return {}
        said = pods.selected_keys()
        return {key: values for key, values in defaults.constraints.items() if key not in said}
    lists = {
        key: kept
        for key, values in pods.ask.constraints.items()
        if values and (kept := _merged(pods, names.ASK_CONSTRAINTS, key, values, remarks))
    }
    # Each list may suit some term of the pod's affinity, and still no one term suit them all.
    if pods.terms and lists and not any(_allows(route, lists) for route in own_routes(pods, lists)):
        remarks.deny(Why.NO_TERM_ALLOWS)
    return lists


def _allows(route: dict[str, selectors.Bounds], lists: Lists) -> bool:
    return all(any(map(route.get(key, selectors.ANY_VALUE).admits, values)) for key, values in lists.items())


def _merged(pods: PodSet, annotation: str, key: str, values: Values, remarks: Remarks) -> Values:
    baseline = pods.baseline(key)
    if baseline is not None:
        # One short name may stand for several values.
        written = {models.short_name(each or "") for each in values} if annotation == names.ASK_ACCELERATOR else values
        if len(written) == 1 and baseline not in values:
            remarks.deny(Why.SELECTOR_DIFFERS, annotation=annotation, key=key, values=values, selected=baseline)
            return ()
        values = tuple(dict.fromkeys((baseline, *values)))
    return without_excluded(pods, key, values, remarks, annotation)


def _accelerators(pods: PodSet, defaults: Ask, constraints: Lists, remarks: Remarks) -> Lists:
    asked, cloud = pods.ask.accelerators, pods.workload.cloud
    wanted = defaults.accelerators if asked is None else asked
    if not wanted:
        return {}
    said = {*pods.selected_keys(), *(constraints if pods.ask.constraints else ())}
    resource = pods.need.resource or models.RESOURCE_OF.get(models.short_name(wanted[0].lower()), "")
    label = cloud.models_for(resource, said)
    if asked is None:
        is_said = not said.isdisjoint((*MODEL_LABELS, *hardware.MODEL_PARTICULARS, *_PARTICULAR_NODES))
        values = () if is_said else _values(pods, wanted, label, Remarks())
        return {label.key: values} if label and values else {}
    if label and label.key in (pods.ask.constraints or ()):
        remarks.deny(Why.LISTED_TWICE, annotation=names.ASK_ACCELERATOR, key=label.key)
        return {}
    values = _values(pods, wanted, label, remarks)
    if label and cloud.is_in_doubt and label.key not in (*cloud.on_nodes, *said) and not pods.earlier:
        remarks.warn(Why.MODEL_LABEL_ASSUMED, key=label.key)
    kept = label and values and _merged(pods, names.ASK_ACCELERATOR, label.key, values, remarks)
    return {label.key: kept} if label and kept else {}


def _values(pods: PodSet, wanted: tuple[str, ...], label: Models | None, remarks: Remarks) -> Values:
    cloud = pods.workload.cloud
    on_nodes = (*cloud.on_nodes.get(label.key, ()), *filter(None, [pods.baseline(label.key)])) if label else ()
    found: list[str] = []
    dropped = []
    for name in wanted:
        known = name.lower() if name.lower() in models.RESOURCE_OF else _short_name_in(cloud, name)
        if label and name.lower() in models.RESOURCE_OF:
            values = models.values_of(name.lower(), label, on_nodes)
        elif label and (name in on_nodes or name in models.all_values(label)):
            values = (name,)
        elif known:  # It is spelt as under another label.
            values = models.values_of(known, label, on_nodes) if label else ()
        else:
            remarks.deny(Why.NO_SUCH_MODEL, name=name, nearest=_nearest(name, on_nodes))
            continue
        found += values
        if not values:
            is_other = not label or models.RESOURCE_OF.get(known or "", label.resource) != label.resource
            why = Why.OTHER_RESOURCE if is_other else Why.MODEL_UNLABELLED
            dropped.append((name, because(why, name=name, resource=pods.need.resource, key=label and label.key)))
    for name, reason in dropped:
        left = tuple(dict.fromkeys(map(models.short_name, found)))
        remarks.drop("accelerator", name, reason, names.ASK_ACCELERATOR, left)
    # Other builds of a model come last: a pool of one may yet be added, but nobody should wait for it.
    named = [name.lower() for name in wanted if label and name.lower() in label.spellings]
    return tuple(
        dict.fromkeys([*found, *(value for name in named if label for value in label.spellings[name].split())])
    )


def _short_name_in(cloud: Cloud, value: str) -> str | None:
    is_real = value in models.KNOWN_VALUES or any(value in values for values in cloud.on_nodes.values())
    return models.short_name(value) if is_real else None


def _nearest(name: str, on_nodes: tuple[str, ...]) -> str:
    known = {each.lower(): each for each in (*models.KNOWN_VALUES, *on_nodes, *models.RESOURCE_OF)}
    return known[get_close_matches(name.lower(), known, n=1, cutoff=0)[0]]


def _capacity(pods: PodSet, defaults: Ask, constraints: Lists, remarks: Remarks) -> tuple[Lists, tuple[str, ...]]:
    asked, provider = pods.ask.capacity, pods.workload.cloud.provider
    wanted = defaults.capacity if asked is None else asked
    if not wanted:
        return {}, ()
    telling = capacity.keys_of(provider)
    twice = sorted(telling.intersection(pods.ask.constraints or ()))
    if asked is None and (twice or not pods.selected_keys().isdisjoint((*telling, *_PARTICULAR_NODES))):
        return {}, ()
    if twice:
        remarks.deny(Why.LISTED_TWICE, annotation=names.ASK_CAPACITY, key=twice[0])
        return {}, ()
    kinds = tuple(kind for kind in wanted if kind in (provider.capacity or (capacity.ORDINARY,)))
    for kind in (each for each in asked or () if each not in kinds):
        reason = because(Why.CAPACITY_UNLABELLED, kind=kind, provider=provider.name)
        remarks.drop("capacity", kind, reason, names.ASK_CAPACITY, kinds)
    if not (kinds and provider.capacity):
        return {}, ()
    selected = {key: value for key in sorted(telling) if (value := pods.baseline(key)) is not None}
    baseline = capacity.kind_of(provider, selected) if selected else None
    if baseline and len(kinds) == 1 and kinds != (baseline,):
        remarks.deny(
            Why.SELECTOR_DIFFERS, annotation=names.ASK_CAPACITY, key="capacity", values=kinds, selected=baseline
        )
    kinds = tuple(dict.fromkeys((baseline, *kinds))) if baseline else kinds
    particulars = provider.capacity[baseline].particulars if baseline else ()
    cleared = tuple(key for key in selected if key not in particulars) if len(kinds) > 1 else ()
    return {capacity.label_of(provider): kinds}, cleared
