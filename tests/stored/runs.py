"""The runs whose files are kept in tests/stored/N/agents. It uses public names alone.

To write a new format's files, from a checkout of the release that has it:

    python tests/stored/runs.py tests/stored/N/agents
"""

import sys
from pathlib import Path

import gymnasium
import keras
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import tfrl

OBSERVATIONS = np.random.default_rng(0).normal(size=(16, 3)).astype("f")
_ROLLOUTS = {"num_envs": 2, "rollout_steps": 4}
_REPLAY = _ROLLOUTS | {"batch_size": 8, "warmup_steps": 8, "replay_capacity": 24}
_PPO = _ROLLOUTS | {"update_epochs": 2, "batch_size": 4, "standardize_advantages": True}
_RDPG = _REPLAY | {"memory_units": 4, "sequence_length": 3, "burn_in": 1}
# A CNN's weights are many, and this optimizer stores none of its own.
_PIXELS = {"episodes_per_update": 2, "longest_episode": 4, "optimizer": "sgd"}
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
    "rdpg": ("RDPG", _RDPG, "twin"),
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
    "rdpg-window": ("RDPG", _RDPG | {"form": "window"}, "twin"),
    "rdpg-forecast": ("RDPG", _RDPG | {"form": "forecast"}, "series"),
    "ppo-trunk": ("PPO", _PPO | {"trunk_units": (5,), "layer_norm": True}, "twin"),
    "reinforce-dict": ("Reinforce", _PIXELS, "dict"),
    "reinforce-stack": ("Reinforce", _PIXELS, "stack"),
}
_IN_BOTH = ["a2c", "sac", "td3-bodies", "reinforce", "trpo", "cvae", "td3", "rdpg", "bcq", "bc"]
NAMES = {"1": list(RUNS), "2": [*_SINCE_FORMAT_2, *_IN_BOTH]}
RUNS |= _SINCE_FORMAT_2
# These keep no checkpoint, since it would name its variables as another run's does.
WITHOUT_CHECKPOINT = {
    "1": [],
    "2": ["reinforce", "trpo", "td3", "bc", "rdpg-forecast", "reinforce-stack"],
}


class Noise(gymnasium.Env):
    """Shows random observations for four steps, and pays the number of the action."""

    action_space = Discrete(3)

    def __init__(self, observation_space):
        self.observation_space = observation_space

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return self.observe(), {}

    def observe(self):
        self.observation_space.seed(self.age)
        return self.observation_space.sample()

    def step(self, action):
        self.age += 1
        return self.observe(), float(action), self.age == 4, False, {}


class Wave(tfrl.TensorEnv):
    """Shows three values of a sine, in the spaces that a series has."""

    observation_space = Box(-np.inf, np.inf, (3,))
    action_space = Box(-(2.0**64), 2.0**64, (1,))
    max_episode_steps = 4

    def reset(self, seeds):
        return tfrl.noise.uniform(seeds, 1, 0.0, 6.0)

    def step(self, state, action, seeds):
        error = keras.ops.abs(action - keras.ops.sin(state + 3))[:, 0]
        return state + 1, -error, error < 0

    def observe(self, state):
        return keras.ops.sin(state + np.float32([0, 1, 2]))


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
    if kind == "series":
        return Wave()
    if kind == "dict":
        parts = {"image": Box(0, 255, (4, 4, 3), np.uint8), "speed": Box(-1, 1, (2,))}
        return lambda: Noise(Dict(parts))
    if kind == "stack":
        return tfrl.EnvConfig(lambda: Noise(Box(0, 255, (3, 16, 16), np.uint8)), frame_stack=4)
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


def _fill(space):
    if isinstance(space, Dict):
        return {key: _fill(part) for key, part in space.items()}
    if space.dtype == np.uint8:
        return np.random.default_rng(0).integers(256, size=(16, *space.shape), dtype=np.uint8)
    return np.resize(OBSERVATIONS, (16, *space.shape))


def actions_of(agent):
    """For most choices, the numbers behind them, since a few updates seldom change a choice."""
    space = agent.spaces.observation
    if isinstance(agent.spaces.action, Discrete) and isinstance(agent, tfrl.Reinforce):
        return agent.log_probability(_fill(space), np.arange(16) % 3)
    seen = _fill(space)
    if isinstance(agent, tfrl.DQN | tfrl.PQN | tfrl.CQL):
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
    kept = 0 if name in WITHOUT_CHECKPOINT[folder.parts[-3]] else 1
    for checkpoint in sorted(folder.glob("step-*.npz"))[kept:]:
        checkpoint.unlink()
    np.savez(folder / "actions.npz", halfway=actions[0], final=actions[1])


_ACTIONS, _CHOICES = OBSERVATIONS[:, :2] / 4, np.eye(3, dtype="f")[np.arange(16) % 3]
# The inputs and the targets of networks that are saved alone.
LONE_DATA = {
    "actor": (OBSERVATIONS, _ACTIONS),
    "actor-point": (OBSERVATIONS, _ACTIONS),
    "critic": ((OBSERVATIONS, _ACTIONS), _ACTIONS[:, 0]),
    "critic-dueling": ((OBSERVATIONS, _CHOICES), _ACTIONS[:, 0]),
    "vae": (OBSERVATIONS, _CHOICES),
}


def write_networks(folder):
    """Keeps each network after one step, and its outputs."""
    box, sizes, outputs = Box(-1, 1, (2,)), {"hidden_units": (4,)}, {}
    networks = [
        tfrl.Actor(box, body=make_body(), **sizes),
        tfrl.Actor(box, head="point", **sizes),  # The head's name when format 2 was released.
        tfrl.Critic(body=make_body(), members=2, action_units=3, layer_norm=True, **sizes),
        tfrl.Critic(choices=3, dueling=True, never_positive=True, **sizes),
        tfrl.VAE(Discrete(3), body=make_body(), **sizes),
    ]
    folder.mkdir()
    for network, (name, (inputs, targets)) in zip(networks, LONE_DATA.items(), strict=True):
        network.compile("adam", jit_compile=False)
        network.train_on_batch(inputs, targets)
        network.save(folder / f"{name}.keras")
        outputs[name] = network(inputs)
    np.savez(folder / "outputs.npz", **outputs)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for each in NAMES[root.parent.name]:
        if not (root / each).exists():
            write(each, root / each)
    if not root.with_name("networks").exists():
        write_networks(root.with_name("networks"))
