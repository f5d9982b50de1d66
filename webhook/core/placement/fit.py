"""Whether a node suits a pod: each of the scheduler's filters that we can see, with the reason when it does not."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import selectors
from webhook.core.inventory.ledger import Place
from webhook.core.inventory.nodes import CLAIMS_ONLY, CLAIMS_TOO, SUPPLY
from webhook.core.inventory.pods import Occupant
from webhook.core.inventory.room import Room
from webhook.core.inventory.shelves import Host, Profile
from webhook.core.inventory.trial import Trial
from webhook.core.providers import tpu
from webhook.core.providers.gke import hardware
from webhook.core.reasons import Reason, Why, because
from webhook.core.selectors import Bounds, Taint
from webhook.core.text import digest
from webhook.core.tree import Json
from webhook.core.workloads.amounts import Load
from webhook.core.workloads.needs import Needs, PodTerm

_OTHER_CHOICE = because(Why.NO_NODE)
_AFFINITY = because(Why.AFFINITY)
_AVOIDED = because(Why.AVOIDED)
_BY_CLAIM = SUPPLY, Bounds(frozenset((CLAIMS_ONLY, CLAIMS_TOO))), because(Why.OTHER_SUPPLY, how="only as a resource")
_BY_LIMIT = SUPPLY, Bounds(None, frozenset((CLAIMS_ONLY,))), because(Why.OTHER_SUPPLY, how="only to resource claims")


class Pod(Struct, frozen=True):
    """Who is asking, as far as other pods' rules and its own earlier tries are concerned."""

    namespace: str
    labels: str = ""
    lineage: str = ""
    replaces: bool = False  # Every bound pod of its lineage is about to go, even those that do not show it yet.
    avoid: tuple[Place, ...] = ()

    def succeeds(self, occupant: Occupant) -> bool:
        return bool(self.lineage) and occupant.lineage == self.lineage and (self.replaces or occupant.leaving)


class Fit(Struct, frozen=True):
    resource: str
    load: Load
    tolerations: list[Json]
    bounds: list[tuple[str, Bounds, Reason]]  # On one node label each.
    terms: list[tuple[list[Json], Reason]]
    avoid: tuple[Place, ...] = ()
    impossible: Reason | None = None  # No node will do.
    alone: tuple[tuple[str, str], ...] = ()  # Labels of which no two such pods may share a value, each with a name.
    together: str = ""  # A label of which all such pods must share a value.
    rivals: tuple[str, ...] = ()  # Labels of which no two such slices may share a value.

    def within(self, place: Place) -> Fit:
        pins = [(key, Bounds(frozenset(values)), _OTHER_CHOICE) for key, values in place.items()]
        return Fit(
            *(self.resource, self.load, self.tolerations, pins + self.bounds, self.terms),
            *(self.avoid, self.impossible, self.alone, self.together, self.rivals),
        )

    def only(self, key: str) -> frozenset[str | None] | None:
        """Values among which the label's must be, if it is bounded so."""
        return next((bounds.only for each, bounds, _ in self.bounds if each == key and bounds.only is not None), None)

    def is_settled_by_profile(self, room: Room) -> bool:
        return not (self.terms or self.avoid or any(key in room.unprofiled for key, _, _ in self.bounds))

    def profiles(self, room: Room) -> list[Profile]:
        """Those that `profile_refusal` passes. Each distinct value is judged once, since a large fleet has many."""
        found = list(room.all_profiles(self.only(tpu.TOPOLOGY)))
        for key, bounds, _ in self.bounds:
            if key not in room.unprofiled:
                values = [each.labels.get(key) for each in found]
                if barred := {value for value in set(values) if not bounds.admits(value)}:
                    found = [each for each, value in zip(found, values, strict=True) if value not in barred]
        alike = {(each.resource, each.chips, each.taints): each for each in found}
        refused = {hardware for hardware, each in alike.items() if self._hardware_refusal(each)}
        return [each for each in found if (each.resource, each.chips, each.taints) not in refused] if refused else found

    def profile_refusal(self, room: Room, profile: Profile) -> Reason | None:
        for key, bounds, reason in self.bounds:
            if key not in room.unprofiled and not bounds.admits(profile.labels.get(key)):
                return reason
        return self._hardware_refusal(profile)

    def refusal(self, host: Host) -> Reason | None:
        """Whatever is or is not running there."""
        node = host.node
        for key, bounds, reason in self.bounds:
            if not bounds.admits(node.labels.get(key)):
                return reason
        for terms, reason in self.terms:
            if not selectors.passes(terms, node.name, node.labels):
                return reason
        return _AVOIDED if self.avoid and any(map(node.is_in, self.avoid)) else self._hardware_refusal(host.profile)

    def marks(self, host: Host) -> list[str]:
        return [f"{name}/{host.node.labels[key]}" for key, name in self.alone if key in host.node.labels]

    def slice_marks(self, host: Host) -> list[str]:
        """Its rule can be judged only against pods that are bound. These stand for slices that are only booked."""
        return [f"rival/{key}/{host.node.labels[key]}" for key in self.rivals if key in host.node.labels]

    def _hardware_refusal(self, profile: Profile) -> Reason | None:
        chips = self.load.chips
        if profile.resource != self.resource:
            return because(Why.NO_RESOURCE, resource=self.resource)
        # The kubelet fails a pod that takes only some of a host's TPUs.
        if profile.chips < chips or (self.resource == tpu.RESOURCE and profile.chips != chips):
            return because(Why.HOST_SIZE, has=profile.chips, chips=chips)
        for taint in profile.taints:
            if not self._tolerates(taint):
                return because(Why.TAINTED, taint=f"{taint[0]}={taint[1]}:{taint[2]}")
        return self.impossible

    def _tolerates(self, taint: Taint) -> bool:
        key, value, effect = taint
        # The cluster adds the toleration for a resource that the pod requests, and for a compute class that it selects.
        added = key == self.resource or (key in hardware.TOLERATED_IF_SELECTED and value in (self.only(key) or ()))
        return (added and effect == "NoSchedule") or selectors.tolerates(self.tolerations, taint)


