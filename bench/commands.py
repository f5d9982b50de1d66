"""How soon the commands start, and how they and /validate grow with their input."""

import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import yaml

from bench import workloads
from bench.children import admitted_pods, created
from bench.equivalence import Unsound, require_equivalent
from bench.fleet import BLOCK_NODES, Fleet
from bench.replay import trace
from bench.report import Row, Table, at_least, at_most, duration
from bench.rig import HERE, TOPOROUTE, Rig
from bench.standin import POLICY_NAMESPACE
from sandbox.client import Object
from sandbox.programs import CONDA_PROGRAMS, program

_EXAMPLE = HERE.parent / "examples" / "jobset.yaml"
# A fifth is allowed for noise, and for falling out of the processor's caches.
_LINEAR = 1.2
_RUNS = 3


class _Command(NamedTuple):
    words: list[str | Path]
    prints: str  # At least so many times, or it did not do the work.
    times: int = 1


class _Cost(NamedTuple):
    seconds: float
    megabytes: float


def mutate(rig: Rig) -> Table:
    """`mutate` on one small file, and on 1,000 and 10,000 documents."""
    starts, few = rig.size((15, 1000), (3, 300))
    commands = [_Command([TOPOROUTE, "mutate", _EXAMPLE], "nodeAffinity"), _Command([sys.executable, "-c", ""], "")]
    one, bare = (cost.seconds for cost in _costs(rig, commands, starts))
    counts = (1, few, 10 * few)
    costs = _costs(rig, [_Command([TOPOROUTE, "mutate", _documents(rig, n, True)], "nodeAffinity", n) for n in counts])
    _, small, large = (cost.megabytes for cost in costs)
    peaks, grown, prompt = (f"{large:.0f} MB", f"{small:.0f} MB"), large / small, one - bare <= 0.2
    rows = [
        Row("One file beside a bare interpreter", duration(one), duration(bare), one / bare, "within 0.2 s", prompt),
        growth("Time for each document", counts, [cost.seconds for cost in costs]),
        Row(f"Peak memory, {10 * few:,} beside {few:,}", *peaks, grown, "at most 10x", grown <= 10),
    ]
    note = (
        f"The file is examples/jobset.yaml: medians of {starts} interleaved runs. The documents are copies of it that "
        f"all differ, YAML in and out: medians of {_RUNS} runs, less the time for one document."
    )
    return Table("`toporoute mutate`", "Beside", rows, note)


def kyverno(rig: Rig) -> Table:
    """`mutate` on 1,000 documents, beside Kyverno's CLI."""
    count, runs = rig.size((1000, _RUNS), (100, 1))
    rows = []
    for what, distinct in (("of one sweep", False), ("that all differ", True)):
        ours, theirs = _beside_kyverno(rig, _documents(rig, count, distinct), count, runs)
        rows.append(at_least(f"{count:,} JobSets {what}", count / ours, count / theirs, 4))
    note = (
        f"Copies of examples/jobset.yaml, YAML in and out, on one core, with each program's start: medians of {runs} "
        "interleaved runs. Those of a sweep differ only in name, so toporoute decides once. The others each select a "
        "reservation of their own. Kyverno applies a ClusterPolicy that only makes the list a required affinity, and "
        "each document that it prints is shown to allow the same nodes as ours."
    )
    return Table("`toporoute mutate` beside Kyverno", f"Kyverno {CONDA_PROGRAMS['kyverno'][1]}", rows, note)


def _beside_kyverno(rig: Rig, file: Path, count: int, runs: int) -> list[float]:
    """Our time, and Kyverno's."""
    policy = HERE / "peers" / "expand-kyverno.yaml"
    commands = [
        _Command([TOPOROUTE, "mutate", file], "nodeAffinity", count),
        _Command([program("kyverno"), "apply", policy, "--resource", file, "--stdin"], "nodeAffinity", count),
    ]
    costs = _costs(rig, commands, runs)
    texts = [file.read_text(), *(_output(rig, command).read_text() for command in commands)]
    # Kyverno reports on its work between the documents.
    streams = (yaml.load_all(re.sub(r"(?m)^(Mutation|pass: ).*", "", text), yaml.CSafeLoader) for text in texts)
    for original, routed, expanded in zip(*(filter(None, stream) for stream in streams), strict=True):
        require_equivalent(original, routed, expanded, "Kyverno", ranked=False)
    return [cost.seconds for cost in costs]


def linear(rig: Rig) -> Table:
    """`explain`, `capacity` and /validate, each on a small and a large input."""
    few = rig.size(1000, 500)
    counts, sizes = (1, few, 10 * few), (BLOCK_NODES, few, 10 * few)
    clusters = [rig.directory / f"cluster-{size}.json" for size in sizes]
    for file, size in zip(clusters, sizes, strict=True):
        file.write_bytes(Fleet(size).as_list())
    gang = rig.directory / "gang.json"
    gang.write_bytes(workloads.compact(workloads.numbered(workloads.gang("2x4|4x4|4x8", 2), 1)))
    explaining = [_Command([TOPOROUTE, "explain", _documents(rig, n, True)], "train-", n) for n in counts]
    placing = [_Command([TOPOROUTE, "explain", gang, "--cluster", file], "v6e-2x4-b") for file in clusters]
    drawing = [_Command([TOPOROUTE, "capacity", "--cluster", file], "2x4") for file in clusters]
    rows = [
        growth(work, items, [cost.seconds for cost in _costs(rig, commands)])
        for work, items, commands in (
            ("`explain`, for each document", counts, explaining),
            ("`explain --cluster`, for each node", sizes, placing),
            ("`capacity`, for each node", sizes, drawing),
        )
    ]
    note = (
        f"Medians of {_RUNS} interleaved runs, less the command's time on one document or {BLOCK_NODES} nodes. A "
        "cluster file is JSON, with 2.3 pods a node. `/validate` judges routed JobSets that never repeat against a "
        "policy of four rules, one at a time over HTTPS."
    )
    return Table("Growth with the input", "Small input", [*rows, _validate(rig)], note)


def simulate(rig: Rig) -> Table:
    """`simulate` on 5,000 and 50,000 jobs; `status` and `explain KIND/NAME` on a small and a large cluster."""
    few, nodes = rig.size((5000, 1000), (500, 500))
    counts, sizes = (1, few, 10 * few), (BLOCK_NODES, nodes, 10 * nodes)
    pools = ",".join(f"{shape}={count}" for shape, count in trace.SLICES.items())
    busy = {shape: 0.85 * count for shape, count in trace.SLICES.items()}
    replaying, showing, explaining = [], [], []
    job = workloads.numbered(workloads.gang("4x4|4x8|8x8", 4), 1)  # No fleet has room for it.
    name = job["metadata"]["name"]
    with rig.toporoute() as server:
        stored = created(rig.admit(server, job))
        waiting = [stored, *admitted_pods(rig, server, stored)]
    for count, size in zip(counts, sizes, strict=True):
        jobs = trace.stream(busy, "growth", (count + 9) * trace.MEAN_RUN / sum(busy.values()), two_slices=0)[:count]
        file, cluster = rig.directory / f"history-{count}.csv", rig.directory / f"cluster-{size}.json"
        file.write_text("submit,duration,topology\n" + "".join(f"{j.arrival},{j.run},{j.shape}\n" for j in jobs))
        cluster.write_bytes(Fleet(size).as_list(*waiting))
        replaying.append(_Command([TOPOROUTE, "simulate", file, "--pools", pools, "--quick"], "by chips"))
        showing.append(_Command([TOPOROUTE, "status", "--cluster", cluster, "-o", "json"], name))
        explaining.append(_Command([TOPOROUTE, "explain", f"job/{name}", "--cluster", cluster], "number 1 in line"))
    rows = [
        growth("`simulate --quick`, for each job", counts, [cost.seconds for cost in _costs(rig, replaying, 1)]),
        growth("`status`, for each node", sizes, [cost.seconds for cost in _costs(rig, showing)]),
        growth("`explain KIND/NAME`, for each node", sizes, [cost.seconds for cost in _costs(rig, explaining)]),
    ]
    note = (
        "Less each command's time on one job or 100 nodes. The jobs load the replay's pools to 85%, and are run once. "
        "Each saved cluster has one Job in line, which is the one explained."
    )
    return Table("`toporoute simulate`, `status` and `explain KIND/NAME`", "Small input", rows, note)


def growth(work: str, sizes: Sequence[int], seconds: Sequence[float]) -> Row:
    """The time for each item of the third input beside that of the second. The first input shows the fixed cost."""
    small, large = ((seconds[index] - seconds[0]) / (sizes[index] - sizes[0]) for index in (1, 2))
    if min(small, large) <= 0:
        raise Unsound(f"{work}: more input took no longer, so the machine is too noisy")
    return at_most(f"{work}, {sizes[2]:,} beside {sizes[1]:,}", large, small, _LINEAR)


def _validate(rig: Rig) -> Row:
    def routed(templates: int) -> Object:
        jobset = rig.admit(server, workloads.many_templates(0, templates))
        jobset["metadata"]["namespace"] = POLICY_NAMESPACE
        return jobset

    with rig.toporoute() as server:
        validator = server.at("/validate")
        if rig.post(validator, workloads.review(routed(17)))["response"]["allowed"]:
            raise Unsound("/validate let 136 chips past a limit of 128, so the policy is not in force")
        bodies = [workloads.review(routed(templates)) for templates in (1, 16)]
        runs = [
            [rig.load(validator, [body], 0.4, connections=1, expect="").p50 for body in bodies] for _ in range(_RUNS)
        ]
    small, large = map(median, zip(*runs, strict=True))
    return at_most("`/validate`: 16 templates beside 1", large, small, 16)


def _documents(rig: Rig, count: int, distinct: bool = False) -> Path:
    file, text = rig.directory / f"{count}{'-distinct' * distinct}.yaml", _EXAMPLE.read_text()
    text = text.replace("name: train\n", f"name: train-{workloads.SERIAL}\n", 1)
    if distinct:
        text = re.sub(r"( +)nodeSelector:\n", rf"\g<0>\1  {workloads.RESERVATION}: r-{workloads.SERIAL}\n", text)
    file.write_text("---\n".join(text.replace(workloads.SERIAL, str(number)) for number in range(count)))
    return file


def _costs(rig: Rig, commands: list[_Command], runs: int = _RUNS) -> list[_Cost]:
    """Each command's medians, from interleaved runs."""
    rounds = [[_run(rig, command) for command in commands] for _ in range(runs)]
    return [_Cost(*map(median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]


def _output(rig: Rig, command: _Command) -> Path:
    """What that program printed last."""
    return rig.directory / f"{Path(command.words[0]).name}.out"


def _run(rig: Rig, command: _Command) -> _Cost:
    output = _output(rig, command)
    with rig.on_server_core():
        printed = subprocess.check_output([sys.executable, "-I", HERE / "timed.py", output, *command.words])
    if (found := output.read_text().count(command.prints)) < command.times:
        raise Unsound(f"{command.words[1]} printed {command.prints!r} {found} times, not {command.times}")
    return _Cost(*map(float, printed.split()))
