"""How many fewer chips would do: the smallest fleet found on which toporoute waits no longer than the selector did.

Each fleet that is tried costs a whole replay, so a long history gets few tries. The answer is always one that was
replayed, and a smaller one may exist.
"""

import bisect
import heapq
import math
from collections import Counter
from collections.abc import Sequence

from webhook.tools.simulate.admitting import Terms
from webhook.tools.simulate.fleet import Build, Fleet, chips_of
from webhook.tools.simulate.history import PastJob, Run
from webhook.tools.simulate.routed import holdable, replay_routed
from webhook.tools.simulate.selector import slices_needed

_JOBS_IN_ALL_TRIES = 20_000
_MOST_TRIES = 8
_ROUNDING = 1e-3
_TRIES_TO_FIND_ANY = 3
_SLACK = 1.2  # What pools need beyond one undivided pool, as a first guess.


def smallest_fleet(jobs: Sequence[PastJob], fleet: Fleet, terms: Terms, selector: Run) -> Fleet:
    held = holdable(jobs, fleet, terms)
    compared = [number for number in sorted(selector.waits) if jobs[number].parts in held]
    chips = [chips_of(jobs[number].parts) for number in compared]

    def totals(run: Run) -> tuple[float, float]:
        waits = [run.waits[number] for number in compared]
        return sum(waits), sum(wait * size for wait, size in zip(waits, chips, strict=True))

    def will_do(smaller: Fleet) -> bool:
        run = replay_routed(jobs, smaller, terms, most) if holdable(jobs, smaller, terms) == held else None
        if run is None or not all(number in run.waits for number in compared):
            return False
        return all(ours <= theirs + _ROUNDING for ours, theirs in zip(totals(run), today, strict=True))

    today = totals(selector)
    # A job that only toporoute can run waits too, but is not compared.
    most = today[0] + _ROUNDING if len(compared) == sum(job.parts in held for job in jobs) else math.inf
    needed: Counter[Build] = Counter()
    for parts in {jobs[number].parts for number in compared}:
        needed |= slices_needed(parts)
    fleets = [fleet, *fleet.smaller(needed)]
    if not compared:
        return fleet
    guess = _SLACK * _least_pooled([jobs[number] for number in compared], chips, fleet.chips, today[1])
    good, bad, trying = 0, len(fleets), bisect.bisect_right(fleets, -guess, key=lambda each: -each.chips) - 1
    for tried in range(_MOST_TRIES):
        is_spent = (tried + 1) * len(jobs) > _JOBS_IN_ALL_TRIES and (good or tried >= _TRIES_TO_FIND_ANY)
        if is_spent or bad == good + 1:
            break
        trying = min(max(trying, good + 1), bad - 1)
        good, bad = (trying, bad) if will_do(fleets[trying]) else (good, trying)
        trying = (good + bad) // 2
    return fleets[good]


def _least_pooled(jobs: list[PastJob], chips: list[int], has: int, waited: float) -> int:
    sizes = range(max(chips), has + 1)
    return sizes[bisect.bisect_left(sizes, True, hi=len(sizes) - 1, key=lambda n: _pooled(jobs, chips, n) <= waited)]


def _pooled(jobs: list[PastJob], chips: list[int], free: int) -> float:
    """The waits, weighted by chips, if any chips would do and jobs started in order."""
    ends: list[tuple[float, int]] = []
    now, waited = -math.inf, 0.0
    for job, size in zip(jobs, chips, strict=True):
        now = max(now, job.submit)
        while free < size:
            ended, freed = heapq.heappop(ends)
            now, free = max(now, ended), free + freed
        free, waited = free - size, waited + size * (now - job.submit)
        heapq.heappush(ends, (now + job.duration, size))
    return waited
