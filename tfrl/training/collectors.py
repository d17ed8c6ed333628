"""Acting in environments to make rollouts: inside the graph, or from Python over the bridge."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.data.experience import Experience, experience_specs
from tfrl.envs.bridge import Bridge, Outcome
from tfrl.envs.simulator import Simulator
from tfrl.envs.spaces import Observation
from tfrl.ops import noise
from tfrl.training.learner import Learner, compiled


@dataclasses.dataclass(frozen=True)
class Extent:
    """A rollout's size: `steps` of each environment, going on from the rollout before.

    With `episodes` it starts afresh, stops once each environment has finished that many, and is
    padded to `steps`.
    """

    steps: int
    episodes: int | None = None


def _experience(observation: Observation, action: Any, outcome: Outcome) -> Experience:
    return Experience(
        observation,
        action,
        outcome.reward,
        outcome.terminated,
        outcome.truncated,
        outcome.next_observation,
        outcome.valid,
    )


class GraphCollector:
    """Steps a `Simulator` in a `tf.while_loop`. Episodes in progress are kept in variables."""

    def __init__(self, learner: Learner, simulator: Simulator, extent: Extent) -> None:
        self._learner, self._simulator, self._extent = learner, simulator, extent
        start = self._start(tf.constant(0, tf.int64))
        self._carried = tf.nest.map_structure(lambda x: tf.Variable(x, trainable=False), start)
        self.variables = tf.nest.flatten(self._carried)

    def restart(self) -> None:
        self._store(self._start(self._learner.seeds.next()))

    def collect(self) -> Experience:
        learner, rows = self._learner, self._simulator.num_envs
        steps, quota = self._extent.steps, self._extent.episodes
        if quota:
            self.restart()
        seeds = noise.split(learner.seeds.next(), steps)

        def step(time: tf.Tensor, carried: Any, finished: Any, arrays: Any) -> tuple[Any, ...]:
            world, observation, memory = carried
            policy_seed, env_seed = noise.fork(seeds[time])
            action, memory = learner.explore(observation, memory, noise.split(policy_seed, rows))
            env_action = learner.spaces.actions.to_env(action)
            world, outcome = self._simulator.step(world, env_action, env_seed)
            taken = _experience(observation, action, outcome)
            arrays = tf.nest.map_structure(lambda array, x: array.write(time, x), arrays, taken)
            carried = world, outcome.observation, tf.where(taken.ended[:, None], 0.0, memory)
            return time + 1, carried, finished + tf.cast(taken.ended, tf.int32), arrays

        def unfinished(time: tf.Tensor, _: Any, finished: tf.Tensor, __: Any) -> tf.Tensor:
            return (time < steps) & tf.reduce_any(finished < quota) if quota else time < steps

        specs = experience_specs(learner.spaces, rows)
        arrays = tf.nest.map_structure(
            lambda spec: tf.TensorArray(spec.dtype, steps, element_shape=spec.shape), specs
        )
        carried = tf.nest.map_structure(tf.convert_to_tensor, self._carried)
        start = (tf.constant(0), carried, tf.zeros([rows], tf.int32), arrays)
        _, carried, _, arrays = tf.while_loop(unfinished, step, start, parallel_iterations=1)
        self._store(carried)
        return tf.nest.map_structure(
            lambda array, spec: tf.ensure_shape(array.stack(), [steps, *spec.shape]), arrays, specs
        )

    def _start(self, seed: tf.Tensor) -> Any:
        memory = tf.zeros([self._simulator.num_envs, self._learner.exploration_size])
        return *self._simulator.reset(seed), memory

    def _store(self, carried: Any) -> None:
        tf.nest.map_structure(lambda variable, x: variable.assign(x), self._carried, carried)


class BridgeCollector:
    """Steps Gymnasium environments on the calling thread, with one compiled call to act."""

    def __init__(self, learner: Learner, bridge: Bridge, extent: Extent) -> None:
        self._learner, self._bridge, self._extent = learner, bridge, extent
        self._specs = experience_specs(learner.spaces, bridge.num_envs)
        self._names = sorted(self._specs.observation)
        self._layouts = [
            ((extent.steps, *spec.shape), spec.dtype.as_numpy_dtype)
            for spec in tf.nest.flatten(self._specs)
        ]
        self._act = compiled(self._choose, learner)
        self._next_seed = compiled(lambda: [learner.seeds.next()], learner)
        self.variables: list[tf.Variable] = []

    def restart(self) -> None:
        self._observation = self._bridge.reset(int(self._next_seed()[0]) % 2**31)
        size = self._learner.exploration_size
        self._memory = [np.zeros((self._bridge.num_envs, size), np.float32)] if size else []

    def collect(self) -> list[np.ndarray]:
        """A rollout's arrays, in the order of `tf.nest.flatten`. `assemble` joins them."""
        quota, finished = self._extent.episodes, np.zeros(self._bridge.num_envs, int)
        if quota:
            self.restart()
        columns = [np.zeros(shape, dtype) for shape, dtype in self._layouts]
        for time in range(self._extent.steps):
            seen = [self._observation[name] for name in self._names]
            action, env_action, *memory = self._act(*seen, *self._memory)
            outcome = self._bridge.step(env_action)
            reached = [outcome.next_observation[name] for name in self._names]
            flags = (outcome.reward, outcome.terminated, outcome.truncated)
            row = (*seen, action, *flags, *reached, outcome.valid)
            for column, values in zip(columns, row, strict=True):
                column[time] = values
            self._observation, ended = outcome.observation, outcome.terminated | outcome.truncated
            self._memory = [each * (outcome.valid & ~ended)[:, None] for each in memory]
            finished += ended
            if quota and finished.min() >= quota:
                break
        return columns

    def assemble(self, columns: Any) -> Experience:
        return tf.nest.pack_sequence_as(self._specs, list(columns))

    def _choose(self, *arrays: tf.Tensor) -> list[tf.Tensor]:
        learner, rows = self._learner, self._bridge.num_envs
        observation = dict(zip(self._names, arrays, strict=False))
        memory = arrays[-1] if learner.exploration_size else tf.zeros([rows, 0])
        action, memory = learner.explore(observation, memory, learner.seeds.rows(rows))
        chosen = [action, learner.spaces.actions.to_env(action)]
        return [*chosen, memory] if learner.exploration_size else chosen
