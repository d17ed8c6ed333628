"""Frame stacking: each leaf of an observation becomes its last few values, oldest first."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from tfrl.envs import checks
from tfrl.errors import InputError
from tfrl.spaces.leaves import Nested, assemble, input_name, leaves
from tfrl.spaces.sequences import repeated, sequences_in

# Goals are never stacked, since hindsight hands them to the environment's compute_reward.
_GOALS = ("achieved_goal", "desired_goal")


class Stacking:
    """Works on batches of leaves by input name. `xp` is NumPy or TensorFlow."""

    def __init__(self, space: Space, depth: int) -> None:
        if sequences_in(space):
            raise InputError(
                "`frame_stack` cannot follow the items of a Sequence from one frame to the next. "
                "Put an item's past in the item, or give the agent `memory_units`."
            )
        self._depth, self._paths = depth, list(leaves(space))
        self._stacked = [input_name(p) for p in self._paths if not (p and p[0] in _GOALS)]
        self.space = repeated(space, depth)
        for goal in _GOALS:
            if isinstance(space, Dict) and isinstance(self.space, Dict) and goal in space.spaces:
                self.space[goal] = space[goal]

    def start(self, xp: ModuleType, frames: Mapping[str, Nested]) -> dict[str, Nested]:
        """An episode's first frame fills its stack."""
        return {**frames, **{n: xp.stack([frames[n]] * self._depth, 1) for n in self._stacked}}

    def push(
        self, xp: ModuleType, stacks: Mapping[str, Nested], frames: Mapping[str, Nested]
    ) -> dict[str, Nested]:
        pushed = {n: xp.concat([stacks[n][:, 1:], frames[n][:, None]], 1) for n in self._stacked}
        return {**frames, **pushed}

    def nested(self, stacks: Mapping[str, Nested]) -> Nested:
        return assemble(self.space, (stacks[input_name(path)] for path in self._paths))


class FrameStack(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Unlike Gymnasium's own, it copies each frame, since an environment may reuse its array."""

    def __init__(self, env: gymnasium.Env, depth: int) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, depth=depth)
        super().__init__(env)
        self._stacking = Stacking(env.observation_space, depth)
        self._read = checks.ObservationReader(env.observation_space, "The environment")
        self.observation_space = self._stacking.space

    def reset(self, *, seed: int | None = None, options: Nested = None) -> tuple[Nested, dict]:
        results = self.env.reset(seed=seed, options=options)
        checks.require_results("reset", results, 2)
        self._stacks = self._stacking.start(np, self._frames(results[0]))
        return self._observation(), results[1]

    def step(self, action: Nested) -> tuple[Nested, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._stacks = self._stacking.push(np, self._stacks, self._frames(observation))
        return self._observation(), reward, terminated, truncated, info

    def _frames(self, observation: Nested) -> dict[str, np.ndarray]:
        return {name: leaf[None] for name, leaf in self._read(observation).items()}

    def _observation(self) -> Nested:
        return self._stacking.nested(
            {name: stack[0].copy() for name, stack in self._stacks.items()}
        )
