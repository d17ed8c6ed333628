"""tfrl's side of the speed benchmark, through the public API."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tfrl  # First, as in the README's example: it loads TensorFlow sooner than Keras does.

# isort: split
import keras
import numpy as np
import tensorflow as tf

from benchmarks.runners import protocol
from tfrl.agent import presets
from tfrl.agent.registry import AGENTS
from tfrl.runs.collecting import collect

_RENAMED = {
    "hidden_sizes": "hidden_units",
    "vae_hidden_sizes": "vae_units",
    "envs": "num_envs",
    "max_grad_norm": "max_gradient_norm",
    "cg_steps": "cg_iterations",
    "cg_damping": "damping",
    "epochs": "update_epochs",
    "clip_range": "clip_ratio",
    "replay_size": "replay_capacity",
}
# What the peers do without being asked.
_IMPLIED: dict[str, dict[str, Any]] = {
    "a2c": {"optimizer": "rmsprop", "standardize_advantages": False, "layer_norm": False},
    "dqn": {"dueling": False, "layer_norm": False, "n_step": 1, "random_run_steps": 1.0},
    "iql": {"n_step": 1, "beta": 3.0, "check_advantages": False, "critic_layer_norm": False},
    "ppo": {"outlier_memory": 0, "target_kl": None, "layer_norm": False},
    "sac": {"unit_norm": False, "atoms": 1, "actor_interval": 1},
    "pqn": {"layer_norm": True},
    "cql": {"dueling": False},
    "td3": {"cloning_weight": 0.4},
}


def nature_cnn() -> keras.Model:
    """As a user would write it (Mnih et al. 2015)."""
    return keras.Sequential(
        [
            keras.layers.Conv2D(32, 8, 4, activation="relu"),
            keras.layers.Conv2D(64, 4, 2, activation="relu"),
            keras.layers.Conv2D(64, 3, 1, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(512, "relu"),
        ]
    )


def image_bodies(algo: str) -> dict[str, keras.Model]:
    """Shared where the peer shares them."""
    if algo == "ppo":
        return dict.fromkeys(["actor", "critic"], nature_cnn())
    names = {"bc": ["actor"], "dqn": ["critic"], "sac": ["actor", "critic"]}[algo]
    return {name: nature_cnn() for name in names}


def make_agent(workload: protocol.Workload) -> Any:
    algo = workload["algo"]
    if workload["settings"]:
        settings = {_RENAMED.get(name, name): each for name, each in workload["settings"].items()}
        normalize = settings.pop("normalize", False)
        settings |= {"normalize_observations": normalize, "normalize_rewards": normalize}
        settings |= {"weight_averaging": 0.0} | _IMPLIED.get(algo, {})
        if workload.get("images"):
            settings["bodies"] = image_bodies(algo)
    else:
        threads = presets.find(algo, workload["env"]).get("threads", 0)
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        return AGENTS[algo].from_preset(workload["env"], seed=workload["seed"])
    return AGENTS[algo](**settings, seed=workload["seed"])


def litert_actor(agent: Any) -> Callable[[np.ndarray], Any]:
    from ai_edge_litert.interpreter import Interpreter

    with tempfile.TemporaryDirectory() as scratch:
        agent.export(Path(scratch, "policy.tflite"), format="litert")
        interpreter = Interpreter(model_content=Path(scratch, "policy.tflite").read_bytes())
    signature = interpreter.get_signature_runner()
    source = signature.get_input_details()["observation"]["index"]
    result = signature.get_output_details()["action"]["index"]
    del signature  # It holds on to the interpreter's buffers, which blocks `invoke`.
    interpreter.allocate_tensors()

    def act(observation: np.ndarray) -> Any:
        interpreter.set_tensor(source, observation[None])
        interpreter.invoke()
        return interpreter.get_tensor(result)[0]

    return act


def run(workload: protocol.Workload) -> protocol.Result:
    if workload.get("compile_cache"):
        tfrl.enable_compile_cache()
    agent = make_agent(workload)
    source: Any = workload["env"]
    if workload["kind"] == "latency":
        agent.build(source)
        act = litert_actor(agent) if workload.get("litert") else agent.act
        return protocol.latency(workload, act)
    if workload["kind"] == "memory":
        agent.fit(source, steps=workload["steps"], verbose=0)
        return {}
    if workload["algo"] == "bcq":
        source = tfrl.load_dataset(workload["dataset"], env=source)
    elif rows := workload.get("logged_steps"):
        source = collect(None, source, rows, noise=0, random_share=0, seed=0)
    elif vectorization := workload.get("vectorization"):
        source = tfrl.EnvConfig(source, vectorization=vectorization)

    clock = protocol.make_clock(workload, agent.predict)
    warmup = getattr(agent.config, "warmup_steps", 0)

    def check_clock(_: int, logs: dict[str, float]) -> None:
        if logs["steps"] > warmup and not clock.keep_going(int(logs["steps"])):
            agent.stop_training = True

    # The clock ends the run. It is read once an epoch if the row sets one, or else once a batch.
    if epoch := workload.get("evaluate_every") or workload.get("epoch_steps"):
        stopper = keras.callbacks.LambdaCallback(on_epoch_end=check_clock)
    else:
        epoch, stopper = 10**8, keras.callbacks.LambdaCallback(on_train_batch_end=check_clock)
    agent.fit(source, steps=epoch * 10**4, epochs=10**4, callbacks=[stopper], verbose=0)
    return clock.result


if __name__ == "__main__":
    protocol.main(run)
