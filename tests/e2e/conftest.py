import pytest

from sandbox import controllers


@pytest.fixture(scope="session")
def jobset_controller(control_plane):
    with controllers.jobset(control_plane) as process:
        yield process


@pytest.fixture(scope="session")
def kueue_controller(control_plane, jobset_controller):
    with controllers.kueue(control_plane) as process:
        yield process


@pytest.fixture(scope="session")
def lws_controller(control_plane):
    with controllers.leader_worker_set(control_plane) as process:
        yield process
