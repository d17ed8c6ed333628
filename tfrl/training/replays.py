"""An agent's replay, and the log that it may draw a share of each batch from."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfrl.batches.experience import DETOUR, Experience
from tfrl.batches.specs import ReplaySpec, RolloutSpec
from tfrl.envs.compiled.simulator import Simulator
from tfrl.envs.goals import Goals, require_goals
from tfrl.envs.python.bridge import Bridge
from tfrl.errors import InputError
from tfrl.ops import distributions, noise
from tfrl.replay.frames import Stack, find_stack
from tfrl.replay.replay import Batch, LogReplay, Replay, SamplingSettings
from tfrl.replay.storage import Storage
from tfrl.runtime import control
from tfrl.runtime.buffer import within
from tfrl.spaces.leaves import is_image
from tfrl.spaces.spaces import MASK, Observation, Spaces
from tfrl.training.collectors import extras_of
from tfrl.training.learner import Learner, State

# Below this many bytes, an image's column is not worth storing frame by frame.
_SMALL_COLUMN = 2**24
_PROBING_STEPS = 8

# Some observations, and those that followed them.
_Pairs = tuple[Observation, Observation]


class Replays:
    """The replay and the log outlive a loop, so a new environment or `compile` keeps them."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self.replay: Replay | None = None
        self.log: LogReplay | None = None

    @property
    def spec(self) -> ReplaySpec:
        spec = self._learner.batch_spec()
        if isinstance(spec, RolloutSpec):
            raise InputError(
                f"{type(self._learner).__name__} learns from its own rollouts, so it needs an "
                "environment and cannot use a dataset."
            )
        return spec

    @property
    def state(self) -> State:
        of_log = within("log", self.log.sampler_state) if self.log else {}
        return {**(within("replay", self.replay.state) if self.replay else {}), **of_log}

    def open(self, envs: Simulator | Bridge) -> Replay:
        return self._replay_for(envs.num_envs, lambda: _probe(envs))

    def fill(self, steps: Experience) -> None:
        config = self._learner.config
        self.require_learnable_from_log()
        if config.dataset_share:
            self.log = self.make_log(steps, self.spec)
            return
        inside = np.flatnonzero(~np.asarray(steps.ended))[:64]
        pairs = control.take((steps.observation, steps.next_observation), inside)
        lanes = self.replay.storage.lanes if self.replay else config.num_envs
        self._replay_for(lanes, lambda: pairs).fill(steps)

    def make_log(self, steps: Experience, spec: ReplaySpec) -> LogReplay:
        self.require_learnable_from_log()
        return LogReplay(self._learner.spaces, steps, spec, self._settings)

    def written(self) -> tf.Tensor:
        """The steps that count towards the warm-up."""
        logged = self.log.size if self.log else 0
        return logged + (self.replay.written() if self.replay else 0)

    def sample(self, goals: Goals | None) -> Batch:
        def draw() -> Batch:
            seed, shares = self._learner.seeds.next(), self._shares()
            if len(shares) == 1:
                return shares[0][0].sample(seed, shares[0][1], goals)
            seeds = noise.fork(seed)
            parts = [each.sample(seeds[i], size, goals) for i, (each, size) in enumerate(shares)]
            return tf.nest.map_structure(lambda *columns: tf.concat(columns, axis=0), *parts)

        return draw() if goals and not goals.in_graph else control.fused(draw)

    def report(self, batch: Batch, errors: tf.Tensor | None) -> None:
        first = 0
        for replay, size in self._shares():
            rows = slice(first, first := first + size)
            part = tf.nest.map_structure(lambda column, rows=rows: column[rows], batch)
            replay.report(part, None if errors is None else errors[rows])

    def _settings(self) -> SamplingSettings:
        config, clock = self._learner.config, self._learner.clock
        exponent = getattr(self.spec, "importance_exponent", 0.0)
        # An algorithm's own batch spec may hold a number in place of the setting.
        if exponent is getattr(config, "importance_exponent", None):
            is_adjustable = "importance_exponent" in config.adjustable()
            exponent = clock.current("importance_exponent") if is_adjustable else exponent
        return SamplingSettings(clock.current("gamma", tf.float64), exponent)

    def _shares(self) -> list[tuple[Replay, int]]:
        """Where a batch's rows come from, and how many."""
        size = self.spec.size
        logged = round(size * self._learner.config.dataset_share)
        shares = [(self.replay, size - logged), (self.log, logged)]
        return [(replay, rows) for replay, rows in shares if replay and rows]

    def require_learnable_from_log(self) -> None:
        name = type(self._learner).__name__
        if self._learner.cost_limits:
            raise InputError("`cost_limits` reads an environment's info, and a dataset has none.")
        if extras := ", ".join(name for name in extras_of(self._learner) if name != DETOUR):
            raise InputError(f"{name} records {extras} as it acts, which a dataset does not hold.")
        if keys := ", ".join(f"info[{key!r}]" for key in self.spec.info):
            raise InputError(f"{name} learns from {keys}, which a dataset does not hold.")

    def _replay_for(self, lanes: int, probe: Callable[[], _Pairs]) -> Replay:
        """The replay, with a lane for each of `lanes` environments and all the steps it had."""
        config, spaces, old = self._learner.config, self._learner.spaces, self.replay
        if old and old.storage.lanes == lanes:
            return old
        if config.replay_capacity < lanes * config.rollout_steps:
            raise InputError("`replay_capacity` must be at least `num_envs` times `rollout_steps`.")
        if getattr(self.spec, "hindsight_goals", 0):
            require_goals(spaces)
        storage = Storage(
            spaces,
            config.replay_capacity,
            lanes,
            extras=extras_of(self._learner),
            info=self.spec.info,
            stacks=old.storage.stacks if old else _stacks(spaces, config.replay_capacity, probe),
            most_steps=config.rollout_steps,
        )
        replay = Replay(storage, self.spec, self._settings)
        if old:
            replay.copy_from(old.storage)
        self.replay = replay
        return replay


