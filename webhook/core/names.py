"""The labels and annotations that toporoute reads and writes. Those of a provider are in `providers/`."""

PREFIX = "toporoute.dev/"

CONFIGURATION = "routing.toporoute.dev"  # Both webhook configurations. It sorts between kueue- and slice-controller-.

# Written by users.
ASK_TOPOLOGY = PREFIX + "topology"
ASK_ACCELERATOR = PREFIX + "accelerator"
ASK_CAPACITY = PREFIX + "capacity"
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
    *(ASK_TOGETHER, ASK_GROUP, ASK_GROUP_SIZE, ASK_PATIENCE, ASK_RECLAIMABLE, ASK_ACCELERATOR, ASK_CAPACITY),
)
POLICY_LABEL = PREFIX + "policy"
MODE_LABEL = PREFIX + "mode"  # On the webhook configurations, in shadow mode.

# Written by toporoute.
DECISION = PREFIX + "decision"
APPLIED = PREFIX + "applied"
PLACE = PREFIX + "place"
WISH = PREFIX + "wish"
SEAT = PREFIX + "seat"
# Each variable that containers get, and the pod annotation that it is read from.
VARIABLES = {
    f"TOPOROUTE_{name.upper()}": f"{PREFIX}env-{name}" for name in ("accelerator", "topology", "hosts", "slices")
}
ENV_ACCELERATOR, ENV_TOPOLOGY, ENV_HOSTS, ENV_SLICES = VARIABLES.values()
WRITTEN_BY_US = (DECISION, APPLIED, PLACE, WISH, SEAT, *VARIABLES.values())
LEDGER = PREFIX + "ledger"  # On a Lease.
CLAIMS = PREFIX + "claims"  # On the Leases of 0.1.0.
GATE = PREFIX + "room"
ROUTED_LABEL = PREFIX + "routed"
GANG_LABEL = PREFIX + "gang"
TIER_LABEL = PREFIX + "tier"

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
REGION = "topology.kubernetes.io/region"
JOB_UID = "batch.kubernetes.io/controller-uid"
JOB_INDEX = "batch.kubernetes.io/job-completion-index"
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

EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
EXCLUSIVE_BY_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"  # It counts only on the same level.
LWS_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"
LWS_SUBGROUP_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology"
EXCLUSIVE_KEYS = (EXCLUSIVE, LWS_SUBGROUP_EXCLUSIVE, LWS_EXCLUSIVE)
