"""A Pod's create through the real API server, with each contender in a namespace of its own."""

import json
import random
import time
from base64 import b64decode, b64encode
from functools import partial
from statistics import median

import yaml

from bench import workloads
from bench.equivalence import Unsound, require_equivalent
from bench.report import Table, at_most
from bench.rig import HERE, Rig, Server
from sandbox.client import Object
from sandbox.control_plane import Cluster
from sandbox.nodes import tpu_pool
from sandbox.programs import CONDA_PROGRAMS
from sandbox.waiting import wait_for
from sandbox.webhook import CONFIGURATION_KINDS, INSTALL

_FLAGS = ("--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true")
# Each peer's namespace label, its description, and how many times its time toporoute may take.
_PEERS = {
    "policy": ("MutatingAdmissionPolicy", 1.0),
    "constant": ("a constant patch, under toporoute's webhook configuration", 1.15),
    "unconditional": ("a constant patch, with no match conditions", None),
    "nothing": ("no admission at all", None),
}
_WARM_UP = 20


def creates(rig: Rig) -> Table:
    """A create through the real API server, beside MutatingAdmissionPolicy and a constant patch."""
    rounds = rig.size(600, 60)
    with Cluster(rig.directory / "cluster", apiserver_flags=_FLAGS) as cluster:
        cluster.add_nodes(node for shape in ("2x2", "2x4", "4x4") for node in tpu_pool(f"v6e-{shape}", shape))
        namespaces = {name: cluster.namespace({"contender": name}) for name in ("toporoute", *_PEERS)}
        for obj in yaml.safe_load_all((HERE / "peers" / "expand-policy.yaml").read_text()):
            cluster.create(obj)
        with rig.toporoute(cluster.kubeconfig) as ours:
            patch = b64decode(rig.post(ours, workloads.review(_pod("default", 0)))["response"]["patch"])
            with rig.constant(json.loads(patch)) as constant:
                for name, server in (("toporoute", ours), ("constant", constant), ("unconditional", constant)):
                    _register(rig, cluster, name, server)
                _check(cluster, namespaces)
                times = _time(cluster, namespaces, rounds)
    rows = [
        at_most(f"A 5 kB Pod, beside {peer}", times["toporoute"], times[name], limit)
        for name, (peer, limit) in _PEERS.items()
    ]
    note = (
        f"Medians of {rounds} creates each, one at a time in shuffled turns, as a Python client sees them. "
        f"kube-apiserver {CONDA_PROGRAMS['kube-apiserver'][1]} and etcd (without fsync) share the client's core."
    )
    return Table("A create through the real API server", "Peer", rows, note)


def _pod(namespace: str, number: int) -> Object:
    pod = workloads.numbered(workloads.pod(), number)
    pod["metadata"]["namespace"] = namespace
    pod["spec"]["schedulerName"] = "none"  # The scheduler's writes would land in the next create's time.
    # With this the API server adds no volume, whose random name would make equal pods differ.
    pod["spec"]["automountServiceAccountToken"] = False
    return pod


def _register(rig: Rig, cluster: Cluster, contender: str, server: Server) -> None:
    """The shipped webhook configurations, confined to one namespace."""
    for obj in yaml.safe_load_all(INSTALL.read_text()):
        if obj["kind"] in CONFIGURATION_KINDS:
            obj["metadata"]["name"] = contender
            for hook in obj["webhooks"]:
                url = server.url + hook["clientConfig"]["service"]["path"]
                hook["clientConfig"] = {"url": url, "caBundle": b64encode(rig.authority.read_bytes()).decode()}
                hook["namespaceSelector"]["matchLabels"] = {"contender": contender}
                if contender == "unconditional":
                    hook["matchConditions"] = []
            cluster.create(obj)


def _check(cluster: Cluster, namespaces: dict[str, str]) -> None:
    def routed(name: str) -> Object | None:
        pod = cluster.create(_pod(namespaces[name], 0), dry_run=True)
        return pod if "affinity" in pod["spec"] else None

    admitted = {
        name: wait_for(partial(routed, name), f"{name} to be in force") for name in namespaces if name != "nothing"
    }
    untouched = cluster.create(_pod(namespaces["nothing"], 0), dry_run=True)
    for name, pod in admitted.items():
        require_equivalent(untouched, admitted["toporoute"], pod, name)


def _time(cluster: Cluster, namespaces: dict[str, str], rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in namespaces}
    draw = random.Random(0)
    for number in range(_WARM_UP + rounds):
        for name in draw.sample(list(namespaces), len(namespaces)):
            pod = _pod(namespaces[name], number)
            began = time.perf_counter()
            created = cluster.create(pod)
            times[name].append(time.perf_counter() - began)
            if ("affinity" in created["spec"]) == (name == "nothing"):
                raise Unsound(f"{name} did not treat every Pod alike")
            time.sleep(0.002)  # Lets the watchers take this Pod before the next is timed.
    return {name: median(each[_WARM_UP:]) for name, each in times.items()}
