"""Why a slice found no room: the nearest miss, and whatever else is in the way there."""

from collections.abc import Iterable, Iterator
from itertools import islice

from webhook.core.inventory.shelves import Domain, Host
from webhook.core.inventory.trial import Trial
from webhook.core.placement.fit import Fit, is_other_choice
from webhook.core.placement.search import Seek, candidates, obstacle
from webhook.core.providers import tpu
from webhook.core.providers.table import POOL
from webhook.core.reasons import Reason, Why, because

# These are only examples, so the search for them is cut short.
_MAX_DOMAINS = 16
_MAX_HOSTS = 512


def why_not(trial: Trial, seek: Seek) -> Reason:
    fit = seek.fit
    key = seek.key or POOL
    counts = dict(_counted(trial, seek, key))
    domains = list(counts)
    if not domains:
        pools = islice(candidates(trial, seek, fit, POOL, 0), _MAX_DOMAINS)
        if seek.key and any(_suits(fit, pool) for pool in pools):
            return because(Why.NO_LABEL, key=key)
        return _why_none_suits(trial, seek)
    best = max(domains, key=lambda each: (counts[each][0], counts[each][1] is not None))
    free, in_the_way = counts[best]
    place = f"a sub-slice of {best.pool.value}" if best.pool else best.value or "nodes with no pool"
    if not seek.key:
        useful = [each for each in domains if counts[each][0]]
        free, place = sum(counts[each][0] for each in useful), f"{len(useful)} pools" if len(useful) > 1 else place
        in_the_way = in_the_way or next((reason for _, reason in counts.values() if reason), None)
    if in_the_way and not free:
        return in_the_way
    if free >= seek.pods:
        return _why_others_miss(trial, seek, best)
    why = Why.HOSTS_FREE if fit.resource == tpu.RESOURCE else Why.PODS_FIT
    miss = because(why, free=free, pods=seek.pods, place=place)
    return because(Why.AND, first=miss, second=in_the_way) if in_the_way else miss


def _counted(trial: Trial, seek: Seek, key: str) -> Iterator[tuple[Domain, tuple[int, Reason | None]]]:
    most, has_reason = -1, False
    for domain in islice(candidates(trial, seek, seek.fit, key, 0), _MAX_DOMAINS):
        # The most free come first, so the rest can be no nearer.
        if seek.key and not trial.lent and domain.free <= most * seek.fit.load.chips:
            return
        if has_reason and _is_kept(trial, seek, domain):
            continue  # It has no room, and nothing new to say.
        if (domain.value or not seek.key) and _suits(seek.fit, domain):
            count = _count(trial, seek, domain.hosts.values())
            most, has_reason = max(most, count[0]), has_reason or count[1] is not None
            yield domain, count


def _is_kept(trial: Trial, seek: Seek, domain: Domain) -> bool:
    is_exempt = seek.joins or trial.lent
    return not is_exempt and all(seek.keeps.keeps_profile(each, seek.borrows) for each in domain.profiles)


def _suits(fit: Fit, domain: Domain) -> bool:
    return any(fit.refusal(host) is None for host in islice(domain.hosts.values(), _MAX_HOSTS))


def _count(trial: Trial, seek: Seek, hosts: Iterable[Host]) -> tuple[int, Reason | None]:
    """How many pods the hosts have room for, and what keeps one from chips that are free."""
    fit, load = seek.fit, seek.fit.load
    count, first = 0, None
    for host in islice(hosts, max(_MAX_HOSTS, 2 * seek.pods)):
        node, taken = host.node, trial.taken(host)
        by_chips = (node.chips - taken.chips) // load.chips if node.usable else 0
        reason = obstacle(trial, seek, fit, host) if by_chips > 0 else None
        if by_chips <= 0 or is_other_choice(reason):
            continue
        room = {
            "CPU": (node.cpu - taken.cpu) // load.cpu if load.cpu else by_chips,
            "memory": (node.memory - taken.memory) // load.memory if load.memory else by_chips,
        }
        short = min(room, key=room.__getitem__)
        fits = 0 if reason else max(0, min(by_chips, room[short], 1 if fit.alone else by_chips))
        if not reason and room[short] < by_chips:
            reason = because(Why.SHORT_OF, node=node.name, resource=short)
        count, first = count + fits, first or reason
    return count, first


def _why_others_miss(trial: Trial, seek: Seek, domain: Domain) -> Reason:
    """The slice's main pods fit, so it is the leader, a rule between pods, or the rest of the workload."""
    for fit, _, _ in seek.crew[1:]:
        reasons = [fit.refusal(host) for host in islice(domain.hosts.values(), _MAX_HOSTS)]
        if all(reasons):
            return next(filter(None, reasons))
    if seek.fit.alone:
        return because(Why.POD_ANTI_AFFINITY, key=seek.fit.alone[0][0])
    return because(Why.NOT_FOR_THE_REST)


def _why_none_suits(trial: Trial, seek: Seek) -> Reason:
    fit, room = seek.fit, trial.room
    topologies = fit.only(tpu.TOPOLOGY)
    reasons = [fit.profile_refusal(room, profile) for profile in room.all_profiles(topologies)]
    if topologies and not reasons:
        return because(Why.NO_POOL)
    pools = islice(candidates(trial, seek, fit, POOL, 0), _MAX_DOMAINS)
    reasons[:0] = [fit.refusal(next(iter(pool.hosts.values()))) for pool in pools]
    telling = [reason for reason in reasons if reason and not is_other_choice(reason)]
    # A label that merely differs says least, since most pools of a cluster are for something else.
    vague = (Why.NO_RESOURCE, Why.SELECTED_OUT)
    return min(telling, key=lambda reason: vague.count(reason.why), default=because(Why.NO_NODE))
