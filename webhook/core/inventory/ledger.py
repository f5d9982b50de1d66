"""The ledger: the bookings whose pods are not all bound yet, and what must be remembered between two tries.

All replicas share one, and change it by compare-and-swap. So a booking of any size is made by a single write, whole or
not at all. It is a stored format: add fields with defaults, and change none.
"""

import base64
import zlib
from typing import Literal

import msgspec
from msgspec import Struct

from webhook.core.workloads.amounts import Load
from webhook.core.workloads.ask import Values
from webhook.core.workloads.membership import Subject

Place = dict[str, Values]  # The node labels that a slice's pods are held to.
Seats = tuple[tuple[str, int, int], ...]  # A node, which of `Booking.loads`, and how many such pods.


class Spot(Struct, frozen=True, array_like=True):
    """Where one slice goes. The scheduler may use any hosts of the place; the seats are how room is counted."""

    slice: int
    place: Place
    own: str | None  # The TPU shape that it runs as.
    seats: Seats

    @property
    def pods(self) -> int:
        return sum(count for _, _, count in self.seats)


class Booking(Struct, frozen=True, omit_defaults=True):
    gang: str
    made: float  # When. Its pods carry this, which tells them from those of an earlier booking.
    subject: Subject
    lineage: str
    spots: tuple[Spot, ...]
    loads: tuple[Load, ...]
    words: str  # The decision line.
    rank: int = 1  # Of its choice.
    whole: bool = True  # If not, it is for the pods that a running gang lacks.
    replaces: bool = False  # The bound pods of its lineage are all about to go.
    late: bool = False  # Some of its pods come only once others are ready.
    over: int | None = None  # It counts on the scheduler to evict pods below this priority.
    reclaims: tuple[str, ...] = ()  # The borrowers that are to be stopped for it.
    marks: tuple[str, ...] = ()  # The domains that its pods' anti-affinity to each other takes up.
    # For a pod that is a gang by itself: the owner whose next pod may take this over, and its place in line.
    heir: str = ""
    since: float = 0.0


class Note(Struct, frozen=True, omit_defaults=True):
    """What outlives a gang's pods when they are made again."""

    expires: float
    since: float
    turn: int = 0  # Which choice the autoscaler is to be asked for.
    tries: int = 0
    until: float = 0.0  # The rest holds until then.
    avoid: tuple[Place, ...] = ()
    failed: float = 0.0  # The booking whose pods must not stay.
    incomplete: bool = False  # Some pods never came, so wait for all of them.


class Change(Struct, frozen=True):
    """A booking made or ended, or a note written. It is void if what it was decided on has changed since."""

    key: str
    booking: Booking | None = None
    note: Note | None = None  # With a note, the key's booking stays as it is.
    after: float = 0.0  # The booking that it ends or replaces.


class Ledger(Struct, frozen=True, omit_defaults=True):
    v: Literal[1]
    # Bookings are dropped once their pods are bound. A writer must have seen the pods up to this resource version.
    seen: int = 0
    bookings: dict[str, Booking] = {}
    notes: dict[str, Note] = {}


EMPTY_LEDGER = Ledger(1)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Ledger).decode


def ledger_text(ledger: Ledger) -> str:
    """Node names repeat each other, and compress to about a tenth."""
    return base64.b64encode(zlib.compress(_encode(ledger), 3)).decode()


def read_ledger(text: str) -> Ledger:
    """One that is damaged reads as empty. Gangs that were in it are then booked again."""
    try:
        return _decode(zlib.decompress(base64.b64decode(text)))
    except ValueError, zlib.error, msgspec.DecodeError:
        return EMPTY_LEDGER


def place_text(place: Place) -> str:
    """In the syntax of toporoute.dev/node-constraints."""
    lists = (f"{key}={'|'.join(value or '~' for value in values)}" for key, values in place.items())
    return ",".join(lists) or "any"


def read_place(text: str) -> Place:
    pairs = (pair.partition("=") for pair in text.split(","))
    return {
        key: tuple(None if value == "~" else value for value in values.split("|"))
        for key, equals, values in pairs
        if equals
    }
