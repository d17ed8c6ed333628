"""A game of several players, behind one interface, from either of PettingZoo's."""

import abc
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, flatdim, flatten

from tfrl.envs import checks
from tfrl.envs.players import supersuit
from tfrl.errors import InputError
from tfrl.spaces.leaves import Nested


class View(NamedTuple):
    """What a player last saw. `state` is the whole game's, if a central critic reads it."""

    observation: Nested
    info: Mapping[str, Any]
    state: Nested = None


class Game(abc.ABC):
    """Players go by their number. `env` is the library's own object.

    Attributes:
        movers: The players who must act now. The game is over when there are none.
        views: The latest view of each player who has taken part.
        earned: Each player's rewards since the game began.
        endings: Whether each player who has left was terminated, and whether truncated.
        state_space: That of the views' `state`, once `keep_state` has been called.
    """

    takes_turns = True
    # Whether a policy is told which player it is. Pgx shows a board from the mover's side instead.
    tells_player = True
    state_space: Space | None = None
    movers: list[int]

    def __init__(self, env: Any, names: Sequence[Any], observations: Space, actions: Space) -> None:
        self.env, self.names = env, list(names)
        self.observation_space, self.action_space = observations, actions

    def reset(self, seed: int | None) -> None:
        self.views: dict[int, View] = {}
        self.endings: dict[int, tuple[bool, bool]] = {}
        self.earned = np.zeros(len(self.names))
        self._start(seed)

    @abc.abstractmethod
    def _start(self, seed: int | None) -> None: ...

    @abc.abstractmethod
    def move(self, actions: Mapping[int, Nested]) -> None:
        """Take an action for each of the `movers`."""

    @property
    def sides(self) -> list[Any]:
        """Each player's side. Names such as red_0, red_1 and blue_0 make two teams."""
        prefixes = [str(name).rpartition("_")[0] for name in self.names]
        return prefixes if len(set(prefixes)) == 2 else self.names

    def keep_state(self) -> None:
        raise InputError("`central_critic` is for PettingZoo's games, and not for Pgx's.")

    def close(self) -> None:  # noqa: B027
        """Release the library's object."""

    def get_attr(self, name: str) -> Any:
        raise AttributeError("a Pgx game has no attributes to set.")

    def set_attr(self, name: str, value: Any) -> None:
        raise NotImplementedError


class _PettingZooGame(Game):
    def __init__(self, env: Any) -> None:
        if not (names := getattr(env, "possible_agents", None)):
            raise InputError("The game must list all its players in `possible_agents`.")
        spaces = (_shared_space(env, kind, names) for kind in ("observation", "action"))
        super().__init__(env, names, *spaces)
        self._numbers = {name: number for number, name in enumerate(names)}
        self._has_own_state = False

    def keep_state(self) -> None:
        self.reset(0)
        try:
            state = np.asarray(self.env.state())
        except NotImplementedError:
            size = len(self.names) * flatdim(self.observation_space)
            self.state_space = Box(-np.inf, np.inf, (size,))
        else:
            undeclared = Box(-np.inf, np.inf, state.shape)
            self.state_space = getattr(self.env, "state_space", undeclared)
            self._has_own_state = True

    def close(self) -> None:
        self.env.close()

    def get_attr(self, name: str) -> Any:
        return getattr(self.env.unwrapped, name)

    def set_attr(self, name: str, value: Any) -> None:
        setattr(self.env.unwrapped, name, value)

    def _number(self, name: Any) -> int:
        if name not in self._numbers:
            raise InputError(f"The player {name!r} is not among the game's `possible_agents`.")
        return self._numbers[name]

    def _pay(self, name: Any, reward: Any) -> None:
        if not isinstance(reward, float | int | np.floating):
            reward = checks.single_number(f"reward for {name!r}", reward, 0)
        self.earned[self._number(name)] += reward

    def _state(self, observations: Mapping[Any, Nested]) -> Nested:
        """The game's own state, or else all observations, with zeros for an absent player."""
        if self._has_own_state:
            return self.env.state()
        rows = np.zeros((len(self.names), flatdim(self.observation_space)), np.float32)
        for name, observation in observations.items():
            rows[self._numbers[name]] = np.asarray(flatten(self.observation_space, observation))
        return rows.ravel()


