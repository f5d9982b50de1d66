"""The read stage: each template as its author wrote it, with all that was asked of it."""

from msgspec import Struct

from webhook.core import names, selectors
from webhook.core.providers.table import POOL
from webhook.core.render import edit as edits
from webhook.core.render.edit import ANNOTATIONS, Edit, Group
from webhook.core.tree import EMPTY, Json, Path, get, put, updated
from webhook.core.workloads.addressing import copied_down, is_addressed, without_others_hardware
from webhook.core.workloads.ask import NO_ASK, Ask, parse_ask
from webhook.core.workloads.kinds import JOB, JOBSET, POD, Role
from webhook.core.workloads.request import Workload
from webhook.core.workloads.templates import POD_OF_JOB, Template, group_kind, template_paths
from webhook.core.workloads.wish import Wish, read_wish

_EXCLUSIVE = frozenset(names.EXCLUSIVE_KEYS)


class Earlier(Struct, frozen=True):
    """What a parent, or an earlier pass, left on a template."""

    edit: Edit
    settled: dict[str, str]  # Selector values that Kueue or a resize has decided.
    wish: Wish | None


class Asked(Struct, frozen=True):
    template: Template
    ask: Ask
    copied: dict[str, str | None]  # The object's own annotations, which its children would not otherwise get.


class Written(Struct, frozen=True):
    """A workload without our earlier edits."""

    document: Json
    templates: list[Asked]
    earlier: dict[Path, Earlier]
    asks: bool  # Whether the object itself asks for routing.
    faults: list[tuple[str, str]]  # In annotations: where, and what.


class PodSet(Struct, frozen=True):
    """The pods that are made from one template."""

    workload: Workload
    template: Template
    ask: Ask  # What the workload itself says.
    copied: dict[str, str | None]
    terms: list[Json]  # Its own required node affinity.
    earlier: Edit | None
    settled: dict[str, str]
    inherited: Wish | None
    need: Group  # Of the whole Job or group. Its `pods` is 0 if that is unknown.
    grouped: bool  # Each pod shares its place with the rest of a group.
    queued: bool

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
    def may_resize(self) -> bool:
        """Whether it is a Job whose pod count nothing else has been told."""
        owner = self.workload.owner
        return self.template.slot.job and not (owner and owner.role is Role.FORWARDED)

    @property
    def suspended(self) -> bool:
        return bool(get(self.workload.object, ("spec", "suspend")))

    def baseline(self, key: str) -> str | None:
        """The one value that its author selected for a node label."""
        value = self.template.selector.get(key)
        if value is not None:
            return str(value)
        return selectors.one_value_in(key, self.terms) if self.terms else None

    def selected_keys(self) -> set[str]:
        """The node labels that its author's selector and required affinity speak of."""
        return {
            *self.template.selector,
            *(each["key"] for term in self.terms for each in term.get("matchExpressions") or ()),
        }

    def exclusive_key(self, dynamic: bool = False) -> str:
        """The node label of its exclusive placement, or "". Dynamic slicing takes the pool off all but the pod."""
        for level in (self.template.pod, self.template.root, self.workload.object):
            annotations = (level.get("metadata") or EMPTY).get("annotations")
            if annotations and not _EXCLUSIVE.isdisjoint(annotations):
                if dynamic and level is not self.template.pod:
                    annotations = {key: value for key, value in annotations.items() if value != POOL}
                if key := exclusive_key(annotations):
                    return key
        return ""


def exclusive_key(annotations: Json) -> str:
    for name in names.EXCLUSIVE_KEYS:
        if key := annotations.get(name):
            return str(key)
    return ""


def read(workload: Workload) -> Written:
    document, earlier = _undone(workload)
    annotations = get(document, ANNOTATIONS) or EMPTY
    outer = parse_ask(annotations)
    faults = [(workload.kind.name, fault) for fault in outer.faults]
    templates = workload.templates(document)
    addressed = {each.path: each.resource for each in templates if outer is not NO_ASK and is_addressed(each)}
    resources = set(filter(None, addressed.values()))
    found = []
    for template in templates:
        said, ask = (annotations, outer) if not addressed or template.path in addressed else (EMPTY, NO_ASK)
        if len(resources) > 1 and template.resource and not outer.faults:
            said = without_others_hardware(
                said, outer, template.resource, resources - {template.resource}, workload.cloud
            )
            ask = parse_ask(said)
        # Even what only switches a default off, since the children would take that default.
        copied = copied_down(said, template) if ask is not NO_ASK and template.path else {}
        inner = [template.root, template.pod] if template.slot.job else [template.pod]
        for level in inner if template.path else inner[1:]:
            if "metadata" in level and (own := parse_ask(get(level, ANNOTATIONS))) is not NO_ASK:
                faults += [(template.name, fault) for fault in own.faults]
                ask = own.over(ask)
        if workload.old is not None and not ask.wants_routing and template.path in earlier:
            document, template = _with_filled_selector(workload, document, template, earlier[template.path].edit)
        found.append(Asked(template, ask, copied))
    return Written(document, found, earlier, outer.wants_routing, faults)


