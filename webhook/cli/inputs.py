"""The options by which commands learn of a cluster and a policy."""

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
import msgspec

from webhook.cli.documents import UnusableInput, objects_in, read_documents, title
from webhook.core.inventory.sources import CLAIMS, DEVICE_CLAIMS, DEVICE_TEMPLATES, JOBS, NODES, PODS, SOURCES, key_of
from webhook.core.inventory.store import Store
from webhook.core.policy import spec as policies
from webhook.core.policy.spec import Policy
from webhook.core.tree import Json, get, put

if TYPE_CHECKING:
    from webhook.cluster.api import Api

_CONTEXT = "toporoute.context"
_NAMESPACED = (PODS, JOBS, CLAIMS, DEVICE_CLAIMS, DEVICE_TEMPLATES)


def cluster_options[Command: Callable[..., Any]](command: Command) -> Command:
    text = "A context of the kubeconfig, in place of its current one."
    command = click.option("--context", metavar="NAME", expose_value=False, callback=_keep_context, help=text)(command)
    command = click.option("--kubeconfig", metavar="FILE", help="Read a live cluster.")(command)
    text = "A cluster's state, as `kubectl get nodes,pods -A -o yaml` (or json) prints it."
    return click.option("--cluster", metavar="FILE", help=text)(command)


def check_one_cluster(cluster: str | None, kubeconfig: str | None, *, required: bool) -> bool:
    """Whether to read a live cluster: one that is named, or for a command that needs one, the usual one."""
    if "" in (cluster, kubeconfig):
        raise UnusableInput("--cluster or --kubeconfig is empty; give a file, such as ~/.kube/config")
    if cluster and kubeconfig:
        raise UnusableInput("give --cluster or --kubeconfig, not both")
    if required and not (cluster or kubeconfig or has_usual_cluster()):
        raise UnusableInput("name a cluster: --kubeconfig FILE for a live one, or --cluster FILE for a saved one")
    return bool(kubeconfig) or (required and not cluster)


def has_usual_cluster() -> bool:
    return bool(_usual_kubeconfig()) or "KUBERNETES_SERVICE_HOST" in os.environ


def with_api[Result](kubeconfig: str | None, use: Callable[[Api], Result]) -> Result:
    """The client is imported here, because that takes longer than all the rest of an offline command."""
    from webhook.cluster.api import Api, ApiError

    try:
        return use(Api(kubeconfig or _usual_kubeconfig(), click.get_current_context().meta.get(_CONTEXT)))
    except ApiError as error:
        raise UnusableInput(error.message) from error


def load_store(
    cluster: str | None,
    kubeconfig: str | None,
    *,
    warden: bool = False,
    required: bool = False,
    provider: str | None = None,
) -> Store | None:
    if check_one_cluster(cluster, kubeconfig, required=required):
        from webhook.cluster.live import read_cluster

        store, forbidden = with_api(kubeconfig, lambda api: read_cluster(api, Store(warden=warden, provider=provider)))
        if forbidden:
            click.echo(
                f"Warning: you may not list {', '.join(forbidden)}, so the webhook may decide otherwise", err=True
            )
        return store
    return None if cluster is None else _store_from_file(cluster, Store(warden=warden, provider=provider))


def load_policy(path: str) -> Policy:
    found = [
        each
        for document in read_documents([path])
        for each in objects_in(document)
        if each.get("kind") == policies.KIND
    ]
    if len(found) != 1:
        raise UnusableInput(f"{path}: it holds {len(found)} objects of kind {policies.KIND}; give a file with one")
    if found[0].get("apiVersion") != policies.API_VERSION or not isinstance(found[0].get("metadata"), dict):
        raise UnusableInput(f"{path}: a {policies.KIND} needs apiVersion {policies.API_VERSION} and metadata.name")
    policy = policies.read_policy(found[0])
    if policy.problem:
        raise UnusableInput(f"{path}: {policy.problem}")
    return policy


def convert(value: Json, fields: Any, source: str) -> Json:
    try:
        converted: Json = msgspec.convert(value, fields)
    except msgspec.ValidationError as error:
        raise UnusableInput(f"{source}: {title(value)}: {error}; give it as kubectl prints it") from error
    return converted


def _keep_context(context: click.Context, _: click.Parameter, name: str | None) -> None:
    context.meta[_CONTEXT] = name


def _usual_kubeconfig() -> str | None:
    """The one that kubectl would use."""
    paths = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    return paths if any(map(os.path.isfile, paths.split(os.pathsep))) else None


def _store_from_file(path: str, store: Store) -> Store:
    sources = {source.kind: source for source in SOURCES}
    useful, now = False, time.time()
    for document in read_documents([path]):
        useful |= not objects_in(document)
        for value in objects_in(document):
            if source := sources.get(str(value.get("kind"))):
                fields = convert(value, source.fields, document.source)
                if source in _NAMESPACED and not get(fields, ("metadata", "namespace")):
                    fields = put(fields, ("metadata", "namespace"), "default")
                store.set(source, key_of(fields), fields, 0.0 if source is NODES else now)
                useful |= source.kind not in (JOBS.kind, "ConfigMap")
                if source.kind == "Node":
                    store.note_server_version(_kubelet_version(value))
    if not useful:
        raise UnusableInput(f"{path}: it holds no cluster state; make it with `kubectl get nodes,pods -A -o yaml`")
    return store


def _kubelet_version(node: Json) -> str:
    """A file has no server version, but GKE's kubelets carry the same mark."""
    info = (node.get("status") or {}).get("nodeInfo")
    return str(info.get("kubeletVersion")) if isinstance(info, dict) else ""
