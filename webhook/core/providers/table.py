"""The providers, one row each. A row is all that one needs: pools, models, capacity and domains follow from it.

A cluster may carry the labels of several rows, as EKS does with NVIDIA's. `cloud.py` settles which are used.
"""

from collections.abc import Mapping

from msgspec import Struct

from webhook.core import names
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke
from webhook.core.tree import Json

NVIDIA_GPU = "nvidia.com/gpu"
AMD_GPU = "amd.com/gpu"
NEURON = "aws.amazon.com/neuron"


class Models(Struct, frozen=True):
    """A node label that names the model of an accelerator."""

    key: str
    resource: str
    # By short name: its values, split by spaces. On a node, any value with the short name as a word counts too.
    spellings: dict[str, str]


class Capacity(Struct, frozen=True):
    """One kind of capacity."""

    any_of: tuple[tuple[Json, ...], ...]  # A node is of this kind if it passes all the expressions of one of these.
    taints: tuple[tuple[str, str | None], ...] = ()  # Each a key, and a value or None for any.
    particulars: tuple[str, ...] = ()  # Labels that only such nodes have, by which a pod picks among them.


class Provider(Struct, frozen=True):
    name: str
    marks: tuple[str, ...]  # A node with any of these labels is one of its own.
    pools: tuple[str, ...] = ()  # The labels that name a node's pool.
    models: tuple[Models, ...] = ()
    capacity: dict[str, Capacity] = {}  # A node is of the first kind that it passes.
    domains: dict[str, tuple[str, ...]] = {}  # By name: the labels that may mark one, best first.
    node_prefix: str = ""  # What its nodes' names begin with, if their labels do not tell.
    selectable: tuple[str, ...] | None = None  # The only labels that it lets a pod select.


def _is(key: str, *values: str) -> Json:
    return {"key": key, "operator": "In", "values": list(values)}


def _is_not(key: str, *values: str) -> Json:
    return {"key": key, "operator": "NotIn", "values": list(values)}


def _each(*expressions: Json) -> tuple[tuple[Json, ...], ...]:
    return (expressions,)


def _either(*expressions: Json) -> tuple[tuple[Json, ...], ...]:
    return tuple((each,) for each in expressions)


def _as_named(*short_names: str, case: str = "lower") -> dict[str, str]:
    return {name: getattr(name, case)() for name in short_names}


TPU_MODELS = Models(
    tpu.MODEL,
    tpu.RESOURCE,
    {
        "v3": "tpu-v3-slice",
        "v4": "tpu-v4-podslice",
        "v5e": "tpu-v5-lite-podslice",
        "v5p": "tpu-v5p-slice",
        "v6e": "tpu-v6e-slice",
        "tpu7": "tpu7",
        "tpu7x": "tpu7x",
    },
)
_GKE_GPUS = Models(
    gke.GPU_ACCELERATOR,
    NVIDIA_GPU,
    {
        "t4": "nvidia-tesla-t4",
        "l4": "nvidia-l4",
        "a100": "nvidia-tesla-a100 nvidia-a100-80gb",
        "h100": "nvidia-h100-80gb nvidia-h100-mega-80gb",
        "h200": "nvidia-h200-141gb",
        "b200": "nvidia-b200",
        "gb200": "nvidia-gb200",
        "gb300": "nvidia-gb300",
        "rtx-pro-6000": "nvidia-rtx-pro-6000",
    },
)
_GKE_CAPACITY = {
    "spot": Capacity(_each(_is(gke.SPOT, "true")), ((gke.SPOT, "true"),)),
    "flex-start": Capacity(
        _each(_is(gke.FLEX_START, "true")), ((gke.FLEX_START, "true"), (gke.QUEUED, "true")), (gke.QUEUED,)
    ),
    "reserved": Capacity(
        _each({"key": gke.RESERVATION, "operator": "Exists"}), (), (gke.RESERVATION, *gke.RESERVATION_DETAILS)
    ),
}
_GKE_ON_DEMAND = (
    _is_not(gke.SPOT, "true"),
    _is_not(gke.FLEX_START, "true"),
    {"key": gke.RESERVATION, "operator": "DoesNotExist"},
)

GKE = Provider(
    "gke",
    marks=(gke.NODE_POOL, gke.GPU_ACCELERATOR, tpu.MODEL),
    pools=(gke.NODE_POOL,),
    models=(TPU_MODELS, _GKE_GPUS, Models(gke.GPU_ACCELERATOR, AMD_GPU, {})),
    capacity=_GKE_CAPACITY | {"on-demand": Capacity(_each(*_GKE_ON_DEMAND, _is_not(gke.PREEMPTIBLE, "true")))},
    # On the rack-scale models, a subblock is one NVLink domain.
    domains={"host": (gke.HOST,), "subblock": (gke.SUBBLOCK,), "block": (gke.BLOCK,), "nvlink": (gke.SUBBLOCK,)},
)

