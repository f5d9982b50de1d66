"""A host's labels, in a fifth of the memory of a dict. Most are its profile's, and only the rest are kept with it."""

from collections.abc import Iterator, Mapping
from typing import Any

# Each label in order, with its value if that is common, or else the place of its value among the host's own.
Layout = dict[str, str | int]


class Labels(Mapping[str, str]):
    __slots__ = ("_layout", "_own")

    def __init__(self, layout: Layout, own: tuple[str, ...]) -> None:
        self._layout = layout
        self._own = own

    def get(self, key: str, default: Any = None) -> Any:
        value = self._layout.get(key)
        return default if value is None else self._own[value] if type(value) is int else value

    def __getitem__(self, key: str) -> str:
        value = self._layout[key]
        return value if isinstance(value, str) else self._own[value]

    def __contains__(self, key: object) -> bool:
        return key in self._layout

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout)

    def __len__(self) -> int:
        return len(self._layout)


class Packer:
    """For nodes that have the same keys in the same order, and the same values for those in `common`."""

    def __init__(self, keys: tuple[str, ...], common: Mapping[str, str]) -> None:
        self._own_keys = [key for key in keys if key not in common]
        self._layout: Layout = {key: common[key] if key in common else self._own_keys.index(key) for key in keys}

    def pack(self, labels: Mapping[str, str]) -> Labels:
        return Labels(self._layout, tuple([labels[key] for key in self._own_keys]))
