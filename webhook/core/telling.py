"""Giving a workload's containers their variables, and finding the arguments that fix its size or its model."""

from msgspec.structs import replace

from webhook.core import names
from webhook.core.decision import Decision
from webhook.core.placement.alternatives import own_in
from webhook.core.placement.wishes import copies_of, is_waited_for, runs_beside
from webhook.core.providers import tpu
from webhook.core.reasons import Why, because
from webhook.core.render import variables, words
from webhook.core.render.edit import ANNOTATIONS
from webhook.core.render.templates import Routed
from webhook.core.render.variables import Told
from webhook.core.tree import Json, Path, get, put, updated
from webhook.core.workloads.ask import Values
from webhook.core.workloads.kinds import JOBSET
from webhook.core.workloads.needs import Needs
from webhook.core.workloads.podsets import Written
from webhook.core.workloads.request import Workload
from webhook.core.workloads.templates import Template
from webhook.core.workloads.wish import Wish, wish_text

# Pathways' head is told its workers' model and shape by this argument.
_INSTANCE_TYPE = "--instance_type"


def told_by_template(routed: Routed, lists: dict[str, Values]) -> Told:
    """What holds for every choice that the template is left with."""
    pods, choices = routed.pods, routed.options.choices
    label = pods.workload.cloud.models_for(pods.need.resource, (*lists, *pods.template.selector))
    place: dict[str, Values] = {label.key: (pods.baseline(label.key),)} if label and pods.baseline(label.key) else {}
    place |= lists | {key: (value,) for key, value in routed.settled.items()}
    owns = {own_in(choices, topology) for topology in place.get(tpu.TOPOLOGY, (None,))}
    slices = pods.template.annotations.get(names.ENV_SLICES) if pods.is_child else None
    told: Told = {names.ENV_ACCELERATOR: None, **({names.ENV_TOPOLOGY: None} if choices.own else {})}
    told[names.ENV_HOSTS] = str(routed.options.hosts if choices.own else pods.need.pods or 1)
    told[names.ENV_SLICES] = slices or str(copies_of(pods))
    return told | variables.of_place(place, owns.pop() if len(owns) == 1 else None, pods.need.chips)


def with_fixed_model(workload: Workload, written: Written) -> Written:
    """A default list of accelerators is switched off where a head's argument names the workers' model."""
    takers = [
        each
        for each in written.templates
        if each.template.resource == tpu.RESOURCE
        and each.ask.accelerators is None
        and tpu.MODEL not in each.template.selector
    ]
    heads = (each.template for each in written.templates if takers and not each.template.chips)
    if not any(_fixes(workload.arguments(head.pod_path), "TOPOROUTE_ACCELERATOR") for head in heads):
        return written
    off = {
        id(each): replace(
            each, ask=replace(each.ask, accelerators=()), copied=each.copied | {names.ASK_ACCELERATOR: ""}
        )
        for each in takers
    }
    return replace(written, templates=[off.get(id(each), each) for each in written.templates])


def readers_among(written: Written, every: list[Routed], decision: Decision) -> list[Template]:
    """The templates with no chips that use our variables. One that fixes what is to vary is denied."""
    speaker = _speaker_among(every)
    if speaker is None:
        return []
    # A head may be routed by annotations of its own, and still be told of its workers.
    workers = {
        each.pods.template.path
        for each in every
        if each.mode and (each.pods.need.chips or each.mode.books or each.options.has_variables)
    }
    others = [each.template for each in written.templates if each.template.path not in workers]
    choices, workload = speaker.options.choices, speaker.pods.workload
    varying = [(names.ASK_RESIZE, "TOPOROUTE_TOPOLOGY")] * choices.resize
    varying += [(names.ASK_ACCELERATOR, "TOPOROUTE_ACCELERATOR")] * (len(choices.lists.get(tpu.MODEL, ())) > 1)
    varying += [(names.ASK_ACCELERATOR, "TOPOROUTE_TOPOLOGY")] * bool(choices.owns)
    readers = []
    for template in others:
        arguments = workload.arguments(template.pod_path)
        readers += [template] if any("TOPOROUTE_" in each for each in arguments) else []
        for annotation, variable in varying:
            if _fixes(arguments, variable):
                reason = because(Why.INSTANCE_TYPE_FIXED, annotation=annotation, variable=variable)
                decision.faults.append(f"{template.name}: {words.say(reason)}")
    return readers


