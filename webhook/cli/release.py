"""`toporoute release`."""

import os
import sys
from typing import TYPE_CHECKING

import click

from webhook.cli.documents import UnusableInput
from webhook.cli.inputs import with_api
from webhook.core import names

if TYPE_CHECKING:
    from webhook.cluster.api import Api

_STILL_INSTALLED = (
    "toporoute is still installed, so new pods will wait for it again. To remove it from their path:\n"
    f"  kubectl delete mutatingwebhookconfiguration,validatingwebhookconfiguration {names.CONFIGURATION}\n"
    "and run this again."
)


@click.command()
@click.option("--kubeconfig", metavar="FILE", help="The cluster. Inside a cluster, the default is that cluster.")
@click.option("--only-if-uninstalled", is_flag=True, help="Do nothing while the webhook configuration exists.")
def release(kubeconfig: str | None, only_if_uninstalled: bool) -> None:
    """Let go of every pod that waits for toporoute, and name the workloads that must be recreated.

    Pods that are running are not touched. Run it after removing the webhook, or when it is down for long.
    """
    if not (kubeconfig or "KUBERNETES_SERVICE_HOST" in os.environ):
        raise UnusableInput("name a cluster: --kubeconfig FILE, such as ~/.kube/config")
    sys.exit(with_api(kubeconfig or None, lambda api: _release(api, only_if_uninstalled)))


def _release(api: Api, only_if_uninstalled: bool) -> int:
    from webhook.cluster.releasing import is_installed, release_all
    from webhook.tools.release import Leftover

    installed = is_installed(api)
    if installed and only_if_uninstalled:
        click.echo("toporoute is installed, so nothing was done.")
        return 0
    lifted = deleted = failed = 0
    left: set[Leftover] = set()
    for step, objection in release_all(api):
        if isinstance(step, Leftover):
            left.add(step)
        elif objection:
            failed += 1
            click.echo(
                f"Could not release pod {step.member.who.subject.namespace}/{step.member.name}: {objection}", err=True
            )
        else:
            lifted, deleted = lifted + bool(step.patch), deleted + (not step.patch)
    click.echo(f"Gates lifted: {lifted}. Waiting pods deleted, for their controllers to make again: {deleted}.")
    for leftover in sorted(left):
        click.echo(f"Recreate {leftover.title}: {leftover.why}.")
    if installed:
        click.echo(f"Warning: {_STILL_INSTALLED}", err=True)
    return 1 if failed else 0
