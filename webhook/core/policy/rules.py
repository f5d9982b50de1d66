"""What each rule of a policy forbids. Narrowing and judging both ask here."""

from collections.abc import Iterator

from msgspec import Struct

from webhook.core import names
from webhook.core.policy.spec import Rules
from webhook.core.providers.gke import hardware


class LabelRule(Struct, frozen=True):
    name: str
    key: str
    values: tuple[str, ...]
    excludes: bool = False  # The values are the forbidden ones, and not the allowed.
    on_hardware: bool = False  # Kueue may fill this label in later.

    def forbids(self, value: str | None) -> bool:
        return (value in self.values) == self.excludes


def label_rules(rules: Rules, resource: str) -> Iterator[LabelRule]:
    """Those in force for a pod that asks for this accelerator resource, or for none with ""."""
    if rules.exclude_node_pools:
        yield LabelRule("excludeNodePools", names.NODE_POOL, rules.exclude_node_pools, excludes=True)
    for key, allowed in rules.required_node_labels.items():
        yield LabelRule("requiredNodeLabels", key, allowed)
    if resource in hardware.RESOURCES and rules.allowed_accelerators:
        model = hardware.RESOURCES[resource]
        yield LabelRule("allowedAccelerators", model, rules.allowed_accelerators, on_hardware=True)
    if resource == names.TPU and rules.allowed_topologies:
        yield LabelRule("allowedTopologies", names.TOPOLOGY, rules.allowed_topologies, on_hardware=True)


def is_oversize(rules: Rules, shape: str, job_chips: int) -> bool:
    return rules.max_oversize is not None and hardware.chips_in(shape) > rules.max_oversize * job_chips


def is_too_many(rules: Rules, chips: int) -> bool:
    return rules.max_chips is not None and chips > rules.max_chips
