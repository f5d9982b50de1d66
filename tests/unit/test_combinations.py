"""Where features meet: unlike templates in one workload, defaults beside annotations, and rules beside either."""

import copy
import json

import pytest

from sandbox.nodes import gpu_pool, tpu_pool
from sandbox.workloads import ask, deployment, job, jobset, leader_worker_set, pod, pod_spec
from tests.offline import (
    QUEUED,
    admit,
    cluster_of,
    decide,
    job_from,
    listed,
    minimal,
    owned_by,
    pod_from,
    policy_of,
    requiring,
    selector_of,
    template_of,
    terms_of,
    with_template,
)
from tests.world import World
from webhook.core import names
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke
from webhook.core.selectors import REQUIRED
from webhook.core.tree import without_blanks
from webhook.core.workloads.kinds import BY_NAME

POOLS = tpu_pool("small", "2x2") + tpu_pool("a", "2x4") + tpu_pool("b", "4x4")
L4 = gpu_pool("gpu", 1, accelerator="nvidia-l4", gpus=1)
ON_L4 = pod_spec(accelerator="nvidia-l4", resource="nvidia.com/gpu", chips=1)
DYNAMIC = ask(dynamic_slicing="true")
ON_POOL = {names.LWS_EXCLUSIVE: gke.NODE_POOL}


def cronjob(name, spec, pods, annotations=None, **metadata):
    made = job(name, spec, pods, annotations, **metadata)
    return made | {"kind": "CronJob", "spec": {"jobTemplate": {"spec": made["spec"]}}}


def start(world, workload):
    if workload["kind"] == "CronJob":
        stored = world.admit(workload)
        template = stored["spec"]["jobTemplate"]
        metadata = template.get("metadata", {}) | {"name": "j", "ownerReferences": owned_by(stored)}
        workload = stored | {"kind": "Job", "metadata": metadata, "spec": template["spec"]}
    world.submit(workload)


each_kind = pytest.mark.parametrize("kind", [job, jobset, cronjob, leader_worker_set, deployment])


@pytest.mark.parametrize("warden", [False, True])
@pytest.mark.parametrize(
    "annotations",
    [
        ask(topology="2x4|4x4"),
        ask(topology="2x4|4x4", resize="true"),
        ask(node_constraints=f"{tpu.TOPOLOGY}=2x4|4x4, kubernetes.io/os=linux|~"),
        ask(node_constraints=f"{tpu.MODEL}=tpu-v6e-slice|tpu-v5-lite-podslice"),
        ask(node_constraints=f"{gke.GPU_ACCELERATOR}=nvidia-l4|nvidia-h100-80gb"),
        ask(accelerator="v6e|v5p"),
        ask(accelerator="l4|h100"),
        ask(accelerator="v6e|l4"),
        DYNAMIC | ask(topology="2x4"),
    ],
    ids=str,
)
def test_what_speaks_of_one_kind_of_chip_leaves_the_templates_of_another_alone(annotations, warden):
    world = World(POOLS + L4, warden=warden)
    written = with_template(jobset("j", pod_spec("2x4"), 2, annotations), "eval", ON_L4)
    stored = world.submit(written)
    assert world.where("j") == ["gpu", "a", "a"]
    assert decide(written, cluster_of(POOLS + L4, warden=warden)).warnings == []
    assert without_blanks(admit(written, world.store, old=stored)["spec"]) == without_blanks(stored["spec"])


def test_a_list_of_both_kinds_gives_each_template_its_own_choices():
    written = jobset("j", pod_spec("2x4"), 2, ask(accelerator="v6e|l4|v5e|h200", node_constraints="zone=a|b"))
    stored = admit(with_template(written, "eval", ON_L4))
    assert listed(stored, tpu.MODEL) == ["tpu-v6e-slice", "tpu-v5-lite-podslice"]
    stored["spec"]["replicatedJobs"].reverse()
    assert listed(stored, gke.GPU_ACCELERATOR) == ["nvidia-l4", "nvidia-h200-141gb"]
    assert listed(stored, "zone") == ["a", "b"]


def test_a_model_that_only_a_nodes_label_names_goes_to_its_own_templates():
    world = World(POOLS + gpu_pool("gpu", 1, accelerator="nvidia-new-x", gpus=1))
    any_gpu = pod_spec(accelerator=None, resource="nvidia.com/gpu", chips=1)
    world.submit(with_template(jobset("j", pod_spec("2x4"), 2, ask(accelerator="nvidia-new-x")), "eval", any_gpu))
    assert world.where("j") == ["gpu", "a", "a"]


