"""Tiny environments whose right answers are known, and agents small enough to test quickly."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

import tfrl
from tfrl.agent.registry import AGENTS
from tfrl.algorithms.families.offline import OfflineAgent
from tfrl.algorithms.families.on_policy import OnPolicyAgent
from tfrl.algorithms.families.q_learning import QLearningSettings
from tfrl.runs.collecting import collect

ROOT = Path(__file__).parent.parent
ON_POLICY = [algo for algo, kind in AGENTS.items() if issubclass(kind, OnPolicyAgent)]
OFFLINE = [algo for algo, kind in AGENTS.items() if issubclass(kind, OfflineAgent)]
ONLINE = [algo for algo in AGENTS if algo not in OFFLINE]
Q_LEARNING = [
    algo for algo, kind in AGENTS.items() if issubclass(kind.config_class, QLearningSettings)
]
# One online agent for each kind of batch. The loop is the same for the others of its family.
FAMILIES = ["a2c", "reinforce", "td3", "rdpg"]
# Variants that the contract holds beside the registered agents.
RECURRENT = ["ppo-memory", "a2c-memory"]
CLASSIC_SAC = {"unit_norm": False, "atoms": 1, "actor_interval": 1}
CLASSIC_SAC |= {"critic_action_scale": 1}

_SMALL = {
    "hidden_units": (8,),
    "num_envs": 2,
    "rollout_steps": 4,
    "batch_size": 8,
    "warmup_steps": 8,
    "replay_capacity": 500,
    "updates_per_step": 0.25,
    "update_epochs": 2,
    "critic_epochs": 2,
    "policy_updates": 2,
    "cg_iterations": 3,
    "longest_episode": 8,
    "sequence_length": 3,
    "burn_in": 1,
    "acting_samples": 5,
    "target_samples": 3,
}


def small(algo, how="xla", **settings):
    algo, _, variant = algo.partition("-")
    kind = AGENTS[algo]
    fitting = {name: value for name, value in _SMALL.items() if name in kind.config_class.options()}
    if algo == "rdpg" or variant == "memory":
        fitting["memory_units"] = 4
    if algo == "reinforce":
        fitting["episodes_per_update"] = 2
    agent = kind(**fitting | settings)
    agent.compile(jit_compile=how == "xla", run_eagerly=how == "eager")
    return agent


def all_but(*covered):
    """Every registered agent, less those that share the code under test with one that stays."""
    return [algo for algo in AGENTS if algo not in covered]


def actions_for(algo, box=None):
    """`box`, or choices for an agent that takes no Box."""
    return Discrete(3) if algo in Q_LEARNING else box or Box(-1, 1, (1,))


def source(algo, env, steps=200):
    """`env` itself, or for an offline agent a random policy's log of it."""
    return random_log(env, steps) if algo in OFFLINE else env


def random_log(env, steps):
    return collect(None, env, steps, noise=0, random_share=0, seed=0)


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, cwd=ROOT, **options
    )


class Strict(gymnasium.Env):
    """Random observations in five-step episodes. It checks and keeps each action."""

    def __init__(self, observation_space=None, action_space=None, taken=None):
        self.observation_space = observation_space or Box(-1, 1, (3,))
        self.action_space = action_space or Box(-1, 1, (1,))
        self.taken = [] if taken is None else taken

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is outside {self.action_space}"
        self.taken.append(np.array(action))
        self.age += 1
        return self.observe(), float(np.sum(action)), False, self.age == 5, {}


class Counter(gymnasium.Env):
    """Counts from 0 to 3, with a reward of 1 a step."""

    observation_space = Box(0, 3, (1,))

    def __init__(self, reuse_array=False, terminates=True, algo=None):
        self.action_space = actions_for(algo)
        self.count, self.reuse_array, self.terminates = np.zeros(1, "f"), reuse_array, terminates

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count if self.reuse_array else self.count.copy(), {}

    def step(self, action):
        self.count += 1
        seen, over = self.count if self.reuse_array else self.count.copy(), bool(self.count[0] == 3)
        return seen, 1.0, over and self.terminates, over and not self.terminates, {}


