"""Why something was refused, dropped or passed over. Stages return these as data; `render/words.py` fills them in.

In a sentence, `{x:piped}` writes a list as a user would, and `quoted`, `shown` and `brief` are those of `text.py`.
"""

from enum import Enum
from typing import Literal

from msgspec import Struct

from webhook.core import names
from webhook.core.providers import tpu

_RESIZE = f"{names.ASK_RESIZE}: true"


class Why(Enum):
    # What was asked for cannot be.
    CHIPS_NOT_WHOLE = "its {resource} limit is not a whole number; write the chips for each pod, such as 4"
    RESIZE_WITHOUT_JOB = (
        f"{names.ASK_RESIZE} sets a Job's pod count, and this has none; remove it, or use a Job or JobSet"
    )
    SELECTOR_DIFFERS = (
        "{annotation} asks for {key}={values:piped}, but the pod itself selects {selected:quoted}; "
        "remove one, or list both with '|'"
    )
    LISTED_TWICE = f"{{annotation}} and {names.ASK_CONSTRAINTS} both speak of {{key}}; remove that constraint"
    NO_SUCH_MODEL = (
        f"{names.ASK_ACCELERATOR}: {{name:quoted}} is no known model, and no node has it; did you mean {{nearest}}? "
        f"For a model that is new, give its label in {names.ASK_CONSTRAINTS}"
    )
    IN_LIST = "{annotation}: {reason}; list another, or remove the annotation"
    OTHER_RESOURCE = "{name} is no model of {resource}, which is what its pods ask for"
    TOPOLOGY_WITHOUT_TPUS = (
        f"{names.ASK_TOPOLOGY} is ignored, since its pods ask for {{resource}} and not TPUs; "
        f"to keep them close, use {names.ASK_DOMAIN}"
    )
    MODEL_UNLABELLED = "no node has {name} under {key}, and its spelling there is unknown"
    CAPACITY_UNLABELLED = "no label tells {kind} capacity on {provider} nodes"
    DOMAIN_UNLABELLED = "no label that a pod may select tells the {name} of {provider} nodes"
    INSTANCE_TYPE_FIXED = (
        "its --instance_type would be wrong after a fallback; write $({variable}) in it, or remove {annotation}"
    )
    AFFINITY_EXCLUDES = "the pod's own affinity excludes it"
    AFFINITY_EXCLUDES_ALL = (
        "{annotation} asks for {key}={values:piped}, which the pod's own affinity excludes; remove one"
    )
    NO_TERM_ALLOWS = (
        f"{names.ASK_CONSTRAINTS}: no term of the pod's own affinity allows them all; remove a term or a constraint"
    )
    NOT_ONE_TOPOLOGY = (
        f"{{key}} {{value:quoted}} is not one topology; {{help}}, and list others in {names.ASK_TOPOLOGY}"
    )
    SHAPE_UNKNOWN = (
        f"the job's own shape is unknown; select {tpu.TOPOLOGY}, or name it in {names.ASK_TOPOLOGY}, as in 2x4|*"
    )
    IN_TOPOLOGY_LIST = f"{names.ASK_TOPOLOGY} {{listed:quoted}}: {{reason}}"
    NOT_OF_FAMILY = "{shape} is not a topology of {accelerator}, which has {legal:piped}"
    OTHER_HOST_SIZE = (
        "{shape} has {sizes} chips a host, but each pod takes {chips}; "
        "a pod must take all its host's chips, so change the limit or the topology"
    )
    CANNOT_HOLD = "{shape} cannot hold the job's own shape, {own}; {fix}"
    CANNOT_DIVIDE = "{accelerator} cannot run a multi-host {own} job on part of a {shape} pool; {fix}"
    REMOVE_IT = "remove it"
    REMOVE_OR_RESIZE = f"remove it, or set {_RESIZE}"
    OR_RESIZE = f"set {_RESIZE} if the job can run at that size"
    SIZE_IS_FIXED = (
        f"a {{kind}} tells its pods their number before we see them, so {names.ASK_RESIZE} would break it; remove that"
    )
    MODEL_IS_FIXED = f"a {{kind}} tells its head one model before we see it; list only that in {names.ASK_ACCELERATOR}"
    COUNT_NOT_A_NUMBER = "{field} is the text {count:quoted}, and must be a number; write {hosts}, without quotes"
    WARDEN_NEEDS = "GKE refuses a TPU pod that does not select {key}; select one, or list some in {annotation}"
    GROUP_OF_OTHER_SIZE = (
        "{own} has {hosts} hosts of {chips} chips, but a group has {pods} such pods; "
        "make that {hosts}, or give each slice a subgroup"
    )
    JOB_OF_OTHER_SIZE = "{own} has {hosts} hosts of {chips} chips, but {field} is {count}; set {what} to {hosts}{else}"
    OVER_NVLINK = "the gang needs {nodes} nodes, and an NVLink domain of {model} has {most}"
    IN_DOMAIN_LIST = f"{names.ASK_DOMAIN} '{{name}}': {{reason}}; write '{{name}}|{{wider}}', or use smaller Jobs"
    HALF_A_GROUP = f"{names.ASK_GROUP} and {names.ASK_GROUP_SIZE} go together; give both, or neither"
    GROUP_UNDER_A_SLICE = (
        f"{{own}} has {{hosts}} hosts, but {names.ASK_GROUP_SIZE} is {{size}}; make it {{hosts}} or more"
    )
    SLICE_CANNOT_PART = f"the {{hosts}} hosts of a {{own}} slice must start together; write {names.ASK_TOGETHER}: slice"
    MADE_ONE_BY_ONE = "its pods are made one by one, so its group would never be complete; set {field} to {value}"
    FORBIDDEN = "policy {policy:shown} forbids it by {rule}"

    # It can be, but will not do all that it says.
    DROPPED = "dropped {choice}, leaving {left:piped}: {reason}"
    OF_NO_USE = "{choice} cannot be used for now: {reason}"
    STAR_ADDS_NOTHING = "'*' adds nothing: {reason}"
    NONE_LARGER = "no topology that is larger than {own} has {chips} chips a host"
    POOLS_UNDIVIDED = (
        "no {shape} pool can be divided, since the nodes lack {key:brief}, and GCE's labels mark no such part"
    )
    CANNOT_SELECT_PART = "on {provider}, a pod may not select part of a pool"
    KUEUE_CANNOT_DIVIDE = (
        "Kueue picks its hosts, and cannot be asked for adjacent ones; that takes the level {key:brief} in every "
        "flavor's Topology, and a podset-group-name for a leader, or none for several slices"
    )
    HELD_AND_UNLABELLED = "Kueue holds its pods, and only {key:brief} on every listed pool could keep them adjacent"
    FLAVOR_UNLABELLED = (
        "flavor {name:shown} has no label of capacity, so Kueue may pick it whatever is listed; list on-demand too"
    )
    MODEL_LABEL_ASSUMED = (
        f"no node names its model by {{key}} yet; if yours will not, list their own label in {names.ASK_CONSTRAINTS}"
    )
    NO_POOL_LABEL = "no label that a pod may select names a pool here, so excludeNodePools does nothing"
    CANNOT_PIN = f"on {{provider}} a pod may not select a pool, so its slice could be split; add {names.EXCLUSIVE}"
    NO_FLAVOR = "no flavor of its queue has labels that it accepts, so Kueue will not admit it"
    NO_SHAPE_FOR_ACCELERATOR = "no listed topology suits {accelerator}: {reason}"
    DOMAIN_WITHOUT_GANG = (
        f"{names.ASK_DOMAIN} keeps a Job or group together; it does nothing for pods that are in neither"
    )
    REPLICAS_START_ALONE = (
        f"the replicas of a {{kind}} come and go, so they do not start as one; "
        f"to make a gang of a fixed number of pods, use {names.ASK_GROUP} and {names.ASK_GROUP_SIZE}"
    )
    REPLACED_ONE_BY_ONE = "a rolling update needs room beside its group, and may never end; set {field} to {value}"
    NOT_RECLAIMABLE = f"nothing would make a bare Pod again, so {names.ASK_RECLAIMABLE} does nothing; use a Job"
    TOO_MANY_PARTS = "its templates differ too much to be booked as one, so each starts by itself"
    SCATTERED = "{own} has {hosts} hosts, and nothing keeps {pods}; use a JobSet or a LeaderWorkerSet"
    IDLE_NODES_HAVE_NO_SHAPE = (
        "idle tpu7x nodes have no topology, so {listed:piped} is dropped; a {own} slice will be formed"
    )
    PLACEMENT_POLICY = "a placement policy fits one topology; remove the {key:brief} selector to fall back"
    TIED = "its {key:brief} selector fits only its first choice; remove it to fall back"
    NOT_TOLD = "{variables:piped} will be empty, since the choice is made after its pods start or apart from them"
    CLAIM_UNKNOWN = "nothing is known of {name:shown} in its resourceClaims, so no chips are counted; create that first"
    SLICE_NEEDS_QUEUE = f"Kueue forms dynamic slices; add the label {names.QUEUE}, or this will not start"
    NO_KUEUE_LEVEL = "no Kueue Topology has the level {key:brief}, so Kueue is not asked for it; add that level"
    KUEUE_SEES_ONE = "Warden allows its template one topology, so Kueue sees only {shape}"
    KUEUE_SEES_SELECTOR = "Kueue sees its selector on {key:brief}, and picks no other flavor; remove that selector"
    REPLICA_UNNAMED = (
        "its pods are not labelled with their replica, so each keeps to {own} and starts by itself; "
        "to fall back, turn on KubeRay's RayMultiHostIndexing"
    )
    USE_A_JOBSET = "{reason}; use a JobSet to fall back, or leave the queue"
    NO_STATE = "placed without knowing what is free: no cluster state"

    # A choice has no room.
    NO_POOL = "no pool has it"
    NO_NODE = "no node has it"
    NO_RESOURCE = "its nodes have no {resource}"
    OTHER_SUPPLY = "its nodes offer their chips {how}"
    HOST_SIZE = "its hosts have {has} chips, and each pod takes {chips}"
    TAINTED = "the pod does not tolerate the taint {taint:quoted}"
    SELECTED_OUT = "the pod asks for another value of the label {key:shown}"
    AFFINITY = "the pod's own node affinity excludes its nodes"
    RUNTIME_CLASS = "RuntimeClass {name:shown} keeps the pod off its nodes"
    VOLUME = "the volume of claim {name:shown} cannot be used on its nodes"
    NO_CLAIM = "the volume claim {name:shown} does not exist"
    POD_AFFINITY = "the pod's affinity to other pods, by {key:shown}, is not met"
    POD_ANTI_AFFINITY = "an anti-affinity between pods, by {key:shown}, is in the way"
    SHORT_OF = "{node:shown} is short of {resource}"
    NOT_IDLE = "exclusive placement keeps it from sharing {place:shown}"
    AVOIDED = "it did not start there a moment ago"
    KEPT = "its room is kept for {waiter}, which is ahead in line"
    KEPT_FROM_BORROWERS = "its room is kept for {waiter}, which waits for a pool of its own shape"
    SPARE = "its last idle slice is left to jobs of that shape for a while; name it in the list to take it at once"
    NO_LABEL = "its nodes lack the label {key:brief}"
    HOSTS_FREE = "{free} of {pods} hosts free in {place}"
    PODS_FIT = "{free} of {pods} pods fit in {place}"
    AND = "{first}, and {second}"
    SOME_SLICES = "room for {free} of {slices} slices"
    NOT_FOR_THE_REST = "the rest of the workload has no room beside it"
    PATIENT = "the choices before it are still being waited for"
    FIXED_AT_CREATION = "its pods cannot be made again, and were created for another choice"

    # A booking ended badly, or a gang was stopped.
    REFUSED = "the scheduler refused its pods: {message:quoted}"
    UNBOUND = "its pods were not bound in time"
    ABSENT = "only {came} of its {pods} pods were created; look for a quota or an admission error in its Events"
    PLACE_LOST = "its place can no longer hold all of it"
    RECLAIMED = "it is reclaimable, and {waiter} needs the pool that it borrowed"
    INCOMPLETE = "{came} of its {pods} pods have been created"
    OTHER_GATE = "another scheduling gate holds its pods"


