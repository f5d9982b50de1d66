"""Pods as the watch brings them, reduced to what placement needs."""

import calendar
import re
from functools import lru_cache
from sys import intern
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from webhook.core import names
from webhook.core.providers import tpu
from webhook.core.providers.table import POOL_LABELS
from webhook.core.sharing import by_content, shared, shared_tree
from webhook.core.tree import EMPTY, Json, get
from webhook.core.workloads.amounts import Load, pod_chips, pod_load
from webhook.core.workloads.devices import NOTHING_CLAIMED, Claimed
from webhook.core.workloads.kinds import KINDS
from webhook.core.workloads.membership import Membership, membership
from webhook.core.workloads.needs import PodTerm, label_text, pod_terms, read_needs
from webhook.core.workloads.podsets import exclusive_key
from webhook.core.workloads.request import controller_of
from webhook.core.workloads.schema import OWNER, POD_SPEC, typed
from webhook.core.workloads.templates import UnreadableError, required_terms
from webhook.core.workloads.wish import ALONE, Choices, Part, Wish, read_wish

METADATA = {
    **dict.fromkeys(("name", "namespace", "uid", "resourceVersion"), str),
    **dict.fromkeys(("creationTimestamp", "deletionTimestamp"), Any),
    "ownerReferences[]": OWNER,
}
_ANNOTATIONS = (names.WISH, names.SEAT, names.DECISION, tpu.OWN_SHAPE, names.DELETION_COST, names.ENV_SLICES)
POD_METADATA = {"labels": dict[str, str], "annotations": dict.fromkeys((*_ANNOTATIONS, *names.EXCLUSIVE_KEYS), str)}
PodFields = typed(
    "PodFields",
    {
        "metadata": {**METADATA, **POD_METADATA, "finalizers": list[str]},
        "spec": POD_SPEC,
        "status": {
            **dict.fromkeys(("phase", "nominatedNodeName"), str),
            "conditions[]": dict.fromkeys(("reason", "message"), str),
            "resourceClaimStatuses[]": dict.fromkeys(("name", "resourceClaimName"), str),
        },
    },
)
_AMOUNTS = ("containers", "initContainers", "resources", "overhead")  # All that a pod's load depends on.
# The labels that tell a pod from the others of its controller. The rest are kept once for all of them.
_OWN_LABELS = (
    *(names.JOB_INDEX, "apps.kubernetes.io/pod-index", "statefulset.kubernetes.io/pod-name"),
    *(kind.ganging.rank for kind in KINDS if kind.ganging and kind.ganging.rank),
)
_TIMESTAMP = re.compile(r"(\d{4})-(0[1-9]|1[0-2])-(\d\d).(\d\d):(\d\d):(\d\d)")


class Seat(Struct, frozen=True, omit_defaults=True):
    """The annotation toporoute.dev/seat: where one pod stands. A stored format."""

    booking: float = 0.0  # `made` of the booking that let it through.
    slice: Annotated[int, Meta(ge=0, le=2**31)] | None = None  # If its labels do not say.
    asked: float = 0.0  # When it was let through for the autoscaler to see.
    turn: Annotated[int, Meta(ge=0, le=2**31)] = 0
    since: float = 0.0  # When the pod that it replaces began to wait.
    gang: str = ""  # For a bare Pod, which has no uid when it is booked.
    told: str = ""  # For a pod that stands aside: the choice that its variables name.


class Occupant(Struct, frozen=True, gc=False):
    """A pod that is bound, whoever placed it."""

    node: str
    load: Load
    priority: int
    common_labels: str
    repels: tuple[PodTerm, ...]
    gang: str  # Ours, or failing that its controller.
    lineage: str
    leaving: bool
    borrowed: str = ""  # The topology of its pool, if it runs as a smaller shape.
    yields: bool = False  # It borrows, and may be stopped for a job of that pool's own shape.
    own_labels: str = ""

    @property
    def labels(self) -> str:
        return self.common_labels + self.own_labels


