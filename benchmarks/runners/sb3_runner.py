"""Stable-Baselines3 and sb3-contrib: A2C, TRPO, PPO, recurrent PPO, DQN, SAC and `predict`."""

import functools
from typing import Any

import gymnasium
import sb3_contrib
import stable_baselines3
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.runners import protocol

ALGORITHMS = {
    "a2c": stable_baselines3.A2C,
    "trpo": sb3_contrib.TRPO,
    "ppo": stable_baselines3.PPO,
    "dqn": stable_baselines3.DQN,
    "sac": stable_baselines3.SAC,
}
ACTIVATIONS = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}
ARGUMENT_NAMES = {
    "rollout_steps": "n_steps",
    "epochs": "n_epochs",
    "entropy_weight": "ent_coef",
    "cg_steps": "cg_max_steps",
    "max_kl": "target_kl",
    "critic_epochs": "n_critic_updates",
    "replay_size": "buffer_size",
    "warmup_steps": "learning_starts",
    "updates_per_step": "gradient_steps",
    "final_epsilon": "exploration_final_eps",
}
ENDLESS = 10**9  # The clock ends the run.


class _Timing(BaseCallback):
    """Reads the clock between one update and the next rollout."""

    def __init__(self, clock: protocol.Throughput | protocol.TimeToScore, warmup: int) -> None:
        super().__init__()
        self._clock = clock
        self._warmup = warmup

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps > self._warmup:
            self._clock.keep_going(self.model.num_timesteps)

    def _on_step(self) -> bool:
        return not self._clock.result


def _in_dqn_units(settings: dict[str, Any]) -> dict[str, Any]:
    """Its DQN counts updates by the rollout, the target's interval in steps, and has no double."""
    settings = dict(settings)
    if settings.pop("double"):
        raise ValueError("Stable-Baselines3 has no double DQN.")
    rollout, rate = settings.pop("rollout_steps"), settings.pop("updates_per_step")
    settings["train_freq"] = rollout
    settings["gradient_steps"] = round(rate * rollout * settings["envs"])
    settings["target_update_interval"] = round(settings.pop("target_interval") / rate)
    settings["exploration_fraction"] = settings.pop("exploration_steps") / ENDLESS
    return settings


def build(algorithm: type[BaseAlgorithm], workload: protocol.Workload, activations: dict) -> Any:
    """A model with the workload's settings, and with no monitor or logger to slow it."""
    if not (given := workload["settings"]):
        return algorithm("MlpPolicy", gymnasium.make(workload["env"]), seed=workload["seed"])
    given = _in_dqn_units(given) if workload["algo"] == "dqn" else given
    settings = {ARGUMENT_NAMES.get(name, name): value for name, value in given.items()}
    images = workload.get("images", False)
    layout = {"channels_first": True} if images else {}
    make = functools.partial(gymnasium.make, workload["env"], **layout)
    envs = DummyVecEnv([make] * settings.pop("envs"))
    if settings.pop("normalize"):
        envs = VecNormalize(envs, gamma=settings["gamma"])
    network = {
        "net_arch": settings.pop("hidden_sizes"),
        "activation_fn": activations[settings.pop("activation")],
    }
    if "critics" in settings:
        network["n_critics"] = settings.pop("critics")
    if images and workload["algo"] == "sac":  # As in tfrl, the CNN is all of the actor's body.
        network["net_arch"] = {"pi": [], "qf": network["net_arch"]}
    policy = "CnnPolicy" if images else "MlpPolicy"
    if settings.pop("cell", None) == "lstm":
        algorithm, policy = sb3_contrib.RecurrentPPO, "MlpLstmPolicy"
        network["lstm_hidden_size"] = settings.pop("memory_units")
    return algorithm(policy, envs, policy_kwargs=network, seed=workload["seed"], **settings)


def measure(model: Any, workload: protocol.Workload) -> protocol.Result:
    """Times a model with Stable-Baselines3's interface, which SBX shares."""

    def policy(observations: Any) -> Any:
        return model.predict(observations, deterministic=True)[0]

    if workload["kind"] == "latency":
        return protocol.latency(workload, policy)
    clock = protocol.make_clock(workload, policy)
    timing = _Timing(clock, workload["settings"].get("warmup_steps", 0))
    model.learn(ENDLESS, callback=timing, log_interval=None)
    return clock.result


def run(workload: protocol.Workload) -> protocol.Result:
    return measure(build(ALGORITHMS[workload["algo"]], workload, ACTIVATIONS), workload)


if __name__ == "__main__":
    protocol.main(run)
