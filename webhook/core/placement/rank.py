"""Every judgement of what comes first. These are tuned for waiting times: try a change with `toporoute simulate`.

The one exception is the order of the line, `roster.turn_of`: by priority, then age.
"""

from collections.abc import Iterable

from webhook.core.inventory.shelves import Domain, Host, Rank

_SPARE_SECONDS = 1800.0
LONG_QUEUE = 4  # Of gangs that want the same. Past this, one more at its end changes nothing for anybody.


def shelf_order(rank: Rank) -> tuple[bool, int]:
    """Among places of one choice: those in a partly used pool first, then the tightest."""
    return rank


def host_order(host: Host) -> tuple[int, ...]:
    """For a one-host pod in a larger pool: beside others, so that the fewest sub-slices are broken into."""
    parts = sorted((each for each in host.domains if each.pool), key=lambda each: len(each.hosts))
    return tuple(each.free for each in parts)


def eviction_cost(domain: Domain, victims: dict[str, set[str]]) -> tuple[int, str]:
    """Fewest gangs first. Places of the same victim then follow each other, so that one eviction serves several."""
    hit = gangs_hit(domain.hosts, victims)
    return len(hit), min(hit, default="")


def gangs_hit(nodes: Iterable[str], victims: dict[str, set[str]]) -> set[str]:
    return {gang for node in nodes for gang in victims.get(node, ())}


def may_borrow(own_shape_waits: bool) -> bool:
    """Whether a job may take part of a larger pool. Not past a job of that pool's own shape, of any age."""
    return not own_shape_waits


def spares_until(since: float, alike: int) -> float:
    """Until when `*` leaves a shape's last idle slice to the jobs of that shape, if one of them is running.

    One small job spoils a whole slice for a large one, and its own pool may soon free. Once several like
    it are waiting they fill the slice, and lending it pays.
    """
    return since + _SPARE_SECONDS if alike < LONG_QUEUE else 0.0