class Member(Struct, frozen=True, gc=False):
    """A pod of a gang, that is neither finished nor on its way out."""

    name: str
    uid: str
    who: Membership
    wish: Wish
    seat: Seat
    created: float
    priority: int = 0
    preempts: bool = True
    common_labels: str = ""
    own_labels: str = ""
    node: str = ""
    counted: bool = False  # Its Job would take its deletion for a failure.
    # The rest is kept only until it is bound.
    gated: bool = False
    held: bool = False  # By somebody else's gate.
    selector: Json = {}
    terms: list[Json] = []
    refusal: str = ""  # The scheduler's words, if it has found no node and nominated none.
    nominated: bool = False
    decision: str = ""
    annotated: frozenset[str] = frozenset()

    @property
    def labels(self) -> str:
        return self.common_labels + self.own_labels

    @property
    def chips(self) -> int:
        return self.wish.needs[self.wish.me].load.chips

    @property
    def slice(self) -> int:
        return self.who.slice if self.seat.slice is None else self.seat.slice

    @property
    def is_lone(self) -> bool:
        """A bare Pod that is no part of a group. It is never gated, since it could not be made again."""
        return self.wish.by == ALONE and not self.who.owner


_encode_seat = msgspec.json.Encoder().encode
_decode_seat = lru_cache(maxsize=256)(msgspec.json.Decoder(Seat).decode)
_required_terms = by_content(required_terms)


def seat_text(seat: Seat) -> str:
    return _encode_seat(seat).decode()


def read_pod(fields: Json, now: float, claimed: Claimed = NOTHING_CLAIMED) -> tuple[Occupant | None, Member | None]:
    """From a document converted to PodFields. An unrouted pod that waits for chips is a member of no gang of ours."""
    metadata, spec = fields.get("metadata") or EMPTY, fields.get("spec") or EMPTY
    if (fields.get("status") or EMPTY).get("phase") in ("Succeeded", "Failed"):
        return None, None
    annotations = metadata.get("annotations") or EMPTY
    resource, chips, load = _amounts([*map(spec.get, _AMOUNTS)])
    resource, chips = resource or claimed.resource, chips + claimed.chips
    node, leaving = spec.get("nodeName"), bool(metadata.get("deletionTimestamp"))
    try:
        member = _member(fields, now) if names.SEAT in annotations and names.WISH in annotations else None
        if member is None and chips > 0 and not (node or spec.get("schedulingGates")):
            member = _outsider(metadata, spec, resource, chips, now)
    except UnreadableError, msgspec.DecodeError:
        member = None
    if member and member.wish.needs[member.wish.me].by_claim:
        chips = member.chips  # As its booking counted it.
    return _occupant(metadata, spec, load, chips, member) if node else None, None if leaving else member


def member_of(namespace: str, pod: Json, wish: Wish, seat: Seat, now: float) -> Member:
    """What is known of a pod before it is created, and stays true after it is bound."""
    metadata, spec = pod.get("metadata") or EMPTY, pod.get("spec") or EMPTY
    who = membership(namespace, metadata, wish)
    common_labels, own_labels = _label_texts(metadata)
    return Member(
        name=str(metadata.get("name") or ""),
        uid=metadata.get("uid") or "",
        who=replace(who, gang=seat.gang) if seat.gang and wish.by == ALONE else who,
        wish=wish,
        seat=seat,
        created=created_at(metadata, now),
        priority=_priority(spec),
        preempts=spec.get("preemptionPolicy") != "Never",
        common_labels=common_labels,
        own_labels=own_labels,
        node=intern(spec.get("nodeName") or ""),
        counted=names.JOB_FINALIZER in (metadata.get("finalizers") or ()),
    )


def _member(fields: Json, now: float) -> Member:
    metadata, spec, status = (fields.get(part) or EMPTY for part in ("metadata", "spec", "status"))
    annotations = metadata["annotations"]
    wish, seat = read_wish(annotations[names.WISH]), _decode_seat(annotations[names.SEAT] or "")
    member = member_of(metadata.get("namespace") or "", fields, wish, seat, now)
    if wish.by != ALONE:
        member = replace(member, who=shared(member.who))
    if member.node:
        return member
    gates = [gate.get("name") for gate in spec.get("schedulingGates") or ()]
    refusals = [each for each in status.get("conditions") or () if each.get("reason") == "Unschedulable"]
    nominated = bool(status.get("nominatedNodeName"))
    return replace(
        member,
        gated=names.GATE in gates,
        held=len(gates) > (names.GATE in gates),
        selector=shared_tree(spec.get("nodeSelector") or EMPTY),
        terms=_required_terms(spec.get("affinity")),
        refusal=intern(refusals[0].get("message") or "Unschedulable") if refusals and not nominated else "",
        nominated=nominated,
        decision=intern(annotations.get(names.DECISION) or ""),
        annotated=shared(frozenset(annotations)),
    )


