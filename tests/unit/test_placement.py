import pytest

from sandbox.nodes import gpu_pool, tpu_pool
from sandbox.workloads import ask, filler, job, jobset, pod, pod_spec
from tests.offline import (
    QUEUED,
    SPOT,
    admit,
    affinity_of,
    annotations_of,
    cluster_of,
    decide,
    denial,
    feed,
    job_from,
    listed,
    pod_from,
    preferences_of,
    requiring,
    selector_of,
    template_of,
    terms_of,
)
from webhook.core import names
from webhook.core.names import NODE_POOL, TOPOLOGY
from webhook.core.selectors import PREFERRED, REQUIRED

SUB_SLICE = "cloud.google.com/gke-tpu-slice-2x4-id"
POOLS = tpu_pool("a", "2x4") + tpu_pool("b", "4x4") + tpu_pool("c", "4x8")
EVERY_NODE = [node["metadata"]["name"] for node in POOLS]
LIST = ask(topology="2x4|4x4|4x8")


def gang(name="j", annotations=LIST, **spec):
    return job(name, pod_spec("2x4", **spec), 2, annotations)


def pool_of(obj):
    return selector_of(obj).get(NODE_POOL)


def kept_together_by(obj):
    return [term["topologyKey"] for term in affinity_of(obj, "podAffinity", REQUIRED)]


def kueue_object(kind, name, **spec):
    return {"kind": kind, "metadata": {"name": name}, "spec": spec}


def test_a_gang_takes_its_first_choice_when_it_is_idle():
    result = admit(gang(), cluster_of(POOLS))
    assert (selector_of(result)[TOPOLOGY], pool_of(result)) == ("2x4", "a")
    assert terms_of(result) == []


def test_a_half_busy_first_choice_is_passed_over_and_the_decision_says_why():
    result = admit(gang(), cluster_of(POOLS, busy=["a-0", "b-1"]))
    assert (pool_of(result), selector_of(result)[SUB_SLICE]) == ("b", "b-2x4-1")
    decision = result["metadata"]["annotations"][names.DECISION]
    assert decision == "chose 4x4 in b, as a 2x4 sub-slice; 2x4: 1 of 2 hosts free in a"


def test_free_hosts_that_are_not_adjacent_are_no_room():
    assert pool_of(admit(gang(), cluster_of(POOLS, busy=["a-0", "b-1", "b-2"]))) == "c"


def test_a_pool_without_sub_slice_labels_is_not_used_for_part_of_itself():
    store = cluster_of(tpu_pool("a", "2x4", sub_slices=False) + tpu_pool("b", "4x4", sub_slices=False), busy=["a-0"])
    result = admit(gang(annotations=ask(topology="4x4")), store)
    assert "4x4: its nodes lack the label gke-tpu-slice-2x4-id" in result["metadata"]["annotations"][names.DECISION]
    assert (listed(result), kept_together_by(result)) == (["2x4"], [NODE_POOL])


def test_sub_slice_values_that_repeat_between_pools_stay_apart():
    nodes = tpu_pool("b", "4x4") + tpu_pool("d", "4x4")
    for node in nodes:
        node["metadata"]["labels"][SUB_SLICE] = node["metadata"]["labels"][SUB_SLICE][-1]
    result = admit(gang(), cluster_of(nodes, busy=["b-0", "b-2", "d-1"]))
    assert (pool_of(result), selector_of(result)[SUB_SLICE]) == ("d", "1")
    assert not affinity_of(result, "podAntiAffinity")


def test_a_partly_used_pool_is_filled_before_an_idle_one():
    store = cluster_of(tpu_pool("b", "4x4") + tpu_pool("d", "4x4"), busy=["d-0"])
    assert pool_of(admit(gang(), store)) == "d"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda node: node["spec"].update(unschedulable=True),
        lambda node: node["status"].update(conditions=[{"type": "Ready", "status": "False"}]),
        lambda node: node["spec"]["taints"].append({"key": "repair", "effect": "NoSchedule"}),
        lambda node: node["metadata"]["labels"].update(zone="z"),
        lambda node: node["status"]["allocatable"].update({names.TPU: "8"}),
    ],
)
def test_a_node_that_the_pod_cannot_use_is_no_room(spoil):
    nodes = tpu_pool("a", "2x4") + tpu_pool("b", "4x4")
    spoil(nodes[0])
    assert pool_of(admit(gang(affinity=requiring([("zone", "NotIn", "z")])), cluster_of(nodes))) == "b"


