"""The rows of the speed benchmark: what runs, with which settings, against whom, and the target.

The settings of A2C, TRPO, SAC, the 256x256 DQN and LunarLander's PPO are the tuned ones of the
Stable-Baselines3 zoo, with that library's defaults written out. In a throughput row every side gets
the same ones.
"""

import dataclasses
from typing import Any, Literal


@dataclasses.dataclass(frozen=True)
class Side:
    """One runner in a row, with the workload fields that are its own."""

    runner: str
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)
    threads: int | None = None  # If given, no other count is tried.
    variables: dict[str, str] = dataclasses.field(default_factory=dict)  # For its environment.
    # tfrl's compile cache: empty at each run, or filled by a run with another seed.
    cache: Literal["cold", "warm"] | None = None


@dataclasses.dataclass(frozen=True)
class Row:
    title: str
    unit: str  # A unit that ends in "/s" is better high, any other low.
    workload: dict[str, Any]
    sides: dict[str, Side]
    # (ours, theirs): how many times better than that side ours must be.
    targets: dict[tuple[str, str], float] = dataclasses.field(default_factory=dict)
    # In a race that would take a peer hours, it stops at this multiple of tfrl's time.
    longest_lead: float | None = None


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
_PPO_LANDER = _PPO | {
    "envs": 16,
    "rollout_steps": 1024,
    "batch_size": 64,
    "gae_lambda": 0.98,
    "gamma": 0.999,
}
_PPO_RECURRENT = _PPO | {"memory_units": 64, "cell": "lstm"}  # The critic has an LSTM of its own.
_DQN = _SMALL | {  # Stable-Baselines3's defaults.
    "activation": "relu",
    "envs": 1,
    "rollout_steps": 4,
    "updates_per_step": 0.25,
    "batch_size": 32,
    "learning_rate": 1e-4,
    "replay_size": 1_000_000,
    "warmup_steps": 100,
    "double": False,
    "tau": 1.0,
    "target_interval": 2500,  # In updates.
    # Over before the clock starts, since a random action costs Stable-Baselines3 no forward pass.
    "exploration_steps": 100,
    "final_epsilon": 0.05,
    "max_grad_norm": 10.0,
}
_DQN_TUNED = _DQN | {
    "hidden_sizes": [256, 256],
    "rollout_steps": 256,
    "updates_per_step": 0.5,
    "batch_size": 64,
    "learning_rate": 2.3e-3,
    "replay_size": 100_000,
    "warmup_steps": 1000,
    "target_interval": 128,
    "final_epsilon": 0.04,
}
_DQN_WIDE = _DQN | {  # Rejax learns after every step of its environments.
    "envs": 8,
    "rollout_steps": 1,
    "updates_per_step": 0.125,
    "batch_size": 128,
    "replay_size": 2000,  # On a CPU Rejax's steps slow down as its replay grows.
    "double": True,
    "target_interval": 100,
}
_PQN = {  # The paper's for classic control, at the only size that Rejax offers.
    "hidden_sizes": [64, 64],
    "normalize": False,
    "gamma": 0.99,
    "envs": 32,
    "rollout_steps": 64,
    "epochs": 4,
    "batch_size": 128,
    "learning_rate": 1e-4,
    "q_lambda": 0.95,
    "exploration_steps": 100_000,
    "final_epsilon": 0.2,
    "max_grad_norm": 10.0,
}
_PQN_MINATAR = _PQN | {"envs": 128, "rollout_steps": 32, "epochs": 2}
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
_OFFLINE = {  # d3rlpy's defaults for IQL and TD3+BC.
    "hidden_sizes": [256, 256],
    "gamma": 0.99,
    "learning_rate": 3e-4,
    "batch_size": 256,
    "tau": 0.005,
    "critics": 2,
}
_CQL = {"hidden_sizes": [256, 256], "gamma": 0.99, "learning_rate": 3e-4, "batch_size": 32}
# On images the Nature CNN leads straight to the outputs. Only SAC's critics have hidden layers too.
_PPO_IMAGES = _PPO | {"hidden_sizes": [], "envs": 4, "epochs": 2, "batch_size": 64}
_SAC_IMAGES = _SAC | {"learning_rate": 3e-4, "batch_size": 32, "replay_size": 2000}
_DQN_IMAGES = _DQN | {"hidden_sizes": [], "replay_size": 10_000}
_BC_IMAGES = {"learning_rate": 1e-3, "batch_size": 32}

