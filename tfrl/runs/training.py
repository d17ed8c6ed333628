"""A whole run: train, pick the agent, score it, export it, and write the run folder."""

import contextlib
import dataclasses
import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfrl.agent.agent import Agent
from tfrl.agent.loading import import_algorithm, load_agent, with_settings
from tfrl.agent.registry import agent_class
from tfrl.envs.info import as_log_info, with_sums
from tfrl.errors import DivergedError, InputError, TfrlError
from tfrl.estimation.estimates import checked_range, estimate_return, obstacle
from tfrl.forecasting.forecast import Forecast
from tfrl.migrations.settings import with_former_values
from tfrl.runs import choosing, limits, video
from tfrl.runs.best import BestAgent, save_whole
from tfrl.runs.callbacks import (
    CloseCalls,
    EpochRecorder,
    ProgressDisplay,
    RunCheckpoints,
    TensorBoardBySteps,
    Videos,
)
from tfrl.runs.command_lines import command_line
from tfrl.runs.curve import draw_curve
from tfrl.runs.folder import Ending, RunFolder
from tfrl.runs.logs import UNUSED_HOLDOUT, open_log
from tfrl.runs.placement import place
from tfrl.runs.plan import Plan, anchored
from tfrl.runs.recorded import recorded_task
from tfrl.runs.rivals import rivals_of
from tfrl.runs.settings import ExecutionSettings
from tfrl.runs.trust import CODE_FLAGS, require_agreement, require_trusted, untrusted_parts
from tfrl.runtime import devices, files, json_text, signals
from tfrl.serving.export import export_next_version, find_export
from tfrl.settings import with_schedules
from tfrl.training import evaluation
from tfrl.training.epochs import EpochLogs
from tfrl.training.fingerprint import fingerprint
from tfrl.training.online import OnlineLoop

Callbacks = Sequence[keras.callbacks.Callback]
Result = dict[str, Any]
Say = Callable[[str], None]
_MOVABLE = ("dataset", "series", "export_dir")


def train(plan: Plan, callbacks: Callbacks = (), verbose: bool = True, say: Say = print) -> Result:
    """Start a run. Nothing is written until its inputs are known to be good."""
    if plan.run.run_dir:
        RunFolder(plan.run.run_dir).require_empty()
    files.require_writable(RunFolder(plan.run.run_dir or "runs").path)
    with contextlib.closing(_open(plan, plan.run.init_from, verbose, say)) as run:
        if plan.run.init_from and plan.run.wrappers is None and isinstance(run.loop, OnlineLoop):
            # The earlier agent may need wrappers that its file cannot name.
            task = recorded_task(plan.run.init_from, trusted=False)
            task = dataclasses.replace(task, spaces=run.agent.spaces)
            task.require_fit(run.loop.envs, states_wrappers=False, training=True)
        held_out = run.held_out if plan.run.estimate_updates else None
        if held_out and (reason := obstacle(run.agent, held_out)):
            raise InputError(f"{reason} {UNUSED_HOLDOUT}")
        path = plan.run.run_dir
        folder = RunFolder(path) if path else RunFolder.fresh(Path("runs"), plan.name)
        with folder.held():
            folder.require_empty()
            folder.write_plan(run.plan, run.log_fingerprint)
            return run.complete(folder, callbacks)


