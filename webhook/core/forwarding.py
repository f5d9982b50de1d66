"""Kinds that are routed through the JobSet they create: making sure that their annotations reach it.

Kueue picks a TrainJob's flavor from the TrainJob and its runtime, and never sees that JobSet. So for a queued one the
JobSet is foreseen and routed here, and what Kueue must know of it goes into one more patch.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from webhook.core import names
from webhook.core.decision import Decision
from webhook.core.inventory.snapshot import Facts
from webhook.core.policy.judge import judge
from webhook.core.policy.spec import Policy
from webhook.core.providers import tpu
from webhook.core.providers.gke.adjacency import REQUESTS
from webhook.core.providers.table import MODEL_LABELS
from webhook.core.reasons import Why, because
from webhook.core.render.edit import ANNOTATIONS, LABELS
from webhook.core.render.words import say
from webhook.core.routing import route
from webhook.core.selectors import NODE_TERMS
from webhook.core.tree import EMPTY, Json, Path, get, put, updated
from webhook.core.workloads.ask import NO_ASK, annotation_text, parse_ask
from webhook.core.workloads.kinds import JOBSET
from webhook.core.workloads.request import Workload, read_workload
from webhook.core.workloads.schema import JOB_TEMPLATE, typed
from webhook.core.workloads.templates import UnreadableError, required_terms

# The first patch holds the annotations, so that the user's own win. The last holds what is for Kueue.
_FIRST, _LAST = names.PREFIX + "webhook", names.PREFIX + "queue"
_JOBS = ("trainingRuntimeSpec", "template", "spec", "replicatedJobs")
_POD = ("template", "spec", "template")
_SELECTOR = (*_POD, "spec", "nodeSelector")
_TERMS = ("spec", "affinity", *NODE_TERMS)
_PatchFields: Any = typed("Patch", put({"manager": str}, (*_JOBS[:-1], "replicatedJobs[]", "template"), JOB_TEMPLATE))
_LISTED_BY = {tpu.TOPOLOGY: names.ASK_TOPOLOGY} | dict.fromkeys(MODEL_LABELS, names.ASK_ACCELERATOR)


def forward(workload: Workload, policy: Policy | None, facts: Facts, decision: Decision) -> Json:
    document, kind = workload.object, workload.kind
    if workload.old is None:
        ask = parse_ask(get(document, ANNOTATIONS))
        fixed = [Why.SIZE_IS_FIXED] * bool(ask.resize)
        fixed += [Why.MODEL_IS_FIXED] * (kind.fixes_model and len(ask.accelerators or ()) > 1)
        faults = (*ask.faults, *(say(because(why, kind=kind.name)) for why in fixed))
        decision.faults += [f"{kind.name}: {fault}" for fault in faults]
        # Kueue must learn of a policy's defaults and rules too.
        if faults or (ask is NO_ASK and not (policy and get(document, (*LABELS, names.QUEUE)))):
            return document
        decision.summary = "routed through the JobSet that it creates" if ask.wants_routing else ""
    if kind.forward_to is None:
        return document
    path = tuple(kind.forward_to.split("."))
    patches, stored = (list(get(each, path) or ()) for each in (document, workload.old))
    try:
        for each in (patches, stored):
            msgspec.convert(each, list[_PatchFields])
    except msgspec.ValidationError as error:
        raise UnreadableError(str(error).replace("$", kind.forward_to)) from error
    if workload.old is None:
        patches = _with_ours(workload, patches, policy, facts, decision)
    else:
        patches = _as_before(patches, stored)
    result: Json = put(document, path, patches) if patches else document
    return result


def _with_ours(
    workload: Workload, patches: list[Json], policy: Policy | None, facts: Facts, decision: Decision
) -> list[Json]:
    annotations = get(workload.object, ANNOTATIONS) or EMPTY
    asks = {key: annotation_text(annotations[key]) for key in names.ASKS if key in annotations}
    present = {patch.get("manager"): patch for patch in patches}
    if _LAST in present:
        return patches
    theirs = [patch for patch in patches if patch.get("manager") != _FIRST]
    last = []
    if get(workload.object, (*LABELS, names.QUEUE)) and (job := _foreseen_job(workload, theirs, facts)):
        routed = _routed_pod(_jobset_of(workload, job, asks), policy, facts, decision)
        written = get(job, _SELECTOR) or EMPTY
        lifted = [key for key in written if key not in (get(routed, ("spec", "nodeSelector")) or EMPTY)]
        # Not for a default's list, which the annotation that takes the selector's place would switch off.
        own = [key for key in lifted if key in _LISTED_BY and asks.keys() & {_LISTED_BY[key], names.ASK_CONSTRAINTS}]
        theirs, freed = _without_selectors(theirs, own)
        for key in freed:  # It stays one of the choices.
            asks[_LISTED_BY[key]] = "|".join(filter(None, (str(written[key]), asks.get(_LISTED_BY[key]))))
        for key in (each for each in lifted if each not in freed or each in _runtime_selector(workload, facts)):
            decision.warnings.append(f"{workload.kind.name}: {say(because(Why.KUEUE_SEES_SELECTOR, key=key))}")
        last = _for_kueue(job, routed)
    first = {"manager": _FIRST, "trainingRuntimeSpec": {"template": {"metadata": {"annotations": asks}}}}
    return [present.get(_FIRST, EMPTY) | first, *theirs, *last] if asks else [*patches, *last]


def _as_before(patches: list[Json], old: list[Json]) -> list[Json]:
    """For a file that is applied again."""
    stored, present = {each.get("manager"): each for each in old}, {each.get("manager") for each in patches}
    if _LAST in stored:
        told = _keys_told(stored[_LAST])
        for index, patch in enumerate(patches):
            was = stored.get(patch.get("manager"))
            had = {key for _, job in _jobs_in(was or EMPTY) for key in get(job, _SELECTOR) or ()}
            lifted = [key for key in _LISTED_BY if was and key not in had and key in told]
            patches[index] = _without_selectors([patch], lifted)[0][0]
    for manager in (each for each in (_FIRST, _LAST) if each in stored and each not in present):
        patches.insert(list(stored).index(manager), stored[manager])
    return patches


def _keys_told(last: Json) -> set[str]:
    """The node labels that our patch for Kueue selects or lists."""
    keys: set[str] = set()
    for _, job in _jobs_in(last):
        terms = required_terms(get(job, (*_POD, "spec", "affinity")))
        keys.update(
            get(job, _SELECTOR) or (), (each["key"] for term in terms for each in term.get("matchExpressions") or ())
        )
    return keys


def _runtime(workload: Workload, facts: Facts) -> Json:
    reference = get(workload.object, ("spec", "runtimeRef")) or EMPTY
    scope = f"{workload.namespace}/" if reference.get("kind") == "TrainingRuntime" else ""
    return facts.runtimes.get(f"{scope}{reference.get('name')}", EMPTY)


def _runtime_selector(workload: Workload, facts: Facts) -> Json:
    return get(_runtime(workload, facts), _SELECTOR) or EMPTY


def _foreseen_job(workload: Workload, patches: list[Json], facts: Facts) -> Json | None:
    """The training Job, as far as routing reads it. None if the runtime is unknown."""
    job = _runtime(workload, facts)
    if not get(job, (*_POD, "spec", "containers")):
        return None
    for patched in (each for patch in patches for _, each in _jobs_in(patch) if each.get("name") == job["name"]):
        for path in (_SELECTOR, (*_POD, *ANNOTATIONS)):
            job = updated(job, path, get(patched, path) or EMPTY)
        for path in ((*_POD, "spec", "affinity"), (*_POD, "spec", "tolerations")):
            job = put(job, path, get(patched, path) or get(job, path))
    trainer = get(workload.object, ("spec", "trainer")) or EMPTY
    if resources := trainer.get("resourcesPerNode"):
        job = put(job, (*_POD, "spec", "containers"), [{"resources": resources}])
    nodes = trainer.get("numNodes") or job.get("numNodes") or 1
    return updated(job, ("template", "spec"), {"parallelism": nodes, "completions": nodes})


def _jobset_of(workload: Workload, job: Json, asks: Json) -> Workload:
    metadata = {"annotations": asks, "labels": get(workload.object, LABELS)}
    written = {"metadata": metadata, "spec": {"suspend": True, "replicatedJobs": [job]}}
    jobset = read_workload(JOBSET, written, namespace=workload.namespace, user=workload.user)
    if jobset.unreadable:
        raise UnreadableError(jobset.unreadable)
    return replace(jobset, cloud=workload.cloud, occasion=workload.occasion)


def _routed_pod(jobset: Workload, policy: Policy | None, facts: Facts, decision: Decision) -> Json:
    """Its faults are only warnings, since the runtime's plugins may yet change what was foreseen."""
    found = Decision()
    routed = route(jobset, policy, facts, found)
    if policy and policy.action == "Enforce":
        found.faults += [each.message for each in judge(jobset, routed, policy)]
    decision.warnings += [*found.warnings, *(f"its JobSet is likely to be denied: {each}" for each in found.faults)]
    decision.verdicts += found.verdicts
    pod: Json = get(routed, ("spec", "replicatedJobs", 0, *_POD))
    return pod


