"""What a check reports. Everything but `ok` carries its fix."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from webhook.tools.doctor.facts import Unreadable

Status = Literal["ok", "unknown", "warning", "failed"]
FORBIDDEN = 403


class Finding(Struct, frozen=True):
    status: Status
    message: str
    fix: str = ""


def ok(message: str) -> Finding:
    return Finding("ok", message)


def unknown(message: str, fix: str) -> Finding:
    return Finding("unknown", message, fix)


def warning(message: str, fix: str) -> Finding:
    return Finding("warning", message, fix)


def failed(message: str, fix: str) -> Finding:
    return Finding("failed", message, fix)


def as_far_as_readable(check: Iterable[Finding]) -> Iterator[Finding]:
    """A check's findings, up to the first thing that it could not read."""
    try:
        yield from check
    except Unreadable as error:
        if error.refusal.status == FORBIDDEN:
            yield unknown(f"you may not {error.right}", "ask for that right, or have an administrator run this")
        else:
            yield failed(
                f"the API server could not {error.right}: {error.refusal.message}",
                "check the controller that owns that kind, then run this again",
            )


def unless_faulty(faults: Iterable[Finding], otherwise: str) -> Iterator[Finding]:
    found = False
    for fault in faults:
        found = True
        yield fault
    if not found:
        yield ok(otherwise)
