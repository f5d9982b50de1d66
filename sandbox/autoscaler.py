"""A stand-in for the cluster autoscaler, with those of its rules that decide whether it sees a pod's demand.

It acts only on pods that the scheduler has called unschedulable, so never on a gated one. It tries each on a pool's
template node, which lacks the labels that a node gets once it runs. A multi-host TPU pool grows all at once. A pool
whose growth failed is passed over. A pod for which no pool will grow gets the Event NotTriggerScaleUp.
"""

import contextlib
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import urllib3

from sandbox.client import Object, Refused
from sandbox.control_plane import Cluster
from sandbox.nodes import GKE

_SCAN_SECONDS = 0.3
_STATUS = "cluster-autoscaler-status"
_DEVICES = ("google.com/tpu", "nvidia.com/gpu")


@dataclass
class Pool:
    """One that starts with no nodes, and may grow to have these."""

    nodes: list[Object]
    delay: float = 0.5
    stocked_out: bool = False
    size: int = 0
    tries: int = 0
    coming: list[float] = field(default_factory=list)  # When each node that was asked for is due.
    failed: bool = False

    @property
    def is_atomic(self) -> bool:
        labels = self.nodes[0]["metadata"]["labels"]
        return GKE + "gke-tpu-topology" in labels and labels[GKE + "gke-tpu-topology"] not in ("1x1", "2x2", "2x2x1")

    def pods_a_node(self, pod: Object) -> int:
        """How many such pods a new node would take."""
        node, spec = self.nodes[0], pod["spec"]
        labels = {key: value for key, value in node["metadata"]["labels"].items() if not _comes_after_boot(key)}
        labels["kubernetes.io/hostname"] = "template-node"
        wanted = Counter[str]()
        for container in spec["containers"]:
            limits = container.get("resources", {}).get("limits", {})
            wanted.update({device: int(limits[device]) for device in _DEVICES if device in limits})
        tolerated = {each.get("key") for each in spec.get("tolerations", [])}
        if not (wanted and _selects(spec, labels) and {each["key"] for each in node["spec"]["taints"]} <= tolerated):
            return 0
        return min(int(node["status"]["allocatable"].get(device, 0)) // count for device, count in wanted.items())


class Autoscaler:
    def __init__(self, cluster: Cluster, pools: list[Pool]) -> None:
        self._cluster = cluster
        self._pools = pools
        self._declined: set[str] = set()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="autoscaler", daemon=True)

    def __enter__(self) -> Self:
        metadata = {"name": _STATUS, "namespace": "kube-system"}
        self._cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._cluster.delete("ConfigMap", _STATUS, "kube-system")

    def _run(self) -> None:
        while not self._stop.wait(_SCAN_SECONDS):
            with contextlib.suppress(Refused, urllib3.exceptions.HTTPError):  # Tried again at the next scan.
                # New nodes get a scan to themselves, as the real one lets the scheduler use them first.
                if not sum(map(self._deliver, self._pools)):
                    self._scan()

    def _deliver(self, pool: Pool) -> int:
        due = sum(at <= time.monotonic() for at in pool.coming)
        pool.coming = pool.coming[due:]
        pool.failed = pool.stocked_out and (pool.failed or due > 0)
        if due and not pool.stocked_out:
            self._cluster.add_nodes(pool.nodes[pool.size : pool.size + due])
            pool.size += due
        return due

    def _scan(self) -> None:
        spare = {id(pool): float(len(pool.coming)) for pool in self._pools}
        for pod in filter(_is_unschedulable, self._cluster.list("Pod")):
            suited = [pool for pool in self._pools if pool.pods_a_node(pod) and not pool.failed]
            pool = next((each for each in suited if spare[id(each)] >= 1 / each.pods_a_node(pod)), None)
            if pool is None:
                pool = next((each for each in suited if each.size + len(each.coming) < len(each.nodes)), None)
                if pool is None:
                    self._decline(pod)
                    continue
                count = len(pool.nodes) if pool.is_atomic else 1
                pool.coming += [time.monotonic() + pool.delay] * count
                pool.tries += 1
                spare[id(pool)] += count
            spare[id(pool)] -= 1 / pool.pods_a_node(pod)

    def _decline(self, pod: Object) -> None:
        metadata = pod["metadata"]
        if metadata["uid"] not in self._declined:
            self._declined.add(metadata["uid"])
            about = {"apiVersion": "v1", "kind": "Pod", **{key: metadata[key] for key in ("name", "namespace", "uid")}}
            event = {"apiVersion": "v1", "kind": "Event", "involvedObject": about, "reason": "NotTriggerScaleUp"}
            self._cluster.create(
                event | {"metadata": {"generateName": "declined-", "namespace": metadata["namespace"]}}
            )


def _comes_after_boot(key: str) -> bool:
    return key.startswith((GKE + "gke-tpu-slice-", GKE + "gce-topology-"))


def _is_unschedulable(pod: Object) -> bool:
    refused = any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", []))
    waits = not (pod["spec"].get("nodeName") or pod["status"].get("nominatedNodeName"))
    return refused and waits and "deletionTimestamp" not in pod["metadata"]


def _selects(spec: Object, labels: dict[str, str]) -> bool:
    def holds(expression: Object) -> bool:
        value = labels.get(expression["key"])
        found = value in expression["values"] if expression.get("values") else value is not None
        return found == (expression["operator"] in ("In", "Exists"))

    required = spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    terms = required["nodeSelectorTerms"] if required else [{"matchExpressions": []}]
    selected = spec.get("nodeSelector", {}).items() <= labels.items()
    return selected and any(all(map(holds, term["matchExpressions"])) for term in terms)
