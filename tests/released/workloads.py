"""Seeded workloads of every kind, and all that is answered for each with no cluster state."""

import copy
import hashlib
import json
import random
import re
from pathlib import Path

import yaml

from sandbox.workloads import ask, deployment, job, jobset, leader_worker_set, pod, pod_spec
from tests.offline import QUEUED, SPOT, decide, job_from, patched, pod_from, policy_of, requiring, template_of
from webhook.core import names
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke

EXAMPLES = Path(__file__).parents[2] / "examples"
LWS = "leaderworkerset.sigs.k8s.io/"
NEW_REMARKS = re.compile(r"'\*' adds nothing|which Enforce would drop")
ADVICE = re.compile(r"; (remove it|set it|set toporoute.dev/resize).*")
NEW_RECORDS = re.compile(r',"(exclusive|defaults)":\[[^]]*]')
# Accelerator, own shape, pods, chips in each, and lists to try.
HARDWARE = [
    ("tpu-v6e-slice", "2x4", 2, 4, ["2x4|4x4", "4x4|4x8", "*", "2x4", "4x4|2x4", "3x3", "2x2"]),
    ("tpu-v6e-slice", "2x2", 1, 4, ["2x2|2x4", "*", "4x4", "1x1"]),
    ("tpu-v6e-slice", "2x4", 1, 8, ["*", "2x4|4x4"]),
    ("tpu-v5-lite-podslice", "4x4", 4, 4, ["4x4|*", "4x8|4x4", "2x4"]),
    ("tpu-v5p-slice", "2x2x2", 2, 4, ["*", "2x2x2|2x2x4"]),
    ("tpu7x", "4x4x4", 16, 4, ["4x4x4", "4x4x8|*"]),
    ("tpu9", "2x6", 3, 4, ["6x6"]),
    (None, "2x4", 2, 4, ["2x4|4x4", "*"]),
    ("nvidia-gb200", None, 2, 4, []),
    ("nvidia-gb200", None, 19, 4, []),
    (None, None, 2, 0, []),
]
CONSTRAINTS = [f"{SPOT}=true|~", f"{gke.NODE_POOL}=a|b", "zone=a|b, team=x", "zone=c"]
POLICIES = [
    {"defaults": {"topology": "*", "nodeConstraints": f"{SPOT}=true|~"}},
    {"defaults": {"topology": "2x4|4x4", "dynamicSlicing": "true"}},
    {"allowedTopologies": ["2x4", "4x4"], "maxOversize": 2},
    {"excludeNodePools": ["a"], "requiredNodeLabels": {"team": ["x"]}},
    {"allowedAccelerators": ["tpu-v6e-slice"], "maxChips": 16, "requireQueue": True},
    {"action": "Warn", "defaults": {"topology": "*"}, "maxOversize": 1},
]


def _spec(pick, accelerator, shape, chips):
    resource = tpu.RESOURCE if shape else "nvidia.com/gpu"
    spec = pod_spec(pick([shape, shape, shape, None]), accelerator=accelerator, chips=chips, resource=resource)
    extras = [
        {"affinity": requiring([("zone", "NotIn", "c")])},
        {"affinity": requiring([("zone", "In", "a")], [("zone", "In", "b")])},
        {"affinity": requiring([(tpu.TOPOLOGY, "In", shape or "2x4")])},
        {"priorityClassName": "high"},
        {"nodeName": "n"},
        {"nodeSelector": spec["nodeSelector"] | {gke.PLACEMENT_POLICY: "p"}},
    ]
    return spec | pick([*extras, *[{}] * 10])


def _ray(name, spec, pods, annotations, **metadata):
    groups = [{"groupName": "w", "replicas": 2, "numOfHosts": pods, "template": {"spec": spec}}]
    head = {"template": {"spec": pod_spec(accelerator=None, chips=0)}}
    fields = {"apiVersion": "ray.io/v1", "kind": "RayCluster"}
    return pod(name, {"headGroupSpec": head, "workerGroupSpecs": groups}, annotations, **metadata) | fields


def _cron(name, spec, pods, annotations, **metadata):
    template = {"jobTemplate": {"spec": job("", spec, pods)["spec"]}}
    return pod(name, template, annotations, **metadata) | {"apiVersion": "batch/v1", "kind": "CronJob"}


