"""Opening an environment, given as an id, a function, a config or an object, for stepping."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeGuard, cast

import gymnasium
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Dict
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from tfrl.envs import running_statistics
from tfrl.envs.compiled.simulator import ScoringBridge, Simulator
from tfrl.envs.compiled.tensor_env import StackedEnv, TensorEnv
from tfrl.envs.compiled.twins import TWINS
from tfrl.envs.config import EnvConfig
from tfrl.envs.players import opening, supersuit
from tfrl.envs.players.games import games_of, is_game
from tfrl.envs.players.viewpoint import CENTRAL_STATE
from tfrl.envs.python import atari, pools
from tfrl.envs.python.bridge import Bridge, CopyBridge
from tfrl.envs.python.copies import Copies, EnvInterface, Maker, Runner, make_copies
from tfrl.envs.python.ray_copies import RayCopies
from tfrl.envs.python.subprocesses import Subprocesses, usable_cores
from tfrl.envs.python.vector_bridge import StackedBridge, VectorBridge
from tfrl.errors import InputError
from tfrl.spaces.spaces import Spaces

Env = str | EnvConfig | gymnasium.Env | VectorEnv | TensorEnv | Callable[[], Any]


def is_live(env: object) -> TypeGuard[gymnasium.Env | VectorEnv]:
    """Whether `env` is a Gymnasium object of the user's, which they may use between calls."""
    is_vector = isinstance(env, VectorEnv) or supersuit.is_supersuit(env)
    return isinstance(env, gymnasium.Env) or (is_vector and not is_game(env))


def users_object(env: object) -> object | None:
    """The environment or game that `env` steps, if that is the user's own, and no copy."""
    if is_live(env):
        return env
    game = env.env if isinstance(env, EnvConfig) else env
    return game if is_game(game) else None


def as_config(env: Env) -> EnvConfig:
    if isinstance(env, EnvConfig):
        return env
    if isinstance(env, str | TensorEnv) or callable(env) or is_game(env):
        return EnvConfig(env)
    raise InputError(
        "Expected a Gymnasium id, an environment or a function that makes one, "
        f"got {type(env).__name__}. For a log, give what tfrl.load_dataset makes of it."
    )


def spaces_of(env: Env | Spaces | tuple[Space, Space]) -> Spaces:
    """The spaces of an environment, or of a pair (observation space, action space)."""
    if isinstance(env, Spaces):
        return env
    if isinstance(env, tuple) and all(isinstance(each, Space) for each in env):
        return Spaces(*env).obeying_observed_mask()
    if is_live(env):
        return _open_live(env, None).spaces
    with contextlib.closing(open_for_scoring(cast(Env, env), 1)) as bridge:  # It refuses a tuple.
        return bridge.spaces


def central_spaces_of(env: Env | Spaces | tuple[Space, Space]) -> Spaces:
    """As `spaces_of`, with the game's state among the observation's keys."""
    if not isinstance(env, Spaces | tuple):
        with contextlib.closing(cast(Bridge, open_for_training(env, 1, 0, central=True))) as bridge:
            return bridge.spaces
    seen = (spaces := spaces_of(env)).observation
    if not (isinstance(seen, Dict) and CENTRAL_STATE in seen.spaces):
        raise InputError("`central_critic` must be built for a PettingZoo game, to see its state.")
    return spaces


def open_bridge(env: Env, num_envs: int) -> Bridge:
    """Copies of an environment as scoring sees it, which reset as their episodes end."""
    if is_live(env):
        return _open_live(atari.as_scored(env), None)
    config = as_config(env)
    if is_game(bare := config.bare()):
        return opening.open_seats(config, bare, num_envs, for_score=False)
    return _open_copies(config, bare, num_envs, None, training=False)


def open_for_scoring(env: Env, num_envs: int) -> Bridge:
    """Up to `num_envs` copies, for episodes that each start with a seeded reset."""
    if pools.is_pool(env):
        return open_bridge(functools.partial(pools.single_like, env), num_envs)
    if is_live(env):
        return open_bridge(env, num_envs)
    config = dataclasses.replace(as_config(env), twin=False)
    if is_game(bare := config.bare()):
        return opening.open_seats(config, bare, num_envs, for_score=True)
    if compiled := _compiled(config, bare, training=False):
        return ScoringBridge(compiled, num_envs)
    return _open_copies(config, bare, num_envs, None, training=False)


