"""Tiny games whose values are known."""

from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from pettingzoo import AECEnv, ParallelEnv


class Relay(AECEnv):
    """Ann, Bob and Ann move. Whatever they do, each move pays both, as `pays` lists."""

    metadata: ClassVar = {}
    possible_agents = ("ann", "bob")

    def __init__(self, order=(0, 1, 0), pays=((1, -2), (2, 1), (4, -3)), moves=None):
        self.order, self.pays, self.moves = order, pays, [] if moves is None else moves

    def observation_space(self, agent):
        return Discrete(4)

    def action_space(self, agent):
        return Discrete(3)

    def observe(self, agent):
        return self.time

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {name: {"action_mask": np.int8([0, 1, 1])} for name in self.agents}
        self.agent_selection = self.agents[self.order[0]]

    def step(self, action):
        name = self.agent_selection
        if self.terminations[name]:
            return self._was_dead_step(action)
        assert action in (1, 2)
        self.moves.append((name, int(action)))
        self._cumulative_rewards[name] = 0
        self.rewards = dict(zip(self.agents, self.payment(name, action), strict=True))
        self._accumulate_rewards()
        self.time += 1
        if self.time == len(self.order):
            self.terminations = dict.fromkeys(self.agents, True)
        else:
            self.agent_selection = self.agents[self.order[self.time]]

    def payment(self, name, action):
        return self.pays[self.time]


class Duet(Relay):
    """Both are paid 1 when Ann takes action 1, and when Bob takes action 2."""

    def payment(self, name, action):
        return [float(action == 1 + (name == "bob"))] * 2


class Shifts(ParallelEnv):
    """Over four steps, early works the first two, late the last three, and absent none.

    Early earns 1 a step and is terminated. Late earns 10 a step and is cut off. All see the time.
    """

    metadata: ClassVar = {}
    possible_agents = ("early", "late", "absent")
    render_mode, wage = None, 1.0

    def observation_space(self, agent):
        return Dict(time=Discrete(5), action_mask=MultiBinary(2))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["early"], 0
        return self.look(self.agents), {"early": {}}

    def step(self, actions):
        assert actions == dict.fromkeys(self.agents, self.time % 2)
        self.time += 1
        self.agents = [[], ["early", "late"], ["late"], ["late"], []][self.time]
        names = {*actions, *self.agents}
        rewards = {name: self.wage * (1 if name == "early" else 10) for name in actions}
        terminated = {name: name == "early" and self.time == 2 for name in names}
        truncated = dict.fromkeys(names, self.time == 4)
        infos = {name: {"hours": 1} for name in names}
        return self.look(names), rewards, terminated, truncated, infos

    def look(self, names):
        mask = np.int8([1 - self.time % 2, self.time % 2])
        return {n: {"time": self.time, "action_mask": mask * (n in self.agents)} for n in names}


class Roles(ParallelEnv):
    """One step, in which all see the same, and player i earns 1 for action i. It has no state."""

    metadata: ClassVar = {"name": "roles"}
    render_mode = None

    def __init__(self, names=("p_0", "p_1", "p_2"), widths=(1, 1, 1, 1)):
        self.possible_agents, self.widths = list(names), widths

    def observation_space(self, agent):
        return Box(-1, 1, (self.widths[self.possible_agents.index(agent)],))

    def action_space(self, agent):
        return Discrete(4)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.seen = {name: np.zeros(1, "f") for name in self.agents}
        return dict(self.seen), {name: {} for name in self.agents}

    def step(self, actions):
        names, self.agents = self.agents, []
        rewards = {name: self.payment(index, actions[name]) for index, name in enumerate(names)}
        ended, cut = dict.fromkeys(names, True), dict.fromkeys(names, False)
        return dict(self.seen), rewards, ended, cut, {name: {} for name in names}

    def payment(self, index, action):
        return float(action == index)


class Secret(Roles):
    """All earn the sign that only the last player sees."""

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        _, infos = super().reset()
        self.sign = self.seen["p_2"] = self.random.choice(np.float32([-1, 1]), 1)
        return dict(self.seen), infos

    def payment(self, index, action):
        return float(self.sign[0])


class StatedSecret(Secret):
    def state(self):
        return self.sign


class Season(Roles):
    """It is cut off after `length` steps, and pays all from the step `pays_from` on."""

    def __init__(self, length, pays_from=1):
        super().__init__()
        self.length, self.pays_from = length, pays_from

    def reset(self, seed=None, options=None):
        self.time = 0
        return super().reset()

    def step(self, actions):
        names, self.time = self.agents, self.time + 1
        seen, rewards, _, ended, infos = super().step(actions)
        self.agents = names if self.time < self.length else []
        return seen, rewards, ended, dict.fromkeys(names, not self.agents), infos

    def payment(self, index, action):
        return float(self.time >= self.pays_from)


def first_free(observation):
    """In tic-tac-toe."""
    return int(observation.any(axis=-1).argmin())
