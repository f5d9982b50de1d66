"""Under an enforced policy: dropping the choices that its rules forbid, and adding what they require.

Where nothing would be left, the template stays as it is, so that the judge can say what is wrong with it.
"""

from msgspec.structs import replace

from webhook.core.placement.lists import own_routes
from webhook.core.placement.options import Options
from webhook.core.policy.judge import is_filled_in_later, total_chips
from webhook.core.policy.rules import LabelRule, is_oversize, is_too_many, label_rules
from webhook.core.policy.spec import Policy, Rules
from webhook.core.providers import tpu
from webhook.core.providers.cloud import DEFAULT_CLOUD, Cloud
from webhook.core.providers.gke.hardware import chips_in, clean_shape
from webhook.core.providers.models import short_name
from webhook.core.providers.table import MODEL_LABELS
from webhook.core.reasons import Remarks, Why, because
from webhook.core.render.words import choice_text
from webhook.core.selectors import ANY_VALUE, Bounds, possible_values
from webhook.core.workloads.ask import Values
from webhook.core.workloads.podsets import Asked, PodSet, Written
from webhook.core.workloads.wish import Choices

Forbidden = dict[str, dict[str | None, str]]  # By label and value: the rule.


def narrow(pods: PodSet, written: Written, options: Options, policy: Policy, warden: bool, remarks: Remarks) -> Options:
    rules, resource, cloud = policy.rules, pods.need.resource, pods.workload.cloud
    choices, forbidden = allowed_beside(pods, written, options.choices, rules)
    for key, dropped in forbidden.items():
        # Warn of what the user named. What `*` or a default added goes quietly.
        said = pods.ask.topologies if key == tpu.TOPOLOGY else (pods.ask.constraints or {}).get(key)
        if key in MODEL_LABELS and pods.ask.accelerators:
            said = tuple({short_name(value or ""): value for value in reversed(dropped)}.values())
        for value, rule in dropped.items():
            reason = because(Why.FORBIDDEN, policy=policy.name, rule=rule)
            remarks.note(key, value, "dropped", reason)
            if value in (pods.baseline(key) or "", *(said or ())):
                remarks.warn(Why.DROPPED, choice=choice_text(key, (value,)), left=choices.lists[key], reason=reason)
    pools = tuple(each for each in options.open_pools if not _forbidding(choices, rules, resource, 1, each))
    options = replace(options, choices=choices, open_pools=pools)
    if options.dynamic and not pods.queued and (rules.allowed_topologies or rules.max_oversize is not None):
        options = options.with_open_pools()  # To leave the pool open would break either rule.
    if not (rules.required_node_labels or rules.exclude_node_pools or pods.queued):
        return options
    if rules.exclude_node_pools and not cloud.pools and resource and not pods.workload.owner:
        remarks.warn(Why.NO_POOL_LABEL)
    listed = {key: Bounds(frozenset(values)) for key, values in choices.lists.items()}
    routes = [route | listed for route in own_routes(pods, choices.lists, options.cleared)]
    required = dict(rules.required_node_labels) | _bounds_for_kueue(pods, options, rules, warden, routes)
    return replace(options, required=_needed(required, routes), barred=_barred(rules, routes, cloud))


def allowed_beside(pods: PodSet, written: Written, choices: Choices, rules: Rules) -> tuple[Choices, Forbidden]:
    if choices.resize and rules.max_chips is not None and len(written.templates) > 1:
        rules = replace(rules, max_chips=_share(pods, written, rules.max_chips) * pods.template.copies)
    return allowed_choices(choices, rules, pods.need.resource, pods.template.copies, pods.workload.cloud)


def _share(pods: PodSet, written: Written, chips: int) -> int:
    """For one slice. Those that are resized share equally what the rest leave, but each gets its smallest size."""
    chips -= total_chips([each.template for each in written.templates if not each.ask.resize])
    resized = sorted((each for each in written.templates if each.ask.resize), key=_fewest_chips, reverse=True)
    slices = sum(each.template.copies for each in resized)
    for each in resized:
        if (fewest := _fewest_chips(each)) * slices <= chips:
            break
        if each.template.path == pods.template.path:
            return fewest
        chips, slices = chips - fewest * each.template.copies, slices - each.template.copies
    return chips // max(1, slices)


