"""Reasons and outcomes, put into words."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from string import Formatter
from typing import Any

from webhook.core import names
from webhook.core.decision import Verdict
from webhook.core.inventory.ledger import Place, Spot
from webhook.core.inventory.room import Room
from webhook.core.inventory.roster import Gang
from webhook.core.placement.asking import option_in_turn
from webhook.core.placement.assign import Booked, Miss, Waiting
from webhook.core.providers import capacity, tpu
from webhook.core.providers.table import MODEL_LABELS, POOL_LABELS, domain_name
from webhook.core.reasons import Reason, Why
from webhook.core.text import brief, counted, piped, quoted, shown
from webhook.core.tree import Json
from webhook.core.workloads.ask import Values
from webhook.core.workloads.wish import Choices, Wish

MAX_LINE = 1000
_MAX_MISSES = 8
_MAX_PLACES = 4
_FORMS: dict[str, Callable[[Any], str]] = {"": str, "piped": piped, "quoted": quoted, "shown": shown, "brief": brief}


@cache
def _pieces(why: Why) -> list[tuple[str, str | None, Callable[[Any], str]]]:
    """Each run of plain text, with the fact that follows it and that fact's form."""
    return [(text, name, _FORMS[form or ""]) for text, name, form, _ in Formatter().parse(why.value)]


def say(reason: Reason) -> str:
    sentence = ""
    for text, name, form in _pieces(reason.why):
        fact = reason.facts[name] if name else ""
        sentence += text + (say(fact) if isinstance(fact, Reason) else form(fact))
    return sentence


def choice_text(key: str, values: Values) -> str:
    return piped(values) if key == tpu.TOPOLOGY else f"{brief(key)}={piped(values)}"


def lists_text(lists: Place) -> str:
    return ", ".join([choice_text(key, values) for key, values in lists.items()])


def wishes_text(choices: Choices, carved: str | None = None) -> str:
    domains = f"one {piped(map(domain_name, choices.domains))}" if choices.domains else ""
    return ", ".join(filter(None, (lists_text(choices.lists), domains, carved and f"a {carved} slice"))) or "any pool"


def line(*clauses: str) -> str:
    text = "; ".join(dict.fromkeys(filter(None, clauses)))
    return text if len(text) <= MAX_LINE else text[:MAX_LINE] + "..."


def booked_line(booked: Booked, rejoins: bool = False, queued: bool = False) -> str:
    chosen = " and ".join(dict.fromkeys(_chosen_texts(booked))) or "any node"
    slices = f"for its {len(booked.spots)} slices" if len(booked.spots) > 1 and not rejoins else ""
    evicting = f"it preempts {counted(booked.victims, 'workload')} of lower priority" if booked.victims else ""
    reclaiming = f"it reclaims that from {counted(len(booked.reclaims), 'borrower')}" if booked.reclaims else ""
    head = ", ".join(filter(None, (f"chose {chosen}", slices, "beside its running pods" if rejoins else "")))
    return line(head, "Kueue chose the flavor" if queued else "", evicting, reclaiming, *miss_texts(booked.misses))


def waiting_line(wish: Wish, waiting: Waiting | None, why: str = "", turn: int | None = None) -> str:
    wishes = " and ".join(dict.fromkeys(wishes_text(part.choices) for part in wish.parts))
    whole = ""
    if waiting and waiting.slices > 1:
        whole = say(Reason(Why.SOME_SLICES, {"free": waiting.room_for, "slices": waiting.slices}))
    asked = "" if turn is None else lists_text(option_in_turn(wish.parts[0].choices, turn).pins) or "new nodes"
    asking = asked and f"any autoscaler is being asked for {asked}"
    return line(f"waiting for {wishes}", whole, why, asking, *miss_texts(waiting.misses if waiting else ()))


def kueue_line(selector: Json) -> str:
    """For a pod whose hosts Kueue picks."""
    chosen: Place = {
        key: (str(selector[key]),) for key in (tpu.TOPOLOGY, *MODEL_LABELS, *capacity.TELLING_LABELS) if key in selector
    }
    return line(f"Kueue chose {lists_text(chosen) or 'its flavor'}, and picks the hosts")


