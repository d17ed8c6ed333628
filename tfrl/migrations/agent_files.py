"""Reading .keras agents that an earlier release saved."""

import types
from collections.abc import Mapping
from typing import Any

from tfrl.training.learner import Learner

# Format 1 had no clock. The next `fit` sees the -1, and recovers the count of updates.
CLOCK_OF_FORMAT_1 = types.MappingProxyType({"steps": 0, "updates": -1, "held_until": -1})


def recover_clock(learner: Learner) -> None:
    """Format 1 counted updates by the critic's optimizer."""
    network = learner.networks.get("critic") or next(iter(learner.networks.values()))
    learner.clock.updates.assign(int(network.optimizer.iterations))


def current_task(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 recorded no environment, and format 2 less of it. So did their exports."""
    return {
        **{"env": None, "env_kwargs": {}, "withheld": [], "max_episode_steps": None},
        **{"vectorization": "sync", "twin": True, "frame_stack": 1, "log_info": []},
        **{"wrappers": [], "training_wrappers": [], "needed_wrappers": [], "opponent": None},
        "has_own_bounds": stored.get("env") is not None,
        **stored,
    }


def current_compile_config(config: dict[str, Any]) -> dict[str, Any]:
    """Format 1, which had no losses, stored its default for `jit_compile` as True."""
    is_default = "loss" not in config and config["jit_compile"]
    return config | {"jit_compile": "auto"} if is_default else config
