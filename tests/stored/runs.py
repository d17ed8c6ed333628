"""The runs whose files are kept in tests/stored/N/agents. It uses public names alone.

To write a new format's files, from a checkout of the release that has it:

    python tests/stored/runs.py tests/stored/N/agents
"""

import sys
from pathlib import Path

import keras
import numpy as np
from gymnasium.spaces import Box, Discrete

import tfrl

OBSERVATIONS = np.random.default_rng(0).normal(size=(16, 3)).astype("f")
_ROLLOUTS = {"num_envs": 2, "rollout_steps": 4}
_REPLAY = _ROLLOUTS | {"batch_size": 8, "warmup_steps": 8, "replay_capacity": 24}
_PPO = _ROLLOUTS | {"update_epochs": 2, "batch_size": 4, "standardize_advantages": True}
_BCQ = {"batch_size": 8, "acting_samples": 5, "target_samples": 3}
# The class, its settings, and what it learns from.
RUNS = {
    "a2c": ("A2C", _ROLLOUTS, "twin"),
    "reinforce": ("Reinforce", {"episodes_per_update": 2, "longest_episode": 4}, "twin"),
    "trpo": ("TRPO", _ROLLOUTS | {"critic_epochs": 2, "cg_iterations": 3}, "twin"),
    "ppo": ("PPO", _PPO, "twin"),
    "cvae": ("CVAEPolicy", _ROLLOUTS | {"policy_updates": 2}, "twin"),
    "sac": ("SAC", _REPLAY, "twin"),
    "td3": ("TD3", _REPLAY, "twin"),
    "rdpg": ("RDPG", _REPLAY | {"memory_units": 4, "sequence_length": 3, "burn_in": 1}, "twin"),
    "bcq": ("BCQ", _BCQ, "log"),
    "bc": ("BC", {"batch_size": 8}, "log"),
    "a2c-trunk": ("A2C", _ROLLOUTS | {"trunk_units": (5,)}, "twin"),
    "sac-value": ("SAC", _REPLAY | {"value_network": True}, "gymnasium"),
    "td3-bodies": ("TD3", _REPLAY, "twin"),
    "bcq-discrete": ("BCQ", _BCQ, "choices"),
}
_SINCE_FORMAT_2 = {
    "dqn": ("DQN", _REPLAY | {"n_step": 2, "priority_exponent": 0.5}, "cart"),
    "pqn": ("PQN", _ROLLOUTS | {"batch_size": 4}, "cart"),
    "ppo-memory": ("PPO", _ROLLOUTS | {"memory_units": 4, "update_epochs": 2}, "twin"),
    "iql": ("IQL", {"batch_size": 8, "n_step": 1, "beta": 3.0}, "log"),
    "cql": ("CQL", {"batch_size": 8}, "choices"),
}
NAMES = {"1": list(RUNS), "2": [*_SINCE_FORMAT_2, "a2c", "sac", "td3-bodies"]}
RUNS |= _SINCE_FORMAT_2


def make_agent(name):
    kind, settings, _ = RUNS[name]
    if name.endswith("bodies"):
        keras.utils.set_random_seed(0)
        settings = settings | {"bodies": {"actor": make_body(), "critic": make_body()}}
    return getattr(tfrl, kind)(hidden_units=(6,), learning_rate=0.003, **settings)


def make_body():
    layers = [keras.layers.Dense(4), keras.layers.BatchNormalization(), keras.layers.Dropout(0.1)]
    return keras.Sequential([keras.Input((3,)), *layers])


def make_source(name):
    kind = RUNS[name][2]
    if kind == "cart":
        return tfrl.EnvConfig("CartPole-v1", max_episode_steps=7)
    if kind in ("twin", "gymnasium"):
        return tfrl.EnvConfig("Pendulum-v1", max_episode_steps=7, twin=kind == "twin")
    random = np.random.default_rng(1)
    seen, choices = random.normal(size=(41, 3)), kind == "choices"
    return tfrl.Dataset(
        observations=seen[:-1],
        actions=random.integers(3, size=40) if choices else random.uniform(-2, 2, (40, 1)),
        rewards=random.normal(size=40),
        next_observations=seen[1:],
        terminated=np.arange(40) % 10 == 9,
        truncated=np.zeros(40),
        observation_space=Box(-9, 9, (3,)),
        action_space=Discrete(3) if choices else Box(-2, 2, (1,)),
    )


def fit(agent, name, checkpoints, *callbacks):
    """Two epochs of 32 steps, with a checkpoint after each."""
    callbacks = [*callbacks, tfrl.Resume(checkpoints)]
    return agent.fit(make_source(name), steps=64, epochs=2, callbacks=callbacks, verbose=0)


def actions_of(agent):
    """For Q-learning, the values behind them, since a few updates seldom change a choice."""
    seen = np.resize(OBSERVATIONS, (16, *agent.spaces.observation.shape))
    if isinstance(agent, tfrl.DQN | tfrl.PQN):
        return agent.q_values(seen)
    found = agent.predict(seen)
    return found[0] if isinstance(found, tuple) else found


def write(name, folder):
    """Keeps the agent and its checkpoint at half-way, and its actions then and at the end."""
    agent, actions = make_agent(name), []
    folder.mkdir(parents=True)

    def keep(epoch, _):
        actions.append(actions_of(agent))
        if epoch == 0:
            agent.save(folder / "agent.keras")

    fit(agent, name, folder, keras.callbacks.LambdaCallback(on_epoch_end=keep))
    max(folder.glob("step-*.npz")).unlink()
    np.savez(folder / "actions.npz", halfway=actions[0], final=actions[1])


if __name__ == "__main__":
    for each in NAMES[Path(sys.argv[1]).parent.name]:
        write(each, Path(sys.argv[1], each))
