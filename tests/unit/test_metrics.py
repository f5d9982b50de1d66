import io
import os
import subprocess
import sys
import tempfile
import threading

import pytest
from prometheus_client import generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from tests.integration.serving import total
from webhook.server.admission import Answer
from webhook.server.logs import MAX_WAITING, DecisionLog
from webhook.server.metrics import MAX_SERIES, Page, Recorder

ANSWER = Answer(b"", "Job", "patched", ("1", "2", "2"), (("p", "maxChips", "Warn"),))


def page(recorder, of_all=None):
    return generate_latest(Page(recorder, of_all=of_all)).decode()


def page_of_processes(directory, *scripts):
    start = "from webhook.server.admission import Answer; from webhook.server.metrics import Recorder; "
    start += f"recorder, answer = Recorder(), {ANSWER!r}; "
    for script in scripts:
        environment = os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(directory)}
        subprocess.run([sys.executable, "-c", f"{start}{script}; recorder.flush()"], env=environment, check=True)
    return page(Recorder(), MultiProcessCollector(None, str(directory)))


def test_a_scrape_sums_what_each_worker_counted(tmp_path):
    found = page_of_processes(
        tmp_path,
        "recorder.answered('mutate', answer, 0.0002)",
        "recorder.count('requests', 'validate', '400'); recorder.answered('mutate', answer, 60)",
    )
    assert total(found, "toporoute_requests_total", phase="mutate", code="200") == 2
    assert total(found, "toporoute_requests_total", phase="validate", code="400") == 1
    assert total(found, "toporoute_decisions_total", kind="Job", outcome="patched") == 2
    assert total(found, "toporoute_choices_total", choice="2") == 4
    assert total(found, "toporoute_policy_violations_total", policy="p", rule="maxChips", action="Warn") == 2
    buckets = [total(found, "toporoute_request_duration_seconds_bucket", le=le) for le in ("0.0001", "5.0", "+Inf")]
    assert buckets == [0, 1, 2]
    assert total(found, "toporoute_request_duration_seconds_sum") == pytest.approx(60.0002)


def test_gauges_show_the_worst_of_the_workers_that_set_them(tmp_path):
    script = "recorder.snapshot_age({}); recorder.certificate_expiry({})"
    found = page_of_processes(tmp_path, script.format(1, 200), script.format(5000, 100), "pass")
    assert total(found, "toporoute_snapshot_age_seconds") >= 5000
    assert total(found, "toporoute_certificate_expiry_timestamp_seconds") == 100


def test_series_past_the_limit_are_counted_as_overflow():
    recorder = Recorder()
    for index in range(2 * MAX_SERIES):
        recorder.count("choices", str(index))
    found = page(recorder)
    assert total(found, "toporoute_choices_total") < MAX_SERIES
    assert total(found, "toporoute_choices_total") + total(found, "toporoute_overflow_total") == 2 * MAX_SERIES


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
