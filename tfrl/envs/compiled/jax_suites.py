"""The ids gymnax/NAME and pgx/NAME, as `JaxEnv`s."""

import dataclasses
import difflib
import warnings
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from tfrl.envs.compiled.jax_env import JaxEnv, Tree, import_jax, is_numeric
from tfrl.errors import InputError
from tfrl.runtime import extras

_NO_LIMIT = 2**30
# These show the agent their clock, so nothing lies beyond its end and it is no truncation.
_SHOW_THEIR_CLOCK = (
    *("DiscountingChain-bsuite", "BernoulliBandit-misc", "GaussianBandit-misc"),
    *("MetaMaze-misc", "PointRobot-misc"),
)
# This game reports a termination when a clock runs out that the agent cannot see.
_HIDDEN_CLOCKS = {"minatar-freeway": 2501}
_PIXELS_A_CELL = 24
# For MinAtar's grids: the background, then a colour for each kind of object.
_COLOURS = np.array(
    [
        *([24, 26, 38], [86, 180, 233], [250, 250, 250], [120, 124, 140], [230, 159, 0]),
        *([0, 158, 115], [204, 121, 167], [213, 94, 0], [240, 228, 66], [0, 114, 178]),
        [160, 110, 220],
    ],
    np.uint8,
)


class _GymnaxEnv(JaxEnv):
    def declared_attributes(self) -> dict[str, Tree]:
        """Its parameters stay constants until one is set, since some give arrays their shapes."""
        return {}


def make(env_id: str, kwargs: Mapping[str, object], time_limit: int | None) -> JaxEnv:
    suite, _, name = env_id.partition("/")
    if suite == "pgx":
        refuse_pgx_arguments(kwargs)
    try:
        # A suite makes arrays as it loads, and the GPU's memory is TensorFlow's.
        with import_jax().default_device("cpu"):
            if suite == "pgx":
                return _pgx(pgx_env(env_id), name, time_limit)
            return _gymnax(extras.require(suite, "jax", env_id), name, dict(kwargs), time_limit)
    except TypeError as error:
        raise InputError(f"Cannot make {env_id}: {error}") from error


def refuse_pgx_arguments(kwargs: Mapping[str, object]) -> None:
    if kwargs:
        raise InputError(f"Pgx's games take no arguments, but were given {', '.join(kwargs)}.")


def pgx_env(env_id: str) -> Any:
    with import_jax().default_device("cpu"):
        pgx, name = extras.require("pgx", "jax", env_id), env_id.removeprefix("pgx/")
        _require_known("pgx", name, pgx.available_envs())
        return pgx.make(name)


def pgx_spaces(env: Any) -> tuple[Space, Space]:
    jax = import_jax()
    first = jax.eval_shape(lambda: env.init(jax.random.PRNGKey(0)))
    low, high = (0, 1) if first.observation.dtype == bool else (-np.inf, np.inf)
    return Box(low, high, first.observation.shape), Discrete(first.legal_action_mask.shape[0])


def _require_known(suite: str, name: str, known: Sequence[str]) -> None:
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {suite}/{close[0]}?" if close else f"It has {', '.join(known)}."
        raise InputError(f"{suite} has no {name}. {hint}")


