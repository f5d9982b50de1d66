"""The replay's results as Markdown."""

from collections.abc import Sequence

from bench.replay import trace
from bench.replay.referee import STUCK_AFTER
from bench.replay.results import Result, Summary
from bench.replay.strategies import STRATEGIES
from bench.report import markdown

# Past this, jobs wait for the processor as much as for chips.
_SATURATED = 0.85
_HEADER = (
    *("Load", "Strategy", "Jobs", "Mean wait (range of seeds)", "Beside selector", "Simulated"),
    *("p10", "p95", "Chips in use", "Not started", "Split", "Stuck"),
)


def summarise(results: Sequence[Result]) -> dict[str, dict[str, Summary]]:
    """By load, then by strategy."""
    summaries: dict[str, dict[str, Summary]] = {}
    for load in trace.LOADS:
        for strategy in STRATEGIES:
            if runs := [each for each in results if (each.load, each.strategy) == (load, strategy)]:
                summaries.setdefault(load, {})[strategy] = Summary(runs)
    return summaries


def report(results: Sequence[Result]) -> str:
    rows = [
        [load, *_row(name, summary, summaries.get("selector"))]
        for load, summaries in summarise(results).items()
        for name, summary in summaries.items()
    ]
    return f"{markdown(_HEADER, rows)}\n\n{_method(results)}"


def _row(name: str, summary: Summary, selector: Summary | None) -> list[str]:
    ratio = summary.mean_wait / selector.mean_wait if selector and selector.seeds == summary.seeds else None
    return [
        name,
        str(len(summary.states)),
        f"{summary.mean_wait / 60:.1f} ({min(summary.seed_means) / 60:.1f}-{max(summary.seed_means) / 60:.1f})",
        "" if ratio is None else f"{ratio:.2f}x",
        "" if summary.simulated_wait is None else f"{summary.simulated_wait / 60:.1f}",
        f"{summary.p10_wait / 60:.1f}",
        f"{summary.p95_wait / 60:.1f}",
        f"{summary.chips_in_use:.0%}",
        *(str(summary.states.count(state)) for state in ("waiting", "split", "stuck")),
    ]


def _method(results: Sequence[Result]) -> str:
    pace = results[0].pace
    pools = ", ".join(f"{count} of {shape}" for shape, count in trace.SLICES.items())
    seeds = ", ".join(map(str, sorted({result.seed for result in results})))
    busy = [result.cpu_busy for result in results]
    lines = [
        "Waits are in simulated minutes. `Simulated` is the mean wait that `toporoute simulate` gives for those jobs.",
        *(
            f"`{name}`: {load.about}. Demand by shape: {', '.join(f'{share:.0%}' for share in load.demand)}."
            for name, load in trace.LOADS.items()
            if any(result.load == name for result in results)
        ),
        f"v6e slices: {pools}; {trace.CHIPS} chips. Jobs are JobSets that arrive at random for {pace.window / 60:g} "
        f"minutes and run for {trace.MEAN_RUN / 60:g} on average. {trace.TWO_SLICE_SHARE:.0%} of multi-host jobs have "
        f"two slices. Each run starts on idle pools. Seeds: {seeds}.",
        *(f"`{name}`: {STRATEGIES[name].about}." for name in STRATEGIES if any(r.strategy == name for r in results)),
        f"Time runs {pace.speed:g} times as fast. "
        "The delays of the controllers and of toporoute do not shrink, so they count that many times over. "
        "Only for exclusive placement is one removed: the harness wakes the Job controller once a leader is bound.",
        "A job runs once each of its slices is bound on adjacent hosts of one pool. It is broken if a slice is bound "
        f"elsewhere (split), or it holds only some of its hosts for {STUCK_AFTER / 60:g} minutes (stuck). "
        "A broken job is deleted and "
        "has no wait, which flatters a strategy that breaks many. A running job that loses a pod waits again.",
        f"A job that has not started at minute {pace.horizon / 60:g} counts as having waited until then. "
        "Chips in use are those of running jobs, while jobs arrive.",
        f"Each strategy has its own control plane, and they run side by side on {results[0].machine}, "
        f"which was {min(busy):.0%} to {max(busy):.0%} busy.",
    ]
    if saturated := sum(share > _SATURATED for share in busy):
        lines.append(f"**In {saturated} of {len(busy)} runs it was over {_SATURATED:.0%} busy: lower `--speed`.**")
    return "\n".join(f"- {line}" for line in lines)
