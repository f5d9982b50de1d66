"""`toporoute doctor`."""

import sys
from collections import Counter

import click
import msgspec

from webhook.cli.documents import UnusableInput
from webhook.cli.inputs import has_usual_cluster, with_api
from webhook.core.text import is_object_name, quoted

_COLOURS = {"ok": "green", "unknown": "blue", "warning": "yellow", "failed": "red"}


@click.command()
@click.option("--kubeconfig", metavar="FILE", help="The cluster to check.")
@click.option("-n", "--namespace", help="Where to try dry runs. Default: the context's namespace, or `default`.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
def doctor(kubeconfig: str | None, namespace: str | None, output: str) -> None:
    """Check a cluster's installation, and say how to fix it.

    It changes nothing. Exit status 1 means that a check failed; one that you lack the rights for is `unknown`.
    """
    # Imported here, so that `toporoute --help` does not load the client.
    from webhook.cluster.survey import diagnose

    if not (kubeconfig or has_usual_cluster()):
        raise UnusableInput("name a cluster with --kubeconfig FILE, such as ~/.kube/config")
    if namespace is not None and not is_object_name(namespace):
        raise UnusableInput(f"--namespace {quoted(namespace)}: write up to 63 lower-case letters, digits and hyphens")
    findings = with_api(kubeconfig or None, lambda api: diagnose(api, namespace))
    counts = Counter(finding.status for _, finding in findings)
    if output == "json":
        rows = [{"check": check, **msgspec.structs.asdict(finding)} for check, finding in findings]
        click.echo(msgspec.json.format(msgspec.json.encode({"findings": rows})))
    else:
        for check, finding in findings:
            status = click.style(f"{finding.status:9}", fg=_COLOURS[finding.status])
            click.echo(f"{status}{check:17}{_one_line(finding.message)}")
            if finding.fix:
                click.echo(f"{'fix: ':>31}{_one_line(finding.fix)}")
        click.echo("\n" + ", ".join(f"{count} {status}" for status, count in sorted(counts.items())))
    sys.exit(1 if counts["failed"] else 0)


def _one_line(text: str) -> str:
    """Other webhooks' messages may hold line breaks and terminal codes."""
    return "".join(character if character.isprintable() else " " for character in text)
