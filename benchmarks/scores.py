"""Reproduces the scores in docs/scores.md.

    python -m benchmarks.scores [--rows=a2c_cartpole,...] [--data_dir=DIR] [--seeds=0,1,2]

Each seed is the run that `apps.train` makes with the row's flags, on one thread. Its SavedModel
then plays 100 episodes in stock Gymnasium, unless the row asks for more. Finished runs are kept,
and are not repeated.
"""

import dataclasses
import json
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from apps import _program
from benchmarks import tasks
from tfrl.datasets.saving import save_dataset
from tfrl.envs.making import EnvConfig
from tfrl.errors import InputError
from tfrl.runs import training
from tfrl.runs.collecting import collect
from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan
from tfrl.runs.policies import open_policy
from tfrl.training import evaluation


@dataclasses.dataclass(frozen=True)
class Log:
    """What `apps.collect` makes from the first seed of another row."""

    row: str
    steps: int
    sample: bool = False
    random_share: float = 0.0


@dataclasses.dataclass(frozen=True)
class Row:
    """A "dataset" or "series" among the flags is a `Log`, or a file in --data_dir."""

    algo: str
    env: str | None
    target: float | None = None
    seeds: int = 3
    flags: dict[str, Any] = dataclasses.field(default_factory=dict)
    every_seed: bool = False  # The target is for the worst seed, not for the median.
    success: bool = False  # The score is the share of episodes that end at their goal.
    episodes: int = 100

    def verdict(self, scores: Sequence[float]) -> str:
        if self.target is None:
            return ""
        met = (min(scores) if self.every_seed else statistics.median(scores)) >= self.target
        return f"{self.target:g}{' on each' * self.every_seed}: {'met' if met else 'missed'}"


def _unfinished_hopper(score: float) -> Row:
    """It stops at a score, because how far a number of steps gets depends on the processor."""
    return Row("trpo", "Hopper-v5", seeds=1, flags={"target_return": score, "eval_interval": 8192})


_PENDULUM, _BLIND = "Pendulum-v1", "tfrl/PendulumNoVelocity-v0"
_BLIND_CARTPOLE, _REPEAT = "tfrl/CartPoleNoVelocity-v0", "benchmarks.tasks:RepeatPreviousEasy-v0"
_BITS, _MAZE = "benchmarks.tasks:BitFlip15-v0", "benchmarks.tasks:PointMaze-v0"
# These tasks are the benchmark's own, so their settings are here and not among the presets.
_RECALL = {
    "steps": 81_920,
    "eval_interval": 16_384,
    "hidden_units": (64,),
    "num_envs": 32,
    "rollout_steps": 16,
    "update_epochs": 4,
    "standardize_advantages": True,
    "gamma": 0.5,
    "learning_rate": 3e-3,
    "decay_steps": 81_920,
}
_FLIPPING = {
    "steps": 16_000,
    "eval_interval": 4000,
    "hidden_units": (256,),
    "num_envs": 16,
    "rollout_steps": 1,
    "n_step": 1,
    "gamma": 0.9,
    "learning_rate": 1e-3,
    "target_interval": 50,
    "exploration_steps": 10_000,
    "final_epsilon": 0.1,
    "normalize_rewards": False,
}
_STEERING = {
    "steps": 40_000,
    "eval_interval": 10_000,
    "eval_episodes": 0,
    "hidden_units": (64, 64),
    "num_envs": 8,
    "updates_per_step": 0.5,
    "batch_size": 128,
    "gamma": 0.98,
    "tau": 0.02,
    "learning_rate": 2e-3,
    "exploration": "ou",
    "normalize_rewards": False,
}
# With no validation, the agent that is scored is the last one.
_FINAL_AT_100K = {"steps": 100_000, "eval_episodes": 0}
_HINDSIGHT = {"hindsight_goals": 4}
_LOGS = {
    "expert": (_PENDULUM, "pendulum_expert.npz"),
    "replay": (_PENDULUM, "pendulum_replay.h5"),
    "mixed": (_PENDULUM, Log("sac_pendulum", 40_000, random_share=0.5)),
    "hopper": ("Hopper-v5", Log("half_trained_hopper", 200_000, sample=True)),
    "good_hopper": ("Hopper-v5", Log("nearly_trained_hopper", 200_000, sample=True)),
    "acrobot": ("Acrobot-v1", "acrobot_log.csv"),
    "cartpole": ("CartPole-v1", "cartpole_replay.h5"),
}
_OFFLINE_TARGETS = {
    **{"bcq_expert": -175, "bcq_replay": -175, "bcq_acrobot": -326},
    **{"iql_mixed": -200, "iql_cartpole": 200, "cql_cartpole": 200},
}


