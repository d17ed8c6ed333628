"""What lies under an environment's wrappers: its layers, and the bounds of its actions."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium import Space, wrappers
from gymnasium.spaces import Box
from gymnasium.vector import (
    AsyncVectorEnv,
    SyncVectorEnv,
    VectorActionWrapper,
    VectorEnv,
    VectorWrapper,
)

_KEEP_UNITS = (wrappers.ClipAction, wrappers.vector.ClipAction, wrappers.StickyAction)


def layers(env: gymnasium.Env | VectorEnv) -> Iterator[Any]:
    """Each wrapper, outermost first, and then the environment."""
    yield env
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield from layers(env.env)


@contextlib.contextmanager
def one_copy(envs: VectorEnv) -> Iterator[gymnasium.Env | None]:
    """The first of the environments that `envs` is made of, or one like it if that is elsewhere."""
    inner = envs.unwrapped
    if isinstance(inner, AsyncVectorEnv):
        with contextlib.closing(inner.env_fns[0]()) as env:
            yield env
    else:
        yield inner.envs[0] if isinstance(inner, SyncVectorEnv) else None


def action_space_of(env: gymnasium.Env | VectorEnv) -> Space:
    """One copy's action space. `ClipAction` declares no bounds, so those that it clips to."""
    declared = _declared_actions(env)
    if not isinstance(declared, Box) or declared.is_bounded():
        return declared
    if not isinstance(env, gymnasium.Wrapper | VectorWrapper):
        with one_copy(env) if isinstance(env, VectorEnv) else contextlib.nullcontext() as copy:
            return declared if copy is None else action_space_of(copy)
    acts = isinstance(env, gymnasium.ActionWrapper | VectorActionWrapper)
    if isinstance(env, _KEEP_UNITS) or (not acts and declared == _declared_actions(env.env)):
        return action_space_of(env.env)
    return declared


def _declared_actions(env: gymnasium.Env | VectorEnv) -> Space:
    return env.single_action_space if isinstance(env, VectorEnv) else env.action_space
