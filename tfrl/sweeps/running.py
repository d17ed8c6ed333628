"""A whole sweep: take its folder, connect to Ray, run what is unfinished, and rank."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.errors import InputError
from tfrl.runs.command_lines import command_line
from tfrl.runs.folder import RunFolder
from tfrl.runs.trust import require_agreement, require_trusted, untrusted_parts
from tfrl.runtime import extras, files, ray_cluster, signals
from tfrl.sweeps import cluster
from tfrl.sweeps.cluster import Resources
from tfrl.sweeps.outcomes import Standing, rank
from tfrl.sweeps.sweep import FILE_NAME, Sweep, Trial

Log = Callable[[str], None]


class Report(NamedTuple):
    sweep: Sweep
    folder: Path
    standings: list[Standing]
    failures: dict[Trial, str]


def start(sweep: Sweep, path: Path | None, resources: Resources, log: Log) -> Report:
    """Nothing is written until Ray is known to have room for a trial."""
    _require_extra(resources)
    files.require_writable(path or Path("sweeps"))
    if path:
        _require_empty(path)
    with cluster.connected(resources) as at_once:
        path = path or RunFolder.fresh(Path("sweeps"), sweep.name).path
        with RunFolder(path).held():
            _require_empty(path)
            sweep.write(path)
            return _complete(sweep, path, resources, at_once, log)


def resume(
    path: Path,
    resources: Resources,
    log: Log,
    given: Mapping[str, Any] | None = None,
    trust: bool = False,
) -> Report:
    """Go on with unfinished trials, failed ones included. A finished sweep is only ranked.

    The folder leads to the user's own code only if `given` repeats those flags, or with `trust`.
    """
    Sweep.read(path)
    with RunFolder(path).held():
        # Read again, since another process may have drawn candidates until it let go.
        sweep = dataclasses.replace(Sweep.read(path), trust=trust)
        recorded = list(map(sweep.flags_of, sweep.examples))
        for flags in recorded:
            require_agreement(path, flags, given or {})
        finished = sum(RunFolder(path / trial.name).result.exists() for trial in sweep.trials())
        if finished == sweep.total * len(sweep.seeds):
            return Report(sweep, path, rank(sweep, path), {})
        for flags in () if trust else recorded:
            require_trusted(path, flags, given or {})
        _require_extra(resources)
        with cluster.connected(resources) as at_once:
            return _complete(sweep, path, resources, at_once, log)


def resume_command(sweep: Sweep, path: Path, resources: Resources) -> str:
    defaults = Resources().to_dict()
    changed = {name: value for name, value in vars(resources).items() if value != defaults[name]}
    if sweep.trust or any(untrusted_parts(sweep.flags_of(each)) for each in sweep.examples):
        changed["trust"] = True
    return command_line("sweep", {"resume": str(path)} | changed)


def _complete(sweep: Sweep, path: Path, resources: Resources, at_once: int, log: Log) -> Report:
    from tfrl.sweeps.tuning import run_trials  # It needs the extra.

    try:
        failures = run_trials(sweep, path, resources, at_once, log)
    except signals.Abandoned as stop:
        stop.add_note("Each trial keeps its last checkpoint.")
        stop.add_note(f"To go on: {resume_command(sweep, path, resources)}")
        raise
    return Report(sweep, path, rank(sweep, path), failures)


def _require_extra(resources: Resources) -> None:
    ray_cluster.choose_mode(resources.address)
    for module in ("ray.tune", "optuna"):
        extras.require(module, "sweep", "A sweep")


def _require_empty(path: Path) -> None:
    if (path / FILE_NAME).exists():
        resuming = command_line("sweep", {"resume": str(path)})
        raise InputError(f"{path} holds another sweep. To go on with it: {resuming}")
    try:
        RunFolder(path).require_empty()
    except InputError:
        raise InputError(f"{path} is not empty. Choose another `sweep_dir`.") from None
