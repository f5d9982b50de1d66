"""The kinds of object that a snapshot is built from, and what is kept of each."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from webhook.core import names
from webhook.core.inventory import jobs, nodes, pods, supply
from webhook.core.inventory.snapshot import RuntimeClass
from webhook.core.policy import spec as policy
from webhook.core.providers import tpu
from webhook.core.selectors import Term
from webhook.core.tree import EMPTY, Json, get
from webhook.core.workloads import devices
from webhook.core.workloads.amounts import overhead_load, thousandths
from webhook.core.workloads.schema import JOB_TEMPLATE, typed


class Source(Struct, frozen=True):
    """A kind of object that the snapshot is built from."""

    kind: str
    group: str
    versions: tuple[str, ...]  # Best first.
    resource: str
    fields: Any
    fact: Callable[[Json], Any] | None = None  # What is kept of it, if anything is.
    query: dict[str, str] = {}  # Which of them are needed.

    @property
    def is_optional(self) -> bool:
        """Whether routing goes on while it cannot be listed, as when Kueue's conversion webhook is down."""
        return self.group in (_KUEUE[0], _DRA[0], _TRAINER[0])


def _fields(spec: Any = None, labels: Json | None = None, **more: Any) -> Any:
    metadata = {"name": str, "namespace": str, "resourceVersion": str, "labels": labels or {}}
    return typed("Fields", {"metadata": metadata, "spec": spec or {}, **more})


_TRAINER = ("trainer.kubeflow.org", ("v1alpha1",))
_DRA = ("resource.k8s.io", ("v1", "v1beta2", "v1beta1"))
_KUEUE = ("kueue.x-k8s.io", ("v1beta2", "v1beta1"))
NODES = Source("Node", "", ("v1",), "nodes", nodes.NodeFields)
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
PODS = Source("Pod", "", ("v1",), "pods", pods.PodFields, query=_UNFINISHED)
JOBS = Source("Job", "batch", ("v1",), "jobs", jobs.JobFields, query={"labelSelector": names.ROUTED_LABEL})
CLAIMS = Source(
    "PersistentVolumeClaim",
    "",
    ("v1",),
    "persistentvolumeclaims",
    _fields({"volumeName": str}),
    lambda claim: get(claim, ("spec", "volumeName")) or "",
)
VOLUMES = Source(
    "PersistentVolume",
    "",
    ("v1",),
    "persistentvolumes",
    _fields({"nodeAffinity": {"required": {"nodeSelectorTerms": list[Term]}}}),
    lambda volume: get(volume, ("spec", "nodeAffinity", "required", "nodeSelectorTerms")) or None,
)
RUNTIME_CLASSES = Source(
    "RuntimeClass",
    "node.k8s.io",
    ("v1",),
    "runtimeclasses",
    _fields(
        scheduling={"nodeSelector": dict[str, str], "tolerations": list[Json]}, overhead={"podFixed": dict[str, Any]}
    ),
    lambda runtime: RuntimeClass(
        get(runtime, ("scheduling", "nodeSelector")) or {},
        get(runtime, ("scheduling", "tolerations")) or [],
        overhead_load(get(runtime, ("overhead", "podFixed")) or EMPTY),
    ),
)
# The cluster autoscaler's way of saying that no pool will grow for a pod.
DECLINES = Source(
    "Event",
    "",
    ("v1",),
    "events",
    _fields(reason=str, involvedObject={"uid": str}),
    lambda event: get(event, ("involvedObject", "uid")) if event.get("reason") == "NotTriggerScaleUp" else None,
    query={"fieldSelector": "reason=NotTriggerScaleUp"},
)
DEVICE_SLICES = Source("ResourceSlice", *_DRA, "resourceslices", _fields(supply.SLICE_SPEC))
DEVICE_CLASSES = Source("DeviceClass", *_DRA, "deviceclasses", _fields({"selectors": Any}), devices.read_class)
DEVICE_CLAIMS = Source(
    "ResourceClaim",
    *_DRA,
    "resourceclaims",
    _fields(devices.CLAIM_SPEC),
    lambda claim: devices.read_requests(claim.get("spec")),
)
DEVICE_TEMPLATES = Source(
    "ResourceClaimTemplate",
    *_DRA,
    "resourceclaimtemplates",
    _fields({"spec": devices.CLAIM_SPEC}),
    lambda template: devices.read_requests(get(template, ("spec", "spec"))),
)
_QUOTAS = {"name": str, "resources[]": dict.fromkeys(("name", "nominalQuota", "total"), Any)}
CLUSTER_QUEUES = Source(
    "ClusterQueue",
    *_KUEUE,
    "clusterqueues",
    _fields(
        {"cohort": str, "cohortName": str, "resourceGroups[]": {"flavors[]": _QUOTAS}},
        status={"flavorsReservation[]": _QUOTAS},
    ),
    lambda queue: (
        [
            (flavor.get("name"), quota_in(flavor, "nominalQuota"))
            for group in get(queue, ("spec", "resourceGroups")) or ()
            for flavor in group.get("flavors") or ()
        ],
        bool(get(queue, ("spec", "cohortName")) or get(queue, ("spec", "cohort"))),
    ),
)