@pytest.mark.parametrize("more", [{}, ask(resize="true")], ids=str)
def test_a_topology_on_a_gpu_job_is_ignored_with_a_warning(more):
    written, world = job("j", ON_L4, 1, ask(topology="2x2|2x4") | more), World(POOLS + L4)
    world.submit(written)
    assert world.where("j") == ["gpu"]
    assert "topology is ignored, since its pods ask for nvidia.com/gpu" in decide(written).warnings[0]


@each_kind
@pytest.mark.parametrize("default_comes_later", [False, True])
def test_an_empty_annotation_switches_a_default_off_for_the_children_too(kind, default_comes_later):
    spot = policy_of(defaults={"capacity": "spot"})
    world = World(POOLS, policy=None if default_comes_later else spot)
    admit_first = world.admit

    def admit_and_then_set_the_default(obj):
        stored, world.policy = admit_first(obj), spot
        return stored

    world.admit = admit_and_then_set_the_default
    start(world, kind("j", pod_spec("2x2"), 1, ask(capacity="")))
    assert world.where("j") == ["small"]


@pytest.mark.parametrize("annotations", [{}, ask(reclaimable="false"), ask(topology="2x4|4x4")], ids=str)
def test_a_default_that_comes_later_does_not_reach_a_running_groups_new_pod(annotations):
    world = World(POOLS)
    world.submit(leader_worker_set("j", pod_spec("2x4"), 2, annotations))
    pools = world.where("j")
    world.policy = policy_of(defaults={"capacity": "spot", "dynamicSlicing": True})
    world.remove("j-0-1")
    world.wait(60)
    assert (world.where("j"), world.remade) == (pools, 0)


def test_a_jobsets_job_takes_only_the_defaults_that_the_jobset_had_and_all_if_its_record_is_older():
    before, after = (policy_of(defaults={"topology": "4x4"} | more) for more in ({}, {"nodeConstraints": "zone=a|b"}))
    made = job_from(admit(jobset("j", pod_spec("2x4"), 2), None, before))
    child = admit(made, None, after)
    assert (terms_of(child), decide(child, None, after).patch) == ([[(tpu.TOPOLOGY, "In", ["2x4", "4x4"])]], [])
    record = json.loads(made["metadata"]["annotations"][names.APPLIED])
    del record["defaults"]
    made["metadata"]["annotations"][names.APPLIED] = json.dumps(record)
    assert listed(admit(made, None, after), "zone") == ["a", "b"]


@pytest.mark.parametrize(
    ("policy", "told"),
    [
        (policy_of(allowedAccelerators=["l4"]), [[(gke.GPU_ACCELERATOR, "In", ["nvidia-l4"])]]),
        (policy_of(defaults={"nodeConstraints": "zone=a|b"}), [[("zone", "In", ["a", "b"])]]),
        (policy_of(maxChips=8), None),
    ],
    ids=["a rule", "a default", "nothing to tell"],
)
def test_kueue_is_told_what_a_policy_means_for_a_trainjob_with_no_annotation(policy, told):
    (node,) = jobset("", pod_spec(accelerator=None, resource="nvidia.com/gpu", chips=1), None)["spec"]["replicatedJobs"]
    node["template"]["metadata"] = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    runtime = pod("rt", {"template": {"spec": {"replicatedJobs": [node]}}}) | {"kind": "ClusterTrainingRuntime"}
    written = minimal(BY_NAME["TrainJob"], {}) | {"spec": {"runtimeRef": {"name": "rt"}}}
    written["metadata"]["labels"] = QUEUED
    cluster = cluster_of(L4, extra=[runtime])
    stored = admit(written, cluster, policy)
    patches = [each["trainingRuntimeSpec"]["template"] for each in stored["spec"].get("runtimePatches", ())]
    assert [terms_of(each | {"kind": "JobSet"}) for each in patches] == ([told] if told else [])
    assert admit(written, cluster, policy, old=stored) == stored


def test_an_update_of_a_trainjob_whose_stored_patches_are_malformed_is_let_through():
    written = minimal(BY_NAME["TrainJob"], ask(topology="2x4"))
    assert admit(written, old=written | {"spec": {"runtimePatches": [{"manager": {}}]}}) == written


def test_a_trainjob_passes_on_an_annotation_that_only_switches_a_default_off():
    (patch,) = admit(minimal(BY_NAME["TrainJob"], ask(reclaimable="false")))["spec"]["runtimePatches"]
    assert patch["trainingRuntimeSpec"]["template"]["metadata"]["annotations"] == ask(reclaimable="false")


