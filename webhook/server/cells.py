"""Named numbers in memory that forked workers share.

Each worker writes only its own table, so no lock spans processes, and any worker can read them all.
A table outlives its worker: the replacement counts on from where it stopped.
"""

import mmap
import threading
from collections.abc import Iterator

import msgspec

Name = tuple[str, ...]

# Pages that are never written cost nothing. A row has room for the longest policy name, 253 characters.
ROWS = 4096
_NAME_BYTES = 512
OVERFLOW: Name = ("overflow",)


class Table:
    def __init__(self) -> None:
        """Make it before the fork."""
        # `values[row] += 1` needs no lock between threads: CPython switches only at calls and loops.
        self.values = memoryview(mmap.mmap(-1, ROWS * 8)).cast("d")
        self._names = mmap.mmap(-1, ROWS * _NAME_BYTES)
        self._lock = threading.Lock()
        self._rows: dict[Name, int] = {}
        self.row(OVERFLOW)

    def row(self, name: Name) -> int:
        """Find or add a row. Names that do not fit share the row of OVERFLOW."""
        if name not in self._rows:
            with self._lock:
                self._rows.update(self._named(len(self._rows)))  # Those a predecessor added.
                encoded = msgspec.json.encode(name)
                if name not in self._rows and len(self._rows) < ROWS and len(encoded) < _NAME_BYTES:
                    start = len(self._rows) * _NAME_BYTES
                    # The first byte goes last, so that no reader sees half a name.
                    self._names[start + 1 : start + _NAME_BYTES] = encoded[1:].ljust(_NAME_BYTES - 1)
                    self._names[start] = encoded[0]
                    self._rows[name] = len(self._rows)
        return self._rows.get(name, 0)

    def read(self) -> dict[Name, float]:
        return {name: self.values[row] for name, row in self._named(0)}

    def _named(self, first: int) -> Iterator[tuple[Name, int]]:
        for row in range(first, ROWS):
            start = row * _NAME_BYTES
            if not self._names[start]:
                return
            yield msgspec.json.decode(self._names[start : start + _NAME_BYTES], type=Name), row