def test_a_tolerated_taint_is_no_obstacle():
    nodes = tpu_pool("a", "2x4", taints=[{"key": "team", "value": "x", "effect": "NoExecute"}]) + tpu_pool("b", "4x4")
    assert pool_of(admit(gang(tolerations=[{"key": "team", "value": "x"}]), cluster_of(nodes))) == "a"


def test_constraints_are_tried_in_order_within_each_topology():
    nodes = (
        tpu_pool("a", "2x4")
        + tpu_pool("a-spot", "2x4", labels={SPOT: "true"})
        + tpu_pool("b", "4x4", labels={SPOT: "true"})
    )
    store = cluster_of(nodes)
    annotations = LIST | ask(node_constraints=f"{SPOT}=true|~")
    assert [pool_of(admit(gang(name, annotations), store)) for name in "xyz"] == ["a-spot", "a", "b"]


def test_listed_pools_are_tried_in_order():
    store = cluster_of(tpu_pool("a", "2x4") + tpu_pool("d", "2x4") + tpu_pool("e", "2x4"))
    annotations = ask(node_constraints=f"{NODE_POOL}=e|a")
    assert [pool_of(admit(gang(name, annotations), store)) for name in "xyz"] == ["e", "a", None]


def test_claimed_room_is_not_given_twice_and_a_retry_gets_its_own_claim():
    store = cluster_of(POOLS)
    places = [annotations_of(admit(gang(f"j{index}"), store)).get(names.PLACE) for index in range(8)]
    assert len(set(places[:7])) == 7
    assert places[7] is None
    assert annotations_of(admit(gang("j3"), store))[names.PLACE] == places[3]


def test_a_claim_lapses_when_its_pods_have_come_and_gone_or_never_come():
    store = cluster_of(POOLS)
    first = admit(gang("x"), store)
    pods = [pod_from(first, f"x-{index}", node=f"a-{index}") for index in range(2)]
    feed(feed(store, *pods), *pods, deleted=True)
    assert pool_of(admit(gang("y"), store)) == "a"
    store.gangs.expire(now=1.0)
    assert pool_of(admit(gang("z"), store)) == "a"


def test_a_claim_outlives_its_time_while_its_pods_wait():
    store = cluster_of(POOLS)
    feed(store, pod_from(admit(gang("x"), store)))
    store.gangs.expire(now=1.0)
    assert pool_of(admit(gang("y"), store)) == "b"


def test_a_second_pass_keeps_the_place_but_a_renamed_copy_is_placed_afresh():
    store = cluster_of(POOLS)
    first = admit(gang("x"), store)
    assert decide(first, store).patch == []
    feed(store, *(pod_from(first, f"x-{index}", node=f"a-{index}") for index in range(2)))
    assert decide(first, store).patch == decide(first).patch == []
    first["metadata"]["name"] = "copy"
    assert pool_of(admit(first, store)) == "b"


def test_exclusive_placement_needs_an_idle_pool_and_takes_all_of_it():
    store = cluster_of(POOLS, busy=["a-0", "b-0"])
    exclusive = admit(gang("x", LIST | {names.EXCLUSIVE: NODE_POOL}), store)
    assert pool_of(exclusive) == "c"
    assert [pool_of(admit(gang(name), store)) for name in "yz"] == ["b", None]


def test_a_running_exclusive_job_closes_its_pool():
    occupant = filler(POOLS[2], "other")
    occupant["metadata"]["annotations"] = {names.EXCLUSIVE: NODE_POOL}
    assert pool_of(admit(gang(), cluster_of(POOLS, busy=["a-0"], extra=[occupant]))) == "c"


def test_with_no_room_a_gang_keeps_the_list_and_is_held_in_one_slice():
    result = admit(gang(), cluster_of(POOLS, busy=EVERY_NODE))
    assert listed(result) == ["2x4", "4x4", "4x8"]
    assert kept_together_by(result) == [NODE_POOL, SUB_SLICE]
    assert affinity_of(result, "podAntiAffinity", REQUIRED)[0]["topologyKey"] == SUB_SLICE


def test_with_no_cluster_state_the_sub_slice_is_only_preferred():
    result = admit(gang())
    assert kept_together_by(result) == [NODE_POOL]
    assert affinity_of(result, "podAffinity", PREFERRED)[0]["podAffinityTerm"]["topologyKey"] == SUB_SLICE


