"""`make chaos`. The exit status is 1 if a promise is broken."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from bench.chaos import stream
from bench.chaos.play import Play
from bench.chaos.ray import RAY_CLUSTER
from bench.chaos.stream import PLAIN, ROUTED, Spec
from sandbox import controllers, released
from sandbox.control_plane import Cluster
from sandbox.waiting import wait_for
from sandbox.warden import warden
from sandbox.webhook import ROOT, Webhook
from sandbox.workloads import schemaless_crd


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chaos", description="Play the twin run, and judge it.")
    parser.add_argument("--workloads", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--warden", action="store_true", help="under the stand-in for GKE's Warden")
    parser.add_argument("--released", action="store_true", help="run 0.1.0 instead, until it breaks a promise")
    parser.add_argument("--logs", type=Path, help="keep every program's log in this new folder")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        directory = arguments.logs or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="toporoute-chaos-")))
        cluster = stack.enter_context(Cluster(directory))
        stack.enter_context(controllers.jobset(cluster))
        stack.enter_context(controllers.leader_worker_set(cluster))
        cluster.apply(schemaless_crd(RAY_CLUSTER.api_version, RAY_CLUSTER.name, RAY_CLUSTER.resource))
        if arguments.warden:
            stack.enter_context(warden(cluster))
        source = released.unpack(directory / "released") if arguments.released else ROOT
        with Webhook(cluster, replicas=2, source=source) as webhook:
            play = Play(cluster, webhook, arguments.seed)
            play.play(arguments.workloads, stop_at_first=arguments.released)
            namespace = _leave_one_waiting(cluster)
        left = [] if arguments.released else _after_removal(cluster, namespace)
    broken = [f"{promise}: {what}" for (promise, _), what in play.referees[ROUTED].broken.items()] + left
    print(_summary(play), *broken, f"Broken promises: {len(broken)}", sep="\n")
    sys.exit(1 if broken else 0)


def _leave_one_waiting(cluster: Cluster) -> str:
    namespace = cluster.namespace()
    manifest = stream.manifest(Spec("last", "JobSet", "2x4", 1, ("2x4", "4x4"), False, 0.0), "later")
    manifest["metadata"]["namespace"] = namespace
    cluster.create(manifest)
    wait_for(lambda: len(cluster.list("Pod", namespace)) == 2, "the last workload's pods")
    return namespace


def _after_removal(cluster: Cluster, namespace: str) -> list[str]:
    command = [sys.executable, "-m", "webhook", "release", f"--kubeconfig={cluster.kubeconfig}"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    cluster.add_nodes(stream.pools("later")["2x4-0"])
    try:
        wait_for(lambda: sum("nodeName" in pod["spec"] for pod in cluster.list("Pod", namespace)) == 2, "a start", 20)
    except TimeoutError:
        return ["leaves cleanly: a JobSet that was waiting did not start once toporoute was gone"]
    return []


def _summary(play: Play) -> str:
    lines = [f"Faults: {', '.join(f'{name} {count}' for name, count in sorted(play.faults.items()))}"]
    for side, title in ((ROUTED, "Annotated"), (PLAIN, "Not annotated")):
        waits = [wait for wait in play.waits[side].values() if wait is not None]
        kinds = Counter(promise for promise, _ in play.referees[side].broken)
        lines.append(
            f"{title}: {len(waits)} of {len(play.waits[side])} started whole, "
            f"after {statistics.mean(waits or [0]):.1f} s on average; "
            f"{kinds['whole']} were split or held part of their chips for long"
        )
    return "\n".join(
        [*lines, "A twin that is not annotated is ended soon after its sibling, so the waits do not compare."]
    )


if __name__ == "__main__":
    main()
