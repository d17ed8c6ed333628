"""Scores tfrl's defaults beside those of its releases and of Stable-Baselines3.

    python -m benchmarks.defaults [--algos=ppo] [--tasks=taxi,...] [--settings='{"gamma": 0.9}']

Only runs that have no result yet are made. Start the command twice to use two cores.
"""

import contextlib
import json
import sys
from pathlib import Path

import filelock
from absl import app, flags

from benchmarks import peers
from benchmarks.defaults import picture, report, results, returns, sides
from benchmarks.defaults.results import Result, Run
from benchmarks.defaults.tasks import ALGORITHMS, TASKS, digest

SCORING_SEEDS, FIRST_TUNING_SEED = (0, 1, 2), 100
SIDES = ["tfrl", *sides.BASELINES]


def some_of(
    name: str, choices: list[str], default: list[str] | None, text: str
) -> flags.FlagHolder:
    expected = f"some of: {', '.join(choices)}"
    holder = flags.DEFINE_list(name, default, f"{text}, {expected}.")
    flags.register_validator(name, lambda given: set(given or []) <= set(choices), expected)
    return holder


TRAINED = some_of("sides", SIDES, SIDES, "The sides to train; with none, results are only shown")
ALGOS = some_of("algos", list(ALGORITHMS), ["ppo", "dqn"], "The algorithms")
CHOSEN = some_of("tasks", list(TASKS), None, "The tasks, if not all")
FINAL = flags.DEFINE_bool("final", False, "Add the held-out tasks, and use the scoring seeds.")
SEEDS = flags.DEFINE_integer("tuning_seeds", 3, "How many seeds, without --final.", lower_bound=1)
SETTINGS = flags.DEFINE_string("settings", "{}", "Settings for tfrl to try, as a JSON object.")
PICTURE = flags.DEFINE_string(
    "picture", None, "A file in which to draw the first algorithm's scores."
)
OUT = flags.DEFINE_string("out", "benchmarks/results/defaults", "Where tuning runs are kept.")


def chosen_tasks() -> list[str]:
    allowed = [name for name, task in TASKS.items() if FINAL.value or not task.held_out]
    if held_out := [name for name in CHOSEN.value or [] if name not in allowed]:
        raise app.UsageError(f"Held out until the defaults are frozen: {held_out}. See --final.")
    return CHOSEN.value or allowed


def chosen_settings() -> str:
    """The settings in one spelling, so that equal ones find the same results."""
    try:
        settings = json.loads(SETTINGS.value)
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        raise app.UsageError(f"--settings must be a JSON object, not {SETTINGS.value}")
    if settings and FINAL.value:
        raise app.UsageError("--final scores the defaults, so it takes no --settings.")
    return json.dumps(settings, sort_keys=True)


def plan_for(
    algo: str, tasks: list[str], ours: str, settings: str
) -> dict[tuple[str, str], list[Run]]:
    """The runs of each (task, side), in the order in which they are made.

    Every form of tfrl is the one side "tfrl", since a change is scored anew only where it applies.
    """
    tuning_seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + SEEDS.value)
    seeds = SCORING_SEEDS if FINAL.value else tuning_seeds
    plan = {}
    for task in (task for task in tasks if TASKS[task].suits(algo)):
        plan[task, "tfrl"] = [Run.of(ours, algo, task, seed, settings) for seed in seeds]
        for side, algos in sides.BASELINES.items():
            if algo in algos and TASKS[task].has_baselines:
                plan[task, side] = [Run.of(side, algo, task, seed) for seed in SCORING_SEEDS]
    return plan


def stored_side(algo: str, task: str) -> str | None:
    """The latest form of tfrl whose final results are stored, which edits since have renamed."""
    runs = reversed(results.read(results.COMMITTED))
    ours = (run for run in runs if run.side not in sides.BASELINES)
    return next((run.side for run in ours if (run.algo, run.task) == (algo, task)), None)


def complete(runs: list[Run], file: Path) -> None:
    """Makes the runs of one side and task that `file` lacks, unless another command has them."""
    side, algo, task, *_ = runs[0]
    lock = Path(OUT.value, "locks", digest(runs[0]))
    with contextlib.suppress(filelock.Timeout), filelock.FileLock(lock, blocking=False):
        known = results.read(file)
        if missing := [run for run in runs if run not in known]:
            print(f"Running {side} {algo} on {task}", file=sys.stderr, flush=True)
            if side == "constant":
                found = round(returns.constant_return(TASKS[task]), 5)
                results.append(file, runs[0], Result(found, cpu_seconds=0))
            else:
                sides.train(side, missing, file)


def main(arguments: list[str]) -> int:
    if arguments[1:]:
        raise app.UsageError(f"Unexpected argument {arguments[1]!r}; name tasks with --tasks.")
    tasks, settings, status = chosen_tasks(), chosen_settings(), 0
    ours, tuning = sides.freeze_working_tree(), Path(OUT.value, "tuning.jsonl")
    for algo in ALGOS.value:
        plan = {}
        for task in tasks:
            stored = FINAL.value and "tfrl" not in TRAINED.value and stored_side(algo, task)
            plan |= plan_for(algo, [task], stored or ours, settings)
        for (task, side), runs in plan.items():
            if side in TRAINED.value:
                complete([Run.constant(task)], results.COMMITTED)
                try:
                    is_trial = side == "tfrl" and not FINAL.value
                    complete(runs, tuning if is_trial else results.COMMITTED)
                except peers.RunnerError as error:
                    print(error, file=sys.stderr, flush=True)
                    status = 1
        known = results.read(results.COMMITTED, tuning)
        print(report.tables(algo, plan, known), flush=True)
        if PICTURE.value and algo == ALGOS.value[0]:
            picture.draw(algo, report.compared_columns(algo, plan, known), PICTURE.value)
    return status


if __name__ == "__main__":
    app.run(main)
