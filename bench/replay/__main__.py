"""`python -m bench.replay` plays the runs, then prints and draws all the results that are kept."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

import msgspec

from bench.replay.lane import Orders
from bench.replay.plot import draw
from bench.replay.results import Pace, read_results
from bench.replay.strategies import STRATEGIES
from bench.replay.table import report, summarise
from bench.replay.trace import LOADS
from sandbox.processes import Process

_ROOT = Path(__file__).parents[2]
_SEEDS = (1,)  # Each takes over 20 minutes.
_DRAIN = 15 * 60  # Simulated seconds for the last arrivals to start in.


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.replay", description="Replay mixed jobs over mixed pools.")
    parser.add_argument("--strategy", action="append", choices=STRATEGIES, help="repeat for several; by default, all")
    parser.add_argument("--load", action="append", choices=LOADS, help="likewise")
    parser.add_argument("--seed", action="append", type=int, help=f"likewise; by default, {_SEEDS}")
    parser.add_argument("--speed", type=int, default=10, help="simulated seconds in a real one; lower is truer")
    parser.add_argument("--minutes", type=int, help="simulated minutes of arrivals in a run; by default, 40")
    parser.add_argument("--quick", action="store_true", help="one short run of one load, too rough to quote")
    parser.add_argument("--redraw", action="store_true", help="run nothing, and report the results that are kept")
    arguments = parser.parse_args()
    quick = arguments.quick
    minutes = (10 if quick else 40) if arguments.minutes is None else arguments.minutes
    if arguments.speed < 1 or minutes < 10:
        parser.error("give a --speed of at least 1, and at least 10 --minutes")
    pace = Pace(arguments.speed, 60 * minutes, 60 * minutes + _DRAIN)
    # Runs at different paces cannot be compared, so each pace has a directory.
    directory = _ROOT / ".cache" / f"replay-{minutes}m-{arguments.speed}x"
    directory.mkdir(parents=True, exist_ok=True)
    if not arguments.redraw:
        loads = list(dict.fromkeys(arguments.load or (["skewed"] if quick else LOADS)))
        seeds = dict.fromkeys(arguments.seed or (_SEEDS[:1] if quick else _SEEDS))
        plan = {}
        for turn, name in enumerate(dict.fromkeys(arguments.strategy or STRATEGIES)):
            # Each starts on a different load, so that the heavy ones do not all come at once.
            order = loads[turn % len(loads) :] + loads[: turn % len(loads)]
            plan[name] = [(load, seed) for seed in seeds for load in order]
        _play(plan, pace, directory)
    if not (results := read_results(directory)):
        parser.error(f"{directory} holds no results; run without --redraw first")
    picture = directory / "replay.png" if quick else _ROOT / "docs" / "replay.png"
    draw(summarise(results), picture)
    print(report(results))
    print(f"\nRaw results are in {directory}, and the plot is {picture}", file=sys.stderr)


def _play(plan: dict[str, list[tuple[str, int]]], pace: Pace, directory: Path) -> None:
    """Side by side, since most of a run is spent waiting, and so that all meet the same machine."""
    longest = max(map(len, plan.values())) * pace.horizon / pace.speed
    print(f"Starting {len(plan)} control planes, then playing for about {longest:.0f} s", file=sys.stderr)
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="toporoute-replay-")))
        lanes = {}
        for name, runs in plan.items():
            orders = msgspec.json.encode(Orders(name, runs, pace, str(scratch), str(directory))).decode()
            command = [sys.executable, "-m", "bench.replay.lane", orders]
            lanes[name] = stack.enter_context(Process(command, scratch / f"{name}.log", cwd=_ROOT))
        for name, lane in lanes.items():
            # The first run also builds the controllers.
            lane.wait_until((scratch / f"{name}.ready").exists, f"{name} to be ready", 1800)
        (scratch / "go").touch()
        for name, lane in lanes.items():
            lane.wait_until((scratch / f"{name}.done").exists, f"{name} to finish", 2 * longest + 300)


if __name__ == "__main__":
    main()