def _offline_rows() -> Iterator[tuple[str, Row]]:
    for name, (env, log) in _LOGS.items():
        for algo in ("bc", "bcq", "iql", "cql" if name in ("acrobot", "cartpole") else "td3"):
            given = {"dataset": log} | ({"cloning_weight": 0.4} if algo == "td3" else {})
            target, seeds = _OFFLINE_TARGETS.get(f"{algo}_{name}"), 1 if "hopper" in name else 3
            yield f"{algo}_{name}", Row(algo, env, target, seeds, given)


ROWS = {
    "a2c_cartpole": Row("a2c", "CartPole-v1", 475, seeds=5, every_seed=True),
    "a2c_acrobot": Row("a2c", "Acrobot-v1", -100),
    "a2c_lunarlander": Row("a2c", "LunarLander-v3", 200, seeds=5, every_seed=True),
    "reinforce_cartpole": Row("reinforce", "CartPole-v1", 475),
    "trpo_cartpole": Row("trpo", "CartPole-v1", 475),
    "trpo_acrobot": Row("trpo", "Acrobot-v1", -90),
    "trpo_pendulum": Row("trpo", _PENDULUM, -200),
    "trpo_pendulum_lbfgs": Row("trpo", _PENDULUM, -200, flags={"critic_fit": "lbfgs"}),
    "trpo_hopper": Row("trpo", "Hopper-v5", 2500),
    "cvae_acrobot": Row("cvae", "Acrobot-v1", -95),
    "ppo_lunarlander": Row("ppo", "LunarLander-v3", 240),
    "sac_pendulum": Row("sac", _PENDULUM, -175),
    "sac_value_pendulum": Row("sac", _PENDULUM, -175, flags={"value_network": True}),
    "td3_pendulum": Row("td3", _PENDULUM, -175),
    **{
        f"sac_{name.lower()}": Row("sac", f"{name}-v5", seeds=2, flags=_FINAL_AT_100K, episodes=20)
        for name in ("HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid")
    },
    "sac_mountaincar": Row("sac", "MountainCarContinuous-v0", 90),
    "dqn_cartpole": Row("dqn", "CartPole-v1", 475),
    "dqn_acrobot": Row("dqn", "Acrobot-v1", -90),
    "dqn_mountaincar": Row("dqn", "MountainCar-v0", -115),
    "dqn_lunarlander": Row("dqn", "LunarLander-v3", 200),
    "dqn_taxi": Row("dqn", "Taxi-v4", 7),
    "pqn_cartpole": Row("pqn", "CartPole-v1", 475),
    "pqn_acrobot": Row("pqn", "Acrobot-v1", -95),
    "pqn_breakout": Row("pqn", "gymnax/Breakout-MinAtar", 28),
    "ppo_memory_blind_cartpole": Row("ppo", _BLIND_CARTPOLE, 475),
    "ppo_blind_cartpole": Row("ppo", _BLIND_CARTPOLE, flags={"memory_units": 0}),
    "ppo_memory_repeat": Row("ppo", _REPEAT, 0.95, flags=_RECALL | {"memory_units": 64}),
    "ppo_repeat": Row("ppo", _REPEAT, seeds=1, flags=_RECALL),
    "dqn_hindsight_bits": Row("dqn", _BITS, 0.95, flags=_FLIPPING | _HINDSIGHT, success=True),
    "dqn_bits": Row("dqn", _BITS, seeds=1, flags=_FLIPPING, success=True),
    "sac_hindsight_maze": Row("sac", _MAZE, seeds=1, flags=_STEERING | _HINDSIGHT, success=True),
    "sac_maze": Row("sac", _MAZE, seeds=1, flags=_STEERING, success=True),
    "rdpg_blind_pendulum": Row("rdpg", _BLIND, -220),
    "td3_blind_pendulum": Row("td3", _BLIND),
    "forecast": Row(
        "rdpg", None, flags={"series": "germany_daily_power.csv", "column": "Consumption"}
    ),
    "forecast_trend": Row(
        "rdpg", None, flags={"series": "airline_passengers.csv", "column": "Passengers"}
    ),
    "half_trained_hopper": _unfinished_hopper(1000),
    "nearly_trained_hopper": _unfinished_hopper(3000),
    **dict(_offline_rows()),
}

