"""The run folders, SavedModels and sweeps that are kept in tests/stored/N/folders.

To write a new release's files, with a checkout of that release on the path:

    python tests/stored/folders.py tests/stored/N/folders

They record where they were written, so that is always /tmp/tfrl-stored, and the tests open them
elsewhere. A sweep's trials run in this process, through the `Job` that Ray's workers are given.
Pictures and TensorBoard's files are left out.
"""

import contextlib
import json
import shutil
import signal
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfrl
from tfrl.runs import training
from tfrl.runs.plan import Plan
from tfrl.sweeps.space import Axis
from tfrl.sweeps.sweep import Sweep, SweepSettings
from tfrl.sweeps.trial import Job

_PLACE = Path("/tmp/tfrl-stored")
_SMALL = {"steps": 32, "eval_interval": 16, "eval_episodes": 1, "final_episodes": 2}
_SMALL |= {"keep_checkpoints": 1, "hidden_units": [4]}
_ONLINE = _SMALL | {"num_envs": 2, "rollout_steps": 4, "max_episode_steps": 6}
_WRAPPED = {"env": "Pendulum-v1", "env_kwargs": {"g": 2.0}, "frame_stack": 2}
_WRAPPED |= {"wrappers": "gymnasium.wrappers.ClipReward(min_reward=-0.5, max_reward=-0.5)"}
_OWN = {"env": "own_room:Room", "env_kwargs": {"city": "Oslo"}}
_OWN |= {"wrappers": "own_room.Bonus(amount=1)"}
_LOGGED = {"dataset": "log.csv", "holdout": 0.25, "estimate_updates": 8, "batch_size": 8}
RUNS = {
    "wrapped": ("a2c", _ONLINE | _WRAPPED),
    "own": ("a2c", _ONLINE | _OWN),
    "offline": ("cql", _SMALL | _LOGGED),
    "interrupted": ("ppo", _ONLINE | {"env": "CartPole-v1", "batch_size": 4, "update_epochs": 1}),
}
_STOP = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: signal.raise_signal(signal.SIGINT))


def write_log():
    seen, taken = np.random.default_rng(0).integers(2, size=(2, 60))
    rows = [
        f"{s},{a},{int(s == a)},{int(t % 3 == 2)}\n"
        for t, (s, a) in enumerate(zip(seen, taken, strict=True))
    ]
    Path("log.csv").write_text("obs,action,reward,terminal\n" + "".join(rows))


def write_run(name):
    algo, flags = RUNS[name]
    plan = Plan.make(algo, flags | {"run_dir": name, "export_dir": f"models/{name}"})
    with contextlib.suppress(tfrl.Interrupted):
        training.train(plan, [_STOP] if name == "interrupted" else [], verbose=False)


def write_sweep(name, finished):
    """A search that is over, or a grid with one trial finished, one half-way and one to come."""
    axes = {"gamma": Axis([0.5, 0.9], "linear") if finished else Axis([0.5, 0.7, 0.9])}
    grid, search = ({}, axes) if finished else (axes, {})
    flags = _ONLINE | {"env": "CartPole-v1"}
    sweep = Sweep.make("a2c", flags, SweepSettings(seeds=1, samples=1), grid, search)
    if finished:
        from tfrl.sweeps.search import draw

        sweep.candidates.append(draw(sweep, {}, ()))
    sweep.write(Path(name))
    for trial in sweep.trials()[:2]:
        path = Path(name, trial.name).absolute()
        given = sweep.flags | sweep.candidates[trial.candidate] | {"seed": trial.seed, "threads": 1}
        if trial.candidate == 0:
            Job(sweep.algo, given, path, None).run()
            continue
        places = {"run_dir": str(path), "export_dir": str(path / "saved_model")}
        with contextlib.suppress(tfrl.Interrupted):
            training.train(Plan.make(sweep.algo, given | places), [_STOP], verbose=False)


def write_answers():
    """What each signature of each SavedModel gives for some inputs."""
    answers, random = {}, np.random.default_rng(0)
    for graph in sorted(Path().rglob("saved_model.pb")):
        model = tf.saved_model.load(str(graph.parent))
        for name, signature in model.signatures.items():
            inputs = {
                key: random.uniform(0, 2, (3, *spec.shape[1:])).astype(spec.dtype.as_numpy_dtype)
                for key, spec in signature.structured_input_signature[1].items()
            }
            outputs = signature(**{key: tf.constant(value) for key, value in inputs.items()})
            answers.setdefault(str(graph.parent), {})[name] = {
                "inputs": {key: value.tolist() for key, value in inputs.items()},
                "outputs": {key: value.numpy().tolist() for key, value in outputs.items()},
            }
    Path("answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    destination = Path(sys.argv[1]).absolute()
    _PLACE.mkdir()
    with contextlib.chdir(_PLACE):
        write_sweep("half-sweep", finished=False)
        # The first release had no wrappers or holdout, and its run folder is in tests/stored/1/run.
        if destination.parent.name != "1":
            write_sweep("finished-sweep", finished=True)
            write_log()
            for each in RUNS:
                write_run(each)
        write_answers()
    left_out = shutil.ignore_patterns("tensorboard", "*.png", ".lock")
    shutil.copytree(_PLACE, destination, ignore=left_out)
    shutil.rmtree(_PLACE)
