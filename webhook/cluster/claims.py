"""Making a claim binding on every replica.

Each pool has one Lease, which lists the claims on its nodes and is only ever written by compare-and-swap.
Claims of any size and shape in a pool therefore meet in one place, and of two that overlap only one is
written. A group whose pods arrive one by one also has a Lease of its own, written last, which holds one place.
"""

import hashlib
import threading
import time
from collections.abc import Callable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from webhook.cluster.api import Api, ApiError
from webhook.cluster.watch import collection_paths
from webhook.core import names
from webhook.core.gangs import Claim
from webhook.core.inventory.nodes import Node
from webhook.core.inventory.store import Source, Store
from webhook.core.providers.gke import hardware
from webhook.core.tree import Json, get
from webhook.core.workloads.schema import typed

CLAIMS = names.PREFIX + "claims"  # A Lease's label, and the annotation that lists its claims.
LEASES = Source(
    "Lease",
    "coordination.k8s.io",
    ("v1",),
    "leases",
    typed("LeaseFields", {"metadata": {"name": str, "resourceVersion": str, "annotations": {CLAIMS: str}}}),
)

# How long pods get to appear. The Job controller creates at least 10 a second.
_BASE_SECONDS = 20.0
_SECONDS_PER_POD = 0.1
# A claim this near its end is written again, and a Lease idle for this long is deleted.
_MARGIN_SECONDS = 5.0
_WRITE_LOCKS = 64


class _Lease(Struct, frozen=True):
    version: int = 0  # 0 if it does not exist.
    claims: tuple[Claim, ...] = ()


_ABSENT = _Lease()


