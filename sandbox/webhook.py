"""toporoute installed on a sandbox cluster: the real install.yaml, with its pods run as local processes."""

import contextlib
import itertools
import select
import socket
import socketserver
import sys
import tempfile
import threading
from base64 import b64decode
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import urllib3
import yaml

from sandbox.client import Object, Refused
from sandbox.control_plane import Cluster
from sandbox.processes import Process, free_port
from sandbox.waiting import wait_for

ROOT = Path(__file__).parents[1]
INSTALL = ROOT / "manifests" / "install.yaml"
NAMESPACE = "toporoute-system"
SECRET = "toporoute-certificate"
CONFIGURATION = "routing.toporoute.dev"
CONFIGURATION_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")

# A Service goes on sending connections to a pod for a moment after its SIGTERM.
_ENDPOINT_LAG_SECONDS = 0.2
_PROBE = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "probe", "annotations": {"toporoute.dev/node-constraints": "sandbox=probe"}},
    "spec": {"containers": [{"name": "main", "image": "none"}]},
}


class Replica:
    """One `toporoute serve`. `pid` is its parent process; `log` has its output and its errors."""

    def __init__(self, webhook: Webhook, log: Path) -> None:
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.log = log
        self.in_service = False
        self._webhook = webhook
        self._process: Process | None = None

    @property
    def pid(self) -> int:
        assert self._process, "the replica has not been started"
        return self._process.pid

    def launch(self) -> None:
        command = [*self._webhook.command, f"--port={self.port}"]
        # A killed server leaves files in its temporary directory.
        self._process = Process(command, self.log, env={"TMPDIR": str(self.log.parent)}, cwd=self._webhook.source)

    def wait_until_ready(self) -> None:
        assert self._process, "the replica has not been started"
        self._process.wait_until(self._ready, "the webhook to be ready")
        self.in_service = True

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def stop(self) -> int:
        """Stop as a pod does, and return the exit status."""
        assert self._process, "the replica has not been started"
        lag = threading.Timer(_ENDPOINT_LAG_SECONDS, setattr, [self, "in_service", False])
        lag.start()
        status = self._process.stop(grace=30)
        lag.join()
        return status

    def kill(self) -> None:
        self.in_service = False
        if self._process:
            self._process.stop()

    def get(self, path: str) -> urllib3.BaseHTTPResponse:
        with urllib3.PoolManager(ca_certs=str(self._webhook.ca), retries=False, timeout=10) as http:
            return http.request("GET", self.url + path)

    def _ready(self) -> bool:
        try:
            return self.get("/readyz").status == 200
        except Refused, KeyError, urllib3.exceptions.HTTPError:  # No Secret yet, an empty one, or no server.
            return False


class Webhook:
    """`flags` follow the Deployment's own arguments, and so override them. `source` is the tree to run.

    `manifests` takes the place of its install.yaml.
    """

    def __init__(
        self,
        cluster: Cluster,
        *,
        replicas: int = 1,
        flags: Sequence[str] = (),
        workers: int = 1,
        source: Path = ROOT,
        manifests: str = "",
    ) -> None:
        self.source = source
        self._manifests = manifests or (source / INSTALL.relative_to(ROOT)).read_text()
        self._cluster = cluster
        self._flags = ["--host=127.0.0.1", "--shutdown-delay=1", f"--workers={workers}", *flags]
        self._directory = Path(tempfile.mkdtemp(prefix="webhook-", dir=cluster.directory))
        self._undo = contextlib.ExitStack()
        self.replicas = [Replica(self, self._directory / f"replica-{index}.log") for index in range(replicas)]
        self.command: list[str] = []
        self.url = self.replicas[0].url

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            if len(self.replicas) > 1:
                self.url = undo.enter_context(_Balancer(self.replicas)).url
            undo.callback(self._uninstall)
            self._install()
            for replica in self.replicas:
                undo.callback(replica.kill)
                replica.launch()
            for replica in self.replicas:
                replica.wait_until_ready()
            wait_for(self._is_called, "the API server to call the webhook")
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    @property
    def ca(self) -> Path:
        """A file with the CAs that the Secret holds now."""
        bundle = b64decode(self._cluster.get("Secret", SECRET, NAMESPACE)["data"]["ca.crt"])
        with tempfile.NamedTemporaryFile(dir=self._directory, delete=False) as fresh:
            fresh.write(bundle)
        return Path(fresh.name).replace(self._directory / "ca.crt")

    def metrics(self) -> str:
        """The pages of the replicas in service, one after another: a series appears once for each."""
        return "".join(replica.get("/metrics").data.decode() for replica in self.replicas if replica.in_service)

    def _install(self) -> None:
        for obj in filter(None, yaml.safe_load_all(self._manifests)):
            if obj["kind"] == "Deployment":
                obj["spec"]["replicas"] = 0
                arguments = obj["spec"]["template"]["spec"]["containers"][0]["args"]
            for hook in obj.get("webhooks", []):
                hook["clientConfig"] = {"url": self.url + hook["clientConfig"]["service"]["path"]}
            self._cluster.apply(obj)
        kubeconfig = self._cluster.kubeconfig_for(NAMESPACE, "toporoute")
        self.command = [sys.executable, "-m", "webhook", *arguments, f"--kubeconfig={kubeconfig}", *self._flags]

    def _uninstall(self) -> None:
        for kind in CONFIGURATION_KINDS:
            if any(each["metadata"]["name"] == CONFIGURATION for each in self._cluster.list(kind)):
                self._cluster.delete(kind, CONFIGURATION)
        wait_for(lambda: self._probe() == "untouched", "the API server to forget the webhook")

    def _is_called(self) -> bool:
        return self._probe() == "routed" or ("--shadow" in self.command and 'kind="Pod"' in self.metrics())

    def _probe(self) -> str:
        try:
            pod: Object = self._cluster.create(_PROBE, dry_run=True)
        except Refused:
            return "refused"
        return "routed" if "nodeSelector" in pod["spec"] else "untouched"


class _Balancer(socketserver.ThreadingTCPServer):
    """Stands in for the Service: each new connection goes to the next replica in service."""

    daemon_threads = True
    request_queue_size = 4096

    def __init__(self, replicas: Sequence[Replica]) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"https://127.0.0.1:{self.server_address[1]}"
        self._replicas = replicas
        self._turns = itertools.count()
        threading.Thread(target=self.serve_forever, args=[0.05], name="balancer", daemon=True).start()

    def next_port(self) -> int | None:
        ports = [replica.port for replica in self._replicas if replica.in_service]
        return ports[next(self._turns) % len(ports)] if ports else None

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _Relay(socketserver.BaseRequestHandler):
    server: _Balancer

    def handle(self) -> None:
        port = self.server.next_port()
        if port is None:
            return
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)) as replica:
            ends = {self.request.fileno(): (self.request, replica), replica.fileno(): (replica, self.request)}
            poll = select.poll()
            for source, _ in ends.values():
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                poll.register(source, select.POLLIN)
            while True:
                for descriptor, _ in poll.poll():
                    source, sink = ends[descriptor]
                    if not (data := source.recv(1 << 16)):
                        return
                    sink.sendall(data)
