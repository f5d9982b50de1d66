"""All that a job's shapes depend on, as one value."""

from msgspec import Struct

from webhook.core.providers import tpu
from webhook.core.providers.cloud import Cloud
from webhook.core.providers.gke import hardware
from webhook.core.tree import EMPTY
from webhook.core.workloads.ask import Values
from webhook.core.workloads.kinds import JOB
from webhook.core.workloads.podsets import PodSet

_MAX_TEXT = 100  # More than a shape or a message can use.


class Listing(Struct, frozen=True):
    listed: tuple[str, ...]
    quiet: bool  # The list came from a default, so a shape that does not fit is skipped without a word.
    accelerators: Values  # (None,) where it is left open.
    dynamic: bool
    by_model: bool  # The accelerators were listed as such, so each has the job in a shape of its own.
    cloud: Cloud
    # What its annotations say.
    is_asked: bool
    said: tuple[str, ...] | None
    resize: bool | None
    slicing_said: str | None
    names_models: bool
    group_size: int | None
    # What its template says.
    baseline: str | None
    declared: str | None
    selects_topology: bool
    is_tpu: bool
    chips: int
    pods: int
    per_slice: int | None
    parallelism: int | str | None
    completions: int | str | None
    may_fill: bool  # Counts that it omits may be filled in.
    # As in `PodSet`.
    is_job: bool
    indexed: bool
    grouped: bool
    queued: bool
    is_child: bool
    may_resize: bool

    @property
    def family(self) -> hardware.Family | None:
        return hardware.FAMILIES.get(self.accelerators[0] or "") if len(self.accelerators) == 1 else None

    def hosts_in(self, own: str | None) -> int:
        """Of the job's own shape; 1 where that is unknown or it uses no TPU."""
        return hardware.hosts_in(own, self.chips) if own and self.is_tpu else 1


def listing_of(
    pods: PodSet, listed: tuple[str, ...], quiet: bool, accelerators: Values, dynamic: bool, by_model: bool
) -> Listing:
    ask, template, need, is_asked = pods.ask, pods.template, pods.need, pods.ask.wants_routing
    baseline, declared = pods.baseline(tpu.TOPOLOGY), template.annotations.get(tpu.OWN_SHAPE)
    is_job = template.slot.job
    counts = (template.root.get("spec") or EMPTY) if is_job else EMPTY
    # The API server gives a bare Job a parallelism of 1 before we see it.
    may_fill = is_asked and (pods.workload.kind is not JOB or bool(pods.earlier and pods.earlier.counts))
    return Listing(
        listed=listed,
        quiet=quiet,
        accelerators=accelerators,
        dynamic=dynamic,
        by_model=by_model,
        cloud=pods.workload.cloud,
        is_asked=is_asked,
        said=ask.topologies,
        resize=ask.resize,
        slicing_said=ask.dynamic,
        names_models=bool(ask.accelerators),
        group_size=ask.group_size,
        baseline=baseline and baseline[:_MAX_TEXT],
        declared=str(declared)[:_MAX_TEXT] if declared else None,
        selects_topology=tpu.TOPOLOGY in (pods.selected_keys() if pods.terms else template.selector),
        is_tpu=need.resource == tpu.RESOURCE,
        chips=need.chips,
        pods=need.pods,
        per_slice=template.per_slice,
        parallelism=_count(counts.get("parallelism")) if is_job else None,
        completions=_count(counts.get("completions")) if is_job else None,
        may_fill=may_fill,
        is_job=is_job,
        indexed=is_job and pods.indexed,
        grouped=pods.grouped,
        queued=pods.queued,
        is_child=pods.is_child,
        may_resize=is_job and pods.may_resize,
    )


def _count(value: object) -> int | str | None:
    return value if value is None or type(value) is int else str(value)[:_MAX_TEXT]
