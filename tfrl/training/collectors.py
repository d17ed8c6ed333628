"""Acting in environments to make rollouts: inside the graph, or from Python over the bridge."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.batches.experience import Decision, Experience, experience_specs
from tfrl.envs import checks
from tfrl.envs.compiled.simulator import Simulator
from tfrl.envs.info import InfoMetrics, InfoTracker, with_keys
from tfrl.envs.players.pgx_games import Match
from tfrl.envs.python.bridge import Bridge, StepResult
from tfrl.errors import InputError
from tfrl.ops import noise
from tfrl.runtime import control
from tfrl.runtime.buffer import Buffer, widened
from tfrl.spaces.leaves import Nested
from tfrl.spaces.spaces import Observation
from tfrl.training.episode_log import EpisodeLog
from tfrl.training.learner import Learner, State
from tfrl.training.metrics import GraphInfoTracker

# A key of `info` that none of this many episodes has given is taken for a mistake.
_EPISODES_TO_GIVE_A_KEY = 10


class _Carried(NamedTuple):
    """The episodes in progress."""

    world: Nested
    observation: Observation
    memory: tf.Tensor


def extras_of(learner: Learner) -> dict[str, tf.TensorSpec]:
    """The specs of one row of what acting records."""
    specs = learner.spaces.specs(1).items()
    observation = {name: tf.ones(spec.shape, spec.dtype) for name, spec in specs}
    memory, seeds = tf.zeros([1, learner.exploration_size]), tf.zeros([1], tf.int64)
    extras = learner.explore(observation, memory, seeds).extras
    return {name: tf.TensorSpec(value.shape[1:], value.dtype) for name, value in extras.items()}


def _experience(
    observation: Observation, decision: Decision, outcome: StepResult, keys: Sequence[str]
) -> Experience:
    """`keys` name the last columns of the outcome's info."""
    info: tf.Tensor = outcome.info
    return Experience(
        observation,
        decision.action,
        outcome.reward,
        outcome.terminated,
        outcome.truncated,
        outcome.next_observation,
        outcome.valid,
        dict(decision.extras),
        {key: tf.cast(info[:, 0, at], tf.float32) for at, key in enumerate(keys, -len(keys))},
    )


