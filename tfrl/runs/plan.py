"""Everything that decides a run: flags over a preset over the defaults."""

import dataclasses
import math
import os
import re
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

from tfrl.agent import presets, transfer
from tfrl.agent.agent import Agent
from tfrl.agent.loading import load_agent
from tfrl.agent.registry import agent_class
from tfrl.algorithms.families.offline import OfflineAgent
from tfrl.batches.specs import ReplaySettings
from tfrl.envs.config import EnvConfig
from tfrl.envs.info import parse_log_info
from tfrl.envs.players.seats import NAMED_OPPONENTS
from tfrl.errors import InputError
from tfrl.runs import limits
from tfrl.runs.recorded import recorded_flags, recorded_task
from tfrl.runs.settings import ExecutionSettings, RunSettings
from tfrl.runtime import devices, json_text
from tfrl.settings import Config, with_schedules

PATHS = ("dataset", "series", "init_from", "export_dir")
_EPOCHS, _EPOCHS_ON_DECISIONS = 20, 10
_PASSES_OVER_DECISIONS, _FEWEST_UPDATES = 10, 1000


@dataclasses.dataclass(frozen=True)
class Plan:
    algo: str
    run: RunSettings
    settings: dict[str, Any]
    execution: ExecutionSettings = dataclasses.field(default_factory=ExecutionSettings)
    # Whether the run's length is only a default, which a log that is quick to learn may shorten.
    may_shorten: bool = dataclasses.field(default=False, compare=False)
    # The agent's settings that are only defaults, which a game of several players may change.
    unchosen: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)

    @classmethod
    def make(cls, algo: str, flags: Mapping[str, Any], trust: bool = False) -> Self:
        """`flags` holds run, execution and agent settings. `trust` is for the `init_from` file."""
        kind = agent_class(algo)
        run = {name: anchored(name, value) for name, value in among(flags, RunSettings).items()}
        execution = ExecutionSettings(**among(flags, ExecutionSettings))
        chosen = {name: value for name, value in flags.items() if name not in run | vars(execution)}
        with json_text.blaming("A schedule"):
            chosen = with_schedules(chosen)
        clones = chosen.get("cloning_weight") and run.get("dataset")
        if (issubclass(kind, OfflineAgent) or clones) and not chosen.get("dataset_share"):
            run["offline"] = True
        _check_source(algo, kind, run, mixes=bool(chosen.get("dataset_share")))
        has_env = run.get("env") or not (run.get("series") or run.get("offline"))
        if run.get("init_from") and has_env:
            task = recorded_task(run["init_from"], trust)
            run |= recorded_flags(task, run, training=not run.get("offline"))
        if has_env and not run.get("env"):
            run["env"] = presets.default_env(algo)
        parse_log_info(run.get("log_info"))

        preset_run, settings = _preset(algo, run)
        plan = cls(algo, RunSettings.from_dict(preset_run | run), {}, execution)
        # Defaults that depend on other settings are filled in now, so that a resume keeps them.
        plan = plan.with_flags(
            export_dir=plan.run.export_dir or anchored("export_dir", f"saved_models/{plan.name}"),
            eval_interval=plan.run.eval_interval or -(-plan.run.steps // _EPOCHS),
        )
        if plan.run.init_from:
            # Loading an agent starts TensorFlow, after which neither of these can change.
            devices.set_threads(plan.run.threads)
            devices.take(execution.device)
            earlier = load_agent(plan.run.init_from, trust)
            settings = plan._settings_after(earlier, settings, chosen)
        unchosen = frozenset(kind.config_class.options().keys() - settings.keys() - chosen.keys())
        settings = kind.config_class.from_dict(settings | chosen).to_dict()
        if settings.get("cost_limits") and "eval_episodes" not in run:
            plan = plan.with_flags(eval_episodes=limits.VALIDATION_EPISODES)
        may_shorten = not {"steps", "eval_interval"} & run.keys()
        return dataclasses.replace(
            plan, settings=settings, may_shorten=may_shorten, unchosen=unchosen
        )

    def for_decisions(self, rows: int) -> Self:
        """For a log of one-step episodes. No value has to spread, and more passes fit its noise."""
        steps = max(_PASSES_OVER_DECISIONS * rows // self.settings["batch_size"], _FEWEST_UPDATES)
        if not self.may_shorten or steps >= self.run.steps:
            return self
        return self.with_flags(steps=steps, eval_interval=-(-steps // _EPOCHS_ON_DECISIONS))

    @property
    def flags(self) -> dict[str, Any]:
        """All but the agent's settings."""
        return {"algo": self.algo} | self.run.to_dict() | self.execution.to_dict()

    @property
    def offline(self) -> bool:
        """Whether the run learns from its dataset alone."""
        made_for_logs = issubclass(agent_class(self.algo), OfflineAgent)
        return self.run.offline or (made_for_logs and not self.settings.get("dataset_share"))

    def env_config(self) -> EnvConfig:
        """The run's environment, for training and for scores alike."""
        run = self.run
        return run.env_config(
            twin=run.twin,
            training_wrappers=run.training_wrappers or (),
            env_workers=run.env_workers,
            address=self.execution.address,
        )

    @property
    def name(self) -> str:
        """ALGO-ENV, safe as one part of a path."""
        subject = self.run.env or Path(self.run.dataset or self.run.series or "").stem
        return re.sub(r"[^\w.-]+", "-", f"{self.algo.rpartition(':')[2]}-{subject[:100]}")

    def _settings_after(
        self, earlier: Agent, preset: dict[str, Any], chosen: dict[str, Any]
    ) -> dict[str, Any]:
        kind = agent_class(self.algo)
        if type(earlier) is kind:
            return vars(earlier.config) | _newly_implied(earlier.config, chosen)
        settings = preset | transfer.inherited_settings(kind, earlier)
        if "critic_warmup_steps" in kind.config_class.options():
            # For at least the first epoch, so that the earlier policy is among the candidates.
            epochs = max(round(self.run.steps / (self.run.eval_interval or 1)), 1)
            first_epoch = -(-self.run.steps // epochs) if epochs > 1 else 0
            usual = transfer.warmup_steps(kind(**settings | chosen))
            settings["critic_warmup_steps"] = max(usual, first_epoch)
        return settings

    def with_flags(self, **flags: Any) -> Self:
        """With other run or execution settings."""
        run = dataclasses.replace(self.run, **among(flags, RunSettings))
        execution = dataclasses.replace(self.execution, **among(flags, ExecutionSettings))
        return dataclasses.replace(self, run=run, execution=execution)


def among(flags: Mapping[str, Any], group: type[Config]) -> dict[str, Any]:
    """Those of `flags` that are settings of `group`."""
    return {name: value for name, value in flags.items() if name in group.options()}


def anchored(flag: str, value: Any) -> Any:
    """A path made absolute, since a worker or a resume may have another working directory."""
    if flag == "opponent" and value and value not in NAMED_OPPONENTS and Path(value).exists():
        return str(Path(value).absolute())
    if flag not in PATHS or not value or not isinstance(value, str):
        return value
    path = Path(os.path.expanduser(value))  # noqa: PTH111, as Path's raises for a name like ~log.
    is_minari_id = flag == "dataset" and not (path.exists() or re.search(r"[*?[]", value))
    return value if is_minari_id else str(path.absolute())


def _newly_implied(earlier: Config, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """What the changed settings imply, for those that the earlier agent left at their defaults."""
    kind, stored = type(earlier), vars(earlier)
    changed = {name: value for name, value in chosen.items() if value != stored.get(name)}
    implied = kind.implied_by(changed)
    return {name: implied[name] for name in implied if stored[name] == getattr(kind, name)}


def _preset(algo: str, run: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The preset's settings for the run and for the agent, fitted to the run's `steps`."""
    preset = presets.find(algo, "series" if run.get("series") else run.get("env"))
    for_run = among(preset, RunSettings)
    for_agent = {name: value for name, value in preset.items() if name not in for_run}
    if "steps" in run and for_agent.get("decay_steps", 0) == for_run.get("steps"):
        for_agent["decay_steps"] = run["steps"]
    if "steps" in run and "eval_interval" in for_run:
        # A run of another length gets as many validations as the preset's, and at least 20.
        share = min(Fraction(for_run["eval_interval"], for_run["steps"]), Fraction(1, _EPOCHS))
        for_run["eval_interval"] = max(math.ceil(share * run["steps"]), 1)
    return for_run, for_agent


def _check_source(algo: str, kind: type[Agent], run: Mapping[str, Any], mixes: bool) -> None:
    if run.get("offline") and not run.get("dataset"):
        raise InputError(
            f"{algo} learns from logged data, so it needs `dataset=PATH`. To make one, run: "
            "python -m apps.collect --env=Pendulum-v1 --steps=20000 --out=log.npz"
        )
    if run.get("dataset") and not issubclass(kind.config_class, ReplaySettings):
        raise InputError(f"{algo} learns from its own rollouts, and cannot use `dataset`.")
    if run.get("holdout") and not run.get("dataset"):
        raise InputError(
            "`holdout` keeps episodes of a log out of training, so it needs `dataset`."
        )
    for name in ("reward_range", "categories"):
        if run.get(name) and not run.get("dataset"):
            raise InputError(f"`{name}` is for a log, so it needs `dataset`.")
    if run.get("env_attrs") and (run.get("series") or run.get("offline")):
        raise InputError("`env_attrs` is for training in an environment, and this run does not.")
    if run.get("series") or (run.get("offline") and not run.get("env")):
        for name in ("wrappers", "training_wrappers", "log_info", "max_items", "opponent"):
            if run.get(name):
                raise InputError(f"`{name}` is for an environment, so it needs `env`.")
        if run.get("frame_stack", 1) != 1:
            raise InputError("`frame_stack` is for an environment, so it needs `env`.")
    if run.get("series"):
        if algo != "rdpg" or run.get("env") or run.get("dataset"):
            raise InputError('`series` goes with `algo="rdpg"`, and with no `env` or `dataset`.')
        if not run.get("column"):
            raise InputError("`series` needs `column=NAME`.")
    elif run.get("column"):
        raise InputError("`column` goes with `series`. A dataset's are named by `columns`.")
    if mixes and (run.get("offline") or not (run.get("env") and run.get("dataset"))):
        raise InputError(
            "`dataset_share` mixes a log with new steps, so it needs `dataset` and `env`, "
            "and no `offline`."
        )
