"""The settings of a run, and the groups of them that other commands share."""

import contextlib
import dataclasses
import re
from pathlib import Path
from typing import Annotated, Any

from tfrl.datasets.dataset import Dataset
from tfrl.datasets.loading import completed, load_dataset
from tfrl.datasets.shards import LargeLog
from tfrl.datasets.splitting import SPLITS
from tfrl.datasets.table.roles import parse_columns
from tfrl.datasets.table.spaces import NEWEST_RULES, LoadOptions
from tfrl.envs.config import DEEPEST_STACK, VECTORIZATIONS, EnvConfig
from tfrl.envs.info import InfoMetrics, parse_log_info
from tfrl.errors import InputError
from tfrl.runtime import devices
from tfrl.settings import Config, Option, parse_schedule, with_schedules
from tfrl.spaces.sequences import MOST_ITEMS
from tfrl.spaces.spaces import Spaces


class DeviceSettings(Config):
    device: Annotated[
        str, Option("Where to compute; auto takes a GPU where one helps.", choices=devices.CHOICES)
    ] = "auto"


class ExecutionSettings(DeviceSettings):
    """How a run is computed, as against what it learns. A resumed run may change these."""

    jit_compile: Annotated[bool, Option("Let the agent use XLA where that is faster.")] = True
    deterministic: Annotated[
        bool, Option("Repeat bit for bit on a GPU too. It turns XLA off, and so is slower.")
    ] = False
    address: Annotated[
        str | None, Option("A Ray cluster's HOST:PORT, or auto; by default a local Ray starts.")
    ] = None


class EnvSettings(Config):
    env: Annotated[str | None, Option("An id, or for your own module:Id-v0 or module:Class.")] = (
        None
    )
    env_kwargs: Annotated[
        dict | None, Option("Arguments for the environment: name=value,name=value or JSON.")
    ] = None
    max_episode_steps: Annotated[
        int | None, Option("Caps episodes, in place of the environment's own limit.", at_least=1)
    ] = None
    wrappers: Annotated[
        str | None, Option("Wrappers, innermost first: module.Name,module.Other(size=4),...")
    ] = None
    frame_stack: Annotated[
        int,
        Option(
            "How many of the latest observations the agent sees.", at_least=1, at_most=DEEPEST_STACK
        ),
    ] = 1
    max_items: Annotated[
        int | None,
        Option("The most items in a Sequence observation.", at_least=1, at_most=MOST_ITEMS),
    ] = None
    vectorization: Annotated[
        str, Option("Where copies of the environment run.", choices=VECTORIZATIONS)
    ] = "sync"
    opponent: Annotated[
        str | None,
        Option("The other side of a game: self, random, team, a model's path or module:function."),
    ] = None
    log_info: Annotated[
        str | None,
        Option("Keys of info to sum over each episode and report: cost,cost:max,gap:last,..."),
    ] = None

    @property
    def info_metrics(self) -> InfoMetrics:
        return parse_log_info(self.log_info)

    def env_config(self, **more: Any) -> EnvConfig:
        if not self.env:
            raise InputError('`env` is needed, for example `env="CartPole-v1"`.')
        seen: dict[str, Any] = {"wrappers": self.wrappers or (), "frame_stack": self.frame_stack}
        seen |= {"max_items": self.max_items, "opponent": self.opponent}
        more = {"vectorization": self.vectorization, **seen, **more}
        return EnvConfig(self.env, self.env_kwargs or {}, self.max_episode_steps, **more)


