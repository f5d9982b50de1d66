"""The jobs of a history, reduced to what decides their wait."""

from msgspec import Struct

NO_SHAPE = "no shape has that many chips"


class Slices(Struct, frozen=True):
    """Some slices of a job that are alike. It has a `shape`, or failing that a number of `chips` in each."""

    count: int = 1
    shape: str | None = None
    chips: int = 0
    chips_per_host: int = 0  # 0 where the history does not say, and likewise the next.
    accelerator: str = ""
    asks: tuple[tuple[str, str], ...] = ()  # The toporoute.dev/ annotations that it had.


class PastJob(Struct, frozen=True):
    name: str
    submit: float
    duration: float
    parts: tuple[Slices, ...]
    priority: int = 0


class Run(Struct):
    """How one way of placing jobs fared."""

    waits: dict[int, float] = {}  # By the job's number. Work that was lost counts as waiting.
    unplaceable: dict[int, str] = {}  # Likewise, with the reason.
    ended: float = 0.0  # When the last job did.
    borrowers: int = 0
    reclaimed: int = 0