class Reason(Struct, frozen=True):
    why: Why
    facts: dict[str, object] = {}


def because(why: Why, **facts: object) -> Reason:
    return Reason(why, facts)


Status = Literal["chosen", "listed", "has room", "no room", "dropped", "refused"]


class Remark(Struct, frozen=True):
    """A denial, a warning, or the status of one listed value."""

    kind: Literal["deny", "warn"] | Status
    reason: Reason
    key: str = ""  # The node label, or "domain".
    value: str | None = None


class Remarks(list[Remark]):
    def deny(self, why: Why, **facts: object) -> None:
        self.append(Remark("deny", Reason(why, facts)))

    def warn(self, why: Why, **facts: object) -> None:
        self.append(Remark("warn", Reason(why, facts)))

    def note(self, key: str, value: str | None, status: Status, reason: Reason) -> None:
        self.append(Remark(status, reason, key, value))

    def drop(self, key: str, value: str, reason: Reason, annotation: str, left: tuple[str, ...]) -> None:
        """A listed choice that cannot be used: a warning while others are `left`, and otherwise a denial."""
        self.note(key, value, "dropped" if left else "refused", reason)
        if left:
            self.warn(Why.DROPPED, choice=value, left=left, reason=reason)
        else:
            self.deny(Why.IN_LIST, annotation=annotation, reason=reason)

    @property
    def denies(self) -> bool:
        return any(each.kind == "deny" for each in self)
