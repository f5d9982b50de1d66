"""`toporoute status`."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

import click
import msgspec

from webhook.cli.inputs import cluster_options, load_store
from webhook.cli.tables import aligned, span_text
from webhook.core.placement.life import SETTLE_SECONDS
from webhook.core.render.words import few
from webhook.core.text import shown
from webhook.core.tree import Json
from webhook.tools.status import Standing, merged, standings


@click.command()
@cluster_options
@click.option("-n", "--namespace", help="Show only this namespace. By default, all are shown.")
@click.option("-A", "--all-namespaces", is_flag=True, expose_value=False, hidden=True)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
def status(cluster: str | None, kubeconfig: str | None, namespace: str | None, output: str) -> None:
    """Show what runs on which choice, and who waits, behind whom and why."""
    store = load_store(cluster, kubeconfig, required=True)
    assert store
    now = settled_time()
    rows = merged(each for _, each in standings(store.snapshot(), now) if namespace in (None, each.namespace))
    if output == "json":
        click.echo(msgspec.json.format(msgspec.json.encode({"workloads": list(map(_as_json, rows))})))
    elif rows:
        click.echo("\n".join(_lines(rows)))
    else:
        click.echo(
            f"No routed workload is running or waiting{f' in namespace {shown(namespace)}' if namespace else ''}."
        )


def settled_time() -> float:
    """Every pod has only just been read, and would otherwise be taken for one that has only just changed."""
    return time.time() + SETTLE_SECONDS + 0.1


def age_text(since: float) -> str:
    return span_text(max(0.0, time.time() - since))


def _as_json(row: Standing) -> Json:
    fields: Json = msgspec.to_builtins(row)
    return fields | {"since": datetime.fromtimestamp(min(max(row.since, 0), 2**35), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}


def _lines(rows: list[Standing]) -> Iterator[str]:
    placed, waiting = ([row for row in rows if (row.state == "waiting") is waits] for waits in (False, True))
    if placed:
        header = ("NAMESPACE", "WORKLOAD", "CHIPS", "STATE", "FOR", "CHOICE", "POOLS")
        cells = [(*_named(row), row.state, age_text(row.since), _choice(row), few(row.pools) or "-") for row in placed]
        yield from _with_reasons(aligned([header, *cells]), placed)
    if waiting:
        yield from [""] if placed else ()
        queued = [(str(row.position), *_named(row), age_text(row.since), few(row.behind) or "-") for row in waiting]
        yield from _with_reasons(
            aligned([("LINE", "NAMESPACE", "WORKLOAD", "CHIPS", "WAITED", "BEHIND"), *queued]), waiting
        )


def _with_reasons(lines: list[str], rows: list[Standing]) -> Iterator[str]:
    yield lines[0]
    for line, row in zip(lines[1:], rows, strict=True):
        yield from (line, f"      {row.reason}") if row.reason else (line,)


def _named(row: Standing) -> tuple[str, str, str]:
    replicas = f" ×{row.gangs}" if row.gangs > 1 else ""
    return shown(row.namespace), f"{shown(row.kind)}/{shown(row.name)}{replicas}", str(row.chips)


def _choice(row: Standing) -> str:
    lent = ("borrowed, reclaimable" if row.reclaimable else "borrowed") if row.borrows else ""
    notes = ", ".join(filter(None, (f"choice {row.rank}" if row.rank else "", lent)))
    return f"{row.choice or '-'} ({notes})" if notes else row.choice or "-"
