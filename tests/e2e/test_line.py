"""Who goes first, and who may borrow."""

import random

import pytest

from sandbox.autoscaler import Autoscaler, Pool
from sandbox.nodes import tpu_pool
from sandbox.waiting import wait_for
from sandbox.workloads import ask, job, pod, pod_spec
from tests.live import at_once
from tests.offline import SPOT
from tests.referee import Referee
from tests.scenes import LIST, slices

pytestmark = pytest.mark.usefixtures("jobset_controller", "under_warden")


@pytest.mark.parametrize("annotations", [ask(topology="4x4"), None], ids=["routed", "not routed"])
def test_a_large_job_starts_when_the_first_borrower_ends(scene, annotations):
    scene.nodes(tpu_pool("b", "4x4"))
    scene.submit(slices("first"))
    scene.runs("first", *"bb")
    large = slices("large", shape="4x4", annotations=annotations)
    if annotations is None:
        # Held as a whole, or the scheduler itself would take the free half and leave nothing to borrow.
        large["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]["affinity"] = apart_from("first")
    scene.submit(large)
    scene.waits("large", 4, seconds=0.3)
    scene.submit(slices("second"))
    scene.waits("second", 2)
    scene.says("second", "its room is kept for")
    scene.cluster.delete("JobSet", "first", scene.namespace)
    scene.runs("large", *"bbbb")
    scene.cluster.delete("JobSet", "large", scene.namespace)
    scene.runs("second", *"bb")


def apart_from(name):
    term = {"labelSelector": {"matchLabels": {"scene": name}}, "topologyKey": "cloud.google.com/gke-nodepool"}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def test_a_job_that_could_not_start_even_in_an_idle_pool_holds_nobody_back(scene):
    scene.nodes(tpu_pool("b", "4x4"))
    scene.submit(slices("too-many", 2, "4x4", ask(topology="4x4")))
    scene.submit(slices("mistyped", 1, "4x4", None, selector={"team": "nobody"}))
    scene.waits("too-many", 8, seconds=0.3)
    scene.waits("mistyped", 4, seconds=0.3)
    scene.submit(slices("j"))
    scene.runs("j", *"bb")


def test_a_younger_job_passes_where_it_takes_nothing_that_an_older_one_waits_for(scene):
    scene.nodes(tpu_pool("a", "2x4"), tpu_pool("b", "4x4"), busy=["b-0"])
    scene.submit(slices("older", shape="4x4", annotations=ask(topology="4x4")))
    scene.waits("older", 4, seconds=0.3)
    scene.submit(slices("younger"))
    scene.runs("younger", *"aa")


def test_four_jobs_that_arrive_together_all_run_as_pools_free(scene):
    scene.nodes(*(tpu_pool(name, "2x4") for name in "abcd"), busy=["b", "c", "d"])
    at_once(lambda name: scene.submit(job(name, pod_spec("2x4"), 2, LIST)), "wxyz")
    for count, pool in enumerate("abcd", 1):
        scene.free(pool)
        expected = sorted([[each, each] for each in "abcd"[:count]] + [["-", "-"]] * (4 - count))
        wait_for(lambda: sorted(map(scene.where, "wxyz")) == expected, f"{count} Jobs to run", 20)  # noqa: B023


@pytest.mark.parametrize("deadline", [None, 3600])
def test_a_job_whose_pods_are_made_again_for_its_room_is_woken_and_left_as_written(scene, deadline):
    scene.nodes(tpu_pool("b", "4x4"), busy=["b"])
    workload = job("j", pod_spec("2x4"), 2, LIST)
    workload["spec"] |= {"activeDeadlineSeconds": deadline} if deadline else {}
    written = scene.submit(workload)["spec"]
    wait_for(lambda: ["schedulingGates" in each["spec"] for each in scene.pods("j")] == [False] * 2, "it to ask", 20)
    scene.free("b")
    scene.runs("j", *"bb")

    def stored():
        found = scene.cluster.get("Job", "j", scene.namespace)
        return found["metadata"]["generation"], found["spec"]

    wait_for(lambda: stored() == (1 if deadline else 3, written), "two changes that undo each other, or none")
    assert scene.failures() == 0


def test_a_pod_is_not_widened_onto_a_huge_pool_and_the_autoscaler_is_asked_for_its_own_shape(scene):
    spot = {SPOT: "true"}
    scene.nodes(tpu_pool("huge", "16x16", labels=spot))
    with Autoscaler(scene.cluster, [Pool(tpu_pool("small", "2x2", hosts=2, labels=spot))]):
        scene.submit(pod("p", pod_spec("2x2"), ask(node_constraints=f"{SPOT}=true")))
        scene.submit(job("j", pod_spec("2x2"), 1, ask(node_constraints=f"{SPOT}=true")))
        scene.runs("p", "small")
        scene.runs("j", "small")


def test_fifty_jobsets_on_a_cluster_that_holds_a_third_of_them_all_run_whole_to_the_end(scene):
    pick = random.Random(7).choice
    sizes = {f"j{index}": pick([1, 2, 3, 4]) for index in range(50)}
    room = sum(sizes.values()) // 3
    scene.nodes(
        *(tpu_pool(f"a{index}", "2x4") for index in range(room - 24)),
        *(tpu_pool(f"b{index}", "4x4") for index in range(12)),
    )

    def completed():
        found = scene.cluster.list("JobSet", scene.namespace)
        return sum(each.get("status", {}).get("terminalState") == "Completed" for each in found) == len(sizes)

    with Referee(scene.cluster, scene.namespace) as referee:
        at_once(lambda name: scene.submit(slices(name, sizes[name]), run=3), sizes)
        wait_for(completed, "all of them to complete", 240)
    assert referee.split == []
    assert referee.most_at_once == {name: 2 * size for name, size in sizes.items()}
    assert scene.failures() == 0
