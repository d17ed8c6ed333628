"""What an agent was trained on, as one value, and the comparison of anything else with it."""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Mapping
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from tfrl.envs import ids, info, trust, wrappers
from tfrl.envs.compiled.simulator import Simulator
from tfrl.envs.config import EnvConfig, time_limit_of
from tfrl.envs.info import InfoMetrics
from tfrl.envs.layers import NEUTRAL
from tfrl.envs.making import Env, as_config, is_live
from tfrl.envs.padding import padded_object
from tfrl.envs.players.seats import NAMED_OPPONENTS, UNNAMED
from tfrl.envs.python.bridge import Bridge
from tfrl.errors import InputError
from tfrl.spaces.spaces import Spaces

# The arguments of `gymnasium.make_vec` that are not those of an environment.
_OF_MAKE_VEC = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers")
Opened = Bridge | Simulator


@dataclasses.dataclass(frozen=True)
class Task:
    """An agent's spaces, and the environment that it last learned in or was validated in.

    Attributes:
        spaces: None until the agent is built.
        env: How to make the environment. Its `env` is None where that is unknown.
        info_metrics: What was logged of the environment's `info`.
        needed_wrappers: The names of the wrapper classes without which the policy is misread.
        has_own_bounds: Whether the actions' bounds were declared, and not just a log's range.
        withheld: The arguments that `env` lacks, because the file that it came from left them out.
        trusted: False if `env` came from a file that the user has not vouched for.
    """

    spaces: Spaces | None = None
    env: EnvConfig = dataclasses.field(default_factory=lambda: EnvConfig(None))
    info_metrics: InfoMetrics = (info.SUCCESS,)
    needed_wrappers: tuple[str, ...] = ()
    has_own_bounds: bool = False
    withheld: tuple[str, ...] = ()
    trusted: bool = True
    # The arguments as they were in training, since the user's own dict may be edited afterwards.
    _shareable: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def moved_to(self, env: Env, opened: Opened, info_metrics: InfoMetrics) -> Self:
        """The same spaces in `env`, which is `opened`."""
        config = _described(env) if is_live(env) else as_config(env)
        if config.max_items and not (opened.spaces.sets or (self.spaces and self.spaces.sets)):
            seen = opened.spaces.observation
            raise InputError(f"`max_items` pads a Sequence observation, and {seen} has none.")
        # An id's own wrappers come with it. One for training alone is not needed to score.
        is_complete = isinstance(config.env, str) and not is_live(env) and not config.wrappers
        kinds = () if is_complete else opened.wrappers or ()
        needed = tuple(kind.name for kind in kinds if kind.transforms or config.wrappers)
        if config.training_wrappers:
            stated = {_class_name(wrappers.name_of(each)) for each in config.wrappers}
            needed = tuple(name for name in needed if name in stated)
        shareable = _shareable_arguments(config)
        return type(self)(
            self.spaces, config, info_metrics, needed, self.has_own_bounds, _shareable=shareable
        )

    def is_named_by(self, env: object) -> bool:
        """Whether `env` is the id, class, function or object that `self.env` was made from."""
        ours, theirs = _name_of(self.env.env), _name_of(env)
        if ours is None or theirs is None:
            return env is self.env.env and env is not None
        return _without_module(ours) == _without_module(theirs)

    def resolve(self, env: Env, training: bool = False) -> Env:
        """What `env` stands for. An `EnvConfig` is taken at its word in all that it states.

        The agent's own environment, by its bare name, gets its arguments, limit, wrappers and
        stack. Another id gets the wrappers and the stack, which make the policy's input. Any
        environment gets the agent's `max_items`.
        """
        own = self.spaces.max_items if self.spaces else None
        if is_live(env):
            return padded_object(env, own) if own and isinstance(env, gymnasium.Env) else env
        config = self._as_trained(env, training)
        if not (max_items := config.max_items or own):
            return config
        config = dataclasses.replace(config, max_items=max_items)
        # An object that is only to be padded is still one environment, and the user's own.
        made = config.env
        if isinstance(made, gymnasium.Env) and config == EnvConfig(made, max_items=max_items):
            return padded_object(made, max_items)
        return config

    def _as_trained(self, env: Env, training: bool) -> EnvConfig:
        config, ours = as_config(env), self.env
        if config is not env and self.is_named_by(env):
            if self.withheld:
                raise InputError(
                    f"The agent was trained with the arguments {', '.join(self.withheld)}, which "
                    "its file leaves out. Give a tfrl.EnvConfig with those, and with the rest: "
                    f"kwargs={dict(self._shareable)}, max_episode_steps={ours.max_episode_steps}."
                )
            config = dataclasses.replace(ours, env=env)
            if not training and config.vectorization != "envpool":
                config = dataclasses.replace(
                    config, vectorization="sync", env_workers=None, address=None
                )
            taken = config if training else dataclasses.replace(config, training_wrappers=())
        elif isinstance(config.env, str) and not config.states_wrappers:
            taken = EnvConfig(None, wrappers=ours.wrappers)
            stack = ours.frame_stack if config.frame_stack == 1 else config.frame_stack
            wrapped = ours.wrappers or config.wrappers
            config = dataclasses.replace(config, wrappers=wrapped, frame_stack=stack)
        else:
            return config
        if not self.trusted:
            trust.require_trusted(taken)
        return config

    def require_fit(self, opened: Opened, states_wrappers: bool, training: bool = False) -> None:
        """Raise unless the policy means in the `opened` environments what it meant in training.

        With `states_wrappers`, the user has said which wrappers they want.
        """
        if self.spaces is None:
            return
        unread = () if training else self.spaces.critic_only
        ours, theirs = self.spaces.without(unread), opened.spaces.without(unread)
        ours.check_same(theirs, wider_actions=not (training or self.has_own_bounds))
        if states_wrappers or (kinds := opened.wrappers) is None:
            return
        missing = [name for name in self.needed_wrappers if name not in dict(kinds)]
        if not kinds and not missing:
            missing = list(map(trust.shareable_name, self.env.wrappers))
            missing = [name for name in missing if not _is_neutral(name)]
        if missing:
            raise InputError(
                f"The agent was trained with the wrapper {missing[0]}, which this environment "
                "lacks. Add it to `wrappers`, or give that as empty to go without."
            )

    def to_dict(self) -> dict[str, Any]:
        """All but the spaces, for a file that may be shared, by the names of the flags."""
        env = self.env
        return {
            "env": _name_of(env.env),
            "env_kwargs": dict(self._shareable),
            "withheld": sorted({*self.withheld, *env.kwargs} - self._shareable.keys()),
            "max_episode_steps": env.max_episode_steps and int(env.max_episode_steps),
            # EnvPool's environments differ from others'. The other ways change only the speed.
            "vectorization": "envpool" if env.vectorization == "envpool" else "sync",
            "twin": bool(env.twin),
            "wrappers": list(map(trust.shareable_name, env.wrappers)),
            "training_wrappers": list(map(trust.shareable_name, env.training_wrappers)),
            "needed_wrappers": list(self.needed_wrappers),
            "frame_stack": int(env.frame_stack),
            "opponent": _shareable_opponent(env.opponent),
            "has_own_bounds": self.has_own_bounds,
            "log_info": info.as_log_info(self.info_metrics),
        }

    def fingerprint(self) -> dict[str, Any]:
        """What tells one environment from another. What a file leaves out counts, unshown."""
        stored, env = self.to_dict(), self.env
        unshown = {k: content_of(env.kwargs[k]) for k in env.kwargs.keys() - self._shareable.keys()}
        names = map(wrappers.name_of, (*env.wrappers, *env.training_wrappers))
        unshown |= {name: None for name in names if trust.shareable_name(name) != name}
        digest = hashlib.sha256(repr(sorted(unshown.items())).encode()).hexdigest()
        kept = ("env_kwargs", "max_episode_steps", "wrappers", "training_wrappers", "frame_stack")
        return {
            "env": stored["env"] and _without_module(stored["env"]),
            **{key: stored[key] for key in (*kept, "needed_wrappers", "opponent")},
            "text_or_array_arguments": digest if unshown else None,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], spaces: Spaces | None = None) -> Self:
        """Nothing is imported, and nothing is trusted."""
        name, arguments = stored["env"], dict(stored["env_kwargs"])
        if not isinstance(name, str | None):
            raise InputError(f"Expected the name of an environment, got {name!r}.")
        config = EnvConfig(
            name,
            arguments,
            stored["max_episode_steps"],
            "envpool" if stored["vectorization"] == "envpool" else "sync",
            stored["twin"],
            frame_stack=stored["frame_stack"],
            opponent=_shareable_opponent(stored["opponent"]),
            **{key: stored[key] for key in ("wrappers", "training_wrappers") if stored[key]},
        )
        return cls(
            spaces,
            config,
            info.parse_log_info(stored["log_info"]),
            tuple(stored["needed_wrappers"]),
            stored["has_own_bounds"],
            tuple(stored["withheld"]),
            trusted=False,
            _shareable=_shareable_arguments(config),
        )


