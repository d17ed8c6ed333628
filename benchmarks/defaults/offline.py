"""Scores the recommended offline agent beside cloning and d3rlpy, each with its defaults.

    python -m benchmarks.defaults.offline --data_dir=DIR [--sides=iql,bc] [--logs=hopper_good,...]

The side "command" is `apps.train`, which holds episodes out and chooses between IQL and cloning.
"unchosen" is IQL on the command's training episodes, with no stop and no choice.
"td3_bc" is TD3+BC with critics like SAC's.
Results are kept in offline.jsonl, by each log's fingerprint, and only missing runs are made.
"""

import functools
import tempfile
import time
from pathlib import Path

import numpy as np
from absl import flags

import tfrl
from apps import _program
from benchmarks import peers
from benchmarks.defaults import report, results, returns
from benchmarks.defaults.logs import LOGS
from benchmarks.defaults.results import Result, Run
from benchmarks.defaults.tasks import TASKS
from tfrl.agent.loading import load_agent
from tfrl.datasets.saving import save_dataset
from tfrl.datasets.splitting import select, with_origin
from tfrl.runs import training
from tfrl.runs.logs import USUAL_HOLDOUT
from tfrl.runs.plan import Plan
from tfrl.training.fingerprint import fingerprint

UPDATES, KEPT = 20_000, Path(__file__).with_name("offline.jsonl")
_SIDES = ["bc", "iql", "unchosen", "command", "td3_bc", "d3rlpy_iql", "d3rlpy_rebrac"]
_NEED_A_BOX = ("td3_bc", "d3rlpy_iql", "d3rlpy_rebrac")
_AGENTS = {
    "bc": tfrl.BC,
    "iql": tfrl.IQL,
    "unchosen": tfrl.IQL,
    "td3_bc": functools.partial(
        tfrl.TD3, cloning_weight=0.1, atoms=101, unit_norm=True, hidden_units=(128, 128), tau=0.02
    ),
}

SIDES = flags.DEFINE_list("sides", _SIDES, "The sides to train; with none, results are only shown.")
CHOSEN = flags.DEFINE_list("logs", list(LOGS), "The logs.")
SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2"], "Tune on others than these.")
EPISODES = flags.DEFINE_integer("episodes", None, "Keep only so many of each log.", lower_bound=30)
DATA = flags.DEFINE_string("data_dir", None, "The folder of the public data files.")
OUT = flags.DEFINE_string(
    "out", "benchmarks/results/logs", "Where the logs that it makes are kept."
)


def train(run: Run, log: tfrl.Dataset, folder: Path) -> tfrl.Agent:
    if run.side != "command":
        agent = _AGENTS[run.side](seed=run.seed)
        log = tfrl.hold_out(log, USUAL_HOLDOUT)[0] if run.side == "unchosen" else log
        agent.fit(log, steps=UPDATES, verbose=0)
        return agent
    save_dataset(log, folder / "log.npz")
    given = {
        "dataset": str(folder / "log.npz"),
        "seed": run.seed,
        "export_dir": str(folder / "out"),
    }
    # The verdict is not scored here.
    given |= {"run_dir": str(folder / "run"), "holdout": USUAL_HOLDOUT, "estimate_updates": 0}
    result = training.train(Plan.make("iql", given), verbose=False)
    print(f"{run.task}: {result['exported']} at {result['steps']:,}", flush=True)
    return load_agent(folder / "run" / f"{result['exported']}.keras")


def train_peer(run: Run, log: tfrl.Dataset, folder: Path) -> tfrl.BC:
    """d3rlpy has an environment of its own, so its actor comes back as weights for a plain one."""
    arrays = {name: getattr(log, name) for name in ("observations", "actions", "rewards")}
    np.savez(folder / "log.npz", **arrays, terminals=log.terminated, timeouts=log.truncated)
    bounds = [log.action_space.low.tolist(), log.action_space.high.tolist()]
    workload = {"algo": run.side.partition("_")[2], "seed": run.seed, "updates": UPDATES}
    peers.launch("d3rlpy_defaults", workload | {"folder": str(folder), "bounds": bounds}, threads=1)
    with np.load(folder / "actor.npz") as stored:
        weights = list(stored.values())
    units = [len(bias) for bias in weights[1:-2:2]]
    agent = tfrl.BC(hidden_units=units, normalize_observations=False, action_activation="tanh")
    agent.build((log.observation_space, log.action_space))
    agent.actor.tower.set_weights(weights)
    return agent


def complete(run: Run, log: tfrl.Dataset) -> None:
    with tempfile.TemporaryDirectory() as folder:
        began, make = time.perf_counter(), train_peer if "d3rlpy" in run.side else train
        agent = make(run, log, Path(folder))
        seconds = round(time.perf_counter() - began, 1)
    found = returns.expected_return(TASKS[LOGS[run.task].task], agent.predict)
    results.append(KEPT, run, Result(round(found, 5), seconds))


def main(_: list[str]) -> None:
    rows, scores = [], {side: {} for side in _SIDES}
    for name in CHOSEN.value:
        task = TASKS[LOGS[name].task]
        try:
            log = LOGS[name].load(DATA.value and Path(DATA.value), Path(OUT.value, f"{name}.npz"))
        except FileNotFoundError as error:
            print(f"Skipped {name}: it {error}")
            continue
        if EPISODES.value and len(log.episode_lengths) > EPISODES.value:
            places = np.random.default_rng(0).permutation(len(log.episode_lengths))
            log = select(with_origin(log), places < EPISODES.value)
        constant = results.read(results.COMMITTED)[Run.constant(LOGS[name].task)].mean_return
        rows.append([name, LOGS[name].kind, f"{log.episode_returns.mean():,.0f}"])
        for side in _SIDES:
            runs = [Run(side, "", name, fingerprint(log)[:8], UPDATES, int(s)) for s in SEEDS.value]
            if side in SIDES.value and (task.continuous or side not in _NEED_A_BOX):
                for run in (run for run in runs if run not in results.read(KEPT)):
                    complete(run, log)
            found = [results.read(KEPT)[run] for run in runs if run in results.read(KEPT)]
            each = [report.score(x.mean_return, constant, returns.best_return(task)) for x in found]
            rows[-1].append(str(report.Cell(each, found)) if found else "")
            scores[side] |= {name: np.mean(each)} if found else {}
    means = [f"{np.mean([*s.values()]):.2f} on {len(s)}" if s else "" for s in scores.values()]
    print(
        report.markdown(["Log", "Kind", "Its return", *_SIDES], [*rows, ["Mean", "", "", *means]])
    )


if __name__ == "__main__":
    _program.run(main, compiles=True)
