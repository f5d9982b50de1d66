"""One template on its way through the evaluator. Each stage reads it and fills in its own part."""

from msgspec import Struct

from webhook.core import names, selectors
from webhook.core.decision import Decision, Status, Verdict
from webhook.core.inventory.store import Snapshot
from webhook.core.providers.gke import hardware
from webhook.core.render.affinity import NO_ADDITIONS, Additions, lift
from webhook.core.render.edit import Edit, Group, changes_to
from webhook.core.text import brief, piped
from webhook.core.tree import EMPTY, Json, get
from webhook.core.workloads.ask import Ask, Values
from webhook.core.workloads.kinds import JOBSET
from webhook.core.workloads.templates import Template, Workload


class Plan(Struct):
    workload: Workload
    snapshot: Snapshot
    decision: Decision
    template: Template
    terms: list[Json]
    ask: Ask  # What the workload itself says.
    earlier: Edit | None  # What its parent, or an earlier pass, did.
    queued: bool
    need: Group  # Of the whole Job or group. Its `pods` is 0 if that is unknown.
    grouped: bool
    term_routes: list[dict[str, selectors.Bounds]] = []  # What each of `terms` allows.

    # The expansion.
    lists: dict[str, Values] = {}  # The choices for each node label, the topology first.
    quiet: bool = False  # The topologies came from a default, so dropping one is not worth a warning.
    own: str | None = None  # The job's own shape.
    family: hardware.Family | None = None
    dynamic: bool = False
    open_pools: tuple[str, ...] = ()  # Where the pool is left open: every topology that would do.
    domains: tuple[str, ...] = ()

    # What is to be written, besides the lists. None removes a key.
    selector: dict[str, str | None] = {}
    pod_annotations: dict[str, str | None] = {}
    annotations: dict[str, str | None] = {}
    counts: dict[str, int] = {}
    required: dict[str, Values] = {}
    barred: dict[str, tuple[str, ...]] = {}
    settled: dict[str, str] = {}

    # The placement.
    preferred: dict[str, str] = {}
    together: tuple[str, ...] = ()
    near: tuple[str, ...] = ()
    apart: tuple[str, ...] = ()
    gang: str = ""
    tier: str = ""
    place: str = ""
    summary: str = ""
    win: str = "list"

    def __post_init__(self) -> None:
        if self.terms:
            self.term_routes = selectors.routes({}, self.terms)

    def deny(self, message: str) -> None:
        self.decision.faults.append(f"{self.template.name}: {message}")

    def warn(self, message: str) -> None:
        self.decision.warnings.append(f"{self.template.name}: {message}")

    def note(self, key: str, value: str | None, status: Status, reason: str = "") -> None:
        self.decision.verdicts.append(Verdict(self.template.name, key, value, status, reason))

    @property
    def shapes(self) -> tuple[str, ...]:
        return tuple(filter(None, self.lists.get(names.TOPOLOGY, ())))

    @property
    def hosts(self) -> int:
        """The hosts in the job's own shape; 1 where that is unknown or it uses no TPU."""
        if self.own is None or self.need.resource != names.TPU:
            return 1
        return hardware.hosts_in(self.own, self.need.chips)

    @property
    def indexed(self) -> bool:
        """Whether a Job's pods know each other. A JobSet makes its Jobs so, unless they say otherwise."""
        default = "Indexed" if self.workload.kind is JOBSET else None
        return bool((get(self.template.root, ("spec", "completionMode")) or default) == "Indexed")

    @property
    def is_child(self) -> bool:
        """Whether it is one part of a routed whole, which Kueue would admit as a whole. A CronJob's Job is not."""
        owner = self.workload.owner
        return self.earlier is not None and owner is not None and (owner is JOBSET or not self.template.slot.job)

    @property
    def is_scattered(self) -> bool:
        """Whether its shape has several hosts, and nothing says which pods make up one slice."""
        return self.hosts > 1 and not (self.template.slot.job or self.grouped)

    @property
    def wishes(self) -> str:
        """The lists and domains, for the decision line."""
        domains = f"one {piped(map(domain_name, self.domains))}" if self.domains else ""
        carved = f"a {self.own} slice" if self.dynamic and self.own else ""
        return ", ".join(filter(None, (lists_text(self.lists), domains, carved))) or "any pool"

    def baseline(self, key: str) -> str | None:
        value = self.template.selector.get(key)
        if value is not None:
            return str(value)
        return selectors.one_value_in(key, self.terms) if self.terms else None

    def lifted(self) -> dict[str, str]:
        """The baselines in the user's affinity that stand in the way of what is to be written."""
        if not self.terms:
            return EMPTY
        found = {key: selectors.one_value_in(key, self.terms) for key in (*self.lists, *self.selector)}
        return {key: value for key, value in found.items() if value is not None and self.lists.get(key) != (value,)}

    def own_routes(self) -> list[dict[str, selectors.Bounds]]:
        """What the user's selector and affinity allow, apart from the labels that we choose."""
        selector = {
            key: value
            for key, value in self.template.selector.items()
            if key not in self.lists and key not in self.selector
        }
        return selectors.routes(selector, lift(self.terms, self.lifted()))

    def edit(self) -> Edit:
        template = self.template
        selector, ranked = dict(self.selector), {}
        for key, values in self.lists.items():
            if len(values) > 1 or values[0] is None:
                selector[key], ranked[key] = None, values
            elif values[0] != self.baseline(key):
                selector[key] = values[0]  # Node auto-provisioning reads selectors, not affinity.
        selector.update(self.settled)
        additions = Additions(
            self.lifted(), ranked, self.required, self.barred, self.preferred, self.together, self.near, self.apart
        )
        return Edit(
            1,
            changes_to(template.selector, selector),
            changes_to(template.annotations, self.pod_annotations),
            changes_to(get(template.root, ("metadata", "annotations")) or EMPTY, self.annotations),
            changes_to(template.root["spec"], self.counts) if self.counts else {},
            NO_ADDITIONS if additions == NO_ADDITIONS else additions,
            self.gang,
            self.tier,
            self.place,
            self.queued,
            self.dynamic,
            self.settled,
            self.need if template.per_slice or (self.earlier and self.earlier.group) else None,
        )


def domain_name(key: str) -> str:
    return next((name for name, label in hardware.DOMAINS.items() if label == key), key)


def choice_text(key: str, values: Values) -> str:
    return piped(values) if key == names.TOPOLOGY else f"{brief(key)}={piped(values)}"


def lists_text(lists: dict[str, Values]) -> str:
    return ", ".join([choice_text(key, values) for key, values in lists.items()])