class Endings(gymnasium.Env):
    """One step that pays 1. The observation says how it ends: truncated, terminated, or both."""

    observation_space = Box(0, 1, (3,))

    def __init__(self, algo=None):
        self.action_space = actions_for(algo)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.kind = int(self.np_random.integers(3))
        return np.eye(3, dtype="f")[self.kind], {}

    def step(self, action):
        return np.eye(3, dtype="f")[self.kind], 1.0, self.kind != 0, self.kind != 1, {}


class Faulty(Counter):
    """Goes wrong on its `at`-th step."""

    def __init__(self, fault="raise", at=30, algo=None):
        super().__init__(algo=algo)
        self.fault, self.left = fault, at

    def step(self, action):
        seen, reward, *rest = super().step(action)
        self.left -= 1
        if self.left == 0 and self.fault == "raise":
            raise ZeroDivisionError("the simulator's own")
        if self.left == 0:
            return (
                (seen * np.nan, reward, *rest)
                if self.fault == "observation"
                else (seen, np.inf, *rest)
            )
        return seen, reward, *rest


class Masked(Strict):
    """Allows two of five actions, which change every step."""

    def __init__(self):
        super().__init__(action_space=Discrete(5))

    def mask(self):
        self.allowed = self.np_random.permutation(np.int8([1, 1, 0, 0, 0]))
        return {"action_mask": self.allowed}

    def reset(self, **arguments):
        return super().reset(**arguments)[0], self.mask()

    def step(self, action):
        assert self.allowed[action], "a masked action was taken"
        return *super().step(action)[:4], self.mask()


class Match(tfrl.TensorEnv):
    """One step. The best action is half the observation, or for two choices its sign."""

    def __init__(self, discrete=False, scale=1.0):
        self.observation_space = Box(-scale, scale, (1,))
        self.action_space = Discrete(2) if discrete else Box(-1, 1, (1,))
        self.discrete, self.scale = discrete, scale

    def reset(self, seeds):
        return tfrl.noise.uniform(seeds, 1, -1.0, 1.0)

    def step(self, state, action, seeds):
        if self.discrete:
            reward = tf.cast(tf.equal(action == 1, state[:, 0] > 0), tf.float32)
        else:
            reward = -tf.abs(action - state / 2)[:, 0]
        return state, self.scale * reward, tf.ones_like(reward, tf.bool)

    def observe(self, state):
        return self.scale * state


class Cue(tfrl.TensorEnv):
    """Shows -1 or 1 on the first of four steps, and pays the last action times that."""

    observation_space = Box(-1, 1, (2,))
    action_space = Box(-1, 1, (1,))

    def reset(self, seeds):
        cue = tf.sign(tfrl.noise.uniform(seeds, 1, -1.0, 1.0))[:, 0]
        return cue, tf.zeros_like(cue)

    def step(self, state, action, seeds):
        cue, time = state
        return (cue, time + 1), tf.where(time == 3, cue * action[:, 0], 0.0), time == 3

    def observe(self, state):
        cue, time = state
        return tf.stack([tf.where(time == 0, cue, 0.0), time / 4], axis=1)


class Pays(gymnasium.Env):
    """Pays `pay` at each step, whatever the action. It takes any other argument too."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, pay=1, algo=None, **_):
        self.pay, self.action_space = pay, actions_for(algo)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype("f"), {}

    def step(self, action):
        return self.np_random.uniform(-1, 1, 1).astype("f"), self.pay, False, False, {}


class Negate(gymnasium.ObservationWrapper):
    def __init__(self, env, token=None):
        super().__init__(env)

    def observation(self, observation):
        return -observation


gymnasium.register("Pays-v0", Pays, max_episode_steps=4)
gymnasium.register("Faulty-v0", Faulty)
gymnasium.register("Counter-v0", Counter)
