"""Under the real LeaderWorkerSet controller."""

import json

import pytest

from sandbox.nodes import tpu_pool
from sandbox.waiting import wait_for
from sandbox.workloads import ask, leader_worker_set, pod_spec
from tests.live import everywhere, fill, landed, settle
from webhook.core import names
from webhook.core.providers.gke import labels as gke

pytestmark = pytest.mark.usefixtures("lws_controller", "webhook")
GROUP = "leaderworkerset.sigs.k8s.io/group-index"


def test_each_group_falls_back_whole_and_a_replacement_rejoins_it(cluster, namespace, under_warden):
    nodes = tpu_pool("a", "2x4") + tpu_pool("b", "4x4") + tpu_pool("c", "4x8")
    cluster.add_nodes(nodes)
    (filler,) = fill(cluster, namespace, nodes[:1])
    settle(cluster)
    workload = leader_worker_set("l", pod_spec("2x4"), 2, ask(topology="4x4|4x8"), replicas=3, namespace=namespace)
    workload["spec"]["leaderWorkerTemplate"]["restartPolicy"] = "None"
    cluster.kubectl("apply", "-f", "-", input=json.dumps(workload))
    before = landed(cluster, namespace, 3, by=GROUP)
    assert sorted(place[0] for place in set(before.values())) == ["b", "b", "c"]

    cluster.finish(filler)
    settle(cluster)
    stored = cluster.get("LeaderWorkerSet", "l", namespace)["spec"]
    cluster.kubectl("apply", "-f", "-", input=json.dumps(workload))
    assert cluster.get("LeaderWorkerSet", "l", namespace)["spec"] == stored
    uid = cluster.get("Pod", "l-1-1", namespace)["metadata"]["uid"]
    cluster.delete("Pod", "l-1-1", namespace)
    wait_for(lambda: all(pod["metadata"]["uid"] != uid for pod in cluster.list("Pod", namespace)), "the pod to go")
    assert landed(cluster, namespace, 3, by=GROUP) == before


def test_a_second_apply_does_not_bring_back_the_exclusive_placement_of_a_dynamic_slice(cluster, namespace):
    """It selects no topology, so that annotation is all that the file would change."""
    annotations = ask(topology="2x4|4x4", dynamic_slicing="true") | {names.LWS_EXCLUSIVE: gke.NODE_POOL}
    text = json.dumps(leader_worker_set("l", pod_spec(), 2, annotations))
    for _ in range(2):
        cluster.kubectl("apply", "-n", namespace, "-f", "-", input=text)
        assert names.LWS_EXCLUSIVE not in cluster.get("LeaderWorkerSet", "l", namespace)["metadata"]["annotations"]


def test_a_policys_default_routes_groups_with_exclusive_placement(cluster, namespace):
    cluster.add_nodes(tpu_pool("a", "2x4") + tpu_pool("b", "4x4"))
    spec = {"defaults": {"topology": "*"}, "rules": {"maxOversize": 2, "maxChips": 16}}
    cluster.create(
        {"apiVersion": "toporoute.dev/v1alpha1", "kind": "RoutingPolicy", "metadata": {"name": namespace}, "spec": spec}
    )
    cluster.patch("Namespace", namespace, {"metadata": {"labels": {names.POLICY_LABEL: namespace}}})

    def groups(replicas):
        exclusive = {names.LWS_EXCLUSIVE: gke.NODE_POOL}
        return leader_worker_set("l", pod_spec("2x4"), 2, exclusive, replicas=replicas, namespace=namespace)

    everywhere(lambda: "takes 24 chips" in cluster.objection(groups(3)), "the policy")
    settle(cluster)
    cluster.create(groups(2))
    assert sorted(landed(cluster, namespace, 2, by=GROUP).values()) == ["a-2x4-0", "b-2x4-0"]
