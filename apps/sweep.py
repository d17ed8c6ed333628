"""Train many seeds, a grid or an Optuna search on Ray Tune, and rank the results.

    python -m apps.sweep --algo=a2c --seeds=5
    python -m apps.sweep --algo=a2c --grid=gamma=0.98,0.99 --grid=learning_rate=3e-4,1e-3
    python -m apps.sweep --algo=a2c --search=learning_rate=1e-4:1e-2:log --samples=20
    python -m apps.sweep --resume=SWEEP_DIR [--trust]

The flags of apps.train go to every trial. --algo=NAME --help lists that algorithm's settings.
"""

import difflib
import sys
from pathlib import Path
from typing import Any

from absl import flags

from apps import _flags, _program
from tfrl.agent.registry import AGENTS, agent_class
from tfrl.errors import InputError, TfrlError
from tfrl.runs.settings import ExecutionSettings, RunSettings
from tfrl.runs.trust import NAMING
from tfrl.runtime import devices, ray_cluster
from tfrl.sweeps import running
from tfrl.sweeps.cluster import Resources
from tfrl.sweeps.outcomes import ranking_table, train_command
from tfrl.sweeps.space import parse_axes
from tfrl.sweeps.sweep import Sweep, SweepSettings

ALGO = flags.DEFINE_string("algo", None, f"One of: {', '.join(AGENTS)}; or module:Class.")
GRID = flags.DEFINE_multi_string("grid", [], "NAME=A,B,... Put a value with commas in [brackets].")
SEARCH = flags.DEFINE_multi_string("search", [], "NAME=LOW:HIGH, NAME=LOW:HIGH:log or NAME=A,B,...")
SWEEP_DIR = flags.DEFINE_string("sweep_dir", None, "By default a new folder under sweeps/.")
RESUME = flags.DEFINE_string("resume", None, "A sweep folder to go on with.")
TRUST = flags.DEFINE_bool("trust", False, "Let --resume or --init_from name code to run.")


def main(_: list[str]) -> None:
    execution = _flags.given(ExecutionSettings)
    device = ExecutionSettings(**execution).device
    # Like the other resources, the device belongs to this start of the sweep and is not stored.
    execution.pop("device", None)
    resources = Resources(**_flags.given(Resources)).on(device)
    # Before an environment's module can import Ray.
    ray_cluster.choose_mode(resources.address)
    # This process only checks the settings, and must leave the GPU's memory to the trials.
    devices.take("cpu")
    log = _program.say
    if RESUME.value:
        given = _flags.given(RunSettings) | _flags.given(SweepSettings) | execution
        if ALGO.value:
            given |= {"algo": ALGO.value} | _flags.given(agent_class(ALGO.value).config_class)
        if GRID.value or SEARCH.value or SWEEP_DIR.value or given.keys() - {*NAMING}:
            raise InputError(
                "--resume takes only --address, --workers, --cpus, --gpus, --device and --trust."
            )
        report = running.resume(Path(RESUME.value), resources, log, given, TRUST.value)
    elif ALGO.value:
        path = Path(SWEEP_DIR.value) if SWEEP_DIR.value else None
        report = running.start(sweep_from_flags(ALGO.value, execution), path, resources, log)
    else:
        raise InputError(f"--algo is needed. Choose one of: {', '.join(AGENTS)}.")
    if report.standings:
        log(f"\n{ranking_table(report.sweep, report.standings)}\n\nSweep folder: {report.folder}")
        log(f"Best settings: {train_command(report.sweep, report.standings[0].candidate)}")
    if report.failures:
        retry = running.resume_command(report.sweep, report.folder, resources)
        raise TfrlError(f"{len(report.failures)} of the trials failed. To try them again: {retry}")


def sweep_from_flags(algo: str, execution: dict[str, Any]) -> Sweep:
    config = agent_class(algo).config_class
    names = [*RunSettings.options(), *config.options()]

    def read(name: str, text: str) -> Any:
        if name in ExecutionSettings.options():
            raise InputError(f"--{name} holds for a whole sweep, and cannot be swept.")
        if name not in names:
            close = difflib.get_close_matches(name, names, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise InputError(f"{algo} has no setting {name!r}.{hint}")
        try:
            return flags.FLAGS[name].parser.parse(text)
        except ValueError as error:
            raise InputError(f"{name} cannot be {text!r}: {error}") from error

    given = _flags.given(SweepSettings)
    if not SEARCH.value and ("samples" in given or given.get("early_stopping")):
        raise InputError("--samples and --early_stopping go with --search.")
    return Sweep.make(
        algo,
        _flags.given(RunSettings) | _flags.given(config) | execution,
        SweepSettings(**given),
        grid=parse_axes(GRID.value, read),
        search=parse_axes(SEARCH.value, read),
        trust=TRUST.value,
    )


if __name__ == "__main__":
    for settings in (SweepSettings, Resources, RunSettings, ExecutionSettings):
        _flags.define(settings)
    _flags.define_for_algo(sys.argv)
    _program.run(main)
