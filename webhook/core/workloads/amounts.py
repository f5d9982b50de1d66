"""What a pod takes of a node, added up as the scheduler does."""

import re
from functools import lru_cache

from msgspec import Struct

from webhook.core.providers.table import OTHER_RESOURCES, RESOURCES
from webhook.core.tree import EMPTY, Json, get

UNREADABLE = -1
_QUANTITY = re.compile(r"\+?([0-9]{0,19})(?:\.([0-9]{0,9}))?(?:(m|k|Ki|[MGTP]i?)|[eE]\+?([0-9]{1,2}))?")
_THOUSANDTHS: dict[str, int] = {
    "": 1000,
    "m": 1,
    **{unit: 1000 * 1000**power for power, unit in enumerate("kMGTP", 1)},
    **{f"{unit}i": 1000 * 1024**power for power, unit in enumerate("KMGTP", 1)},
}
_MOST = 2**62  # What the stored formats can hold.
_MOST_CHIPS = 2**40
_OTHER_NAMES = tuple(OTHER_RESOURCES)


class Load(Struct, frozen=True, array_like=True, gc=False):
    """CPU and memory are in thousandths of a core and of a byte."""

    chips: int = 0
    cpu: int = 0
    memory: int = 0
    exclusive: int = 0  # 1 for a pod that keeps other jobs out of its whole node pool.

    def plus(self, other: Load, times: int = 1) -> Load:
        return Load(
            self.chips + times * other.chips,
            self.cpu + times * other.cpu,
            self.memory + times * other.memory,
            self.exclusive + times * other.exclusive,
        )


NO_LOAD = Load()


@lru_cache(maxsize=4096)
def thousandths(text: str) -> int:
    """A Kubernetes quantity, rounded up, or UNREADABLE."""
    match = _QUANTITY.fullmatch(text)
    if not match or not (match[1] or match[2]):
        return UNREADABLE
    fraction = match[2] or ""
    scaled = int(match[1] + fraction) * _THOUSANDTHS[match[3] or ""] * 10 ** int(match[4] or 0)
    return int(min(_MOST, -(-scaled // 10 ** len(fraction))))


def quantity(value: object) -> int:
    """A whole number of chips, however it is spelt, or UNREADABLE."""
    whole, rest = (value, 0) if type(value) is int else divmod(thousandths(str(value)[:64]), 1000)
    return whole if not rest and 0 <= whole < _MOST_CHIPS else UNREADABLE


def pod_chips(spec: Json) -> tuple[str, int]:
    """A pod's accelerator resource and count."""
    containers = _containers(spec)
    for resource in RESOURCES:
        counts = []
        for requests, limits, stays in containers:
            if asked := limits.get(resource, requests.get(resource)):
                if (count := quantity(asked)) == UNREADABLE:
                    return resource, UNREADABLE
                counts.append((count, stays))
        if counts and (total := _peak(counts)):
            return resource, total
    return "", 0


def other_chips(spec: Json) -> tuple[str, int]:
    """What it takes under other names, such as MIG devices: the resource that they count as, and how many."""
    resource, counts = "", []
    for requests, limits, stays in _containers(spec):
        asked = [(name, count) for name, count in (requests | limits).items() if name.startswith(_OTHER_NAMES)]
        counts.append((sum(max(0, quantity(count)) for _, count in asked), stays))
        for name, _ in asked:
            resource = next(OTHER_RESOURCES[start] for start in _OTHER_NAMES if name.startswith(start))
    return resource, _peak(counts)


def pod_load(spec: Json, chips: int) -> Load:
    # A limit with no request becomes the request when the pod is created.
    each = [
        (
            str(requests.get("cpu", limits.get("cpu")))[:64],
            str(requests.get("memory", limits.get("memory")))[:64],
            stays,
        )
        for requests, limits, stays in _containers(spec)
    ]
    load = _load(max(0, chips), tuple(each))
    if whole := get(spec, ("resources", "requests")) if "resources" in spec else None:
        load = Load(load.chips, _amount(whole.get("cpu")) or load.cpu, _amount(whole.get("memory")) or load.memory)
    if overhead := spec.get("overhead"):
        load = load.plus(overhead_load(overhead))
        load = Load(load.chips, min(_MOST, load.cpu), min(_MOST, load.memory))
    return load


def overhead_load(overhead: Json) -> Load:
    return Load(0, _amount(overhead.get("cpu")), _amount(overhead.get("memory")))


def _containers(spec: Json) -> list[tuple[Json, Json, bool]]:
    """Each one's requests and limits, and whether it holds them for the pod's life, as a sidecar does."""
    found = []
    for field in ("initContainers", "containers"):
        for container in spec.get(field) or ():
            if resources := container.get("resources"):
                stays = field == "containers" or container.get("restartPolicy") == "Always"
                found.append((resources.get("requests") or EMPTY, resources.get("limits") or EMPTY, stays))
    return found


@lru_cache(maxsize=1024)
def _load(chips: int, containers: tuple[tuple[str, str, bool], ...]) -> Load:
    cpu = _peak([(_amount(cpu), stays) for cpu, _, stays in containers])
    memory = _peak([(_amount(memory), stays) for _, memory, stays in containers])
    return Load(chips, min(_MOST, cpu), min(_MOST, memory))


def _amount(value: object) -> int:
    return 0 if value is None else max(0, thousandths(str(value)[:64]))


def _peak(amounts: list[tuple[int, bool]]) -> int:
    running = peak = 0
    for amount, stays in amounts:
        peak = max(peak, running + amount)
        running += amount * stays
    return peak
