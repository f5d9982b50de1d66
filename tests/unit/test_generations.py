"""Falling back between TPU generations, and the variables that tell a job what it got."""

import copy

import pytest

from sandbox.nodes import cpu_pool, gpu_pool, tpu_pool
from sandbox.workloads import ask, deployment, job, jobset, leader_worker_set, pod, pod_spec
from tests.clouds import any_gpus, environment, expanded, gpu_nodes
from tests.offline import (
    admit,
    cluster_of,
    decide,
    denial,
    listed,
    pod_from,
    policy_of,
    selector_of,
    template_of,
    with_template,
)
from tests.world import World
from webhook.core import names
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke

V5E, V5P = "tpu-v5-lite-podslice", "tpu-v5p-slice"
BOTH = ask(accelerator="v6e|v5p")
POOLS = [*tpu_pool("v6e", "4x4"), *tpu_pool("v5p", "2x2x4", V5P)]
INSTANCE_TYPE = "--instance_type=tpu$(TOPOROUTE_ACCELERATOR):$(TOPOROUTE_TOPOLOGY)"


def told(accelerator, topology, hosts, slices=1):
    values = {"ACCELERATOR": accelerator, "TOPOLOGY": topology, "HOSTS": hosts, "SLICES": slices}
    return {f"TOPOROUTE_{name}": str(value) for name, value in values.items() if value is not None}


def with_head(workload, argument=INSTANCE_TYPE, annotations=None):
    """As xpk writes a Pathways JobSet."""
    spec = pod_spec(accelerator=None, chips=0, selector={gke.NODE_POOL: "cpu"})
    spec["containers"][0]["args"] = ["--node_type=resource_manager", argument]
    return with_template(workload, "head", spec, 1, annotations)


@pytest.mark.parametrize("warden", [False, True])
@pytest.mark.parametrize("kind", [job, jobset, leader_worker_set])
def test_a_job_keeps_its_chips_and_hosts_in_another_generation(kind, warden):
    world = World(POOLS, warden=warden)
    for name in "abc":
        world.submit(kind(name, pod_spec("4x4"), 4, BOTH))
    assert [world.where(name) for name in "abc"] == [["v6e"] * 4, ["v5p"] * 4, ["-"] * 4]
    assert [environment(each) for each in world.of("a")] == [told("v6e", "4x4", 4)] * 4
    world.delete("b")
    assert [environment(each) for each in world.of("c")] == [told("v5p", "2x2x4", 4)] * 4


@pytest.mark.parametrize("warden", [False, True])
def test_the_accelerator_outweighs_the_topology(warden):
    world = World([*tpu_pool("large", "4x4"), *tpu_pool("older", "2x4", V5E)], warden=warden)
    world.submit(job("j", pod_spec("2x4"), 2, ask(accelerator="v6e|v5e", topology="2x4|4x4")))
    assert world.where("j") == ["large"] * 2
    assert environment(world.of("j")[0]) == told("v6e", "2x4", 2)


def test_a_job_that_selects_nothing_is_given_its_shape_in_each_family():
    written = job("j", pod_spec(accelerator=None), 4, ask(accelerator="v5p|v6e"))
    assert listed(admit(written)) == ["2x2x4", "4x4"]
    assert selector_of(admit(written, warden=True)) == {tpu.MODEL: V5P, tpu.TOPOLOGY: "2x2x4"}


def test_of_two_shapes_with_as_many_chips_one_that_a_pool_has_is_taken():
    written = jobset("j", pod_spec("16x16"), 64, BOTH)
    assert listed(admit(written)) == ["16x16", "4x8x8"]
    assert listed(admit(written, cluster_of(tpu_pool("p", "4x4x16", V5P)))) == ["16x16", "4x4x16"]


def test_a_family_with_no_such_hosts_is_dropped_with_the_reason():
    (warning,) = decide(job("j", pod_spec("2x4", chips=8), 1, BOTH)).warnings
    assert "no listed topology suits tpu-v5p-slice" in warning


@pytest.mark.parametrize("annotations", [ask(accelerator="tpu7x|v5p"), ask(topology="2x2x4|2x2x2", resize="true")])
def test_a_placement_policy_holds_for_its_own_choice_alone(annotations):
    def policy(name):
        return {gke.PLACEMENT_POLICY: name}

    ours = tpu_pool("ours", "2x2x4", "tpu7x", labels=policy("p"))
    others = [*tpu_pool("v5p", "2x2x4", V5P), *tpu_pool("small", "2x2x2", "tpu7x", labels=policy("q"))]
    world = World([*tpu_pool("theirs", "2x2x4", "tpu7x", labels=policy("r")), *ours, *others], warden=True)
    for name in "ab":
        world.submit(job(name, pod_spec("2x2x4", accelerator="tpu7x", selector=policy("p")), 4, annotations))
    assert world.where("a") == ["ours"] * 4
    assert set(world.where("b")) == {"small" if names.ASK_RESIZE in annotations else "v5p"}


