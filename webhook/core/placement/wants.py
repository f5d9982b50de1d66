"""What a gang needs a place for, now: all of it, or the pods that it lacks."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import names
from webhook.core.inventory.jobs import Job
from webhook.core.inventory.ledger import Place
from webhook.core.inventory.pods import Member
from webhook.core.inventory.room import Room
from webhook.core.inventory.roster import Gang
from webhook.core.placement.alternatives import in_turn
from webhook.core.placement.fit import Pod
from webhook.core.providers import tpu
from webhook.core.providers.cloud import DEFAULT_CLOUD, Cloud
from webhook.core.providers.gke import hardware
from webhook.core.providers.table import MODEL_LABELS
from webhook.core.workloads.needs import Needs
from webhook.core.workloads.wish import NAMED_GROUP, Choices, Crew, Part, Wish

# A gang's slices never differ in these.
SHARED_KEYS = (*MODEL_LABELS, names.ZONE)
_MAX_LISTED_SLICES = 65_536  # No cluster holds more, so such a gang needs no exact count.


class Demand(Struct, frozen=True):
    """Some slices that are alike."""

    part: Part
    choices: Choices
    slices: Sequence[int]  # Their numbers.
    crew: Crew  # Of each, the most numerous first. Only pods that take chips.
    within: dict[str, str] | None = None  # For a slice that is partly there: the labels that its hosts share.


class Want(Struct, frozen=True):
    pod: Pod
    needs: tuple[Needs, ...]
    demands: tuple[Demand, ...]
    is_single: bool = False
    one_topology: bool = False  # A pod may name only one.
    stuck_with: dict[str, str | None] = {}  # Labels that its pods select and cannot be rid of.
    allowed: int | None = None  # Under patience: how many of its choices it may take by now.
    spares: bool = False  # Under `*`: it leaves each shape's last idle slice alone, for now.
    yields: bool = False  # Where it borrows, it may be reclaimed.
    is_doubted: bool = False  # It has failed where it was sent, and may well again, so no room is kept for it.
    changes_at: float = math.inf  # When time alone will let it take more.
    cloud: Cloud = DEFAULT_CLOUD


class Kin(Struct, frozen=True, eq=False):
    """The demands that have the same choices, and so take one of them together."""

    choices: Choices
    demands: tuple[Demand, ...]
    allowed: list[Place] | None
    shares: tuple[str, ...] = ()  # The labels that must be the same for the gang's other kins.

    @property
    def slices(self) -> int:
        return sum(len(demand.slices) for demand in self.demands)

    def pending(self) -> list[tuple[Demand, list[int]]]:
        """Each demand, with a list for the slices of it that have been placed."""
        return [(demand, []) for demand in self.demands]

    def given(self, shared: Place) -> Kin:
        settled = {key: shared[key] for key in self.shares if key in shared}
        return replace(self, choices=self.choices.narrowed(settled)) if settled else self

    def spreads(self, needs: tuple[Needs, ...]) -> bool:
        """Whether some slice has several pods and is not one TPU pool."""
        (role, count), *others = self.demands[0].crew
        return (count > 1 or bool(others)) and not is_multi_host(self.choices, needs[role])


def is_multi_host(choices: Choices, needs: Needs) -> bool:
    return needs.resource == tpu.RESOURCE and hardware.hosts_in(choices.own or "1x1", needs.load.chips) > 1


def wish_of(gang: Gang) -> Wish:
    """A named group may be made of unlike pods, and only they can tell."""
    wish = gang.first.wish
    if wish.by != NAMED_GROUP or is_multi_host(wish.parts[0].choices, wish.needs[0]):
        return wish
    needs = [wish.needs[0]]
    counts = Counter({0: 0 if gang.ran else max(0, wish.size - len(gang.members))})
    for member in gang.members.values():
        if member.wish.needs[0] not in needs:
            needs.append(member.wish.needs[0])
        counts[needs.index(member.wish.needs[0])] += 1
    return replace(wish, needs=tuple(needs), parts=(replace(wish.parts[0], crew=tuple(counts.items())),))


def whole_demands(wish: Wish, jobs: dict[int, Job], may_resize: bool) -> tuple[Demand, ...]:
    """Every slice whose Job has not finished."""
    demands = []
    for part, numbers in _numbered(wish):
        if not (jobs or part.choices.resize):
            demands.append(Demand(part, part.choices, numbers, _crew(wish, part.crew)))
            continue
        known = [jobs[number] for number in jobs if number in numbers]
        free = part.choices.resize and may_resize and all(job.resizable for job in known)
        choices = part.choices if free else _at_present_size(wish, part, known)
        crew = _crew(wish, part.crew)
        odd = {job.who.slice: job.remaining for job in known if job.remaining != wish.pods_in(part)}
        if free or not odd or len(numbers) > _MAX_LISTED_SLICES:
            demands.append(Demand(part, choices, numbers, crew))
            continue
        by_size: dict[int | None, list[int]] = {}
        for number in numbers:
            by_size.setdefault(odd.get(number), []).append(number)
        demands += [
            Demand(part, choices, alike, crew if size is None else _crew(wish, ((crew[0][0], size),)))
            for size, alike in by_size.items()
        ]
    return tuple([demand for demand in demands if demand.crew])


def missing_demands(gang: Gang, wish: Wish, room: Room) -> tuple[Demand, ...] | None:
    """What a gang that has started lacks, beside the pods that it has. None if those are no base to build on."""
    bound: dict[int, list[Member]] = {}
    for member in gang.members.values():
        if member.node and member.chips:
            if member.node not in room.hosts:
                return None
            bound.setdefault(member.slice, []).append(member)
    waiting = Counter(member.slice for member in gang.unbound.values() if member.chips)
    demands = []
    for whole in whole_demands(wish, gang.jobs, may_resize=False):
        alike = [each for number, here in bound.items() if wish.part_of(number) is whole.part for each in here]
        beside = _labels_seen(room, alike or [each for here in bound.values() for each in here], SHARED_KEYS)
        shared = {key: values for key, values in beside.items() if alike or _lists_any(whole.choices, key, values)}
        if any(len(values) > 1 for values in shared.values()):
            return None
        lost = [number for number in whole.slices[:_MAX_LISTED_SLICES] if number not in bound]
        demands += [replace(whole, choices=whole.choices.narrowed(shared), slices=lost)] if lost else []
        for number in (each for each in bound if each in whole.slices):
            demands += _rest_of_slice(wish, whole, bound[number], waiting[number], room)
    return tuple(demands)


def kins_of(want: Want, room: Room) -> list[Kin]:
    """The largest slices come first, since they are the hardest to place."""
    groups: list[list[Demand]] = []
    for demand in want.demands:
        alike = next((group for group in groups if group[0].choices == demand.choices), None)
        alike.append(demand) if alike else groups.append([demand])
    kins = []
    for group in groups:
        group.sort(key=lambda demand: -_chips(want, demand))
        choices = group[0].choices
        allowed = None if want.allowed is None else [each.pins for each in in_turn(choices)[: want.allowed]]
        kins.append(Kin(choices.narrowed(_unlisted(want, group, room)), tuple(group), allowed))
    kins.sort(key=lambda kin: -_chips(want, kin.demands[0]))
    for key in SHARED_KEYS if len(kins) > 1 else ():
        lists = [kin.choices.lists[key] for kin in kins if key in kin.choices.lists]
        # Templates with no value in common were meant to differ.
        if common := tuple(value for value in (lists[0] if lists else ()) if all(value in each for each in lists)):
            kins = [
                replace(kin, choices=kin.choices.narrowed({key: common}), shares=(*kin.shares, key))
                if key in kin.choices.lists
                else kin
                for kin in kins
            ]
    return kins


def _unlisted(want: Want, group: list[Demand], room: Room) -> Place:
    """A gang that leaves its accelerator open still gets only one; and one zone, if that is its domain."""
    first = group[0]
    needs = want.needs[first.crew[0][0]]
    slices = sum(len(demand.slices) for demand in want.demands)
    several_pods = len(first.crew) > 1 or first.crew[0][1] > 1
    if slices == 1 and (not several_pods or is_multi_host(first.choices, needs)):
        return {}
    models = want.cloud.models_for(needs.resource, (*first.choices.lists, *needs.selector))
    keys = [models.key] if models else []
    keys += [names.ZONE] if slices > 1 and first.choices.domains[-1:] == (names.ZONE,) else []
    found: Place = {}
    for key in (each for each in keys if each not in first.choices.lists and each not in needs.selector):
        profiles = room.all_profiles(first.choices.lists.get(tpu.TOPOLOGY))
        values = {each.labels.get(key) for each in profiles if each.resource == needs.resource}
        selected = {want.needs[role].selector.get(key) for role, _ in first.crew} - {None}
        if len(values) > 1:
            found[key] = tuple(sorted(selected or values, key=lambda value: value or "~"))
    return found


def _rest_of_slice(wish: Wish, whole: Demand, here: list[Member], waiting: int, room: Room) -> list[Demand]:
    have = Counter(_role(wish, member) for member in here)
    crew = _crew(wish, tuple((role, count - have[role]) for role, count in whole.crew))
    surplus = waiting - sum(count for _, count in crew)
    if surplus > 0:
        main = whole.crew[0][0]
        crew = _crew(wish, tuple((Counter(dict(crew)) + Counter({main: surplus})).items()))
    if not crew:
        return []
    labels = [room.hosts[member.node].node.labels for member in here]
    within = {key: value for key, value in labels[0].items() if all(each.get(key) == value for each in labels)}
    choices = whole.choices.narrowed(_labels_seen(room, here, (*whole.choices.lists, *MODEL_LABELS)))
    return [Demand(whole.part, choices, (here[0].slice,), crew, within)]


def _labels_seen(room: Room, members: list[Member], keys: tuple[str, ...]) -> Place:
    """The values on the members' hosts, of those labels that the gang must keep to."""
    choices = members[0].wish.part_of(members[0].slice).choices if members else Choices()
    binding = {*choices.lists, *choices.domains[-1:], *MODEL_LABELS}
    seen = {key: tuple(dict.fromkeys(room.label(member.node, key) for member in members)) for key in keys}
    return {key: values for key, values in seen.items() if key in binding and (key in choices.lists or any(values))}


