"""Borrowers that give way, and the slice that `*` leaves alone."""

import pytest

from sandbox.nodes import tpu_pool
from sandbox.workloads import ask, deployment, job, pod, pod_spec
from tests.offline import decide, feed, policy_of
from tests.scenes import LIST, hosts_in, slices
from tests.world import World
from webhook.core import names

YIELDING = LIST | ask(reclaimable="true")
ANY = ask(topology="*")


def large(name="large", count=1, **spec):
    return slices(name, count, "4x4", ask(topology="4x4"), **spec)


def lent(*pools, warden=False, **borrowers):
    world = World([node for name in pools for node in tpu_pool(name, "4x4")], warden=warden)
    for name, annotations in borrowers.items():
        world.submit(slices(name, annotations=annotations))
    return world


def unrouted(world, name="plain", shape="4x4"):
    world.submit(job(name, pod_spec(shape), hosts_in(shape)))


def reclaims(world):
    return sum(reason == "Reclaimed" for reason, _ in world.told)


@pytest.mark.parametrize("warden", [False, True])
def test_a_reclaimable_borrower_gives_way_and_comes_back(warden):
    world = lent("b", warden=warden, small=YIELDING)
    world.submit(large())
    assert (world.where("large"), world.where("small")) == (["b"] * 4, ["-"] * 2)
    assert "it reclaims that from 1 borrower" in world.line("large")
    assert any("JobSet ns/large needs the pool" in words for _, words in world.told)
    world.delete("large")
    assert world.where("small") == ["b"] * 2


@pytest.mark.parametrize("borrowers", [{"a": LIST}, {"a": YIELDING, "c": LIST}, {"a": LIST | ask(reclaimable="false")}])
def test_nobody_is_stopped_unless_all_in_the_pool_have_agreed(borrowers):
    world = lent("b", **borrowers)
    world.submit(large())
    world.wait(20)
    assert (world.where("large"), world.where("a"), reclaims(world)) == (["-"] * 4, ["b"] * 2, 0)


def test_a_reclaimable_job_in_a_pool_of_its_own_shape_is_never_stopped():
    world = World(tpu_pool("a", "2x4"))
    world.submit(slices("first", annotations=YIELDING))
    world.submit(slices("second"))
    assert (world.where("first"), world.where("second")) == (["a"] * 2, ["-"] * 2)


def test_one_borrower_is_not_stopped_for_another():
    world = World(tpu_pool("c", "4x8"))
    for name in "wxyz":
        world.submit(slices(name, annotations=ask(topology="*", reclaimable="true")))
    world.submit(slices("middle", shape="4x4", annotations=ask(topology="4x4|4x8")))
    assert (world.where("middle"), reclaims(world)) == (["-"] * 4, 0)


def test_free_room_is_taken_first_and_then_the_pool_with_the_fewest_borrowers():
    world = lent("b", "c", "d", x=YIELDING, y=YIELDING, z=YIELDING)
    world.submit(large("first"))
    assert reclaims(world) == 0
    world.submit(large("second"))
    assert [world.where(name)[0] for name in ("first", "second", *"xyz")] == ["d", "c", "b", "b", "-"]


def test_nobody_is_stopped_for_a_job_that_would_still_lack_a_slice():
    world = lent("b", "c", x=LIST, y=LIST, z=YIELDING)
    world.submit(large(count=2))
    assert (world.where("z"), reclaims(world)) == (["c"] * 2, 0)


def test_a_borrower_of_several_slices_is_stopped_whole():
    world = World(tpu_pool("a", "2x4") + tpu_pool("b", "4x4"))
    world.submit(slices("wide", 3, annotations=YIELDING))
    assert sorted(set(world.where("wide"))) == ["a", "b"]
    world.submit(large())
    assert (world.where("wide"), world.where("large")) == (["-"] * 6, ["b"] * 4)


def test_a_reclaimed_job_keeps_its_place_in_line():
    world = lent("b", small=YIELDING, other=YIELDING)
    world.submit(slices("younger"))
    world.submit(large())
    world.delete("large")
    assert [world.where(name)[0] for name in ("small", "other", "younger")] == ["b", "b", "-"]


def test_a_borrower_of_high_priority_does_not_preempt_the_job_that_it_gave_way_to():
    world = lent("b")
    world.submit(slices("small", annotations=YIELDING, priority=100))
    world.submit(large())
    world.wait(20)
    assert (world.where("large"), world.store.inventory.bookings.held) == (["b"] * 4, {})


