"""The pools, and the seeded workloads that are played on them."""

import math
import random
from dataclasses import dataclass

from bench.chaos.ray import ray_cluster
from sandbox.client import Object
from sandbox.kubelet import STOP_SECONDS
from sandbox.nodes import gpu_pool, tpu_pool
from sandbox.workloads import ask, deployment, job, jobset, leader_worker_set, pod, pod_spec
from webhook.core import names
from webhook.core.providers.gke import labels as gke

SIDE = "chaos/side"  # On nodes and pods.
NAME = "chaos/workload"  # On pods.
ROUTED, PLAIN = SIDES = ("routed", "plain")
URGENT = "chaos-urgent"
GPU = "gpu"
HOSTS = {"2x2": 1, "2x4": 2, "4x4": 4, "4x8": 8, GPU: 2}
_SLICES = {"2x4": 4, "4x4": 3, "4x8": 1}
_KINDS = ("JobSet",) * 4 + (
    "Job",
    "Job",
    "CronJob",
    "LeaderWorkerSet",
    "LeaderWorkerSet",
    "RayCluster",
    "Deployment",
    "StatefulSet",
    "Pod",
)
_ONE_HOST_KINDS = ("Deployment", "StatefulSet", "Pod")
_IGNORE_DISRUPTION = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@dataclass(frozen=True)
class Spec:
    name: str
    kind: str
    shape: str
    slices: int
    choices: tuple[str, ...]
    urgent: bool
    seconds: float

    @property
    def pods(self) -> int:
        return HOSTS[self.shape] * self.slices


# The opening scene. All but the waiter run until they are ended.
ON_FIRST_CHOICE = [Spec(f"first{index}", "Job", "4x4", 1, ("4x4",), False, math.inf) for index in range(_SLICES["4x4"])]
ON_FALLBACK = Spec("fallback", "Job", "4x8", 1, ("4x8",), False, math.inf)
WAITER = Spec("waiter", "Job", "4x4", 1, ("4x4", "4x8"), False, 1.0)


def pools(side: str) -> dict[str, list[Object]]:
    labels = {SIDE: side}
    found = {
        f"{shape}-{index}": tpu_pool(f"{side}-{shape}-{index}", shape, labels=labels)
        for shape, count in _SLICES.items()
        for index in range(count)
    }
    found["2x2"] = tpu_pool(f"{side}-2x2", "2x2", hosts=3, labels=labels)
    return found | {GPU: gpu_pool(f"{side}-gpu", 6, subblock_size=3, labels=labels)}


def spec(number: int, pick: random.Random) -> Spec:
    kind = pick.choice(_KINDS)
    shape = "2x2" if kind in _ONE_HOST_KINDS else pick.choice(["2x4", "2x4", "2x4", "4x4", GPU])
    larger = [each for each in _SLICES if HOSTS[each] > HOSTS[shape] and shape != GPU]
    slices = pick.choice([1, 1, 2, 3 if shape == "2x4" else 2]) if kind == "JobSet" else 1
    choices = (shape, *larger[: pick.randint(1, 2)])
    return Spec(f"w{number}", kind, shape, slices, choices, pick.random() < 0.04, pick.uniform(0.5, 3))


def manifest(of: Spec, side: str) -> Object:
    """With Kubernetes' own backoffLimit, and pods that take a moment to stop."""
    is_gpu = of.shape == GPU
    fields = {"priorityClassName": URGENT} if of.urgent else {}
    hardware = {"accelerator": "nvidia-gb200", "resource": "nvidia.com/gpu"} if is_gpu else {"topology": of.shape}
    template = pod_spec(selector={SIDE: side}, **hardware, **fields)  # type: ignore[arg-type]
    annotations = ask(domain="subblock") if is_gpu else ask(topology="|".join(of.choices))
    if side == PLAIN:
        # What people write today to keep a slice in one pool.
        key = names.LWS_EXCLUSIVE if of.kind == "LeaderWorkerSet" else names.EXCLUSIVE
        annotations = {key: gke.SUBBLOCK if is_gpu else gke.NODE_POOL} if of.pods > 1 else {}
    name, hosts = f"{of.name}-{side}", HOSTS[of.shape]
    metadata = {"labels": {NAME: of.name, SIDE: side, "app": name}, "annotations": {STOP_SECONDS: "0.3"}}
    if of.kind == "Pod":
        return pod(name, template, annotations | metadata["annotations"], labels=metadata["labels"])
    built: Object
    if of.kind in _ONE_HOST_KINDS:
        built = deployment(name, template, 1, annotations) | {"kind": of.kind}
        built["spec"]["template"]["metadata"] = metadata
    elif of.kind == "LeaderWorkerSet":
        built = leader_worker_set(name, template, hosts, annotations)
        built["spec"]["leaderWorkerTemplate"]["workerTemplate"]["metadata"] = metadata
    elif of.kind == "RayCluster":
        built = ray_cluster({"name": name, "annotations": annotations}, {"metadata": metadata, "spec": template}, hosts)
    else:
        built = jobset(name, template, hosts, annotations, replicas=of.slices)
        built["spec"]["network"] = {"enableDNSHostnames": False}
        inner: Object = built["spec"]["replicatedJobs"][0]["template"]["spec"]
        del inner["backoffLimit"]
        inner["podFailurePolicy"], inner["template"]["metadata"] = _IGNORE_DISRUPTION, metadata
        if of.kind != "JobSet":
            cron = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": {"spec": inner}}
            built = job(name, {}, 1, annotations) | {"kind": of.kind, "spec": inner if of.kind == "Job" else cron}
    return built
