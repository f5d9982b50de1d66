"""What starts together, at what size and in which domain."""

import pytest

from sandbox.nodes import cpu_pool, gpu_pool, tpu_pool
from sandbox.workloads import ask, deployment, job, jobset, leader_worker_set, pod, pod_spec
from tests.offline import (
    SPOT,
    admit,
    affinity_of,
    annotations_of,
    cluster_of,
    decide,
    denial,
    pod_from,
    requiring,
    selector_of,
    with_template,
)
from tests.placing import LIST, POOLS, SUB_SLICE, gang, gpu_gang, in_turn, placed
from tests.world import World
from webhook.core import names
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke
from webhook.core.providers.gke.labels import NODE_POOL
from webhook.core.providers.tpu import TOPOLOGY
from webhook.core.selectors import PREFERRED, REQUIRED
from webhook.core.tree import without_blanks


def test_a_lone_pod_of_a_multi_host_shape_is_warned_about():
    (warning,) = decide(pod("p", pod_spec("2x4"), LIST), cluster_of(POOLS)).warnings
    assert "nothing keeps this Pod with its peers" in warning


def test_resize_picks_a_topology_that_holds_all_replicas():
    world = World(POOLS + tpu_pool("d", "4x4"))
    stored = world.submit(jobset("j", pod_spec("4x8"), 8, ask(topology="4x4|2x4", resize="true"), replicas=2))
    assert (selector_of(stored)[TOPOLOGY], sorted(world.where("j"))) == ("4x4", list("bbbbdddd"))
    assert decide(stored, world.store).patch == []
    assert tpu.OWN_SHAPE not in annotations_of(world.of("j")[0])


def test_a_second_pass_over_a_resized_job_keeps_the_words_of_the_first():
    assert decide(admit(job("j", pod_spec("2x2"), 1, LIST | ask(resize="true")))).patch == []


def test_a_wish_does_not_keep_the_exclusive_placement_that_dynamic_slicing_removes():
    written = job("j", pod_spec("2x4"), 2, LIST | ask(dynamic_slicing="true") | {names.EXCLUSIVE: NODE_POOL})
    stored = admit(written, cluster_of(POOLS))
    assert names.EXCLUSIVE not in stored["metadata"]["annotations"]
    assert decide(stored, cluster_of(POOLS)).patch == []


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("strategy", [{}, {names.EXCLUSIVE_BY_SELECTOR: "true"}], ids=["by affinity", "by selector"])
def test_a_template_beside_a_dynamic_one_keeps_the_jobsets_exclusive_placement(has_state, strategy):
    cluster, exclusive = cluster_of(POOLS) if has_state else None, {names.EXCLUSIVE: NODE_POOL} | strategy
    written = jobset("j", pod_spec("4x4x4", accelerator="tpu7x"), 16, exclusive)
    written["spec"]["replicatedJobs"][0]["template"]["metadata"] = {"annotations": ask(dynamic_slicing="true")}
    with_template(with_template(written, "head", pod_spec(accelerator=None, chips=0)), "eval", pod_spec("2x4"), 2)
    stored = admit(written, cluster)
    ordinary, head, dynamic = (each["template"].get("metadata", {}) for each in stored["spec"]["replicatedJobs"])
    assert not any(names.EXCLUSIVE in each.get("annotations", {}) for each in (stored["metadata"], dynamic, head))
    assert exclusive.items() <= ordinary["annotations"].items()
    assert decide(stored, cluster).patch == []
    assert without_blanks(admit(written, cluster, old=stored)) == without_blanks(stored)


@pytest.mark.parametrize(
    ("asks", "kept"),
    [
        (ask(dynamic_slicing="true"), None),
        (LIST | ask(dynamic_slicing="true"), None),
        (LIST, NODE_POOL),
        ({}, NODE_POOL),
    ],
    ids=["the same file", "another list", "no longer dynamic", "no longer annotated"],
)
def test_an_edit_that_ends_dynamic_slicing_keeps_its_exclusive_placement(asks, kept):
    def written(annotations):
        return leader_worker_set("l", pod_spec("2x4"), 2, annotations | {names.LWS_EXCLUSIVE: NODE_POOL})

    edited = admit(written(asks), old=admit(written(ask(dynamic_slicing="true"))))
    assert edited["metadata"]["annotations"].get(names.LWS_EXCLUSIVE) == kept


