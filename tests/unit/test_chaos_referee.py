"""Each check of the twin run's referee can fail, and lets the right outcome pass."""

import pytest

from bench.chaos.referee import Referee, Run
from bench.chaos.stream import Spec
from sandbox.nodes import tpu_pool


def by_name(*pools):
    return {node["metadata"]["name"]: node for pool in pools for node in pool}


NODES = by_name(tpu_pool("a", "2x2", hosts=2))
SLICES = by_name(tpu_pool("a", "2x4"), tpu_pool("b", "2x4"), tpu_pool("large", "4x4"))
WHOLE = ["a-0", "a-1"]


def pod_on(node):
    metadata = {"uid": node or "waiting", "labels": {}}
    return {"metadata": metadata, "spec": {"nodeName": node} if node else {}, "status": {"phase": "Pending"}}


@pytest.mark.parametrize(
    ("seconds", "promises"),
    [
        pytest.param([[None, None]] * 5 + [WHOLE] * 30, [], id="waits a little, then runs whole"),
        pytest.param([["a-0", "b-0"]] * 5, ["whole"], id="split"),
        pytest.param([["a-0", None]] * 22, ["whole"], id="holds half for long"),
        pytest.param([["a-0", None]] * 19 + [WHOLE], [], id="holds half for a while"),
        pytest.param([WHOLE, ["a-0"]], ["no harm"], id="loses a pod"),
        pytest.param([[None, None]] * 5 + [["large-0", "large-1"]], ["in order"], id="passes over its first choice"),
        pytest.param([[None, None]] * 7, ["keeps routing"], id="waits beside room"),
    ],
)
def test_a_gang_is_judged_by_where_its_pods_are_each_second(seconds, promises):
    referee = Referee()
    referee.runs["gang"] = Run(Spec("gang", "Job", "2x4", 1, ("2x4", "4x4"), False, 60.0), 0.0)
    for second, hosts in enumerate(seconds, 1):
        referee.look(second, SLICES, set(SLICES), {"gang": [pod_on(host) for host in hosts]})
    assert [promise for promise, _ in referee.broken] == promises


@pytest.mark.parametrize(("left", "caught_at"), [([], 7), (["a-0"], 51)], ids=["all its pods went", "one runs on"])
def test_a_wait_beside_a_freed_host_is_caught_unless_the_host_is_held_for_a_replacement(left, caught_at):
    referee = Referee()
    referee.excused_until = referee.recovering_until = -1
    referee.runs["waiting"] = Run(Spec("waiting", "Deployment", "2x2", 1, ("2x2",), False, 1.0), 0.0)
    for second in range(60):
        running = [pod_on(node) for node in (left if second else NODES)]
        referee.look(second, NODES, set(NODES), {"running": running, "waiting": [pod_on(None)]})
        assert bool(referee.broken) == (second >= caught_at), second
