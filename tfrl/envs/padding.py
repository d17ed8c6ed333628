"""Giving an environment with Sequence observations the fixed shapes that training needs."""

import weakref
from typing import Any, SupportsFloat

import gymnasium

from tfrl.envs import checks
from tfrl.spaces.leaves import Nested
from tfrl.spaces.sequences import pad, padded


class PadSequences(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    def __init__(self, env: gymnasium.Env, max_items: int) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, max_items=max_items)
        super().__init__(env)
        self.observation_space = padded(env.observation_space, max_items)

    def reset(self, *, seed: int | None = None, options: Nested = None) -> tuple[Nested, dict]:
        results = self.env.reset(seed=seed, options=options)
        checks.require_results("reset", results, 2)
        return pad(self.observation_space, results[0]), results[1]

    def step(self, action: Nested) -> tuple[Nested, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return pad(self.observation_space, observation), reward, terminated, truncated, info


_IN_USE: weakref.WeakValueDictionary[tuple[int, int], PadSequences] = weakref.WeakValueDictionary()


def padded_object(env: gymnasium.Env, max_items: int) -> gymnasium.Env:
    """A user's object keeps one wrapper, by which training and scoring know that they share it."""
    return _IN_USE.setdefault((id(env), max_items), PadSequences(env, max_items))
