"""What the webhook's own ServiceAccount can and cannot do to other people's workloads."""

import pytest

from sandbox.waiting import wait_for
from sandbox.workloads import ask, job, pod, pod_spec
from webhook.cluster.acting import MERGE, STRATEGIC
from webhook.cluster.api import Api, ApiError
from webhook.core import names
from webhook.core.providers.gke import labels as gke

DECISION = {"metadata": {"annotations": {names.DECISION: "words"}}}


@pytest.fixture
def refusal(scene):
    """Tries a call as the webhook, as a dry run, on a routed Job, its pod, and a Job and a Pod that did not opt in."""
    api, namespace = Api(str(scene.cluster.kubeconfig_for("toporoute-system", "toporoute"))), scene.namespace
    scene.submit(
        job("routed", pod_spec("2x4", schedulingGates=[{"name": "example.com/theirs"}]), 2, ask(topology="4x4"))
    )
    scene.submit(job("plain", pod_spec("2x4"), 0))
    scene.submit(pod("plain", pod_spec("2x2")))
    routed = wait_for(lambda: scene.pods("routed"), "its pods")[0]["metadata"]["name"]
    paths = {
        "routed pod": f"/api/v1/namespaces/{namespace}/pods/{routed}",
        "plain pod": f"/api/v1/namespaces/{namespace}/pods/plain",
        **{f"{name} Job": f"/apis/batch/v1/namespaces/{namespace}/jobs/{name}" for name in ("routed", "plain")},
    }

    def attempt(target, patch):
        try:
            if patch is None:
                api.call("DELETE", paths[target], {"dryRun": ["All"]})
            else:
                content_type = STRATEGIC if "pod" in target else MERGE
                api.call("PATCH", paths[target], patch, query={"dryRun": "All"}, content_type=content_type)
        except ApiError as error:
            return error.message
        return ""

    wait_for(lambda: attempt("plain pod", None), "the fence to be in force")
    return attempt


def test_it_can_do_what_routing_needs(refusal):
    lift = {"schedulingGates": [{"$patch": "delete", "name": names.GATE}], "nodeSelector": {gke.NODE_POOL: "a"}}
    assert refusal("routed pod", {"spec": lift} | DECISION) == ""
    assert refusal("routed pod", None) == ""
    assert refusal("routed Job", {"spec": {"parallelism": 4, "completions": 4}} | DECISION) == ""


def test_it_cannot_touch_what_did_not_opt_in(refusal):
    opting_in = {"metadata": {"annotations": {names.SEAT: "{}"}}}
    for target, patch in (
        ("plain pod", DECISION),
        ("plain pod", opting_in),
        ("plain pod", None),
        ("plain Job", DECISION),
    ):
        assert "only the workloads that it has routed" in refusal(target, patch)
    assert "forbidden" in refusal("routed Job", None)


def test_it_cannot_change_an_image_or_anything_else_of_a_routed_workload(refusal):
    for target, patch, expected in (
        ("routed pod", {"spec": {"containers": [{"name": "main", "image": "other"}]}}, "may change only a pod's gate"),
        ("routed pod", {"spec": {"activeDeadlineSeconds": 1}}, "may change only a pod's gate"),
        (
            "routed pod",
            {"spec": {"schedulingGates": [{"$patch": "delete", "name": "example.com/theirs"}]}},
            "its own gate",
        ),
        ("routed pod", {"metadata": {"labels": {"app": "other"}}}, "only its own annotations"),
        ("routed pod", {"metadata": {"annotations": {"example.com/x": "y"}}}, "only its own annotations"),
        ("routed Job", {"spec": {"suspend": True}}, "may change only a pod's gate"),
        ("routed Job", {"spec": {"activeDeadlineSeconds": 1}}, "when a Job runs out of time"),
    ):
        assert expected in refusal(target, patch)
