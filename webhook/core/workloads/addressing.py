"""Which of the annotations on a workload are meant for which of its templates."""

from webhook.core import names
from webhook.core.providers import models, tpu
from webhook.core.providers.cloud import Cloud
from webhook.core.providers.table import ALL_MODELS
from webhook.core.render.edit import ANNOTATIONS
from webhook.core.tree import EMPTY, Json, get
from webhook.core.workloads.ask import Ask, annotation_text
from webhook.core.workloads.templates import Template

_FOR_TPUS = (names.ASK_TOPOLOGY, names.ASK_RESIZE, names.ASK_DYNAMIC)


def is_addressed(template: Template) -> bool:
    """Whether the object's annotations are meant for this template, and not for a CPU head beside it."""
    if (
        template.resource
        or template.claimed.unknown
        or tpu.TOPOLOGY in template.selector
        or tpu.OWN_SHAPE in template.annotations
    ):
        return True
    return any(each["key"] == tpu.TOPOLOGY for term in template.terms() for each in term.get("matchExpressions") or ())


def copied_down(annotations: Json, template: Template) -> dict[str, str | None]:
    present = get(template.root, ANNOTATIONS) or EMPTY
    return {key: annotation_text(annotations[key]) for key in names.ASKS if key in annotations and key not in present}


def without_others_hardware(annotations: Json, ask: Ask, own: str, others: set[str], cloud: Cloud) -> Json:
    """For a template of one resource beside those of others, such as GPUs beside TPUs. No node would suit both."""
    kept = {key: value for key, value in annotations.items() if not (tpu.RESOURCE in others and key in _FOR_TPUS)}
    labels = {each.key for each in ALL_MODELS if each.resource in others}
    labels -= {each.key for each in ALL_MODELS if each.resource == own}
    on_their_nodes = {value for key in labels for value in cloud.on_nodes.get(key, ())}
    listed = (
        name
        for name in ask.accelerators or ()
        if name not in on_their_nodes and models.RESOURCE_OF.get(models.short_name(name).lower()) not in others
    )
    constraints = (
        f"{key}={'|'.join(value or '~' for value in values)}"
        for key, values in (ask.constraints or {}).items()
        if key not in labels
    )
    if ask.topologies and own == tpu.RESOURCE:  # Some may have been written as a constraint.
        kept[names.ASK_TOPOLOGY] = "|".join(ask.topologies)
    for key, text in ((names.ASK_ACCELERATOR, "|".join(listed)), (names.ASK_CONSTRAINTS, ",".join(constraints))):
        if text:
            kept[key] = text
        elif annotation_text(kept.get(key)).strip():  # One that was empty switches a default off.
            del kept[key]
    return kept
