"""What one run leaves on disk, and the figures drawn from several."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean

import msgspec
from msgspec import Struct

from bench.replay.referee import BROKEN, State
from bench.replay.trace import CHIPS, SLICES, Job, history
from webhook.tools.simulate.admitting import Terms
from webhook.tools.simulate.fleet import fleet_of_v6e
from webhook.tools.simulate.history import Run
from webhook.tools.simulate.routed import replay_routed
from webhook.tools.simulate.selector import replay_selector


class Pace(Struct, frozen=True):
    speed: float  # Simulated seconds in a real one.
    window: float  # Simulated seconds during which jobs arrive.
    horizon: float  # When the run ends, whatever is still waiting.


class Outcome(Struct):
    job: Job
    state: State
    start: float | None
    restarts: int
    evidence: list[str] = []  # For a broken job: where its pods were, and why toporoute sent them there.


class Result(Struct):
    strategy: str
    load: str
    seed: int
    pace: Pace
    machine: str
    cpu_busy: float  # Of the whole machine. Near 1, the control plane's own delays distort the run.
    outcomes: list[Outcome]

    def save(self, directory: Path) -> None:
        (directory / f"{self.load}-{self.strategy}-{self.seed}.json").write_bytes(msgspec.json.encode(self))

    def waits(self) -> list[float]:
        """Of the jobs that were not broken. One that never started has waited until the horizon."""
        return [
            (self.pace.horizon if each.start is None else each.start) - each.job.arrival
            for each in self.outcomes
            if each.state not in BROKEN
        ]

    def simulated_waits(self) -> list[float]:
        """What `toporoute simulate` gives for the same jobs. Empty for a strategy that it does not know."""
        fleet = fleet_of_v6e(SLICES)
        jobs = history((each.job for each in self.outcomes), fleet, named=True)
        if self.strategy == "selector":
            run: Run | None = replay_selector(jobs, fleet)
        else:
            run = replay_routed(jobs, fleet, Terms()) if self.strategy.startswith("toporoute") else None
        waits = run.waits.items() if run else ()
        return [min(wait, self.pace.horizon - jobs[number].submit) for number, wait in waits]

    def chips_in_use(self) -> float:
        """The share of all chips that whole, running jobs held while jobs were arriving."""
        held = sum(
            each.job.chips * max(0, min(each.job.run, self.pace.window - each.start))
            for each in self.outcomes
            if each.start is not None and each.state not in BROKEN
        )
        return held / (CHIPS * self.pace.window)


class Summary:
    """One strategy under one load, over all its seeds."""

    def __init__(self, results: Sequence[Result]) -> None:
        waits = sorted(wait for result in results for wait in result.waits())
        self.seeds = sorted(result.seed for result in results)
        self.states = [each.state for result in results for each in result.outcomes]
        self.broken = sum(state in BROKEN for state in self.states)
        self.mean_wait = mean(waits)
        simulated = [wait for result in results for wait in result.simulated_waits()]
        self.simulated_wait = mean(simulated) if simulated else None
        self.seed_means = [mean(result.waits()) for result in results]
        self.p10_wait, self.p95_wait = (waits[int(share * len(waits))] for share in (0.1, 0.95))
        self.chips_in_use = mean(result.chips_in_use() for result in results)


def read_results(directory: Path) -> list[Result]:
    return [msgspec.json.decode(file.read_bytes(), type=Result) for file in sorted(directory.glob("*.json"))]
