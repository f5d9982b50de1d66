"""A snapshot that follows a real cluster, and decisions whose claims are secured in it."""

import logging
import threading
import time
from functools import partial

from webhook.cluster.api import Api, ApiError
from webhook.cluster.claims import CLAIMS, LEASES, Claims
from webhook.cluster.rescue import JOBS, ROUTED_JOBS, Rescue
from webhook.cluster.watch import Watch, collection_paths, pages
from webhook.core.decision import Decision
from webhook.core.evaluate import evaluate
from webhook.core.inventory.store import NODES, PODS, SOURCES, Snapshot, Source, Store, key_of
from webhook.core.policy.spec import Policy
from webhook.core.tree import Json
from webhook.core.workloads.templates import Workload

# Longer than a watch needs to reconnect, and shorter than most jobs need to change what is free.
STALE_SECONDS = 10.0
# Well inside the API server's wait for a webhook.
CLAIM_SECONDS = 2.0
_TICK_SECONDS = 0.5
_CONTEST_POLL_SECONDS = 0.01
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}

_log = logging.getLogger(__name__)


class WouldBlock(Exception):
    """The decision needs calls to the API server, and the caller cannot wait for them. Nothing has changed."""


def read_cluster(api: Api, *, warden: bool = False) -> tuple[Store, list[str]]:
    """The cluster as it is now, and the optional resources that the caller may not list."""
    store, forbidden = Store(warden=warden), []
    store.note_server_version(api.call("GET", "/version")["gitVersion"])
    for source in SOURCES:
        try:
            for _, _, objects in pages(api, source, collection_paths(source), _UNFINISHED if source is PODS else {}):
                for fields in objects:
                    store.set(source, key_of(fields), fields)
        except ApiError as error:
            if error.status != 403 or source in (NODES, PODS):
                raise
            forbidden.append(source.resource)
    return store, forbidden


class LiveCluster:
    def __init__(self, api: Api, *, one_topology: bool, rescue_after: float | None) -> None:
        self.synced = threading.Event()
        self.lock = threading.Lock()
        self.store = Store(warden=one_topology, rescue=bool(rescue_after))
        self._api = api
        self._stop = threading.Event()
        self._claims = Claims(api, self.store, self.lock)
        self._rescue = Rescue(api, self.lock, rescue_after, self.store) if rescue_after else None
        self._stale = False
        self._without_room: tuple[Snapshot, Snapshot] | None = None
        self._watches = [self._watch(source) for source in SOURCES]
        # A claim on a whole pool can be counted only once the nodes are known, so these start later.
        self._later = [
            Watch(
                api,
                LEASES,
                self.lock,
                self._claims.observe,
                self._claims.names,
                namespace=api.namespace,
                query={"labelSelector": CLAIMS},
            )
        ]
        if self._rescue:
            self._later.append(
                Watch(api, JOBS, self.lock, self._rescue.observe_job, self._rescue.jobs, query=ROUTED_JOBS)
            )

    def start(self) -> None:
        threading.Thread(target=self._run, name="cluster", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def age(self) -> float:
        return max(watch.age() for watch in (*self._watches, self._later[0]))

    def view(self, namespace: str) -> tuple[Policy | None, Snapshot]:
        """What a decision in this namespace rests on. Each stays the same object until it changes."""
        with self.lock:
            return self.store.policy_for(namespace), self._snapshot()

    def preview(self, workload: Workload) -> Decision:
        """Decide, and claim nothing."""
        with self.lock:
            return evaluate(workload, self.store.policy_for(workload.namespace), self._snapshot())

    def decide(self, workload: Workload, blocking: bool = True) -> Decision:
        """Decide, and secure the room. Whoever loses a race for it decides again, knowing the winner's claim."""
        deadline = time.monotonic() + CLAIM_SECONDS
        patience = deadline - CLAIM_SECONDS / 2
        while True:
            with self.lock:
                decision = evaluate(workload, self.store.policy_for(workload.namespace), self._snapshot())
                premature = (
                    "waiting" in decision.wins and time.monotonic() < patience and self.store.gangs.is_contested()
                )
                if not (decision.claims or premature):
                    return decision
                if not blocking:
                    raise WouldBlock
                claims = [self._claims.hold(claim) for claim in decision.claims]
            if not claims:
                time.sleep(_CONTEST_POLL_SECONDS)
                continue
            try:
                if all(self._claims.secure(claim, deadline) for claim in claims):
                    return decision
                if time.monotonic() > deadline:
                    raise TimeoutError
            except (ApiError, TimeoutError) as error:
                _log.warning("could not claim room: %s", str(error) or "the API server is too slow")
                if len(claims) > 1:
                    return decision  # A sized JobSet's claims are only advance bookings: its Jobs make their own.
                with self.lock:
                    snapshot = self.store.snapshot().without_room("its room could not be claimed")
                    return evaluate(workload, self.store.policy_for(workload.namespace), snapshot)
            for claim in claims:
                self._claims.release(claim)

    def _snapshot(self) -> Snapshot:
        snapshot = self.store.snapshot()
        if not self._stale:
            return snapshot
        if self._without_room is None or self._without_room[0] is not snapshot:
            self._without_room = (snapshot, snapshot.without_room("the cluster's state is stale"))
        return self._without_room[1]

    def _watch(self, source: Source) -> Watch:
        receive = self._receive_pod if source is PODS else partial(self.store.set, source)
        query = _UNFINISHED if source is PODS else None
        return Watch(self._api, source, self.lock, receive, partial(self.store.keys, source), query=query)

    def _receive_pod(self, key: str, pod: Json | None) -> None:
        self.store.set(PODS, key, pod)
        if pod and self._rescue:
            self._rescue.observe_pod(pod)

    def _run(self) -> None:
        for watches in (self._watches, self._later):
            for watch in watches:
                threading.Thread(target=watch.run, args=(self._stop,), name="watch", daemon=True).start()
            for watch in watches:
                watch.synced.wait()
        threading.Thread(target=self._keep_house, name="housekeeping", daemon=True).start()
        # On a thread that makes no calls, so that it notices an API server that hangs.
        while not self._stop.wait(_TICK_SECONDS):
            self._stale = self.age() > STALE_SECONDS

    def _keep_house(self) -> None:
        reported = ""
        while not self._stop.is_set():
            try:
                if not self.synced.is_set():
                    version = self._api.call("GET", "/version")["gitVersion"]
                    with self.lock:
                        self.store.note_server_version(version)
                    self.synced.set()
                self._claims.tidy()
                if self._rescue and not self.age():
                    self._rescue.run_once(self.preview, self.decide)
                reported = ""
            except Exception as error:  # Tried again at the next tick.
                if str(error) != reported:
                    reported = str(error)
                    _log.warning(
                        "tidying claims and rescuing Jobs: %s", error, exc_info=not isinstance(error, ApiError)
                    )
            self._stop.wait(_TICK_SECONDS)
