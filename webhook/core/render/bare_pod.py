"""UPDATE of a bare Pod, whose scheduling Kubernetes lets nobody change.

Applying its file again would undo what routing and a booking did, and be refused. So each part that is back to what its
author wrote is kept as it was stored. Any other change is left for Kubernetes to judge.
"""

from webhook.core import names
from webhook.core.providers import capacity
from webhook.core.render import edit as edits
from webhook.core.render.affinity import with_additions
from webhook.core.render.edit import ANNOTATIONS, Edit
from webhook.core.selectors import NODE_TERMS, PREFERRED, REQUIRED
from webhook.core.tree import EMPTY, Json, get, updated
from webhook.core.workloads.templates import required_terms
from webhook.core.workloads.wish import Choices, read_wish

_LISTS = (
    NODE_TERMS,
    ("nodeAffinity", PREFERRED),
    *((group, field) for group in ("podAffinity", "podAntiAffinity") for field in (REQUIRED, PREFERRED)),
)


def carry_over(new: Json, old: Json) -> Json:
    edit = edits.stored_edit(old)
    if edit is None:
        return new
    wish = read_wish(text) if (text := get(old, (*ANNOTATIONS, names.WISH))) else None
    booked = wish.part_of(wish.first).choices if wish else None
    now, stored = new.get("spec") or EMPTY, old.get("spec") or EMPTY
    new = updated(new, ("spec", "nodeSelector"), _selected_as_before(now, stored, edit, booked))
    if _is_as_written(now.get("affinity"), stored.get("affinity"), edit, booked is not None):
        new = updated(new, ("spec",), {"affinity": stored.get("affinity")})
    ours = [*edit.tolerations, *capacity.tolerations_for(booked.lists if booked else EMPTY, by_label=True)]
    lost = [each for each in stored.get("tolerations") or () if each in ours]
    return updated(
        new, ("spec",), {"tolerations": edits.with_tolerations(now.get("tolerations"), lost)} if lost else {}
    )


def _selected_as_before(now: Json, stored: Json, edit: Edit, booked: Choices | None) -> Json:
    written: Json = {key: values[0] for key, values in booked.lists.items()} if booked else {}
    written |= {tie.key: tie.value for tie in booked.ties} if booked else {}
    written |= {key: was for key, (was, _) in edit.selector.items()}
    selector, before = now.get("nodeSelector") or EMPTY, stored.get("nodeSelector") or EMPTY
    # Whoever holds a pod behind a gate of their own may narrow it.
    gates = (str(gate.get("name")) for gate in stored.get("schedulingGates") or ())
    may_add = any(not name.startswith((names.PREFIX, names.KUEUE)) for name in gates)
    back = [key for key, value in selector.items() if value == written.get(key) and (key in before or not may_add)]
    # A server-side apply replaces the whole selector.
    dropped = [key for key in before if key not in selector and (booked or key in written)]
    return {key: before.get(key) for key in (*back, *dropped)}


def _is_as_written(affinity: Json | None, stored: Json | None, edit: Edit, is_booked: bool) -> bool:
    """An undo would lose the order of its expressions. So the new one is routed, and the results are compared."""
    for each in (affinity, stored):
        required_terms(each)  # Refuses one of the wrong form.
    redone = with_additions(edit.affinity, affinity, edit.gang, edit.tier)
    for path in _LISTS:
        now, routed, before = (get(each, path) or [] for each in (affinity, redone, stored))
        if before not in (now, routed) and not (is_booked and _is_added_to(routed, before, path is NODE_TERMS)):
            return False
    return True


def _is_added_to(routed: list[Json], stored: list[Json], are_terms: bool) -> bool:
    """As a booking does: at the end of a list, or of each term."""
    if not (are_terms and routed):
        return stored[: len(routed)] == routed
    lists = [[term.get("matchExpressions") or [] for term in each] for each in (routed, stored)]
    return len(routed) == len(stored) and all(whole[: len(part)] == part for part, whole in zip(*lists, strict=True))