def resume(
    path: str | Path,
    steps: int | None = None,
    callbacks: Callbacks = (),
    verbose: bool = True,
    say: Say = print,
    flags: Mapping[str, Any] | None = None,
    trust: bool = False,
) -> Result:
    """Go on with a run from its last checkpoint, to its own total of steps or a new one.

    `flags` may change the `ExecutionSettings`, and say where the run's log or exports are now.
    The folder leads to the user's own code only if `flags` names that again, or with `trust`.
    """
    folder, flags = RunFolder(path), flags or {}
    if flags.keys() - {*ExecutionSettings.options(), *_MOVABLE, *CODE_FLAGS}:
        raise InputError(
            "`resume` takes only `steps`, `device`, `jit_compile=False`, `deterministic`, "
            "`address`, `trust`, and the new place of `dataset`, `series` or `export_dir`. "
            "The rest comes from the run folder."
        )
    plan = folder.read_plan()
    flags = {name: anchored(name, value) for name, value in flags.items()}
    require_agreement(folder.path, plan.flags, flags)
    for name in _MOVABLE:
        if name in flags and not plan.flags[name]:
            raise InputError(f"This run has no `{name}`, and cannot be given one now.")
    plan = plan.with_flags(**flags)
    with folder.held():
        done = max((int(row["steps"]) for row in folder.read_metrics()), default=0)
        if steps is not None and steps != plan.run.steps:
            if steps < done:
                raise InputError(f"`steps` is the run's total, and {done:,} are already done.")
            plan = plan.with_flags(steps=steps)
        elif result := folder.read_result():
            return result
        if not trust:
            require_trusted(folder.path, plan.flags, flags)
        RunCheckpoints(folder, plan).require_usable()
        initial = folder.initial if folder.initial.exists() else plan.run.init_from
        if initial:
            import_algorithm(initial, trust)
        role = "series" if plan.run.series else "dataset"
        log = getattr(plan.run, role)
        hint = f"If the run's {role} is elsewhere now, give `{role}=PATH`."
        try:
            run = _open(plan, initial, verbose, say)
        except (InputError, OSError) as error:
            if log and not Path(log).exists():
                error.add_note(hint)
            raise
        with contextlib.closing(run):
            if folder.read_log_fingerprint() not in (None, run.log_fingerprint):
                raise InputError(f"{log} holds other data than this run has learned from. {hint}")
            return run.complete(folder, callbacks)


def _open(plan: Plan, initial: str | Path | None, verbose: bool, say: Say) -> "Run":
    """Set this process up for the run, which has to come before TensorFlow's first op."""
    devices.set_threads(plan.run.threads)
    if plan.execution.deterministic:
        tf.config.experimental.enable_op_determinism()
    placement = place(plan)
    run = Run(plan, initial, verbose)
    if verbose:
        if run.dataset:
            say(run.description)
        say(placement)
    return run


def _make_agent(plan: Plan, earlier: Agent | None) -> Agent:
    kind = agent_class(plan.algo)
    # The settings may come from a file, so they are checked before Keras sees them.
    with json_text.blaming("the run's config.json"):
        settings = with_schedules(with_former_values(plan.settings, kind.config_class))
        checked = kind.config_class.from_dict(settings).to_dict()
    if earlier is not None and type(earlier) is kind:
        return with_settings(earlier, {name: checked[name] for name in settings})
    agent = kind(**settings)
    if earlier is not None:
        agent.init_from(earlier)
    agent.given_settings -= plan.unchosen
    return agent


@contextlib.contextmanager
def _resumable(folder: RunFolder, needs_trust: bool) -> Iterator[None]:
    """A signal raises inside the block. An error that a second try may avoid says how to resume."""
    try:
        with signals.handled(signals.unhandled(), signals.abandon), files.writing(folder.path):
            yield
    except (KeyboardInterrupt, TfrlError, OSError) as stop:
        # The same run would meet the same bad input, or diverge again.
        if not isinstance(stop, InputError | DivergedError):
            flags = {"resume": str(folder.path)} | ({"trust": True} if needs_trust else {})
            stop.add_note(f"To go on: {command_line('train', flags)}")
        raise


