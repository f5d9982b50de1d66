"""What must hold for any workload. Nodes are matched by a model written here, not by the product's own."""

import copy
import itertools
import json

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sandbox.nodes import tpu_pool
from sandbox.workloads import ask, filler, job, jobset, pod, pod_spec
from tests.offline import (
    admit,
    decide,
    feed,
    job_from,
    patched,
    pod_from,
    review_of,
    selector_of,
    template_of,
)
from webhook.core import names
from webhook.core.inventory.store import Store
from webhook.core.providers import tpu
from webhook.core.providers.gke import labels as gke
from webhook.core.providers.tpu import TOPOLOGY
from webhook.core.selectors import PREFERRED, REQUIRED
from webhook.core.tree import without_blanks
from webhook.server.admission import Admission

ABSENT = object()
VALUES = {TOPOLOGY: ["2x2", "2x4", "4x4"], "zone": ["a", "b", "c"], "example.com/tier": ["x", "y"]}
NODES = [
    {key: value for key, value in zip(VALUES, values, strict=True) if value}
    for values in itertools.product(*([*values, None] for values in VALUES.values()))
]


def maybe(filled):
    """A parent in each state that it can arrive in."""
    return st.sampled_from([ABSENT, None, {}]) | filled


def fields(**parts):
    return st.fixed_dictionaries(parts).map(lambda found: {k: v for k, v in found.items() if v is not ABSENT})


def some(values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=3, unique=True)


expressions = st.sampled_from(["zone", "example.com/tier"]).flatmap(
    lambda key: (
        fields(key=st.just(key), operator=st.sampled_from(["In", "NotIn"]), values=some(VALUES[key]))
        | fields(key=st.just(key), operator=st.sampled_from(["Exists", "DoesNotExist"]))
    )
)
terms = fields(matchExpressions=st.sampled_from([ABSENT, None]) | st.lists(expressions, max_size=2), future=st.just(1))
preference = {"weight": 7, "preference": {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}}
node_affinities = fields(
    **{
        REQUIRED: maybe(fields(nodeSelectorTerms=st.none() | st.lists(terms, max_size=3))),
        PREFERRED: st.sampled_from([ABSENT, None, [], [preference]]),
    }
)
affinities = fields(nodeAffinity=maybe(node_affinities), podAntiAffinity=st.sampled_from([ABSENT, {"future": 1}]))
selectors = st.fixed_dictionaries({}, optional={TOPOLOGY: st.just("2x2"), "zone": st.sampled_from(VALUES["zone"])})
metadata = fields(annotations=maybe(st.just({"a/b~c": "kept"})), labels=maybe(st.just({"app": "kept"})))
specs = fields(
    nodeSelector=maybe(selectors),
    affinity=maybe(affinities),
    containers=st.just([{"name": "c", "future": [1], "resources": {"limits": {tpu.RESOURCE: "4"}}}]),
    future=st.just({"kept": None}),
)
lists = st.fixed_dictionaries(
    {TOPOLOGY: some(["2x4", "4x4"]).map(lambda shapes: ["2x2", *shapes])},
    optional={key: some([*VALUES[key], "~"]) for key in ("zone", "example.com/tier")},
)


@st.composite
def workloads(draw):
    wanted = draw(lists)
    constraints = ", ".join(f"{key}={'|'.join(values)}" for key, values in wanted.items() if key != TOPOLOGY)
    annotations = ask(topology="|".join(wanted[TOPOLOGY]), node_constraints=constraints)
    template = draw(fields(metadata=maybe(metadata), spec=specs))
    built = draw(st.sampled_from([pod("", {}), job("", {}, 1), jobset("", {}, 1)]).map(copy.deepcopy))
    if built["kind"] != "Pod":
        template_of(built).clear()
    template_of(built).update(copy.deepcopy(template))
    outer = built["metadata"] = (built["kind"] == "Pod" and template.get("metadata")) or {}
    outer.update(draw(st.sampled_from([{"name": "w"}, {"generateName": "w-"}])))
    outer["annotations"] = (outer.get("annotations") or {}) | annotations
    return built, wanted


def required_terms(spec):
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED) or {}
    return required.get("nodeSelectorTerms") or []


def passes(spec, node, ignoring=()):
    def holds(each):
        value, operator = node.get(each["key"]), each["operator"]
        inside = value in each["values"] if operator in ("In", "NotIn") else value is not None
        return each["key"] in ignoring or inside == (operator in ("In", "Exists"))

    selected = all(key in ignoring or node.get(key) == value for key, value in (spec.get("nodeSelector") or {}).items())
    found = required_terms(spec)
    return selected and (
        not found or any(t.get("matchExpressions") and all(map(holds, t["matchExpressions"])) for t in found)
    )


def baseline_in_affinity(spec, key):
    own = [
        [e for e in t["matchExpressions"] if e["key"] == key] for t in required_terms(spec) if t.get("matchExpressions")
    ]
    single = own and all(each == own[0] for each in own) and len(own[0]) == 1 and own[0][0]["operator"] == "In"
    return own[0][0]["values"][0] if single and len(own[0][0]["values"]) == 1 else None


