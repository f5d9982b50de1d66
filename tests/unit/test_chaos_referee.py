"""What the twin run's referee takes for room."""

import pytest

from bench.chaos.referee import Referee, Run
from bench.chaos.stream import Spec
from sandbox.nodes import tpu_pool

NODES = {node["metadata"]["name"]: node for node in tpu_pool("a", "2x2", hosts=2)}


def pod_on(node):
    metadata = {"uid": node or "waiting", "labels": {}}
    return {"metadata": metadata, "spec": {"nodeName": node} if node else {}, "status": {"phase": "Pending"}}


@pytest.mark.parametrize(("left", "caught_at"), [([], 7), (["a-0"], 51)], ids=["all its pods went", "one runs on"])
def test_a_wait_beside_a_freed_host_is_caught_unless_the_host_is_held_for_a_replacement(left, caught_at):
    referee = Referee()
    referee.excused_until = referee.recovering_until = -1
    referee.runs["waiting"] = Run(Spec("waiting", "Deployment", "2x2", 1, ("2x2",), False, 1.0), 0.0)
    for second in range(60):
        running = [pod_on(node) for node in (left if second else NODES)]
        referee.look(second, NODES, set(NODES), {"running": running, "waiting": [pod_on(None)]})
        assert bool(referee.broken) == (second >= caught_at), second
