"""`toporoute setup`."""

import re
import shlex
from collections.abc import Callable
from typing import Any

import click
import msgspec

from webhook.cli import yaml_text
from webhook.cli.documents import UnusableInput, objects_in, read_documents
from webhook.cli.inputs import check_one_cluster, convert, with_api
from webhook.core.text import is_object_name, quoted
from webhook.core.tree import Json, get
from webhook.core.workloads.schema import typed
from webhook.tools import slice_setup
from webhook.tools.doctor.dynamic_slicing import SUB_SLICE_LEVELS, prerequisites, unlabelled
from webhook.tools.doctor.facts import (
    DEPLOYMENTS,
    JOBSET,
    KUEUE,
    ON_DEMAND_NODES,
    Controller,
    Survey,
    Unreadable,
    find_controller,
)
from webhook.tools.doctor.gathering import gather
from webhook.tools.slice_setup import SetupError, Size

_SOURCES = (ON_DEMAND_NODES, DEPLOYMENTS)
_LISTING = "kubectl get nodes,deployments,crds -A -o json"
_CRD = typed("Crd", {"spec": {"group": str, "versions[]": {"name": str, "served": bool}}})


def _checked(is_good: Callable[[str], object], advice: str) -> Callable[[click.Context, click.Parameter, Any], Any]:
    def check(_: click.Context, __: click.Parameter, given: Any) -> Any:
        for value in given if isinstance(given, tuple) else [given]:
            if value is not None and not is_good(value):
                raise click.BadParameter(f"{quoted(value)}: {advice}")
        return given

    return check


def _request_and_limit(_: click.Context, parameter: click.Parameter, text: str) -> tuple[str, str]:
    request, colon, limit = text.partition(":")
    limit = limit if colon else request
    least, most = slice_setup.amount(request), slice_setup.amount(limit)
    if not (least and most):
        raise click.BadParameter(
            f"{quoted(text)}: write a quantity above 0, or REQUEST:LIMIT, such as {parameter.default}"
        )
    if str(parameter.name).endswith("memory") and least < 2**20:
        raise click.BadParameter(f"{quoted(text)}: that is under a megabyte; give a unit, as in {parameter.default}")
    if least > most:
        raise click.BadParameter(f"{quoted(text)}: the request is above the limit; write REQUEST:LIMIT")
    return request, limit


def _size_options[Command: Callable[..., Any]](
    name: str, replicas: int | None, cpu: str, memory: str
) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for resource, default in (("memory", memory), ("cpu", cpu)):
            option = click.option(f"--{name}-{resource}", default=default, metavar="Q[:Q]", callback=_request_and_limit)
            command = option(command)
        return click.option(f"--{name}-replicas", type=click.IntRange(1, 99), metavar="N", default=replicas)(command)

    return decorate


_name = _checked(is_object_name, "write up to 63 lower-case letters, digits and hyphens")
_image = _checked(
    lambda image: re.fullmatch(r"[\w./:@-]+", image, re.ASCII) and slice_setup.is_pinned(image),
    "write an image with a digest, or a tag other than latest",
)
_duration = _checked(re.compile("(?=.*[1-9])([0-9]{1,5}[hms]){1,3}").fullmatch, "write a duration such as 60m or 1h30m")


@click.group()
def setup() -> None:
    """Print what to apply for an optional feature."""


