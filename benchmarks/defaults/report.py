"""Turns returns into scores from 0 to 1, and prints them as Markdown tables."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks.defaults import returns
from benchmarks.defaults.results import Result, Run
from benchmarks.defaults.sides import BASELINES
from benchmarks.defaults.tasks import TASKS

MARGIN = 0.1


class Cell(NamedTuple):
    """One side's runs on one task."""

    scores: list[float]
    results: list[Result]

    @property
    def score(self) -> float:
        return float(np.mean(self.scores))

    def __str__(self) -> str:
        each = ("diverged" if found is None else _rounded(found) for found, _ in self.results)
        return f"{self.score:.2f} ({'; '.join(each)})"


Column = dict[str, Cell]  # By task.


def score(mean_return: float | None, constant: float, best: float) -> float:
    if mean_return is None:
        return 0.0
    return float(np.clip((mean_return - constant) / (best - constant), 0, 1))


def interquartile_mean(scores: np.ndarray) -> tuple[float, float, float]:
    """That of [tasks, seeds], and its 95% interval from drawing each task's seeds anew."""
    draws = np.random.default_rng(0).integers(scores.shape[1], size=(2000, *scores.shape))
    resampled = np.take_along_axis(scores[None], draws, axis=2).reshape(len(draws), -1)
    low, high = np.percentile(stats.trim_mean(resampled, 0.25, axis=1), [2.5, 97.5])
    return stats.trim_mean(scores.ravel(), 0.25), low, high


def shortfalls(side: str, columns: dict[str, Column]) -> dict[str, float]:
    """How far a side is below the best other baseline, on the tasks where that is over MARGIN."""
    rivals = [columns[name] for name in columns if name in BASELINES and name != side]
    gaps = {
        task: max((rival[task].score for rival in rivals if task in rival), default=0) - cell.score
        for task, cell in columns[side].items()
    }
    return {task: gap for task, gap in gaps.items() if gap > MARGIN}


def tables(algo: str, plan: dict[tuple[str, str], list[Run]], known: dict[Run, Result]) -> str:
    """`plan` has the runs of each (task, side). Those that lack a seed are left out."""
    compared = {key: runs for key, runs in plan.items() if TASKS[key[0]].has_baselines}
    alone = {key: runs for key, runs in plan.items() if key not in compared}
    shown = []
    if compared:
        table, columns = _by_task(algo.upper(), algo, compared, known)
        shown += [table, _summary(columns)]
    if alone:
        shown.append(_by_task(f"{algo.upper()}, with no baseline", algo, alone, known)[0])
    return "\n\n".join(shown) + "\n"


def compared_columns(
    algo: str, plan: dict[tuple[str, str], list[Run]], known: dict[Run, Result]
) -> dict[str, Column]:
    """Each side's results on the tasks that have baselines."""
    compared = {key: runs for key, runs in plan.items() if TASKS[key[0]].has_baselines}
    return _by_task("", algo, compared, known)[1]


def _by_task(
    title: str, algo: str, plan: dict[tuple[str, str], list[Run]], known: dict[Run, Result]
) -> tuple[str, dict[str, Column]]:
    """A table with a row for each task, and each side's column of it."""
    scales = {
        task: (known[Run.constant(task)].mean_return, returns.best_return(TASKS[task]))
        for task, _ in plan
        if Run.constant(task) in known
    }
    columns: dict[str, Column] = {}
    for (task, side), runs in plan.items():
        if task in scales and all(run in known for run in runs):
            results = [known[run] for run in runs]
            scores = [score(result.mean_return, *scales[task]) for result in results]
            columns.setdefault(side, {})[task] = Cell(scores, results)
    rows = [
        [task, f"{TASKS[task].budget(algo):,}", *map(_rounded, scale)]
        + [str(column.get(task, "")) for column in columns.values()]
        for task, scale in scales.items()
    ]
    return markdown([title, "Steps", "Constant", "Best", *columns], rows), columns


def _summary(columns: dict[str, Column]) -> str:
    """A table for each set of tasks that a side has finished, so that figures can be compared."""
    finished = {frozenset(column) for column in columns.values()}
    tables = [
        _compared({side: column for side, column in columns.items() if tasks <= set(column)}, tasks)
        for tasks in sorted(finished, key=len, reverse=True)
    ]
    return "\n\n".join(tables) or "No task has been finished."


def _compared(columns: dict[str, Column], tasks: frozenset[str]) -> str:
    shared = [task for task in TASKS if task in tasks]
    columns = {side: {task: column[task] for task in shared} for side, column in columns.items()}
    rows = []
    for side, column in columns.items():
        mean = interquartile_mean(np.array([cell.scores for cell in column.values()]))
        worst = sorted((cell.score, task) for task, cell in column.items())[:3]
        behind = shortfalls(side, columns)
        seconds = sum(result.cpu_seconds for cell in column.values() for result in cell.results)
        rows.append(
            [
                side,
                "{:.2f} ({:.2f} to {:.2f})".format(*mean),
                ", ".join(f"{task} {value:.2f}" for value, task in worst),
                ", ".join([str(len(behind)), *(f"{t} by {gap:.2f}" for t, gap in behind.items())]),
                f"{seconds:,.0f}",
            ]
        )
    titles = ["Interquartile mean", "Worst tasks", f"Over {MARGIN} below the best baseline"]
    return markdown([f"On {len(shared)} tasks", *titles, "CPU seconds"], rows)


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown(titles: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [titles, ["---"] * len(titles), *rows])
