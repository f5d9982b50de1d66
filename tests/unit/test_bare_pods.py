"""Applying a bare Pod's file again changes nothing, wherever it has got to."""

import copy
import itertools

import pytest
from msgspec.structs import replace

from sandbox.nodes import tpu_pool
from sandbox.workloads import ask, pod, pod_spec
from tests.offline import QUEUED, SPOT, admit, decide, patched, requiring
from tests.world import World
from webhook.core.providers.tpu import TOPOLOGY
from webhook.core.tree import put

SPECS = [
    pod_spec("2x2"),
    pod_spec(None),
    pod_spec(None, affinity=requiring([(TOPOLOGY, "In", "2x2")])),
    pod_spec(None, affinity=requiring([(TOPOLOGY, "In", "2x2", "2x4")])),
    pod_spec("2x2", affinity=requiring([("zone", "NotIn", "z")])),
    pod_spec("2x2", selector={SPOT: "true"}, tolerations=[{"key": "k", "operator": "Exists"}]),
]
LIST = ask(topology="2x2|2x4")
ASKS = [
    LIST,
    LIST | ask(capacity="spot|on-demand"),
    LIST | ask(accelerator="v6e|v5e"),
    LIST | ask(node_constraints=f"{SPOT}=true|~"),
]


def applied(file, stored, server_side):
    """As kubectl merges the two. Lists are replaced whole, and so is the selector in a server-side apply."""
    spec, written = copy.deepcopy(stored["spec"]), file["spec"]
    spec["nodeSelector"] = ({} if server_side else spec["nodeSelector"]) | written["nodeSelector"]
    for group, lists in written.get("affinity", {}).items():
        spec["affinity"][group] = spec["affinity"].get(group, {}) | lists
    return stored | {"spec": spec | {key: written[key] for key in written.keys() & {"tolerations"}}}


def after_update(new, old):
    return patched(new, decide(new, old=old, user="someone"))["spec"]


@pytest.mark.parametrize("warden", [False, True])
@pytest.mark.parametrize("group", [{}, ask(group="g", group_size="1")], ids=["alone", "in a group"])
@pytest.mark.parametrize("busy", [[], ["a-0"], ["a-0", "b-0", "b-1"]], ids=["first", "second", "asking"])
def test_its_spec_stays_as_stored(busy, group, warden):
    for spec, asked in itertools.product(SPECS, ASKS):
        world, file = (
            World(tpu_pool("a", "2x2") + tpu_pool("b", "2x4"), busy, warden=warden),
            pod("p", spec, asked | group),
        )
        world.store.snapshot = lambda real=world.store.snapshot: replace(real(), autoscaled=True)
        world.submit(copy.deepcopy(file))
        world.wait(7)
        stored = world.pods["p"]
        for server_side in (False, True):
            assert after_update(applied(file, stored, server_side), stored) == stored["spec"]


def test_the_flavor_that_kueue_chose_stays():
    file = pod("p", pod_spec("2x2"), LIST, labels=QUEUED)
    stored = put(admit(file), ("spec", "nodeSelector", TOPOLOGY), "2x4")
    assert after_update(applied(file, stored, False), stored) == stored["spec"]


def test_whoever_holds_it_behind_a_gate_of_their_own_may_narrow_it():
    stored = admit(pod("p", pod_spec("2x2", schedulingGates=[{"name": "example.com/theirs"}]), LIST))
    assert (
        after_update(put(stored, ("spec", "nodeSelector", TOPOLOGY), "2x2"), stored)["nodeSelector"][TOPOLOGY] == "2x2"
    )


def test_a_real_change_to_its_affinity_is_left_for_kubernetes_to_refuse():
    stored = admit(pod("p", pod_spec("2x2", affinity=requiring([("zone", "In", "a")])), LIST))
    new = applied(pod("p", pod_spec("2x2", affinity=requiring([("zone", "In", "b")])), LIST), stored, False)
    assert after_update(new, stored)["affinity"] == new["spec"]["affinity"] != stored["spec"]["affinity"]
