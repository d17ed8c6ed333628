"""A Pgx game with an opponent: one that Python steps, and a batch that compiles."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import Space

from tfrl.envs.compiled import jax_suites
from tfrl.envs.compiled.jax_env import JaxEnv, Tree, import_jax
from tfrl.envs.compiled.tensor_env import TensorEnv
from tfrl.envs.players.games import Game, View
from tfrl.errors import InputError
from tfrl.ops import noise
from tfrl.runtime import control
from tfrl.spaces.leaves import MASK, Nested

_Rule = Callable[..., Tree]
# From an observation, a mask, a memory and seeds, to actions and the next memory.
GraphMover = Callable[[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


class PgxGame(Game):
    """Player 0 is whoever moves first, which Pgx draws anew for each game."""

    tells_player = False

    def __init__(self, env_id: str, kwargs: Mapping[str, object]) -> None:
        jax_suites.refuse_pgx_arguments(kwargs)
        env, spaces, self._init, self._step = _rules_of(env_id)
        if env.num_players == 1:
            raise InputError(f"{env_id} has one player, so it takes no `opponent`.")
        super().__init__(env, range(env.num_players), *spaces)
        self._random, self._jax = np.random.default_rng(), import_jax()

    def move(self, actions: Mapping[int, Nested]) -> None:
        self._play(self._step, self._board, np.int32(actions[self.movers[0]]))

    def _start(self, seed: int | None) -> None:
        if seed is not None:
            self._random = np.random.default_rng([seed, 1])
        self._first: int | None = None
        self._play(self._init)

    def _play(self, rule: _Rule, *arguments: Tree) -> None:
        with self._jax.default_device("cpu"):  # The GPU's memory is TensorFlow's.
            board = self._board = rule(*arguments, self._random.integers(2**32, size=2, dtype="u4"))
        if self._first is None:
            self._first = int(board.current_player)
        players = len(self.names)
        self.earned += np.roll(np.asarray(board.rewards), -self._first)
        mask = np.asarray(board.legal_action_mask)
        view = View(np.asarray(board.observation, np.float32), {MASK: mask})
        if np.asarray(board.terminated):
            self.movers, self.endings = [], dict.fromkeys(range(players), (True, False))
            self.views = dict.fromkeys(range(players), view)
        else:
            self.movers = [(int(np.asarray(board.current_player)) - self._first) % players]
            self.views[self.movers[0]] = view


@functools.cache
def _rules_of(env_id: str) -> tuple[Any, tuple[Space, Space], _Rule, _Rule]:
    """Kept, so that each game is compiled once."""
    jax, env = import_jax(), jax_suites.pgx_env(env_id)
    return env, jax_suites.pgx_spaces(env), jax.jit(env.init), jax.jit(env.step)


class _Position(NamedTuple):
    """`owed` is what our player has earned since its last move. `memory` is [N, players, size]."""

    board: Nested
    ours: tf.Tensor
    owed: tf.Tensor
    memory: tf.Tensor


class Match(TensorEnv):
    """A batch of Pgx games, in which our seat is drawn for each game, and `opponent` has the rest.

    Attributes:
        asked: The `opponent` of the `EnvConfig`.
        opponent: None for random moves. It must be chosen before the first episode's state is kept.
        opponent_slips: The chance that a random move takes the place of the opponent's.
    """

    opponent: GraphMover | None = None
    memory_size, opponent_slips = 0, 0.0

    def __init__(self, game: PgxGame, asked: object, time_limit: int | None) -> None:
        self.observation_space, self.action_space = game.observation_space, game.action_space
        self.asked, self.max_episode_steps, self._players = asked, time_limit, len(game.names)
        env = game.env
        self._rules = JaxEnv(
            env.init,
            lambda board, action, key: (env.step(board, action, key), np.float32(0), np.False_),
            self.observation_space,
            self.action_space,
            observe=lambda board: board.observation.astype(np.float32),
            action_mask=lambda board: board.legal_action_mask,
            info=lambda board: {
                "mover": board.current_player,
                "rewards": board.rewards,
                "over": board.terminated,
            },
        )

    def reset(self, seeds: tf.Tensor) -> _Position:
        dealing, seating, playing = noise.fork(seeds, 3)
        ours = tf.cast(noise.integers(seating, 1, self._players)[:, 0], tf.int32)
        memory = tf.zeros([seeds.shape[0], self._players, self.memory_size])
        start = _Position(self._rules.reset(dealing), ours, tf.zeros(seeds.shape), memory)
        return self._until_our_turn(start, playing)

    def step(
        self, state: _Position, action: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[_Position, tf.Tensor, tf.Tensor]:
        ours, theirs = noise.fork(seeds)
        state = self._until_our_turn(self._after(state, action, ours), theirs)
        is_over = self._rules.info(state.board)["over"]
        return state._replace(owed=tf.zeros_like(state.owed)), state.owed, is_over

    def observe(self, state: _Position) -> tf.Tensor:
        return self._rules.observe(state.board)

    def action_mask(self, state: _Position) -> tf.Tensor:
        return self._rules.action_mask(state.board)

    def _after(self, state: _Position, action: tf.Tensor, seeds: tf.Tensor) -> _Position:
        board = self._rules.step(state.board, action, seeds)[0]
        rewards = self._rules.info(board)["rewards"] * tf.one_hot(state.ours, self._players)
        return state._replace(board=board, owed=state.owed + tf.reduce_sum(rewards, axis=1))

    def _until_our_turn(self, state: _Position, seeds: tf.Tensor) -> _Position:
        def is_theirs(state: _Position) -> tf.Tensor:
            info = self._rules.info(state.board)
            return tf.not_equal(info["mover"], state.ours) & ~info["over"]

        def move(state: _Position, seeds: tf.Tensor) -> tuple[_Position, tf.Tensor]:
            choosing, stepping, seeds = noise.fork(seeds, 3)
            action, memory = self._choose(state, choosing)
            moved = self._after(state._replace(memory=memory), action, stepping)
            return control.select_rows(is_theirs(state), moved, state), seeds

        def unfinished(state: _Position, _: tf.Tensor) -> tf.Tensor:
            return tf.reduce_any(is_theirs(state))

        return tf.while_loop(unfinished, move, (state, seeds), parallel_iterations=1)[0]

    def _choose(self, state: _Position, seeds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mask, (drawing, slipping, choosing) = self.action_mask(state), noise.fork(seeds, 3)
        at_random = tf.argmax(tf.where(mask, noise.uniform(drawing, mask.shape[1]), 0.0), axis=1)
        if self.opponent is None:
            return at_random, state.memory
        mover = tf.one_hot(self._rules.info(state.board)["mover"], self._players)[..., None]
        own = tf.reduce_sum(mover * state.memory, axis=1)
        chosen, own = self.opponent(self.observe(state), mask, own, choosing)
        slips = noise.uniform(slipping, 1)[:, 0] < self.opponent_slips
        return tf.where(slips, at_random, chosen), tf.where(mover > 0, own[:, None], state.memory)
