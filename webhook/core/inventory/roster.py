"""The gangs, built up from their pods and Jobs, and the line of those that wait."""

import bisect
from collections.abc import Iterator

import msgspec

from webhook.core.inventory.jobs import Job
from webhook.core.inventory.pods import Member
from webhook.core.workloads.wish import ALONE

# How long a gang with no pods keeps its age. A move takes a second or two, and a Job's retry up to a minute.
_REMEMBERED_SECONDS = 90.0
_LOSS_SECONDS = 900.0  # Longer than any wait for a replacement.

Turn = tuple[int, float, str]  # Sorts the line: minus the priority, since when, and the gang.
_encode = msgspec.json.Encoder().encode


class Gang:
    def __init__(self, first: Member, jobs: dict[int, Job], now: float) -> None:
        self.id = first.who.gang
        self.first = first  # Speaks for all in what they share. It may be gone.
        self.members: dict[str, Member] = {}
        self.unbound: dict[str, Member] = {}
        self.bound = 0  # The members that are bound and take chips.
        self.ran = False  # Whether any ever was.
        self.lost: list[Member] = []  # Those that were bound and have gone, since a new one last came.
        self.leader: Member | None = None  # The latest pod that owns the others. It may be gone.
        self.askers = 0  # The members that were let through for the autoscaler.
        self.unwilling = 0  # The members that are not reclaimable.
        self.jobs = jobs  # By slice.
        self.since = min(first.created, first.seat.since or now, *(job.created for job in jobs.values()))
        self.idle_since = min(first.created, first.seat.since or now)  # Since when it has held no chips.
        self.touched = now  # When a pod last came, went, was let through or was bound.
        self.turn = 0
        self.queued: tuple[bytes, Turn] | None = None  # Where it stands in the line.

    @property
    def is_single(self) -> bool:
        return self.first.wish.by == ALONE

    @property
    def kind(self) -> bytes:
        """Equal for gangs that any room would suit equally."""
        return self.queued[0] if self.queued else _kind_of(self.first)

    @property
    def has_lost_leader(self) -> bool:
        """Its other pods are then about to be deleted, though they may not show it yet."""
        return self.leader is not None and self.leader.name not in self.members

    @property
    def note_key(self) -> str:
        """A single pod's successor is another gang, so what is learnt is kept for its owner."""
        return self.first.who.owner if self.is_single else self.id


