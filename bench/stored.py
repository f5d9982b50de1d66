"""The pods and Jobs that the stand-in holds beside its fleet, and the writes that toporoute makes to them."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import jsonpatch

from bench.workloads import SERIAL, compact
from sandbox.client import Object

_VERSION = "RESOURCEVERSION"
_DELETE_FROM = "$deleteFromPrimitiveList/"


class Stored:
    """`announce` takes a resource, the type of a watch event, and its object."""

    def __init__(self, versions: Iterator[int], announce: Callable[[str, str, bytes], None]) -> None:
        self.texts: dict[tuple[str, str], bytes] = {}  # By resource and name.
        self._versions = versions
        self._announce = announce

    def put(self, obj: Object, numbers: range = range(1)) -> None:
        """Stores a copy for each number, with that in place of SERIAL."""
        resource, name = obj["kind"].lower() + "s", obj["metadata"]["name"]
        text = compact(obj | {"metadata": obj["metadata"] | {"resourceVersion": _VERSION}}).decode()
        for serial in (f"{number:0{len(SERIAL)}}" for number in numbers):
            key = resource, name.replace(SERIAL, serial)
            change = "MODIFIED" if key in self.texts else "ADDED"
            self.texts[key] = text.replace(SERIAL, serial).replace(_VERSION, str(next(self._versions))).encode()
            self._announce(resource, change, self.texts[key])

    def patch(self, resource: str, name: str, patch: Object | list[Object]) -> None:
        old = json.loads(self.texts[resource, name])
        if isinstance(patch, list):  # No other writer can make one of its tests fail.
            self.put(jsonpatch.apply_patch(old, [each for each in patch if each["op"] != "test"]))
        else:
            self.put(patched(old, patch))

    def delete(self, resource: str, name: str) -> None:
        last = patched(json.loads(self.texts.pop((resource, name))), {"metadata": {"resourceVersion": self._next()}})
        self._announce(resource, "DELETED", compact(last))

    def _next(self) -> str:
        return str(next(self._versions))


def patched(old: Any, patch: Any) -> Any:
    """A merge patch, with the two directives of a strategic one that take items out of a list."""
    if isinstance(patch, list) and (
        gone := [each["name"] for each in patch if isinstance(each, dict) and "$patch" in each]
    ):
        return [each for each in old or () if each["name"] not in gone]
    if not isinstance(patch, dict):
        return patch
    new = dict(old or {})
    for key, value in patch.items():
        if (field := key.removeprefix(_DELETE_FROM)) != key:
            new[field] = [each for each in new.get(field, ()) if each not in value]
        elif value is None:
            new.pop(key, None)
        else:
            new[key] = patched(new.get(key), value)
    return new
