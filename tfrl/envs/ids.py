"""Making the environment that an id names, from whichever library has it."""

import importlib
import importlib.util
from collections.abc import Mapping
from pathlib import Path

import gymnasium
from gymnasium.envs.registration import EnvSpec, get_env_id

from tfrl.envs.compiled import jax_suites
from tfrl.errors import InputError
from tfrl.runtime import extras

JAX_SUITES = ("gymnax/", "pgx/")
_PETTINGZOO = "pettingzoo/"
# By an id's prefix: the module whose import registers it, and the extra that installs that module.
_REGISTRARS = {
    "ALE/": ("ale_py", "atari"),
    "BabyAI-": ("minigrid", "minigrid"),
    "MiniGrid-": ("minigrid", "minigrid"),
}
_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "opencv": "atari", "pygame": "video"}


def explain(failure: str, subject: str, error: Exception) -> Exception:
    """Name the extra that would mend one of Gymnasium's errors, if there is one."""
    if isinstance(error, gymnasium.error.DependencyNotInstalled):
        for package, extra in _EXTRAS.items():
            if package in str(error).lower():
                return extras.missing(subject, extra)
    return InputError(f"{failure}: {error}")


def is_gymnasiums_own(env: object) -> bool:
    """Whether `env` is the id of an environment that comes with Gymnasium."""
    spec = gymnasium.registry.get(env) if isinstance(env, str) else None
    return spec is not None and str(spec.entry_point).startswith("gymnasium.envs.")


def is_stock(env: object) -> bool:
    """Whether `env` is the id of a known simulator, of which any number of copies can be open."""
    known = ("tfrl/", _PETTINGZOO, *JAX_SUITES, *_REGISTRARS)
    return is_gymnasiums_own(env) or (isinstance(env, str) and env.startswith(known))


def registered_as(name: str) -> str | None:
    """The newest id that Gymnasium takes a name without a version for."""
    specs = gymnasium.registry.values()
    found = [spec for spec in specs if get_env_id(spec.namespace, spec.name, None) == name]
    return max(found, key=lambda spec: spec.version or 0).id if found else None


def attribute(env: str) -> object | None:
    """The class or function that "module:Name" names, or None if it registers Name as an id.

    "module:Name()" is the class or function even then.
    """
    module, colon, written = env.partition(":")
    if not colon or not (name := written.removesuffix("()")).isidentifier():
        return None
    try:
        imported = importlib.import_module(module)
    except (ImportError, TypeError, ValueError) as error:
        raise InputError(f"Cannot make {env}: {error}") from error
    found = getattr(imported, name, None)
    if not (registered := registered_as(written)):
        return found
    maker = gymnasium.registry[registered].entry_point
    home = maker.partition(":")[0] if isinstance(maker, str) else getattr(maker, "__module__", "")
    # Another module's id that happens to have this name is not what was asked for.
    return None if home in (module, getattr(found, "__module__", module)) else found


def make(env: str | EnvSpec, kwargs: Mapping[str, object], time_limit: int | None) -> object:
    """A Gymnasium environment, a PettingZoo game, or for a JAX suite's id a `TensorEnv`."""
    name = env if isinstance(env, str) else env.id
    if name.startswith(JAX_SUITES) and name not in gymnasium.registry:
        return jax_suites.make(name, kwargs, time_limit)
    if name.startswith(_PETTINGZOO):
        return _pettingzoo_game(name, kwargs)
    for prefix, (module, extra) in _REGISTRARS.items():
        if name.startswith(prefix) and name not in gymnasium.registry:
            extras.require(module, extra, name)
    # Gymnasium's checker repeats some of tfrl's own checks, and fails by bare assertions.
    arguments: dict = {"max_episode_steps": time_limit, "disable_env_checker": True, **kwargs}
    try:
        return gymnasium.make(env, **arguments)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        if name not in gymnasium.registry and Path(name).is_file():
            raise InputError(
                f"{name} is a file, and not an environment. Give a log as `dataset`, or in Python "
                "read it with tfrl.load_dataset."
            ) from error
        if isinstance(error, gymnasium.error.UnregisteredEnv):
            raise InputError(f"Cannot make {name}: {error}{_hint(name)}") from error
        # Gymnasium repeats a TypeError with the arguments, which may hold a password.
        cause = error.__cause__ if isinstance(error.__cause__, TypeError) else error
        raise explain(f"Cannot make {name}", name, cause) from cause


def _pettingzoo_game(name: str, kwargs: Mapping[str, object]) -> object:
    pettingzoo = extras.require("pettingzoo", "pettingzoo", name)
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    if (registered := name.removeprefix(_PETTINGZOO)).startswith("mpe/"):
        extras.require("mpe2", "pettingzoo", name)  # It registers its games as it is imported.
    try:
        return pettingzoo.make("aec", registered, **kwargs)
    except (PettingZooRegistryError, AssertionError, TypeError, ValueError) as error:
        raise InputError(f"Cannot make {name}: {error}") from error


def _hint(name: str) -> str:
    if name.endswith("-v5") and importlib.util.find_spec("envpool"):
        return ' If it is one of EnvPool\'s, add `vectorization="envpool"`.'
    return ""
