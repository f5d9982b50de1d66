"""The ledger in its Lease: making a booking binding on every replica.

A change takes effect in this process at once, so that its other requests keep off the room, and counts for others once
the Lease has been swapped. One thread writes, and takes along every change that is waiting. A change is void if another
replica got there first, and whoever proposed it decides again.
"""

import logging
import threading
import time
from collections.abc import Callable

from webhook.cluster.api import Api, ApiError
from webhook.cluster.leases import LEASES, swap, version_of
from webhook.cluster.watch import collection_paths, pages
from webhook.core import names
from webhook.core.inventory.ledger import EMPTY_LEDGER, Change, Ledger, ledger_text, read_ledger
from webhook.core.inventory.store import Store
from webhook.core.tree import Json, get

NAME = "toporoute-ledger"
# An object's annotations may come to 256 KiB. Tens of thousands of hosts can be booked and unbound at once.
_MAX_CHARS = 250_000
# How long the pod watch gets to catch up with another replica's. After a restore of etcd it never would.
_CATCH_UP_SECONDS = 2.0
_POLL_SECONDS = 0.002
_RETRY_SECONDS = 0.25
_WRITE_SECONDS = 5.0

_log = logging.getLogger(__name__)


def read_into(store: Store, api: Api) -> None:
    """For a command, which does not know the webhook's namespace."""
    for _, _, leases in pages(api, LEASES, collection_paths(LEASES), {"fieldSelector": f"metadata.name={NAME}"}):
        for stored in map(_ledger_in, leases):
            store.inventory.bookings.notes |= stored.notes
            for gang, booking in stored.bookings.items():
                store.set_booking(gang, booking)


def _ledger_in(lease: Json) -> Ledger:
    return read_ledger(get(lease, ("metadata", "annotations", names.LEDGER)) or "")


class Proposal:
    def __init__(self, change: Change, bound: int) -> None:
        self.change = change
        self.bound = bound  # How many of the gang's pods were bound when it was decided on.
        self.settled = threading.Event()
        self.stands = False
        self.failure = ""  # Set if it is not for losing a race that it does not stand.