def states_wrappers(env: Env) -> bool:
    return isinstance(env, EnvConfig) and env.states_wrappers


def _shareable_opponent(opponent: object) -> object:
    """A path may be private, and a file alone may not choose a model or a function to run."""
    return opponent if opponent is None or opponent in NAMED_OPPONENTS else UNNAMED


def _class_name(wrapper: str) -> str:
    return re.split("[.:]", wrapper.partition("(")[0])[-1].strip()


def _is_neutral(name: str) -> bool:
    kind = getattr(gymnasium.wrappers, _class_name(name), None)
    return isinstance(kind, type) and issubclass(kind, NEUTRAL)


def _described(env: gymnasium.Env | VectorEnv) -> EnvConfig:
    """The id and the arguments of an environment from `gymnasium.make` or `make_vec`, if it is."""
    inner = env.unwrapped
    spec, is_of_copies = (
        getattr(inner, "spec", None),
        isinstance(inner, SyncVectorEnv | AsyncVectorEnv),
    )
    # A vector that is not made of copies takes other arguments than a single environment.
    is_known = is_of_copies or not isinstance(env, VectorEnv)
    if not (is_known and spec and spec.id in gymnasium.registry):
        return EnvConfig(None)
    usual = gymnasium.registry[spec.id]
    arguments = {
        name: value
        for name, value in spec.kwargs.items()
        if name != "render_mode" and repr(value) != repr(usual.kwargs.get(name, ...))
    }
    if isinstance(env, VectorEnv):
        limit = arguments.pop("max_episode_steps", None)
        arguments = {name: value for name, value in arguments.items() if name not in _OF_MAKE_VEC}
    else:
        limit = time_limit_of(env)
    limits = (usual.max_episode_steps, usual.kwargs.get("max_num_frames_per_episode"))
    return EnvConfig(spec.id, arguments, None if limit in limits else limit)