def test_a_waiting_gang_must_have_adjacent_hosts_even_if_no_pool_has_its_own_shape():
    result = admit(gang(), cluster_of(tpu_pool("b", "4x4"), busy=["b-0", "b-2"]))
    assert kept_together_by(result) == [NODE_POOL, SUB_SLICE]


def test_where_only_larger_pools_have_sub_slice_labels_a_gang_waits_for_the_better_kind():
    store = cluster_of(tpu_pool("a", "2x4", sub_slices=False) + POOLS[2:], busy=EVERY_NODE)
    assert (listed(result := admit(gang(), store)), kept_together_by(result)) == (["2x4"], [NODE_POOL])
    result = admit(job("j", pod_spec(), 2, ask(topology="4x4|2x4")), store)
    assert (listed(result), kept_together_by(result)) == (["4x4"], [NODE_POOL, SUB_SLICE])


def test_a_declared_shape_gets_adjacent_hosts_in_a_pool_named_by_a_constraint():
    workload = job("j", pod_spec(), 2, ask(node_constraints=f"{NODE_POOL}=b|c"))
    template_of(workload)["metadata"] = {"annotations": {names.SLICE_TOPOLOGY: "2x4"}}
    assert selector_of(admit(workload, cluster_of(POOLS, busy=["b-0"])))[SUB_SLICE] == "b-2x4-1"


def test_only_a_job_that_can_be_rescued_steers_round_half_free_slices():
    store = cluster_of(POOLS, busy=EVERY_NODE[1:], rescue=True)
    child = admit(job_from(admit(jobset("j", pod_spec("2x4"), 2, LIST), store)), store)
    assert (NODE_POOL, "NotIn", ["a"]) in terms_of(child)[0]
    assert len(terms_of(admit(gang(), store))[0]) == 1


@pytest.mark.parametrize("busy", [None, EVERY_NODE])
def test_under_warden_a_waiting_gang_names_only_its_first_choice(busy):
    result = admit(gang(), busy and cluster_of(POOLS, busy=busy, warden=True), warden=True)
    assert selector_of(result)[TOPOLOGY] == "2x4"
    assert (terms_of(result), preferences_of(result), kept_together_by(result)) == ([], [], [NODE_POOL])


def test_under_warden_a_jobset_keeps_its_list():
    assert listed(admit(jobset("j", pod_spec("2x4"), 2, LIST), warden=True)) == ["2x4", "4x4", "4x8"]


def test_under_warden_one_host_pods_take_the_first_choice_with_room_in_turn():
    store = cluster_of(tpu_pool("solo", "2x2", hosts=2) + POOLS, busy=["b-0"], warden=True)
    results = [admit(pod(f"p{index}", pod_spec("2x2"), ask(topology="4x4")), store) for index in range(3)]
    assert [selector_of(each)[TOPOLOGY] for each in results] == ["2x2", "2x2", "4x4"]
    assert [value for value, _ in preferences_of(results[2])] == ["b", "b-2x4-0"]


def test_a_lone_pod_of_a_multi_host_shape_is_warned_about():
    (warning,) = decide(pod("p", pod_spec("2x4"), LIST), cluster_of(POOLS)).warnings
    assert "nothing keeps this Pod with its peers" in warning


def test_a_suspended_job_claims_nothing():
    suspended = gang()
    suspended["spec"]["suspend"] = True
    assert decide(suspended, cluster_of(POOLS)).claims == []


def test_resize_picks_a_topology_for_all_replicas_and_books_it_for_the_jobs():
    store = cluster_of(POOLS + tpu_pool("d", "4x4"))
    workload = jobset("j", pod_spec("4x8"), 8, ask(topology="4x4|2x4", resize="true"), replicas=2)
    result = admit(workload, store)
    assert decide(result, store).patch == []
    assert selector_of(result)[TOPOLOGY] == "4x4"
    assert pool_of(admit(job("other", pod_spec("4x4"), 4, ask(topology="4x8")), store)) == "c"
    children = [admit(job_from(result, index), store) for index in range(2)]
    assert {pool_of(child) for child in children} == {"b", "d"}
    assert {(child["spec"]["parallelism"], child["spec"]["completions"]) for child in children} == {(4, 4)}
    assert names.SLICE_TOPOLOGY not in annotations_of(children[0])


def test_resize_pins_a_bare_job():
    store = cluster_of(POOLS, busy=["a-0"])
    result = admit(gang(annotations=LIST | ask(resize="true")), store)
    assert (pool_of(result), result["spec"]["parallelism"]) == ("b", 4)
    assert decide(result, store).patch == []


