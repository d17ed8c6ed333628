"""The rows of the speed benchmark: what runs, with which settings, against whom, and the target.

The settings of A2C, TRPO and SAC are the tuned ones of the Stable-Baselines3 zoo, with that
library's defaults written out. In a throughput row every side gets the same ones.
"""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Side:
    """One runner in a row, with the workload fields that are its own."""

    runner: str
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Row:
    title: str
    unit: str  # A unit that ends in "/s" is better high, any other low.
    workload: dict[str, Any]
    sides: dict[str, Side]
    # (ours, theirs): how many times better than that side ours must be.
    targets: dict[tuple[str, str], float] = dataclasses.field(default_factory=dict)


MEMORY_LIMIT_MB = 1500
MEMORY_GROWTH_LIMIT = 0.10

_SMALL = {"hidden_sizes": [64, 64], "activation": "tanh", "normalize": False, "gamma": 0.99}
_A2C = _SMALL | {  # RMSprop.
    "envs": 8,
    "rollout_steps": 5,
    "learning_rate": 7e-4,
    "gae_lambda": 1.0,
    "entropy_weight": 0.0,
    "max_grad_norm": 0.5,
}
_A2C_LANDER = _A2C | {"gamma": 0.995, "learning_rate": 8.3e-4, "entropy_weight": 1e-5}
_TRPO = _SMALL | {  # Adam fits the critic, in minibatches of batch_size.
    "envs": 2,
    "rollout_steps": 512,
    "learning_rate": 1e-3,
    "gae_lambda": 0.98,
    "max_kl": 0.01,
    "cg_steps": 15,
    "cg_damping": 1e-3,
    "critic_epochs": 20,
    "batch_size": 512,
}
_TRPO_HOPPER = _TRPO | {
    "normalize": True,
    "rollout_steps": 1024,
    "gae_lambda": 0.95,
    "cg_steps": 25,
    "cg_damping": 0.1,
    "batch_size": 128,
}
_PPO = _SMALL | {
    "envs": 8,
    "rollout_steps": 32,
    "epochs": 4,
    "batch_size": 256,
    "learning_rate": 3e-4,
    "gae_lambda": 0.95,
    "clip_range": 0.2,
    "entropy_weight": 0.01,
    "max_grad_norm": 0.5,
}
_PPO_WIDE = _PPO | {"envs": 256, "rollout_steps": 16, "epochs": 1, "batch_size": 4096}
_SAC = {  # Twin critics and automatic temperature.
    "hidden_sizes": [256, 256],
    "activation": "relu",
    "normalize": False,
    "gamma": 0.99,
    "envs": 1,
    "learning_rate": 1e-3,
    "batch_size": 256,
    "tau": 0.005,
    "replay_size": 1_000_000,
    "warmup_steps": 100,
    "updates_per_step": 1,
}
_BCQ = {  # The paper's sizes, with ReLU.
    "hidden_sizes": [400, 300],
    "vae_hidden_sizes": [750, 750],
    "gamma": 0.99,
    "learning_rate": 1e-3,
    "batch_size": 100,
    "tau": 0.005,
    "critics": 2,
    "target_samples": 10,
}
_BCQ_SMALL = _BCQ | {"hidden_sizes": [128, 128], "vae_hidden_sizes": [128, 128]}

_TFRL, _SB3, _SBX = Side("tfrl"), Side("sb3"), Side("sbx")


def _work(kind: str, algo: str, env: str, settings: dict[str, Any]) -> dict[str, Any]:
    return {"kind": kind, "algo": algo, "env": env, "settings": settings}


def _race(algo: str, env: str, settings: dict, score: float, every: int) -> dict[str, Any]:
    return _work("time_to_score", algo, env, settings) | {"score": score, "evaluate_every": every}