class GraphCollector:
    """Steps a `Simulator` in a `tf.while_loop`, `steps` times for each rollout.

    With a `quota`, a rollout starts afresh, stops once each environment has finished that many
    episodes, and is padded.
    """

    def __init__(
        self, learner: Learner, simulator: Simulator, steps: int, quota: int | None
    ) -> None:
        self._learner, self._simulator, self._steps, self._quota = learner, simulator, steps, quota
        self._keys = keys = learner.batch_spec().info
        self._has_network = isinstance(env := simulator.env, Match) and env.opponent is not None
        simulator.require_info(f"{type(learner).__name__} learns from", keys)
        self.specs = experience_specs(learner.spaces, simulator.num_envs, extras_of(learner), keys)
        self._carried = tf.nest.map_structure(
            Buffer, self._kept(self._start(tf.constant(0, tf.int64)))
        )
        self.info: GraphInfoTracker | None = None
        self.episode_log: EpisodeLog | None = None

    def retrace(self) -> None:
        """It has no graph but the loop's."""

    def track_info(self, info_metrics: InfoMetrics) -> None:
        simulator = self._simulator
        simulator.track_info(with_keys(info_metrics, self._keys))
        logged = simulator.info_metrics[: len(simulator.info_metrics) - len(self._keys)]
        self.info = GraphInfoTracker(logged, simulator.num_envs) if logged else None

    @property
    def state(self) -> State:
        return ({"info": self.info.tally} if self.info else {}) | {
            f"{field}/{index}": buffer
            for field, part in self._carried._asdict().items()
            for index, buffer in enumerate(tf.nest.flatten(part))
        }

    def restart(self) -> None:
        self._store(self._start(self._learner.seeds.next()))
        if self.info:
            self.info.drop()

    def gather(self) -> list[np.ndarray]:
        return []

    def rollout(self, _: Sequence[tf.Tensor]) -> Experience:
        learner, rows = self._learner, self._simulator.num_envs
        steps, quota = self._steps, self._quota
        if quota:
            self.restart()
        seeds = noise.split(learner.seeds.next(), steps)

        def act(time: tf.Tensor, carried: _Carried, ends: tf.Tensor) -> tuple[_Carried, Experience]:
            policy_seed, env_seed = noise.fork(seeds[time])
            world, seen, memory = carried
            decision = learner.explore(seen, memory, noise.split(policy_seed, rows))
            action = learner.spaces.actions.to_env(decision.action)
            step = functools.partial(self._simulator.step, world, action, env_seed)
            # An opponent's network may suffer by XLA as the agent's own does.
            world, outcome = step() if self._has_network else control.fused(step)
            taken = _experience(seen, decision, outcome, self._keys)
            if self.info:
                counted = taken.ended & (ends < quota) if quota else taken.ended
                of_episodes = self.info.add(outcome.info, counted)
                if self.episode_log:
                    self.episode_log.info.scatter_nd_update(time[None, None], of_episodes[None])
            if decision.state is not None:
                memory = tf.where(taken.ended[:, None], 0.0, decision.state)
            return _Carried(world, outcome.observation, memory), taken

        def step(time: tf.Tensor, carried: _Carried, ends: tf.Tensor, arrays: Experience) -> Nested:
            carried, taken = act(time, carried, ends)
            arrays = tf.nest.map_structure(
                lambda array, values: array.write(time, tf.cast(values, array.dtype)), arrays, taken
            )
            return time + 1, carried, ends + tf.cast(taken.ended, tf.int32), arrays

        def unfinished(time: tf.Tensor, _: _Carried, ends: tf.Tensor, __: Experience) -> tf.Tensor:
            return (time < steps) & tf.reduce_any(ends < quota) if quota else time < steps

        def stack(array: tf.TensorArray, spec: tf.TensorSpec) -> tf.Tensor:
            return tf.cast(tf.ensure_shape(array.stack(), [steps, *spec.shape]), spec.dtype)

        arrays = tf.nest.map_structure(
            lambda spec: tf.TensorArray(widened(spec.dtype), steps, element_shape=spec.shape),
            self.specs,
        )
        carried = tf.nest.map_structure(Buffer.read, self._carried)
        carried = carried._replace(
            observation=self._simulator.spaces.with_mask(carried.observation)
        )
        start = (tf.constant(0), carried, tf.zeros([rows], tf.int32), arrays)
        _, carried, _, arrays = tf.while_loop(unfinished, step, start, parallel_iterations=1)
        self._store(carried)
        return tf.nest.map_structure(stack, arrays, self.specs)

    def _start(self, seed: tf.Tensor) -> _Carried:
        memory = tf.zeros([self._simulator.num_envs, self._learner.exploration_size])
        return _Carried(*self._simulator.reset(seed), memory)

    def _store(self, carried: _Carried) -> None:
        tf.nest.map_structure(Buffer.write, self._carried, self._kept(carried))

    def _kept(self, carried: _Carried) -> _Carried:
        names = self._simulator.spaces.given.specs()
        return carried._replace(observation={name: carried.observation[name] for name in names})


