"""Reading a log of any supported format into a Dataset."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import gymnasium
import pandas as pd

from tfrl.datasets.dataset import Dataset
from tfrl.datasets.formats import files, minari, records
from tfrl.datasets.table.roles import is_wanted, parse_columns
from tfrl.datasets.table.spaces import AGENT, LABELS, NEWEST_RULES, ActionRange, LoadOptions
from tfrl.datasets.table.table import Table
from tfrl.datasets.table.transitions import load_table
from tfrl.envs.config import time_limit_of
from tfrl.envs.layers import action_space_of
from tfrl.envs.making import Env, as_config, is_live, spaces_of
from tfrl.errors import InputError
from tfrl.spaces.labels import LabelledDiscrete
from tfrl.spaces.leaves import leaves, with_leaf
from tfrl.spaces.masks import choice_leaves
from tfrl.spaces.spaces import Spaces


def load_dataset(
    path: str | os.PathLike[str] | pd.DataFrame,
    *,
    columns: str | Mapping[str, str | Sequence[str]] | None = None,
    categories: str | Sequence[str] = (),
    env: Env | Spaces | None = None,
    max_episode_steps: int | None = None,
    action_type: str | None = None,
    action_range: ActionRange | None = None,
    action_labels: str | Sequence[str] | None = None,
    step_gaps: str | None = None,
    encoding: str | None = None,
    reading_rules: int = NEWEST_RULES,
) -> Dataset:
    """Read logged steps. `describe()` on the result says how they were understood.

    Args:
        path: a table with a row for each step (CSV, TSV, .xlsx, JSON lines, Parquet, .npz or HDF5),
            a folder or glob of those, a DataFrame, a Minari dataset's folder, or the id of a
            Minari dataset on this machine. Nothing is downloaded.
        columns: the columns for roles whose names tfrl does not know, as a mapping or as
            "observations=temp+flow,actions=valve,episode=batch". * is a wildcard, and "step="
            gives a role no column.
        categories: observations and actions that are labels, whatever they look like, as a list or
            as "zip,store". * is a wildcard.
        env: an environment in any form that `fit` takes, which gives the spaces and the time limit,
            or an agent's `spaces`.
        max_episode_steps: the log's time limit, which tells a termination from a time-out where
            no column does. It overrides the environment's. With 1 each row is a decision by itself,
            and a log that marks no episodes is cut into ones of this length.
        action_type: "discrete", "continuous" or "mixed", where the file cannot tell. Of mixed
            actions, the columns of text or of a few whole numbers are the choices.
        action_range: (low, high), each a number or one for each dimension. The default is the
            lowest and highest logged action.
        action_labels: the names of actions 0, 1, ..., as a list or as "left,right". The default
            is the logged texts, in alphabetical order.
        step_gaps: where the step column jumps, "cut" if rows are missing, or "join" if steps are
            uneven.
        encoding: of a CSV or JSON file, if it is not UTF-8.
        reading_rules: 1 reads a table as the checkpoints of an earlier release expect it.

    Raises:
        InputError: the file is unreadable, ambiguous, too large for memory or at odds with `env`.
    """
    named = (categories,) if isinstance(categories, str) else tuple(map(str, categories or ()))
    options = LoadOptions(
        max_episode_steps,
        action_type,
        action_range,
        step_gaps,
        categories=named,
        rules=reading_rules,
    )
    options = completed(options, env, action_labels)
    patterns = parse_columns(columns)
    if isinstance(path, pd.DataFrame):
        part = records.read_frame(path)
        return load_table(Table(part.source, [part]), patterns, options)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a dataset is a path or a pandas DataFrame, not a {type(path).__name__}")
    location = Path(path).expanduser()
    if folder := minari.find_data(location):
        if patterns or named:
            given = "columns" if patterns else "categories"
            raise InputError(f"`{given}` is for tables, and {path} is a Minari dataset")
        return minari.read_minari(folder, options)
    wanted = functools.cache(functools.partial(is_wanted, patterns=patterns))
    return load_table(files.read_table(location, wanted, encoding), patterns, options)


def completed(
    options: LoadOptions, env: Env | Spaces | None, action_labels: str | Sequence[str] | None
) -> LoadOptions:
    """With the spaces and the time limit that `env` and `action_labels` give."""
    if isinstance(env, Spaces):
        options = with_agents_spaces(options, env)
    elif env is not None:
        observations, actions, limit = _spaces_and_limit(env)
        leaves(actions, role="action")
        options = dataclasses.replace(
            options,
            observation_space=observations,
            action_space=actions,
            time_limit=options.time_limit or limit,
        )
    return options if action_labels is None else _with_labels(options, action_labels)


def with_agents_spaces(options: LoadOptions, spaces: Spaces) -> LoadOptions:
    # With a range, actions are clipped to that one, and the agent compares it with its own.
    own_range = options.action_range is not None and isinstance(spaces.action, gymnasium.spaces.Box)
    return dataclasses.replace(
        options,
        observation_space=spaces.observation,
        action_space=None if own_range else spaces.action,
        action_type="continuous" if own_range else options.action_type,
        action_range=options.action_range if own_range else None,
        source=AGENT,
        known_columns=spaces.columns,
    )


def _spaces_and_limit(env: Env) -> tuple[gymnasium.Space, gymnasium.Space, int | None]:
    """One copy's observation space, action space and time limit."""
    with contextlib.ExitStack() as ours:
        made = env if is_live(env) else as_config(env).make()
        if made is not env:
            ours.callback(made.close)
        if not isinstance(made, gymnasium.vector.VectorEnv):
            return made.observation_space, action_space_of(made), time_limit_of(made)
        limit = time_limit_of(getattr(made.unwrapped, "envs", [made])[0])
    spaces = spaces_of(env)
    return spaces.observation, spaces.action, limit


def _with_labels(options: LoadOptions, given: str | Sequence[str]) -> LoadOptions:
    labels = [str(each).strip() for each in (given.split(",") if isinstance(given, str) else given)]
    if not labels or not all(labels) or len({label.casefold() for label in labels}) < len(labels):
        raise InputError(f"`action_labels` must name each action once, not {given!r}")
    space = LabelledDiscrete(labels)
    if options.action_space is None:
        return dataclasses.replace(options, action_space=space, source=LABELS)
    choices = choice_leaves(options.action_space)
    if list(choices.values()) != [space]:
        raise InputError(
            f"`action_labels` gives {space}, but {options.source} gives {options.action_space}"
        )
    (path,) = choices
    return dataclasses.replace(options, action_space=with_leaf(options.action_space, path, space))
