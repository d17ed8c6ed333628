"""A limit on a cost beside fixed penalties for it, on a small continuous task.

python -m benchmarks.cost_limits [ppo|sac] [SEED...]
"""

import sys

import tfrl

# isort: split
import tensorflow as tf
from gymnasium.spaces import Box

LIMIT, PENALTIES = 3.0, (0.1, 1.0, 10.0)
_AGENTS = {
    "ppo": (tfrl.PPO, {}, 200_000),
    "sac": (tfrl.SAC, {"hidden_units": (32, 32), "batch_size": 64, "atoms": 51}, 30_000),
}


class Motor(tfrl.TensorEnv):
    """Power earns money and heats the motor, which should seldom be above a temperature of 1."""

    observation_space, action_space = Box(-10, 10, (1,)), Box(0, 1.2, (1,))
    max_episode_steps = 50

    def __init__(self, penalty: float = 0.0) -> None:
        self.penalty = penalty

    def reset(self, seeds):
        return tfrl.noise.uniform(seeds, 1, 0.0, 1.0)

    def step(self, heat, power, seeds):
        heat = 0.8 * heat + 0.2 * power**2 + 0.1 * tfrl.noise.normal(seeds, 1)
        reward = power[:, 0] - self.penalty * self.info(heat)["hot"]
        return heat, reward, tf.zeros_like(reward, tf.bool)

    def info(self, heat):
        return {"hot": tf.cast(heat[:, 0] > 1, tf.float32)}


def main(algo: str = "ppo", *seeds: str) -> None:
    kind, settings, steps = _AGENTS[algo]
    rows = [(f"A limit of {LIMIT:g}", {"hot": LIMIT}, 0.0)]
    rows += [(f"A penalty of {penalty:g}", None, penalty) for penalty in PENALTIES]
    for name, limits, penalty in rows:
        for seed in map(int, seeds or [0]):
            agent = kind(cost_limits=limits, seed=seed, **settings)
            agent.fit(Motor(penalty), steps=steps, verbose=0)
            played = agent.episodes(Motor(), 500, log_info="hot")
            earned, hot = played["return"].mean(), played["info_hot"]
            print(f"{name}, seed {seed}: {earned:.1f}, hot {hot.mean():.2f} ± {2 * hot.sem():.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
