"""Finds out what a registered agent takes, so that a benchmark needs no list of agents."""

from collections.abc import Iterable
from typing import Any

import tfrl
from tfrl.agent.registry import AGENTS
from tfrl.runs.collecting import collect

_LOGGED_STEPS = 512


def make(algo: str, settings: dict[str, Any], **arguments: Any) -> Any:
    """The agent, with those of `settings` that it has."""
    defaults = AGENTS[algo]().config
    own = {name: value for name, value in settings.items() if hasattr(defaults, name)}
    return AGENTS[algo](**own, **arguments)


def first_suitable(algo: str, envs: Iterable[Any]) -> tuple[Any, Any]:
    """The first environment whose actions the agent takes, and an agent built for it."""
    refusals = []
    for env in envs:
        agent = AGENTS[algo]()
        try:
            agent.build(env)
        except tfrl.InputError as error:
            refusals.append(str(error))
        else:
            return env, agent
    raise tfrl.InputError(" ".join(refusals))


def learns_from_logs(agent: Any) -> bool:
    return isinstance(agent, tfrl.OfflineAgent)


def random_log(env: Any, steps: int = _LOGGED_STEPS) -> tfrl.Dataset:
    return collect(None, env, steps, noise=0, random_share=0, seed=0)
