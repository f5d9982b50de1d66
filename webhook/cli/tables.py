"""Figures and rows as people read them."""

from collections.abc import Sequence

import click


def aligned(rows: Sequence[Sequence[str]], numbers: bool = False) -> list[str]:
    """The first row is the header. With `numbers`, every column but the first is set to the right."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    header, *lines = (
        "  ".join(
            cell.rjust(width) if numbers and column else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
    return [click.style(header, dim=True), *lines]


def span_text(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} s"
