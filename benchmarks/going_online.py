"""How many steps SAC needs to reach a score on Hopper, from a log and from nothing.

    python -m benchmarks.going_online [--score=2000] [--seed=0]

The log and the IQL agent are those of the `iql_hopper` row in `benchmarks.scores`. SAC takes IQL's
policy, and goes on in the environment, with half of each batch from the log. It prints JSON.
"""

import json
import tempfile
from pathlib import Path

from absl import flags

from apps import _program
from benchmarks import scores
from tfrl.runs import training
from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan

SCORE = flags.DEFINE_float("score", 2000, "The validation return to reach.")
STEPS = flags.DEFINE_integer("steps", 130_000, "The most steps for each side.")
SEED = flags.DEFINE_integer("seed", 0, "The training seed.")
_SAC = {
    "hidden_units": (128, 128),
    "num_envs": 4,
    "updates_per_step": 0.5,
    "n_step": 5,
    "learning_rate": 1e-3,
    "critic_learning_rate": 1e-3,
}
# A policy that is already good should move slowly and explore little. A fresh one would get stuck.
_GOING_ON = {"dataset_share": 0.5, "learning_rate": 1e-4, "temperature": 0.02}


def curve(more: dict[str, object]) -> dict[int, int]:
    """The validation return by steps, until it reaches the score."""
    with tempfile.TemporaryDirectory() as scratch:
        given = {"env": "Hopper-v5", "steps": STEPS.value, "seed": SEED.value, "threads": 1}
        given |= {"target_return": SCORE.value, "eval_interval": 5000, "eval_episodes": 5}
        given |= {"run_dir": f"{scratch}/run", "export_dir": scratch, "final_episodes": 1}
        training.train(Plan.make("sac", given | _SAC | more), verbose=False)
        rows = RunFolder(f"{scratch}/run").read_metrics()
    return {int(row["steps"]): round(row["val_return"]) for row in rows}


def main(_: list[str]) -> None:
    offline = Path(scores.trained("iql_hopper", 0)["run_dir"], "final.keras")
    log = scores.data_file(scores.ROWS["iql_hopper"].flags["dataset"])
    head_start = {"init_from": str(offline), "dataset": str(log)} | _GOING_ON
    print(json.dumps({"from_the_log": curve(head_start), "from_nothing": curve({})}))


if __name__ == "__main__":
    _program.run(main, compiles=True)
