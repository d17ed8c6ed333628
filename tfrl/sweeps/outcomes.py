"""What finished trials came to, and the ranking of a sweep's candidates."""

import dataclasses
import statistics
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from tfrl.errors import InputError
from tfrl.runs import limits
from tfrl.runs.command_lines import command_line, flag_text
from tfrl.runs.folder import RunFolder
from tfrl.runtime import json_text
from tfrl.runtime.console import rounded
from tfrl.sweeps.sweep import Sweep


@dataclasses.dataclass(frozen=True)
class TrialOutcome:
    """`validation` and `score` are the exported agent's. Choosing by `score` would bias it."""

    steps: list[float]
    curve: list[float]
    validation: float
    score: float
    stopped_early: bool
    keeps_limits: bool = True

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if the run has not finished."""
        folder = RunFolder(path)
        if (result := folder.read_result()) is None:
            return None
        plan, rows = folder.read_plan(), folder.read_metrics()
        run, cost_limits = plan.run, plan.settings.get("cost_limits") or {}
        if not rows:
            raise InputError(f"{folder.metrics} is missing or empty.")
        with json_text.blaming(path):
            curve = [row["val_return"] for row in rows]
            best = max(limits.merit(row, cost_limits) for row in rows)[1]
            on_target = run.target_return is not None and curve[-1] >= run.target_return
            return cls(
                steps=[row["steps"] for row in rows],
                curve=curve,
                validation=best if result["exported"] == "best" else curve[-1],
                score=json_text.typed(result, "mean_return", float, int),
                stopped_early=result["steps"] < run.steps and not on_target,
                keeps_limits=limits.none_broken(result),
            )


class Standing(NamedTuple):
    """A candidate, with the outcomes of those of its seeds that finished."""

    candidate: int
    outcomes: list[TrialOutcome]

    @property
    def validation(self) -> float:
        return statistics.fmean(outcome.validation for outcome in self.outcomes)

    @property
    def broken(self) -> int:
        """How many seeds found no agent that keeps the `cost_limits`."""
        return sum(not outcome.keeps_limits for outcome in self.outcomes)

    @property
    def average(self) -> float:
        """Over all validations, which favours the quicker of two learners."""
        return statistics.fmean(statistics.fmean(outcome.curve) for outcome in self.outcomes)


def rank(sweep: Sweep, folder: Path) -> list[Standing]:
    """Best first. A candidate that lost a seed, or broke a limit, comes after all that did not."""
    standings = []
    for candidate in range(len(sweep.candidates)):
        read = [TrialOutcome.read(folder / trial.name) for trial in sweep.trials_of(candidate)]
        if outcomes := [outcome for outcome in read if outcome]:
            standings.append(Standing(candidate, outcomes))
    return sorted(
        standings,
        key=lambda each: (
            -each.broken,
            len(each.outcomes) == len(sweep.seeds),
            each.validation,
            each.average,
        ),
        reverse=True,
    )


def ranking_table(sweep: Sweep, standings: list[Standing]) -> str:
    rows = []
    for place, standing in enumerate(standings, 1):
        values = [outcome.validation for outcome in standing.outcomes]
        spread = f" ± {rounded(float(np.std(values, ddof=1)))}" if len(values) > 1 else ""
        row = {
            "rank": place,
            "trial": f"{standing.candidate:03d}",
            "validation": f"{rounded(standing.validation)}{spread}",
            "average": rounded(standing.average),
            "score": rounded(statistics.fmean(outcome.score for outcome in standing.outcomes)),
            "seeds": f"{len(values)}/{len(sweep.seeds)}",
        }
        if any(each.broken for each in standings):
            row["over limits"] = standing.broken
        if sweep.early_stopping:
            row["stopped"] = sum(outcome.stopped_early for outcome in standing.outcomes)
        settings = sweep.candidates[standing.candidate]
        rows.append(row | {name: flag_text(value) for name, value in settings.items()})
    return pd.DataFrame(rows).to_string(index=False)


def train_command(sweep: Sweep, candidate: int) -> str:
    return command_line("train", sweep.flags_of(sweep.candidates[candidate]))