def ended_line(failure: Reason) -> str:
    return line(f"gave up its place: {say(failure)}")


def moved_line(reason: Reason) -> str:
    return line(f"its pods are made again, to start together: {say(reason)}")


def reclaimed_line(reason: Reason) -> str:
    return line(f"it is stopped, and goes back in line: {say(reason)}")


def adopted_line(gang: Gang, room: Room) -> str:
    nodes = [member.node for member in gang.members.values() if member.chips]
    keys = (*gang.first.wish.parts[0].choices.lists, *POOL_LABELS)
    place = {key: tuple(dict.fromkeys(room.label(node, key) for node in nodes)) for key in keys}
    return line(f"chose {_place_text([place])}", "its nodes were added while it waited")


def verdicts(template: str, outcome: Booked | Waiting) -> Iterator[Verdict]:
    taken = [option.pins for _, option in outcome.chosen] if isinstance(outcome, Booked) else []
    for miss in outcome.misses:
        if miss.reason and (miss.domain or miss.option.pins not in taken):
            yield Verdict(template, _miss_name(miss) or wishes_text(miss.kin.choices), "no room", say(miss.reason))
    if isinstance(outcome, Waiting):
        return
    for kin, option in outcome.chosen:
        pins = option.pins
        domains = (domain_name(key) for key in kin.choices.domains if key in outcome.spots[0].place)
        spots = [spot for spot in outcome.spots if pins.items() <= spot.place.items()]
        slices = f"for {counted(len(spots), 'slice')} " if len(outcome.spots) > 1 else ""
        yield Verdict(
            template, lists_text(pins) or next(domains, "any pool"), "chosen", f"room {slices}{_where(spots, pins)}"
        )
    for miss in outcome.later:
        reason = say(miss.reason) if miss.reason else ""
        yield Verdict(template, _miss_name(miss), "no room" if reason else "has room", reason)


def _chosen_texts(booked: Booked) -> Iterator[str]:
    for _, option in booked.chosen:
        borrowed = f", as a {option.own} sub-slice" if option.borrows else ""
        yield _place_text(_places_of(booked, option.pins)) + borrowed


def _places_of(booked: Booked, pins: Place) -> list[Place]:
    return [spot.place for spot in booked.spots if pins.items() <= spot.place.items()]


def _place_text(places: list[Place]) -> str:
    named: dict[str, Values] = {}
    for key, values in (item for place in places for item in place.items()):
        if key not in (*POOL_LABELS, names.HOSTNAME) and not tpu.is_sub_slice_label(key):
            named[key] = tuple(dict.fromkeys((*named.get(key, ()), *values)))
    return " in ".join(filter(None, (lists_text(named), few(_values(places, *POOL_LABELS))))) or "any pool"


def _where(spots: list[Spot], pins: Place) -> str:
    """The name by which people know the place: its pool, else its domain, else its hosts."""
    places = [spot.place for spot in spots]
    keys = (*POOL_LABELS, *(key for key in places[0] if key not in pins))
    named = next(filter(None, (few(_values(places, key)) for key in keys)), None)
    return f"in {named}" if named else f"on {few([shown(node) for spot in spots for node, _, _ in spot.seats])}"


def _values(places: list[Place], *keys: str) -> list[str]:
    """Of each place, by the first of these labels that it has."""
    named = (next((place[key] for key in keys if any(place.get(key, ()))), ()) for place in places)
    return list(dict.fromkeys(value for values in named for value in values if value))


def few(values: list[str]) -> str:
    more = len(values) - _MAX_PLACES
    return ", ".join(values[:_MAX_PLACES]) + (f" and {more} more" if more > 0 else "")


def _miss_name(miss: Miss) -> str:
    return brief(domain_name(miss.domain)) if miss.domain else lists_text(miss.option.pins)


def miss_texts(misses: Iterable[Miss]) -> list[str]:
    texts = [": ".join(filter(None, (_miss_name(miss), say(miss.reason)))) for miss in misses if miss.reason]
    return texts[:_MAX_MISSES]
