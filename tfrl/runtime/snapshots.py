"""Telling whether anything has changed that an object's code could read.

A traced graph holds the values that Python gave it at the time, and an open environment those that
it was made with. Either may be used again only while a snapshot of its source stays the same.
"""

import collections
import contextlib
import dis
import functools
import inspect
import itertools
import os
import sys
import types
import zlib
from collections.abc import Iterable, Iterator, Set
from typing import Any, cast

import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic)
# These are not looked into. Their code stays the same, and a graph reads their variables anew.
_LIBRARIES = {*sys.stdlib_module_names, "tensorflow", "keras", "jax", "jaxlib", "numpy", "tfrl"}
_LIBRARIES |= {"gymnasium", "pandas", "scipy"}
_LIBRARIES -= {"__main__"}


class Snapshot:
    """The values in `roots`, and in every attribute, closure and global that they lead to.

    Two are equal if they met the same objects, with the same contents. The contents of those in
    `ignoring` do not count.
    """

    def __init__(self, *roots: object, ignoring: Iterable[object] = ()) -> None:
        self._contents: list[object] = []
        # Kept alive, so that no later object can take one's id.
        self._met: dict[int, object] = {id(each): each for each in ignoring}
        self._lengths: dict[int, int] = {}
        waiting = list(roots)
        while waiting:
            value = waiting.pop()
            if isinstance(value, _PLAIN):
                self._contents.append(repr(value))
            elif isinstance(value, tuple):
                self._contents.append(len(value))
                waiting += value
            elif isinstance(value, types.MethodType):
                waiting += [value.__func__, value.__self__]
            else:
                self._contents.append(id(value))
                if id(value) not in self._met:
                    self._met[id(value)] = value
                    waiting += _parts(value)
                    if isinstance(value, list | collections.deque):
                        self._lengths[id(value)] = len(value)

    def grown_since(self, earlier: "Snapshot") -> list[object]:
        """The lists that have become longer."""
        lengths = self._lengths.items()
        return [self._met[key] for key, now in lengths if now > earlier._lengths.get(key, now)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._contents == other._contents


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return value.ravel()
        return [value.shape, zlib.crc32(np.ascontiguousarray(value).ravel().view(np.uint8).data)]
    # Not any Mapping: an .npz or HDF5 file is one, which may be huge or closed.
    if isinstance(value, dict | types.MappingProxyType):
        return value.items()
    if isinstance(value, list | Set | collections.deque):
        return value
    if isinstance(value, types.FunctionType):
        return _read_by(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property | staticmethod | classmethod):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, type):
        own = [each for each in value.__mro__ if not _is_library(each.__module__)]
        return [item for each in own for item in vars(each).items() if item[0] != "__slotnames__"]
    return _attributes(value)


def _attributes(value: object) -> Iterable[object]:
    package = type(value).__module__.partition(".")[0]
    if package == "pandas" and hasattr(value, "iloc"):
        hash_rows = sys.modules["pandas"].util.hash_pandas_object
        try:
            rows = hash_rows(value)
        except TypeError:  # A cell holds a list, or something else that has no hash.
            rows = hash_rows(cast(Any, value).map(repr))
        return _parts(rows.to_numpy())
    is_model = any(each.__module__.startswith("keras.") for each in type(value).__mro__)
    is_record = isinstance(value, types.SimpleNamespace) or (
        package == "tfrl" and not isinstance(value, Snapshot)
    )
    if is_model or (package in _LIBRARIES and not is_record):
        # What `tf.function` and `jax.jit` have wrapped is still the user's.
        return [getattr(value, "__wrapped__", None)] if callable(value) else []
    slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
    return [type(value), *getattr(value, "__dict__", {}).items(), *slots]


def _read_by(function: types.FunctionType) -> Iterator[object]:
    """Its defaults, its closure, the globals that it names, and their modules' attributes."""
    if _is_library(function.__globals__.get("__name__", "")):
        yield getattr(function, "__wrapped__", None)
        return
    codes = list(_codes_in(function.__code__))
    names = list(dict.fromkeys(name for code in codes for name in code.co_names))
    found = [function.__globals__.get(name) for name in names]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has not been assigned yet.
            found += _used_of(cell.cell_contents, name, codes)
    if "site-packages" in function.__code__.co_filename:
        # Of an installed package only the data is followed, since its code leads to too much.
        found = [each for each in found if not callable(each) and not inspect.ismodule(each)]
    if {"environ", "getenv"} & set(names):
        yield tuple(os.environ.items())
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__, *found)
    for module in found:
        if isinstance(module, types.ModuleType) and not _is_library(module.__name__):
            yield from (vars(module).get(name) for name in names)


def _used_of(value: object, name: str, codes: list[types.CodeType]) -> list[object]:
    """`value`, or just its attributes if `codes` only ever write it as `name.attribute`.

    So `lambda: Env(self.level)` does not count as edited whenever `self` keeps a result.
    """
    used = {
        following.argval if following.opname == "LOAD_ATTR" else None
        for code in codes
        for load, following in itertools.pairwise(dis.get_instructions(code))
        if "DEREF" in load.opname and load.argval == name
    }
    own = {} if callable(value) or inspect.ismodule(value) else getattr(value, "__dict__", {})
    return [own[key] for key in own if key in used] if used and used <= own.keys() else [value]


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES
