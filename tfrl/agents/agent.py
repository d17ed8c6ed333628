"""What every agent is: a Keras model that builds from spaces, acts, and is saved whole."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from tfrl.agents import optimizers
from tfrl.agents.blueprint import Blueprint
from tfrl.agents.config import AgentConfig
from tfrl.envs.making import Env, spaces_of
from tfrl.envs.spaces import MASK, Observation, Spaces
from tfrl.errors import DivergedError, InputError
from tfrl.networks.network import Network
from tfrl.networks.normalizers import Preprocessor, RunningMoments
from tfrl.networks.seeds import SeedStream
from tfrl.serving import export, litert
from tfrl.serving.live_policy import Controller, LivePolicy
from tfrl.training import evaluation
from tfrl.training.loop import Loop
from tfrl.training.session import Session

FORMAT_VERSION = 1


class Decision(NamedTuple):
    """A batch of actions in the policy's units, with what else the policy can say."""

    action: tf.Tensor
    state: tf.Tensor | None = None
    probabilities: tf.Tensor | None = None


class Agent(keras.Model):
    """The base of all agents. Keyword arguments are the fields of the agent's `config_class`.

    `bodies` maps a network's name to the user's own Keras model, which takes the place of the
    layers that see the observation alone.

    An algorithm defines `build_networks`, `decide` and `train_step`. Its family gives `make_loop`.
    """

    config_class: ClassVar[type[AgentConfig]] = AgentConfig
    # Whether `decide` uses its seeds, so that there is a `sample` signature.
    stochastic: ClassVar[bool] = True
    config: Any
    built: bool

    def __init__(
        self,
        *,
        bodies: Mapping[str, keras.Model] | None = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name=name or type(self).__name__.lower())
        self.config = self.config_class.from_dict(settings)
        self.bodies = dict(bodies or {})
        self._session = Session()
        self._controller = Controller(self)
        self.compile()

    # What an algorithm defines.

    def build_networks(self) -> Sequence[Network]:
        """Make the networks, each as the attribute of its name. Return those that learn."""
        raise NotImplementedError

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        """Act on raw observations: greedily, or with noise from one seed for each row."""
        raise NotImplementedError

    def make_loop(self, source: Any) -> Loop:
        """Open what `fit` was given, `adopt` its spaces, and return a loop over it."""
        raise NotImplementedError

    def updates_per_step(self, network: str) -> float:
        """How often a network's optimizer steps, for each step that `fit` counts."""
        return 1.0

    @property
    def state_size(self) -> int:
        """The width of a recurrent policy's state."""
        return 0

    @property
    def exploration_size(self) -> int:
        return self.state_size

    def explore(
        self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Act in training. `state` is [N, exploration_size], and zero at an episode's start."""
        decision = self.decide(observation, state, seeds)
        return decision.action, state if decision.state is None else decision.state

    # What an algorithm builds on.

    def states(self, observation: Observation) -> Any:
        return self.preprocessor.states(observation)

    def policy_inputs(self, observation: Observation) -> Any:
        """The states, with the action mask beside them if there is one."""
        states = self.states(observation)
        return (states, observation[MASK]) if self.spaces.masked else states

    def choose(self, policy: Any, seeds: tf.Tensor | None) -> Decision:
        """The mode of a distribution over actions, or with `seeds` a sample."""
        if seeds is not None:
            return Decision(policy.sample(seeds))
        probabilities = policy.parameters() if self.spaces.actions.discrete else None
        return Decision(policy.mode(), probabilities=probabilities)

    def scale_rewards(self, rewards: tf.Tensor) -> tf.Tensor:
        if self.config.normalize_rewards:
            rewards = tf.math.divide_no_nan(rewards, self.reward_moments.root_mean_square())
            rewards = tf.clip_by_value(rewards, -self.config.reward_clip, self.config.reward_clip)
        return rewards * self.config.reward_scale

    def prime_reward_scale(self, reward_signal: tf.Tensor, valid: tf.Tensor) -> None:
        if self.config.normalize_rewards:
            self.reward_moments.prime(reward_signal, valid)

    def update_statistics(
        self, observation: Observation, reward_signal: tf.Tensor, valid: tf.Tensor
    ) -> None:
        self.preprocessor.update(observation, valid)
        if self.config.normalize_rewards:
            self.reward_moments.update(reward_signal, valid)

    def example(self) -> tuple[Any, tf.Tensor]:
        """States and encoded actions for one row, to build networks on."""
        specs = self.spaces.specs(1).items()
        observation = {name: tf.zeros(spec.shape, spec.dtype) for name, spec in specs}
        return self.states(observation), tf.zeros([1, self.spaces.actions.width])

    # Building and compiling.

    def adopt(self, spaces: Spaces) -> None:
        """Build for `spaces`, or check that they are the ones that the agent was built for."""
        if self.built:
            self.spaces.check_same(spaces)
        else:
            self.build(spaces)

    def build(self, env: Any) -> None:
        """Build for an environment, or for a pair (observation space, action space)."""
        if self.built:
            raise InputError("The agent is already built.")
        config = self.config
        self.spaces: Spaces = spaces_of(env)
        self.blueprint = Blueprint(config, self.spaces, self.bodies)
        self.seeds = SeedStream(config.seed)
        self.preprocessor = Preprocessor(
            self.spaces, config.normalize_observations, config.observation_clip
        )
        self.reward_moments = RunningMoments([], "rewards")
        self._network_names = [network.name for network in self.build_networks()]
        names = [name for name, network in self.networks.items() if network.has_body]
        if unknown := sorted(self.bodies.keys() - names):
            raise InputError(f"Expected bodies for any of {names}, got {unknown}.")
        for name, network in self.networks.items():
            optimizers.attach(
                network, optimizers.from_settings(config, name, self.updates_per_step(name))
            )
        self.built = True
        self.compile(self._session.optimizer_choice, **self._session.execution)

    @property
    def networks(self) -> dict[str, Network]:
        """The networks that have an optimizer, by name."""
        return {name: getattr(self, name) for name in self._network_names}

    def compile(
        self, optimizer: Any = None, *, jit_compile: bool | str = True, run_eagerly: bool = False
    ) -> None:
        """Optional. `optimizer` is cloned for each network, or is a dict by network name.

        Networks that get none keep the one that they have.
        """
        execution = {
            "jit_compile": bool(jit_compile) and not run_eagerly,
            "run_eagerly": run_eagerly,
        }
        self._session.configure(optimizer, execution)
        first = None
        if self.built:
            for name, chosen in optimizers.chosen_for(list(self.networks), optimizer).items():
                optimizers.attach(self.networks[name], chosen)
            first = next(iter(self.networks.values())).optimizer
        super().compile(optimizer=first, **execution)

    # What a user calls.

    def fit(
        self,
        x: Any,
        *,
        steps: int,
        epochs: int = 1,
        validation_data: Env | None = None,
        validation_episodes: int = 10,
        validation_freq: int = 1,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        initial_epoch: int = 0,
        verbose: int | str = "auto",
    ) -> keras.callbacks.History:
        """Learn from an environment or a dataset, going on from any earlier call.

        `steps` counts environment steps, or updates on a dataset. It is split over the epochs
        and rounded up to whole rollouts, of which an epoch has at least one. `validation_data`
        is an environment, in which greedy episodes give `val_return`.
        """
        validation = (validation_data, validation_episodes, validation_freq)
        with self._session.fitting(
            self, x, steps, range(initial_epoch, epochs), validation, callbacks or []
        ) as arguments:
            return super().fit(**arguments, verbose=verbose)

    def prepare(self, x: Any) -> Loop:
        """Open what `fit` will be given and build for it, so that any mistake shows now."""
        return self._session.open(self, x)

    def make_train_function(self, force: bool = False) -> None:
        self.train_function = self._session.pacer.train_function

    def evaluate(
        self,
        x: Env,
        *,
        episodes: int = 10,
        seed: int = evaluation.SCORING_SEED,
        sample: bool = False,
        return_dict: bool = False,
        verbose: int | str = 0,
    ) -> float | dict[str, float]:
        """The mean return in Gymnasium, or a dict of "return", "return_std" and "length"."""
        scores = evaluation.score(self.policy(sample), x, episodes, seed)
        return scores if return_dict else scores["return"]

    def predict(
        self,
        x: Any,
        state: Any = None,
        action_mask: Any = None,
        *,
        batch_size: int = 1024,
        verbose: int | str = 0,
    ) -> Any:
        """Greedy actions for a batch of raw observations; with memory, (actions, new state)."""
        return self._controller.predict(x, state, action_mask, batch_size)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The greedy action for one observation. Memory is kept until `reset_state`."""
        return self._controller.act(observation, action_mask)

    def reset_state(self) -> None:
        self._controller.reset()

    def policy(self, sample: bool = False) -> LivePolicy:
        """The agent as a function with its SavedModel's inputs and outputs."""
        return self._controller.policy(sample)

    def call(self, observations: Any) -> tf.Tensor:
        inputs = self.spaces.flatten(observations)
        rows = tf.shape(tf.nest.flatten(inputs)[0])[0]
        inputs |= {"state": tf.zeros([rows, self.state_size])}
        inputs |= {MASK: tf.ones([rows, self.spaces.actions.width], tf.bool)}
        return self.serve(inputs)["action"]

    def serve(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """The SavedModel's computation. It samples if `inputs` has a "seed"."""
        decision = self.decide(dict(inputs), inputs.get("state"), inputs.get("seed"))
        outputs = decision._replace(action=self.spaces.actions.to_env(decision.action))._asdict()
        return {name: value for name, value in outputs.items() if value is not None}

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        *,
        score: Mapping[str, Any] | None = None,
    ) -> None:
        """Write a SavedModel folder, or a "litert" file. `score` goes into the description."""
        self.require_built()
        self.check_finite()
        if format == "litert":
            litert.export_litert(self, filepath)
        elif format == "tf_saved_model":
            export.export_saved_model(self, filepath, score)
        else:
            raise InputError(f'format is "tf_saved_model" or "litert", not {format!r}.')

    def require_built(self) -> None:
        if not self.built:
            raise InputError("The agent has no networks yet. Call fit or build first.")

    def check_finite(self) -> None:
        for layer in self.layers:
            if not all(np.isfinite(weight.numpy()).all() for weight in layer.weights):
                step = self._session.steps
                raise DivergedError(f"A weight of {layer.name} is not finite at step {step:,}.")

    # Saving.

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "settings": self.config.to_dict(),
            "bodies": keras.saving.serialize_keras_object(dict(self.bodies)),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        if config["format_version"] > FORMAT_VERSION:
            raise InputError(f"The agent has format {config['format_version']}: update tfrl.")
        restore = keras.saving.deserialize_keras_object
        return cls(
            bodies=restore(config["bodies"]), name=config["name"], **restore(config["settings"])
        )

    def get_build_config(self) -> dict[str, Any] | None:
        return self.spaces.get_config() if self.built else None

    def build_from_config(self, config: dict[str, Any]) -> None:
        self.build(Spaces.from_config(config))

    def get_compile_config(self) -> dict[str, Any]:
        choice = self._session.optimizer_choice
        if self.built:
            choice = {name: network.optimizer for name, network in self.networks.items()}
        return keras.saving.serialize_keras_object({"optimizer": choice, **self._session.execution})

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
