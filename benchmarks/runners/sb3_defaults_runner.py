"""Stable-Baselines3 with its default settings and `VecNormalize`, for `benchmarks.defaults`."""

import gymnasium
import numpy as np
import sb3_contrib
import stable_baselines3
from gymnasium.spaces import Discrete, MultiDiscrete
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.defaults import results
from benchmarks.defaults.tasks import TASKS
from benchmarks.runners import protocol


def train(run: results.Run) -> protocol.Policy:
    env = TASKS[run.task].make()
    tabular = isinstance(env.observation_space, Discrete)
    if tabular:  # DQN fails on a scalar observation under VecNormalize. Both forms become one-hot.
        space = MultiDiscrete([env.observation_space.n])
        env = gymnasium.wrappers.TransformObservation(env, np.atleast_1d, space)
    normalized = VecNormalize(DummyVecEnv([lambda: env]), norm_obs=not tabular)
    library = sb3_contrib if run.algo == "trpo" else stable_baselines3
    model = getattr(library, run.algo.upper())("MlpPolicy", normalized, seed=run.seed)
    model.learn(run.steps, log_interval=None)

    def policy(observations: np.ndarray) -> np.ndarray:
        rows = normalized.normalize_obs(observations.reshape(len(observations), -1))
        return model.predict(rows, deterministic=True)[0]

    return policy


if __name__ == "__main__":
    protocol.main(lambda workload: results.train_and_record(workload, train))
