"""Gangs under Warden whose pods cannot be made again: just after an outage, or with moves turned off."""

import pytest

from sandbox.nodes import cpu_pool, gpu_pool, tpu_pool
from sandbox.workloads import ask, job, jobset, leader_worker_set, pod_spec
from tests.placing import gpu
from tests.world import World
from webhook.core import names
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke

LIST = ask(topology="2x4|4x4")
EXCLUSIVE = {names.EXCLUSIVE: gke.NODE_POOL}
either_way = pytest.mark.parametrize("forever", [False, True], ids=["after an outage", "with moves turned off"])


def unmovable(nodes, forever=False, **more):
    world = World(nodes, warden=True, rescue_after=0 if forever else 30, **more)
    world.store.note_outage(None if forever else world.now)
    return world


def holds_nothing_until_the_outage_is_over(world, pods):
    for _ in range(40):
        world.wait(1)
        assert world.where("j") == ["-"] * pods
    world.store.note_outage(None)
    world.wait(60)


def test_after_an_outage_a_pod_is_not_deleted_before_its_controller_can_have_seen_it():
    world = World(tpu_pool("a", "2x4") + tpu_pool("b", "4x4"), busy=["a-0", "b-0", "b-2"], warden=True)
    world.store.note_outage(world.now)
    world.submit(job("j", pod_spec("2x4"), 2, ask(topology="2x4|4x4")))
    world.wait(10)
    world.free("b-0")
    world.wait(10)
    assert (world.where("j"), world.remade) == (["-", "-"], 0)
    world.store.note_outage(None)
    world.wait(2)
    assert world.where("j") == ["b", "b"]


def test_after_an_outage_a_job_still_gets_the_choice_that_it_was_created_for():
    world = World(tpu_pool("a", "2x4"), busy=["a-0"], warden=True)
    world.store.note_outage(world.now)
    world.submit(job("j", pod_spec("2x4"), 2, ask(topology="2x4|4x4")))
    world.wait(10)
    world.free("a-0")
    assert (world.where("j"), world.remade) == (["a", "a"], 0)


@either_way
@pytest.mark.parametrize(
    "workload",
    [
        *(build("j", pod_spec("2x4"), 2, LIST) for build in (job, jobset, leader_worker_set)),
        jobset("j", pod_spec("2x4"), 2, LIST | EXCLUSIVE),
    ],
    ids=["Job", "JobSet", "LeaderWorkerSet", "exclusive"],
)
def test_a_new_gang_still_takes_a_fallback_that_has_room(workload, forever):
    world = unmovable(tpu_pool("a", "2x4") + tpu_pool("b", "4x4"), forever, busy=["a-0"])
    world.submit(workload)
    assert (world.where("j"), world.remade) == (["b", "b"], 0)


@either_way
def test_under_exclusive_placement_each_first_pod_goes_ahead_of_the_rest(forever):
    world = unmovable(tpu_pool("b", "4x4"), forever)
    world.submit(jobset("j", pod_spec("2x4"), 2, LIST | EXCLUSIVE, replicas=2), run=False)
    world.wanted["j"] = {name: each for name, each in world.wanted["j"].items() if name.endswith("-0")}
    world.run()
    assert world.where("j") == ["b", "b"]


@either_way
def test_a_leader_with_no_chips_is_not_waited_for_as_a_worker(forever):
    world = unmovable(gpu_pool("g", 4) + cpu_pool("c", 1), forever)
    written = leader_worker_set("j", gpu(4), 5, ask(together="workload"))
    leader = {"spec": pod_spec(accelerator=None, chips=0, selector={gke.NODE_POOL: "c"})}
    written["spec"]["leaderWorkerTemplate"] |= {"leaderTemplate": leader, "subGroupPolicy": {"subGroupSize": 2}}
    world.submit(written)
    assert world.where("j") == ["c", *"gggg"]


@either_way
@pytest.mark.parametrize(
    ("workload", "pods"),
    [(job("j", pod_spec("2x4"), 2, LIST), 2), (jobset("j", pod_spec("2x4"), 2, LIST | EXCLUSIVE, replicas=2), 4)],
    ids=["two pods of a Job", "the first pods of two Jobs"],
)
def test_pods_that_raced_to_different_choices_hold_no_chips(workload, pods, forever):
    world = unmovable(tpu_pool("b", "4x4"), forever, busy=["b-0", "b-2"])
    world.submit(workload, run=False)
    written = list(world.wanted["j"].values())
    first = world.admit(written[0])
    world.remove("fill-b-0")
    world.remove("fill-b-2")
    second = world.admit(written[pods // 2])  # Before the first has been stored.
    assert [each["spec"]["nodeSelector"][tpu.TOPOLOGY] for each in (first, second)] == ["2x4", "4x4"]
    for each in (second, first):
        world.put(each)
        world.dispatch()
        world.schedule()
    holds_nothing_until_the_outage_is_over(world, pods)
    assert world.where("j") == ["-" if forever else "b"] * pods


def test_a_gang_that_asks_the_autoscaler_after_an_outage_does_not_start_in_part():
    world = unmovable(tpu_pool("a", "2x4") + tpu_pool("b", "4x4"), busy=["b-0", "b-2"])
    world.submit(jobset("j", pod_spec("2x4"), 2, LIST, replicas=2))
    world.wait(8)
    assert not any("schedulingGates" in each["spec"] for each in world.of("j"))
    world.free("b-0")
    holds_nothing_until_the_outage_is_over(world, 4)
    assert sorted(world.where("j")) == [*"aabb"]


def test_a_new_pod_is_not_sent_ahead_of_one_that_asks_the_autoscaler():
    world = unmovable(cpu_pool("c", 1))
    world.submit(job("j", pod_spec("2x4"), 2, LIST))
    world.wait(8)
    world.remove("j-1")
    world.run()
    world.add_nodes(tpu_pool("a", "2x4"))
    holds_nothing_until_the_outage_is_over(world, 2)
    assert world.where("j") == ["a", "a"]
