"""The job's own shape, and the TPU topologies that it can run in, each checked against its own accelerator."""

from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from webhook.core import names
from webhook.core.placement.listing import Listing
from webhook.core.providers import tpu
from webhook.core.providers.gke import hardware
from webhook.core.providers.gke.hardware import Family, chips_in, clean_shape, holds
from webhook.core.reasons import Reason, Remarks, Why, because
from webhook.core.text import piped
from webhook.core.workloads.ask import ANY_LARGER, Values

_MAX_WIDER = 16


class Shapes(Struct, frozen=True):
    own: str | None = None
    topologies: Values = ()
    open_pools: tuple[str, ...] = ()  # Where the pool is left open: every topology that would do.
    counts: dict[str, int] = {}  # A Job's pod counts, where it omits them.
    owns: dict[str, str] = {}  # This and the next three are as in `Choices`.
    pairs: dict[str, tuple[str, ...]] = {}
    wider: tuple[str, ...] = ()
    named: tuple[str, ...] | None = None
    unfit: bool = False  # A default met a job that cannot run even in its own shape.


class _Build(Struct, frozen=True):
    """The job on one accelerator."""

    accelerator: str | None
    family: Family | None
    own: str


_NONE = Shapes()


@lru_cache(maxsize=1024)
def shapes_of(job: Listing) -> tuple[Shapes, Remarks]:
    """Jobs come in few sizes, so the answers are kept. Nobody may change one."""
    remarks = Remarks()
    return _shapes(job, remarks), remarks


def _shapes(job: Listing, remarks: Remarks) -> Shapes:
    written, declared = job.baseline, job.declared
    baseline = _read_shape(job, tpu.TOPOLOGY, written, remarks)
    own = _read_shape(job, tpu.OWN_SHAPE, declared, remarks) or baseline
    if (written and not baseline) or (declared and not own) or not (own := own or _infer_own(job, remarks)):
        return _NONE
    builds, problem = _builds(job, own, remarks)
    counts = {} if problem else _missing_counts(job, own)
    if problem := problem or _size_problem(job, own, counts):
        if not job.is_asked:
            return Shapes(unfit=True)
        remarks.note(tpu.TOPOLOGY, own, "refused", problem)
        remarks.deny(problem.why, **problem.facts)
    if job.dynamic and job.family and job.family.partitions and not job.resize:
        if job.listed and not job.quiet and job.listed != (own,):
            remarks.warn(Why.IDLE_NODES_HAVE_NO_SHAPE, listed=job.listed, own=own)
        return Shapes(own, counts=counts)
    first = _first(job, baseline, own)
    if not first and (job.listed[:1] == (ANY_LARGER,) or (job.by_model and not (job.listed or declared))):
        first = own
    if not first and job.quiet and not job.dynamic and declared:
        # Its author left the pool open on purpose. If it is to be placed at all, it needs adjacent hosts.
        in_one_slice = job.hosts_in(own) > 1 and not job.queued
        return Shapes(own, open_pools=(own, *_larger(job, builds[0])) if in_one_slice else (), counts=counts)
    wanted = [shape for shape in (first, *job.listed) if shape and not (problem and shape == own)]
    wanted = _with_twins(job, builds, wanted) if job.by_model else wanted
    found = _suitable(job, builds, wanted, baseline, remarks)
    if found is None:
        return Shapes(counts=counts)
    if ANY_LARGER in job.listed and not (
        job.quiet or job.is_child or problem or any(_larger(job, each) for each in builds)
    ):
        remarks.warn(Why.STAR_ADDS_NOTHING, reason=_why_none_larger(job, builds[0]))
    named = tuple(shape for shape in found if shape in wanted) if ANY_LARGER in wanted else None
    return _gathered(job, builds, found, Shapes(own, counts=counts, named=named))


def _first(job: Listing, baseline: str | None, own: str) -> str | None:
    """What goes ahead of the list."""
    if not job.dynamic:
        return None if job.resize and baseline in job.listed else baseline
    # The baseline is then the shape to carve out, and says nothing of the pool. But no default may cost a job its own.
    return own if job.quiet and job.listed and not job.resize else None


def _suitable(
    job: Listing, builds: list[_Build], wanted: list[str], baseline: str | None, remarks: Remarks
) -> dict[str, list[_Build]] | None:
    """Each shape that will do, with the builds that it suits. None if a default must leave the job alone."""
    found: dict[str, list[_Build]] = {}
    for shape in wanted:
        if shape == ANY_LARGER:
            for build in builds:
                for larger in (build.own, *_larger(job, build))[build.own == builds[0].own :]:
                    found.setdefault(larger, []).append(build)
            continue
        misfits = [_misfit(job, build, shape) for build in builds]
        if None in misfits:
            found[shape] = [build for build, misfit in zip(builds, misfits, strict=True) if misfit is None]
            continue
        reason = next(filter(None, misfits))
        refused = job.is_asked and (shape == baseline or not job.quiet)
        remarks.note(tpu.TOPOLOGY, shape, "refused" if refused else "dropped", reason)
        if refused:
            remarks.deny(Why.IN_TOPOLOGY_LIST, listed=piped(job.listed or wanted), reason=reason)
        elif shape == baseline:
            return None
    return found