def _stacks(spaces: Spaces, capacity: int, probe: Callable[[], _Pairs]) -> dict[str, Stack]:
    images = [
        name
        for name, leaf in spaces.leaves.items()
        if is_image(leaf) and capacity * math.prod(leaf.shape) > _SMALL_COLUMN
    ]
    seen, reached = probe() if images else ({}, {})
    return {name: find_stack(np.asarray(seen[name]), np.asarray(reached[name])) for name in images}


def _probe(envs: Simulator | Bridge) -> _Pairs:
    """A few random steps. The environments must be reset afterwards."""
    codec, rows, pairs = envs.spaces.actions, envs.num_envs, []
    seeds = noise.split(tf.constant(0, tf.int64), _PROBING_STEPS)
    world, seen = envs.reset(seeds[0]) if isinstance(envs, Simulator) else (None, envs.reset(0))
    for seed in seeds:
        action = noise.uniform(noise.split(seed, rows), codec.width, -1.0, 1.0)
        if codec.choices:
            logits, amounts = tf.split(action, [sum(codec.choices), codec.amounts], axis=-1)
            choices = distributions.Categorical(logits, codec.choices, seen.get(MASK)).mode()
            action = tf.concat([tf.cast(choices, tf.float32), amounts], axis=-1)
        if isinstance(envs, Simulator):
            world, outcome = envs.step(world, codec.to_env(action), seed)
        else:
            outcome = envs.step(tf.nest.map_structure(np.asarray, codec.to_env(action)))
        pairs.append(control.take((seen, outcome.next_observation), np.flatnonzero(outcome.valid)))
        seen = outcome.observation
    return tf.nest.map_structure(lambda *steps: np.concatenate(steps), *pairs)
