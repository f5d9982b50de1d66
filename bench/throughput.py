"""Requests a second and p99 over HTTPS, beside OPA."""

from collections.abc import Sequence
from statistics import median

import jsonpatch

from bench import workloads
from bench.equivalence import require_equivalent
from bench.report import Row, Table, at_most
from bench.rig import Load, Rig
from sandbox.programs import CONDA_PROGRAMS

INPUTS = {
    "Pod": workloads.pod,
    "JobSet, head and workers": workloads.head_and_workers,
    "JobSet, 16 templates": workloads.many_templates,
}
_CONNECTIONS = 16


def throughput(rig: Rig) -> Table:
    """Requests a second and p99 beside OPA; uids and names differ."""
    return _compare(rig, "One manifest under many names", [None], speedup=4, p99=0.5)


def never_repeat(rig: Rig) -> Table:
    """The same, with annotations and selectors that never repeat."""
    return _compare(rig, "Annotations and selectors that never repeat", range(20), speedup=2, p99=None)


def _compare(rig: Rig, title: str, variants: Sequence[int | None], speedup: float, p99: float | None) -> Table:
    rounds, seconds = rig.size((5, 2.0), (1, 1.0))
    rows, ceilings, busiest = [], [], 0.0
    with rig.toporoute() as ours, rig.opa() as opa:
        for name, build in INPUTS.items():
            for variant in variants:
                sample = workloads.numbered(build(variant), 1)
                routed = rig.admit(ours, sample)
                require_equivalent(sample, routed, rig.admit(opa, sample), "OPA")
            bodies = [workloads.review(build(variant)) for variant in variants]
            mine: list[Load] = []
            theirs: list[Load] = []
            for _ in range(rounds):
                for server, runs in ((ours, mine), (opa, theirs)):
                    runs.append(rig.load(server, bodies, seconds, connections=_CONNECTIONS, warm_up="400ms"))
            with rig.constant(jsonpatch.make_patch(sample, routed).patch) as constant:
                ceilings.append(rig.load(constant, bodies, seconds / 2, connections=_CONNECTIONS, warm_up="200ms").rate)
            busiest = max(busiest, *(run.busy for run in mine))
            rows += _rows(f"{name}, {len(workloads.compact(sample)) / 1000:.0f} kB", mine, theirs, speedup, p99)
    note = (
        f"Medians of {rounds} interleaved runs of {seconds:g} s on {_CONNECTIONS} connections. "
        f"A server that returns toporoute's patch as a constant reaches {', '.join(f'{c:,.0f}' for c in ceilings)} "
        f"requests a second with the same generator, which used at most {busiest:.0%} of its core against toporoute."
    )
    return Table(title, f"OPA {CONDA_PROGRAMS['opa'][1]}", rows, note)


def _rows(name: str, mine: list[Load], theirs: list[Load], speedup: float, p99: float | None) -> list[Row]:
    rate, peer_rate = (median(run.rate for run in runs) for runs in (mine, theirs))
    tail, peer_tail = (median(run.p99 for run in runs) for runs in (mine, theirs))
    faster = rate / peer_rate
    return [
        Row(name, f"{rate:,.0f}/s", f"{peer_rate:,.0f}/s", faster, f"at least {speedup:g}x", faster >= speedup),
        at_most("its p99", tail, peer_tail, p99),
    ]
