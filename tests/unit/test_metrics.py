import io
import tempfile
import threading
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest

from tests.integration.serving import total
from webhook.server import pacing
from webhook.server.admission import Answer
from webhook.server.cells import ROWS, Table
from webhook.server.logs import MAX_WAITING, DecisionLog
from webhook.server.metrics import Recorder, Totals

ANSWER = Answer(b"", "Job", "patched", ("1", "2"), (("p", "maxChips", "Warn"),))


def page(*tables):
    return generate_latest(Totals(tables)).decode()


def test_a_scrape_sums_what_each_worker_counted():
    tables = Table(), Table()
    Recorder(tables[0]).answered("mutate", ANSWER, 0.0002)
    Recorder(tables[1]).count("requests", "validate", "400")
    Recorder(tables[1]).answered("mutate", ANSWER, 60)
    found = page(*tables)
    assert total(found, "toporoute_requests_total", phase="mutate", code="200") == 2
    assert total(found, "toporoute_requests_total", phase="validate", code="400") == 1
    assert total(found, "toporoute_decisions_total", kind="Job", outcome="patched") == 2
    assert total(found, "toporoute_choices_total", choice="2") == 2
    assert total(found, "toporoute_policy_violations_total", policy="p", rule="maxChips", action="Warn") == 2
    buckets = [total(found, "toporoute_request_duration_seconds_bucket", le=le) for le in ("0.0001", "5.0", "+Inf")]
    assert buckets == [0, 1, 2]
    assert total(found, "toporoute_request_duration_seconds_sum") == pytest.approx(60.0002)


def test_gauges_show_the_worst_worker():
    tables = Table(), Table()
    for table, age, expiry in zip(tables, (1, 5000), (200, 100), strict=True):
        Recorder(table).snapshot_age(age)
        Recorder(table).certificate_expiry(expiry)
    assert total(page(*tables), "toporoute_snapshot_age_seconds") >= 5000
    assert total(page(*tables), "toporoute_certificate_expiry_timestamp_seconds") == 100


def test_threads_lose_no_counts():
    table = Table()
    recorder = Recorder(table)

    def work():
        for _ in range(20_000):
            recorder.answered("mutate", ANSWER, 0.001)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (
        total(page(table), "toporoute_decisions_total") == total(page(table), "toporoute_choices_total") / 2 == 80_000
    )


def test_series_past_the_limit_are_counted_as_overflow():
    table = Table()
    recorder = Recorder(table)
    for index in range(2 * ROWS):
        recorder.count("choices", str(index))
    recorder.count("choices", "x" * 1000)
    found = page(table)
    assert total(found, "toporoute_choices_total") < ROWS
    assert total(found, "toporoute_choices_total") + total(found, "toporoute_overflow_total") == 2 * ROWS + 1


def test_a_stuck_log_reader_costs_lines_and_blocks_no_request():
    stuck, release, dropped = threading.Event(), threading.Event(), []

    class Stuck(io.BytesIO):
        def write(self, data):
            stuck.set()
            release.wait()
            return super().write(data)

    output = Stuck()
    with tempfile.TemporaryFile() as turn:
        log = DecisionLog(output, turn, lambda: dropped.append(1))
        log.add(b"{}\n")
        assert stuck.wait(30)
        for _ in range(MAX_WAITING + 7):
            log.add(b"{}")
        release.set()
        log.flush()
    assert len(dropped) == 7
    assert output.getvalue() == b"{}\n" * (MAX_WAITING + 1)


def test_threads_are_batched_only_while_the_process_is_busy(monkeypatch):
    clock, policies = SimpleNamespace(wall=0.0, cpu=0.0), []
    system = SimpleNamespace(
        listdir=lambda _: ["1"],
        sched_setscheduler=lambda _, policy, __: policies.append(policy),
        sched_param=int,
        SCHED_BATCH="batch",
        SCHED_OTHER="other",
    )
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock.wall, process_time=lambda: clock.cpu))
    monkeypatch.setattr(pacing, "os", system)
    monkeypatch.setattr(pacing, "sys", SimpleNamespace(platform="linux"))
    pacer = pacing.Pacer()
    for load in (0.1, 0.95, 1.0, 0.3, 0.0):
        clock.wall, clock.cpu = clock.wall + 1, clock.cpu + load
        pacer.adjust()
    assert policies == ["batch", "other"]
