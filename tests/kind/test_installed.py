"""A user's first minutes, through kubectl alone.

`make kind` runs these against the image on kind. Otherwise they run on the sandbox, with the same nodes.
"""

import json
import os
import subprocess
import uuid
from pathlib import Path

import pytest
import yaml

from sandbox.nodes import tpu_pool
from sandbox.programs import program
from sandbox.waiting import wait_for

GKE = "cloud.google.com/"
KIND = Path(__file__).parents[2] / "manifests/kind/cluster.yaml"
POOLS = {node["labels"][GKE + "gke-nodepool"]: node["labels"] for node in yaml.safe_load(KIND.read_text())["nodes"][1:]}


@pytest.fixture
def kubeconfig(request):
    if path := os.environ.get("TOPOROUTE_KIND_KUBECONFIG"):
        return path
    request.getfixturevalue("webhook")
    cluster = request.getfixturevalue("cluster")
    for name, labels in POOLS.items():
        cluster.add_nodes(tpu_pool(name, labels[GKE + "gke-tpu-topology"], sub_slices=False))
    return cluster.kubeconfig


@pytest.fixture
def kubectl(kubeconfig, tmp_path):
    namespace = f"test-{uuid.uuid4().hex[:8]}"

    def run(*arguments, obj=None, check=True):
        flags = [f"--kubeconfig={kubeconfig}", f"--namespace={namespace}", f"--cache-dir={tmp_path}"]
        command = [program("kubectl"), *flags, *arguments]
        done = subprocess.run(command, input=json.dumps(obj), capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    run("create", "namespace", namespace)
    wait_for(lambda: run("get", "serviceaccounts", "--output=name").stdout, "the default service account")
    yield run
    run("delete", "jobs,pods", "--all")
    run("delete", "namespace", namespace, "--wait=false")


def template(topology):
    # Only scheduling is checked, so the image is never pulled.
    container = {"name": "main", "image": "none", "imagePullPolicy": "Never"}
    return {
        "metadata": {"generateName": "train-", "annotations": {"toporoute.dev/topology": topology}},
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "nodeSelector": {GKE + "gke-tpu-accelerator": "tpu-v6e-slice"},
            "containers": [{**container, "resources": {"limits": {"google.com/tpu": 4}}}],
        },
    }


def pools_in_use(kubectl, count):
    def listed(kind):
        return json.loads(kubectl("get", kind, "--output=json").stdout)["items"]

    def bound():
        nodes = [node for pod in listed("pods") if (node := pod["spec"].get("nodeName"))]
        return len(nodes) == count and nodes

    pool = {node["metadata"]["name"]: node["metadata"]["labels"].get(GKE + "gke-nodepool") for node in listed("nodes")}
    return sorted(pool[node] for node in wait_for(bound, f"{count} pods to be bound"))


def test_pods_take_the_first_choice_and_then_the_second(kubectl):
    pod = {"apiVersion": "v1", "kind": "Pod", **template("2x2|2x4")}
    kubectl("create", "--filename=-", obj=pod)
    assert pools_in_use(kubectl, 1) == ["small"]
    kubectl("create", "--filename=-", obj=pod)
    assert pools_in_use(kubectl, 2) == ["large", "small"]


def test_a_gang_runs_whole_in_one_pool(kubectl):
    spec = {"parallelism": 2, "completions": 2, "completionMode": "Indexed", "template": template("2x4|4x4")}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "gang"}, "spec": spec}
    kubectl("create", "--filename=-", obj=job)
    assert pools_in_use(kubectl, 2) == ["large", "large"]


def test_a_malformed_list_is_denied_by_name(kubectl):
    done = kubectl("create", "--filename=-", obj={"apiVersion": "v1", "kind": "Pod", **template("2x2||")}, check=False)
    assert "denied the request" in done.stderr
    assert "toporoute.dev/topology" in done.stderr
