"""Train many seeds, a grid or an Optuna search on Ray Tune, and rank the results.

    python -m apps.sweep --algo=a2c --seeds=5
    python -m apps.sweep --algo=a2c --grid=gamma=0.98,0.99 --grid=learning_rate=3e-4,1e-3
    python -m apps.sweep --algo=a2c --search=learning_rate=1e-4:1e-2:log --samples=20
    python -m apps.sweep --resume=SWEEP_DIR [--trust]

The flags of apps.train go to every trial. --algo=NAME --help lists that algorithm's settings.
"""

import difflib
from pathlib import Path
from typing import Any

from absl import flags

from apps import _flags, _program
from tfrl.agent.registry import agent_class
from tfrl.errors import InputError, TfrlError
from tfrl.runs.settings import DeviceSettings, ExecutionSettings, RunSettings
from tfrl.runs.trust import CODE_FLAGS
from tfrl.runtime import devices, ray_cluster
from tfrl.sweeps import running
from tfrl.sweeps.cluster import Resources
from tfrl.sweeps.outcomes import ranking_table, train_command
from tfrl.sweeps.space import parse_axes
from tfrl.sweeps.sweep import Sweep, SweepSettings

GRID = flags.DEFINE_multi_string("grid", [], "NAME=A,B,... Put a value with commas in [brackets].")
SEARCH = flags.DEFINE_multi_string("search", [], "NAME=LOW:HIGH, NAME=LOW:HIGH:log or NAME=A,B,...")
SWEEP_DIR = flags.DEFINE_string("sweep_dir", None, "By default a new folder under sweeps/.")


def main(_: list[str]) -> None:
    given, resume = _flags.given_for_training(), flags.FLAGS.resume
    # These two belong to this start of the sweep, as its other resources do, and are not stored.
    given.pop("address", None)
    device = DeviceSettings(device=given.pop("device", "auto")).device
    resources = Resources(**_flags.given(Resources)).on(device)
    # Before an environment's module can import Ray.
    ray_cluster.choose_mode(resources.address)
    # This process only checks the settings, and must leave the GPU's memory to the trials.
    devices.take("cpu")
    log = _program.say
    if resume:
        changed = (given | _flags.given(SweepSettings)).keys() - {*CODE_FLAGS}
        if changed or GRID.value or SEARCH.value or SWEEP_DIR.value:
            raise InputError(
                "--resume takes only --address, --workers, --cpus, --gpus, --device and --trust."
            )
        report = running.resume(Path(resume), resources, log, given, flags.FLAGS.trust)
    else:
        path = Path(SWEEP_DIR.value) if SWEEP_DIR.value else None
        report = running.start(make_sweep(given.pop("algo"), given), path, resources, log)
    if report.standings:
        log(f"\n{ranking_table(report.sweep, report.standings)}\n\nSweep folder: {report.folder}")
        log(f"Best settings: {train_command(report.sweep, report.standings[0].candidate)}")
    if report.failures:
        retry = running.resume_command(report.sweep, report.folder, resources)
        raise TfrlError(f"{len(report.failures)} of the trials failed. To try them again: {retry}")


def make_sweep(algo: str, for_trials: dict[str, Any]) -> Sweep:
    names = [*RunSettings.options(), *agent_class(algo).config_class.options()]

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
    grid, search = parse_axes(GRID.value, read), parse_axes(SEARCH.value, read)
    return Sweep.make(algo, for_trials, SweepSettings(**given), grid, search, flags.FLAGS.trust)


if __name__ == "__main__":
    _flags.define_for_training(SweepSettings, Resources)
    _program.run(main)