def _gymnax(gymnax: ModuleType, name: str, kwargs: dict, time_limit: int | None) -> JaxEnv:
    """The state is gymnax's own and its observation. `kwargs` go to the parameters or the class."""
    jax = import_jax()
    _require_known("gymnax", name, gymnax.registered_envs)
    fields = {field.name for field in dataclasses.fields(gymnax.make(name)[1])}
    env, params = gymnax.make(name, **{k: v for k, v in kwargs.items() if k not in fields})
    params = params.replace(**{k: v for k, v in kwargs.items() if k in fields})
    params = params.replace(max_steps_in_episode=time_limit or params.max_steps_in_episode)
    # Its `done` includes the time limit, so a step without that limit tells a termination.
    ending = params if name in _SHOW_THEIR_CLOCK else params.replace(max_steps_in_episode=_NO_LIMIT)

    # Its games write numbers into their bool grids, which is harmless and not the user's doing.
    warnings.filterwarnings("ignore", "scatter inputs have incompatible types.*dtype=bool")

    def step(state: Tree, action: Tree, key: Tree, **given: Tree) -> Tree:
        terminated = env.step_env(key, state[1], action, ending.replace(**given))[3]
        observation, inner, reward, *_ = env.step_env(
            key, state[1], action, params.replace(**given)
        )
        return _shaped_like(state, (observation, inner)), reward, terminated

    def reset(key: Tree, **given: Tree) -> Tree:
        return tuple(env.reset_env(key, params.replace(**given)))

    seen = jax.eval_shape(reset, jax.random.PRNGKey(0))[0]
    observations = _box(env.observation_space(params), seen.shape)
    actions = env.action_space(params)
    values = {name: getattr(params, name) for name in sorted(fields - {"max_steps_in_episode"})}
    return _GymnaxEnv(
        reset,
        step,
        observations,
        Discrete(int(actions.n)) if hasattr(actions, "n") else _box(actions, actions.shape),
        max_episode_steps=max(int(params.max_steps_in_episode), 0) or None,
        observe=lambda state: state[0],
        render=(lambda state: _draw_grid(state[0])) if name.endswith("-MinAtar") else None,
        params={name: value for name, value in values.items() if is_numeric(value)},
    )


def _shaped_like(before: Tree, after: Tree) -> Tree:
    """Some of gymnax's steps turn a scalar into an array of one."""
    jax = import_jax()
    return jax.tree.map(lambda old, new: jax.numpy.reshape(new, np.shape(old)), before, after)


def _box(declared: Tree, shape: tuple[int, ...]) -> Space:
    """In a few of gymnax's tasks the declared shape is not the real one."""
    if tuple(np.atleast_1d(declared.shape)) != shape or not hasattr(declared, "low"):
        return Box(-np.inf, np.inf, shape)
    low, high = (np.broadcast_to(np.float32(each), shape) for each in (declared.low, declared.high))
    return Box(low.copy(), high.copy(), shape)


def _pgx(env: Any, name: str, time_limit: int | None) -> JaxEnv:
    """The agent is player 0. Any others choose uniformly among their legal moves."""
    jax = import_jax()

    def until_our_turn(state: Tree, key: Tree) -> Tree:
        """Returns the state, and all that player 0 has earned since its last move."""

        def move(carried: Tree) -> Tree:
            state, earned, key = carried
            key, choosing, stepping = jax.random.split(key, 3)
            logits = jax.numpy.where(state.legal_action_mask, 0.0, -np.inf)
            state = env.step(state, jax.random.categorical(choosing, logits), stepping)
            return state, earned + state.rewards[0], key

        def theirs(carried: Tree) -> Tree:
            return (carried[0].current_player != 0) & ~carried[0].terminated

        start = (state, state.rewards[0], key)
        return start[:2] if env.num_players == 1 else jax.lax.while_loop(theirs, move, start)[:2]

    def reset(key: Tree) -> Tree:
        dealing, playing = jax.random.split(key)
        return until_our_turn(env.init(dealing), playing)[0]

    def step(state: Tree, action: Tree, key: Tree) -> Tree:
        ours, others = jax.random.split(key)
        state, reward = until_our_turn(env.step(state, action, ours), others)
        return state, reward, state.terminated & (name not in _HIDDEN_CLOCKS)

    return JaxEnv(
        reset,
        step,
        *pgx_spaces(env),
        max_episode_steps=min(filter(None, (time_limit, _HIDDEN_CLOCKS.get(name))), default=None),
        observe=lambda state: state.observation.astype(np.float32),
        action_mask=lambda state: state.legal_action_mask,
        render=(lambda state: _draw_grid(state.observation)) if "minatar" in name else None,
    )


def _draw_grid(grid: Tree) -> Tree:
    """MinAtar's [rows, columns, kinds of object]. Where kinds overlap, the first is shown."""
    numpy = import_jax().numpy
    kinds = numpy.where((grid > 0).any(axis=-1), 1 + (grid > 0).argmax(axis=-1), 0)
    return numpy.asarray(_COLOURS)[kinds].repeat(_PIXELS_A_CELL, 0).repeat(_PIXELS_A_CELL, 1)
