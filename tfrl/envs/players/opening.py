"""Opening a game of several players: as a team's rows, as seats, or as a compiled match."""

import contextlib
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfrl.envs.compiled.simulator import Simulator
from tfrl.envs.config import EnvConfig
from tfrl.envs.players import supersuit
from tfrl.envs.players.games import Game, games_of, is_game
from tfrl.envs.players.pgx_games import Match, PgxGame
from tfrl.envs.players.seats import RANDOM, SELF, TEAM, Seat, Table
from tfrl.envs.players.teams import TeamBridge
from tfrl.envs.players.viewpoint import Viewpoint
from tfrl.envs.python.bridge import Bridge, CopyBridge
from tfrl.envs.python.copies import Copies, EnvInterface
from tfrl.errors import InputError

_TRIAL_GAMES, _TRIAL_MOVES = 20, 125


class SeatBridge(CopyBridge):
    """A seat in each of several games, whose other players `table` moves."""

    def __init__(
        self, seats: Sequence[Seat], table: Table, interface: EnvInterface, owned: bool
    ) -> None:
        super().__init__(Copies(seats, interface), interface, make=None)
        self.seats, self.table, self.game = seats, table, seats[0].game
        for seat in seats if owned else ():
            self._opened.callback(seat.close)


class Players(NamedTuple):
    """What an algorithm's defaults may depend on, in a game of several players.

    Attributes:
        cut_after: The length of a team's game, if a short time limit ends it, and its last step
            is not the only one that pays.
    """

    opposed: bool
    cut_after: int | None = None


def players_in(envs: Bridge | Simulator) -> Players | None:
    """It may play a game at random, so the episodes must be started afterwards."""
    if isinstance(envs, Simulator):
        return Players(opposed=True) if isinstance(envs.env, Match) else None
    if isinstance(envs, SeatBridge) and envs.table.asked != TEAM:
        return Players(opposed=True)
    if not isinstance(envs, SeatBridge | TeamBridge):
        return None
    seat = Seat.against_random(envs.game, envs.time_limit, slips=1.0)
    seat.reset(seed=0)
    has_paid = False
    for length in range(1, _TRIAL_MOVES):
        _, reward, terminated, truncated, _ = seat.step(None)
        if terminated or truncated:
            pays_late = reward and not has_paid
            return Players(opposed=False, cut_after=None if terminated or pays_late else length)
        has_paid |= bool(reward)
    return Players(opposed=False)


def open_seats(config: EnvConfig, first: object, count: int, for_score: bool) -> SeatBridge:
    """`first` is a result of `config.bare`. A score counts the rewards of a team's every player."""
    with contextlib.ExitStack() as undo:
        games = _games(config, first, count, undo)
        bridge = _seats(
            config, games, _opponent(config, games[0]), config.max_episode_steps, for_score
        )
        undo.pop_all()
    return bridge


def open_to_learn(
    config: EnvConfig, first: object, count: int, time_limit: int | None, central: bool
) -> Bridge | Simulator:
    """`count` games, in the fastest form. With `central`, observations hold the game's state."""
    if not central and (match := compiled_match(config, first)):
        return Simulator(match, count, time_limit)
    limit = min(filter(None, (config.max_episode_steps, time_limit)), default=None)
    with contextlib.ExitStack() as undo:
        games = _games(config, first, count, undo)
        for game in games if central else ():
            game.keep_state()
        asked = _opponent(config, games[0])
        if games[0].takes_turns or asked != TEAM:
            bridge: Bridge = _seats(config, games, asked, limit, for_score=False)
        else:
            bridge = TeamBridge(games, Viewpoint(games[0], central), limit, _is_owned(config))
        undo.pop_all()
    return bridge


def compiled_match(config: EnvConfig, made: object) -> Match | None:
    """A Pgx game as a `TensorEnv`, if its opponent's moves can be traced."""
    asked = config.opponent
    if isinstance(asked, str | os.PathLike):
        compiles = asked in (SELF, RANDOM) or str(asked).endswith(".keras")
    else:
        compiles = hasattr(asked, "serve")
    if not (compiles and isinstance(made, PgxGame)):
        return None
    config.refuse_for_players()
    return Match(made, asked, config.max_episode_steps)


def _is_owned(config: EnvConfig) -> bool:
    return not is_game(config.env)


def _games(config: EnvConfig, first: object, count: int, undo: contextlib.ExitStack) -> list[Game]:
    """A user's own object, or a vector of games, is all that there is of it."""
    config.refuse_for_players()
    games: list[Game] = []
    made = first
    while True:
        for game in games_of(made):
            if _is_owned(config):
                undo.callback(game.close)
            games.append(game)
        if len(games) >= count or not _is_owned(config) or supersuit.is_supersuit(first):
            return games
        if (made := config.bare()) is first:
            raise InputError("The function must make a new game each time that it is called.")


def _seats(
    config: EnvConfig, games: Sequence[Game], asked: object, limit: int | None, for_score: bool
) -> SeatBridge:
    table = Table(asked, Viewpoint(games[0], central=False))
    own = table.viewpoint if games[0].state_space is None else Viewpoint(games[0], central=True)
    if len(set(games[0].sides)) < 2 and asked != TEAM:
        raise InputError("The game has one player, so it takes no `opponent`.")
    for_team = asked == TEAM and for_score
    seats = [Seat(game, table, own, limit, for_team) for game in games]
    return SeatBridge(seats, table, EnvInterface(own.spaces, limit, ()), _is_owned(config))


def _opponent(config: EnvConfig, game: Game) -> object:
    """Unless told, two sides that take turns are opposed, if they are not always paid alike."""
    if config.opponent is not None:
        return config.opponent
    is_duel = game.takes_turns and len(set(game.sides)) == 2
    return SELF if is_duel and not _pays_alike(game) else TEAM


def _pays_alike(game: Game) -> bool:
    """Whether random play earns something, and earns every player the same."""
    seat, has_paid_all = Seat.against_random(game, _TRIAL_MOVES, slips=1.0), False
    for seed in range(_TRIAL_GAMES):
        seat.reset(seed=seed)
        is_over = False
        while not is_over:
            is_over = any(seat.step(None)[2:4])
            least, most = game.earned.min(), game.earned.max()
            has_paid_all |= least * most > 0
        # A player hears of a reward only at its next turn, so only a finished game shows them all.
        if least * most < 0 if game.movers else not np.isclose(least, most):
            return False
    return has_paid_all
