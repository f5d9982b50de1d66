"""Slurm's short form for many names: `gpu-[0-17,20]`."""

from collections.abc import Iterable, Iterator
from itertools import groupby

MAX_RANGE = 65_536  # Slurm refuses a longer one.
_MAX_DIGITS = 9  # More may overflow Slurm's counters, so such a name is written out.


def compress(names: Iterable[str]) -> str:
    parts = []
    for prefix, group in groupby(sorted(map(_split, set(names))), lambda split: split[0]):
        numbers = [digits for _, _, digits in group]
        if not numbers[0]:
            parts.append(prefix + numbers.pop(0))
        if numbers:
            parts.append(prefix + (numbers[0] if len(numbers) == 1 else f"[{','.join(_ranges(numbers))}]"))
    return ",".join(parts)


def _split(name: str) -> tuple[str, int, str]:
    prefix = name.rstrip("0123456789")
    width = len(name) - len(prefix)
    return (prefix, width, name[len(prefix) :]) if width <= _MAX_DIGITS else (name, 0, "")


def _ranges(numbers: list[str]) -> Iterator[str]:
    """A range has the width of its first number, so `09` follows `08` and not `8`."""
    first = last = numbers[0]
    for number in (*numbers[1:], ""):
        following = int(last) + 1
        if number != str(following).zfill(len(first)) or following - int(first) == MAX_RANGE:
            yield first if first == last else f"{first}-{last}"
            first = number
        last = number
