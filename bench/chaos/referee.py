"""Checks the promises from pods and nodes alone. No I/O, and none of toporoute's logic."""

from collections import Counter
from dataclasses import dataclass, field

from bench.chaos.stream import GPU, HOSTS, Spec
from sandbox.client import Object
from webhook.core import names
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke

# A booking that fails ends within 15 s, and its pods then take a moment to go.
PARTIAL_SECONDS = 20.0
SPLIT_SECONDS = 3.0
ROOM_SECONDS = 5.0
_HELD_SECONDS = 45.0  # A host is kept for the replacement of a pod whose siblings run on.
_ORDER_SECONDS = 3.0  # A better choice must have been free for this long, or it may have freed after the decision.


@dataclass
class Run:
    spec: Spec
    submitted: float
    started: float | None = None
    ran: float = 0.0
    hit: bool = False  # By a fault, so that it may rightly have lost pods.
    whole: set[str] = field(default_factory=set)  # The uids of its pods while it ran whole.
    nodes: set[str] = field(default_factory=set)  # Where its pods were at the last look.
    backed_off: float = 0.0  # How long it has lacked pods since a fault. After four are lost, a Job waits 80 s.
    since: dict[str, float] = field(default_factory=dict)  # Since when each suspicion has held.


def is_live(pod: Object) -> bool:
    return pod["status"]["phase"] in ("Pending", "Running") and "deletionTimestamp" not in pod["metadata"]


