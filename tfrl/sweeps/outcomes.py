"""What finished trials came to, and the ranking of a sweep's candidates."""

import dataclasses
import json
import shlex
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from tfrl.errors import InputError
from tfrl.runs.folder import RunFolder
from tfrl.sweeps.sweep import Sweep


@dataclasses.dataclass(frozen=True)
class Outcome:
    """`validation` and `score` are the exported agent's. Only the first may decide anything."""

    steps: list[float]
    curve: list[float]
    validation: float
    score: float
    stopped_early: bool

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if the run has not finished."""
        folder = RunFolder(path)
        if (result := folder.read_result()) is None:
            return None
        run, rows = folder.read_plan().run, folder.read_metrics()
        if not rows:
            raise InputError(f"{folder.metrics} is missing or empty.")
        curve = [row["val_return"] for row in rows]
        on_target = run.target_return is not None and curve[-1] >= run.target_return
        return cls(
            steps=[row["steps"] for row in rows],
            curve=curve,
            validation=max(curve) if result["exported"] == "best" else curve[-1],
            score=result["mean_return"],
            stopped_early=result["steps"] < run.steps and not on_target,
        )


class Standing(NamedTuple):
    """A candidate, with the outcomes of those of its seeds that finished."""

    candidate: int
    outcomes: list[Outcome]

    @property
    def validation(self) -> float:
        return statistics.fmean(outcome.validation for outcome in self.outcomes)

    @property
    def average(self) -> float:
        """Over all validations, which favours the quicker of two learners."""
        return statistics.fmean(statistics.fmean(outcome.curve) for outcome in self.outcomes)


def rank(sweep: Sweep, folder: Path) -> list[Standing]:
    """Best first. A candidate that lost a seed comes after all that did not."""
    standings = []
    for candidate in range(len(sweep.candidates)):
        read = [Outcome.read(folder / trial.name) for trial in sweep.trials_of(candidate)]
        if outcomes := [outcome for outcome in read if outcome]:
            standings.append(Standing(candidate, outcomes))
    return sorted(
        standings,
        key=lambda each: (len(each.outcomes) == len(sweep.seeds), each.validation, each.average),
        reverse=True,
    )


def ranking_table(sweep: Sweep, standings: list[Standing]) -> str:
    rows = []
    for place, standing in enumerate(standings, 1):
        values = [outcome.validation for outcome in standing.outcomes]
        spread = f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 else ""
        row = {
            "rank": place,
            "trial": f"{standing.candidate:03d}",
            "validation": f"{standing.validation:.1f}{spread}",
            "average": f"{standing.average:.1f}",
            "score": f"{statistics.fmean(outcome.score for outcome in standing.outcomes):.1f}",
            "seeds": f"{len(values)}/{len(sweep.seeds)}",
        }
        if sweep.early_stopping:
            row["stopped"] = sum(outcome.stopped_early for outcome in standing.outcomes)
        settings = sweep.candidates[standing.candidate]
        rows.append(row | {name: flag_text(value) for name, value in settings.items()})
    return pd.DataFrame(rows).to_string(index=False)


def train_command(sweep: Sweep, candidate: int) -> str:
    return command("train", {"algo": sweep.algo} | sweep.flags | sweep.candidates[candidate])


def command(program: str, flags: Mapping[str, Any]) -> str:
    """A line that is safe to paste into a shell."""
    words = (f"--{name}={flag_text(value)}" for name, value in flags.items())
    return shlex.join(["python", "-m", f"apps.{program}", *words])


def flag_text(value: Any) -> str:
    """A setting's value as a flag reads it."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value)
