"""A history out of finished Jobs and JobSets."""

from collections import Counter
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from webhook.core import names
from webhook.core.providers import capacity, tpu
from webhook.core.providers.gke import hardware
from webhook.core.providers.table import MODEL_LABELS, PROVIDERS, model_of
from webhook.core.text import shown
from webhook.core.tree import EMPTY, Json, get
from webhook.core.workloads import podsets
from webhook.core.workloads.ask import ANY_LARGER, Ask
from webhook.core.workloads.devices import Devices
from webhook.core.workloads.kinds import JOB, JOBSET, POD, Kind, kind_of
from webhook.core.workloads.podsets import PodSet
from webhook.core.workloads.request import controller_of, read_workload
from webhook.core.workloads.schema import OWNER, typed
from webhook.core.workloads.templates import UnreadableError
from webhook.tools.simulate.history import PastJob, Slices
from webhook.tools.simulate.report import LeftOut

# What is read of each object, apart from its templates.
TimesFields = typed(
    "TimesFields",
    {
        "metadata": {"name": str, "namespace": str, "creationTimestamp": object, "ownerReferences[]": OWNER},
        "status": {
            **dict.fromkeys(("startTime", "completionTime"), object),
            "conditions[]": dict.fromkeys(("type", "status", "reason", "lastTransitionTime"), object),
        },
        "value": object,
    },
)
_ENDINGS = ("Complete", "Completed", "Failed")
_MAX_LOOSE_PODS = 10_000
_CAPACITY_LABELS = sorted({key for provider in PROVIDERS for key in capacity.keys_of(provider)})
_Key = tuple[str, str, str]  # A kind, a namespace and a name.
Seconds = Callable[[object], float]


def history_of(objects: Iterable[Json], seconds: Seconds, devices: Devices) -> tuple[list[PastJob], list[LeftOut]]:
    """Of objects that convert to TimesFields. `seconds` reads a timestamp. Raises UnreadableError.

    The Jobs of one JobSet are one job, whether or not the JobSet is there. Pods only say when their Job really started.
    """
    groups: dict[_Key, list[Json]] = {}
    started: dict[_Key, float] = {}
    classes: dict[str, object] = {}
    for each in objects:
        kind, metadata = kind_of(each), each.get("metadata") or EMPTY
        owner = controller_of(metadata) or EMPTY
        owned = (str(owner.get("kind")), metadata.get("namespace") or "", str(owner.get("name")))
        if kind is POD and (start := get(each, ("status", "startTime"))):
            started[owned] = min(seconds(start), started.get(owned, float("inf")))
        elif kind in (JOB, JOBSET):
            groups.setdefault(owned if kind is JOB and kind_of(owner) is JOBSET else _key(each), []).append(each)
        elif each.get("kind") == "PriorityClass":
            classes[str(metadata.get("name"))] = each.get("value")
    jobs, skipped = [], []
    for (kind_name, namespace, name), group in groups.items():
        title = f"{namespace}/{name}" if namespace else name
        try:
            found = _jobs(title, group, started, classes, seconds, devices)
        except UnreadableError as error:
            raise UnreadableError(f"{kind_name} {shown(title)}: {error}") from error
        skipped.append(LeftOut(title, found)) if isinstance(found, str) else jobs.extend(found)
    return jobs, skipped


