"""Train an agent, score it and export it.

    python -m apps.train --algo=a2c [--env=ID] [--steps=N] [--gamma=0.99 ...]
    python -m apps.train --resume=RUN_DIR [--steps=TOTAL] [--device=cpu] [--trust]

--algo=NAME --help lists that algorithm's settings. A flag overrides a tuned preset, and a preset
overrides the default shown. "none" clears an optional number. A schedule is one of Keras's, as in
--entropy_weight='PolynomialDecay(0.01,1e5,0)'.
"""

from typing import Any

from absl.flags import FLAGS

from apps import _flags, _program
from tfrl.errors import TfrlError
from tfrl.estimation.report import describe
from tfrl.forecasting import forecast
from tfrl.runs import choosing, limits, training
from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan
from tfrl.runtime import json_text
from tfrl.runtime.console import rounded


def main(_: list[str]) -> None:
    given, trust = _flags.given_for_training(), FLAGS.trust
    if FLAGS.resume:
        steps = given.pop("steps", None)
        result = training.resume(FLAGS.resume, steps, say=_program.say, flags=given, trust=trust)
        with json_text.blaming(RunFolder(FLAGS.resume).result):
            report(result)
    else:
        result = training.train(Plan.make(given.pop("algo"), given, trust), say=_program.say)
        report(result)
    require_export(result)


def report(result: dict[str, Any]) -> None:
    if result["mean_return"] is not None:
        print(
            f"Score: {rounded(result['mean_return'])} ± {rounded(result['return_std'])} over "
            f"{result['episodes']} episodes "
            f"({result['exported']} agent of a run of {result['steps']:,} steps)"
        )
    # A limited cost has a line of its own below, which may rest on more episodes.
    limited = {f"info_{key}" for key in result.get("costs", {})}
    if reported := {k: value for k, value in result.get("info", {}).items() if k not in limited}:
        print(", ".join(f"{name}: {value:.4g}" for name, value in reported.items()))
    if errors := result.get("mean_absolute_error"):
        listed = ", ".join(
            f"{name.replace('_', ' ')} {error:.4g}" for name, error in errors.items()
        )
        print(f"Mean absolute error on the last 25%: {listed}\n{forecast.verdict(errors)}")
    if candidates := result.get("candidates"):
        print(choosing.describe(result["exported"], candidates))
    if "estimate" in result:
        _program.say(describe(result["estimate"]))
    if "costs" in result:
        _program.say(limits.describe(result["costs"]))
    print(f"Run folder: {result['run_dir']}")
    if limits.none_broken(result):
        print(f"SavedModel: {result['export_path']}")


def require_export(result: dict[str, Any]) -> None:
    if not limits.none_broken(result):
        raise TfrlError(
            "No agent was found that keeps --cost_limits, so none was exported. The nearest is "
            f"{RunFolder(result['run_dir']).best}. Train on by --resume and --steps. If a "
            "price in its metrics.csv has stopped rising and the cost has not fallen, that limit "
            "may be out of reach."
        )


if __name__ == "__main__":
    _flags.define_for_training()
    _program.run(main, compiles=True, watched=True)
