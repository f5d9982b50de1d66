"""Admission without a server, and stand-ins for the controllers that make children."""

import copy
import json

import jsonpatch
import msgspec

from sandbox.workloads import filler, jobset, pod_spec
from webhook.core import names, tree
from webhook.core.evaluate import evaluate
from webhook.core.inventory.snapshot import Snapshot
from webhook.core.inventory.sources import SOURCES, key_of
from webhook.core.inventory.store import Store
from webhook.core.policy.spec import read_policy
from webhook.core.providers import tpu
from webhook.core.selectors import PREFERRED, REQUIRED
from webhook.core.tree import put
from webhook.core.workloads.kinds import kind_of
from webhook.core.workloads.request import read_workload

SPOT = "cloud.google.com/gke-spot"
QUEUED = {names.QUEUE: "tpu"}


def decide(obj, store=None, policy=None, *, old=None, warden=False, **request):
    """As the commands do: with a Store, each workload finds the room that those before it left."""
    snapshot = store.snapshot() if isinstance(store, Store) else store or Snapshot(warden=warden)
    decision = evaluate(read_workload(kind_of(obj), obj, old, namespace="ns", **request), policy, snapshot)
    for change in (*decision.changes, *decision.foreseen) if isinstance(store, Store) else ():
        store.set_booking(change.key, change.booking)
    return decision


def patched(obj, decision):
    """By an outside library, as the API server would. The commands' own way must agree."""
    before, patch = json.loads(json.dumps([obj, decision.patch]))
    ours = json.dumps(tree.patched(before, patch))
    after = jsonpatch.apply_patch(before, patch, in_place=True)
    assert json.loads(ours) == after
    return after


def admit(obj, *args, **kwargs):
    decision = decide(obj, *args, **kwargs)
    assert decision.faults == []
    return patched(obj, decision)


def denial(obj, *args, **kwargs):
    decision = decide(obj, *args, **kwargs)
    assert decision.faults
    assert not decision.patch
    return "\n".join(decision.faults)


def feed(store, *objects, deleted=False, now=0.0):
    for obj in objects:
        (source,) = (each for each in SOURCES if each.kind == obj["kind"])
        fields = msgspec.convert(obj, source.fields)
        store.set(source, key_of(fields), None if deleted else fields, now)
    return store


def cluster_of(nodes, busy=(), extra=(), **facts):
    fillers = [filler(node, "other") for node in nodes if node["metadata"]["name"] in busy]
    assert len(fillers) == len(busy)
    return feed(Store(**facts), *nodes, *fillers, *extra)


def policy_of(action="Enforce", defaults=None, **rules):
    spec = {"action": action, "defaults": defaults or {}, "rules": rules}
    policy = read_policy({"metadata": {"name": "research"}, "spec": spec})
    assert not policy.problem
    return policy


def template_of(obj):
    """The pod template of a workload that has one."""
    match obj["kind"]:
        case "Pod":
            return obj
        case "JobSet":
            return obj["spec"]["replicatedJobs"][-1]["template"]["spec"]["template"]
        case "LeaderWorkerSet":
            return obj["spec"]["leaderWorkerTemplate"]["workerTemplate"]
    return obj["spec"]["template"]


def with_template(workload, name, spec, pods=1, annotations=None):
    """A JobSet with one more template, which comes first."""
    added = jobset("", spec, pods)["spec"]["replicatedJobs"][0] | {"name": name}
    added["template"] |= {"metadata": {"annotations": annotations}} if annotations else {}
    workload["spec"]["replicatedJobs"].insert(0, added)
    return workload


def selector_of(obj):
    return template_of(obj)["spec"].get("nodeSelector", {})


def annotations_of(obj):
    return template_of(obj).get("metadata", {}).get("annotations", {})


def affinity_of(obj, *path):
    found = template_of(obj)["spec"].get("affinity") or {}
    for step in path:
        found = found.get(step, {})
    return found


def terms_of(obj):
    terms = affinity_of(obj, "nodeAffinity", REQUIRED, "nodeSelectorTerms")
    return [[tuple(each.values()) for each in term.get("matchExpressions", [])] for term in terms]


def listed(obj, key=tpu.TOPOLOGY):
    """The values that a workload allows for a label, whether by selector or by a list."""
    if key in selector_of(obj):
        return [selector_of(obj)[key]]
    return next(each[2] for each in terms_of(obj)[0] if each[:2] == (key, "In"))


def preferences_of(obj):
    terms = affinity_of(obj, "nodeAffinity", PREFERRED)
    return [(term["preference"]["matchExpressions"][0].get("values", ["~"])[0], term["weight"]) for term in terms]


def requiring(*terms):
    """An affinity from lists of (key, operator, value...)."""
    built = [{"matchExpressions": [{"key": k, "operator": op, "values": v} for k, op, *v in term]} for term in terms]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": built}}}


def owned_by(parent):
    reference = {"apiVersion": parent["apiVersion"], "kind": parent["kind"], "name": parent["metadata"]["name"]}
    uid = parent["metadata"].get("uid", "00000000-0000-0000-0000-000000000001")
    return [{**reference, "uid": uid, "controller": True}]


def job_from(jobset, index=0):
    replicated = copy.deepcopy(jobset["spec"]["replicatedJobs"][-1])
    metadata = replicated["template"].get("metadata", {})
    if exclusive := jobset["metadata"].get("annotations", {}).get(names.EXCLUSIVE):
        metadata.setdefault("annotations", {})[names.EXCLUSIVE] = exclusive
    name = f"{jobset['metadata']['name']}-{replicated['name']}-{index}"
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {**metadata, "name": name, "ownerReferences": owned_by(jobset)},
        "spec": {**replicated["template"]["spec"], "suspend": jobset["spec"].get("suspend", False)},
    }


def pod_from(parent, name="pod", labels=None, template=None, node=None):
    template = copy.deepcopy(template or template_of(parent))
    metadata = template.get("metadata", {})
    metadata |= {"name": name, "namespace": "ns", "ownerReferences": owned_by(parent)}
    metadata["labels"] = (metadata.get("labels") or {}) | (labels or {})
    spec = template["spec"] | ({"nodeName": node} if node else {})
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def review_of(obj, **request):
    kind = {"group": obj["apiVersion"].rpartition("/")[0], "kind": obj["kind"]}
    request = {"uid": "u", "kind": kind, "operation": "CREATE", "namespace": "ns", "object": obj} | request
    return json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).encode()


def minimal(kind, annotations):
    """An object with a one-host template in each place that its row names."""
    built = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": "w", "annotations": annotations}}
    for slot in kind.slots:
        template = {"spec": {"template": {"spec": pod_spec("2x2")}}} if slot.job else {"spec": pod_spec("2x2")}
        head, brackets, tail = slot.path.partition("[].")
        value = [put({}, tuple(tail.split(".")), template)] if brackets else template
        built = put(built, tuple(head.split(".")), value) if head else built | value
    return built
