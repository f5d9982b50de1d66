"""The real JobSet, Kueue and LeaderWorkerSet controllers, as processes on loopback.

Each gets its own project's CRDs, RBAC, service account and webhook configurations. Only the addresses differ.
On exit the webhook configurations go, and the CRDs stay.
"""

import base64
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from sandbox.client import Object
from sandbox.control_plane import Cluster
from sandbox.credentials import write_certificate
from sandbox.processes import Process, free_port
from sandbox.programs import module_directory, program
from sandbox.waiting import wait_for

# In the order of installation. The rest of a project's manifests run it as a pod, or expose that pod.
SUPPORTING_KINDS = ("Namespace", "ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")
WEBHOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


class Controller(NamedTuple):
    name: str
    settings: Object
    # Passes the CRD's schema and fails the controller's webhook, so it shows whether that is in force.
    probe: Object


JOBSET = Controller(
    "jobset",
    {"apiVersion": "config.jobset.x-k8s.io/v1alpha1", "internalCertManagement": {"enable": False}},
    {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"name": "probe"},
        "spec": {"successPolicy": {"operator": "All", "targetReplicatedJobs": ["missing"]}},
    },
)

KUEUE = Controller(
    "kueue",
    {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "namespace": "kueue-system",
        "integrations": {"frameworks": ["batch/job", "jobset.x-k8s.io/jobset", "pod"]},
        # The visibility server would listen on every interface, and write to /visibility.
        "featureGates": {"TopologyAwareScheduling": True, "VisibilityOnDemand": False},
        # Without this Kueue insists on a certificate under /etc. It keeps the one it finds in its Secret.
        "internalCertManagement": {"enable": True},
    },
    {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "ResourceFlavor",
        "metadata": {"name": "probe"},
        "spec": {"nodeLabels": {"not a key": "value"}},
    },
)

LEADER_WORKER_SET = Controller(
    "lws",
    {"apiVersion": "config.lws.x-k8s.io/v1alpha1", "internalCertManagement": {"enable": False}},
    {
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "metadata": {"name": "0-is-no-service-name"},
        "spec": {"leaderWorkerTemplate": {"workerTemplate": {"spec": {"containers": [{"name": "probe"}]}}}},
    },
)


def jobset(cluster: Cluster) -> contextlib.AbstractContextManager[Process]:
    return _running(cluster, JOBSET)


def kueue(cluster: Cluster) -> contextlib.AbstractContextManager[Process]:
    """Start JobSet first, if it is wanted: Kueue is slow to notice a CRD that arrives after it."""
    return _running(cluster, KUEUE)


def leader_worker_set(cluster: Cluster) -> contextlib.AbstractContextManager[Process]:
    return _running(cluster, LEADER_WORKER_SET)


@contextlib.contextmanager
def _running(cluster: Cluster, controller: Controller) -> Iterator[Process]:
    name, port = controller.name, free_port()
    executable, directory = program(name), cluster.directory / name
    certificate = _issue_certificate(name, directory)
    rendered = cluster.kubectl("kustomize", module_directory(name) / "config" / "default").stdout
    manifests = list(yaml.load_all(rendered, yaml.CSafeLoader))

    def install(*kinds: str) -> list[Object]:
        chosen = [obj for kind in kinds for obj in manifests if obj["kind"] == kind]
        return [cluster.apply(_on_loopback(obj, port, certificate["ca.crt"])) for obj in chosen]

    install(*SUPPORTING_KINDS, "CustomResourceDefinition")
    secret = {"name": f"{name}-webhook-server-cert", "namespace": f"{name}-system"}
    cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": secret, "data": certificate})
    kubeconfig = cluster.kubeconfig_for(f"{name}-system", f"{name}-controller-manager")
    command = [str(executable), f"--kubeconfig={kubeconfig}", f"--config={_write_config(controller, directory, port)}"]
    log = cluster.directory / f"{name}.log"
    log.unlink(missing_ok=True)

    with contextlib.ExitStack() as undo:
        undo.callback(wait_for, lambda: not cluster.objection(controller.probe), f"{name}'s webhooks to be lifted")
        for configuration in install(*WEBHOOK_KINDS):
            undo.callback(cluster.delete, configuration["kind"], configuration["metadata"]["name"])
        process = undo.enter_context(Process([*command, "--zap-log-level=info"], log))
        cluster.restart_controller_manager()
        process.wait_until(lambda: "Starting workers" in log.read_text(), f"{name}'s controllers to start")
        process.wait_until(lambda: "denied the request" in cluster.objection(controller.probe), f"{name}'s webhooks")
        yield process


def _issue_certificate(name: str, directory: Path) -> dict[str, str]:
    """Write the webhook's certificate, and return it as the data of a Secret. It is its own authority."""
    paths = write_certificate(directory, [f"{name}-ca", f"{name}-webhook-service.{name}-system.svc"])
    certificate, key = (base64.b64encode(path.read_bytes()).decode() for path in paths)
    return {"ca.crt": certificate, "ca.key": key, "tls.crt": certificate, "tls.key": key}


def _write_config(controller: Controller, directory: Path, port: int) -> Path:
    config = {
        "kind": "Configuration",
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": str(directory)},
        # "0" turns a listener off.
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "0"},
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"qps": 1000, "burst": 2000},
        **controller.settings,
    }
    path = directory / "config.json"
    path.write_text(json.dumps(config, indent=2))
    return path


def _on_loopback(obj: Object, port: int, authority: str) -> Object:
    """Point the admission or conversion webhooks of `obj` at the process instead of its Service."""
    conversion = obj.get("spec", {}).get("conversion", {}).get("webhook")
    for webhook in [conversion] if conversion else obj.get("webhooks", []):
        path = webhook["clientConfig"]["service"]["path"]
        webhook["clientConfig"] = {"url": f"https://127.0.0.1:{port}{path}", "caBundle": authority}
    return obj
