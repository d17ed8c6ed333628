"""The actor of agents that learn by the likelihood of logged actions."""

from typing import Annotated, cast

from tfrl.agent.algorithm import Algorithm
from tfrl.agent.config import ActorSettings
from tfrl.networks.actor import Actor
from tfrl.ops import losses
from tfrl.settings import Option

# A log does not change as the agent learns, so older weights are still worth averaging. Logged
# actions are noisy, and what is left of that noise in the weights can tip a greedy policy over.
CLONING_AVERAGE = 0.3


class CloningSettings(ActorSettings):
    censor_bounds: Annotated[
        bool, Option("Read a logged amount on its bound as that much or more, clipped.")
    ] = True


def make_cloning_actor(agent: Algorithm, name: str = "actor") -> Actor:
    config, codec = cast(CloningSettings, agent.config), agent.spaces.actions
    actor = Actor(
        codec.space, action_activation=config.action_activation, **agent.factory.arguments(name)
    )
    actor(agent.example()[0])
    if config.censor_bounds and codec.mixed:
        actor.compile(loss=losses.JointLogProbability(codec.mask_width, censored=True))
    elif config.censor_bounds and codec.amounts:
        actor.compile(loss=losses.GaussianLogDensity(censored=True))
    return actor
