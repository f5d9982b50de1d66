"""The assign stage: one place for each slice of a gang, or none at all.

The first choice that holds every slice wins. Failing that, slices may differ in their pools' sizes and in listed
labels, but never in their accelerator, their own shape or their zone.
"""

from collections.abc import Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import names
from webhook.core.inventory.ledger import Place, Spot
from webhook.core.inventory.shelves import Host
from webhook.core.inventory.trial import Trial
from webhook.core.placement.alternatives import Option, alternatives, slice_key
from webhook.core.placement.fit import fit_of
from webhook.core.placement.keeps import Keeps
from webhook.core.placement.search import NOTHING_KEPT, Found, Seek, find
from webhook.core.placement.wants import SHARED_KEYS, Demand, Kin, Want, kins_of
from webhook.core.providers import tpu
from webhook.core.providers.gke import division, hardware
from webhook.core.providers.table import POOL, POOL_LABELS
from webhook.core.reasons import Reason, Why, because
from webhook.core.workloads.amounts import Load

# Options tried for one gang. Far above real use; it bounds the time that a list of lists can take.
_MAX_TRIES = 512
_MAX_MISSES = 24
_MAX_RESERVED = 128
_MAX_VALUES = 64  # Of one label in a place.


class Miss(Struct, frozen=True):
    """An option that was passed over."""

    kin: Kin
    option: Option
    slices: int = 0  # How many it had room for.
    reason: Reason | None = None  # Filled in only when somebody is to read it.
    domain: str = ""  # Set if the option was taken, and it is only this tighter domain that had no room.


class Booked(Struct, frozen=True):
    spots: tuple[Spot, ...]
    chosen: tuple[tuple[Kin, Option], ...]
    loads: tuple[Load, ...]
    marks: tuple[str, ...]
    misses: tuple[Miss, ...]
    victims: int = 0  # The gangs that the scheduler must evict.
    reclaims: tuple[str, ...] = ()  # The borrowers that we must stop.
    later: tuple[Miss, ...] = ()  # For `explain`: the options after the chosen one.

    @property
    def rank(self) -> int:
        return max((option.rank for _, option in self.chosen), default=1)

    @property
    def nodes(self) -> Iterator[str]:
        return (node for spot in self.spots for node, _, _ in spot.seats)


class Waiting(Struct, frozen=True):
    misses: tuple[Miss, ...]
    room_for: int  # The most slices that could be placed at once.
    slices: int


_Placed = list[tuple[Kin, Option, Spot]]


def assign(want: Want, trial: Trial, keeps: Keeps = NOTHING_KEPT) -> Booked | Waiting:
    """The trial is left as it was found."""
    return Assignment(want, trial, keeps).outcome()


