"""Reading and copy-on-write editing of JSON trees, and the patch between two of them.

Nothing here changes its input. Untouched branches stay the same objects, so `diff` skips them at no cost.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

Json = dict[str, Any]
Path = tuple[str | int, ...]

EMPTY: Json = {}  # Shared, and never written to.


def get(tree: Any, path: Path) -> Any:
    """The value at a path, or None where a parent is absent or null."""
    for step in path:
        if not tree:
            return None
        tree = tree[step] if type(step) is int else tree.get(step)
    return tree


def put(tree: Any, path: Path, value: Any) -> Any:
    """A copy with the value at the path, making parents as needed."""
    if not path:
        return value
    step = path[0]
    if isinstance(step, int):
        items = list(tree)
        items[step] = put(items[step], path[1:], value)
        return items
    copy = dict(tree) if tree else {}
    copy[step] = put(copy.get(step), path[1:], value) if len(path) > 1 else value
    return copy


def put_or_prune(tree: Json | None, path: tuple[str, ...], value: Any) -> Json:
    """As `put`, but an empty value removes its key, and each parent that this empties."""
    copy = dict(tree) if tree else {}
    if len(path) > 1:
        value = put_or_prune(copy.get(path[0]), path[1:], value)
    if value:
        copy[path[0]] = value
    else:
        copy.pop(path[0], None)
    return copy


def updated(tree: Json, path: Path, changes: Mapping[str, Any]) -> Json:
    """A copy with these changes to the map at the path. None removes a key."""
    if not changes:
        return tree
    before = get(tree, path) or EMPTY
    after = {**before, **changes}
    for key, value in changes.items():
        if value is None:
            del after[key]
    result: Json = tree if after == before else put(tree, path, after)
    return result


def without_blanks(value: Any) -> Any:
    """For comparing: whatever copies an object through Go's types drops its nulls and empty lists."""
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := without_blanks(item)) not in (None, EMPTY, [])}
    return [without_blanks(item) for item in value] if isinstance(value, list) else value


def diff(before: Json, after: Json) -> list[Json]:
    """RFC 6902 operations. Filled maps are edited key by key, so fields that were never decoded survive."""
    operations: list[Json] = []
    _diff_maps(before, after, "", operations)
    return operations


def patched(tree: Json, operations: list[Json]) -> Json:
    """With what `diff` gave. Untouched branches are shared, so a YAML alias cannot carry a change to a second place."""
    for operation in operations:
        *parents, last = _steps(operation["path"])
        tree = tree.copy()
        parent: Any = tree
        for step in parents:
            at: Any = step if type(parent) is dict else int(step)
            parent[at] = parent[at].copy()
            parent = parent[at]
        at = last if type(parent) is dict else len(parent) if last == "-" else int(last)
        if operation["op"] == "remove":
            del parent[at]
        elif operation["op"] == "add" and type(parent) is list:
            parent.insert(at, operation["value"])
        else:
            parent[at] = operation["value"]
    return tree


def pointer_step(key: str) -> str:
    return f"/{key.replace('~', '~0').replace('/', '~1')}"


@lru_cache(maxsize=1024)
def _steps(pointer: str) -> tuple[str, ...]:
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])


def _diff_maps(before: Json, after: Json, pointer: str, operations: list[Json]) -> None:
    for key, new in after.items():
        old = before.get(key)
        if new is not old:
            path = pointer + pointer_step(key)
            if old is None:
                operations.append({"op": "add", "path": path, "value": new})
            else:
                _diff_values(old, new, path, operations)
    for key in before:
        if key not in after and before[key] not in (None, EMPTY, []):
            operations.append({"op": "remove", "path": pointer + pointer_step(key)})


def _diff_values(old: Any, new: Any, pointer: str, operations: list[Json]) -> None:
    if type(old) is dict and type(new) is dict:
        _diff_maps(old, new, pointer, operations)
    elif type(old) is list and type(new) is list:
        _diff_lists(old, new, pointer, operations)
    elif old != new:
        operations.append({"op": "replace", "path": pointer, "value": new})


def _diff_lists(old: list[Any], new: list[Any], pointer: str, operations: list[Json]) -> None:
    """An item may have been decoded in part, so one that is kept is never written again."""
    places = {id(item): index for index, item in enumerate(old) if type(item) is dict}
    kept = [(places[id(item)], index) for index, item in enumerate(new) if id(item) in places]
    has_moved = any(was != now for was, now in kept)
    if not has_moved and (len(old) == len(new) or old == new[: len(old)]):
        for index, item in enumerate(old):
            if new[index] is not item:
                _diff_values(item, new[index], f"{pointer}/{index}", operations)
        operations.extend({"op": "add", "path": f"{pointer}/-", "value": item} for item in new[len(old) :])
    elif kept and all(one[0] < other[0] for one, other in pairwise(kept)):
        stay, placed = {was for was, _ in kept}, {now for _, now in kept}
        operations += [
            {"op": "remove", "path": f"{pointer}/{at}"} for at in reversed(range(len(old))) if at not in stay
        ]
        operations += [
            {"op": "add", "path": f"{pointer}/{at}", "value": new[at]} for at in range(len(new)) if at not in placed
        ]
    elif old != new:
        operations.append({"op": "replace", "path": pointer, "value": new})
