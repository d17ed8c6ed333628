"""Train an agent, score it and export it.

    python -m apps.train --algo=a2c [--env=ID] [--steps=N] [--gamma=0.99 ...]
    python -m apps.train --resume=RUN_DIR [--steps=TOTAL] [--device=cpu] [--trust]

--algo=NAME --help lists that algorithm's settings. A flag overrides a tuned preset, and a preset
overrides the default shown. "none" clears an optional number.
"""

import sys
from typing import Any

from absl import flags

from apps import _flags, _program
from tfrl.agent.registry import AGENTS, agent_class
from tfrl.errors import InputError
from tfrl.estimation.report import describe
from tfrl.forecasting import forecast
from tfrl.runs import training
from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan
from tfrl.runs.settings import ExecutionSettings, RunSettings
from tfrl.runs.trust import NAMING
from tfrl.runtime import devices, json_text

ALGO = flags.DEFINE_string("algo", None, f"One of: {', '.join(AGENTS)}; or module:Class.")
RESUME = flags.DEFINE_string("resume", None, "A run folder to go on with.")
TRUST = flags.DEFINE_bool("trust", False, "Let --resume or --init_from name code to run.")


def main(_: list[str]) -> None:
    given, execution = _flags.given(RunSettings), _flags.given(ExecutionSettings)
    if ALGO.value:
        given |= _flags.given(agent_class(ALGO.value).config_class)
    if RESUME.value:
        given |= {"algo": ALGO.value} if ALGO.value else {}
        paths = {k: v for k, v in given.items() if k in ("dataset", "series", "export_dir")}
        named = {name: value for name, value in given.items() if name in NAMING}
        if given.keys() - {"steps", *paths, *named}:
            raise InputError(
                "--resume takes only --steps, --device, --nojit_compile, --deterministic, "
                "--address, --trust, and the new place of --dataset, --series or --export_dir. "
                "The rest comes from the run folder."
            )
        result = training.resume(
            RESUME.value,
            given.get("steps"),
            execution=execution,
            say=_program.say,
            paths=paths,
            named=named,
            trust=TRUST.value,
        )
        with json_text.blaming(RunFolder(RESUME.value).result):
            report(result)
    elif ALGO.value:
        if given.get("init_from"):
            # Making the plan loads that agent, after which the device cannot change.
            devices.take(ExecutionSettings(**execution).device)
        plan = Plan.make(ALGO.value, given | execution, TRUST.value)
        report(training.train(plan, say=_program.say))
    else:
        raise InputError(f"--algo is needed. Choose one of: {', '.join(AGENTS)}.")


def report(result: dict[str, Any]) -> None:
    if result["mean_return"] is not None:
        print(
            f"Score: {result['mean_return']:.1f} ± {result['return_std']:.1f} over "
            f"{result['episodes']} episodes "
            f"({result['exported']} agent of {result['steps']:,} steps)"
        )
    if reported := result.get("info"):
        print(", ".join(f"{name}: {value:.4g}" for name, value in reported.items()))
    if errors := result.get("mean_absolute_error"):
        listed = ", ".join(
            f"{name.replace('_', ' ')} {error:.4g}" for name, error in errors.items()
        )
        print(f"Mean absolute error on the last 25%: {listed}\n{forecast.verdict(errors)}")
    if "estimate" in result:
        _program.say(describe(result["estimate"]))
        if result["estimate"].get("held_out") is False:
            print("The agent learned from these same episodes. --holdout=0.2 gives a fairer test.")
    print(f"Run folder: {result['run_dir']}\nSavedModel: {result['export_path']}")


if __name__ == "__main__":
    _flags.define(RunSettings)
    _flags.define(ExecutionSettings)
    _flags.define_for_algo(sys.argv)
    _program.run(main, compiles=True, watched=True)
