"""`toporoute explain`."""

import difflib
import re
import sys
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import click

from webhook.cli import yaml_text
from webhook.cli.admitting import Admitted, admission_options, admit
from webhook.cli.documents import title
from webhook.core import names
from webhook.core.decision import Decision, Verdict

_MARKS = {
    "chosen": ("✔", "green"),
    "has room": ("○", "green"),
    "listed": ("○", "cyan"),
    "no room": ("✘", "yellow"),
    "dropped": ("✘", "yellow"),
    "refused": ("✘", "red"),
}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_MAX_VERDICTS = 24  # For one template: `*` can stand for hundreds of shapes.
_RECORDS = {names.APPLIED: "a record of these changes", names.WISH: "what its gang needs", names.SEAT: "its booking"}
_RECORD = re.compile(rf"({'|'.join(map(re.escape, _RECORDS))}): .*")


@click.command()
@admission_options
@click.option("--color/--no-color", default=None, help="Default: colour on a terminal.")
def explain(color: bool | None, **inputs: Any) -> None:
    """Show each alternative with its verdict, then the diff.

    With --cluster or --kubeconfig the verdicts say what is free now. FILE may be a folder, or - for standard input.
    """
    workloads = denied = 0
    for document, results in admit("explain", **inputs):
        for result in results:
            if result.decision:
                heading = click.style(title(result.before), bold=True) + click.style(f"  {document.source}", dim=True)
                lines = [*([""] if workloads else []), heading, *_lines(result, result.decision)]
                click.echo("\n".join(lines), color=color)
                workloads += 1
                denied += not result.decision.allowed
    if not workloads:
        click.echo("There is no workload in the input, so nothing would be changed.")
    sys.exit(1 if denied else 0)


def _lines(result: Admitted, decision: Decision) -> Iterator[str]:
    for template, verdicts in groupby(decision.verdicts, lambda verdict: verdict.template):
        if template != result.before["kind"]:
            yield f"  {template}"
        yield from _verdict_lines(list(verdicts))
    for remark in result.remarks:
        yield f"  {click.style('Warning:', fg='yellow')} {remark}"
    for fault in decision.faults:
        yield f"  {click.style('Denied:', fg='red', bold=True)} {fault}"
    if decision.patch:
        if decision.summary:
            yield f"  {click.style('Decision:', bold=True)} {decision.summary}"
        yield ""
        yield from _diff(result)
    elif decision.allowed:
        yield f"  Admitted unchanged{_why_unchanged(result, decision)}."


def _why_unchanged(result: Admitted, decision: Decision) -> str:
    metadata = result.before.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    if isinstance(annotations, dict) and (earlier := annotations.get(names.DECISION)):
        return f". It was routed before: {str(earlier)!r}"
    if decision.verdicts or result.policy:
        return ""
    return f": it has no policy, and nothing under metadata.annotations asks for {names.ASK_TOPOLOGY} or the like"


def _verdict_lines(verdicts: list[Verdict]) -> Iterator[str]:
    shown = verdicts[:_MAX_VERDICTS]
    width = max(len(verdict.choice) for verdict in shown)
    for verdict in shown:
        mark, colour = _MARKS[verdict.status]
        head = click.style(f"{mark} {verdict.choice:{width}}  {verdict.status:8}", fg=colour)
        yield f"    {head}  {verdict.reason}" if verdict.reason else f"    {head}"
    if len(verdicts) > len(shown):
        yield f"    and {len(verdicts) - len(shown)} more"


def _diff(result: Admitted) -> Iterator[str]:
    before, after = (yaml_text.dump(value).splitlines() for value in (result.before, result.after))
    after = [_RECORD.sub(lambda found: f"{found[1]}: ({_RECORDS[found[1]]})", line) for line in after]
    for line in list(difflib.unified_diff(before, after, lineterm="", n=2))[2:]:
        yield "  " + click.style("..." if line.startswith("@") else line, fg=_DIFF_COLOURS.get(line[0]))
