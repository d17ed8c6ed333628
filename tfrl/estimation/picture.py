"""One picture of an estimate: the returns side by side, and how far the policy strays."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tfrl.errors import InputError
from tfrl.estimation.methods import MOST_STRAYED
from tfrl.runtime import files


def check_destination(path: str | os.PathLike[str]) -> Path:
    destination = Path(path).expanduser()
    if destination.suffix.lower()[1:] not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path} is no name for a picture. End it in .png, .svg or .pdf.")
    files.require_writable(destination.parent)
    return destination


def draw(found: Mapping[str, Any], titles: Mapping[str, str], path: str | os.PathLike[str]) -> None:
    """`found` is from `Estimates.to_dict`, and `titles` names each method."""
    destination, figure = check_destination(path), Figure(figsize=(10, 3.2), layout="constrained")
    returns, strays = figure.subplots(1, 2, width_ratios=(3, 2))
    figure.suptitle(f"Verdict: {found['verdict']}")
    _draw_returns(returns, found, titles)
    _draw_strays(strays, found["strays"], found["unsupported_share"])
    with files.staged(destination) as draft:
        figure.savefig(draft, dpi=120, format=destination.suffix[1:].lower())


def _draw_returns(axes: Axes, found: Mapping[str, Any], titles: Mapping[str, str]) -> None:
    logged = found["logged"]
    rows = {"The log's own": logged} | {titles[k]: found["methods"].get(k) for k in titles}
    axes.axvspan(logged["low"], logged["high"], color="0.9")
    for place, each in enumerate(rows.values()):
        if each is None:
            where = axes.get_yaxis_transform()
            axes.text(0.02, place, "left out", transform=where, va="center", color="0.4")
            continue
        colour = "C0" if place else "0.3"
        axes.plot([each["low"], each["high"]], [place, place], color=colour)
        axes.plot(each["value"], place, "o", color=colour)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="discounted return, with a 95% interval")


def _draw_strays(axes: Axes, strays: Mapping[str, list[float]], mean: float | None) -> None:
    axes.set(xlabel="step of the episode", ylabel="policy's steps outside the log")
    axes.set_ylim(0, 1.05 * max([0.1, *strays.get("shares", ())]))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if not strays or mean is None:
        axes.text(0.5, 0.5, "not followed", transform=axes.transAxes, ha="center", color="0.4")
        return
    axes.plot(strays["steps"], strays["shares"], marker=".", color="C3", clip_on=False)
    axes.axhline(mean, color="C3", linestyle="--", label="over all steps")
    axes.axhline(MOST_STRAYED, color="0.4", linestyle=":", label="fitted Q's limit on that")
    axes.legend()
