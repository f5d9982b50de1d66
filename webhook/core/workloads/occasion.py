"""All that may differ between two requests for the same workload. `core/repeats.py` relies on there being no other."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import names
from webhook.core.tree import EMPTY, Json, updated
from webhook.core.workloads.devices import NO_DEVICES, Devices


class Occasion(Struct):
    """To read any of it is to say that the decision holds for this request alone."""

    _names: Json = {}
    _index: str | None = None
    _whole: Callable[[], Json] = dict
    _now: float = 0.0
    _devices: Devices = NO_DEVICES
    was_read: bool = False

    def named(self, document: Json) -> Json:
        """With the object's `name` and `generateName`, and the label with a pod's index."""
        self.was_read = True
        named = updated(document, ("metadata",), self._names)
        return named if self._index is None else updated(named, ("metadata", "labels"), {names.JOB_INDEX: self._index})

    def whole(self) -> Json:
        """The object with all its fields. That is slow, and seldom needed."""
        self.was_read = True
        return self._whole()

    def now(self) -> float:
        """In seconds since 1970."""
        self.was_read = True
        return self._now

    def devices(self) -> Devices:
        self.was_read = True
        return self._devices

    def at(self, now: float) -> Occasion:
        return replace(self, _now=now)

    def among(self, devices: Devices) -> Occasion:
        return replace(self, _devices=devices, was_read=False)


def take_occasion(document: Json | None, whole: Callable[[], Json] = dict, now: float = 0.0) -> Occasion:
    """Remove an object's names, and a pod's index in its Job. No decision turns on the annotation that repeats it."""
    metadata = (document or EMPTY).get("metadata") or {}
    index = None
    if "ownerReferences" in metadata:
        (metadata.get("annotations") or {}).pop(names.JOB_INDEX, None)
        index = (metadata.get("labels") or {}).pop(names.JOB_INDEX, None)
    taken = {"name": metadata.pop("name", None), "generateName": metadata.pop("generateName", None)}
    return Occasion(taken, index, whole, now)
