"""The replay tells whole gangs from broken ones, and counts waits without favour."""

import pytest

from bench.replay import trace
from bench.replay.referee import JOB_NAME, JOBSET_NAME, STUCK_AFTER, Referee
from bench.replay.results import Outcome, Pace, Result
from bench.replay.trace import Job


def refereed(slices=1):
    referee = Referee(trace.nodes())
    referee.submit(Job("train", 0, 600, "2x4", slices))
    return referee, referee.runs["train"]


def bind(referee, *nodes, now=0, job="train-0", change="MODIFIED"):
    for node in nodes:
        metadata = {"uid": f"on-{node}", "labels": {JOBSET_NAME: "train", JOB_NAME: job}}
        referee.observe(change, {"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": "Running"}}, now)


@pytest.mark.parametrize(
    ("nodes", "state"),
    [
        (("v6e-2x4-0-0", "v6e-2x4-0-1"), "running"),
        (("v6e-4x8-0-2", "v6e-4x8-0-3"), "running"),
        (("v6e-2x4-0-0", "v6e-2x4-1-1"), "split"),
        (("v6e-4x8-0-1", "v6e-4x8-0-2"), "split"),
        (("one-host-0", "one-host-1"), "split"),
        (("v6e-2x4-0-0", ""), "waiting"),
    ],
)
def test_a_gang_runs_only_on_adjacent_hosts_of_one_pool(nodes, state):
    referee, run = refereed()
    bind(referee, *nodes)
    assert run.state == state


def test_a_gang_that_stays_partly_bound_is_stuck():
    referee, run = refereed()
    bind(referee, "v6e-2x4-0-0", now=10)
    referee.advance(10 + STUCK_AFTER)
    assert run.state == "waiting"
    referee.advance(11 + STUCK_AFTER)
    assert run.state == "stuck"


def test_two_slices_start_when_the_second_is_whole():
    referee, run = refereed(slices=2)
    bind(referee, "v6e-2x4-0-0", "v6e-2x4-0-1")
    referee.advance(100)
    bind(referee, "v6e-2x4-1-0", "v6e-2x4-1-1", now=100, job="train-1")
    referee.advance(699)
    assert (run.state, run.start) == ("running", 100)
    referee.advance(700)
    assert run.state == "done"


def test_a_job_that_holds_one_of_its_two_slices_is_stuck():
    referee, run = refereed(slices=2)
    bind(referee, "v6e-2x4-0-0", "v6e-2x4-0-1", now=10)
    referee.advance(11 + STUCK_AFTER)
    assert run.state == "stuck"


def test_a_running_job_that_loses_a_pod_waits_again():
    referee, run = refereed()
    bind(referee, "v6e-2x4-0-0", "v6e-2x4-0-1")
    bind(referee, "v6e-2x4-0-0", "v6e-2x4-0-1", change="DELETED")
    assert (run.state, run.start, run.restarts) == ("waiting", None, 1)


def test_a_job_that_never_starts_waits_until_the_horizon():
    job = Job("train", 100, 600, "4x8", 1)
    outcomes = [Outcome(job, "done", 700, 0), Outcome(job, "waiting", None, 0), Outcome(job, "split", None, 0)]
    result = Result("selector", "matched", 1, Pace(40, 1000, 1500), "", 0, outcomes)
    assert result.waits() == [600, 1400]
    assert result.chips_in_use() == pytest.approx(32 * 300 / (trace.CHIPS * 1000))


@pytest.mark.parametrize("load", trace.LOADS)
def test_a_trace_asks_for_what_its_load_states(load):
    window = 300 * trace.MEAN_RUN
    jobs = trace.jobs(load, 1, window)
    asked = [
        sum(job.run * job.slices for job in jobs if job.shape == shape) / (window * count)
        for shape, count in trace.SLICES.items()
    ]
    assert asked == pytest.approx(trace.LOADS[load].demand, rel=0.1)
    assert jobs == trace.jobs(load, 1, window) != trace.jobs(load, 2, window)
