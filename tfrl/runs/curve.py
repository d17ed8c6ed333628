"""A run's learning curve."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfrl.runtime import files

_RETURNS = {"return": "training", "val_return": "validation (greedy)"}
_MODELLED_RETURNS = {
    "val_return": "at worst, in a model of the validation episodes",
    "pooled_return": "at worst, in a model of those and the training episodes",
}


def draw_curve(rows: Sequence[Mapping[str, float]], title: str, path: Path) -> None:
    """Returns as a mean within one deviation. A run that played no episode shows its losses."""
    columns = {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ())}
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    labels = _MODELLED_RETURNS if "pooled_return" in columns else _RETURNS
    played = [name for name in labels if np.isfinite(columns.get(name, np.nan)).any()]
    for name in played:
        known = np.isfinite(columns[name])
        steps, mean, spread = (columns[key][known] for key in ("steps", name, f"{name}_std"))
        axes.plot(steps, mean, marker=".", label=labels[name])
        axes.fill_between(steps, mean - spread, mean + spread, alpha=0.2)
    if not played:
        for name in (name for name in columns if name.endswith("_loss")):
            axes.plot(columns["steps"], columns[name], marker=".", label=name)
    axes.set(xlabel="steps", ylabel="return, mean ± deviation" if played else "loss")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    if axes.lines:
        axes.legend()
    with files.staged(path) as draft:
        figure.savefig(draft, dpi=120)
