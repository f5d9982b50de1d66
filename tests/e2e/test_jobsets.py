"""Under the real JobSet controller."""

import copy
import json

import pytest

from sandbox.nodes import tpu_pool
from sandbox.waiting import wait_for
from sandbox.workloads import ask, job, jobset, pod_spec
from tests.live import fill, landed, places, settle
from tests.offline import annotations_of, requiring, template_of
from webhook.core import names
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke
from webhook.core.tree import without_blanks

pytestmark = pytest.mark.usefixtures("jobset_controller", "webhook")
LIST = ask(topology="2x4|4x4|4x8")


def two_host(name, namespace, annotations=LIST, **more):
    return jobset(name, pod_spec("2x4"), 2, annotations, namespace=namespace, **more)


def pools(cluster, namespace, gangs=1, **where):
    return sorted(landed(cluster, namespace, gangs, label=gke.NODE_POOL, **where).values())


def test_an_annotation_on_the_jobset_alone_reaches_its_pods(cluster, namespace, under_warden):
    nodes = tpu_pool("a", "2x4") + tpu_pool("b", "4x4")
    cluster.add_nodes(nodes)
    fill(cluster, namespace, nodes[:1])
    settle(cluster)
    cluster.kubectl("apply", "-n", namespace, "-f", "examples/jobset.yaml")
    assert pools(cluster, namespace) == ["b"]
    for pod in cluster.list("Pod", namespace, "batch.kubernetes.io/job-name"):
        assert annotations_of(pod)[tpu.OWN_SHAPE] == "2x4"
        assert "2x4: 1 of 2 hosts free in a" in annotations_of(pod)[names.DECISION]


@pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client-side", "server-side"])
@pytest.mark.parametrize(
    "form", ["selector", "affinity", "no parallelism", "resize", "on the template", "dynamic", "part dynamic"]
)
def test_a_second_apply_of_the_same_file_changes_nothing(cluster, namespace, flags, form):
    cluster.add_nodes(tpu_pool("b", "4x4"))
    settle(cluster)
    own_affinity = pod_spec(affinity=requiring([(tpu.TOPOLOGY, "In", "2x4"), ("zone", "NotIn", "z")]))
    workload = {
        "affinity": jobset("j", own_affinity, 2, LIST | ask(node_constraints="spot=true|~")),
        "no parallelism": jobset("j", pod_spec("2x4"), None, LIST),
        "resize": jobset("j", pod_spec("2x4"), 2, LIST | ask(resize="true")),
        "on the template": jobset("j", pod_spec("2x4"), 2),
        "dynamic": jobset("j", pod_spec("2x4"), 2, ask(dynamic_slicing="true") | {names.EXCLUSIVE: gke.NODE_POOL}),
        "part dynamic": jobset("j", pod_spec("2x4"), 2, {names.EXCLUSIVE: gke.NODE_POOL}),
    }.get(form, jobset("j", pod_spec("2x4"), 2, LIST))
    if form == "part dynamic":
        # Its second template makes no Job, and has only to be stored as it was.
        (first,) = workload["spec"]["replicatedJobs"]
        workload["spec"]["replicatedJobs"].append(copy.deepcopy(first) | {"name": "idle", "replicas": 0})
        first["template"]["metadata"] = {"annotations": ask(dynamic_slicing="true")}
    if form == "on the template":
        template_of(workload)["metadata"] = {"annotations": LIST}

    def apply():
        cluster.kubectl("apply", *flags, "-n", namespace, "-f", "-", input=json.dumps(workload))
        stored = cluster.get("JobSet", "j", namespace)
        # The decision line follows the pods.
        return without_blanks(stored["spec"]), stored["metadata"]["annotations"] | {names.DECISION: ""}

    first = apply()
    assert pools(cluster, namespace, pods=4 if form == "resize" else 2) == ["b"]
    assert apply() == first


@pytest.mark.parametrize("together", [True, False], ids=["one JobSet of 8", "8 JobSets"])
def test_eight_slices_fill_room_for_exactly_eight(cluster, namespace, under_warden, together):
    cluster.add_nodes(tpu_pool("a1", "2x4") + tpu_pool("a2", "2x4") + tpu_pool("b", "4x4") + tpu_pool("c", "4x8"))
    settle(cluster)
    for index in range(1 if together else 8):
        cluster.create(two_host(f"j{index}", namespace, replicas=8 if together else 1))
    assert len(set(landed(cluster, namespace, 8).values())) == 8