def _gathered(job: Listing, builds: list[_Build], found: dict[str, list[_Build]], base: Shapes) -> Shapes:
    own = base.own
    assert own
    if not found:
        return Shapes(own, open_pools=(own, *_larger(job, builds[0])) if job.dynamic else (), counts=base.counts)
    kept = tuple(found)
    if len(job.accelerators) == 1:
        return replace(base, topologies=kept, wider=_wider(job, builds[0], found))
    pairs = {
        shape: tuple(dict.fromkeys(build.accelerator or "" for build in suited)) for shape, suited in found.items()
    }
    return replace(
        base,
        topologies=kept,
        owns={shape: suited[0].own for shape, suited in found.items() if suited[0].own != own},
        pairs={shape: each for shape, each in pairs.items() if len(each) < len(job.accelerators)},
    )


def _wider(job: Listing, build: _Build, found: dict[str, list[_Build]]) -> tuple[str, ...]:
    """A job that names one shape would wait for ever if that is not to be had. A list is never widened."""
    one_shape = len(found) == 1 and ANY_LARGER not in job.listed and len(job.said or ()) <= 1
    fixed = job.dynamic or job.slicing_said == "false" or job.resize or job.queued
    if not one_shape or fixed or not job.is_asked or not job.is_tpu:
        return ()
    (only,) = found
    return tuple(shape for shape in _larger(job, build)[:_MAX_WIDER] if shape != only and holds(shape, only))


def _family(accelerator: str | None) -> Family | None:
    return hardware.FAMILIES.get(accelerator or "")


def _builds(job: Listing, own: str, remarks: Remarks) -> tuple[list[_Build], Reason | None]:
    """On an accelerator that lacks the job's shape, one with as many chips stands in for it. A listed one is best."""
    twins = [shape for shape in job.listed if shape != ANY_LARGER and chips_in(shape) == chips_in(own)]
    builds, problems = [], {}
    for accelerator in job.accelerators:
        family = _family(accelerator)
        if problem := _illegal(job, family, own):
            problems[accelerator] = problem
        twin = next((shape for shape in twins if not _illegal(job, family, shape)), None) if problem else own
        twin = twin or (_twin(job, family, chips_in(own)) if job.by_model else None)
        if twin or job.resize:
            builds.append(_Build(accelerator, family, twin or own))
    if len(problems) == len(job.accelerators):
        first = job.accelerators[0]
        return [_Build(first, _family(first), own)], problems[first]
    for accelerator, problem in problems.items():
        if all(build.accelerator != accelerator for build in builds):
            remarks.note(tpu.MODEL, accelerator, "dropped", problem)
            remarks.warn(Why.NO_SHAPE_FOR_ACCELERATOR, accelerator=accelerator, reason=problem)
    return sorted(builds, key=lambda build: build.own != own), None


def _twin(job: Listing, family: Family | None, chips: int) -> str | None:
    """The family's shape with so many chips on hosts of the job's size: one that a pool has, else the most compact."""
    legal = hardware.host_sizes(family) if family else {}
    alike = [shape for shape, sizes in legal.items() if chips_in(shape) == chips and job.chips in sizes]
    built = [shape for shape in alike if _is_built(job, family, shape)]
    return next(iter(built + alike), None)


def _with_twins(job: Listing, builds: list[_Build], wanted: list[str]) -> list[str]:
    """Each size that the job may run at, in every family."""
    if not job.resize:
        return [*wanted[:1], *(build.own for build in builds if build.own not in (builds[0].own, *wanted)), *wanted[1:]]
    found = []
    for shape in wanted:
        lacking = [each for each in builds if shape != ANY_LARGER and _illegal(job, each.family, shape)]
        found += [shape, *filter(None, (_twin(job, build.family, chips_in(shape)) for build in lacking))]
    return found


def _is_built(job: Listing, family: Family | None, shape: str) -> bool:
    pools = job.cloud.by_topology.get(shape, ()) if family else ()
    return any(family and (sort.model, sort.chips) == (family.accelerator, job.chips) for sort in pools)


def _read_shape(job: Listing, key: str, value: object, remarks: Remarks) -> str | None:
    shape = clean_shape(value) if value else None
    if value and shape is None and job.is_asked:
        remarks.deny(Why.NOT_ONE_TOPOLOGY, key=key, value=value, help=hardware.SHAPE_HELP)
    return shape