def _name_of(env: object) -> str | None:
    """An id, or module:Name for a class or function at the top of its module."""
    if isinstance(env, str):
        return env
    if not (name := getattr(env, "__qualname__", "")).isidentifier():
        return None
    return f"{env.__module__}:{name}" + "()" * bool(ids.registered_as(name))


def _without_module(name: str) -> str:
    """module:Id-v0, Id-v0 and Id are one environment."""
    last = name.rpartition(":")[2]
    is_attribute = last.removesuffix("()").isidentifier()
    return ids.registered_as(last) or (name.removesuffix("()") if is_attribute else last)


def content_of(value: Any) -> object:
    """An argument in terms that another process repeats. Of other objects, only the class."""
    if isinstance(value, str | bytes | int | float | os.PathLike):
        return str(value)
    if isinstance(value, Mapping):
        return sorted((str(key), repr(content_of(item))) for key, item in value.items())
    if isinstance(value, list | tuple):
        return list(map(content_of, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [content_of(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if hasattr(type(value), "__array__"):
        array = np.asarray(value)
        if array.dtype.hasobject:
            return content_of(array.tolist())
        return array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    return type(value).__name__


def _shareable_arguments(config: EnvConfig) -> dict[str, Any]:
    """Copies of those that are not private, and that JSON gives back unchanged."""
    found = {}
    for name in config.kwargs.keys() - set(trust.private_arguments(config)):
        value = config.kwargs[name]
        try:
            copy = json.loads(json.dumps(value, allow_nan=False, default=np.generic.item))
        except (TypeError, ValueError):
            continue
        if not isinstance(value, Mapping) or copy.keys() == value.keys():
            found[name] = copy
    return dict(sorted(found.items()))