class Claims:
    def __init__(self, api: Api, store: Store, lock: threading.Lock) -> None:
        self._api = api
        self._store = store
        self._lock = lock
        (self._path,) = collection_paths(LEASES, api.namespace)
        self._leases: dict[str, _Lease] = {}
        self._watched: dict[str, int] = {}  # The version of each that the watch has reached.
        # One writer for a Lease in this process, which would otherwise only conflict with itself.
        self._writers = [threading.Lock() for _ in range(_WRITE_LOCKS)]

    def names(self) -> list[str]:
        return list(self._watched)

    def observe(self, name: str, lease: Json | None) -> None:
        """With the lock held: an event from the watch, which may be behind this process's own writes."""
        if lease is not None:
            self._watched[name] = int(lease["metadata"]["resourceVersion"])
            self._learn(name, lease)
        elif self._watched.pop(name, 0) >= self._leases.get(name, _ABSENT).version:
            for claim in self._leases.pop(name, _ABSENT).claims:
                if claim.expires > time.time():  # Deleted by hand, to free the room.
                    self._store.gangs.release(claim)

    def _learn(self, name: str, lease: Json) -> None:
        gangs, now = self._store.gangs, time.time()
        version = int(lease["metadata"]["resourceVersion"])
        if version <= self._leases.get(name, _ABSENT).version:
            return
        try:
            claims = msgspec.json.decode(
                get(lease, ("metadata", "annotations", CLAIMS)) or "[]", type=tuple[Claim, ...]
            )
        except msgspec.DecodeError:
            claims = ()
        self._leases[name] = _Lease(version, claims)
        for claim in claims:
            if claim.expires > now and not gangs.has_lapsed(claim):
                gangs.hold(claim)
                if claim.shared:
                    self._drop_losers(claim.gang, now)

    def hold(self, claim: Claim) -> Claim:
        """With the lock held: keep this process's other requests off the room while it is being secured."""
        claim = replace(claim, expires=time.time() + _BASE_SECONDS + _SECONDS_PER_POD * claim.pods)
        self._store.gangs.hold(claim)
        return claim

    def secure(self, claim: Claim, deadline: float) -> bool:
        """Write a held claim to its Leases. Safe to repeat, so another request for the gang can finish the job."""
        with self._lock:
            arenas = self._arenas(claim)
        secured = False
        try:
            secured = bool(arenas) and all(self._write(arena, claim, deadline, self._fits) for arena in arenas)
            secured = secured and (
                not claim.shared or self._write(f"gang {claim.gang}", claim, deadline, self._is_sole)
            )
        finally:
            if not secured:
                self.release(claim)
        return secured

    def release(self, claim: Claim) -> None:
        with self._lock:
            self._store.gangs.release(claim)

    def tidy(self) -> None:
        self._renew()
        now = time.time()
        with self._lock:
            self._store.gangs.expire(now)
            idle = {
                name: lease.version
                for name, lease in self._leases.items()
                if all(claim.expires + _MARGIN_SECONDS < now for claim in lease.claims)
            }
        for name, version in idle.items():
            try:
                self._api.call("DELETE", f"{self._path}/{name}", {"preconditions": {"resourceVersion": str(version)}})
            except ApiError as error:
                if error.status not in (404, 409):  # Another replica was first, or it is in use again.
                    raise
            with self._lock:
                if self._leases.get(name, _ABSENT).version == version:
                    del self._leases[name]

    def _renew(self) -> None:
        """Keep the claims of pods that are still waiting in their Leases, for a replica that starts later."""
        with self._lock:
            due = [self.hold(claim) for claim in self._store.gangs.waiting_claims(time.time() + _MARGIN_SECONDS)]
            writes = [(arena, claim) for claim in due for arena in self._arenas(claim)]
        for arena, claim in writes:
            self._write(arena, claim, time.monotonic() + _MARGIN_SECONDS, lambda *_: True)

    def _arenas(self, claim: Claim) -> list[str]:
        hosts = self._store.room.hosts
        return sorted({_arena(hosts[name].node) for name in self._store.gangs.nodes_of(claim) if name in hosts})

    def _fits(self, claim: Claim, _: list[Claim]) -> bool:
        return self._store.gangs.fits(claim)

    def _is_sole(self, claim: Claim, listed: list[Claim]) -> bool:
        return all(each.place == claim.place for each in listed)

    def _drop_losers(self, gang: str, now: float) -> None:
        """Replicas may each have claimed a place for one group. Its own Lease says which stands."""
        gangs = self._store.gangs
        for winner in self._leases.get(_lease_name(f"gang {gang}"), _ABSENT).claims:
            if winner.expires > now and not gangs.has_lapsed(winner):
                for claim in gangs.claims_of(gang):
                    if claim.place != winner.place:
                        gangs.release(claim)

    def _write(self, arena: str, claim: Claim, deadline: float, may: Callable[[Claim, list[Claim]], bool]) -> bool:
        """`may` is asked with the lock held, and given the gang's claims that the Lease has already."""
        name = _lease_name(arena)
        writer = self._writers[hash(name) % _WRITE_LOCKS]
        if not writer.acquire(timeout=_left(deadline)):
            raise TimeoutError
        try:
            while True:
                with self._lock:
                    gangs, lease, now = self._store.gangs, self._leases.get(name, _ABSENT), time.time()
                    live = [each for each in lease.claims if each.expires > now]
                    own = [each for each in live if each.gang == claim.gang and not gangs.has_lapsed(each)]
                    if any(each.place == claim.place and each.expires > now + _MARGIN_SECONDS for each in own):
                        return True
                    if not may(claim, own):
                        return False
                others = [each for each in live if (each.gang, each.place) != (claim.gang, claim.place)]
                if self._swap(name, lease.version, [*others, claim], deadline):
                    return True
        finally:
            writer.release()

    def _swap(self, name: str, version: int, claims: list[Claim], deadline: float) -> bool:
        """Whether the Lease was still at that version. Either way, this process now knows what it holds."""
        metadata = {
            "name": name,
            "labels": {CLAIMS: "v1"},
            "annotations": {CLAIMS: msgspec.json.encode(claims).decode()},
        }
        path = f"{self._path}/{name}"
        method, target = ("PUT", path) if version else ("POST", self._path)
        body = {"metadata": {**metadata, "resourceVersion": str(version)} if version else metadata}
        lease: Json | None
        try:
            lease, swapped = self._api.call(method, target, body, timeout=_left(deadline)), True
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            lease, swapped = self._read(path, deadline), False
        with self._lock:
            if lease is None:
                self._leases.pop(name, None)
            else:
                self._learn(name, lease)
        return swapped

    def _read(self, path: str, deadline: float) -> Json | None:
        try:
            return self._api.call("GET", path, timeout=_left(deadline))
        except ApiError as error:
            if error.status != 404:
                raise
            return None


def _lease_name(arena: str) -> str:
    return "claims-" + hashlib.blake2b(arena.encode(), digest_size=10).hexdigest()


def _arena(node: Node) -> str:
    """No gang spans one-host slices, so those need not queue for their pool's Lease."""
    shape = hardware.clean_shape(node.labels.get(names.TOPOLOGY))
    if shape and hardware.chips_in(shape) <= node.chips:
        return f"node {node.name}"
    return f"pool {node.labels.get(names.NODE_POOL, '')}"


def _left(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left
