"""A small thread-safe Kubernetes client on plain dicts."""

import builtins
import json
import re
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import urllib3

from sandbox.waiting import wait_for

Object = dict[str, Any]

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_DELETE_NOW = {"propagationPolicy": "Background", "gracePeriodSeconds": 0}


class Refused(Exception):
    """The API server answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool

    def path(self, namespace: str | None, name: str | None = None, subresource: str | None = None) -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"namespaces/{namespace}" if self.namespaced and namespace else None
        return "/".join(filter(None, [root, self.api_version, scope, self.plural, name, subresource]))


class Client:
    """Without a namespace, `list` and `watch` cover all of them, and everything else means `default`."""

    def __init__(self, server: str, authority: Path, token: str) -> None:
        self.server = server
        self._authorization = f"Bearer {token}"
        self._http = urllib3.PoolManager(maxsize=32, ca_certs=str(authority), retries=False, timeout=90)
        self._resources: list[Resource] = []
        self._last_call = threading.local()

    @property
    def warnings(self) -> builtins.list[str]:
        """The warnings that came with this thread's last call."""
        return getattr(self._last_call, "warnings", [])

    def create(self, obj: Object, dry_run: bool = False) -> Object:
        return self.request("POST", self._path_of(obj), obj, query={"dryRun": "All" if dry_run else None})

    def objection(self, obj: Object) -> str:
        """Why the server would refuse to create `obj`, or "" if it would not."""
        try:
            self.create(obj, dry_run=True)
        except Refused as refusal:
            return refusal.message
        return ""

    def apply(self, obj: Object) -> Object:
        """Server-side apply. A CRD's kind is usable on return."""
        path = self._path_of(obj, obj["metadata"]["name"])
        query = {"fieldManager": "sandbox", "force": "true"}
        applied = self.request("PATCH", path, obj, query=query, content_type="application/apply-patch+yaml")
        if obj["kind"] == "CustomResourceDefinition":
            # Discovery lists a kind only once its CRD is established.
            group, kind = obj["spec"]["group"], obj["spec"]["names"]["kind"]
            wait_for(
                lambda: any(r.kind == kind and r.api_version.startswith(f"{group}/") for r in self.discover()),
                f"{kind} to be served",
            )
        return applied

    def replace(self, obj: Object) -> Object:
        return self.request("PUT", self._path_of(obj, obj["metadata"]["name"]), obj)

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object:
        return self.request("GET", self._resource(kind).path(namespace or "default", name))

    def list(self, kind: str, namespace: str | None = None, selector: str | None = None) -> builtins.list[Object]:
        resource = self._resource(kind)
        items = self.request("GET", resource.path(namespace), query={"labelSelector": selector})["items"]
        # The API server leaves these two out of built-in items, and `replace` needs them.
        return [{"apiVersion": resource.api_version, "kind": kind, **item} for item in items]

    def patch(
        self, kind: str, name: str, body: Object, namespace: str | None = None, subresource: str | None = None
    ) -> Object:
        path = self._resource(kind).path(namespace or "default", name, subresource)
        return self.request("PATCH", path, body, content_type="application/merge-patch+json")

    def delete(self, kind: str, name: str, namespace: str | None = None) -> None:
        path = self._resource(kind).path(namespace or "default", name)
        self.request("DELETE", path, {"propagationPolicy": "Background"})

    def delete_all(self, kind: str, namespace: str | None = None) -> None:
        """Delete every object of a kind, with no grace period."""
        self.request("DELETE", self._resource(kind).path(namespace or "default"), _DELETE_NOW)

    def watch(self, kind: str, namespace: str | None = None) -> Iterator[tuple[str, Object]]:
        """Yield ("LISTED", the list), then each event's type and object, until the server ends the stream."""
        path = self._resource(kind).path(namespace)
        listed = self.request("GET", path)
        yield "LISTED", listed
        query = {"watch": "true", "resourceVersion": listed["metadata"]["resourceVersion"]}
        with self._send("GET", path, query=query, preload_content=False, timeout=None) as stream:
            for line in stream:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise Refused(event["object"]["code"], event["object"]["message"])
                yield event["type"], event["object"]

    def request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        *,
        query: Mapping[str, str | None] | None = None,
        content_type: str = "application/json",
    ) -> Object:
        answer: Object = self._send(method, path, query=query, headers={"Content-Type": content_type}, json=body).json()
        return answer

    def ready(self) -> bool:
        try:
            self._send("GET", "/readyz")
        except Refused, urllib3.exceptions.HTTPError:
            return False
        return True

    def discover(self) -> builtins.list[Resource]:
        """Everything served now. Core kinds and preferred versions come first."""
        self._resources = resources = [
            Resource(
                f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/"),
                resource["responseKind"]["kind"],
                resource["resource"],
                resource["scope"] == "Namespaced",
            )
            for root in ("/api", "/apis")
            for group in self._send("GET", root, headers={"Accept": _DISCOVERY}).json()["items"]
            for version in group["versions"]
            for resource in version.get("resources", [])
        ]
        return resources

    def close(self) -> None:
        self._http.clear()

    def _resource(self, kind: str, api_version: str | None = None) -> Resource:
        def among(resources: list[Resource]) -> Resource | None:
            return next((r for r in resources if r.kind == kind and api_version in (None, r.api_version)), None)

        resource = among(self._resources) or among(self.discover())
        if resource is None:
            raise Refused(404, f"the server has no kind {kind} in {api_version or 'any group'}")
        return resource

    def _path_of(self, obj: Object, name: str | None = None) -> str:
        return self._resource(obj["kind"], obj["apiVersion"]).path(obj["metadata"].get("namespace") or "default", name)

    def _send(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str | None] | None = None,
        headers: Mapping[str, str] | None = None,
        **options: Any,
    ) -> urllib3.BaseHTTPResponse:
        parameters = urlencode({key: value for key, value in (query or {}).items() if value is not None})
        headers = {"Authorization": self._authorization, "User-Agent": "sandbox", **(headers or {})}
        response = self._http.request(method, f"{self.server}{path}?{parameters}", headers=headers, **options)
        self._last_call.warnings = [
            re.sub(r"\\(.)", r"\1", header.encode("latin-1").decode().partition('"')[2][:-1])
            for header in response.headers.getlist("Warning")
        ]
        if response.status >= 400:
            is_status = response.headers.get("Content-Type") == "application/json"
            raise Refused(response.status, response.json()["message"] if is_status else response.data.decode())
        return response
