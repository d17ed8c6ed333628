"""Looking through an environment's wrappers, and into the copies of a `VectorEnv`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
from gymnasium import Space, vector, wrappers
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from tfrl.envs.padding import PadSequences
from tfrl.envs.stacking import FrameStack

# Without one of these, the same policy still means the same. Stacks and padding show in the spaces.
NEUTRAL = (
    *(wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.Autoreset),
    *(wrappers.RecordEpisodeStatistics, wrappers.RecordVideo, wrappers.RenderCollection),
    *(wrappers.HumanRendering, wrappers.ClipAction, gymnasium.RewardWrapper),
    *(FrameStack, PadSequences),
)
_KEEP_UNITS = (wrappers.ClipAction, wrappers.vector.ClipAction, wrappers.StickyAction)


class WrapperKind(NamedTuple):
    """A wrapper's class by name, and whether its base says that it changes what passes through."""

    name: str
    transforms: bool


def layers(env: gymnasium.Env | VectorEnv) -> Iterator[Any]:
    """Each wrapper, outermost first, and then the environment."""
    yield env
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield from layers(env.env)


def kinds_around(env: gymnasium.Env) -> tuple[WrapperKind, ...]:
    """The wrappers that may change observations or actions, innermost first."""
    bases = gymnasium.ObservationWrapper | gymnasium.ActionWrapper
    around = [each for each in list(layers(env))[:-1] if not isinstance(each, NEUTRAL)]
    return tuple(WrapperKind(type(each).__name__, isinstance(each, bases)) for each in around[::-1])


def attribute_of(env: gymnasium.Env | VectorEnv, name: str) -> Any:
    """This attribute of the outermost layer that has it, or None."""
    return next((getattr(each, name) for each in layers(env) if hasattr(each, name)), None)


def of_copies(envs: VectorEnv, name: str) -> Sequence[Any] | None:
    """This attribute of each copy, called if it is a method, if `envs` is made of copies."""
    inner = envs.unwrapped
    if not isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        return None
    return inner.call(name) if all(inner.call("has_wrapper_attr", name)) else None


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
    acts = isinstance(env, gymnasium.ActionWrapper | vector.VectorActionWrapper)
    if isinstance(env, _KEEP_UNITS) or (not acts and declared == _declared_actions(env.env)):
        return action_space_of(env.env)
    return declared


def _declared_actions(env: gymnasium.Env | VectorEnv) -> Space:
    return env.single_action_space if isinstance(env, VectorEnv) else env.action_space
