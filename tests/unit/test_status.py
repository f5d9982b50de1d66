"""What is said of live workloads: `status`, `explain KIND/NAME`, the gauges, and shadow mode."""

import json
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from sandbox.nodes import gpu_pool, tpu_pool
from sandbox.workloads import ask, deployment, job, pod, pod_spec
from tests.offline import cluster_of, feed, job_from, pod_from, policy_of, review_of
from tests.scenes import LIST, slices
from tests.world import World
from webhook.cli.main import main
from webhook.core.evaluate import evaluate
from webhook.core.placement.dispatch import dispatch
from webhook.server.shadow import Shadow
from webhook.tools.gauges import gauges


def busy_world():
    world = World(tpu_pool("a", "2x4") + tpu_pool("b", "4x4") + tpu_pool("one", "2x2", hosts=2))
    world.now = time.time() - 3600
    put = world.put

    def stamped(pod):
        stamp = datetime.fromtimestamp(world.now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        pod["metadata"].setdefault("creationTimestamp", stamp)
        put(pod)

    world.put = stamped
    for workload in (
        slices("home"),
        slices("guest"),
        deployment("serve-abc", pod_spec("2x2"), 2, ask(topology="2x2|2x4")),
        slices("large", shape="4x4", annotations=ask(topology="4x4")),
        slices("next"),
        slices("last"),
    ):
        if workload["kind"] == "Deployment":
            workload["spec"]["template"]["metadata"]["labels"]["pod-template-hash"] = "abc"
        world.submit(workload)
        world.now += 1
    return world


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    world, path = busy_world(), tmp_path_factory.mktemp("status") / "cluster.json"
    idle = slices("idle") | {"metadata": {"name": "idle", "namespace": "ns", "annotations": LIST}}
    path.write_text(json.dumps({"kind": "List", "items": [*world.nodes.values(), *world.pods.values(), idle]}))
    return lambda *words: CliRunner().invoke(main, [*words, "--cluster", str(path)], catch_exceptions=False)


def test_status_says_what_runs_on_which_choice_and_who_waits_behind_whom(saved):
    rows = {row["name"]: row for row in json.loads(saved("status", "-o", "json").stdout)["workloads"]}
    running = {name: (it["choice"], it["rank"], it["pools"], it["chips"]) for name, it in rows.items() if it["rank"]}
    assert running == {"home": ("2x4", 1, ["a"], 8), "guest": ("4x4", 2, ["b"], 8), "serve": ("2x2", 1, ["one"], 8)}
    assert (rows["guest"]["borrows"], rows["serve"]["kind"], rows["serve"]["gangs"]) == (True, "Deployment", 2)
    line = [(it["position"], name, it["behind"]) for name, it in rows.items() if it["state"] == "waiting"]
    assert line == [
        (1, "large", []),
        (2, "next", ["JobSet ns/large"]),
        (3, "last", ["JobSet ns/next", "JobSet ns/large"]),
    ]
    assert "2 of 4 hosts free in b" in rows["large"]["reason"]
    assert 3590 < time.time() - datetime.fromisoformat(rows["large"]["since"]).timestamp() < 3700
    text = saved("status").stdout
    assert ("4x4 (choice 2, borrowed)" in text, "Deployment/serve ×2" in text, "59.9 min" in text) == (True,) * 3


def test_status_can_be_narrowed_to_a_namespace(saved):
    assert saved("status", "-n", "ns").stdout.count("JobSet/") == 5
    assert saved("status", "-n", "other").stdout == "No routed workload is running or waiting in namespace other.\n"


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        (
            "jobset/guest",
            ["running for", "✘ 2x4  no room   0 of 2 hosts free in a", "✔ 4x4  chosen    it is running in b"],
        ),
        (
            "jobset.jobset.x-k8s.io/next",
            ["number 2 in line, behind JobSet ns/large", "4x4  no room   its room is kept"],
        ),
        ("JobSets/large", ["number 1 in line", "2 of 4 hosts free in b"]),
        ("deploy/serve", ["2 replicas, running", "✔ 2x2  chosen"]),
        ("pod/home-workers-0-1", ["✔ 2x4  chosen    it is running in a"]),
        ("jobset/idle", ["Created now, it would get:", "✘ 2x4  no room"]),
    ],
)
def test_explain_gives_the_verdicts_for_a_live_workload(saved, reference, said):
    result = saved("explain", reference, "-n", "ns")
    assert (result.exit_code, [words for words in said if words not in result.stdout]) == (0, []), result.stdout


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["jobset/guest"], "there is no JobSet guest in namespace default"),
        (["deployment/ser", "-n", "ns"], "there is no Deployment ser"),
        (["jobsit/guest"], "none of the kinds"),
        (["jobset/guest", "-n", "../x"], "not the name of a namespace"),
        (["job/missing.yaml"], "No such file"),
    ],
)
def test_explain_says_what_it_cannot_find(saved, words, complaint):
    result = saved("explain", *words)
    assert (result.exit_code, complaint in result.stderr) == (2, True), result.stderr


