"""Puts the stand-in for GKE's Warden, `warden.yaml`, in force."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import yaml

from sandbox.client import Client
from sandbox.waiting import wait_for

CONSTRAINT = "tpu-accelerator-topology-constraints"

# Asks for TPUs and selects none, so Warden denies it.
_PROBE = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "warden-probe"},
    "spec": {"containers": [{"name": "probe", "image": "probe", "resources": {"limits": {"google.com/tpu": 4}}}]},
}


@contextlib.contextmanager
def warden(cluster: Client) -> Iterator[None]:
    """The API server reloads policies once a second, so entering and leaving each wait to see the change."""
    with contextlib.ExitStack() as undo:
        undo.callback(wait_for, lambda: CONSTRAINT not in cluster.objection(_PROBE), "Warden to be lifted")
        for obj in yaml.safe_load_all(Path(__file__).with_suffix(".yaml").read_text()):
            cluster.apply(obj)
            undo.callback(cluster.delete, obj["kind"], obj["metadata"]["name"])
        wait_for(lambda: CONSTRAINT in cluster.objection(_PROBE), "Warden to be in force")
        yield
