"""A decision that is kept for other requests must be the one that they would get."""

import itertools
from collections import Counter

import yaml
from click.testing import CliRunner

from sandbox.workloads import ask, filler, job, pod_spec
from tests.offline import cluster_of, feed
from tests.placing import POOLS
from tests.released import workloads
from webhook.cli.main import main
from webhook.core import names
from webhook.core.evaluate import evaluate
from webhook.core.inventory.snapshot import Snapshot
from webhook.core.repeats import key_of
from webhook.core.tree import put
from webhook.core.workloads.kinds import kind_of
from webhook.core.workloads.request import read_workload


def test_a_repeatable_decision_is_the_same_under_another_name_at_another_time_in_a_full_cluster():
    idle, full = cluster_of(POOLS), feed(cluster_of(POOLS), *(filler(node, "ns") for node in POOLS))
    clusters = [(Snapshot(), Snapshot()), (idle.snapshot(), full.snapshot())]
    seen = Counter()
    for (written, policy, _), (before, after) in itertools.product(workloads.cases(300), clusters):
        first, second = (
            read_workload(kind_of(written), put(written, ("metadata", "name"), name), user="u", now=now)
            for name, now in (("one", 1000.0), ("two", 9000.0))
        )
        assert key_of(first, policy, before) == key_of(second, policy, before)
        decision = evaluate(first, policy, before)
        seen[decision.is_repeatable, decision == evaluate(second, policy, after)] += 1
    assert seen[True, False] == 0
    assert min(seen[True, True], seen[False, False]) > 20


def test_mutate_gives_the_jobs_of_a_sweep_a_gang_label_each():
    sweep = yaml.dump_all(job(name, pod_spec("2x4"), 2, ask(topology="2x4|4x4")) for name in "ab")
    printed = CliRunner().invoke(main, ["mutate", "-"], input=sweep).stdout
    assert len({each["metadata"]["labels"][names.GANG_LABEL] for each in yaml.safe_load_all(printed)}) == 2
