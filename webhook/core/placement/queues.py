"""What a workload's Kueue queue has to offer: its flavors, their order and their quota."""

from collections.abc import Iterator

from msgspec.structs import replace

from webhook.core import names
from webhook.core.decision import Verdict
from webhook.core.inventory.snapshot import Facts, Flavor
from webhook.core.placement.alternatives import in_turn
from webhook.core.providers import capacity, tpu
from webhook.core.providers.gke.hardware import chips_in
from webhook.core.reasons import Status
from webhook.core.text import shown
from webhook.core.tree import get
from webhook.core.workloads.ask import Values
from webhook.core.workloads.podsets import PodSet
from webhook.core.workloads.wish import Choices


def flavors_of(pods: PodSet, facts: Facts) -> tuple[Flavor, ...]:
    """All those of its queue, in the order that Kueue tries them."""
    path = ("metadata", "labels", names.QUEUE)
    name = get(pods.workload.object, path) or get(pods.template.root, path) or get(pods.template.pod, path)
    return facts.queues.get(f"{pods.workload.namespace}/{name}", ())


def matching(pods: PodSet, lists: dict[str, Values], facts: Facts) -> list[Flavor]:
    """Those that Kueue may pick. It looks only at the labels that a flavor defines."""
    return [flavor for flavor in _for_its_chips(pods, facts) if not _unlisted(pods, lists, flavor)]


def of_unknown_capacity(pods: PodSet, lists: dict[str, Values], facts: Facts) -> str:
    """A flavor that is likely to be on demand, and that nothing can keep Kueue from picking; or ""."""
    provider = pods.workload.cloud.provider
    if capacity.ORDINARY in lists.get(capacity.label_of(provider), (capacity.ORDINARY,)):
        return ""
    flavors = matching(pods, lists, facts)
    return next((each.name for each in flavors if capacity.keys_of(provider).isdisjoint(each.labels)), "")


def with_quota(pods: PodSet, choices: Choices, facts: Facts) -> Choices:
    """Only the values that Kueue could admit now; failing that, ever; failing that, all."""
    for now in (True, False):
        options = [
            option.pins
            for option in in_turn(choices)
            for flavor in matching(pods, option.pins, facts)
            if _quota(pods, flavor, facts, now) >= _chips(pods, option.own if choices.resize else None)
        ]
        if options:
            lists = {
                key: tuple(v for v in values if any(each[key] == (v,) for each in options))
                for key, values in choices.lists.items()
            }
            return replace(choices, lists=lists)
    return choices


def verdicts(pods: PodSet, lists: dict[str, Values], facts: Facts) -> Iterator[Verdict]:
    chips, is_chosen = _chips(pods, None), False
    for flavor in _for_its_chips(pods, facts):
        free = _quota(pods, flavor, facts, now=True)
        status: Status = "no room" if free < chips else "has room" if is_chosen else "chosen"
        reason = f"its quota has {free:g} chips free, and the workload takes {chips}"
        if flavor.may_borrow:
            status, reason = status if free >= chips else "listed", f"{reason}; it may borrow from its cohort"
        if key := _unlisted(pods, lists, flavor):
            status, reason = "dropped", f"the workload does not accept its {shown(key)}"
        is_chosen |= status == "chosen"
        yield Verdict(pods.template.name, f"flavor {shown(flavor.name)}", status, reason)


def _for_its_chips(pods: PodSet, facts: Facts) -> list[Flavor]:
    return [each for each in flavors_of(pods, facts) if not each.quota or pods.need.resource in each.quota]


def _unlisted(pods: PodSet, lists: dict[str, Values], flavor: Flavor) -> str:
    """The label for which the flavor has a value that the pods do not accept, or ""."""
    provider = pods.workload.cloud.provider
    telling = capacity.keys_of(provider) if capacity.label_of(provider) in lists else ()
    for key, value in flavor.labels.items():
        if key in telling:
            if capacity.kind_of(provider, flavor.labels) not in lists[capacity.label_of(provider)]:
                return key
        elif value not in lists.get(key, (pods.baseline(key) or value,)):
            return key
    return ""


def _quota(pods: PodSet, flavor: Flavor, facts: Facts, now: bool) -> float:
    inventory = facts.on(pods.workload.occasion).inventory
    resource, used = pods.need.resource, inventory.quota_used if inventory else {}
    if flavor.may_borrow and not now:
        return float("inf")
    taken = used.get(flavor.queue, {}).get((flavor.name, resource), 0) if now else 0
    return max(0, flavor.quota.get(resource, float("inf")) - taken)


def _chips(pods: PodSet, resized_to: str | None) -> int:
    """Of one admission. Kueue takes the replicas of a Job or a Ray group together, and other replicas one by one."""
    slot = pods.template.slot
    copies = pods.template.copies if slot.job or slot.min_copies else 1
    is_resized = resized_to and pods.need.resource == tpu.RESOURCE
    return copies * (chips_in(resized_to or "") if is_resized else pods.need.chips * max(1, pods.need.pods))
