"""Decides from bound pods alone whether each job runs, waits or is broken. No I/O, and none of toporoute's logic."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bench.replay.trace import Job
from sandbox.client import Object
from sandbox.nodes import GKE
from webhook.core.names import DECISION

State = Literal["waiting", "running", "done", "split", "stuck"]
BROKEN = ("split", "stuck")
# A job that holds only some of its hosts for this long is stuck. JAX gives up on its peers after five minutes.
STUCK_AFTER = 5 * 60

JOBSET_NAME = "jobset.sigs.k8s.io/jobset-name"
JOB_NAME = "batch.kubernetes.io/job-name"


@dataclass
class Run:
    job: Job
    state: State = "waiting"
    start: float | None = None
    restarts: int = 0
    decisions: dict[str, str] = field(default_factory=dict)  # Kept as evidence, and never judged.
    # For each of its Jobs, which is one slice: each bound pod's node, and since when only some have been bound.
    bound: dict[str, dict[str, str]] = field(default_factory=dict)
    partial_since: dict[str, float] = field(default_factory=dict)
    holds_since: float | None = None  # Since when it has held chips without running.

    def evidence(self) -> list[str]:
        if self.state not in BROKEN:
            return []
        return [f"{name} on {sorted(pods.values())}: {self.decisions[name]}" for name, pods in self.bound.items()]


class Referee:
    def __init__(self, nodes: list[Object]) -> None:
        self.runs: dict[str, Run] = {}
        self._labels: Mapping[str, Mapping[str, str]] = {
            node["metadata"]["name"]: node["metadata"]["labels"] for node in nodes
        }

    def submit(self, job: Job) -> None:
        self.runs[job.name] = Run(job)

    def observe(self, change: str, pod: Object, now: float) -> None:
        metadata, node = pod["metadata"], pod["spec"].get("nodeName")
        run = self.runs[metadata["labels"][JOBSET_NAME]]
        if run.state not in ("waiting", "running") or not node:
            return
        name = metadata["labels"][JOB_NAME]
        run.decisions[name] = metadata.get("annotations", {}).get(DECISION, "")
        pods = run.bound.setdefault(name, {})
        if change == "DELETED" or "deletionTimestamp" in metadata or pod["status"]["phase"] in ("Failed", "Succeeded"):
            if pods.pop(metadata["uid"], None) and run.state == "running":
                # JobSet makes the Job again, so the wait goes on.
                run.state, run.start = "waiting", None
                run.restarts += 1
        else:
            pods[metadata["uid"]] = node
        if 0 < len(pods) < run.job.hosts:
            run.partial_since.setdefault(name, now)
        else:
            run.partial_since.pop(name, None)
        holds = any(run.bound.values()) and sum(map(len, run.bound.values())) < run.job.hosts * run.job.slices
        run.holds_since = (now if run.holds_since is None else run.holds_since) if holds else None
        if run.state == "waiting":
            if len({self._slice_of(each, run.job) for each in pods.values()}) > 1:
                run.state = "split"
            elif sum(len(each) == run.job.hosts for each in run.bound.values()) == run.job.slices:
                run.state, run.start = "running", now

    def advance(self, now: float) -> None:
        for run in self.runs.values():
            if run.state == "running" and run.start is not None and now >= run.start + run.job.run:
                run.state = "done"
            elif run.state == "waiting" and run.holds_since is not None and now - run.holds_since > STUCK_AFTER:
                run.state = "stuck"

    def _slice_of(self, node: str, job: Job) -> str:
        """Adjacent hosts of one pool share this. A node in no slice of the job's shape shares it with no other."""
        return self._labels[node].get(f"{GKE}gke-tpu-slice-{job.shape}-id", node)
