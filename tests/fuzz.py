"""`make fuzz`: coverage-guided fuzzing of the annotation parser and the AdmissionReview path.

A fault is an exception, a hang, a patch that fails to apply, or a second pass that patches again.
Arguments go to libFuzzer; `-runs=N` sets the number of inputs.
"""

import base64
import json
import sys

import atheris
import jsonpatch

with atheris.instrument_imports(include=["webhook.core", "webhook.server.admission", "webhook.server.review"]):
    from sandbox.nodes import gpu_pool, tpu_pool
    from sandbox.workloads import ask, job, jobset, leader_worker_set, pod, pod_spec
    from tests.offline import (
        QUEUED,
        admit,
        cluster_of,
        job_from,
        minimal,
        pod_from,
        policy_of,
        requiring,
        review_of,
        with_template,
    )
    from webhook.core import names
    from webhook.core.inventory.snapshot import Snapshot
    from webhook.core.providers import tpu
    from webhook.core.providers.gke import labels as gke
    from webhook.core.tree import put
    from webhook.core.workloads.kinds import KINDS
    from webhook.server.admission import Admission, BadReview

NODES = tpu_pool("a", "2x4") + tpu_pool("b", "4x4") + tpu_pool("s", "2x2", hosts=2) + gpu_pool("g", 4)
SNAPSHOTS = [
    Snapshot(),
    Snapshot(warden=True),
    cluster_of(NODES, busy=["a-0"]).snapshot(),
    cluster_of(NODES, busy=["a-0", "b-0", "b-2"], warden=True).snapshot(),
]
DEFAULTS = {"topology": "*", "nodeConstraints": "spot=true|~"}
RULES = {"maxOversize": 4, "maxChips": 64, "excludeNodePools": ["a"], "requiredNodeLabels": {"zone": ["a", "b"]}}
POLICIES = [
    None,
    None,
    policy_of(defaults=DEFAULTS),
    policy_of(defaults=DEFAULTS, allowedTopologies=["2x4", "4x4"], **RULES),
]

LIST = ask(topology="2x4|4x4", node_constraints="zone=a|b|~")
GROUP = {"leaderworkerset.sigs.k8s.io/name": "l", "leaderworkerset.sigs.k8s.io/group-index": "0"}
MIXED = jobset("m", pod_spec("2x4"), 2, LIST | {names.EXCLUSIVE: gke.NODE_POOL})
with_template(MIXED, "dynamic", pod_spec("2x4"), 2, ask(dynamic_slicing="true"))
with_template(MIXED, "gpu", pod_spec(accelerator=None, resource="nvidia.com/gpu"))
WRITTEN = [
    *(minimal(kind, LIST) for kind in KINDS),
    pod("p", pod_spec(affinity=requiring([(tpu.TOPOLOGY, "In", "2x2"), ("n", "Gt", "1")], [("zone", "Exists")])), LIST),
    job(
        "j",
        pod_spec("2x4", tolerations=[{"key": "k", "operator": "Exists"}]),
        2,
        LIST | {names.EXCLUSIVE: gke.NODE_POOL},
    ),
    job("g", pod_spec(accelerator="nvidia-gb200", resource="nvidia.com/gpu"), 3, ask(domain="subblock|block")),
    jobset("r", pod_spec("2x4"), None, LIST | ask(resize="true"), replicas=2),
    jobset("q", pod_spec("2x4"), 2, LIST, labels=QUEUED),
    jobset("d", pod_spec("4x4x4", accelerator="tpu7x"), 16, ask(dynamic_slicing="true"), labels=QUEUED),
    MIXED,
    leader_worker_set("l", pod_spec("2x4"), 2, LIST),
]
ROUTED = [admit(each) for each in WRITTEN]
# Pods that carry a wish, and those that have been seated by it.
WISHING = [pod_from(admit(each, SNAPSHOTS[3])) for each in WRITTEN if each["kind"] == "Job"]
SEEDS = [
    *WISHING,
    *(admit(each, SNAPSHOTS[2]) for each in WISHING),
    *WRITTEN,
    *ROUTED,
    *(job_from(each) for each in ROUTED if each["kind"] == "JobSet" and "name" in each["spec"]["replicatedJobs"][0]),
]
SEEDS.append(pod_from(ROUTED[-1], labels=GROUP))
TOKENS = [
    *(
        "|",
        ",",
        "=",
        "~",
        "*",
        " ",
        "\n",
        '"',
        "x",
        "×",
        "0",
        "true",
        "false",
        "auto",
        "subblock",
        "block",
        "host",
        "a",
        "zone",
    ),
    *(
        "1x1",
        "2x2",
        "2x4",
        "4x4",
        "2x2x1",
        "4x4x4",
        "9999x9999x9999",
        "tpu7x",
        "tpu-v5p-slice",
        "In",
        "NotIn",
        "Indexed",
        "Always",
    ),
]
KEYS = [
    value for each in (names, tpu, gke) for name, value in vars(each).items() if name.isupper() and type(value) is str
]
KEYS += [
    "parallelism",
    "completions",
    "suspend",
    "replicas",
    "nodeName",
    "metadata",
    "annotations",
    "labels",
    "spec",
    "affinity",
]