class BridgeCollector:
    """Steps Gymnasium environments on the calling thread, with one compiled call to act."""

    def __init__(self, learner: Learner, bridge: Bridge, steps: int, quota: int | None) -> None:
        self._learner, self._bridge, self._steps, self._quota = learner, bridge, steps, quota
        self._keys = keys = learner.batch_spec().info
        self._never_given, self._episodes = np.ones(len(keys), bool), 0
        self.specs = experience_specs(learner.spaces, bridge.num_envs, extras_of(learner), keys)
        self.state: State = {}
        self.episode_log: EpisodeLog | None = None
        self._names = sorted(self.specs.observation)
        self._layouts = [
            ((steps, *spec.shape), spec.dtype.as_numpy_dtype)
            for spec in tf.nest.flatten(self.specs)
        ]
        self.retrace()

    def retrace(self) -> None:
        self._act = self._learner.execution.compile(self._choose)

    def track_info(self, info_metrics: InfoMetrics) -> None:
        self._tracked = with_keys(info_metrics, self._keys)
        self._bridge.track_info(self._tracked)
        self.info = InfoTracker(info_metrics, self._bridge.num_envs)

    def restart(self) -> None:
        self.info.drop()
        if self._keys:  # Scoring may have borrowed the bridge, and made it read other keys.
            self._bridge.track_info(self._tracked)
        self._observation = self._bridge.reset(int(self._learner.seeds.next()) % 2**31)
        size = self._learner.exploration_size
        self._memory = [np.zeros((self._bridge.num_envs, size), np.float32)] if size else []

    def gather(self) -> list[np.ndarray]:
        """A rollout's arrays, in the order of `tf.nest.flatten`. `rollout` joins them."""
        quota, finished = self._quota, np.zeros(self._bridge.num_envs, int)
        if quota:
            self.restart()
        codec = self._learner.spaces.actions
        columns = [np.zeros(shape, dtype) for shape, dtype in self._layouts]
        log = self.episode_log
        of_episodes = np.zeros(log.info.shape if log else ())
        for time in range(self._steps):
            seen = [self._observation[name] for name in self._names]
            action, *more = self._act(*seen, *self._memory)
            parts, more = dict(zip(codec.leaves, more, strict=False)), more[len(codec.leaves) :]
            memory, extras = more[: len(self._memory)], more[len(self._memory) :]
            outcome = self._bridge.step(codec.unflatten(parts))
            reached = [outcome.next_observation[name] for name in self._names]
            flags = (outcome.reward, outcome.terminated, outcome.truncated)
            info = self._info_values(outcome) if self._keys else ()
            row = (*seen, action, *flags, *reached, outcome.valid, *extras, *info)
            for column, values in zip(columns, row, strict=True):
                column[time] = values
            self._observation, ended = outcome.observation, outcome.terminated | outcome.truncated
            self._memory = [each * (outcome.valid & ~ended)[:, None] for each in memory]
            if self._bridge.replaces_workers:
                self.info.drop(outcome.lost)
                ended &= outcome.valid
            if quota and time == self._steps - 1:
                ended |= outcome.valid  # The rollout's last row cuts an episode that goes on.
            values = self.info.add(outcome.info, ended & (finished < quota) if quota else ended)
            if log:
                of_episodes[time] = values
            if quota and (finished := finished + ended).min() >= quota:
                break
        if log:
            log.info.assign(of_episodes)
        if self._episodes >= _EPISODES_TO_GIVE_A_KEY:
            self.require_info()
        return columns

    def require_info(self) -> None:
        """Raise if the algorithm learns from a key of info that no step has given."""
        for key in itertools.compress(self._keys, self._never_given):
            reason = ", for `cost_limits`," * (key in self._learner.cost_limits)
            raise InputError(
                f"{type(self._learner).__name__} learns{reason} from info[{key!r}], which no step "
                "has given as a number. If the name is right, give it at every step, as 0 where "
                "nothing happened."
            )

    def rollout(self, gathered: Sequence[tf.Tensor]) -> Experience:
        return tf.nest.pack_sequence_as(self.specs, list(gathered))

    def _info_values(self, outcome: StepResult) -> np.ndarray:
        """[keys, environments]."""
        self._episodes += int(np.count_nonzero(outcome.terminated | outcome.truncated))
        if outcome.info is None:
            return np.zeros((len(self._keys), self._bridge.num_envs))
        values, given = outcome.info[..., -len(self._keys) :].transpose(1, 2, 0)
        self._never_given &= ~given.any(axis=1)
        for key, column in zip(self._keys, values, strict=True):
            checks.require_finite(f"info[{key!r}]", column)
        return values

    def _choose(self, *arrays: tf.Tensor) -> list[tf.Tensor]:
        learner, rows, codec = self._learner, self._bridge.num_envs, self._learner.spaces.actions
        observation = dict(zip(self._names, arrays, strict=False))
        memory = arrays[-1] if learner.exploration_size else tf.zeros([rows, 0])
        seeds = control.fused(lambda: learner.seeds.rows(rows))
        decision = learner.explore(observation, memory, seeds)
        return [
            decision.action,
            *codec.flatten(codec.to_env(decision.action)).values(),
            *([decision.state] if learner.exploration_size else []),
            *tf.nest.flatten(dict(decision.extras)),
        ]
