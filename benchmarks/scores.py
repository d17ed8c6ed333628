"""Reproduces the scores in docs/scores.md.

    python -m benchmarks.scores [--rows=a2c_cartpole,...] [--data_dir=DIR] [--seeds=0,1,2]

Each seed is one `apps.train` command. Its SavedModel then plays 100 episodes in stock Gymnasium.
Finished runs are kept under benchmarks/results/scores, and are not repeated.
"""

import dataclasses
import json
import statistics
import subprocess
import sys
from pathlib import Path

from absl import flags

from apps import _program
from tfrl.errors import InputError
from tfrl.serving.saved_policy import SavedPolicy
from tfrl.training import evaluation


@dataclasses.dataclass(frozen=True)
class Row:
    """In `flags`, {data} is --data_dir and {log} is what `collect` makes from the row `source`."""

    flags: str
    target: float | None = None
    seeds: int = 3
    source: str | None = None
    collect: str = ""


_PENDULUM, _BLIND = "--env=Pendulum-v1", "--env=tfrl/PendulumNoVelocity-v0"
_LOGS = {
    "expert": Row(f"{_PENDULUM} --dataset={{data}}/pendulum_expert.npz", -175),
    "replay": Row(f"{_PENDULUM} --dataset={{data}}/pendulum_replay.h5", -175),
    "mixed": Row(
        f"{_PENDULUM} --dataset={{log}}",
        source="sac_pendulum",
        collect=f"{_PENDULUM} --steps=40000 --random_share=0.5",
    ),
    "hopper": Row(
        "--env=Hopper-v5 --dataset={log}",
        seeds=1,
        source="half_trained_hopper",
        collect="--env=Hopper-v5 --steps=200000 --sample",
    ),
    "acrobot": Row("--env=Acrobot-v1 --dataset={data}/acrobot_log.csv", -326),
}
ROWS = {
    "a2c_cartpole": Row("--algo=a2c --env=CartPole-v1", 475, seeds=5),
    "a2c_acrobot": Row("--algo=a2c --env=Acrobot-v1", -100),
    "a2c_lunarlander": Row("--algo=a2c --env=LunarLander-v3", 200),
    "reinforce_cartpole": Row("--algo=reinforce --env=CartPole-v1", 475),
    "trpo_cartpole": Row("--algo=trpo --env=CartPole-v1", 475),
    "trpo_acrobot": Row("--algo=trpo --env=Acrobot-v1", -90),
    "trpo_pendulum": Row(f"--algo=trpo {_PENDULUM}", -200),
    "trpo_pendulum_lbfgs": Row(f"--algo=trpo {_PENDULUM} --critic_fit=lbfgs", -200),
    "trpo_hopper": Row("--algo=trpo --env=Hopper-v5", 2500),
    "cvae_acrobot": Row("--algo=cvae --env=Acrobot-v1", -95),
    "ppo_lunarlander": Row("--algo=ppo --env=LunarLander-v3", 240),
    "sac_pendulum": Row(f"--algo=sac {_PENDULUM}", -175),
    "sac_value_pendulum": Row(f"--algo=sac {_PENDULUM} --value_network", -175),
    "td3_pendulum": Row(f"--algo=td3 {_PENDULUM}", -175),
    "sac_lunarlander": Row("--algo=sac --env=LunarLanderContinuous-v3", 200, seeds=1),
    "sac_halfcheetah": Row("--algo=sac --env=HalfCheetah-v5", 5000, seeds=1),
    "rdpg_blind_pendulum": Row(f"--algo=rdpg {_BLIND}", -220),
    "td3_blind_pendulum": Row(f"--algo=td3 {_BLIND}"),
    "forecast": Row("--algo=rdpg --series={data}/germany_daily_power.csv --column=Consumption"),
    "half_trained_hopper": Row("--algo=trpo --env=Hopper-v5 --steps=122880", seeds=1),
    **{
        f"{algo}_{name}": dataclasses.replace(
            row, flags=f"--algo={algo} {row.flags}", target=row.target if algo == "bcq" else None
        )
        for name, row in _LOGS.items()
        for algo in ("bcq", "bc")
    },
}

CHOSEN = flags.DEFINE_list("rows", list(ROWS), "The rows to run.")
SEEDS = flags.DEFINE_list("seeds", None, "Training seeds in place of 0, 1, 2. Tune on others.")
DATA = flags.DEFINE_string("data_dir", None, "The folder of the public data files.")
OUT = flags.DEFINE_string("out", "benchmarks/results/scores", "Where the runs are kept.")


def command(app: str, arguments: list[str]) -> None:
    subprocess.run([sys.executable, "-m", app, *arguments], check=True, stdout=subprocess.DEVNULL)


def trained(name: str, seed: int) -> Path:
    """The run folder of one seed of a row, trained or resumed if it is not finished."""
    row, folder = ROWS[name], Path(OUT.value, name, str(seed))
    if (folder / "result.json").exists():
        return folder
    arguments = [f"--resume={folder}"]
    if not (folder / "config.json").exists():
        log = Path(OUT.value, f"{row.source}.npz")
        if row.source and not log.exists():
            model = trained(row.source, 0) / "export"
            command("apps.collect", [f"--model={model}", f"--out={log}", *row.collect.split()])
        arguments = [flag.format(data=DATA.value, log=log) for flag in row.flags.split()]
        arguments += [f"--seed={seed}", f"--run_dir={folder}", f"--export_dir={folder / 'export'}"]
    command("apps.train", arguments)
    return folder


def score(folder: Path) -> tuple[float, int]:
    """The export's mean return, or a forecast's mean absolute error; and the steps taken."""
    result = json.loads((folder / "result.json").read_text())
    if "mean_absolute_error" in result:
        return result["mean_absolute_error"]["agent"], result["steps"]
    kept = folder / "score.json"
    if not kept.exists():
        env = json.loads((folder / "config.json").read_text())["run"]["env"]
        kept.write_text(json.dumps(evaluation.score(SavedPolicy(folder / "export"), env, 100)))
    return json.loads(kept.read_text())["return"], result["steps"]


def main(_: list[str]) -> None:
    if unknown := set(CHOSEN.value) - ROWS.keys():
        raise InputError(f"Unknown rows {sorted(unknown)}. There are: {', '.join(ROWS)}.")
    print("| Row | Steps | Each seed | Median | Target |\n| --- | --- | --- | --- | --- |")
    for name in CHOSEN.value:
        row = ROWS[name]
        if "{data}" in row.flags and not DATA.value:
            print(f"| {name} | skipped: needs --data_dir | | | |")
            continue
        seeds = map(int, SEEDS.value or range(row.seeds))
        scores, steps = zip(*(score(trained(name, seed)) for seed in seeds), strict=True)
        median, each = statistics.median(scores), ", ".join(f"{value:.1f}" for value in scores)
        verdict = ""
        if row.target is not None:
            verdict = f"{row.target:g}: {'met' if median >= row.target else 'missed'}"
        print(f"| {name} | {max(steps):,} | {each} | {median:.1f} | {verdict} |", flush=True)


if __name__ == "__main__":
    _program.run(main)