@setup.command("dynamic-slicing", context_settings={"show_default": True})
@click.argument("manifest")
@click.option("--kubeconfig", metavar="FILE", help="Check a live cluster, and fit the output to it.")
@click.option("--cluster", metavar="FILE", help=f"The same, from `{_LISTING}`.")
@click.option("--patches", is_flag=True, help="Print only the commands that size Kueue and JobSet.")
@click.option("--name", default="dynamic-slicing", callback=_name, help="Of the queue and the other Kueue objects.")
@click.option("-n", "--namespace", multiple=True, default=["default"], callback=_name, help="Gets a queue. Repeatable.")
@click.option("--chips", type=click.IntRange(1, 10**9), metavar="N", default=1_000_000, help="The queue's TPU quota.")
@click.option("--sub-slices/--no-sub-slices", default=None, help="Slices under 4x4x4. Default: if the nodes allow it.")
@click.option("--image", callback=_image, help=f"Default: the manifest's, at {slice_setup.PINNED_TAG} if unpinned.")
@click.option("--activation-timeout", default="60m", callback=_duration, help="How long a slice may take to form.")
@click.option("--keep-secret-access", is_flag=True, help="Leave the controller its right to every Secret.")
@_size_options("controller", 1, "8:12", "16Gi:32Gi")
@_size_options("kueue", 3, "16", "64Gi")
@_size_options("jobset", None, "4", "16Gi")
def dynamic_slicing(
    manifest: str, kubeconfig: str | None, cluster: str | None, sub_slices: bool | None, **options: Any
) -> None:
    """Print the slice controller and a Kueue queue for tpu7x dynamic slicing.

    MANIFEST is Google's manifest for the slice controller, or - for standard input. Nothing is applied: pipe the
    output to `kubectl apply --server-side -f -`. Q[:Q] is a request and a limit; one quantity sets both.
    """

    def size(name: str) -> Size:
        return Size(*(options[f"{name}_{part}"] for part in Size.__struct_fields__))

    try:
        objects = slice_setup.controller_objects(
            _read_manifest(manifest),
            image=options["image"],
            size=size("controller"),
            activation_timeout=options["activation_timeout"],
            narrow_secrets=not options["keep_secret_access"],
        )
    except SetupError as error:
        raise UnusableInput(f"{manifest}: {error}") from error
    if survey := _read_cluster(cluster, kubeconfig):
        try:
            controllers, sub_slices = _fit(survey, sub_slices)
        except Unreadable as error:
            raise UnusableInput(f"{error}; ask for the right to {error.right}, or name no cluster") from error
    else:
        _warn("no cluster was named, so Kueue and JobSet are assumed to be installed under their usual names")
        controllers = {
            name: Controller(f"{name}-system", f"{name}-controller-manager", "manager", version="", ready=True)
            for name in (KUEUE.name, JOBSET.name)
        }
    commands = "".join(_patch_command(controller, size(name), kubeconfig) for name, controller in controllers.items())
    if options["patches"]:
        click.echo(commands, nl=False)
        return
    objects += slice_setup.queue_objects(
        options["name"], options["namespace"], chips=options["chips"], sub_slices=bool(sub_slices)
    )
    notes = f"Then size Kueue and JobSet. --patches prints these alone.\n{commands}" if commands else ""
    comments = "".join(f"# {line}\n" for line in notes.splitlines())
    click.echo("---\n".join(map(yaml_text.dump, objects)) + comments, nl=False)


def _read_manifest(path: str) -> list[Json]:
    """Kueue's objects are left out, so that this command's own output can be given back to it."""
    objects = []
    for document in read_documents([path]):
        for value in objects_in(document):
            convert(value, slice_setup.ManifestFields, document.source)
            if value.get("apiVersion") != KUEUE.api_version:
                objects.append(value)
    return objects


def _read_cluster(cluster: str | None, kubeconfig: str | None) -> Survey | None:
    if check_one_cluster(cluster, kubeconfig, required=False):
        from webhook.cluster.survey import survey

        return with_api(kubeconfig, lambda api: survey(api, _SOURCES))
    if cluster is None:
        return None
    types = {"CustomResourceDefinition": _CRD, **{source.kind: source.fields for source in _SOURCES}}
    found: dict[str, Any] = {kind: [] for kind in types}
    for document in read_documents([cluster]):
        for value in objects_in(document):
            if (kind := str(value.get("kind"))) in types:
                found[kind].append(convert(value, types[kind], document.source))
    served = frozenset(
        f"{get(crd, ('spec', 'group'))}/{version.get('name')}"
        for crd in found.pop("CustomResourceDefinition")
        for version in get(crd, ("spec", "versions")) or ()
        if version.get("served")
    )
    if not served:
        raise UnusableInput(
            f"{cluster}: it holds no CRDs, so it cannot show Kueue and JobSet; make it with `{_LISTING}`"
        )
    return gather(lambda source: found[source.kind], _SOURCES, served)


def _fit(survey: Survey, sub_slices: bool | None) -> tuple[dict[str, Controller], bool]:
    """The controllers to size, and whether to offer sub-slices."""
    missing = [
        f"{each.title} ({each.api_version})" for each in (KUEUE, JOBSET) if each.api_version not in survey.served
    ]
    if missing:
        raise click.ClickException(f"the cluster lacks {' and '.join(missing)}; install or upgrade, and run this again")
    nodes = survey.on_demand_nodes()
    if sub_slices is None:
        # Kueue cannot see a node that lacks a level's label.
        sub_slices = bool(nodes) and not any(unlabelled(nodes, SUB_SLICE_LEVELS))
    levels = slice_setup.topology_levels(sub_slices=sub_slices)
    for finding in (*prerequisites(survey, sub_slices=sub_slices), *unlabelled(nodes, levels)):
        _warn(f"{finding.message}; {finding.fix}")
    controllers = {}
    for project in (KUEUE, JOBSET):
        if controller := find_controller(survey, project):
            controllers[project.name] = controller
        else:
            _warn(f"no Deployment runs an image named {project.name}, so there is no patch to size {project.title}")
    return controllers, sub_slices


def _patch_command(controller: Controller, size: Size, kubeconfig: str | None) -> str:
    patch = msgspec.json.encode(slice_setup.sizing_patch(controller, size)).decode()
    flags = [*([f"--kubeconfig={kubeconfig}"] if kubeconfig else []), f"--namespace={controller.namespace}"]
    return shlex.join(["kubectl", *flags, "patch", f"deployment/{controller.name}", "--patch", patch]) + "\n"


def _warn(message: str) -> None:
    click.echo(f"Warning: {message}", err=True)