def _training_job(runtime: Json) -> Json | None:
    jobs = get(runtime, ("spec", "template", "spec", "replicatedJobs")) or ()
    step = ("template", "metadata", "labels", "trainer.kubeflow.org/trainjob-ancestor-step")
    job = next((each for each in jobs if get(each, step) == "trainer" and each.get("name")), None)
    return job | {"numNodes": get(runtime, ("spec", "mlPolicy", "numNodes"))} if job else None


_RUNTIME = _fields(
    {"mlPolicy": {"numNodes": int}, "template": {"spec": {"replicatedJobs[]": {"name": str, "template": JOB_TEMPLATE}}}}
)
RUNTIMES = tuple(
    Source(kind, *_TRAINER, f"{kind.lower()}s", _RUNTIME, _training_job)
    for kind in ("ClusterTrainingRuntime", "TrainingRuntime")
)
_AUTOSCALER = "cluster-autoscaler-status"
SOURCES = (
    *(NODES, PODS, JOBS, CLAIMS, VOLUMES, RUNTIME_CLASSES, DECLINES),
    *(DEVICE_SLICES, DEVICE_CLASSES, DEVICE_CLAIMS, DEVICE_TEMPLATES, *RUNTIMES),
    Source(
        "ConfigMap",
        "",
        ("v1",),
        "configmaps",
        _fields(),
        lambda status: key_of(status) == f"kube-system/{_AUTOSCALER}" or None,
        query={"fieldSelector": f"metadata.name={_AUTOSCALER}"},
    ),
    Source(
        "Namespace",
        "",
        ("v1",),
        "namespaces",
        _fields(labels={names.POLICY_LABEL: str}),
        lambda namespace: get(namespace, ("metadata", "labels", names.POLICY_LABEL)),
    ),
    Source(policy.KIND, "toporoute.dev", ("v1alpha1",), policy.RESOURCE, _fields(Any), policy.read_policy),
    Source(
        "ValidatingWebhookConfiguration",
        "admissionregistration.k8s.io",
        ("v1",),
        "validatingwebhookconfigurations",
        _fields(),
        lambda configuration: str(get(configuration, ("metadata", "name"))).startswith("warden-validating.") or None,
    ),
    Source(
        "Topology",
        *_KUEUE,
        "topologies",
        _fields({"levels[]": {"nodeLabel": str}}),
        lambda topology: tuple(level.get("nodeLabel") for level in get(topology, ("spec", "levels")) or ()),
    ),
    Source(
        "ResourceFlavor",
        *_KUEUE,
        "resourceflavors",
        _fields({"nodeLabels": dict[str, str], "topologyName": str}),
        lambda flavor: (get(flavor, ("spec", "nodeLabels")) or {}, get(flavor, ("spec", "topologyName"))),
    ),
    CLUSTER_QUEUES,
    Source(
        "LocalQueue",
        *_KUEUE,
        "localqueues",
        _fields({"clusterQueue": str}),
        lambda queue: get(queue, ("spec", "clusterQueue")),
    ),
    Source(
        "AdmissionCheck",
        *_KUEUE,
        "admissionchecks",
        _fields({"controllerName": str}),
        lambda check: get(check, ("spec", "controllerName")) == tpu.SLICE_CONTROLLER or None,
    ),
)


def quota_in(flavor: Json, field: str) -> dict[str, float]:
    return {
        each.get("name"): max(0, thousandths(str(each.get(field)))) / 1000 for each in flavor.get("resources") or ()
    }


def key_of(fields: Json) -> str:
    metadata = fields.get("metadata") or {}
    namespace, name = metadata.get("namespace"), metadata.get("name") or ""
    return f"{namespace}/{name}" if namespace else name
