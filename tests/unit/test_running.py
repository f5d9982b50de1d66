"""What happens to a gang after it has started, and to gangs of unusual make."""

import copy

import pytest
from msgspec.structs import replace

from sandbox.nodes import cpu_pool, gpu_pool, tpu_pool
from sandbox.workloads import ask, deployment, job, jobset, leader_worker_set, pod, pod_spec
from tests.offline import admit, decide, feed, pod_from, policy_of
from tests.placing import gpu
from tests.world import World
from webhook.core import names
from webhook.core.inventory.ledger import Ledger, ledger_text, read_ledger
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke
from webhook.core.text import digest

GPUS = ask(node_constraints=f"{gke.GPU_ACCELERATOR}=h100|a100")
ON_CPU_POOL = pod_spec(accelerator=None, chips=0, selector={gke.NODE_POOL: "c"})


def h100s(count, **more):
    return gpu_pool("h", count, accelerator="h100", **more)


def report(world, stored, **status):
    stored["status"] = status
    feed(world.store, stored, now=world.now)


def led_by(leader, size=3, annotations=None, worker=None, **group):
    made = leader_worker_set("l", worker or pod_spec("2x4"), size, annotations)
    made["spec"]["leaderWorkerTemplate"] |= {"leaderTemplate": {"spec": leader}, **group}
    return made


def with_workers_held_back(world, workload):
    """As under `LeaderReady`, while the leader is not ready. Gives the workers."""
    workload["spec"]["startupPolicy"] = "LeaderReady"
    world.submit(workload, run=False)
    workers = {name: world.wanted["l"].pop(name) for name in list(world.wanted["l"])[1:]}
    world.run()
    return workers


def test_a_job_with_more_completions_than_pods_keeps_its_host_between_two_pods():
    world = World(h100s(4))
    long = job("j", gpu(), 4, ask(domain="subblock"))
    long["spec"]["completions"] = 20
    stored = world.submit(long)
    world.submit(job("small", gpu(), 1, GPUS))
    world.end("j", "j-0")
    report(world, stored, succeeded=1)
    world.wait(2)
    world.add(stored, "j-4")
    assert (world.where("j"), world.where("small"), world.remade) == (list("hhhh"), ["-"], 0)


def test_a_failed_pod_keeps_its_host_through_the_job_controllers_back_off():
    world = World(tpu_pool("a", "4x4"))
    stored = world.submit(job("j", pod_spec("4x4"), 4, ask(topology="4x4|4x8")))
    world.submit(job("small", pod_spec("2x2"), 1, ask(topology="2x2|4x4")))
    world.end("j", "j-0")
    world.wait(20)
    world.add(stored, "j-0-again")
    assert (world.where("j"), world.where("small"), world.remade) == (list("aaaa"), ["-"], 0)


def test_raising_parallelism_past_the_room_stops_no_running_pod():
    world = World(h100s(2))
    queue = job("j", gpu(), 1, GPUS)
    queue["spec"] |= {"completions": 100, "completionMode": "NonIndexed"}
    stored = world.submit(queue)
    stored["spec"]["parallelism"] = 3
    report(world, stored)
    world.add(stored, "j-1")
    world.add(stored, "j-2")
    world.wait(60)
    assert (world.where("j"), world.remade) == (["h", "h", "-"], 0)


def test_indexes_that_failed_for_good_are_not_waited_for():
    world = World(h100s(3))
    indexed = job("j", gpu(), 3, GPUS)
    indexed["spec"]["backoffLimitPerIndex"] = 1
    stored = world.submit(indexed)
    world.end("j", "j-0")
    world.end("j", "j-1")
    report(world, stored, failedIndexes="0", succeeded=1)
    world.remove("j-2")
    world.wait(5)
    assert (world.where("j"), world.remade) == (["h"], 0)


@pytest.mark.parametrize(("busy", "where"), [(["h-0"], "-"), ([], "h")])
def test_a_group_over_two_jobs_starts_whole_or_not_at_all(busy, where):
    world = World(h100s(4), busy=busy)
    grouped = GPUS | ask(group="r", group_size="4")
    world.submit(job("a", gpu(), 1, grouped))
    world.submit(job("b", gpu(), 3, grouped))
    world.wait(4)
    assert world.where("a") + world.where("b") == [where] * 4


def test_a_group_with_a_finished_member_still_gets_replacements():
    world = World(h100s(4))
    stored = world.submit(job("j", gpu(), 3, GPUS | ask(group="r", group_size="3")))
    world.end("j", "j-0")
    report(world, stored, succeeded=1)
    world.remove("j-1")
    world.wait(5)
    assert (world.where("j"), world.remade) == (["h", "h"], 0)


