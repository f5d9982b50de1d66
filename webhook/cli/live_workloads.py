"""Workloads that are named as kubectl names them, such as jobset/train, and looked up in a cluster."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from webhook.cli.documents import UnusableInput, objects_in, read_documents
from webhook.cli.inputs import with_api
from webhook.core.text import is_object_name, quoted
from webhook.core.tree import Json, get
from webhook.core.workloads.kinds import KINDS, Kind, kind_of

if TYPE_CHECKING:
    from webhook.cluster.api import Api

_REFERENCE = re.compile(r"([A-Za-z]+)(?:\.[a-z0-9.-]+)?/([a-z0-9][a-z0-9.-]{0,252})")
_SHORT = {"po": "pods", "deploy": "deployments", "sts": "statefulsets", "cj": "cronjobs", "lws": "leaderworkersets"}


class Reference(Struct, frozen=True):
    kind: Kind
    name: str


def reference_in(argument: str) -> Reference | None:
    """None for a file. A file that exists always wins."""
    match = _REFERENCE.fullmatch(argument)
    if not match or Path(argument).exists() or argument.endswith((".yaml", ".yml", ".json")):
        return None
    word = _SHORT.get(match[1].lower(), match[1].lower())
    kind = next((each for each in KINDS if word in (each.name.lower(), each.resource)), None)
    if kind is None:
        known = ", ".join(each.name.lower() for each in KINDS)
        raise UnusableInput(f"{quoted(argument)} is no file, and {match[1]} is none of the kinds {known}")
    return Reference(kind, match[2])


def look_up(
    reference: Reference, namespace: str | None, cluster: str | None, kubeconfig: str | None
) -> tuple[str, Json | None]:
    """Its namespace, and the object if it is there. A saved cluster may well have only its pods."""
    if namespace is not None and not is_object_name(namespace):
        raise UnusableInput(f"{quoted(namespace)} is not the name of a namespace; see `kubectl get namespaces`")
    if cluster is None:
        return with_api(kubeconfig, lambda api: _get(api, reference, namespace or api.own_namespace or "default"))
    saved = (each for document in read_documents([cluster] * (cluster != "-")) for each in objects_in(document))
    wanted = (reference.kind, reference.name, namespace or "default")
    return wanted[2], next((each for each in saved if _identity(each) == wanted), None)


def _identity(document: Json) -> tuple[Kind | None, object, object]:
    metadata = document.get("metadata") if isinstance(document.get("metadata"), dict) else None
    return kind_of(document), get(metadata, ("name",)), get(metadata, ("namespace",)) or "default"


def _get(api: Api, reference: Reference, namespace: str) -> tuple[str, Json | None]:
    from webhook.cluster.api import ApiError

    try:
        return namespace, api.call("GET", reference.kind.path_of(namespace, reference.name))
    except ApiError as error:
        if error.status != 404:
            raise
        return namespace, None
