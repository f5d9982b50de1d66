"""What the webhook makes of each kind of job in a history: it is written as a JobSet, and evaluated."""

import re

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import names
from webhook.core.evaluate import evaluate
from webhook.core.inventory.snapshot import Snapshot
from webhook.core.policy.spec import Policy
from webhook.core.providers import models, tpu
from webhook.core.providers.gke import hardware
from webhook.core.tree import Json, get, patched
from webhook.core.workloads.amounts import Load
from webhook.core.workloads.ask import ANY_LARGER, NO_ASK, Ask, Values
from webhook.core.workloads.kinds import JOBSET
from webhook.core.workloads.needs import Needs
from webhook.core.workloads.request import read_workload
from webhook.core.workloads.templates import required_terms
from webhook.core.workloads.wish import Choices, Part, Wish, read_wish
from webhook.tools.simulate.history import NO_SHAPE, Slices

_POD = ("template", "spec", "template")


class Terms(Struct, frozen=True):
    policy: Policy | None = None
    reclaimable: bool = False  # For the jobs that do not say.
    first_only: bool = False  # Every list is cut to its first choice.

    @property
    def defaults(self) -> Ask:
        return self.policy.defaults if self.policy else NO_ASK

    def of_selector(self) -> Terms:
        """A policy still tells each job's first model and kind of capacity, but has no other say."""
        defaults = Ask(accelerators=self.defaults.accelerators, capacity=self.defaults.capacity)
        return Terms(self.policy and Policy(self.policy.name, defaults=defaults), first_only=True)


def admit(parts: tuple[Slices, ...], terms: Terms, snapshot: Snapshot) -> Wish | str:
    """Its gang's wish, or why it is denied."""
    if not all(part.shape or part.takes_gpus for part in parts):
        return NO_SHAPE
    templates = [_replicated_job(f"part-{number}", part, terms) for number, part in enumerate(parts)]
    jobset: Json = {"metadata": {"name": "job"}, "spec": {"replicatedJobs": templates}}
    decision = evaluate(read_workload(JOBSET, jobset, namespace="history", user=""), terms.policy, snapshot)
    if decision.faults:
        return "it is denied: " + re.sub(r"template part-\d+", "it", decision.faults[0]).removeprefix("it: ")
    pod = get(patched(jobset, decision.patch)["spec"]["replicatedJobs"][0], _POD)
    text = get(pod, ("metadata", "annotations", names.WISH))
    wish = read_wish(text) if text else _unrouted(parts[0], pod["spec"])
    return _first_choice(wish, tuple(part.accelerator for part in parts)) if terms.first_only else wish


def _replicated_job(name: str, part: Slices, terms: Terms) -> Json:
    # With nothing else said it is still booked, as the one gang that the plain selector takes it for too.
    asks = {names.ASK_TOGETHER: "workload"}
    if part.shape and not terms.defaults.topologies:
        asks[names.ASK_TOPOLOGY] = f"{part.shape}|{ANY_LARGER}"
    if terms.reclaimable:
        asks[names.ASK_RECLAIMABLE] = "true"
    spec = {
        "nodeSelector": dict(part.selector) | ({tpu.TOPOLOGY: part.shape} if part.shape else {}),
        "containers": [{"resources": {"limits": {part.resource: part.chips_per_host}}}],
    }
    pods = hardware.hosts_in(part.shape, part.chips_per_host) if part.shape else part.chips // part.chips_per_host
    pod = {"metadata": {"annotations": asks | dict(part.asks)}, "spec": spec}
    job = {"parallelism": pods, "completions": pods, "template": pod}
    return {"name": name, "replicas": part.count, "template": {"spec": job}}


def _unrouted(part: Slices, spec: Json) -> Wish:
    """One pod with one choice is left to the scheduler, which gives it any host that it selects."""
    terms = required_terms(spec.get("affinity"))
    needs = Needs(part.resource, Load(part.chips_per_host), spec.get("nodeSelector") or {}, terms)
    return Wish(1, JOBSET.name, (needs,), (Part(((0, 1),), Choices()),))


def _first_choice(wish: Wish, first_models: tuple[str, ...]) -> Wish:
    def first(values: Values) -> Values:
        """One short name, such as h100, may stand for several values."""
        name = next((name for name in first_models if models.is_named(values[0], (name,))), None)
        return tuple(value for value in values if models.is_named(value, (name,))) if name else values[:1]

    def cut(choices: Choices) -> Choices:
        lists = {key: first(values) for key, values in choices.lists.items()}
        return replace(choices, lists=lists, wider=(), domains=choices.domains[:1])

    return replace(wish, parts=tuple(replace(part, choices=cut(part.choices)) for part in wish.parts), patience=0)
