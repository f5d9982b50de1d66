"""Raw calls to the API server.

The `kubernetes` client supplies credentials and connections. Its typed APIs are never imported:
they cost three times the memory, and decode every field.
"""

import os
import selectors
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import urllib3
import yaml
from kubernetes import client, config
from urllib3.util import create_urllib3_context

DEFAULT_NAMESPACE = "toporoute-system"
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# One connection for each watch, and the rest for the dispatcher.
_CONNECTIONS = 48
_BATCH_BYTES = 128_000  # Some twenty pods, which are about a millisecond's work.
_BACKLOG_SECONDS = 0.1  # How soon after it has answered the server sends what it already has.

Query = Mapping[str, str | int]


class ApiError(Exception):
    """A refusal by the API server. Status 0 means that it could not be reached."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message


def in_cluster() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


class Api:
    def __init__(self, kubeconfig: str | None, context: str | None = None) -> None:
        """Use that kubeconfig, by default in its current context, or the pod's own ServiceAccount for None."""
        settings = client.Configuration()
        try:
            if kubeconfig is None:
                config.load_incluster_config(settings)
                self.own_namespace: str | None = _POD_NAMESPACE.read_text().strip()
            else:
                config.load_kube_config(kubeconfig, context, client_configuration=settings, persist_config=False)
                contexts, current = config.list_kube_config_contexts(kubeconfig)
                current = next((each for each in contexts if each["name"] == context), current)
                self.own_namespace = current["context"].get("namespace")
            settings.connection_pool_maxsize = _CONNECTIONS
            settings.retries = False  # Callers know which of their calls are safe to repeat.
            self._client = client.ApiClient(settings)
            _trust_as_kubectl_does(self._client.rest_client.pool_manager.connection_pool_kw)
        except (config.ConfigException, OSError, TypeError, yaml.YAMLError) as error:
            raise ApiError(0, f"cannot use {kubeconfig or 'the ServiceAccount'} to reach a cluster: {error}") from error
        self.namespace = self.own_namespace or DEFAULT_NAMESPACE  # The webhook's.
        self._client.user_agent = "toporoute"  # Audit logs and managed fields go by this.

    def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
        timeout: float = 10.0,
    ) -> dict[str, Any]:
        with self._open(method, path, body, query, content_type, timeout) as response:
            return msgspec.json.decode(response.data, type=dict[str, Any])

    def read(self, path: str, query: Query, timeout: float = 60.0) -> bytes:
        """GET a body for the caller to decode."""
        with self._open("GET", path, None, query, "application/json", timeout) as response:
            return response.data

    def lines(self, path: str, query: Query, timeout: float) -> Iterator[list[bytes]]:
        """GET a stream, and yield its whole lines, those that have arrived together in one batch.

        An empty batch says that no more are waiting.
        """
        with (
            self._open("GET", path, None, query, "application/json", timeout) as response,
            selectors.DefaultSelector() as arrivals,
        ):
            arrivals.register(response, selectors.EVENT_READ)
            if not arrivals.select(_BACKLOG_SECONDS):
                yield []
            text = b""
            for chunk in response.read_chunked() if response.chunked else iter(partial(response.read1, 1 << 20), b""):
                text += chunk
                has_more = arrivals.select(0)
                if not has_more or len(text) > _BATCH_BYTES:
                    *whole, text = text.split(b"\n")
                    if whole:
                        yield whole
                if not (has_more or text):
                    yield []
            if whole := text.split(b"\n")[:-1]:
                yield whole

    @contextmanager
    def _open(
        self, method: str, path: str, body: Any, query: Query | None, content_type: str, timeout: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        response = None
        try:
            request = self._client.param_serialize(
                method,
                path,
                query_params=list((query or {}).items()),
                header_params={"Accept": "application/json", "Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
            )
            response = self._client.call_api(*request, _request_timeout=(min(timeout, 5.0), timeout)).response
            if response.status >= 300:
                raise ApiError(response.status, _reason(response.data))
            yield response
        except (urllib3.exceptions.HTTPError, client.ApiException, OSError) as error:
            raise ApiError(0, f"cannot reach the API server: {error}") from error
        finally:
            if response is not None and not response.isclosed():
                response.close()  # A stream left half read must not go back to the pool.
                response.release_conn()


def _trust_as_kubectl_does(options: dict[str, Any]) -> None:
    """By chain, date and name. Python also wants key identifiers, which the CAs of older GKE and EKS clusters lack."""
    context = create_urllib3_context(cert_reqs=options["cert_reqs"], verify_flags=ssl.VERIFY_X509_PARTIAL_CHAIN)
    if not options["ca_certs"]:
        context.load_default_certs()
    options["ssl_context"] = context


class _Status(msgspec.Struct):
    message: str


def _reason(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Status).message
    except msgspec.DecodeError:
        return body[:200].decode(errors="replace").strip()
