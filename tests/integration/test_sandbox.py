"""The sandbox behaves as the other tests assume."""

import copy
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from sandbox.client import Refused
from sandbox.control_plane import Cluster
from sandbox.nodes import cpu_pool, gpu_pool, tpu_pool
from sandbox.processes import Process, free_port, listening
from sandbox.waiting import wait_for
from sandbox.warden import warden

ACCELERATOR = "cloud.google.com/gke-tpu-accelerator"
TOPOLOGY = "cloud.google.com/gke-tpu-topology"
SKIP = {"cloud.google.com/skip-tpu-webhook-check": "true"}
V6E = {ACCELERATOR: "tpu-v6e-slice"}
V6E_2X4 = {**V6E, TOPOLOGY: "2x4"}


def expression(key, *values, operator="In"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def template(selector=V6E_2X4, required=(), preferred=(), chips=(4,), annotations=None, **spec):
    affinity = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": p} for p in preferred]}
    if required:
        affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": list(required)}
    containers = [
        {"name": f"c{index}", "image": "trainer", "resources": {"limits": {"google.com/tpu": count} if count else {}}}
        for index, count in enumerate(chips)
    ]
    return {
        "metadata": {"labels": {"app": "train"}, "annotations": annotations},
        "spec": {"nodeSelector": selector, "affinity": {"nodeAffinity": affinity}, "containers": containers, **spec},
    }


def workload(kind, namespace, pod):
    pod = copy.deepcopy(pod)
    metadata = {"name": "train", "namespace": namespace}
    if kind == "Pod":
        return {"apiVersion": "v1", "kind": kind, "metadata": pod["metadata"] | metadata, "spec": pod["spec"]}
    if kind in ("Deployment", "StatefulSet"):
        spec = {"selector": {"matchLabels": {"app": "train"}}, "template": pod}
        return {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}
    pod["spec"]["restartPolicy"] = "Never"
    spec = {"template": pod} if kind == "Job" else {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": pod}}}
    return {"apiVersion": "batch/v1", "kind": kind, "metadata": metadata, "spec": spec}


def reaches(cluster, namespace, phase):
    return wait_for(
        lambda: next((pod for pod in cluster.list("Pod", namespace) if pod["status"]["phase"] == phase), None),
        f"a pod to be {phase}",
        timeout=20,
    )


def start(cluster, namespace, kind="Pod", **options):
    cluster.add_nodes(tpu_pool("a", "2x4"))
    cluster.create(workload(kind, namespace, template(**options)))
    return reaches(cluster, namespace, "Running")


class TestNodes:
    def test_sub_slice_ids_nest_and_differ_between_pools(self):
        labels = [node["metadata"]["labels"] for node in tpu_pool("a", "4x8") + tpu_pool("b", "4x4")]
        ids = {
            shape: [row.get(f"cloud.google.com/gke-tpu-slice-{shape}-id") for row in labels]
            for shape in ("2x4", "4x4", "4x8")
        }

        assert list(Counter(ids["2x4"]).values()) == [2] * 6
        assert list(Counter(ids["4x4"]).values()) == [4] * 3
        assert ids["4x8"] == ["a-4x8-0"] * 8 + [None] * 4
        assert len(set(zip(ids["2x4"], ids["4x4"], strict=True))) == 6

    @pytest.mark.parametrize(
        ("nodes", "hosts", "chips"),
        [
            (tpu_pool("a", "1x1", hosts=3), 3, "1"),
            (tpu_pool("a", "2x4", chips_per_host=8), 1, "8"),
            (tpu_pool("a", "2x2x4", "tpu-v5p-slice"), 4, "4"),
            (tpu_pool("a", "4x4", sub_slices=False), 4, "4"),
        ],
    )
    def test_pools_that_cannot_be_sub_sliced_have_no_ids(self, nodes, hosts, chips):
        assert [node["status"]["allocatable"]["google.com/tpu"] for node in nodes] == [chips] * hosts
        assert not [key for node in nodes for key in node["metadata"]["labels"] if key.endswith("-id")]

    def test_a_gpu_subblock_has_eighteen_hosts(self):
        subblocks = [node["metadata"]["labels"]["cloud.google.com/gce-topology-subblock"] for node in gpu_pool("a", 40)]
        assert list(Counter(subblocks).values()) == [18, 18, 4]

    def test_only_pods_that_ask_for_chips_run_on_tpu_nodes(self, cluster, namespace):
        cluster.add_nodes(tpu_pool("a", "2x4"))
        cluster.create(workload("Pod", namespace, template({}, chips=[0])))
        wait_for(lambda: "untolerated taint" in str(cluster.get("Pod", "train", namespace)["status"]), "a refusal")

        cluster.add_nodes(cpu_pool("cpu", 1))
        assert reaches(cluster, namespace, "Running")["spec"]["nodeName"] == "cpu-0"


class TestKubelet:
    @pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
    def test_bound_pods_become_ready(self, cluster, namespace, kind):
        start(cluster, namespace, kind)
        wait_for(lambda: cluster.get(kind, "train", namespace)["status"].get("readyReplicas"), "a ready replica")

    def test_a_timed_job_completes_after_its_time(self, cluster, namespace):
        began = time.monotonic()
        start(cluster, namespace, "Job", annotations={"sandbox/run-seconds": "1.5"})
        reaches(cluster, namespace, "Succeeded")

        assert time.monotonic() - began >= 1.5
        wait_for(lambda: cluster.get("Job", "train", namespace)["status"].get("completionTime"), "the Job to complete")

    def test_a_pod_fails_if_its_time_is_no_number(self, cluster, namespace):
        cluster.add_nodes(tpu_pool("a", "2x4"))
        cluster.create(workload("Pod", namespace, template(annotations={"sandbox/run-seconds": "soon"})))
        reaches(cluster, namespace, "Failed")

    def test_a_pod_fails_with_its_node(self, cluster, namespace):
        cluster.delete("Node", start(cluster, namespace)["spec"]["nodeName"])
        reaches(cluster, namespace, "Failed")

    def test_a_job_counts_a_pod_that_is_finished_by_hand(self, cluster, namespace):
        cluster.finish(start(cluster, namespace, "Job"), "Failed")
        wait_for(lambda: cluster.get("Job", "train", namespace)["status"].get("failed"), "the failure to count")

    def test_the_pods_of_a_deleted_job_go(self, cluster, namespace):
        start(cluster, namespace, "Job")
        cluster.delete("Job", "train", namespace)
        wait_for(lambda: not cluster.list("Pod", namespace), "the pods to go", timeout=20)

    def test_pods_still_run_after_the_api_server_restarts(self, tmp_path):
        # Not the shared cluster: its watchers would back off, and slow the tests that follow.
        with Cluster(tmp_path) as cluster:
            cluster.restart_apiserver()
            start(cluster, cluster.namespace(), "Job")
        assert not cluster.ready()


class TestClient:
    def test_reset_clears_nodes_and_workloads_with_finalizers(self, cluster, namespace):
        start(cluster, namespace, "Deployment")
        job = workload("Job", namespace, template())
        job["metadata"]["finalizers"] = ["example.com/forever"]
        cluster.create(job)

        cluster.reset()

        assert [obj for kind in ("Deployment", "Job", "Pod", "Node") for obj in cluster.list(kind, namespace)] == []

    def test_a_service_account_has_only_its_own_rights(self, cluster, namespace):
        cluster.kubectl("-n", namespace, "create", "role", "reader", "--verb=list", "--resource=pods")
        cluster.kubectl(
            "-n", namespace, "create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={namespace}:default"
        )
        account = f"--kubeconfig={cluster.kubeconfig_for(namespace, 'default')}"

        assert namespace in cluster.kubectl(account, "get", "pods").stderr
        assert "forbidden" in cluster.kubectl(account, "get", "nodes", check=False).stderr

    def test_warnings_belong_to_the_last_call(self, cluster, namespace):
        cluster.create(workload("Pod", namespace, template(**{"a,×": 1})), dry_run=True)
        assert cluster.warnings == ['unknown field "spec.a,×"']

        assert cluster.list("Pod", namespace) == []
        assert cluster.warnings == []

    def test_a_stale_replace_is_refused(self, cluster):
        cluster.add_nodes(cpu_pool("cpu", 1))
        [node] = cluster.list("Node")
        cluster.patch("Node", "cpu-0", {"spec": {"unschedulable": True}})

        with pytest.raises(Refused) as refusal:
            cluster.replace(node)
        assert refusal.value.status == 409


class TestProcesses:
    def test_children_and_grandchildren_die_with_a_killed_parent(self, tmp_path):
        port = free_port()
        listener = f"import socket, time; s = socket.create_server(('127.0.0.1', {port}), backlog=999); time.sleep(60)"
        command = ["sh", "-c", '"$0" -c "$1" & wait', sys.executable, listener]
        script = (
            "import pathlib, time; from sandbox.processes import Process;"
            f"child = Process({command!r}, pathlib.Path({str(tmp_path / 'log')!r})); time.sleep(60)"
        )
        with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) as parent:
            wait_for(lambda: listening(port), "the grandchild to listen")
            parent.send_signal(signal.SIGKILL)

        wait_for(lambda: not listening(port), "the grandchild to die", timeout=10)

    def test_a_program_that_exits_early_shows_its_log(self, tmp_path):
        with (
            Process(["sh", "-c", "echo no such flag; exit 3"], tmp_path / "log") as process,
            pytest.raises(RuntimeError, match=r"(?s)exited with 3.*no such flag"),
        ):
            process.wait_until(lambda: False, "it was ready")


MISSING_TOPOLOGY = f"Missing nodeSelector/nodeAffinity label {TOPOLOGY}"
MISSING_ACCELERATOR = f"Missing nodeSelector/nodeAffinity label {ACCELERATOR}"
TWO_TOPOLOGIES = "More than one topology: 2x4, 4x4"
CHIPS = "Invalid resource requests for google.com/tpu. Legal counts: "

ALLOWED = {
    "both selectors": template(),
    "one value in the affinity": template(V6E, [expression(TOPOLOGY, "2x4")]),
    "one value, repeated": template(V6E_2X4, [expression(TOPOLOGY, "2x4")] * 2, [expression(TOPOLOGY, "2x4")]),
    "alternatives on other keys": template(V6E_2X4, [expression("zone", "a", "b")], [expression("zone", "a")]),
    "no TPU request": template({}, [expression(TOPOLOGY, "2x4", "4x4")], chips=[0]),
    "no topology, with the skip annotation": template(V6E, annotations=SKIP),
    "a compute class": template({"cloud.google.com/compute-class": "tpu"}),
    "an eight-chip host": template(chips=["8"]),
    "chips split over containers": template({ACCELERATOR: "tpu7x", TOPOLOGY: "2x2x2"}, chips=[2, 2, 0]),
}

DENIED = {
    "no accelerator": (template({TOPOLOGY: "2x4"}), MISSING_ACCELERATOR),
    "no topology": (template(V6E), MISSING_TOPOLOGY),
    "a pool in place of a topology": (template({**V6E, "cloud.google.com/gke-nodepool": "a"}), MISSING_TOPOLOGY),
    "a topology in some terms only": (
        template(V6E, [expression(TOPOLOGY, "2x4"), expression("zone", "a")]),
        MISSING_TOPOLOGY,
    ),
    "a topology that is only preferred": (template(V6E, preferred=[expression(TOPOLOGY, "2x4")]), MISSING_TOPOLOGY),
    "a list": (template(V6E, [expression(TOPOLOGY, "2x4", "4x4")]), TWO_TOPOLOGIES),
    "a list over terms": (template(V6E, [expression(TOPOLOGY, "2x4"), expression(TOPOLOGY, "4x4")]), TWO_TOPOLOGIES),
    "a list beside a selector": (template(V6E_2X4, [expression(TOPOLOGY, "2x4", "4x4")]), TWO_TOPOLOGIES),
    "a second, preferred topology": (template(preferred=[expression(TOPOLOGY, "4x4")]), TWO_TOPOLOGIES),
    "two accelerators": (
        template({TOPOLOGY: "2x4"}, [expression(ACCELERATOR, "tpu-v6e-slice", "tpu-v5-lite-podslice")]),
        "More than one accelerator",
    ),
    "NotIn": (template(V6E_2X4, [expression(TOPOLOGY, "4x4", operator="NotIn")]), "Only the operator In"),
    "part of a host": (template(chips=[2]), CHIPS + "[4 8]"),
    "eight chips in a multi-host slice": (template({**V6E, TOPOLOGY: "4x4"}, chips=[8]), CHIPS + "[4]"),
    "a shape of another family": (template({**V6E, TOPOLOGY: "2x2x2"}), CHIPS + "[]"),
    "skipped, no accelerator": (template({}, annotations=SKIP), MISSING_ACCELERATOR),
    "skipped, a list": (template(V6E, [expression(TOPOLOGY, "2x4", "4x4")], annotations=SKIP), TWO_TOPOLOGIES),
    "skipped, part of a host": (template(V6E, chips=[2], annotations=SKIP), CHIPS + "[1 4 8]"),
}

KINDS = ["Pod", "Job", "CronJob", "Deployment", "StatefulSet"]


class TestWarden:
    @pytest.fixture(scope="class")
    @classmethod
    def guarded(cls, control_plane):
        with warden(control_plane):
            yield control_plane

    @pytest.mark.parametrize("case", ALLOWED)
    def test_it_allows(self, guarded, case):
        assert [guarded.objection(workload(kind, "default", ALLOWED[case])) for kind in KINDS] == [""] * len(KINDS)

    @pytest.mark.parametrize("case", DENIED)
    def test_it_denies(self, guarded, case):
        pod, reason = DENIED[case]
        for kind in KINDS:
            message = guarded.objection(workload(kind, "default", pod))
            assert "tpu-accelerator-topology-constraints" in message
            assert reason in message


def test_warden_checks_updates_and_leaves_nothing_behind(cluster, namespace):
    cluster.create(workload("CronJob", namespace, template(V6E)))
    change = {"spec": {"suspend": True}}

    def detectable():
        names = [obj["metadata"]["name"] for obj in cluster.list("ValidatingWebhookConfiguration")]
        return "warden-validating.config.common-webhooks.networking.gke.io" in names

    with warden(cluster):
        assert detectable()
        with pytest.raises(Refused, match=MISSING_TOPOLOGY):
            cluster.patch("CronJob", "train", change, namespace)

    assert not detectable()
    assert cluster.patch("CronJob", "train", change, namespace)["spec"]["suspend"]