def text(data):
    return "".join(
        data.PickValueInList(TOKENS + KEYS) if data.ConsumeBool() else data.ConsumeUnicodeNoSurrogates(2)
        for _ in range(data.ConsumeIntInRange(0, 6))
    )


def value(data):
    makers = [text, text, lambda data: data.ConsumeIntInRange(-1, 20), lambda data: data.PickValueInList(ODD_VALUES)]
    return data.PickValueInList(makers)(data)


ODD_VALUES = [None, {}, [], True, 1.5, 2**63, 10**30, [None], [{}], {"a": None}, [[]], "4000m"]


def damaged(data, document):
    for _ in range(data.ConsumeIntInRange(0, 4)):
        path, here = (), document
        if data.ConsumeBool():
            path, here = ("metadata", "annotations", data.PickValueInList(list(names.ASKS))), None
            if not isinstance(document.get("metadata"), dict) or not isinstance(
                document["metadata"].get("annotations"), dict
            ):
                continue
        while isinstance(here, dict | list) and here and (not path or data.ConsumeIntInRange(0, 9)):
            step = (
                data.ConsumeIntInRange(0, len(here) - 1) if isinstance(here, list) else data.PickValueInList(list(here))
            )
            path, here = (*path, step), here[step]
        if isinstance(here, dict) and data.ConsumeBool():
            path = (*path, data.PickValueInList(KEYS))
        if isinstance(here, str) and data.ConsumeBool():
            start = data.ConsumeIntInRange(0, len(here))
            document = put(document, path, here[:start] + text(data) + here[start + data.ConsumeIntInRange(0, 8) :])
        elif path[0] not in ("kind", "apiVersion"):
            document = put(document, path, value(data))
    return document


def admitted(server, body):
    """The patched object, or None if there was no patch."""
    response = json.loads(server.answer("mutate", body).body)["response"]
    assert response["allowed"] or response["status"]["message"]
    assert all(warning.isprintable() for warning in response.get("warnings", ()))
    if "patch" not in response:
        return None
    return jsonpatch.apply_patch(
        json.loads(body.decode(errors="replace"))["request"]["object"], json.loads(base64.b64decode(response["patch"]))
    )


def one_input(raw):
    data = atheris.FuzzedDataProvider(raw)
    server = Admission(None, False)
    server._offline = (data.PickValueInList(POLICIES), data.PickValueInList(SNAPSHOTS))
    seed, mode = data.PickValueInList(SEEDS), data.ConsumeIntInRange(0, 9)
    document = damaged(data, seed)
    update = (
        {"operation": "UPDATE", "oldObject": damaged(data, data.PickValueInList([seed, *ROUTED]))} if mode < 3 else {}
    )
    body = review_of(document, **update)
    if mode == 9:
        start = data.ConsumeIntInRange(0, len(body))
        body = body[:start] + data.ConsumeBytes(8) + body[start + data.ConsumeIntInRange(0, 8) :]
    try:
        server.answer("validate", body)
        result = admitted(server, body)
        if result and 3 <= mode < 9 and seed in WRITTEN:
            assert admitted(server, review_of(result)) is None, "a second pass patched again"
    except BadReview:
        assert mode == 9
    except Exception:
        print(f"policy {POLICIES.index(server._offline[0])}, snapshot {SNAPSHOTS.index(server._offline[1])}: {body!r}")
        raise


if __name__ == "__main__":
    atheris.Setup(
        [sys.argv[0], "-runs=1000000", "-timeout=5", "-seed=1", "-exact_artifact_path=/dev/null", *sys.argv[1:]],
        one_input,
    )
    atheris.Fuzz()
