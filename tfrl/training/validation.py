"""Scoring an agent between epochs, on the same episodes each time."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.datasets.dataset import Dataset
from tfrl.dynamics.validation import LogValidation
from tfrl.envs.compiled.simulator import Simulator
from tfrl.envs.compiled.tensor_env import StackedEnv, TensorEnv, episode_seeds
from tfrl.envs.compiled.twins import twin_in
from tfrl.envs.info import InfoMetrics
from tfrl.errors import InputError
from tfrl.networks import backend
from tfrl.runtime import devices
from tfrl.spaces.leaves import Nested
from tfrl.spaces.spaces import Observation
from tfrl.training import evaluation
from tfrl.training.epochs import EpochLogs
from tfrl.training.learner import Learner
from tfrl.training.metrics import GraphInfoTracker


class Validation(keras.callbacks.Callback):
    """Logs val_return, val_return_std and val_length. `others` hear of it as Keras's test."""

    def __init__(
        self,
        play: Callable[[], EpochLogs],
        frequency: int,
        others: Sequence[keras.callbacks.Callback],
    ) -> None:
        super().__init__()
        self._play, self._frequency = play, frequency
        # TensorBoard would plot a test by the optimizer's count. It gets the epoch's logs anyway.
        self._others = [
            each for each in others if not isinstance(each, keras.callbacks.TensorBoard)
        ]

    def on_epoch_end(self, epoch: int, logs: EpochLogs) -> None:
        if (epoch + 1) % self._frequency:
            return
        for callback in self._others:
            callback.on_test_begin()
        scores = self._play()
        for callback in self._others:
            callback.on_test_end(scores)
        logs.update({f"val_{name}": value for name, value in scores.items()})


def validator_on_log(learner: Learner, log: Dataset) -> Callable[[], EpochLogs]:
    if learner.state_size:
        raise InputError("A log as `validation_data` needs a policy without memory.")
    gamma = float(learner.clock.current("gamma", tf.float64))
    validation = LogValidation(learner.spaces, log, gamma)
    return lambda: validation(learner.policy())


class CompiledEpisodes:
    """Plays greedy episodes in one call to the graph: those that `evaluate` would play."""

    def __init__(
        self, learner: Learner, env: TensorEnv, count: int, info_metrics: InfoMetrics
    ) -> None:
        self._longest = env.max_episode_steps or evaluation.LONGEST_EPISODE
        self._learner, self.simulator = learner, Simulator(env, count, self._longest)
        if self.simulator.spaces.masked and not learner.spaces.masked:
            evaluation.warn_of_ignored_mask()
        self.simulator.track_info(info_metrics)
        tracked = self.simulator.info_metrics
        self._info = GraphInfoTracker(tracked, count) if tracked else None
        first = evaluation.VALIDATION_SEED
        seeds = range(first, first + count)
        self._arrays = [np.stack([episode_seeds(seed, self._longest + 1) for seed in seeds], 1)]
        if twin := twin_in(env):
            self._arrays.append(twin.first_states(seeds))
        self._call = learner.execution.compile(self._play)

    @devices.full_precision()
    def __call__(self) -> EpochLogs:
        if self._info:
            self._info.drop()
            self._info.reset()
        returns, lengths = self._call(*self._arrays)
        if not self.simulator.env.max_episode_steps and lengths.max() == self._longest:
            evaluation.warn_of_cut_episodes()
        episodes = pd.DataFrame({"return": returns, "length": lengths})
        return evaluation.summarize(episodes) | (self._info.logs() if self._info else {})

    def _play(self, seeds: tf.Tensor, first: tf.Tensor | None = None) -> list[tf.Tensor]:
        simulator, rows = self.simulator, self.simulator.num_envs

        def step(
            time: tf.Tensor, world: Nested, inputs: Observation, running: tf.Tensor, sums: tf.Tensor
        ) -> Nested:
            outputs = self._learner.serve(inputs)
            world, outcome = simulator.advance(
                world, simulator.spaces.actions.unflatten(outputs), seeds[time + 1]
            )
            gains = tf.stack([outcome.reward, tf.ones_like(outcome.reward)])
            sums += tf.cast(tf.where(running, gains, 0.0), tf.float64)
            if self._info:
                self._info.add(outcome.info, running & (outcome.terminated | outcome.truncated))
            inputs = outcome.observation | {"state": outputs.get("state", inputs["state"])}
            return time + 1, world, inputs, running & ~outcome.terminated, sums

        def unfinished(time: tf.Tensor, *carried: Nested) -> tf.Tensor:
            return (time < self._longest) & tf.reduce_any(carried[2])

        if first is not None and isinstance(simulator.env, StackedEnv):
            first = simulator.env.start_in(first)
        world, seen = simulator.start_in(simulator.env.reset(seeds[0]) if first is None else first)
        inputs = seen | {"state": tf.zeros([rows, self._learner.state_size])}
        start = (0, world, inputs, tf.ones([rows], tf.bool), tf.zeros([2, rows], tf.float64))
        with backend.portable(self._learner):
            return tf.unstack(tf.while_loop(unfinished, step, start, parallel_iterations=1)[-1])
