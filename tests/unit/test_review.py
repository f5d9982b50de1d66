import base64
import json
import subprocess
import sys

import pytest

from sandbox.workloads import ask, job, jobset, pod, pod_spec
from tests.offline import decide, policy_of, requiring, review_of
from webhook.server import admission
from webhook.server.admission import Admission, BadReview
from webhook.server.review import encode_response, reply

ANNOTATED = pod("p", pod_spec("2x2"), ask(topology="4x4"))


def respond(body, phase="mutate"):
    reply = json.loads(Admission(None, False).answer(phase, body).body)
    assert (reply["apiVersion"], reply["kind"]) == ("admission.k8s.io/v1", "AdmissionReview")
    return reply["response"]


def test_a_patch_comes_with_its_type_and_the_uid():
    response = respond(review_of(ANNOTATED, uid='odd "uid"'))
    assert (response["uid"], response["allowed"], response["patchType"]) == ('odd "uid"', True, "JSONPatch")
    assert {"op": "remove", "path": "/spec/nodeSelector/cloud.google.com~1gke-tpu-topology"} in json.loads(
        base64.b64decode(response["patch"])
    )


@pytest.mark.parametrize(
    "body",
    [
        review_of(pod("p", pod_spec("2x2"))),
        review_of(ANNOTATED | {"kind": "Widget", "spec": {"template": 7}}),
        review_of(ANNOTATED | {"apiVersion": "example.com/v1"}),
        review_of(ANNOTATED, operation="DELETE", object=None),
        review_of(ANNOTATED, operation="UPDATE", oldObject=ANNOTATED),
        review_of(ANNOTATED, subResource="status"),
    ],
    ids=["unannotated", "unknown kind", "another group", "delete", "pod update", "subresource"],
)
def test_everything_else_is_allowed_untouched(body):
    assert respond(body) == {"uid": "u", "allowed": True}


def test_a_denial_has_a_message_and_no_patch():
    response = respond(review_of(pod("p", pod_spec("2x2"), ask(topology="4x4|"))))
    assert (response["allowed"], response["status"]["code"], "patch" in response) == (False, 403, False)
    assert "remove the extra '|'" in response["status"]["message"]


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"{}", b"\xff", b'{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview"}', b'{"a":' * 100_000],
    ids=lambda body: repr(body[:12]),
)
def test_a_body_that_is_no_review_is_refused(body):
    with pytest.raises(BadReview):
        respond(body)


def test_bad_bytes_in_a_field_that_is_read_late_are_refused_too():
    body = review_of(pod("p", pod_spec("2x2"), ask(accelerator="v6e|v5e")))
    assert respond(body)["allowed"]
    with pytest.raises(BadReview):
        respond(body.replace(b"python:3.12", b"python:\xff"))


def test_the_log_line_is_one_json_object_without_env_values():
    workload = pod("", pod_spec("2x2"), ask(topology="4x4\n\x1b|"), generateName="a\nb-")
    workload["spec"]["containers"][0]["env"] = [{"name": "TOKEN", "value": "hunter2"}]
    (line,) = Admission(None, False).answer("mutate", review_of(workload)).log.splitlines()
    assert {"kind": "Pod", "name": "a\nb-", "outcome": "denied"}.items() <= json.loads(line).items()
    assert b"hunter2" not in line


@pytest.mark.parametrize(
    ("change", "evaluations"),
    [
        ({"name": "other"}, 1),
        ({"finalizers": ["outside-the-schema"]}, 1),
        ({"name": None, "generateName": "p-"}, 1),
        ({"labels": {"example.com/any": "x"}}, 2),
        ({"ownerReferences": [{"uid": "1"}]}, 2),
    ],
    ids=str,
)
def test_a_workload_is_evaluated_again_if_any_decoded_field_but_its_name_differs(monkeypatch, change, evaluations):
    evaluate, seen = admission.evaluate, []
    monkeypatch.setattr(admission, "evaluate", lambda *given: seen.append(given) or evaluate(*given))
    shared = Admission(None, False)
    for metadata in ({}, change):
        shared.answer("mutate", review_of(ANNOTATED | {"metadata": ANNOTATED["metadata"] | metadata}))
    assert len(seen) == evaluations


def test_an_answer_that_follows_from_the_name_is_not_given_to_another_name():
    shared = Admission(None, False)
    bodies = [review_of(job(name, pod_spec("2x4"), 2, ask(topology="2x4|4x4"))) for name in ("a", "b")]
    first, second = (shared.answer("mutate", body).body for body in bodies)
    assert first != second == Admission(None, False).answer("mutate", bodies[1]).body


def repeated(spec, templates, annotations):
    workload = jobset("j", spec, 1, annotations)
    workload["spec"]["replicatedJobs"] *= templates
    return workload


MANY_TERMS = requiring(*[[(f"key-{index}", "Exists")] for index in range(64)])
ANY_TOPOLOGY = ask(topology="*")
PAST_A_LIMIT = {
    "over 256 templates": repeated({}, 257, ANY_TOPOLOGY),
    "over 128 keys": pod("p", pod_spec("2x2", selector={f"k{n}": "v" for n in range(200_000)}), ANY_TOPOLOGY),
    "over 64 terms": pod("p", pod_spec("2x2", affinity=requiring(*[[("k", "Exists")]] * 65)), ANY_TOPOLOGY),
    "come to over 512 KiB": pod(
        "p", pod_spec("2x2", affinity=requiring([("k", "In", *["v"] * 500_000)])), ANY_TOPOLOGY
    ),
    "over 512 KiB; use fewer": repeated(pod_spec("2x2x1", accelerator="tpu7x", affinity=MANY_TERMS), 100, ANY_TOPOLOGY),
}


@pytest.mark.parametrize("expected", PAST_A_LIMIT)
def test_a_review_past_a_limit_is_denied_under_a_cap_on_memory_and_time(expected):
    script = (
        "import sys; from webhook.server.admission import Admission;"
        "print(Admission(None, False).answer('mutate', sys.stdin.buffer.read()).body)"
    )
    command = ["bash", "-c", 'ulimit -v 1000000 -t 10; exec "$@"', "-", sys.executable, "-c", script]
    printed = subprocess.run(command, input=review_of(PAST_A_LIMIT[expected]), capture_output=True, check=True).stdout
    assert expected.encode() in printed


@pytest.mark.parametrize("action", ["Audit", "Warn"])
def test_a_tolerated_violation_is_an_audit_annotation_and_only_under_warn_a_warning(action):
    policy = policy_of(action, allowedTopologies=["2x2"])
    decision = decide(pod("p", pod_spec("4x4")), None, policy, purpose="validate")
    response = json.loads(reply("u", encode_response(decision, policy)))["response"]
    assert (response["allowed"], "warnings" in response) == (True, action == "Warn")
    assert "rule allowedTopologies" in response["auditAnnotations"]["violations"]
