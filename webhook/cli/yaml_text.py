"""YAML as kubectl reads it, and written back with each untouched scalar spelt as it was.

PyYAML's own rules differ from kubectl's on `12:30`, `1e3`, `y` and dates, so a load and dump would retype them.
This works on libyaml's events, because PyYAML's nodes take longer to make and to write than all else in a command.
"""

import io
import math
import re
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent

MAX_DEPTH = 100
MAX_ALIASED_BYTES = 16 << 20  # What a file's aliases may expand to.
_VALUE_BYTES = 16
_TOO_DEEP = f"it is nested over {MAX_DEPTH} levels deep"

# How a value was written. A scalar's is its event. A collection's is a list: its opening event, the spelling of
# each item or of each key and value, and its closing event. An alias shares the spelling of its anchor.
Spelling = Any

_TAG = "tag:yaml.org,2002:"
_TAGGED = {
    _TAG + "null": ("null", (type(None),)),
    _TAG + "bool": ("true or false", (bool,)),
    _TAG + "int": ("a number", (int,)),
    _TAG + "float": ("a number", (int, float)),
}
_WORDS = {
    form: value
    for value, words in ((None, "~ null"), (True, "y yes true on"), (False, "n no false off"))
    for word in words.split()
    for form in (word, word.title(), word.upper())
}
_INTEGER = re.compile("[-+]?(?:(?P<octal>0[0-7]*)|[1-9][0-9]{0,19}|0[oO][0-7]+|0[xX][0-9a-fA-F]+|0[bB][01]+)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
# Text that no YAML reader takes for anything else, but for `_WORDS`.
_is_safely_plain = re.compile(r"[A-Za-z/]|[1-9][0-9]*x").match

_UNTAGGED = (True, True)  # Even where the emitter has to add quotes, as for `a:b` inside brackets.
_MAP_START, _MAP_END = MappingStartEvent(None, None, True, flow_style=False), MappingEndEvent()
_LIST_START, _LIST_END = SequenceStartEvent(None, None, True, flow_style=False), SequenceEndEvent()
_ENDS = {MappingEndEvent: _MAP_END, SequenceEndEvent: _LIST_END, yaml.DocumentEndEvent: None}
_BEFORE = (yaml.StreamStartEvent(), yaml.DocumentStartEvent())
_AFTER = (yaml.DocumentEndEvent(), yaml.StreamEndEvent())


class LimitError(yaml.YAMLError):
    pass


def load_all(text: str) -> Iterator[tuple[Any, Spelling]]:
    """Each document's value and spelling."""
    return _Reader(text).documents()


def dump(value: Any, original: Any = None, spelling: Spelling = None) -> str:
    """`spelling` is that of `original`: what `value` shares with it is written as it was."""
    writer, text = _Writer(), io.StringIO()
    writer.write(value, original, spelling)
    emit = yaml.CBaseDumper(text, allow_unicode=True, width=1 << 20).emit
    deque(map(emit, (*_BEFORE, *writer.events, *_AFTER)), maxlen=0)  # The quickest loop there is.
    return text.getvalue()


class _Reader:
    def __init__(self, text: str) -> None:
        self._events: Iterator[Any] = iter(yaml.CBaseLoader(text).get_event, None)
        self._anchors: dict[str, tuple[Any, Spelling]] = {}
        self._extents: dict[int, tuple[int, int]] = {}
        self._aliased = 0

    def documents(self) -> Iterator[tuple[Any, Spelling]]:
        for event in self._events:
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                self._extents.clear()
                [value], [spelling, _] = self._filled([], [], 0)
                yield value, spelling

    def _filled(self, value: Any, spelling: Spelling, depth: int) -> tuple[Any, Spelling]:
        """With all that comes before the end of this list, map or document."""
        if depth > MAX_DEPTH:
            raise LimitError(_TOO_DEEP)
        is_list = type(value) is list
        key: Spelling = None  # Of the value that comes next.
        spelt: Spelling
        for event in self._events:
            kind = type(event)
            # The two commonest kinds are spared a call.
            if kind is ScalarEvent and event.implicit[0] and not (event.anchor or event.tag):
                item, spelt = _plain(event.value)
            elif kind is MappingStartEvent and not event.anchor:
                item, spelt = self._filled({}, [event], depth + 1)
            elif kind in _ENDS:
                spelling.append(_ENDS[kind])
                break
            else:
                item, spelt = self._other(event, depth)
            spelling.append(spelt)
            if is_list:
                value.append(item)
            elif key is None:
                key = spelt
                if type(spelt) is list:
                    raise _error(event, "a key must be text; if this is a {{ placeholder }}, fill it in first")
            elif key.value == "<<" and _merges(key):
                _merge(value, item, event)
                key = None
            else:
                value[key.value], key = item, None  # As in kubectl, the last of a repeated key wins.
        return value, spelling

    def _other(self, event: Any, depth: int) -> tuple[Any, Spelling]:
        kind = type(event)
        if kind is AliasEvent:
            return self._alias(event, depth)
        value = {} if kind is MappingStartEvent else [] if kind is SequenceStartEvent else _scalar(event)
        spelling = event if kind is ScalarEvent else [event]
        if event.anchor:
            self._anchors[event.anchor] = value, spelling
        return (value, spelling) if kind is ScalarEvent else self._filled(value, spelling, depth + 1)

    def _alias(self, event: Any, depth: int) -> tuple[Any, Spelling]:
        if event.anchor not in self._anchors:
            raise _error(event, "found undefined alias")
        value, spelling = self._anchors[event.anchor]
        if type(spelling) is list and type(spelling[-1]) not in _ENDS:
            raise LimitError("an alias refers to the value that holds it")
        size, levels = self._extent(spelling)
        self._aliased += size
        if self._aliased > MAX_ALIASED_BYTES:
            raise LimitError(f"its aliases expand to over {MAX_ALIASED_BYTES >> 20} MiB")
        if depth + levels > MAX_DEPTH:
            raise LimitError(_TOO_DEEP)
        return value, spelling

    def _extent(self, spelling: Spelling) -> tuple[int, int]:
        """Its size and its levels, with all aliases expanded."""
        if type(spelling) is not list:
            return _VALUE_BYTES + len(spelling.value), 0
        if id(spelling) not in self._extents:
            parts = [self._extent(each) for each in spelling[1:-1]]
            keys = len(parts) // 2 if spelling[-1] is _MAP_END else 0
            size = _VALUE_BYTES * (1 - keys) + sum(size for size, _ in parts)
            self._extents[id(spelling)] = size, 1 + max((levels for _, levels in parts), default=0)
        return self._extents[id(spelling)]


def _merges(key: ScalarEvent) -> bool:
    return key.value == "<<" and (key.implicit[0] or key.tag == _TAG + "merge")


def _merge(value: dict[str, Any], item: Any, event: Any) -> None:
    for merged in reversed(item) if isinstance(item, list) else [item]:
        if not isinstance(merged, dict):
            raise _error(event, "'<<' must merge a map, or a list of maps")
        value.update(merged)


@lru_cache(maxsize=4096)
def _plain(text: str) -> tuple[Any, ScalarEvent]:
    """What an unquoted scalar means, and one event for all that are spelt so."""
    text = text or "null"  # An empty one would be written back as '' inside braces.
    return _WORDS[text] if text in _WORDS else _number_or_text(text), ScalarEvent(None, None, _UNTAGGED, text)


def _number_or_text(text: str) -> int | float | str:
    digits = text.replace("_", "")
    if text[0] in "._" and digits != text:
        return text
    if (match := _INTEGER.fullmatch(digits)) and -(2**63) <= (whole := int(digits, 8 if match["octal"] else 0)) < 2**64:
        return whole
    return number if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)) else text


