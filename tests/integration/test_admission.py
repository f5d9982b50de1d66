import json

import pytest

from sandbox.client import Refused
from sandbox.nodes import tpu_pool
from sandbox.waiting import wait_for
from sandbox.workloads import ask, deployment, job, pod, pod_spec, schemaless_crd
from tests.live import fill, landed, places, settle
from tests.offline import listed, minimal, requiring, template_of
from webhook.core import names
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke
from webhook.core.selectors import PREFERRED
from webhook.core.tree import put
from webhook.core.workloads.kinds import KINDS
from webhook.core.workloads.templates import template_paths

pytestmark = pytest.mark.usefixtures("webhook")


def test_a_pod_with_a_generated_name_is_expanded(cluster, namespace):
    workload = pod("", pod_spec("2x2"), ask(topology="4x4"), namespace=namespace, generateName="p-")
    assert listed(cluster.create(workload)) == ["2x2", "4x4"]


def test_denials_and_warnings_reach_the_user(cluster, namespace):
    assert "remove the extra '|'" in cluster.objection(
        pod("p", pod_spec("2x2"), ask(topology="4x4|"), namespace=namespace)
    )
    cluster.create(pod("p", pod_spec("2x4"), ask(topology="4x4"), namespace=namespace))
    assert "nothing keeps this Pod with its peers" in cluster.warnings[0]


def test_one_host_pods_fill_their_first_choice_and_then_fall_back(cluster, namespace, under_warden):
    cluster.add_nodes(tpu_pool("solo", "2x2", hosts=2) + tpu_pool("a", "2x4"))
    settle(cluster)
    for index in range(4):
        cluster.create(
            pod(f"p{index}", pod_spec("2x2"), ask(topology="2x4"), namespace=namespace, labels={"n": str(index)})
        )
    wait_for(
        lambda: all(at[0] for at in places(cluster, namespace, "n", gke.NODE_POOL).values()), "the pods to be bound"
    )
    assert places(cluster, namespace, "n", gke.NODE_POOL) == {"0": ["solo"], "1": ["solo"], "2": ["a"], "3": ["a"]}


@pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client-side", "server-side"])
@pytest.mark.parametrize(
    "affinity", [{}, requiring([("zone", "NotIn", "z")]), requiring([(tpu.TOPOLOGY, "In", "2x4")])]
)
def test_applying_a_jobs_file_twice_works(cluster, namespace, flags, affinity):
    cluster.add_nodes(tpu_pool("b", "4x4"))
    settle(cluster)
    spec = pod_spec(None if tpu.TOPOLOGY in str(affinity) else "2x4", **({"affinity": affinity} if affinity else {}))
    text = json.dumps(job("j", spec, 2, ask(topology="4x4"), namespace=namespace))
    cluster.kubectl("apply", *flags, "-f", "-", input=text)
    first = cluster.get("Job", "j", namespace)["spec"]
    cluster.kubectl("apply", *flags, "-f", "-", input=text)
    assert cluster.get("Job", "j", namespace)["spec"] == first
    assert landed(cluster, namespace, 1, label=gke.NODE_POOL) == {"j": "b"}


PREFERENCE = {"weight": 1, "preference": {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}}
BARE_PODS = {
    "selector": (pod_spec("2x2"), ask(topology="2x4")),
    "no-selector": (pod_spec(None), ask(topology="2x2|2x4")),
    "affinity": (
        pod_spec(None, affinity=requiring([(tpu.TOPOLOGY, "In", "2x2"), ("zone", "NotIn", "z")])),
        ask(topology="2x4"),
    ),
    "preference": (pod_spec("2x2", affinity={"nodeAffinity": {PREFERRED: [PREFERENCE]}}), ask(topology="2x4")),
    "toleration": (
        pod_spec("2x2", tolerations=[{"key": tpu.RESOURCE, "operator": "Exists"}]),
        ask(topology="2x4", capacity="spot|on-demand"),
    ),
    "variables": (
        put(pod_spec("2x2"), ("containers", 0, "env"), [{"name": "SHAPE", "value": "$(TOPOROUTE_TOPOLOGY)"}]),
        ask(topology="2x4", accelerator="v6e|v5e"),
    ),
    "group": (pod_spec("2x2"), ask(topology="2x4", group="g", group_size="1")),
    "half-a-group": (pod_spec("2x2"), ask(topology="2x4", group="h", group_size="2")),
}


@pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_a_bare_pods_file_can_be_applied_again_with_a_new_image(cluster, namespace, under_warden, flags):
    cluster.add_nodes(tpu_pool("a", "2x4") + tpu_pool("b", "2x4") + tpu_pool("c", "2x4") + tpu_pool("d", "2x4"))
    settle(cluster)

    def apply(image):
        for grouped in (False, True):
            pods = [
                pod(name, put(spec, ("containers", 0, "image"), image), asked, namespace=namespace)
                for name, (spec, asked) in BARE_PODS.items()
                if ("group" in name) == grouped
            ]
            # To lift a gate, toporoute has written that pod's selector, and so has become its manager.
            force = ["--force-conflicts"] if grouped and flags else []
            text = json.dumps({"apiVersion": "v1", "kind": "List", "items": pods})
            cluster.kubectl("apply", *flags, *force, "-f", "-", input=text)

    def specs():
        found = {each["metadata"]["name"]: each["spec"] for each in cluster.list("Pod", namespace)}
        return {name: spec | {"tolerations": sorted(spec["tolerations"], key=str)} for name, spec in found.items()}

    apply("one")
    wait_for(lambda: sum("nodeName" in spec for spec in specs().values()) == len(BARE_PODS) - 1, "the pods to be bound")
    before = specs()
    apply("one")
    assert specs() == before
    apply("two")
    assert specs() == {name: put(spec, ("containers", 0, "image"), "two") for name, spec in before.items()}


def test_a_real_change_to_a_bare_pods_selector_is_still_refused(cluster, namespace):
    written = pod("p", pod_spec("2x2"), ask(topology="2x4"), namespace=namespace)
    cluster.apply(written)
    with pytest.raises(Refused, match="pod updates may not change"):
        cluster.apply(put(written, ("spec", "nodeSelector", tpu.TOPOLOGY), "4x4"))


def test_the_pods_of_a_job_that_needs_no_place_are_spared_the_call(cluster, namespace, webhook):
    def pod_calls():
        lines = webhook.metrics().splitlines()
        return sum(
            float(line.split()[-1]) for line in lines if line.startswith("toporoute_decisions") and '"Pod"' in line
        )

    workload = job("j", pod_spec(accelerator=None, chips=0), 4, namespace=namespace)
    template_of(workload)["metadata"] = {"annotations": ask(node_constraints="pool=a|b")}
    before = pod_calls()
    cluster.create(workload)
    wait_for(lambda: len(cluster.list("Pod", namespace)) == 4, "the Job's pods")
    assert pod_calls() == before
    cluster.create(pod("p", pod_spec("2x2"), ask(topology="4x4"), namespace=namespace))
    assert pod_calls() == before + 1


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_each_new_replica_sees_the_room_there_is_then(cluster, namespace, under_warden, kind):
    nodes = tpu_pool("solo", "2x2", hosts=1) + tpu_pool("a", "2x4")
    cluster.add_nodes(nodes)
    settle(cluster)
    text = json.dumps(deployment("d", pod_spec("2x2"), 1, ask(topology="2x4"), namespace=namespace) | {"kind": kind})
    cluster.kubectl("apply", "-f", "-", input=text)

    def pools():
        return sorted(filter(None, places(cluster, namespace, "app", gke.NODE_POOL).get("d", [])))

    wait_for(lambda: pools() == ["solo"], "the first replica")
    before = cluster.get(kind, "d", namespace)["spec"]["template"]
    cluster.kubectl("apply", "-f", "-", input=text.replace('"replicas": 1', '"replicas": 2'))
    wait_for(lambda: pools() == ["a", "solo"], "the second replica to fall back")
    assert cluster.get(kind, "d", namespace)["spec"]["template"] == before


def test_annotating_a_running_deployment_routes_its_pods(cluster, namespace):
    cluster.add_nodes(tpu_pool("a", "2x4"))
    cluster.create(deployment("d", pod_spec("2x2"), 1, namespace=namespace))
    cluster.kubectl("annotate", "-n", namespace, "deployment/d", f"{names.ASK_TOPOLOGY}=2x4")
    wait_for(lambda: "a" in places(cluster, namespace, "app", gke.NODE_POOL).get("d", []), "a pod in the larger pool")


def test_a_cronjobs_job_is_placed_when_it_is_made(cluster, namespace, under_warden):
    nodes = tpu_pool("a", "2x4") + tpu_pool("b", "4x4")
    cluster.add_nodes(nodes)
    template = {"spec": job("", pod_spec("2x4"), 2)["spec"]}
    cron = job("c", {}, 1, ask(topology="4x4"), namespace=namespace) | {"kind": "CronJob"}
    cluster.create(cron | {"spec": {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": template}})
    fill(cluster, namespace, nodes[:1])
    settle(cluster)
    cluster.kubectl("create", "job", "-n", namespace, "now", "--from=cronjob/c")
    assert landed(cluster, namespace, 1, label=gke.NODE_POOL) == {"now": "b"}


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "." in kind.group], ids=lambda kind: kind.name)
def test_an_annotation_anywhere_on_a_custom_kind_reaches_the_webhook(cluster, namespace, kind):
    definition = cluster.apply(schemaless_crd(kind.api_version, kind.name, kind.resource))
    plain = put(minimal(kind, {}), ("metadata", "namespace"), namespace)
    try:
        assert "annotations" not in cluster.create(plain, dry_run=True)["metadata"]
        for path in [(), *(path for _, path, _ in template_paths(kind, plain))]:
            annotated = put(plain, (*path, "metadata", "annotations"), ask(topology="4x4"))
            assert cluster.create(annotated, dry_run=True)["metadata"]["annotations"][names.DECISION]
    finally:
        cluster.kubectl("delete", "crd", definition["metadata"]["name"])
