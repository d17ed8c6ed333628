"""What an agent keeps between `fit` calls but does not save: its loop and its replay."""

import contextlib
import functools
import numbers
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras

from tfrl.datasets.dataset import Dataset
from tfrl.envs import ids
from tfrl.envs.info import InfoMetrics
from tfrl.envs.making import Env, EnvConfig, compiled_form, is_live, open_for_scoring, spaces_of
from tfrl.envs.python.bridge import Bridge
from tfrl.errors import InputError
from tfrl.migrations.agent_files import recover_clock
from tfrl.networks import backend
from tfrl.training import evaluation
from tfrl.training.checkpoints import Resume
from tfrl.training.epochs import EpochLogs, EpochSchedule, Position
from tfrl.training.execution import Execution
from tfrl.training.fingerprint import fingerprint
from tfrl.training.learner import Learner
from tfrl.training.loop import Loop
from tfrl.training.online import OnlineLoop, ReplayLoop
from tfrl.training.replays import Replays
from tfrl.training.sources import Source, open_loop, steps_of
from tfrl.training.validation import CompiledEpisodes, Validation


def _is_same(this: Source | None, that: Source | None) -> bool:
    return this is not None and (
        this is that or (isinstance(this, str | EnvConfig) and this == that)
    )


class Trainer:
    """Keeps one loop for as long as `fit` is given the same source, so nothing is traced twice.

    `how` gives the built agent's `Execution`, and `policy` its greedy policy.
    """

    def __init__(
        self,
        learner: Learner,
        how: Callable[[], Execution],
        policy: Callable[[], evaluation.Policy],
    ) -> None:
        self._learner, self._how, self._policy = learner, how, policy
        self.replays = Replays(learner)
        self.loop: Loop | None = None
        self._filled_from: str | None = None
        self._scores_in_training_copy = False
        self.forget_graphs()

    @property
    def steps(self) -> int:
        return int(self.loop.steps) if self.loop else 0

    def forget_graphs(self) -> None:
        self._source: Source | None = None
        self._validated: tuple[Env, int, InfoMetrics, CompiledEpisodes] | None = None

    def open(self, source: Source) -> Loop:
        """The loop that learns from `source`. Making it builds the agent, and shows any mistake."""
        backend.require_supported()
        if self._learner.clock.updates < 0:
            recover_clock(self._learner)
        if self.loop is None or not _is_same(source, self._source):
            # First, since the old environment and the new may be one physical device.
            self.close()
            loop = open_loop(self._learner, source, self.replays, self._how)
            if self.loop:
                loop.steps.assign(self.loop.steps)
            self.loop, self._source = loop, source
            loop.restart()
        elif is_live(source):
            self.loop.restart()
        return self.loop

    def close(self) -> None:
        """Release the environments. The next `fit` opens its own."""
        self._source, self._scores_in_training_copy = None, False
        if self.loop:
            self.loop.close()

    def score(
        self,
        policy: evaluation.Policy,
        env: Env,
        episodes: int,
        seed: int,
        info_metrics: InfoMetrics,
    ) -> EpochLogs:
        """`evaluation.score`, with care for an environment that can be open only once."""
        loop = self.loop
        bridge = loop.envs if isinstance(loop, OnlineLoop) else None
        config = env if isinstance(env, EnvConfig) else EnvConfig(env)
        may_open_once = not is_live(env) and not ids.is_stock(config.env)
        if not (
            isinstance(bridge, Bridge) and self._learner.config.num_envs == 1 and may_open_once
        ):
            return evaluation.score(policy, env, episodes, seed, info_metrics)
        assert isinstance(loop, OnlineLoop)
        if not (self._scores_in_training_copy and _is_same(env, self._source)):
            width = 1 if self._source is None else min(max(episodes, 1), evaluation.MOST_ENVS)
            try:
                others = open_for_scoring(env, width)
            except Exception as error:
                if not _is_same(env, self._source) or config.training_wrappers:
                    raise
                warnings.warn(
                    f"Another copy of the environment cannot be opened ({error}), so scores come "
                    "from the one that trains, whose episode is cut for each.",
                    stacklevel=1,
                )
                self._scores_in_training_copy = True
            else:
                with contextlib.closing(others):
                    return evaluation.play(
                        policy, others, episodes, seed, info_metrics=info_metrics
                    )
        scores = evaluation.play(policy, bridge, episodes, seed, info_metrics=info_metrics)
        bridge.track_info(loop.info_metrics)
        loop.restart()
        return scores

    def fill_replay(self, dataset: Dataset) -> None:
        learner = self._learner
        self.replays.fill(steps := steps_of(learner, dataset))
        if not learner.clock.is_held():
            learner.preprocessor.update(steps.observation, steps.valid)
        learner.scale_rewards.update(steps.reward, steps.valid)
        if self.loop and self.replays.log:
            self.loop.retrace()
        self._filled_from = fingerprint(dataset)

    @contextlib.contextmanager
    def fitting(
        self,
        source: Source,
        steps: int,
        epochs: range,
        validation: tuple[Env | None, int, int],
        callbacks: Sequence[keras.callbacks.Callback],
        info_metrics: InfoMetrics,
    ) -> Iterator[dict[str, Any]]:
        """Prepare one call, and yield the arguments for `keras.Model.fit`."""
        env, episodes, frequency = validation
        counts = {"steps": steps, "epochs": len(epochs)}
        counts |= {"validation_episodes": episodes, "validation_freq": frequency}
        for name, count in counts.items():
            if not isinstance(count, numbers.Real) or not count >= 1 or count % 1:
                raise InputError(f"`{name}` must be a whole number of at least 1, not {count!r}.")

        loop = self.open(source)
        if (
            isinstance(loop, ReplayLoop)
            and self._learner.config.dataset_share
            and not self.replays.log
        ):
            raise InputError("`dataset_share` needs a dataset. Give one to fill_replay first.")
        own: list[keras.callbacks.Callback] = []
        first: list[keras.callbacks.Callback] = []
        if isinstance(loop, OnlineLoop):
            loop.track_info(info_metrics)
            explain = loop.explain_gaps
            first.append(keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: explain(logs)))
        elif env is None and len(info_metrics) > 1:
            raise InputError("`log_info` reads an environment's info, and a dataset has none.")
        loop.metrics.reset()
        if env is not None:
            play = self._player(loop, env, int(episodes), info_metrics)
            own.append(Validation(play, frequency, callbacks))

        position = Position(self.steps, epochs.start)
        resumers = [callback for callback in callbacks if isinstance(callback, Resume)]
        for resumer in resumers:
            log = fingerprint(source) if isinstance(source, Dataset) else self._filled_from
            resumer.attach(loop, position, int(steps), log)
        self.schedule = EpochSchedule(loop, position, int(steps), epochs.stop)
        try:
            yield {
                "x": self.schedule.placeholder_data(),
                "initial_epoch": position.epoch,
                "epochs": self.schedule.epochs,
                "steps_per_epoch": self.schedule.batches,
                "shuffle": False,
                "callbacks": [*first, self.schedule, *own, *callbacks],
            }
        except BaseException:
            # An environment may have been left in the middle of a rollout.
            self._source = None
            raise
        finally:
            for resumer in resumers:
                resumer.detach()

    def _player(
        self, loop: Loop, env: Env, episodes: int, info_metrics: InfoMetrics
    ) -> Callable[[], EpochLogs]:
        before = self._validated
        if before and _is_same(env, before[0]) and (episodes, info_metrics) == before[1:3]:
            return before[3]
        execution = self._how()
        trained_in = (
            loop.envs if isinstance(loop, OnlineLoop) and _is_same(env, self._source) else None
        )
        # Making an environment only to look at it could open a device a second time.
        stock = ids.is_stock(env.env if isinstance(env, EnvConfig) else env)
        may_compile = not execution.eager and (stock or not isinstance(trained_in, Bridge))
        if may_compile and (compiled := compiled_form(env)):
            played = CompiledEpisodes(self._learner, compiled, episodes, info_metrics, execution)
            self._validated = env, episodes, info_metrics, played
            return played
        if trained_in is None:
            self._learner.spaces.check_same(spaces_of(env))
        seed = evaluation.VALIDATION_SEED
        play = functools.partial(self.score, self._policy(), env, episodes, seed, info_metrics)
        if env is not self._source or not is_live(env):
            return play

        def play_and_restart() -> EpochLogs:
            """Validating in the training environment itself ends its episodes."""
            scores = play()
            loop.restart()
            return scores

        loop.restart()
        return play_and_restart