def test_replicas_are_reclaimed_and_a_policy_can_make_that_the_default():
    world = World(tpu_pool("b", "4x4"), policy=policy_of(defaults={"topology": "*", "reclaimable": True}))
    world.submit(deployment("serve", pod_spec("2x2"), 3))
    assert world.where("serve") == ["b"] * 3
    world.submit(slices("large", shape="4x4", annotations=None))
    assert (world.where("large"), world.where("serve")) == (["b"] * 4, ["-"] * 3)


def test_with_moves_switched_off_nothing_is_reclaimed():
    world = World(tpu_pool("b", "4x4"), rescue_after=0)
    world.submit(slices("small", annotations=YIELDING))
    world.submit(large())
    assert (world.where("small"), world.store.inventory.bookings.held) == (["b"] * 2, {})


def test_a_bare_pod_is_told_that_it_cannot_be_reclaimed():
    (warning,) = decide(pod("p", pod_spec("2x2"), ask(topology="*", reclaimable="true"))).warnings
    assert "use a Job" in warning


def test_its_pods_hold_no_chips_while_the_borrowers_shut_down():
    world = lent("b", small=YIELDING)
    stopping = []
    world.remove, remove = stopping.append, world.remove
    world.submit(large(), run=False)
    world.make_pods()
    world.dispatch()
    for name in stopping:
        world.pods[name]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
        world.put(world.pods[name])
    world.wait(40)
    assert (len(stopping), world.where("large")) == (2, ["-"] * 4)
    world.remove = remove
    list(map(remove, stopping))
    world.run()
    assert world.where("large") == ["b"] * 4


def test_a_job_that_the_scheduler_always_refuses_soon_stops_no_more_borrowers():
    world = lent("b", small=YIELDING)
    world.refuses = lambda pod, node: pod["metadata"]["name"].startswith("large")
    world.submit(large())
    world.wait(900)
    assert (world.where("small"), reclaims(world)) == (["b"] * 2, 2)


def test_as_many_pools_are_freed_for_unrouted_pods_as_they_need():
    world = lent("b", "c", w=YIELDING, x=YIELDING, y=YIELDING, z=YIELDING)
    unrouted(world)
    world.wait(20)
    assert len(set(world.where("plain"))) == 1
    assert sorted(world.where(name)[0] for name in "wxyz") == ["-", "-", "c", "c"]


def test_the_pool_where_an_unrouted_job_is_partly_bound_is_the_one_freed():
    world = lent("b", "c", x=YIELDING, y=YIELDING, z=YIELDING)
    unrouted(world)
    world.wait(5)
    assert (world.where("plain"), world.where("x"), world.where("z")) == (["c"] * 4, ["b"] * 2, ["-"] * 2)


def test_an_unrouted_pod_that_never_starts_stops_borrowers_ever_more_seldom():
    world = lent("b", x=YIELDING, y=YIELDING)
    world.refuses = lambda pod, node: pod["metadata"]["name"].startswith("plain")
    unrouted(world)
    world.wait(900)
    assert (world.where("x"), reclaims(world)) == (["b"] * 2, 4)


