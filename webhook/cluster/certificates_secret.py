"""The certificate that all replicas share: kept in a Secret, and trusted through `caBundle`.

There is no leader. Every write carries a resourceVersion, and whoever loses reads again.
"""

import logging
import time
from base64 import b64decode, b64encode
from datetime import UTC, datetime
from typing import Any

from webhook.cluster.api import Api, ApiError
from webhook.cluster.certificates import LOOPBACK, CertificateError, Pair, renewed
from webhook.core import names

SERVICE = "toporoute"
CONFIGURATIONS = tuple(
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{names.CONFIGURATION}"
    for kind in ("mutating", "validating")
)
# API servers learn of a new caBundle from a watch, so a new certificate waits this long before it is served.
_SETTLE_SECONDS = 2.0
# Each lost race means that another replica finished one of the three writes.
_ATTEMPTS = 8

_log = logging.getLogger(__name__)


class SecretCertificate:
    # Bounds the outage after a tool wipes caBundle, for three small reads each time.
    poll_seconds = 3.0

    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self._name = name
        self._path = f"/api/v1/namespaces/{api.namespace}/secrets/{name}"
        self._names = (f"{SERVICE}.{api.namespace}.svc", *LOOPBACK)
        self._pair: Pair | None = None

    def load(self) -> Pair:
        """Renew what is due, publish the CAs, and return the pair that is safe to serve."""
        pair = self._agree()
        if self._pair is not None and pair != self._pair:
            time.sleep(_SETTLE_SECONDS)
        self._pair = pair
        return pair

    def _agree(self) -> Pair:
        attempts = _ATTEMPTS
        while True:
            try:
                return self._reconcile()
            except ApiError as error:
                attempts -= 1
                if error.status != 409 or not attempts:
                    raise CertificateError(
                        f"cannot keep the certificate in Secret {self._api.namespace}/{self._name}: {error.message}. "
                        "Check that the API server is up and manifests/install.yaml is applied, or use --cert-dir"
                    ) from error

    def _reconcile(self) -> Pair:
        # Read before the Secret: a bundle from an older Secret then fails its precondition, and undoes no rotation.
        configurations = {path: found for path in CONFIGURATIONS if (found := self._get(path))}
        secret = self._get(self._path) or self._create()
        stored = {key: b64decode(value) for key, value in secret.get("data", {}).items()}
        trusted = b"".join(b64decode(bundle) for each in configurations.values() for bundle in _bundles(each).values())
        due = renewed(stored, self._names, datetime.now(UTC), trusted)
        encoded = {key: b64encode(value).decode() for key, value in due.items()}
        if due != stored:
            self._api.call("PUT", self._path, {**secret, "data": encoded})
            _log.info("wrote %s to Secret %s", ", ".join(key for key in due if due[key] != stored.get(key)), self._name)
        for path, configuration in configurations.items():
            self._publish(path, configuration, encoded["ca.crt"])
        return Pair(due["tls.crt"], due["tls.key"])

    def _get(self, path: str) -> dict[str, Any] | None:
        try:
            return self._api.call("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def _create(self) -> dict[str, Any]:
        # RBAC can narrow a create to one name only when it comes as a server-side apply.
        return self._api.call(
            "PATCH",
            self._path,
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self._name}},
            query={"fieldManager": "toporoute"},
            content_type="application/apply-patch+yaml",
        )

    def _publish(self, path: str, configuration: dict[str, Any], bundle: str) -> None:
        stale = [name for name, found in _bundles(configuration).items() if found != bundle]
        if stale:
            patch = {
                "metadata": {"resourceVersion": configuration["metadata"]["resourceVersion"]},
                "$setElementOrder/webhooks": [{"name": name} for name in _bundles(configuration)],
                "webhooks": [{"name": name, "clientConfig": {"caBundle": bundle}} for name in stale],
            }
            self._api.call("PATCH", path, patch, content_type="application/strategic-merge-patch+json")
            _log.info("set caBundle of %s", ", ".join(stale))


def _bundles(configuration: dict[str, Any]) -> dict[str, str]:
    return {hook["name"]: hook["clientConfig"].get("caBundle", "") for hook in configuration.get("webhooks", [])}
