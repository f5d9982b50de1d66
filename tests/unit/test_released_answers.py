"""With no cluster state, the answers are those of 0.1.0. `answers.txt` has a fingerprint of each, taken from it."""

from pathlib import Path

from tests.released import workloads

RECORDED = Path(workloads.__file__).with_name("answers.txt").read_text().split()


def test_offline_answers_are_as_released():
    found = [workloads.fingerprint(workloads.answers(*case)) for case in workloads.cases()]
    assert [index for index, pair in enumerate(zip(found, RECORDED, strict=True)) if pair[0] != pair[1]] == []
