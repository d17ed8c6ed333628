"""Cooperative games, and a script for each that moves every player from its own observation."""

import itertools
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

SPREAD = "pettingzoo/mpe/simple_spread_v4"
# What each action does in both games: nothing, left, right, down and up.
_MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
_ASSIGNMENTS = np.array(list(itertools.permutations(range(3))))


def spread_script(observation: np.ndarray) -> int:
    """Take the landmark that the shortest assignment gives, stop on it, and avoid the others."""
    velocity, landmarks = observation[:2], observation[4:10].reshape(3, 2)
    players = np.vstack([np.zeros(2), observation[10:14].reshape(2, 2)])
    distances = np.linalg.norm(players[:, None] - landmarks, axis=-1)
    target = landmarks[_ASSIGNMENTS[distances[range(3), _ASSIGNMENTS].sum(axis=1).argmin()][0]]
    # A step keeps three quarters of the speed, and an action adds 0.5 to it.
    ahead = 0.1 * velocity + 0.2 * (0.75 * velocity + 0.5 * _MOVES)
    gaps = np.linalg.norm(ahead[:, None] - players[1:], axis=-1)
    crowding = np.maximum(0.35 - gaps, 0).sum(axis=1)
    return int((np.linalg.norm(target - ahead, axis=1) + 1.5 * crowding).argmin())


class Porters(ParallelEnv):
    """Three players on a grid. A light crate needs one of them, and a heavy one two at once.

    Everyone is paid 1 for the light crate and 3 for the heavy one, which then appears elsewhere.
    A player sees its own place, and from there the two crates and the other players.
    """

    metadata: ClassVar = {"name": "porters"}
    possible_agents = ("porter_0", "porter_1", "porter_2")
    render_mode, size, max_cycles = None, 6, 50
    _needs, _pays = (1, 2), (1.0, 3.0)
    _seen = tuple([3, 4, *(each for each in range(3) if each != own)] for own in range(3))

    def observation_space(self, agent: str) -> Box:
        return Box(-self.size, self.size, (10,))

    def action_space(self, agent: str) -> Discrete:
        return Discrete(5)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        if seed is not None or not hasattr(self, "_random"):
            self._random = np.random.default_rng(seed)
        self.agents, self._time = list(self.possible_agents), 0
        self._places = self._random.integers(self.size, size=(5, 2))
        return self._observe(), {name: {} for name in self.agents}

    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        names, places, reward = self.possible_agents, self._places, 0.0
        moved = places[:3] + _MOVES[[actions[name] for name in names]]
        places[:3] = np.minimum(np.maximum(moved, 0), self.size - 1)
        *players, light, heavy = places.tolist()
        for index, crate in enumerate((light, heavy)):
            if players.count(crate) >= self._needs[index]:
                reward += self._pays[index]
                places[3 + index] = self._random.integers(self.size, size=2)
        self._time += 1
        if is_cut := self._time == self.max_cycles:
            self.agents = []
        flags = (dict.fromkeys(names, value) for value in (reward, False, is_cut, {}))
        return self._observe(), *flags

    def _observe(self) -> dict[str, np.ndarray]:
        places = self._places.astype(np.float32)
        return {
            name: np.concatenate([places[own], (places[self._seen[own]] - places[own]).ravel()])
            for own, name in enumerate(self.possible_agents)
        }


def porter_script(observation: np.ndarray, player: int) -> int:
    """The two players nearest to the heavy crate go there, and the third goes to the light one."""
    light, heavy, *others = observation[2:].reshape(4, 2)
    places = np.insert(others, player, 0, axis=0)
    to_heavy, to_light = (np.abs(places - crate).sum(axis=1) for crate in (heavy, light))
    spare = (to_heavy - 0.1 * to_light).argmax()
    return int(np.abs((light if spare == player else heavy) - _MOVES).sum(axis=1).argmin())