def without_stale_variables(document: Json, written: Written, every: list[Routed], readers: list[Template]) -> Json:
    """For an edit or a copy that lacks the annotation which they came with."""
    told = {each.pods.template.path for each in every if each.options.has_variables} | {each.path for each in readers}
    for template in (each.template for each in written.templates):
        if template.path not in told and variables.has_variables(template.pod):
            document = put(document, template.pod_path, variables.without_variables(get(document, template.pod_path)))
    return document


def with_late_workers(wishes: dict[Path, Wish], readers: list[Template], document: Json) -> dict[Path, Wish]:
    """A reader makes the booking when it comes, and the workers may come only once it is ready."""
    if not any(is_waited_for(reader, document) for reader in readers):
        return wishes
    late = {id(wish.parts): tuple(replace(part, late=True) for part in wish.parts) for wish in wishes.values()}
    return {path: replace(wish, parts=late[id(wish.parts)]) for path, wish in wishes.items()}


def with_readers(
    document: Json, readers: list[Template], every: list[Routed], wishes: dict[Path, Wish], decision: Decision
) -> Json:
    if speaker := readers and _speaker_among(every):
        for reader in readers:
            document = _with_reader(document, reader, speaker, wishes.get(speaker.pods.template.path), decision)
    return document


def _speaker_among(every: list[Routed]) -> Routed | None:
    """The template that a head is told of. Beside TPUs, one with GPUs only helps them."""
    told = (each for each in every if each.options.has_variables)
    return min(told, key=lambda each: each.pods.need.resource != tpu.RESOURCE, default=None)


def _with_reader(document: Json, reader: Template, speaker: Routed, wish: Wish | None, decision: Decision) -> Json:
    """It is told what the workers are. Where that is still open, it waits with their gang and is told with them."""
    choices, workers = speaker.options.choices, speaker.pods.template
    told = told_by_template(speaker, choices.lists)
    is_open = None in told.values() or (choices.resize and wish is not None and not wish.queued)
    stored = get(document, (*workers.pod_path, *ANNOTATIONS))
    pod = variables.with_variables(get(document, reader.pod_path), {key: stored.get(key) for key in told})
    if is_open and wish and wish.by == JOBSET.name and not wish.by_slice and runs_beside(reader, workers, document):
        aside = replace(wish, needs=(*wish.needs, Needs()), me=len(wish.needs), aside=True)
        pod = updated(pod, ANNOTATIONS, {names.WISH: wish_text(aside)})
    elif is_open:
        decision.warnings.append(f"{reader.name}: {words.say(because(Why.NOT_TOLD, variables=_open(told)))}")
    result: Json = put(document, reader.pod_path, pod)
    return result


def warn_if_never_told(routed: Routed, told: Told) -> None:
    """For pods whose choice only the scheduler will know."""
    if unknown := _open(told):
        arguments = routed.pods.workload.arguments(routed.pods.template.pod_path)
        if used := [name for name in unknown if any(name in each for each in arguments)]:
            routed.remarks.warn(Why.NOT_TOLD, variables=used)


def _open(told: Told) -> list[str]:
    return [name for name, key in names.VARIABLES.items() if told.get(key, "") is None]


def _fixes(arguments: list[str], variable: str) -> bool:
    said = [
        f"{each} {after}" if each == _INSTANCE_TYPE else each[each.index(_INSTANCE_TYPE) :]
        for each, after in zip(arguments, [*arguments[1:], ""], strict=False)
        if _INSTANCE_TYPE in each
    ]
    return any("tpu" in each and variable not in each for each in said)
