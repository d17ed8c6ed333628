"""Players who act at once, each as a row of a bridge."""

import copy
from collections.abc import Sequence

import numpy as np

from tfrl.envs import checks
from tfrl.envs.players.games import Game
from tfrl.envs.players.viewpoint import Viewpoint
from tfrl.envs.python.bridge import Bridge, StepResult
from tfrl.spaces.leaves import MASK, LeafSpace, Nested, assemble, leaves, pick
from tfrl.spaces.spaces import Observation


class TeamBridge(Bridge):
    """Row g P + p is player p of game g. While that player is away, its steps are not valid."""

    wrappers = ()

    def __init__(
        self, games: Sequence[Game], viewpoint: Viewpoint, time_limit: int | None, owned: bool
    ) -> None:
        self._games, self._viewpoint, self._players = games, viewpoint, len(games[0].names)
        self.game = games[0]
        super().__init__(viewpoint.spaces, len(games) * self._players, time_limit)
        for game in games if owned else ():
            self._opened.callback(game.close)
        self._paid, self._ages = np.zeros(self.num_envs), [0] * len(games)
        self._paths = list(leaves(self.spaces.action))
        # A player who has yet to join needs some observation from the space.
        (space := copy.deepcopy(self.spaces.observation)).seed(0)
        filler = self.spaces.flatten(space.sample()) | {MASK: True}
        self._latest = {
            name: np.full(spec.shape, filler[name], spec.dtype.as_numpy_dtype)
            for name, spec in self.spaces.given.specs(self.num_envs).items()
        }

    def reset(self, seed: int) -> Observation:
        for index in range(len(self._games)):
            self._start(index, seed + index)
        return self._observation(self._present())

    def step(self, actions: Nested, running: np.ndarray | None = None) -> StepResult:
        valid, reward = self._present(), np.zeros(self.num_envs, np.float32)
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        info, finished = np.zeros((self.num_envs, 2, len(self._keys))), []
        for index, game in enumerate(self._games):
            rows = {player: index * self._players + player for player in game.movers}
            game.move({player: self._action(actions, row) for player, row in rows.items()})
            self._ages[index] += 1
            is_cut = self._ages[index] == self.time_limit
            for player, row in rows.items():
                reward[row], self._paid[row] = (
                    game.earned[player] - self._paid[row],
                    game.earned[player],
                )
                terminated[row], truncated[row] = game.endings.pop(player, (False, is_cut))
                self._note_info(info[row], game.views[player].info, row)
            self._look(index, {*rows, *game.movers})
            if is_cut or not game.movers:
                finished.append(index)
        checks.require_finite("reward", reward)
        reached = observation = self._observation(self._present() & ~truncated)
        for index in finished:
            self._start(index, None)
        if finished:
            observation = self._observation(self._present())
        noted = info if info.any() else None
        return StepResult(reward, terminated, truncated, valid, reached, observation, noted)

    def get_attr(self, name: str) -> Nested:
        return self.game.get_attr(name)

    def set_attr(self, name: str, value: Nested) -> None:
        for game in self._games:
            game.set_attr(name, copy.deepcopy(value))

    def _start(self, index: int, seed: int | None) -> None:
        (game := self._games[index]).reset(seed)
        self._paid[index * self._players :][: self._players] = self._ages[index] = 0
        self._look(index, set(game.movers))

    def _look(self, index: int, players: set[int]) -> None:
        views = self._games[index].views
        for player in players:
            for name, values in self._viewpoint.leaves(player, views[player]).items():
                self._latest[name][index * self._players + player] = values

    def _present(self) -> np.ndarray:
        present = np.zeros((len(self._games), self._players), bool)
        for index, game in enumerate(self._games):
            present[index, game.movers] = True
        return present.ravel()

    def _observation(self, must_act: np.ndarray) -> Observation:
        return self._checked({name: rows.copy() for name, rows in self._latest.items()}, ~must_act)

    def _action(self, actions: Nested, row: int) -> Nested:
        if isinstance(self.spaces.action, LeafSpace):
            return actions[row]
        return assemble(self.spaces.action, (pick(actions, path)[row] for path in self._paths))

    def _note_info(self, noted: np.ndarray, info: Nested, row: int) -> None:
        for place, key in enumerate(self._keys if info else ()):
            if info.get(key) is not None:
                noted[:, place] = checks.single_number(f"info[{key!r}]", info[key], row), 1
