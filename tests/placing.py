"""Pools and gangs for the tests of placement, in the cluster held in memory."""

from sandbox.nodes import tpu_pool
from sandbox.workloads import ask, job, pod_spec
from tests.world import World
from webhook.core.providers.gke.labels import NODE_POOL

SUB_SLICE = "cloud.google.com/gke-tpu-slice-2x4-id"
POOLS = tpu_pool("a", "2x4") + tpu_pool("b", "4x4") + tpu_pool("c", "4x8")
LIST = ask(topology="2x4|4x4|4x8")


def gang(name="j", annotations=LIST, **spec):
    return job(name, pod_spec("2x4", **spec), 2, annotations)


def placed(workload, nodes, label=NODE_POOL, **world):
    """Where its pods run, which must be one place."""
    world = World(nodes, **world)
    world.submit(workload)
    (place,) = set(world.where(workload["metadata"]["name"], label))
    return place


def in_turn(world, workloads, label=NODE_POOL):
    for workload in workloads:
        world.submit(workload)
    return [world.where(workload["metadata"]["name"], label)[0] for workload in workloads]


def gpu(chips=4, **more):
    return pod_spec(accelerator=None, resource="nvidia.com/gpu", chips=chips, **more)


def gpu_gang(name, pods, annotations, accelerator="nvidia-gb200", chips=4):
    return job(name, pod_spec(accelerator=accelerator, resource="nvidia.com/gpu", chips=chips), pods, annotations)
