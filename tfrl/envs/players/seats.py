"""One player of a game as a Gymnasium environment, in which the others move by themselves."""

import collections
import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
import tensorflow as tf

from tfrl.envs.players.games import Game, View
from tfrl.envs.players.viewpoint import Viewpoint
from tfrl.errors import InputError
from tfrl.spaces.leaves import MASK, Nested
from tfrl.spaces.masks import sampling_mask
from tfrl.spaces.spaces import Observation

SELF, RANDOM, TEAM = NAMED_OPPONENTS = "self", "random", "team"
# What a file records in place of an agent, a path or a function.
UNNAMED = "<another opponent>"
# How many rounds the others may play without a player, where the game has no time limit.
_LONGEST_WAIT = 10_000


class Turn(NamedTuple):
    """What another player is given to choose by.

    Attributes:
        observation: As the game gives it.
        inputs: The same as a policy takes it, in a batch of one, with any mask.
        memory: Whatever the player keeps here lasts until the game ends.
    """

    observation: Nested
    inputs: Observation
    memory: dict[str, np.ndarray]
    random: np.random.Generator


Mover = Callable[[Turn], Nested]


@dataclasses.dataclass
class Table:
    """Who moves for the other players, in all copies of a game. Until told, they move at random.

    Attributes:
        asked: The `opponent` of the `EnvConfig`, or the game's default.
        viewpoint: How the others see the game.
        partner: Moves for the players on the same side.
        own_slips, opponent_slips: The chance that a random move takes a chosen one's place.
    """

    asked: Any
    viewpoint: Viewpoint
    opponent: Mover | None = None
    partner: Mover | None = None
    own_slips: float = 0.0
    opponent_slips: float = 0.0


class Seat(gymnasium.Env):
    """A step runs from the player's move to its next, with every reward in between.

    Each episode takes the next seat, and a seeded one takes the seat `seed` modulo their number.
    With `for_team`, the return is the mean of all the players', and not the player's own.

    Attributes:
        result: The seat and the outcome, 1, 0 or -1, of the game that the last seeded reset began.
    """

    def __init__(
        self, game: Game, table: Table, viewpoint: Viewpoint, time_limit: int | None, for_team: bool
    ) -> None:
        self.observation_space = viewpoint.spaces.observation
        self.action_space = copy.deepcopy(game.action_space)
        self.metadata = getattr(game.env, "metadata", {})
        self.render_mode = getattr(game.env, "render_mode", None)
        self.game, self._table, self._viewpoint = game, table, viewpoint
        self._time_limit, self._for_team, self._seat = time_limit, for_team, -1
        self._sides: Sequence[Any] = [TEAM] * len(game.names) if table.asked == TEAM else game.sides
        self.result, self._is_seeded = (0, 0), False

    @classmethod
    def against_random(cls, game: Game, time_limit: int | None, slips: float = 0.0) -> Self:
        table = Table(RANDOM, viewpoint := Viewpoint(game, central=False), own_slips=slips)
        return cls(game, table, viewpoint, time_limit, for_team=False)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Nested, dict]:
        super().reset(seed=seed)
        game = self.game
        if seed is not None:
            self.action_space.seed(int(self.np_random.integers(2**31)))
            self._seat = seed - 1
        self._is_seeded = seed is not None
        # A player may never join a game. Then the next seat is tried.
        for _ in game.names:
            self._seat = (self._seat + 1) % len(game.names)
            self._memories: dict[int, dict] = collections.defaultdict(dict)
            self._paid, self._age = 0.0, 0
            game.reset(seed)
            self._play_others()
            if self._seat in game.movers:
                return self._shown(game.views[self._seat])
            if self._seat in game.endings:
                # The game ended before its first move. One step, of any action, will pay it.
                return self._shown(_allowing_all(game.views[self._seat]))
        raise InputError("The game ended before any player had moved.")

    def step(self, action: Nested) -> tuple[Nested, float, bool, bool, dict]:
        game, seat = self.game, self._seat
        if seat not in game.endings:
            if self._slips(self._table.own_slips):
                action = self._at_random(self._turn(seat))
            game.move(
                {each: action if each == seat else self._choose(each) for each in game.movers}
            )
            self._play_others()
        self._age += 1
        is_cut = self._age == self._time_limit or seat not in game.movers
        terminated, truncated = game.endings.get(seat, (False, is_cut))
        observation, info = self._shown(game.views[seat])
        if self._for_team and seat in game.endings:
            self._play_others(to_the_end=True)
        total = game.earned.sum() / len(game.views) if self._for_team else game.earned[seat]
        reward, self._paid = float(total - self._paid), total
        if self._is_seeded:
            rivals = game.earned[[side != self._sides[seat] for side in self._sides]]
            self.result = seat, int(np.sign(game.earned[seat] - max(rivals, default=0)))
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        return self.game.env.render()

    def close(self) -> None:
        self.game.close()

    def get_wrapper_attr(self, name: str) -> Any:
        return self.game.get_attr(name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        self.game.set_attr(name, value)
        return True

    def _shown(self, view: View) -> tuple[Nested, dict]:
        return self._viewpoint.observation(self._seat, view), dict(view.info)

    def _play_others(self, to_the_end: bool = False) -> None:
        game, seat = self.game, self._seat
        rounds = (self._time_limit or _LONGEST_WAIT) - self._age
        for _ in range(rounds * (len(game.names) if game.takes_turns else 1)):
            if not game.movers or (not to_the_end and seat in (*game.movers, *game.endings)):
                return
            game.move({player: self._choose(player) for player in game.movers})

    def _choose(self, player: int) -> Nested:
        table, turn = self._table, self._turn(player)
        is_partner = self._sides[player] == self._sides[self._seat]
        mover = table.partner if is_partner else table.opponent
        if mover is None or self._slips(table.own_slips if is_partner else table.opponent_slips):
            return self._at_random(turn)
        return mover(turn)

    def _turn(self, player: int) -> Turn:
        viewpoint, view = self._table.viewpoint, self.game.views[player]
        row = {name: leaf[None] for name, leaf in viewpoint.leaves(player, view).items()}
        inputs = viewpoint.spaces.with_mask(row, np)
        return Turn(view.observation, inputs, self._memories[player], self.np_random)

    def _slips(self, chance: float) -> bool:
        return chance > 0 and self.np_random.random() < chance

    def _at_random(self, turn: Turn) -> Nested:
        space, mask = self.action_space, turn.inputs.get(MASK)
        return space.sample() if mask is None else space.sample(sampling_mask(space, mask[0]))


def _allowing_all(view: View) -> View:
    def unmasked(parts: Nested) -> Nested:
        if not isinstance(parts, dict) or parts.get(MASK) is None:
            return parts
        return parts | {MASK: tf.nest.map_structure(np.ones_like, parts[MASK])}

    return view._replace(observation=unmasked(view.observation), info=unmasked(view.info))
