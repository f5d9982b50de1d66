"""`make waits`: the simulator on made-up histories, over several fleets, loads and seeds. Tune `rank.py` with it."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from statistics import mean
from typing import NamedTuple

from bench.replay import trace
from bench.report import markdown
from webhook.tools.simulate.admitting import Terms
from webhook.tools.simulate.fleet import fleet_of_v6e
from webhook.tools.simulate.report import report_of
from webhook.tools.simulate.routed import replay_routed
from webhook.tools.simulate.selector import replay_selector

_HOUR = 3600


class Case(NamedTuple):
    slices: tuple[int, ...]  # Of each of the replay's shapes.
    load: float
    mean_run: float


_REPLAY = tuple(trace.SLICES.values())
CASES = (
    *(Case(_REPLAY, load, run) for run in (trace.MEAN_RUN, 10 * _HOUR) for load in (0.7, 0.85)),
    Case((2, 2, 2, 1), 0.7, _HOUR),
    Case((20, 10, 4, 2), 0.8, _HOUR),
    Case((16, 16, 12, 8), 0.9, _HOUR),
)
# Each way of writing the jobs: whether they name their larger shapes, and whether they are reclaimable.
_WAYS = {"`*`": (False, False), "Larger shapes named": (True, False), "`*`, all reclaimable": (False, True)}


def ratios(case: Case, way: str, seed: int, jobs: int) -> tuple[float, float, float]:
    """Beside the selector: the mean wait, that by chips, and that of the shape which fares worst."""
    named, reclaimable = _WAYS[way]
    counts = dict(zip(trace.SLICES, case.slices, strict=True))
    fleet, busy = fleet_of_v6e(counts), {shape: case.load * count for shape, count in counts.items()}
    stream = trace.stream(busy, f"waits {seed}", jobs * case.mean_run / sum(busy.values()), case.mean_run, 0)
    history = trace.history(stream, fleet, named)
    run = replay_routed(history, fleet, Terms(reclaimable=reclaimable))
    assert run
    plain, routed = report_of(history, fleet, replay_selector(history, fleet), run, None).strategies.values()
    worst = max(routed.by_shape[shape].mean_wait_s / each.mean_wait_s for shape, each in plain.by_shape.items())
    return routed.mean_wait_s / plain.mean_wait_s, routed.chip_weighted_wait_s / plain.chip_weighted_wait_s, worst


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.waits", description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--jobs", type=int, default=12_000, help="in each history")
    arguments = parser.parse_args()
    if arguments.seeds < 1 or arguments.jobs < 1000:
        parser.error("give at least 1 seed and 1000 jobs")
    with ProcessPoolExecutor() as cores:
        runs = {
            (case, way): [cores.submit(ratios, case, way, seed, arguments.jobs) for seed in range(arguments.seeds)]
            for case in CASES
            for way in _WAYS
        }

    def cell(case: Case, way: str) -> str:
        return " / ".join(f"{mean(each):.2f}" for each in zip(*(run.result() for run in runs[case, way]), strict=True))

    rows = (
        [
            ", ".join(map(str, case.slices)),
            f"{case.load:.0%}",
            f"{case.mean_run / 60:g} min",
            *(cell(case, way) for way in _WAYS),
        ]
        for case in CASES
    )
    print(markdown([f"Slices of {', '.join(trace.SLICES)}", "Load", "Mean run", *_WAYS], rows))
    print(
        f"\nMean wait / by chips / worst shape, beside a selector. {arguments.seeds} seeds of {arguments.jobs:,} jobs."
    )


if __name__ == "__main__":
    main()
