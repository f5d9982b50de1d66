"""Prometheus metrics. In the server, prometheus_client's multiprocess mode sums them over the workers."""

import threading
import time
from collections import Counter as Tally
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

if TYPE_CHECKING:  # The parent process has no other use for the evaluator.
    from webhook.server.admission import Answer
    from webhook.tools.gauges import Gauges

MAX_SERIES = 4096
_PHASES = ("mutate", "validate")
# An answer from memory takes tens of microseconds, a claim milliseconds, and the API server waits seconds.
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)
_START_BUCKETS = (0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 4 * 3600.0, 12 * 3600.0, 48 * 3600.0)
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
_CURRENT_AT = "toporoute_snapshot_current_at"
_EXPIRY = "toporoute_certificate_expiry_timestamp_seconds"

# A phase, and the fields of an `Answer` that are counted.
_Answered = tuple[str, str, str, tuple[str, ...], tuple[tuple[str, str, str], ...], str]


class Recorder:
    """One process's writer."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self._counters = {
            name: Counter(f"toporoute_{name}", description, labels, registry=registry)
            for name, (description, labels) in _COUNTERS.items()
        }
        latency = Histogram(
            "toporoute_request_duration_seconds",
            "From a review's headers to its answer.",
            ["phase"],
            registry=registry,
            buckets=_BUCKETS,
        )
        self._latency = {phase: latency.labels(phase) for phase in _PHASES}
        self.started = Histogram(
            "toporoute_start_duration_seconds",
            "From a gang's first pod, or the loss of its place, until all its pods are bound.",
            registry=registry,
            buckets=_START_BUCKETS,
        ).observe
        self._gauges: dict[str, Gauge] = {}
        self._answered: deque[tuple[float, _Answered]] = deque()
        self._flushing = threading.Lock()
        # `labels` costs more than the count itself.
        self._series: dict[tuple[str, ...], Counter] = {
            (name,): self._counters[name] for name, (_, labels) in _COUNTERS.items() if not labels
        }
        # An alert on increase() misses the first count of a series that was absent before.
        for cause in _CAUSES:
            self._add_series(("moves", cause))
        for phase in _PHASES:
            for code in ("200", "500", "503"):
                self._add_series(("requests", phase, code))

    def answered(self, phase: str, answer: Answer, seconds: float) -> None:
        """It is counted at the next `flush`. One by one, that would take a tenth of the time of a quick answer."""
        self._answered.append(
            (seconds, (phase, answer.kind, answer.outcome, answer.choices, answer.violations, answer.would))
        )

    def flush(self) -> None:
        with self._flushing:
            batch = [self._answered.popleft() for _ in range(len(self._answered))]
            for seconds, (phase, *_) in batch:
                self._latency[phase].observe(seconds)
            for (phase, kind, outcome, choices, violations, would), times in Tally(each for _, each in batch).items():
                self.count("requests", phase, "200", by=times)
                self.count("decisions", phase, kind, outcome, by=times)
                for choice in choices:
                    self.count("choices", choice, by=times)
                for violation in violations:
                    self.count("policy_violations", *violation, by=times)
                if would:
                    self.count("shadow", kind, would, by=times)

    def count(self, *series: str, by: int = 1) -> None:
        """`series` is a key of _COUNTERS, and then its labels."""
        (self._series.get(series) or self._add_series(series)).inc(by)

    def snapshot_age(self, seconds: float) -> None:
        # Kept as a moment, so that the age goes on rising if this worker hangs.
        self._gauge(_CURRENT_AT, "When the snapshot was current.").set(time.monotonic() - seconds)

    def certificate_expiry(self, timestamp: float) -> None:
        self._gauge(_EXPIRY, "When the served certificate expires.").set(timestamp)

    def _add_series(self, series: tuple[str, ...]) -> Counter:
        if len(self._series) >= MAX_SERIES:
            return self._counters["overflow"]
        self._series[series] = self._counters[series[0]].labels(*series[1:])
        return self._series[series]

    def _gauge(self, name: str, description: str) -> Gauge:
        # Made late, since a process that never sets it would hold the minimum at 0.
        if name not in self._gauges:
            self._gauges[name] = Gauge(name, description, registry=self.registry, multiprocess_mode="livemin")
        return self._gauges[name]


class Page(Collector):
    """What was counted, and what is worked out at each scrape."""

    def __init__(
        self, recorder: Recorder, gauges: Callable[[], Gauges | None] = lambda: None, of_all: Collector | None = None
    ) -> None:
        """`of_all` has what every worker has counted."""
        self._recorder = recorder
        self._counted = of_all or recorder.registry
        self._gauges = gauges

    def collect(self) -> Iterator[Metric]:
        self._recorder.flush()
        for metric in self._counted.collect():
            if metric.type == "gauge" and not metric.samples[0].value:
                continue  # Made, and about to be set.
            if metric.name == _CURRENT_AT:
                yield GaugeMetricFamily(
                    "toporoute_snapshot_age_seconds",
                    "Since the stalest worker's view of the cluster was known to be current.",
                    time.monotonic() - metric.samples[0].value,
                )
            else:
                yield metric
        if gauges := self._gauges():
            yield from _of_cluster(gauges)


def _of_cluster(gauges: Gauges) -> Iterator[Metric]:
    yield GaugeMetricFamily("toporoute_gangs_waiting", "Gangs in line.", gauges.waiting)
    yield GaugeMetricFamily(
        "toporoute_gangs_waiting_beside_room", "Gangs that have room to start in, and do not.", gauges.beside_room
    )
    chips = GaugeMetricFamily("toporoute_chips", "Chips, by their pool's shape.", labels=["shape", "state"])
    for labels, count in sorted(gauges.chips.items()):
        chips.add_metric(labels, count)
    yield chips