def test_under_resize_a_selectors_shape_keeps_its_place_in_the_list():
    admitted = admit(jobset("j", pod_spec("2x4"), 2, ask(topology="4x4|2x4", resize="true"), replicas=3))
    assert environment(template_of(admitted)) == told("v6e", "4x4", 4, slices=3)


def test_our_variables_come_first_and_never_take_the_place_of_the_users():
    spec = pod_spec("4x4")
    own = [{"name": "MESH", "value": "on-$(TOPOROUTE_TOPOLOGY)"}, {"name": "TOPOROUTE_HOSTS", "value": "mine"}]
    spec["containers"][0]["env"] = own
    spec["initContainers"] = [{"name": "init", "image": "x"}]
    world = World(POOLS[4:])
    stored = world.submit(jobset("j", spec, 4, BOTH))
    assert environment(world.of("j")[0]) == told("v5p", "2x2x4", "mine") | {"MESH": "on-2x2x4"}
    assert world.of("j")[0]["spec"]["containers"][0]["env"][3:] == own
    assert len(template_of(stored)["spec"]["initContainers"][0]["env"]) == 4


def test_a_gpu_job_is_told_its_model_by_its_short_name():
    world = World(gpu_nodes("nvidia", "a", 2, model=1))
    world.submit(job("j", any_gpus(), 2, ask(accelerator="h100|h200")))
    assert environment(world.of("j")[0]) == told("h200", None, 2)


def test_the_variables_go_with_the_annotation():
    spec = pod_spec("2x2")
    spec["containers"][0]["env"] = [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]
    stored = admit(deployment("d", spec, 1, BOTH))
    edited = copy.deepcopy(stored)
    del edited["metadata"]["annotations"][names.ASK_ACCELERATOR]
    after = template_of(admit(edited, old=stored))
    assert (after["spec"]["containers"], after["metadata"]["annotations"]) == (spec["containers"], {})


def test_a_pod_is_told_what_kueue_chose():
    stored = admit(job("j", pod_spec("4x4"), 4, BOTH))
    chosen = pod_from(stored)
    chosen["spec"]["nodeSelector"] |= {tpu.MODEL: V5P, tpu.TOPOLOGY: "2x2x4"}
    assert environment(admit(chosen)) == told("v5p", "2x2x4", 4)


def test_a_pod_that_uses_a_variable_which_nobody_will_know_is_warned():
    spec = pod_spec("2x2")
    assert decide(pod("p", spec, BOTH)).warnings == []
    spec["containers"][0]["args"] = ["--shape=$(TOPOROUTE_TOPOLOGY)", "$(TOPOROUTE_HOSTS)"]
    assert decide(pod("p", spec, BOTH)).warnings[0].startswith("Pod: TOPOROUTE_TOPOLOGY will be empty")


def head_argument(world):
    (head,) = (each for each in world.of("j") if "head" in each["metadata"]["name"])
    return expanded(INSTANCE_TYPE, environment(head)) if head["spec"].get("nodeName") else None


def test_a_copy_that_lists_no_accelerators_loses_the_variables_that_it_was_copied_with():
    copied = admit(pod("p", pod_spec("2x2"), ask(topology="2x2|2x4") | {names.ENV_SLICES: "1"}))
    assert copied["metadata"]["annotations"].keys().isdisjoint(names.VARIABLES.values())
    assert decide(copied).patch == []


@pytest.mark.parametrize("warden", [False, True])
@pytest.mark.parametrize(
    "policy", [None, policy_of(requiredNodeLabels={"kubernetes.io/os": ["linux"]})], ids=["alone", "under a policy"]
)
def test_a_head_is_told_what_its_workers_get_and_told_again_when_they_move(warden, policy):
    world = World([*POOLS, *cpu_pool("cpu", 1)], busy=["v6e-0", "v5p-0"], warden=warden, policy=policy)
    world.submit(with_head(jobset("j", pod_spec("4x4"), 4, BOTH)))
    assert head_argument(world) is None
    world.wait(10)
    world.free("v5p-0")
    world.wait(3)
    assert (world.where("j"), head_argument(world)) == (["cpu", *["v5p"] * 4], "--instance_type=tpuv5p:2x2x4")

    world.remove(world.of("j")[0]["metadata"]["name"])
    world.wait(3)
    assert head_argument(world) == "--instance_type=tpuv5p:2x2x4"

    world.free("v6e-0")
    for host in range(4):
        world.lose(f"v5p-{host}")
    world.wait(10)
    assert (world.where("j"), head_argument(world)) == (["cpu", *["v6e"] * 4], "--instance_type=tpuv6e:4x4")