def test_a_reclaimed_borrower_is_not_sent_back_to_the_hosts_that_it_is_leaving():
    world = lent("b", x=YIELDING, y=YIELDING)
    world.submit(job("plain", pod_spec("4x4"), 4), run=False)
    world.make_pods()
    for leaving in world.of("x"):
        feed(world.store, leaving | {"metadata": leaving["metadata"] | {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
    successor = world.admit(world.wanted["x"]["x-workers-0-0"])
    assert successor["spec"]["schedulingGates"] == [{"name": names.GATE}]


def test_a_group_is_stopped_only_if_all_of_it_is_reclaimable():
    world = World(tpu_pool("a", "2x4") + tpu_pool("b", "4x4"), busy=["b-0"])
    for name, agrees in (("no", "false"), ("yes", "true")):
        world.submit(job(name, pod_spec("2x4"), 2, LIST | ask(group="g", group_size="4", reclaimable=agrees)))
    assert (world.where("no"), world.where("yes")) == (["a"] * 2, ["b"] * 2)
    world.free("b-0")
    world.submit(large())
    assert (world.where("large"), reclaims(world)) == (["-"] * 4, 0)


def test_a_job_that_never_starts_does_not_keep_a_healthy_one_from_reclaiming():
    world = lent("b", small=YIELDING)
    world.refuses = lambda pod, node: pod["metadata"]["name"].startswith("large")
    world.submit(large())
    world.wait(200)
    world.submit(large("healthy"))
    assert world.where("healthy") == ["b"] * 4


def test_nor_does_an_unrouted_pod_that_has_long_been_stuck():
    world = lent("b")
    world.refuses = lambda pod, node: pod["metadata"]["name"].startswith("stuck")
    unrouted(world, "stuck")
    world.now += 86400
    for name in "xy":
        world.submit(slices(name, annotations=YIELDING))
    unrouted(world)
    world.wait(5)
    assert world.where("plain") == ["b"] * 4


def test_nobody_is_stopped_in_a_pool_that_strangers_would_still_hold():
    world = World(tpu_pool("b", "4x4"), busy=["b-0", "b-1"])
    world.submit(slices("small", annotations=YIELDING))
    unrouted(world)
    world.wait(5)
    assert reclaims(world) == 0


def test_nobody_is_stopped_for_a_job_whose_other_pods_are_not_created():
    world = lent("b", small=YIELDING)
    world.submit(large(), run=False)
    world.wanted["large"].popitem()
    world.wait(20)
    assert (world.where("small"), reclaims(world)) == (["b"] * 2, 0)


def of_two_shapes(name, *parts):
    made = slices(name, annotations=ANY)
    made["spec"]["replicatedJobs"] = [
        slices(name, count, shape)["spec"]["replicatedJobs"][0] | {"name": f"of-{shape}"} for count, shape in parts
    ]
    return made


@pytest.mark.parametrize("small_pools", [[], ["a"]])
def test_a_gang_may_borrow_a_shape_that_it_also_waits_for(small_pools):
    small = [node for name in small_pools for node in tpu_pool(name, "2x4")]
    world = World(small + tpu_pool("b", "4x4") + tpu_pool("c", "4x4"), busy=["a-0"] * len(small_pools))
    world.submit(of_two_shapes("mixed", (1, "4x4"), (1, "2x4")))
    assert world.where("mixed") == [*"bbbbcc"]


@pytest.mark.parametrize("order", [1, -1])
def test_two_gangs_that_would_each_borrow_the_others_shape_both_run(order):
    world = World(tpu_pool("one", "2x2") + tpu_pool("a", "2x4") + tpu_pool("b", "4x4"), busy=["a-0", "b-0"])
    for each in (of_two_shapes("mixed", (1, "4x4"), (2, "2x2")), slices("pair", 2, annotations=ANY))[::order]:
        world.submit(each)
    world.free("a-0", "b-0")
    assert "-" not in world.where("mixed")
    world.delete("mixed")
    assert "-" not in world.where("pair")


def test_a_waiter_keeps_its_room_while_its_pods_are_made_again_to_ask_for_another_choice():
    world = lent("b", first=LIST)
    world.submit(slices("large", shape="4x4", annotations=ask(topology="4x4|4x8")))
    world.submit(slices("second", annotations=ask(topology="4x4")))
    world.wait(7)
    world.now += 600
    while world.of("large"):
        world.dispatch()
    world.dispatch()
    assert world.store.inventory.bookings.held == {}
    world.run()
    world.delete("first")
    assert world.where("large") == ["b"] * 4


def with_a_spare(own=("2x4",)):
    """A job of the large shape runs in one of its two pools, and the small pools are full."""
    small = [node for shape in own for node in tpu_pool("a", shape)]
    busy = [node["metadata"]["name"] for node in small]
    world = World(small + tpu_pool("b", "4x4") + tpu_pool("c", "4x4"), busy)
    world.submit(large())
    return world


def test_a_star_leaves_the_last_idle_slice_for_half_an_hour():
    world = with_a_spare()
    world.submit(slices("small", annotations=ANY))
    assert world.where("small") == ["-"] * 2
    assert "name it in the list" in world.line("small")
    world.now += 1790
    world.run()
    assert world.where("small") == ["-"] * 2
    world.wait(11)
    assert world.where("small") == ["c"] * 2


@pytest.mark.parametrize("annotations", [LIST, ask(topology="4x4|*"), ANY | ask(reclaimable="true")])
def test_the_last_idle_slice_is_lent_at_once_to_a_job_that_names_it_or_would_give_it_back(annotations):
    world = with_a_spare()
    world.submit(slices("older", annotations=ANY))
    world.submit(slices("small", annotations=annotations))
    assert world.where("small") == ["c"] * 2


def test_it_is_lent_at_once_if_the_job_has_no_pool_of_its_own():
    world = with_a_spare(own=())
    world.submit(slices("small", annotations=ANY))
    assert world.where("small") == ["c"] * 2


def test_it_is_lent_once_no_job_of_its_shape_runs_or_several_wait():
    world = with_a_spare()
    world.submit(slices("small", annotations=ANY))
    world.delete("large")
    assert "-" not in world.where("small")
    world = with_a_spare()
    for name in "wxyz":
        assert all(set(world.where(each)) == {"-"} for each in world.wanted if each != "large")
        world.submit(slices(name, annotations=ANY))
    assert [world.where(name)[0] for name in "wxyz"] == ["c", "c", "-", "-"]
