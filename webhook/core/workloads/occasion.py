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
    _whole: Callable[[], Json] = dict
    _now: float = 0.0
    _devices: Devices = NO_DEVICES
    was_read: bool = False

    def named(self, document: Json) -> Json:
        """With the object's `name` and `generateName`."""
        self.was_read = True
        return updated(document, ("metadata",), self._names)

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

    def at(self, now: float) -> "Occasion":
        return replace(self, _now=now)

    def among(self, devices: Devices) -> "Occasion":
        return replace(self, _devices=devices, was_read=False)


def take_names(document: Json | None) -> Json:
    """Remove an object's names and give them. A pod's index in its Job goes too, since no decision turns on it."""
    metadata = (document or EMPTY).get("metadata")
    if not metadata:
        return EMPTY
    for field in ("annotations", "labels") if "ownerReferences" in metadata else ():
        (metadata.get(field) or {}).pop(names.JOB_INDEX, None)
    return {"name": metadata.pop("name", None), "generateName": metadata.pop("generateName", None)}
