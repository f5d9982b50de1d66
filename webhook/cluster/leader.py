"""Which replica runs the dispatcher. Two at once would only repeat each other's work, so a takeover can be quick."""

import contextlib
import secrets
import socket
import time
from datetime import UTC, datetime

from webhook.cluster.api import Api, ApiError
from webhook.cluster.leases import swap, version_of
from webhook.core.tree import Json, get

NAME = "toporoute-dispatcher"
_RENEW_SECONDS = 0.8
_TERM_SECONDS = 3


class Leader:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._me = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._known = (0, "", 0.0)  # The Lease's version, its holder, and when this process saw it change.
        self._renewed_at = -float("inf")

    @property
    def leads(self) -> bool:
        return self._known[1] == self._me and time.monotonic() - self._renewed_at < _TERM_SECONDS

    def observe(self, lease: Json | None) -> None:
        if lease is None:
            self._known = (0, "", 0.0)
        elif version_of(lease) > self._known[0]:
            self._known = (version_of(lease), get(lease, ("spec", "holderIdentity")) or "", time.monotonic())

    def campaign(self) -> None:
        """Renew the Lease, or take it if its holder has gone quiet."""
        _, holder, changed_at = self._known
        now = time.monotonic()
        due = now - self._renewed_at > _RENEW_SECONDS if holder == self._me else now - changed_at > _TERM_SECONDS
        if (due or not holder) and self._write(self._me):
            self._renewed_at = now

    def resign(self) -> None:
        if self._known[1] == self._me:
            with contextlib.suppress(ApiError):  # The term then simply runs out.
                self._write("")

    def _write(self, holder: str) -> bool:
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": _TERM_SECONDS, "renewTime": stamp}
        lease, swapped = swap(self._api, NAME, self._known[0], {"spec": spec}, _TERM_SECONDS)
        self.observe(lease)
        return swapped
