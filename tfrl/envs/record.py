"""What an agent remembers of the environment that it learned in, and what its files record."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, Self

from tfrl.envs import info, wrappers
from tfrl.envs.config import EnvConfig
from tfrl.envs.info import InfoMetrics
from tfrl.envs.making import Env, as_config, is_live


@dataclasses.dataclass(frozen=True)
class EnvRecord:
    """`config.env` is None where the environment has no name, as an object has none."""

    config: EnvConfig = dataclasses.field(default_factory=lambda: EnvConfig(None))
    info_metrics: InfoMetrics = (info.SUCCESS,)

    @classmethod
    def of(cls, env: Env, info_metrics: InfoMetrics) -> Self:
        if is_live(env):
            return cls(info_metrics=info_metrics)
        config = as_config(env)
        seen = EnvConfig(None, wrappers=config.wrappers, frame_stack=config.frame_stack)
        try:
            name, kwargs = json.loads(
                json.dumps([config.env, dict(config.kwargs)], allow_nan=False)
            )
        except (TypeError, ValueError):
            return cls(seen, info_metrics)
        # EnvPool's environments differ from others'. Other vectorizations change only the speed.
        where = "envpool" if config.vectorization == "envpool" else "sync"
        limit = config.max_episode_steps and int(config.max_episode_steps)
        named = {"env": name, "kwargs": kwargs, "max_episode_steps": limit, "vectorization": where}
        return cls(dataclasses.replace(seen, **named), info_metrics)

    def applied_to(self, env: Env) -> Env:
        """A bare id gets the wrappers and the frame stack. Anything else is taken as it is."""
        if not isinstance(env, str):
            return env
        config = self.config
        if config.vectorization == "envpool" and env == config.env:
            return config
        if not config.wrappers and config.frame_stack == 1:
            return env
        return EnvConfig(env, wrappers=config.wrappers, frame_stack=config.frame_stack)

    def to_dict(self) -> dict[str, Any]:
        """By the names of the commands' flags."""
        config = self.config
        return {
            "env": config.env,
            "env_kwargs": dict(config.kwargs),
            "max_episode_steps": config.max_episode_steps,
            "vectorization": config.vectorization,
            "wrappers": [wrappers.name_of(each) for each in config.wrappers],
            "frame_stack": int(config.frame_stack),
            "log_info": info.as_log_info(self.info_metrics),
        }

    @classmethod
    def from_dict(cls, recorded: Mapping[str, Any]) -> Self:
        """Nothing is imported until an environment is made."""
        config = EnvConfig(
            recorded["env"],
            recorded["env_kwargs"],
            recorded["max_episode_steps"],
            recorded["vectorization"],
            wrappers=recorded["wrappers"],
            frame_stack=recorded["frame_stack"],
        )
        return cls(config, info.parse_log_info(recorded["log_info"]))
