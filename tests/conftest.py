import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

from sandbox.client import Refused
from sandbox.control_plane import Cluster
from sandbox.warden import warden
from sandbox.workloads import ask, pod, pod_spec
from tests.live import everywhere
from tests.scenes import Scene

pytest_plugins = ["tests.webhook_fixtures"]

# The same examples on every run, and no timing checks: a control plane may share the CPU.
settings.register_profile(
    "quick", derandomize=True, max_examples=100, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def no_cluster_of_the_developers(monkeypatch):
    """Commands fall back on the usual kubeconfig, as kubectl does."""
    monkeypatch.setenv("KUBECONFIG", os.devnull)


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def cluster(control_plane):
    """The shared control plane, cleared of nodes and workloads after the test."""
    yield control_plane
    control_plane.reset()
    with contextlib.suppress(Refused):
        control_plane.delete("Lease", "toporoute-ledger", "toporoute-system")


@pytest.fixture
def namespace(cluster):
    return cluster.namespace()


@pytest.fixture
def scene(cluster, namespace, webhook):
    return Scene(cluster, namespace)


@pytest.fixture(params=["plain", "warden"])
def under_warden(request, cluster, webhook):
    """Runs a test twice: without GKE's rule of one topology, and with the stand-in that enforces it."""
    probe = pod("probe", pod_spec("2x2"), ask(topology="4x4"), namespace=cluster.namespace())

    def webhook_sees_warden():
        try:
            return "affinity" not in cluster.create(probe, dry_run=True)["spec"]
        except Refused:
            return False

    if request.param == "plain":
        yield False
        return
    with warden(cluster):
        everywhere(webhook_sees_warden, "the webhook to detect Warden")
        yield True
    everywhere(lambda: not webhook_sees_warden(), "the webhook to forget Warden")