class Referee:
    """For one side."""

    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        self.broken: dict[tuple[str, str], str] = {}  # By promise and workload.
        self.excused_until = 0.0  # While room may rightly stand idle: an outage, or a booking that a quota defeats.
        # After an outage, new pods are not made again for another choice. Only a job's own shape is then owed.
        self.recovering_until = 0.0
        self._nodes: dict[str, Object] = {}
        self._free: set[str] = set()
        self._largest: dict[str, tuple[set[str], float]] = {}  # By workload: its hosts when it last had most, and when.
        self._now = 0.0

    def look(self, now: float, nodes: dict[str, Object], usable: set[str], pods: dict[str, list[Object]]) -> None:
        """`pods` are by workload, and include those that are stopping or whose workload has ended."""
        elapsed, self._now, self._nodes = now - self._now, now, nodes
        every = (pod for each in pods.values() for pod in each if pod["status"]["phase"] in ("Pending", "Running"))
        self._free = usable - {pod["spec"].get("nodeName") for pod in every} - self._held_for_replacements(pods)
        waiting = []
        for name, run in self.runs.items():
            live = list(filter(is_live, pods.get(name, ())))
            bound = [pod for pod in live if pod["spec"].get("nodeName") in nodes]
            # The pods of a deleted node may be gone before the next look.
            before, run.nodes = run.nodes, {pod["spec"]["nodeName"] for pod in bound}
            run.hit |= not (before | run.nodes) <= usable
            run.backed_off += elapsed if run.hit and len(live) < run.spec.pods else 0.0
            self._check_whole(run, live, bound, elapsed)
            if len(bound) < run.spec.pods:
                waiting.append((run, bool(live) and not bound and len(live) == run.spec.pods))
        self._check_room([run for run, _ in waiting], {run.spec.name for run, in_line in waiting if in_line})

    def report(self, promise: str, run: Run, what: str) -> None:
        self.broken.setdefault((promise, run.spec.name), f"at {self._now:.0f} s, {run.spec} {what}")

    def _held_for_replacements(self, pods: dict[str, list[Object]]) -> set[str]:
        """Also of a workload that has ended. Nobody can tell that from its pods until they are all deleted."""
        before, self._largest = self._largest, {}
        for name, each in pods.items():
            if hosts := {pod["spec"].get("nodeName") for pod in filter(is_live, each)} - {None}:
                had, when = before.get(name, (hosts, self._now))
                has_lost = len(hosts) < len(had) and self._now - when < _HELD_SECONDS
                self._largest[name] = (had, when) if has_lost else (hosts, self._now)
        return {host for hosts, _ in self._largest.values() for host in hosts}

    def _check_whole(self, run: Run, live: list[Object], bound: list[Object], elapsed: float) -> None:
        spec, where = run.spec, sorted(pod["spec"]["nodeName"] for pod in bound)
        slices = {
            (pod["metadata"]["labels"].get(names.JOB_UID), self._slice_of(pod["spec"]["nodeName"], spec))
            for pod in bound
        }
        split = spec.pods > 1 and len(slices) > len({job for job, _ in slices})
        # After a failure, a Job waits before it makes the next pod. Nobody can know until then that one is coming.
        partial = 0 < len(bound) < spec.pods and (len(live) > len(bound) or (run.started is None and not run.hit))
        if self._has_held(run, "split", split, SPLIT_SECONDS) or self._has_held(
            run, "partial", partial, PARTIAL_SECONDS
        ):
            self.report("whole", run, f"holds {where}")
        uids = {pod["metadata"]["uid"] for pod in bound}
        if run.whole - uids and not run.hit:
            self.report("no harm", run, "lost a pod while it ran whole")
        is_whole = len(bound) >= spec.pods and not split
        if is_whole and run.started is None:
            run.started = self._now
            self._check_order(run, bound)
        run.whole, run.ran = (uids, run.ran + elapsed) if is_whole else (set(), run.ran)

    def _check_order(self, run: Run, bound: list[Object]) -> None:
        taken = {self._nodes[pod["spec"]["nodeName"]]["metadata"]["labels"].get(tpu.TOPOLOGY, GPU) for pod in bound}
        free_since = run.since.get("first choice")
        if taken != {run.spec.shape} and free_since and self._now - free_since > _ORDER_SECONDS and not run.hit:
            self.report("in order", run, f"took {sorted(taken)} while its first choice had room")

    def _check_room(self, waiting: list[Run], in_line: set[str]) -> None:
        """Who is ahead does not matter where every rival for the room would fit too: one of them must start."""
        owners = {run.spec.shape for run in waiting}
        lent = HOSTS.keys() - owners if self._now > self.recovering_until else ()
        allowed = {
            run.spec.name: [each for each in run.spec.choices if each == run.spec.shape or each in lent]
            for run in waiting
        }
        fits = {run.spec.name: self._holds(run.spec, allowed[run.spec.name]) for run in waiting}
        for run in waiting:
            spec = run.spec
            rivals = [other.spec.name for other in waiting if set(other.spec.choices) & set(spec.choices)]
            clear = spec.kind != "Pod" and self._now > self.excused_until
            alone = clear and rivals == [spec.name]
            self._has_held(run, "first choice", alone and self._holds(spec, [spec.shape]), 0)
            beside_room = clear and all(fits[name] and name in in_line for name in rivals)
            if self._has_held(run, "room", beside_room, ROOM_SECONDS):
                self.report("keeps routing", run, f"waits beside room in {allowed[spec.name]}")

    def _holds(self, spec: Spec, topologies: list[str]) -> bool:
        labels = {node: self._nodes[node]["metadata"]["labels"] for node in self._free}
        free = Counter(
            self._slice_of(node, spec) for node in labels if labels[node].get(tpu.TOPOLOGY, GPU) in topologies
        )
        return sum(hosts // HOSTS[spec.shape] for hosts in free.values()) >= spec.slices

    def _slice_of(self, node: str, spec: Spec) -> str:
        key = gke.SUBBLOCK if spec.shape == GPU else tpu.sub_slice_label(spec.shape)
        return str(self._nodes[node]["metadata"]["labels"].get(key, node))

    def _has_held(self, run: Run, what: str, holds: bool, seconds: float) -> bool:
        if not holds:
            run.since.pop(what, None)
        return holds and self._now - run.since.setdefault(what, self._now) > seconds