def test_a_group_that_could_never_be_complete_is_refused():
    one_by_one = deployment("s", gpu(), 2, GPUS | ask(group="r", group_size="2")) | {"kind": "StatefulSet"}
    [fault] = decide(one_by_one, World(h100s(4)).store).faults
    assert "set spec.podManagementPolicy to Parallel" in fault


def test_a_replacement_in_a_group_of_two_slices_rejoins_its_own_slice():
    world = World(tpu_pool("a", "2x4") + tpu_pool("b", "2x4"))
    world.submit(deployment("d", pod_spec("2x4"), 4, ask(topology="2x4|4x4", group="r", group_size="4")))
    before = world.where("d")
    world.remove("d-3")
    world.wait(5)
    assert (sorted(before), world.where("d"), world.remade) == (list("aabb"), before, 0)


def test_a_leader_without_chips_runs_where_its_own_selector_says():
    world = World(tpu_pool("a", "2x4") + cpu_pool("c", 1), policy=policy_of(defaults={"topology": "2x4|4x4"}))
    world.submit(led_by(ON_CPU_POOL))
    assert world.where("l") == ["c", "a", "a"]


def test_a_leader_without_chips_takes_no_seat_in_its_subgroup():
    world = World(h100s(3) + cpu_pool("c", 1))
    world.submit(led_by(ON_CPU_POOL, 4, GPUS, gpu(), subGroupPolicy={"subGroupSize": 2}))
    world.wait(20)
    assert (world.where("l"), world.remade) == (["c", "h", "h", "h"], 0)


def test_a_leader_without_chips_does_not_take_its_gang_past_the_line():
    hosts = [f"a-{number}" for number in range(4)]
    world = World(tpu_pool("a", "4x4"), busy=hosts)
    world.submit(job("old", pod_spec("4x4"), 4, ask(topology="4x4|4x8")))
    world.wait(2)
    world.submit(led_by(pod_spec("4x4", chips=0), 5, ask(topology="4x4|4x8"), pod_spec("4x4")))
    world.wait(10)
    world.free(*hosts)
    world.wait(5)
    assert (world.where("old"), world.where("l")) == (list("aaaa"), list("-----"))


@pytest.mark.parametrize("order", [1, -1])
def test_a_single_pod_cannot_stray_onto_a_host_that_is_held_for_a_gang(order):
    world = World(h100s(3, subblock_size=2)[::order])
    workers = with_workers_held_back(world, leader_worker_set("l", gpu(), 2, ask(domain="subblock")))
    world.submit(deployment("d", gpu(), 1, GPUS))
    world.wanted["l"] |= workers
    world.wait(5)
    assert (world.where("l"), world.where("d", names.HOSTNAME), world.remade) == (["h", "h"], ["h-2"], 0)


def test_room_for_pods_that_come_late_is_held_for_ten_minutes():
    world = World(tpu_pool("a", "4x4"))
    with_workers_held_back(world, leader_worker_set("l", pod_spec("4x4"), 4, ask(topology="4x4|4x8")))
    world.submit(job("small", pod_spec("2x2"), 1, ask(topology="2x2|4x4")))
    world.wait(590)
    assert world.where("small") == ["-"]
    world.wait(30)
    assert world.where("small") == ["a"]


def test_an_unrouted_pod_that_its_own_anti_affinity_keeps_out_holds_nobody_up():
    term = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchLabels": {"app": "x"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    world = World(h100s(2))
    world.refuses = lambda each, node: each["metadata"]["name"] == "x-2"
    for number, node in enumerate([{"nodeName": "h-0"}, {"nodeName": "h-1"}, {}]):
        spec = gpu(1, affinity=apart, **node)
        world.put(pod(f"x-{number}", spec, labels={"app": "x"}, namespace="ns", uid=f"x-{number}"))
    world.wait(2)
    world.submit(job("j", gpu(1), 1, GPUS))
    assert world.where("j") == ["h"]


def test_an_idle_pool_comes_before_one_that_the_gangs_own_pods_are_slow_to_leave():
    world = World(tpu_pool("a", "2x4") + tpu_pool("b", "2x4"))
    world.submit(job("j", pod_spec("2x4"), 2, ask(topology="2x4|4x4")))
    assert world.where("j") == ["a", "a"]
    for name in ("j-0", "j-1"):
        leaving = copy.deepcopy(world.pods[name])
        leaving["metadata"] |= {"name": f"old-{name}", "deletionTimestamp": "2027-01-01T00:00:00Z"}
        world.remove(name)
        world.put(leaving)
    world.wait(5)
    assert world.where("j") == ["b", "b"]


