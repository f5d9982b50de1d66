"""Judges a stream of pod events, with none of toporoute's own logic."""

import threading
from collections import defaultdict

from tests.live import SUB_SLICE
from tests.scenes import SCENE, is_live


class Referee:
    """For JobSets of 2x4 slices."""

    def __init__(self, cluster, namespace):
        self._events = cluster.watch("Pod", namespace)
        self._slice_of = {
            each["metadata"]["name"]: each["metadata"]["labels"].get(SUB_SLICE) for each in cluster.list("Node")
        }
        self._bound = defaultdict(dict)
        self._watching = True
        self.split = []
        self.most_at_once = defaultdict(int)

    def __enter__(self):
        next(self._events)
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._watching = False

    def _watch(self):
        for change, pod in self._events:
            if not self._watching:
                return
            labels, node = pod["metadata"]["labels"], pod["spec"].get("nodeName")
            name, pods = labels[SCENE], self._bound[labels[SCENE]]
            pods.pop(pod["metadata"]["uid"], None)
            if node and change != "DELETED" and is_live(pod):
                here = (labels["batch.kubernetes.io/job-name"], self._slice_of[node])
                self.split += [(here, other) for other in pods.values() if other[0] == here[0] and other != here]
                pods[pod["metadata"]["uid"]] = here
            self.most_at_once[name] = max(self.most_at_once[name], len(pods))
