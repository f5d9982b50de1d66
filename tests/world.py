"""A cluster in memory, with a clock of its own: the evaluator and the dispatcher, and a model of all the rest.

The model's controllers keep a fixed number of pods, and its scheduler knows labels and chips. That is enough to try
thousands of histories in seconds. What it leaves out is tested on the real scheduler.
"""

import copy
import itertools

from sandbox.workloads import filler
from tests.offline import feed, job_from, patched, pod_from
from webhook.core import names
from webhook.core.evaluate import evaluate
from webhook.core.inventory.store import Store
from webhook.core.placement.dispatch import attend, dispatch
from webhook.core.placement.orders import Remake, Send, Tell
from webhook.core.providers.gke import labels as gke
from webhook.core.render.pods import send_patch
from webhook.core.selectors import NODE_TERMS
from webhook.core.tree import get
from webhook.core.workloads.kinds import kind_of
from webhook.core.workloads.request import read_workload

JOBSET = "jobset.sigs.k8s.io/"
LWS = "leaderworkerset.sigs.k8s.io/"


def chips_of(pod):
    limits = pod["spec"]["containers"][0].get("resources", {}).get("limits", {})
    return sum(int(count) for resource, count in limits.items() if "/" in resource)


def suits(pod, node):
    labels = node["metadata"]["labels"]

    def holds(each):
        value = labels.get(each["key"])
        return (value in each["values"] if each.get("values") else value is not None) == (
            each["operator"] in ("In", "Exists")
        )

    terms = get(pod, ("spec", "affinity", *NODE_TERMS)) or [{"matchExpressions": []}]
    selected = (pod["spec"].get("nodeSelector") or {}).items() <= labels.items()
    return selected and any(all(map(holds, term["matchExpressions"])) for term in terms)


