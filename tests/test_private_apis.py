"""Other libraries' private names are in one module, and losing one breaks only its feature."""

import ast
import functools
import importlib
import inspect
import re
import sys
import tomllib

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from packaging.requirements import Requirement
from packaging.version import Version
from tensorflow.python.framework import config

import tfrl
from tests.toys import ROOT
from tfrl.envs.config import time_limit_of
from tfrl.runtime import devices, private_apis
from tfrl.runtime.compile_cache import enabling
from tfrl.runtime.direct_call import DirectCall

pytestmark = pytest.mark.quick

LIBRARIES = ("gymnasium", "keras", "ray", "tensorflow")
HOME = ROOT / "tfrl/runtime/private_apis.py"
SOURCES = {
    path: ast.parse(path.read_text())
    for package in ("tfrl", "apps")
    for path in sorted((ROOT / package).rglob("*.py"))
}
PRIVATE = re.compile(r"_[A-Za-z]\w*|__internal__")
PRIVATE_MODULE = re.compile(
    r"(tensorflow|tf)\.(python|core|compiler)\b|keras\.src\b"
    r"|(tensorflow|keras|gymnasium|ray)(\.\w+)*\._(?!_)"
)
OF_NAMED_TUPLES = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}


def names_defined(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                yield name
            case ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name


def foreign_private_names(tree, own):
    """Private modules, and names with an underscore that are not among tfrl's `own`."""
    # An argument such as the one of name.endswith("_loss") is a part of a name.
    suffixes = {
        argument
        for node in ast.walk(tree)
        if isinstance(node, ast.JoinedStr)
        or (isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("with", "suffix")))
        for argument in ast.walk(node)
    }
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                dotted = [alias.name for alias in node.names]
            case ast.ImportFrom():
                dotted = [f"{node.module}.{alias.name}" for alias in node.names]
            case ast.Attribute():
                dotted = [ast.unparse(node), node.attr]
            case ast.keyword(arg=str(name)):
                dotted = [name]
            case ast.Constant(value=str(text)) if node not in suffixes:
                dotted = [text]
            case _:
                dotted = []
        for name in dotted:
            if PRIVATE_MODULE.match(name) or (PRIVATE.fullmatch(name) and name not in own):
                yield name


def test_private_names_are_in_one_module():
    own = {name for tree in SOURCES.values() for name in names_defined(tree)}
    own |= OF_NAMED_TUPLES | {"_exit"}  # os._exit is documented.
    found = {path: set(foreign_private_names(tree, own)) for path, tree in SOURCES.items()}
    assert "_keras_history" in found.pop(HOME)
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "code",
    [
        "import tensorflow.python.eager",
        "def f():\n  from tensorflow import core",
        "from gymnasium.wrappers import _hidden",
        "importlib.import_module('ray._private.services')",
        "keras.src.backend",
        "tf.__internal__.tracking",
        "env._max_episode_steps",
        "getattr(env, '_max_episode_steps')",
        "ray.init(_temp_dir=folder)",
    ],
)
def test_every_way_to_name_one_is_seen(code):
    assert list(foreign_private_names(ast.parse(code), own=set()))


@functools.cache
def private_names_of(kind):
    return set(filter(PRIVATE.fullmatch, names_defined(ast.parse(inspect.getsource(kind)))))


def test_no_subclass_uses_a_private_name_of_a_librarys_base():
    """`self._initial_epoch = None` looks like tfrl's own name, and so does an override."""
    shared, checked = {}, set()
    for path, tree in SOURCES.items():
        classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.bases]
        for node in classes if path.is_relative_to(ROOT / "tfrl") else ():
            module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            bases = getattr(importlib.import_module(module), node.name).__mro__
            bases = [base for base in bases if base.__module__.split(".")[0] in LIBRARIES]
            used = {each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)}
            used |= {each.name for each in node.body if isinstance(each, ast.FunctionDef)}
            checked |= set(bases)
            if names := used & set().union(*map(private_names_of, bases)):
                shared[node.name] = names
    assert keras.Model in checked
    assert shared == {}


@pytest.mark.parametrize("library", LIBRARIES)
def test_only_the_tested_minor_version_is_admitted(library):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = [*project["dependencies"], *project["optional-dependencies"]["ray"]]
    (admitted,) = (each.specifier for each in map(Requirement, declared) if each.name == library)
    constraints = (ROOT / "constraints.txt").read_text()
    tested = Version(re.search(rf"^{library}==(.+)", constraints, re.M)[1])
    assert tested in admitted
    for step in (-1, 1):
        assert f"{tested.major}.{tested.minor + step}" not in admitted


def test_no_private_name_is_looked_up_as_tfrl_is_imported():
    at_import = [node for node in SOURCES[HOME].body if not isinstance(node, ast.FunctionDef)]
    statements = ast.Module([node for node in at_import if not isinstance(node, ast.Assign)], [])
    assert list(foreign_private_names(statements, own=set())) == []


def test_without_named_functions_a_graph_still_runs(monkeypatch):
    monkeypatch.setattr(private_apis, "add_function", refusing(private_apis.add_function))
    with pytest.warns(RuntimeWarning, match="version of TensorFlow lacks .* compiled anew"):
        assert DirectCall(lambda x: [3 * x], True)(np.float32(2)) == [6]


def refusing(function):
    """`function`, for which TensorFlow's inside has moved, although TensorFlow still finds it."""

    def call(*arguments):
        with pytest.MonkeyPatch.context() as patch:
            for module in ("tensorflow.python", "tensorflow.python.eager"):
                patch.setitem(sys.modules, module, None)
            return function(*arguments)

    return call


def test_without_xlas_flags_the_cache_is_off(monkeypatch, tmp_path):
    monkeypatch.setattr(enabling, "_cache", None)
    monkeypatch.setattr(private_apis, "swap_xla_flag", refusing(private_apis.swap_xla_flag))
    with pytest.warns(RuntimeWarning, match="cache is off: .* version of TensorFlow lacks"):
        assert tfrl.enable_compile_cache(tmp_path) is None


def test_without_the_wrappers_attribute_only_an_unregistered_limit_is_lost():
    registered = gymnasium.make("CartPole-v1")
    by_hand = gymnasium.wrappers.TimeLimit(CartPoleEnv(), 7)
    assert (registered.spec.max_episode_steps, time_limit_of(by_hand)) == (500, 7)
    del registered._max_episode_steps, by_hand._max_episode_steps
    assert time_limit_of(registered) == 500
    with pytest.raises(tfrl.TfrlError, match=r"TimeLimit .* version of Gymnasium lacks"):
        time_limit_of(by_hand)


def test_op_determinism_is_seen_through_keras(request):
    assert devices.allows_xla()
    request.addfinalizer(config.disable_op_determinism)
    config.enable_op_determinism()
    assert not devices.allows_xla()
