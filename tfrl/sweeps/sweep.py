"""What a sweep is to run, checked beforehand and kept in sweep.json."""

import dataclasses
import itertools
import json
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from tfrl.errors import InputError
from tfrl.runs.plan import Plan
from tfrl.runs.settings import DatasetSettings
from tfrl.runs.training import Run
from tfrl.runtime import files
from tfrl.settings import Config, Option
from tfrl.sweeps.space import Axis

FORMAT_VERSION = 1
FILE_NAME = "sweep.json"
MOST_TRIALS = 10_000
_RESERVED = {
    "run_dir": "Each trial gets a folder inside `sweep_dir`.",
    "export_dir": "Each trial exports inside its own folder.",
    "threads": "Each trial gets as many as `cpus`.",
}


class SweepSettings(Config):
    seeds: Annotated[
        int | None, Option("Seeds for each candidate, from the seed up; 3, or 1 in a search.", 1)
    ] = None
    samples: Annotated[int, Option("How many candidates a search draws.", 1)] = 20
    early_stopping: Annotated[bool, Option("End a search's trials that fall behind.")] = True


class Trial(NamedTuple):
    """One run: a candidate's position in the sweep, and a seed."""

    candidate: int
    seed: int

    @property
    def name(self) -> str:
        return f"trial-{self.candidate:03d}-seed-{self.seed}"


@dataclasses.dataclass(frozen=True)
class Sweep:
    """`flags` go to every trial. A search appends to `candidates` until there are `total`."""

    algo: str
    flags: dict[str, Any]
    seeds: list[int]
    total: int
    candidates: list[dict[str, Any]]
    search: dict[str, Axis]
    early_stopping: bool

    @classmethod
    def make(
        cls,
        algo: str,
        flags: Mapping[str, Any],
        settings: SweepSettings,
        grid: Mapping[str, Axis],
        search: Mapping[str, Axis],
    ) -> Self:
        _check_names(flags, grid, search)
        seeds = settings.seeds or (1 if search else 3)
        total = settings.samples if search else math.prod(len(a.values) for a in grid.values())
        if total * seeds > MOST_TRIALS:
            raise InputError(
                f"That makes {total * seeds:,} trials, and a sweep takes at most {MOST_TRIALS:,}. "
                "Use fewer values or seeds, or `search` with fewer `samples`."
            )
        flags = {name: _anchored(name, value) for name, value in flags.items()}
        axes = {
            name: Axis([_anchored(name, value) for value in axis.values], axis.scale)
            for name, axis in (search or grid).items()
        }
        examples = _one_at_a_time(axes) if search else _combinations(axes)
        first = _checked_plans(algo, flags, examples)[0].settings["seed"]
        return cls(
            algo,
            flags,
            seeds=list(range(first, first + seeds)),
            total=total,
            candidates=[] if search else examples,
            search=axes if search else {},
            early_stopping=bool(search) and settings.early_stopping,
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / FILE_NAME
        if not path.is_file():
            raise InputError(f"{folder} is not a sweep folder: it has no {FILE_NAME}.")
        try:
            content = json.loads(path.read_bytes())
            if (version := content.pop("format_version")) <= FORMAT_VERSION:
                search = {name: Axis(**axis) for name, axis in content.pop("search").items()}
                return cls(**content, search=search)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged, or not tfrl's: {error!r}") from error
        raise InputError(f"{path} has format {version}, which needs a newer tfrl.")

    def write(self, folder: Path) -> None:
        content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        files.write_text(folder / FILE_NAME, json.dumps(content, indent=2) + "\n")

    @property
    def name(self) -> str:
        example = (self.candidates or _one_at_a_time(self.search))[0]
        return Plan.make(self.algo, self.flags | example).name

    def trials_of(self, candidate: int) -> list[Trial]:
        return [Trial(candidate, seed) for seed in self.seeds]

    def trials(self) -> list[Trial]:
        """Those of the candidates known so far."""
        return [trial for index in range(len(self.candidates)) for trial in self.trials_of(index)]


def _check_names(
    flags: Mapping[str, Any], grid: Mapping[str, Axis], search: Mapping[str, Axis]
) -> None:
    if grid and search:
        raise InputError("Use `grid` or `search`, not both. A search takes lists of values too.")
    for name, reason in _RESERVED.items():
        if name in {*flags, *grid, *search}:
            raise InputError(f"A sweep takes no {name}. {reason}")
    for name, axis in (search or grid).items():
        if name == "seed":
            raise InputError("Seeds are swept by `seeds=COUNT`, from `seed` up.")
        if name in flags:
            raise InputError(f"{name} is both swept and set by `{name}`.")
        if grid and axis.scale:
            raise InputError(f"`grid` takes lists of values. For a range of {name}, use `search`.")


def _anchored(name: str, value: Any) -> Any:
    """Workers, and a resumed sweep, may have another working directory."""
    is_path = name in ("dataset", "init_from") and value and Path(value).exists()
    return str(Path(value).absolute()) if is_path else value


def _combinations(axes: Mapping[str, Axis]) -> list[dict[str, Any]]:
    rows = itertools.product(*(axis.values for axis in axes.values()))
    return [dict(zip(axes, row, strict=True)) for row in rows]


def _one_at_a_time(axes: Mapping[str, Axis]) -> list[dict[str, Any]]:
    first = {name: axis.values[0] for name, axis in axes.items()}
    return [first | {name: value} for name, axis in axes.items() for value in axis.values]


def _checked_plans(algo: str, flags: dict[str, Any], examples: list[dict[str, Any]]) -> list[Plan]:
    plans = [Plan.make(algo, flags | example) for example in examples]
    if not all(plan.run.env and plan.run.eval_episodes for plan in plans):
        raise InputError(
            "A sweep ranks by validation return, so it needs `env` and `eval_episodes` above 0."
        )
    # A wrong environment or dataset shows only when it is opened, so each is opened once.
    sources = {
        repr([getattr(plan.run, name) for name in DatasetSettings.options()]): plan
        for plan in plans
    }
    for plan in sources.values():
        Run(plan.with_run(export_dir=tempfile.gettempdir()), plan.run.init_from, False).close()
    return plans