class World:
    def __init__(self, nodes, busy=(), extra=(), policy=None, **facts):
        self.now = 1000.0
        self.store = feed(Store(**facts), *nodes, *extra)
        self.policy = policy
        self.nodes = {node["metadata"]["name"]: node for node in nodes}
        self.pods = {}
        self.told = []
        self.remade = 0
        self.on_booking = lambda booking: None
        self.refuses = lambda pod, node: False  # A rule of the scheduler's that toporoute cannot see.
        self.wanted = {}  # By workload and pod name: what its controller makes that pod from.
        self._uids = itertools.count(1)
        for name in busy:
            self.put(filler(self.nodes[name], "ns"))

    def admit(self, obj):
        self.now += 0.001
        workload = read_workload(kind_of(obj), obj, namespace="ns", user="someone", now=self.now)
        decision = evaluate(workload, self.policy, self.store.snapshot())
        assert decision.faults == []
        self._commit(decision.changes)
        result = patched(obj, decision)
        result["metadata"] |= {"namespace": "ns", "uid": f"uid-{next(self._uids)}"}
        return result

    def submit(self, workload, run=True):
        stored = self.admit(workload)
        self.wanted[stored["metadata"]["name"]] = dict(self._pods_of(stored))
        if run:
            self.run()
        return stored

    def delete(self, name):
        for pod in self.wanted.pop(name):
            self.remove(pod)
        self.run()

    def free(self, *nodes):
        for node in nodes:
            self.remove(f"fill-{node}")
        self.run()

    def remove(self, pod):
        if pod in self.pods:
            feed(self.store, self.pods.pop(pod), deleted=True, now=self.now)

    def end(self, name, pod):
        """A pod ends, and its controller does not make it again."""
        del self.wanted[name][pod]
        self.remove(pod)

    def add(self, job, pod):
        self.wanted[job["metadata"]["name"]][pod] = pod_from(job, pod)
        self.run()

    def add_nodes(self, nodes):
        self.nodes |= {node["metadata"]["name"]: node for node in nodes}
        feed(self.store, *nodes, now=self.now)

    def lose(self, node):
        feed(self.store, self.nodes.pop(node), deleted=True, now=self.now)
        for name in [name for name, pod in self.pods.items() if pod["spec"].get("nodeName") == node]:
            self.remove(name)
        self.run()

    def wait(self, seconds):
        for _ in range(int(seconds)):
            self.now += 1
            self.run()

    def run(self):
        """Until nothing more happens at this moment."""
        for _ in range(200):
            if not (self.make_pods() | self.dispatch() | self.schedule()):
                return
        raise AssertionError("it never comes to rest")

    def of(self, name):
        return [self.pods[each] for each in self.wanted[name] if each in self.pods]

    def where(self, name, label=gke.NODE_POOL):
        """That label of each pod's node, in the order of the pods; "-" for one that is not bound."""
        nodes = [self.nodes.get(pod["spec"].get("nodeName")) for pod in self.of(name)]
        return [node["metadata"]["labels"].get(label, "?") if node else "-" for node in nodes]

    def line(self, name):
        return self.of(name)[0]["metadata"]["annotations"][names.DECISION]

    def free_chips(self, node):
        has = sum(int(n) for key, n in self.nodes[node]["status"]["allocatable"].items() if "/" in key)
        return has - sum(chips_of(pod) for pod in self.pods.values() if pod["spec"].get("nodeName") == node)

    def make_pods(self):
        missing = [pod for pods in self.wanted.values() for name, pod in pods.items() if name not in self.pods]
        for pod in missing:
            self.put(self.admit(pod))
        return bool(missing)

    def dispatch(self):
        self.now += 0.001
        orders = dispatch(self.store.snapshot(), self.now)
        rest = attend(self.store.snapshot(), self.now, orders.unattended)
        orders.changes += rest.changes
        orders.actions += rest.actions
        self._commit(orders.changes)
        acted = False
        for _, action in orders.actions:
            if isinstance(action, Tell):
                self.told.append((action.reason, action.words))
                for member, _ in action.members:
                    self._patch(member, {"metadata": {"annotations": {names.DECISION: action.words}}})
            elif isinstance(action, Send):
                self._patch(action.member, send_patch(action.member, action.pin))
            elif isinstance(action, Remake):
                self.remade += 1
                gang = self.store.inventory.roster.gangs[action.member.who.gang]
                for name in list(gang.members) if action.member.who.leads else [action.member.name]:
                    self.remove(name)
            acted |= not isinstance(action, Tell)
        return acted or bool(orders.changes)

    def schedule(self):
        changed = False
        for pod in [each for each in self.pods.values() if not each["spec"].keys() & {"nodeName", "schedulingGates"}]:
            # From the end, so that it seldom picks the very host that was counted.
            fitting = (name for name in reversed(self.nodes) if self.free_chips(name) >= chips_of(pod))
            node = next((n for n in fitting if suits(pod, self.nodes[n]) and not self.refuses(pod, n)), None)
            if node or "status" not in pod:
                pod["spec"] |= {"nodeName": node} if node else {}
                pod["status"] = {} if node else {"conditions": [{"reason": "Unschedulable", "message": "no node"}]}
                self.put(pod)
                changed = True
        return changed

    def _patch(self, member, patch):
        pod = self.pods.get(member.name)
        if pod is None or pod["metadata"]["uid"] != member.uid:
            return
        pod["metadata"]["annotations"] |= patch["metadata"]["annotations"]
        if spec := patch.get("spec"):
            selector = pod["spec"].setdefault("nodeSelector", {})
            assert not selector.keys() & spec["nodeSelector"].keys(), "a gated pod's selector can only be added to"
            selector |= spec["nodeSelector"]
            del pod["spec"]["schedulingGates"]
            if "affinity" in spec:
                pod["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {}).update(
                    spec["affinity"]["nodeAffinity"]
                )
        self.put(pod)

    def put(self, pod):
        self.pods[pod["metadata"]["name"]] = pod
        feed(self.store, copy.deepcopy(pod), now=self.now)

    def _commit(self, changes):
        for change in changes:
            if change.note:
                self.store.inventory.bookings.notes[change.key] = change.note
                continue
            if change.booking:
                self.on_booking(change.booking)
            self.store.set_booking(change.key, change.booking)
            assert change.booking is None or self.store.inventory.bookings.fits(change.key), "bookings overlap"

    def _pods_of(self, stored):
        name, spec = stored["metadata"]["name"], stored["spec"]
        match stored["kind"]:
            case "Pod":
                self.put(stored)
                yield name, stored
            case "JobSet":
                yield from self._pods_of_jobset(stored)
            case "Job":
                feed(self.store, stored, now=self.now)
                count = spec["parallelism"]
                yield from ((f"{name}-{n}", pod_from(stored, f"{name}-{n}")) for n in range(count))
            case "LeaderWorkerSet":
                group = spec["leaderWorkerTemplate"]
                for index, rank in itertools.product(range(spec["replicas"]), range(group["size"])):
                    labels = {LWS + "name": name, LWS + "group-index": str(index), LWS + "worker-index": str(rank)}
                    labels |= self._subgroup(group, rank)
                    template = (group.get("leaderTemplate") if rank == 0 else None) or group["workerTemplate"]
                    parent = stored | {"apiVersion": "apps/v1", "kind": "StatefulSet"}
                    yield f"{name}-{index}-{rank}", pod_from(parent, f"{name}-{index}-{rank}", labels, template)
            case _:
                parent = stored | {"kind": "ReplicaSet"}
                yield from ((f"{name}-{n}", pod_from(parent, f"{name}-{n}")) for n in range(spec["replicas"]))

    def _subgroup(self, group, rank):
        size = get(group, ("subGroupPolicy", "subGroupSize"))
        return {LWS + "subgroup-index": str(rank // size)} if size else {}

    def _pods_of_jobset(self, stored):
        for replicated in stored["spec"]["replicatedJobs"]:
            for index in range(replicated["replicas"]):
                made = job_from(stored | {"spec": stored["spec"] | {"replicatedJobs": [replicated]}}, index)
                metadata = made["spec"]["template"].setdefault("metadata", {})
                metadata["labels"] = metadata.get("labels", {}) | {
                    JOBSET + "jobset-name": stored["metadata"]["name"],
                    JOBSET + "jobset-uid": stored["metadata"]["uid"],
                    JOBSET + "replicatedjob-name": replicated["name"],
                    JOBSET + "replicatedjob-replicas": str(replicated["replicas"]),
                    JOBSET + "job-index": str(index),
                }
                yield from self._pods_of(self.admit(made))