def _jobs(
    name: str,
    group: list[Json],
    started: dict[_Key, float],
    classes: dict[str, object],
    seconds: Seconds,
    devices: Devices,
) -> list[PastJob] | str:
    """Several if its pods need not start together. Text if it cannot be replayed."""
    children = [each for each in group if kind_of(each) is JOB]
    whole = [each for each in group if kind_of(each) is JOBSET][-1:] or list({_key(c): c for c in children}.values())
    sets = [pods for each in whole for pods in _pod_sets(JOBSET if kind_of(each) is JOBSET else JOB, each, devices)]
    ends = [_ended(each) for each in whole]
    if not sets:
        return "it takes no TPUs or GPUs"
    if claim := next((pods.template.claimed.unknown for pods in sets if pods.template.chips <= 0), None):
        return f"nothing says what its claim {shown(claim)} asks for; add resourceclaimtemplates to the history"
    if not all(ends):
        return "it has not finished"
    if any(_timed_out(each) and _key(each) not in started for each in children):
        return "it failed at its deadline, and without its pods nothing says whether it ran"
    submit = min(seconds(get(each, ("metadata", "creationTimestamp"))) for each in whole)
    starts = [started.get(_key(each)) or seconds(_resumed(each) or submit) for each in children or whole]
    counts: Counter[Slices] = Counter()
    for part in map(_slices, sets):
        counts[replace(part, count=1)] += part.count
    spec = sets[0].template.spec
    priority = spec.get("priority", classes.get(str(spec.get("priorityClassName"))))
    parts = tuple(replace(part, count=count) for part, count in counts.items())
    duration = max(0.0, max(map(seconds, ends)) - min(starts))
    job, part = PastJob(name, submit, duration, parts, priority if type(priority) is int else 0), parts[0]
    if part.takes_gpus and not (sets[0].ask.domains or sets[0].ask.together in ("workload", "slice")):
        part = replace(part, count=part.count * part.chips // part.chips_per_host, chips=part.chips_per_host)
        is_one_pod = True
    else:
        is_one_pod = bool(part.shape and hardware.hosts_in(part.shape, part.chips_per_host) == 1)
    if is_one_pod and len(sets) == 1 and not sets[0].indexed and part.count <= _MAX_LOOSE_PODS:
        return [replace(job, parts=(replace(part, count=1),))] * part.count
    return [job]


def _key(document: Json) -> _Key:
    metadata = document.get("metadata") or EMPTY
    return document["kind"], metadata.get("namespace") or "", metadata.get("name") or ""


def _changed(document: Json, types: tuple[str, ...], status: str) -> object:
    conditions = get(document, ("status", "conditions")) or ()
    found = (each for each in conditions if each.get("type") in types and str(each.get("status")) == status)
    return next(found, EMPTY).get("lastTransitionTime")


def _ended(document: Json) -> object:
    return get(document, ("status", "completionTime")) or _changed(document, _ENDINGS, "True")


def _timed_out(document: Json) -> bool:
    return any(each.get("reason") == "DeadlineExceeded" for each in get(document, ("status", "conditions")) or ())


def _resumed(document: Json) -> object:
    return get(document, ("status", "startTime")) or _changed(document, ("Suspended",), "False")


def _pod_sets(kind: Kind, document: Json, devices: Devices) -> list[PodSet]:
    """Those that take chips, or may through a claim, as their author wrote them."""
    workload = read_workload(kind, document, namespace=_key(document)[1] or "default")
    workload = replace(workload, occasion=workload.occasion.among(devices))
    if workload.unreadable:
        raise UnreadableError(workload.unreadable)
    written = podsets.read(workload)
    asked = (each for each in written.templates if each.template.chips > 0 or each.template.claimed.unknown)
    return [podsets.pod_set(workload, written, each) for each in asked if each.template.copies]


def _slices(pods: PodSet) -> Slices:
    template, chips = pods.template, pods.template.chips * (pods.template.pods or 1)
    is_tpu = template.resource == tpu.RESOURCE
    keys = (*MODEL_LABELS, *(_CAPACITY_LABELS if pods.ask.capacity or not is_tpu else ()))
    selector = {key: value for key in keys if (value := pods.baseline(key))}
    model = model_of(selector) or next(iter(pods.ask.accelerators or ()), "")
    part = Slices(
        template.copies, None, chips, template.chips, model, _asks(pods.ask), template.resource, tuple(selector.items())
    )
    if not is_tpu:
        return part
    listed = [shape for shape in pods.ask.topologies or () if shape != ANY_LARGER]
    said = template.annotations.get(tpu.OWN_SHAPE) or pods.baseline(tpu.TOPOLOGY)
    fitting = [shape for shape in listed if hardware.chips_in(shape) == chips]
    shape = hardware.clean_shape(said) or next(iter(fitting + listed), None)
    count = template.copies * (max(1, chips // hardware.chips_in(shape)) if shape else 1)
    return replace(part, count=count, shape=shape, chips=0 if shape else chips)


def _asks(ask: Ask) -> tuple[tuple[str, str], ...]:
    """Those that the replay can follow. It knows no node constraints, nor a job's speed at another size."""
    said = {
        names.ASK_TOPOLOGY: None if ask.topologies is None or ask.resize else "|".join(ask.topologies),
        names.ASK_ACCELERATOR: "|".join(ask.accelerators or ()) or None,
        names.ASK_CAPACITY: "|".join(ask.capacity or ()) or None,
        names.ASK_DOMAIN: "|".join(ask.domains or ()) or None,
        names.ASK_PATIENCE: None if ask.patience is None else f"{ask.patience}s",
        names.ASK_RECLAIMABLE: None if ask.reclaimable is None else str(ask.reclaimable).lower(),
    }
    return tuple((key, text) for key, text in said.items() if text is not None)
