"""The agents that a run on a log may keep in place of the one that it trained."""

from tfrl.agent.agent import Agent
from tfrl.agent.loading import load_agent
from tfrl.algorithms.bc import BC
from tfrl.algorithms.iql import IQL
from tfrl.datasets.dataset import Dataset
from tfrl.runs.best import save_whole
from tfrl.runs.choosing import MOST_FORGIVEN, Scores
from tfrl.runs.folder import RunFolder

_MOST_UPDATES = 20_000
_CLONERS_SETTINGS = "seed", "gamma", "hidden_units", "critic_only", "least_label_count"
# IQL's mean weight is 1 while it clones, and up to about 10 when it trusts its critics.
_TIMID_WEIGHT = 2.0


def rivals_of(agent: Agent, last: Scores, log: Dataset, folder: RunFolder) -> dict[str, Agent]:
    """Trains and saves them. `agent` has learned from `log`, and `last` is its last epoch's row.

    They have its spaces, so that any can be served in another's place. Each is chosen by comparison
    with it, and so counts as having seen the same episodes.
    """
    rivals: dict[str, Agent] = {}
    if not isinstance(agent, BC):
        rivals["cloning"] = BC(**{name: getattr(agent.config, name) for name in _CLONERS_SETTINGS})
    if _was_timid(agent, last):
        settings = {name: getattr(agent.config, name) for name in agent.config.options()}
        settings["check_advantages"] = False
        rivals["unchecked"] = IQL(**settings)
    for name, rival in rivals.items():
        rival.build(agent.spaces)
        rival.compile(jit_compile="auto" if agent.jit_compile else False)
        rival.fit(log, steps=min(agent.trainer.steps, _MOST_UPDATES), verbose=0)
        rival.task, rival.trainer.seen = agent.task, agent.trainer.seen
        save_whole(rival, folder.rival(name))
    # Further training can make an agent worse.
    if folder.initial.exists() and (initial := load_agent(folder.initial)).spaces == agent.spaces:
        initial.trainer.seen = agent.trainer.seen
        rivals["initial"] = initial
    return rivals


def _was_timid(agent: Agent, last: Scores) -> bool:
    """IQL's check of its critics is noisy on a small log, and may doubt ones that are right."""
    if type(agent) is not IQL or not (agent.config.check_advantages and agent.config.beta):
        return False
    # A bolder policy cannot be shown to be better in a model that even a clone drifts out of.
    return last["mean_weight"] < _TIMID_WEIGHT and last["pooled_strayed"] <= MOST_FORGIVEN