CHOSEN = flags.DEFINE_list("rows", list(ROWS), "The rows to run.")
SEEDS = flags.DEFINE_list("seeds", None, "Training seeds in place of 0, 1, 2. Tune on others.")
DATA = flags.DEFINE_string("data_dir", None, "The folder of the public data files.")
OUT = flags.DEFINE_string("out", "benchmarks/results/scores", "Where the runs are kept.")


def data_file(source: str | Log) -> Path:
    if isinstance(source, str):
        if not DATA.value:
            raise FileNotFoundError(f"needs {source} in --data_dir")
        return Path(DATA.value, source)
    path = Path(OUT.value, f"{source.row}.npz")
    if not path.exists():
        policy = open_policy(trained(source.row, 0)["export_path"], source.sample)
        options: dict[str, Any] = {"noise": 0, "random_share": source.random_share, "seed": 0}
        save_dataset(collect(policy, str(ROWS[source.row].env), source.steps, **options), path)
    return path


def trained(name: str, seed: int) -> training.Result:
    row, folder = ROWS[name], RunFolder(Path(OUT.value, name, str(seed)))
    if folder.config.exists():
        return training.resume(folder.path, verbose=False)
    given = {"env": row.env, "seed": seed, "threads": 1, "final_episodes": 1, **row.flags}
    given |= {key: str(data_file(given[key])) for key in given.keys() & {"dataset", "series"}}
    if "dataset" in given:
        given["eval_episodes"] = 0  # Offline, validation chooses nothing.
    given |= {"run_dir": str(folder.path), "export_dir": str(folder.path / "export")}
    return training.train(Plan.make(row.algo, given), verbose=False)


def score(name: str, seed: int) -> tuple[float, int]:
    """The export's mean return or success rate, or a forecast's error; and the steps taken."""
    result, row = trained(name, seed), ROWS[name]
    if row.env is None:
        return result["mean_absolute_error"]["agent"], result["steps"]
    kept = Path(result["run_dir"], "score.json")
    if not kept.exists():
        policy = open_policy(result["export_path"], sample=False)
        env = EnvConfig(row.env, max_episode_steps=row.flags.get("max_episode_steps"))
        scored = (lambda: tasks.RewardSuccess(env.make())) if row.success else env
        kept.write_text(json.dumps(evaluation.score(policy, scored, row.episodes)))
    return json.loads(kept.read_text())["return"], result["steps"]


def main(_: list[str]) -> None:
    if unknown := set(CHOSEN.value) - ROWS.keys():
        raise InputError(f"Unknown rows {sorted(unknown)}. There are: {', '.join(ROWS)}.")
    print("| Row | Steps | Each seed | Median | Target |\n| --- | --- | --- | --- | --- |")
    for name in CHOSEN.value:
        row = ROWS[name]
        seeds = map(int, SEEDS.value or range(row.seeds))
        try:
            scores, steps = zip(*(score(name, seed) for seed in seeds), strict=True)
        except FileNotFoundError as error:
            print(f"| {name} | skipped: {error} | | | |")
            continue
        digits = 2 if max(map(abs, scores)) < 10 else 1
        *each, median = (f"{value:.{digits}f}" for value in (*scores, statistics.median(scores)))
        cells = [name, f"{max(steps):,}", ", ".join(each), median, row.verdict(scores)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    _program.run(main, compiles=True)
