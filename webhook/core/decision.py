"""What the evaluator returns. It is all data: the caller does whatever has an effect."""

from typing import Literal

from msgspec import Struct

from webhook.core.gangs import Claim
from webhook.core.tree import Json

Status = Literal["chosen", "listed", "has room", "no room", "dropped", "refused"]


class Verdict(Struct, frozen=True, gc=False):
    template: str
    key: str  # The node label, or "domain".
    value: str | None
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
    claims: list[Claim] = []  # Room that must be secured before the patch is used.
    summary: str = ""  # The line written to toporoute.dev/decision.
    wins: list[str] = []  # For each routed template: the rank of its choice, "list" or "waiting".
    used_room: bool = False  # If not, the same input gives the same decision while the cluster's facts stand.

    @property
    def allowed(self) -> bool:
        return not self.faults