def _infer_own(job: Listing, remarks: Remarks) -> str | None:
    named = [shape for shape in job.listed if shape != ANY_LARGER]
    total = job.chips * job.pods if job.is_tpu else 0
    fitting = [shape for shape in named if chips_in(shape) == total]
    if job.quiet:
        if job.pods > 1 and not (job.indexed or job.names_models or job.selects_topology):
            return None  # A default must not guess: these pods may be independent.
    elif named:
        return (fitting or named)[0]
    if not fitting and ANY_LARGER in job.listed and job.family:
        sizes = hardware.host_sizes(job.family)
        fitting = [shape for shape in sizes if chips_in(shape) == total and job.chips in sizes[shape]]
        fitting = fitting if len(fitting) == 1 else []
    if not fitting and named and job.selects_topology:
        fitting = [min(named, key=hardware.by_size)]
    if not fitting and job.by_model and job.names_models:
        chips = total if job.indexed or job.grouped else job.chips
        fitting = list(filter(None, (_twin(job, _family(each), chips) for each in job.accelerators)))
    if fitting:
        return fitting[0]
    if job.said or job.resize or job.slicing_said == "true":
        remarks.deny(Why.SHAPE_UNKNOWN)
    return None


def _missing_counts(job: Listing, own: str) -> dict[str, int]:
    hosts = job.hosts_in(own)
    if hosts == 1 or not job.is_job or job.resize or not job.may_fill:
        return {}
    absent = [field for field in ("parallelism", "completions") if getattr(job, field) is None]
    return dict.fromkeys(absent, hosts) if "parallelism" in absent else {}


def _size_problem(job: Listing, own: str, counts: dict[str, int]) -> Reason | None:
    """Why the pods are not the hosts of the job's own shape."""
    hosts, size = job.hosts_in(own), job.group_size
    if hosts == 1:
        return None
    facts = {"own": own, "hosts": hosts, "chips": job.chips}
    if size and size < hosts:
        return because(Why.GROUP_UNDER_A_SLICE, size=size, **facts)
    if job.grouped and not size and job.per_slice not in (None, hosts):
        return because(Why.GROUP_OF_OTHER_SIZE, pods=job.per_slice, **facts)
    if not job.is_job or job.resize or size:
        return None
    parallelism, completions = counts.get("parallelism", job.parallelism), counts.get("completions", job.completions)
    field, count = "parallelism", 1 if parallelism is None else parallelism
    if count == hosts and type(completions) is int and completions < hosts:
        field, count = "completions", completions
    if type(count) is not int:
        return because(Why.COUNT_NOT_A_NUMBER, field=field, count=count, hosts=hosts)
    is_short = field == "parallelism" and type(completions) is int and completions < hosts
    fix = {
        "what": "it and completions" if is_short else "it",
        "else": f", or set {names.ASK_RESIZE}: true" * job.may_resize,
    }
    return None if count == hosts else because(Why.JOB_OF_OTHER_SIZE, field=field, count=count, **facts, **fix)


def _illegal(job: Listing, family: Family | None, shape: str) -> Reason | None:
    if family is None or not job.is_tpu or _is_built(job, family, shape):
        return None
    legal = hardware.host_sizes(family)
    sizes = legal.get(shape) or (legal.get(hardware.ascending(shape)) if family.any_order else None)
    if sizes is None:
        return because(Why.NOT_OF_FAMILY, shape=shape, accelerator=family.accelerator, legal=legal)
    if job.chips not in sizes:
        return because(Why.OTHER_HOST_SIZE, shape=shape, sizes=" or ".join(map(str, sizes)), chips=job.chips)
    return None


def _misfit(job: Listing, build: _Build, shape: str) -> Reason | None:
    family, own = build.family, build.own
    problem = _illegal(job, family, shape)
    if problem or shape == own or job.resize or not job.is_tpu:
        return problem
    if not holds(shape, own):
        return because(
            Why.CANNOT_HOLD,
            shape=shape,
            own=own,
            fix=because(Why.REMOVE_OR_RESIZE if job.may_resize else Why.REMOVE_IT),
        )
    if family and not family.sub_slices and job.hosts_in(own) > 1:
        return because(Why.CANNOT_DIVIDE, accelerator=family.accelerator, own=own, shape=shape, fix=_fix(job))
    return None


def _why_none_larger(job: Listing, build: _Build) -> Reason:
    if build.family and not build.family.sub_slices and job.hosts_in(build.own) > 1 and not job.resize:
        return because(Why.CANNOT_DIVIDE, accelerator=build.accelerator, own=build.own, shape="larger", fix=_fix(job))
    return because(Why.NONE_LARGER, own=build.own, chips=job.chips)


def _fix(job: Listing) -> Reason:
    return because(Why.OR_RESIZE if job.may_resize else Why.REMOVE_IT)


def _larger(job: Listing, build: _Build) -> tuple[str, ...]:
    chips = job.chips if job.is_tpu else None
    sub_sliced = job.hosts_in(build.own) > 1 and not job.resize
    return hardware.larger_shapes(build.family, build.own, chips, sub_sliced=sub_sliced)
