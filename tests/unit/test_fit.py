"""What counts as room, and which room is taken."""

import pytest

from sandbox.nodes import gpu_pool, tpu_pool
from sandbox.workloads import ask, deployment, filler, job, pod, pod_spec
from tests.offline import (
    SPOT,
    admit,
    cluster_of,
    decide,
    pod_from,
    preferences_of,
    requiring,
    selector_of,
    template_of,
)
from tests.placing import LIST, POOLS, SUB_SLICE, gang, gpu_gang, in_turn, placed
from tests.world import World
from webhook.core import names
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke
from webhook.core.providers.gke.labels import NODE_POOL
from webhook.core.providers.tpu import TOPOLOGY
from webhook.core.selectors import REQUIRED


def test_a_gang_takes_its_first_choice_when_it_is_idle():
    assert placed(gang(), POOLS) == "a"


def test_free_hosts_that_are_not_adjacent_are_no_room():
    assert placed(gang(), POOLS, busy=["a-0", "b-1", "b-2"]) == "c"


def test_a_pool_without_sub_slice_labels_is_not_used_for_part_of_itself():
    world = World(tpu_pool("a", "2x4", sub_slices=False) + tpu_pool("b", "4x4", sub_slices=False), busy=["a-0"])
    world.submit(gang(annotations=ask(topology="4x4")))
    assert world.where("j") == ["-", "-"]
    assert "4x4: its nodes lack the label gke-tpu-slice-2x4-id" in world.line("j")


def test_sub_slice_values_that_repeat_between_pools_stay_apart():
    nodes = tpu_pool("b", "4x4") + tpu_pool("d", "4x4")
    for node in nodes:
        node["metadata"]["labels"][SUB_SLICE] = node["metadata"]["labels"][SUB_SLICE][-1]
    assert placed(gang(), nodes, busy=["b-0", "b-2", "d-1"]) == "d"


def test_a_partly_used_pool_is_filled_before_an_idle_one():
    assert placed(gang(), tpu_pool("b", "4x4") + tpu_pool("d", "4x4"), busy=["d-0"]) == "d"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda node: node["spec"].update(unschedulable=True),
        lambda node: node["status"].update(conditions=[{"type": "Ready", "status": "False"}]),
        lambda node: node["spec"]["taints"].append({"key": "repair", "effect": "NoSchedule"}),
        lambda node: node["metadata"]["labels"].update(zone="z"),
        lambda node: node["status"]["allocatable"].update({tpu.RESOURCE: "8"}),
    ],
)
def test_a_node_that_the_pod_cannot_use_is_no_room(spoil):
    nodes = tpu_pool("a", "2x4") + tpu_pool("b", "4x4")
    spoil(nodes[0])
    assert placed(gang(affinity=requiring([("zone", "NotIn", "z")])), nodes) == "b"


def test_a_tolerated_taint_is_no_obstacle():
    nodes = tpu_pool("a", "2x4", taints=[{"key": "team", "value": "x", "effect": "NoExecute"}]) + tpu_pool("b", "4x4")
    assert placed(gang(tolerations=[{"key": "team", "value": "x"}]), nodes) == "a"


def test_a_compute_class_that_the_pod_selects_is_no_obstacle():
    taint = {"key": gke.COMPUTE_CLASS, "value": "fast", "effect": "NoSchedule"}
    nodes = tpu_pool("a", "2x4", labels={gke.COMPUTE_CLASS: "fast"}, taints=[taint])
    assert placed(gang(selector={gke.COMPUTE_CLASS: "fast"}), nodes) == "a"


def test_a_label_that_is_in_the_way_is_named():
    world = World(tpu_pool("a", "2x4", labels={"team": "x"}))
    world.submit(gang(selector={"team": "y"}))
    assert "2x4: the pod asks for another value of the label team" in world.line("j")


def test_a_template_is_judged_with_what_its_runtime_class_will_add():
    runtime = {"kind": "RuntimeClass", "metadata": {"name": "heavy"}, "overhead": {"podFixed": {"cpu": "200"}}}
    decision = decide(gang(runtimeClassName="heavy"), cluster_of(POOLS[:2], extra=[runtime]))
    assert "is short of CPU" in decision.summary


def test_a_running_pods_anti_affinity_keeps_a_gang_away():
    term = {"labelSelector": {"matchLabels": {"app": "noisy"}}, "topologyKey": NODE_POOL}
    spec = pod_spec(accelerator=None, chips=0, nodeName="a-0", affinity={"podAntiAffinity": {REQUIRED: [term]}})
    workload = gang()
    template_of(workload)["metadata"] = {"labels": {"app": "noisy"}}
    assert placed(workload, POOLS, extra=[pod("quiet", spec, namespace="ns")]) == "b"