def test_with_rescue_off_no_pod_is_ever_deleted():
    world = World(tpu_pool("a", "2x4"), rescue_after=0)
    world.refuses = lambda each, node: True
    world.submit(job("j", pod_spec("2x4"), 2, ask(topology="2x4|4x4")))
    world.wait(300)
    assert (world.where("j"), world.remade) == (["-", "-"], 0)


def test_a_surge_pod_of_a_full_group_disturbs_nobody():
    world = World(tpu_pool("a", "2x4") + tpu_pool("b", "2x4"))
    stored = world.submit(deployment("d", pod_spec("2x4"), 2, ask(topology="2x4|4x4", group="r", group_size="2")))
    world.wanted["d"]["d-new"] = pod_from(stored | {"kind": "ReplicaSet"}, "d-new")
    world.wait(60)
    assert (world.where("d")[:2], world.remade) == (["a", "a"], 0)


def test_a_group_is_made_again_by_deleting_only_its_leader():
    world = World(tpu_pool("a", "2x4") + tpu_pool("b", "4x4"), busy=["a-0", "b-0", "b-2"], warden=True)
    world.submit(leader_worker_set("l", pod_spec("2x4"), 2, ask(topology="2x4|4x4")))
    world.free("b-0")
    assert (world.where("l"), world.remade) == (["b", "b"], 1)


@pytest.mark.parametrize("hardware", ["9,216 TPU chips", "5,000 GPU nodes"])
def test_the_largest_gangs_booking_takes_a_small_part_of_the_ledger(hardware):
    if "TPU" in hardware:
        nodes = [node for n in range(144) for node in tpu_pool(f"gke-train-{digest(n)}", "8x8")]
        workload, pods = jobset("j", pod_spec("8x8"), 16, ask(topology="8x8|8x16"), replicas=144), 2304
    else:
        nodes = gpu_pool("h", 5000, accelerator="h100")
        workload, pods = job("j", gpu(), 5000, GPUS), 5000
    for node in nodes:  # As on GKE, where each name ends in random letters.
        name = f"gke-training-cluster-{node['metadata']['name']}-{digest(node['metadata']['name'])[:4]}"
        node["metadata"]["name"] = node["metadata"]["labels"][names.HOSTNAME] = name
    world = World(nodes)
    world.submit(workload, run=False)
    world.admit(next(iter(world.wanted["j"].values())))
    (held,) = world.store.inventory.bookings.held.values()
    text = ledger_text(Ledger(1, bookings={"j": held.booking}))
    assert sum(spot.pods for spot in read_ledger(text).bookings["j"].spots) == pods
    assert len(text) < 256 * 1024 / 4


def test_a_new_leader_takes_the_host_that_is_held_for_the_old_one():
    world = World(tpu_pool("a", "2x4") + tpu_pool("b", "4x4"))
    world.submit(leader_worker_set("l", pod_spec("2x4"), 2, ask(topology="2x4|4x4")))
    world.remove("l-0-0")
    new_leader = world.admit(world.wanted["l"]["l-0-0"])
    assert new_leader["spec"]["nodeSelector"][gke.NODE_POOL] == "a"


def test_with_a_stale_view_a_pod_waits_at_the_gate_but_names_its_bookings_choice():
    world = World(tpu_pool("a", "2x4") + tpu_pool("b", "4x4"), busy=["a-0"], warden=True)
    world.submit(job("j", pod_spec("2x4"), 2, ask(topology="2x4|4x4")), run=False)
    first, second = world.wanted["j"].values()
    world.admit(first)
    spec = admit(second, replace(world.store.snapshot(), unsure="stale"))["spec"]
    assert (spec["schedulingGates"], spec["nodeSelector"][tpu.TOPOLOGY]) == ([{"name": names.GATE}], "4x4")
    assert gke.NODE_POOL not in spec["nodeSelector"]


@pytest.mark.parametrize(("gangs", "seconds"), [(["old"], 14), (["old", "young"], 4)])
def test_gangs_that_new_nodes_take_only_in_part_soon_let_go_of_them(gangs, seconds):
    world = World(h100s(2), busy=["h-0", "h-1"])
    for name in gangs:
        world.submit(job(name, gpu(), 2, ask(domain="subblock")))
    world.wait(7)
    for node, name in zip(gpu_pool("new", 2, accelerator="h100"), gangs, strict=False):
        world.nodes[node["metadata"]["name"]] = node
        feed(world.store, node, now=world.now)
        taken = world.of(name)[0]
        taken["spec"]["nodeName"] = node["metadata"]["name"]
        world.put(taken)
    world.wait(seconds)
    assert [world.where(name) for name in gangs] == ([["-", "-"]] if len(gangs) == 1 else [["new", "new"], ["-", "-"]])
