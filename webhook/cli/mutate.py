"""`toporoute mutate`."""

import sys
from typing import Any

import click
import msgspec

from webhook.cli import yaml_text
from webhook.cli.admitting import Admitted, admission_options, admit
from webhook.cli.documents import Document, is_list, title
from webhook.core.tree import Json


@click.command()
@admission_options
@click.option(
    "-o",
    "--output",
    type=click.Choice(["yaml", "json", "patch"]),
    default="yaml",
    show_default=True,
    help="`patch` prints one JSON patch a line, one for each admitted workload.",
)
def mutate(output: str, **inputs: Any) -> None:
    """Print workloads as the webhook would admit them.

    Other documents pass through. A denied workload is left out, with the reasons on standard error.
    FILE may be a folder, or - for standard input.
    """
    chunks: list[bytes] = []
    everything: list[Any] = []
    denied = False
    for document, results in admit("mutate", **inputs):
        kept = []
        for result in results:
            faults = result.decision.faults if result.decision else []
            for label, lines in (("warning", result.remarks), ("denied", faults)):
                for line in lines:
                    click.echo(f"{document.source}: {title(result.before)}: {label}: {line}", err=True)
            denied |= bool(faults)
            if not faults:
                kept.append(result)
        if output == "patch":
            chunks += [msgspec.json.encode(each.decision.patch) + b"\n" for each in kept if each.decision]
        elif (value := _reassembled(document, kept)) is None:
            continue
        elif output == "json":
            everything.append(value)
        else:
            chunks.append(
                (b"---\n" if chunks else b"") + yaml_text.dump(value, document.value, document.spelling).encode()
            )
    if everything:
        chunks.append(msgspec.json.format(msgspec.json.encode(_as_one(everything))) + b"\n")
    # Only now: a file that cannot be read must not leave half of the output to be applied.
    sys.stdout.buffer.writelines(chunks)
    sys.stdout.flush()
    sys.exit(1 if denied else 0)


def _reassembled(document: Document, kept: list[Admitted]) -> Any:
    items = [result.after for result in kept]
    if is_list(document.value):
        return {**document.value, "items": items}
    return items if isinstance(document.value, list) else next(iter(items), None)


def _as_one(values: list[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    items: list[Json] = []
    for value in values:
        items += value["items"] if is_list(value) else value if isinstance(value, list) else [value]
    return {"apiVersion": "v1", "kind": "List", "items": items}
