"""Checks of the webhook's own configurations and certificate."""

from collections.abc import Iterator

from msgspec import Struct

from webhook.core.names import CONFIGURATION
from webhook.core.tree import Json, get
from webhook.tools.doctor.facts import (
    DEPLOYMENTS,
    MUTATING,
    VALIDATING,
    Refusal,
    Survey,
    Unreadable,
    containers_of,
    name_of,
)
from webhook.tools.doctor.findings import Finding, failed, ok, unless_faulty, warning
from webhook.tools.doctor.probes import INSTALL, LOOK_AT_PODS

SLICE_CONTROLLER = "slice-controller"
# Renewal is due at 30 days, so by now it has been failing for a fortnight.
_OVERDUE_DAYS = 15
_WHO_RENEWS = f"the webhook repairs this when it runs (`{LOOK_AT_PODS}`); with cert-manager, look at its Certificate"


class Certificate(Struct, frozen=True):
    """The serving certificate in the webhook's Secret."""

    secret: str  # Namespace and name.
    problem: Refusal | None = None  # Why there is none to judge. The fields below then mean nothing.
    days_left: float = 0
    names: tuple[str, ...] = ()
    distrusted_by: tuple[str, ...] = ()  # Hooks whose caBundle has no current CA that signed it.


def our_hooks(survey: Survey) -> list[Json]:
    found = (survey.named(source).get(CONFIGURATION, {}) for source in (MUTATING, VALIDATING))
    return [hook for configuration in found for hook in configuration.get("webhooks") or ()]


def certificate_secret(survey: Survey) -> str | None:
    """The namespace and name of the Secret that the webhook's Deployment keeps or mounts."""
    for deployment in survey.of(DEPLOYMENTS):
        if name_of(deployment) == "toporoute":
            args = [arg for container in containers_of(deployment) for arg in container.get("args") or ()]
            volumes = get(deployment, ("spec", "template", "spec", "volumes")) or ()
            kept = [arg.partition("=")[2] for arg in args if arg.startswith("--cert-secret=")]
            if name := next(filter(None, (*kept, *(get(each, ("secret", "secretName")) for each in volumes))), None):
                return f"{deployment['metadata']['namespace']}/{name}"
    return None


def order(survey: Survey) -> Iterator[Finding]:
    for source in (MUTATING, VALIDATING):
        if CONFIGURATION not in survey.named(source):
            yield failed(f"there is no {source.kind} {CONFIGURATION}", INSTALL)
    # Mutating webhooks run in the order of their configurations' names.
    configurations = sorted(survey.named(MUTATING))
    if CONFIGURATION in configurations:
        related = [
            name for name in configurations if name == CONFIGURATION or _is_kueue(name) or SLICE_CONTROLLER in name
        ]
        yield from unless_faulty(_out_of_order(related), f"mutating order: {', then '.join(related)}")


def _is_kueue(name: str) -> bool:
    return "kueue" in name and SLICE_CONTROLLER not in name


def _out_of_order(configurations: list[str]) -> Iterator[Finding]:
    for name in configurations:
        if SLICE_CONTROLLER in name and name < CONFIGURATION:
            yield failed(
                f"{name} runs before {CONFIGURATION}, so it never sees the slices that toporoute asks for",
                f"install it under Google's name, which starts with {SLICE_CONTROLLER}-",
            )
        elif _is_kueue(name) and name > CONFIGURATION:
            yield warning(
                f"{name} runs after {CONFIGURATION}, so a workload in a default queue is routed as if it had none",
                "install Kueue under a name that starts with kueue-, or put a queue label on every workload",
            )


def certificate(survey: Survey, found: Certificate | None) -> Iterator[Finding]:
    hooks = our_hooks(survey)
    empty = [hook["name"] for hook in hooks if not hook["clientConfig"].get("caBundle")]
    if empty:
        yield failed(f"caBundle is empty for {', '.join(empty)}", _WHO_RENEWS)
    if found is None:
        survey.of(DEPLOYMENTS)  # Raises if they could not be read, which is not the same as absent.
        yield failed("no Deployment toporoute names a certificate Secret", INSTALL)
    elif found.problem and found.problem.status != 404:
        raise Unreadable(f"get the Secret {found.secret}", found.problem)
    elif found.problem:
        yield failed(f"the Secret {found.secret} holds no certificate: {found.problem.message}", _WHO_RENEWS)
    elif faults := list(_certificate_faults(found, [hook for hook in hooks if hook["name"] not in empty])):
        yield from faults
    elif not empty:
        yield ok(f"the certificate in {found.secret} is good for {found.days_left:.0f} more days")


def _certificate_faults(found: Certificate, hooks: list[Json]) -> Iterator[Finding]:
    subject = f"the certificate in {found.secret}"
    if found.days_left <= 0:
        yield failed(f"{subject} has expired", _WHO_RENEWS)
    elif found.days_left < _OVERDUE_DAYS:
        yield warning(f"{subject} expires in {found.days_left:.0f} days, and has not been renewed", _WHO_RENEWS)
    if distrusting := [hook["name"] for hook in hooks if hook["name"] in found.distrusted_by]:
        yield failed(f"{subject} is signed by no current CA in the caBundle of {', '.join(distrusting)}", _WHO_RENEWS)
    services = (hook["clientConfig"].get("service") for hook in hooks)
    for name in sorted({f"{each['name']}.{each['namespace']}.svc" for each in services if each} - set(found.names)):
        yield failed(f"{subject} does not name {name}", "issue it again with that DNS name")
