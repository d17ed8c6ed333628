"""Twin delayed DDPG (Fujimoto et al. 2018). With its three changes turned off, it is DDPG."""

from collections.abc import Mapping
from typing import Annotated, Any, cast

import keras
import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.continuous import ActionNoise, ContinuousConfig, require_box
from tfrl.algorithms.families.off_policy import DistributionSettings, OffPolicyAgent
from tfrl.batches.experience import Decision, Transitions
from tfrl.errors import InputError
from tfrl.networks.actor import Actor
from tfrl.networks.critic import Critic
from tfrl.networks.network import Logs, Network, States
from tfrl.ops import losses, statistics
from tfrl.runtime import control
from tfrl.settings import Adjustable, Option, Rate
from tfrl.spaces.spaces import Observation, Spaces


class TD3Settings(ContinuousConfig):
    """What TD3 shares with RDPG."""

    learning_rate: Rate = 1e-3
    exploration_noise: Annotated[
        Adjustable,
        Option("The deviation of noise on actions, with the bounds at -1 and 1.", at_least=0),
    ] = 0.1
    target_noise: Annotated[
        Adjustable, Option("The deviation of noise on target actions.", at_least=0)
    ] = 0.2
    target_noise_clip: Annotated[float, Option("The bound on target_noise.", at_least=0)] = 0.5
    actor_interval: Annotated[
        int, Option("The actor learns on every k-th update only.", at_least=1)
    ] = 2
    target_interval: Annotated[
        int, Option("The targets move on every k-th update only.", at_least=1)
    ] = 2
    critic_loss: Annotated[str, Option("The critic's loss.", choices=("squared", "huber"))] = (
        "squared"
    )
    critic_head: Annotated[
        str,
        Option(
            "The critic's last activation. log_sigmoid suits rewards that are never positive.",
            choices=("linear", "log_sigmoid"),
        ),
    ] = "linear"
    cloning_weight: Annotated[
        Adjustable,
        Option("Above 0, keeps the actor near the logged actions: TD3+BC uses 0.4.", at_least=0),
    ] = 0.0


class TD3Config(DistributionSettings, TD3Settings):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.atoms != 1 and (self.critic_loss, self.critic_head) != ("squared", "linear"):
            raise InputError("A critic with `atoms` takes no `critic_loss` or `critic_head`.")


@register("td3")
class TD3(OffPolicyAgent):
    """A deterministic actor climbs the first critic, and the lowest target critic bootstraps.

    The critics regress on r + gamma min Q'(s', a' + noise). With `cloning_weight` it is TD3+BC,
    for logs: the actor minimises -Q / mean|Q| + cloning_weight (its action - the logged one)^2.

    Fujimoto et al. 2018, "Addressing Function Approximation Error in Actor-Critic Methods".
    Fujimoto and Gu 2021, "A Minimalist Approach to Offline Reinforcement Learning".
    """

    config_class = TD3Config
    config: TD3Config
    acts_by = "actor"
    stochastic = False

    def check_spaces(self, spaces: Spaces) -> None:
        require_box(self, spaces)

    def build_networks(self) -> list[Network]:
        self.noise = ActionNoise(self)
        actor, example = self.factory.arguments("actor"), self.example()
        critic = self.factory.arguments("critic", keep_hidden_layers=True)
        critic["head"] = self.make_value_head()
        return build_actor_and_critics(self, actor, critic, *example)

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        return Decision(self.actor(self.states(observation)))

    @property
    def exploration_size(self) -> int:
        """In training, the state is the last noise."""
        return self.spaces.actions.size

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        action, drawn = self.noise.added_to(self.actor(self.states(observation)), state, seeds)
        return Decision(tf.clip_by_value(action, -1.0, 1.0), drawn)

    def next_values(self, next_states: States) -> tf.Tensor:
        actions = self.noise.smoothed(self.target_actor(next_states))
        return self.target_critic.lowest_prediction((next_states, actions))

    def train_step(self, batch: Transitions) -> Logs:
        states = self.states(batch.observation)
        next_values = self.next_values(self.states(batch.next_observation))
        logs = self.step_critic(states, batch, next_values)
        return {**logs, "actor_loss": delayed_update(self, states, batch)}


def build_actor_and_critics(
    agent: OffPolicyAgent,
    actor: Mapping[str, Any],
    critic: Mapping[str, Any],
    states: States,
    actions: tf.Tensor,
) -> list[Network]:
    """Give `agent` both networks, from their arguments, and a target for each."""
    config = cast(TD3Settings, agent.config)
    agent.actor = Actor(
        agent.spaces.action,
        head="deterministic",
        action_activation=config.action_activation,
        **actor,
    )
    agent.critic = Critic(
        members=config.critics, never_positive=config.critic_head == "log_sigmoid", **critic
    )
    agent.target_actor = agent.actor.make_target(states)
    agent.target_critic = agent.critic.make_target((states, actions))
    if config.critic_loss == "huber":
        agent.critic.compile(loss=keras.losses.Huber())
    return [agent.actor, agent.critic]


def delayed_update(agent: OffPolicyAgent, states: States, batch: Transitions) -> tf.Tensor:
    """Step the actor and move the targets, each at its own interval. Gives the actor's loss."""
    config = cast(TD3Settings, agent.config)

    def actor_objective() -> Logs:
        actions = agent.actor(states, training=True)
        q_values = agent.critic.first((states, actions))
        if not config.cloning_weight:
            return {"loss": -statistics.mean(q_values, batch.weight)}
        cloning = agent.current("cloning_weight")
        loss = losses.q_and_cloning_loss(q_values, actions, batch.action, batch.weight, cloning)
        return {"loss": loss}

    def move_targets() -> None:
        agent.target_actor.follow(agent.actor, agent.current("tau"))
        agent.target_critic.follow(agent.critic, agent.current("tau"))

    updates = agent.clock.updates + 1
    actor_loss = control.every(
        config.actor_interval, updates, lambda: agent.actor.minimize(actor_objective)["loss"]
    )
    control.every(config.target_interval, updates, move_targets)
    return actor_loss
