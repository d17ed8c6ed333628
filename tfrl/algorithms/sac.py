"""Soft actor-critic, with twin critics (Haarnoja et al. 2018b) or a value network (2018a)."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import keras
import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families import soft_policy
from tfrl.algorithms.families.continuous import ActionNoise, ContinuousConfig
from tfrl.algorithms.families.cost_limits import CostLimiter, CostSettings
from tfrl.algorithms.families.off_policy import DistributionSettings, OffPolicyAgent
from tfrl.batches.experience import Decision, EpisodeTotals, Transitions
from tfrl.networks.actor import Actor
from tfrl.networks.critic import Critic
from tfrl.networks.network import Inputs, Logs, Network, split_inputs
from tfrl.ops import distributions, noise, statistics
from tfrl.runtime import control
from tfrl.settings import Adjustable, Option, Rate, Units
from tfrl.spaces.spaces import Observation

# XQC's, from Palenicek et al. 2025.
_FULL_SIZE = {
    "hidden_units": (256,) * 4,
    "critic_units": (512,) * 4,
    "learning_rate": 3e-4,
    "tau": 0.005,
    "updates_per_step": 2.0,
    "actor_interval": 3,
}
# About how many updates the policy needs to answer a small change in the price of a cost.
_UPDATES_TO_ANSWER = 100
# Among no more readings than this a critic notices the action, and scaling that up gains nothing.
_FEW_READINGS = 32


class SACConfig(CostSettings, DistributionSettings, ContinuousConfig):
    hidden_units: Units = (128, 128, 128)
    critic_units: Units | None = (256, 256, 256)
    unit_norm: bool = True
    learning_rate: Rate = 6e-4
    tau: Adjustable = 0.04
    atoms: int | None = None
    full_size: Annotated[
        bool,
        Option("Default to the networks and updates of the XQC paper, which need a GPU."),
    ] = False
    actor_interval: Annotated[
        int, Option("The actor learns on every k-th update only.", at_least=1)
    ] = 2
    critic_action_scale: Annotated[
        float | None,
        Option(
            "Multiplies the action that joins the observation in a critic. Unset, it is 1, but "
            f"with over {_FEW_READINGS} readings the root of the readings for each amount.",
            above=0,
        ),
    ] = None
    temperature: Annotated[
        float, Option("The entropy's weight, or its start if it is tuned.", above=0)
    ] = 0.05
    tune_temperature: Annotated[bool, Option("Steer the temperature to target_entropy.")] = True
    target_entropy: Annotated[
        Adjustable | None,
        Option("The entropy to keep, if not by amount_entropy, or with no Box by choice_entropy."),
    ] = None
    amount_entropy: Annotated[
        Adjustable, Option("The entropy to keep for each number of a Box action.")
    ] = -0.5
    choice_entropy: Annotated[
        Adjustable,
        Option("The entropy to keep in choices, as a share of the most.", at_least=0, at_most=1),
    ] = 0.25
    value_network: Annotated[bool, Option("Learn a value network, as SAC first did.")] = False
    mean_lambda: Annotated[float, Option("Penalises the policy's squared mean.", at_least=0)] = 0.0
    std_lambda: Annotated[
        float, Option("Penalises the policy's squared log deviation.", at_least=0)
    ] = 0.0
    z_lambda: Annotated[
        float, Option("Penalises the squared action, before its tanh.", at_least=0)
    ] = 0.0

    @classmethod
    def implied_by(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        implied = {"unit_norm": False} if given.get("layer_norm") else {}
        if given.get("full_size"):
            return implied | _FULL_SIZE
        return implied | ({"critic_units": None} if "hidden_units" in given else {})


class Temperature(Network):
    """The entropy's weight, as a network so that it has an optimizer too.

    Where actions mix choices and amounts, each kind has its own, or one would crowd the other out.
    """

    def __init__(self, start: float, mixed: bool = False, name: str = "temperature") -> None:
        super().__init__(locals())
        initializer, shape = keras.initializers.Constant(math.log(start)), [2] if mixed else []
        self.log_value = self.add_weight(shape=shape, initializer=initializer, name="log_value")
        self.built = True

    def bonus(self, entropies: tf.Tensor) -> tf.Tensor:
        """[B, kinds] -> [B]."""
        return tf.reduce_sum(tf.stop_gradient(tf.exp(self.log_value)) * entropies, axis=-1)


@register("sac")
class SAC(OffPolicyAgent):
    """Maximises the return plus the policy's entropy, for amounts, choices or both.

    The critics learn the distribution of r + gamma (1 - terminated) V'(s'), and the actor climbs
    V(s). V is the lowest critic's Q(s, a) - temperature log pi(a | s), and V' uses the targets.
    Amounts are sampled from a squashed Gaussian, and choices are averaged over.

    Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications".
    """

    config_class = SACConfig
    config: SACConfig
    acts_by = "actor"
    mixes_actions = True

    def build_networks(self) -> list[Network]:
        actions, config = self.spaces.actions, self.config
        self.noise = ActionNoise(self)
        states, example = self.example()
        self.actor = Actor(
            self.spaces.action,
            head="stochastic" if actions.discrete else "state_dependent",
            action_activation=config.action_activation,
            **self.factory.arguments("actor"),
        )
        self.actor(states)
        # A choice among n has an entropy of at most log(n), and an amount less than 1.
        most_entropy = actions.amounts + sum(map(math.log, actions.choices))
        self.critic = Critic(
            members=config.critics,
            choices=sum(actions.choices),
            action_scale=config.critic_action_scale or self._balanced_action_scale(),
            head=self.make_value_head(bonus=config.temperature * most_entropy),
            **self.factory.arguments("critic", keep_hidden_layers=True),
        )
        self.temperature = Temperature(config.temperature, actions.mixed)
        if self.cost_limits:
            self.cost_limiter = CostLimiter(self, _UPDATES_TO_ANSWER / config.updates_per_step)
        inputs = states, soft_policy.critic_input(actions, example)
        if not config.value_network:
            self.target_critic = self.critic.make_target(inputs)
            return [self.actor, self.critic, self.temperature]
        self.critic(inputs)
        self.value_critic = Critic(**self.factory.arguments("value"))
        self.target_value = self.value_critic.make_target(states)
        return [self.actor, self.critic, self.value_critic, self.temperature]

    def _balanced_action_scale(self) -> float:
        readings, amounts = self.factory.raw_numbers("critic"), self.spaces.actions.amounts
        is_drowned = readings > max(_FEW_READINGS, amounts) and amounts > 0
        return math.sqrt(readings / amounts) if is_drowned else 1.0

    def distribution(self, observation: Observation, state: tf.Tensor | None) -> Any:
        return soft_policy.squashed(self.actor.distribution(self.policy_inputs(observation)))

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        return self.choose(self.distribution(observation, state), seeds)

    @property
    def exploration_size(self) -> int:
        of_noise = self.spaces.actions.amounts if self.config.exploration == "ou" else 0
        return of_noise + bool(self.cost_limits)

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        if self.cost_limiter:
            return self.cost_limiter.explore(self._sample, observation, state, seeds)
        return self._sample(observation, state, seeds)

    def _sample(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        policy = self.actor.distribution(self.policy_inputs(observation))
        choices, gaussian = soft_policy.kinds_of(policy)
        if gaussian is None:
            return self.choose(policy, seeds)
        policy_seeds, warmup_seeds, choice_seeds = noise.fork(seeds, 3)
        drawn = self.noise.next(state, policy_seeds)
        z = gaussian.mean + tf.exp(gaussian.log_std) * self.noise.with_unit_variance(drawn)
        action = self.noise.random_until_trained(tf.tanh(z), drawn, warmup_seeds)
        if choices is not None:
            action = tf.concat([tf.cast(choices.sample(choice_seeds), tf.float32), action], -1)
        return Decision(action, drawn if self.config.exploration == "ou" else None)

    def estimate_value(self, observation: Observation, state: tf.Tensor) -> tf.Tensor:
        if self.config.value_network:
            return self.value_critic.first(self.states(observation))
        return super().estimate_value(observation, state)

    def encode_for_critic(self, actions: tf.Tensor, learning: bool = False) -> tf.Tensor:
        codec = self.spaces.actions
        seed = self.seeds.next() if learning and len(codec.choices) > 1 else None
        return soft_policy.critic_input(codec, codec.encode(actions), seed)

    def observe_episodes(self, totals: EpisodeTotals) -> None:
        if self.cost_limiter:
            self.cost_limiter.observe(totals)

    def train_step(self, batch: Transitions) -> Logs:
        if self.cost_limiter:
            batch = self.cost_limiter.charge(batch)
        config, inputs = self.config, self.policy_inputs(batch.observation)
        temperature = tf.reduce_mean(tf.exp(self.temperature.log_value))
        next_values, next_bonus = self._next_values(self.policy_inputs(batch.next_observation))
        logs = self.step_critic(split_inputs(inputs)[0], batch, next_values, next_bonus)

        # With weights that average one, the entropy is a mean that its target can be held to.
        weights = statistics.unit_mean(batch.weight)
        names = ["actor_loss", "entropy", *["value_loss"] * config.value_network]
        delayed = control.every(
            config.actor_interval,
            self.clock.updates,
            lambda: tf.stack(self._step_policy(inputs, weights)),
            size=len(names),
        )
        if config.value_network:
            self.target_value.follow(self.value_critic, self.current("tau"))
        else:
            self.target_critic.follow(self.critic, self.current("tau"))
        return {
            **logs,
            **dict(zip(names, tf.unstack(delayed), strict=True)),
            **(self.cost_limiter.logs() if self.cost_limiter else {}),
            "temperature": temperature,
        }

    def _step_policy(self, inputs: Inputs, weights: tf.Tensor) -> list[tf.Tensor]:
        """Step the actor, and then the temperature and any value network on what it drew."""
        logs = self.actor.minimize(lambda: self.actor_objective(inputs, weights))
        if self.config.tune_temperature:
            surplus = tf.stop_gradient(logs["entropies"] - self._target_entropies(inputs, weights))
            log_value = self.temperature.log_value
            self.temperature.minimize(lambda: {"loss": tf.reduce_sum(log_value * surplus)})
        results = [logs["loss"], tf.reduce_sum(logs["entropies"])]
        if self.config.value_network:
            data = split_inputs(inputs)[0], logs["soft_values"], weights
            results.append(self.value_critic.train_step(data)["loss"])
        return results

    def actor_objective(self, inputs: Inputs, weights: tf.Tensor) -> Logs:
        config, draw = self.config, self._draw(inputs, training=True)
        q_values = self.critic.lowest((split_inputs(inputs)[0], draw.critic_input))
        soft_values = q_values + self.temperature.bonus(draw.entropies)
        loss = -statistics.mean(soft_values, weights)
        if draw.gaussian is not None:
            for strength, squares in (
                (config.mean_lambda, tf.reduce_mean(tf.square(draw.gaussian.mean), axis=-1)),
                (config.std_lambda, tf.reduce_mean(tf.square(draw.gaussian.log_std), axis=-1)),
                (config.z_lambda, tf.reduce_sum(tf.square(draw.z), axis=-1)),
            ):
                if strength:
                    loss += strength * statistics.mean(squares, weights)
        entropies = tf.reduce_mean(weights[:, None] * draw.entropies, axis=0)
        return {"loss": loss, "entropies": entropies, "soft_values": soft_values}

    def _target_entropies(self, inputs: Inputs, weights: tf.Tensor) -> tf.Tensor:
        actions, targets = self.spaces.actions, []
        if actions.choices:
            logits = tf.zeros([weights.shape[0], sum(actions.choices)])
            uniform = distributions.Categorical(logits, actions.choices, split_inputs(inputs)[1])
            most = statistics.mean(uniform.entropy(), weights)
            targets.append(self.current("choice_entropy") * most)
        if actions.amounts:
            targets.append(self.current("amount_entropy") * actions.amounts)
        if self.config.target_entropy is not None:
            targets[-1] = self.current("target_entropy")
        return tf.stack(targets)

    def _next_values(self, inputs: Inputs) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The target's prediction for the next state, and what the entropy there adds to it."""
        states = split_inputs(inputs)[0]
        if self.config.value_network:
            return self.target_value.first(states), None
        draw = self._draw(inputs)
        prediction = self.target_critic.lowest_prediction((states, draw.critic_input))
        return prediction, self.temperature.bonus(draw.entropies)

    def _draw(self, inputs: Inputs, training: bool = False) -> soft_policy.Draw:
        policy = self.actor.distribution(inputs, training)
        seeds = self.seeds.rows(tf.nest.flatten(inputs)[0].shape[0])
        return soft_policy.draw(self.spaces.actions, policy, seeds)
