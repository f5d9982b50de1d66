"""What the evaluator knows of the cluster. It reads all of this and changes none of it."""

from msgspec import Struct

from webhook.core.inventory.bookings import Bookings
from webhook.core.inventory.occupants import Occupants
from webhook.core.inventory.room import Room
from webhook.core.inventory.roster import Roster
from webhook.core.providers.cloud import DEFAULT_CLOUD, Cloud
from webhook.core.tree import Json
from webhook.core.workloads.amounts import Load
from webhook.core.workloads.devices import NO_DEVICES, Devices
from webhook.core.workloads.occasion import Occasion

RESCUE_AFTER = 30.0


class Flavor(Struct, frozen=True):
    """A Kueue flavor, as one ClusterQueue has it."""

    name: str
    queue: str
    labels: dict[str, str]
    levels: tuple[str, ...]  # Of its Kueue Topology; empty if it has none.
    quota: dict[str, float]  # By resource.
    may_borrow: bool


class RuntimeClass(Struct, frozen=True):
    selector: dict[str, str]
    tolerations: list[Json]
    overhead: Load


class Inventory:
    """The part that changes event by event."""

    def __init__(self) -> None:
        self.room = Room()
        self.occupants = Occupants(self.room)
        self.bookings = Bookings(self.room, self.occupants)
        self.roster = Roster()
        self.claims: dict[str, str] = {}  # Each PersistentVolumeClaim's volume, or "" while it has none.
        self.knows_claims = False  # If not, as in a saved file without any, a missing one may well exist.
        self.volumes: dict[str, list[Json]] = {}  # The node affinity of each PersistentVolume that has one.
        self.runtime_classes: dict[str, RuntimeClass] = {}
        self.declined: dict[str, int] = {}  # The uids of the pods for which the autoscaler will add no node.
        self.quota_used: dict[str, dict[tuple[str, str], float]] = {}  # By ClusterQueue, then by flavor and resource.
        self.has_devices = False  # Whether any node offers chips through DRA.
        self.layout = 0  # Counts the changes to what an idle cluster could run.

    @property
    def is_at_rest(self) -> bool:
        """Whether there is nobody to book, to send on or to reclaim from, whatever room there is."""
        return not (self.roster.routable or self.roster.short or self.bookings.held or self.occupants.yielding)


class Facts(Struct, frozen=True, eq=False):
    """The part that stays. A new snapshot is made whenever one of these changes."""

    warden: bool = False
    cloud: Cloud = DEFAULT_CLOUD
    rescue_after: float = RESCUE_AFTER  # How long a booked gang may stay unbound. With 0, no pod is ever deleted.
    autoscaled: bool = False  # Whether the cluster autoscaler is known to run. Others may, unseen.
    dynamic_slicing: bool = False
    kueue_levels: tuple[tuple[str, ...], ...] | None = None  # Of each Topology. None if unknown.
    queues: dict[str, tuple[Flavor, ...]] = {}  # The flavors of each LocalQueue, by namespace and name.
    runtimes: dict[str, Json] = {}  # The training Job of each of Trainer's runtimes, by any namespace and name.
    # After an outage: pods created since this time may not have been seen by their controllers yet.
    unseen_from: float | None = None
    unsure: str = ""  # Why nothing can be booked just now. Pods then wait at the gate.

    @property
    def has_state(self) -> bool:
        return isinstance(self, Snapshot) and self.inventory is not None

    def on(self, occasion: Occasion) -> Snapshot:
        """With the part that changes."""
        assert isinstance(self, Snapshot)
        occasion.was_read = True
        return self


class Snapshot(Facts, frozen=True, eq=False):
    devices: Devices = NO_DEVICES
    inventory: Inventory | None = None  # None with no cluster state.