def test_a_pods_index_counts_as_a_label_that_its_peers_may_keep_away_from():
    selector = {"matchExpressions": [{"key": names.JOB_INDEX, "operator": "Exists"}]}
    apart = {"podAntiAffinity": {REQUIRED: [{"labelSelector": selector, "topologyKey": names.HOSTNAME}]}}
    spec = pod_spec(accelerator=None, resource="nvidia.com/gpu", chips=1, affinity=apart)
    store = cluster_of(gpu_pool("g", 2))
    stored = admit(job("j", spec, 2, ask(together="workload")), store.snapshot())
    (change,) = decide(pod_from(stored, labels={names.JOB_INDEX: "0"}), store.snapshot()).changes
    assert sorted(node for node, _, _ in change.booking.spots[0].seats) == ["g-0", "g-1"]


def test_constraints_are_tried_in_order_within_each_topology():
    spot = {SPOT: "true"}
    world = World(tpu_pool("a", "2x4") + tpu_pool("a-spot", "2x4", labels=spot) + tpu_pool("b", "4x4", labels=spot))
    annotations = LIST | ask(node_constraints=f"{SPOT}=true|~")
    assert in_turn(world, [gang(name, annotations) for name in "xyz"]) == ["a-spot", "a", "b"]


def test_listed_pools_are_tried_in_order():
    world = World(tpu_pool("a", "2x4") + tpu_pool("d", "2x4") + tpu_pool("e", "2x4"))
    annotations = ask(node_constraints=f"{NODE_POOL}=e|a")
    assert in_turn(world, [gang(name, annotations) for name in "xyz"]) == ["e", "a", "-"]


def test_lists_of_lists_are_searched_without_trying_every_combination():
    constraints = ", ".join(f"k{key}=" + "|".join(f"v{value}" for value in range(20)) for key in range(8))
    nodes = tpu_pool("a", "2x4", labels={f"k{key}": "v19" for key in range(8)})
    assert placed(gang(annotations=ask(node_constraints=constraints)), nodes) == "a"


def test_gpu_jobs_with_exclusive_placement_need_an_idle_pool_and_take_all_of_it():
    world = World(gpu_pool("g", 4) + gpu_pool("h", 4), busy=["g-0"])
    listing = ask(node_constraints=f"{NODE_POOL}=g|h")
    workloads = [
        gpu_gang("x", 2, listing | {names.EXCLUSIVE: NODE_POOL}),
        gpu_gang("y", 2, listing),
        gpu_gang("z", 2, listing),
    ]
    template_of(workloads[0])["metadata"] = {"annotations": {names.EXCLUSIVE: NODE_POOL}}
    assert in_turn(world, workloads) == ["h", "g", "-"]


def test_a_running_exclusive_job_that_we_did_not_route_closes_its_pool():
    occupant = filler(POOLS[2], "other")
    occupant["metadata"]["annotations"] = {names.EXCLUSIVE: NODE_POOL}
    assert placed(gang(), POOLS, busy=["a-0"], extra=[occupant]) == "c"


def test_a_declared_shape_gets_adjacent_hosts_in_a_pool_named_by_a_constraint():
    workload = job("j", pod_spec(), 2, ask(node_constraints=f"{NODE_POOL}=b|c"))
    template_of(workload)["metadata"] = {"annotations": {tpu.OWN_SHAPE: "2x4"}}
    assert placed(workload, POOLS, SUB_SLICE, busy=["b-0"]) == "b-2x4-1"


def test_under_warden_one_host_pods_take_the_first_choice_with_room_in_turn():
    store = cluster_of(tpu_pool("solo", "2x2", hosts=2) + POOLS, busy=["b-0"], warden=True)
    results = [admit(pod(f"p{index}", pod_spec("2x2"), ask(topology="4x4")), store) for index in range(3)]
    assert [selector_of(each)[TOPOLOGY] for each in results] == ["2x2", "2x2", "4x4"]
    assert [value for value, _ in preferences_of(results[2])] == ["b", "b-2x4-0"]


@pytest.mark.parametrize("warden", [False, True])
def test_one_host_replicas_fill_one_sub_slice_before_they_break_into_the_next(warden):
    world = World(POOLS[6:], warden=warden)
    world.submit(deployment("d", pod_spec("2x2"), 4, ask(topology="4x8")))
    assert len(set(world.where("d", tpu.sub_slice_label("4x4")))) == 1


def test_a_slice_made_by_hand_is_not_pinned_to_one_of_its_pools():
    labels = {tpu.FORMED_SLICE: "s", TOPOLOGY: "4x4x8"}
    nodes = tpu_pool("c1", "4x4x4", "tpu7x", labels=labels) + tpu_pool("c2", "4x4x4", "tpu7x", labels=labels)
    annotations = ask(topology="4x4x8") | {names.EXCLUSIVE: tpu.FORMED_SLICE}
    workload = job("j", pod_spec("4x4x8", accelerator="tpu7x"), 32, annotations)
    template_of(workload)["metadata"] = {"annotations": {tpu.OWN_SHAPE: "4x4x8"}}
    assert placed(workload, nodes, tpu.FORMED_SLICE) == "s"


def test_a_label_with_many_values_can_still_be_selected():
    nodes = [node for index in range(40) for node in tpu_pool(f"p{index}", "2x4", labels={"serial": str(index)})]
    assert len(list(cluster_of(nodes).inventory.room.all_profiles())) == 1
    assert placed(gang(annotations=ask(node_constraints="serial=99|37|2")), nodes) == "p37"