class Run:
    """An agent with what it learns from, opened and checked."""

    def __init__(self, plan: Plan, initial: str | Path | None, verbose: bool) -> None:
        self.plan, self.verbose, settings = plan, verbose, plan.run
        files.require_writable(Path(str(settings.export_dir)))
        earlier = load_agent(initial) if initial else None
        self.agent = _make_agent(plan, earlier)
        self.agent.clock.check_schedules(
            self.agent.config, int(self.agent.clock.steps) + settings.steps
        )
        from_own_code = earlier is not None and not type(earlier).__module__.startswith("tfrl.")
        self.needs_trust = from_own_code or bool(untrusted_parts(plan.flags))
        # Keras refuses XLA under op determinism, and would warn about it.
        if plan.execution.deterministic or not plan.execution.jit_compile:
            self.agent.compile(jit_compile=False)
        self.offline = plan.offline
        self.env = plan.env_config() if settings.env else None
        self.dataset = self.validation = self.held_out = self.forecast = self.chooser = None
        self.description, self.log_fingerprint = "", None
        if settings.dataset:
            log = open_log(plan, self.agent)
            self.dataset, self.held_out = log.training, log.held_out
            self.validation = log.validation
            self.description, self.log_fingerprint = log.description, log.fingerprint
            self.plan = plan.with_flags(holdout=log.holdout)
            if self.offline and self.dataset.terminated.all():
                self.plan = self.plan.for_decisions(log.training_rows)
            checked_range(self.dataset, settings.reward_bounds)
        if settings.series:
            series = (settings.series, str(settings.column), settings.window, settings.encoding)
            self.forecast = Forecast(*series, plan.settings["form"])
            self.log_fingerprint = fingerprint(self.forecast.values)
        self.source: Any = self.dataset if self.offline else self.env
        if self.forecast:
            self.source = self.forecast.env
        if self.env and settings.video_interval:
            video.check_recordable(self.env)
        for name, value in settings.env_attributes.items():
            self.agent.set_env_attr(name, value)
        self.loop = self.agent.trainer.open(self.source)
        defaults = {k: v for k, v in self.agent.config.to_dict().items() if k in plan.unchosen}
        self.plan = dataclasses.replace(self.plan, settings=plan.settings | defaults)
        self.agent.given_settings |= plan.unchosen  # The folder holds them now, as for a resume.
        if self.env and settings.training_wrappers and self.agent.cost_limits:
            limits.require_scored(self.agent, self.env)
        if self.env and self.offline:
            self.agent.task = self.agent.trainer.scorer.task_in(self.env, settings.info_metrics)
        if self.dataset and not self.offline:
            self.agent.fill_replay(self.dataset)
        if self.validation:
            self.chooser = choosing.Chooser(self.agent, self.validation, log.pooled)
            # They choose the agent, so no verdict may use them.
            self.agent.trainer.note_seen(self.validation)

    def close(self) -> None:
        self.agent.trainer.close()

    def complete(self, folder: RunFolder, callbacks: Callbacks) -> Result:
        """Do what is left of the run. Each stage is recorded, so that none is done twice."""
        settings = self.plan.run
        with _resumable(folder, self.needs_trust):
            if settings.init_from and not folder.initial.exists():
                with files.staged(folder.initial) as draft:
                    shutil.copyfile(settings.init_from, draft)
            best = BestAgent(self.agent, folder)
            recorder = EpochRecorder(folder, best, None if self.offline else settings.target_return)
            with best.saved_afterwards():
                ending = self._fit(folder, recorder, callbacks)
            save_whole(self.agent, folder.final)
            # The final score opens its own copies, and the environment may be a physical device.
            self.close()
            draw_curve(folder.read_metrics(), self.plan.name, folder.path / "curve.png")
            chosen, choice = self._choose(folder, recorder)
            if (score := ending.score) is None:
                score = self._score(chosen, folder)
                folder.write_ending(dataclasses.replace(ending, score=score))
            base, export_path = Path(str(settings.export_dir)), None
            # A server takes up each new version by itself, so one that breaks a limit is not made.
            if limits.none_broken(score):
                export_path = find_export(base, ending.export_id) or export_next_version(
                    chosen, base, score, ending.export_id
                )
            result = {
                "steps": self.agent.trainer.steps,
                **score,
                **choice,
                "device": devices.name(),
                "export_path": export_path and str(export_path),
                "run_dir": str(folder.path.absolute()),
            }
            folder.write_result(result)
            return result

    def _choose(self, folder: RunFolder, recorder: EpochRecorder) -> tuple[Agent, Result]:
        """The agent to export, and what the result says of that choice."""
        validated = self.validation or (self.env and self.plan.run.eval_episodes)
        if not validated or not folder.best.exists():
            save_whole(self.agent, folder.best)
        # An offline run is not chosen by its simulator, since then it would not be offline.
        if not validated or (self.offline and not self.validation):
            return self.agent, {"exported": "final"}
        best = self.agent if recorder.latest_is_best else load_agent(folder.best)
        if not (self.chooser and self.dataset):
            return best, {"exported": "best"}
        candidates = {"final": self.agent, "best": best}
        candidates |= rivals_of(self.agent, recorder.rows[-1], self.dataset, folder)
        name, scores = self.chooser.choose(candidates, recorder.rows)
        return candidates[name], {"exported": name, "candidates": scores}

    def _fit(self, folder: RunFolder, recorder: EpochRecorder, extra: Callbacks) -> Ending:
        settings = self.plan.run
        saver = RunCheckpoints(folder, self.plan)
        interval = max(settings.eval_interval or 1, self.loop.steps_per_iteration)
        steps, epochs = settings.steps, max(round(settings.steps / interval), 1)
        earlier, reached = folder.read_ending(), (saver.newest_step(), settings.steps)
        is_over = earlier is not None and (earlier.steps, earlier.planned_steps) == reached
        if earlier and is_over:
            # No step is left, so `fit` only restores the agent.
            steps, epochs = earlier.steps, 1

        def reopen_folder(logs: EpochLogs) -> None:
            """Only once the checkpoint has been accepted, so that a refusal changes nothing."""
            if earlier:
                files.remove_partial(Path(str(settings.export_dir)), earlier.export_id)
            folder.result.unlink(missing_ok=True)
            if not is_over:
                folder.ending.unlink(missing_ok=True)
            folder.write_plan(self.plan, self.log_fingerprint)

        def record_ending() -> Ending:
            ending = folder.read_ending() or Ending(self.agent.trainer.steps, settings.steps)
            folder.write_ending(ending)
            return ending

        def record_early_stop(epoch: int, logs: EpochLogs) -> None:
            """Before the checkpoint, or a kill between the two would let a resume train on."""
            self.agent.stop_training |= bool(self._reason_to_stop(recorder))
            if self.agent.stop_training:
                record_ending()

        records = keras.callbacks.LambdaCallback(
            on_train_begin=reopen_folder, on_epoch_end=record_early_stop
        )
        callbacks = [recorder, TensorBoardBySteps(folder.path / "tensorboard")]
        if self.env and settings.video_interval:
            callbacks.append(Videos(self.env, folder.videos, settings.video_interval))
        callbacks += [*extra, records, saver]
        if self.verbose:
            # After the checkpoint, since the signal that asks for one may have closed the terminal.
            callbacks.append(ProgressDisplay(settings.steps, self.agent.cost_limits))
        validated = self.env if settings.eval_episodes and not self.validation else None
        if validated and self.agent.cost_limits:
            callbacks.insert(0, CloseCalls(recorder, validated, settings.eval_episodes, interval))
        if self.chooser:
            callbacks.insert(0, self.chooser)
        self.agent.fit(
            self.source,
            steps=steps,
            epochs=epochs,
            validation_data=self.validation or validated,
            validation_episodes=settings.eval_episodes or 1,
            callbacks=callbacks,
            log_info=as_log_info(settings.info_metrics) if validated or not self.offline else None,
            verbose=0,
        )
        is_early = self.agent.trainer.steps < settings.steps
        if self.verbose and is_early and (reason := self._reason_to_stop(recorder)):
            print(f"Training stopped, since {reason}.")
        return record_ending()

    def _reason_to_stop(self, recorder: EpochRecorder) -> str | None:
        return (
            self.chooser.reason_to_stop(recorder.rows) if self.chooser and recorder.rows else None
        )

    @devices.full_precision()
    def _score(self, agent: Agent, folder: RunFolder) -> Result:
        settings = self.plan.run
        scored: Result = {"mean_return": None}
        if self.env:
            asked = as_log_info(with_sums(settings.info_metrics, agent.cost_limits))
            played = agent.episodes(self.env, settings.final_episodes, log_info=asked)
            scores = evaluation.summarize(played)
            scored = {"mean_return": scores.pop("return"), "return_std": scores.pop("return_std")}
            scored["episodes"] = settings.final_episodes
            if reported := {k: v for k, v in scores.items() if k != "length" and math.isfinite(v)}:
                scored["info"] = reported
            if agent.cost_limits:
                sizes = len(played), scores["length"], settings.steps
                further = limits.further_rounds(agent, self.env, evaluation.SCORING_SEED, *sizes)
                costs = limits.costs_until_plain(chain([played], further), agent.cost_limits)
                scored["costs"] = limits.judge(costs, agent.cost_limits)
        if self.forecast:
            errors = self.forecast.judge(agent.predict, folder.path / "forecast.png")
            scored["mean_absolute_error"] = errors
        log = self.held_out or (None if self.env else self.dataset)
        if log and settings.estimate_updates and not obstacle(agent, log):
            found = estimate_return(
                agent, log, updates=settings.estimate_updates, reward_range=settings.reward_bounds
            )
            found.plot(folder.path / "estimate.png")
            scored["estimate"] = found.to_dict() | {"held_out": log is self.held_out}
        return scored