_KARPENTER_POOL = "karpenter.sh/nodepool"
_KARPENTER_KIND = "karpenter.sh/capacity-type"
_EKS_GROUP = "eks.amazonaws.com/nodegroup"
_EKS_KIND = "eks.amazonaws.com/capacityType"
_EKS_GPUS = _as_named("t4", "l4", "l40s", "a10g", "a100", "h100", "h200", "b200", "b300", "gb200") | {
    "rtx-pro-6000": "rtx-pro-server-6000"
}
_AKS_SPOT = "kubernetes.azure.com/scalesetpriority"
_OCI_PREEMPTIBLE = "oci.oraclecloud.com/oke-is-preemptible"
_NVIDIA_PRODUCT = "nvidia.com/gpu.product"
_AMD_PRODUCT = "amd.com/gpu.product-name"
_CLIQUE = "nvidia.com/gpu.clique"

# The first row that a node matches is its provider.
PROVIDERS = (
    Provider(
        "gke-autopilot",
        marks=GKE.marks,
        node_prefix="gk3-",
        models=GKE.models,
        capacity=_GKE_CAPACITY | {"on-demand": Capacity(_each(*_GKE_ON_DEMAND))},
        selectable=(
            *(tpu.MODEL, tpu.TOPOLOGY, gke.GPU_ACCELERATOR, gke.ACCELERATOR_COUNT),
            *(gke.COMPUTE_CLASS, gke.MACHINE_FAMILY, names.ZONE, names.REGION),
            *(gke.SPOT, gke.FLEX_START, gke.RESERVATION),
        ),
    ),
    GKE,
    Provider(
        "eks",
        marks=(
            _EKS_GROUP,
            "eks.amazonaws.com/compute-type",
            "karpenter.k8s.aws/ec2nodeclass",
            "topology.k8s.aws/zone-id",
        ),
        pools=(_KARPENTER_POOL, _EKS_GROUP),
        models=(
            Models("karpenter.k8s.aws/instance-gpu-name", NVIDIA_GPU, _EKS_GPUS),
            Models("eks.amazonaws.com/instance-gpu-name", NVIDIA_GPU, _EKS_GPUS),
            Models(
                "karpenter.k8s.aws/instance-accelerator-name",
                NEURON,
                _as_named("inferentia", "inferentia2", "trainium", "trainium2"),
            ),
        ),
        capacity={
            "spot": Capacity(_either(_is(_KARPENTER_KIND, "spot"), _is(_EKS_KIND, "SPOT"))),
            "reserved": Capacity(
                _either(_is(_KARPENTER_KIND, "reserved"), _is(_EKS_KIND, "CAPACITY_BLOCK")),
                particulars=("karpenter.k8s.aws/capacity-reservation-id", "eks.amazonaws.com/capacity-reservation-id"),
            ),
            "on-demand": Capacity(_either(_is(_KARPENTER_KIND, "on-demand"), _is(_EKS_KIND, "ON_DEMAND"))),
        },
        domains={
            "nvlink": (_CLIQUE, "topology.k8s.aws/ultraserver-id"),
            "subblock": ("topology.k8s.aws/network-node-layer-3",),
            "block": ("topology.k8s.aws/network-node-layer-2",),
        },
    ),
    Provider(
        "aks",
        marks=("kubernetes.azure.com/agentpool", "kubernetes.azure.com/cluster", "karpenter.azure.com/aksnodeclass"),
        pools=(_KARPENTER_POOL, "kubernetes.azure.com/agentpool"),
        models=(
            Models(
                "karpenter.azure.com/sku-gpu-name",
                NVIDIA_GPU,
                _as_named("t4", "a10", "a100", "h100", "h200", case="upper"),
            ),
        ),
        capacity={
            "spot": Capacity(_each(_is(_AKS_SPOT, "spot")), ((_AKS_SPOT, "spot"),)),
            "on-demand": Capacity(_each(_is_not(_AKS_SPOT, "spot"))),
        },
    ),
    Provider(
        "coreweave",
        marks=("compute.coreweave.com/node-pool", "gpu.nvidia.com/class"),
        pools=("compute.coreweave.com/node-pool",),
        models=(
            Models(
                "gpu.nvidia.com/class",
                NVIDIA_GPU,
                _as_named("l40s", "h200", "b200", "gb200", case="upper")
                | {"a100": "A100_NVLINK_80GB A100_PCIE_80GB", "h100": "H100 H100_NVLINK_80GB"},
            ),
        ),
        domains={
            "nvlink": ("ds.coreweave.com/nvlink.domain",),
            "subblock": ("backend.coreweave.cloud/leafgroup",),
            "block": ("backend.coreweave.cloud/fabric",),
        },
    ),
    Provider(
        "oci",
        marks=(
            "oke.oraclecloud.com/pool.name",
            "oci.oraclecloud.com/node.info.managed",
            "oci.oraclecloud.com/fault-domain",
        ),
        pools=("oke.oraclecloud.com/pool.name",),
        capacity={
            "spot": Capacity(_each(_is(_OCI_PREEMPTIBLE, "true")), ((_OCI_PREEMPTIBLE, None),)),
            "on-demand": Capacity(_each(_is_not(_OCI_PREEMPTIBLE, "true"))),
        },
        domains={
            "nvlink": ("oci.oraclecloud.com/host.gpu_memory_fabric_id",),
            "subblock": ("oci.oraclecloud.com/rdma.local_block_id",),
            "block": ("oci.oraclecloud.com/rdma.network_block_id",),
        },
    ),
    Provider(
        "nvidia",
        marks=(_NVIDIA_PRODUCT,),
        models=(
            Models(
                _NVIDIA_PRODUCT,
                NVIDIA_GPU,
                {
                    "t4": "Tesla-T4",
                    "l4": "NVIDIA-L4",
                    "l40s": "NVIDIA-L40S",
                    "a10": "NVIDIA-A10",
                    "a10g": "NVIDIA-A10G",
                    "a100": "NVIDIA-A100-SXM4-80GB NVIDIA-A100-SXM4-40GB NVIDIA-A100-80GB-PCIe NVIDIA-A100-PCIE-40GB",
                    "h100": "NVIDIA-H100-80GB-HBM3 NVIDIA-H100-NVL NVIDIA-H100-PCIe",
                    "h200": "NVIDIA-H200 NVIDIA-H200-NVL",
                    "b200": "NVIDIA-B200",
                    "gb200": "NVIDIA-GB200",
                    "gb300": "NVIDIA-GB300",
                    "rtx-pro-6000": "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition",
                },
            ),
        ),
        domains={"nvlink": (_CLIQUE, "accelerator.topograph.run/domain")},
    ),
    Provider(
        "amd",
        marks=(_AMD_PRODUCT,),
        models=(
            Models(
                _AMD_PRODUCT,
                AMD_GPU,
                {
                    "mi300x": "AMD_Instinct_MI300X_OAM",
                    "mi325x": "AMD_Instinct_MI325X",
                    "mi355x": "AMD_Instinct_MI355_OAM AMD_Instinct_MI355X",
                },
            ),
        ),
    ),
)
BY_NAME = {provider.name: provider for provider in PROVIDERS}
# The rows of the chips' makers, whose labels a node may have on any provider.
MAKERS = (BY_NAME["nvidia"], BY_NAME["amd"])