def open_for_training(
    env: Env, num_envs: int, seed: int, whole_episodes_of: int | None = None, central: bool = False
) -> Bridge | Simulator:
    """The fastest form of `env` that its settings allow.

    An agent that learns from whole episodes gives their limit as `whole_episodes_of`. Under "sync"
    it gets one copy, since copies that finish early would be stepped for nothing. With `central`,
    a game's players also observe its state.
    """
    if central:
        if is_live(env) or not is_game(bare := (config := as_config(env)).bare()):
            raise InputError("`central_critic` needs a PettingZoo game that runs in this process.")
        return opening.open_to_learn(config, bare, num_envs, whole_episodes_of, central)
    if is_live(env):
        return _open_live(env, whole_episodes_of)
    config = as_config(env)
    if config.vectorization == "envpool":
        return _open_envpool(config, num_envs, seed)
    if is_game(bare := config.bare()):
        return opening.open_to_learn(config, bare, num_envs, whole_episodes_of, central)
    if compiled := _compiled(config, bare, training=True):
        return Simulator(compiled, num_envs, whole_episodes_of)
    count = 1 if whole_episodes_of and config.vectorization == "sync" else num_envs
    return _open_copies(config, bare, count, whole_episodes_of, training=True)


def compiled_form(env: Env, training: bool = False) -> TensorEnv | None:
    """`env` in TensorFlow: itself, or a twin where its settings allow one."""
    if users_object(env) is not None:
        return None
    config = as_config(env)
    if is_game(bare := config.bare()):
        for game in games_of(bare):
            game.close()
        return opening.compiled_match(config, bare) if training else None
    compiled = _compiled(config, bare, training)
    if not compiled and is_live(bare):
        bare.close()
    return compiled


def _compiled(config: EnvConfig, bare: object, training: bool) -> TensorEnv | None:
    twin = TWINS.get(config.env) if isinstance(config.env, str) and config.twin else None
    if twin and not config.kwargs and (config.vectorization == "sync" or not training):
        bare = twin(bare)
    elif not isinstance(bare, TensorEnv):
        return None
    elif config.vectorization != "sync":
        raise InputError(
            "An environment in TensorFlow or JAX is a batch, so it takes no `vectorization`."
        )
    if config.wrappers or (training and config.training_wrappers):
        return None
    if config.max_episode_steps:
        bare = copy.copy(bare)
        bare.max_episode_steps = config.max_episode_steps
    return StackedEnv(bare, config.frame_stack) if config.frame_stack > 1 else bare


def _open_live(env: gymnasium.Env | VectorEnv, time_limit: int | None) -> Bridge:
    if supersuit.is_supersuit(env):
        env = supersuit.PlayerRows(env)
    if isinstance(env, VectorEnv):
        return VectorBridge(env, owned=False)
    running_statistics.refuse(env)
    env = TimeLimit(env, time_limit) if time_limit else env
    interface = EnvInterface.of(env)
    return CopyBridge(Copies([env], interface), interface, make=None)


def _open_copies(
    config: EnvConfig, bare: object, count: int, time_limit: int | None, training: bool
) -> Bridge:
    """`bare` becomes the first copy. Where copies run elsewhere, it is closed before they open."""
    first = config.wrap(bare, training, is_first=True)
    with contextlib.ExitStack() as undo:
        undo.callback(first.close)
        if isinstance(first, VectorEnv):
            bridge: Bridge = VectorBridge(first if training else atari.as_scored(first), owned=True)
            bridge = _stacked(bridge, config)
            undo.pop_all()
            return bridge
        first = TimeLimit(first, time_limit) if time_limit else first
        interface = EnvInterface.of(first)
        undo.pop_all()
    make = _maker(config, time_limit, training)
    if config.vectorization in ("sync", "envpool") or (count == 1 and not training):
        return CopyBridge(Copies(make_copies(make, count, [first]), interface), interface, make)
    first.close()
    return CopyBridge(_elsewhere(config, make, interface, count), interface, make)


def _maker(config: EnvConfig, time_limit: int | None, training: bool) -> Maker:
    """It is pickled for workers, so it carries an id's registration, which they may lack."""
    if isinstance(config.env, str) and config.vectorization in ("split", "async", "ray"):
        spec: EnvSpec | None = gymnasium.registry.get(config.env.rpartition(":")[2])
        config = dataclasses.replace(config, env=spec or config.env)
    return functools.partial(config.make_copy, training, time_limit)


def _elsewhere(config: EnvConfig, make: Maker, interface: EnvInterface, count: int) -> Runner:
    if config.vectorization == "ray":
        return RayCopies(make, interface, count, config.env_workers, config.address)
    split = config.vectorization == "split"
    processes = config.env_workers or (usable_cores() if split else count)
    return Subprocesses(make, interface, count, processes, takes_part=split)


def _stacked(bridge: Bridge, config: EnvConfig) -> Bridge:
    return StackedBridge(bridge, config.frame_stack) if config.frame_stack > 1 else bridge


def _open_envpool(config: EnvConfig, num_envs: int, seed: int) -> Bridge:
    settings = {"seed": seed * num_envs % 2**30, **config.pool_settings(), "num_envs": num_envs}
    bridge = VectorBridge(pools.make_pool(config.env, **settings), owned=True)
    bridge.spaces = dataclasses.replace(bridge.spaces, action=pools.narrowed(bridge.spaces.action))
    return _stacked(bridge, config)