def pod_set(workload: Workload, written: Written, asked: Asked) -> PodSet:
    template, ask = asked.template, asked.ask
    before = written.earlier.get(template.path)
    edit = before.edit if before else None
    need = _need(workload, template, written.templates[-1].template, edit)
    named = bool(ask.group and ask.group_size)
    queued = bool(edit and edit.queued and workload.owner) or template.has_label(
        names.QUEUE, workload.object, names.KUEUE_POD_SET
    )
    return PodSet(
        workload=workload,
        template=template,
        ask=ask,
        copied=asked.copied,
        terms=template.terms(),
        earlier=edit,
        settled=before.settled if before else {},
        inherited=before.wish if before and workload.owner else None,
        need=Group(need.resource, need.chips, ask.group_size or 0) if named and not template.slot.job else need,
        grouped=(named and not template.slot.job) or _is_grouped(workload, template, edit),
        queued=queued,
    )


def _undone(workload: Workload) -> tuple[Json, dict[Path, Earlier]]:
    document, earlier = workload.object, {}
    for slot, path, _ in template_paths(workload.kind, document):
        root = get(document, path)
        if edit := edits.stored_edit(root):
            selector_path = edits.selector_path(slot.job)
            selector = get(root, selector_path) or EMPTY
            settled = {key: value for key, value in edit.settled.items() if selector.get(key) == value}
            if edit.queued:
                # Kueue has filled in a label that we left open. It stays, but is no baseline.
                for key in (*edit.affinity.ranked, *(key for key, (_, now) in edit.selector.items() if now is None)):
                    if key in selector:
                        settled[key] = str(selector[key])
                        root = updated(root, selector_path, {key: None})
            wish = get(root, (*(POD_OF_JOB if slot.job else ()), *ANNOTATIONS, names.WISH))
            earlier[path] = Earlier(edit, settled, read_wish(wish) if wish else None)
            document = put(document, path, edits.undo(edit, root, slot.job, keep_asks=not path))
    return document, earlier


def _with_filled_selector(workload: Workload, document: Json, template: Template, edit: Edit) -> tuple[Json, Template]:
    """When the annotation goes, a selector that we filled in stays: its owner may just have written the same."""
    path = (*template.path, *edits.selector_path(template.slot.job))
    current = get(workload.object, path) or EMPTY
    document = updated(
        document, path, {key: current.get(key) for key, (was, _) in edit.selector.items() if was is None}
    )
    return document, next(each for each in workload.templates(document) if each.path == template.path)


def _is_grouped(workload: Workload, template: Template, earlier: Edit | None) -> bool:
    if workload.kind is not POD:
        return (template.per_slice or 1) > 1
    return group_kind(workload.object) is not None and not (earlier and earlier.group and earlier.group.pods <= 1)


def _need(workload: Workload, template: Template, last: Template, earlier: Edit | None) -> Group:
    """`last` is the workload's last template: for a leader, its workers'."""
    own = (template.resource, template.chips)
    if workload.kind is not POD:
        pods = template.per_slice or template.pods or (1 if workload.kind is JOB and template.pods is None else 0)
        follows = template.slot.leads and not template.chips and pods > 1 and last.chips > 0
        return Group(*((last.resource, last.chips) if follows else own), pods)
    if earlier and earlier.group:
        group = earlier.group
        return Group(*((group.resource, group.chips) if group.chips > 0 and not template.chips else own), group.pods)
    kind = group_kind(template.pod)
    sizes = (str(template.annotations.get(key)) for key in (kind.group_size if kind else ()))
    return Group(*own, next((int(size) for size in sizes if size.isdecimal() and len(size) < 7), 1))
