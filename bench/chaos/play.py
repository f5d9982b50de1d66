"""Playing the stream and its faults on a real control plane."""

import contextlib
import copy
import heapq
import itertools
import json
import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

import urllib3

from bench.chaos import ray, stream
from bench.chaos.referee import Referee, Run, is_live
from bench.chaos.stream import NAME, PLAIN, ROUTED, SIDE, SIDES, Spec
from sandbox.client import Object, Refused
from sandbox.control_plane import Cluster
from sandbox.webhook import Replica, Webhook

_TICK_SECONDS = 0.1
_AT_ONCE = 14  # Workloads on the annotated side. They ask for more than its pools hold.
_FAULT_EVERY = 6  # Workloads.
_LASTS_SECONDS = 3.0
_GIVE_UP_SECONDS = 150.0
_FAILURES = (Refused, urllib3.exceptions.HTTPError)


def _restart(replica: Replica) -> None:
    """As a kubelet would. A replica exits if the API server is away as it starts."""
    for _ in range(10):
        with contextlib.suppress(RuntimeError):
            return replica.start()
    return replica.start()


class Play:
    def __init__(self, cluster: Cluster, webhook: Webhook, seed: int) -> None:
        self.referees = {side: Referee() for side in SIDES}
        self.waits: dict[str, dict[str, float | None]] = {side: {} for side in SIDES}
        self.faults = Counter[str]()
        self._cluster = cluster
        self._webhook = webhook
        self._workloads, self._pick = random.Random(seed), random.Random(-seed)
        self._namespaces = {side: cluster.namespace() for side in SIDES}
        self._limited = {side: cluster.namespace() for side in SIDES}
        self._homes: dict[tuple[str, str], str] = {}
        self._pools = {side: stream.pools(side) for side in SIDES}
        self._down = Counter[str]()
        self._busy_pools: set[str] = set()
        self._pods: dict[str, Object] = {}
        self._ray_workers: dict[str, list[Object]] = {}
        self._preempted: set[str] = set()
        self._later: list[tuple[float, int, Callable[[], object]]] = []
        self._numbers = itertools.count()
        self._began = time.monotonic()
        self._watching = True

    def play(self, count: int, stop_at_first: bool) -> None:
        self._cluster.add_nodes(node for pools in self._pools.values() for pool in pools.values() for node in pool)
        priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
        self._cluster.apply(priority | {"metadata": {"name": stream.URGENT}})
        threading.Thread(target=self._watch, daemon=True).start()
        routed, submitted = self.referees[ROUTED], 0
        faults = self._fault_order()
        self._free_a_fallback()
        while (submitted < count or routed.runs or self._later) and not (stop_at_first and routed.broken):
            if submitted < count and len(routed.runs) < _AT_ONCE:
                submitted += 1
                self._submit(stream.spec(submitted, self._workloads), self._namespaces)
                if submitted % _FAULT_EVERY == 0:
                    self.faults[name := next(faults)] += 1
                    getattr(self, f"_{name.replace(' ', '_')}")()
            self._tick()
        self._watching = False

    def _free_a_fallback(self) -> None:
        """Both choices of a Job are full, and then its second frees. Each step waits for the last, so 0.1.0 fails
        here on any machine. Whether it fails in the stream depends on timing.
        """
        routed = self.referees[ROUTED]
        for spec in (*stream.ON_FIRST_CHOICE, stream.ON_FALLBACK):
            self._submit(spec, self._namespaces)
            self._tick_until(lambda: all(run.started is not None for run in routed.runs.values()))
        self._submit(waiter := stream.WAITER, self._namespaces)
        self._tick_until(
            lambda: sum(pod["metadata"]["labels"][NAME] == waiter.name for pod in self._pods_of(ROUTED)) >= waiter.pods
        )
        self._end_twins(stream.ON_FALLBACK)
        self._tick_until(lambda: waiter.name not in routed.runs)
        for spec in stream.ON_FIRST_CHOICE:
            self._end_twins(spec)

    def _tick_until(self, is_done: Callable[[], bool]) -> None:
        """A workload that is overdue breaks a promise, so this ends."""
        while not is_done() and not self.referees[ROUTED].broken:
            self._tick()

    def _tick(self) -> None:
        while self._later and self._later[0][0] <= self._now():
            self._persist(heapq.heappop(self._later)[2])
        self._keep_ray_workers()
        self._look()
        time.sleep(_TICK_SECONDS)

    def _end_twins(self, spec: Spec) -> None:
        for side, referee in self.referees.items():
            if run := referee.runs.get(spec.name):
                self._end(side, run)

    def _fault_order(self) -> itertools.chain[str]:
        common = ["not ready", "drain", "delete node", "recreate pool", "evict", "suspend", "roll out"]
        # Restarts under two minutes apart keep client-go at its longest back-off, which blinds Kubernetes itself.
        others = [[], ["kill replica"], [], ["kill replica", "quota"], [], ["kill replica"], []]
        rounds = ([*common, *rare] for rare in itertools.cycle([["kill replica", "quota", "restart api"], *others]))
        return itertools.chain.from_iterable(self._pick.sample(each, len(each)) for each in rounds)

    def _submit(self, spec: Spec, namespaces: dict[str, str]) -> None:
        for side in SIDES:
            manifest = stream.manifest(spec, side)
            manifest["metadata"]["namespace"] = self._homes[spec.name, side] = namespaces[side]
            self._persist(partial(self._create, manifest))
            self.referees[side].runs[spec.name] = Run(spec, self._now())

    def _create(self, manifest: Object) -> None:
        stored = self._cluster.create(manifest)
        if stored["kind"] == ray.RAY_CLUSTER.name:
            self._ray_workers[stored["metadata"]["name"]] = list(ray.workers_of(stored))
        if stored["kind"] == "CronJob":  # As its controller would, but now.
            owner = {key: stored[key] for key in ("apiVersion", "kind")} | {"controller": True}
            owner |= {key: stored["metadata"][key] for key in ("name", "uid")}
            template = stored["spec"]["jobTemplate"]
            metadata = template.get("metadata", {}) | {"ownerReferences": [owner]}
            metadata |= {key: stored["metadata"][key] for key in ("name", "namespace")}
            made = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": template["spec"]}
            self._persist(partial(self._cluster.create, made))

    def _keep_ray_workers(self) -> None:
        existing = {pod["metadata"]["name"] for pod in list(self._pods.values())}
        for pod in itertools.chain.from_iterable(self._ray_workers.values()):
            if pod["metadata"]["name"] not in existing:
                with contextlib.suppress(*_FAILURES):
                    self._cluster.create(pod)

    def _look(self) -> None:
        for side, referee in self.referees.items():
            pods = defaultdict(list)
            for pod in self._pods_of(side):
                pods[pod["metadata"]["labels"][NAME]].append(pod)
            for name in self._preempted & referee.runs.keys():
                referee.runs[name].hit = True
            nodes = {node["metadata"]["name"]: node for pool in self._pools[side].values() for node in pool}
            referee.look(self._now(), nodes, {node for node in nodes if not self._down[node]}, pods)
            for run in list(referee.runs.values()):
                is_lost = run.spec.kind == "Pod" and run.hit
                # A plain twin that is deadlocked would otherwise block its side for good.
                outlived = side == PLAIN and run.spec.name not in self.referees[ROUTED].runs and self._age(run) > 15
                if run.ran >= run.spec.seconds or is_lost or outlived or self._is_overdue(run):
                    self._end(side, run)

    def _end(self, side: str, run: Run) -> None:
        spec, referee = run.spec, self.referees[side]
        namespace, name = self._homes.pop((spec.name, side)), f"{spec.name}-{side}"
        if self._is_overdue(run):
            referee.report("no worse", run, "never ran to its end")
        if side == ROUTED and not run.hit and spec.kind in ("Job", "JobSet", "CronJob"):
            jobs = self._persist(partial(self._cluster.list, "Job", namespace)) or []
            ours = (each for each in jobs if each["spec"]["template"]["metadata"]["labels"][NAME] == spec.name)
            if any(each["status"].get("failed") for each in ours):
                referee.report("no harm", run, "had a failure counted")
        self.waits[side][spec.name] = None if run.started is None else run.started - run.submitted
        del referee.runs[spec.name]
        self._ray_workers.pop(name, None)
        self._persist(partial(self._cluster.delete, spec.kind, name, namespace))

    def _not_ready(self) -> None:
        self._take_node(
            lambda node: self._cluster.set_ready(node, False), lambda node: self._cluster.set_ready(node, True)
        )

    def _drain(self) -> None:
        def cordon(unschedulable: bool, node: str) -> None:
            self._cluster.patch("Node", node, {"spec": {"unschedulable": unschedulable}})

        self._take_node(partial(cordon, True), partial(cordon, False))

    def _delete_node(self) -> None:
        def restore(name: str) -> None:
            nodes = (node for pools in self._pools.values() for pool in pools.values() for node in pool)
            self._cluster.create(next(node for node in nodes if node["metadata"]["name"] == name))

        self._take_node(partial(self._cluster.delete, "Node"), restore)

    def _take_node(self, spoil: Callable[[str], object], mend: Callable[[str], object]) -> None:
        pool = self._pick_pool()
        index = self._pick.randrange(len(self._pools[ROUTED][pool]))
        for node in (self._pools[side][pool][index]["metadata"]["name"] for side in SIDES):
            self._down[node] += 1
            self._persist(partial(spoil, node))
            self._evict_from({node})
            self._after(_LASTS_SECONDS, partial(mend, node), partial(self._down.subtract, [node]))

    def _recreate_pool(self) -> None:
        pool, mark = self._pick_pool(), next(self._numbers)
        for side in SIDES:
            old = [node["metadata"]["name"] for node in self._pools[side][pool]]
            text = json.dumps(stream.pools(side)[pool])
            # The same pool name, with new nodes and new sub-slice ids.
            new = json.loads(text.replace(f'"{side}-{pool}-', f'"{side}-{pool}-r{mark}-'))
            self._down.update(old)
            for node in old:
                self._persist(partial(self._cluster.delete, "Node", node))
            self._evict_from(set(old))
            self._after(_LASTS_SECONDS, *(partial(self._cluster.create, node) for node in new))
            self._after(_LASTS_SECONDS, partial(self._pools[side].update, {pool: new}))

    def _pick_pool(self) -> str:
        pool = self._pick.choice(sorted(self._pools[ROUTED].keys() - self._busy_pools))
        self._busy_pools.add(pool)
        self._after(_LASTS_SECONDS + 1, partial(self._busy_pools.discard, pool))
        return pool

    def _evict_from(self, nodes: set[str]) -> None:
        for pod in self._persist(partial(self._cluster.list, "Pod")) or ():
            if pod["spec"].get("nodeName") in nodes and is_live(pod):
                self._evict_pod(pod)

    def _evict_pod(self, pod: Object) -> None:
        labels = pod["metadata"]["labels"]
        if run := self.referees[labels[SIDE]].runs.get(labels[NAME]):
            run.hit = True
        self._persist(partial(self._cluster.evict, pod))

    def _evict(self) -> None:
        name = self._victim(None)
        for side in SIDES:
            pods = (pod for pod in self._pods_of(side) if pod["metadata"]["labels"][NAME] == name and is_live(pod))
            if pod := next((each for each in pods if each["spec"].get("nodeName")), None):
                self._evict_pod(pod)

    def _suspend(self) -> None:
        for patch in self._patchers(self._victim(("Job", "JobSet"))):
            self._persist(partial(patch, {"spec": {"suspend": True}}))
            self._after(1.5, partial(patch, {"spec": {"suspend": False}}))

    def _roll_out(self) -> None:
        name = self._victim(("LeaderWorkerSet", "Deployment", "StatefulSet"))
        template = {"metadata": {"annotations": {"chaos/revision": str(next(self._numbers))}}}
        for patch in self._patchers(name):
            is_group = patch.args[0] == "LeaderWorkerSet"
            spec = {"leaderWorkerTemplate": {"workerTemplate": template}} if is_group else {"template": template}
            self._persist(partial(patch, {"spec": copy.deepcopy(spec)}))

    def _victim(self, kinds: tuple[str, ...] | None) -> str:
        runs = self.referees[ROUTED].runs.values()
        return self._pick.choice([run.spec.name for run in runs if kinds is None or run.spec.kind in kinds] or [""])

    def _patchers(self, name: str) -> list[partial[Object]]:
        found = []
        for side, referee in self.referees.items():
            if run := referee.runs.get(name):
                run.hit = True
                found.append(
                    partial(self._cluster.patch, run.spec.kind, f"{name}-{side}", namespace=self._homes[name, side])
                )
        return found

    def _quota(self) -> None:
        """A JobSet that is allowed one of its pods, for a while."""
        name = f"q{next(self._numbers)}"
        for namespace in self._limited.values():
            quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name, "namespace": namespace}}
            self._persist(partial(self._cluster.create, quota | {"spec": {"hard": {"pods": "1"}}}))
            self._after(2 * _LASTS_SECONDS, partial(self._cluster.delete, "ResourceQuota", name, namespace))
        self._submit(Spec(name, "JobSet", "2x4", 1, ("2x4", "4x4"), False, 1.0), self._limited)

    def _kill_replica(self) -> None:
        replica = self._pick.choice(self._webhook.replicas)
        if all(each.in_service for each in self._webhook.replicas):
            replica.kill()
            self._after(_LASTS_SECONDS, threading.Thread(target=_restart, args=[replica]).start)

    def _restart_api(self) -> None:
        began = time.monotonic()
        self._cluster.restart_apiserver()
        # No clock runs while it is away, and every client's watch takes some seconds to come back.
        self._began += time.monotonic() - began
        self.referees[ROUTED].excused_until = self._now() + 15
        self.referees[ROUTED].recovering_until = self._now() + 62

    def _after(self, seconds: float, *calls: Callable[[], object]) -> None:
        for call in calls:
            heapq.heappush(self._later, (self._now() + seconds, next(self._numbers), call))

    def _persist[T](self, call: Callable[[], T]) -> T | None:
        """Try again through an outage. What is already so, or already gone, is fine."""
        for tries_left in reversed(range(100)):
            try:
                return call()
            except _FAILURES as error:
                if isinstance(error, Refused) and error.status in (404, 409):
                    break
                if not tries_left:
                    raise
                time.sleep(_TICK_SECONDS)
        return None

    def _pods_of(self, side: str) -> list[Object]:
        return [pod for pod in list(self._pods.values()) if pod["metadata"]["labels"][SIDE] == side]

    def _watch(self) -> None:
        while self._watching:
            with contextlib.suppress(*_FAILURES):
                for change, pod in self._cluster.watch("Pod"):
                    self._note(change, pod)
                    if not self._watching:
                        return
            time.sleep(_TICK_SECONDS)

    def _note(self, change: str, pod: Object) -> None:
        if change == "LISTED":
            ours = (each for each in pod["items"] if NAME in each["metadata"].get("labels", {}))
            self._pods = {each["metadata"]["uid"]: each for each in ours}
        elif NAME in pod["metadata"].get("labels", {}):
            if any(each.get("reason") == "PreemptionByScheduler" for each in pod["status"].get("conditions", ())):
                self._preempted.add(pod["metadata"]["labels"][NAME])
            self._pods[pod["metadata"]["uid"]] = pod
            if change == "DELETED":
                del self._pods[pod["metadata"]["uid"]]

    def _is_overdue(self, run: Run) -> bool:
        """Kubernetes' own back-off after a fault is not counted, up to a point."""
        return self._age(run) - min(run.backed_off, _GIVE_UP_SECONDS) > _GIVE_UP_SECONDS

    def _age(self, run: Run) -> float:
        return self._now() - run.submitted

    def _now(self) -> float:
        return time.monotonic() - self._began
