"""The run folder: what is in it, who may write to it, and how it is read back."""

import contextlib
import csv
import dataclasses
import io
import itertools
import json
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import filelock

from tfrl.errors import InputError, argument
from tfrl.migrations.settings import with_former_values
from tfrl.runs import moving
from tfrl.runs.plan import Plan
from tfrl.runs.settings import ExecutionSettings, RunSettings
from tfrl.runtime import files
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
        self.path = Path(path)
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

    def write_plan(self, plan: Plan, log: str | None = None) -> None:
        """`log` is the fingerprint of the run's dataset or series."""
        config: dict[str, Any] = {
            "algo": plan.algo,
            "run": plan.run.to_dict(),
            "agent": plan.settings,
        }
        # Beside "run" and not in it, since every reader of format 1 skips keys at this level.
        config["execution"] = plan.execution.to_dict()
        config |= {"location": str(self._location), "log_fingerprint": log}
        _write_json(self.config, {**config, "versions": library_versions()})

    def read_plan(self) -> Plan:
        """Its paths follow the folder, if that has moved since the plan was written."""
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no config.json.")
        config = _read_json(self.config)
        execution = ExecutionSettings.from_dict(config.get("execution", {}))
        run = RunSettings.from_dict(config["run"])
        plan = Plan(config["algo"], run, with_former_values(config["agent"]), execution)
        return moving.follow_plan(plan, self._first_location(config), self._location)

    def read_log_fingerprint(self) -> str | None:
        return _read_json(self.config).get("log_fingerprint")

    def write_ending(self, ending: Ending) -> None:
        _write_json(self.ending, vars(ending))

    def read_ending(self) -> Ending | None:
        return Ending(**_read_json(self.ending)) if self.ending.exists() else None

    def write_result(self, result: Mapping[str, Any]) -> None:
        _write_json(self.result, result)

    def read_result(self) -> dict[str, Any] | None:
        if not self.result.exists():
            return None
        result = _read_json(self.result)
        before = Path(os.path.normpath(result.get("run_dir", "")))
        if before.is_absolute() and before != self._location:
            result["export_path"] = moving.follow(result["export_path"], before, self._location)
            result["run_dir"] = str(self._location)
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
        with self.metrics.open(encoding="utf-8-sig", newline="") as file:
            try:
                return [
                    {k: float(v or "nan") for k, v in row.items()} for row in csv.DictReader(file)
                ]
            except (TypeError, ValueError) as error:
                raise InputError(f"{self.metrics} is damaged: {error}") from error

    @property
    def _location(self) -> Path:
        return Path(os.path.normpath(self.path.absolute()))

    def _first_location(self, config: Mapping[str, Any]) -> Path:
        """A folder from before locations were recorded knows its own only if it was told it."""
        recorded = Path(
            os.path.normpath(config.get("location") or config["run"].get("run_dir") or "")
        )
        return recorded if recorded.is_absolute() else self._location


def _is_content(path: Path) -> bool:
    return path.name != _LOCK and not files.is_partial(path)


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    files.write_text(
        path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2) + "\n"
    )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version = content.pop("format_version")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or not tfrl's: {error!r}") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, which needs a newer tfrl.")
    return content
