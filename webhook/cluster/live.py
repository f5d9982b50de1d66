"""A snapshot that follows a real cluster, and decisions whose bookings are secured in it."""

import contextlib
import logging
import threading
import time
from functools import partial

from msgspec.structs import replace

from webhook.cluster import leader, ledger, scaling
from webhook.cluster.api import Api, ApiError
from webhook.cluster.claims import Claims
from webhook.cluster.dispatching import Dispatcher
from webhook.cluster.leases import LEASES, lease_path, version_of
from webhook.cluster.watch import Watch, collection_paths, pages
from webhook.core.decision import Decision
from webhook.core.evaluate import evaluate
from webhook.core.inventory.snapshot import Snapshot
from webhook.core.inventory.sources import CLAIMS, JOBS, NODES, PODS, SOURCES, Source, key_of
from webhook.core.inventory.store import Store
from webhook.core.policy.spec import Policy
from webhook.core.tree import Json
from webhook.core.workloads.kinds import Kind
from webhook.core.workloads.request import Workload
from webhook.tools.gauges import Gauges, gauges

# Longer than a watch needs to reconnect, and shorter than most jobs need to change what is free.
STALE_SECONDS = 10.0
# Well inside the API server's wait for a webhook. After this a pod is gated, and the dispatcher books it.
BOOKING_SECONDS = 2.0
# A controller's own watch may stay down this long after an outage: client-go backs off for up to 30 s, with jitter.
_RECOVERY_SECONDS = 60.0
_CLOCK_SLACK_SECONDS = 2.0
_EARLY_SECONDS = 0.25
# A list of a kind whose conversion webhook hangs can take a minute to fail.
_OPTIONAL_SECONDS = 3.0
_POLL_SECONDS = 0.005
_TICK_SECONDS = 0.2

_log = logging.getLogger(__name__)


def read_cluster(api: Api, store: Store) -> tuple[Store, list[str]]:
    """The cluster as it is now, and the optional resources that the caller may not list."""
    forbidden, now = [], time.time()
    store.note_server_version(api.call("GET", "/version")["gitVersion"])
    for source in SOURCES:
        try:
            for _, _, objects in pages(api, source, collection_paths(source), source.query):
                store.inventory.knows_claims |= source is CLAIMS
                for fields in objects:
                    store.set(source, key_of(fields), fields, 0.0 if source is NODES else now)
        except ApiError as error:
            if (error.status != 403 and not source.is_optional) or source in (NODES, PODS):
                raise
            forbidden.append(source.resource)
    try:
        ledger.read_into(store, api)
    except ApiError as error:
        if error.status != 403:
            raise
        forbidden.append(LEASES.resource)
    return store, forbidden


