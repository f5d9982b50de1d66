"""Label syntax, and users' text made safe to repeat in a message."""

import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache

NAME_PATTERN = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
KEY_PATTERN = rf"({_DNS_LABEL}(\.{_DNS_LABEL})*/)?{NAME_PATTERN}"

is_object_name = re.compile(rf"(?!.{{64}}){_DNS_LABEL}").fullmatch
is_label_value = re.compile(NAME_PATTERN).fullmatch
_is_key = re.compile(KEY_PATTERN).fullmatch
_MAX_PREFIX = 253
_MAX_SHOWN = 80


@lru_cache(maxsize=1024)
def _is_short_key(key: str) -> bool:
    return key.find("/") <= _MAX_PREFIX and _is_key(key) is not None


def is_label_key(key: str) -> bool:
    return len(key) <= _MAX_PREFIX + 64 and _is_short_key(key)


def quoted(value: object) -> str:
    """Quote and escape: the API server drops a warning that holds a control character."""
    text = str(value)
    return repr(text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "...")


def shown(value: object) -> str:
    """A name as it is, and anything else quoted."""
    return value if isinstance(value, str) and len(value) <= 2 * _MAX_SHOWN and _is_short_key(value) else quoted(value)


def piped(values: Iterable[str | None], most: int = 8) -> str:
    """Alternatives as a user would write them. `*` can stand for hundreds, so the tail is counted."""
    texts = ["~" if value is None else value for value in values]
    return "|".join(texts) if len(texts) <= most else f"{'|'.join(texts[:most])} and {len(texts) - most} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def digest(*parts: object) -> str:
    """A label value that stands for these."""
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=8).hexdigest()


def brief(key: str) -> str:
    """A label key without its domain."""
    return key.rpartition("/")[2]
