"""The snapshot against a real API server of its own, which these tests disturb."""

import threading
import time

import pytest

from sandbox.control_plane import Cluster
from sandbox.nodes import tpu_pool
from sandbox.waiting import wait_for
from sandbox.warden import warden
from sandbox.workloads import ask, job, pod_spec
from tests.offline import patched, selector_of
from webhook.cluster import claims, live, watch
from webhook.cluster.api import Api, ApiError
from webhook.core import names
from webhook.core.inventory.store import NODES
from webhook.core.workloads.kinds import JOB
from webhook.core.workloads.request import read_workload

GANG = job("j", pod_spec("2x4"), 2, ask(topology="4x4"))
REQUEST = read_workload(JOB, GANG, namespace="default", user="alice")


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    # Without its cache, the API server has only the history that etcd has kept.
    flags = ["--watch-cache=false", "--etcd-compaction-interval=1s"]
    with Cluster(tmp_path_factory.mktemp("watched"), apiserver_flags=flags) as running:
        yield running


@pytest.fixture
def cluster(own_cluster):
    yield own_cluster
    own_cluster.reset()


class InterruptibleApi(Api):
    """The real client, behind a network that can fail."""

    down = False

    def __init__(self, kubeconfig):
        super().__init__(str(kubeconfig))
        self.lists = []

    def read(self, path, query, timeout=60.0):
        self.lists.append((path, query))
        return super().read(path, query, timeout)

    def lines(self, path, query, timeout):
        for lines in super().lines(path, {**query, "timeoutSeconds": 1}, timeout):
            if self.down:
                raise ApiError(0, "the network is down")
            yield lines


@pytest.fixture
def watched(cluster):
    """A client, and the node names that a watch through it has reported."""
    api, seen, stop = InterruptibleApi(cluster.kubeconfig), {}, threading.Event()
    cluster.add_nodes(tpu_pool("a", "4x4"))

    def receive(name, node):
        seen.pop(name) if node is None else seen.update({name: node})

    def start():
        following = watch.Watch(api, NODES, threading.Lock(), receive, lambda: list(seen))
        threading.Thread(target=following.run, args=(stop,), daemon=True).start()
        assert following.synced.wait(30)
        return following

    yield api, seen, start
    stop.set()


def test_a_list_is_read_in_pages_and_then_followed_without_listing_again(cluster, watched, monkeypatch):
    api, seen, start = watched
    monkeypatch.setattr(watch, "_PAGE", 3)
    start()
    assert (len(seen), ["continue" in query for _, query in api.lists]) == (4, [False, True])
    cluster.delete("Node", "a-0")
    wait_for(lambda: len(seen) == 3, "the deletion")
    assert len(api.lists) == 2


def test_a_watch_whose_position_is_gone_lists_again_and_forgets_what_was_deleted(cluster, watched):
    api, seen, start = watched
    following = start()
    position = cluster.request("GET", "/api/v1/nodes")["metadata"]["resourceVersion"]
    api.down = True
    wait_for(following.age, "the watch to break")
    cluster.delete("Node", "a-0")
    cluster.add_nodes(tpu_pool("b", "2x4"))

    def compacted():
        cluster.namespace()
        try:
            api.call(
                "GET", "/api/v1/nodes", query={"resourceVersion": int(position) + 1, "resourceVersionMatch": "Exact"}
            )
        except ApiError as error:
            return error.status == 410

    wait_for(compacted, "etcd to drop that history")
    api.down = False
    wait_for(lambda: sorted(seen) == ["a-1", "a-2", "a-3", "b-0", "b-1"], "the new list")
    assert len(api.lists) > 1


def test_a_watch_goes_on_after_the_api_server_restarts(cluster, watched):
    _, seen, start = watched
    start()
    cluster.restart_apiserver()
    cluster.add_nodes(tpu_pool("b", "2x4"))
    wait_for(lambda: "b-1" in seen, "the new nodes")


def test_a_stale_snapshot_decides_without_room_remembers_warden_and_says_so(cluster, monkeypatch):
    monkeypatch.setattr(live, "STALE_SECONDS", 0.5)
    cluster.add_nodes(tpu_pool("b", "4x4"))
    api = InterruptibleApi(cluster.kubeconfig)
    with warden(cluster):
        following = live.LiveCluster(api, one_topology=False, rescue_after=None)
        following.start()
        assert following.synced.wait(30)
        assert following.preview(REQUEST).claims
        api.down = True
        (warning,) = wait_for(lambda: following.preview(REQUEST).warnings, "the snapshot to go stale")
        assert "the cluster's state is stale" in warning
        assert selector_of(patched(GANG, following.decide(REQUEST)))[names.TOPOLOGY] == "2x4"
        api.down = False
        wait_for(lambda: following.preview(REQUEST).claims, "the snapshot to recover")
    following.stop()


def test_room_that_cannot_be_claimed_is_not_used(cluster):
    cluster.add_nodes(tpu_pool("b", "4x4"))
    api = Api(str(cluster.kubeconfig))
    api.namespace = "missing"
    following = live.LiveCluster(api, one_topology=False, rescue_after=None)
    following.start()
    assert following.synced.wait(30)
    decision = following.decide(REQUEST)
    following.stop()
    assert "its room could not be claimed" in decision.summary
    assert names.NODE_POOL not in selector_of(patched(GANG, decision))


def test_a_replica_that_starts_late_learns_of_a_gang_whose_pods_still_wait(cluster, monkeypatch):
    monkeypatch.setattr(claims, "_BASE_SECONDS", 4.0)
    monkeypatch.setattr(claims, "_MARGIN_SECONDS", 2.5)
    cluster.add_nodes(tpu_pool("a", "2x4") + tpu_pool("b", "4x4"))
    namespace = cluster.namespace()
    api = Api(str(cluster.kubeconfig))
    api.namespace = namespace
    first, late = (live.LiveCluster(api, one_topology=False, rescue_after=None) for _ in range(2))
    first.start()
    assert first.synced.wait(30)
    gated = job(
        "gated",
        pod_spec("2x4", schedulingGates=[{"name": "example.com/hold"}]),
        2,
        ask(topology="4x4"),
        namespace=namespace,
    )
    cluster.create(patched(gated, first.decide(read_workload(JOB, gated, namespace=namespace))))
    time.sleep(claims._BASE_SECONDS + 1)
    late.start()
    assert late.synced.wait(30)
    assert selector_of(patched(GANG, late.preview(REQUEST)))[names.NODE_POOL] == "b"
    first.stop()
    late.stop()