@each_kind
@pytest.mark.parametrize(("annotations", "is_stopped"), [({}, True), (ask(reclaimable="false"), False)])
def test_a_workload_that_refuses_the_default_is_not_reclaimed(kind, annotations, is_stopped):
    world = World(tpu_pool("b", "4x4"), policy=policy_of(defaults={"topology": "2x4|4x4", "reclaimable": True}))
    shape, pods = ("2x2", 1) if kind is deployment else ("2x4", 2)
    start(world, kind("j", pod_spec(shape), pods, annotations))
    world.submit(job("owner", pod_spec("4x4"), 4, ask(topology="4x4")))
    world.wait(30)
    assert world.where("j") == ["-" if is_stopped else "b"] * pods


@each_kind
@pytest.mark.parametrize("rules", [{"allowedTopologies": ["2x2", "2x4"]}, {"maxOversize": 2}], ids=str)
@pytest.mark.parametrize("by_default", [False, True])
def test_a_dynamic_slice_is_kept_to_the_pools_that_the_rules_allow(kind, rules, by_default):
    policy = policy_of(defaults={"dynamicSlicing": True} if by_default else {}, **rules)
    world = World(POOLS, busy=["small-0", "a-0", "a-1"], policy=policy)
    start(world, kind("j", pod_spec("2x2"), 1, {} if by_default else DYNAMIC))
    assert world.where("j") == ["-"]
    world.free("a-0")
    world.wait(10)
    assert world.where("j") == ["a"]


@pytest.mark.parametrize("models", ["v6e", "v6e|v5e"])
def test_a_dynamic_slice_with_listed_models_can_still_borrow(models):
    world = World(POOLS, busy=["a-0"])
    world.submit(job("j", pod_spec("2x4"), 2, DYNAMIC | ask(accelerator=models)))
    assert world.where("j") == ["b", "b"]


def test_a_dynamic_ray_group_selects_its_own_shape_on_the_template_alone():
    group = {"groupName": "w", "replicas": 1, "numOfHosts": 2, "template": {"spec": pod_spec("2x4")}}
    stored = admit(minimal(BY_NAME["RayCluster"], DYNAMIC) | {"spec": {"workerGroupSpecs": [group]}})
    template = stored["spec"]["workerGroupSpecs"][0]["template"]
    assert template["spec"]["nodeSelector"][tpu.TOPOLOGY] == "2x4"
    labels = {"ray.io/cluster": "w", "ray.io/worker-group-replica-name": "r"}
    assert "4x4" in listed(admit(pod_from(stored, labels=labels, template=template)))


def test_a_default_list_under_dynamic_slicing_does_not_cost_a_job_its_own_pool():
    world = World(tpu_pool("small", "2x2"), policy=policy_of(defaults={"topology": "2x4|4x4", "dynamicSlicing": True}))
    world.submit(job("j", pod_spec("2x2"), 1))
    assert world.where("j") == ["small"]


def test_a_group_stays_in_one_slice_after_the_default_that_made_it_dynamic_has_gone():
    world = World(tpu_pool("a", "2x4") + tpu_pool("b", "2x4"), busy=["b-0"])
    world.policy = policy_of(defaults={"dynamicSlicing": True})
    world.submit(leader_worker_set("j", pod_spec("2x4"), 2, ON_POOL), run=False)
    world.policy = None
    world.run()
    assert world.where("j") == ["a", "a"]


def test_taking_the_annotation_off_a_live_group_puts_its_exclusive_placement_back():
    written = leader_worker_set("j", pod_spec("2x4"), 2, ON_POOL)
    stored = admit(leader_worker_set("j", pod_spec("2x4"), 2, ON_POOL | DYNAMIC))
    assert decide(stored).patch == []
    edited = copy.deepcopy(stored)
    del edited["metadata"]["annotations"][names.ASK_DYNAMIC]
    assert without_blanks(admit(edited, old=stored)) == without_blanks(written)


def test_a_wish_keeps_the_exclusive_placement_that_dynamic_slicing_leaves():
    exclusive = {names.LWS_EXCLUSIVE: names.ZONE, names.LWS_SUBGROUP_EXCLUSIVE: gke.NODE_POOL}
    written = leader_worker_set("j", pod_spec("2x4"), 2, exclusive | DYNAMIC)
    written["spec"]["leaderWorkerTemplate"]["leaderTemplate"] = {"spec": pod_spec("2x4")}
    stored = admit(written, cluster_of(POOLS))
    (part,) = json.loads(template_of(stored)["metadata"]["annotations"][names.WISH])["parts"]
    assert part["aloneIn"] == names.ZONE
    assert decide(stored, cluster_of(POOLS)).patch == []


