"""Prometheus metrics: counted in a worker's own table, and summed over all tables at a scrape."""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from webhook.server.admission import Answer
from webhook.server.cells import Name, Table

PHASES = ("mutate", "validate")
# An answer from memory takes tens of microseconds, a claim milliseconds, and the API server waits seconds.
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)
_BOUNDS = (*map(str, _BUCKETS), "+Inf")
_COUNTERS = {
    "requests": ("Admission requests, by HTTP status.", ("phase", "code")),
    "decisions": ("Reviews answered, by outcome.", ("phase", "kind", "outcome")),
    "choices": ("Placements, by which choice won.", ("choice",)),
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

    def count(self, *name: str, by: int = 1) -> None:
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
    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = tables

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
