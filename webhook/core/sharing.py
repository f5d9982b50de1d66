"""One copy for equal values. A large cluster repeats a few of them many thousands of times.

Only recent values are remembered, so memory follows what exists now. What is shared must never be written to.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Protocol, cast

import msgspec

_encode = msgspec.json.Encoder().encode


class _Sharing(Protocol):
    def __call__[Value](self, value: Value, /) -> Value: ...


def _itself[Value](value: Value) -> Value:
    return value


def by_content[Value](read: Callable[[Any], Value]) -> Callable[[Any], Value]:
    """Remembers what a function makes of a JSON tree, which has no hash."""

    @lru_cache(maxsize=512)
    def of_text(text: bytes) -> Value:
        return read(msgspec.json.decode(text))

    return lambda tree: of_text(_encode(tree))


# Each gives an equal value that was seen lately, if there is one.
shared = cast(_Sharing, lru_cache(maxsize=4096)(_itself))
shared_tree = by_content(_itself)