def test_one_shape_that_no_pool_has_is_widened_with_a_warning():
    store = cluster_of(POOLS[2:])
    workload = jobset("j", pod_spec("2x4"), 2, ask(dynamic_slicing="auto"))
    assert listed(admit(workload, store)) == ["2x4", "4x4", "4x8"]
    assert "no pool has topology 2x4" in decide(workload, store).warnings[0]


@pytest.mark.parametrize("annotations", [ask(topology="2x4|8x8"), ask(topology="2x4", dynamic_slicing="false")])
def test_a_list_that_the_user_wrote_is_never_widened(annotations):
    assert "4x4" not in listed(admit(jobset("j", pod_spec("2x4"), 2, annotations), cluster_of(POOLS[2:])))


@pytest.mark.parametrize(("has_check", "has_levels"), [(True, True), (True, False), (False, True)])
def test_auto_slices_tpu7x_only_where_the_cluster_can(has_check, has_levels):
    nodes = tpu_pool("cube", "4x4x4", "tpu7x", labels={names.TOPOLOGY_MODE: "PROVISION_ONLY"})
    levels = [{"nodeLabel": key} for key in (names.BLOCK, names.partition_label("4x4x4"), names.HOSTNAME)]
    extra = [kueue_object("AdmissionCheck", "ac", controllerName=names.SLICE_CONTROLLER)] * has_check
    extra += [kueue_object("Topology", "t", levels=levels)] * has_levels
    workload = jobset("j", pod_spec("4x4x4", accelerator="tpu7x"), 16, ask(topology="4x4x4"), labels=QUEUED)
    result = admit(workload, cluster_of(nodes, extra=extra))
    assert (TOPOLOGY not in selector_of(result)) == has_check
    assert (names.KUEUE_REQUIRED in annotations_of(result)) == (has_check and has_levels)


def test_kueues_selector_survives_on_a_dynamic_tpu7x_job():
    spec = pod_spec("4x4x4", accelerator="tpu7x")
    parent = admit(jobset("j", spec, 16, ask(dynamic_slicing="true"), labels=QUEUED), warden=True)
    selector_of(parent)[TOPOLOGY] = "4x4x4"
    assert selector_of(admit(job_from(parent), warden=True))[TOPOLOGY] == "4x4x4"


@pytest.mark.parametrize("flavor", ["2x4", "4x4"])
def test_under_warden_a_kueue_jobs_only_topology_is_kueues(flavor):
    store = cluster_of(POOLS, warden=True)
    parent = admit(jobset("j", pod_spec("2x4"), 2, LIST, labels=QUEUED), store)
    selector_of(parent)[TOPOLOGY] = flavor
    child = admit(job_from(parent), store)
    assert (selector_of(child)[TOPOLOGY], pool_of(child), terms_of(child)) == (flavor, None, [])
    assert annotations_of(child)[names.SLICE_TOPOLOGY] == "2x4"
    assert kept_together_by(child) == [NODE_POOL, SUB_SLICE]
    assert decide(child, store).patch == []


def test_a_bare_job_in_a_queue_keeps_the_list_or_under_warden_gets_the_first_with_room():
    workload = job("j", pod_spec("2x4"), 2, LIST, labels=QUEUED)
    assert listed(admit(workload, cluster_of(POOLS, busy=["a-0"]))) == ["2x4", "4x4", "4x8"]
    decision = decide(workload, store := cluster_of(POOLS, busy=["a-0"], warden=True))
    assert (listed(admit(workload, store)), decision.claims) == (["4x4"], [])


@pytest.mark.parametrize("first_flavor_has_levels", [True, False])
def test_kueue_is_asked_for_a_sub_slice_only_if_that_costs_no_flavor(first_flavor_has_levels):
    extra = [
        kueue_object("Topology", "t", levels=[{"nodeLabel": SUB_SLICE}]),
        kueue_object("ResourceFlavor", "a", nodeLabels={TOPOLOGY: "2x4"}, topologyName="t" * first_flavor_has_levels),
        kueue_object("ResourceFlavor", "b", nodeLabels={TOPOLOGY: "4x4"}, topologyName="t"),
        kueue_object("ResourceFlavor", "of-another-queue", nodeLabels={TOPOLOGY: "4x4"}),
        kueue_object("ClusterQueue", "all", resourceGroups=[{"flavors": [{"name": "a"}, {"name": "b"}]}]),
        kueue_object("LocalQueue", "tpu", clusterQueue="all") | {"metadata": {"namespace": "ns", "name": "tpu"}},
    ]
    result = admit(jobset("j", pod_spec("2x4"), 2, LIST, labels=QUEUED), cluster_of(POOLS, extra=extra))
    for each in (result, admit(job_from(result), cluster_of(POOLS, extra=extra))):
        assert (annotations_of(each).get(names.KUEUE_REQUIRED) == SUB_SLICE) == first_flavor_has_levels


