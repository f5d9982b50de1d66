"""The job's own shape, and the TPU topologies that it can run in."""

from webhook.core import names
from webhook.core.plan import Plan
from webhook.core.providers.gke import hardware
from webhook.core.providers.gke.hardware import chips_in, clean_shape, holds
from webhook.core.selectors import ANY_VALUE, one_value_in
from webhook.core.text import piped, quoted
from webhook.core.tree import get
from webhook.core.workloads.ask import ANY_LARGER, Values
from webhook.core.workloads.kinds import JOB


def expand(plan: Plan, listed: tuple[str, ...]) -> None:
    written = plan.baseline(names.TOPOLOGY)
    declared = plan.template.annotations.get(names.SLICE_TOPOLOGY)
    baseline = _read_shape(plan, names.TOPOLOGY, written)
    own = _read_shape(plan, names.SLICE_TOPOLOGY, declared) or baseline
    if (written and not baseline) or (declared and not own):
        return
    if own is None and (own := _infer_own(plan, listed)) is None:
        return
    plan.own = own
    if problem := _own_problem(plan, own):
        if plan.ask.wants_routing:
            plan.note(names.TOPOLOGY, own, "refused", problem)
            plan.deny(problem)
        else:
            plan.own, plan.dynamic = None, False
            return
    if plan.dynamic and plan.family and plan.family.partitions and not plan.ask.resize:
        if listed and not plan.quiet and listed != (own,):
            plan.warn(f"idle tpu7x nodes have no topology, so {piped(listed)} is dropped; a {own} slice will be formed")
        return

    # Under dynamic slicing the baseline is the shape to carve out, and says nothing of the pool.
    first = () if plan.dynamic else (baseline,) if baseline else ()
    if not first and listed[:1] == (ANY_LARGER,):
        first = (own,)
    if not first and plan.quiet and not plan.dynamic and declared:
        # Its author left the pool open on purpose. If it is to be placed at all, it needs adjacent hosts.
        plan.open_pools = (own, *_larger(plan, own)) if plan.hosts > 1 and not plan.queued else ()
        return
    shapes: dict[str, None] = {}
    for shape in (*first, *listed):
        if shape == ANY_LARGER:
            shapes.update(dict.fromkeys(_larger(plan, own)))
        elif shape == own and problem:
            continue
        elif reason := _misfit(plan, shape, own):
            refused = plan.ask.wants_routing and (shape == baseline or not plan.quiet)
            plan.note(names.TOPOLOGY, shape, "refused" if refused else "dropped", reason)
            if refused:
                plan.deny(f"{names.ASK_TOPOLOGY} {quoted(piped(listed or first))}: {reason}")
            elif shape == baseline:
                plan.own = None
                return
        else:
            shapes[shape] = None
    if plan.dynamic and not shapes:
        plan.open_pools = (own, *_larger(plan, own))
    elif len(shapes) == 1 and ANY_LARGER not in listed:
        shapes.update(dict.fromkeys(_by_intent(plan, own, *shapes)))
    if shapes and (kept := without_excluded(plan, names.TOPOLOGY, tuple(shapes), names.ASK_TOPOLOGY)):
        plan.lists = {names.TOPOLOGY: kept, **plan.lists}


def without_excluded(plan: Plan, key: str, values: Values, annotation: str) -> Values:
    """The values that the pod's own affinity allows. To allow none is a contradiction."""
    if not plan.terms or one_value_in(key, plan.terms) == values[0]:
        return values
    allowed = [route.get(key, ANY_VALUE) for route in plan.term_routes]
    kept = tuple(value for value in values if any(bounds.admits(value) for bounds in allowed))
    for value in values:
        if value not in kept:
            plan.note(key, value, "dropped", "the pod's own affinity excludes it")
    if not kept and not (plan.quiet and key == names.TOPOLOGY):
        plan.deny(f"{annotation} asks for {key}={piped(values)}, which the pod's own affinity excludes; remove one")
    return kept


def _read_shape(plan: Plan, key: str, value: object) -> str | None:
    shape = clean_shape(value) if value else None
    if value and shape is None and plan.ask.wants_routing:
        plan.deny(
            f"{key} {quoted(value)} is not one topology; {hardware.SHAPE_HELP}, and list others in {names.ASK_TOPOLOGY}"
        )
    return shape


