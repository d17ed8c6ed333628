"""What a SavedModel's signature takes and gives, whether it is on disk or behind a server."""

import dataclasses
import functools
import reprlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tfrl.errors import InputError

DEFAULT_SIGNATURE = "serving_default"

Arrays = dict[str, np.ndarray]


class Policy(Protocol):
    """One signature of the SavedModel contract."""

    inputs: dict[str, tf.TensorSpec]

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]: ...


def count_rows(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def take_rows(arrays: Arrays, start: int, count: int) -> Arrays:
    return {name: value[start : start + count] for name, value in arrays.items()}


def concatenate(parts: list[Arrays]) -> Arrays:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def in_slices(policy: Callable[[Arrays], Arrays], inputs: Arrays, size: int) -> Arrays:
    """What `policy` gives for `inputs`, when it is called on at most `size` rows at a time."""
    starts = range(0, max(count_rows(inputs), 1), size)
    return concatenate([policy(take_rows(inputs, start, size)) for start in starts])


@dataclasses.dataclass(frozen=True)
class Signature:
    inputs: dict[str, tf.TensorSpec]
    outputs: dict[str, tf.TensorSpec]

    @functools.cached_property
    def layouts(self) -> dict[str, tuple[list[int | None], np.dtype]]:
        """Each input's shape and dtype as plain values, which are quicker to read than a spec."""
        return {
            name: (spec.shape.as_list(), np.dtype(spec.dtype.as_numpy_dtype))
            for name, spec in self.inputs.items()
        }

    def check_names(self, names: Collection[str]) -> None:
        if set(names) != self.inputs.keys():
            raise InputError(
                f"expected the inputs {list(self.inputs)}, got {reprlib.repr(list(names))}"
            )

    def cast(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """`inputs` in this signature's dtypes, with their names and shapes checked."""
        self.check_names(inputs)
        arrays = {
            name: np.asarray(inputs[name], spec.dtype.as_numpy_dtype)
            for name, spec in self.inputs.items()
        }
        for name, spec in self.inputs.items():
            if not spec.shape.is_compatible_with(arrays[name].shape):
                raise InputError(
                    f"input {name!r} must have shape {describe_shape(spec)}, "
                    f"got {list(arrays[name].shape)}"
                )
        return arrays

    def changes_from(self, earlier: "Signature", growing: Collection[str] = ()) -> Iterator[str]:
        """What a client of `earlier` would trip over. The `growing` outputs may be wider."""
        before, now = (_described(each.inputs, dtypes=True) for each in (earlier, self))
        if before != now:
            yield f"takes {now}, not {before}"
        # JSON does not show an output's precision.
        widened = {
            k: earlier.outputs[k] for k in growing if k in earlier.outputs and k in self.outputs
        }
        before, now = (
            _described(each, False) for each in (earlier.outputs, self.outputs | widened)
        )
        if before != now:
            yield f"gives {now}, not {before}"


def _described(specs: Mapping[str, tf.TensorSpec], dtypes: bool) -> str:
    return " and ".join(
        f"{name} {describe_shape(spec)}"
        + (f" {spec.dtype.name}" if dtypes or spec.dtype == tf.string else "")
        for name, spec in specs.items()
    )


def describe_shape(spec: tf.TensorSpec) -> str:
    if spec.shape.rank is None:
        return "[...]"
    sizes = ["batch" if size is None else str(size) for size in spec.shape]
    return f"[{', '.join(sizes)}]"


def read_signatures(signature_defs: Mapping[str, Any]) -> dict[str, Signature]:
    """The callable signatures among a model's `SignatureDef` messages."""

    def specs(tensors: Mapping[str, Any]) -> dict[str, tf.TensorSpec]:
        return {
            name: tf.TensorSpec(tf.TensorShape(info.tensor_shape), tf.as_dtype(info.dtype), name)
            for name, info in sorted(tensors.items())
        }

    # TensorFlow lists its own initialiser as a signature too, under a name that starts with "__".
    return {
        name: Signature(specs(definition.inputs), specs(definition.outputs))
        for name, definition in sorted(signature_defs.items())
        if not name.startswith("__")
    }


def find_signature(signatures: Mapping[str, Signature], name: str, model: object) -> Signature:
    if name not in signatures:
        raise InputError(
            f"{model} has no signature {reprlib.repr(name)}; it has {list(signatures)}"
        )
    return signatures[name]