def _for_kueue(job: Json, routed: Json) -> list[Json]:
    written = get(job, _POD)
    told = (*REQUESTS, names.KUEUE_SLICE_SIZE, tpu.OWN_SHAPE)
    paths: list[Path] = [_TERMS, ("spec", "tolerations"), *((*ANNOTATIONS, key) for key in told)]
    paths += [("spec", "nodeSelector", key) for key in get(routed, ("spec", "nodeSelector")) or ()]
    pod: Json = {}
    for path in paths:
        if get(routed, path) and get(routed, path) != get(written, path):
            pod = put(pod, path, get(routed, path))
    return [put({"manager": _LAST}, _JOBS, [put({"name": job["name"]}, _POD, pod)])] if pod else []


def _jobs_in(patch: Json) -> Iterator[tuple[int, Json]]:
    return enumerate(get(patch, _JOBS) or ())


def _without_selectors(patches: list[Json], keys: list[str]) -> tuple[list[Json], list[str]]:
    """Also gives the keys that were there."""
    kept, found = [], []
    for patch in patches:
        for index, job in _jobs_in(patch):
            found += [key for key in keys if key in (get(job, _SELECTOR) or EMPTY)]
            patch = updated(patch, (*_JOBS, index, *_SELECTOR), dict.fromkeys(keys))
        kept.append(patch)
    return kept, list(dict.fromkeys(found))
