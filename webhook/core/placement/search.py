"""Finding hosts for slices in the index. What is found is taken in the trial, and the caller may roll it back."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from msgspec import Struct

from webhook.core.inventory.shelves import Domain, Host, Level, Rank
from webhook.core.inventory.trial import Trial
from webhook.core.placement import rank
from webhook.core.placement.fit import Fit
from webhook.core.placement.keeps import Keeps
from webhook.core.placement.spare import is_spare
from webhook.core.providers import tpu
from webhook.core.providers.table import POOL, POOL_LABELS
from webhook.core.reasons import Reason, Why, because
from webhook.core.workloads.amounts import Load

CLOSES_POOL = Load(exclusive=1)
NOTHING_KEPT = Keeps()


class Seek(Struct, frozen=True):
    """One slice under one option."""

    crew: list[tuple[Fit, int, int]]  # Each kind of pod, which of the wish's needs it is, and how many. Most first.
    key: str | None = None  # All must be in one domain of this label.
    alone_in: str = ""
    borrows: bool = False
    joins: bool = False  # The rest of the slice is there already.
    keeps: Keeps = NOTHING_KEPT
    spares: bool = False  # This and the next are as in `Want`.
    yields: bool = False

    @property
    def fit(self) -> Fit:
        return self.crew[0][0]

    @property
    def pods(self) -> int:
        return sum(count for _, _, count in self.crew)

    @property
    def chips(self) -> int:
        return sum(fit.load.chips * count for fit, _, count in self.crew)


class Found(Struct, frozen=True):
    domain: Domain | None
    hosts: list[tuple[Host, int]]  # For each pod, with which of the needs it has.


def find(trial: Trial, seek: Seek) -> Iterator[Found]:
    """Room for one slice after another."""
    if seek.key is None:
        yield from _slices(
            trial, seek, None, [_seats(trial, seek, fit, _anywhere(trial, seek, fit)) for fit, _, _ in seek.crew]
        )
        return
    for domain in candidates(trial, seek, seek.fit, seek.key, seek.chips):
        if domain.value:
            streams = [_seats(trial, seek, fit, hosts_of(trial, domain)) for fit, _, _ in seek.crew]
            yield from _slices(trial, seek, domain, streams)


def hosts_of(trial: Trial, domain: Domain) -> Iterable[Host]:
    """Those that may have room."""
    if trial.idle:
        return domain.hosts.values()
    if not trial.lent:
        return domain.open.values()
    lent = [host for name, host in domain.hosts.items() if name in trial.lent]
    lent.sort(key=lambda host: sorted(trial.lent[host.node.name]))
    free = (host for name, host in domain.open.items() if name not in trial.lent)
    vacant = [host for host in lent if host.node.name in trial.vacant]
    return chain(vacant, free, (host for host in lent if host.node.name not in trial.vacant))


def obstacle(trial: Trial, seek: Seek, fit: Fit, host: Host) -> Reason | None:
    """Why the pod may not have a host that has room for it."""
    if refusal := fit.refusal(host):
        return refusal
    if seek.joins:
        return None
    if fit.rivals and any(map(trial.is_marked, fit.slice_marks(host))):
        return because(Why.POD_ANTI_AFFINITY, key=fit.rivals[0])
    if trial.is_closed(host) or (seek.alone_in and not _is_idle_around(trial, host, seek.alone_in)):
        return because(
            Why.NOT_IDLE, place=host.node.labels.get(seek.alone_in) or host.domains[0].value or host.node.name
        )
    # What its own earlier pods are leaving has not been free for anybody else.
    if trial.lent.get(host.node.name) == set() and not seek.yields:
        return None
    kept = seek.keeps.of(trial.room, host, seek.borrows) if seek.keeps else None
    return kept or (because(Why.SPARE) if seek.spares and is_spare(trial, host) else None)


def candidates(trial: Trial, seek: Seek, fit: Fit, key: str, chips: int) -> Iterator[Domain]:
    """The domains of a label that may have that many chips for the pod, best first. With 0, the most free first."""
    level = trial.room.level(key)
    if level is None:
        yield from _unindexed(trial, seek, fit, key)
        return
    shelves = _named_shelves(trial, fit, level)
    if shelves is None:
        suitable = fit.profiles(trial.room)
        if chips and seek.keeps:
            suitable = [each for each in suitable if not seek.keeps.keeps_profile(each, seek.borrows)]
        shelves = [item for profile in suitable for item in level.shelves.get(profile, {}).items()]
    shelves.sort(key=(lambda item: rank.shelf_order(item[0])) if chips else (lambda item: (-item[0][1],)))
    free = (domain for (_, has), shelf in shelves if has >= chips or trial.idle for domain in shelf)
    seen: set[Domain] = set()
    for domain in _with_lent(trial, level, free) if trial.lent else free:
        if domain not in seen:
            seen.add(domain)
            yield domain


def _slices(trial: Trial, seek: Seek, domain: Domain | None, streams: list[Iterator[Host]]) -> Iterator[Found]:
    while True:
        point = trial.point()
        hosts: list[tuple[Host, int]] = []
        for (_, role, count), stream in zip(seek.crew, streams, strict=True):
            seated = list(islice(stream, count))
            if len(seated) < count:
                trial.roll_back(point)
                return
            hosts += [(host, role) for host in seated]
        if seek.alone_in in POOL_LABELS:
            trial.take(hosts[0][0].node.name, CLOSES_POOL)
        for mark in seek.fit.slice_marks(hosts[0][0]) if seek.fit.rivals and domain else ():
            trial.mark(mark)
        yield Found(domain, hosts)
        if seek.alone_in:
            return


def _seats(trial: Trial, seek: Seek, fit: Fit, hosts: Iterable[Host]) -> Iterator[Host]:
    """A host for one pod after another, taken as it is asked for."""
    usable = (host for host in hosts if trial.has_room(host, fit.load) and not obstacle(trial, seek, fit, host))
    # Judged before any is taken, or its own first pod would spoil an exclusive domain for the second.
    return _taking(trial, fit, list(usable) if seek.alone_in else usable)


def _taking(trial: Trial, fit: Fit, hosts: Iterable[Host]) -> Iterator[Host]:
    load = fit.load
    for host in hosts:
        marks = fit.marks(host) if fit.alone else ()
        while trial.has_room(host, load) and not any(map(trial.is_marked, marks)):
            trial.take(host.node.name, load)
            for mark in marks:
                trial.mark(mark)
            yield host


def _anywhere(trial: Trial, seek: Seek, fit: Fit) -> Iterator[Host]:
    for pool in candidates(trial, seek, fit, POOL, fit.load.chips):
        yield from sorted(hosts_of(trial, pool), key=rank.host_order) if pool.parts else hosts_of(trial, pool)


def _is_idle_around(trial: Trial, host: Host, key: str) -> bool:
    if key not in host.node.labels:
        return False
    around = next((each for each in host.domains if each.level is trial.room.level(key)), None)
    return all(trial.taken(each).chips <= 0 for each in (around.hosts.values() if around else (host,)))


def _with_lent(trial: Trial, level: Level, free: Iterable[Domain]) -> Iterable[Domain]:
    """In order: the place that was booked for it, a free one, one that its own pods are leaving, an eviction."""
    hosts = filter(None, map(trial.room.hosts.get, trial.lent))
    lent = list({domain: None for host in hosts for domain in host.domains if domain.level is level})
    vacant = (domain for domain in lent if not trial.vacant.isdisjoint(domain.hosts))
    return chain(vacant, free, sorted(lent, key=lambda domain: rank.eviction_cost(domain, trial.lent)))


def _named_shelves(trial: Trial, fit: Fit, level: Level) -> list[tuple[Rank, dict[Domain, None]]] | None:
    """If the pod names its pools or domains, only those, looked up directly."""
    room = trial.room
    for key, bounds, _ in fit.bounds:
        named = room.level(key) if key in room.unprofiled else None
        if named and not named.uses and bounds.only is not None and None not in bounds.only:
            domains = [named.domains[value] for value in sorted(bounds.only) if value in named.domains]
            if named is not level:
                hosts = (host for domain in domains for host in domain.hosts.values())
                domains = list({each: None for host in hosts for each in host.domains if each.level is level})
            return [(domain.rank, {domain: None}) for domain in domains if domain.rank]
    return None


def _unindexed(trial: Trial, seek: Seek, fit: Fit, key: str) -> list[Domain]:
    """By a scan. The store indexes a label as soon as it sees a pod that names it."""
    if tpu.is_sub_slice_label(key):
        return []  # Those are indexed as soon as a node has them.
    level = Level(key)
    for pool in candidates(trial, seek, fit, POOL, 0):
        for name, host in pool.hosts.items():
            if (value := host.node.labels.get(key)) is not None:
                domain = level.domains.get(value) or level.domains.setdefault(value, Domain(level, value))
                domain.hosts[name] = domain.open[name] = host
                domain.free += host.free
    return sorted(level.domains.values(), key=lambda domain: (domain.free, domain.value))
