"""Every agent, by its name on the command line."""

from tfrl.agents.a2c import A2C
from tfrl.agents.agent import Agent
from tfrl.agents.bc import BC
from tfrl.agents.bcq import BCQ
from tfrl.agents.cvae import CVAEPolicy
from tfrl.agents.ppo import PPO
from tfrl.agents.rdpg import RDPG
from tfrl.agents.reinforce import Reinforce
from tfrl.agents.sac import SAC
from tfrl.agents.td3 import TD3
from tfrl.agents.trpo import TRPO
from tfrl.errors import InputError

AGENTS: dict[str, type[Agent]] = {
    "a2c": A2C,
    "reinforce": Reinforce,
    "trpo": TRPO,
    "ppo": PPO,
    "cvae": CVAEPolicy,
    "sac": SAC,
    "rdpg": RDPG,
    "td3": TD3,
    "bcq": BCQ,
    "bc": BC,
}


def agent_class(algo: str) -> type[Agent]:
    if algo not in AGENTS:
        raise InputError(f"Unknown algorithm {algo!r}. Choose one of: {', '.join(AGENTS)}.")
    return AGENTS[algo]
