"""Trying toporoute without risk: shadow mode, and a canary. On a control plane that no other test shares."""

import json
import subprocess
import sys
import time

import pytest
import yaml

from manifests.render import CHART, render
from sandbox.client import Refused
from sandbox.control_plane import Cluster
from sandbox.nodes import tpu_pool
from sandbox.programs import program
from sandbox.waiting import wait_for
from sandbox.webhook import NAMESPACE, Webhook
from sandbox.workloads import ask, job, pod_spec
from tests.integration.serving import total
from tests.live import fill
from tests.scenes import LIST, Scene
from webhook.core import names


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("first-steps")) as running:
        yield running


@pytest.fixture
def cluster(own_cluster):
    yield own_cluster
    own_cluster.reset()
    own_cluster.delete_all("Lease", NAMESPACE)


def installed(cluster, values):
    return Webhook(cluster, manifests=render("--set=createNamespace=true", f"--set={values}"))


def toporoute(cluster, *words):
    command = [sys.executable, "-m", "webhook", *words, f"--kubeconfig={cluster.kubeconfig}"]
    return subprocess.run(command, capture_output=True, text=True).stdout


def test_shadow_mode_counts_what_it_would_do_and_does_none_of_it_even_when_down(cluster):
    nodes, namespace = tpu_pool("a", "2x4") + tpu_pool("b", "4x4"), cluster.namespace()
    cluster.add_nodes(nodes)
    fill(cluster, namespace, nodes[:2])
    with installed(cluster, "mode=shadow") as webhook:
        spec = {"defaults": {"topology": "*"}, "rules": {"maxChips": 8}}
        cluster.apply(
            {"apiVersion": "toporoute.dev/v1alpha1", "kind": "RoutingPolicy", "metadata": {"name": "p"}, "spec": spec}
        )
        cluster.patch("Namespace", namespace, {"metadata": {"labels": {names.POLICY_LABEL: "p"}}})
        too_large = job("too-large", pod_spec("4x4"), 4, namespace=namespace)
        wait_for(lambda: cluster.create(too_large, dry_run=True) and "maxChips" in webhook.metrics(), "the policy")

        def submit(*workloads):
            for each in workloads:
                stored = cluster.create(each)
                assert stored["metadata"].get("annotations") == each["metadata"].get("annotations")
                assert "toporoute" not in json.dumps(stored["spec"])

        mistyped = job("mistyped", pod_spec("2x4"), 2, ask(topology="big"), namespace=namespace)
        submit(job("plain", pod_spec("2x4"), 2, namespace=namespace), mistyped, too_large)
        wait_for(lambda: len(cluster.list("Pod", namespace)) == 10, "their pods")
        page = webhook.metrics()
        counted = {would: total(page, "toporoute_shadow_total", would=would) for would in ("fall_back", "deny")}
        assert (counted, total(page, "toporoute_shadow_total")) == ({"fall_back": 1, "deny": 2}, 3)
        assert not any("toporoute" in json.dumps(pod) for pod in cluster.list("Pod", namespace))
        assert cluster.list("Lease", NAMESPACE) == []
        wait_for(
            lambda: '"would":"fall_back","decision":"chose 4x4 in b' in webhook.replicas[0].log.read_text(), "its log"
        )
        assert "it is in shadow mode" in toporoute(cluster, "doctor")
        webhook.replicas[0].kill()
        submit(job("while-down", pod_spec("2x4"), 2, LIST, namespace=namespace))


def test_going_back_to_shadow_mode_lets_waiting_pods_go(cluster):
    scene = Scene(cluster, cluster.namespace())
    with Webhook(cluster):
        scene.nodes(tpu_pool("a", "2x4"), busy=["a"])
        scene.submit(job("j", pod_spec("2x4"), 2, LIST))
        scene.waits("j", 2, seconds=0.2)
    command = [program("helm"), "template", "t", CHART, "--kube-version=1.34.0", "--set=mode=shadow"]
    rendered = yaml.safe_load_all(subprocess.check_output([*command, "--show-only=templates/release.yaml"]))
    (hook,) = (each for each in rendered if each["kind"] == "Job")
    assert "post-upgrade" in hook["metadata"]["annotations"]["helm.sh/hook"]
    with installed(cluster, "mode=shadow"):
        toporoute(cluster, *hook["spec"]["template"]["spec"]["containers"][0]["args"])
        scene.free("a")
        scene.runs("j", *"aa")


def test_a_canary_routes_only_its_namespaces_and_only_they_feel_an_outage(cluster):
    def submit(namespace):
        return cluster.create(job(f"j{time.time_ns()}", pod_spec("2x4"), 2, LIST, namespace=namespace), dry_run=True)

    other = cluster.namespace()
    with installed(cluster, "webhook.namespaces={default}") as webhook:
        assert [names.DECISION in submit(each)["metadata"]["annotations"] for each in ("default", other)] == [
            True,
            False,
        ]
        assert f"set to ignore namespace {other}" in toporoute(cluster, "doctor", "-n", other)
        webhook.replicas[0].kill()
        submit(other)
        with pytest.raises(Refused, match="failed calling webhook"):
            submit("default")
