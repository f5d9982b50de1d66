import pytest
from hypothesis import HealthCheck, settings

from sandbox.control_plane import Cluster

pytest_plugins = ["tests.webhook_fixtures"]

# The same examples on every run, and no timing checks: a control plane may share the CPU.
settings.register_profile(
    "quick", derandomize=True, max_examples=100, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def cluster(control_plane):
    """The shared control plane, cleared of nodes and workloads after the test."""
    yield control_plane
    control_plane.reset()


@pytest.fixture
def namespace(cluster):
    return cluster.namespace()