class Assignment:
    def __init__(self, want: Want, trial: Trial, keeps: Keeps) -> None:
        self.want = want
        self.trial = trial
        self.kins = kins_of(want, trial.room)
        self._keeps = keeps
        self._fits = [fit_of(needs, want.pod, trial) for needs in want.needs]
        self._misses: list[Miss] = []
        self._reserved: list[tuple[Host, Place, int]] | None = None
        self._tries = 0
        self._most = 0

    def outcome(self) -> Booked | Waiting:
        start = self.trial.point()
        placed = self._solve(0, {}, 0)
        marks = self.trial.marks_since(start)
        self.trial.roll_back(start)
        if placed is None:
            return Waiting(tuple(self._misses), self._most, sum(kin.slices for kin in self.kins))
        chosen = {(id(kin), id(option)): (kin, option) for kin, option, _ in placed}
        closing = {role for each in self.want.demands if each.part.alone_in in POOL_LABELS for role, _ in each.crew}
        loads = [replace(fit.load, exclusive=int(role in closing)) for role, fit in enumerate(self._fits)]
        spots = tuple(spot for _, _, spot in placed)
        return Booked(spots, tuple(chosen.values()), tuple(loads), marks, tuple(self._misses))

    def room_for(self, kin: Kin, option: Option, most: int | None = None) -> list[Spot]:
        """What this option alone could hold, with nothing taken."""
        point = self.trial.point()
        spots = list(islice(self._spots(kin, option, kin.pending()), most))
        self.trial.roll_back(point)
        return spots

    def seeks(self, kin: Kin, demand: Demand, option: Option) -> Iterator[Seek]:
        """The ways to place one slice, the tightest domain first."""
        place = kin.choices.lists | option.pins
        place |= {key: (value,) for key, value in self.want.stuck_with.items() if key not in option.pins}
        crew = [(self._fits[role].within(place), role, count) for role, count in demand.crew]
        fit, part = crew[0][0], demand.part
        if kin.choices.resize and option.own and fit.resource == tpu.RESOURCE and demand.within is None:
            crew = [(fit, crew[0][1], hardware.hosts_in(option.own, fit.load.chips))]
        spares = self.want.spares and option.borrows and kin.choices.is_starred(option.topology)
        seek = Seek(
            *(crew, None, part.alone_in, option.borrows, demand.within is not None, self._keeps),
            # With no pool of its own shape, there is nothing else to wait for.
            spares=spares and option.own in self.trial.room.profiles,
            yields=self.want.yields and option.borrows,
        )
        for key in self._domain_keys(demand, option, seek):
            if demand.within is None or key is None:
                yield replace(seek, key=key)
            elif key in demand.within:
                there: Place = {each: (demand.within[each],) for each in _labels_of(key) if each in demand.within}
                yield replace(seek, key=key, crew=[(each.within(there), role, n) for each, role, n in crew])

    def _domain_keys(self, demand: Demand, option: Option, seek: Seek) -> tuple[str | None, ...]:
        fit, part = seek.fit, demand.part
        by_hand = part.alone_in == tpu.FORMED_SLICE or fit.only(tpu.FORMED_SLICE) is not None
        if fit.resource == tpu.RESOURCE and (key := slice_key(option, fit.load.chips, by_hand)):
            is_closed = option.borrows and self.want.cloud.provider.selectable is not None
            return () if is_closed else (key,)
        several = seek.pods > 1 or demand.within is not None
        if several and part.choices.domains:
            return part.choices.domains
        return (part.alone_in or (several and fit.together) or None,)

    def _solve(self, depth: int, shared: Place, done: int) -> _Placed | None:
        if depth == len(self.kins):
            return []
        kin = self.kins[depth].given(shared)
        for options, is_mix in self._attempts(kin):
            point, pending = self.trial.point(), kin.pending()
            placed: _Placed = []
            for option in options:
                placed += [(kin, option, spot) for spot in self._spots(kin, option, pending)]
            self._most = max(self._most, done + len(placed))
            settled = {key: options[0].pins[key] for key in kin.shares}
            rest = self._solve(depth + 1, shared | settled, done + len(placed)) if len(placed) == kin.slices else None
            if rest is not None:
                return placed + rest
            self.trial.roll_back(point)
            if not is_mix:
                self._miss(Miss(kin, options[0], len(placed)))
        return None

    def _attempts(self, kin: Kin) -> Iterator[tuple[list[Option], bool]]:
        """Each choice by itself; then, for each kind of hardware, all its choices together."""
        tried = []
        for option in alternatives(kin.choices, promising=lambda begun: self._is_promising(kin, begun)):
            if self._tries > _MAX_TRIES:
                return
            if reason := self.barred(kin, option):
                self._miss(Miss(kin, option, reason=reason))
                continue
            self._tries += 1
            tried.append(option)
            yield [option], False
        spreads = kin.spreads(self.want.needs)
        if kin.choices.count == 1 or not (kin.slices > 1 or spreads):
            return
        groups: dict[object, list[Option]] = {}
        for option in tried:
            groups.setdefault(_hardware(option), []).append(option)
        if spreads and kin.allowed is None:
            # The pods of one Job may then straddle choices, as they would with no annotation.
            fixed = (*SHARED_KEYS, *([tpu.TOPOLOGY] if self.want.one_topology or kin.choices.owns else ()))
            fixed += tuple(key for tie in kin.choices.ties for key in tie.choice)
            for option in islice(
                alternatives(kin.choices, tuple(key for key in kin.choices.lists if key in fixed)), 32
            ):
                groups.setdefault(_hardware(option), []).append(option)
        yield from ((options, True) for options in groups.values())

    def barred(self, kin: Kin, option: Option) -> Reason | None:
        if kin.allowed is not None and not any(each.items() <= option.pins.items() for each in kin.allowed):
            return because(Why.PATIENT)
        if any(self.want.stuck_with.get(key, values[0]) != values[0] for key, values in option.pins.items()):
            return because(Why.FIXED_AT_CREATION)
        return None

    def _is_promising(self, kin: Kin, begun: Option) -> bool:
        """Whether any option that begins so can hold a slice. Only worth asking where there are many."""
        if kin.choices.count <= _MAX_MISSES:
            return True
        self._tries += 1
        if self._tries <= _MAX_TRIES and self.room_for(kin, begun, 1):
            return True
        self._miss(Miss(kin, begun))
        return False

    def _miss(self, miss: Miss) -> None:
        # `*` can stand for hundreds of shapes. Past the first few, those that no pool has go unremarked.
        unknown = miss.option.rank > 8 and miss.option.topology not in self.trial.room.profiles
        if len(self._misses) < _MAX_MISSES and not unknown:
            self._misses.append(miss)

    def _spots(self, kin: Kin, option: Option, pending: list[tuple[Demand, list[int]]]) -> Iterator[Spot]:
        """Place what is pending, as far as this option has room, and strike it off."""
        if option.topology and option.topology not in self.trial.room.profiles:
            self._tries -= 1  # That cost nothing.
            return
        if option.topology and not self._has_free_chips(option):
            return
        for demand, numbers in pending:
            for seek in self.seeks(kin, demand, option):
                for found in islice(find(self.trial, seek), len(demand.slices) - len(numbers)):
                    numbers.append(demand.slices[len(numbers)])
                    yield self._spot(numbers[-1], kin, option, seek, found)

    def _has_free_chips(self, option: Option) -> bool:
        profiles = self.trial.room.profiles[option.topology].values()
        return any(self.trial.may_have(profile, 1, POOL) for profile in profiles)

    def _spot(self, number: int, kin: Kin, option: Option, seek: Seek, found: Found) -> Spot:
        seats: dict[tuple[str, int], int] = {}
        for host, role in found.hosts:
            seats[host.node.name, role] = seats.get((host.node.name, role), 0) + 1
        labels = [key for key in kin.choices.lists if key not in option.pins]
        selectable = self.want.cloud.provider.selectable
        if found.domain and seek.key:
            labels += _labels_of(seek.key)
        elif not self.want.is_single or self._keeps or option.borrows:
            # A single pod is otherwise left free to spread over zones and pools as its owner wishes.
            labels += POOL_LABELS
            parts = [each for each in found.hosts[0][0].domains if each.pool] if len(found.hosts) == 1 else ()
            labels += [min(parts, key=lambda each: len(each.hosts)).level.key] if parts else []
        place = option.pins | _values_on(found, labels)
        if self._could_stray(place, seek, found):
            place |= _values_on(found, [names.HOSTNAME])
        place = division.as_selectable(place)
        if selectable is not None:
            place = {key: values for key, values in place.items() if key in selectable or key in option.pins}
        return Spot(number, place, option.own, tuple((*seat, count) for seat, count in seats.items()))

    def _could_stray(self, place: Place, seek: Seek, found: Found) -> bool:
        """Whether the scheduler could give its pods a host held for others, who could not use theirs instead."""
        if seek.key and seek.fit.resource == tpu.RESOURCE:
            return False  # It has all the hosts of its slice.
        if self._reserved is None:
            self._reserved = list(islice(self.trial.reserved(), _MAX_RESERVED))
        own, chips = found.hosts[0][0].node, seek.fit.load.chips
        return any(
            host.node.is_in(place) and not (held == chips and own.is_in(theirs)) and seek.fit.refusal(host) is None
            for host, theirs, held in self._reserved
        )


def _values_on(found: Found, keys: list[str]) -> Place:
    seen = {key: tuple(dict.fromkeys(host.node.labels.get(key) for host, _ in found.hosts)) for key in keys}
    return {key: values for key, values in seen.items() if None not in values and len(values) <= _MAX_VALUES}


def _labels_of(key: str) -> tuple[str, ...]:
    """Those that name one domain. A sub-slice's id may repeat from pool to pool."""
    return (POOL, key) if tpu.is_sub_slice_label(key) else POOL_LABELS if key in POOL_LABELS else (key,)


def _hardware(option: Option) -> object:
    return option.own, *(option.pins.get(key) for key in SHARED_KEYS)