@pytest.mark.parametrize("warden", [False, True])
@pytest.mark.parametrize(
    "broken",
    [{REQUIRED: {"nodeSelectorTerms": [""]}}, {PREFERRED: [{"preference": {"matchExpressions": ["zone"]}}]}],
    ids=["required", "preferred"],
)
def test_a_malformed_affinity_is_denied_on_a_job_and_on_its_pod(broken, warden):
    cluster, affinity = cluster_of(POOLS, warden=warden), {"nodeAffinity": broken}
    made = pod_from(admit(job("j", pod_spec("2x4"), 2, LIST), cluster))
    made["spec"]["affinity"] = affinity
    for workload in (made, job("j", pod_spec("2x4", affinity=affinity), 2, LIST)):
        assert "Expected `object`, got `str` - at `affinity.nodeAffinity" in denial(workload, cluster)


def test_resize_sizes_a_bare_job():
    world = World(POOLS, busy=["a-0"])
    assert world.submit(gang(annotations=LIST | ask(resize="true")))["spec"]["parallelism"] == 4
    assert world.where("j") == list("bbbb")


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [(ask(topology="2x4"), "b"), (ask(topology="2x4|8x8"), "-"), (ask(topology="2x4", dynamic_slicing="false"), "-")],
)
def test_only_one_shape_is_widened_and_only_after_ten_minutes_of_asking_for_it(annotations, expected):
    world = World(POOLS[2:])
    world.submit(gang(annotations=annotations))
    world.wait(590)
    assert world.where("j") == ["-", "-"]
    world.wait(20)
    assert world.where("j") == [expected] * 2


def test_a_gpu_gang_takes_the_tightest_domain_with_room():
    world = World(gpu_pool("g", 36), busy=["g-0"])
    gangs = [
        gpu_gang(name, pods, ask(domain="subblock|block")) for name, pods in zip("xyzw", (12, 12, 9, 9), strict=True)
    ]
    in_turn(world, gangs)
    assert [sorted(set(world.where(name, gke.SUBBLOCK))) for name in "xyzw"] == [
        ["g-subblock-0"],
        ["g-subblock-1"],
        ["g-subblock-0", "g-subblock-1"],
        ["-"],
    ]
    assert "subblock: 6 of 9 pods fit in g-subblock-1" in world.line("z")


def test_a_gang_larger_than_an_nvlink_domain_skips_it_or_is_denied():
    assert placed(gpu_gang("x", 19, ask(domain="subblock|block")), gpu_pool("g", 36), gke.BLOCK) == "block-0"
    assert "needs 19 nodes, and an NVLink domain of nvidia-gb200 has 18" in denial(
        gpu_gang("x", 19, ask(domain="subblock"))
    )


def test_any_label_can_be_a_domain():
    nodes = gpu_pool("g", 2, labels={"rack": "1"}) + gpu_pool("h", 3, labels={"rack": "2"})
    assert placed(gpu_gang("x", 3, ask(domain="rack")), nodes, "rack") == "2"


def test_slices_whose_domain_is_the_zone_all_share_one():
    zones = {"g": "z1", "h": "z2", "i": "z2"}
    nodes = [node for pool, zone in zones.items() for node in gpu_pool(pool, 2, labels={names.ZONE: zone})]
    spec = pod_spec(accelerator=None, resource="nvidia.com/gpu")
    assert placed(jobset("j", spec, 2, ask(domain=names.ZONE), replicas=2), nodes, names.ZONE) == "z2"


