"""Fixtures that run the webhook."""

import pytest

from sandbox.webhook import Webhook


@pytest.fixture(scope="session")
def webhook(control_plane):
    with Webhook(control_plane, replicas=2) as running:
        yield running
