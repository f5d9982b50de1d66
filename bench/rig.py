"""The servers under test on one core, and the load generator on another."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import urllib3

from bench.equivalence import Unsound, admitted
from bench.workloads import compact, review
from sandbox.client import Object
from sandbox.credentials import write_kubeconfig, write_secret
from sandbox.processes import Process, free_port, listening
from sandbox.programs import program
from webhook.cluster.certificates import LOOPBACK, renewed

HERE = Path(__file__).parent
TOPOROUTE = Path(sys.executable).with_name("toporoute")
# Each run numbers its requests from a range of its own, wider than the generator's limit on a run.
_SERIALS = itertools.count(10**8, 10**8)


@dataclass(frozen=True)
class Server:
    process: Process
    port: int
    path: str = "/mutate"
    ready_seconds: float = 0

    @property
    def url(self) -> str:
        return f"https://127.0.0.1:{self.port}"

    def at(self, path: str) -> Server:
        return replace(self, path=path)

    def megabytes(self) -> float:
        """The PSS of all its processes, so that shared pages count once."""
        pids, total = [self.process.pid], 0
        for pid in pids:
            pids += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
            total += int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0])
        return total * 1024 / 1e6


@dataclass(frozen=True)
class Load:
    """One run of the load generator. Times are in seconds; `busy` is the share of its core that it used."""

    requests: int
    failures: int
    fault: str
    seconds: float
    busy: float
    p50: float
    p99: float
    slowest: float

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


class Rig:
    def __init__(self, directory: Path, cores: Sequence[int], *, quick: bool) -> None:
        self.directory = directory
        self.server_core, self.load_core = cores
        self._quick = quick
        self._kept: dict[int, tuple[Server, Server]] = {}
        self._keeping = contextlib.ExitStack()
        # Every server presents the kind of certificate that toporoute issues itself.
        for name, pem in renewed({}, LOOPBACK, datetime.now(UTC)).items():
            write_secret(directory / name, pem.decode())
        self.authority, self._certificate, self._key = (directory / name for name in ("ca.crt", "tls.crt", "tls.key"))
        self.http = urllib3.PoolManager(ca_certs=str(self.authority), retries=False, timeout=60, maxsize=2)

    def size[T](self, full: T, quick: T) -> T:
        return quick if self._quick else full

    def on_server_core(self) -> contextlib.AbstractContextManager[None]:
        return self._on({self.server_core})

    def on_both_cores(self) -> contextlib.AbstractContextManager[None]:
        return self._on({self.server_core, self.load_core})

    @contextlib.contextmanager
    def _on(self, cores: set[int]) -> Iterator[None]:
        """Threads and processes started here inherit those cores."""
        os.sched_setaffinity(0, cores)
        try:
            yield
        finally:
            os.sched_setaffinity(0, {self.load_core})

    @contextlib.contextmanager
    def standin(self, nodes: int) -> Iterator[Server]:
        port = free_port()
        flags = [f"--port={port}", f"--nodes={nodes}", f"--cert-dir={self.directory}"]
        command = [sys.executable, "-m", "bench.standin", *flags]
        with Process(command, self.directory / f"{port}.log", cwd=HERE.parent) as process:
            process.wait_until(lambda: listening(port), "the stand-in to listen", 120)
            yield Server(process, port)

    @contextlib.contextmanager
    def toporoute(self, cluster: Server | Path | int = 100) -> Iterator[Server]:
        """`toporoute serve`, watching a stand-in, a kubeconfig's cluster, or a fleet of that many nodes."""
        with contextlib.ExitStack() as stack:
            if isinstance(cluster, int):
                cluster = stack.enter_context(self.standin(cluster))
            if isinstance(cluster, Server):
                cluster = self.kubeconfig(cluster)
            port, began = free_port(), time.monotonic()
            flags = [f"--port={port}", f"--cert-dir={self.directory}", f"--kubeconfig={cluster}"]
            process = stack.enter_context(self._serving([TOPOROUTE, "serve", *flags], port))
            process.wait_until(lambda: "listening on" in process.log.read_text(), "toporoute to listen")
            url = f"https://127.0.0.1:{port}/readyz"
            process.wait_until(lambda: self.http.request("GET", url).status == 200, "toporoute to be ready", 180)
            yield Server(process, port, ready_seconds=time.monotonic() - began)

    def keep(self, nodes: int) -> tuple[Server, Server]:
        """A stand-in and its toporoute, which run until `release`, so that two benchmarks can share a slow start."""
        if nodes not in self._kept:
            standin = self._keeping.enter_context(self.standin(nodes))
            self._kept[nodes] = standin, self._keeping.enter_context(self.toporoute(standin))
        return self._kept[nodes]

    def release(self) -> None:
        self._kept.clear()
        self._keeping.close()

    @contextlib.contextmanager
    def opa(self) -> Iterator[Server]:
        port = free_port()
        tls = [f"--tls-cert-file={self._certificate}", f"--tls-private-key-file={self._key}"]
        flags = ["--server", f"--addr=127.0.0.1:{port}", "--skip-version-check", "--log-level=error", *tls]
        with self._serving([program("opa"), "run", *flags, HERE / "peers" / "expand.rego"], port) as process:
            yield Server(process, port, "/")

    @contextlib.contextmanager
    def constant(self, patch: Sequence[Object]) -> Iterator[Server]:
        port = free_port()
        file = self.directory / f"{port}.json"
        file.write_bytes(compact(patch))
        flags = [f"-port={port}", f"-certificate={self._certificate}", f"-key={self._key}", f"-serve-patch={file}"]
        with self._serving([self._generator, *flags], port) as process:
            yield Server(process, port)

    def kubeconfig(self, standin: Server) -> Path:
        return write_kubeconfig(self.directory / f"{standin.port}.json", standin.url, self.authority, "unchecked")

    def admit(self, server: Server, workload: Object, *, dry_run: bool = False) -> Object:
        return admitted(workload, self.post(server, review(workload, dry_run=dry_run)))

    def metric(self, server: Server, series: str) -> float:
        lines = self.http.request("GET", f"{server.url}/metrics").data.decode().splitlines()
        return sum(float(line.removeprefix(series)) for line in lines if line.startswith(f"{series} "))

    def post(self, server: Server, body: bytes) -> Any:
        headers = {"Content-Type": "application/json"}
        response = self.http.request("POST", server.url + server.path, body=body, headers=headers)
        if response.status != 200:
            log = server.process.log.read_text()[-2000:]
            raise Unsound(f"{server.process.name} answered {response.status}: {response.data!r}. Its log ends:\n{log}")
        return response.json()

    def load(
        self,
        server: Server,
        bodies: Sequence[bytes],
        seconds: float,
        *,
        expect: str = '"patch":"W3',  # Base64 for the start of a list that is not empty.
        may_fail: bool = False,
        **flags: object,
    ) -> Load:
        """`flags` are those of loadgen/main.go."""
        file = self.directory / "bodies"
        file.write_bytes(b"\n".join(bodies))
        flags |= {"port": server.port, "path": server.path, "certificate": self.authority, "bodies": file}
        flags |= {"duration": f"{seconds}s", "expect": expect, "first": next(_SERIALS)}
        command = [str(self._generator), *(f"-{name.replace('_', '-')}={value}" for name, value in flags.items())]
        load = Load(**json.loads(subprocess.check_output(command, timeout=seconds + 60)))
        if not may_fail and (load.failures or not load.requests):
            raise Unsound(
                f"{load.failures} requests to {server.process.name} failed, {load.requests} passed: {load.fault}"
            )
        return load

    @contextlib.contextmanager
    def _serving(self, command: Sequence[str | Path], port: int) -> Iterator[Process]:
        log = self.directory / f"{port}.log"
        with self.on_server_core():
            process = Process(command, log, env={"TMPDIR": str(self.directory)})
        with process:
            process.wait_until(lambda: listening(port), f"{process.name} to listen")
            yield process
        log.unlink()  # A line for each decision soon comes to a gigabyte.

    @cached_property
    def _generator(self) -> Path:
        executable = self.directory / "loadgen"
        subprocess.run(["go", "build", "-buildvcs=false", "-o", executable, "."], cwd=HERE / "loadgen", check=True)
        return executable