def test_a_head_with_an_annotation_of_its_own_is_told_of_its_workers_all_the_same():
    world = World([*POOLS, *cpu_pool("cpu", 1)], busy=["v6e-0"])
    world.submit(with_head(jobset("j", pod_spec("4x4"), 4, BOTH), annotations=ask(capacity="on-demand")))
    assert (world.where("j"), head_argument(world)) == (["cpu", *["v5p"] * 4], "--instance_type=tpuv5p:2x2x4")
    fixed = with_head(jobset("j", pod_spec("4x4"), 4, BOTH), "--instance_type=tpuv6e:4x4", ask(capacity="on-demand"))
    assert "its --instance_type would be wrong" in denial(fixed)


def test_a_head_is_told_of_the_tpus_and_not_of_a_gpu_template_before_them():
    world = World([*POOLS, *cpu_pool("cpu", 1), *gpu_pool("gpu", 1, accelerator="nvidia-l4")], busy=["v6e-0"])
    on_gpu = pod_spec(accelerator=None, resource="nvidia.com/gpu")
    world.submit(with_head(with_template(jobset("j", pod_spec("4x4"), 4, ask(accelerator="v6e|v5p|l4")), "e", on_gpu)))
    assert head_argument(world) == "--instance_type=tpuv5p:2x2x4"


@pytest.mark.parametrize("action", ["Enforce", "Audit"])
def test_a_default_list_of_accelerators_is_skipped_beside_a_fixed_instance_type(action):
    policy = policy_of(action, defaults={"accelerator": "v5p|v6e"})
    world = World([*POOLS, *cpu_pool("cpu", 1)], policy=policy)
    stored = world.submit(with_head(jobset("j", pod_spec("4x4", accelerator=None), 4), "--instance_type=tpuv6e:4x4"))
    assert world.where("j") == ["cpu", *["v6e"] * 4]
    assert decide(stored, world.store, policy).patch == []


@pytest.mark.parametrize("annotations", [BOTH, ask(topology="4x4|4x8", resize="true")])
def test_a_head_whose_instance_type_is_fixed_is_denied_a_fallback_that_would_break_it(annotations):
    fixed = with_head(jobset("j", pod_spec("4x4"), 4, annotations), "--instance_type=tpuv6e:4x4")
    assert "template head: its --instance_type would be wrong after a fallback; write $(TOPOROUTE_" in denial(fixed)
    assert decide(with_head(jobset("j", pod_spec("4x4"), 4, annotations)), cluster_of(POOLS)).warnings == []
    fixed["metadata"]["annotations"] = ask(topology="4x4|4x8")
    assert admit(fixed)["spec"]["replicatedJobs"][0] == fixed["spec"]["replicatedJobs"][0]


def test_a_head_may_use_the_variables_through_a_shell_and_must_use_all_that_vary():
    in_shell = "run --instance_type=tpu${TOPOROUTE_ACCELERATOR}:${TOPOROUTE_TOPOLOGY}"
    head = admit(with_head(jobset("j", pod_spec("4x4"), 4, BOTH), in_shell), cluster_of(POOLS))["spec"][
        "replicatedJobs"
    ][0]
    assert "TOPOROUTE_TOPOLOGY" in environment(head["template"]["spec"]["template"])
    half = with_head(jobset("j", pod_spec("4x4"), 4, BOTH), "--instance_type=tpu$(TOPOROUTE_ACCELERATOR):4x4")
    assert "write $(TOPOROUTE_TOPOLOGY) in it" in denial(half)


def test_an_edit_may_add_a_variable_that_uses_ours_or_one_that_replaces_ours():
    stored = admit(deployment("d", pod_spec("2x2"), 1, BOTH))
    merged = copy.deepcopy(stored)
    env = template_of(merged)["spec"]["containers"][0]["env"]
    env[2]["value"] = "3"
    env.insert(0, {"name": "MODEL", "value": "$(TOPOROUTE_ACCELERATOR)"})
    after = template_of(admit(merged, old=stored))
    assert environment(after) == told("v6e", "2x2", 3) | {"MODEL": "v6e"}
