"""Keeping what was decided, since a sweep submits one manifest under many names, and so does a Job.

The key is all that the evaluator was given, but for the request's `Occasion`. Stages are typed to see only the
cluster's `Facts`, and reach its room through that occasion. So a decision that did not read it would come again.
"""

import msgspec
from msgspec.structs import astuple

from webhook.core.inventory.snapshot import Snapshot
from webhook.core.policy.spec import Policy
from webhook.core.workloads.request import Workload

_MAX_BYTES = 8 << 20
_ENTRY_BYTES = 600

Key = tuple[bytes, Policy | None, Snapshot]
_encode = msgspec.json.Encoder().encode


def key_of(workload: Workload, policy: Policy | None, snapshot: Snapshot) -> Key | None:
    """None for a request that is unlikely to come again."""
    if workload.old is not None or workload.unreadable:
        return None
    kind, *given, _occasion, _cloud_of_the_snapshot, _owner_in_the_object = astuple(workload)
    return _encode((kind.name, given)), policy, snapshot


class Repeats[Kept]:
    def __init__(self) -> None:
        self._kept: dict[Key | None, Kept] = {}
        self._bytes = 0

    def get(self, key: Key | None) -> Kept | None:
        return self._kept.get(key)

    def keep(self, key: Key, kept: Kept, size: int) -> None:
        self._bytes += len(key[0]) + size + _ENTRY_BYTES
        if self._bytes > _MAX_BYTES:
            self._kept.clear()
            self._bytes = 0
        else:
            self._kept[key] = kept
