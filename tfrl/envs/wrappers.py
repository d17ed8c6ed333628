"""Wrappers by name, as flags and saved files give them: module.Name, or module.Name(arguments)."""

import ast
import functools
import pkgutil
import re
from collections.abc import Callable, Iterable
from typing import TypeAlias

import gymnasium

from tfrl.errors import InputError

Wrapper: TypeAlias = str | Callable[[gymnasium.Env], gymnasium.Env]

_ONE = re.compile(r"\s*(?P<name>[^\W\d][\w.:]*)\s*(?P<call>\(.*\))?\s*", re.S)
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[(),]""")


def as_tuple(setting: str, given: Wrapper | Iterable[Wrapper] | None) -> tuple[Wrapper, ...]:
    """`given` is a list, a single wrapper, or names joined by commas."""
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    found: list[Wrapper] = []
    for each in listed if given is not None else ():
        if not (isinstance(each, str) or callable(each)):
            raise InputError(
                f"`{setting}` takes names, or functions from an environment to an environment, "
                f"not {each!r}."
            )
        found += _split(each) if isinstance(each, str) else [each]
    return tuple(found)


def _split(text: str) -> list[str]:
    """At the commas that lie outside any arguments."""
    depth, cuts = 0, [-1]
    for token in _TOKEN.finditer(text):
        depth += (token[0] == "(") - (token[0] == ")")
        if token[0] == "," and not depth:
            cuts.append(token.start())
    parts = (text[a + 1 : b].strip() for a, b in zip(cuts, [*cuts[1:], len(text)], strict=True))
    return [part for part in parts if part]


def resolve(wrapper: Wrapper) -> Callable[[gymnasium.Env], gymnasium.Env]:
    if not isinstance(wrapper, str):
        return wrapper
    if wrapper.startswith("<"):
        raise InputError(
            f"The agent was trained with {wrapper}, which has no name to import it by. "
            "Give all its `wrappers` again."
        )
    arguments, keywords = [], {}
    try:
        if not (match := _ONE.fullmatch(wrapper)):
            raise ValueError(wrapper)
        call = ast.parse(f"f{match['call'] or '()'}", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ValueError(wrapper)
        arguments = [ast.literal_eval(each) for each in call.args]
        keywords = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, TypeError, ValueError, MemoryError, RecursionError) as error:
        raise InputError(
            f"Cannot read the wrapper {wrapper.partition('(')[0]!r}. Write module.Name, or "
            "module.Name(size=4) with plain Python values as its arguments."
        ) from error
    found = _import(match["name"])
    return lambda env: found(env, *arguments, **keywords)


def _import(name: str) -> Callable[..., gymnasium.Env]:
    try:
        found = pkgutil.resolve_name(
            name if re.search("[.:]", name) else f"gymnasium.wrappers.{name}"
        )
    except (AttributeError, ImportError, ValueError, gymnasium.error.Error) as error:
        raise InputError(f"Cannot import the wrapper {name}: {error}") from error
    if not callable(found):
        raise InputError(
            f"The wrapper {name} is a {type(found).__name__}, not a class or function."
        )
    return found


def name_of(wrapper: Wrapper) -> str:
    """Text that `resolve` reads back, or else a description in angle brackets, which it refuses."""
    if isinstance(wrapper, str):
        return wrapper
    function, keywords = wrapper, {}
    if isinstance(wrapper, functools.partial) and not wrapper.args:
        function, keywords = wrapper.func, wrapper.keywords
    module, name = (getattr(function, part, "") for part in ("__module__", "__qualname__"))
    listed = ", ".join(f"{key}={value!r}" for key, value in keywords.items())
    text = f"{module}.{name}({listed})" if keywords else f"{module}.{name}"
    try:
        resolve(text)
        if _import(f"{module}.{name}") is function:
            return text
    except InputError:
        pass
    return f"<the wrapper {name.rpartition('.')[2].strip('<>') or type(function).__name__}>"