def is_other_choice(reason: Reason | None) -> bool:
    return reason is _OTHER_CHOICE


def fit_of(needs: Needs, pod: Pod, trial: Trial) -> Fit:
    inventory = trial.inventory
    load, tolerations = needs.load, needs.tolerations
    bounds = [(key, Bounds(frozenset((value,))), _selected(key)) for key, value in needs.selector.items()]
    bounds += [(key, Bounds(frozenset(values)), _selected(key)) for key, values in needs.required.items()]
    bounds += [(key, Bounds(None, frozenset(values)), _selected(key)) for key, values in needs.barred.items()]
    if inventory.has_devices:
        bounds.append(_BY_CLAIM if needs.by_claim else _BY_LIMIT)
    terms = [(needs.terms, _AFFINITY)] if needs.terms else []
    if runtime := inventory.runtime_classes.get(needs.runtime_class):
        reason = because(Why.RUNTIME_CLASS, name=needs.runtime_class)
        bounds += [(key, Bounds(frozenset((value,))), reason) for key, value in runtime.selector.items()]
        load, tolerations = load.plus(runtime.overhead), tolerations + runtime.tolerations
    impossible = None
    for claim in needs.claims:
        volume = inventory.claims.get(f"{pod.namespace}/{claim}")
        if volume is None and inventory.knows_claims:
            impossible = because(Why.NO_CLAIM, name=claim)
        elif volume in inventory.volumes:
            terms.append((inventory.volumes[volume], because(Why.VOLUME, name=claim)))
    for each, reason in terms:
        bounds += _bounds_of(each, reason)
    if not trial.idle and (needs.near or needs.apart or inventory.occupants.repelling):
        bounds += _bounds_by_pods(needs, pod, trial)
    alone = tuple((term.key, digest(term)) for term in needs.apart if term.matches(pod.namespace, pod.labels))
    together = next((term.key for term in needs.near if term.matches(pod.namespace, pod.labels)), "")
    rivals = tuple({term.key: None for term in needs.apart if term.spares_its_own})
    return Fit(needs.resource, load, tolerations, bounds, terms, pod.avoid, impossible, alone, together, rivals)


def lasting(needs: Needs, pod: Pod, trial: Trial) -> Needs:
    """With the bars that would stand even in an idle cluster: those of pods that it must be near, or of its like."""
    like = tuple(term for term in needs.apart if term.matches(pod.namespace, pod.labels))
    if not (like or needs.near):
        return needs
    required, barred = dict(needs.required), dict(needs.barred)
    for key, bounds, _ in _bounds_by_pods(replace(needs, apart=like), replace(pod, labels=""), trial):
        if bounds.only is None:
            barred[key] = (*barred.get(key, ()), *sorted(bounds.never))
        else:
            required[key] = tuple(sorted(bounds.only))
    return replace(needs, required=required, barred=barred)


def _selected(key: str) -> Reason:
    return Reason(Why.SELECTED_OUT, {"key": key})


def _bounds_of(terms: list[Json], reason: Reason) -> Iterator[tuple[str, Bounds, Reason]]:
    """What all the terms agree on, by which whole profiles can be passed over."""
    routes = selectors.routes({}, terms)
    for key in routes[0] if routes else ():
        if (only := selectors.possible_values(key, routes)) is not None:
            yield key, Bounds(only), reason


def _bounds_by_pods(needs: Needs, pod: Pod, trial: Trial) -> Iterator[tuple[str, Bounds, Reason]]:
    room, occupants = trial.room, trial.inventory.occupants

    def values(term: PodTerm) -> set[str | None]:
        return {room.label(each.node, term.key) for each in occupants.matching(term) if not pod.succeeds(each)}

    for term in needs.near:
        # With no such pod in sight it may be one of this very gang, so the scheduler must judge.
        if (found := values(term)) and None not in found:
            yield term.key, Bounds(frozenset(found)), because(Why.POD_AFFINITY, key=term.key)
    barred = [(term.key, values(term)) for term in needs.apart]
    barred += [
        (term.key, {room.label(node, term.key) for node in nodes if node not in trial.lent})
        for term, nodes in occupants.repelling.items()
        if term not in needs.apart and term.matches(pod.namespace, pod.labels)
    ]
    for key, found in barred:
        if found - {None}:
            yield key, Bounds(None, frozenset(found - {None})), because(Why.POD_ANTI_AFFINITY, key=key)
