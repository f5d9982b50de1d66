"""What a gang wants, in the form that its pods carry: the annotation toporoute.dev/wish.

Any one pod tells the whole of it, so a gang can be booked when its first pod arrives, and again long after by a
replica that never saw the workload. It is a stored format: add fields with defaults, and change none.
"""

import math
from functools import lru_cache
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from webhook.core import names, selectors
from webhook.core.providers import tpu
from webhook.core.providers.gke import hardware
from webhook.core.text import KEY_PATTERN, NAME_PATTERN
from webhook.core.workloads.ask import MAX_DOMAINS, Values
from webhook.core.workloads.needs import Needs
from webhook.core.workloads.templates import UnreadableError

MAX_WISH_CHARS = 65_536
ALONE = "pod"
NAMED_GROUP = "group"

# Anyone can write an annotation, so the types say all that placement takes for granted.
_Count = Annotated[int, Meta(ge=0, le=2**31)]
_Key = Annotated[str, Meta(pattern=f"^{KEY_PATTERN}$", max_length=317)]
_Shape = Annotated[str, Meta(pattern=f"^{hardware.SHAPE_PATTERN}$")]
_Values = Annotated[tuple[Annotated[str, Meta(pattern=f"^{NAME_PATTERN}$")] | None, ...], Meta(min_length=1)]
Crew = tuple[tuple[_Count, _Count], ...]  # The pods of one slice: how many there are of each of `Wish.needs`.


class Tie(Struct, frozen=True, array_like=True):
    """A selector that a pod has only under one choice."""

    key: _Key
    value: str
    choice: dict[str, str]  # The listed labels, with the values that they must have.


class Choices(Struct, frozen=True, omit_defaults=True):
    lists: Annotated[dict[_Key, _Values], Meta(max_length=32)] = {}  # For each node label, best first.
    own: _Shape | None = None  # The job's own TPU shape.
    owns: dict[str, _Shape] = {}  # By topology, where another accelerator gives it another.
    pairs: dict[str, tuple[str, ...]] = {}  # By topology: the listed accelerators that have it, if not all do.
    wider: tuple[_Shape, ...] = ()  # Pools that would do if its one shape is not to be had.
    resize: bool = False
    domains: Annotated[tuple[_Key, ...], Meta(max_length=MAX_DOMAINS)] = ()
    named: tuple[_Shape, ...] | None = None  # Where `*` was listed: the topologies that it did not stand for.
    ties: tuple[Tie, ...] = ()

    @property
    def count(self) -> int:
        return math.prod(map(len, self.lists.values())) + len(self.wider)

    @property
    def chosen_keys(self) -> tuple[str, ...]:
        """The node labels that a booking settles."""
        return *self.lists, *[tie.key for tie in self.ties]

    def has_pair(self, topology: str | None, accelerator: str | None) -> bool:
        return accelerator is None or accelerator in self.pairs.get(topology or "", (accelerator,))

    def is_starred(self, topology: str | None) -> bool:
        """Whether only `*` lists it."""
        return self.named is not None and topology not in self.named

    def narrowed(self, lists: dict[str, Values]) -> Choices:
        return replace(self, lists=self.lists | lists) if lists else self


class Part(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Some slices that are alike. For GPUs, a slice is one Job or group."""

    crew: Annotated[Crew, Meta(min_length=1)]
    choices: Choices
    slices: _Count = 1
    alone_in: str = ""  # Exclusive placement: nobody else may be in a slice's domain of this label.
    late: bool = False  # Some of its pods are created only once others are ready.
    # It asked for a node pool to itself. Its booking gives it a slice to itself, and a borrower gets no more than that.
    shares_pool: bool = False


class Wish(Struct, frozen=True, omit_defaults=True, rename="camel"):
    v: Literal[1]
    by: str  # What tells the gang's pods from others: a kind's name, NAMED_GROUP or ALONE.
    needs: tuple[Needs, ...]
    parts: Annotated[tuple[Part, ...], Meta(min_length=1)]
    name: str = ""  # Tells apart the gangs of one workload; or a named group's name.
    size: _Count = 0  # Of a named group.
    by_slice: bool = False  # Each slice made from the template is a gang.
    patience: _Count = 0
    reclaimable: bool = False
    queued: bool = False  # Kueue has chosen the labels that a pod selects.
    # Of the template that carries it.
    me: _Count = 0  # Its place in `needs`.
    first: _Count = 0  # The number of its first slice. Slices are numbered through all parts.
    aside: bool = False  # Its pods have no chips and go anywhere. They wait with the gang to learn what it is given.

    @property
    def slices(self) -> int:
        return sum(part.slices for part in self.parts)

    @property
    def pods(self) -> int:
        """Those that take chips."""
        return sum(part.slices * self.pods_in(part) for part in self.parts)

    @property
    def resizes(self) -> bool:
        return True in [part.choices.resize for part in self.parts]

    def pods_in(self, part: Part) -> int:
        return sum(count for role, count in part.crew if self.needs[role].load.chips)

    def part_of(self, number: int) -> Part:
        for part in self.parts:
            if number < part.slices:
                return part
            number -= part.slices
        return self.parts[-1]


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Wish).decode


def wish_text(wish: Wish) -> str:
    return _encode(wish).decode()


def read_wish(text: object) -> Wish:
    try:
        if len(str(text)) > 2 * MAX_WISH_CHARS:
            raise ValueError("it is too long")
        return _read(str(text))
    except (ValueError, IndexError, msgspec.DecodeError, RecursionError) as error:
        raise UnreadableError(f"{names.WISH} is not as toporoute wrote it; remove that annotation") from error


@lru_cache(maxsize=512)
def _read(text: str) -> Wish:
    wish = _decode(text)
    for needs in wish.needs:
        msgspec.convert(needs.terms, list[selectors.Term])
        if min(msgspec.structs.astuple(needs.load)) < 0:
            raise ValueError("a load is negative")
    for part in wish.parts:
        shapes = part.choices.lists.get(tpu.TOPOLOGY, ())
        is_empty = not (part.slices and (wish.pods or wish.by == NAMED_GROUP))
        if is_empty or any(hardware.clean_shape(each) != each for each in shapes):
            raise ValueError("a part is empty, or lists what is no shape")
    if wish.me >= len(wish.needs):
        raise IndexError
    return wish