ALL_MODELS = tuple(models for provider in PROVIDERS for models in provider.models)
RESOURCES = tuple(dict.fromkeys(models.resource for models in ALL_MODELS))
MODEL_LABELS = tuple(dict.fromkeys(models.key for models in ALL_MODELS))
POOL_LABELS = tuple(dict.fromkeys(key for provider in PROVIDERS for key in provider.pools))
DOMAIN_LABELS = {
    name: tuple(dict.fromkeys(key for provider in PROVIDERS for key in provider.domains.get(name, ())))
    for name in dict.fromkeys(name for provider in PROVIDERS for name in provider.domains)
} | {"zone": (names.ZONE,)}

# As a level of the index, this stands for whichever of POOL_LABELS a node has. TPU nodes have this very one.
POOL = gke.NODE_POOL

# The drivers that hand out whole chips through DRA, which give their device classes the same names.
DRIVERS = {"gpu.nvidia.com": NVIDIA_GPU, "gpu.amd.com": AMD_GPU, "tpu.google.com": tpu.RESOURCE}
# The kinds of device that are less than a chip.
PARTIAL_DEVICES = ("mig", "amdgpu-partition")
# How the names begin of further resources, whose room is not counted, and which a policy counts as these.
_BY_CLASS = "deviceclass.resource.kubernetes.io/"
OTHER_RESOURCES = {
    **dict.fromkeys(("nvidia.com/mig-", "nvidia.com/gpu.shared", f"{_BY_CLASS}mig.nvidia.com"), NVIDIA_GPU),
    **dict.fromkeys((f"{NEURON}core", f"{NEURON}device"), NEURON),
    **{_BY_CLASS + driver: resource for driver, resource in DRIVERS.items()},
}


def provider_of(name: str, labels: Mapping[str, str]) -> Provider | None:
    """Of a node."""
    for provider in PROVIDERS:
        if name.startswith(provider.node_prefix) and not labels.keys().isdisjoint(provider.marks):
            return provider
    return None


def pool_of(labels: Mapping[str, str]) -> str:
    """A node's pool, or "" if it has none."""
    for key in POOL_LABELS:
        if pool := labels.get(key):
            return pool
    return ""


def model_of(labels: Mapping[str, str]) -> str:
    """A node's model, or "" if no label tells."""
    return next((labels[key] for key in MODEL_LABELS if key in labels), "")


def domain_name(key: str) -> str:
    return next((name for name, keys in DOMAIN_LABELS.items() if key in keys), key)
