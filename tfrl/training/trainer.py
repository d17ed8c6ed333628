"""What an agent keeps between `fit` calls: its loop, replay, opponents and seen episodes."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
import tensorflow as tf

from tfrl.datasets.dataset import Dataset
from tfrl.datasets.identities import SeenEpisodes, identify
from tfrl.datasets.shards import ShardedDataset
from tfrl.envs.config import EnvConfig
from tfrl.envs.info import InfoMetrics
from tfrl.envs.making import Env, as_config, users_object
from tfrl.errors import InputError
from tfrl.migrations.agent_files import recover_clock
from tfrl.networks import backend
from tfrl.runtime.snapshots import Snapshot
from tfrl.training import edits
from tfrl.training.checkpoint_file import UNTRAINED
from tfrl.training.env_attributes import EnvAttributes
from tfrl.training.fingerprint import fingerprint, of_recipe, of_weights
from tfrl.training.learner import Learner
from tfrl.training.loop import Loop
from tfrl.training.online import OnlineLoop
from tfrl.training.replays import Replays
from tfrl.training.scoring import Scorer
from tfrl.training.self_play import SelfPlay
from tfrl.training.sources import Source, fit_normalizers, open_loop, steps_of


class Trainer:
    """Keeps one loop for as long as nothing that it read has changed, so nothing is traced twice.

    Attributes:
        filled_from: The fingerprint of the dataset that `fill_replay` was last given.
        logs_episodes: Whether a callback of the present `fit` call reads each episode.
        seen: The logged episodes that the weights owe something to. A .keras file holds them.
        source_is_stale: Whether the source must be opened again before the next epoch.
    """

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.replays, self.env_attributes = Replays(learner), EnvAttributes()
        self._self_play = functools.cache(lambda: SelfPlay(learner))
        self.scorer = Scorer(learner, self._loop_in, self._with_own_attributes)
        self.loop: Loop | None = None
        self.filled_from: str | None = None
        self.seen = SeenEpisodes()
        self.logs_episodes = self.source_is_stale = self._graphs_are_stale = False
        # What the loop has open, or None once it is closed.
        self._source: Source | None = None
        self._source_seen: Snapshot | None = None
        self._agent_seen: list[object] = []
        # Lists that the environment has added to as it ran. They are its records, not its settings.
        self._records: list[object] = []
        self._inherited: list[str] = []

    @property
    def steps(self) -> int:
        return int(self.loop.steps) if self.loop else 0

    def origin(self) -> list[str]:
        """Digests of where the weights came from, or none if the agent trained in this process."""
        if self.steps:
            return []
        if self.learner.clock.is_untrained():
            return self._inherited or UNTRAINED
        return self._inherited or [of_weights(self.learner)]

    def inherit(self, source: "Trainer") -> None:
        """Note that the agent has taken the weights of the one that `source` trains."""
        recipe = [of_recipe(source.learner)] if source.steps else []
        self._inherited = [of_weights(source.learner), *recipe]
        self.seen = self.seen.including(source.seen.ids)
        self._self_play.cache_clear()
        self.forget_graphs()

    def open(self, source: Source) -> Loop:
        """The loop that learns from `source`. Making it builds the agent, and shows any mistake."""
        backend.require_supported()
        if self.learner.clock.updates < 0:
            recover_clock(self.learner)
        if not isinstance(source, Dataset | tf.data.Dataset):
            source = self.learner.task.resolve(source, training=True)
        else:
            self.env_attributes.refuse_unused()
        if self.loop is None or self._source is None:
            return self._reopen(source, is_edited=True)
        self._notice_edits(source, within_epoch=False)
        if self._graphs_are_stale or self.source_is_stale:
            return self._reopen(source, self.source_is_stale)
        self._source = source
        if isinstance(self.loop, OnlineLoop):
            self.env_attributes.drop_outdated(self.loop, is_new=False)
        if users_object(source) is not None:
            self.loop.restart()
        return self.loop

    def close(self) -> None:
        """Release the environments. The next `fit` opens its own."""
        self._source = None
        if self.loop:
            self.loop.close()

    def fill_replay(self, dataset: Dataset) -> None:
        self.replays.fill(steps := steps_of(self.learner, dataset))
        fit_normalizers(self.learner, steps)
        if self.loop and self.replays.log:
            self.loop.retrace()
        self.filled_from = fingerprint(dataset)
        self.note_seen(dataset)

    def note_seen(self, dataset: Dataset) -> None:
        self.seen = self.seen.including(_episodes_in(dataset))

    def set_env_attr(self, name: str, value: object) -> None:
        clock = self.learner.clock
        if (in_fit := bool(clock.last_step)) and not isinstance(self.loop, OnlineLoop):
            raise InputError("set_env_attr is for training in an environment, not on a dataset.")
        with self.ignoring_changes():
            self.env_attributes.set(name, value, int(clock.steps), self._usable_loop, in_fit)
        if self.learner.weight_average and not in_fit:
            self.learner.weight_average.restart()

    def get_env_attr(self, name: str) -> Any:
        return self.env_attributes.get(name, int(self.learner.clock.steps), self._usable_loop)

    def restore_env_attributes(self, stored: Mapping[str, Any]) -> None:
        """Put a checkpoint's in force, in a loop like the one that it was written in."""
        attributes, loop = self.env_attributes, self._open_loop
        if loop is None or stored == attributes.to_dict():
            return
        has_others = attributes.values.keys() - stored.keys()
        with self.ignoring_changes():
            if has_others:
                attributes.give_back(loop)
            attributes.load(stored)
            if has_others or loop.has_twin:
                self._go_on_in_new_loop(is_edited=False)
            else:
                attributes.give_all(loop, int(self.learner.clock.steps))

    def take_as_task(self, loop: OnlineLoop, info_metrics: InfoMetrics) -> None:
        """Log `info_metrics` in `loop`, and record that the agent learns in its environment."""
        loop.track_info(info_metrics)
        loop.log_episodes(self.logs_episodes)
        task = self.learner.task.moved_to(cast(Env, self._source), loop.envs, info_metrics)
        self.learner.task = dataclasses.replace(task, has_own_bounds=True)

    def forget_graphs(self) -> None:
        """The loop is made anew before its next update."""
        self._graphs_are_stale = True
        self.scorer.forget()
        self.learner.retrace_policies()

    def retrace_in_place(self) -> None:
        """Answer `forget_graphs` with a new trace alone, so that the episodes go on as they are."""
        if self.loop and self._graphs_are_stale:
            self.loop.retrace()
            if isinstance(self.loop, OnlineLoop):
                self.loop.collector.retrace()
            self._graphs_are_stale = False

    def remember(self, within_epoch: bool = False) -> None:
        """Count edits from here on. What an environment does to itself as it runs is no edit."""
        earlier = self._source_seen
        if earlier is None or isinstance(self.loop, OnlineLoop):
            seen = edits.snapshot_of(self._source, self._records)
            if earlier and not self.source_is_stale and (grown := seen.grown_since(earlier)):
                self._records += grown
                seen = edits.snapshot_of(self._source, self._records)
            self._source_seen = seen
        if not within_epoch:
            self._agent_seen = edits.traced_values(self.learner)

    @contextlib.contextmanager
    def ignoring_changes(self) -> Iterator[None]:
        """What tfrl or other copies change in the environment inside this block is no edit."""
        source = self._source if isinstance(self.loop, OnlineLoop) else None
        if source is not None:
            self._notice_edits(source, within_epoch=True)
        yield
        if source is not None:
            self.remember(within_epoch=True)

    def follow_edits(self, within_epoch: bool) -> Loop | None:
        """A new loop that goes on with the epoch, if a callback has outdated the old one.

        Reopening cuts episodes short, so copies that Python steps wait for the epoch's end.
        """
        old, source = self.loop, self._source
        if old is None or source is None:
            return None
        self._notice_edits(source, within_epoch)
        is_due = self.source_is_stale and (old.in_graph or not within_epoch)
        if not (is_due or self._graphs_are_stale):
            return None
        return self._go_on_in_new_loop(self.source_is_stale)

    @property
    def _open_loop(self) -> OnlineLoop | None:
        return self.loop if isinstance(self.loop, OnlineLoop) and self._source is not None else None

    @property
    def _usable_loop(self) -> OnlineLoop | None:
        """After an error, the environments may have been left in the middle of a step."""
        return self._open_loop if self.learner.clock.last_step or not self.source_is_stale else None

    def _with_own_attributes(self, shares_copies: bool) -> contextlib.AbstractContextManager[None]:
        return self.env_attributes.withdrawn(self._open_loop, shares_copies)

    def _go_on_in_new_loop(self, is_edited: bool) -> Loop:
        old, new = cast(Loop, self.loop), self._reopen(cast(Source, self._source), is_edited)
        new.metrics.continue_from(old.metrics)
        if isinstance(new, OnlineLoop) and isinstance(old, OnlineLoop):
            self.take_as_task(new, old.info_metrics)
        return new

    def _notice_edits(self, source: Source, within_epoch: bool) -> None:
        # A whole log, or every layer, is too much to go through after each batch.
        if isinstance(self.loop, OnlineLoop) or not within_epoch:
            self.source_is_stale |= edits.snapshot_of(source, self._records) != self._source_seen
        if self.env_attributes and isinstance(self.loop, OnlineLoop) and self.loop.has_twin:
            self.source_is_stale = True
        if not within_epoch and edits.traced_values(self.learner) != self._agent_seen:
            self.forget_graphs()

    def _reopen(self, source: Source, is_edited: bool) -> Loop:
        # First, since the old environment and the new may be one device.
        self.close()
        loop = open_loop(self.learner, source, self.replays, self._self_play)
        is_first_log = isinstance(source, Dataset) and not self.steps
        if is_first_log and (defaults := self.learner.config_class.defaults_on(source)):
            self.learner.take_defaults(defaults)
        if self.env_attributes and isinstance(loop, OnlineLoop):
            loop = self._with_attributes(loop, cast(Env, source), is_edited)
        loop.steps.assign(self.steps)
        if self.source_is_stale and self.learner.weight_average:
            self.learner.weight_average.restart()
        if is_edited and self.learner.calibration:
            self.learner.calibration.restart(inherit=self._has_mostly_seen(source))
        self.loop, self._source, self._source_seen = loop, source, None
        self._graphs_are_stale = self.source_is_stale = False
        self._records = []
        loop.restart()
        self.remember()
        return loop

    def _has_mostly_seen(self, source: Source) -> bool:
        return isinstance(source, Dataset) and self.seen.unseen(_episodes_in(source)).mean() <= 0.5

    def _with_attributes(self, loop: OnlineLoop, env: Env, is_edited: bool) -> OnlineLoop:
        try:
            if is_edited:
                self.env_attributes.drop_outdated(loop, is_new=True)
            if self.env_attributes and loop.has_twin:
                # A twin has only the equations of the original, and not its attributes.
                original = dataclasses.replace(as_config(env), twin=False)
                loop = cast(
                    OnlineLoop, open_loop(self.learner, original, self.replays, self._self_play)
                )
            self.env_attributes.give_all(loop, int(self.learner.clock.steps))
        except BaseException:
            loop.close()
            raise
        return loop

    def _loop_in(self, env: Env) -> OnlineLoop | None:
        source = self._source
        is_open = False
        if (own := users_object(env)) is not None:
            is_open = own is users_object(source)
        elif isinstance(env, EnvConfig) and isinstance(source, EnvConfig):
            is_open = edits.snapshot_of(env) == edits.snapshot_of(source)
        return self.loop if is_open and isinstance(self.loop, OnlineLoop) else None


def _episodes_in(dataset: Dataset) -> np.ndarray:
    return dataset.seen.ids if isinstance(dataset, ShardedDataset) else identify(dataset)