def routed(case):
    workload, _ = case
    decision = decide(workload)
    assume(decision.allowed)
    return patched(workload, decision)


@settings(max_examples=400)
@given(workloads())
def test_a_node_passes_exactly_when_it_passes_the_users_constraints_and_ours(case):
    workload, wanted = case
    before = template_of(workload)["spec"]
    selector = before.get("nodeSelector") or {}
    in_affinity = {key: baseline_in_affinity(before, key) for key in wanted}
    assume(all(in_affinity[key] in (None, selector[key]) for key in wanted if key in selector))
    others = before | {"nodeSelector": {key: value for key, value in selector.items() if key not in wanted}}
    allowed = {key: {*values, selector.get(key) or in_affinity[key] or values[0]} for key, values in wanted.items()}
    expected = [
        passes(others, node, ignoring=[key for key in wanted if in_affinity[key]])
        and all(node.get(key, "~") in values for key, values in allowed.items())
        for node in NODES
    ]
    decision = decide(workload)
    if decision.allowed:
        after = template_of(patched(workload, decision))["spec"]
        assert [passes(after, node) for node in NODES] == expected
    else:
        assert not any(expected) or "the pod itself selects" in decision.faults[0]


@settings(max_examples=300)
@given(workloads())
def test_a_second_pass_gives_no_patch(case):
    assert decide(routed(case)).patch == []


@given(workloads())
def test_unknown_fields_and_sibling_keys_survive(case):
    before, after = template_of(case[0]), template_of(routed(case))
    for field in ("future", "containers"):
        assert after["spec"][field] == before["spec"][field]
    for part in ("annotations", "labels"):
        assert ((before.get("metadata") or {}).get(part) or {}).items() <= (after["metadata"].get(part) or {}).items()
    assert (after["spec"].get("affinity") or {}).get("podAntiAffinity") == (before["spec"].get("affinity") or {}).get(
        "podAntiAffinity"
    )
    assert (json.dumps(preference) in json.dumps(after)) == (json.dumps(preference) in json.dumps(before))
    if required_terms(before["spec"]) and not any(baseline_in_affinity(before["spec"], key) for key in VALUES):
        assert all(term["future"] for term in required_terms(after["spec"]))


@given(workloads())
def test_children_allow_the_same_nodes_as_their_jobset(case):
    assume(case[0]["kind"] == "JobSet")
    parent = routed(case)
    parent["metadata"]["name"] = "w"
    child = admit(job_from(parent))
    assert [passes(template_of(child)["spec"], node) for node in NODES] == [
        passes(template_of(parent)["spec"], node) for node in NODES
    ]
    assert decide(pod_from(child)).patch == []


@given(workloads())
def test_replacing_the_object_with_its_file_changes_nothing(case):
    assume(case[0]["kind"] != "Pod")
    stored = routed(case)
    assert without_blanks(admit(case[0], old=stored)) == without_blanks(stored)


@given(st.lists(workloads(), min_size=2, max_size=4))
def test_the_servers_cache_never_changes_an_answer(cases):
    shared = Admission(None, False)
    for workload, _ in cases:
        for metadata in (
            {},
            {"name": "other", "labels": {"app": "x"}},
            {"labels": {names.QUEUE: "q"}},
            {"labels": None},
        ):
            body = review_of(workload | {"metadata": workload["metadata"] | metadata})
            assert shared.answer("mutate", body).body == Admission(None, False).answer("mutate", body).body


POOLS = tpu_pool("a", "2x4") + tpu_pool("b", "4x4") + tpu_pool("c", "4x4") + tpu_pool("d", "4x8")
events = st.tuples(st.sampled_from(["add", "add", "remove", "cordon", "fill", "free"]), st.integers(0, len(POOLS) - 1))


@given(st.lists(events, max_size=60), st.booleans())
def test_the_index_finds_room_exactly_when_a_scan_would(history, start_full):
    store, usable, busy = Store(), set(), set()
    for event, index in [("add", index) for index in range(len(POOLS)) if start_full] + history:
        node = copy.deepcopy(POOLS[index])
        if event in ("fill", "free"):
            feed(store, filler(node, "other"), deleted=event == "free")
            (busy.add if event == "fill" else busy.discard)(index)
        else:
            node["spec"]["unschedulable"] = event == "cordon"
            feed(store, node, deleted=event == "remove")
            (usable.add if event == "add" else usable.discard)(index)
    free = usable - busy
    expected = {POOLS[i]["metadata"]["labels"][tpu.sub_slice_label("2x4")] for i in free if i ^ 1 in free}
    found = []
    for name in range(len(expected) + 1):
        gang = job(f"j{name}", pod_spec("2x4"), 2, ask(topology="4x4|4x8"), uid=f"uid-{name}")
        first = admit(pod_from(admit(gang, store.snapshot())), store)
        if gke.NODE_POOL in selector_of(first):
            found.append(selector_of(first).get(tpu.sub_slice_label("2x4"), "a-2x4-0"))
    assert sorted(found) == sorted(expected)
    assert found == sorted(found, key=lambda place: {"a": 0, "b": 1, "c": 1, "d": 2}[place[0]])
