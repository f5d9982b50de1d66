"""Putting a reason to each option that was passed over. That costs more than the search, so it is done apart."""

from itertools import islice

from msgspec.structs import replace

from webhook.core.inventory.trial import Trial
from webhook.core.placement.alternatives import MAX_TURNS, Option, alternatives
from webhook.core.placement.assign import Assignment, Booked, Miss, Waiting
from webhook.core.placement.keeps import Keeps
from webhook.core.placement.misses import why_not
from webhook.core.placement.wants import Kin, Want
from webhook.core.reasons import Reason, Why, because


def explained[Outcome: (Booked, Waiting)](
    outcome: Outcome, want: Want, trial: Trial, keeps: Keeps, *, every_choice: bool = False
) -> Outcome:
    """With `every_choice`, those after the chosen one are looked at too. One that has room gets no reason."""
    if not (outcome.misses or every_choice or any(len(each.choices.domains) > 1 for each in want.demands)):
        return outcome
    assignment = Assignment(want, trial, keeps)
    misses = [replace(miss, reason=miss.reason or _reason(assignment, miss)) for miss in outcome.misses]
    if isinstance(outcome, Waiting):
        return replace(outcome, misses=tuple(misses))
    for kin, option in outcome.chosen:
        misses += _tighter_domains(assignment, kin, option, outcome)
    later = []
    seen = [miss.option.pins for miss in misses] + [option.pins for _, option in outcome.chosen]
    for kin in assignment.kins if every_choice else ():
        for option in (each for each in islice(alternatives(kin.choices), MAX_TURNS) if each.pins not in seen):
            miss = Miss(kin, option, len(assignment.room_for(kin, option)))
            later.append(miss if miss.slices == kin.slices else replace(miss, reason=_reason(assignment, miss)))
    return replace(outcome, misses=tuple(misses), later=tuple(later))


def _reason(assignment: Assignment, miss: Miss) -> Reason:
    kin = miss.kin
    if miss.slices >= kin.slices:
        return because(Why.NOT_FOR_THE_REST)
    if miss.slices:
        return because(Why.SOME_SLICES, free=miss.slices, slices=kin.slices)
    seeks = list(assignment.seeks(kin, kin.demands[0], miss.option))
    if seeks:
        return why_not(assignment.trial, seeks[-1])
    provider = assignment.want.cloud.provider
    return because(Why.PLACE_LOST if provider.selectable is None else Why.CANNOT_SELECT_PART, provider=provider.name)


def _tighter_domains(assignment: Assignment, kin: Kin, option: Option, booked: Booked) -> list[Miss]:
    misses = []
    for seek in assignment.seeks(kin, kin.demands[0], option):
        if seek.key not in kin.choices.domains or any(seek.key in spot.place for spot in booked.spots):
            break
        misses.append(Miss(kin, option, reason=why_not(assignment.trial, seek), domain=seek.key or ""))
    return misses
