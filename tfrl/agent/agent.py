"""The Keras face of every agent: building, compiling, fitting, acting and saving."""

import contextlib
import dataclasses
import functools
import numbers
import os
import re
import types
import warnings
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf
from gymnasium import Space
from numpy.typing import ArrayLike

from tfrl.agent import inspection, keras_files, optimizers, presets, transfer
from tfrl.agent.algorithm import Algorithm
from tfrl.agent.config import AgentConfig
from tfrl.agent.optimizers import Choices, LinkedOptimizer, OptimizerChoice
from tfrl.datasets.dataset import Dataset
from tfrl.envs import ids
from tfrl.envs.info import SUCCESS, LogInfo, parse_log_info
from tfrl.envs.making import Env, spaces_of
from tfrl.envs.task import Task
from tfrl.errors import InputError
from tfrl.migrations import agent_files
from tfrl.migrations.settings import with_former_values
from tfrl.networks import backend
from tfrl.runtime import console, private_apis
from tfrl.serving import export, litert, onnx_format
from tfrl.serving.live_policy import Controller, LivePolicy
from tfrl.settings import Schedule
from tfrl.spaces.leaves import Nested
from tfrl.spaces.spaces import MASK, Spaces, is_image, looks_like_image
from tfrl.training import evaluation, execution
from tfrl.training.clock import Clock
from tfrl.training.epochs import check_finite
from tfrl.training.sources import Source
from tfrl.training.trainer import Trainer

FORMAT_VERSION = 3


