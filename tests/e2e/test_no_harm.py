"""One team's broken workload costs the others seconds."""

import contextlib
import time

import pytest

from sandbox.client import Refused
from sandbox.nodes import tpu_pool
from sandbox.waiting import wait_for
from sandbox.workloads import ask, deployment, job, pod_spec
from tests.live import ledger
from tests.offline import template_of
from tests.scenes import LIST, slices
from webhook.core import names

pytestmark = pytest.mark.usefixtures("jobset_controller")


def limited(cluster, pods):
    namespace = cluster.namespace()
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few", "namespace": namespace}}
    cluster.create(quota | {"spec": {"hard": {"pods": str(pods)}}})
    wait_for(lambda: cluster.get("ResourceQuota", "few", namespace).get("status", {}).get("used"), "the quota")
    return namespace


def test_a_job_with_a_mistyped_volume_claim_holds_nothing(scene, under_warden):
    scene.nodes(tpu_pool("a", "2x4"))
    volumes = [{"name": "w", "persistentVolumeClaim": {"claimName": "wieghts"}}]
    scene.submit(slices("broken", volumes=volumes), namespace=scene.cluster.namespace())
    scene.says("broken", "the volume claim wieghts does not exist")
    scene.submit(slices("j"))
    scene.runs("j", *"aa", timeout=10)


def test_a_place_that_the_scheduler_refuses_is_given_up_and_avoided(scene, under_warden):
    """A host port is a rule that toporoute does not model."""

    def with_port(spec):
        spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8080}]
        return spec

    scene.nodes(tpu_pool("a", "2x4"), tpu_pool("b", "4x4"))
    holder = with_port(pod_spec(accelerator=None, chips=0, nodeName="a-1"))
    scene.cluster.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "port", "namespace": scene.namespace}, "spec": holder}
    )
    workload = slices("j")
    with_port(template_of(workload)["spec"])
    scene.submit(workload)
    scene.submit(slices("next", annotations=ask(topology="2x4")))
    scene.runs("j", *"bb", timeout=15)
    scene.runs("next", *"aa")
    assert "free ports" in scene.events("BookingEnded")[0]["message"]
    assert scene.failures() == 0


def test_a_deployment_that_is_over_quota_has_one_booking_at_most_and_soon_none(scene, under_warden):
    scene.nodes(tpu_pool("c", "4x8"))
    scene.submit(deployment("d", pod_spec("2x2"), 1, ask(topology="2x2|4x8")), namespace=limited(scene.cluster, 0))
    until = time.monotonic() + 2
    while time.monotonic() < until:
        assert len(ledger(scene.cluster).bookings) <= 1
    scene.submit(slices("j", shape="4x8", annotations=ask(topology="4x8")))
    scene.runs("j", *"c" * 8, timeout=15)


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_jobset_whose_pods_a_quota_refuses_is_left_alone_with_an_event(scene, allowed):
    scene.nodes(tpu_pool("a", "2x4"))
    elsewhere = limited(scene.cluster, allowed)
    scene.submit(slices("poor"), namespace=elsewhere)
    (before,) = wait_for(lambda: scene.cluster.list("Job", elsewhere), "its Job")
    wait_for(lambda: ledger(scene.cluster).bookings, "its booking")
    scene.submit(slices("j"))
    scene.runs("j", *"aa", timeout=20)
    (event,) = scene.events("BookingEnded", elsewhere)
    assert (event["involvedObject"]["name"], f"only {allowed} of its 2 pods" in event["message"]) == ("poor", True)
    assert [each["metadata"]["uid"] for each in scene.cluster.list("Job", elsewhere)] == [before["metadata"]["uid"]]
    assert set(scene.where("poor")) <= {"-"}

    scene.cluster.delete("ResourceQuota", "few", elsewhere)
    scene.cluster.delete("JobSet", "j", scene.namespace)
    scene.runs("poor", *"aa", timeout=60)


@contextlib.contextmanager
def undeletable(cluster, namespace):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]}
    check = f"request.namespace != '{namespace}'"
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "keep-pods"}}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": check}]}
    binding = {"policyName": "keep-pods", "validationActions": ["Deny"]}
    kinds = {"ValidatingAdmissionPolicy": policy, "ValidatingAdmissionPolicyBinding": binding}

    def is_refused():
        path = f"/api/v1/namespaces/{namespace}/pods/{cluster.list('Pod', namespace)[0]['metadata']['name']}"
        try:
            cluster.request("DELETE", path, {"dryRun": ["All"]})
        except Refused:
            return True
        return False

    for kind, spec in kinds.items():
        cluster.create(head | {"kind": kind, "spec": spec})
    try:
        wait_for(is_refused, "the policy")
        yield
    finally:
        for kind in kinds:
            cluster.delete(kind, "keep-pods")
        wait_for(lambda: not is_refused(), "the policy to be lifted")


@pytest.mark.parametrize("under_warden", ["warden"], indirect=True)
def test_a_gang_that_cannot_be_moved_stops_no_other(scene, under_warden):
    scene.nodes(tpu_pool("a", "2x4"), tpu_pool("b", "4x4"), busy=["a", "b"])
    guarded = scene.cluster.namespace()
    scene.submit(job("stuck", pod_spec("2x4"), 2, LIST), namespace=guarded)
    scene.waits("stuck", 2, seconds=0.3)
    with undeletable(scene.cluster, guarded):
        for name in ("next", "last"):
            scene.submit(slices(name))
            scene.waits(name, 2, seconds=0.1)
        scene.free("b")
        scene.runs("next", *"bb", timeout=10)
        scene.runs("last", *"bb", timeout=20)
        assert all(names.JOB_FINALIZER in each["metadata"]["finalizers"] for each in scene.pods("stuck"))
