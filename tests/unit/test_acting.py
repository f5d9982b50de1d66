"""Waking a Job, with an API server that fails."""

import threading

import pytest

from sandbox.waiting import wait_for
from tests.placing import POOLS, gang
from tests.world import World
from webhook.cluster.acting import Actor
from webhook.cluster.api import ApiError
from webhook.core.placement.dispatch import dispatch
from webhook.core.placement.orders import Remake


class Recording:
    def __init__(self, failing):
        self.calls, self._failing = [], failing
        self.is_up = threading.Event()

    def call(self, method, path, body, **_):
        self.is_up.wait()
        name = body[-1]["op"] if isinstance(body, list) else method
        self.calls.append(name)
        if self.calls.count(name) == 1 and name == self._failing:
            raise ApiError(500, "try again")


@pytest.mark.parametrize(("failing", "removals"), [(None, 1), ("add", 1), ("remove", 2)])
def test_the_deadline_is_set_after_the_last_deletion_and_taken_back_whatever_fails(failing, removals):
    world = World(POOLS[:2], busy=["a-0"])
    world.submit(gang())
    world.wait(7)
    world.remove("fill-a-0")
    for change in dispatch(world.store.snapshot(), world.now).changes:
        world.store.set_booking(change.key, change.booking)
    api = Recording(failing)
    actor = Actor(api, lambda: None)
    remakes = [
        action for _, action in dispatch(world.store.snapshot(), world.now).actions if isinstance(action, Remake)
    ]
    for action in remakes:
        actor.submit(action)
    api.is_up.set()
    wait_for(lambda: api.calls.count("remove") == removals, "the deadline to be taken back")
    actor.stop()
    assert api.calls == ["DELETE", "DELETE", "add", *["remove"] * removals]
