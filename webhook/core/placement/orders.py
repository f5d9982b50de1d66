"""What the dispatcher returns. It is all data: the caller does whatever has an effect."""

import math

from msgspec import Struct

from webhook.core.inventory.jobs import Job
from webhook.core.inventory.ledger import Change, Place
from webhook.core.inventory.pods import Member, Seat
from webhook.core.placement.line import Served
from webhook.core.tree import Json
from webhook.core.workloads.membership import Subject


class Pin(Struct, frozen=True):
    """What a pod is to carry."""

    seat: Seat
    words: str
    place: Place = {}
    own: str | None = None  # The TPU shape that it runs as.
    rank: int = 1
    steering: list[Json] = []
    gated: bool = False


class Send(Struct, frozen=True):
    """Write a pin to a pod, and lift its gate if it has one."""

    member: Member
    pin: Pin


class Remake(Struct, frozen=True):
    """Delete a pod, so that its controller makes another, with no failure counted."""

    member: Member
    version: str  # Only if it has not changed since: it may have been bound, or have finished.
    wakes: Job | None = None  # Its Job, if room is waiting. That controller would otherwise take a second.


class Resize(Struct, frozen=True):
    job: Job
    pods: int


class Tell(Struct, frozen=True):
    """An Event, and the decision line on the workload and on those of its Jobs and pods that have another."""

    gang: str
    subject: Subject
    reason: str
    words: str
    jobs: tuple[Job, ...] = ()
    members: tuple[tuple[Member, str], ...] = ()  # Each with its resource version.
    is_news: bool = True  # If not, it gets no Event.
    is_line: bool = True  # If not, it is only an Event.
    cause: str = ""  # Set if the gang loses its place.
    ahead: int = 0  # As in `Waiter`.


Deed = Send | Remake | Resize
Action = Deed | Tell


class Waiter(Struct, frozen=True, gc=False):
    gang: str
    served: Served | None  # For this gang, or for the nearest one ahead of it that wants the same.
    ahead: int  # How many that want the same stand before it.


class Orders(Struct):
    changes: list[Change] = []
    # By gang. None may be taken while a change to that gang is yet to reach the ledger.
    actions: list[tuple[str, Action]] = []
    waited: dict[str, float] = {}  # For each gang whose booking is closed because it has started: how long that took.
    unattended: list[Waiter] = []  # Those that a thorough pass has left for `attend`.
    has_more: bool = False  # Another pass might book more, even if nothing else changes.
    wake_at: float = math.inf  # When time alone may next let a gang in line start.
