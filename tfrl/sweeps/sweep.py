"""What a sweep is to run, checked beforehand and kept in sweep.json."""

import dataclasses
import itertools
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from tfrl.agent.agent import Agent
from tfrl.agent.registry import AGENTS
from tfrl.errors import InputError
from tfrl.migrations.sweeps import ADDED_SETTINGS, current_flags
from tfrl.runs.plan import Plan, among, anchored
from tfrl.runs.settings import DatasetSettings, RunSettings
from tfrl.runs.training import Run
from tfrl.runtime.json_text import read_versioned, typed, write_versioned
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
        int | None,
        Option("Seeds for each candidate, from the seed up; 3, or 1 in a search.", at_least=1),
    ] = None
    samples: Annotated[int, Option("How many candidates a search draws.", at_least=1)] = 20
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
    """`flags` go to every trial. A search appends to `candidates` until there are `total`.

    `trust` lets the files of the sweep and of `init_from` name code to run. It is never stored.
    """

    algo: str
    flags: dict[str, Any]
    seeds: list[int]
    total: int
    candidates: list[dict[str, Any]]
    search: dict[str, Axis]
    early_stopping: bool
    trust: bool = False

    @classmethod
    def make(
        cls,
        algo: str,
        flags: Mapping[str, Any],
        settings: SweepSettings,
        grid: Mapping[str, Axis],
        search: Mapping[str, Axis],
        trust: bool = False,
    ) -> Self:
        _check_names(flags, grid, search)
        seeds = settings.seeds or (1 if search else 3)
        total = settings.samples if search else math.prod(len(a.values) for a in grid.values())
        if total * seeds > MOST_TRIALS:
            raise InputError(
                f"That makes {total * seeds:,} trials, and a sweep takes at most {MOST_TRIALS:,}. "
                "Use fewer values or seeds, or `search` with fewer `samples`."
            )
        flags = {name: anchored(name, value) for name, value in flags.items()}
        axes = {
            name: Axis([anchored(name, value) for value in axis.values], axis.scale)
            for name, axis in (search or grid).items()
        }
        examples = _one_at_a_time(axes) if search else _combinations(axes)
        plans = _checked_plans(algo, flags, examples, trust)
        if search and any(plan.settings.get("cost_limits") for plan in plans):
            raise InputError(
                "`search` steers by the return alone, so it would favour settings that break "
                "`cost_limits`. Use `grid`."
            )
        first = plans[0].settings["seed"]
        return cls(
            algo,
            flags,
            seeds=list(range(first, first + seeds)),
            total=total,
            candidates=[] if search else examples,
            search=axes if search else {},
            early_stopping=bool(search) and settings.early_stopping,
            trust=trust,
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / FILE_NAME
        if not path.is_file():
            raise InputError(f"{folder} is not a sweep folder: it has no {FILE_NAME}.")
        with read_versioned(path, FORMAT_VERSION) as content:
            kinds = {"algo": str, "flags": dict, "seeds": list, "total": int, "candidates": list}
            fields = {name: typed(content, name, kind) for name, kind in kinds.items()}
            settings = AGENTS.get(fields["algo"], Agent).config_class
            fields["flags"] = current_flags(content, folder, settings)
            search = {name: Axis(**axis) for name, axis in typed(content, "search", dict).items()}
            sweep = cls(
                **fields, search=search, early_stopping=typed(content, "early_stopping", bool)
            )
            sweep._check_consistent()
            return sweep

    def write(self, folder: Path) -> None:
        content = dataclasses.asdict(self)
        del content["trust"]
        write_versioned(
            folder / FILE_NAME, FORMAT_VERSION, content | {"added_settings": ADDED_SETTINGS}
        )

    @property
    def name(self) -> str:
        return Plan.make(self.algo, self.flags | self.examples[0], self.trust).name

    @property
    def examples(self) -> list[dict[str, Any]]:
        """The candidates so far, and enough others to hold each choice that a search may draw."""
        return [*self.candidates, *_one_at_a_time(self.search)]

    def flags_of(self, candidate: Mapping[str, Any]) -> dict[str, Any]:
        return {"algo": self.algo, **self.flags, **candidate}

    def trials_of(self, candidate: int) -> list[Trial]:
        return [Trial(candidate, seed) for seed in self.seeds]

    def trials(self) -> list[Trial]:
        """Those of the candidates known so far."""
        return [trial for index in range(len(self.candidates)) for trial in self.trials_of(index)]

    def _check_consistent(self) -> None:
        if not all(type(seed) is int for seed in self.seeds):
            raise ValueError("its seeds must be whole numbers")
        if not 1 <= self.total * len(self.seeds) <= MOST_TRIALS:
            raise ValueError(f"it must have from 1 to {MOST_TRIALS:,} trials")
        drawn = len(self.candidates)
        if drawn > self.total or (drawn < self.total and not self.search):
            raise ValueError(f"it has {drawn} candidates of {self.total}")
        for candidate in self.examples:
            flags = self.flags | candidate
            _check_names(flags, {}, {})
            RunSettings(**among(flags, RunSettings))
            if "algo" in flags:
                raise ValueError("it names its algorithm twice")
            if not all(axis.holds(candidate[name]) for name, axis in self.search.items()):
                raise ValueError("a candidate lies outside its search")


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


def _combinations(axes: Mapping[str, Axis]) -> list[dict[str, Any]]:
    rows = itertools.product(*(axis.values for axis in axes.values()))
    return [dict(zip(axes, row, strict=True)) for row in rows]


def _one_at_a_time(axes: Mapping[str, Axis]) -> list[dict[str, Any]]:
    first = {name: axis.values[0] for name, axis in axes.items()}
    return [first | {name: value} for name, axis in axes.items() for value in axis.values]


def _checked_plans(
    algo: str, flags: dict[str, Any], examples: list[dict[str, Any]], trust: bool
) -> list[Plan]:
    plans = [Plan.make(algo, flags | example, trust) for example in examples]
    if not all(plan.run.env and plan.run.eval_episodes for plan in plans):
        raise InputError(
            "A sweep ranks by validation return, so it needs `env` and `eval_episodes` above 0."
        )
    # A wrong environment or dataset shows only when it is opened, so each is opened once.
    sources = {repr(among(plan.flags, DatasetSettings)): plan for plan in plans}
    for plan in sources.values():
        Run(plan.with_flags(export_dir=tempfile.gettempdir()), plan.run.init_from, False).close()
    return plans