class Roster:
    def __init__(self) -> None:
        self.gangs: dict[str, Gang] = {}
        # Gangs with no pod bound, in order. Those that want the same share a list, so that only its head need be tried.
        self.line: dict[bytes, list[Turn]] = {}
        self.routable: set[str] = set()  # Those in line that may be booked. The rest only keep room.
        self.short: dict[str, Gang] = {}  # Those with some pods bound, and others that wait or only asked.
        self.thinned: dict[str, Gang] = {}  # Those that run on after losing pods.
        self.empty: dict[str, Gang] = {}  # Those whose pods have all gone, a moment ago.
        self.by_lineage: dict[str, dict[str, Gang]] = {}
        self._members: dict[str, Member] = {}
        self._versions: dict[str, str] = {}
        self._jobs: dict[str, Job] = {}
        self._jobs_of: dict[str, dict[int, Job]] = {}

    def member(self, key: str) -> Member | None:
        return self._members.get(key)

    def version(self, member: Member) -> str:
        return self._versions.get(f"{member.who.subject.namespace}/{member.name}", "")

    def pod_keys(self) -> Iterator[str]:
        return iter(self._members)

    def job_keys(self) -> Iterator[str]:
        return iter(self._jobs)

    def jobs_of(self, gang: str) -> dict[int, Job]:
        return self._jobs_of.get(gang, {})

    def set_member(self, key: str, member: Member | None, version: str, now: float) -> bool:
        """Whether anything changed."""
        before = self._members.get(key)
        if member:
            self._versions[key] = version
        if member == before:
            return False
        if before:
            self._leave(self.gangs[before.who.gang], before)
            if before.node and before.chips and not (member and member.uid == before.uid):
                self.gangs[before.who.gang].lost.append(before)
                self.gangs[before.who.gang].idle_since = now
        if member:
            self._members[key] = member
            joined = self.gangs.get(member.who.gang) or self._found(member, now)
            self._join(joined, member)
            if member.chips and not (before and before.uid == member.uid):
                joined.lost = []
        else:
            del self._members[key], self._versions[key]
        for changed in {each.who.gang for each in (before, member) if each}:
            if _standing(before) != _standing(member):
                self.gangs[changed].touched = now
            self._file(self.gangs[changed])
        return True

    def set_job(self, key: str, job: Job | None) -> bool:
        before = self._jobs.pop(key, None)
        if before and self.jobs_of(before.who.gang).get(before.who.slice) is before:
            del self._jobs_of[before.who.gang][before.who.slice]
            if not self._jobs_of[before.who.gang]:
                del self._jobs_of[before.who.gang]
        if job:
            self._jobs[key] = job
            self._jobs_of.setdefault(job.who.gang, {})[job.who.slice] = job
        for each in filter(None, (before, job)):
            if gang := self.gangs.get(each.who.gang):
                gang.jobs, gang.since = self.jobs_of(gang.id), min(gang.since, each.created)
                self._file(gang)
        return before != job

    def forget(self, now: float) -> None:
        for gang in [each for each in self.empty.values() if now - each.touched > _REMEMBERED_SECONDS]:
            self._drop(gang)
        for gang in [each for each in self.thinned.values() if now - each.touched > _LOSS_SECONDS]:
            gang.lost = []
            self._file(gang)

    def newcomer(self, member: Member, now: float) -> Gang:
        """The gang that this pod would found. One that follows another keeps its place in line."""
        gang = Gang(member, self.jobs_of(member.who.gang), now)
        if not gang.is_single:
            gang.since = min(
                [gang.since, *(each.since for each in self.by_lineage.get(member.who.lineage, {}).values())]
            )
        return gang

    def _found(self, member: Member, now: float) -> Gang:
        gang = self.gangs[member.who.gang] = self.newcomer(member, now)
        self.by_lineage.setdefault(member.who.lineage, {})[gang.id] = gang
        return gang

    def _join(self, gang: Gang, member: Member) -> None:
        if member.who.lineage == gang.first.who.lineage and not member.node and (member.chips or not gang.members):
            gang.first = member  # The latest knows best what a policy or Kueue now allows.
        gang.members[member.name] = member
        gang.leader = member if member.who.leads else gang.leader
        gang.bound += bool(member.node and member.chips)
        gang.ran |= gang.bound > 0
        gang.askers += bool(member.seat.asked)
        gang.unwilling += not member.wish.reclaimable
        gang.turn = 0 if member.seat.booking else max(gang.turn, member.seat.turn)
        if not member.node:
            gang.unbound[member.name] = member

    def _leave(self, gang: Gang, member: Member) -> None:
        del gang.members[member.name]
        gang.unbound.pop(member.name, None)
        gang.bound -= bool(member.node and member.chips)
        gang.askers -= bool(member.seat.asked)
        gang.unwilling -= not member.wish.reclaimable

    def _file(self, gang: Gang) -> None:
        if gang.queued:
            kind, turn = gang.queued
            del self.line[kind][bisect.bisect_left(self.line[kind], turn)]
            if not self.line[kind]:
                del self.line[kind]
        gang.queued = None
        self.routable.discard(gang.id)
        self.short.pop(gang.id, None)
        self.empty.pop(gang.id, None)
        self.thinned.pop(gang.id, None)
        if gang.bound and gang.lost:
            self.thinned[gang.id] = gang
        if gang.bound and (gang.unbound or gang.askers):
            self.short[gang.id] = gang
        elif gang.unbound:
            self._enqueue(gang)
        elif not gang.members:
            self.empty[gang.id] = gang
            if gang.is_single:
                self._drop(gang)

    def _enqueue(self, gang: Gang) -> None:
        kind, turn = gang.kind, turn_of(gang)
        queue = self.line.setdefault(kind, [])
        gang.queued = self.gangs[queue[0][2]].kind if queue else kind, turn  # One copy of the kind does for all.
        bisect.insort(queue, turn)
        if not gang.first.is_lone:
            self.routable.add(gang.id)

    def _drop(self, gang: Gang) -> None:
        lineage = gang.first.who.lineage
        del self.gangs[gang.id], self.empty[gang.id], self.by_lineage[lineage][gang.id]
        if not self.by_lineage[lineage]:
            del self.by_lineage[lineage]


def turn_of(gang: Gang) -> Turn:
    return -gang.first.priority, gang.since, gang.id


def _kind_of(member: Member) -> bytes:
    wish = member.wish
    local = any(needs.claims or needs.near or needs.apart for needs in wish.needs)
    namespace = local and member.who.subject.namespace
    terms = (wish.patience, wish.reclaimable, member.priority, member.preempts, member.is_lone)
    return _encode((wish.needs, wish.parts, terms, namespace))


def _standing(member: Member | None) -> object:
    return member and (member.uid, member.gated, member.held, member.node, member.seat)
