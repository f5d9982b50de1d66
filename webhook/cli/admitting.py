"""Admission offline: what `mutate` and `explain` share."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import click
import jsonpatch
from msgspec import Struct

from webhook.cli.documents import Document, UnusableInput, objects_in, read_documents, title
from webhook.cli.inputs import Command, cluster_options, load_policy, load_store
from webhook.core import names
from webhook.core.decision import Decision
from webhook.core.evaluate import evaluate
from webhook.core.inventory.store import Snapshot
from webhook.core.policy.spec import Policy
from webhook.core.tree import Json, get, updated
from webhook.core.workloads.ask import annotation_text
from webhook.core.workloads.kinds import KINDS, POD, kind_of
from webhook.core.workloads.templates import read_workload


class Admitted(Struct, frozen=True):
    before: Json
    after: Json
    decision: Decision | None = None  # None for an object that is no workload.
    policy: Policy | None = None

    @property
    def remarks(self) -> list[str]:
        """The warnings, with the broken rules that did not deny it."""
        if self.decision is None:
            return []
        tolerated = self.policy and self.policy.action != "Enforce"
        suffix = f" ({self.policy.action})" if self.policy else ""
        return self.decision.warnings + [each.message + suffix for each in self.decision.violations if tolerated]


def admission_options(command: Command) -> Command:
    options: list[Callable[[Any], Any]] = [
        click.argument("files", nargs=-1, required=True, metavar="FILE..."),
        cluster_options,
        click.option("--policy", metavar="FILE", help="A RoutingPolicy to apply to every workload."),
        click.option(
            "--one-topology", is_flag=True, help="Decide as on GKE, where a Job or Pod may name one topology."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def admit(
    purpose: Literal["mutate", "explain"],
    files: tuple[str, ...],
    cluster: str | None,
    kubeconfig: str | None,
    policy: str | None,
    one_topology: bool,
) -> Iterator[tuple[Document, list[Admitted]]]:
    if [*files, cluster, policy].count("-") > 1:
        raise UnusableInput("standard input can be read once; give '-' for one file only")
    store = load_store(cluster, kubeconfig, warden=one_topology)
    snapshot = store.snapshot() if store else Snapshot(warden=one_topology)
    given = load_policy(policy) if policy else None
    count = 0
    for document in read_documents(files):
        results = []
        for value in objects_in(document):
            kind = kind_of(value)
            if kind is None:
                if doubt := _why_not_a_workload(value):
                    click.echo(
                        f"{document.source}: {title(value)}: warning: {doubt}, so it is neither routed nor checked",
                        err=True,
                    )
                results.append(Admitted(value, value))
                continue
            count += 1
            metadata = value.get("metadata") if isinstance(value.get("metadata"), dict) else None
            namespace = str(get(metadata, ("namespace",)) or "default")
            in_force = given or (store.policy_for(namespace) if store else None)
            try:
                written = submitted = _with_text_annotations(value)
                if kind is POD and get(metadata, ("uid",)) and isinstance(value.get("spec"), dict):
                    submitted = updated(
                        written, ("spec",), {"nodeName": None}
                    )  # The scheduler's doing, not its owner's.
                workload = read_workload(kind, submitted, namespace=namespace, purpose=purpose, nonce=str(count))
                decision = evaluate(workload, in_force, snapshot)
                # On a copy, because a YAML alias makes one map stand in two places.
                after = (
                    jsonpatch.apply_patch(_unshared(written), decision.patch, in_place=True)
                    if decision.patch
                    else written
                )
            except RecursionError as error:
                raise UnusableInput(f"{document.source}: it is nested too deeply") from error
            if store:  # As in a cluster, each workload finds the room that those before it left.
                for claim in decision.claims:
                    store.gangs.hold(claim)
            results.append(Admitted(value, after, decision, in_force))
        yield document, results


def _why_not_a_workload(value: Json) -> str:
    """For a document that looks as if it was meant to be one."""
    group = str(value.get("apiVersion")).rpartition("/")[0]
    for kind in KINDS:
        # A Job of some other project's group is no typo.
        if kind.name.lower() == str(value.get("kind")).lower() and (group == kind.group or "." not in group):
            return f"it is not kind {kind.name} with apiVersion {kind.api_version}"
    annotations = value["metadata"].get("annotations") if isinstance(value.get("metadata"), dict) else None
    return (
        "toporoute does not know this kind" if isinstance(annotations, dict) and annotations.keys() & names.ASKS else ""
    )


def _unshared(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value


def _with_text_annotations(value: Any) -> Any:
    """With an unquoted `true` in one of our annotations made the text that the API server needs."""
    if isinstance(value, list):
        items = [_with_text_annotations(item) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if not isinstance(value, dict):
        return value
    changes = {}
    for key, item in value.items():
        if isinstance(item, dict | list):
            if (new := _with_text_annotations(item)) is not item:
                changes[key] = new
        elif key in names.ASKS and not isinstance(item, str):
            changes[key] = annotation_text(item)
    return value | changes if changes else value
