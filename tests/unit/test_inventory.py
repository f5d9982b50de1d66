"""What the inventory shares between objects to save memory, none of which may show."""

import copy
from collections import Counter

import msgspec
import pytest

from sandbox.nodes import gpu_pool, tpu_pool
from sandbox.workloads import ask, filler, job, pod, pod_spec
from tests.offline import cluster_of, feed
from tests.world import World
from webhook.core import names
from webhook.core.inventory.nodes import NodeFields, read_node
from webhook.core.inventory.sources import NODES
from webhook.core.providers.table import POOL
from webhook.core.workloads.needs import PodTerm

RACK = "example.com/rack"


def test_a_host_has_all_its_nodes_labels_in_their_order():
    nodes = tpu_pool("a", "4x4", labels={"empty": ""}) + gpu_pool("g", 2)
    store = cluster_of(nodes)
    for node in nodes:
        fields = msgspec.convert(node, NodeFields)
        whole = read_node(fields)
        labels = store.inventory.room.hosts[whole.name].node.labels
        assert list(labels.items()) == [(key, labels.get(key, "?")) for key in whole.labels] == [*whole.labels.items()]
        assert ("absent" in labels, labels.get("absent"), labels.get("absent", "?")) == (False, None, "?")
        assert not store.set(NODES, whole.name, fields), "a heartbeat is no change"


def shelved(room):
    """Each profile's counts, and on which shelf each of its pools is."""
    return {
        frozenset(profile.labels.items()): (
            (profile.hosts, profile.free, profile.used),
            {pool.value: rank for rank, shelf in room.level(POOL).shelves[profile].items() for pool in shelf},
        )
        for profile in room.all_profiles()
    }


@pytest.mark.parametrize("zones", ["a", "ab"])
def test_when_a_label_gets_too_many_values_the_index_is_as_if_no_node_had_it(zones):
    plain = [node for number in range(40) for node in tpu_pool(f"p{number}", "2x4")]
    for number, node in enumerate(plain):
        node["metadata"]["labels"][names.ZONE] = zones[number % len(zones)]
    racked = copy.deepcopy(plain)
    for number, node in enumerate(racked):
        node["metadata"]["labels"][RACK] = str(number)
    fillers = [filler(node, "ns") for node in plain[::3]]
    one, other = (cluster_of([*fillers, *nodes]) for nodes in (plain, racked))
    assert shelved(one.inventory.room) == shelved(other.inventory.room)
    assert other.inventory.room.label("p0-1", RACK) == "1"

    for store in (one, other):
        feed(store, *plain[::4], *fillers[::2], deleted=True)
    assert shelved(one.inventory.room) == shelved(other.inventory.room)
    for pool in other.inventory.room.pools.values():
        assert pool.profiles == Counter(host.profile for host in pool.hosts.values())


def test_a_pod_is_found_by_its_own_labels_and_by_those_that_it_shares():
    nodes = tpu_pool("a", "2x4")
    pods = [filler(node, "ns") for node in nodes]
    for index, each in enumerate(pods):
        each["metadata"]["labels"] = {"app": "train", names.JOB_INDEX: str(index), "tier": "low"}
    occupants = cluster_of(nodes, extra=pods).inventory.occupants

    def found(**labels):
        term = PodTerm(names.HOSTNAME, (), tuple((key, "In", (value,)) for key, value in labels.items()))
        return [each.node for each in occupants.matching(term)]

    assert found(app="train", tier="low") == ["a-0", "a-1"]
    assert found(app="train", **{names.JOB_INDEX: "1"}) == ["a-1"]


def test_gangs_that_wait_for_the_same_keep_one_copy_of_it():
    world = World(tpu_pool("a", "2x4"), busy=["a-0"])
    for name in ("one", "other"):
        world.submit(job(name, pod_spec("2x4"), 2, ask(topology="2x4|4x4")))
    one, other = world.store.inventory.roster.gangs.values()
    first, second = one.members.values()
    assert first.terms
    assert first.terms is other.first.terms
    assert first.selector is other.first.selector
    assert first.who is second.who
    assert one.kind is other.kind


def test_the_inventory_is_at_rest_unless_a_gang_waits_or_is_booked():
    world = World(tpu_pool("a", "2x4"), busy=["a-0", "a-1"])
    inventory = world.store.inventory
    world.submit(pod("unrouted", pod_spec("2x4")))
    assert (len(inventory.roster.line), inventory.is_at_rest) == (1, True)
    world.delete("unrouted")

    world.submit(job("j", pod_spec("2x4"), 2, ask(topology="2x4|4x4")))
    assert not inventory.is_at_rest
    world.free("a-0", "a-1")
    assert (world.where("j"), inventory.is_at_rest) == (["a", "a"], True)

    world.delete("j")
    world.submit(job("k", pod_spec("2x4"), 2, ask(topology="2x4|4x4")), run=False)
    world.admit(world.wanted["k"]["k-0"])
    assert (len(inventory.bookings.held), inventory.is_at_rest) == (1, False)