def _outsider(metadata: Json, spec: Json, resource: str, chips: int, now: float) -> Member:
    namespace = metadata.get("namespace") or ""
    wish = _outsider_wish([spec, namespace, resource, chips, get(metadata, ("annotations", tpu.OWN_SHAPE))])
    pod = {"metadata": {**metadata, "uid": metadata.get("uid") or f"{namespace}/{metadata.get('name')}"}, "spec": spec}
    member = member_of(namespace, pod, wish, Seat(), now)
    return replace(member, who=replace(member.who, owner=""))


@by_content
def _outsider_wish(given: list[Any]) -> Wish:
    spec, namespace, resource, chips, own = given
    needs = read_needs(spec, namespace, resource, chips)
    needs = replace(needs, terms=required_terms(spec.get("affinity")), runtime_class="")
    selected = needs.selector.get(tpu.TOPOLOGY, "")
    name = selected if own in (None, selected) else ""
    return Wish(1, ALONE, (needs,), (Part(((0, 1),), Choices()),), name=name)


@by_content
def _amounts(values: list[Any]) -> tuple[str, int, Load]:
    """A pod's accelerator resource, its count and its load, from the fields in _AMOUNTS."""
    spec = dict(zip(_AMOUNTS, values, strict=True))
    resource, chips = pod_chips(spec)
    return resource, chips, pod_load(spec, chips)


def _occupant(metadata: Json, spec: Json, load: Load, chips: int, member: Member | None) -> Occupant:
    annotations = metadata.get("annotations") or EMPTY
    exclusive = chips > 0 and exclusive_key(annotations) in POOL_LABELS
    if exclusive or chips != load.chips:
        load = shared(replace(load, chips=max(0, chips), exclusive=int(exclusive)))
    affinity = spec.get("affinity")
    terms = pod_terms(affinity, "podAntiAffinity", metadata.get("namespace") or "") if affinity else ()
    controller = controller_of(metadata) or metadata
    own = annotations.get(tpu.OWN_SHAPE)
    selected = own and get(spec, ("nodeSelector", tpu.TOPOLOGY))
    borrowed = intern(str(selected)) if load.chips and selected and own != selected else ""
    common_labels, own_labels = _label_texts(metadata)
    return Occupant(
        node=intern(spec["nodeName"]),
        load=load,
        priority=_priority(spec),
        common_labels=common_labels,
        # "Any job but mine" is exclusive placement, which has its own rule, and would make a term for each job.
        repels=shared(tuple(term for term in terms if not term.spares_its_own)) if terms else (),
        gang=member.who.gang if member else intern(str(controller.get("uid") or controller.get("name"))),
        lineage=member.who.lineage if member else "",
        leaving=bool(metadata.get("deletionTimestamp")),
        borrowed=borrowed,
        yields=bool(borrowed and member and member.wish.reclaimable),
        own_labels=own_labels,
    )


def _label_texts(metadata: Json) -> tuple[str, str]:
    common = dict(metadata.get("labels") or EMPTY)
    own = {key: common.pop(key) for key in _OWN_LABELS if key in common}
    return intern(label_text(common)), intern(label_text(own))


def _priority(spec: Json) -> int:
    priority = spec.get("priority")
    return priority if type(priority) is int and abs(priority) < 2**32 else 0


def created_at(metadata: Json, now: float) -> float:
    """A timestamp has whole seconds. For what is seen as it is made, the clock is finer."""
    return min(now, _end_of_second(str(metadata.get("creationTimestamp"))[:19]) or now)


@lru_cache(maxsize=256)
def _end_of_second(timestamp: str) -> int | None:
    match = _TIMESTAMP.fullmatch(timestamp)
    return calendar.timegm(tuple(map(int, match.groups()))) + 1 if match and match[1] > "1969" else None
