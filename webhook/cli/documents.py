"""Reading the files that commands take: YAML or JSON, one document or many, `kind: List` or not."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import msgspec
import yaml
from msgspec import Struct

from webhook.cli import yaml_text
from webhook.core.text import shown
from webhook.core.tree import Json

# A JSON string holds no raw line break, and inside a value a comma would follow the brace.
_BETWEEN_OBJECTS = re.compile(r"\n(?=\{)(?:(?<=\}\n)|(?<=\}\r\n))")
_SUFFIXES = (".yaml", ".yml", ".json")


class UnusableInput(click.ClickException):
    exit_code = 2


class Document(Struct, frozen=True):
    source: str
    value: Any
    spelling: yaml_text.Spelling = None  # If it was YAML.


def read_documents(paths: Iterable[str]) -> Iterator[Document]:
    """`-` is standard input, and a folder is every manifest below it. Empty documents are skipped."""
    for path in paths:
        if path != "-" and Path(path).is_dir():
            found = sorted(str(each) for each in Path(path).rglob("*") if each.suffix in _SUFFIXES and each.is_file())
            if not found:
                raise UnusableInput(f"{path}: the folder has no {', '.join(_SUFFIXES)} file")
            yield from read_documents(found)
        else:
            yield from documents_in(*read_text(path))


def is_list(value: Any) -> bool:
    return isinstance(value, dict) and str(value.get("kind")).endswith("List") and "items" in value


def objects_in(document: Document) -> list[Json]:
    """The document, or the items of its list and of any list in that."""
    return list(_flattened(document.value, document.source))


def _flattened(value: Any, source: str) -> Iterator[Json]:
    if isinstance(value, list):
        for item in value:
            yield from _flattened(item, source)
    elif is_list(value):
        kind = value["kind"].removesuffix("List")
        for item in _flattened(value["items"] or [], source):
            # The API server leaves the kind off the items of a NodeList or a PodList.
            yield item if "kind" in item or not kind else {"apiVersion": value.get("apiVersion"), "kind": kind, **item}
    elif isinstance(value, dict):
        yield value
    else:
        raise UnusableInput(f"{source}: a document is not a map; give Kubernetes objects, as kubectl takes them")


def title(value: Json) -> str:
    metadata = value.get("metadata")
    name = metadata.get("name") or metadata.get("generateName") if isinstance(metadata, dict) else None
    return f"{shown(value.get('kind'))} {shown(name)}" if name else shown(value.get("kind"))


def read_text(path: str, errors: str = "strict") -> tuple[str, str]:
    """How to speak of the file, and its text."""
    source = "standard input" if path == "-" else click.format_filename(path)
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        return source, data.decode(json.detect_encoding(data), errors)
    except OSError as error:
        raise UnusableInput(f"{source}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UnusableInput(f"{source}: byte {error.start} is not UTF-8; save the file as UTF-8") from error


def documents_in(source: str, text: str) -> Iterator[Document]:
    try:
        yield from (Document(source, *parsed) for parsed in _parse(text) if parsed[0] is not None)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        hint = "; quote a value that starts with *" if "alias" in f"{error.problem}{error.context}" else ""
        raise UnusableInput(f"{source}: {where}{error.problem} {error.context or ''}".rstrip() + hint) from error
    except yaml.YAMLError as error:
        raise UnusableInput(f"{source}: {' '.join(str(error).split())}") from error
    except RecursionError as error:
        raise UnusableInput(f"{source}: it is nested too deeply") from error


def _parse(text: str) -> Iterable[tuple[Any, yaml_text.Spelling]]:
    try:
        # JSON is YAML too, but this is many times faster, and also takes objects in a row, as jq prints them.
        return [(msgspec.json.decode(each), None) for each in _BETWEEN_OBJECTS.split(text)]
    except msgspec.DecodeError:
        return yaml_text.load_all(text)