class DatasetSettings(EnvSettings):
    dataset: Annotated[
        str | None,
        Option("Logged steps: a table, a folder or glob of tables, or a Minari dataset."),
    ] = None
    encoding: Annotated[
        str | None, Option("The text encoding of a dataset or a series, such as cp1252.")
    ] = None
    columns: Annotated[
        str | None, Option("Maps roles to columns: observations=temp+flow,actions=valve,...")
    ] = None
    categories: Annotated[
        str | None, Option("Columns that hold labels, whatever those look like: zip,store,...")
    ] = None
    action_type: Annotated[
        str | None,
        Option(
            "Where the file cannot tell them apart.", choices=("discrete", "continuous", "mixed")
        ),
    ] = None
    action_range: Annotated[
        str | None, Option("Continuous actions' bounds, as LOW,HIGH, or LOW,HIGH,... for each.")
    ] = None
    action_labels: Annotated[
        str | None, Option("The names of actions 0, 1, ..., where the log has text: left,right.")
    ] = None
    step_gaps: Annotated[
        str | None,
        Option("Where steps jump: cut if rows are missing, join if not.", choices=("cut", "join")),
    ] = None
    reading_rules: Annotated[
        int,
        Option("1 reads a table as an earlier release did.", at_least=1, at_most=NEWEST_RULES),
    ] = NEWEST_RULES
    holdout: Annotated[
        float | None,
        Option(
            "The share of the log's episodes kept out of training. Unset, it is 0.3 where a run's "
            "only verdict can come from them.",
            at_least=0,
            at_most=1,
        ),
    ] = None
    holdout_by: Annotated[
        str,
        Option("What picks those episodes; position is as in earlier releases.", choices=SPLITS),
    ] = "identity"
    reward_range: Annotated[
        str | None, Option("The least and most that a step can pay, as LOW,HIGH, for the verdict.")
    ] = None

    @property
    def reward_bounds(self) -> list[str] | None:
        return None if self.reward_range is None else self.reward_range.split(",")

    def large_log(self, spaces: Spaces | None = None) -> LargeLog | None:
        """The dataset, if it is too large to hold and can be read in pieces."""
        bounds = None if spaces and self.env else self._action_bounds()
        options = LoadOptions(
            self.max_episode_steps,
            self.action_type,
            bounds,
            self.step_gaps,
            rules=self.reading_rules,
        )
        options = dataclasses.replace(options, categories=self._categories)
        log = LargeLog.at(
            Path(str(self.dataset)).expanduser(), parse_columns(self.columns), options
        )
        if log:
            log.options = completed(
                options, self.env_config() if self.env else spaces, self.action_labels
            )
        return log

    @property
    def _categories(self) -> tuple[str, ...]:
        return (self.categories,) if self.categories else ()

    def load_dataset(self, spaces: Spaces | None = None) -> Dataset:
        """Read the dataset in the spaces of `env`, or else in `spaces`, or else in its own."""
        with contextlib.ExitStack() as opened:
            env = opened.enter_context(self.env_config().make()) if self.env else spaces
            return load_dataset(
                str(self.dataset),
                columns=self.columns,
                categories=self._categories,
                reading_rules=self.reading_rules,
                encoding=self.encoding,
                action_labels=self.action_labels,
                step_gaps=self.step_gaps,
                env=env,
                max_episode_steps=self.max_episode_steps,
                action_type=self.action_type,
                action_range=None if spaces and self.env else self._action_bounds(),
            )

    def _action_bounds(self) -> tuple[Any, Any] | None:
        if self.action_range is None:
            return None
        try:
            numbers = [float(part) for part in self.action_range.split(",")]
        except ValueError:
            numbers = []
        if not numbers or len(numbers) % 2:
            raise InputError(f"`action_range` takes pairs LOW,HIGH, not {self.action_range!r}.")
        return (numbers[0], numbers[1]) if len(numbers) == 2 else (numbers[::2], numbers[1::2])


class RunSettings(DatasetSettings):
    steps: Annotated[
        int,
        Option(
            "Environment steps, or updates on a dataset, if the presets give no other number.",
            at_least=1,
        ),
    ] = 100_000
    training_wrappers: Annotated[
        str | None, Option("More wrappers, which validation and scoring leave out.")
    ] = None
    env_attrs: Annotated[
        dict | None,
        Option("Attributes of the environment in training alone: name=value,name=Schedule(...)."),
    ] = None
    env_workers: Annotated[
        int | None,
        Option("Processes that share the copies, under split, async or ray.", at_least=1),
    ] = None
    twin: Annotated[bool, Option("Train on the environment's TensorFlow twin, if it has one.")] = (
        True
    )
    offline: Annotated[
        bool, Option("Learn from the dataset alone, and use the environment only for scores.")
    ] = False
    series: Annotated[str | None, Option("A table with a column to forecast, for rdpg.")] = None
    column: Annotated[str | None, Option("The name of that column.")] = None
    window: Annotated[int, Option("How many past values a forecast sees.", at_least=1)] = 14
    run_dir: Annotated[str | None, Option("The run folder; by default a new one under runs/.")] = (
        None
    )
    export_dir: Annotated[
        str | None, Option("Gets the next numbered version; by default saved_models/ALGO-ENV.")
    ] = None
    init_from: Annotated[
        str | None,
        Option("A .keras agent to go on from, or of another algorithm to take the policy of."),
    ] = None
    eval_interval: Annotated[
        int | None,
        Option("Steps between logged rows and validations; by default steps / 20.", at_least=1),
    ] = None
    eval_episodes: Annotated[
        int, Option("Episodes in a validation; 0 turns it off.", at_least=0)
    ] = 10
    final_episodes: Annotated[
        int, Option("Episodes that score the exported agent.", at_least=1)
    ] = 100
    target_return: Annotated[float | None, Option("Stop once validation reaches this.")] = None
    checkpoint_interval: Annotated[
        int | None, Option("Steps between checkpoints; by default eval_interval.", at_least=1)
    ] = None
    keep_checkpoints: Annotated[
        int, Option("How many of the newest checkpoints to keep.", at_least=1)
    ] = 3
    video_interval: Annotated[
        int | None, Option("Steps between videos of an episode.", at_least=1)
    ] = None
    estimate_updates: Annotated[
        int,
        Option(
            "Updates of fitted Q evaluation, for an estimate from the log; 0 skips it.", at_least=0
        ),
    ] = 20_000
    threads: Annotated[
        int | None, Option("Threads for one op. Small networks run best on 1.", at_least=1)
    ] = None

    @property
    def env_attributes(self) -> dict[str, Any]:
        """`env_attrs`, with a schedule for any text that reads as a call."""
        return {
            name: with_schedules({name: parse_schedule(value)})[name]
            if isinstance(value, str) and re.fullmatch(r"\w+\(.*\)", value)
            else value
            for name, value in (self.env_attrs or {}).items()
        }