def _lists_any(choices: Choices, key: str, values: tuple[str | None, ...]) -> bool:
    return any(value in choices.lists.get(key, ()) for value in values)


def _role(wish: Wish, member: Member) -> int:
    if wish.by != NAMED_GROUP:
        return member.wish.me
    return wish.needs.index(member.wish.needs[0]) if member.wish.needs[0] in wish.needs else 0


def _numbered(wish: Wish) -> Iterator[tuple[Part, range]]:
    first = 0
    for part in wish.parts:
        yield part, range(first, first + part.slices)
        first += part.slices


def _crew(wish: Wish, crew: Crew) -> Crew:
    kept = [(role, count) for role, count in crew if count > 0 and wish.needs[role].load.chips]
    return tuple(sorted(kept, key=lambda each: -each[1]) if len(kept) > 1 else kept)


def _chips(want: Want, demand: Demand) -> int:
    return sum(want.needs[role].load.chips * count for role, count in demand.crew)


def _at_present_size(wish: Wish, part: Part, jobs: list[Job]) -> Choices:
    choices = part.choices
    if not choices.resize or not choices.own:
        return choices
    chips = wish.needs[part.crew[0][0]].load.chips
    shapes = filter(None, (choices.own, *choices.lists.get(tpu.TOPOLOGY, ())))
    own = next((each for each in shapes if jobs and hardware.hosts_in(each, chips) == jobs[0].parallelism), choices.own)
    return replace(choices, lists=choices.lists | {tpu.TOPOLOGY: (own,)}, own=own, resize=False)
