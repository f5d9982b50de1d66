"""What a user asked for: the annotations, parsed."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from webhook.core import names
from webhook.core.providers import capacity, tpu
from webhook.core.providers.gke import hardware
from webhook.core.providers.table import DOMAIN_LABELS, POOL
from webhook.core.text import is_label_key, is_label_value, quoted
from webhook.core.tree import Json

# Limits, far above real use. They bound the patch and the search for room.
MAX_ANNOTATION_CHARS = 16_384
MAX_VALUES = 64
MAX_KEYS = 16
MAX_GROUP_SIZE = 100_000
MAX_DOMAINS = 4  # Each needs an index of its own.

ANY_LARGER = "*"
Values = tuple[str | None, ...]  # Best first. None stands for `~`: the label is absent.

_WRITTEN_BY_US = frozenset(names.WRITTEN_BY_US)
_DURATION = re.compile(r"(?:([0-9]{1,4})h)? *(?:([0-9]{1,6})m)? *(?:([0-9]{1,8})s)?")
_PADDING = " \t\r\n\"'`\u00a0\u200b\ufeff\u2018\u2019\u201c\u201d"
_VALUE_HELP = "use up to 63 letters, digits, '-', '_' and '.', starting and ending with a letter or digit"


class Ask(Struct, frozen=True):
    """A field is None where nothing was said, so that an outer level or a default can speak."""

    topologies: tuple[str, ...] | None = None
    constraints: dict[str, Values] | None = None
    dynamic: str | None = None
    resize: bool | None = None
    domains: tuple[str, ...] | None = None
    together: str | None = None
    group: str | None = None
    group_size: int | None = None
    patience: int | None = None  # In seconds.
    reclaimable: bool | None = None
    accelerators: tuple[str, ...] | None = None
    capacity: tuple[str, ...] | None = None
    faults: tuple[str, ...] = ()

    @property
    def wants_routing(self) -> bool:
        said = self.topologies or self.constraints or self.dynamic or self.resize or self.domains
        return bool(said or self.together or self.group or self.group_size or self.accelerators or self.capacity)

    def over(self, outer: Ask) -> Ask:
        """This ask, with the outer one filling what it leaves unsaid."""
        if outer is NO_ASK:
            return self
        if self is NO_ASK and not outer.faults:
            return outer
        said: list[Any] = [
            theirs if own is None else own for own, theirs in zip(astuple(self), astuple(outer), strict=True)
        ]
        return Ask(*said)


NO_ASK = Ask()


def annotation_text(value: object) -> str:
    """The text that a YAML scalar left unquoted stands for."""
    if isinstance(value, str):
        return value
    return "" if value is None else str(value).lower()


def users_annotations(annotations: Json) -> list[tuple[str, str]]:
    """Those under our prefix that toporoute did not write itself, as text."""
    return [
        (key, annotation_text(value))
        for key, value in annotations.items()
        if key.startswith(names.PREFIX) and key not in _WRITTEN_BY_US
    ]


def parse_ask(annotations: Json | None) -> Ask:
    ours = users_annotations(annotations) if annotations else None
    if not ours:
        return NO_ASK
    faults: list[str] = []
    said: dict[str, Any] = {}
    for key, text in ours[:MAX_KEYS]:
        problems: list[str] = []
        if key not in _READERS:
            faults.append(_unknown(key))
        elif len(text) > MAX_ANNOTATION_CHARS:
            problems.append(f"it is over {MAX_ANNOTATION_CHARS} characters; shorten it")
        else:
            field, read = _READERS[key]
            said[field] = read(text, problems)
        if problems:
            faults.extend(f"{key} {quoted(text)}: {problem}" for problem in dict.fromkeys(problems))
    if listed := said.get("constraints", {}).pop(tpu.TOPOLOGY, ()):
        said["topologies"] = tuple(dict.fromkeys([*said.get("topologies", ()), *filter(None, listed)]))
    return Ask(**said, faults=tuple(faults))


def _unknown(key: str) -> str:
    from difflib import get_close_matches  # Only a typo pays for this import.

    if key == names.POLICY_LABEL:
        return f"{key} is a label for a namespace, not an annotation; remove it"
    (nearest,) = get_close_matches(key[:100], names.ASKS, n=1, cutoff=0)
    return f"unknown annotation {quoted(key)}; did you mean {nearest}?"


def _words(
    text: str, clean: Callable[[str, list[str]], str | None], problems: list[str], most: int = MAX_VALUES
) -> tuple[str, ...]:
    """Split a pipe list, clean each element and drop repeats."""
    if not text.strip(_PADDING):
        return ()
    elements = text.split("|", most)
    if len(elements) > most:
        problems.append(f"it lists over {most} values; list fewer")
        return ()
    words: dict[str, None] = {}
    for padded in elements:
        if not (element := padded.strip(_PADDING)):
            problems.append("it has an empty element; remove the extra '|'")
        elif word := clean(element, problems):
            words[word] = None
    return tuple(words)


def _shapes(text: str, problems: list[str]) -> tuple[str, ...]:
    shapes, found = _read_shapes(text)
    problems += found
    return shapes


@lru_cache(maxsize=256)
def _read_shapes(text: str) -> tuple[tuple[str, ...], list[str]]:
    problems: list[str] = []
    return _words(text, _shape, problems), problems


def _shape(element: str, problems: list[str]) -> str | None:
    if len(element) < 32 and (shape := element if element == ANY_LARGER else hardware.clean_shape(element)):
        return shape
    hint = "separate alternatives with '|'" if "," in element else hardware.SHAPE_HELP
    problems.append(f"{quoted(element)} is not a topology; {hint}")
    return None


def _value(element: str, problems: list[str]) -> str | None:
    if element in ("True", "False", "TRUE", "FALSE"):
        return element.lower()
    if element == "~" or is_label_value(element):
        return element
    problems.append(f"{quoted(element)} is not a label value; {_VALUE_HELP}")
    return None


def _domain(element: str, problems: list[str]) -> str | None:
    key = element.lower() if element.lower() in DOMAIN_LABELS else element
    if is_label_key(key):
        return key
    problems.append(f"{quoted(element)} is not a domain; write {', '.join(DOMAIN_LABELS)} or a node label key")
    return None


def _model(element: str, problems: list[str]) -> str | None:
    if is_label_value(element):
        return element
    hint = "separate alternatives with '|'" if "," in element else "write a name such as v6e or h100"
    problems.append(f"{quoted(element)} is not an accelerator; {hint}")
    return None


def _capacity(element: str, problems: list[str]) -> str | None:
    letters = re.sub("[-_ ]", "", element.lower())
    kind = next((each for each in capacity.KINDS if each.replace("-", "") == letters), None)
    if kind is None:
        problems.append(f"{quoted(element)} is not a kind of capacity; list from {'|'.join(capacity.KINDS)}")
    return kind


def _choice(text: str, choices: tuple[str, ...], problems: list[str]) -> str:
    word = text.strip(_PADDING).lower()
    if word and word not in choices:
        problems.append(f"write one of {', '.join(choices)}")
    return word


def _flag(text: str, problems: list[str]) -> bool:
    return _choice(text, ("true", "false"), problems) == "true"


def _constraints(text: str, problems: list[str]) -> dict[str, Values]:
    constraints: dict[str, Values] = {}
    for entry in text.replace("\n", ",").split(","):
        padded, equals, listed = entry.partition("=")
        key = padded.strip(_PADDING)
        if not (key or equals):
            continue
        if len(constraints) >= MAX_KEYS or len(problems) >= MAX_KEYS:
            problems.append(f"it has over {MAX_KEYS} constraints; list fewer")
            break
        if not equals or not listed.strip(_PADDING):
            problems.append(f"{quoted(key)} has no value; write key=value|value, with commas only between keys")
            continue
        if not is_label_key(key):
            problems.append(f"{quoted(key)} is not a label key; write a name such as {POOL}")
        words = _shapes(listed, problems) if key == tpu.TOPOLOGY else _words(listed, _value, problems)
        values: Values = tuple([None if word == "~" else word for word in words]) if "~" in words else words
        if constraints.setdefault(key, values) != values:
            problems.append(f"{quoted(key)} is given twice; give it once, with its values joined by '|'")
    return constraints


def _group(text: str, problems: list[str]) -> str:
    name = text.strip(_PADDING)
    if name and not is_label_value(name):
        problems.append(_VALUE_HELP)
    return name


def _group_size(text: str, problems: list[str]) -> int:
    digits = text.strip(_PADDING)
    if digits.isdecimal() and len(digits) < 10 and 0 < int(digits) <= MAX_GROUP_SIZE:
        return int(digits)
    if digits:
        problems.append(f"write the number of pods in the group, from 1 to {MAX_GROUP_SIZE}")
    return 0


def _seconds(text: str, problems: list[str]) -> int:
    word = text.strip(_PADDING).lower()
    if match := _DURATION.fullmatch("" if word == "0" else word):
        return sum(int(count or 0) * unit for count, unit in zip(match.groups(), (3600, 60, 1), strict=True))
    problems.append("write a time in hours, minutes and seconds, such as 10m or 1h30m")
    return 0


# Each annotation's field of Ask, and what reads its text.
_READERS: dict[str, tuple[str, Callable[[str, list[str]], object]]] = {
    names.ASK_TOPOLOGY: ("topologies", _shapes),
    names.ASK_ACCELERATOR: ("accelerators", lambda text, problems: _words(text, _model, problems)),
    names.ASK_CAPACITY: ("capacity", lambda text, problems: _words(text, _capacity, problems)),
    names.ASK_CONSTRAINTS: ("constraints", _constraints),
    names.ASK_DYNAMIC: ("dynamic", lambda text, problems: _choice(text, ("auto", "true", "false"), problems)),
    names.ASK_RESIZE: ("resize", _flag),
    names.ASK_DOMAIN: ("domains", lambda text, problems: _words(text, _domain, problems, MAX_DOMAINS)),
    names.ASK_TOGETHER: ("together", lambda text, problems: _choice(text, ("workload", "slice", "pod"), problems)),
    names.ASK_GROUP: ("group", _group),
    names.ASK_GROUP_SIZE: ("group_size", _group_size),
    names.ASK_PATIENCE: ("patience", _seconds),
    names.ASK_RECLAIMABLE: ("reclaimable", _flag),
}
