"""The replay's results as a picture: a row for each load, and a column for each figure."""

from collections.abc import Callable, Mapping
from pathlib import Path

from matplotlib.figure import Figure

from bench.replay.results import Summary

_OURS, _OTHERS, _BROKEN = "#1a66c2", "#9aa3ad", "#c9402f"
_COLUMNS: dict[str, tuple[Callable[[Summary], float], str]] = {
    "Mean wait, minutes": (lambda summary: summary.mean_wait / 60, "{:.1f}"),
    "p95 wait, minutes": (lambda summary: summary.p95_wait / 60, "{:.1f}"),
    "Chips in use, %": (lambda summary: 100 * summary.chips_in_use, "{:.0f}"),
    "Broken jobs, %": (lambda summary: 100 * summary.broken / len(summary.states), "{:.1f}"),
}


def draw(summaries: Mapping[str, Mapping[str, Summary]], path: Path) -> None:
    heights = [len(row) + 0.5 for row in summaries.values()]
    figure = Figure(figsize=(11, 1 + 0.27 * sum(heights)), layout="constrained")
    grid = figure.subplots(
        len(summaries), len(_COLUMNS), sharex="col", sharey="row", squeeze=False, height_ratios=heights
    )
    for index, (load, row) in enumerate(summaries.items()):
        for column, (title, (figure_of, pattern)) in enumerate(_COLUMNS.items()):
            axes = grid[index, column]
            for place, (name, summary) in enumerate(row.items()):
                value = figure_of(summary)
                colour = _BROKEN if column == 3 else _OURS if name.startswith("toporoute") else _OTHERS
                hollow = summary.broken and column < 2
                axes.barh(place, value, color="white" if hollow else colour, edgecolor=colour, height=0.7)
                seeds = [wait / 60 for wait in summary.seed_means] if column == 0 else []
                axes.plot(seeds, [place] * len(seeds), ".", color="black", markersize=3)
                end = (max([value, *seeds]), place)
                axes.annotate(pattern.format(value), end, (4, 0), textcoords="offset points", va="center", fontsize=9)
            axes.set_title(title if index == 0 else "", loc="left", fontsize=10)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
            axes.tick_params(bottom=False, labelbottom=False, left=False)
            axes.margins(x=0.15)
        grid[index, 0].set_yticks(range(len(row)), list(row))
        grid[index, 0].set_ylabel(load, fontweight="bold")
        grid[index, 0].invert_yaxis()
    grid[0, 3].set_xlim(0, max(10, grid[0, 3].get_xlim()[1]))
    figure.align_ylabels()
    figure.supxlabel("Dots are seeds. A hollow bar leaves out broken jobs. Minutes are simulated.", fontsize=9)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)
