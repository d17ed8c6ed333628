"""Scoring an agent beside its training, in `evaluate` and in validation."""

import contextlib
import warnings
from collections.abc import Callable

import pandas as pd

from tfrl.envs import ids
from tfrl.envs.config import EnvConfig
from tfrl.envs.info import InfoMetrics
from tfrl.envs.making import Env, compiled_form, open_for_scoring, users_object
from tfrl.envs.players.opening import SeatBridge
from tfrl.envs.players.seats import SELF
from tfrl.envs.players.teams import TeamBridge
from tfrl.envs.python.bridge import Bridge
from tfrl.envs.task import Task, states_wrappers
from tfrl.runtime.snapshots import Snapshot
from tfrl.training import edits, evaluation
from tfrl.training.epochs import EpochLogs
from tfrl.training.learner import Learner
from tfrl.training.online import OnlineLoop
from tfrl.training.self_play import SelfPlay
from tfrl.training.validation import CompiledEpisodes


class Scorer:
    """Takes care of a device that can be open only once, and keeps validation's graph.

    `loop_in` gives the loop that trains in an environment, if one has it open. Each `env` has been
    through the task's `resolve`. Inside `with_own_attributes`, what a score shares with that loop
    is as it was before `set_env_attr`. Its argument says whether the score is in the loop's copies.
    """

    def __init__(
        self,
        learner: Learner,
        loop_in: Callable[[Env], OnlineLoop | None],
        with_own_attributes: Callable[[bool], contextlib.AbstractContextManager[None]],
    ) -> None:
        self._learner, self._loop_in = learner, loop_in
        self._with_own_attributes = with_own_attributes
        self.forget()

    def forget(self) -> None:
        self._compiled: CompiledEpisodes | None = None
        self._compiled_for: tuple[Snapshot, int, InfoMetrics] | None = None
        self._borrows_from: OnlineLoop | None = None

    def play(
        self, policy: evaluation.Policy, env: Env, episodes: int, seed: int, metrics: InfoMetrics
    ) -> pd.DataFrame:
        loop = self._loop_in(env)
        is_live = users_object(env) is not None
        borrows = loop and (is_live or loop is self._borrows_from)
        if not borrows and (bridge := self._open_copies(env, episodes, loop)):
            with contextlib.closing(bridge):
                self._learner.task.require_fit(bridge, states_wrappers(env))
                return evaluation.play(policy, bridge, episodes, seed, info_metrics=metrics)
        # The score comes from the environment that trains, whose episodes then start again.
        assert loop is not None
        assert isinstance(loop.envs, Bridge)
        if is_live:
            played = evaluation.play_in_copies(policy, env, episodes, seed, metrics)
        else:
            with self._with_own_attributes(True):
                played = evaluation.play(policy, loop.envs, episodes, seed, info_metrics=metrics)
            loop.envs.track_info(loop.info_metrics)
        loop.restart()
        return played

    def task_in(self, env: Env, metrics: InfoMetrics) -> Task:
        """The agent's task with `env` as its environment, if the agent fits that."""
        with contextlib.closing(open_for_scoring(env, 1)) as bridge:
            self._learner.task.require_fit(bridge, states_wrappers(env))
            return self._learner.task.moved_to(env, bridge, metrics)

    def validator(
        self, env: Env, count: int, metrics: InfoMetrics, self_play: SelfPlay | None
    ) -> Callable[[], EpochLogs]:
        """A function that plays the validation's episodes. Any mistake shows now."""
        learner, loop, is_live = self._learner, self._loop_in(env), users_object(env) is not None
        # Making an environment only to look at it could open a device a second time.
        is_device = loop and not loop.in_graph and _may_be_a_device(env)
        compiles = not (learner.execution.eager or is_device) and self._compile(env, count, metrics)
        if not (compiles or loop):
            self.task_in(env, metrics)

        def play() -> EpochLogs:
            if not (compiles and (episodes := self._compile(env, count, metrics))):
                seed = evaluation.VALIDATION_SEED
                rating = self._rating(env, self_play)
                played = self.play(learner.policy(), env, count, seed, metrics)
                return evaluation.summarize(played) | rating
            scores = episodes()
            # Tracing runs the environment's own code, whose changes are no edits.
            self._compiled_for = edits.snapshot_of(env), count, metrics
            return scores

        def play_as_made() -> EpochLogs:
            # Scores on a curriculum's changing levels could not be compared.
            with self._with_own_attributes(is_live and bool(self._loop_in(env))):
                return play()

        return play_as_made

    def _rating(self, env: Env, own: SelfPlay | None) -> EpochLogs:
        """If the agent trains against itself, and `env` asks for no other opponent."""
        if not (own and isinstance(env, EnvConfig) and env.opponent in (None, SELF)):
            return {}
        with contextlib.closing(open_for_scoring(env, evaluation.MOST_ENVS)) as bridge:
            if isinstance(bridge, SeatBridge) and bridge.table.asked == SELF:
                return own.ladder.rate(bridge)
        return {}

    def _open_copies(self, env: Env, episodes: int, loop: OnlineLoop | None) -> Bridge | None:
        """Copies of `env` to score in, or None if it is a device that `loop` is holding."""
        is_single = self._learner.config.num_envs == 1 and _may_be_a_device(env)
        width = 1 if is_single and not loop else evaluation.width_for(env, episodes)
        try:
            return open_for_scoring(env, width)
        except Exception as error:
            if not (loop and is_single) or (isinstance(env, EnvConfig) and env.training_wrappers):
                raise
            if isinstance(loop.envs, SeatBridge | TeamBridge):  # Its other players are training's.
                raise
            warnings.warn(
                f"Another copy of the environment cannot be opened ({error}), so scores come "
                "from the one that trains, whose episode is cut for each.",
                stacklevel=1,
            )
            self._borrows_from = loop
            return None

    def _compile(self, env: Env, count: int, metrics: InfoMetrics) -> CompiledEpisodes | None:
        if self._compiled_for != (edits.snapshot_of(env), count, metrics):
            if not (compiled := compiled_form(env)):
                return None
            episodes = CompiledEpisodes(self._learner, compiled, count, metrics)
            self._learner.task.require_fit(episodes.simulator, states_wrappers(env))
            self._compiled, self._compiled_for = episodes, (edits.snapshot_of(env), count, metrics)
        return self._compiled


def _may_be_a_device(env: Env) -> bool:
    return isinstance(env, EnvConfig) and not ids.is_stock(env.env)
