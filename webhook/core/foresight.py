"""What a workload's pods would be given if they were created now. Nothing is booked."""

from msgspec import Struct
from msgspec.structs import replace

from webhook.core.inventory.ledger import Change
from webhook.core.inventory.pods import Seat, member_of
from webhook.core.inventory.snapshot import Facts
from webhook.core.placement.assign import Booked, Waiting
from webhook.core.placement.booking import changes_for
from webhook.core.placement.line import Line
from webhook.core.render import words
from webhook.core.text import digest
from webhook.core.tree import EMPTY, get
from webhook.core.workloads.membership import Membership, Subject
from webhook.core.workloads.podsets import PodSet
from webhook.core.workloads.wish import ALONE, Wish


class Foreseen(Struct, frozen=True):
    outcome: Booked | Waiting
    words: str
    changes: list[Change]


def foresee(pods: PodSet, wish: Wish, facts: Facts, may_resize: bool = False) -> Foreseen:
    workload, occasion = pods.workload, pods.workload.occasion
    snapshot, now = facts.on(occasion), occasion.now()
    inventory = snapshot.inventory
    assert inventory
    kind, name = workload.kind, str(get(occasion.named(EMPTY), ("metadata", "name")) or "")
    subject = Subject(kind.api_version, kind.name, workload.namespace, name, "")
    gang_id = digest(subject, pods.template.path, len(inventory.bookings.held))
    member = member_of(workload.namespace, pods.template.pod, wish, Seat(), now)
    member = replace(member, who=Membership(gang_id, 0, gang_id, gang_id, subject), created=now)
    gang = inventory.roster.newcomer(member, now)
    served = Line(snapshot, now, gang, workload.purpose == "explain").answer(may_resize)
    if isinstance(served.outcome, Waiting):
        return Foreseen(served.outcome, words.waiting_line(wish, served.outcome), [])
    changes = [] if wish.by == ALONE else changes_for(served, served.outcome, now)
    return Foreseen(served.outcome, words.booked_line(served.outcome), changes)
