"""The claims that 0.1.0 keeps in Leases. During an upgrade its replicas run beside ours, and their room is not ours."""

import time

import msgspec
from msgspec import Struct

from webhook.core import names
from webhook.core.inventory.room import Room
from webhook.core.tree import Json, get
from webhook.core.workloads.amounts import Load


class _Claim(Struct):
    chips_on: dict[str, int] = {}  # By node name.
    whole: tuple[str, str] | None = None  # Or every node with this label and value.
    expires: float = 0.0


class _Lease(Struct):
    version: str
    chips_on: list[tuple[str, int]]
    expires: float


class Claims:
    """Called with the lock held."""

    def __init__(self, room: Room) -> None:
        self._room = room
        self._leases: dict[str, _Lease] = {}

    def observe(self, name: str, lease: Json | None) -> None:
        if before := self._leases.pop(name, None):
            self._count(before, -1)
        if not (lease and (text := get(lease, ("metadata", "annotations", names.CLAIMS)))):
            return
        try:
            claims = [each for each in msgspec.json.decode(text, type=list[_Claim]) if each.expires > time.time()]
        except msgspec.DecodeError:
            claims = []
        held = [item for claim in claims for item in self._nodes_of(claim).items()]
        expires = max((claim.expires for claim in claims), default=0.0)
        self._leases[name] = _Lease(lease["metadata"]["resourceVersion"], held, expires)
        self._count(self._leases[name], 1)

    def expired(self) -> dict[str, str]:
        """Give back the room of those that have run out, and return their Leases' names and versions."""
        over = {name: lease for name, lease in self._leases.items() if lease.expires < time.time()}
        for name, lease in over.items():
            self._count(lease, -1)
            del self._leases[name]
        return {name: lease.version for name, lease in over.items()}

    def _nodes_of(self, claim: _Claim) -> dict[str, int]:
        level = self._room.level(claim.whole[0]) if claim.whole else None
        domain = level.domains.get(claim.whole[1]) if level and claim.whole else None
        return {name: host.node.chips for name, host in domain.hosts.items()} if domain else claim.chips_on

    def _count(self, lease: _Lease, sign: int) -> None:
        for node, chips in lease.chips_on:
            self._room.take(node, Load(chips), sign)
