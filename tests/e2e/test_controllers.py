"""Each real controller runs a workload in the sandbox, with no toporoute in the way."""

from pathlib import Path

import pytest

from sandbox.nodes import tpu_pool
from sandbox.waiting import wait_for

QUEUE = Path(__file__).parents[2] / "examples" / "kueue-queue.yaml"
QUEUED = {"kueue.x-k8s.io/queue-name": "tpu"}
POOL = "cloud.google.com/gke-nodepool"


def template(restart_policy="Never", **annotations):
    container = {"name": "main", "image": "trainer", "resources": {"limits": {"google.com/tpu": 4}}}
    return {
        "metadata": {"annotations": annotations},
        "spec": {"restartPolicy": restart_policy, "containers": [container]},
    }


def job_spec(**annotations):
    return {"parallelism": 2, "completions": 2, "backoffLimit": 0, "template": template(**annotations)}


def jobset(metadata, replicas=1, **annotations):
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": metadata,
        "spec": {
            "replicatedJobs": [{"name": "w", "replicas": replicas, "template": {"spec": job_spec(**annotations)}}]
        },
    }


def running(cluster, namespace, count, selector=None):
    def pods():
        found = [pod for pod in cluster.list("Pod", namespace, selector) if pod["status"]["phase"] == "Running"]
        return len(found) == count and found

    return wait_for(pods, f"{count} running pods")


def pools(pods):
    return {pod["spec"]["nodeName"].rpartition("-")[0] for pod in pods}


@pytest.fixture
def queue(kueue_controller, cluster, namespace):
    cluster.add_nodes(tpu_pool("small", "2x4") + tpu_pool("medium", "4x4") + tpu_pool("large", "4x8"))
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-n", namespace, "-f", QUEUE)


def test_a_jobset_runs_to_completion(jobset_controller, cluster, namespace):
    cluster.add_nodes(tpu_pool("a", "2x4"))
    cluster.create(jobset({"name": "train", "namespace": namespace}, **{"sandbox/run-seconds": "0.2"}))

    def state():
        return cluster.get("JobSet", "train", namespace).get("status", {}).get("terminalState")

    assert wait_for(state, "the JobSet to end") == "Completed"


def test_jobsets_pod_webhooks_give_each_job_its_own_pool(jobset_controller, cluster, namespace):
    cluster.add_nodes(tpu_pool("a", "4x4") + tpu_pool("b", "4x4"))
    exclusive = {"alpha.jobset.sigs.k8s.io/exclusive-topology": POOL}
    cluster.create(jobset({"name": "train", "namespace": namespace, "annotations": exclusive}, replicas=2))

    first, second = (running(cluster, namespace, 2, f"jobset.sigs.k8s.io/job-index={index}") for index in (0, 1))

    assert sorted([*pools(first), *pools(second)]) == ["a", "b"]
    assert sum(POOL in pod["spec"].get("nodeSelector", {}) for pod in first + second) == 2


def test_deleting_a_jobset_takes_its_pods_at_once(jobset_controller, cluster, namespace):
    cluster.add_nodes(tpu_pool("a", "2x4"))
    cluster.create(jobset({"name": "train", "namespace": namespace}))
    running(cluster, namespace, 2)

    cluster.delete("JobSet", "train", namespace)

    wait_for(lambda: not cluster.list("Pod", namespace), "the pods to go", timeout=10)


def test_kueue_gives_a_job_the_first_flavor_and_a_jobset_the_next(queue, cluster, namespace):
    metadata = {"namespace": namespace, "labels": QUEUED}
    cluster.create(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "one", **metadata}, "spec": job_spec()}
    )
    assert pools(running(cluster, namespace, 2)) == {"small"}

    cluster.create(jobset({"name": "two", **metadata}))
    assert pools(running(cluster, namespace, 2, "jobset.sigs.k8s.io/jobset-name=two")) == {"medium"}


def test_kueue_gates_a_pod_until_it_is_admitted(queue, cluster, namespace):
    metadata = {"name": "lone", "namespace": namespace, "labels": QUEUED}
    created = cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template()["spec"]})

    assert {"name": "kueue.x-k8s.io/admission"} in created["spec"]["schedulingGates"]
    assert pools(running(cluster, namespace, 1)) == {"small"}

    cluster.reset()
    assert cluster.list("Workload", namespace) == cluster.list("Pod", namespace) == []


def test_kueue_places_a_job_in_one_sub_slice(kueue_controller, cluster, namespace):
    level = "cloud.google.com/gke-tpu-slice-2x4-id"
    nodes = tpu_pool("large", "4x8")
    cluster.add_nodes(nodes)
    quota = {"name": "sub-sliced", "resources": [{"name": "google.com/tpu", "nominalQuota": 32}]}
    toleration = {"key": "google.com/tpu", "operator": "Exists", "effect": "NoSchedule"}
    for kind, spec in {
        "Topology": {"levels": [{"nodeLabel": level}, {"nodeLabel": "kubernetes.io/hostname"}]},
        "ResourceFlavor": {"nodeLabels": {POOL: "large"}, "topologyName": "sub-sliced", "tolerations": [toleration]},
        "ClusterQueue": {
            "namespaceSelector": {},
            "resourceGroups": [{"coveredResources": ["google.com/tpu"], "flavors": [quota]}],
        },
        "LocalQueue": {"clusterQueue": "sub-sliced"},
    }.items():
        metadata = {"name": "sub-sliced", "namespace": namespace}
        cluster.create({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, "spec": spec})

    metadata = {"name": "train", "namespace": namespace, "labels": {"kueue.x-k8s.io/queue-name": "sub-sliced"}}
    cluster.create(jobset(metadata, **{"kueue.x-k8s.io/podset-required-topology": level}))

    hosts = {pod["spec"]["nodeSelector"]["kubernetes.io/hostname"] for pod in running(cluster, namespace, 2)}
    assert len({node["metadata"]["labels"][level] for node in nodes if node["metadata"]["name"] in hosts}) == 1

    # Other tests must not find this Topology in the cluster.
    cluster.reset()
    for kind in ("LocalQueue", "ClusterQueue", "ResourceFlavor", "Topology"):
        cluster.delete(kind, "sub-sliced", namespace)
    wait_for(lambda: all(t["metadata"]["name"] != "sub-sliced" for t in cluster.list("Topology")), "the Topology to go")


def test_a_leader_worker_set_runs_its_groups(lws_controller, cluster, namespace):
    cluster.add_nodes(tpu_pool("a", "4x4"))
    cluster.create(
        {
            "apiVersion": "leaderworkerset.x-k8s.io/v1",
            "kind": "LeaderWorkerSet",
            "metadata": {"name": "serve", "namespace": namespace},
            "spec": {"replicas": 2, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template("Always")}},
        }
    )

    pods = running(cluster, namespace, 4)

    groups = [pod["metadata"]["labels"]["leaderworkerset.sigs.k8s.io/group-index"] for pod in pods]
    assert sorted(groups) == ["0", "0", "1", "1"]
