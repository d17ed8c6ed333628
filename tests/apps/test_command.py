"""The `tfrl` command, and the help that an agent gives."""

import pydoc
import re

import pytest

import tfrl
from apps import __main__ as command
from tests.toys import ROOT, python
from tfrl.agent.registry import AGENTS
from tfrl.runs.settings import ExecutionSettings, RunSettings


def without_tensorflow(*arguments):
    program = "import sys; sys.modules['tensorflow'] = None; from apps.__main__ import main; main()"
    return python("-c", program, *arguments)


def test_the_help_lists_every_program_without_loading_tensorflow():
    listed = set(re.findall(r"^  (\w+) +[A-Z]", without_tensorflow("--help").stdout, re.M))
    assert listed == {path.stem for path in ROOT.glob("apps/[a-z]*.py")}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("trian", "Did you mean train?"),
        ("train --algo=ppo --stpes=5", "Unknown flag --stpes. Did you mean --steps?"),
        ("serve --model-name x", "Did you mean --model_name?"),
    ],
)
def test_a_slip_is_named_without_loading_tensorflow(arguments, expected):
    done = without_tensorflow(*arguments.split())
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert expected in done.stderr


def test_no_real_flag_is_taken_for_a_slip():
    built_in = [kind for kind in AGENTS.values() if kind.__module__.startswith("tfrl.")]
    classes = [RunSettings, ExecutionSettings, *(kind.config_class for kind in built_in)]
    flags = [f"--{name}=1" for each in classes for name in each.options()]
    assert command.mistyped_flag([*flags, "--notwin", "--max_batch_size", "4", "--help"]) is None
    assert command.mistyped_flag(["--algo", "mine:Agent", "--my_setting=1"]) is None


def test_a_command_gets_its_flags_from_a_file(tmp_path):
    (tmp_path / "run.flags").write_text("# A comment\n--algo=ppo\n--clip_ratio=-1\n")
    done = python("-m", "apps", "train", f"--flagfile={tmp_path / 'run.flags'}")
    assert done.stderr == "error: --clip_ratio must be above 0, not -1.0.\n"


@pytest.mark.parametrize("algo", AGENTS)
def test_an_agents_help_gives_the_paper_and_every_default(algo):
    text, defaults = pydoc.getdoc(AGENTS[algo]), vars(AGENTS[algo].config_class())
    assert re.search(r"(19|20)\d\d, \"", text)
    assert [name for name, value in defaults.items() if f"{name}={value!r}:" not in text] == []


def test_the_help_shows_a_default_that_an_algorithm_restates():
    assert "gae_lambda=1.0:" in tfrl.A2C.__doc__
    assert "gae_lambda=0.95:" in tfrl.PPO.__doc__