def _fewest_chips(asked: Asked) -> int:
    shapes = map(clean_shape, (*(asked.ask.topologies or ()), asked.template.selector.get(tpu.TOPOLOGY)))
    return min(map(chips_in, filter(None, shapes)), default=0)


def allowed_choices(
    choices: Choices, rules: Rules, resource: str, copies: int, cloud: Cloud
) -> tuple[Choices, Forbidden]:
    in_force = list(label_rules(rules, resource, cloud, choices.lists))
    lists, forbidden = {}, {}
    for key, values in choices.lists.items():
        if key == tpu.TOPOLOGY:
            found = {value: _forbidding(choices, rules, resource, copies, value) for value in values}
        else:
            found = {value: _breaking(in_force, key, value) for value in values}
        if any(found.values()) and not all(found.values()):
            lists[key] = tuple(value for value in values if not found[value])
            forbidden[key] = {value: rule for value, rule in found.items() if rule}
    if choices.wider:
        wider = tuple(shape for shape in choices.wider if not _forbidding(choices, rules, resource, copies, shape))
        choices = replace(choices, wider=wider)
    return choices.narrowed(lists), forbidden


def _breaking(in_force: list[LabelRule], key: str, value: str | None) -> str:
    return next((rule.name for rule in in_force if rule.key == key and rule.forbids(value)), "")


def _forbidding(choices: Choices, rules: Rules, resource: str, copies: int, shape: str | None) -> str:
    """The rule that forbids a topology, or ""."""
    rule = _breaking(list(label_rules(rules, resource, DEFAULT_CLOUD)), tpu.TOPOLOGY, shape)
    if rule or shape is None or resource != tpu.RESOURCE:
        return rule
    if choices.resize:
        return "maxChips" if is_too_many(rules, chips_in(shape) * copies) else ""
    return "maxOversize" if choices.own and is_oversize(rules, shape, chips_in(choices.own)) else ""


def _bounds_for_kueue(
    pods: PodSet, options: Options, rules: Rules, warden: bool, routes: list[dict[str, Bounds]]
) -> dict[str, tuple[str, ...]]:
    """What is left to Kueue is bounded too, so that it does not pick a flavor that will be refused."""
    workload, template = pods.workload, pods.template
    left_to_kueue = pods.need.chips and pods.queued and is_filled_in_later(workload, workload.object, template)
    if left_to_kueue and not (warden or options.dynamic or pods.is_child):
        # A declared shape may be a dynamic slice, whose idle nodes have no topology to bound.
        unbounded = tpu.TOPOLOGY if tpu.OWN_SHAPE in template.annotations else None
        return {
            rule.key: rule.values
            for rule in label_rules(rules, pods.need.resource, workload.cloud, routes[0] if routes else ())
            if rule.on_hardware and rule.key != unbounded and possible_values(rule.key, routes) is None
        }
    if pods.earlier and pods.earlier.queued:
        return {key: tuple(filter(None, values)) for key, values in pods.earlier.affinity.required.items()}
    return {}


def _needed(required: dict[str, tuple[str, ...]], routes: list[dict[str, Bounds]]) -> dict[str, Values]:
    return {
        key: allowed
        for key, allowed in required.items()
        if (possible := possible_values(key, routes)) is None or (possible & set(allowed) and possible - set(allowed))
    }


def _barred(rules: Rules, routes: list[dict[str, Bounds]], cloud: Cloud) -> dict[str, tuple[str, ...]]:
    excluded = rules.exclude_node_pools
    barred: dict[str, tuple[str, ...]] = {}
    for key in cloud.pools:
        pools = [route.get(key, ANY_VALUE) for route in routes]
        reaches_one = any(bounds.admits(pool) for bounds in pools for pool in excluded)
        leaves_one = any(bounds.narrowed("NotIn", excluded).only != frozenset() for bounds in pools)
        barred |= {key: excluded} if reaches_one and leaves_one else {}
    return barred