def _scalar(event: ScalarEvent) -> Any:
    """One with quotes, an anchor or a tag. The event is made fit to be written back."""
    if event.tag == "!":  # It makes text of anything, but the emitter would drop it.
        event.tag, event.implicit = None, (False, True)
    if not event.implicit[0] and event.tag not in _TAGGED:
        return event.value
    value, plain = _plain(event.value)
    event.value = plain.value
    if event.tag is None:
        event.implicit = _UNTAGGED
        return value
    name, types = _TAGGED[event.tag]
    if type(value) not in types:
        raise _error(event, f"this is not {name}; quote it")
    return float(value) if float in types else value


def _error(event: Any, problem: str) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


class _Writer:
    def __init__(self) -> None:
        self.events: list[yaml.Event] = []
        self._anchors: dict[str, Spelling] = {}  # Those written so far.

    def write(self, value: Any, original: Any, spelling: Spelling) -> None:
        kind = type(value)
        if spelling is None or kind is not type(original):
            self._new(value)
        elif value is original:
            self._copy(spelling)
        elif kind is dict:
            self._changed_map(value, original, spelling)
        elif kind is list:
            self.events.append(_LIST_START)
            for item, was, spelt in zip(value, original, spelling[1:], strict=False):
                self.write(item, was, spelt)
            for item in value[len(original) :]:
                self._new(item)
            self.events.append(_LIST_END)
        elif value == original:
            self._copy(spelling)
        else:
            self._new(value)

    def _changed_map(self, value: dict[str, Any], original: dict[str, Any], spelling: Spelling) -> None:
        events, places = self.events, {}
        for at in range(1, len(spelling) - 1, 2):
            places[name := spelling[at].value] = at
            if name == "<<" and _merges(spelling[at]):
                places.clear()  # A merge may override the keys before it.
        events.append(_MAP_START)
        for key, item in value.items():
            if key in places:
                at = places[key]
                self._copy(spelling[at])
                self.write(item, original[key], spelling[at + 1])
            else:
                events.append(_text_event(key))
                self._new(item)
        events.append(_MAP_END)

    def _copy(self, spelling: Spelling) -> None:
        """An anchored value is written in full where it first comes, since the place that it had may be gone."""
        events = self.events
        event = spelling[0] if type(spelling) is list else spelling
        if anchor := event.anchor:
            if self._anchors.get(anchor) is spelling:
                events.append(AliasEvent(anchor))
                return
            self._anchors[anchor] = spelling
        events.append(event)
        if event is not spelling:
            for each in spelling[1:-1]:
                if type(each) is list or each.anchor:
                    self._copy(each)
                else:
                    events.append(each)
            events.append(spelling[-1])

    def _new(self, value: Any) -> None:
        events, kind = self.events, type(value)
        if kind is str:
            events.append(_text_event(value))
        elif kind is dict:
            events.append(_MAP_START)
            for key, item in value.items():
                events.append(_text_event(key))
                self._new(item)
            events.append(_MAP_END)
        elif kind is list or kind is tuple:
            events.append(_LIST_START)
            for item in value:
                self._new(item)
            events.append(_LIST_END)
        else:
            events.append(_other_event(value))


@lru_cache(maxsize=4096)
def _text_event(text: str) -> ScalarEvent:
    is_plain = _is_safely_plain(text) and text not in _WORDS
    return ScalarEvent(None, None, _UNTAGGED, text, style="|" if "\n" in text else None if is_plain else "'")


@lru_cache(maxsize=4096, typed=True)
def _other_event(value: float | None) -> ScalarEvent:
    return ScalarEvent(None, None, _UNTAGGED, yaml.representer.SafeRepresenter().represent_data(value).value)
