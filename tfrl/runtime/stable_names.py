"""Naming compiled functions by what they compute, so that XLA knows one that it has seen.

XLA's caches, in memory and on disk, look a program up by its names as well as its ops. TensorFlow
and Keras number functions and layers from counters, so no two traces are named alike.
"""

import copy
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from tfrl.runtime.private_apis import ATTRIBUTES_WITH_NAMES, XLA_MUST_COMPILE

# The protocol buffer that `ConcreteFunction.function_def` gives. Its class has no public name.
FunctionDef: TypeAlias = Any


def rename(root: FunctionDef, library: Iterable[FunctionDef]) -> list[FunctionDef]:
    """Renamed copies of the compiled functions under `root`, and of the functions that call them.

    The last one replaces `root`. The list is empty if nothing is compiled.
    """
    originals = {function.signature.name: function for function in (root, *library)}
    names: dict[tuple[str, bool], str] = {}
    copies: dict[str, FunctionDef] = {}

    def visit(name: str, compiled: bool) -> str:
        if (name, compiled) in names:
            return names[name, compiled]
        names[name, compiled] = name
        function = copy.deepcopy(originals[name])
        under_xla = changed = compiled or _asks_for_xla(function)
        for callee in _callees(function):
            before, callee.name = callee.name, visit(callee.name, under_xla)
            changed |= callee.name != before
        if changed:
            # Outside XLA, functions of one name would share the state of their kernels, so a
            # caller there keeps the numbered names that make its digest unique.
            if under_xla:
                _anonymize(function)
            digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
            names[name, compiled] = function.signature.name = f"tfrl_{digest[:32]}"
            copies[function.signature.name] = function
        return names[name, compiled]

    visit(root.signature.name, False)
    return list(copies.values())


def _asks_for_xla(function: FunctionDef) -> bool:
    return XLA_MUST_COMPILE in function.attr and function.attr[XLA_MUST_COMPILE].b


def _callees(function: FunctionDef) -> Iterator[Any]:
    for node in function.node_def:
        for value in node.attr.values():
            kind = value.WhichOneof("value")
            if kind == "func" and value.func.name:
                yield value.func
            elif kind == "list":
                yield from value.list.func


def _anonymize(function: FunctionDef) -> None:
    """Name the arguments and nodes by their positions, and sort the control dependencies."""
    signature = function.signature
    signature.name = ""
    names = {}
    for index, argument in enumerate(signature.input_arg):
        names[argument.name] = f"input_{index}"
        argument.name = names[argument.name]
    for index, node in enumerate(function.node_def):
        names[node.name] = f"n{index}_{node.op}"
        node.name = names[node.name]

    def renamed(tensor: str) -> str:
        name, colon, output = tensor.partition(":")
        return names[name] + colon + output

    for node in function.node_def:
        data = [renamed(name) for name in node.input if name[0] != "^"]
        control = sorted(f"^{names[name[1:]]}" for name in node.input if name[0] == "^")
        node.input[:] = data + control
        node.ClearField("experimental_debug_info")

    results = dict(function.ret)
    function.ClearField("ret")
    for index, argument in enumerate(signature.output_arg):
        function.ret[f"output_{index}"] = renamed(results[argument.name])
        argument.name = f"output_{index}"
    effects = sorted(names[name] for name in function.control_ret.values())
    function.ClearField("control_ret")
    function.control_ret.update({name: name for name in effects})
    signature.control_output[:] = effects

    for owner in (function, *function.node_def, *function.arg_attr.values()):
        for attribute in ATTRIBUTES_WITH_NAMES:
            if attribute in owner.attr:
                del owner.attr[attribute]
