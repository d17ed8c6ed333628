"""Draws each side's score on each task."""

from matplotlib.figure import Figure

from benchmarks.defaults.report import Column
from benchmarks.defaults.tasks import TASKS

_BASELINE_STYLES = {
    "6fd59ec": {"label": "The last release", "marker": "s", "color": "tab:orange"},
    "23b2aba": {"label": "The first release", "marker": "^", "color": "tab:gray"},
    "sb3": {"label": "Stable-Baselines3", "marker": "D", "color": "tab:green"},
}


def draw(algo: str, columns: dict[str, Column], path: str) -> None:
    """tfrl's scores are bars, from the best to the worst, and the baselines' are marks."""
    ours = columns.get("tfrl", {})
    tasks = sorted(ours, key=lambda task: -ours[task].score)
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    axes = figure.subplots()
    names = [task + "*" * TASKS[task].held_out for task in tasks]
    axes.bar(names, [ours[task].score for task in tasks], label="tfrl", color="lightsteelblue")
    for side, style in _BASELINE_STYLES.items():
        column = columns.get(side, {})
        if places := [place for place, task in enumerate(tasks) if task in column]:
            scores = [column[tasks[place]].score for place in places]
            axes.scatter(places, scores, s=24, zorder=3, clip_on=False, **style)
    axes.set_title(
        f"{algo.upper()} with no settings: the mean of three seeds (* held out of tuning)"
    )
    axes.set(ylim=(0, 1.02), xmargin=0.01, ylabel="0: best constant, 1: best known")
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)