def _infer_own(plan: Plan, listed: tuple[str, ...]) -> str | None:
    need = plan.need
    named = [shape for shape in listed if shape != ANY_LARGER]
    total = need.chips * need.pods if need.resource == names.TPU else 0
    fitting = [shape for shape in named if chips_in(shape) == total]
    if plan.quiet:
        if need.pods > 1 and not plan.indexed:
            return None  # A default must not guess: these pods may be independent.
    elif named:
        return (fitting or named)[0]
    if not fitting and ANY_LARGER in listed and plan.family:
        sizes = hardware.host_sizes(plan.family)
        fitting = [shape for shape in sizes if chips_in(shape) == total and need.chips in sizes[shape]]
        fitting = fitting if len(fitting) == 1 else []
    if fitting:
        return fitting[0]
    if plan.ask.topologies or plan.ask.resize or plan.ask.dynamic == "true":
        plan.deny(
            f"the job's own shape is unknown; select {names.TOPOLOGY}, or name it in {names.ASK_TOPOLOGY}, as in 2x4|*"
        )
    return None


def _own_problem(plan: Plan, own: str) -> str:
    """Why the job cannot run even in its own shape. Fills in a pod count that a Job template omits."""
    if plan.need.resource != names.TPU:
        return ""
    if problem := _illegal(plan, own):
        return problem
    template, hosts = plan.template, plan.hosts
    if hosts > 1 and plan.grouped and template.per_slice not in (None, hosts):
        return (
            f"{own} has {hosts} hosts of {plan.need.chips} chips, but a group has {template.per_slice} such pods; "
            f"make that {hosts}, or give each slice a subgroup"
        )
    if hosts == 1 or not template.slot.job or plan.ask.resize:
        return ""
    parallelism, completions = (get(template.root, ("spec", field)) for field in ("parallelism", "completions"))
    # The API server gives a bare Job a parallelism of 1 before we see it.
    may_fill = plan.ask.wants_routing and (plan.workload.kind is not JOB or (plan.earlier and plan.earlier.counts))
    if parallelism is None and may_fill:
        parallelism = plan.counts["parallelism"] = hosts
        if completions is None:
            plan.counts["completions"] = hosts
    field, count = "parallelism", 1 if parallelism is None else parallelism
    if count == hosts and type(completions) is int and completions < hosts:
        field, count = "completions", completions
    if count == hosts:
        return ""
    return (
        f"{own} has {hosts} hosts of {plan.need.chips} chips, but {field} is "
        f"{count if type(count) is int else quoted(count)}; set it to {hosts}, or set {names.ASK_RESIZE}: true"
    )


def _illegal(plan: Plan, shape: str) -> str:
    if plan.family is None:
        return ""
    legal = hardware.host_sizes(plan.family)
    sizes = legal.get(shape)
    if sizes is None:
        return f"{shape} is not a topology of {plan.family.accelerator}, which has {piped(legal)}"
    if plan.need.chips not in sizes:
        per_host = " or ".join(map(str, sizes))
        return (
            f"{shape} has {per_host} chips a host, but each pod takes {plan.need.chips}; "
            f"a pod must take all its host's chips, so change the limit or the topology"
        )
    return ""


def _misfit(plan: Plan, shape: str, own: str) -> str:
    if plan.need.resource != names.TPU:
        return ""
    if (problem := _illegal(plan, shape)) or shape == own or plan.ask.resize:
        return problem
    if not holds(shape, own):
        return f"{shape} cannot hold the job's own shape, {own}; remove it, or set {names.ASK_RESIZE}: true"
    if plan.family and not plan.family.sub_slices and plan.hosts > 1:
        return (
            f"{plan.family.accelerator} cannot run a multi-host {own} job on part of a {shape} pool; "
            f"set {names.ASK_RESIZE}: true if the job can run at that size"
        )
    return ""


def _larger(plan: Plan, own: str) -> tuple[str, ...]:
    chips = plan.need.chips if plan.need.resource == names.TPU else None
    return hardware.larger_shapes(plan.family, own, chips, sub_sliced=plan.hosts > 1 and not plan.ask.resize)


def _by_intent(plan: Plan, own: str, only: str) -> list[str]:
    """A job that names one shape which no pool has would wait for ever. Offer the pools that can hold it."""
    room, ask = plan.snapshot.room, plan.ask
    if plan.dynamic or not ask.wants_routing or ask.dynamic == "false" or ask.resize or len(ask.topologies or ()) > 1:
        return []
    if room is None or plan.need.resource != names.TPU or (plan.earlier and plan.earlier.queued and plan.is_child):
        return []
    plan.decision.used_room = True
    accelerator = plan.baseline(names.TPU_ACCELERATOR)

    def exists(shape: str) -> bool:
        return any(
            profile.chips == plan.need.chips and accelerator in (None, profile.labels.get(names.TPU_ACCELERATOR))
            for profile in room.all_profiles((shape,))
        )

    if exists(only):
        return []
    larger = [shape for shape in _larger(plan, own) if shape in room.profiles and holds(shape, only) and exists(shape)]
    if larger:
        plan.warn(f"no pool has topology {only}, so the job may also run on part of a {piped(larger)} pool")
    return larger