def gpu_gang(name, pods, domain):
    return job(name, pod_spec(accelerator="nvidia-gb200", resource="nvidia.com/gpu"), pods, ask(domain=domain))


def test_a_gpu_gang_takes_the_tightest_domain_with_room():
    store = cluster_of(gpu_pool("g", 36), busy=["g-0"])
    first, second, third = (
        admit(gpu_gang(name, pods, "subblock|block"), store) for name, pods in (("x", 12), ("y", 12), ("z", 9))
    )
    assert [selector_of(each).get(names.SUBBLOCK) for each in (first, second, third)] == [
        "g-subblock-0",
        "g-subblock-1",
        None,
    ]
    assert selector_of(third)[names.BLOCK] == "block-0"
    assert kept_together_by(admit(gpu_gang("w", 9, "subblock|block"), store)) == [names.BLOCK]


def test_a_gang_larger_than_an_nvlink_domain_skips_it_or_is_denied():
    assert names.BLOCK in selector_of(admit(gpu_gang("x", 19, "subblock|block"), cluster_of(gpu_pool("g", 36))))
    assert "needs 19 nodes, and an NVLink domain of nvidia-gb200 has 18" in denial(gpu_gang("x", 19, "subblock"))


def test_any_label_can_be_a_domain():
    nodes = gpu_pool("g", 2, labels={"rack": "1"}) + gpu_pool("h", 3, labels={"rack": "2"})
    assert selector_of(admit(gpu_gang("x", 3, "rack"), cluster_of(nodes)))["rack"] == "2"


def test_a_gpu_job_runs_whole_in_the_first_listed_pool_with_room():
    spec = pod_spec(accelerator=None, resource="nvidia.com/gpu", chips=2)
    workload = job("j", spec, 5, ask(node_constraints=f"{NODE_POOL}=g|h"))
    assert pool_of(admit(workload, cluster_of(gpu_pool("g", 2) + gpu_pool("h", 3)))) == "h"


def test_a_slice_made_by_hand_is_not_pinned_to_one_of_its_pools():
    labels = {names.DYNAMIC_SLICE: "s", TOPOLOGY: "4x4x8"}
    nodes = tpu_pool("c1", "4x4x4", "tpu7x", labels=labels) + tpu_pool("c2", "4x4x4", "tpu7x", labels=labels)
    workload = job(
        "j", pod_spec("4x4x8", accelerator="tpu7x"), 32, ask(topology="4x4x8") | {names.EXCLUSIVE: names.DYNAMIC_SLICE}
    )
    template_of(workload)["metadata"] = {"annotations": {names.SLICE_TOPOLOGY: "4x4x8"}}
    result = admit(workload, cluster_of(nodes))
    assert (selector_of(result)[names.DYNAMIC_SLICE], pool_of(result)) == ("s", None)


def test_a_label_with_many_values_can_still_be_selected():
    nodes = [node for index in range(40) for node in tpu_pool(f"p{index}", "2x4", labels={"serial": str(index)})]
    store = cluster_of(nodes)
    assert len(list(store.room.all_profiles())) == 1
    assert pool_of(admit(gang(annotations=ask(node_constraints="serial=99|37|2")), store)) == "p37"


def test_a_pod_bound_to_the_host_counted_for_another_does_not_free_a_host():
    store = cluster_of(tpu_pool("solo", "2x2", hosts=2) + POOLS, warden=True)

    def submit(name):
        return admit(pod(name, pod_spec("2x2"), ask(topology="2x4"), namespace="ns"), store)

    first, _ = submit("x"), submit("y")
    first["spec"]["nodeName"] = "solo-1"
    feed(store, first)
    assert selector_of(submit("z"))[TOPOLOGY] == "2x4"


def test_a_count_too_large_for_kubernetes_is_left_for_the_api_server_to_refuse():
    workload = jobset("j", pod_spec("2x4"), None, LIST | ask(resize="true"), replicas=2**63)
    assert decide(workload, cluster_of(POOLS)).wins == ["waiting"]
