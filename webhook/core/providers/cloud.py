"""Which labels one cluster uses for pools, models and domains. It is told by its nodes, with no setting."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke
from webhook.core.providers.table import (
    ALL_MODELS,
    BY_NAME,
    DOMAIN_LABELS,
    GKE,
    MAKERS,
    MODEL_LABELS,
    POOL_LABELS,
    PROVIDERS,
    RESOURCES,
    Models,
    Provider,
    provider_of,
)
from webhook.core.sharing import shared

_TELLING_KEYS = frozenset((*POOL_LABELS, *(key for keys in DOMAIN_LABELS.values() for key in keys)))


class Sort(Struct, frozen=True, gc=False):
    """All that one node tells. A cluster of any size has few sorts of node."""

    provider: str
    resource: str
    chips: int
    models: tuple[tuple[str, str], ...]  # Labels and their values.
    topology: str | None
    keys: frozenset[str]  # Its pool and domain labels.
    formed_on_demand: bool
    parts: frozenset[str]  # Its sub-slice labels.
    has_own_parts: bool  # If not, it has them only in the index.

    @property
    def model(self) -> str | None:
        return self.models[0][1] if self.models else None


class Cloud(Struct, frozen=True, eq=False):
    provider: Provider
    models: dict[str, Models]  # By resource.
    domains: dict[str, str]  # By name.
    pools: tuple[str, ...]  # Every label that may name a pool.
    on_nodes: dict[str, tuple[str, ...]] = {}  # The values of each model label.
    by_topology: dict[str, tuple[Sort, ...]] = {}
    is_in_doubt: bool = False  # It has nodes, and they leave open which label a new GPU node will have.

    def models_for(self, resource: str, selected: Collection[str] = ()) -> Models | None:
        """A pod that selects its model by some other label keeps to that one."""
        usual = self.models.get(resource)
        if usual is None or usual.key in selected:
            return usual
        return next((each for each in ALL_MODELS if each.key in selected and each.resource == resource), usual)


def sort_of(name: str, labels: Mapping[str, str], resource: str, chips: int) -> Sort:
    provider = provider_of(name, labels)
    parts = [key for key in labels if tpu.is_sub_slice_label(key)] if resource == tpu.RESOURCE else []
    return shared(
        Sort(
            provider.name if provider else "",
            resource,
            chips,
            tuple([(key, labels[key]) for key in MODEL_LABELS if key in labels]),
            labels.get(tpu.TOPOLOGY),
            _TELLING_KEYS.intersection(labels),
            labels.get(gke.TOPOLOGY_MODE) == gke.ON_DEMAND,
            frozenset(parts),
            bool(parts) and tpu.is_real_part(labels[parts[0]]),
        )
    )


def cloud_of(sorts: Mapping[Sort, int] = {}, assumed: str | None = None) -> Cloud:
    """From the number of nodes of each sort. `assumed` names the provider where no node tells."""
    told: Counter[str] = Counter()
    for sort, nodes in sorts.items():
        told[sort.provider] += nodes
    rows = sorted((each for each in PROVIDERS if each.name in told), key=lambda row: (row in MAKERS, -told[row.name]))
    provider = rows[0] if rows else BY_NAME[assumed or GKE.name]
    keys = {key for sort in sorts for key in sort.keys}
    on_nodes: dict[str, tuple[str, ...]] = {}
    for label, value in sorted({item for sort in sorts for item in sort.models}):
        on_nodes[label] = (*on_nodes.get(label, ()), value)
    pools = (key for key in POOL_LABELS if key in provider.pools or key in keys)
    return Cloud(
        provider,
        {resource: _models(provider, resource, sorts) for resource in RESOURCES},
        {name: key for name in DOMAIN_LABELS if (key := _domain(provider, name, keys))},
        tuple(key for key in pools if provider.selectable is None or key in provider.selectable),
        on_nodes,
        {
            shape: tuple(sort for sort in sorts if sort.topology == shape)
            for shape in {sort.topology or "" for sort in sorts}
        },
        bool(sorts) and not (rows and provider.models == GKE.models),
    )


def _own_first(provider: Provider) -> Iterable[Provider]:
    return provider, *MAKERS


def _models(provider: Provider, resource: str, sorts: Collection[Sort]) -> Models:
    """The label that the most sorts of node have. The provider's own wins a tie, since its autoscaler knows it."""
    likely = (each for row in _own_first(provider) for each in row.models)
    having = [key for sort in sorts if sort.resource == resource for key, _ in sort.models]
    return max(
        (each for each in (*likely, *ALL_MODELS) if each.resource == resource), key=lambda each: having.count(each.key)
    )


def _domain(provider: Provider, name: str, on_nodes: set[str]) -> str | None:
    likely = [key for row in _own_first(provider) for key in row.domains.get(name, ())]
    is_universal = not any(name in row.domains for row in PROVIDERS)
    usual = next(iter(DOMAIN_LABELS[name] if is_universal else likely), None)
    return next((key for key in (*likely, *DOMAIN_LABELS[name]) if key in on_nodes), usual)


DEFAULT_CLOUD = cloud_of()
