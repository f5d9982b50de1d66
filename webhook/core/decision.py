"""What the evaluator returns. It is all data: the caller does whatever has an effect."""

from msgspec import Struct

from webhook.core.inventory.ledger import Change
from webhook.core.placement.orders import Tell
from webhook.core.reasons import Status
from webhook.core.tree import Json


class Verdict(Struct, frozen=True, gc=False):
    template: str
    choice: str
    status: Status
    reason: str = ""


class Violation(Struct, frozen=True):
    rule: str
    message: str


class Decision(Struct):
    patch: list[Json] = []
    warnings: list[str] = []
    faults: list[str] = []  # Any fault denies the request.
    verdicts: list[Verdict] = []
    violations: list[Violation] = []  # Of the policy, whatever its action.
    changes: list[Change] = []  # Bookings that must be in the ledger before the patch is used.
    relies_on: str = ""  # The gang whose booking it read, which must be in the ledger too.
    is_early: bool = False  # That booking, or a claim that it names, may be about to reach this replica.
    foreseen: list[Change] = []  # What a Job or JobSet would book if its pods came now.
    summary: str = ""  # The line written to toporoute.dev/decision.
    wins: list[str] = []  # For each routed template: the rank of its choice, "joined", "list" or "waiting".
    events: list[Tell] = []
    is_repeatable: bool = False  # As `repeats.py` has it.
    # If it read no more than the booking that it relies on: when that was made. It can be repeated while that holds.
    holds_with: float = 0.0

    @property
    def allowed(self) -> bool:
        return not self.faults
