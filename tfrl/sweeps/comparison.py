"""Runs gathered into groups that differ only by seed, and a table of the groups' scores."""

import collections
import dataclasses
import functools
import math
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from tfrl.errors import InputError, without_secrets
from tfrl.runs import limits
from tfrl.runs.command_lines import flag_text
from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan
from tfrl.runtime.console import rounded
from tfrl.sweeps.intervals import Interval, bootstrap
from tfrl.sweeps.sweep import FILE_NAME, Sweep

# Settings that do not change what a run learns, and the seed.
_IGNORED = {"seed", "run_dir", "export_dir", "threads", "vectorization", "video_interval"}
_IGNORED |= {"checkpoint_interval", "keep_checkpoints", "final_episodes", "estimate_updates"}
_IGNORED |= {"reward_range"}


@dataclasses.dataclass
class Group:
    task: str
    algo: str
    settings: dict[str, str]
    runs: dict[int, RunFolder] = dataclasses.field(default_factory=dict)
    label: str = ""

    @functools.cached_property
    def scores(self) -> list[float]:
        """Of the runs that finished, and kept any `cost_limits`."""
        results = filter(
            limits.none_broken, (run.read_result() or {} for run in self.runs.values())
        )
        return [score for result in results if (score := result.get("mean_return")) is not None]

    @functools.cached_property
    def score(self) -> Interval | None:
        return bootstrap(self.scores) if self.scores else None


def gather(paths: Iterable[Path]) -> list[Group]:
    """The groups in these run and sweep folders, by task and then best first."""
    groups: dict[Any, Group] = {}
    folders = {run.path.resolve(): run for path in paths for run in _runs_in(path)}
    for folder in folders.values():
        plan = folder.read_plan()
        values = plan.run.to_dict() | plan.settings
        settings = {name: flag_text(values[name]) for name in values if name not in _IGNORED}
        key = (plan.algo, frozenset(settings.items()))
        group = groups.setdefault(key, Group(_task(plan), plan.algo, settings))
        # Counting a seed twice would narrow the interval with no new evidence.
        if (first := group.runs.setdefault(values["seed"], folder)) is not folder:
            warnings.warn(f"{folder.path} repeats {first.path}, and is left out.", stacklevel=1)
    if not groups:
        raise InputError("There is nothing to compare: no trial has started yet.")
    _label(groups.values())
    return sorted(
        groups.values(), key=lambda each: (each.task, -each.score.value if each.score else math.inf)
    )


def score_table(groups: Iterable[Group]) -> str:
    rows = []
    for group in groups:
        score, scored = group.score, len(group.scores)
        rows.append(
            {
                "task": group.task,
                "settings": group.label,
                "seeds": f"{scored}/{len(group.runs)}",
                "IQM": rounded(score.value) if score else "-",
                "95% interval": f"[{rounded(score.low)}, {rounded(score.high)}]"
                if score and scored > 1
                else "-",
            }
        )
    return pd.DataFrame(rows).to_string(index=False)


def _runs_in(path: Path) -> Iterator[RunFolder]:
    if (path / FILE_NAME).exists():
        trials = (RunFolder(path / trial.name) for trial in Sweep.read(path).trials())
        yield from (trial for trial in trials if trial.config.exists())
    elif RunFolder(path).config.exists():
        yield RunFolder(path)
    else:
        raise InputError(f"{path} is neither a run folder nor a sweep folder.")


def _task(plan: Plan) -> str:
    return plan.run.env or Path(plan.run.dataset or plan.run.series or "").name


def _label(groups: Iterable[Group]) -> None:
    """Name each by what sets it apart from the others with its task and algorithm."""
    families = collections.defaultdict(list)
    for group in groups:
        families[group.task, group.algo].append(group)
    for family in families.values():
        names = dict.fromkeys(name for group in family for name in group.settings)
        varied = [name for name in names if len({each.settings.get(name) for each in family}) > 1]
        for group in family:
            shown = (f"{name}={group.settings[name]}" for name in varied if name in group.settings)
            group.label = without_secrets(" ".join([group.algo, *shown]))
