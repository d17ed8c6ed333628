"""Learning curves of groups of runs, with a band across seeds."""

import itertools
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.errors import InputError
from tfrl.runtime import files
from tfrl.sweeps.comparison import Group
from tfrl.sweeps.intervals import bootstrap

_MOST_POINTS = 200
_MOST_TASKS = 20
# Runs that collect whole episodes end a few steps apart.
_SLACK = 1.02
_DASHES = ("-", "--", ":")


def band(group: Group, metric: str) -> np.ndarray:
    """Rows of steps, interquartile mean, low and high, each from the runs that got that far."""
    curves = []
    for run in group.runs.values():
        points = [(row["steps"], row.get(metric, np.nan)) for row in run.read_metrics()]
        if known := [point for point in points if np.isfinite(point[1])]:
            curves.append(np.transpose(known))
    if not curves:
        return np.empty((0, 4))
    longest = max((steps for steps, _ in curves), key=lambda steps: steps[-1])
    chosen = np.linspace(0, len(longest) - 1, min(len(longest), _MOST_POINTS)).round().astype(int)
    rows = []
    for step in longest[chosen]:
        present = (
            curve for curve in curves if curve[0, 0] / _SLACK <= step <= curve[0, -1] * _SLACK
        )
        rows.append((step, *bootstrap([np.interp(step, *curve) for curve in present])))
    return np.array(rows)


def draw_comparison(groups: Sequence[Group], metric: str, top: int, path: Path) -> None:
    """One panel a task, with its first `top` groups."""
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path} needs a picture's suffix, such as .png, .svg or .pdf.")
    files.refuse_unsigned(path)
    panels = {task: list(some) for task, some in itertools.groupby(groups, lambda each: each.task)}
    if len(panels) > _MOST_TASKS:
        raise InputError(f"A picture holds at most {_MOST_TASKS} tasks, not {len(panels)}.")
    heights = [3.8 + 0.2 * min(len(members), top) for members in panels.values()]
    figure = Figure(figsize=(8, sum(heights)), layout="constrained")
    column = figure.subplots(len(panels), squeeze=False)[:, 0]
    for axes, (task, members) in zip(column, panels.items(), strict=True):
        _draw_panel(axes, members[:top], metric)
        cut = f" (best {top} of {len(members)})" if len(members) > top else ""
        axes.set_title(task + cut, parse_math=False)
    if not any(axes.lines for axes in column):
        runs = (run for group in groups for run in group.runs.values())
        logged = {name for run in runs for row in run.read_metrics()[:1] for name in row}
        others = ", ".join(sorted(logged - {metric})) or "nothing yet"
        raise InputError(f"No run has values of {metric!r}. They log: {others}.")
    # The other formats hold no metadata, and so are never replaced.
    can_sign = path.suffix.lower() in (".png", ".svg", ".pdf", ".ps", ".eps")
    signed: dict[str, Any] = {"metadata": {"Creator": files.SIGNATURE}} if can_sign else {}
    with files.staged(path) as draft:
        figure.savefig(draft, dpi=120, **signed)


def _draw_panel(axes: Axes, groups: Sequence[Group], metric: str) -> None:
    for index, group in enumerate(groups):
        steps, middle, low, high = band(group, metric).T
        if len(steps):
            seeds = f"{len(group.runs)} seed{'s' * (len(group.runs) > 1)}"
            label = textwrap.fill(f"{group.label} ({seeds})", 100)
            color, dashes = f"C{index % 10}", _DASHES[index // 10 % len(_DASHES)]
            axes.plot(steps, middle, color=color, linestyle=dashes, marker=".", label=label)
            axes.fill_between(steps, low, high, color=color, alpha=0.15, linewidth=0)
    axes.set_xlabel("steps")
    axes.set_ylabel(f"{metric}, IQM with 95% interval", parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    if axes.lines:
        legend = axes.legend(
            loc="upper left", bbox_to_anchor=(0, -0.15), frameon=False, fontsize="small"
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
