"""The room that a gang is waiting for: what it could use if the cluster were idle."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from webhook.core.inventory.snapshot import Inventory
from webhook.core.inventory.trial import Trial
from webhook.core.placement.alternatives import MAX_TURNS, Option, in_turn
from webhook.core.placement.assign import Assignment, Booked, assign
from webhook.core.placement.fit import Pod, lasting
from webhook.core.placement.keeps import Keeps, Wanted
from webhook.core.placement.wants import SHARED_KEYS, Kin, Want
from webhook.core.providers import tpu
from webhook.core.providers.table import POOL


class _Question:
    """Equal to another that must have the same answer."""

    def __init__(self, want: Want, kind: bytes, inventory: Inventory, keeps: Keeps, bars: str) -> None:
        self.want, self.inventory, self.keeps = want, inventory, keeps
        sizes = [(each.choices.count, each.choices.own, len(each.slices), each.crew) for each in want.demands]
        owned = (keeps.owned.profiles, *[wanted for wanted, _ in keeps.owned.parts])
        self._key = (inventory, inventory.layout, kind, bars, *sizes, want.allowed, *want.stuck_with.items(), owned)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Question) and self._key == other._key


def wanted_by(want: Want, kind: bytes, inventory: Inventory, keeps: Keeps) -> tuple[Wanted, ...]:
    """Nothing if it could not start even then. Pools that it may not borrow just now do not count."""
    bars = ""
    if [needs for needs in want.needs if needs.near or needs.apart]:
        want = replace(want, needs=tuple(lasting(needs, want.pod, Trial(inventory)) for needs in want.needs))
        bars = str([(needs.required, needs.barred) for needs in want.needs])
    return _answer(_Question(want, kind, inventory, keeps, bars))


def is_hopeless(want: Want, wanted: tuple[Wanted, ...], trial: Trial, keeps: Keeps) -> bool:
    """Whether it is certain, without a search, that there is no room."""
    for each in wanted:
        for profile in each.profiles - keeps.ahead.profiles:
            if trial.may_have(profile, *each.least):
                return False
    # Choices past these are not waited for, but are taken if they have room.
    return not trial.lent and all(each.choices.count <= MAX_TURNS for each in want.demands)


@lru_cache(maxsize=1024)
def _answer(question: _Question) -> tuple[Wanted, ...]:
    want = replace(question.want, pod=Pod(question.want.pod.namespace), spares=False)
    trial, keeps = Trial(question.inventory, idle=True), question.keeps.from_borrowers_only()
    assignment = Assignment(want, trial, keeps)
    could_start: dict[str, bool] = {}
    found: list[Wanted] = []
    for kin in assignment.kins:
        for option in in_turn(kin.choices):
            if option.topology not in (None, *trial.room.profiles) or assignment.barred(kin, option):
                continue
            hardware = {key: option.pins[key][0] for key in SHARED_KEYS if key in option.pins}
            if str(hardware) not in could_start:
                outcome = assign(replace(want, stuck_with=want.stuck_with | hardware), trial, keeps)
                could_start[str(hardware)] = isinstance(outcome, Booked)
            if could_start[str(hardware)] and (kin.spreads(want.needs) or assignment.room_for(kin, option, 1)):
                found += _hosts(assignment, kin, option, keeps)
    return tuple(found)


def _hosts(assignment: Assignment, kin: Kin, option: Option, keeps: Keeps) -> Iterator[Wanted]:
    room = assignment.trial.room
    may_spare = option.borrows and kin.choices.is_starred(option.topology) and option.own in room.profiles
    for demand in kin.demands:
        *_, seek = assignment.seeks(kin, demand, option)
        level = room.level(seek.key) if seek.key else None
        for fit, _, _ in seek.crew:
            least = (seek.chips, seek.key) if seek.key else (fit.load.chips, POOL)
            profiles = frozenset(
                profile
                for profile in fit.profiles(room)
                if (level is None or profile in level.shelves) and not keeps.keeps_profile(profile, option.borrows)
            )
            is_tpu = fit.resource == tpu.RESOURCE
            own_shape = is_tpu and option.topology is not None and option.topology == option.own
            if fit.is_settled_by_profile(room) and (is_tpu or not seek.key):
                yield Wanted(profiles, own_shape, least, may_spare)
            else:
                yield Wanted(profiles, own_shape, least, may_spare, fit, "" if is_tpu else seek.key or "", seek.chips)