class SharedLedger:
    """`observe`, `propose` and `unsettled` are called with the lock held."""

    def __init__(self, api: Api, store: Store, lock: threading.Lock, on_change: Callable[[], None]) -> None:
        self.newest_pod = 0  # The resource version of the latest change to a pod that has been seen.
        self.pods_read_to: Callable[[], int] = lambda: self.newest_pod
        self._api = api
        self._store = store
        self._lock = lock
        self._on_change = on_change
        self._stored = EMPTY_LEDGER
        self._version = self._watched = 0
        self._learnt_at = 0.0
        self._waiting: list[Proposal] = []
        self._by_gang: dict[str, Proposal] = {}
        self._work = threading.Event()

    def observe(self, lease: Json | None) -> None:
        """An event from the watch, which may be behind this process's own writes."""
        if lease is not None:
            self._watched = version_of(lease)
            self._learn(lease)
        elif self._watched >= self._version:
            self._learn(None)

    def propose(self, changes: list[Change]) -> list[Proposal]:
        proposals = [Proposal(change, self._bound(change.key)) for change in changes]
        for proposal in proposals:
            self._waiting.append(proposal)
            self._apply(proposal)
        if proposals:
            self._work.set()
        return proposals

    def unsettled(self, gang: str) -> Proposal | None:
        return self._by_gang.get(gang)

    def run(self, stop: threading.Event) -> None:
        reported = ""
        while not stop.is_set():
            if not self._work.wait(1.0):
                continue
            self._work.clear()
            try:
                self._write_all()
                reported = ""
            except Exception as error:  # If this thread ended, nothing would be booked again.
                with self._lock:
                    self._settle(self._waiting, failure="its booking could not be written")
                if str(error) != reported:
                    reported = str(error)
                    _log.warning("writing the ledger: %s", error, exc_info=not isinstance(error, ApiError))
                stop.wait(_RETRY_SECONDS)

    def _write_all(self) -> None:
        while self._waiting:
            # A booking is dropped when its pods are bound. Its room would look free to one who has not seen them.
            while self.pods_read_to() < self._stored.seen and time.monotonic() < self._learnt_at + _CATCH_UP_SECONDS:
                time.sleep(_POLL_SECONDS)
            with self._lock:
                if self.pods_read_to() < self._stored.seen and time.monotonic() < self._learnt_at + _CATCH_UP_SECONDS:
                    continue
                self._void_those_without_room()
                batch, version = list(self._waiting), self._version
                ledger = self._with(batch)
            if not batch:
                return
            text = ledger_text(ledger)
            if len(text) > _MAX_CHARS and (new := [each for each in batch if each.change.booking]):
                _log.warning("the ledger is full; %d bookings must wait for others to be bound", len(new))
                with self._lock:
                    self._settle(new[len(new) // 2 :], failure="too much is being booked at once")
                time.sleep(_RETRY_SECONDS)
                continue
            body = {"metadata": {"annotations": {names.LEDGER: text}}}
            lease, swapped = swap(self._api, NAME, version, body, _WRITE_SECONDS)
            with self._lock:
                if swapped:
                    self._finish(batch, stands=True)
                self._learn(lease, ledger if swapped else None)

    def _with(self, batch: list[Proposal]) -> Ledger:
        stored, now = self._stored, time.time()
        bookings = dict(stored.bookings)
        notes = {key: note for key, note in stored.notes.items() if note.expires > now}
        seen = stored.seen if self.pods_read_to() >= stored.seen else 0
        for change in (each.change for each in batch):
            if change.note:
                notes[change.key] = change.note
            elif change.booking:
                bookings[change.key] = change.booking
            else:
                bookings.pop(change.key, None)
                seen = max(seen, self.newest_pod)
        return Ledger(1, seen, bookings, notes)

    def _learn(self, lease: Json | None, ledger: Ledger | None = None) -> None:
        if lease is None:
            self._stored, self._version = EMPTY_LEDGER, 0
        elif version_of(lease) > self._version:
            self._stored = ledger or _ledger_in(lease)
            self._version, self._learnt_at = version_of(lease), time.monotonic()
        elif ledger is None:
            return
        self._refresh()

    def _refresh(self) -> None:
        """Make the store show what is stored, and on top of that what still waits and still holds."""
        made = {gang: booking.made for gang, booking in self._stored.bookings.items()}
        done: list[Proposal] = []
        void: list[Proposal] = []
        for proposal in (each for each in self._waiting if not each.change.note):
            change = proposal.change
            result = change.booking.made if change.booking else 0.0
            if made.get(change.key, 0.0) == change.after:
                made[change.key] = result
            else:
                (done if made.get(change.key, 0.0) == result else void).append(proposal)
        self._finish(done, stands=True)
        self._finish(void, stands=False)
        wanted, bookings = self._with(self._waiting), self._store.inventory.bookings
        for gang in [gang for gang in bookings.held if gang not in wanted.bookings]:
            self._store.set_booking(gang, None)
        for gang, booking in wanted.bookings.items():
            self._store.set_booking(gang, booking)
        bookings.notes = wanted.notes
        self._on_change()

    def _void_those_without_room(self) -> None:
        bookings = self._store.inventory.bookings
        for proposal in reversed([each for each in self._waiting if each.change.booking]):
            gang = proposal.change.key
            is_current = self._by_gang.get(gang) is proposal and gang in bookings.held
            if is_current and (self._bound(gang) > proposal.bound or not bookings.fits(gang)):
                self._settle([proposal])

    def _apply(self, proposal: Proposal) -> None:
        change = proposal.change
        if change.note:
            self._store.inventory.bookings.notes[change.key] = change.note
        else:
            self._by_gang[change.key] = proposal
            self._store.set_booking(change.key, change.booking)

    def _settle(self, proposals: list[Proposal], failure: str = "") -> None:
        for proposal in proposals:
            proposal.failure = failure
        self._finish(proposals, stands=False)
        self._refresh()

    def _finish(self, proposals: list[Proposal], stands: bool) -> None:
        finished = set(proposals)
        self._waiting = [each for each in self._waiting if each not in finished]
        for proposal in finished:
            if self._by_gang.get(proposal.change.key) is proposal:
                del self._by_gang[proposal.change.key]
            proposal.stands |= stands
            proposal.settled.set()

    def _bound(self, gang: str) -> int:
        known = self._store.inventory.roster.gangs.get(gang)
        return known.bound if known else 0
