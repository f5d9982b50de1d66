"""A gang is sent only where the scheduler will take it."""

import pytest

from sandbox.nodes import cpu_pool, gpu_pool, tpu_pool
from sandbox.waiting import wait_for
from sandbox.workloads import ask, deployment, job, pod, pod_spec
from tests.live import settle
from tests.offline import SPOT, template_of
from tests.scenes import gpu_spec, slices
from webhook.core import names
from webhook.core.selectors import REQUIRED

pytestmark = pytest.mark.usefixtures("jobset_controller", "under_warden")
SPOT_FIRST = ask(node_constraints=f"{SPOT}=true|~")


def requesting(spec, **requests):
    spec["containers"][0]["resources"]["requests"] = requests
    return spec


def test_a_gang_runs_in_the_zone_of_its_volume(scene):
    name, namespace = scene.namespace, scene.namespace
    zone = {
        "required": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": names.ZONE, "operator": "In", "values": ["z2"]}]}]
        }
    }
    shared = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
    volume = {
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "example.com", "volumeHandle": "w"},
        "nodeAffinity": zone,
    }
    scene.cluster.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": shared | volume}
    )
    metadata = {"name": "weights", "namespace": namespace, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = shared | {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
    scene.cluster.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim})
    scene.nodes(tpu_pool("a", "2x4", labels={names.ZONE: "z1"}), tpu_pool("b", "4x4", labels={names.ZONE: "z2"}))
    scene.submit(slices("j", volumes=[{"name": "w", "persistentVolumeClaim": {"claimName": "weights"}}]))
    scene.runs("j", *"bb")
    scene.says("j", "2x4: the volume of claim weights cannot be used on its nodes")


@pytest.mark.parametrize(("resource", "amount", "word"), [("cpu", "100", "CPU"), ("memory", "400Gi", "memory")])
def test_a_pool_that_is_short_of_cpu_or_memory_is_passed_over(scene, resource, amount, word):
    hog = requesting(pod_spec(accelerator=None, chips=0, nodeName="a-0"), **{resource: amount})
    scene.cluster.add_nodes(tpu_pool("a", "2x4"))
    scene.submit(pod("hog", hog))
    scene.nodes(tpu_pool("b", "4x4"))
    workload = slices("j")
    requesting(template_of(workload)["spec"], **{resource: amount})
    scene.submit(workload)
    scene.runs("j", *"bb")
    scene.says("j", f"a-0 is short of {word}")
    assert scene.events("BookingEnded") == []


def test_a_gang_that_has_one_pod_left_keeps_nobody_from_an_idle_pool(scene):
    scene.nodes(tpu_pool("a", "4x4"), tpu_pool("b", "4x4"))
    scene.submit(slices("first", shape="4x4", annotations=ask(topology="4x4")))
    scene.runs("first", *"aaaa")
    for each in scene.pods("first")[1:]:
        scene.cluster.finish(each)
    scene.submit(slices("next", shape="4x4", annotations=ask(topology="4x4")))
    scene.runs("next", *"bbbb")


def test_the_spot_taint_is_tolerated_and_any_other_is_named(scene):
    def pool(name, key):
        return tpu_pool(
            name, "2x4", labels={SPOT: "true"}, taints=[{"key": key, "value": "true", "effect": "NoSchedule"}]
        )

    scene.nodes(pool("repair", "repair"), tpu_pool("od", "2x4"))
    scene.submit(job("first", pod_spec("2x4"), 2, SPOT_FIRST))
    scene.runs("first", "od", "od")
    scene.says("first", "does not tolerate the taint 'repair=true:NoSchedule'")
    scene.nodes(pool("spot", SPOT))
    scene.submit(job("second", pod_spec("2x4"), 2, SPOT_FIRST))
    scene.runs("second", "spot", "spot")


def test_a_runtime_class_keeps_a_gang_to_its_nodes(scene):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": scene.namespace}}
    scene.cluster.create(runtime | {"handler": "safe", "scheduling": {"nodeSelector": {"sandboxed": "true"}}})
    scene.nodes(tpu_pool("a", "2x4"), tpu_pool("b", "4x4", labels={"sandboxed": "true"}))
    scene.submit(slices("j", runtimeClassName=scene.namespace))
    scene.runs("j", *"bb")
    assert scene.events("BookingEnded") == []


def test_eight_replicas_that_list_spot_first_all_go_to_a_spot_node_that_holds_them(scene):
    scene.nodes(gpu_pool("spot", 1, gpus=8, labels={SPOT: "true"}), gpu_pool("od", 3, gpus=8))
    scene.submit(deployment("d", requesting(gpu_spec(chips=1), cpu="20", memory="80Gi"), 10, SPOT_FIRST))
    scene.runs("d", *["spot"] * 8, "od", "od")


def pod_term(app, key):
    return {REQUIRED: [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}]}


def test_replicas_that_must_not_share_a_node_fall_back_at_once(scene):
    scene.nodes(gpu_pool("spot", 2, labels={SPOT: "true"}), gpu_pool("od", 2))
    spec = gpu_spec(chips=1, affinity={"podAntiAffinity": pod_term("d", names.HOSTNAME)})
    scene.submit(deployment("d", spec, 3, SPOT_FIRST))
    scene.runs("d", "spot", "spot", "od")
    assert scene.events("BookingEnded") == []


def test_a_gang_runs_in_the_zone_of_the_pod_that_it_must_be_near(scene):
    scene.cluster.add_nodes(cpu_pool("cpu", 1, {names.ZONE: "z2"}))
    scene.submit(pod("cache", pod_spec(accelerator=None, chips=0), labels={"app": "cache"}))
    wait_for(lambda: scene.where("cache") == ["cpu"], "the cache")
    scene.nodes(tpu_pool("a", "2x4", labels={names.ZONE: "z1"}), tpu_pool("b", "4x4", labels={names.ZONE: "z2"}))
    settle(scene.cluster)
    scene.submit(slices("j", affinity={"podAffinity": pod_term("cache", names.ZONE)}))
    scene.runs("j", *"bb")
    assert scene.events("BookingEnded") == []
