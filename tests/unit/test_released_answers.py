"""With no cluster state, the answers are those of 0.1.0. `answers.txt` has a fingerprint of each, taken from it."""

from pathlib import Path

from tests.released import workloads
from webhook.core import names
from webhook.core.providers import tpu

RECORDED = Path(workloads.__file__).with_name("answers.txt").read_text().split()


def is_changed(workload):
    """Under `resize`, a selector's shape now keeps its place. A Ray template now names only its own shape, and so does
    that of a queued CronJob under `resize`.
    """
    asks = workload["metadata"].get("annotations", {})
    is_resized = names.ASK_RESIZE in asks and asks.get(names.ASK_TOPOLOGY) in ("4x4|2x4", "4x8|4x4")
    if workload["kind"] == "CronJob" and names.ASK_RESIZE in asks and "labels" in workload["metadata"]:
        return True
    return is_resized or (workload["kind"] == "RayCluster" and tpu.RESOURCE in str(workload))


def test_offline_answers_are_as_released():
    cases = [pair for pair in zip(workloads.cases(), RECORDED, strict=True) if not is_changed(pair[0][0])]
    assert len(cases) > 0.85 * len(RECORDED)
    assert [case for case, was in cases if workloads.fingerprint(workloads.answers(*case)) != was] == []
