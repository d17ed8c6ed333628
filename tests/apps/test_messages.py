"""A message names an argument in Python, and its flag in a command."""

import ast
import re
import sys
import warnings
from pathlib import Path

import pytest
from absl import flags
from gymnasium.spaces import Box

import tfrl
from apps import _program
from tests.toys import ROOT
from tfrl.spaces.spaces import Spaces

LOG = "obs,action,reward,done\n1,14,0,0\n2,10,0,1\n"


@pytest.mark.parametrize(
    ("log", "arguments", "given", "in_python", "in_command"),
    [
        (LOG, {}, [], 'pass `action_type="discrete"` or', "pass --action_type=discrete or"),
        (
            "state,obs_0,action,reward,done\n1,1,0.5,0,1\n",
            {"columns": "rewards=reward"},
            ["--columns=rewards=reward"],
            '`columns="observations=state"`',
            "--columns=observations=state",
        ),
        (LOG, {"env": "Pendulum-v1"}, ["--env=Pendulum-v1"], "`env` gives", "--env gives"),
        (
            LOG,
            {"action_range": ([0, 1], [9, 8])},
            ["--action_range=0,9,1,8"],
            "`action_range=(0, 100)`",
            "--action_range=0,100",
        ),
        (
            "`seed`,action,reward,done\n1,0.5,0,1\n",
            {},
            [],
            """`columns="observations=NAME+NAME"`. Its columns are: '`seed`', action""",
            "--columns=observations=NAME+NAME. Its columns are: '`seed`', action",
        ),
        (LOG.replace("14", "a `seed` b"), {}, [], "'a `seed` b' is not", "'a `seed` b' is not"),
    ],
)
def test_one_mistake_from_both(log, arguments, given, in_python, in_command, command):
    path = Path("my  `env` log.csv")
    path.write_text(log)
    with pytest.raises(tfrl.InputError, match=re.escape(in_python)):
        tfrl.load_dataset(path, **arguments)
    error = command("train", "--algo=bc", f"--dataset=./{path}", *given).err
    assert in_command in error
    assert str(path) in error


def test_a_logs_description_names_flags(command, monkeypatch):
    monkeypatch.setattr(tfrl.Dataset, "describe", lambda _: "Set `max_episode_steps`.")
    log = ("--dataset=log.npz", "--estimate_updates=1")
    for arguments in (
        ("collect", "--env=Pendulum-v1", "--steps=50", "--out=log.npz"),
        ("train", "--algo=bc", *log, "--steps=1", "--hidden_units=4", "--run_dir=run"),
        ("evaluate", "--model=run/final.keras", *log),
    ):
        assert "Set --max_episode_steps." in command(*arguments).out
    Path("log.csv").write_text(LOG)
    assert (
        "the agent gives" in command("evaluate", "--model=run/final.keras", "--dataset=log.csv").err
    )


def test_an_agents_spaces_are_not_blamed_on_an_environment(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    with pytest.raises(tfrl.InputError, match="but the agent gives"):
        tfrl.load_dataset(tmp_path / "log.csv", env=Spaces(Box(0, 1, (3,)), Box(0, 1)))


@pytest.fixture
def defined(monkeypatch):
    values = flags.FlagValues()
    for name in ("columns", "seed", "twin"):
        flags.DEFINE_string(name, None, "A flag.", flag_values=values)
    monkeypatch.setattr(flags, "FLAGS", values)
    monkeypatch.setattr(sys, "argv", ["train"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the log's `seed` and its rows' `twin`.", "the log's --seed and its rows' --twin."),
        ("`gamma` or `gamma=1`", "`gamma` or `gamma=1`"),
        ("`seed=3`, `seed=None`, `seed=N`", "--seed=3, --seed=none, --seed=N"),
        ("`twin=True` or `twin=False`", "--twin or --notwin"),
        ('`columns="observations=obs_*"`', "--columns='observations=obs_*'"),
        (r'`columns="a \"b\" `seed`"`', """--columns='a "b" `seed`'"""),
        ("logs/`seed`/a.csv", "logs/`seed`/a.csv"),
    ],
)
def test_as_flags(text, expected, defined):
    assert _program.as_flags(text) == expected


def test_warnings_name_flags_unless_they_are_gymnasiums(defined, monkeypatch):
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    monkeypatch.setattr(_program.app, "run", lambda main, **_: main([]))
    monkeypatch.setattr(_program.logging, "set_verbosity", lambda _: None)
    _program.run(lambda _: None)
    shown = [
        warnings.formatwarning("Set `seed`.", UserWarning, filename, 1)
        for filename in ("tfrl/runs/plan.py", "gymnasium/core.py")
    ]
    assert shown == ["warning: Set --seed.\n", "warning: Set `seed`.\n"]


@pytest.mark.parametrize("package", ["datasets", "envs", "runs", "sweeps"])
def test_no_string_of_the_library_holds_a_flag(package):
    strings = [
        node.value
        for path in (ROOT / "tfrl" / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert strings
    # A whole command, to be pasted into a shell, keeps its flags.
    strings = [text for text in strings if "python -m apps." not in text]
    # `command_line` builds such commands, and Matplotlib names its dashed line so.
    allowed = {"runs": ["--", "--"], "sweeps": ["--"]}.get(package, [])
    assert [text for text in strings if re.search(r"--([a-z]|$)", text)] == allowed
