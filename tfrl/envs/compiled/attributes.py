"""Changing an attribute of a `TensorEnv` under a graph that has already been traced."""

import contextlib
import functools
import warnings
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.ops import noise
from tfrl.runtime.buffer import Buffer
from tfrl.spaces.leaves import Nested, assemble, leaves

# Python's numbers mix with tensors of any dtype, so only a trace shows which the code expects.
_DTYPES = (tf.float32, tf.int32, tf.int64, tf.float64)


def is_variable(value: object) -> bool:
    return isinstance(value, tf.Variable | keras.Variable)


class TensorAttributes:
    """Keeps new values in variables, which a copy of `env` sees as tensors in its attributes."""

    def __init__(self, env: Nested, num_envs: int) -> None:
        self._own, self._num_envs = env, num_envs
        self._declared = env.declared_attributes()
        self._buffers = tf.nest.map_structure(lambda x: Buffer(tf.constant(x)), self._declared)
        self._values: dict[str, Nested] = {}

    @property
    def env(self) -> Nested:
        """The environment with its present values. It holds tensors, so no one may keep it."""
        if not (self._values or self._buffers):
            return self._own
        tensors = tf.nest.map_structure(Buffer.read, self._buffers)
        return self._own.with_attributes(self._values | tensors)

    def has(self, name: str) -> bool:
        with contextlib.suppress(AttributeError):
            self.get(name)
            return True
        return False

    def get(self, name: str) -> Nested:
        return self._values[name] if name in self._values else self._own.own_attribute(name)

    def set(self, name: str, value: Nested) -> bool:
        """Returns whether the graphs that step the environment must be traced anew."""
        own = self._own.own_attribute(name)
        if (held := own if is_variable(own) else self._buffers.get(name)) is not None:
            try:
                for variable, array in list(_pairs(held, value)):
                    (variable.write if isinstance(variable, Buffer) else variable.assign)(array)
            except ValueError as error:
                if is_variable(own) or name in self._declared:
                    raise InputError(
                        f"{name!r} keeps the shape and the dtype that it was made with, which "
                        f"cannot hold {value!r:.60}."
                    ) from error
            else:
                self._values |= {} if is_variable(own) else {name: value}
                return False
        self._take(name, value, is_array=hasattr(own, "shape"))
        return True

    def _take(self, name: str, value: Nested, is_array: bool) -> None:
        is_flag = all(np.asarray(each).dtype == bool for each in tf.nest.flatten(value))
        for dtype in (tf.bool,) * is_flag + _DTYPES:
            hold, buffers = functools.partial(_buffer_of, dtype=dtype), None
            # The user's code may raise anything where it gets a tensor in place of a number.
            with contextlib.suppress(Exception):
                tried = hold(value) if is_array else tf.nest.map_structure(hold, value)
                is_read, buffers = self._trace_with(name, buffers=tried), tried
            if buffers is not None and not is_read:
                raise InputError(
                    f"The environment's methods never read self.{name}, so a new value would "
                    "change nothing. Compute whatever depends on it in `reset` or `step`."
                )
            if buffers is not None:
                self._buffers[name], self._values[name] = buffers, value
                return
        try:
            self._trace_with(name, constant=value)
        except Exception as error:
            raise InputError(f"The environment fails with {name}={value!r:.60}: {error}") from error
        if name in self._values:
            warnings.warn(
                f"The environment cannot take {name!r} as a tensor, so each change compiles the "
                "loop anew.",
                stacklevel=1,
            )
        self._buffers.pop(name, None)
        self._values[name] = value

    def _trace_with(self, name: str, buffers: Nested = None, constant: Nested = None) -> bool:
        """Raise unless episodes can go on with the attribute. Says whether `buffers` is read."""
        rows, space = self._num_envs, self._own.action_space
        seeds, tensors = noise.split(tf.constant(0, tf.int64), rows), list[tf.Tensor]()
        so_far = self.env.reset(seeds)

        def play() -> None:
            value = constant if buffers is None else tf.nest.map_structure(Buffer.read, buffers)
            tensors.extend(() if buffers is None else tf.nest.flatten(value))
            env = self.env.with_attributes({name: value})
            parts = (
                tf.zeros([rows, *(each.shape or ())], each.dtype) for each in leaves(space).values()
            )
            state = tf.nest.map_structure(tf.identity, so_far)
            for each in (env.reset(seeds), env.step(state, assemble(space, parts), seeds)[0]):
                tf.nest.map_structure(_require_alike, state, each)
            for method in (env.observe, env.action_mask, env.info):
                method(state)

        tf.function(play, autograph=False).get_concrete_function()
        return any(tensor.consumers() for tensor in tensors)


def _require_alike(before: tf.Tensor, now: tf.Tensor) -> None:
    if not tf.TensorSpec.from_tensor(before).is_compatible_with(tf.convert_to_tensor(now)):
        raise ValueError("its state takes another shape or dtype")


def _buffer_of(value: Nested, dtype: tf.DType) -> Buffer:
    return Buffer(tf.constant(_exactly(value, dtype)))


def _exactly(value: Nested, dtype: tf.DType | str) -> np.ndarray:
    """`value` in `dtype`. Only a float may be rounded on the way, and only to another float."""
    if (array := np.asarray(value)).dtype.kind in "biuf":
        cast = array.astype(tf.as_dtype(dtype).as_numpy_dtype)
        if array.dtype.kind == cast.dtype.kind == "f" or np.array_equal(cast, array):
            return cast
    raise ValueError(f"{dtype} cannot hold it")


def _pairs(held: Nested, value: Nested) -> Iterator[tuple[Nested, np.ndarray]]:
    """Each variable of the nest `held`, with its part of `value`. A number fills a whole array."""
    if isinstance(held, dict) and isinstance(value, dict) and held.keys() == value.keys():
        for key in held:
            yield from _pairs(held[key], value[key])
    elif isinstance(held, list | tuple) and isinstance(value, list | tuple | np.ndarray):
        for part, each in zip(held, value, strict=True):
            yield from _pairs(part, each)
    elif isinstance(held, dict | list | tuple):
        raise ValueError("it has another structure")
    else:
        array = _exactly(value, held.dtype)
        shape = tuple((held.variable if isinstance(held, Buffer) else held).shape)
        if array.shape not in ((), shape):
            raise ValueError("it has another shape")
        yield held, np.broadcast_to(array, shape)
