"""The methods that a user calls on every agent, and those that Keras calls."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, ClassVar, Self, cast

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from gymnasium import Space
from numpy.typing import ArrayLike

from tfrl.agent import adjusting, inspection, keras_files, optimizers, presets, transfer
from tfrl.agent.algorithm import Algorithm
from tfrl.agent.config import AgentConfig
from tfrl.agent.critic_only import require_separate_policy
from tfrl.agent.growth import Learned, require_room_to_grow
from tfrl.agent.linked_optimizer import LinkedOptimizer
from tfrl.agent.optimizers import Choices, OptimizerChoice
from tfrl.datasets import growth
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.identities import SeenEpisodes
from tfrl.datasets.matching import conform
from tfrl.datasets.matching import spaces_of as spaces_of_log
from tfrl.datasets.shards import ShardedDataset
from tfrl.envs import ids
from tfrl.envs.config import EnvConfig
from tfrl.envs.info import SUCCESS, LogInfo, parse_log_info, with_sums
from tfrl.envs.making import Env, central_spaces_of, is_live, open_for_scoring, spaces_of
from tfrl.envs.players.viewpoint import CENTRAL_STATE
from tfrl.envs.task import Task
from tfrl.errors import InputError
from tfrl.migrations import agent_files
from tfrl.networks import backend
from tfrl.runtime import console, keras_archives, private_apis
from tfrl.serving import export, litert, onnx_format
from tfrl.serving.live_policy import Controller, LivePolicy
from tfrl.spaces.labels import LabelledDiscrete
from tfrl.spaces.leaves import Nested
from tfrl.spaces.spaces import MASK, Spaces
from tfrl.training import evaluation
from tfrl.training.clock import Clock
from tfrl.training.epochs import EpochLogs, check_finite
from tfrl.training.execution import Execution, automatic
from tfrl.training.fitting import fitting
from tfrl.training.sources import Source, take_defaults_for
from tfrl.training.trainer import Trainer

_SEEN = "seen_episodes"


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
    _defaulted: frozenset[str] = frozenset()  # The settings that `take_defaults` has chosen.
    _train_function: Callable[[object], EpochLogs] | None = None  # Of the last `fit`.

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
        self.take_parts(bodies or {}, torsos or {})
        self.trainer = Trainer(self)
        self.given_settings = frozenset(settings)
        self.layers_policy = keras.config.dtype_policy().name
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
        implied = {} if self.built else self.config_class.implied_by(settings)
        implied = {k: value for k, value in implied.items() if k not in self.given_settings}
        config = self.config_class.from_dict(vars(self.config) | implied | settings)
        if self._choices.optimizer and (overridden := settings.keys() & optimizers.SETTINGS):
            raise InputError(
                f"The optimizer that compile was given takes the place of `{min(overridden)}`. "
                "Give compile another."
            )
        self.clock.check_schedules(config, self.clock.last_step)
        if self.built and adjusting.adjust(self, config, settings.keys()):
            self.trainer.forget_graphs()
        self.given_settings |= set(settings)
        self._take(config)

    def set_env_attr(self, name: str, value: Any) -> None:
        """Set an attribute in every copy of the environment that trains, also from a callback.

        `value` is plain data, or a Keras schedule of the agent's steps. It is saved and resumed,
        and holds in later `fit` calls. Validation keeps the environment's own value.
        """
        self.trainer.set_env_attr(name, value)

    def get_env_attr(self, name: str) -> Any:
        """An attribute of the environment that trains, from which a resumed curriculum goes on."""
        return self.trainer.get_env_attr(name)

    def take_defaults(self, defaults: Mapping[str, Any]) -> None:
        """Before the agent trains: these values, for the settings that have none chosen yet."""
        settled = self.given_settings | self._defaulted
        unchosen = {k: value for k, value in defaults.items() if k not in settled}
        self._take(self.config_class.from_dict(vars(self.config) | unchosen))
        self._defaulted |= set(unchosen)

    def settings_in_force(self) -> dict[str, Any]:
        """The settings as JSON holds them, with the optimizers and rates that the networks have."""
        self.require_built()
        cast(LinkedOptimizer, self.optimizer).synchronize()
        return optimizers.settings_in_force(self.networks, self.config)

    def __setattr__(self, name: str, value: Any) -> None:
        adjusting.refuse_if_ignored(self, name, value)
        super().__setattr__(name, value)

    def build(self, env: Env | Spaces | tuple[Space, Space]) -> None:
        """Build for an environment, or for a pair (observation space, action space)."""
        if self.built:
            raise InputError("The agent is already built.")
        if isinstance(env, Dataset):
            raise InputError("`build` takes an environment or spaces. On a log, `fit` builds.")
        backend.require_supported()
        task, described = self.task, env
        if not (isinstance(env, Spaces | tuple) or is_live(env)):
            with contextlib.closing(open_for_scoring(env, 1)) as bridge:
                described = bridge.spaces
                if isinstance(env, EnvConfig):
                    task = task.moved_to(env, bridge, task.info_metrics)
                take_defaults_for(self, bridge)
        hidden = self.config.critic_only
        if getattr(self.config, "central_critic", False):
            described, hidden = central_spaces_of(env), (*hidden, CENTRAL_STATE)
        with backend.dtype_policy(self.layers_policy):
            try:
                spaces = spaces_of(described).with_critic_only(hidden)
                if defaults := self.config_class.defaults_in(spaces):
                    self.take_defaults(defaults)
                self._make_parts(spaces)
                if hidden:
                    require_separate_policy(self)
            except BaseException:
                self.task = dataclasses.replace(self.task, spaces=None)
                raise
        if not isinstance(env, Spaces):
            self.task = dataclasses.replace(task, spaces=self.spaces, has_own_bounds=True)
        self.built = True
        self.compile(jit_compile=self._choices.jit_compile, run_eagerly=self._choices.run_eagerly)

    def make_room_for(self, dataset: Dataset) -> None:
        """Build for a log, or grow by its new labels and gaps. What was learned is kept."""
        least = getattr(self.config, "least_label_count", 0)
        kinds = {"is_new": not self.built, "has_bodies": bool(self.bodies or self.torsos)}
        spaces = (
            growth.with_room_for(self.spaces, dataset) if self.built else spaces_of_log(dataset)
        )
        if any(isinstance(leaf, LabelledDiscrete) for leaf in spaces.leaves.values()):
            conformed = conform(dataset, spaces)
            spaces = growth.with_common_labels(spaces, conformed, least, **kinds)
            if int(self.clock.updates) and not isinstance(dataset, ShardedDataset):
                growth.warn_of_absent_labels(spaces, conformed)
        if not self.built:
            self.build(spaces)
        elif spaces.get_config() != self.spaces.get_config():
            self._grow(spaces, dataset)

    def _grow(self, spaces: Spaces, dataset: Dataset) -> None:
        conform(dataset, spaces)  # A log that will be refused must change nothing.
        require_room_to_grow(self, spaces)
        has_steps = self.trainer.replays.replay or self.trainer.replays.log
        if has_steps and spaces.masked and spaces.actions.choices != self.spaces.actions.choices:
            raise InputError(
                "The log has new actions, which the masks in the agent's replay lack. Save the "
                "agent and load it, which leaves the replay behind."
            )
        learned = Learned.of(self)
        private_apis.remove_parts(self, self._part_names)
        self.built = False
        self.build(spaces)
        learned.give_to(self)
        self._controllers.cache_clear()
        # The optimizers are new, and so is their decay.
        self.clock.restart({"decay_steps"})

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
        how = Execution(xla=bool(jit_compile) and self.built and not run_eagerly)
        if how.xla and jit_compile == "auto":
            how = automatic(self, self._users_parts(), self._second_order)
        self._choices, self._fusing = choices, how.fusing
        super().compile(optimizer=None, jit_compile=how.xla, run_eagerly=run_eagerly)
        self.optimizer = LinkedOptimizer(list(self.networks.values())) if self.built else None
        # Keras has just dropped it, and a callback may compile in the middle of `fit`.
        self.make_train_function()
        self.trainer.forget_graphs()

    @property
    def execution(self) -> Execution:
        return Execution(self.run_eagerly, self.jit_compile, self._fusing and not self.jit_compile)

    def fit(
        self,
        x: Source,
        *,
        steps: int,
        epochs: int = 1,
        validation_data: Env | Dataset | None = None,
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
        is an environment, in which greedy episodes give `val_return`, or a held-out log, from which
        that is estimated. `log_info` names keys of the environment's `info`, whose sums over an
        episode are logged as `info_KEY`. A callback's `on_episodes_end(episodes)` gets a DataFrame
        of those that ended in each batch of steps.
        """
        if self.built and self.optimizer is None:  # `build` refused what `compile` was given.
            self.compile(jit_compile=self._choices.jit_compile, run_eagerly=self.run_eagerly)
        metrics = with_sums(parse_log_info(log_info), self.cost_limits)
        wanted = range(initial_epoch, epochs)
        validation = (validation_data, validation_episodes, validation_freq)
        private_apis.forget_restored_epoch(self)
        call = fitting(self.trainer, x, steps, wanted, validation, list(callbacks or ()), metrics)
        with call as (schedule, callbacks):
            # The small grids of JAX's suites are meant for dense layers.
            if not str(self.task.env.env).startswith(ids.JAX_SUITES):
                self.factory.warn_of_flat_images()
            self._train_function = schedule.train_function
            history = super().fit(
                **schedule.fit_arguments(), callbacks=callbacks, verbose=console.verbosity(verbose)
            )
        for prefix in ("", "val_"):
            # Epochs before the first `is_success` logged no rate, and History left no gaps.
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
        source = other if isinstance(other, Agent) else keras_archives.read_agent(other)
        source.require_built()
        transfer.init_from(self, source, self.given_settings)
        self.trainer.inherit(source.trainer)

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
        log_info = log_info if return_dict else ()
        played = self.episodes(x, episodes=episodes, seed=seed, sample=sample, log_info=log_info)
        scores = evaluation.summarize(played)
        return scores if return_dict else scores["return"]

    def episodes(
        self,
        x: Env,
        episodes: int = 100,
        *,
        seed: int = evaluation.SCORING_SEED,
        sample: bool = False,
        log_info: LogInfo | None = None,
    ) -> pd.DataFrame:
        """The episodes that `evaluate` plays, each as a row. Row i is seeded with `seed` + i.

        The columns are "return", "length", any "success", and those of `log_info`, by default as
        in the last `fit`. Against an opponent, there are "seat" and "outcome" too.
        """
        metrics = self.task.info_metrics if log_info is None else parse_log_info(log_info)
        policy, env = self.policy(sample), self.task.resolve(x)
        with self.trainer.ignoring_changes():
            return self.trainer.scorer.play(policy, env, episodes, seed, metrics)

    def predict(
        self,
        x: Nested,
        state: ArrayLike | None = None,
        action_mask: Nested = None,
        *,
        batch_size: int = 1024,
        verbose: int | str = 0,
    ) -> Any:
        """Greedy actions for a batch of raw observations; with memory, (actions, new state).

        A DataFrame of the log's own columns is answered by one of its action columns.
        """
        return self._controller.predict(x, state, action_mask, batch_size)

    def act(self, observation: Nested, action_mask: Nested = None, *, sample: bool = False) -> Any:
        """The greedy action for one observation, or a sample. Memory lasts until `reset_state`.

        A dict of the log's own columns is answered by one of its action columns.
        """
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
        action_mask: Nested = None,
    ) -> np.ndarray:
        """The discounted return that the critic expects, [B], in the environment's rewards."""
        return inspection.value(self, self._controller.inputs(observations, state, action_mask))

    def q_values(
        self,
        observations: Nested,
        actions: ArrayLike | None = None,
        state: ArrayLike | None = None,
        action_mask: Nested = None,
    ) -> np.ndarray:
        """The same after each of `actions`, [B], or else after every choice, [B, choices]."""
        inputs = self._controller.inputs(observations, state, action_mask)
        return inspection.q_values(self, inputs, actions)

    def log_probability(
        self,
        observations: Nested,
        actions: ArrayLike,
        state: ArrayLike | None = None,
        action_mask: Nested = None,
    ) -> np.ndarray:
        """Of sampling `actions`, [B]. For a Box it is a density, in the environment's units."""
        inputs = self._controller.inputs(observations, state, action_mask, for_critic=False)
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

    def retrace_policies(self) -> None:
        """Have `act`, `predict` and `policy` read the settings and the layers' options anew."""
        self._controller.retrace()

    @property
    def full_state_size(self) -> int:
        """The width of the state that `value` reads: the policy's, and any critic's memory."""
        return self.state_size

    def require_built(self) -> None:
        if not self.built:
            raise InputError("The agent has no networks yet. Call fit or build first.")

    def portable(self) -> contextlib.AbstractContextManager[None]:
        """Inside this block the networks compute as they do in an export."""
        return backend.portable(self)

    # What Keras calls.

    def call(self, observations: Nested) -> tf.Tensor:
        inputs = self.spaces.acting.flatten(observations)
        rows = tf.shape(tf.nest.flatten(inputs)[0])[0]
        inputs |= {"state": tf.zeros([rows, self.state_size])}
        inputs |= {MASK: tf.ones([rows, self.spaces.actions.mask_width], tf.bool)}
        return self.spaces.actions.unflatten(self.serve(inputs))

    def make_train_function(self, force: bool = False) -> None:
        self.train_function = self._train_function

    def get_config(self) -> dict[str, Any]:
        attributes = self.trainer.env_attributes.to_dict(shared=True)
        return keras_files.config_of(self) | {"env_attrs": attributes}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        agent = keras_files.from_config(cls, config)
        agent.trainer.env_attributes.load(config.get("env_attrs", {}))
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
        store[_SEEN] = self.trainer.seen.ids

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        stored = {key: np.array(store[key]) for key in list(store.keys())}
        for name, counter in self.clock.state.items():
            counter.assign(stored.pop(name, agent_files.CLOCK_OF_FORMAT_1[name]))
        self.trainer.seen = SeenEpisodes(stored.pop(_SEEN, SeenEpisodes().ids))
        super().load_own_variables(stored)

    @property
    def _controller(self) -> Controller:
        """One for each kind of masking, since an agent that gains masks gains an input."""
        return self._controllers(self.built and (self.spaces.masked, self.spaces.mask_observed))

    def _take(self, config: AgentConfig) -> None:
        self._config = config
        self.clock.take_settings(config)
