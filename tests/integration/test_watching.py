"""The snapshot against a real API server of its own, which these tests disturb."""

import json
import threading
import time

import pytest

from sandbox.control_plane import Cluster
from sandbox.nodes import tpu_pool
from sandbox.waiting import wait_for
from sandbox.warden import warden
from sandbox.workloads import ask, job, pod_spec
from tests.live import SUB_SLICE, at_once
from tests.offline import patched, pod_from, selector_of
from webhook.cluster import live, watch
from webhook.cluster.api import Api, ApiError
from webhook.core import names
from webhook.core.inventory.sources import NODES
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke
from webhook.core.workloads.kinds import JOB, POD
from webhook.core.workloads.request import read_workload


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
        following = watch.Watch(api, NODES, threading.Lock(), (receive, lambda: list(seen)))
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


@pytest.fixture
def replica(cluster):
    """Starts a replica's view of the cluster, with its Leases in a namespace that all of a test's replicas share."""
    started, namespace = [], cluster.namespace()

    def start(api=None):
        api = api or Api(str(cluster.kubeconfig))
        api.namespace = api.namespace if api.namespace == "missing" else namespace
        started.append(live.LiveCluster(api, one_topology=False, rescue_after=30))
        started[-1].start()
        assert started[-1].synced.wait(30)
        return started[-1]

    start.namespace = namespace
    yield start
    for each in started:
        each.stop()


def first_pod(following, name):
    """The request for the first pod of a new two-host Job, and that pod."""
    written = job(name, pod_spec("2x4"), 2, ask(topology="4x4"), uid=name)
    made = pod_from(patched(written, following.preview(read_workload(JOB, written, namespace="default"))))
    return read_workload(POD, made, namespace="default", user="alice"), made


def placed(following, name):
    request, made = first_pod(following, name)
    return selector_of(patched(made, following.decide(request))).get(SUB_SLICE)


def test_with_a_stale_snapshot_pods_wait_at_the_gate_and_say_why(cluster, replica, monkeypatch):
    monkeypatch.setattr(live, "STALE_SECONDS", 0.5)
    cluster.add_nodes(tpu_pool("b", "4x4"))
    api = InterruptibleApi(cluster.kubeconfig)
    with warden(cluster):
        following = replica(api)
        request, made = first_pod(following, "j")
        assert following.preview(request).changes
        api.down = True
        wait_for(lambda: "the cluster's state is stale" in following.preview(request).summary, "it to go stale")
        result = patched(made, following.decide(request))
        assert (selector_of(result)[tpu.TOPOLOGY], result["spec"]["schedulingGates"]) == (
            "2x4",
            [{"name": names.GATE}],
        )
        api.down = False
        wait_for(lambda: following.preview(request).changes, "the snapshot to recover")


def test_the_caution_after_an_outage_ends_once_the_job_controller_has_seen_a_new_pod(cluster, replica):
    api = InterruptibleApi(cluster.kubeconfig)
    following = replica(api)

    def is_cautious():
        return following.view("default")[1].unseen_from is not None

    api.down = True
    wait_for(is_cautious, "the outage to be noticed")
    api.down = False
    wait_for(lambda: not following.age(), "the watches to come back")
    time.sleep(2.5)
    namespace = cluster.namespace()
    written = job("j", pod_spec("2x4"), 2, ask(topology="4x4"), namespace=namespace)
    cluster.create(patched(written, following.preview(read_workload(JOB, written, namespace=namespace))))
    wait_for(lambda: cluster.get("Job", "j", namespace)["status"].get("active"), "its pods")
    time.sleep(0.5)
    assert is_cautious()
    cluster.add_nodes(tpu_pool("a", "2x4"))
    wait_for(lambda: not is_cautious(), "its pods to be counted as ready", 20)


def test_room_whose_booking_cannot_be_written_is_not_used(cluster, replica):
    cluster.add_nodes(tpu_pool("b", "4x4"))
    api = Api(str(cluster.kubeconfig))
    api.namespace = "missing"
    following = replica(api)
    request, made = first_pod(following, "j")
    decision = following.decide(request)
    assert "its booking could not be written" in decision.summary
    assert gke.NODE_POOL not in selector_of(patched(made, decision))
    assert following.store.inventory.bookings.held == {}


def test_replicas_that_race_give_each_slice_once_and_each_gang_one_slice(cluster, replica):
    cluster.add_nodes(tpu_pool("b", "4x4") + tpu_pool("c", "4x4") + tpu_pool("d", "4x4"))
    replicas = [replica() for _ in range(3)]
    found = at_once(lambda n: placed(replicas[n % 3], f"j{n // 3}"), range(24))
    by_gang = [set(found[first : first + 3]) - {None} for first in range(0, 24, 3)]
    assert sorted(map(len, by_gang)) == [0, 0, 1, 1, 1, 1, 1, 1]
    assert len(set(found) - {None}) == 6


def test_a_replica_that_starts_late_learns_of_a_booking(cluster, replica):
    cluster.add_nodes(tpu_pool("b", "4x4"))
    first = placed(replica(), "early")
    late = replica()
    assert (placed(late, "early"), placed(late, "late")) == (first, ({"b-2x4-0", "b-2x4-1"} - {first}).pop())


@pytest.mark.parametrize("room", [{"chips_on": {"b-0": 4, "b-1": 4}}, {"whole": [gke.NODE_POOL, "b"]}])
def test_a_claim_in_the_first_stored_format_holds_its_room_until_it_runs_out(cluster, replica, room):
    cluster.add_nodes(tpu_pool("b", "4x4"))
    claim = {"gang": "ns/0123", "place": "any", "pods": 2, "expires": time.time() + 3, **room}
    metadata = {"name": "claims-0", "namespace": replica.namespace, "labels": {names.CLAIMS: "v1"}}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    cluster.create(lease | {"metadata": metadata | {"annotations": {names.CLAIMS: json.dumps([claim])}}})
    following = replica()
    assert placed(following, "first") == ("b-2x4-1" if "chips_on" in room else None)
    wait_for(lambda: not cluster.list("Lease", replica.namespace, names.CLAIMS), "its Lease to be removed")
    assert placed(following, "second") == "b-2x4-0"
