"""Whether a pool is the spare of its shape: the last idle one, while a job of that shape runs in another."""

from itertools import islice

from webhook.core.inventory.shelves import Domain, Host, Profile
from webhook.core.inventory.trial import Trial
from webhook.core.providers import tpu
from webhook.core.providers.table import POOL

_MAX_POOLS = 64  # Of the full ones, looked through for such a job.


def is_spare(trial: Trial, host: Host) -> bool:
    pool, level = host.domains[0], host.domains[0].level
    if pool.busy or not _is_idle(trial, pool):
        return False
    labels = host.profile.labels
    shelves = [
        shelf
        for profile in trial.room.all_profiles([labels.get(tpu.TOPOLOGY)])
        if profile.labels.get(tpu.MODEL) == labels.get(tpu.MODEL)
        for shelf in level.shelves.get(profile, {}).items()
    ]
    idle = (each for (is_idle, free), shelf in shelves if is_idle and free >= pool.free for each in shelf)
    if any(each is not pool and _is_idle(trial, each) for each in idle):
        return False
    full = (each for (is_idle, free), shelf in shelves if not (is_idle or free) for each in shelf)
    return any(_runs_its_own(trial, each) for each in islice(full, _MAX_POOLS))


def has_spare(trial: Trial, profile: Profile) -> bool:
    level = trial.room.level(POOL)
    assert level
    idle = (
        pool for (is_idle, free), shelf in level.shelves.get(profile, {}).items() if is_idle and free for pool in shelf
    )
    return any(is_spare(trial, next(iter(pool.hosts.values()))) for pool in islice(idle, _MAX_POOLS))


def _is_idle(trial: Trial, pool: Domain) -> bool:
    return all(trial.taken(host).chips <= 0 for host in pool.hosts.values())


def _runs_its_own(trial: Trial, pool: Domain) -> bool:
    """Whether one job is on several of its hosts, and is no borrower."""
    pods = [pod for node in islice(pool.hosts, 2) for pod in trial.inventory.occupants.on(node)]
    return len(pods) == 2 and pods[0].gang == pods[1].gang and not pods[0].borrowed