def generated(seed):
    """A workload, a policy or None, and whether Warden is there."""
    pick = random.Random(seed).choice
    accelerator, shape, pods, chips, lists = pick(HARDWARE)
    annotations = (
        pick([{}, *(ask(topology=each) for each in lists * 2)])
        | pick([{}] * 5 + [ask(node_constraints=each) for each in CONSTRAINTS])
        | pick([{}] * 9 + [ask(dynamic_slicing=each) for each in ("true", "false", "auto")])
        | pick([{}] * 7 + [ask(resize="true")])
        | pick([{}] * (12 if shape else 1) + [ask(domain="subblock"), ask(domain="subblock|block")])
        | pick([{}] * 6 + [{names.EXCLUSIVE: gke.NODE_POOL}])
    )
    builders = [
        lambda name, spec, _, *rest, **more: pod(name, spec, *rest, **more),
        *(job, job, jobset, deployment, leader_worker_set, _ray, _cron),
        lambda *args, **more: jobset(*args, replicas=3, **more),
    ]
    spec, metadata = _spec(pick, accelerator, shape, chips), pick([{}, {}, {}, {"labels": QUEUED}])
    workload = pick(builders)("w", spec, pick([pods] * 9 + [3]), annotations, **metadata)
    if workload["kind"] in ("Job", "JobSet"):
        workload["spec"] |= pick([{}] * 5 + [{"suspend": True}])
        template_of(workload).update(pick([{}] * 5 + [{"metadata": {"annotations": {tpu.OWN_SHAPE: shape}}}]))
    if workload["kind"] == "LeaderWorkerSet":
        leaders = [spec, pod_spec(shape, accelerator=accelerator, chips=0), pod_spec(accelerator=None, chips=0)]
        workload["spec"]["leaderWorkerTemplate"] |= pick([{}, {}, *({"leaderTemplate": {"spec": s}} for s in leaders)])
    rules = pick([None] * 8 + POLICIES)
    return json.loads(json.dumps(workload)), rules and policy_of(**rules), pick([False, True])


def examples():
    documents = [each for path in sorted(EXAMPLES.glob("*.yaml")) for each in yaml.safe_load_all(path.read_text())]
    return [each for each in documents if each["kind"] in ("Pod", "Job", "JobSet")]


def _children(parent):
    spec = parent["spec"]
    match parent["kind"]:
        case "JobSet":
            return [job_from(parent)]
        case "CronJob":
            made = job("made", {}, 1) | copy.deepcopy(spec["jobTemplate"])
            made["metadata"] |= pod_from(parent, "made", template={"spec": {}})["metadata"]
            return [made]
        case "LeaderWorkerSet":
            templates = [value for key, value in spec["leaderWorkerTemplate"].items() if key.endswith("Template")]
            labels = {f"{LWS}name": "w", f"{LWS}group-index": "0"}
            return [pod_from(parent, labels=labels, template=each) for each in templates]
        case "RayCluster":
            labels = {"ray.io/cluster": "w", "ray.io/worker-group-replica-name": "r"}
            return [pod_from(parent, labels=labels, template=spec["workerGroupSpecs"][0]["template"])]
        case "Job" | "Deployment":
            return [pod_from(parent)]
    return []


def answers(workload, policy, warden):
    """For the workload, a second apply of its file, and each thing that its controllers would make."""
    decision = decide(workload, None, policy, warden=warden)
    result = patched(workload, decision)
    found = [[result, decision.warnings, decision.faults, [each.message for each in decision.violations]]]
    if decision.allowed:
        again = decide(workload, None, policy, warden=warden, old=result)
        # 0.1.0 put nothing back on a bare Pod, and Kubernetes then refused the update.
        is_bare_pod = workload["kind"] == "Pod" and "ownerReferences" not in workload["metadata"]
        found.append([workload if is_bare_pod else patched(workload, again), again.warnings, again.faults])
        found += [answer for child in _children(result) for answer in answers(child, policy, warden)]
    return found


def without_gains(value):
    """Without the variables, the remarks and records that 0.1.0 did not make, and the advice that ends some denials."""
    if isinstance(value, list):
        return [without_gains(each) for each in value if not (isinstance(each, str) and NEW_REMARKS.search(each))]
    if not isinstance(value, dict):
        return NEW_RECORDS.sub("", ADVICE.sub("", value)) if isinstance(value, str) else value
    kept = {key: without_gains(each) for key, each in value.items() if key != "env" and "/env-" not in key}
    return {key: each for key, each in kept.items() if each or key not in ("metadata", "annotations")}


def fingerprint(found):
    return hashlib.blake2b(json.dumps(without_gains(found), sort_keys=True).encode(), digest_size=4).hexdigest()


def cases(count=1500):
    yield from ((each, None, warden) for each in examples() for warden in (False, True))
    yield from map(generated, range(count))
