"""`toporoute hosts`."""

import click

from webhook.core.providers.gke import hardware
from webhook.core.text import quoted

_COUNT = click.IntRange(1, 1_000_000)


@click.command()
@click.argument("topology")
@click.option("--slices", type=_COUNT, default=1, show_default=True, help="How many slices of that shape.")
@click.option(
    "--chips-per-host", type=_COUNT, default=hardware.MULTI_HOST_CHIPS, show_default=True, help="8 for a one-host 2x4."
)
def hosts(topology: str, slices: int, chips_per_host: int) -> None:
    """Print the hosts (numNodes) of a TPU topology.

    TOPOLOGY is a shape such as 2x4 or 4x4x4.
    """
    shape = hardware.clean_shape(topology.strip())
    if shape is None:
        raise click.UsageError(f"{quoted(topology)} is not a topology; {hardware.SHAPE_HELP}")
    chips = hardware.chips_in(shape)
    if chips > chips_per_host and chips % chips_per_host:
        raise click.UsageError(
            f"{shape} has {chips} chips, which do not divide into hosts of {chips_per_host}; "
            "check the topology and --chips-per-host"
        )
    click.echo(slices * hardware.hosts_in(shape, chips_per_host))