class LiveCluster:
    def __init__(self, api: Api, *, one_topology: bool, rescue_after: float, shadow: bool = False) -> None:
        """In `shadow` mode it only watches."""
        self.synced = threading.Event()
        self.lock = threading.Lock()
        # Requests queue here first. However many they are, the watches and the dispatcher wait behind only one.
        self._turnstile = threading.Lock()
        self.store = Store(warden=one_topology, rescue_after=rescue_after)
        self.store.inventory.knows_claims = True
        self._api = api
        self._shadow = shadow
        self._stop, self._changed = threading.Event(), threading.Event()
        self._ledger = ledger.SharedLedger(api, self.store, self.lock, self._changed.set)
        self._leader = leader.Leader(api)
        self._claims = Claims(self.store.inventory.room)
        self.dispatcher = Dispatcher(api, self.lock, self._ledger, self._changed)
        self._stale = False
        self._outage: float | None = None
        self._unsure: tuple[Snapshot, Snapshot] | None = None
        self._leases: set[str] = set()
        self._watches = {source.kind: self._watch(source) for source in SOURCES}
        self._ledger.pods_read_to = self._watches[PODS.kind].position
        # A booking can be counted only once the nodes and pods are known, so this starts later.
        self._lease_watch = Watch(api, LEASES, self.lock, (self._receive_lease, self._leases.copy), api.namespace)

    def start(self) -> None:
        threading.Thread(target=self._run, name="cluster", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()
        self._leader.resign()

    def age(self) -> float:
        needed = (self._watches[source.kind] for source in SOURCES if not source.is_optional)
        return max(watch.age() for watch in (*needed, self._lease_watch))

    def view(self, namespace: str) -> tuple[Policy | None, Snapshot]:
        """What a decision in this namespace rests on. Each stays the same object until it changes."""
        with self._turnstile, self.lock:
            return self.store.policy_for(namespace), self._snapshot()

    def holds(self, gang: str, made: float) -> bool:
        """Whether that is still the gang's booking, and no change to it is on its way."""
        with self._turnstile, self.lock:
            held = self.store.inventory.bookings.held.get(gang)
            return held is not None and held.booking.made == made and not self._ledger.unsettled(gang)

    def gauges(self) -> Gauges | None:
        with self._turnstile, self.lock:
            return gauges(self.store.snapshot(), time.time()) if self.synced.is_set() else None

    def preview(self, workload: Workload) -> Decision:
        """Decide, and book nothing."""
        with self._turnstile, self.lock:
            return self._evaluate(workload, self._snapshot())

    def decide(self, workload: Workload) -> Decision:
        decision = self._secured(workload)
        for event in decision.events:
            self.dispatcher.teller.submit(event)
        return decision

    def judge_scale(self, kind: Kind, namespace: str, name: str, replicas: int, user: str) -> Decision:
        return self.preview(scaling.as_update(self._api, kind, namespace, name, replicas, user))

    def _secured(self, workload: Workload) -> Decision:
        """Decide, and secure the room. Whoever loses a race for it decides again, knowing the winner's booking."""
        began, failure = time.monotonic(), ""
        while not failure:
            with self._turnstile, self.lock:
                decision = self._evaluate(workload, self._snapshot())
                awaited = self._ledger.unsettled(decision.relies_on)
                is_early = decision.is_early and time.monotonic() - began < _EARLY_SECONDS
                if not (decision.changes or awaited or is_early):
                    return decision
                mine = [] if awaited else self._ledger.propose(decision.changes)
            if is_early:
                time.sleep(_POLL_SECONDS)
            for proposal in [awaited] if awaited else mine:
                settled = proposal.settled.wait(began + BOOKING_SECONDS - time.monotonic())
                failure = failure or (proposal.failure if settled else "the API server is slow to take its booking")
            if mine and all(proposal.stands for proposal in mine):
                return decision
            if time.monotonic() - began > BOOKING_SECONDS:
                failure = failure or "others were booked first"
        with self._turnstile, self.lock:
            return self._evaluate(workload, replace(self.store.snapshot(), unsure=failure))

    def _evaluate(self, workload: Workload, snapshot: Snapshot) -> Decision:
        return evaluate(workload.at(time.time()), self.store.policy_for(workload.namespace), snapshot)

    def _snapshot(self) -> Snapshot:
        snapshot = self.store.snapshot()
        if not self._stale:
            return snapshot
        if self._unsure is None or self._unsure[0] is not snapshot:
            self._unsure = (snapshot, replace(snapshot, unsure="the cluster's state is stale"))
        return self._unsure[1]

    def _to_dispatch(self) -> Snapshot | None:
        """Pods are deleted only on the word of watches that are current."""
        vital = (*(self._watches[source.kind] for source in (NODES, PODS, JOBS)), self._lease_watch)
        return self.store.snapshot() if self._leader.leads and not any(watch.age() for watch in vital) else None

    def _watch(self, source: Source) -> Watch:
        return Watch(self._api, source, self.lock, (partial(self._receive, source), partial(self.store.keys, source)))

    def _receive(self, source: Source, key: str, fields: Json | None) -> None:
        if self.store.set(source, key, fields, time.time()) and not self.store.inventory.is_at_rest:
            self._changed.set()
        if source is PODS and fields:
            self._ledger.newest_pod = max(self._ledger.newest_pod, version_of(fields))

    def _receive_lease(self, name: str, lease: Json | None) -> None:
        self._leases.add(name) if lease else self._leases.discard(name)
        if name == ledger.NAME:
            self._ledger.observe(lease)
        elif name == leader.NAME:
            self._leader.observe(lease)
        else:
            self._claims.observe(name, lease)

    def _run(self) -> None:
        for watches in (list(self._watches.values()), [self._lease_watch]):
            for watch in watches:
                threading.Thread(target=watch.run, args=(self._stop,), name="watch", daemon=True).start()
            for watch in watches:
                watch.synced.wait(_OPTIONAL_SECONDS if watch.source.is_optional else None)
        dispatch = partial(self.dispatcher.run, current=self._to_dispatch)
        for name, work in (("ledger", self._ledger.run), ("dispatch", dispatch), ("housekeeping", self._keep_house)):
            threading.Thread(target=work, args=(self._stop,), name=name, daemon=True).start()
        # On a thread that makes no calls, so that it notices an API server that hangs.
        while not self._stop.wait(_TICK_SECONDS):
            self._stale = self.age() > STALE_SECONDS
            self._follow_outage()

    def _follow_outage(self) -> None:
        refused_at, outage = self._watches[PODS.kind].refused_at or 0.0, None
        is_recent = time.time() - refused_at < _RECOVERY_SECONDS
        if is_recent and self.store.controllers_saw < refused_at + _CLOCK_SLACK_SECONDS:
            outage = self._outage or refused_at - _CLOCK_SLACK_SECONDS
        if outage != self._outage:
            self._outage = outage
            with self.lock:
                self.store.note_outage(outage)
            self._changed.set()

    def _keep_house(self, stop: threading.Event) -> None:
        reported = ""
        while not stop.is_set():
            try:
                if not self.synced.is_set():
                    version = self._api.call("GET", "/version")["gitVersion"]
                    with self.lock:
                        self.store.note_server_version(version)
                    self.synced.set()
                with self.lock:
                    self.store.inventory.roster.forget(time.time())
                if not self._shadow:  # A replica that never leads never dispatches.
                    self._leader.campaign()
                    self._drop_old_claims()
                reported = ""
            except Exception as error:  # Tried again at the next tick.
                if str(error) != reported:
                    reported = str(error)
                    _log.warning("keeping the Leases: %s", error, exc_info=not isinstance(error, ApiError))
            stop.wait(_TICK_SECONDS)

    def _drop_old_claims(self) -> None:
        with self.lock:
            expired = self._claims.expired()
        for name, version in expired.items():
            with contextlib.suppress(ApiError):  # Another replica was first, or it is in use again.
                self._api.call("DELETE", lease_path(self._api, name), {"preconditions": {"resourceVersion": version}})