class _ParallelGame(_PettingZooGame):
    takes_turns = False

    def _start(self, seed: int | None) -> None:
        self._look(*self.env.reset(seed=seed))
        self._find_movers(left=())

    def move(self, actions: Mapping[int, Nested]) -> None:
        named = {self.names[player]: action for player, action in actions.items()}
        observations, rewards, terminations, truncations, infos = self.env.step(named)
        self._look(observations, infos)
        for name, reward in rewards.items():
            self._pay(name, reward)
        left = []
        for player, name in zip(actions, named, strict=True):
            terminated, truncated = bool(terminations.get(name)), bool(truncations.get(name))
            if terminated or truncated or name not in self.env.agents:
                self.endings[player] = terminated or not truncated, truncated
                left.append(name)
        self._find_movers(left)

    def _look(self, observations: Mapping[Any, Nested], infos: Mapping[Any, Any]) -> None:
        # PettingZoo allows further keys, such as "common".
        seen = {name: each for name, each in observations.items() if name in self._numbers}
        state = None if self.state_space is None else self._state(seen)
        for name, observation in seen.items():
            self.views[self._numbers[name]] = View(observation, infos.get(name) or {}, state)

    def _find_movers(self, left: Sequence[Any]) -> None:
        self.movers = [self._number(name) for name in self.env.agents if name not in left]
        for player in self.movers:
            if player not in self.views:
                raise InputError(f"The game gave {self.names[player]!r} no observation to act on.")


class _TurnGame(_PettingZooGame):
    def _start(self, seed: int | None) -> None:
        self.env.reset(seed=seed)
        self._find_mover()

    def move(self, actions: Mapping[int, Nested]) -> None:
        self.env.step(actions[self.movers[0]])
        self._find_mover()

    def _find_mover(self) -> None:
        """A player who has finished gets one more turn, in which it is paid and takes no action."""
        env, self.movers = self.env, []
        while env.agents:
            player = self._number(name := env.agent_selection)
            observation, reward, terminated, truncated, info = env.last()
            state = None
            if self.state_space is not None:
                state = self._state({each: env.observe(each) for each in env.agents})
            self.views[player] = View(observation, info or {}, state)
            self._pay(name, reward)
            if not (terminated or truncated):
                self.movers = [player]
                return
            self.endings[player] = bool(terminated), bool(truncated)
            env.step(None)
            if name in env.agents:
                raise InputError(
                    f"The game kept {name!r} after it had finished. Its `step` must begin by "
                    "passing such a player's action to `_was_dead_step`."
                )


def _shared_space(env: Any, kind: str, names: Sequence[Any]) -> Space:
    first, *others = (getattr(env, f"{kind}_space")(name) for name in names)
    for name, space in zip(names[1:], others, strict=True):
        if space != first:
            padding = "pad_observations_v0" if kind == "observation" else "pad_action_space_v0"
            raise InputError(
                f"Players share one policy, so their spaces must be the same. But the {kind} space "
                f"of {names[0]!r} is {first}, and that of {name!r} is {space}. SuperSuit's "
                f"{padding} can make them alike."
            )
    return first


def is_game(made: object) -> bool:
    """Whether `made` is a game of several players, or a vector that has some in this process."""
    if supersuit.is_supersuit(made):
        return bool(supersuit.games_in(made))
    library = sys.modules.get("pettingzoo")  # None of its objects exists until it is imported.
    return isinstance(made, (Game, library.AECEnv, library.ParallelEnv) if library else Game)


def games_of(made: Any) -> list[Game]:
    """For an object that `is_game`."""
    if isinstance(made, Game):
        return [made]
    if supersuit.is_supersuit(made):
        return list(map(_ParallelGame, supersuit.games_in(made)))
    from pettingzoo import ParallelEnv
    from pettingzoo.utils import aec_to_parallel

    if isinstance(made, ParallelEnv):
        return [_ParallelGame(made)]
    if getattr(made, "metadata", {}).get("is_parallelizable"):
        return [_ParallelGame(aec_to_parallel(made))]
    return [_TurnGame(made)]