THROUGHPUT = {
    "a2c_cartpole": Row(
        "A2C, CartPole, 8 envs x 5 steps",
        "steps/s",
        _work("throughput", "a2c", "CartPole-v1", _A2C),
        {"tfrl": _TFRL, "SB3": _SB3},
        {("tfrl", "SB3"): 15},
    ),
    "a2c_lunarlander": Row(
        "A2C, Gymnasium's LunarLander, 8 envs x 5 steps",
        "steps/s",
        _work("throughput", "a2c", "LunarLander-v3", _A2C_LANDER),
        {
            "tfrl": _TFRL,
            "tfrl on EnvPool (a different environment)": Side("tfrl", {"envpool": True}),
            "SB3": _SB3,
        },
        {("tfrl", "SB3"): 3.5, ("tfrl on EnvPool (a different environment)", "SB3"): 10},
    ),
    "trpo_cartpole": Row(
        "TRPO, CartPole, 2 envs x 512 steps",
        "steps/s",
        _work("throughput", "trpo", "CartPole-v1", _TRPO),
        {"tfrl": _TFRL, "sb3-contrib": _SB3},
        {("tfrl", "sb3-contrib"): 12},
    ),
    "trpo_hopper": Row(
        "TRPO, Gymnasium's Hopper, 2 envs x 1,024 steps",
        "steps/s",
        _work("throughput", "trpo", "Hopper-v5", _TRPO_HOPPER),
        {"tfrl": _TFRL, "sb3-contrib": _SB3},
        {("tfrl", "sb3-contrib"): 2},
    ),
    "ppo_cartpole": Row(
        "PPO, CartPole, 8 envs x 32 steps x 4 epochs",
        "steps/s",
        _work("throughput", "ppo", "CartPole-v1", _PPO),
        {"tfrl": _TFRL, "Rejax": Side("rejax")},
        {("tfrl", "Rejax"): 1},
    ),
    "ppo_cartpole_wide": Row(
        "PPO, CartPole, 256 envs x 16 steps x 1 epoch",
        "steps/s",
        _work("throughput", "ppo", "CartPole-v1", _PPO_WIDE),
        {"tfrl": _TFRL, "Rejax": Side("rejax")},
        {("tfrl", "Rejax"): 1.3},
    ),
    "sac_pendulum": Row(
        "SAC, Pendulum, 256x256, batch 256, an update a step",
        "steps/s",
        _work("throughput", "sac", "Pendulum-v1", _SAC),
        {"tfrl": _TFRL, "SB3": _SB3, "SBX": _SBX, "matrix products alone": Side("matmul")},
        {("tfrl", "SB3"): 3, ("tfrl", "SBX"): 1.3},
    ),
    "bcq": Row(
        "BCQ, classic sizes, 10 samples",
        "updates/s",
        _work("throughput", "bcq", "Pendulum-v1", _BCQ),
        {"tfrl": _TFRL, "d3rlpy": Side("d3rlpy")},
        {("tfrl", "d3rlpy"): 2.5},
    ),
    "one_action": Row(
        "One action, CartPole, 64x64",
        "us",
        _work("latency", "a2c", "CartPole-v1", _A2C),
        {"tfrl act": _TFRL, "tfrl LiteRT": Side("tfrl", {"litert": True}), "SB3 predict": _SB3},
        {("tfrl act", "SB3 predict"): 1, ("tfrl LiteRT", "SB3 predict"): 10},
    ),
    "memory": Row(  # Judged by the two limits above.
        "Peak memory, A2C, CartPole",
        "MB",
        _work("memory", "a2c", "CartPole-v1", _A2C),
        {
            "tfrl, 100k steps": Side("tfrl", {"steps": 100_000}),
            "tfrl, 1M steps": Side("tfrl", {"steps": 1_000_000}),
        },
    ),
}

_PRESET = Side("tfrl", {"settings": {}})  # Each library races with its own tuned settings.

TIME_TO_SCORE = {
    "a2c_to_score": Row(
        "A2C to 475 on CartPole",
        "s",
        _race("a2c", "CartPole-v1", _A2C, score=475, every=5120),
        {"tfrl": _PRESET, "SB3": _SB3},
        {("tfrl", "SB3"): 3},
    ),
    "trpo_to_score": Row(
        "TRPO to 475 on CartPole",
        "s",
        _race("trpo", "CartPole-v1", _TRPO, score=475, every=2048),
        {"tfrl": _PRESET, "sb3-contrib": _SB3},
        {("tfrl", "sb3-contrib"): 3},
    ),
    "sac_to_score": Row(
        "SAC to -175 on Pendulum",
        "s",
        _race("sac", "Pendulum-v1", _SAC, score=-175, every=500),
        {"tfrl": _PRESET, "SB3": _SB3, "SBX": _SBX},
        {("tfrl", "SB3"): 3, ("tfrl", "SBX"): 1},
    ),
    "bcq_to_score": Row(
        "BCQ to -175 on Pendulum, from an expert's log",
        "s",
        _race("bcq", "Pendulum-v1", _BCQ_SMALL, score=-175, every=500),
        {"tfrl": _PRESET, "d3rlpy": Side("d3rlpy")},
        {("tfrl", "d3rlpy"): 3},
    ),
}

ROWS = THROUGHPUT | TIME_TO_SCORE
GROUPS = {"throughput": list(THROUGHPUT), "time_to_score": list(TIME_TO_SCORE)}
