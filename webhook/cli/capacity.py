"""`toporoute capacity`."""

from collections.abc import Iterator
from itertools import groupby

import click
import msgspec

from webhook.cli.inputs import cluster_options, load_store
from webhook.core.text import shown
from webhook.tools.capacity import HostState, Pool, pools

_FREE, _PART, _BUSY, _DOWN = (
    click.style(mark, fg=colour) for mark, colour in (("□", "green"), ("◧", "yellow"), ("■", "blue"), ("×", "red"))
)
_HOSTS_A_LINE = 36


@click.command()
@cluster_options
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--color/--no-color", default=None, help="Default: colour on a terminal.")
def capacity(cluster: str | None, kubeconfig: str | None, output: str, color: bool | None) -> None:
    """Show the accelerator pools, their slices and the room in them."""
    store = load_store(cluster, kubeconfig, required=True)
    found = pools(store.inventory.room) if store else []
    if output == "json":
        click.echo(msgspec.json.format(msgspec.json.encode({"pools": found})))
    elif found:
        click.echo("\n".join(_picture(found)), color=color)
    else:
        click.echo("No node has TPUs or GPUs.")


def _picture(found: list[Pool]) -> Iterator[str]:
    rows = [("POOL", "TOPOLOGY", "CHIPS FREE", "ROOM FOR")] + [
        (
            shown(pool.name) if pool.name else "(no pool)",
            shown(pool.topology) if pool.topology else "-",
            f"{pool.free_chips} of {pool.chips}",
            " or ".join(f"{count} × {shape}" for shape, count in pool.room.items()) or "-",
        )
        for pool in found
    ]
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    header, *lines = (
        "  " + "".join(f"{cell:{width + 2}}" for cell, width in zip(row, widths, strict=True)) for row in rows
    )
    yield click.style(header + "HOSTS", dim=True)
    for accelerator, group in groupby(zip(found, lines, strict=True), lambda pair: pair[0].accelerator):
        yield click.style(shown(accelerator), bold=True)
        for pool, line in group:
            for start in range(0, len(pool.hosts), _HOSTS_A_LINE):
                parts = groupby(pool.hosts[start : start + _HOSTS_A_LINE], lambda host: host.part)
                yield (" " * len(line) if start else line) + " ".join("".join(map(_mark, hosts)) for _, hosts in parts)
    yield ""
    yield f"{_FREE} free  {_PART} partly used  {_BUSY} used  {_DOWN} unschedulable  (grouped by sub-slice or subblock)"


def _mark(host: HostState) -> str:
    if not host.usable:
        return _DOWN
    return _FREE if host.free_chips == host.chips else _PART if host.free_chips else _BUSY
