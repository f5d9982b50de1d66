"""Nodes as GKE labels and taints them. These builders need no cluster."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Node = dict[str, Any]

GKE = "cloud.google.com/"

MACHINE_FAMILIES = {
    "tpu-v4-podslice": "ct4p-hightpu",
    "tpu-v5-lite-podslice": "ct5lp-hightpu",
    "tpu-v5p-slice": "ct5p-hightpu",
    "tpu-v6e-slice": "ct6e-standard",
    "tpu7x": "tpu7x-standard",
}
SUB_SLICED_ACCELERATORS = ("tpu-v5-lite-podslice", "tpu-v6e-slice")
# Each is two of the one before, so runs of consecutive hosts nest.
SUB_SLICE_SHAPES = ("2x4", "4x4", "4x8", "8x8", "8x16", "16x16")


def tpu_pool(
    name: str,
    topology: str,
    accelerator: str = "tpu-v6e-slice",
    *,
    chips_per_host: int = 4,
    hosts: int | None = None,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Mapping[str, str]] = (),
    sub_slices: bool = True,
) -> list[Node]:
    """One slice of `topology`, or with `hosts`, that many nodes: a pool of one-host slices, or an incomplete slice."""
    chips = min(chips_per_host, _chips(topology))
    slice_hosts = _chips(topology) // chips
    sub_sliced = sub_slices and slice_hosts > 1 and accelerator in SUB_SLICED_ACCELERATORS
    shapes = [shape for shape in SUB_SLICE_SHAPES if sub_sliced and _chips(shape) <= _chips(topology)]
    pool_labels = {
        GKE + "gke-tpu-accelerator": accelerator,
        GKE + "gke-tpu-topology": topology,
        GKE + "gke-accelerator-count": str(chips),
    }
    if accelerator in MACHINE_FAMILIES:
        pool_labels["node.kubernetes.io/instance-type"] = f"{MACHINE_FAMILIES[accelerator]}-{chips}t"
    return [
        _node(
            name,
            index,
            {
                **pool_labels,
                **_position(name, index, "block-0", index // slice_hosts),
                **{
                    f"{GKE}gke-tpu-slice-{shape}-id": f"{name}-{shape}-{index * chips // _chips(shape)}"
                    for shape in shapes
                },
                **(labels or {}),
            },
            {"google.com/tpu": str(chips)},
            taints,
        )
        for index in range(slice_hosts if hosts is None else hosts)
    ]


def gpu_pool(
    name: str,
    hosts: int,
    *,
    accelerator: str = "nvidia-gb200",
    gpus: int = 4,
    block: str = "block-0",
    subblock_size: int = 18,
    labels: Mapping[str, str] | None = None,
) -> list[Node]:
    """GPU nodes in one block. Each run of `subblock_size` hosts is a subblock, which on A4X is an NVLink domain."""
    pool_labels = {GKE + "gke-accelerator": accelerator, GKE + "gke-accelerator-count": str(gpus)}
    return [
        _node(
            name,
            index,
            {**pool_labels, **_position(name, index, block, index // subblock_size), **(labels or {})},
            {"nvidia.com/gpu": str(gpus)},
        )
        for index in range(hosts)
    ]


def cpu_pool(name: str, hosts: int, labels: Mapping[str, str] | None = None) -> list[Node]:
    return [_node(name, index, labels or {}, {}) for index in range(hosts)]


def _chips(shape: str) -> int:
    return math.prod(map(int, shape.split("x")))


def _position(pool: str, index: int, block: str, subblock: int) -> dict[str, str]:
    return {
        GKE + "gce-topology-block": block,
        GKE + "gce-topology-subblock": f"{pool}-subblock-{subblock}",
        GKE + "gce-topology-host": f"{pool}-host-{index}",
    }


def _node(
    pool: str,
    index: int,
    labels: Mapping[str, str],
    devices: Mapping[str, str],
    taints: Sequence[Mapping[str, str]] = (),
) -> Node:
    name = f"{pool}-{index}"
    resources = {"cpu": "180", "memory": "720Gi", "ephemeral-storage": "1Ti", "pods": "110", **devices}
    device_taints = [{"key": device, "value": "present", "effect": "NoSchedule"} for device in devices]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/hostname": name,
                "kubernetes.io/os": "linux",
                GKE + "gke-nodepool": pool,
                **labels,
            },
        },
        "spec": {"taints": [*device_taints, *map(dict, taints)]},
        "status": {
            "capacity": resources,
            "allocatable": dict(resources),
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }
