"""Prometheus metrics: counted in a worker's own table, and summed over all tables at a scrape."""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from webhook.server.admission import Answer
from webhook.server.cells import Name, Table
from webhook.tools.gauges import Gauges

PHASES = ("mutate", "validate")
# An answer from memory takes tens of microseconds, a claim milliseconds, and the API server waits seconds.
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)
_BOUNDS = (*map(str, _BUCKETS), "+Inf")
_START_BUCKETS = (0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 4 * 3600.0, 12 * 3600.0, 48 * 3600.0)
_START_BOUNDS = (*map(str, _START_BUCKETS), "+Inf")
_CAUSES = ("place_lost", "reclaimed", "refused", "absent", "unbound")
_COUNTERS = {
    "requests": ("Admission requests, by HTTP status.", ("phase", "code")),
    "decisions": ("Reviews answered, by outcome.", ("phase", "kind", "outcome")),
    "choices": ("Placements, by which choice won.", ("choice",)),
    "moves": ("Gangs that lost their place or their booking, by cause.", ("cause",)),
    "shadow": ("In shadow mode: workloads, by what would have been done.", ("kind", "would")),
    "policy_violations": ("Broken policy rules.", ("policy", "rule", "action")),
    "certificate_errors": ("Failed attempts to read, renew or publish the certificate.", ()),
    "log_lines_dropped": ("Decision lines dropped because standard output did not keep up.", ()),
    "worker_restarts": ("Workers that were replaced after they died.", ()),
    "overflow": ("Counts for label values past the limit on series.", ()),
}
_SYNCED: Name = ("synced",)
_CURRENT_AT: Name = ("current_at",)
_EXPIRY: Name = ("expiry",)


class Recorder:
    """One worker's writer."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._values = table.values
        self._rows: dict[tuple[str, str, str], tuple[int, int, int, list[int]]] = {}
        # An alert on increase() misses the first count of a series that was absent before.
        for name, (_, labels) in _COUNTERS.items():
            if not labels:
                table.row((name,))
        for cause in _CAUSES:
            table.row(("moves", cause))
        for phase in PHASES:
            for code in ("200", "500", "503"):
                table.row(("requests", phase, code))

    def answered(self, phase: str, answer: Answer, seconds: float) -> None:
        key = (phase, answer.kind, answer.outcome)
        requests, decisions, total, buckets = self._rows.get(key) or self._find_rows(key)
        values = self._values
        values[requests] += 1
        values[decisions] += 1
        values[total] += seconds
        values[buckets[bisect_left(_BUCKETS, seconds)]] += 1
        for choice in answer.choices:
            values[self._table.row(("choices", choice))] += 1
        for violation in answer.violations:
            values[self._table.row(("policy_violations", *violation))] += 1
        if answer.would:
            self.count("shadow", answer.kind, answer.would)

    def started(self, seconds: float) -> None:
        self.count("start", _START_BOUNDS[bisect_left(_START_BUCKETS, seconds)])
        self.count("start_seconds", by=seconds)

    def count(self, *name: str, by: float = 1) -> None:
        self._values[self._table.row(name)] += by

    def synced(self) -> None:
        self._values[self._table.row(_SYNCED)] = 1

    def snapshot_age(self, seconds: float) -> None:
        # Kept as a moment, so that the age goes on rising if this worker hangs.
        self._values[self._table.row(_CURRENT_AT)] = time.monotonic() - seconds

    def certificate_expiry(self, timestamp: float) -> None:
        self._values[self._table.row(_EXPIRY)] = timestamp

    def _find_rows(self, key: tuple[str, str, str]) -> tuple[int, int, int, list[int]]:
        phase, row = key[0], self._table.row
        buckets = [row(("bucket", phase, bound)) for bound in _BOUNDS]
        self._rows[key] = (row(("requests", phase, "200")), row(("decisions", *key)), row(("seconds", phase)), buckets)
        return self._rows[key]


def has_synced(table: Table) -> bool:
    """Whether any worker that held this table has synced."""
    return bool(table.read().get(_SYNCED))


class Totals(Collector):
    def __init__(self, tables: Sequence[Table], gauges: Callable[[], Gauges | None] = lambda: None) -> None:
        self._tables = tables
        self._gauges = gauges

    def collect(self) -> Iterator[Metric]:
        workers = [table.read() for table in self._tables]
        totals: Counter[Name] = Counter()
        for worker in workers:
            totals.update(worker)

        for metric, (description, labels) in _COUNTERS.items():
            counter = CounterMetricFamily(f"toporoute_{metric}", description, labels=labels)
            for name in sorted(name for name in totals if name[0] == metric):
                counter.add_metric(name[1:], totals[name])
            yield counter

        latency = HistogramMetricFamily(
            "toporoute_request_duration_seconds", "From a review's headers to its answer.", labels=["phase"]
        )
        for phase in PHASES:
            counts = accumulate(totals["bucket", phase, bound] for bound in _BOUNDS)
            latency.add_metric([phase], list(zip(_BOUNDS, counts, strict=True)), totals["seconds", phase])
        yield latency

        counts = accumulate(totals["start", bound] for bound in _START_BOUNDS)
        yield HistogramMetricFamily(
            "toporoute_start_duration_seconds",
            "From a gang's first pod, or the loss of its place, until all its pods are bound.",
            list(zip(_START_BOUNDS, counts, strict=True)),
            totals["start_seconds",],
        )
        if gauges := self._gauges():
            yield from _of_cluster(gauges)

        if moments := [moment for worker in workers if (moment := worker.get(_CURRENT_AT))]:
            yield GaugeMetricFamily(
                "toporoute_snapshot_age_seconds",
                "Since the stalest worker's view of the cluster was known to be current.",
                time.monotonic() - min(moments),
            )
        if expiries := [expiry for worker in workers if (expiry := worker.get(_EXPIRY))]:
            yield GaugeMetricFamily(
                "toporoute_certificate_expiry_timestamp_seconds", "When the served certificate expires.", min(expiries)
            )


def _of_cluster(gauges: Gauges) -> Iterator[Metric]:
    yield GaugeMetricFamily("toporoute_gangs_waiting", "Gangs in line.", gauges.waiting)
    yield GaugeMetricFamily(
        "toporoute_gangs_waiting_beside_room", "Gangs that have room to start in, and do not.", gauges.beside_room
    )
    chips = GaugeMetricFamily("toporoute_chips", "Chips, by their pool's shape.", labels=["shape", "state"])
    for labels, count in sorted(gauges.chips.items()):
        chips.add_metric(labels, count)
    yield chips
