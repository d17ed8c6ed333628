"""What an algorithm defines, and what it is given to build on."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tfrl.agent import optimizers
from tfrl.agent.config import AgentConfig
from tfrl.agent.factory import FixedParts, NetworkFactory
from tfrl.batches.experience import Decision, EpisodeTotals
from tfrl.batches.specs import BatchSpec
from tfrl.envs.task import Task
from tfrl.errors import InputError
from tfrl.networks import bodies
from tfrl.networks.calibration import Calibration
from tfrl.networks.network import Inputs, Network, States
from tfrl.networks.normalizers import LargestReturn, Preprocessor, RewardScaler, RunningMoments
from tfrl.networks.seeds import SeedStream
from tfrl.networks.tower import towers_in
from tfrl.ops.distributions import Distribution
from tfrl.spaces.spaces import MASK, Observation, Spaces
from tfrl.training.averaging import WeightAverage
from tfrl.training.clock import Clock


class Algorithm(keras.Model):
    """An algorithm defines `batch_spec`, `build_networks`, `decide` and `train_step`.

    Observations and rewards reach it raw. `states` and `scale_rewards` convert them.
    """

    config_class: ClassVar[type[AgentConfig]] = AgentConfig
    # Whether `decide` uses its seeds, so that there is a `sample` signature.
    stochastic: ClassVar[bool] = True
    # Whether it takes a Dict or Tuple of actions that holds both choices and amounts.
    mixes_actions: ClassVar[bool] = False
    # The network that alone gives the greedy action, which `init_from` copies across algorithms.
    acts_by: ClassVar[str] = ""
    config: Any
    # The names of the settings that were given, and not left at their defaults.
    given_settings: frozenset[str]
    # The name of Keras's dtype policy when the agent was made, which its networks follow.
    layers_policy: str
    bodies: Mapping[str, keras.Model]
    torsos: Mapping[str, keras.Model]
    clock: Clock
    task: Task
    # Only an agent whose critics predict distributions keeps this.
    largest_return: LargestReturn | None = None
    weight_average: WeightAverage | None = None
    # Only an agent that checks its critics against its source keeps this.
    calibration: Calibration | None = None
    # Only an agent with `cost_limits` has this.
    cost_limiter: Any = None

    # What every algorithm defines.

    def batch_spec(self) -> BatchSpec:
        """The batch that `train_step` learns from. It may depend on the settings alone."""
        raise NotImplementedError

    def build_networks(self) -> Sequence[Network]:
        """Make the networks, each as an attribute. Return those that learn."""
        raise NotImplementedError

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        """Act: greedily, or with noise from one seed for each row."""
        raise NotImplementedError

    # What it may define.

    @property
    def state_size(self) -> int:
        """The width of a recurrent policy's state."""
        return 0

    @property
    def exploration_size(self) -> int:
        return self.state_size

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        """Act in training. `state` is [N, exploration_size], and zero at an episode's start."""
        return self.decide(observation, state, seeds)

    def check_spaces(self, spaces: Spaces) -> None:
        """Raise an `InputError` for spaces that it cannot take, before anything is built."""

    def observation_keys(self, network: str) -> Sequence[str]:
        """The keys of the states that the named network reads. By default it reads all."""
        return tuple(self.spaces.leaves)

    def observe_episodes(self, totals: EpisodeTotals) -> None:
        """Is called in the graph after each rollout, before the updates that it brings."""

    def finish_update(self, batch: Any) -> None:
        """Is called after each `train_step`."""

    def estimate_value(self, observation: Observation, state: tf.Tensor) -> tf.Tensor:
        """For `value`: [B], in the critic's units."""
        raise InputError(f"{type(self).__name__} has no critic, so it estimates no values.")

    def estimate_q(
        self, observation: Observation, state: tf.Tensor, actions: tf.Tensor
    ) -> tf.Tensor:
        """For `q_values`: [B], in the critic's units."""
        raise InputError(f"{type(self).__name__} estimates no Q-values.")

    def distribution(self, observation: Observation, state: tf.Tensor) -> Distribution:
        """For `log_probability`: what `decide` samples from."""
        raise InputError(f"{type(self).__name__}'s policy gives no probabilities.")

    # What it builds on.

    @property
    def spaces(self) -> Spaces:
        if self.task.spaces is None:
            raise AttributeError("The agent has no spaces until it is built.")
        return self.task.spaces

    @spaces.setter
    def spaces(self, spaces: Spaces) -> None:
        self.task = dataclasses.replace(self.task, spaces=spaces)

    @property
    def networks(self) -> dict[str, Network]:
        """The networks that have an optimizer, by name."""
        return self._networks()

    @property
    def cost_limits(self) -> Mapping[str, float]:
        """The limit on each key of info. It is empty for an algorithm that takes none."""
        return getattr(self.config, "cost_limits", None) or {}

    def current(self, setting: str) -> tf.Tensor | float:
        """An `Adjustable` setting's value now, after its schedule or the last `configure`."""
        return self.clock.current(setting)

    def states(self, observation: Observation) -> States:
        return self.preprocessor.states(observation)

    def policy_inputs(self, observation: Observation) -> Inputs:
        """The states, with the action mask beside them if there is one."""
        states = self.states(observation)
        return (states, observation[MASK]) if self.spaces.masked else states

    def choose(self, policy: Distribution, seeds: tf.Tensor | None) -> Decision:
        """The mode of a distribution over actions, or with `seeds` a sample."""
        if seeds is not None:
            return Decision(policy.sample(seeds))
        probabilities = policy.parameters() if self.spaces.actions.discrete else None
        return Decision(policy.mode(), probabilities=probabilities)

    def example(self) -> tuple[States, tf.Tensor]:
        """States and encoded actions for one row, to build networks on."""
        specs = self.spaces.specs(1).items()
        observation = {name: tf.zeros(spec.shape, spec.dtype) for name, spec in specs}
        return self.states(observation), tf.zeros([1, self.spaces.actions.width])

    def serve(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """The SavedModel's computation. It samples if `inputs` has a "seed"."""
        decision = self.decide(
            self.spaces.with_mask(inputs), inputs.get("state"), inputs.get("seed")
        )
        outputs = {
            **self.spaces.actions.flatten(self.spaces.actions.to_env(decision.action)),
            "state": decision.state if self.state_size else None,
            "probabilities": decision.probabilities,
        }
        return {name: value for name, value in outputs.items() if value is not None}

    def take_parts(
        self, bodies: Mapping[str, keras.Model], torsos: Mapping[str, keras.Model]
    ) -> None:
        """Only before the agent is built. Files hold bodies apart, and torsos in their networks."""
        # Through Keras's own setter, so that it tracks the bodies.
        keras.Model.__setattr__(self, "bodies", dict(bodies))
        self.__dict__.update(bodies=FixedParts(bodies), torsos=FixedParts(torsos))

    def _users_parts(self) -> Iterator[tuple[keras.Layer, States]]:
        """Each of the user's bodies and torsos, with an input for it."""
        for name, body in self.bodies.items():
            yield body, bodies.select(self.example()[0], self.networks[name].observation_keys)
        for name, torso in self.torsos.items():
            width = max(tower.torso_width for tower in towers_in(self.networks[name]))
            yield torso, tf.zeros([1, width])

    def _make_parts(self, spaces: Spaces) -> None:
        """Keras files and format 1's checkpoints depend on the order in which these are made."""
        self.check_spaces(spaces)
        if hasattr(self, "seeds"):
            # Keras keeps the parts from that attempt, and would save them in the new ones' place.
            raise InputError("An earlier attempt to build this agent failed. Make a new agent.")
        config = self.config
        if spaces.actions.mixed and not self.mixes_actions:
            raise InputError(
                f"{type(self).__name__} cannot mix choices and amounts, as {spaces.action} does. "
                "Try PPO or SAC, or for a log IQL."
            )
        self.spaces, before = spaces, set(vars(self))
        self.factory = NetworkFactory(
            config, spaces, self.bodies, self.torsos, self.observation_keys
        )
        self.seeds = SeedStream(config.seed)
        self.preprocessor = Preprocessor(
            spaces, config.normalize_observations, config.observation_clip
        )
        self.reward_moments = RunningMoments([], "rewards")
        # Hindsight learns from rewards that the environment may never have given.
        relabels = getattr(self.batch_spec(), "hindsight_goals", 0)
        normalizes = config.normalize_rewards and not relabels
        self.scale_rewards = RewardScaler(
            self.reward_moments, normalizes, config.reward_clip, config.reward_scale
        )
        with bodies.seeded(config.seed):
            networks = {network.name: network for network in self.build_networks()}
        # A closure, so that Keras does not track the networks a second time.
        self._networks = lambda: dict(networks)
        names = [name for name, network in networks.items() if network.has_body]
        if unknown := sorted((self.bodies.keys() | self.torsos.keys()) - set(names)):
            raise InputError(f"Expected bodies and torsos for any of {names}, got {unknown}.")
        for name, network in networks.items():
            if not network.built:
                raise InputError(f"build_networks must call its {name} once, as on `example()`.")
            optimizers.attach(network, optimizers.from_settings(config, name), self.clock)
        share = config.weight_averaging
        self.weight_average = WeightAverage(networks.values(), share) if share else None
        self._part_names = tuple(name for name in vars(self) if name not in before)
