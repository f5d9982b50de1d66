"""Child processes that write to a log file and never outlive their parent."""

import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from sandbox.waiting import wait_for

# The shell becomes the program, leaving behind a reader of a pipe that only the parent holds. However the
# parent ends, the pipe closes and the reader kills the process group. PR_SET_PDEATHSIG would miss
# grandchildren, and fire as soon as the starting thread ends.
_TETHER = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'

_ports_given: set[int] = set()


def free_port() -> int:
    """A loopback port that is free now, and that this process has not been given before."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """Starts `command` at once. `env` is added to this process's environment; output is appended to `log`."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, *, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> None:
        self.name = Path(command[0]).name
        self.log = log
        self._stopped = False
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                ["sh", "-c", _TETHER, self.name, *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, **(env or {})},
                cwd=cwd,
                start_new_session=True,
            )
        self.pid = self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def wait_until[T](self, condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
        """Like `wait_for`, but gives up as soon as the program exits, and shows the end of its log."""

        def checked() -> T | None:
            if not self.running:
                raise RuntimeError(f"{self.name} exited with {self._child.returncode} before {what}{self._tail()}")
            return condition()

        try:
            return wait_for(checked, what, timeout)
        except TimeoutError as error:
            raise TimeoutError(f"{error}{self._tail()}") from None

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def stop(self, grace: float = 0) -> int:
        """Kill the program and its children, after `grace` seconds of SIGTERM if given. Returns its exit status."""
        if not self._stopped:
            self._stopped = True
            if grace:
                self._child.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._child.wait(grace)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._child.communicate()
        return self._child.returncode

    def _tail(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines()
        return "\n".join(["", f"{self.log} ends:", *lines[-20:]])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
