"""A booking, from the create that makes it to its end."""

import copy

import pytest

from sandbox.nodes import gpu_pool, tpu_pool
from sandbox.workloads import ask, job, jobset, leader_worker_set, pod, pod_spec
from tests.offline import (
    admit,
    affinity_of,
    cluster_of,
    decide,
    feed,
    listed,
    pod_from,
    requiring,
    selector_of,
)
from tests.placing import LIST, POOLS, SUB_SLICE, gang, gpu_gang
from tests.world import World
from webhook.core.inventory.ledger import Ledger, ledger_text, read_ledger
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke
from webhook.core.providers.gke.labels import NODE_POOL
from webhook.core.providers.tpu import TOPOLOGY
from webhook.core.text import digest


@pytest.mark.parametrize("warden", [False, True])
def test_templates_hold_the_wish_and_pods_hold_the_place(warden):
    world = World(POOLS, busy=["a-0", "b-1"], warden=warden)
    for workload in (gang(), jobset("set", pod_spec("2x4"), 2, LIST)):
        stored = world.submit(workload)
        assert listed(stored) == (["2x4"] if warden else ["2x4", "4x4", "4x8"])
        assert selector_of(stored).keys() <= {TOPOLOGY, tpu.MODEL}
        assert affinity_of(stored).keys() <= {"nodeAffinity"}
    assert {selector_of(each)[SUB_SLICE] for each in world.of("j")} == {"b-2x4-1"}
    assert world.line("j") == "chose 4x4 in b, as a 2x4 sub-slice; 2x4: 1 of 2 hosts free in a"


def test_a_create_that_is_tried_again_books_nothing_new_and_a_namesake_inherits_nothing():
    world = World(POOLS)
    stored = world.admit(gang())
    first, again = (world.admit(pod_from(stored)) for _ in range(2))
    assert (selector_of(again), len(world.store.inventory.bookings.held)) == (selector_of(first), 1)
    assert selector_of(world.admit(pod_from(world.admit(gang()))))[NODE_POOL] == "b"


def test_a_booking_whose_pods_never_come_ends_within_15_seconds():
    world = World(POOLS[:2])
    world.admit(pod_from(world.admit(gang("ghost"))))
    world.submit(gang(annotations=ask(topology="2x4")))
    assert world.where("j") == ["-", "-"]
    world.wait(14)
    assert world.where("j") == ["a", "a"]


def test_a_gang_that_is_refused_everywhere_backs_off_and_lets_others_by():
    world = World(POOLS[:2])
    world.refuses = lambda pod, node: pod["metadata"]["name"] == "broken-1"
    world.submit(gang("broken"))
    world.submit(gang())
    world.wait(10)
    assert (world.where("broken"), world.where("j")) == (["-", "-"], ["a", "a"])
    world.delete("j")
    world.wait(300)
    assert 3 <= sum(reason == "BookingEnded" for reason, _ in world.told) <= 6
    world.refuses = lambda pod, node: False
    world.wait(125)
    assert world.where("broken") == ["a", "a"]


def test_with_rescue_off_no_pod_is_ever_deleted():
    world = World(POOLS, busy=["a-0"], rescue_after=0)
    world.submit(gang())
    world.lose("b-0")
    world.wait(60)
    assert (sorted(world.where("j")), world.remade) == (["-", "b"], 0)


def test_a_second_pass_keeps_the_place_and_a_copy_of_a_pod_is_placed_afresh():
    store = cluster_of(POOLS).snapshot()
    assert decide(admit(gang(), store), store).patch == []
    world = World(POOLS)
    world.submit(gang())
    copied = copy.deepcopy(world.of("j")[0])
    del copied["spec"]["nodeName"]
    copied["metadata"]["ownerReferences"][0]["uid"] = "another"
    assert selector_of(world.admit(copied))[NODE_POOL] == "b"


def test_a_suspended_job_is_promised_nothing():
    suspended = gang()
    suspended["spec"]["suspend"] = True
    decision = decide(suspended, cluster_of(POOLS))
    assert (decision.changes, decision.foreseen) == ([], [])


def test_a_pod_bound_to_the_host_counted_for_another_does_not_free_a_host():
    store = cluster_of(tpu_pool("solo", "2x2", hosts=2) + POOLS, warden=True)

    def submit(name):
        return admit(pod(name, pod_spec("2x2"), ask(topology="2x4"), namespace="ns"), store)

    first, _ = submit("x"), submit("y")
    first["spec"]["nodeName"] = "solo-1"
    feed(store, first)
    assert selector_of(submit("z"))[TOPOLOGY] == "2x4"


@pytest.mark.parametrize("shape", ["one slice of 9,216 chips", "2,304 one-host slices", "5,000 GPU nodes"])
def test_the_largest_bookings_fit_in_the_ledger(shape):
    nodes, workload = {
        "one": lambda: (
            tpu_pool("p", "16x24x24", "tpu7x"),
            job("j", pod_spec("16x24x24", accelerator="tpu7x"), 2304, ask(topology="*")),
        ),
        "2,304": lambda: (
            tpu_pool("p", "2x2", hosts=2304),
            jobset("j", pod_spec("2x2"), 1, ask(topology="*"), replicas=2304),
        ),
        "5,000": lambda: (gpu_pool("p", 5000), gpu_gang("j", 5000, ask(domain="block"))),
    }[shape.split()[0]]()
    for node in nodes:  # As long as real names, and harder to compress.
        node["metadata"]["name"] = f"gke-production-us-east5-training-pool-{digest(node['metadata']['name'])}"
    (change,) = decide(workload, cluster_of(nodes)).foreseen
    assert sum(spot.pods for spot in change.booking.spots) == len(nodes)
    ledger = Ledger(1, bookings={change.key: change.booking})
    assert (len(ledger_text(ledger)) < 125_000, read_ledger(ledger_text(ledger))) == (True, ledger)


@pytest.mark.parametrize("warden", [False, True])
@pytest.mark.parametrize("build", [job, jobset, leader_worker_set])
@pytest.mark.parametrize(
    ("annotations", "pool"), [(LIST, "b"), (ask(accelerator="v6e|v5e"), "e")], ids=["topology", "accelerator"]
)
def test_a_first_choice_that_is_written_as_an_affinity_does_not_hold_its_pods_there(build, annotations, pool, warden):
    world = World(POOLS + tpu_pool("e", "2x4", "tpu-v5-lite-podslice"), busy=["a-0"], warden=warden)
    first = requiring([(TOPOLOGY, "In", "2x4"), (tpu.MODEL, "In", "tpu-v6e-slice")])
    world.submit(build("j", pod_spec(accelerator=None, affinity=first), 2, annotations))
    assert world.where("j") == [pool] * 2


def test_pods_that_asked_and_land_apart_move_at_once_even_if_one_has_just_been_booked_beside_the_other():
    world = World(gpu_pool("old", 1))
    world.submit(gpu_gang("j", 2, ask(domain="subblock")))
    world.wait(7)
    world.add_nodes(gpu_pool("new", 4, subblock_size=2))
    for asker, node in zip(world.of("j"), ("new-0", "new-3"), strict=True):
        asker["spec"]["nodeName"] = node
        world.put(asker)
        world.dispatch()
    world.run()
    assert len(set(world.where("j", gke.SUBBLOCK)) - {"-"}) == 1