class Agent(Algorithm):
    """The base of all agents. Keyword arguments are the fields of the agent's `config_class`.

    `bodies` maps a network's name to the user's own Keras model, which takes the place of the
    layers that see the observation alone. `torsos` does so for the hidden layers after those,
    which in a critic see the action too.
    """

    built: bool
    # Its name on the command line, which `register` gives it.
    registered_name: ClassVar[str | None] = None
    _second_order = False  # Whether `train_step` differentiates a network twice.

    def __init__(
        self,
        *,
        bodies: Mapping[str, keras.Model] | None = None,
        torsos: Mapping[str, keras.Model] | None = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        backend.require_supported()
        super().__init__(name=name or type(self).__name__.lower(), dtype="float32")
        self.clock = Clock()
        self._take(self.config_class.from_dict(settings))
        self.bodies = dict(bodies or {})
        # Not a dict, which Keras would track: it saves the torsos with their networks.
        self.torsos = types.MappingProxyType(dict(torsos or {}))
        self.trainer = Trainer(self, self._execution, self.policy)
        self._given = frozenset(settings)
        self._layers_policy = keras.config.dtype_policy().name
        self._choices = Choices()
        self._controllers = functools.cache(lambda masking: Controller(self))
        self.task = Task()
        self.compile()

    @classmethod
    def from_preset(cls, env: str, **settings: Any) -> Self:
        """The agent that `apps.train` would make for this environment, with `settings` on top."""
        algo = vars(cls).get("registered_name") or ""
        if env not in presets.tasks(algo):
            known = ", ".join(presets.tasks(algo)) or "no environment"
            message = f"{cls.__name__} has presets for {known}, so {env} gets the defaults."
            warnings.warn(message, stacklevel=2)
        tuned = presets.find(algo, env).items()
        return cls(**{k: v for k, v in tuned if k in cls.config_class.options()} | settings)

    @property
    def config(self) -> Any:
        """The settings. Assigning others is the same as giving the changes to `configure`."""
        return self._config

    @config.setter
    def config(self, config: Any) -> None:
        self.configure(**{k: v for k, v in vars(config).items() if v != getattr(self.config, k)})

    def configure(self, **settings: Any) -> None:
        """Change settings from the next update on, also from a callback.

        Before the agent is built, any can change. Afterwards those that take a schedule can.
        """
        before, config = self.config, self.config_class.from_dict(vars(self.config) | settings)
        changed = [name for name in settings if getattr(config, name) != getattr(before, name)]
        if self.built:
            self._adjust(config, changed)
        self._given |= set(settings)
        self._take(config)

    def __setattr__(self, name: str, value: Any) -> None:
        config = vars(self).get("_config")
        is_setting = config is not None and name in config.options()
        # An algorithm may keep a part of its own under a setting's name, as SAC's temperature is.
        is_plain = isinstance(value, numbers.Number | str | tuple | list | Schedule)
        if is_setting and is_plain and value != getattr(config, name):
            raise InputError(f"To change that setting, call configure({name}={value!r}).")
        super().__setattr__(name, value)

    def build(self, env: Env | Spaces | tuple[Space, Space]) -> None:
        """Build for an environment, or for a pair (observation space, action space)."""
        if self.built:
            raise InputError("The agent is already built.")
        backend.require_supported()
        with backend.dtype_policy(self._layers_policy):
            try:
                self._make_parts(spaces_of(env))
            except BaseException:
                self.task = dataclasses.replace(self.task, spaces=None)
                raise
        if not isinstance(env, Spaces):
            self.task = dataclasses.replace(self.task, has_own_bounds=True)
        self.built = True
        self.compile(jit_compile=self._choices.jit_compile, run_eagerly=self._choices.run_eagerly)

    def compile(
        self,
        optimizer: OptimizerChoice = None,
        *,
        loss: Mapping[str, Any] | None = None,
        metrics: Mapping[str, Any] | None = None,
        jit_compile: bool | str = "auto",
        run_eagerly: bool = False,
    ) -> None:
        """Optional. `loss` and `metrics` are dicts by network name.

        `optimizer` is one too, or is cloned for each network. A network keeps whatever it is not
        given anew. "auto" compiles the loop with XLA unless a network would suffer by it.
        """
        for name, given in (("loss", loss), ("metrics", metrics)):
            if not isinstance(given or {}, Mapping):
                raise InputError(f'`{name}` is a dict by network name, such as {{"critic": ...}}.')
        earlier = self._choices
        choices = Choices(
            earlier.optimizer if optimizer is None else optimizer,
            {**earlier.loss, **(loss or {})},
            {**earlier.metrics, **(metrics or {})},
            jit_compile,
            run_eagerly,
        )
        if self.built:
            choices.apply(self.networks, self.clock)
        self._choices, self._fusing = choices, False
        if jit_compile == "auto" and self.built and not run_eagerly:
            allowed, parts = execution.xla_is_allowed(self), self._users_parts()
            jit_compile = allowed and execution.xla_suits(self, parts, self._second_order)
            self._fusing = allowed and not jit_compile
        xla = bool(jit_compile) and self.built and not run_eagerly
        super().compile(optimizer=None, jit_compile=xla, run_eagerly=run_eagerly)
        self.optimizer = LinkedOptimizer(list(self.networks.values())) if self.built else None
        self.trainer.forget_graphs()

    def fit(
        self,
        x: Source,
        *,
        steps: int,
        epochs: int = 1,
        validation_data: Env | None = None,
        validation_episodes: int = 10,
        validation_freq: int = 1,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        initial_epoch: int = 0,
        log_info: LogInfo | None = None,
        verbose: int | str = "auto",
    ) -> keras.callbacks.History:
        """Learn from an environment or a dataset, going on from any earlier call.

        `steps` counts environment steps, or updates on a dataset. It is split over the epochs
        and rounded up to whole rollouts, of which an epoch has at least one. `validation_data`
        is an environment, in which greedy episodes give `val_return`. `log_info` names keys of the
        environment's `info`, whose sums over an episode are logged as `info_KEY`.
        """
        info_metrics = parse_log_info(log_info)
        validation = (validation_data, validation_episodes, validation_freq)
        private_apis.forget_restored_epoch(self)
        with self.trainer.fitting(
            x, steps, range(initial_epoch, epochs), validation, callbacks or [], info_metrics
        ) as arguments:
            self._warn_of_flat_images()
            history = super().fit(**arguments, verbose=console.verbosity(verbose))
        for prefix in ("", "val_"):
            # Nothing tells of a success rate until an episode has had one.
            if rates := history.history.get(prefix + SUCCESS.name):
                rates[:0] = [np.nan] * (len(history.history[f"{prefix}return"]) - len(rates))
        return history

    def fill_replay(self, dataset: Dataset) -> None:
        """Start the replay from logged transitions. They count towards the warm-up.

        With `dataset_share` they are kept apart, and are never overwritten.
        """
        self.trainer.fill_replay(dataset)

    def init_from(self, other: "Agent | str | os.PathLike[str]") -> None:
        """Take the policy and the normaliser of another agent, or of a .keras file.

        The agent then acts as that one does. A fresh critic first learns alone, for
        `critic_warmup_steps`. From an agent of the same class, every network is taken.
        """
        source = other if isinstance(other, Agent) else keras_files.read_model(other)
        if not isinstance(source, Agent):
            raise InputError(f"{other} holds a {type(source).__name__}, which is no tfrl agent.")
        source.require_built()
        transfer.init_from(self, source, self._given)
        self.trainer.forget_graphs()

    def evaluate(
        self,
        x: Env,
        *,
        episodes: int = 10,
        seed: int = evaluation.SCORING_SEED,
        sample: bool = False,
        return_dict: bool = False,
        log_info: LogInfo | None = None,
        verbose: int | str = 0,
    ) -> float | dict[str, float]:
        """The mean return in Gymnasium, or a dict of "return", "return_std" and "length".

        The dict also holds `log_info`, by default as in the last `fit`. The id that the agent was
        trained on means that environment, with its arguments, limit, wrappers and frame stack.
        """
        metrics = self.task.info_metrics if log_info is None else parse_log_info(log_info)
        policy, env = self.policy(sample), self.task.resolve(x)
        scores = self.trainer.scorer.score(
            policy, env, episodes, seed, metrics if return_dict else ()
        )
        return scores if return_dict else scores["return"]

    def predict(
        self,
        x: Nested,
        state: ArrayLike | None = None,
        action_mask: ArrayLike | None = None,
        *,
        batch_size: int = 1024,
        verbose: int | str = 0,
    ) -> Any:
        """Greedy actions for a batch of raw observations; with memory, (actions, new state)."""
        return self._controller.predict(x, state, action_mask, batch_size)

    def act(
        self, observation: Nested, action_mask: ArrayLike | None = None, *, sample: bool = False
    ) -> Any:
        """The greedy action for one observation, or a sample. Memory lasts until `reset_state`."""
        return self._controller.act(observation, action_mask, sample)

    def reset_state(self) -> None:
        self._controller.reset()

    def policy(self, sample: bool = False) -> LivePolicy:
        """The agent as a function with its SavedModel's inputs and outputs."""
        return self._controller.policy(sample)

    def value(
        self,
        observations: Nested,
        state: ArrayLike | None = None,
        action_mask: ArrayLike | None = None,
    ) -> np.ndarray:
        """The discounted return that the critic expects, [B], in the environment's rewards."""
        return inspection.value(self, self._controller.inputs(observations, state, action_mask))

    def q_values(
        self,
        observations: Nested,
        actions: ArrayLike | None = None,
        state: ArrayLike | None = None,
        action_mask: ArrayLike | None = None,
    ) -> np.ndarray:
        """The same after each of `actions`, [B], or else after every choice, [B, choices]."""
        inputs = self._controller.inputs(observations, state, action_mask)
        return inspection.q_values(self, inputs, actions)

    def log_probability(
        self,
        observations: Nested,
        actions: ArrayLike,
        state: ArrayLike | None = None,
        action_mask: ArrayLike | None = None,
    ) -> np.ndarray:
        """Of sampling `actions`, [B]. For a Box it is a density, in the environment's units."""
        inputs = self._controller.inputs(observations, state, action_mask)
        return inspection.log_probability(self, inputs, actions)

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        *,
        score: Mapping[str, Any] | None = None,
    ) -> None:
        """Write a SavedModel folder, which `score` describes, or a "litert" or "onnx" file."""
        self.require_built()
        check_finite(self, self.trainer.steps)
        if format == "litert":
            litert.export_litert(self, filepath)
        elif format == "onnx":
            onnx_format.export_onnx(self, filepath)
        elif format == "tf_saved_model":
            export.export_saved_model(self, filepath, score)
        else:
            raise InputError(f'`format` is "tf_saved_model", "litert" or "onnx", not {format!r}.')

    def require_built(self) -> None:
        if not self.built:
            raise InputError("The agent has no networks yet. Call fit or build first.")

    def portable(self) -> contextlib.AbstractContextManager[None]:
        """Inside this block the networks compute as they do in an export."""
        return backend.portable(self)

    # What Keras calls.

    def call(self, observations: Nested) -> tf.Tensor:
        inputs = self.spaces.flatten(observations)
        rows = tf.shape(tf.nest.flatten(inputs)[0])[0]
        inputs |= {"state": tf.zeros([rows, self.state_size])}
        inputs |= {MASK: tf.ones([rows, self.spaces.actions.width], tf.bool)}
        return self.spaces.actions.unflatten(self.serve(inputs))

    def make_train_function(self, force: bool = False) -> None:
        self.train_function = self.trainer.schedule.train_function

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "dtype_policy": self._layers_policy,
            "settings": self.config.to_dict(),
            "bodies": keras.saving.serialize_keras_object(dict(self.bodies)),
            "torsos": keras.saving.serialize_keras_object(dict(self.torsos)),
            "environment": self.task.to_dict(),
            "schedule_starts": self.clock.starts,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        if config["format_version"] > FORMAT_VERSION:
            raise InputError(f"The agent has format {config['format_version']}: update tfrl.")
        settings = keras.saving.deserialize_keras_object(with_former_values(config["settings"]))
        with backend.dtype_policy(config.get("dtype_policy", "float32")):
            parts = {
                key: _load_parts(config[key]) for key in ("bodies", "torsos") if config.get(key)
            }
            agent = cls(name=config["name"], **parts, **settings)
        agent.clock.starts = dict(config.get("schedule_starts", {}))
        agent.task = Task.from_dict(agent_files.current_task(config.get("environment", {})))
        return agent

    def get_build_config(self) -> dict[str, Any] | None:
        return self.spaces.get_config() if self.built else None

    def build_from_config(self, config: dict[str, Any]) -> None:
        self.build(Spaces.from_config(config))

    def get_compile_config(self) -> dict[str, Any]:
        choices = self._choices
        if self.built:
            optimizers = {name: network.optimizer for name, network in self.networks.items()}
            choices = dataclasses.replace(choices, optimizer=optimizers)
        return keras.saving.serialize_keras_object(vars(choices))

    def compile_from_config(self, config: dict[str, Any]) -> None:
        config = agent_files.current_compile_config(config)
        self.compile(**keras.saving.deserialize_keras_object(config))

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        super().save_own_variables(store)
        for name, counter in self.clock.state.items():
            store[name] = counter.numpy()

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        stored = {key: np.array(store[key]) for key in list(store.keys())}
        for name, counter in self.clock.state.items():
            counter.assign(stored.pop(name, agent_files.CLOCK_OF_FORMAT_1[name]))
        super().load_own_variables(stored)

    @property
    def _controller(self) -> Controller:
        """An agent that takes on masks has another input from then on."""
        return self._controllers(self.built and (self.spaces.masked, self.spaces.mask_observed))

    def _take(self, config: AgentConfig) -> None:
        self._config = config
        self.clock.take_settings(config)

    def _adjust(self, config: AgentConfig, changed: list[str]) -> None:
        """Make a built agent follow `config`, in which the `changed` settings are new."""
        before = self.config
        if fixed := [name for name in changed if name not in config.adjustable()]:
            raise InputError(
                f"`{fixed[0]}` cannot change once the agent is built. Make a new agent with it, "
                "whose init_from can go on from this one. The settings that can change are "
                f"{', '.join(config.adjustable())}."
            )
        rates = {name: config.learning_rate_of(name) for name in self.networks}
        new_rates = {k: rate for k, rate in rates.items() if rate != before.learning_rate_of(k)}
        self.optimizer.synchronize()
        optimizers.set_rates(self.networks, new_rates)
        self.clock.restart(name for name in changed if callable(getattr(config, name)))

        def is_variable(name: str) -> bool:
            values = getattr(before, name), getattr(config, name)
            return all(isinstance(value, float) and value for value in values)

        # A graph holds its schedules, and leaves out a term whose weight is zero. An algorithm
        # from outside may also have read a number from `config`, and not through `current`.
        in_graph = [name for name in changed if not name.endswith("learning_rate")]
        is_ours = type(self).__module__.startswith("tfrl.")
        if not all(is_ours and is_variable(name) for name in in_graph):
            self.trainer.forget_graphs()

    def _warn_of_flat_images(self) -> None:
        # The small grids of JAX's suites are meant for dense layers.
        if self.bodies or str(self.task.env.env).startswith(ids.JAX_SUITES):
            return
        for name, leaf in self.spaces.leaves.items():
            if looks_like_image(leaf) and not is_image(leaf):
                warnings.warn(
                    f"The {name}, {leaf.dtype} of shape {leaf.shape}, is flattened, with no CNN. "
                    "If it is an image, give it as uint8 from 0 to 255, or give the agent a body.",
                    stacklevel=3,
                )

    def _execution(self) -> execution.Execution:
        xla = self.jit_compile
        return execution.Execution(self.run_eagerly, xla, self._fusing and not xla)


def _load_parts(config: dict[str, Any]) -> dict[str, keras.Model]:
    try:
        return keras.saving.deserialize_keras_object(config)
    except TypeError as error:
        # Keras wraps the first fault once for each model around the layer.
        while isinstance(error.__context__, TypeError):
            error = error.__context__
        cause = re.split(r"Full object config|config=", str(error))[0]
        raise InputError(
            f"A body or torso cannot be loaded. {' '.join(cause.split())} Import the module "
            "that defines it before loading, or give it to load_model in custom_objects."
        ) from error
