"""`toporoute slurm`."""

from collections.abc import Iterator

import click

from webhook.cli.documents import UnusableInput, objects_in, read_documents
from webhook.cli.inputs import check_one_cluster, convert, with_api
from webhook.core.inventory.nodes import Node, NodeFields, read_node
from webhook.core.text import quoted
from webhook.tools.slurm import files, node_names
from webhook.tools.slurm.instances import InstanceFields, is_instance, read_instance
from webhook.tools.slurm.layout import UNLOCATED, Layout, LayoutError, arrange

_LISTINGS = "`kubectl get nodes -o json` or `gcloud compute instances list --format=json`"


@click.command()
@click.option("--cluster", metavar="FILE", help=f"The output of {_LISTINGS}.")
@click.option("--kubeconfig", metavar="FILE", help="Read a live cluster's nodes.")
@click.option("--slurm-version", required=True, metavar="V", help="Such as 25.05, or what `slurmctld -V` prints.")
@click.option("--cluster-name", metavar="NAME", help="Keep only nodes named NAME-NODESET-SUFFIX. Needs --nodeset.")
@click.option("--nodeset", "nodesets", multiple=True, metavar="NODESET", help="A nodeset of that cluster. Repeatable.")
def slurm(
    cluster: str | None, kubeconfig: str | None, slurm_version: str, cluster_name: str | None, nodesets: tuple[str, ...]
) -> None:
    """Print Slurm's topology file for the same racks.

    Slurm 25.05 and later get topology.yaml, with a tree and a block for each NVLink domain.
    Earlier versions get topology.conf, with the tree alone.
    """
    version = files.read_version(slurm_version)
    if version is None:
        raise UnusableInput(f"{quoted(slurm_version)} is not a Slurm version; write 25.05, or paste `slurmctld -V`")
    _check_names(cluster_name, nodesets)
    nodes = _read_nodes(cluster, kubeconfig)
    if cluster_name:
        nodes = _members(nodes, cluster_name, nodesets)
    try:
        layout = arrange(nodes)
    except LayoutError as error:
        raise UnusableInput(str(error)) from error
    as_yaml = version >= files.FIRST_WITH_YAML
    for warning in _warnings(layout, as_yaml):
        click.echo(f"Warning: {warning}", err=True)
    click.echo(files.topology_yaml(layout) if as_yaml else files.topology_conf(layout), nl=False)


def _check_names(cluster_name: str | None, nodesets: tuple[str, ...]) -> None:
    if (cluster_name is None) != (not nodesets):
        raise UnusableInput("give --cluster-name and --nodeset together: a name with hyphens is ambiguous without both")
    if cluster_name is not None and not node_names.is_cluster_name(cluster_name):
        raise UnusableInput(
            f"--cluster-name {quoted(cluster_name)}: write a lower-case letter, then up to 19 more, digits or hyphens"
        )
    for nodeset in nodesets:
        if not node_names.is_nodeset_name(nodeset):
            raise UnusableInput(f"--nodeset {quoted(nodeset)}: write letters, digits and hyphens, one name an option")


def _read_nodes(cluster: str | None, kubeconfig: str | None) -> list[Node]:
    if check_one_cluster(cluster, kubeconfig, required=True):
        from webhook.cluster.survey import read_nodes

        nodes = with_api(kubeconfig, read_nodes)
    else:
        nodes = list(_nodes_in(str(cluster)))
    if not nodes:
        raise UnusableInput(f"{cluster or kubeconfig or 'this cluster'}: it has no nodes; check it with {_LISTINGS}")
    return nodes


def _nodes_in(path: str) -> Iterator[Node]:
    for document in read_documents([path]):
        for value in objects_in(document):
            if value.get("kind") == "Node":
                yield read_node(convert(value, NodeFields, document.source))
            elif is_instance(value):
                yield read_instance(convert(value, InstanceFields, f"{document.source}: {quoted(value.get('name'))}"))


def _members(nodes: list[Node], cluster_name: str, nodesets: tuple[str, ...]) -> list[Node]:
    parsed = [(node, name) for node in nodes if (name := node_names.parse(node.name, cluster_name, nodesets))]
    unused = sorted(set(nodesets) - {name.nodeset for _, name in parsed})
    patterns = " or ".join(f"{cluster_name}-{nodeset}-SUFFIX" for nodeset in unused)
    if not parsed:
        example = quoted(min(node.name for node in nodes))
        raise UnusableInput(f"no node is named {patterns}; check --cluster-name and --nodeset against {example}")
    if unused:
        click.echo(f"Warning: no node is named {patterns}", err=True)
    return [node for node, _ in parsed]


def _warnings(layout: Layout, as_yaml: bool) -> Iterator[str]:
    if layout.unlocated:
        yield f"no location for {_some(layout.unlocated)}, listed under `{UNLOCATED}`; a starting VM gets one later"
    if layout.blocks and not as_yaml:
        yield "NVLink domains are only leaf switches, so a job may span two; blocks need Slurm 25.05"
    elif layout.blocks and layout.outside_blocks:
        yield (
            f"no NVLink domain for {_some(layout.outside_blocks)}, so the tree is the default; "
            f"set Topology={files.BLOCKS} on each NVLink partition"
        )


def _some(nodes: list[str]) -> str:
    return nodes[0] if len(nodes) == 1 else f"{nodes[0]} and {len(nodes) - 1} more"
