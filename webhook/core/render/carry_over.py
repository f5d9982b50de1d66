"""UPDATE: putting back what CREATE added, so that applying the same file again changes nothing."""

from msgspec.structs import replace

from webhook.core import names
from webhook.core.providers import tpu
from webhook.core.providers.gke.slicing import exclusive_on_pool, with_pool_exclusivity, without_pool_exclusivity
from webhook.core.render import edit as edits
from webhook.core.render import variables
from webhook.core.render.affinity import NO_ADDITIONS, with_additions, without_additions
from webhook.core.render.edit import ANNOTATIONS, Edit
from webhook.core.selectors import NODE_TERMS
from webhook.core.tree import EMPTY, Json, get, put, updated
from webhook.core.workloads.ask import users_annotations
from webhook.core.workloads.kinds import Kind, Role
from webhook.core.workloads.needs import read_needs
from webhook.core.workloads.templates import POD_OF_JOB, Template, read_templates, required_terms


def carry_over(kind: Kind, new: Json, old: Json) -> Json:
    before = {template.name: template for template in read_templates(kind, old)}
    # Kueue, whatever its account is called, writes a flavor's selector as it resumes. That may equal the baseline.
    resumed = get(old, ("spec", "suspend")) and not get(new, ("spec", "suspend"))
    for template in read_templates(kind, new):
        was = before.get(template.name)
        if was is None or was.root == template.root:
            continue
        if variables.has_variables(was.pod):
            new = put(new, template.pod_path, _with_variables(template.pod, was.pod))
            template = replace(template, root=get(new, template.path))
        if not (edit := edits.stored_edit(was.root)):
            continue
        if not (resumed and edit.queued and edits.stored_edit(template.root)):
            new = put(new, template.path, _restored(edit, template, was))
    return _keep(_shared_as_before(kind, new, old, before), old, ANNOTATIONS, (names.DECISION,))


def asks_differ(kind: Kind, new: Json, old: Json) -> bool:
    return _asks(kind, new) != _asks(kind, old)


def scheduling_differs(kind: Kind, new: Json, old: Json) -> bool:
    """Whether anything that routing reads has changed. A new image or replica count is no such thing."""
    return asks_differ(kind, new, old) or _scheduling(kind, new) != _scheduling(kind, old)


def _asks(kind: Kind, document: Json) -> list[dict[str, str]]:
    levels = [document, *(level for each in read_templates(kind, document) for level in (each.root, each.pod))]
    return [dict(users_annotations(get(level, ANNOTATIONS) or EMPTY)) for level in levels]


def _scheduling(kind: Kind, document: Json) -> list[object]:
    return [
        (
            (each.resource, each.chips, each.pods, each.per_slice, each.selector, each.spec.get("affinity") or None),
            (
                each.annotations.get(tpu.OWN_SHAPE),
                each.has_label(names.QUEUE, document),
                each.spec.get("resourceClaims"),
            ),
            # A wish on the template tells a leader what its workers need.
            names.WISH in each.annotations and read_needs(each.spec, "", each.resource, each.chips),
        )
        for each in read_templates(kind, document)
    ]


def _shared_as_before(kind: Kind, new: Json, old: Json, before: dict[str, Template]) -> Json:
    """For the exclusive placement that dynamic slicing took off the object."""
    dynamic = [edit for was in before.values() if (edit := edits.stored_edit(was.root)) and edit.dynamic]
    if dynamic and kind.role is Role.DEFERRED and scheduling_differs(kind, new, old):
        # It is routed anew, and may no longer be dynamic. What was written for other hardware is not put back.
        now, was = (
            [(one.resource, one.per_slice) for one in each] for each in (read_templates(kind, new), before.values())
        )
        return with_pool_exclusivity(new, [key for edit in dynamic for key in edit.exclusive if now == was])
    if not dynamic or exclusive_on_pool(old):
        return new
    keepers = {name for name, was in before.items() if get(was.root, (*ANNOTATIONS, names.EXCLUSIVE))}
    return without_pool_exclusivity(new, (each for each in read_templates(kind, new) if each.name in keepers))


def _with_variables(pod: Json, old: Json) -> Json:
    return _keep(variables.as_before(pod, old), old, ANNOTATIONS, (names.WISH,))


def _restored(edit: Edit, template: Template, was: Template) -> Json:
    root, job = template.root, template.slot.job
    for path, changes in edit.maps(job):
        current, stored = get(root, path) or EMPTY, get(was.root, path) or EMPTY
        if changes is edit.selector and template.has_label(names.KUEUE_POD_SET, EMPTY) and not edit.queued:
            changes = {key: change for key, change in changes.items() if key not in current}  # It is the flavor's.
        # Only where the file's own value has come back. Any other value is somebody's deliberate edit.
        root = updated(
            root, path, {key: stored.get(key) for key, (written, _) in changes.items() if current.get(key) == written}
        )
    for path, keys in (*edits.marks(job), ((*POD_OF_JOB, *ANNOTATIONS) if job else ANNOTATIONS, (names.DECISION,))):
        root = _keep(root, was.root, path, keys)
    if edit.tolerations:
        path = edits.tolerations_path(job)
        root = put(root, path, edits.with_tolerations(get(root, path), edit.tolerations))

    path = edits.affinity_path(job)
    current, stored = get(root, path), get(was.root, path)
    if edit.affinity == NO_ADDITIONS or current == stored:
        return root
    required_terms(current)  # Refuses one of the wrong form.

    def redone(affinity: Json | None) -> Json:
        written = without_additions(edit.affinity, affinity, edit.gang, edit.tier)
        return with_additions(edit.affinity, written, edit.gang, edit.tier)

    # A server-side apply puts back the user's own terms alone, and those may say just what ours do.
    has_same_terms = required_terms(with_additions(edit.affinity, current, edit.gang, edit.tier)) == required_terms(
        stored
    )
    wanted = redone(
        put(current, NODE_TERMS, required_terms(stored)) if has_same_terms and required_terms(stored) else current
    )
    result: Json = put(root, path, stored if wanted == redone(stored) else wanted)
    return result


def _keep(new: Json, old: Json, path: tuple[str | int, ...], keys: tuple[str, ...]) -> Json:
    current, stored = get(new, path) or EMPTY, get(old, path) or EMPTY
    return updated(new, path, {key: stored[key] for key in keys if key in stored and key not in current})
