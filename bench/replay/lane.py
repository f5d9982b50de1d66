"""One strategy's runs, one after another, on a control plane of its own."""

import contextlib
import itertools
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import msgspec
import urllib3
from msgspec import Struct

from bench.replay import trace
from bench.replay.referee import Referee
from bench.replay.results import Outcome, Pace, Result
from bench.replay.strategies import STRATEGIES, running
from bench.report import machine
from sandbox.client import Object, Refused
from sandbox.control_plane import Cluster
from sandbox.waiting import wait_for
from webhook.core import names

_TICK_SECONDS = 0.02
_WAKE_SECONDS = 0.15


class Orders(Struct):
    strategy: str
    runs: list[tuple[str, int]]  # Load and seed.
    pace: Pace
    scratch: str
    results: str


class Lane:
    def __init__(self, cluster: Cluster, namespace: str, orders: Orders) -> None:
        self._cluster = cluster
        self._namespace = namespace
        self._orders = orders
        self._deadlines = itertools.count(10**6)
        self._events: queue.SimpleQueue[tuple[str, Object, float]] = queue.SimpleQueue()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        self._events.get(timeout=60)  # The list, which is empty.

    def play(self, load: str, seed: int) -> Result:
        pace, write = self._orders.pace, STRATEGIES[self._orders.strategy].write
        # Named for the run, so that a straggler from the last one is not taken for one of its jobs.
        arrivals = deque(job._replace(name=f"{load}-{seed}-{job.name}") for job in trace.jobs(load, seed, pace.window))
        referee = Referee(trace.nodes())
        present: dict[str, Object] = {}
        woken: dict[str, float] = {}
        calls: list[Future[object]] = []
        began, (busy_before, total_before) = time.monotonic(), _cpu_ticks()
        with ThreadPoolExecutor(8) as pool:
            while (now := (time.monotonic() - began) * pace.speed) < pace.horizon:
                while arrivals and arrivals[0].arrival <= now:
                    job = arrivals.popleft()
                    referee.submit(job)
                    present[job.name] = jobset = write(job)
                    jobset["metadata"]["namespace"] = self._namespace
                    calls.append(pool.submit(self._cluster.create, jobset))
                while not self._events.empty():
                    change, pod, at = self._events.get()
                    if pod["metadata"]["name"].startswith(f"{load}-{seed}-"):
                        referee.observe(change, pod, (at - began) * pace.speed)
                referee.advance(now)
                calls += map(pool.submit, self._chores(referee, present, woken, now))
                time.sleep(_TICK_SECONDS)
        for call in calls:
            call.result()
        if not self._watcher.is_alive():
            raise RuntimeError("the watch on pods ended, so the run is incomplete")
        busy, total = _cpu_ticks()
        outcomes = [
            Outcome(run.job, run.state, run.start, run.restarts, run.evidence()) for run in referee.runs.values()
        ]
        share = (busy - busy_before) / (total - total_before)
        return Result(self._orders.strategy, load, seed, pace, machine(), share, outcomes)

    def _chores(
        self, referee: Referee, present: dict[str, Object], woken: dict[str, float], now: float
    ) -> Iterator[Callable[[], object]]:
        for name, jobset in list(present.items()):
            run = referee.runs[name]
            if run.state not in ("waiting", "running"):
                del present[name]
                yield partial(self._cluster.delete, "JobSet", name, self._namespace)
            elif names.EXCLUSIVE in jobset["metadata"]["annotations"]:
                for child in run.partial_since:
                    if len(run.bound[child]) == 1 and now > woken.get(child, 0):
                        woken[child] = now + _WAKE_SECONDS * self._orders.pace.speed
                        yield partial(self._wake, child)

    def clear(self) -> None:
        served = {resource.kind for resource in self._cluster.discover()}
        kinds = [kind for kind in ("JobSet", "Job", "Workload", "Pod") if kind in served]
        self._cluster.delete_all("JobSet", self._namespace)
        wait_for(lambda: not any(self._cluster.list(kind, self._namespace) for kind in kinds), "the jobs to go", 120)

    def _wake(self, job: str) -> None:
        """Exclusive placement admits followers once their leader is bound, and the Job controller notices that a real
        second later, which compression would make a minute. It attends to a change of spec at once."""
        change = {"spec": {"activeDeadlineSeconds": next(self._deadlines)}}
        try:
            self._cluster.patch("Job", job, change, self._namespace)
        except Refused as refusal:
            if refusal.status != 404:
                raise

    def _watch(self) -> None:
        with contextlib.suppress(urllib3.exceptions.HTTPError):  # The API server stops with the lane.
            for change, pod in self._cluster.watch("Pod", self._namespace):
                self._events.put((change, pod, time.monotonic()))


def _cpu_ticks() -> tuple[int, int]:
    ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    return sum(ticks) - ticks[3] - ticks[4], sum(ticks)


def _silence_scheduler(cluster: Cluster) -> None:
    """Its Events about pods that wait are a third of all writes under overload, and decide nothing."""
    role = cluster.get("ClusterRole", "system:kube-scheduler")
    role["rules"] = [rule for rule in role["rules"] if "events" not in rule.get("resources", ())]
    cluster.replace(role)


def main(orders: Orders) -> None:
    scratch = Path(orders.scratch)
    with Cluster(scratch / orders.strategy) as cluster:
        namespace = cluster.namespace()
        _silence_scheduler(cluster)
        cluster.add_nodes(trace.nodes())
        with running(orders.strategy, cluster, namespace):
            lane = Lane(cluster, namespace, orders)
            (scratch / f"{orders.strategy}.ready").touch()
            wait_for((scratch / "go").exists, "the other lanes to be ready", 3600)
            for load, seed in orders.runs:
                lane.play(load, seed).save(Path(orders.results))
                lane.clear()
            (scratch / f"{orders.strategy}.done").touch()
            time.sleep(3600)  # The parent stops this lane, and takes an earlier exit for a failure.


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=Orders))
