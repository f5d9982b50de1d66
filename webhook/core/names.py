"""The label, annotation and resource names that toporoute reads and writes."""

PREFIX = "toporoute.dev/"

CONFIGURATION = "routing.toporoute.dev"  # Both webhook configurations. It sorts between kueue- and slice-controller-.

# Written by users.
ASK_TOPOLOGY = PREFIX + "topology"
ASK_CONSTRAINTS = PREFIX + "node-constraints"
ASK_DYNAMIC = PREFIX + "dynamic-slicing"
ASK_RESIZE = PREFIX + "resize"
ASK_DOMAIN = PREFIX + "domain"
ASK_TOGETHER = PREFIX + "together"
ASK_GROUP = PREFIX + "group"
ASK_GROUP_SIZE = PREFIX + "group-size"
ASK_PATIENCE = PREFIX + "patience"
ASK_RECLAIMABLE = PREFIX + "reclaimable"
ASKS = (
    *(ASK_TOPOLOGY, ASK_CONSTRAINTS, ASK_DYNAMIC, ASK_RESIZE, ASK_DOMAIN),
    *(ASK_TOGETHER, ASK_GROUP, ASK_GROUP_SIZE, ASK_PATIENCE, ASK_RECLAIMABLE),
)
POLICY_LABEL = PREFIX + "policy"
MODE_LABEL = PREFIX + "mode"  # On the webhook configurations, in shadow mode.

# Written by toporoute.
DECISION = PREFIX + "decision"
APPLIED = PREFIX + "applied"
PLACE = PREFIX + "place"
WISH = PREFIX + "wish"
SEAT = PREFIX + "seat"
WRITTEN_BY_US = (DECISION, APPLIED, PLACE, WISH, SEAT)
LEDGER = PREFIX + "ledger"  # On a Lease.
CLAIMS = PREFIX + "claims"  # On the Leases of 0.1.0.
GATE = PREFIX + "room"
ROUTED_LABEL = PREFIX + "routed"
GANG_LABEL = PREFIX + "gang"
TIER_LABEL = PREFIX + "tier"

TPU = "google.com/tpu"
TOPOLOGY = "cloud.google.com/gke-tpu-topology"
TPU_ACCELERATOR = "cloud.google.com/gke-tpu-accelerator"
GPU_ACCELERATOR = "cloud.google.com/gke-accelerator"
NODE_POOL = "cloud.google.com/gke-nodepool"
SLICE_TOPOLOGY = "cloud.google.com/gke-tpu-slice-topology"
DYNAMIC_SLICE = "cloud.google.com/gke-tpu-slice"
TOPOLOGY_MODE = "cloud.google.com/gke-accelerator-topology-mode"
ON_DEMAND = "PROVISION_ONLY"  # The topology mode of nodes whose slices are formed on demand.
PLACEMENT_POLICY = "cloud.google.com/placement-policy-name"
COMPUTE_CLASS = "cloud.google.com/compute-class"
SKIP_WARDEN = "cloud.google.com/skip-tpu-webhook-check"
BLOCK = "cloud.google.com/gce-topology-block"
SUBBLOCK = "cloud.google.com/gce-topology-subblock"
HOST = "cloud.google.com/gce-topology-host"
SPOT = "cloud.google.com/gke-spot"

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
JOB_UID = "batch.kubernetes.io/controller-uid"
JOB_FINALIZER = "batch.kubernetes.io/job-tracking"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"

KUEUE = "kueue.x-k8s.io/"
QUEUE = "kueue.x-k8s.io/queue-name"
KUEUE_POD_SET = "kueue.x-k8s.io/podset"
KUEUE_REQUIRED = "kueue.x-k8s.io/podset-required-topology"
KUEUE_PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
KUEUE_UNCONSTRAINED = "kueue.x-k8s.io/podset-unconstrained-topology"
KUEUE_SLICE_LEVEL = "kueue.x-k8s.io/podset-slice-required-topology"
KUEUE_SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
KUEUE_SLICE_LEVELS = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
KUEUE_GROUP = "kueue.x-k8s.io/podset-group-name"
SLICE_CONTROLLER = "accelerator.gke.io/slice"

EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
LWS_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"
LWS_SUBGROUP_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology"
EXCLUSIVE_KEYS = (EXCLUSIVE, LWS_SUBGROUP_EXCLUSIVE, LWS_EXCLUSIVE)

_SUB_SLICE = "cloud.google.com/gke-tpu-slice-"


def sub_slice_label(shape: str) -> str:
    """The node label that adjacent hosts share when together they form this shape."""
    return f"{_SUB_SLICE}{shape}-id"


def is_sub_slice_label(key: str) -> bool:
    return key.startswith(_SUB_SLICE) and key.endswith("-id")


def partition_label(shape: str) -> str:
    return f"cloud.google.com/gke-tpu-partition-{shape}-id"
