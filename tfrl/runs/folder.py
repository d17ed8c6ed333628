"""The run folder: what is in it, who may write to it, and how it is read back."""

import contextlib
import csv
import dataclasses
import io
import itertools
import math
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import filelock

from tfrl.errors import InputError, argument
from tfrl.migrations.run_folders import current_config
from tfrl.runs.plan import PATHS, Plan
from tfrl.runs.settings import ExecutionSettings, RunSettings
from tfrl.runtime import files
from tfrl.runtime.json_text import blaming, read_versioned, typed, write_versioned
from tfrl.version import library_versions

FORMAT_VERSION = 1
_LOCK = ".lock"


@dataclasses.dataclass(frozen=True)
class Ending:
    """The record that training is over, and of what has been done since.

    Attributes:
        steps: Where training ended, which a target may put before `planned_steps`.
        score: The chosen agent's, once it is known.
        export_id: Marks this ending's export among the versions in a folder that others share.
    """

    steps: int
    planned_steps: int
    score: dict[str, Any] | None = None
    export_id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.expanduser(path))  # noqa: PTH111, as Path's raises for ~run.
        self.config = self.path / "config.json"
        self.metrics = self.path / "metrics.csv"
        self.ending = self.path / "ending.json"
        self.result = self.path / "result.json"
        self.checkpoints = self.path / "checkpoints"
        self.videos = self.path / "videos"
        self.initial = self.path / "initial.keras"
        self.best = self.path / "best.keras"
        self.unsaved_best = self.path / "unsaved-best.npz"
        self.final = self.path / "final.keras"

    @classmethod
    def fresh(cls, parent: Path, name: str) -> Self:
        """A new folder `parent/name-N`, which no other process can be given."""
        parent.mkdir(parents=True, exist_ok=True)
        numbers = itertools.count(1)
        while True:
            with contextlib.suppress(FileExistsError):
                (path := parent / f"{name}-{next(numbers)}").mkdir()
                return cls(path)

    def rival(self, name: str) -> Path:
        return self.path / f"{name}.keras"

    def require_empty(self) -> None:
        if self.config.exists():
            resuming = argument("resume", str(self.path))
            raise InputError(f"{self.path} holds another run. To go on with it: {resuming}")
        if self.path.is_dir() and any(map(_is_content, self.path.iterdir())):
            raise InputError(f"{self.path} is not empty. Choose another `run_dir`.")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep other processes out. The system frees the lock if this one dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"{self.path} is in use by another process.") from None
        with lock:
            for directory in (self.path, self.videos):
                files.remove_partial(directory)
            yield

    def write_plan(self, plan: Plan, log_fingerprint: str | None = None) -> None:
        config = {
            "algo": plan.algo,
            "run": plan.run.to_dict(),
            "agent": plan.settings,
            "execution": plan.execution.to_dict(),
            "location": str(self._location),
            "log_fingerprint": log_fingerprint,
            "versions": library_versions(),
        }
        write_versioned(self.config, FORMAT_VERSION, config)

    def read_plan(self) -> Plan:
        """It imports nothing. Its paths follow the folder, if that has moved since."""
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no config.json.")
        with read_versioned(self.config, FORMAT_VERSION) as stored:
            config = current_config(stored)
            execution = ExecutionSettings.from_dict(typed(config, "execution", dict))
            run = RunSettings.from_dict(typed(config, "run", dict))
            # Their defaults would make another run of it, in silence.
            for name in ("env", "steps", "export_dir", "eval_interval"):
                typed(config["run"], name, type(getattr(run, name)))
            typed(settings := typed(config, "agent", dict), "seed", int)
            plan = Plan(typed(config, "algo", str), run, settings, execution)
            before, now = Path(os.path.normpath(typed(config, "location", str))), self._location
        if not before.is_absolute() or before == now:
            return plan
        moved = {name: follow(path, before, now) for name in PATHS if (path := getattr(run, name))}
        return plan.with_flags(**moved, run_dir=str(now))

    def read_log_fingerprint(self) -> str | None:
        with read_versioned(self.config, FORMAT_VERSION) as config:
            return typed(config, "log_fingerprint", str, None)

    def write_ending(self, ending: Ending) -> None:
        write_versioned(self.ending, FORMAT_VERSION, vars(ending))

    def read_ending(self) -> Ending | None:
        if not self.ending.exists():
            return None
        with read_versioned(self.ending, FORMAT_VERSION) as ending:
            steps, planned = typed(ending, "steps", int), typed(ending, "planned_steps", int)
            # It becomes part of a pattern for files to delete.
            export_id = uuid.UUID(typed(ending, "export_id", str)).hex
            return Ending(steps, planned, typed(ending, "score", dict, None), export_id)

    def write_result(self, result: Mapping[str, Any]) -> None:
        write_versioned(self.result, FORMAT_VERSION, result)

    def read_result(self) -> dict[str, Any] | None:
        if not self.result.exists():
            return None
        with read_versioned(self.result, FORMAT_VERSION) as result:
            typed(result, "steps", int)
            typed(result, "mean_return", float, int, None)
            before, now = Path(os.path.normpath(result.get("run_dir", ""))), self._location
            if before.is_absolute() and before != now:
                if (exported := result["export_path"]) is not None:
                    result["export_path"] = follow(exported, before, now)
                result["run_dir"] = str(now)
            return result

    def write_metrics(self, rows: Sequence[Mapping[str, float]]) -> None:
        """The file is replaced whole, so a kill never leaves half a row."""
        text = io.StringIO()
        names = dict.fromkeys(["epoch", "steps", *(name for row in rows for name in row)])
        writer = csv.DictWriter(text, names, restval="nan", lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: f"{value:.12g}" for name, value in row.items()} for row in rows)
        files.write_text(self.metrics, text.getvalue())

    def read_metrics(self) -> list[dict[str, float]]:
        if not self.metrics.exists():
            return []
        with self.metrics.open(encoding="utf-8-sig", newline="") as file, blaming(self.metrics):
            try:
                rows = [{k: float(v or "nan") for k, v in r.items()} for r in csv.DictReader(file)]
            except csv.Error as error:
                raise ValueError(error) from error
            if not all(math.isfinite(row["epoch"] + row["steps"]) for row in rows):
                raise ValueError("a row has no epoch or no steps")
        return rows

    @property
    def _location(self) -> Path:
        return Path(os.path.normpath(self.path.absolute()))


def follow(text: str, before: Path, now: Path) -> str:
    """Where a run's path is, after the run folder has moved from `before` to `now`.

    It goes along if it was inside whatever moved. A Minari id, which is no path, stays.
    """
    path = Path(os.path.normpath(text))
    for old, new in zip((before, *before.parents), (now, *now.parents), strict=False):
        if path.is_relative_to(old):
            moved = new / path.relative_to(old)
            # An export folder may not exist yet. It moved if the folder around it is gone.
            renamed = not old.exists() and before.relative_to(old) == now.relative_to(new)
            return str(moved) if old == before or renamed or moved.exists() else text
    return text


def _is_content(path: Path) -> bool:
    return path.name != _LOCK and not files.is_partial(path)