def test_a_file_for_other_hardware_does_not_get_the_old_exclusive_placement():
    stored = admit(leader_worker_set("j", pod_spec("2x4"), 2, ON_POOL | DYNAMIC))
    written = leader_worker_set("j", ON_L4, 2, replicas=3)
    assert names.LWS_EXCLUSIVE not in admit(written, old=stored)["metadata"].get("annotations", {})


def test_a_second_apply_takes_off_only_the_exclusive_placement_that_is_on_the_pool():
    exclusive = {names.LWS_EXCLUSIVE: names.ZONE, names.LWS_SUBGROUP_EXCLUSIVE: gke.NODE_POOL}
    written = leader_worker_set("j", pod_spec("2x4"), 2, exclusive | DYNAMIC)
    stored = admit(written)
    assert exclusive.keys() & stored["metadata"]["annotations"] == {names.LWS_EXCLUSIVE}
    assert admit(written, old=stored)["metadata"] == stored["metadata"]


@pytest.mark.parametrize(
    ("on_the_other", "sizes"),
    [({}, [1, 2]), (ask(topology="4x4|2x4", resize="true"), [2, 2])],
    ids=["fixed", "resized"],
)
def test_resize_leaves_the_other_templates_their_share_of_max_chips(on_the_other, sizes):
    written = jobset("j", pod_spec("2x4"), 2)
    template_of(written)["metadata"] = {"annotations": ask(topology="4x4|2x4", resize="true")}
    other = (pod_spec("2x4"), 2) if on_the_other else (pod_spec("2x2"), 1)
    stored = admit(with_template(written, "eval", *other, on_the_other), cluster_of(POOLS), policy_of(maxChips=16))
    assert [each["template"]["spec"]["parallelism"] for each in stored["spec"]["replicatedJobs"]] == sizes


def test_a_template_whose_smallest_size_is_over_an_equal_share_gets_that_size():
    written = jobset("j", pod_spec(), None)
    template_of(written)["metadata"] = {"annotations": ask(topology="4x8|4x4", resize="true")}
    with_template(written, "eval", pod_spec(), None, ask(topology="2x4|2x2", resize="true"))
    stored = admit(written, cluster_of(POOLS + tpu_pool("c", "4x8")), policy_of(maxChips=20))
    assert [each["template"]["spec"]["parallelism"] for each in stored["spec"]["replicatedJobs"]] == [1, 4]


def test_a_resized_job_may_name_its_node_but_only_as_text():
    def written(node):
        return job("j", pod_spec("2x2", nodeName=node), 1, ask(topology="2x4|4x4", resize="true"))

    assert decide(written("small-0"), cluster_of(POOLS)).allowed
    assert "got `bool` - at `spec.template.spec.nodeName`" in decide(written(True), cluster_of(POOLS)).faults[0]


def test_a_queued_cronjob_that_resizes_is_not_oversize():
    written = cronjob("j", pod_spec("2x4"), 2, ask(topology="4x4|2x4", resize="true"))
    written["spec"]["jobTemplate"]["metadata"] = {"labels": QUEUED}
    stored = admit(written, cluster_of(POOLS), policy_of(maxOversize=1))
    assert selector_of(stored["spec"]["jobTemplate"] | {"kind": "Job"})[tpu.TOPOLOGY] == "2x4"


@pytest.mark.parametrize("blank", [{}, {"matchFields": None}], ids=["an empty list", "a null"])
def test_under_warden_an_affinity_is_known_again_after_its_blanks_were_dropped(blank):
    affinity = requiring([(tpu.TOPOLOGY, "In", "4x4"), ("fast", "Exists")], [("zone", "Exists")])
    affinity["nodeAffinity"][REQUIRED]["nodeSelectorTerms"][1] |= blank
    spec, listing = pod_spec(affinity=affinity), ask(topology="2x4|4x4", node_constraints="zone=a|~")
    stored = admit(job("j", spec, 2, listing), warden=True)
    copied = copy.deepcopy(stored)
    ours = template_of(copied)["spec"]["affinity"]
    ours["nodeAffinity"] = without_blanks(ours["nodeAffinity"])
    assert without_blanks(admit(copied, warden=True)) == without_blanks(stored)


def test_a_copy_of_a_running_pod_loses_the_place_that_it_was_copied_with():
    copied = admit(pod("p", pod_spec("2x2"), ask(topology="2x2|2x4") | {names.PLACE: f"{gke.NODE_POOL}=old"}))
    assert names.PLACE not in copied["metadata"]["annotations"]
    assert decide(copied).patch == []