def test_exclusive_placement_gets_a_sub_slice_for_each_slice(cluster, namespace, under_warden):
    nodes = tpu_pool("a", "2x4") + tpu_pool("b1", "4x4") + tpu_pool("b2", "4x4") + tpu_pool("c", "4x8")
    cluster.add_nodes(nodes)
    fill(cluster, namespace, nodes[2:3])
    settle(cluster)
    cluster.create(two_host("j", namespace, LIST | {names.EXCLUSIVE: gke.NODE_POOL}, replicas=3))
    assert sorted(landed(cluster, namespace, 3).values()) == ["b1-2x4-1", "b2-2x4-0", "b2-2x4-1"]


def test_a_jobset_whose_pool_vanishes_restarts_in_its_next_choice(cluster, namespace, under_warden):
    cluster.add_nodes(tpu_pool("a", "2x4") + tpu_pool("b", "4x4"))
    settle(cluster)
    cluster.create(two_host("j", namespace))
    assert pools(cluster, namespace) == ["a"]
    for node in ("a-0", "a-1"):
        cluster.delete("Node", node)
    assert pools(cluster, namespace) == ["b"]


def test_a_waiting_jobset_starts_when_any_listed_choice_frees(cluster, namespace, under_warden):
    nodes = tpu_pool("a", "2x4") + tpu_pool("b", "4x4") + tpu_pool("c", "4x8")
    cluster.add_nodes(nodes)
    # One host of the first choice is free: a trap for the first pod.
    fillers = fill(cluster, namespace, nodes[1:])
    settle(cluster)
    cluster.create(two_host("j", namespace))
    wait_for(lambda: places(cluster, namespace) == {"j-workers-0": [None, None]}, "the pods to be waiting")
    for filler in fillers[-2:]:
        cluster.finish(filler)
    assert pools(cluster, namespace) == ["c"]
    assert cluster.get("JobSet", "j", namespace)["status"].get("restarts", 0) == 0


@pytest.mark.parametrize("level", ["JobSet", "Job", "pod"])
def test_a_borrower_with_exclusive_placement_has_its_sub_slice_and_leaves_the_rest(scene, under_warden, level):
    """xpk writes it on the JobSet or the Job, and Pathways on the pod template."""
    scene.nodes(tpu_pool("b", "4x8"))
    for name, replicas in (("first", 2), ("second", 1)):
        workload = jobset(name, pod_spec("2x4"), 2, ask(topology="2x4|*"), replicas=replicas)
        holder = {
            "JobSet": workload,
            "Job": workload["spec"]["replicatedJobs"][0]["template"],
            "pod": template_of(workload),
        }
        holder[level].setdefault("metadata", {}).setdefault("annotations", {})[names.EXCLUSIVE] = gke.NODE_POOL
        scene.submit(workload)
        scene.runs(name, *"bb" * replicas)
    scene.submit(job("plain", pod_spec("4x8"), 1))
    scene.runs("plain", "b")
    assert len(set(landed(scene.cluster, scene.namespace, 3).values())) == 3


def test_a_list_in_the_users_own_affinity_is_read_as_alternatives(scene, under_warden):
    scene.nodes(tpu_pool("a", "2x4"), tpu_pool("b", "4x4"))
    spec = pod_spec(affinity=requiring([(tpu.TOPOLOGY, "In", "2x4", "4x4")]))
    for name, pool, annotations in (("first", "a", LIST), ("second", "b", ask(together="workload"))):
        scene.submit(jobset(name, spec, 2, annotations))
        scene.runs(name, pool, pool)


def test_a_pool_with_only_gces_labels_is_divided_by_them(scene, under_warden):
    nodes = tpu_pool("b", "4x4", sub_slices=False)
    for index, node in enumerate(nodes):
        node["metadata"]["labels"][gke.HOST] = f"host-{index // 2}"
    scene.nodes(nodes, busy=["b-0", "b-3"])
    scene.submit(jobset("j", pod_spec("2x4"), 2, LIST))
    scene.waits("j", 2)
    scene.free("b-3")
    scene.runs("j", "host-1", "host-1", label=gke.HOST)
