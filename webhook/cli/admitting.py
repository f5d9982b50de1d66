"""Admission offline: what `mutate` and `explain` share."""

import time
from collections.abc import Callable, Iterator
from typing import Any, Literal

import click
import msgspec
from msgspec import Struct, field

from webhook.cli.documents import Document, UnusableInput, objects_in, read_documents, title
from webhook.cli.inputs import cluster_options, convert, load_policy, load_store
from webhook.core import names
from webhook.core.decision import Decision
from webhook.core.evaluate import evaluate
from webhook.core.inventory.snapshot import Snapshot
from webhook.core.inventory.sources import DEVICE_CLAIMS, DEVICE_TEMPLATES, PODS
from webhook.core.inventory.store import Store
from webhook.core.policy.spec import Policy
from webhook.core.providers.cloud import cloud_of
from webhook.core.providers.table import BY_NAME
from webhook.core.repeats import Repeats, key_of
from webhook.core.tree import Json, get, patched, updated
from webhook.core.workloads.ask import annotation_text
from webhook.core.workloads.devices import Devices
from webhook.core.workloads.kinds import KINDS, POD, Kind, kind_of
from webhook.core.workloads.request import Workload, read_workload

Purpose = Literal["mutate", "explain"]
_OBJECT_BYTES = 8  # About what one byte of JSON takes as Python's objects.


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


def admission_options[Command: Callable[..., Any]](command: Command) -> Command:
    options: list[Callable[[Any], Any]] = [
        click.argument("files", nargs=-1, required=True, metavar="FILE..."),
        cluster_options,
        click.option("--policy", metavar="FILE", help="A RoutingPolicy to apply to every workload."),
        click.option(
            "--provider",
            type=click.Choice(list(BY_NAME)),
            help="Whose node labels to write where no node tells.  [default: gke]",
        ),
        click.option(
            "--one-topology", is_flag=True, help="Decide as on GKE, where a Job or Pod may name one topology."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def admit(
    purpose: Purpose,
    files: tuple[str, ...],
    policy: str | None,
    one_topology: bool,
    provider: str | None,
    **where: str | None,
) -> Iterator[tuple[Document, list[Admitted]]]:
    if [*files, where["cluster"], policy].count("-") > 1:
        raise UnusableInput("standard input can be read once; give '-' for one file only")
    store = load_store(where["cluster"], where["kubeconfig"], warden=one_topology, provider=provider)
    snapshot = store.snapshot() if store else Snapshot(one_topology, cloud_of(assumed=provider), devices=Devices())
    admission = Admission(purpose, store, snapshot, load_policy(policy) if policy else None)
    for path in files:
        document = None
        for document in read_documents([path]):
            try:
                yield document, [admission.of(value, document.source) for value in objects_in(document)]
            except RecursionError as error:
                raise UnusableInput(f"{document.source}: it is nested too deeply") from error
        if document is None:  # An export that failed must not pass for one that was checked.
            source = "standard input" if path == "-" else click.format_filename(path)
            raise UnusableInput(f"{source}: it holds no document; check the command that made it")


class Admission(Struct, frozen=True):
    purpose: Purpose
    store: Store | None
    snapshot: Snapshot
    policy: Policy | None
    repeats: Repeats[Decision] = field(default_factory=Repeats)

    def of(self, value: Json, source: str) -> Admitted:
        kind = kind_of(value)
        if kind:
            return self._workload(kind, value)
        devices = self.snapshot.devices
        for each, known in ((DEVICE_TEMPLATES, devices.templates), (DEVICE_CLAIMS, devices.claims)):
            if value.get("kind") == each.kind and each.fact:  # The workloads after it may name it.
                fields = convert(value, each.fields, source)
                metadata = fields.get("metadata") or {}
                known[f"{metadata.get('namespace') or 'default'}/{metadata.get('name')}"] = each.fact(fields)
        if doubt := _why_not_a_workload(value):
            click.echo(f"{source}: {title(value)}: warning: {doubt}, so it is neither routed nor checked", err=True)
        return Admitted(value, value)

    def _workload(self, kind: Kind, value: Json) -> Admitted:
        store = self.store
        metadata = value.get("metadata") if isinstance(value.get("metadata"), dict) else None
        namespace = str(get(metadata, ("namespace",)) or "default")
        policy = self.policy or (store.policy_for(namespace) if store else None)
        written = submitted = _with_text_annotations(value)
        if kind is POD and get(metadata, ("uid",)) and isinstance(value.get("spec"), dict):
            submitted = updated(written, ("spec",), {"nodeName": None})  # The scheduler's doing, not its owner's.
        if store and kind is POD and store.inventory.roster.member(key := f"{namespace}/{get(metadata, ('name',))}"):
            store.set(PODS, key, None)  # It is in the cluster too, and does not wait behind itself.
        workload = read_workload(kind, submitted, namespace=namespace, purpose=self.purpose, now=time.time())
        decision = self._decide(workload, policy)
        # As in a cluster, each workload finds the room that those before it left.
        if store:
            for change in (*decision.changes, *decision.foreseen):
                store.set_booking(change.key, change.booking)
        return Admitted(value, patched(written, decision.patch), decision, policy)

    def _decide(self, workload: Workload, policy: Policy | None) -> Decision:
        key = key_of(workload, policy, self.snapshot)
        if (decision := self.repeats.get(key)) is None:
            decision = evaluate(workload, policy, self.snapshot)
            if key and decision.is_repeatable:
                self.repeats.keep(key, decision, _OBJECT_BYTES * len(msgspec.json.encode(decision.patch)))
        return decision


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


def _with_text_annotations(value: Any) -> Any:
    """With an unquoted `true` in one of our annotations made the text that the API server needs."""
    result = value
    for key, item in value.items() if type(value) is dict else enumerate(value):
        kind = type(item)
        if kind is dict or kind is list:
            new = _with_text_annotations(item)
        elif kind is not str and key in names.ASKS:
            new = annotation_text(item)
        else:
            continue
        if new is not item:
            result = value.copy() if result is value else result
            result[key] = new
    return result
