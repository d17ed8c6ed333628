"""Which of the wrappers around an environment bear on what a policy sees and does."""

from typing import NamedTuple

import gymnasium
from gymnasium import wrappers

from tfrl.envs.stacking import FrameStack

# Without one of these, the same policy still means the same. A frame stack shows in the spaces.
NEUTRAL = (
    *(wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.Autoreset),
    *(wrappers.RecordEpisodeStatistics, wrappers.RecordVideo, wrappers.RenderCollection),
    *(wrappers.HumanRendering, wrappers.ClipAction, gymnasium.RewardWrapper, FrameStack),
)


class WrapperKind(NamedTuple):
    """A wrapper's class by name, and whether its base says that it changes what passes through."""

    name: str
    transforms: bool


def kinds_around(env: gymnasium.Env) -> tuple[WrapperKind, ...]:
    """The wrappers that may change observations or actions, innermost first."""
    if not isinstance(env, gymnasium.Wrapper):
        return ()
    transforms = isinstance(env, gymnasium.ObservationWrapper | gymnasium.ActionWrapper)
    own = [] if isinstance(env, NEUTRAL) else [WrapperKind(type(env).__name__, transforms)]
    return (*kinds_around(env.env), *own)