def test_the_gauges_count_the_line_and_every_chip_once():
    world = busy_world()
    down, *gpus = gpu_pool("g", 3, accelerator="h100")
    feed(world.store, down | {"spec": {"unschedulable": True}}, *gpus)
    found = gauges(world.store.snapshot(), world.now)
    assert (found.waiting, found.beside_room) == (3, 0)
    assert {key: count for key, count in found.chips.items() if count} == {
        ("2x2", "used"): 8,
        ("2x4", "used"): 8,
        ("4x4", "borrowed"): 8,
        ("4x4", "idle"): 8,
        ("h100", "idle"): 8,
        ("h100", "down"): 4,
    }


def test_a_gang_waits_beside_room_if_nobody_dispatches_or_the_scheduler_refuses_it():
    world = World(tpu_pool("a", "2x4"), busy=["a-0"])
    world.submit(slices("j"))
    world.remove("fill-a-0")
    assert [gauges(world.store.snapshot(), world.now + later).beside_room for later in (1, 60)] == [0, 1]
    world.refuses = lambda pod, node: True
    world.wait(14)
    assert gauges(world.store.snapshot(), world.now).beside_room == 1


def test_the_time_to_start_counts_from_the_first_pod():
    world = World(tpu_pool("a", "2x4"), busy=["a-0"])
    world.submit(slices("j"))
    world.now += 3
    world.remove("fill-a-0")
    world.dispatch()
    world.dispatch()
    world.schedule()
    assert list(dispatch(world.store.snapshot(), world.now).waited.values()) == [pytest.approx(3, abs=0.1)]


def shadow_of(policy=None):
    store = cluster_of(tpu_pool("a", "2x4") + tpu_pool("b", "4x4"), busy=["a-0"])
    return Shadow(
        SimpleNamespace(
            synced=SimpleNamespace(is_set=lambda: True),
            preview=lambda workload: evaluate(workload, policy, store.snapshot()),
            view=lambda _: (policy, None),
        ),
        one_topology=False,
    )


@pytest.mark.parametrize(
    ("workload", "policy", "would"),
    [
        (slices("j"), None, "fall_back"),
        (slices("j", annotations=None), policy_of(defaults={"topology": "*"}), "fall_back"),
        (deployment("d", pod_spec("2x2"), 2, ask(topology="*")), None, "fall_back"),
        (slices("j", shape="4x4", annotations=ask(topology="*")), None, "first_choice"),
        (slices("j", 3), None, "wait"),
        (pod("p", pod_spec("2x2"), ask(topology="*")), None, "patch"),
        (slices("j", annotations=ask(topology="3x3")), None, "deny"),
        (slices("j", annotations=None), policy_of(maxChips=4), "deny"),
        (slices("j", annotations=None), policy_of(), ""),
        (job_from(slices("j", annotations=None)), policy_of(defaults={"topology": "*"}), ""),
        (pod_from(job("j", pod_spec("2x2"), 1)), policy_of(maxChips=1), ""),
    ],
)
def test_shadow_mode_admits_everything_untouched_and_counts_each_workload_once(workload, policy, would):
    answers = [shadow_of(policy).answer(phase, review_of(workload)) for phase in ("mutate", "validate")]
    assert [json.loads(each.body)["response"] for each in answers] == [{"uid": "u", "allowed": True}] * 2
    assert [each.would for each in answers] == [would, ""]
    assert (answers[0].log and json.loads(answers[0].log)["would"]) == (would or None)


def test_shadow_mode_admits_even_when_the_evaluator_fails(monkeypatch):
    monkeypatch.setattr("webhook.server.shadow.evaluate", lambda *_: 1 / 0)
    answer = Shadow(None, one_topology=False).answer("mutate", review_of(slices("j")))
    assert json.loads(answer.body)["response"]["allowed"]
