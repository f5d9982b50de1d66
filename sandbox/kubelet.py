"""One simulated kubelet for every node. It reports on pods and runs nothing.

A bound pod becomes Running and Ready. It succeeds after `sandbox/run-seconds`, if it has that annotation.
It fails when its node is deleted.
A terminating pod stops and is removed: after `sandbox/stop-seconds`, if it has that.
"""

import contextlib
import heapq
import logging
import queue
import threading
import time

import urllib3

from sandbox.client import Client, Object, Refused

RUN_SECONDS = "sandbox/run-seconds"
STOP_SECONDS = "sandbox/stop-seconds"
RETRY_SECONDS = 0.2

log = logging.getLogger(__name__)


def pod_status(pod: Object, phase: str) -> Object:
    """The status that a kubelet would report for `pod` in `phase`: Running, Succeeded or Failed."""
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    started = pod["status"].get("startTime", now)
    running = phase == "Running"
    verdicts = {"Initialized": True, "ContainersReady": running, "Ready": running}
    conditions = [condition for condition in pod["status"].get("conditions", []) if condition["type"] not in verdicts]
    conditions += [{"type": name, "status": str(holds), "lastTransitionTime": now} for name, holds in verdicts.items()]
    ended = {"exitCode": int(phase == "Failed"), "startedAt": started, "finishedAt": now}
    state = {"running": {"startedAt": started}} if running else {"terminated": ended}
    containers = [
        {"name": container["name"], "image": container["image"], "ready": running, "started": running, "state": state}
        for container in pod["spec"]["containers"]
    ]
    return {"phase": phase, "startTime": started, "conditions": conditions, "containerStatuses": containers}


class Kubelet:
    """Two watches feed one worker, which alone touches the state."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._stopping = threading.Event()
        self._events: queue.SimpleQueue[tuple[str, str, Object] | None] = queue.SimpleQueue()
        self._nodes: set[str] = set()
        self._pods: dict[str, Object] = {}
        self._ends: dict[str, float] = {}
        self._stops: dict[str, float] = {}
        self._alarms: list[tuple[float, str]] = []

    def start(self) -> None:
        for kind in ("Node", "Pod"):
            threading.Thread(target=self._watch, args=[kind], name=f"kubelet-{kind}", daemon=True).start()
        threading.Thread(target=self._work, name="kubelet", daemon=True).start()

    def stop(self) -> None:
        """The watches end when the API server does."""
        self._stopping.set()
        self._events.put(None)

    def _watch(self, kind: str) -> None:
        while not self._stopping.is_set():
            # The API server is restarting, or the watch expired: list again.
            with contextlib.suppress(Refused, urllib3.exceptions.HTTPError):
                for change, obj in self._client.watch(kind):
                    self._events.put((kind, change, obj))
            self._stopping.wait(RETRY_SECONDS)

    def _work(self) -> None:
        while not self._stopping.is_set():
            timeout = max(0, self._alarms[0][0] - time.monotonic()) if self._alarms else None
            with contextlib.suppress(queue.Empty):
                if event := self._events.get(timeout=timeout):
                    kind, change, obj = event
                    (self._note_pod if kind == "Pod" else self._note_node)(change, obj)
            # Catch up first, so that no call is spent on a version that is already stale.
            if self._events.empty() and self._alarms and self._alarms[0][0] <= time.monotonic():
                self._attend(heapq.heappop(self._alarms)[1])

    def _note_node(self, change: str, obj: Object) -> None:
        if change == "LISTED":
            self._nodes = {node["metadata"]["name"] for node in obj["items"]}
        elif change == "DELETED":
            self._nodes.discard(obj["metadata"]["name"])
        else:
            self._nodes.add(obj["metadata"]["name"])
            return
        for uid, pod in self._pods.items():
            if pod["spec"]["nodeName"] not in self._nodes and pod["status"]["phase"] == "Running":
                self._wake(uid)

    def _note_pod(self, change: str, obj: Object) -> None:
        if change == "LISTED":
            self._pods.clear()
            for pod in obj["items"]:
                self._note_pod("ADDED", pod)
        elif change == "DELETED":
            self._pods.pop(obj["metadata"]["uid"], None)
            self._ends.pop(obj["metadata"]["uid"], None)
            self._stops.pop(obj["metadata"]["uid"], None)
        elif obj["spec"].get("nodeName"):
            self._pods[obj["metadata"]["uid"]] = obj
            self._wake(obj["metadata"]["uid"])

    def _wake(self, uid: str, after: float = 0) -> None:
        heapq.heappush(self._alarms, (time.monotonic() + after, uid))

    def _attend(self, uid: str) -> None:
        if uid not in self._pods:
            return
        try:
            self._advance(self._pods[uid])
        except (Refused, urllib3.exceptions.HTTPError) as error:
            # After a 404 or a 409 the watch brings the newer state.
            if not (isinstance(error, Refused) and error.status in (404, 409)):
                log.debug("will retry pod %s: %s", uid, error)
                self._wake(uid, RETRY_SECONDS)

    def _advance(self, pod: Object) -> None:
        metadata, phase = pod["metadata"], pod["status"]["phase"]
        uid = metadata["uid"]
        if phase in ("Succeeded", "Failed"):
            if metadata.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
                self._client.request(
                    "DELETE", f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}", options
                )
        elif not self._node_exists(pod["spec"]["nodeName"]):
            self._report(pod, "Failed")
        elif "deletionTimestamp" in metadata:
            self._stop(pod)
        elif phase == "Pending":
            self._report(pod, "Running")
        else:
            self._run(pod)

    def _run(self, pod: Object) -> None:
        metadata, uid = pod["metadata"], pod["metadata"]["uid"]
        if uid in self._ends:
            if self._ends[uid] <= time.monotonic():
                self._report(pod, "Succeeded")
        elif seconds := metadata.get("annotations", {}).get(RUN_SECONDS):
            try:
                self._ends[uid] = time.monotonic() + float(seconds)
            except ValueError:
                log.error("pod %s: %s is %r, not a number", metadata["name"], RUN_SECONDS, seconds)
                self._report(pod, "Failed")
            else:
                self._wake(uid, float(seconds))

    def _stop(self, pod: Object) -> None:
        metadata = pod["metadata"]
        seconds = float(metadata.get("annotations", {}).get(STOP_SECONDS, 0))
        left = self._stops.setdefault(metadata["uid"], time.monotonic() + seconds) - time.monotonic()
        if left > 0:
            self._wake(metadata["uid"], left)
        else:
            self._report(pod, "Failed")

    def _node_exists(self, name: str) -> bool:
        if name in self._nodes:
            return True
        # The two watches are not ordered, so a pod can arrive before its node.
        try:
            self._client.get("Node", name)
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return False
        return True

    def _report(self, pod: Object, phase: str) -> None:
        metadata = pod["metadata"]
        # The version keeps a late report from reviving a pod that has since finished.
        body = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": pod_status(pod, phase)}
        self._pods[metadata["uid"]] = self._client.patch("Pod", metadata["name"], body, metadata["namespace"], "status")
