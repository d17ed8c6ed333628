"""Acting in a simulator, inside the graph, to make rollouts."""

from typing import Any

import tensorflow as tf

from tfrl.data.experience import Experience, experience_specs
from tfrl.envs.spaces import Observation
from tfrl.ops import noise
from tfrl.training.learner import Learner, accelerated
from tfrl.training.simulators import Simulator


class Collector:
    """Keeps episodes in progress between rollouts, in variables."""

    def __init__(self, learner: Learner, simulator: Simulator) -> None:
        self._learner, self.simulator = learner, simulator
        self._act = self._choose if simulator.in_graph else accelerated(self._choose, learner)
        self._carried: Any = None

    @property
    def variables(self) -> list[tf.Variable]:
        return tf.nest.flatten(self._carried)

    def restart(self, seed: tf.Tensor) -> None:
        """Drop the episodes in progress and start new ones. Called eagerly."""
        with self.simulator.reporting_errors():
            start = self._start(seed)
        if self._carried is None:
            self._carried = tf.nest.map_structure(lambda x: tf.Variable(x, trainable=False), start)
        self._store(start)

    def rollout(self, steps: int) -> Experience:
        """The next `steps` steps of every environment, [steps, N]."""
        carried = tf.nest.map_structure(tf.convert_to_tensor, self._carried)
        carried, rollout = self._play(carried, steps, None)
        self._store(carried)
        return rollout

    def episodes(self, count: int, longest: int) -> Experience:
        """At least `count` new whole episodes of at most `longest` steps, padded, [T, N]."""
        each = -(-count // self.simulator.num_envs)
        steps = each * min(longest, self.simulator.time_limit or longest)
        _, rollout = self._play(self._start(self._learner.seeds.next()), steps, each)
        finished = tf.cumsum(tf.cast(rollout.ended & rollout.valid, tf.int32), exclusive=True)
        last_row = tf.equal(tf.range(steps), steps - 1)[:, None]
        return rollout._replace(
            valid=rollout.valid & (finished < each), truncated=rollout.truncated | last_row
        )

    def _start(self, seed: tf.Tensor) -> Any:
        rows = self.simulator.num_envs
        memory = tf.zeros([rows, self._learner.exploration_size])
        return *self.simulator.reset(seed), memory, tf.ones([rows], tf.bool)

    def _store(self, carried: Any) -> None:
        tf.nest.map_structure(lambda variable, x: variable.assign(x), self._carried, carried)

    def _choose(
        self, observation: Observation, memory: tf.Tensor, fresh: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        policy_seed, env_seed, next_seed = noise.fork(seed, 3)
        seeds = noise.split(policy_seed, self.simulator.num_envs)
        memory = tf.where(fresh[:, None], 0.0, memory)
        action, memory = self._learner.explore(observation, memory, seeds)
        return action, self._learner.spaces.actions.to_env(action), memory, env_seed, next_seed

    def _play(self, carried: Any, steps: int, quota: int | None) -> tuple[Any, Experience]:
        """Take `steps` steps, or stop once every environment has finished `quota` episodes."""
        specs = experience_specs(self._learner.spaces, self.simulator.num_envs)

        def step(
            time: tf.Tensor, seed: tf.Tensor, carried: Any, finished: Any, arrays: Any
        ) -> tuple[Any, ...]:
            world, observation, memory, fresh = carried
            action, env_action, memory, env_seed, seed = self._act(observation, memory, fresh, seed)
            world, outcome = self.simulator.step(world, env_action, env_seed)
            taken = Experience(
                _known(observation, specs.observation),
                action,
                outcome.reward,
                outcome.terminated,
                outcome.truncated,
                _known(outcome.next_observation, specs.observation),
                outcome.valid,
            )
            arrays = tf.nest.map_structure(lambda array, x: array.write(time, x), arrays, taken)
            if quota:
                finished += tf.cast(taken.ended, tf.int32)
            if memory.shape[1]:
                fresh = taken.ended | ~taken.valid
            return time + 1, seed, (world, outcome.observation, memory, fresh), finished, arrays

        def unfinished(time: tf.Tensor, _: Any, __: Any, finished: Any, ___: Any) -> tf.Tensor:
            return (time < steps) & tf.reduce_any(finished < quota) if quota else time < steps

        arrays = tf.nest.map_structure(
            lambda spec: tf.TensorArray(spec.dtype, steps, element_shape=spec.shape), specs
        )
        finished = tf.zeros([self.simulator.num_envs], tf.int32)
        start = (tf.constant(0), self._learner.seeds.next(), carried, finished, arrays)
        _, _, carried, _, arrays = tf.while_loop(unfinished, step, start, parallel_iterations=1)
        return carried, tf.nest.map_structure(
            lambda array, spec: tf.ensure_shape(array.stack(), [steps, *spec.shape]), arrays, specs
        )


def _known(observation: Observation, specs: Observation) -> Observation:
    """Leave out an action mask that the agent was not built with."""
    return {name: observation[name] for name in specs}