_TFRL, _SB3, _SBX = Side("tfrl"), Side("sb3"), Side("sbx")


def _work(kind: str, algo: str, env: str, settings: dict[str, Any]) -> dict[str, Any]:
    return {"kind": kind, "algo": algo, "env": env, "settings": settings}


def _race(algo: str, env: str, settings: dict, score: float, every: int) -> dict[str, Any]:
    return _work("time_to_score", algo, env, settings) | {"score": score, "evaluate_every": every}


def _on_a_log(algo: str, settings: dict[str, Any], env: str = "Pendulum-v1") -> dict[str, Any]:
    return _work("throughput", algo, env, settings) | {"logged_steps": 20_000}


def _beside_d3rlpy(title: str, workload: dict[str, Any]) -> Row:
    sides = {"tfrl": _TFRL, "d3rlpy": Side("d3rlpy")}
    return Row(title, "updates/s", workload, sides, {("tfrl", "d3rlpy"): 3})


def _on_images(
    algo: str, settings: dict[str, Any], epoch_steps: int, env: str = "Frames-v0"
) -> dict[str, Any]:
    """tfrl reads the clock every `epoch_steps`, since a Keras batch of these takes too long."""
    work = _work("throughput", algo, f"benchmarks.runners.frames:{env}", settings)
    return work | {"images": True, "epoch_steps": epoch_steps}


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
            "tfrl, split": Side("tfrl", {"vectorization": "split"}, threads=1),
            "SB3": _SB3,
        },
        {("tfrl", "SB3"): 2.7, ("tfrl, split", "SB3"): 2.7},
    ),
    "ppo_envpool": Row(
        "PPO, LunarLander, 64 envs x 32 steps x 4 epochs: EnvPool's for tfrl, Gymnasium's for SB3",
        "steps/s",
        _work("throughput", "ppo", "LunarLander-v3", _PPO | {"envs": 64, "batch_size": 512}),
        {"tfrl": Side("tfrl", {"vectorization": "envpool"}), "SB3": _SB3},
        {("tfrl", "SB3"): 4},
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
    "ppo_recurrent": Row(
        "Recurrent PPO, CartPole, LSTMs of 64 units, 8 envs x 32 steps x 4 epochs",
        "steps/s",
        _work("throughput", "ppo", "CartPole-v1", _PPO_RECURRENT),
        {"tfrl": _TFRL, "sb3-contrib": _SB3},
        {("tfrl", "sb3-contrib"): 3},
    ),
    "dqn_cartpole": Row(
        "DQN, CartPole, 64x64, batch 32, an update every 4 steps",
        "steps/s",
        _work("throughput", "dqn", "CartPole-v1", _DQN),
        {"tfrl": _TFRL, "SB3": _SB3},
        {("tfrl", "SB3"): 5},
    ),
    "dqn_cartpole_tuned": Row(
        "DQN, CartPole, 256x256, batch 64, 128 updates every 256 steps",
        "steps/s",
        _work("throughput", "dqn", "CartPole-v1", _DQN_TUNED),
        {"tfrl": _TFRL, "SB3": _SB3},
        {("tfrl", "SB3"): 5},
    ),
    "dqn_cartpole_wide": Row(
        "Double DQN, CartPole, 64x64, batch 128, an update for each step of 8 envs",
        "steps/s",
        _work("throughput", "dqn", "CartPole-v1", _DQN_WIDE),
        {"tfrl": _TFRL, "Rejax": Side("rejax")},
        {("tfrl", "Rejax"): 1},
    ),
    "pqn_cartpole": Row(
        "PQN, CartPole, 32 envs x 64 steps x 4 epochs, batch 128",
        "steps/s",
        _work("throughput", "pqn", "CartPole-v1", _PQN),
        {"tfrl": _TFRL, "Rejax": Side("rejax")},
        {("tfrl", "Rejax"): 1},
    ),
    "pqn_breakout": Row(
        "PQN, gymnax's Breakout-MinAtar, 64x64, 128 envs x 32 steps x 2 epochs, batch 128",
        "steps/s",
        _work("throughput", "pqn", "gymnax/Breakout-MinAtar", _PQN_MINATAR),
        {"tfrl": _TFRL, "Rejax": Side("rejax")},
        {("tfrl", "Rejax"): 1},
    ),
    "sac_pendulum": Row(
        "SAC, Pendulum, 256x256, batch 256, an update a step",
        "steps/s",
        _work("throughput", "sac", "Pendulum-v1", _SAC),
        {"tfrl": _TFRL, "SB3": _SB3, "SBX": _SBX, "matrix products alone": Side("matmul")},
        {("tfrl", "SB3"): 3, ("tfrl", "SBX"): 1.3},
    ),
    "sac_defaults": Row(
        "SAC, HalfCheetah, with its defaults and with the classic ones",
        "steps/s",
        _work("throughput", "sac", "HalfCheetah-v5", {}),
        {
            "tfrl": _TFRL,
            "classic": Side("tfrl", {"settings": _SAC}),
            "matrix products alone": Side("matmul"),
        },
        {("tfrl", "classic"): 0.4, ("tfrl", "matrix products alone"): 0.75},
    ),
    "bcq": Row(
        "BCQ, the paper's sizes, 10 samples",
        "updates/s",
        _work("throughput", "bcq", "Pendulum-v1", _BCQ),
        {"tfrl": _TFRL, "d3rlpy": Side("d3rlpy")},
        {("tfrl", "d3rlpy"): 2.5},
    ),
    "iql": _beside_d3rlpy("IQL, 256x256, batch 256", _on_a_log("iql", _OFFLINE)),
    "td3_bc": _beside_d3rlpy("TD3+BC, 256x256, batch 256", _on_a_log("td3", _OFFLINE)),
    "cql": _beside_d3rlpy("CQL, 256x256, batch 32", _on_a_log("cql", _CQL, "CartPole-v1")),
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

IMAGES = {
    "ppo_images": Row(
        "PPO, 84x84x4 frames, one Nature CNN, 4 envs x 32 steps x 2 epochs, batch 64",
        "steps/s",
        _on_images("ppo", _PPO_IMAGES, epoch_steps=256),
        {
            "tfrl": Side("tfrl", threads=1),
            "tfrl without oneDNN": Side(
                "tfrl", threads=1, variables={"TF_ENABLE_ONEDNN_OPTS": "0"}
            ),
            "SB3": Side("sb3", threads=1),
        },
        {("tfrl", "SB3"): 1, ("tfrl without oneDNN", "SB3"): 1},
    ),
    "ppo_images_avx2": Row(
        "The same, as on a processor without AVX-512",
        "steps/s",
        _on_images("ppo", _PPO_IMAGES, epoch_steps=256),
        {
            name: Side(name.lower(), threads=1, variables={"ONEDNN_MAX_CPU_ISA": "AVX2"})
            for name in ("tfrl", "SB3")
        },
        {("tfrl", "SB3"): 1.2},
    ),
    # SB3's twin critics share a CNN and tfrl's do not, so only one critic gives equal networks.
    "sac_images": Row(
        "SAC, 84x84x4 frames, a Nature CNN each for the actor and one critic, batch 32",
        "steps/s",
        _on_images("sac", _SAC_IMAGES | {"critics": 1}, epoch_steps=8),
        {"tfrl": _TFRL, "SB3": _SB3},
        {("tfrl", "SB3"): 1},
    ),
    "sac_images_twin": Row(
        "The same with twin critics, which share a CNN in SB3 and have one each in tfrl",
        "steps/s",
        _on_images("sac", _SAC_IMAGES | {"critics": 2}, epoch_steps=8),
        {"tfrl": _TFRL, "SB3": _SB3},
        {("tfrl", "SB3"): 1},
    ),
    "dqn_images": Row(
        "DQN, 84x84x4 stacked frames, Nature CNN, batch 32, an update every 4 steps",
        "steps/s",
        _on_images("dqn", _DQN_IMAGES, epoch_steps=64, env="StackedFrames-v0"),
        {"tfrl": _TFRL, "SB3": _SB3},
        {("tfrl", "SB3"): 1},
    ),
    "bc_images": Row(
        "Cloning, 84x84x4 frames, Nature CNN, batch 32",
        "updates/s",
        _on_images("bc", _BC_IMAGES, epoch_steps=32) | {"logged_steps": 1000},
        {"tfrl": _TFRL, "d3rlpy": Side("d3rlpy")},
        {("tfrl", "d3rlpy"): 1},
    ),
}

_PRESETS = {  # Each library races with its own tuned settings.
    "tfrl, cold": Side("tfrl", {"settings": {}}, cache="cold"),
    "tfrl, warm": Side("tfrl", {"settings": {}}, cache="warm"),
}


def _to_beat(peer: str, target: float) -> dict[tuple[str, str], float]:
    return {(ours, peer): target for ours in _PRESETS}


TIME_TO_SCORE = {
    "a2c_to_score": Row(
        "A2C to 475 on CartPole",
        "s",
        _race("a2c", "CartPole-v1", _A2C, score=475, every=5120),
        _PRESETS | {"SB3": _SB3},
        _to_beat("SB3", 3),
    ),
    "trpo_to_score": Row(
        "TRPO to 475 on CartPole",
        "s",
        _race("trpo", "CartPole-v1", _TRPO, score=475, every=2048),
        _PRESETS | {"sb3-contrib": _SB3},
        _to_beat("sb3-contrib", 3),
    ),
    "ppo_to_score": Row(
        "PPO to 200 on LunarLander",
        "s",
        # An evaluation plays up to 20,000 steps, so there is one for every second rollout of SB3's.
        _race("ppo", "LunarLander-v3", _PPO_LANDER, score=200, every=32_768) | {"time_cap": 900},
        _PRESETS | {"SB3": Side("sb3", threads=1)},
        _to_beat("SB3", 2.5),
    ),
    "sac_to_score": Row(
        "SAC to -175 on Pendulum",
        "s",
        _race("sac", "Pendulum-v1", _SAC, score=-175, every=500),
        _PRESETS | {"SB3": _SB3, "SBX": _SBX},
        _to_beat("SB3", 3) | _to_beat("SBX", 1),
    ),
    "bcq_to_score": Row(
        "BCQ to -175 on Pendulum, from an expert's log",
        "s",
        _race("bcq", "Pendulum-v1", _BCQ_SMALL, score=-175, every=500),
        _PRESETS | {"d3rlpy": Side("d3rlpy")},
        _to_beat("d3rlpy", 3),
    ),
}

# Every side has its own defaults.
MUJOCO = {
    f"sac_{name.lower()}": Row(
        f"SAC to {score:,} on {name}",
        "s",
        _race("sac", f"{name}-v5", {}, score, every=2500) | {"time_cap": 5400},
        {"tfrl": _TFRL, "SB3": _SB3, "SBX": _SBX},
        {("tfrl", "SB3"): 3, ("tfrl", "SBX"): 3},
        longest_lead=3.1,
    )
    for name, score in (("HalfCheetah", 4000), ("Hopper", 2000), ("Walker2d", 2000))
}

ROWS = THROUGHPUT | IMAGES | TIME_TO_SCORE | MUJOCO
GROUPS = {
    "throughput": list(THROUGHPUT),
    "images": list(IMAGES),
    "time_to_score": list(TIME_TO_SCORE),
    "mujoco": list(MUJOCO),
}
