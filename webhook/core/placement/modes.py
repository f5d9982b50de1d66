"""The mode stage: who gives a pod set its place, and what its template is left with meanwhile. One table says."""

from enum import Enum, auto

from msgspec import Struct

from webhook.core.workloads.kinds import Role


class Placer(Enum):
    CHILDREN = auto()  # Whoever places what is made from it.
    BOOKING = auto()  # We do, pod by pod.
    KUEUE = auto()
    SCHEDULER = auto()  # Nobody knows the room. A pod affinity is all that holds a gang together.


class Keep(Enum):
    LIST = auto()
    FIRST_CHOICE = auto()  # One topology and one accelerator, as Warden demands.
    BASELINE = auto()  # As written, so that it passes Warden, and neither drifts nor rolls out anew.


class Queue(Enum):
    NONE = auto()
    FLAVOR = auto()  # Kueue admits it whole before any pod exists, and picks only the kind of node.
    HOSTS = auto()  # Kueue holds its pods, or picks their hosts.


class Mode(Struct, frozen=True):
    placer: Placer
    keep: Keep
    books: bool = False  # Its pods, now or later, carry a wish.


_ANY = (False, True)
_ANY_QUEUE = tuple(Queue)
_NONE, _FLAVOR, _HOSTS = ((each,) for each in Queue)
_OURS = _NONE + _FLAVOR

# The first row that matches. "Counted" means that there is cluster state, and that its pods take chips.
# fmt: off
_TABLE = (
    # Role          Counted   Queue            Warden    Mode
    (Role.DEFERRED, _ANY,     _FLAVOR + _HOSTS, (False,), Mode(Placer.CHILDREN, Keep.LIST)),
    (Role.DEFERRED, (True,),  _NONE,           _ANY,     Mode(Placer.CHILDREN, Keep.BASELINE, books=True)),
    (Role.DEFERRED, _ANY,     _ANY_QUEUE,      _ANY,     Mode(Placer.CHILDREN, Keep.BASELINE)),
    (Role.LISTED,   (True,),  _NONE,           (True,),  Mode(Placer.CHILDREN, Keep.FIRST_CHOICE, books=True)),
    (Role.LISTED,   (True,),  _OURS,           _ANY,     Mode(Placer.CHILDREN, Keep.LIST, books=True)),
    (Role.LISTED,   _ANY,     _ANY_QUEUE,      _ANY,     Mode(Placer.CHILDREN, Keep.LIST)),
    (Role.PLACED,   (True,),  _OURS,           (True,),  Mode(Placer.BOOKING, Keep.FIRST_CHOICE, books=True)),
    (Role.PLACED,   (True,),  _OURS,           (False,), Mode(Placer.BOOKING, Keep.LIST, books=True)),
    (Role.PLACED,   (False,), _NONE,           (True,),  Mode(Placer.SCHEDULER, Keep.FIRST_CHOICE)),
    (Role.PLACED,   (False,), _NONE,           (False,), Mode(Placer.SCHEDULER, Keep.LIST)),
    (Role.PLACED,   _ANY,     _ANY_QUEUE,      (True,),  Mode(Placer.KUEUE, Keep.FIRST_CHOICE)),
    (Role.PLACED,   _ANY,     _ANY_QUEUE,      (False,), Mode(Placer.KUEUE, Keep.LIST)),
)
# fmt: on
_MODES: dict[tuple[Role, bool, Queue, bool], Mode] = {
    (role, each_counted, queue, each_warden): mode
    for role, counted, queues, warden, mode in reversed(_TABLE)
    for each_counted in counted
    for queue in queues
    for each_warden in warden
}


def mode_of(role: Role, counted: bool, queue: Queue, warden: bool) -> Mode:
    return _MODES[role, counted, queue, warden]