def test_a_gpu_job_runs_in_one_listed_pool_if_one_holds_it_and_otherwise_in_several():
    listing = ask(node_constraints=f"{NODE_POOL}=g|h")
    nodes = gpu_pool("g", 2) + gpu_pool("h", 3)
    assert placed(gpu_gang("j", 5, listing, chips=2), nodes) == "h"
    world = World(nodes)
    world.submit(gpu_gang("j", 5, listing))
    assert sorted(world.where("j")) == list("gghhh")


@pytest.mark.parametrize(
    ("mode", "together", "expected"),
    [("Indexed", "", "---"), ("Indexed", "pod", "gg-"), ("NonIndexed", "", "gg-"), ("NonIndexed", "workload", "---")],
)
def test_together_overrides_what_a_gang_is(mode, together, expected):
    world = World(gpu_pool("g", 2))
    workload = gpu_gang("j", 3, ask(node_constraints=f"{SPOT}=true|~", together=together))
    workload["spec"]["completionMode"] = mode
    world.submit(workload)
    assert world.where("j") == list(expected)


def test_the_replicas_of_a_named_group_start_together_slice_by_slice():
    world = World(POOLS[:6], busy=["a-0", "b-0"])
    world.submit(deployment("d", pod_spec("2x4"), 4, LIST | ask(group="g", group_size="4")))
    assert world.where("d") == list("----")
    world.free("a-0")
    assert world.where("d", SUB_SLICE) == ["a-2x4-0", "a-2x4-0", "b-2x4-1", "b-2x4-1"]


@pytest.mark.parametrize("warden", [False, True])
def test_a_named_group_may_have_unlike_pods_and_one_with_no_chips(warden):
    world = World(gpu_pool("g", 1) + cpu_pool("cpu", 1), warden=warden)
    group = ask(group="g", group_size="3")
    for name, chips in (("launcher", 0), ("large", 3), ("small", 1)):
        assert all(world.where(each) == ["-"] for each in ("launcher", "large")[: len(world.pods)])
        world.submit(pod(name, pod_spec(accelerator=None, resource="nvidia.com/gpu", chips=chips), group))
    assert [world.where(name) for name in ("launcher", "large", "small")] == [["cpu"], ["g"], ["g"]]


@pytest.mark.parametrize(
    ("workload", "expected"),
    [
        (gang(annotations=ask(group="g")), "go together; give both, or neither"),
        (gang(annotations=ask(group="g", group_size="many")), "write the number of pods in the group"),
        (gang(annotations=LIST | ask(group="g", group_size="1")), "2x4 has 2 hosts, but toporoute.dev/group-size is 1"),
        (gang(annotations=LIST | ask(together="pod")), "must start together; write toporoute.dev/together: slice"),
        (gang(annotations=LIST | ask(patience="10")), "such as 10m"),
        (pod("p", pod_spec("2x2"), {names.WISH: '{"v":1}'}), "toporoute.dev/wish is not as toporoute wrote it"),
    ],
)
def test_a_gang_that_cannot_be_is_denied_with_the_fix(workload, expected):
    assert expected in denial(workload, cluster_of(POOLS))


def test_a_shape_that_no_listed_accelerator_has_is_denied():
    both = f"{tpu.MODEL}=tpu-v6e-slice|tpu-v5-lite-podslice"
    assert "3x3 is not a topology of tpu-v6e-slice" in denial(
        gang(annotations=ask(topology="3x3", node_constraints=both))
    )


def test_a_count_too_large_for_kubernetes_is_left_for_the_api_server_to_refuse():
    workload = jobset("j", pod_spec("2x4"), None, LIST | ask(resize="true"), replicas=2**63)
    assert decide(workload, cluster_of(POOLS)).summary.startswith("waiting")


def test_a_job_that_may_be_resized_later_is_not_held_to_its_size_by_its_affinity():
    spec = pod_spec(affinity=requiring([(TOPOLOGY, "In", "2x4")]))
    stored = World(POOLS).submit(job("j", spec, 2, LIST | ask(resize="true")))
    assert (selector_of(stored)[TOPOLOGY], TOPOLOGY in str(affinity_of(stored))) == ("2x4", False)
