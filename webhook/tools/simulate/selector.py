"""The plain selector: a job waits for slices of its own shape, and those of one shape start by priority, then age."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence

from webhook.tools.simulate.fleet import Build, Fleet, build_of, chips_of
from webhook.tools.simulate.history import PastJob, Run, Slices

_Turn = tuple[int, int]  # Minus the priority, and the job's number.


def replay_selector(jobs: Sequence[PastJob], fleet: Fleet) -> Run:
    """`jobs` are in order of arrival."""
    run, free = Run(), fleet.counts()
    needs = {parts: slices_needed(parts) for parts in {job.parts for job in jobs}}
    lacking = {parts: need - free for parts, need in needs.items()}
    lines: dict[Build, list[_Turn]] = {build: [] for build in free}
    ends: list[tuple[float, int]] = []

    def start_those_in_front(now: float) -> None:
        while ready := next((line[0][1] for line in lines.values() if line and is_ready(line[0])), -1) + 1:
            job = jobs[ready - 1]
            for build, count in needs[job.parts].items():
                heapq.heappop(lines[build])
                free[build] -= count
            run.waits[ready - 1] = now - job.submit
            run.spells.append((now, now + job.duration, chips_of(job.parts)))
            heapq.heappush(ends, (now + job.duration, ready - 1))

    def is_ready(turn: _Turn) -> bool:
        return all(lines[build][0] == turn and free[build] >= n for build, n in needs[jobs[turn[1]].parts].items())

    def run_until(until: float) -> None:
        while ends and ends[0][0] <= until:
            now, number = heapq.heappop(ends)
            free.update(needs[jobs[number].parts])
            start_those_in_front(now)

    for number, job in enumerate(jobs):
        run_until(job.submit)
        if short := next(iter(lacking[job.parts]), None):
            run.unplaceable[number] = _shortage(short, needs[job.parts][short], fleet)
            continue
        for build in needs[job.parts]:
            heapq.heappush(lines[build], (-job.priority, number))
        start_those_in_front(job.submit)
    run_until(math.inf)
    return run


def slices_needed(parts: tuple[Slices, ...]) -> Counter[Build]:
    return sum((Counter({build_of(part): part.count}) for part in parts), Counter())


def _shortage(build: Build, count: int, fleet: Fleet) -> str:
    accelerator, shape, _ = build
    if not shape:
        return "no shape has that many chips"
    return f"it needs {count} × {shape} of {accelerator}, and the pools have {fleet.counts()[build]}"
