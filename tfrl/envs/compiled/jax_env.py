"""Environments written in JAX, which compile into the same XLA program as the agent."""

import copy
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Self

import gymnasium
import numpy as np
import tensorflow as tf

from tfrl.envs.compiled.tensor_env import TensorEnv
from tfrl.errors import InputError
from tfrl.runtime import extras
from tfrl.runtime.snapshots import Snapshot
from tfrl.spaces.leaves import Nested

# A JAX array or key, or any pytree of them.
Tree = Nested
_OfState = Callable[..., Tree]


def import_jax() -> ModuleType:
    # JAX only traces here. Left alone, it takes three quarters of a GPU's memory as it starts.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return extras.require("jax", "jax", "An environment in JAX")


def is_numeric(tree: Tree) -> bool:
    return all(np.asarray(leaf).dtype.kind in "biuf" for leaf in tf.nest.flatten(tree))


class JaxEnv(TensorEnv):
    """One environment as pure JAX functions of a state, which may be any pytree.

    tfrl maps them over the batch, counts steps, and resets the episodes that end.

    Args:
        reset: `reset(key)` gives an episode's first state.
        step: `step(state, action, key)` gives the next state, the reward, and whether the episode
            terminated. It must not reset by itself, or end an episode for its length.
        observation_space: A Gymnasium space.
        action_space: Another.
        max_episode_steps: A time limit, at which an episode is truncated.
        observe: What the agent sees of a state: by default, all of it.
        action_mask: The choices that a state allows, nested as the action is.
        info: A dict of scalars about the step that led to a state, for `log_info`.
        render: A picture of a state, uint8 [height, width, 3].
        params: Numbers or arrays by name, which `set_env_attr` can change. Each function gets those
            that it names as further arguments.
    """

    def __init__(
        self,
        reset: Callable[..., Tree],
        step: Callable[..., tuple[Tree, Tree, Tree]],
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        max_episode_steps: int | None = None,
        observe: _OfState | None = None,
        action_mask: _OfState | None = None,
        info: _OfState | None = None,
        render: _OfState | None = None,
        params: Mapping[str, Tree] | None = None,
    ) -> None:
        for name, space in (("observation", observation_space), ("action", action_space)):
            if not isinstance(space, gymnasium.Space):
                raise InputError(f"`{name}_space` must be one of Gymnasium's, not {space!r}.")
        self.observation_space, self.action_space = observation_space, action_space
        self.max_episode_steps = max_episode_steps
        self._jax = import_jax()
        self._functions = (reset, step, observe or (lambda state: state), action_mask, info, render)
        self.params, self._changed = dict(params or {}), dict[str, Nested]()
        for name, value in self.params.items():
            if not is_numeric(value):
                raise InputError(f"`params` holds numbers or arrays, and {name!r} is {value!r}.")
            if not any(each and self._named_by(each, {name: value}) for each in self._functions):
                raise InputError(f"`params` has {name!r}, which no function takes as an argument.")
        self._convert()

    def reset(self, seeds: tf.Tensor) -> Nested:
        # Every use of the environment starts with a reset outside any graph.
        if (
            tf.executing_eagerly()
            and Snapshot(self._functions, self.params) != self._converted_from
        ):
            self._jax.clear_caches()
            self._convert()
        return self._reset(self._changed, tf.bitcast(seeds, tf.int32))

    def step(
        self, state: Nested, action: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[Nested, tf.Tensor, tf.Tensor]:
        action = self._jax.tree.map(lambda a, like: tf.cast(a, like.dtype), action, self._action)
        return self._step(self._changed, state, action, tf.bitcast(seeds, tf.int32))

    def observe(self, state: Nested) -> Nested:
        return self._observe and self._observe(self._changed, state)

    def action_mask(self, state: Nested) -> Nested:
        return self._mask and self._mask(self._changed, state)

    def info(self, state: Nested) -> Mapping[str, tf.Tensor]:
        return self._info(self._changed, state) if self._info else {}

    def render(self, state: Nested) -> tf.Tensor | None:
        return self._render and self._render(self._changed, state)

    def own_attribute(self, name: str) -> Nested:
        if name not in self.params:
            raise AttributeError(f"the environment's `params` are {list(self.params)}.")
        return self.params[name]

    def declared_attributes(self) -> dict[str, Nested]:
        narrowed = self._jax.dtypes.canonicalize_dtype
        arrays = tf.nest.map_structure(np.asarray, self.params)
        return tf.nest.map_structure(lambda each: each.astype(narrowed(each.dtype)), arrays)

    def with_attributes(self, values: Mapping[str, Nested]) -> Self:
        env = copy.copy(self)
        env._changed = self._changed | tf.nest.map_structure(tf.convert_to_tensor, dict(values))
        return env

    def _named_by(self, function: _OfState, params: Mapping[str, Tree]) -> dict[str, Tree]:
        named = inspect.signature(function).parameters if params else {}
        takes_all = any(each.kind is each.VAR_KEYWORD for each in named.values())
        return {name: value for name, value in params.items() if takes_all or name in named}

    def _call(self, function: _OfState, changed: Mapping[str, Tree], *arguments: Tree) -> Tree:
        return function(*arguments, **self._named_by(function, {**self.params, **changed}))

    def _convert(self) -> None:
        """The converted functions keep the values that the user's read now, such as a closure's."""
        jax, (reset, step, *of_a_state) = self._jax, self._functions
        self._lay_out(*(functools.partial(self._call, each, {}) for each in (reset, step)))

        def flat_reset(changed: Tree, bits: Tree) -> Tree:
            return self._leaves(self._call(reset, changed, self._key(bits)))

        def flat_step(changed: Tree, leaves: list[Tree], action: Tree, bits: Tree) -> Tree:
            arguments = self._state(leaves), action, self._key(bits)
            state, reward, terminated = self._call(step, changed, *arguments)
            reward, terminated = (jax.numpy.reshape(each, ()) for each in (reward, terminated))
            return self._leaves(state), reward.astype(np.float32), terminated.astype(bool)

        def of_state(function: _OfState | None) -> Callable[..., Nested] | None:
            return function and self._converted(
                lambda changed, leaves: self._call(function, changed, self._state(leaves))
            )

        self._reset, self._step = self._converted(flat_reset), self._converted(flat_step)
        self._observe, self._mask, self._info, self._render = map(of_state, of_a_state)
        self._converted_from = Snapshot(self._functions, self.params)

    def _lay_out(self, reset: Callable[..., Tree], step: Callable[..., Tree]) -> None:
        """A loop needs one dtype for each leaf, though `reset` may give 0 and `step` 0.5."""
        jax = self._jax
        key = jax.eval_shape(self._key, jax.ShapeDtypeStruct((2,), np.int32))
        self._action = action = jax.eval_shape(lambda part: part, self.action_space.sample())
        first = jax.eval_shape(reset, key)
        results = jax.eval_shape(step, first, action, key)
        if not isinstance(results, tuple | list) or len(results) != 3:
            raise InputError("`step` must return three results: state, reward and terminated.")
        for name, value in zip(("reward", "terminated"), results[1:], strict=True):
            if getattr(value, "size", None) != 1:
                raise InputError(f"`step` is for one environment, but gave {value} as its {name}.")
        layouts = [jax.tree.map(lambda leaf: leaf.shape, state) for state in (first, results[0])]
        (before, self._structure), (after, structure) = map(jax.tree.flatten, (first, results[0]))
        if structure != self._structure or [a.shape for a in before] != [b.shape for b in after]:
            raise InputError(f"`reset` gives a state shaped {layouts[0]}, and `step` {layouts[1]}.")
        self._dtypes = [
            a.dtype if self._is_key(a.dtype) else jax.numpy.result_type(a, b)
            for a, b in zip(before, after, strict=True)
        ]

    def _is_key(self, dtype: Tree) -> bool:
        return self._jax.dtypes.issubdtype(dtype, self._jax.dtypes.prng_key)

    def _key(self, bits: Tree) -> Tree:
        """The plain kind of key, which every JAX library takes."""
        return self._jax.lax.bitcast_convert_type(bits, np.uint32)

    def _leaves(self, state: Tree) -> list[Tree]:
        """Keys and uint32s travel as int32s, for which TensorFlow has more kernels."""
        jax, leaves = self._jax, []
        for leaf, dtype in zip(jax.tree.leaves(state), self._dtypes, strict=True):
            leaf = (
                jax.random.key_data(leaf) if self._is_key(dtype) else jax.numpy.asarray(leaf, dtype)
            )
            leaves.append(leaf.view(np.int32) if leaf.dtype == np.uint32 else leaf)
        return leaves

    def _state(self, leaves: list[Tree]) -> Tree:
        def restored(leaf: Tree, dtype: Tree) -> Tree:
            if self._is_key(dtype):
                return self._jax.random.wrap_key_data(leaf.view(np.uint32))
            return leaf.view(dtype)

        return self._structure.unflatten(map(restored, leaves, self._dtypes))

    def _converted(self, function: Callable[..., Tree]) -> Callable[..., Nested]:
        """`function` for a batch, as a TensorFlow function that is lowered once for each size.

        Its first argument, the `params` that have changed, is the same for the whole batch.
        """
        from jax.experimental import jax2tf

        def mapped(changed: Tree, *rows: Tree) -> Tree:
            return self._jax.vmap(functools.partial(function, changed))(*rows)

        convert = functools.partial(jax2tf.convert, native_serialization_platforms=("cpu", "cuda"))
        batched = convert(mapped, with_gradient=False)
        # Without the partial, TensorFlow counts all their traces as one function's, and warns.
        return tf.function(functools.partial(batched), jit_compile=True, autograph=False)
